"""Isolated modes: parent sets with a high posterior that decreases when any one parent is removed.

BDeu rewards a large table whose rows are nearly deterministic, and continuous parents may cancel, so single-parent
moves may reach such a set only through improbable ones. A beam search over increasing sizes, which does not require
each addition to improve the score, finds these sets where its cost is acceptable.
"""

from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray, NodeIndices
from bnscale._utils.jit import kernel
from bnscale._utils.math import NEG_INF
from bnscale.graph.dag import Edges, make_empty_edges
from bnscale.scores.posterior import Posterior, compute_removal_log_posteriors
from bnscale.scores.problem import Problem
from bnscale.search.batch_scoring import get_allowed_parents, get_required_parents, score_parent_sets

MAX_MODES_PER_NODE = 32
_MAX_SET_SIZE = 7
_MAX_BEAM_WIDTH = 512
_MAX_CONTINUOUS_VARIABLES = 32  # larger graphs are sparser, and more candidate parent sets would slow their moves
_COST_BUDGET = 4e8  # in rows counted; about half a second
_MAX_LOG_POSTERIOR_LOSS = 12.0  # relative to the node's family in a high-scoring DAG


class IsolatedModes(NamedTuple):
    edges: Edges
    set_indices: IntArray  # for each edge, the index of its parent set; ascending


NO_MODES = IsolatedModes(make_empty_edges(), np.empty(0, np.int64))


def find_isolated_modes(problem: Problem, dag: Edges) -> IsolatedModes:
    """Find the isolated modes of `problem` that score nearly as well as the families of the high-scoring `dag`."""
    variable_count, max_size = problem.variable_count, min(problem.max_parents, _MAX_SET_SIZE)
    family_cost = problem.local_model.family_cost
    beam_width = min(int(_COST_BUDGET / max(variable_count**2 * max_size * family_cost, 1)), _MAX_BEAM_WIDTH)
    if beam_width < 2 or (not problem.local_model.needs_rows and variable_count > _MAX_CONTINUOUS_VARIABLES):
        return NO_MODES
    posterior, thresholds = problem.create_posterior(), problem.score_dag(dag).log_posteriors - _MAX_LOG_POSTERIOR_LOSS
    modes = [
        np.column_stack([parents, np.full_like(parents, child)])
        for child in range(variable_count)
        for parents in _search_beam(posterior, child, beam_width, max_size, thresholds[child])
    ]
    if not modes:
        return NO_MODES
    return IsolatedModes(np.concatenate(modes), np.repeat(np.arange(len(modes)), list(map(len, modes))))


def _search_beam(posterior: Posterior, child: int, width: int, max_size: int, threshold: float) -> list[NodeIndices]:
    candidates = get_allowed_parents(posterior.constraints, child)
    beam = get_required_parents(posterior.constraints, child)[None]
    modes: list[tuple[float, NodeIndices]] = []
    while len(beam) > 0 and beam.shape[1] < max_size:
        extended = score_parent_sets(posterior, child, beam, candidates)[1]
        # A set occurs once for each of its subsets in the beam.
        best_indices = np.argsort(-extended, axis=None, kind="stable")[: width * (beam.shape[1] + 1)]
        rows, columns = np.divmod(best_indices[extended.flat[best_indices] > NEG_INF], len(candidates))
        sets = np.sort(np.column_stack([beam[rows], candidates[columns]]), axis=1)
        retained = np.sort(np.unique(sets, axis=0, return_index=True)[1])[:width]
        beam, log_posteriors = sets[retained], extended[rows[retained], columns[retained]]
        top_sets, top_log_posteriors = beam[log_posteriors > threshold], log_posteriors[log_posteriors > threshold]
        if beam.shape[1] > 1 and len(top_sets):
            removal_log_posteriors = np.empty(top_sets.shape)
            _score_removals(posterior, child, top_sets, removal_log_posteriors)
            is_mode = top_log_posteriors > removal_log_posteriors.max(axis=1)
            modes += zip(top_log_posteriors[is_mode], top_sets[is_mode], strict=True)
    return [parents for _, parents in sorted(modes, key=lambda mode: -mode[0])[:MAX_MODES_PER_NODE]]


@kernel
def _score_removals(posterior: Posterior, child: int, parent_sets: NodeIndices, log_posteriors: FloatArray) -> None:
    for row in range(len(parent_sets)):
        compute_removal_log_posteriors(posterior, child, parent_sets[row], log_posteriors[row])
