"""Scores of a continuous variable given continuous parents, from centred cross-products.

With k parents and n rows, BGe (Geiger and Heckerman 2002, as corrected by Kuipers, Moffa and Heckerman 2014) and
the penalised likelihoods share one form:

    constant(n, k) − exponent(n, k) · ln R(child | parents) − ½ ln det R(parents)      (the last term for BGe only)

R is the scatter matrix, plus the prior's for BGe, and R(child | parents) is its Schur complement.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bnscale._utils.arrays import FloatArray, Int32Array, IntArray, NodeIndices
from bnscale._utils.jit import inline, subroutine
from bnscale._utils.math import NEG_INF, compute_log, log_gamma

_COLLINEARITY_TOLERANCE = 1e-10  # a residual below this fraction of the variance is rounding error
_CANDIDATE_BATCH_SIZE = 64


class GaussianParameters(NamedTuple):
    """The type of score and its hyperparameters."""

    is_bayesian: bool  # BGe, or else a penalised likelihood
    alpha_mu: float
    excess_dof: float  # α_w − p
    ridge: float  # t, the diagonal of BGe's prior scatter matrix; 0 for the likelihoods
    penalty: float  # for each parameter


class CholeskyFactor(NamedTuple):
    """The factor of R(parents). Its leading rows are reused while the next family starts with the same parents."""

    parents: NodeIndices  # ended by -1; the last element is the intervened child that the factor is for, or -1
    lower: FloatArray  # the diagonal holds reciprocals
    log_dets: FloatArray  # of the first 0, 1, 2, ... parents
    child_row: FloatArray
    candidate_rows: FloatArray  # shape (max_parents + 2, _CANDIDATE_BATCH_SIZE)


class GramDowndate(NamedTuple):
    """What interventions remove from their targets' families: a low-rank part of the scatter, and some rows."""

    offsets: IntArray  # each variable's columns of `vectors`
    vectors: FloatArray  # shape (variables, vectors)
    row_count: FloatArray


class GaussianScore(NamedTuple):
    parameters: GaussianParameters
    row_count: float
    scatter: FloatArray  # shape (possible parents, variables)
    scatter_rows: Int32Array  # each possible parent's row of `scatter`
    diagonal: FloatArray  # of R, for every variable
    factor: CholeskyFactor
    downdate: GramDowndate | None  # None compiles to no code at all


def create_cholesky(max_parents: int) -> CholeskyFactor:
    size = max_parents + 2
    return CholeskyFactor(
        np.full(size + 1, -1, np.int32),
        np.zeros((size, size)),
        np.zeros(size),
        np.zeros(size),
        np.zeros((max(size, _CANDIDATE_BATCH_SIZE), _CANDIDATE_BATCH_SIZE)),
    )


@inline
def _get_row_count(downdate: GramDowndate | None, row_count: float, child: int) -> float:
    if downdate is None:
        return row_count
    return row_count - downdate.row_count[child]


@inline
def _get_downdate(downdate: GramDowndate | None, child: int, first: int, second: int) -> float:
    """Return the part of the cross-product of `first` and `second` that is excluded from the family of `child`."""
    product = 0.0
    if downdate is not None:
        for vector in range(downdate.offsets[child], downdate.offsets[child + 1]):
            product += downdate.vectors[first, vector] * downdate.vectors[second, vector]
    return product


@inline
def _reset_factor(downdate: GramDowndate | None, factor: CholeskyFactor, child: int) -> None:
    if downdate is not None:
        owner = child if downdate.row_count[child] else -1
        if factor.parents[-1] != owner:
            factor.parents[0], factor.parents[-1] = -1, owner


@inline
def _compute_constant_and_exponent(
    parameters: GaussianParameters, row_count: float, parents: int
) -> tuple[float, float]:
    if not parameters.is_bayesian:
        return -0.5 * row_count * (math.log(2 * math.pi / row_count) + 1) - parameters.penalty * (
            parents + 2
        ), 0.5 * row_count
    dof = parameters.excess_dof + parents + 1
    constant = (
        0.5 * math.log(parameters.alpha_mu / (parameters.alpha_mu + row_count))
        - 0.5 * row_count * math.log(math.pi)
        + log_gamma(0.5 * (dof + row_count))
        - log_gamma(0.5 * dof)
        + 0.5 * (dof + parents) * math.log(parameters.ridge)
    )
    return constant, 0.5 * (dof + row_count)


