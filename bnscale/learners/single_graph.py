"""What the single-graph methods share: a run on all rows and, with `method.bootstrap`, on half-samples."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bnscale._utils.arrays import NodeIndices
from bnscale._utils.progress import StageTimer
from bnscale._utils.random import create_rng
from bnscale.bagging.accumulator import BagEstimate, estimate_from_dag
from bnscale.config.method import MethodSettings
from bnscale.graph.dag import Edges
from bnscale.learners.bagged import add_bagged_edges
from bnscale.learners.base import LearnerContext
from bnscale.learners.half_samples import check_bagging_rows
from bnscale.parallel.executor import Executor, Future
from bnscale.posterior.summary import LearnerResult
from bnscale.scores.problem import Problem

_TIME_FRACTION = 0.3  # of method.max_seconds, for the run on all rows and for each bag


class LearnedDag(NamedTuple):
    edges: Edges
    is_finished: bool = True  # false if a budget ended the method


DagLearner = Callable[[Problem, MethodSettings, np.random.Generator], LearnedDag]  # runs inside one task
# Calls a function on the problem and each tuple of further arguments, and returns the results in order.
TaskMapper = Callable[[Callable[..., Any], Iterable[Sequence[Any]]], list[Any]]


def run_single_graph(
    learn_dag: DagLearner,
    context: LearnerContext,
    run_parallel: Callable[[LearnerContext], LearnerResult] | None = None,
) -> LearnerResult:
    """Run `learn_dag` on `context`. On all rows, `run_parallel` replaces it if the method can use several workers."""
    settings, run_on_all_rows = context.settings, run_parallel or partial(_run_in_one_task, learn_dag)
    if not settings.bootstrap:
        return run_on_all_rows(context)
    check_bagging_rows(context.variables.row_count)
    timer = StageTimer(_TIME_FRACTION * context.timer.seconds_left)
    timer.seconds = context.timer.seconds
    unlimited = settings.model_copy(update={"max_steps": "auto"})  # max_steps counts bags
    result = run_on_all_rows(replace(context, settings=unlimited, timer=timer))
    # The first pair of bags always runs, and must fit in the time limit too.
    bag_settings = unlimited.model_copy(
        update={"max_seconds": settings.max_seconds and _TIME_FRACTION * settings.max_seconds}
    )
    return add_bagged_edges(context, replace(result, converged=True), partial(_estimate_bag, learn_dag, bag_settings))


def limit_seconds(settings: MethodSettings, timer: StageTimer) -> MethodSettings:
    """Return `settings` with max_seconds set to the time that `timer` has left."""
    return settings.model_copy(update={"max_seconds": max(timer.seconds_left, 1e-9)})


def compute_deadline(settings: MethodSettings) -> float:
    """Return the monotonic time at which `settings.max_seconds`, counted from now, ends."""
    return time.monotonic() + (settings.max_seconds or math.inf)


def make_local_mapper(problem: Problem) -> TaskMapper:
    """Return a mapper that calls functions on `problem` in the current task."""
    return lambda function, calls: [function(problem, *arguments) for arguments in calls]


def make_remote_mapper(executor: Executor, problem: Future[Problem]) -> TaskMapper:
    """Return a mapper that calls functions on `problem` as tasks of `executor`."""
    return lambda function, calls: executor.gather(
        list(executor.map_tasks(function, [(problem, *call) for call in calls]))
    )


def split_nodes(variable_count: int) -> list[NodeIndices]:
    """Split `variable_count` nodes among tasks."""
    return np.array_split(np.arange(variable_count, dtype=np.int32), min(-(-variable_count // 40), 64))


def to_edges(parent_lists: Sequence[Iterable[int]]) -> Edges:
    """Convert each node's entry in `parent_lists` to edges."""
    edges = [(parent, child) for child, parents in enumerate(parent_lists) for parent in parents]
    return np.array(edges, np.int32).reshape(-1, 2)


def _run_in_one_task(learn_dag: DagLearner, context: LearnerContext) -> LearnerResult:
    name, settings = context.settings.name, limit_seconds(context.settings, context.timer)
    with context.timer.measure_stage("search"):
        learned = context.executor.call(learn_dag, context.problem, settings, create_rng(context.seed, name))
    return LearnerResult(name, learned.is_finished, learned.edges)


def _estimate_bag(
    learn: DagLearner, settings: MethodSettings, problem: Problem, rng: np.random.Generator
) -> BagEstimate:
    return estimate_from_dag(learn(problem, settings, rng).edges, problem.constraints)
