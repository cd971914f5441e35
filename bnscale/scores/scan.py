"""Scans: the gain in one child's score from each possible parent, for a series of similar parent sets.

Any score can do that by `score_additions`. For a Gaussian score, one parent more or fewer is a rank-one update of every
candidate's conditional moments (the sweep operator; Goodnight 1979), which costs O(k) a candidate instead of O(k²).
Logarithms are float32, and so are the moments if `allows_single_precision`.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from bnscale._utils.arrays import Float32Array, FloatArray, Int32Array, NodeIndices
from bnscale._utils.jit import SUBROUTINE_OPTIONS, inline, subroutine
from bnscale._utils.math import find_index
from bnscale._utils.opaque import get_value
from bnscale._utils.single_precision import ONE, approximate_log32, clip_below, compute_log32, inline_fma
from bnscale.graph.constraints import EdgeConstraints, allows_edge, requires_edge
from bnscale.scores.gaussian import (
    _COLLINEARITY_TOLERANCE,
    GaussianParameters,
    GaussianScore,
    GramDowndate,
    _compute_constant_and_exponent,
    _get_downdate,
    _get_min_residual,
    _get_row_count,
    _is_fittable,
)
from bnscale.scores.local import Score, score_additions, score_family

EXCLUDED = np.float32(-1e9)  # the gain of an impossible parent; finite, so that it converts to int32
_MIN_RELATIVE_RIDGE = 1e-5
_TILE_WIDTH = 16  # columns of the scatter that are transposed together

_SCAN_STATE = np.dtype(
    [("tile_start", np.int64), ("parent_count", np.int64), ("residual", np.float64), ("row_count", np.float64)]
)


class GenericScan(NamedTuple):
    score: Score
    regulators: NodeIndices
    candidates: NodeIndices
    candidate_columns: Int32Array
    scores: FloatArray


class GaussianScan(NamedTuple):
    """R is as in `scores.gaussian`. The regulators are the variables that have a row of the scatter."""

    score: GaussianScore
    regulators: NodeIndices
    products: np.ndarray  # the scatter between regulators; its type is that of all untyped arrays here
    diagonal: np.ndarray
    inverse_diagonal: np.ndarray
    log_scales: Float32Array  # BGe's −½ ln R(regulator)
    tile: np.ndarray  # the scatter of consecutive children with the regulators, shape (_TILE_WIDTH, regulators)
    state: Any  # one _SCAN_STATE
    parents: NodeIndices
    inverse: FloatArray  # of R(parents)
    weights: FloatArray
    moments: np.ndarray  # rows: R(regulator | parents), R(regulator, child | parents), and their update
    fractions: Float32Array  # of R(regulator): the conditional variance, its part shared with the child, and the rest
    terms: FloatArray  # by parent count: the constant and the exponent of the score


class ParentMask(NamedTuple):
    """Which of a scan's regulators the current child may add as a parent."""

    regulators: NodeIndices
    columns: Int32Array  # for each variable, its index among `regulators`, or -1
    is_open: Float32Array  # by column: 1 or 0
    child: Int32Array  # one element; -1 at first


Scan = Any  # a GenericScan or a GaussianScan


def allows_single_precision(parameters: GaussianParameters, max_variance: float) -> bool:
    """Return whether a scatter whose diagonal is at most `max_variance` may be rounded to float32.

    The ridge of `parameters` is a lower bound on every conditional variance, and must far exceed the rounding error.
    """
    return max(_MIN_RELATIVE_RIDGE * max_variance, 1e-9) <= parameters.ridge <= 1e9