@inline
def _project_variable(
    score: GaussianScore, child: int, parents: NodeIndices, variable: int, projection: FloatArray
) -> float:
    """Solve L · projection = R(parents, variable) and return R(variable | parents)."""
    lower = score.factor.lower
    residual = score.diagonal[variable] - _get_downdate(score.downdate, child, variable, variable)
    for row in range(len(parents)):
        value = score.scatter[score.scatter_rows[parents[row]], variable]
        value -= _get_downdate(score.downdate, child, parents[row], variable)
        for column in range(row):
            value -= lower[row, column] * projection[column]
        projection[row] = value * lower[row, row]
        residual -= projection[row] ** 2
    return residual


@subroutine
def _factorize(score: GaussianScore, child: int, parents: NodeIndices) -> float:
    """Factorise R(parents) and return R(child | parents), or NaN if the parents are collinear."""
    factor = score.factor
    _reset_factor(score.downdate, factor, child)
    reused = 0
    while reused < len(parents) and factor.parents[reused] == parents[reused]:
        reused += 1
    for row in range(reused, len(parents)):
        factor.parents[row] = -1
        pivot = _project_variable(score, child, parents[:row], parents[row], factor.lower[row])
        if pivot <= _COLLINEARITY_TOLERANCE * score.diagonal[parents[row]] and not score.parameters.is_bayesian:
            return math.nan
        pivot = max(pivot, score.parameters.ridge)
        factor.lower[row, row] = 1.0 / math.sqrt(pivot)
        factor.log_dets[row + 1] = factor.log_dets[row] + math.log(pivot)
        factor.parents[row], factor.parents[row + 1] = parents[row], -1
    return max(_project_variable(score, child, parents, child, factor.child_row), _get_min_residual(score, child))


@inline
def _get_min_residual(score: GaussianScore, variable: int) -> float:
    return (
        score.parameters.ridge if score.parameters.is_bayesian else _COLLINEARITY_TOLERANCE * score.diagonal[variable]
    )


@subroutine
def score_gaussian_family(score: GaussianScore, child: int, parents: NodeIndices) -> float:
    residual = _factorize(score, child, parents)
    row_count = _get_row_count(score.downdate, score.row_count, child)
    if not _is_fittable(score.parameters, row_count, residual, len(parents)):
        return NEG_INF
    constant, exponent = _compute_constant_and_exponent(score.parameters, row_count, len(parents))
    return (
        constant
        - exponent * math.log(residual)
        - 0.5 * score.parameters.is_bayesian * score.factor.log_dets[len(parents)]
    )


@subroutine
def draw_slopes(score: GaussianScore, child: int, parents: NodeIndices, chi_square: float, slopes: FloatArray) -> None:
    """Turn standard normal draws in `slopes` into a posterior draw of the regression of `child` on `parents`.

    `chi_square` is a χ² draw with `compute_residual_dof`. With zeros in `slopes`, the result is the posterior mean.
    """
    factor = score.factor
    noise = math.sqrt(_factorize(score, child, parents) / chi_square)
    for row in range(len(parents) - 1, -1, -1):
        value = factor.child_row[row] + noise * slopes[row]
        for later in range(row + 1, len(parents)):
            value -= factor.lower[later, row] * slopes[later]
        slopes[row] = value * factor.lower[row, row]


def compute_residual_dof(score: GaussianScore, children: NodeIndices, parent_counts: IntArray) -> FloatArray:
    """Return the degrees of freedom of the posterior noise variance of `children`, given their `parent_counts`."""
    row_count = score.row_count - (score.downdate.row_count[children] if score.downdate else 0.0)
    return row_count + (
        score.parameters.excess_dof + parent_counts + 1 if score.parameters.is_bayesian else -1.0 - parent_counts
    )


@inline
def _is_fittable(parameters: GaussianParameters, row_count: float, residual: float, parents: int) -> bool:
    # A likelihood grows without bound as the parameters approach the rows in number.
    return parameters.is_bayesian or (not math.isnan(residual) and (parents == 0 or 2 * (parents + 1) <= row_count))


