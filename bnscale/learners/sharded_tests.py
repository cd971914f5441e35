"""The independence tests of `pc` on sharded discrete rows.

A level first runs on the row sample, which settles the tests that it rejects beyond doubt. The tables of all other
tests are counted over all rows, and the level runs again with their results.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bnscale._utils.arrays import FloatArray, Int32Array, NodeIndices
from bnscale.learners.base import LearnerContext
from bnscale.learners.sharded import describe_counting, run_pass
from bnscale.parallel.executor import Future
from bnscale.scores.local_models.base import ProblemSpec
from bnscale.scores.posterior import Posterior
from bnscale.scores.problem import Problem, build_problem
from bnscale.search.independence import make_test_problem, run_independence_tests
from bnscale.stats.contingency import MAX_TABLE_CELLS
from bnscale.stats.counted_rows import CountedRows
from bnscale.stats.sufficient import SufficientStatistics
from bnscale.stats.table_batch import MAX_SCAN_CELLS, TableBatch
from bnscale.stats.table_index import Members, count_cells
from bnscale.stats.table_packing import pack_tables

TestResults = Mapping[Members, tuple[float, float]]  # (child, candidate, *conditioning set): log ratio and p-value

_DECISIVE_P_VALUE = 1e-9
_TABLE_CELLS = 1 << 15


class ShardedTestMapper:
    """A `TaskMapper` for the functions of `search.independence`. `problem` is the test problem of the row sample."""

    def __init__(self, context: LearnerContext, problem: Future[Problem]) -> None:
        self._context, self._problem, self._empty = context, problem, describe_counting(context)
        self._results: dict[Members, tuple[float, float]] = {}
        self.pass_count, self.is_complete = 1, True

    def __call__(self, function: Callable[..., Any], calls: Iterable[Sequence[Any]]) -> list[Any]:
        executor, calls = self._context.executor, list(calls)
        while True:
            common = function, executor.broadcast_value(self._results.copy()), self._problem
            tasks = executor.map_tasks(_run_screened, [(*common, *call) for call in calls])
            results, undecided = zip(*executor.gather(list(tasks)), strict=True)
            if not any(undecided):
                return list(results)
            if self.pass_count > 1 and self._context.timer.seconds_left <= 0:
                self.is_complete = False
                return list(results)
            self._count_tests(sorted(set().union(*undecided)))

    def _count_tests(self, tests: Sequence[Members]) -> None:
        context, levels = self._context, self._empty.level_counts
        countable = [test for test in tests if count_cells(test, levels) <= MAX_TABLE_CELLS]
        self.is_complete &= len(countable) == len(tests)
        self._results |= dict.fromkeys(tests, (0.0, 0.0))  # as for any untestable pair
        for tables in _split_into_passes(pack_tables(countable, [], levels, _TABLE_CELLS), levels):
            arguments = context.problem_spec, context.statistics.compute_statistics(), self._empty, countable
            self._results |= context.executor.call(_test_on_tables, *arguments, *run_pass(context, levels, tables))
            self.pass_count += 1


def _split_into_passes(tables: Sequence[Members], levels: Int32Array) -> Iterator[list[Members]]:
    by_pass, cell_count = defaultdict(list), 0
    for members in tables:
        by_pass[(cell_count := cell_count + count_cells(members, levels)) // MAX_SCAN_CELLS].append(members)
    return iter(by_pass.values())


@dataclass
class _ScreenedTests:
    """A `TestRunner` that takes an undecided test without a result as dependent, so that a level lists them all."""

    results: TestResults
    alpha: float
    undecided: set[Members] = field(default_factory=set)

    def __call__(
        self, problem: Problem, posterior: Posterior, child: int, sets: NodeIndices, candidates: NodeIndices
    ) -> tuple[FloatArray, FloatArray]:
        gains, p_values = run_independence_tests(problem, posterior, child, sets, candidates)
        # In sparse tables G² exceeds its χ² approximation, but not twofold. Marginal gains also order the pairs.
        is_decided = p_values <= min(_DECISIVE_P_VALUE, self.alpha)
        is_decided &= (gains > problem.local_model.count_added_parameters(child, sets, candidates)) & (sets.size > 0)
        is_decided |= (sets[:, :, None] == candidates).any(axis=1)
        for row, column in np.argwhere(~is_decided).tolist():
            test = int(child), int(candidates[column]), *sorted(sets[row].tolist())
            gains[row, column], p_values[row, column] = self.results.get(test, (0.0, 0.0))
            if test not in self.results:
                self.undecided.add(test)
        return gains, p_values


def _run_screened(
    function: Callable[..., Any], results: TestResults, problem: Problem, alpha: float, *arguments: Any
) -> tuple[Any, set[Members]]:
    tests = _ScreenedTests(results, alpha)
    return function(problem, alpha, *arguments, tests), tests.undecided


def _test_on_tables(
    spec: ProblemSpec, sample: SufficientStatistics, empty: CountedRows, tests: Sequence[Members], batch: TableBatch,
    counts: Int32Array,
) -> TestResults:  # fmt: skip
    """Return the results of those `tests` that the tables of `batch` cover."""
    counted, candidates, results = replace(empty, tables=batch.extract_tables(counts)), defaultdict(list), {}
    is_member = np.zeros((len(batch.level_counts), len(counted.tables)), bool)
    for index, table in enumerate(counted.tables):
        is_member[list(table.members), index] = True
    for child, candidate, *given in tests:
        if is_member[[child, candidate, *given]].all(axis=0).any():
            candidates[child, *given].append(candidate)
    problem = make_test_problem(build_problem(spec, sample.use_counted_rows(counted)))
    posterior = problem.create_posterior()
    for (child, *given), listed in candidates.items():
        gains, p_values = run_independence_tests(
            problem, posterior, child, np.array([given], np.int32), np.array(listed)
        )
        for candidate, gain, p_value in zip(listed, gains[0].tolist(), p_values[0].tolist(), strict=True):
            results[child, candidate, *given] = gain, p_value
    return results