def create_scan(handle: Score, possible_parents: NodeIndices, max_parents: int) -> Scan:
    """Allocate a scan of the score `handle` for up to `max_parents`. Its `regulators` include `possible_parents`."""
    if not isinstance(score := get_value(handle), GaussianScore):
        count = len(possible_parents)
        return GenericScan(
            handle, possible_parents, np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count)
        )
    regulators, size = np.flatnonzero(score.scatter_rows >= 0).astype(np.int32), max_parents + 1
    diagonal = score.diagonal[regulators]
    dtype = np.float32 if allows_single_precision(score.parameters, score.diagonal.max()) else np.float64
    products = score.scatter if len(regulators) == len(score.diagonal) else score.scatter.take(regulators, axis=1)
    return GaussianScan(
        score,
        regulators,
        products.astype(dtype, copy=False),
        diagonal.astype(dtype),
        (1 / diagonal).astype(dtype),
        (-0.5 * score.parameters.is_bayesian * np.log(diagonal)).astype(np.float32),
        np.empty((_TILE_WIDTH, len(regulators)), dtype),
        np.array([(-_TILE_WIDTH, 0, 0.0, -1.0)], _SCAN_STATE),
        np.empty(size, np.int32),
        np.empty((size, size)),
        np.empty(size),
        np.empty((3, len(regulators)), dtype),
        np.empty((3, len(regulators)), np.float32),
        np.empty((size, 2)),
    )


def create_mask(scan: Scan, variable_count: int) -> ParentMask:
    """Allocate the mask of `scan` for a problem of `variable_count` variables."""
    columns = np.full(variable_count, -1, np.int32)
    columns[scan.regulators] = np.arange(len(scan.regulators))
    return ParentMask(scan.regulators, columns, np.empty(len(scan.regulators), np.float32), np.full(1, -1, np.int32))


@subroutine
def update_mask(mask: ParentMask, constraints: EdgeConstraints, child: int) -> None:
    """Open the parents that `constraints` allows, but does not require, for `child`."""
    previous, node = constraints.nodes[max(mask.child[0], 0)], constraints.nodes[child]
    # After a child of the same kind, only the two children and the sources of their listed edges can differ.
    is_alike = node["tier"] == previous["tier"] and node["type_rank"] == previous["type_rank"]
    if mask.child[0] < 0 or not is_alike or node["may_be_child"] != previous["may_be_child"]:
        for regulator in mask.regulators:
            _update_column(mask, constraints, regulator, child)
    for target in (max(mask.child[0], 0), child):
        _update_column(mask, constraints, target, child)
        for index in range(constraints.nodes[target]["first_pair"], constraints.nodes[target]["end_pair"]):
            _update_column(mask, constraints, constraints.pairs[index]["source"], child)
    mask.child[0] = child


@subroutine
def _update_column(mask: ParentMask, constraints: EdgeConstraints, parent: int, child: int) -> None:
    if mask.columns[parent] >= 0:
        is_open = allows_edge(constraints, parent, child) and not requires_edge(constraints, parent, child)
        mask.is_open[mask.columns[parent]] = is_open


def start_scan(scan: Scan, child: int) -> None:
    """Prepare `scan` for `child`. Only kernels can call this."""
    raise NotImplementedError


def scan_gains(scan: Scan, child: int, parents: NodeIndices, is_open: Float32Array, gains: Float32Array) -> None:
    """Fill `gains` for each regulator added to `parents`; EXCLUDED where `is_open` is 0. Only kernels can call this."""
    raise NotImplementedError


@overload(start_scan, jit_options=SUBROUTINE_OPTIONS | {"forceinline": True}, strict=False)
def _select_start(scan: Any, child: Any) -> Any:
    if scan.instance_class is GaussianScan:
        return lambda scan, child: _start_gaussian_scan(scan, scan.score, child)
    return lambda scan, child: None


@overload(scan_gains, jit_options=SUBROUTINE_OPTIONS | {"forceinline": True}, strict=False)
def _select_scan(scan: Any, *arguments: Any) -> Any:
    operation: Any = _scan_gaussian_gains if scan.instance_class is GaussianScan else _scan_generic_gains
    return lambda scan, *arguments: operation(scan, scan.score, *arguments)


