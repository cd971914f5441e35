"""Plotting a run with matplotlib."""

import math
from collections.abc import Mapping
from itertools import cycle
from typing import Any, cast

import networkx as nx
import numpy as np
import pandas as pd

from bnscale.exceptions import InputError, format_install_hint, format_suggestion
from bnscale.results.charts import LINE_COLORS, build_convergence_charts
from bnscale.results.findings import get_sign_labels
from bnscale.results.layout import arrange_nodes
from bnscale.results.links import (
    DEFAULT_THRESHOLD,
    MAX_SMALL_GRAPH_NODES,
    SIGN_COLORS,
    RunRecord,
    Tables,
    build_link_table,
    get_drawn_names,
    rank_regulators,
    select_most_probable,
)

try:
    from matplotlib import pyplot
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import ArrowStyle, FancyArrowPatch
    from matplotlib.text import Text
    from matplotlib.transforms import ScaledTranslation
except ImportError as error:
    raise InputError(f"Plotting requires matplotlib. {format_install_hint('plot')}") from error

MAX_DRAWN_LINKS = 200
MAX_MARKED_QVALUE = 0.05
_LABEL_PADDING = 0.25  # in font sizes
_NODE_COLOR = "#8792a0"
_REPRESSION_ARROW = ArrowStyle("|-|", widthA=0, widthB=0.35)


def plot_network(tables: Tables, run: RunRecord, threshold: float, around: str | None, ax: Axes | None) -> Axes:
    links = build_link_table(tables, threshold=threshold)
    if around is not None:
        if around not in (node_names := list(tables["nodes"]["name"])):
            raise InputError(f"The run has no variable {around!r}." + format_suggestion(around, node_names))
        links = links[(links["source"] == around) | (links["target"] == around)]
    drawn = select_most_probable(links, MAX_DRAWN_LINKS)
    graph = nx.Graph()
    graph.add_nodes_from(get_drawn_names(tables, drawn) if around is None else [around])
    graph.add_edges_from(zip(drawn["source"], drawn["target"], strict=True))

    # The area grows with the labels, so that all of them fit.
    scale = min(max(math.sqrt(sum(len(name) + 3 for name in graph) / 700), 1), 2.5)
    ax = ax or create_axes(8 * scale, 6 * scale)
    labels = get_sign_labels(run)
    handles = [
        Line2D([], [], color=color, label=labels[sign])
        for sign, color in SIGN_COLORS.items()
        if (drawn["interaction"] == sign).any()
    ]
    if not drawn["directed"].all():
        handles.append(Line2D([], [], color=SIGN_COLORS["unsigned"], linestyle="--", label="undirected"))
    ax.legend(handles=handles, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=4, frameon=False, fontsize=9)
    title = f"{len(drawn):,} of {len(links):,} edges" if len(drawn) < len(links) else "Edges"
    title = title if len(links) else "No edges"
    title += "" if around is None else f" of {around}"
    title += f" with adjacency {threshold:g} or more" if "edges" in tables else " in the CPDAG"
    ax.set_title(title, parse_math=False)
    ax.set_axis_off()
    positions, texts = _draw_nodes(ax, graph)
    for link in drawn.to_dict("records"):
        ax.add_artist(_make_arrow(ax, link, positions, texts)).set_in_layout(False)
    return ax


def create_axes(width: float, height: float) -> Axes:
    """Return the axes of a new figure of `width` by `height` inches."""
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def check_top(top: int) -> None:
    """Raise InputError unless the count `top` is positive."""
    if top < 1:
        raise InputError(f"top={top} must be 1 or more.")


