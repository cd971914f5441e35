"""Commands for gene networks."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from bnscale.cli import options
from bnscale.exceptions import InputError

_LISTED_MARKER_COUNT = 5


@click.command()
@options.run_directory
@click.argument("data", required=False)
@click.option("--out", required=True, metavar="FILE", help='A .parquet file, or .h5ad with obsm["bnscale_activity"].')
@click.option(
    "--group-by", metavar="COLUMN",
    help="Also write the regulators that mark each value of COLUMN, as FILE_markers.csv and FILE_heatmap.png.",
)  # fmt: skip
@click.option(
    "--report/--no-report", "updates_report", default=None,
    help="Add the heatmap of --group-by to the run's report.html. The default is to do so for the run's own data.",
)  # fmt: skip
@options.settings
@options.overwrite
def activity(
    folder: str, data: str | None, out: str, group_by: str | None, updates_report: bool | None,
    assignments: tuple[str, ...], overwrite: bool,
) -> None:  # fmt: skip
    """Write each regulator's activity in each sample of DATA (default: the data of the run in DIR)."""
    from bnscale.grn.markers import ActivitySums
    from bnscale.io.atomic import check_no_overlap, write_atomically
    from bnscale.results.activity import iter_activity, make_activity_config
    from bnscale.results.export.activity_files import ACTIVITY_SUFFIXES, write_activity
    from bnscale.results.export.tabular import check_destination, write_table
    from bnscale.results.store import RESULT_FILES, read_result

    result, path = read_result(folder), Path(out)
    config = make_activity_config(result, data, options.overrides(assignments))
    if path.resolve().name in RESULT_FILES and path.resolve().with_name("run.json").exists():
        raise InputError(f"--out {out} is reserved for the results of the run in that directory. Choose another name.")
    check_no_overlap(out, str(config.data.path))
    check_destination(out, ACTIVITY_SUFFIXES, overwrite)
    table_path, heatmap_path = (path.with_name(path.stem + end) for end in ("_markers.csv", "_heatmap.png"))
    if group_by is not None:
        from bnscale.results.plots import plot_activity, pyplot

        check_destination(table_path, [".csv"], overwrite)
        check_destination(heatmap_path, [".png"], overwrite)
    sums, markers = ActivitySums(), None

    def iter_frames() -> Iterator[Any]:
        nonlocal markers
        for batch in batches:
            if group_by is not None:
                sums.add(*batch)
            yield batch.activity
        if group_by is not None:  # before `out` is committed, so that a failed test leaves no file
            markers = sums.test_groups()

    with closing(iter_activity(result, config, data, group_by)) as batches:
        write_activity(iter_frames(), out, config.data.path, overwrite)
    click.echo(f"Activity: {out}")
    if markers is not None and group_by is not None:
        write_table(markers, table_path, overwrite)
        pyplot.switch_backend("agg")
        with write_atomically(heatmap_path, overwrite) as temporary_path:
            plot_activity(markers, _LISTED_MARKER_COUNT, None).figure.savefig(temporary_path, dpi=150)  # type: ignore[union-attr]
        pyplot.close()
        click.echo(f"Markers: {table_path}\nHeatmap: {heatmap_path}")
        if config.data.path == result.run["config"]["data"]["path"] if updates_report is None else updates_report:
            _add_to_report(result, folder, markers, group_by)
        click.echo(f"\n{_format_markers(markers)}")


def _add_to_report(result: Any, directory: str, markers: Any, group_by: str) -> None:
    from bnscale._utils.progress import log
    from bnscale.results.activity_markers import build_marker_table
    from bnscale.results.store import add_table

    try:
        click.echo(f"Report: {add_table(result, directory, 'activity_markers', build_marker_table(markers, group_by))}")
    except (InputError, OSError) as error:  # the requested files are complete, even if the run is read-only
        log.warning("report.html is unchanged: %s", error)


def _format_markers(markers: Any) -> str:
    lines = []
    for group, rows in markers.groupby("group", sort=False):
        names = rows.loc[(rows["qvalue"] < 0.05) & (rows["difference"] > 0), "regulator"].head(_LISTED_MARKER_COUNT)
        lines.append(f"{group}: {', '.join(names) or 'none with q < 0.05'}")
    return "\n".join(lines)


COMMANDS: list[click.Command] = [activity]
