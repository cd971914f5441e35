"""The one interface through which learners get statistics, whether the rows are on one worker or sharded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from bnscale._utils.arrays import BoolArray, Float32Array, Int32Array
from bnscale._utils.progress import StageProgress
from bnscale._utils.random import create_rng
from bnscale.parallel.executor import Executor, Future
from bnscale.stats.gram import GramMatrix, merge_grams
from bnscale.stats.provider.reduce import compute_chunk
from bnscale.stats.provider.row_sample import choose_row_sample, join_row_sample
from bnscale.stats.provider.shard_groups import ShardGroups, iter_labeled_codes
from bnscale.stats.resampling import BlockAssignment, HalfSample
from bnscale.stats.sufficient import SufficientStatistics
from bnscale.stats.table_batch import TableBatch

Value = TypeVar("Value")


@dataclass(frozen=True)
class StatisticsProvider:
    executor: Executor
    resident: Future[SufficientStatistics]  # the part that fits one worker; of a row sample if `is_sharded`
    gram_slices: Sequence[Future[list[GramMatrix]]] = ()  # too large to be resident; only sums of their blocks move
    block_count: int = 0
    open_shard_groups: Callable[[], ShardGroups] | None = None
    row_sample: Future[Float32Array] | None = None  # collected, on request, where the continuous rows are not kept

    @property
    def is_sharded(self) -> bool:
        """Whether the contingency tables of all rows are available only through `count_tables`."""
        return self.open_shard_groups is not None

    @property
    def tasks_per_thread(self) -> int:
        """How many half-sample tasks to submit ahead. Sums of Gram slices take too much memory for several."""
        return 1 if self.gram_slices else 6

    def compute_statistics(self) -> Future[SufficientStatistics]:
        """Return the statistics of all rows or, if `is_sharded`, of the row sample."""
        if not self.gram_slices:
            return self.resident
        sums = self._sum_blocks(np.ones(self.block_count, bool))
        return self.executor.submit(SufficientStatistics.replace_slices, self.resident, *sums)

    def sample_rows(self) -> Future[Float32Array]:
        """Return the continuous columns in the rows of `choose_row_sample`, each up to a shift and a scale."""
        return self.row_sample or self.executor.submit(_sample_resident_rows, self.resident)

    def reduce_halves(
        self,
        halves: Sequence[HalfSample],
        combine: Callable[..., Value],
        function: Callable[..., Value],
        *arguments: Any,
    ) -> Future[Value]:
        """Submit one task that reduces `function(statistics, rng, *arguments)` over `halves` with `combine`."""
        sums = [self._sum_blocks(half.select_units(self.block_count)) for half in halves]
        call = combine, function, halves, self.resident, sums, *arguments
        return self.executor.submit(_reduce_halves, *call, turn=halves[0].index // len(halves))

    def open_shards(self) -> ShardGroups:
        """Return the shards of a provider that `is_sharded`."""
        assert self.open_shard_groups is not None
        return self.open_shard_groups()

    def count_tables(
        self, batch: TableBatch, progress: StageProgress, blocks: BlockAssignment | None = None
    ) -> Future[Int32Array]:
        """Count the tables of `batch` over all sharded rows, in one pass. `blocks` replace the constant variable."""
        groups, common = self.open_shards(), (self.executor.broadcast_value(batch), iter_labeled_codes)
        calls = [(*common, *call) for call in groups.list_calls(blocks)]
        return self.executor.map_reduce(batch.combine, compute_chunk, calls, progress, groups.cached)

    def _sum_blocks(self, is_selected: BoolArray) -> list[Future[list[GramMatrix]]]:
        return [self.executor.submit(_merge_blocks, blocks, is_selected, is_urgent=True) for blocks in self.gram_slices]


def _sample_resident_rows(statistics: SufficientStatistics) -> Float32Array:
    if statistics.values is None:
        return np.empty((0, 0), np.float32)
    return join_row_sample(statistics.values[choose_row_sample(*statistics.values.shape)])


def _merge_blocks(blocks: Sequence[GramMatrix], is_selected: BoolArray) -> list[GramMatrix]:
    return [merge_grams(list(compress(blocks, is_selected)))]


def _reduce_halves(
    combine: Callable[..., Any], function: Callable[..., Any], halves: Sequence[HalfSample],
    statistics: SufficientStatistics, sums: Sequence[Sequence[Sequence[GramMatrix]]], *arguments: Any,
) -> Any:  # fmt: skip
    def evaluate_half(half: HalfSample, gram_slices: Sequence[Sequence[GramMatrix]]) -> Any:
        selected = statistics.replace_slices(*gram_slices) if gram_slices else statistics.select_half(half)
        return function(selected, create_rng(half.seed, half.purpose, half.index), *arguments)

    return reduce(combine, map(evaluate_half, halves, sums))
