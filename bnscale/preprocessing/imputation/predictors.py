"""Predicts one variable from a few others: by regression if it is continuous, by a decision tree if discrete.

A predictor is selected only on a likelihood gain that chance would rarely produce. Imputed values then preserve real
associations and create no others.
"""

import math
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import Float32Array, FloatArray, Int32Array, IntArray
from bnscale._utils.jit import inline, kernel

LEAF = -1
MAX_TERMS = 24
MAX_NODES = 1023
ROWS_PER_TERM = 10
MIN_LEAF_ROWS = 4


class SparseRegression(NamedTuple):
    selected: IntArray
    coefficients: FloatArray
    intercept: float
    residuals: FloatArray


class DecisionTree(NamedTuple):
    selected: IntArray  # each node's feature, or LEAF
    thresholds: FloatArray
    children: IntArray  # the child for values up to the threshold; the other is the next node
    probabilities: FloatArray  # shape (nodes, levels)
    leaves: IntArray  # the leaf of each training row


def fit_regression(features: Float32Array, values: FloatArray, min_gain: float) -> SparseRegression:
    """Forward-select from `features` of shape (rows, candidates), while 2 × log likelihood gains `min_gain`."""
    # For thousands of tiny full-rank problems, the call overhead of compute_gram and solve_least_squares dominates.
    table = np.column_stack([features, values])
    table -= (means := table.sum(axis=0) / max(len(table), 1))
    scatter = table.T @ table
    selected = np.empty(min(MAX_TERMS, len(values) // ROWS_PER_TERM), np.int64)
    selected = selected[: _select_features(scatter.copy(), len(values), min_gain, selected)]
    coefficients = np.linalg.solve(scatter[selected][:, selected], scatter[selected, -1])
    residuals = table[:, -1] - table[:, selected] @ coefficients
    return SparseRegression(selected, coefficients, means[-1] - means[selected] @ coefficients, residuals)


@kernel
def _select_features(scatter: FloatArray, row_count: int, min_gain: float, selected: IntArray) -> int:
    """Sweep each selected feature out of `scatter`, whose last row is the response's. Return how many were selected."""
    last = len(scatter) - 1
    for count in range(len(selected)):
        best, best_gain = -1, scatter[last, last] * -math.expm1(-min_gain / (row_count - count - 2)) + 1e-12 * row_count
        for feature in range(last):
            if scatter[feature, feature] > 1e-9 * row_count:
                explained = scatter[feature, last] ** 2 / scatter[feature, feature]
                if explained > best_gain * (1 + 1e-9):
                    best, best_gain = feature, explained
        if best < 0:
            return count
        selected[count] = best
        for row in range(last + 1):
            if row != best:
                ratio = scatter[row, best] / scatter[best, best]
                for column in range(last + 1):
                    scatter[row, column] -= ratio * scatter[best, column]
        scatter[best, :] = 0.0
    return len(selected)


def fit_tree(features: Float32Array, codes: IntArray, level_count: int, min_gain: float) -> DecisionTree:
    """Split at a feature's mean in the node, while 2 × log likelihood gains `min_gain` plus 2 per level."""
    capacity = min(MAX_NODES, 2 * (len(codes) // MIN_LEAF_ROWS) + 1)
    selected, children = np.empty((2, capacity), np.int64)
    probabilities, leaves = np.empty((capacity, level_count)), np.empty(len(codes), np.int64)
    tree = DecisionTree(selected, np.zeros(capacity), children, probabilities, leaves)
    workspace = _TreeWorkspace(
        np.arange(len(codes)),
        np.empty((capacity, 2), np.int64),
        np.empty(features.shape[1], np.float32),
        np.empty((level_count, features.shape[1]), np.int32),
        np.empty(level_count, np.int64),
    )
    size = _grow_tree(np.ascontiguousarray(features), codes, min_gain, tree, workspace)
    return DecisionTree(selected[:size], tree.thresholds[:size], children[:size], probabilities[:size], leaves)


class _TreeWorkspace(NamedTuple):
    rows: IntArray  # sorted by node
    spans: IntArray  # each node's range of `rows`
    means: Float32Array
    above: Int32Array  # for each level and feature, the number of rows above the mean
    totals: IntArray


@kernel
def _grow_tree(
    features: Float32Array, codes: IntArray, min_gain: float, tree: DecisionTree, workspace: _TreeWorkspace
) -> int:
    rows, spans, means, totals = workspace.rows, workspace.spans, workspace.means, workspace.totals
    spans[0, 0], spans[0, 1], probabilities = 0, len(rows), tree.probabilities
    probabilities[0, :] = 1 / len(totals)
    node, size = 0, 1
    while node < size:
        start, end = spans[node, 0], spans[node, 1]
        _count_levels(features, codes, start, end, workspace)
        for level in range(len(totals)):  # the parent's probabilities, stored here, are a prior of half a row
            probabilities[node, level] = (totals[level] + 0.5 * probabilities[node, level]) / (end - start + 0.5)
        best = _find_best_split(end - start, min_gain, workspace) if size + 2 <= len(spans) else LEAF
        tree.selected[node], tree.children[node] = best, size
        middle = start
        for index in range(start, end):
            row = rows[index]
            tree.leaves[row] = node
            if best != LEAF and features[row, best] <= means[best]:
                rows[index], rows[middle] = rows[middle], row
                middle += 1
        if best != LEAF:
            tree.thresholds[node] = means[best]
            spans[size, 0], spans[size, 1] = start, middle
            spans[size + 1, 0], spans[size + 1, 1] = middle, end
            for level in range(len(totals)):
                probabilities[size, level] = probabilities[size + 1, level] = probabilities[node, level]
            size += 2
        node += 1
    return size


@inline
def _count_levels(features: Float32Array, codes: IntArray, start: int, end: int, workspace: _TreeWorkspace) -> None:
    means, above = workspace.means, workspace.above
    means[:], above[:], workspace.totals[:] = 0, 0, 0
    for index in range(start, end):
        row = workspace.rows[index]
        for feature in range(len(means)):
            means[feature] += features[row, feature]
    for feature in range(len(means)):
        means[feature] /= max(end - start, 1)
    for index in range(start, end):
        row = workspace.rows[index]
        level = codes[row]
        workspace.totals[level] += 1
        for feature in range(len(means)):
            above[level, feature] += features[row, feature] > means[feature]


@inline
def _find_best_split(row_count: int, min_gain: float, workspace: _TreeWorkspace) -> int:
    unsplit, penalty = -_compute_xlogx(row_count), min_gain / 2 - 2
    for total in workspace.totals:
        unsplit += _compute_xlogx(total)
        penalty += total > 0
    best, best_gain = LEAF, unsplit + penalty
    for feature in range(len(workspace.means)):
        above_count, fit = 0, 0.0
        for level, total in enumerate(workspace.totals):
            count = workspace.above[level, feature]
            above_count += count
            fit += _compute_xlogx(count) + _compute_xlogx(total - count)
        fit -= _compute_xlogx(above_count) + _compute_xlogx(row_count - above_count)
        if fit > best_gain + 1e-9 and min(above_count, row_count - above_count) >= MIN_LEAF_ROWS:
            best, best_gain = feature, fit
    return best


@inline
def _compute_xlogx(count: int) -> float:
    return count * math.log(count) if count > 1 else 0.0
