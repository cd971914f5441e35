"""The report's static figures. Coordinates are percentages, so that a figure resizes while its text does not."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale.results.charts import LINE_COLORS, ConvergenceChart
from bnscale.results.links import DEFAULT_THRESHOLD, Tables, expand_undirected_edges, get_key_columns

SIGNIFICANCE_LEVEL = 0.05
_NORMAL_QUANTILE = 1.96  # for a 95% band
_MAX_CURVES = 200
_MARKERS_PER_GROUP = 5
_MAX_HEATMAP_ROWS, _MAX_HEATMAP_COLUMNS = 30, 30


class Axis(NamedTuple):
    label: str
    low: float
    high: float

    def scale(self, values: Any) -> Any:
        """Return `values` as percentages of the range."""
        return np.round(100 * np.clip((values - self.low) / (self.high - self.low), 0, 1), 2)

    def list_ticks(self) -> list[tuple[float, str]]:
        """Return the percentage and the text of up to six round values."""
        min_step = (self.high - self.low) / 5
        exponent = math.floor(math.log10(min_step))
        step = next(step for size in (1, 2, 5, 10) if (step := size * 10.0**exponent) >= min_step)
        indices = range(math.ceil(self.low / step), math.floor(self.high / step + 1e-9) + 1)
        return [(self.scale(index * step), f"{index * step:,.10g}") for index in indices]


class Line(NamedTuple):
    label: str
    color: str
    path: str


@dataclass(frozen=True)
class LineChart:
    title: str
    caption: str
    x_axis: Axis
    y_axis: Axis
    lines: list[Line]
    band: str = ""  # the path of a shaded area
    tolerance: float | None = None


class Cell(NamedTuple):
    value: float
    strength: float  # of the color, from 0 to 1
    is_significant: bool


@dataclass(frozen=True)
class Heatmap:
    columns: list[str]
    rows: dict[str, list[Cell | None]]
    limit: float  # the absolute value at which the colors saturate
    row_count: int  # including those that are not shown


def _format_path(x_axis: Axis, y_axis: Axis, x: FloatArray, y: FloatArray) -> str:
    points = map("{:g},{:g}".format, x_axis.scale(x).tolist(), (100 - y_axis.scale(y)).tolist())
    return f"M{' '.join(points)}h0"  # "h0" makes a single point visible


def scale_convergence_chart(chart: ConvergenceChart) -> LineChart:
    """Convert `chart` to the page's coordinates."""
    x_axis = Axis(chart.x_label, 0.0, max(1.0, *(x.max() for x, _ in chart.lines.values())))
    y_axis = Axis(chart.y_label, *chart.y_range)
    lines = [
        Line(label, LINE_COLORS[index % len(LINE_COLORS)], _format_path(x_axis, y_axis, *points))
        for index, (label, points) in enumerate(chart.lines.items())
    ]
    band = f"M0,0H{x_axis.scale(chart.warm_up)}V100H0z"
    return LineChart(chart.title, chart.caption, x_axis, y_axis, lines, band, chart.tolerance)


def build_curve_charts(tables: Tables, links: pd.DataFrame) -> list[LineChart]:
    """Return a chart for each probable one of `links` that has a curve in `tables`, by descending importance."""
    if "edge_curves" not in tables:
        return []
    keys, charts = get_key_columns(links), []
    probable = links.query(f"adjacency >= {DEFAULT_THRESHOLD}") if "edges" in tables else expand_undirected_edges(links)
    points = probable[keys].merge(tables["edge_curves"], on=keys)
    for (source, target, *lag), curve in list(points.groupby(keys, sort=False))[:_MAX_CURVES]:
        x, y, errors = curve[["value", "effect", "standard_error"]].to_numpy().T
        low, high = y - _NORMAL_QUANTILE * errors, y + _NORMAL_QUANTILE * errors
        if not (high.max() > low.min() and x.max() > x.min()):
            continue
        axes = Axis(source, x.min(), x.max()), Axis(target, low.min(), high.max())
        band = _format_path(*axes, np.r_[x, x[::-1]], np.r_[low, high[::-1]]) + "z"
        caption = f"lag {lag[0]}" if any(lag) else ""
        line = Line("", LINE_COLORS[0], _format_path(*axes, x, y))
        charts.append(LineChart(f"{source} → {target}", caption, *axes, [line], band))
    return charts


def build_activity_heatmap(tables: Tables) -> Heatmap | None:
    """Return the top regulators (columns) of the largest groups (rows) in the activity_markers of `tables`."""
    if not len(markers := tables.get("activity_markers", pd.DataFrame())):
        return None
    sizes = markers.groupby("group", sort=False)["sample_count"].first()
    shown = markers[markers["group"].isin(sizes.nlargest(_MAX_HEATMAP_ROWS).index)]
    cells = shown.rename(columns={"group": "row", "regulator": "column", "effect_size": "value"})
    candidates = cells.groupby("row", sort=False).head(_MARKERS_PER_GROUP)
    return _build_heatmap(cells, cells["row"].unique().tolist(), candidates, len(sizes))


def select_significant_effects(tables: Tables) -> pd.DataFrame:
    """Return the rows of perturbation_effects in `tables` that pass the q-value, by descending absolute change."""
    effects = tables["perturbation_effects"]
    effects = effects[effects["qvalue"].to_numpy() < SIGNIFICANCE_LEVEL]
    return effects.iloc[np.argsort(-effects["log2_fold_change"].abs().to_numpy(), kind="stable")]


def build_effect_heatmap(tables: Tables) -> Heatmap | None:
    """Return the significant changes of the most affected genes (columns) under the broadest perturbations (rows)."""
    if "perturbations" not in tables or not len(ranking := tables["perturbations"].query("affected_genes > 0")):
        return None
    rows = ranking.nlargest(_MAX_HEATMAP_ROWS, "affected_genes")["perturbation"].tolist()
    names = {"perturbation": "row", "target": "column", "log2_fold_change": "value"}
    cells = select_significant_effects(tables).rename(columns=names)
    cells = cells[cells["row"].isin(rows)]
    return _build_heatmap(cells, rows, cells[cells["row"] != cells["column"]], len(ranking))


def select_in_turns(groups: pd.Series) -> IntArray:
    """Order the indices of `groups` so that each group's first row comes first, then each one's second, and so on."""
    return np.argsort(groups.groupby(groups).cumcount().to_numpy(), kind="stable")


def _build_heatmap(cells: pd.DataFrame, rows: list[str], candidates: pd.DataFrame, row_count: int) -> Heatmap:
    """The `rows` take turns to add the column of their next one of `candidates`, which are some of `cells`."""
    chosen = candidates.iloc[select_in_turns(candidates["row"])].drop_duplicates("column").head(_MAX_HEATMAP_COLUMNS)
    columns = chosen["column"].iloc[np.argsort(pd.Index(rows).get_indexer(chosen["row"]), kind="stable")].tolist()
    cells = cells[cells["column"].isin(columns) & cells["value"].notna()]
    limit = float(f"{np.abs(cells['value'].to_numpy()).max(initial=0.1):.2g}")
    lookup = {
        (row, column): Cell(value, min(abs(value) / limit, 1), qvalue < SIGNIFICANCE_LEVEL)
        for row, column, value, qvalue in cells[["row", "column", "value", "qvalue"]].itertuples(index=False)
    }
    return Heatmap(columns, {row: [lookup.get((row, name)) for name in columns] for row in rows}, limit, row_count)
