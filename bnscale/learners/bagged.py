"""`bagged`: a posterior, or any method's graph, averaged over half-samples until the average is precise enough.

Half-samples come in complementary pairs (Shah and Samworth 2013). Each pair gives one independent estimate.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter

import numpy as np
import pandas as pd

from bnscale._utils.arrays import IntArray
from bnscale._utils.progress import StageProgress
from bnscale._utils.random import create_rng
from bnscale.bagging.accumulator import MIN_MONITORED_PROBABILITY, BagAccumulator, BagEstimate, merge_estimates
from bnscale.bagging.posterior import estimate_bag_posterior
from bnscale.bagging.problem import build_bag_problem
from bnscale.graph.dag import Edges
from bnscale.learners.base import Learner, LearnerContext
from bnscale.learners.half_samples import batch_half_samples, check_bagging_rows, choose_batch_size
from bnscale.parallel.executor import Future
from bnscale.posterior.summary import LearnerResult
from bnscale.scores.local_models.base import ProblemSpec
from bnscale.scores.problem import Problem
from bnscale.search.interactions import find_interacting_parent_pairs
from bnscale.search.restart import GREEDY_DESCENT, search_dag
from bnscale.stats.sufficient import SufficientStatistics

BagEstimator = Callable[[Problem, np.random.Generator], BagEstimate]
MIN_BAG_PAIRS = 8


@dataclass
class _BaggingState:
    wave_end: int  # the pair count of the next convergence check
    expected_pair_count: int
    samples: list[IntArray] = field(default_factory=list)
    trace: list[tuple[int, float]] = field(default_factory=list)


def run_bagged(context: LearnerContext) -> LearnerResult:
    """Bag the posterior of `context.problem`. The best DAG comes from one greedy search on all rows."""

    def search_best_dag() -> Edges:
        executor, budget = context.executor, replace(GREEDY_DESCENT, seconds=0.3 * context.timer.seconds_left)
        with context.timer.measure_stage("search"):
            pairs = executor.submit(find_interacting_parent_pairs, context.problem)
            result = executor.submit(search_dag, context.problem, budget, pairs, create_rng(context.seed, "restart"))
            return executor.call(attrgetter("edges"), result)

    best_edges = context.open_checkpoint("descent", context.settings.max_seconds).load_or_compute(search_best_dag)
    estimators = estimate_bag_posterior, partial(estimate_bag_posterior, keeps_strengths=True)
    return add_bagged_edges(context, LearnerResult("bagged", True, best_edges), *estimators)


def add_bagged_edges(
    context: LearnerContext, result: LearnerResult, estimator: BagEstimator,
    strength_estimator: BagEstimator | None = None,
) -> LearnerResult:  # fmt: skip
    """Add to `result` the mean of `estimator` over bags. Wave sizes depend on the estimates, never on the workers.

    `strength_estimator`, which also yields strengths, replaces it in the first `context.strength_bag_count` bags.
    """
    check_bagging_rows(context.variables.row_count)
    settings, executor = context.settings, context.executor
    auto_budget = round(np.clip(2e6 / context.variable_count, 200, 1000) * max(1.0, (0.05 / settings.tolerance) ** 2))
    max_pairs = -(-(auto_budget if settings.max_steps == "auto" else settings.max_steps) // 2)
    strength_pairs = context.strength_bag_count // 2 if strength_estimator else 0
    first_estimator = strength_estimator or estimator
    runner = _BagRunner(context, lambda pair: first_estimator if pair < strength_pairs else estimator, max_pairs)
    state = runner.state
    with context.timer.measure_stage("bags") as progress:
        while True:
            runner.run_wave(progress)
            pair_count = runner.pair_count
            error, max_error = executor.call(_measure_precision, runner.accumulator, settings.tolerance)
            state.trace.append((2 * pair_count, error))
            is_converged = pair_count >= MIN_BAG_PAIRS and error <= max_error
            needed_pairs = max(math.ceil(pair_count * (error / max_error) ** 2), MIN_BAG_PAIRS)
            if is_converged or pair_count >= max_pairs or context.timer.seconds_left <= 0:
                break
            state.expected_pair_count = min(needed_pairs, max_pairs)
            wave_end = max(state.expected_pair_count, pair_count + max(2, pair_count // 10))
            state.wave_end = min(wave_end, 3 * pair_count, max_pairs)

    edges = executor.call(BagAccumulator.to_frame, runner.accumulator, context.min_adjacency)
    diagnostics = result.diagnostics | {"steps": 2 * pair_count, "steps_needed": 2 * needed_pairs, "rms_mcse": error}
    tables = result.tables | {"trace": pd.DataFrame(state.trace, columns=["bags", "rms_mcse"])}
    result = replace(result, converged=result.converged and is_converged, diagnostics=diagnostics, tables=tables)
    if strength_pairs and (strengths := executor.call(attrgetter("strengths"), runner.accumulator)) is not None:
        result = replace(result, strengths=(2 * min(pair_count, strength_pairs), strengths))
    return replace(result, edges=edges.drop(columns="adjacency_mcse"), samples=state.samples)


class _BagRunner:
    def __init__(self, context: LearnerContext, get_estimator: Callable[[int], BagEstimator], max_pairs: int) -> None:
        self._context, self._get_estimator, settings = context, get_estimator, context.settings
        self.accumulator: Future[BagAccumulator] | None = None
        self.pair_count, self.state = 0, _BaggingState(min(MIN_BAG_PAIRS, max_pairs), min(MIN_BAG_PAIRS, max_pairs))
        seconds = settings.max_seconds if settings.bootstrap else None  # only single-graph bags have a time limit
        self._checkpoint = context.open_checkpoint("bags", settings.tolerance, max_pairs, seconds)
        if saved := self._checkpoint.load():
            accumulator, self.state = saved
            self.accumulator, self.pair_count = (
                context.executor.broadcast_value(accumulator),
                accumulator.estimate_count,
            )

    def run_wave(self, progress: StageProgress) -> None:
        """Estimates are added one by one, in order, so the sums do not depend on the wave boundaries."""
        context, executor, state = self._context, self._context.executor, self.state
        pending = deque[tuple[Future[BagEstimate], Future]]()
        tasks_per_thread = 1 if context.settings.max_seconds else context.statistics.tasks_per_thread
        tasks_per_pair = math.ceil(2 / choose_batch_size(context))
        while True:
            max_pending = math.ceil(executor.thread_count * tasks_per_thread / tasks_per_pair)
            if self.pair_count == len(pending) == 0 or context.timer.seconds_left > 0:
                for index in range(self.pair_count + len(pending), min(state.wave_end, self.pair_count + max_pending)):
                    estimate = self._submit_pair(index)
                    pending.append((estimate, executor.submit(attrgetter("dags"), estimate, is_urgent=True)))
            if not pending:
                return
            estimate, dags = pending.popleft()
            self.accumulator = executor.submit(_add_estimate, self.accumulator, estimate, is_urgent=True)
            state.samples += dags.result()[: context.sample_count - len(state.samples)]
            self.pair_count += 1
            if self._checkpoint.is_due:
                # Sending it again cuts its dependencies, all of which Dask would recompute after losing a worker.
                self.accumulator = executor.broadcast_value(accumulator := self.accumulator.result())
                self._checkpoint.save((accumulator, state))
            progress.update(
                self.pair_count / max(state.expected_pair_count, state.wave_end), f"{2 * self.pair_count} bags"
            )

    def _submit_pair(self, index: int) -> Future[BagEstimate]:
        context = self._context
        call = merge_estimates, _estimate_bag, self._get_estimator(index), context.problem_spec
        batches = batch_half_samples(context, "bag", range(2 * index, 2 * index + 2))
        return context.executor.reduce(
            merge_estimates, [context.statistics.reduce_halves(one, *call) for one in batches]
        )


def _estimate_bag(
    statistics: SufficientStatistics, rng: np.random.Generator, estimator: BagEstimator, spec: ProblemSpec
) -> BagEstimate:
    return estimator(build_bag_problem(spec, statistics), rng)


def _add_estimate(accumulator: BagAccumulator | None, estimate: BagEstimate) -> BagAccumulator:
    added = BagAccumulator.from_estimate(estimate)
    accumulator = added if accumulator is None else accumulator + added
    return accumulator.prune() if accumulator.estimate_count % 16 == 0 else accumulator


def _measure_precision(accumulator: BagAccumulator, tolerance: float) -> tuple[float, float]:
    """Return the RMS error and its bound, which is tighter for clustered probabilities so that their ranking recurs."""
    edges = accumulator.to_frame(MIN_MONITORED_PROBABILITY)
    errors = (edges["mcse"][edges["probability"] > MIN_MONITORED_PROBABILITY], edges["adjacency_mcse"])
    error = max(math.sqrt((column**2).mean()) if len(column) else 0.0 for column in errors)
    deviation = edges["adjacency"].std() if len(edges) > 100 else 1.0
    return error, tolerance * float(np.clip(3 * deviation, 0.3, 1.0))


LEARNER = Learner(run_bagged, sharded_tables="families")