@inline
def _scan_generic_gains(
    scan: GenericScan, score: Score, child: int, parents: NodeIndices, is_open: Float32Array, gains: Float32Array
) -> None:
    count, baseline = 0, score_family(score, child, parents, scan.scores)
    for column in range(len(gains)):
        scan.candidates[count], scan.candidate_columns[count] = scan.regulators[column], column
        count += is_open[column] > 0
        gains[column] = EXCLUDED
    score_additions(score, child, parents, scan.candidates[:count], scan.scores)
    for index in range(count):
        gains[scan.candidate_columns[index]] = clip_below(np.float32(scan.scores[index] - baseline), EXCLUDED)


@inline
def _has_downdate(downdate: GramDowndate | None, child: int) -> bool:
    if downdate is None:
        return False
    return downdate.offsets[child] < downdate.offsets[child + 1]


@inline
def _get_product(score: GaussianScore, child: int, parent: int, other: int) -> float:
    """Return R(`parent`, `other`) in the family of `child`."""
    product = score.diagonal[parent] if parent == other else score.scatter[score.scatter_rows[parent], other]
    return product - _get_downdate(score.downdate, child, parent, other)


@inline
def _start_gaussian_scan(scan: GaussianScan, score: GaussianScore, child: int) -> None:
    state, row_count = scan.state[0], _get_row_count(score.downdate, score.row_count, child)
    if score.scatter_rows[child] < 0 and not 0 <= child - state["tile_start"] < _TILE_WIDTH:
        state["tile_start"] = child
        for column in range(len(scan.regulators)):
            products = score.scatter[column, child : child + _TILE_WIDTH]
            for offset in range(len(products)):
                scan.tile[offset, column] = products[offset]
    if row_count != state["row_count"]:
        state["row_count"] = row_count
        for size in range(len(scan.terms)):
            scan.terms[size, 0], scan.terms[size, 1] = _compute_constant_and_exponent(score.parameters, row_count, size)
    variances, covariances, row = scan.moments[0], scan.moments[1], score.scatter_rows[child]
    products = scan.products[row] if row >= 0 else scan.tile[child - state["tile_start"]]
    for column in range(len(variances)):
        variances[column], covariances[column] = scan.diagonal[column], products[column]
    if _has_downdate(score.downdate, child):
        for column, regulator in enumerate(scan.regulators):
            variances[column] -= _get_downdate(score.downdate, child, regulator, regulator)
            covariances[column] -= _get_downdate(score.downdate, child, regulator, child)
    state["parent_count"] = 0
    state["residual"] = score.diagonal[child] - _get_downdate(score.downdate, child, child, child)


@inline_fma
def _scan_gaussian_gains(
    scan: GaussianScan, score: GaussianScore, child: int, parents: NodeIndices, is_open: Float32Array,
    gains: Float32Array,
) -> None:  # fmt: skip
    state, size = scan.state[0], len(parents)
    for slot in range(state["parent_count"] - 1, -1, -1):
        if find_index(parents, scan.parents[slot]) < 0:
            _remove_parent(scan, score, child, slot)
    for parent in parents:
        if find_index(scan.parents[: state["parent_count"]], parent) < 0:
            _add_parent(scan, score, child, parent)
    to_float = scan.moments.dtype.type
    min_residual, ridge = _get_min_residual(score, child), to_float(score.parameters.ridge)
    residual, exponent = max(state["residual"], min_residual), scan.terms[size + 1, 1]
    if not _is_fittable(score.parameters, state["row_count"], residual, size + 1):
        gains[:] = EXCLUDED
        return
    offset = np.float32(
        scan.terms[size + 1, 0] - scan.terms[size, 0] - (exponent - scan.terms[size, 1]) * math.log(residual)
    )
    variances, covariances, precision = scan.moments[0], scan.moments[1], to_float(1 / residual)
    inverse_diagonal, log_scales = scan.inverse_diagonal, scan.log_scales
    min_fraction, variance_exponent = np.float32(min_residual * precision), np.float32(0.5 * (ridge > 0))
    min_variance = np.float32(0.0 if score.parameters.is_bayesian else _COLLINEARITY_TOLERANCE)
    # Separate loops, since LLVM chooses the vector width by a loop's widest type.
    relative_variances, explained_parts, unexplained_parts = scan.fractions[0], scan.fractions[1], scan.fractions[2]
    for column in range(len(gains)):
        variance = (variances[column] if variances[column] > ridge else ridge) * inverse_diagonal[column]
        explained = covariances[column] * precision * covariances[column] * inverse_diagonal[column]
        relative_variances[column], explained_parts[column] = variance, explained
        unexplained_parts[column] = variance - explained
    for column in range(len(gains)):
        scale = ONE / relative_variances[column]
        unexplained = clip_below(unexplained_parts[column] * scale, min_fraction)
        gains[column] = compute_log32(unexplained, clip_below(-explained_parts[column] * scale, min_fraction - ONE))
    for column in range(len(gains)):
        gain = offset + log_scales[column] - np.float32(exponent) * gains[column]
        gain -= variance_exponent * approximate_log32(relative_variances[column])
        gains[column] = gain if relative_variances[column] * is_open[column] > min_variance else EXCLUDED


