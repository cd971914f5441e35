"""Node positions for the network plot, chosen so that labels do not overlap."""

import math
from collections.abc import Hashable

import networkx as nx
import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray

_MAX_LABEL_COVERAGE = 0.4  # of the drawing's area
_MAX_SEPARATION_STEPS = 300
_DOT_SIZE = 5.0
_LABEL_GAP = 5.0


def arrange_nodes(graph: nx.Graph, label_sizes: FloatArray, extent: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Return the center of each node of `graph`, and whether there is room for its label.

    `label_sizes` (nodes × 2) and the drawing's `extent` are widths and heights in points. Hubs are labeled first.
    """
    order = np.argsort([-degree for _, degree in graph.degree], kind="stable")
    is_labeled = np.zeros(len(graph), bool)
    is_labeled[order] = np.cumsum((label_sizes[order] + _LABEL_GAP).prod(axis=1)) <= _MAX_LABEL_COVERAGE * extent.prod()
    sizes = np.where(is_labeled[:, None], label_sizes + _LABEL_GAP, _DOT_SIZE)
    centers = sizes / 2 + _pack_components(graph, extent[0] / extent[1]) * (extent - sizes)
    centers = _separate_boxes(centers, sizes, extent)
    collisions = _compute_overlaps(centers, label_sizes).min(axis=2) > 0
    for rank, node in enumerate(order):
        is_labeled[node] &= not (collisions[node] & is_labeled)[order[:rank]].any()
    return centers, is_labeled


def _pack_components(graph: nx.Graph, aspect_ratio: float) -> FloatArray:
    """Return positions in the unit square, with the connected components of `graph` in rows, largest first."""
    components = [[node for node in graph if node in members] for members in nx.connected_components(graph)]
    components.sort(key=len, reverse=True)
    layouts = [_lay_out_component(graph, nodes) for nodes in components]
    sizes = [layout.max(axis=0) + 1 for layout in layouts]
    row_width = math.sqrt(sum(size.prod() for size in sizes) * aspect_ratio)
    positions: dict[Hashable, FloatArray] = {}
    left = top = row_height = 0.0
    for nodes, layout, (width, height) in zip(components, layouts, sizes, strict=True):
        if left and left + width / 2 > row_width:
            left, top, row_height = 0.0, top + row_height, 0.0
        positions.update(zip(nodes, (layout + np.array([left, top])) * [1, -1], strict=True))
        left, row_height = left + width, max(row_height, height)
    points = np.reshape([positions[node] for node in graph], (-1, 2))
    low, high = points.min(axis=0, initial=np.inf) - 0.1, points.max(axis=0, initial=-np.inf) + 0.1
    return (points - low) / (high - low)


def _lay_out_component(graph: nx.Graph, nodes: list[Hashable]) -> FloatArray:
    """Return the Kamada-Kawai layout of the connected `nodes`: from the origin, long axis horizontal, area ∝ count."""
    component = nx.empty_graph(nodes)  # a subgraph view would list its nodes in hash order
    component.add_edges_from(graph.edges(nodes))
    layout = nx.kamada_kawai_layout(component, pos=nx.spring_layout(component, seed=1))
    points = np.array([layout[node] for node in nodes])
    points = points @ np.linalg.svd(points - points.mean(axis=0))[2].T
    points -= points.min(axis=0)
    return points * math.sqrt((len(nodes) - 1) / np.maximum(points.max(axis=0), 1).prod())


def _compute_overlaps(centers: FloatArray, sizes: FloatArray) -> FloatArray:
    """Return the overlap of each pair of boxes along each axis."""
    return (sizes[:, None] + sizes) / 2 - np.abs(centers[:, None] - centers)


def _separate_boxes(centers: FloatArray, sizes: FloatArray, extent: FloatArray) -> FloatArray:
    """Push overlapping boxes apart along the line between their `centers`, keeping them within `extent`."""
    centers = centers + np.random.default_rng(0).normal(0, 0.1, centers.shape)  # coincident boxes have no such line
    for _ in range(_MAX_SEPARATION_STEPS):
        depths = _compute_overlaps(centers, sizes).min(axis=2)
        first, second = np.nonzero((depths > 0.5) & ~np.eye(len(centers), dtype=bool))
        if not len(first):
            break
        offsets = centers[first] - centers[second]
        steps = 0.6 * depths[first, second] / np.maximum(np.hypot(*offsets.T), 1e-9)
        np.add.at(centers, first, steps[:, None] * offsets)
        centers = np.clip(centers, sizes / 2, extent - sizes / 2)
    return centers