def _draw_nodes(ax: Axes, graph: nx.Graph) -> tuple[dict[str, Any], dict[str, Any]]:
    """Draw each node as a labeled box or, without room, as a dot. Return the positions and the labels by name."""
    ax.figure.canvas.figure.draw_without_rendering()  # fixes the size of `ax`
    points_per_pixel, font_size = 72 / ax.figure.dpi, 9 if len(graph) <= MAX_SMALL_GRAPH_NODES else 7
    extent = np.array(ax.bbox.size) * points_per_pixel
    ax.set(xlim=(0, extent[0]), ylim=(0, extent[1]))
    box = {"boxstyle": f"round,pad={_LABEL_PADDING}", "facecolor": "#f4f6f8", "edgecolor": _NODE_COLOR, "lw": 0.6}
    style: dict[str, Any] = {"ha": "center", "va": "center", "size": font_size, "bbox": box, "in_layout": False}
    texts = [ax.text(0, 0, name, parse_math=False, **style) for name in graph]
    sizes = np.reshape([text.get_window_extent().size for text in texts], (-1, 2)) * points_per_pixel
    centers, is_labeled = arrange_nodes(graph, sizes + 2 * _LABEL_PADDING * font_size, extent)
    ax.scatter(centers[~is_labeled, 0], centers[~is_labeled, 1], s=8, color=_NODE_COLOR)
    labels = {}
    for name, text, center, has_room in zip(graph, texts, centers, is_labeled, strict=True):
        if has_room:
            text.set_position(center)
            labels[name] = text
        else:
            text.remove()
    return dict(zip(graph, centers, strict=True)), labels


class _LabelArrow(FancyArrowPatch):
    """An arrow that ends at the boxes of its `labels` although it is drawn before them, and hence below them."""

    def __init__(self, start: Any, end: Any, labels: list[Text | None], **style: Any) -> None:
        boxes: list[Any] = [label and label.get_bbox_patch() for label in labels]
        super().__init__(start, end, patchA=boxes[0], patchB=boxes[1], **style)
        self._labels = labels

    def draw(self, renderer: Any) -> None:
        for label in filter(None, self._labels):
            label.update_bbox_position_size(renderer)
        super().draw(renderer)


def _make_arrow(
    ax: Axes, link: Mapping[str, Any], positions: Mapping[str, Any], labels: Mapping[str, Text]
) -> FancyArrowPatch:
    source, target = link["source"], link["target"]
    start, end, adjacency = positions[source], positions[target], link.get("adjacency", 1.0)
    # A lagged run can have parallel edges and self-loops.
    curvature, transform = 0.08 * link.get("lag", 0), ax.transData
    if source == target:
        transform = ax.figure.dpi_scale_trans + ScaledTranslation(start[0], start[1], cast(Any, ax.transData))
        start, end, curvature = (-0.08, 0.08), (0.08, 0.08), -2 - link["lag"]  # in inches
    return _LabelArrow(
        start,
        end,
        [labels.get(source), labels.get(target)],
        arrowstyle="-" if not link["directed"] else _REPRESSION_ARROW if link["interaction"] == "repression" else "-|>",
        connectionstyle=f"arc3,rad={curvature}",
        transform=transform,
        clip_on=False,
        linestyle="-" if link["directed"] else "--",
        color=SIGN_COLORS[link["interaction"]],
        linewidth=0.4 + adjacency,
        alpha=0.3 + 0.65 * adjacency,
        mutation_scale=10,
        shrinkA=0,
        shrinkB=1,
    )


def plot_regulators(tables: Tables, run: RunRecord, top: int, ax: Axes | None) -> Axes:
    check_top(top)
    table = rank_regulators(tables, build_link_table(tables, threshold=DEFAULT_THRESHOLD), top)
    table = table.iloc[np.argsort(-(table["targets"] + table["undirected"]), kind="stable")].reset_index()
    ax = ax or create_axes(6, 1.2 + 0.25 * len(table))
    bar_styles = {sign: (label, SIGN_COLORS[sign]) for sign, label in get_sign_labels(run).items()}
    left = np.zeros(len(table))
    for column, (label, color) in (bar_styles | {"undirected": ("undirected", "#c5ccd4")}).items():
        if table[column].any():
            ax.barh(table.index, table[column], left=left, color=color, label=label)
            left = left + table[column].to_numpy()
    ax.set_yticks(table.index, table["name"], parse_math=False)
    ax.yaxis.set_inverted(True)
    ax.set_xlim(0, 1.05 * left.max(initial=1))
    ax.locator_params(axis="x", integer=True)
    ax.set_xlabel(f"edges with adjacency {DEFAULT_THRESHOLD} or more" if "edges" in tables else "edges")
    if left.any():
        ax.legend(frameon=False)
    return ax