@inline
def _add_parent(scan: GaussianScan, score: GaussianScore, child: int, parent: int) -> None:
    size, inverse, weights = scan.state[0]["parent_count"], scan.inverse, scan.weights
    weights[:size], pivot = 0.0, _get_product(score, child, parent, parent)
    for slot in range(size):
        product = _get_product(score, child, parent, scan.parents[slot])
        for index in range(size):
            weights[index] -= inverse[slot, index] * product
        inverse[slot, size] = inverse[size, slot] = 0.0
    for slot in range(size):
        pivot += weights[slot] * _get_product(score, child, parent, scan.parents[slot])
    scan.parents[size], weights[size], inverse[size, size] = parent, 1.0, 0.0
    scan.state[0]["parent_count"] = size + 1
    _sweep_moments(scan, score, child, 1 / max(pivot, _get_min_residual(score, parent)))


@inline
def _remove_parent(scan: GaussianScan, score: GaussianScore, child: int, slot: int) -> None:
    last, inverse = scan.state[0]["parent_count"] - 1, scan.inverse
    for index in range(last + 1):
        scan.weights[index] = inverse[slot, index]
    _sweep_moments(scan, score, child, -1 / inverse[slot, slot])
    scan.parents[slot], scan.state[0]["parent_count"] = scan.parents[last], last
    for index in range(last + 1):
        inverse[slot, index] = inverse[last, index]
    for index in range(last):
        inverse[index, slot] = inverse[index, last]


@inline_fma
def _sweep_moments(scan: GaussianScan, score: GaussianScore, child: int, scale: float) -> None:
    """Subtract `scale` · u uᵀ from all conditional moments, where u = R(·, parents) · weights."""
    state, weights, child_product, to_float = scan.state[0], scan.weights, 0.0, scan.moments.dtype.type
    variances, covariances, update = scan.moments[0], scan.moments[1], scan.moments[2]
    update[:], size = 0.0, state["parent_count"]
    for slot in range(0, size, 2):  # two rows at a time halve the stores
        following = min(slot + 1, size - 1)
        first, second = to_float(weights[slot]), to_float(weights[following] * (following - slot))
        first_row = scan.products[score.scatter_rows[scan.parents[slot]]]
        second_row = scan.products[score.scatter_rows[scan.parents[following]]]
        for column in range(len(update)):
            update[column] = update[column] + first * first_row[column] + second * second_row[column]
    for slot in range(size):
        parent, weight = scan.parents[slot], weights[slot]
        row = score.scatter_rows[parent]
        update[row] += weight * (score.diagonal[parent] - scan.products[row, row])
        if _has_downdate(score.downdate, child):
            for column, regulator in enumerate(scan.regulators):
                update[column] -= weight * _get_downdate(score.downdate, child, parent, regulator)
        child_product += weight * _get_product(score, child, parent, child)
        for index in range(size):
            scan.inverse[slot, index] += scale * weight * weights[index]
    for column in range(len(update)):
        scaled = to_float(scale) * update[column]
        variances[column] -= scaled * update[column]
        covariances[column] -= scaled * to_float(child_product)
    state["residual"] -= scale * child_product**2
