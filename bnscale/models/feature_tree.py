"""The maximum-likelihood tree over a classifier's features, conditional on the class (Chow and Liu 1968)."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import entr

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale.models.network import UNOBSERVED, Network
from bnscale.models.rows import EncodedRows, compute_cell_indices

MIN_GROUP_ROWS = 3  # a smaller group has no residual variance


def find_chow_liu_tree(network: Network, rows: EncodedRows, target: str) -> Iterator[tuple[str, str]]:
    """Yield the tree's (parent, child) edges, by Prim's algorithm on mutual information conditional on `target`.

    Discrete features are added first, because they cannot have a continuous parent.
    """
    frontier = {name: (-math.inf, "") for name in (*network.discrete, *network.continuous) if name != target}
    while frontier:
        added = max(frontier, key=lambda name: (name in network.discrete, frontier[name][0]))
        gain, parent = frontier.pop(added)
        if gain > 0:
            yield parent, added
        for name, (best_gain, _) in frontier.items():
            if (gain := _compute_information(network, rows, target, added, name)) > best_gain:
                frontier[name] = gain, added


def _compute_information(network: Network, rows: EncodedRows, target: str, parent: str, child: str) -> float:
    """Return I(`parent`; `child` | `target`) in the `rows` that observe both, times the number of those rows."""
    discrete = [name for name in (target, parent, child) if name in network.discrete]
    values = rows.values[[network.index[name] for name in (parent, child) if name in network.continuous]]
    groups, shape = compute_cell_indices(network, rows, discrete), network.shape(discrete)
    missing = np.isnan(values).any(axis=0)
    for name in discrete[1:]:
        missing |= rows.codes[network.index[name]] == UNOBSERVED
    if missing.any():
        groups, values = groups[~missing], values[:, ~missing]
    counts = np.bincount(groups, minlength=math.prod(shape))
    if child in network.discrete:
        table = counts.reshape(shape)
        margins = entr(table.sum(axis=1)).sum() + entr(table.sum(axis=2)).sum()
        return margins - entr(table).sum() - entr(table.sum(axis=(1, 2))).sum()
    if parent in network.discrete:
        classes = groups // shape[1]
        within = _sum_by_group(groups, _center_by_group(values[0], groups) ** 2, len(counts)) / np.maximum(counts, 1)
        overall = _sum_by_group(classes, _center_by_group(values[0], classes) ** 2, shape[0])
        overall = np.repeat(overall / np.maximum(counts.reshape(shape).sum(axis=1), 1), shape[1])
    else:
        first, second = (_center_by_group(column, groups) for column in values)
        overall = _sum_by_group(groups, first**2, len(counts)) * _sum_by_group(groups, second**2, len(counts))
        within = overall - _sum_by_group(groups, first * second, len(counts)) ** 2
    is_usable = (counts >= MIN_GROUP_ROWS) & (overall > 0)
    return -0.5 * counts[is_usable] @ np.log(np.maximum(within[is_usable] / overall[is_usable], 1e-12))


def _sum_by_group(groups: IntArray, values: FloatArray, group_count: int = 0) -> FloatArray:
    return np.bincount(groups, values, group_count).astype(np.float64)


def _center_by_group(values: FloatArray, groups: IntArray) -> FloatArray:
    return values - (_sum_by_group(groups, values) / np.maximum(np.bincount(groups), 1))[groups]
