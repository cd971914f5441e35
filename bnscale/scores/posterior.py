"""A family's unnormalized log posterior: local score plus log structure prior. A DAG's is their sum."""

import math
from typing import NamedTuple

from bnscale._utils.arrays import FloatArray, NodeIndices
from bnscale._utils.jit import inline, kernel, subroutine
from bnscale._utils.math import NEG_INF
from bnscale.graph.constraints import REQUIRED, EdgeConstraints, get_edge_log_odds
from bnscale.graph.dag import Dag, get_parents
from bnscale.scores.local import Score, score_additions, score_family, score_removals


class Posterior(NamedTuple):
    score: Score
    constraints: EdgeConstraints
    # Shape (2 × variables, max_parents + 1), as one array because kernels copy every field in each call. Row v is the
    # log prior by parent count, including the parent limit's penalty. Row variables + v is that penalty alone.
    size_prior: FloatArray
    scratch: FloatArray


@inline
def _compute_prior_terms(constraints: EdgeConstraints, child: int, parents: NodeIndices) -> tuple[int, float, int]:
    """Return the number of parents without a soft prior, the others' log odds, and the absent required parents."""
    node = constraints.nodes[child]
    size, log_odds, absent_count = len(parents), 0.0, 0 + node["required_parents"]
    if node["first_pair"] < node["end_pair"]:
        for parent in parents:
            edge_odds = get_edge_log_odds(constraints, parent, child)
            if edge_odds == REQUIRED:
                absent_count -= 1
            elif not math.isnan(edge_odds):
                size -= 1
                log_odds += edge_odds
    return size, log_odds, absent_count


@inline
def _get_size_prior(table: FloatArray, child: int, size: int, parent_count: int) -> float:
    """The prior depends on `size`, which excludes parents with a soft prior. The limit counts all parents."""
    if size == parent_count:
        return table[child, size]
    limits = len(table) // 2 + child
    return table[child, size] - table[limits, size] + table[limits, parent_count]


@subroutine
def compute_log_posterior(posterior: Posterior, child: int, parents: NodeIndices) -> float:
    """Return the log posterior of `child` given the allowed `parents`; NEG_INF if a required one is absent."""
    size, log_odds, absent_count = _compute_prior_terms(posterior.constraints, child, parents)
    if absent_count:
        return NEG_INF
    score = score_family(posterior.score, child, parents, posterior.scratch)
    return score + _get_size_prior(posterior.size_prior, child, size, len(parents)) + log_odds


@inline
def compute_log_prior(posterior: Posterior, child: int, parents: NodeIndices) -> float:
    """Return the log structure prior of `child` given `parents`."""
    size, log_odds, _ = _compute_prior_terms(posterior.constraints, child, parents)
    return _get_size_prior(posterior.size_prior, child, size, len(parents)) + log_odds


@inline
def compute_addition_log_priors(
    posterior: Posterior, child: int, parents: NodeIndices, candidates: NodeIndices, priors: FloatArray
) -> None:
    """Fill `priors` for each of `candidates` added to the `parents` of `child`."""
    priors[: len(candidates)] = 0.0
    _add_priors(posterior.constraints, posterior.size_prior, child, parents, candidates, 1, priors)


@subroutine
def compute_addition_log_posteriors(
    posterior: Posterior, child: int, parents: NodeIndices, candidates: NodeIndices, totals: FloatArray
) -> None:
    """Fill `totals` for each of `candidates` added to `parents`. They must be allowed, new and within capacity."""
    score_additions(posterior.score, child, parents, candidates, totals)
    _add_priors(posterior.constraints, posterior.size_prior, child, parents, candidates, 1, totals)


@subroutine
def compute_removal_log_posteriors(posterior: Posterior, child: int, parents: NodeIndices, totals: FloatArray) -> None:
    """Fill `totals` for each of `parents` removed from the family of `child`."""
    score_removals(posterior.score, child, parents, totals)
    _add_priors(posterior.constraints, posterior.size_prior, child, parents, parents, -1, totals)


@subroutine
def _add_priors(
    constraints: EdgeConstraints, table: FloatArray, child: int, parents: NodeIndices, changed: NodeIndices, sign: int,
    totals: FloatArray,
) -> None:  # fmt: skip
    """Add to `totals` the log prior with each of `changed` added (`sign` 1) or removed (-1)."""
    size, log_odds, absent_count = _compute_prior_terms(constraints, child, parents)
    if len(changed) and constraints.nodes[child]["first_pair"] == constraints.nodes[child]["end_pair"]:
        prior = table[child, size + sign]
        for index in range(len(changed)):
            totals[index] += prior
        return
    for index, parent in enumerate(changed):
        edge_odds = get_edge_log_odds(constraints, parent, child)
        if absent_count != sign * (edge_odds == REQUIRED):
            totals[index] = NEG_INF
        elif math.isfinite(edge_odds):
            totals[index] += _get_size_prior(table, child, size, len(parents) + sign) + log_odds + sign * edge_odds
        else:
            totals[index] += _get_size_prior(table, child, size + sign, len(parents) + sign) + log_odds


@kernel
def score_families(posterior: Posterior, dag: Dag, log_posteriors: FloatArray, scores: FloatArray) -> None:
    """Fill each node's `log_posteriors` and local `scores` for `dag`."""
    for child in range(len(log_posteriors)):
        parents = get_parents(dag, child)
        log_posteriors[child] = compute_log_posterior(posterior, child, parents)
        scores[child] = log_posteriors[child] - compute_log_prior(posterior, child, parents)
