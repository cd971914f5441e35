"""Scoring many parent sets of one child in one call: all the scoring that the classic methods and `optimal` need."""

import numpy as np

from bnscale._utils.arrays import FloatArray, NodeIndices
from bnscale._utils.jit import kernel
from bnscale._utils.math import NEG_INF, find_index
from bnscale.graph.constraints import REQUIRED, EdgeConstraints, mark_allowed_edges
from bnscale.scores.posterior import Posterior, compute_addition_log_posteriors, compute_log_posterior


def score_parent_sets(
    posterior: Posterior, child: int, parent_sets: NodeIndices, candidates: NodeIndices
) -> tuple[FloatArray, FloatArray]:
    """Return the log posterior of `child` given each row of `parent_sets`, and given each row plus each candidate.

    The second array has one column for each of `candidates`, and is NEG_INF where the candidate is already a parent.
    """
    parent_sets, candidates = np.array(parent_sets, np.int32, order="C"), np.array(candidates, np.int32)
    base, extended = np.empty(len(parent_sets)), np.full((len(parent_sets), len(candidates)), NEG_INF)
    scratch = np.empty_like(candidates), np.empty(len(candidates))
    _score_parent_sets(posterior, int(child), parent_sets, candidates, base, extended, *scratch)
    return base, extended


def compute_addition_gains(
    posterior: Posterior, child: int, parents: NodeIndices, candidates: NodeIndices
) -> FloatArray:
    """Return the change in the log posterior of `child` when each of `candidates` is added to `parents`."""
    base, extended = score_parent_sets(posterior, child, parents[None], candidates)
    return extended[0] - base[0]


def get_allowed_parents(constraints: EdgeConstraints, child: int) -> NodeIndices:
    """Return the nodes that `constraints` allows as parents of `child`, in ascending order."""
    sources = np.flatnonzero(constraints.nodes["may_be_parent"]).astype(np.int32)
    return sources[mark_allowed_edges(constraints, np.column_stack([sources, np.full_like(sources, child)]))]


def get_required_parents(constraints: EdgeConstraints, child: int) -> NodeIndices:
    """Return the nodes that `constraints` requires as parents of `child`, in ascending order."""
    pairs = constraints.pairs[constraints.nodes[child]["first_pair"] : constraints.nodes[child]["end_pair"]]
    return pairs["source"][pairs["log_odds"] == REQUIRED]


@kernel
def _score_parent_sets(
    posterior: Posterior, child: int, parent_sets: NodeIndices, candidates: NodeIndices, base: FloatArray,
    extended: FloatArray, non_parents: NodeIndices, log_posteriors: FloatArray,
) -> None:  # fmt: skip
    for row in range(len(parent_sets)):
        parents, count = parent_sets[row], 0
        base[row] = compute_log_posterior(posterior, child, parents)
        for candidate in candidates:
            non_parents[count] = candidate
            count += find_index(parents, candidate) < 0
        if count:
            compute_addition_log_posteriors(posterior, child, parents, non_parents[:count], log_posteriors)
        for column in range(len(candidates) - 1, -1, -1):
            if count and candidates[column] == non_parents[count - 1]:
                count -= 1
                extended[row, column] = log_posteriors[count]
