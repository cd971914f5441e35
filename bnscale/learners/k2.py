"""`k2`: each variable greedily adds its best predecessor in an order as a parent (Cooper and Herskovits 1992)."""

import time
from collections.abc import Sequence
from functools import partial

import numpy as np

from bnscale._utils.arrays import IntArray
from bnscale.config.method import MethodSettings
from bnscale.exceptions import InputError, format_name_list
from bnscale.graph.constraints import EdgeConstraints, get_required_edges
from bnscale.io.lists import read_names
from bnscale.learners.base import Learner, LearnerContext
from bnscale.learners.single_graph import LearnedDag, compute_deadline, run_single_graph, to_edges
from bnscale.posterior.summary import LearnerResult
from bnscale.preprocessing.knowledge import get_variable_indices
from bnscale.scores.problem import Problem
from bnscale.search.batch_scoring import get_allowed_parents, get_required_parents, score_parent_sets
from bnscale.search.initialization import make_required_dag
from bnscale.search.parent_set_graph import get_score_tolerance


def _read_ranks(settings: MethodSettings, constraints: EdgeConstraints, names: Sequence[str]) -> IntArray:
    """Return each variable's position in `method.order`, or by default among the columns."""
    ranks = np.arange(len(names))
    if settings.order is not None:
        index_of = {name: index for index, name in enumerate(names)}
        listed = dict.fromkeys(read_names(settings.order, index_of))
        ranks = np.argsort(get_variable_indices(listed, index_of, "method.order"))
        if omitted := [name for name in names if name not in listed]:
            raise InputError(f"method.order omits {format_name_list(omitted)}. List every variable, causes first.")
    for source, target in get_required_edges(constraints):
        if ranks[source] > ranks[target]:
            raise InputError(
                f"The required edge {names[source]} → {names[target]} runs against the order of k2. "
                f"Put {names[source]} first in method.order."
            )
    return ranks


def _learn_k2(ranks: IntArray, problem: Problem, settings: MethodSettings, _rng: np.random.Generator) -> LearnedDag:
    make_required_dag(problem)
    posterior, deadline, parent_lists = problem.create_posterior(), compute_deadline(settings), []
    for child in range(problem.variable_count):
        parents = get_required_parents(problem.constraints, child)
        candidates = get_allowed_parents(problem.constraints, child)
        candidates = candidates[ranks[candidates] < ranks[child]]
        while len(candidates) and len(parents) < problem.max_parents and time.monotonic() < deadline:
            (current,), (extended,) = score_parent_sets(posterior, child, parents[None], candidates)
            if extended.max() <= current + get_score_tolerance(current):
                break
            parents = np.append(parents, candidates[extended.argmax()])
        parent_lists.append(parents)
    return LearnedDag(to_edges(parent_lists), time.monotonic() < deadline)


def _run_k2(context: LearnerContext) -> LearnerResult:
    ranks = _read_ranks(context.settings, context.constraints, context.variables.names)
    return run_single_graph(partial(_learn_k2, ranks), context)


LEARNER = Learner(_run_k2, lambda settings, spec: _read_ranks(settings, spec.constraints, spec.names))