def plot_activity(markers: pd.DataFrame, top: int, ax: Axes | None) -> Axes:
    """Implement `Result.plot_activity`, which documents the parameters."""
    check_top(top)
    columns = ["group", "regulator", "effect_size", "qvalue", "unit"]
    if not isinstance(markers, pd.DataFrame) or not set(columns) <= set(markers.columns) or markers.empty:
        raise InputError("markers must be the table that find_marker_regulators(data, group_by=...) returns.")
    groups = markers["group"].unique()
    regulators = markers.groupby("group", sort=False).head(top)["regulator"].unique()
    effects, qvalues = (
        markers.pivot(index="group", columns="regulator", values=column).loc[groups, regulators]
        for column in ("effect_size", "qvalue")
    )
    title = f"Regulator activity (dot: q < {MAX_MARKED_QVALUE} across {markers['unit'].iloc[0]}s)"
    return draw_heatmap(effects, qvalues < MAX_MARKED_QVALUE, title, "difference from the rest (SD)", ax)


def draw_heatmap(values: pd.DataFrame, is_marked: pd.DataFrame, title: str, unit: str, ax: Axes | None) -> Axes:
    """Draw on `ax`, under `title`, the signed `values` in `unit`, with a dot in each cell that `is_marked`."""
    ax = ax or create_axes(max(3.5 + 0.22 * values.shape[1], 6), max(2 + 0.22 * len(values), 3))
    matrix = values.to_numpy(float)
    limit = np.nanmax(np.abs(matrix), initial=0.1)
    colors = pyplot.get_cmap("RdBu_r").with_extremes(bad="0.75")
    image = ax.imshow(matrix, cmap=colors, vmin=-limit, vmax=limit, aspect="auto")
    rows, columns = np.nonzero(is_marked.to_numpy(bool))
    ax.scatter(columns, rows, s=9, color="black", edgecolors="white", linewidths=0.4)
    ax.set_xticks(range(values.shape[1]), values.columns, rotation=90, parse_math=False)
    ax.set_yticks(range(len(values)), values.index, parse_math=False)
    ax.set_title(title, size=10)
    ax.figure.colorbar(image, ax=ax, label=unit, pad=0.02)
    return ax


def plot_convergence(tables: Tables, run: RunRecord) -> Figure:
    if not (charts := build_convergence_charts(tables, run)):
        raise InputError(f"This {run['method']} run did not sample, so it has no convergence to plot.")
    figure, axes = pyplot.subplots(1, len(charts), figsize=(5 * len(charts), 3.5), layout="constrained", squeeze=False)
    for chart, ax in zip(charts, axes[0], strict=True):
        for (label, line), color in zip(chart.lines.items(), cycle(LINE_COLORS), strict=False):
            ax.plot(*line, label=label, color=color, linewidth=1, marker="." if len(line[0]) < 30 else None)
        if chart.warm_up:
            ax.axvspan(0, chart.warm_up, color="0.93", zorder=0, label="warm-up")
        if chart.tolerance is not None:
            ax.axhline(chart.tolerance, color="0.2", linestyle="--", linewidth=1, label="tolerance")
        ax.set(title=chart.title, xlabel=chart.x_label, ylabel=chart.y_label, ylim=chart.y_range)
        ax.legend(fontsize=8, ncols=2)
    return figure