@subroutine
def score_gaussian_additions(
    score: GaussianScore, child: int, parents: NodeIndices, candidates: NodeIndices, scores: FloatArray
) -> None:
    """Score `child` with each of `candidates` added: one factorization, then O(k²) each, vectorized."""
    size = len(parents)
    residual = _factorize(score, child, parents)
    row_count = _get_row_count(score.downdate, score.row_count, child)
    if not _is_fittable(score.parameters, row_count, residual, size + 1):
        scores[: len(candidates)] = NEG_INF
        return
    constant, exponent = _compute_constant_and_exponent(score.parameters, row_count, size + 1)
    min_residual = _get_min_residual(score, child)
    variances, covariances = score.factor.candidate_rows[size], score.factor.candidate_rows[size + 1]
    for start in range(0, len(candidates), _CANDIDATE_BATCH_SIZE):
        batch = candidates[start : start + _CANDIDATE_BATCH_SIZE]
        _condition_candidates(score, child, parents, batch, variances, covariances)
        results = scores[start:]
        for index in range(len(batch)):
            variance = variances[index] = max(variances[index], score.parameters.ridge)
            new_residual = max(residual - covariances[index] ** 2 / variance, min_residual)
            results[index] = constant - exponent * compute_log(new_residual)
        if score.parameters.is_bayesian:
            log_det = score.factor.log_dets[size]
            for index in range(len(batch)):
                results[index] -= 0.5 * (log_det + compute_log(variances[index]))
        else:
            for index, candidate in enumerate(batch):
                if variances[index] <= _COLLINEARITY_TOLERANCE * score.diagonal[np.uint32(candidate)]:
                    results[index] = NEG_INF


@inline
def _condition_candidates(
    score: GaussianScore,
    child: int,
    parents: NodeIndices,
    candidates: NodeIndices,
    variances: FloatArray,
    covariances: FloatArray,
) -> None:
    """Find R(candidate | parents) and R(candidate, child | parents)."""
    factor = score.factor
    count = len(candidates)
    child_has_row = score.scatter_rows[child] >= 0  # a row is contiguous in memory
    for index in range(count):
        candidate: Any = np.uint32(candidates[index])  # unsigned, so that Numba does not test for a negative index
        variances[index] = score.diagonal[candidate] - _get_downdate(score.downdate, child, candidate, candidate)
        if child_has_row:
            covariances[index] = score.scatter[score.scatter_rows[child], candidate]
        else:
            covariances[index] = score.scatter[score.scatter_rows[candidate], child]
        covariances[index] -= _get_downdate(score.downdate, child, candidate, child)
    for row in range(len(parents)):
        projections, products = factor.candidate_rows[row], score.scatter[score.scatter_rows[parents[row]]]
        for index in range(count):
            projections[index] = products[np.uint32(candidates[index])]
            projections[index] -= _get_downdate(score.downdate, child, parents[row], candidates[index])
        for column in range(row):
            earlier, weight = factor.candidate_rows[column], factor.lower[row, column]
            for index in range(count):
                projections[index] -= weight * earlier[index]
        scale, child_projection = factor.lower[row, row], factor.child_row[row]
        for index in range(count):
            projections[index] *= scale
            variances[index] -= projections[index] ** 2
            covariances[index] -= projections[index] * child_projection


@subroutine
def score_gaussian_removals(score: GaussianScore, child: int, parents: NodeIndices, scores: FloatArray) -> None:
    """Dropping parent j adds β_j² / R(parents)⁻¹_jj to the residual, so one inverse serves every j."""
    size = len(parents)
    factor = score.factor
    residual = _factorize(score, child, parents)
    if math.isnan(residual):
        scores[:size] = NEG_INF
        return
    constant, exponent = _compute_constant_and_exponent(
        score.parameters, _get_row_count(score.downdate, score.row_count, child), size - 1
    )
    inverse_column = factor.lower[-1]
    for dropped in range(size):
        precision = coefficient = 0.0
        for row in range(dropped, size):
            value = 1.0 if row == dropped else 0.0
            for column in range(dropped, row):
                value -= factor.lower[row, column] * inverse_column[column]
            inverse_column[row] = value * factor.lower[row, row]
            precision += inverse_column[row] ** 2
            coefficient += inverse_column[row] * factor.child_row[row]
        scores[dropped] = constant - exponent * math.log(residual + coefficient**2 / precision)
        if score.parameters.is_bayesian:
            scores[dropped] -= 0.5 * (factor.log_dets[size] + math.log(precision))
