"""Commands that manage jobs on a running cluster, and that set up a cluster."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import click

from bnscale.cli import options

_DATA_KINDS = ("continuous", "discrete", "mixed", "sharded")

_config_option = click.option("--config", metavar="CONFIG.yaml", help="Read cluster.address and cluster.tls from it.")


def _add_cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    address = click.option(
        "--address", envvar="BNSCALE_ADDRESS", show_envvar=True, metavar="URL", help="The Dask scheduler."
    )
    tls = click.option(
        "--tls", envvar="BNSCALE_TLS", show_envvar=True, metavar="DIR", help="The cluster's certificates."
    )
    return address(tls(command))


def _load_cluster_settings(config: str | None, address: str | None, tls: str | None) -> Any:
    from bnscale.config.loader import make_config, read_config

    overrides = options.overrides(address=address, tls=tls)
    return (read_config(config, overrides) if config else make_config(overrides)).cluster


@click.command()
@options.config_file
@options.output_override
@options.settings
@options.overwrite_run
@_add_cluster_options
@options.as_json
def submit(config_path: str, overwrite: bool, as_json: bool, **option_values: Any) -> None:
    """Submit a job to a running cluster, and print its ID."""
    from bnscale.config.loader import read_config
    from bnscale.service.client import submit_job

    job = submit_job(read_config(config_path, options.overrides(**option_values)), overwrite)
    options.echo(job, job["id"], as_json)


@click.command()
@click.argument("job", required=False)
@click.option("--wait", is_flag=True, help="Wait until the jobs end; exit with code 1 unless all are complete.")
@_config_option
@_add_cluster_options
@options.as_json
def status(job: str | None, wait: bool, as_json: bool, **cluster_options: str | None) -> None:
    """Show a submitted JOB and the end of its log, or list all jobs."""
    from bnscale.service.client import get_statuses

    statuses = get_statuses(_load_cluster_settings(**cluster_options), job, wait)
    lines = [*map(_format_status, statuses), *(f"  {line}" for line in (statuses[0]["log"] if job else ()))]
    text = "\n".join(lines) or "No jobs have been submitted to this scheduler."
    options.echo(statuses[0] if job else statuses, text, as_json)
    if wait and any(entry["state"] != "complete" for entry in statuses):
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("job")
@_config_option
@_add_cluster_options
def cancel(job: str, **cluster_options: str | None) -> None:
    """Stop a submitted JOB. Submitting it again resumes it."""
    from bnscale.service.client import cancel_job

    click.echo(_format_status(cancel_job(_load_cluster_settings(**cluster_options), job)))


def _format_status(job: dict[str, Any]) -> str:
    detail = job["error"] or ""
    if job["state"] == "running" and job["stage"]:
        detail = f"{job['stage']} {job['share_done']:.0%} {job['note']}"
    elif job["state"] == "complete":
        detail = "converged" if job["converged"] else "not converged"
    elapsed = timedelta(seconds=round(job["seconds"]))
    return f"{job['id']}  {job['state']:<9}  {elapsed}  {job['output']}  {detail}".rstrip()


@click.command()
@click.argument("directory", metavar="DIR")
def certificates(directory: str) -> None:
    """Generate the TLS certificate and key for a cluster and its clients."""
    from pathlib import Path

    from bnscale.parallel.tls import write_certificates

    write_certificates(Path(directory))
    click.echo(f"Wrote the certificates to {directory}. Anyone who can read tls.key can run code on the cluster.")


@click.command("compile")
@click.argument("kinds", metavar="[continuous|discrete|mixed|sharded]...", nargs=-1, type=click.Choice(_DATA_KINDS))
def precompile(kinds: tuple[str, ...]) -> None:
    """Compile the kernels in advance, so that jobs do not wait for compilation."""
    from bnscale.workflow.precompile import compile_kernels

    compile_kernels(list(kinds or _DATA_KINDS))


COMMANDS = [submit, status, cancel, certificates, precompile]
