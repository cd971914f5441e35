"""Commands that estimate effects and check a model against data."""

from typing import Any

import click

from bnscale.cli import options
from bnscale.cli.reports import check_table_output, emit_table, table_output_option

_data_option = click.option("--data", metavar="DATA", help="The table.  [default: that of the run]")


@click.command()
@options.run_directory
@click.argument("source")
@click.argument("target")
@_data_option
@click.option("--values", nargs=2, metavar="FROM TO", help="Compare these two values of SOURCE.")
@click.option("--state", metavar="STATE", help="Report the change in the probability of this state of TARGET.")
@click.option("--level", type=float, default=0.95, show_default=True, help="The probability of the interval.")
@options.settings
@options.as_json
def effect(folder: str, source: str, target: str, assignments: tuple[str, ...], as_json: bool, **keywords: Any) -> None:
    """Estimate the total causal effect of SOURCE on TARGET from a finished run."""
    from bnscale.results.store import read_result

    answer = read_result(folder).estimate_effect(source, target, **keywords, **options.overrides(assignments))
    options.echo(dict(answer), repr(answer), as_json)


@click.command("cross-validate")
@options.config_file
@click.option("--folds", type=int, default=10, show_default=True, help="The number of folds.")
@click.option("--graph", metavar="GRAPH", help="Refit this DAG, network or run instead of learning in each fold.")
@table_output_option
@options.settings
@options.overwrite
def cross_validate(
    config_path: str, folds: int, graph: str | None, out: str | None, assignments: tuple[str, ...], overwrite: bool
) -> None:
    """Compute the held-out log-likelihood of each fold and variable for the job in a config file."""
    from bnscale.config.loader import read_config
    from bnscale.workflow.cross_validation import cross_validate_job

    check_table_output(out, overwrite)
    table = cross_validate_job(read_config(config_path, options.overrides(assignments)), None, folds, graph)
    emit_table(table, out, overwrite, "No variable has held-out values.", "{:.6g}")


@click.command("check")
@click.argument("graph")
@_data_option
@click.option("--top", type=click.IntRange(1), default=20, show_default=True, help="How many violations to print.")
@table_output_option
@options.settings
@options.overwrite
def check(
    graph: str, data: str | None, top: int, out: str | None, assignments: tuple[str, ...], overwrite: bool
) -> None:
    """Test the independences that GRAPH (a run, a network or an edge list) implies, and list the worst violations."""
    from bnscale.models.checking.independences import check_independences

    check_table_output(out, overwrite)
    table = check_independences(graph, data, **options.overrides(assignments))
    table["given"] = table["given"].map(", ".join)
    message = f"None of the {len(table):,} implied independences is rejected at a false-discovery rate of 5%."
    emit_table(table if out else table[table["qvalue"] < 0.05].head(top), out, overwrite, message)


COMMANDS: list[click.Command] = [effect, cross_validate, check]
