"""Pairs of discrete parents that are informative jointly but not marginally, as in an exclusive or.

A search that adds one parent at a time cannot find them, so each triple of variables is scored once, up to MAX_COST.
"""

import numpy as np

from bnscale._utils.arrays import FloatArray, NodeIndices
from bnscale._utils.jit import inline, kernel
from bnscale._utils.math import NEG_INF
from bnscale.graph.constraints import EdgeConstraints, allows_edge
from bnscale.scores.local import score_additions, score_family
from bnscale.scores.posterior import Posterior
from bnscale.scores.problem import Problem
from bnscale.search.candidates import list_candidates
from bnscale.search.subsampling import subsample_problem

MAX_COST = 5e8  # table cells times 64-row bitmap words; about half a second
Triples = NodeIndices  # shape (triple_count, 3): child, parent, parent
NO_INTERACTIONS = np.empty((0, 3), np.int32)


def find_interacting_parent_pairs(problem: Problem) -> Triples:
    """Return each variable's best interacting parent pair in `problem`, if it gains over 2 log(variable_count)."""
    problem, known = subsample_problem(problem), problem.local_model.interactions
    if problem.max_parents < 2:
        return NO_INTERACTIONS
    if problem.local_model.triple_scan_cost > MAX_COST:
        return known
    variable_count = problem.variable_count
    pairs = np.full((variable_count, 2), -1, np.int32)
    scratch = np.empty((2, variable_count), np.int32), np.empty((2, variable_count))
    _scan_pairs(problem.create_posterior(), 2 * np.log(variable_count), pairs, *scratch)
    children = np.flatnonzero(pairs[:, 0] >= 0)
    return np.vstack([known, np.column_stack([children, pairs[children]])]).astype(np.int32)


@kernel
def _scan_pairs(
    posterior: Posterior, min_gain: float, pairs: NodeIndices, nodes: NodeIndices, scores: FloatArray
) -> None:
    for child in range(len(pairs)):
        candidates = nodes[0, : list_candidates(posterior.constraints, child, nodes[0, :0], nodes[0])]
        single_scores, pair_scores = scores[0], scores[1]
        empty_score = score_family(posterior.score, child, candidates[:0], posterior.scratch)
        score_additions(posterior.score, child, candidates[:0], candidates, single_scores)
        # Keep the marginally uninformative candidates: the main search finds the others.
        count = 0
        for index in range(len(candidates)):
            if NEG_INF < single_scores[index] < empty_score + min_gain:
                candidates[count] = candidates[index]
                count += 1
        best_score = empty_score + min_gain
        for first in range(count):
            partners, partner_count = nodes[1], 0
            for second in candidates[first + 1 : count]:
                # The dependence is detectable with any of the three variables as the child, so test only one.
                if not (
                    _is_tested_elsewhere(posterior.constraints, candidates[first], second, child)
                    or _is_tested_elsewhere(posterior.constraints, second, candidates[first], child)
                ):
                    partners[partner_count] = second
                    partner_count += 1
            score_additions(
                posterior.score, child, candidates[first : first + 1], partners[:partner_count], pair_scores
            )
            for index in range(partner_count):
                if pair_scores[index] > best_score:
                    best_score = pair_scores[index]
                    pairs[child, 0], pairs[child, 1] = candidates[first], partners[index]


@inline
def _is_tested_elsewhere(constraints: EdgeConstraints, other: int, third: int, child: int) -> bool:
    """Return whether this triple is tested with `other` as its child."""
    return other < child and allows_edge(constraints, child, other) and allows_edge(constraints, third, other)
