"""Commands that prepare, run and evaluate a structure-learning job."""

from typing import Any

import click

from bnscale.cli import options
from bnscale.exceptions import InputError


@click.command()
@options.config_file
@options.output_override
@options.settings
@options.overwrite_run
def run(config_path: str, overwrite: bool, **option_values: Any) -> None:
    """Run the job that a config file describes."""
    from bnscale.config.loader import read_config

    _run_and_summarize(read_config(config_path, options.overrides(**option_values)), overwrite)


@click.command()
@click.argument("data")
@click.option("--out", required=True, metavar="DIR", help="The output directory.")
@options.regulators
@options.preset
@options.settings
@options.overwrite_run
def learn(overwrite: bool, **option_values: Any) -> None:
    """Learn a network from DATA, without a config file."""
    from bnscale.config.loader import make_config

    if (path := option_values["data"]).lower().endswith((".yaml", ".yml")):
        raise InputError(f"{path} is a config file, and DATA must be a table. Use `bnscale run {path}`.")
    _run_and_summarize(make_config(options.overrides(**option_values)), overwrite)


def _run_and_summarize(config: Any, overwrite: bool) -> None:
    from bnscale.workflow.pipeline import run_job

    click.echo(run_job(config, overwrite=overwrite).summary())


@click.command()
@options.run_directory
@click.argument("truth")
@click.option("--edges", "list_edges", is_flag=True, help="Also list the learned edges next to the true edges.")
@options.as_json
def evaluate(folder: str, truth: str, list_edges: bool, as_json: bool) -> None:
    """Compare a finished run with TRUTH, a table with source and target columns."""
    from bnscale.results.evaluation import evaluate_result, format_edge_comparison, format_metrics, read_truth
    from bnscale.results.store import read_result

    result = read_result(folder)
    true_graph = read_truth(truth, list(result.nodes["name"]))
    if list_edges and not as_json:
        click.echo(format_edge_comparison(result, true_graph) + "\n")
    metrics = evaluate_result(result, true_graph)
    options.echo(metrics, format_metrics(metrics), as_json)


@click.command()
@click.argument("data", metavar="FILE")
@click.argument("out", metavar="OUT.parquet")
@options.regulators
@options.preset
@options.settings
@options.overwrite
def convert(out: str, overwrite: bool, **option_values: Any) -> None:
    """Write any supported matrix as Parquet, with samples in rows."""
    from bnscale.config.loader import make_config
    from bnscale.io.convert import convert_data

    click.echo(convert_data(make_config(options.overrides(**option_values)), out, overwrite))


@click.command()
@options.config_file
@options.settings
def plan(config_path: str, assignments: tuple[str, ...]) -> None:
    """Show how a job reads its data, and estimate its memory and time."""
    from bnscale.config.loader import read_config
    from bnscale.workflow.planning.plan import make_plan

    job_plan = make_plan(read_config(config_path, options.overrides(assignments)))
    click.echo(str(job_plan))
    job_plan.check_memory()


@click.command()
@click.argument("data")
@click.option("--out", default="bnscale.yaml", show_default=True, metavar="FILE", help="The config to write.")
@options.regulators
@options.preset
@options.settings
@options.overwrite
def init(out: str, overwrite: bool, **option_values: Any) -> None:
    """Write a commented config for DATA."""
    from pathlib import Path

    from bnscale.workflow.planning.config_template import write_config_template

    job_plan = write_config_template(options.overrides(**option_values), Path(out), overwrite)
    click.echo(f"{job_plan}\n\nWrote {out}. Review it, then run: bnscale run {out}")


COMMANDS = [run, learn, evaluate, init, plan, convert]
