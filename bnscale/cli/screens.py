"""Commands for a finished perturbation screen."""

import click

from bnscale.cli import options
from bnscale.cli.reports import check_table_output, emit_table, table_output_option


@click.command()
@options.run_directory
@click.argument("genes", metavar="GENE...", nargs=-1, required=True)
@table_output_option
@options.overwrite
def perturb(folder: str, genes: tuple[str, ...], out: str | None, overwrite: bool) -> None:
    """Predict the effects of perturbing each GENE, with 95% intervals. Write a combination as A+B."""
    from bnscale.results.store import read_result

    check_table_output(out, overwrite)
    emit_table(read_result(folder).predict_perturbation(genes), out, overwrite, "No gene has an estimate.")


COMMANDS: list[click.Command] = [perturb]
