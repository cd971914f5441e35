"""`tabu`: single-edge hill climbing that may decrease the score, but not undo its latest moves (Glover 1989)."""

import time
from collections import deque
from functools import partial

import numpy as np

from bnscale.config.method import MethodSettings
from bnscale.graph.dag import get_edges
from bnscale.learners.base import Learner
from bnscale.learners.single_graph import LearnedDag, compute_deadline, run_single_graph
from bnscale.scores.problem import Problem
from bnscale.search.edge_moves import EdgeClimber
from bnscale.search.initialization import make_required_dag
from bnscale.search.parent_set_graph import get_score_tolerance

_RESET_FRACTION = 0.2  # of the best DAG's nodes, whose edges a restart removes


def _learn_tabu(problem: Problem, settings: MethodSettings, rng: np.random.Generator) -> LearnedDag:
    """A climb ends after `tabu_length` steps without improvement. `max_steps` bounds the steps of all climbs."""
    deadline, climber = compute_deadline(settings), EdgeClimber(problem)
    steps_left = np.inf if settings.max_steps == "auto" else settings.max_steps
    best_edges, best_score = get_edges(climber.dag), climber.log_posteriors.sum()
    for restart in range(settings.restarts + 1):
        tabu_list = deque[int](maxlen=settings.tabu_length)
        if restart:
            is_removed = (rng.random(problem.variable_count) < _RESET_FRACTION)[best_edges].any(axis=1)
            climber.set_edges(np.unique(np.concatenate([best_edges[~is_removed], make_required_dag(problem)]), axis=0))
        peak, idle_steps = climber.log_posteriors.sum(), 0
        while idle_steps <= settings.tabu_length and (pair := climber.apply_best_move(np.array(tabu_list, np.int32))):
            tabu_list.append(pair[0] * problem.variable_count + pair[1])
            score = climber.log_posteriors.sum()
            peak, idle_steps = (score, 0) if score > peak + get_score_tolerance(peak) else (peak, idle_steps + 1)
            if score > best_score + get_score_tolerance(best_score):
                best_edges, best_score = get_edges(climber.dag), score
            steps_left -= 1
            if steps_left == 0 or time.monotonic() > deadline:
                return LearnedDag(best_edges, False)
    return LearnedDag(best_edges)


LEARNER = Learner(partial(run_single_graph, _learn_tabu))
