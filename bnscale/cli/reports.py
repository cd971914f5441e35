"""Commands that read a finished run."""

from typing import Any

import click

from bnscale.cli import options
from bnscale.exceptions import InputError

table_output_option = click.option("--out", metavar="FILE", help="Write the table: .csv, .tsv, .xlsx or .parquet.")


@click.command()
@options.run_directory
def report(folder: str) -> None:
    """Regenerate a finished run's report.html."""
    from bnscale.results.store import read_result, write_report

    click.echo(write_report(read_result(folder), folder))


@click.command()
@options.run_directory
@click.option("--out", required=True, metavar="FILE", help="A .graphml, .csv, .tsv, .xlsx, .dot, .gmt or .h5ad file.")
@click.option("--format", metavar="NAME", help="pyscenic, for its adjacency table. Others follow from the suffix.")
@click.option(
    "--threshold", type=float, metavar="P",
    help="Keep pairs with at least this adjacency.  [default: 0.5; for pyscenic and h5ad, all]",
)  # fmt: skip
@click.option("--top", type=int, metavar="N", help="Keep the N most important edges.")
@click.option("--graph", metavar="NAME", help="Write one entire graph: best_dag, cpdag or consensus.")
@click.option("--into", metavar="DATA.h5ad", help="Make the .h5ad a copy of this one, with the network in varp.")
@options.overwrite
def export(folder: str, out: str, **export_options: Any) -> None:
    """Write a run's network for pySCENIC, Cytoscape, Gephi, Graphviz, Excel or AnnData, or its regulons as GMT."""
    from bnscale.results.store import read_result

    click.echo(f"{read_result(folder).export(out, **export_options):,} edges: {out}")


@click.command()
@click.argument("a")
@click.argument("b")
@click.option(
    "--min-difference", type=float, default=0.5, show_default=True, metavar="P",
    help="The minimum difference in probability to list.",
)  # fmt: skip
@table_output_option
@options.overwrite
def compare(a: str, b: str, min_difference: float, out: str | None, overwrite: bool) -> None:
    """List the edges that differ between the runs in directories A and B by more than their sampling error."""
    from bnscale.results import comparison

    check_table_output(out, overwrite)
    table = comparison.compare(a, b, min_difference)
    emit_table(table, out, overwrite, "No edge differs between the runs beyond their sampling error.")


@click.command()
@options.run_directory
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@table_output_option
@options.overwrite
def relations(folder: str, sources: tuple[str, ...], out: str | None, overwrite: bool) -> None:
    """List the descendants, Markov blanket and causal effects of each SOURCE (default: every variable)."""
    from bnscale.results.store import read_result

    check_table_output(out, overwrite)
    table = read_result(folder).relations(sources)
    emit_table(table, out, overwrite, "No relation has a probability of 0.01 or more.")


def check_table_output(out: str | None, overwrite: bool) -> None:
    """Raise `InputError` if a table cannot be written to `out`, given `overwrite`."""
    if out is not None:
        from pathlib import Path

        from bnscale.results.export.tabular import TABLE_SUFFIXES, check_destination
        from bnscale.results.store import RESULT_FILES

        path = Path(out).resolve()
        if path.name in RESULT_FILES and path.with_name("run.json").exists():
            raise InputError(
                f"--out {out} is reserved for the results of the run in that directory. Choose another name."
            )
        check_destination(out, TABLE_SUFFIXES, overwrite)


def emit_table(table: Any, out: str | None, overwrite: bool, empty_message: str, number_format: str = "{:.3g}") -> None:
    """Write `table` to `out`, or else print it with `number_format`, or `empty_message` if it has no rows."""
    if out is not None:
        from bnscale.results.export.tabular import write_table

        write_table(table, out, overwrite)
        click.echo(f"{len(table):,} rows: {out}")
    elif table.empty:
        click.echo(empty_message)
    else:
        nonempty_columns = table.dropna(axis=1, how="all")
        click.echo(nonempty_columns.to_string(index=False, float_format=number_format.format, na_rep=""))


COMMANDS: list[click.Command] = [report, export, compare, relations]
