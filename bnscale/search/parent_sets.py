"""Enumerates the parent sets that can occur in an optimal DAG: those that score higher than all their subsets."""

import math
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray, NodeIndices
from bnscale._utils.math import NEG_INF
from bnscale.scores.posterior import Posterior
from bnscale.search.batch_scoring import get_required_parents, score_parent_sets


class ParentSet(NamedTuple):
    child: int
    parents: tuple[int, ...]
    log_posterior: float


def count_parent_sets(candidate_count: int, max_parents: int) -> int:
    """Return the number of subsets of `candidate_count` nodes with at most `max_parents` members."""
    return sum(math.comb(candidate_count, size) for size in range(max_parents + 1))


def list_undominated_sets(
    posterior: Posterior, child: int, candidates: NodeIndices, max_parents: int
) -> list[ParentSet]:
    """List the undominated sets of `child`: its required parents plus `candidates`, up to `max_parents` in all."""
    required = get_required_parents(posterior.constraints, child)
    candidates = np.setdiff1d(candidates, required)
    # A set is a row of ascending indices into `candidates`. Rows are in colex order: rank = Σ C(index_i, i + 1).
    sets, best_so_far, undominated = np.empty((1, 0), np.int64), np.empty(0), []
    for size in range(min(max_parents - len(required), len(candidates)) + 1):
        if size:
            ends = range(size - 1, len(candidates))
            sets = np.vstack([np.insert(sets[: math.comb(last, size - 1)], size - 1, last, axis=1) for last in ends])
        parents = np.hstack([np.tile(required, (len(sets), 1)), candidates[sets]])
        log_posteriors = score_parent_sets(posterior, child, parents, required[:0])[0]
        best_subset = _maximize_over_subsets(sets, len(candidates), best_so_far)
        best_so_far = np.maximum(log_posteriors, best_subset)
        is_undominated = log_posteriors > best_subset
        rows = zip(parents[is_undominated].tolist(), log_posteriors[is_undominated].tolist(), strict=True)
        undominated += [ParentSet(child, tuple(members), log_posterior) for members, log_posterior in rows]
    return undominated


def _maximize_over_subsets(sets: IntArray, candidate_count: int, best_by_rank: FloatArray) -> FloatArray:
    size = sets.shape[1]
    binomials = np.array([[math.comb(n, k) for k in range(size + 1)] for n in range(candidate_count)])
    best = np.full(len(sets), NEG_INF)
    for column in range(size):
        ranks = binomials[np.delete(sets, column, axis=1), np.arange(1, size)].sum(axis=1)
        best = np.maximum(best, best_by_rank[ranks])
    return best
