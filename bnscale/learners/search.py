"""`search`: one best DAG. Each step runs several searches in parallel, and merges them with the best so far."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from bnscale._utils.progress import StageProgress
from bnscale._utils.random import create_rng
from bnscale.config.method import MethodSettings
from bnscale.learners.base import Learner, LearnerContext
from bnscale.learners.single_graph import LearnedDag, run_single_graph
from bnscale.parallel.executor import Future
from bnscale.posterior.summary import LearnerResult
from bnscale.scores.problem import Problem
from bnscale.search import restart
from bnscale.search.interactions import Triples, find_interacting_parent_pairs
from bnscale.search.restart import GREEDY_DESCENT, ONE_ROUND, SearchResult, resume_search, search_dag
from bnscale.search.subsampling import is_tall, subsample_problem

_TEMPERATURE_RANGE = (0.1, 1.5)  # covered by the tasks of one step
_MAX_IDLE_STEPS = 4


@dataclass
class SearchState:
    best: SearchResult
    step_count: int = 1
    idle_steps: int = 0
    idle_limit: int = 1  # grows by 2 with each step that improves
    is_extending: bool = False  # past convergence, using up an explicit method.max_steps

    @property
    def is_converged(self) -> bool:
        return self.idle_steps >= self.idle_limit


def learn_by_one_restart(problem: Problem, settings: MethodSettings, rng: np.random.Generator) -> LearnedDag:
    """Search `problem` once, which is enough where many graphs are averaged."""
    budget = replace(ONE_ROUND, seconds=settings.max_seconds or math.inf)
    return LearnedDag(search_dag(problem, budget, find_interacting_parent_pairs(problem), rng).edges)


def run_restarts(context: LearnerContext, time_fraction: float, first: int = 0) -> tuple[list[SearchResult], Triples]:
    """Run one restart for each chain from `first`, each with its own random order and candidates."""
    executor, chain_count, problem = context.executor, context.settings.chains, context.problem
    if context.search_results:
        return list(context.search_results), executor.call(find_interacting_parent_pairs, problem)
    checkpoint, start_time = context.open_checkpoint("restarts", first), time.monotonic()
    with context.timer.measure_stage("search") as progress:
        if saved := checkpoint.load():
            return saved
        pairs = executor.call(find_interacting_parent_pairs, problem)
        budget = replace(
            ONE_ROUND, seconds=time_fraction * context.timer.seconds_left / executor.count_waves(chain_count)
        )
        calls = [
            (problem, budget, pairs, create_rng(context.seed, "restart", index)) for index in range(first, chain_count)
        ]
        results = executor.gather(list(executor.map_tasks(search_dag, calls)), progress)
    if checkpoint.is_worth_saving and time.monotonic() - start_time < budget.seconds:  # no restart timed out
        checkpoint.save((results, pairs))
    return results, pairs


def search_best_dag(context: LearnerContext, max_steps: int | str, time_fraction: float) -> SearchState:
    """Search until steps stop improving or, if `max_steps` is a number, for that many steps."""
    deadline = time.monotonic() + time_fraction * context.timer.seconds_left
    auto_steps, executor = int(np.clip(3200 // context.variable_count, 2, 30)), context.executor
    with context.timer.measure_stage("search") as progress:
        is_subsampled = is_tall(context.variables.row_count, bool(context.variables.is_continuous.any()))
        problem = executor.submit(subsample_problem, context.problem) if is_subsampled else context.problem
        runner = _StepRunner(context, problem, deadline, max_steps)
        if not (state := runner.state).is_extending:
            runner.run_steps(
                problem, auto_steps if isinstance(max_steps, str) else min(auto_steps, max_steps), progress
            )
            if is_subsampled:
                seconds, rng = deadline - time.monotonic(), create_rng(context.seed, "refine")
                state.best = executor.call(restart.refine_dag, context.problem, state.best.edges, seconds, rng)
                state.idle_steps *= time.monotonic() < deadline
        if not isinstance(max_steps, str):
            state.is_extending = True
            runner.run_steps(context.problem, max_steps, progress)
    return state


def merge_search_results(problem: Problem, *results: SearchResult) -> SearchResult:
    """Return a DAG of `problem` that is at least as good as each of `results`."""
    return reduce(partial(restart.combine_results, problem), results)


class _StepRunner:
    def __init__(
        self, context: LearnerContext, problem: Future[Problem], deadline: float, max_steps: int | str
    ) -> None:
        self._context, self._deadline = context, deadline
        self._interacting_pairs = context.executor.submit(find_interacting_parent_pairs, problem)
        self._checkpoint = context.open_checkpoint("search", max_steps, context.settings.max_seconds)
        # A second descent escapes local optima that no round does. On a large graph, more gain less than rounds do.
        descent_count = int(np.clip(1600 // context.variable_count, 2, context.settings.chains))
        self.state = self._checkpoint.load() or SearchState(self._run_step(problem, None, descent_count))

    def run_steps(self, problem: Future[Problem], max_steps: int, progress: StageProgress) -> None:
        state, task_count = self.state, self._context.settings.chains
        while state.step_count < max_steps and time.monotonic() < self._deadline:
            if self._checkpoint.is_due:
                self._checkpoint.save(state)
            progress.update(state.step_count / (max_steps if state.is_extending else state.step_count + 1))
            previous, start_time, state.step_count = state.best, time.monotonic(), state.step_count + 1
            task_seconds = (self._deadline - start_time) / self._context.executor.count_waves(task_count)
            state.best = self._run_step(problem, state, task_count)
            if state.best.log_posterior - previous.log_posterior >= restart.get_min_gain(self._context.variable_count):
                state.idle_steps, state.idle_limit = 0, min(state.idle_limit + 2, _MAX_IDLE_STEPS)
            elif time.monotonic() - start_time < task_seconds:
                state.idle_steps += 1
            if state.is_converged and not state.is_extending:
                break

    def _run_step(self, problem: Future[Problem], state: SearchState | None, task_count: int) -> SearchResult:
        """Restarts at first, then rounds from the best DAG at several temperatures. After an idle step, one restart."""
        executor, results = self._context.executor, []
        seconds = (self._deadline - time.monotonic()) / executor.count_waves(task_count)
        for index, temperature in enumerate(np.geomspace(*_TEMPERATURE_RANGE, task_count)):
            rng = create_rng(self._context.seed, f"search {state.step_count if state else 1}", index)
            if state and not (state.idle_steps and index == task_count - 1):
                budget = replace(ONE_ROUND, seconds=seconds, temperature=temperature)
                results.append(executor.submit(resume_search, problem, budget, state.best, rng, turn=index))
            else:
                budget = replace(ONE_ROUND if state else GREEDY_DESCENT, seconds=seconds)
                results.append(executor.submit(search_dag, problem, budget, self._interacting_pairs, rng, turn=index))
        return executor.call(merge_search_results, problem, *([state.best] if state else []), *results)


def _run_search(context: LearnerContext) -> LearnerResult:
    if context.search_results:
        return LearnerResult("search", True, context.search_results[0].edges)
    state = search_best_dag(context, context.settings.max_steps, time_fraction=1.0)
    return LearnerResult("search", state.is_converged, state.best.edges, diagnostics={"steps": state.step_count})


LEARNER = Learner(partial(run_single_graph, learn_by_one_restart, run_parallel=_run_search), sharded_tables="families")
