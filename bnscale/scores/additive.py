"""Scores of a variable given parents of any type that act additively, from the Gram matrix of their features.

By the chain rule, the score is the sum of the Gaussian scores of the child's response columns, each given the parents'
columns and the earlier response columns. Selected pairs of parents add their products. Each edge also pays a penalty
that is symmetric in its ends, so linear families remain score-equivalent.
"""

import math
from typing import NamedTuple

from bnscale._utils.arrays import BoolArray, FloatArray, Int32Array, IntArray, NodeIndices
from bnscale._utils.jit import inline, subroutine
from bnscale._utils.math import NEG_INF
from bnscale.scores.gaussian import GaussianScore, score_gaussian_additions, score_gaussian_family

THRESHOLD_GAIN = 10.0  # roughly the log-likelihood gain at which an edge becomes probable
OFFSET, RESPONSE_WIDTH, FULL_WIDTH, NONLINEAR_ROW, FIRST_PRODUCT, END_PRODUCT = range(6)  # columns of `layout`
TAIL, MISFIT, IMPUTATION = range(3)  # columns of `penalties`


class AdditiveScore(NamedTuple):
    gaussian: GaussianScore  # whose variables are the feature columns
    layout: IntArray  # shape (variables, 6)
    products: IntArray  # rows of (parent, parent, column), by child: a family with both parents uses the column
    is_nonlinear: BoolArray  # by a parent's NONLINEAR_ROW and the child: whether all its columns are used
    penalties: FloatArray  # shape (variables, 3)
    columns: Int32Array  # scratch rows: a family's columns, and those of candidates
    scratch: FloatArray


@inline
def _get_width(score: AdditiveScore, child: int, parent: int) -> int:
    is_nonlinear = score.is_nonlinear[score.layout[parent, NONLINEAR_ROW], child]
    return score.layout[parent, FULL_WIDTH if is_nonlinear else RESPONSE_WIDTH]


@inline
def compute_edge_penalty(penalties: FloatArray, child: int, parent: int) -> float:
    """Raise the gain that an edge needs to that which chance reaches as rarely as THRESHOLD_GAIN in Gaussian data.

    A correlation between heavy-tailed columns has the tail of a Poisson count with skewness κ. The formula approximates
    that count's z-value at a deviance of 2 · THRESHOLD_GAIN.
    """
    penalty = max(penalties[child, MISFIT], penalties[parent, MISFIT])
    penalty += THRESHOLD_GAIN * (penalties[child, IMPUTATION] * penalties[parent, IMPUTATION] - 1.0)
    skewness = penalties[child, TAIL] * penalties[parent, TAIL]
    if skewness > 0.0:
        z_value = math.sqrt(2 * THRESHOLD_GAIN) + skewness * THRESHOLD_GAIN / 3 / math.sqrt(math.sqrt(1 + skewness))
        penalty += 0.5 * z_value**2 - THRESHOLD_GAIN
    return penalty


@inline
def _append_columns(score: AdditiveScore, child: int, parent: int, count: int) -> int:
    """Return the new column count, which may exceed the capacity; only columns within it are written."""
    width = _get_width(score, child, parent)
    for index in range(min(width, score.columns.shape[1] - count)):
        score.columns[0, count + index] = score.layout[parent, OFFSET] + index
    return count + width


@subroutine
def _append_products(score: AdditiveScore, child: int, parents: NodeIndices, candidate: int, count: int) -> int:
    """Append the products that `candidate` completes, or those among `parents` if it is -1. Return the new count."""
    for row in range(score.layout[child, FIRST_PRODUCT], score.layout[child, END_PRODUCT]):
        first, second = score.products[row, 0], score.products[row, 1]
        match_count = (candidate == first) + (candidate == second)
        if candidate >= 0 and match_count == 0:
            continue
        for parent in parents:
            match_count += (parent == first) + (parent == second)
        if match_count == 2:
            score.columns[0, min(count, score.columns.shape[1] - 1)] = score.products[row, 2]
            count += 1
    return count


@inline
def _has_capacity(score: AdditiveScore, child: int, count: int) -> bool:
    return count == 0 or count + score.layout[child, RESPONSE_WIDTH] < len(score.gaussian.factor.log_dets)


@subroutine
def _score_columns(score: AdditiveScore, child: int, count: int) -> float:
    if not _has_capacity(score, child, count):
        return NEG_INF
    total, columns = 0.0, score.columns[0]
    for index in range(score.layout[child, RESPONSE_WIDTH]):
        columns[count + index] = score.layout[child, OFFSET] + index
        total += score_gaussian_family(score.gaussian, columns[count + index], columns[: count + index])
    return total


@subroutine
def score_additive_family(score: AdditiveScore, child: int, parents: NodeIndices, _scratch: FloatArray) -> float:
    count, penalty = 0, 0.0
    for parent in parents:
        count = _append_columns(score, child, parent, count)
        penalty += compute_edge_penalty(score.penalties, child, parent)
    return _score_columns(score, child, _append_products(score, child, parents, -1, count)) - penalty


@subroutine
def score_additive_additions(
    score: AdditiveScore, child: int, parents: NodeIndices, candidates: NodeIndices, scores: FloatArray
) -> None:
    """Candidates with one column are scored together, by the vectorized Gaussian kernel."""
    count, penalty, narrow_count = 0, 0.0, 0
    for parent in parents:
        count = _append_columns(score, child, parent, count)
        penalty += compute_edge_penalty(score.penalties, child, parent)
    count, has_products = _append_products(score, child, parents, -1, count), score.layout[child, END_PRODUCT] > 0
    columns, narrow_columns, narrow_indices = score.columns[0], score.columns[1], score.columns[2]
    for index, candidate in enumerate(candidates):
        scores[index] = -penalty - compute_edge_penalty(score.penalties, child, candidate)
        end = _append_products(score, child, parents, candidate, count) if has_products else count
        if end == count and _get_width(score, child, candidate) == 1 and _has_capacity(score, child, count + 1):
            narrow_columns[narrow_count], narrow_indices[narrow_count] = score.layout[candidate, OFFSET], index
            narrow_count += 1
        else:
            scores[index] += _score_columns(score, child, _append_columns(score, child, candidate, end))
    for response in range(score.layout[child, RESPONSE_WIDTH] if narrow_count else 0):
        column = columns[count + response] = score.layout[child, OFFSET] + response
        given = columns[: count + response]
        score_gaussian_additions(score.gaussian, column, given, narrow_columns[:narrow_count], score.scratch)
        for index in range(narrow_count):
            scores[narrow_indices[index]] += score.scratch[index]
