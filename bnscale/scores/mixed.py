"""Conditional-Gaussian scores (Lauritzen and Wermuth 1989), for tables with discrete and continuous columns.

A discrete variable has discrete parents only. A continuous one has a separate regression on its continuous parents
for each configuration of its discrete parents, so its score is the sum of their Gaussian scores.
"""

from typing import NamedTuple

from bnscale._utils.arrays import BoolArray, FloatArray, Int32Array, NodeIndices
from bnscale._utils.jit import subroutine
from bnscale._utils.math import NEG_INF, copy_array
from bnscale.scores.cache import CACHE_MISS, cache_score, get_cached_score, hash_family
from bnscale.scores.discrete import DiscreteScore, get_intervention_column, score_discrete_family
from bnscale.scores.gaussian import GaussianScore, score_gaussian_family
from bnscale.stats.contingency import label_rows


class MixedScore(NamedTuple):
    discrete: DiscreteScore  # in which continuous variables have one level
    gaussian: GaussianScore  # of all rows
    subset: GaussianScore  # scratch, for one family in one configuration
    is_continuous: BoolArray
    values: FloatArray  # shape (variables, rows): the continuous columns, minus their prior mean
    members: NodeIndices  # scratch rows: discrete parents, continuous parents, a trial family
    rows_by_label: Int32Array  # scratch
    centered: FloatArray  # scratch, shape (max_parents + 1, rows + 1)


@subroutine
def score_mixed_family(score: MixedScore, child: int, parents: NodeIndices, scratch: FloatArray) -> float:
    if not score.is_continuous[child]:
        return score_discrete_family(score.discrete, child, parents, scratch)
    factors, regressors = score.members[0], score.members[1]
    factor_count = regressor_count = 0
    for parent in parents:
        if score.is_continuous[parent]:
            regressor_count = _insert_sorted(regressors, regressor_count, parent)
        else:
            factor_count = _insert_sorted(factors, factor_count, parent)
    intervention_column, counted, _ = get_intervention_column(score.discrete.interventions, child)
    if counted > 1:
        factor_count = _insert_sorted(factors, factor_count, intervention_column)
    if factor_count == 0:
        return score_gaussian_family(score.gaussian, child, parents)
    key, quantum = hash_family(child, parents), score.discrete.parameters.quantum
    quantized_score = get_cached_score(score.discrete.cache, key)
    if quantized_score == CACHE_MISS:
        regressors[regressor_count] = child
        total = _sum_over_configurations(score, factors[:factor_count], regressors[: regressor_count + 1])
        if abs(total) >= 2.0**62 * quantum:
            return total
        quantized_score = int(total / quantum)
        cache_score(score.discrete.cache, key, quantized_score)
    return quantized_score * quantum


@subroutine
def score_mixed_additions(
    score: MixedScore, child: int, parents: NodeIndices, candidates: NodeIndices, scores: FloatArray
) -> None:
    family = score.members[2, : len(parents) + 1]
    copy_array(parents, family)
    for index, candidate in enumerate(candidates):
        family[-1] = candidate
        scores[index] = score_mixed_family(score, child, family, scores[index:])


@subroutine
def _insert_sorted(nodes: NodeIndices, count: int, node: int) -> int:
    """Keeping members sorted gives a family the same rounding, however its parents are listed."""
    position = count
    while position > 0 and nodes[position - 1] > node:
        nodes[position] = nodes[position - 1]
        position -= 1
    nodes[position] = node
    return count + 1


@subroutine
def _sum_over_configurations(score: MixedScore, factors: NodeIndices, regressors_and_child: NodeIndices) -> float:
    workspace = score.discrete.workspace
    labels = label_rows(score.discrete.columns, workspace, factors)
    if labels == 0:
        return NEG_INF
    ends = workspace.counts[: labels + 1]
    ends[:] = 0
    for label in workspace.labels:
        ends[label + 1] += 1
    for label in range(labels):
        ends[label + 1] += ends[label]
    for row, label in enumerate(workspace.labels):
        score.rows_by_label[ends[label]] = row
        ends[label] += 1

    intervention_column, counted, scored_tables = get_intervention_column(
        score.discrete.interventions, regressors_and_child[-1]
    )
    unobserved = scored_tables / counted
    for factor in factors:
        unobserved *= score.discrete.columns.level_counts[factor]
    total, start = 0.0, 0
    for end in ends[:labels]:
        if end > start and (
            scored_tables == counted
            or not score.discrete.columns.codes[intervention_column, score.rows_by_label[start]]
        ):
            total += _score_rows(score, score.rows_by_label[start:end], regressors_and_child)
            unobserved -= 1
        start = end
    return total - unobserved * score.gaussian.parameters.penalty * (len(regressors_and_child) + 1)


@subroutine
def _score_rows(score: MixedScore, rows: Int32Array, members: NodeIndices) -> float:
    """Return the Gaussian score, on `rows` alone, of the last of `members` given the others."""
    subset, count = score.subset, len(rows)
    parameters = subset.parameters
    for index, member in enumerate(members):
        centered = score.centered[index]
        mean = 0.0
        for position, row in enumerate(rows):
            centered[position] = score.values[member, row]
            mean += centered[position] / count
        for position in range(count):
            centered[position] -= mean
        # One more row carries BGe's term for the distance between this mean and the prior's.
        centered[count] = (
            mean * (parameters.alpha_mu * count / (parameters.alpha_mu + count)) ** 0.5 * parameters.is_bayesian
        )
        for other in range(index + 1):
            product = 0.0
            for position in range(count + 1):
                product += centered[position] * score.centered[other, position]
            subset.scatter[index, other] = subset.scatter[other, index] = product
        subset.diagonal[index] = subset.scatter[index, index] + parameters.ridge
    child = len(members) - 1
    if not parameters.is_bayesian and subset.diagonal[child] <= 1e-12 * score.gaussian.diagonal[members[child]]:
        return NEG_INF  # zero variance, so no finite likelihood
    subset.factor.parents[0] = -1
    subset_score = GaussianScore(
        parameters, float(count), subset.scatter, subset.scatter_rows, subset.diagonal, subset.factor, None
    )
    return score_gaussian_family(subset_score, child, subset.scatter_rows[:child])
