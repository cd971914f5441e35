"""Discrete rows that are too many for one worker. They remain sharded, and one call reads one group of shards.

The first pass finds the levels and draws a row sample. It caches as many groups on the workers as fit, as bit planes;
later passes read the others again. Counts are integers, so the cache changes no result.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from bnscale._utils.arrays import Int32Array, IntArray, UInt8Array
from bnscale._utils.progress import StageProgress
from bnscale.exceptions import InputError
from bnscale.io.codes import map_codes
from bnscale.io.dataset import Dataset, Shard
from bnscale.io.levels import DiscreteCandidates, EncodedShard, Level, ObservedLevels, encode_shard
from bnscale.parallel.capacity import get_cluster_capacity
from bnscale.parallel.disk_cache import DiskValue, store_on_disk
from bnscale.parallel.executor import Executor, Future
from bnscale.parallel.reduction import choose_calls_per_task
from bnscale.stats.contingency import PackedColumns, pack_columns
from bnscale.stats.counted_rows import list_targets
from bnscale.stats.design import ExperimentDesign
from bnscale.stats.provider.levels import extend_catalog, to_global_codes
from bnscale.stats.resampling import BlockAssignment, sample_row_indices, split_rows_by_shard
from bnscale.stats.variables import LevelCatalog

MAX_JOINED_ROWS, MAX_JOINED_CELLS = 1 << 20, 1 << 27  # rows are joined on one worker within either limit
MAX_ROWS = 2**31 - 1  # counts are int32
CACHE_MEMORY_FRACTION, CACHE_DISK_FRACTION = 0.1, 2.0  # both of the workers' memory
_MAX_CACHE_FILES_PER_THREAD = 64  # each stays open
_SAMPLE_CELLS, _MIN_SAMPLE_ROWS = 1 << 26, 1 << 16


class BitPlanes(NamedTuple):
    """An `EncodedShard` with the minimum number of bits for each value."""

    bits: dict[str, UInt8Array]  # shape (planes, rows / 8), most significant bit first
    levels: dict[str, list[Level]]
    row_count: int


class RowSummary(NamedTuple):
    """The state of the first pass. Both lists are by column group."""

    observed_levels: list[ObservedLevels]
    sample: list[EncodedShard]


class ScannedGroup(NamedTuple):
    """The first pass's result for one group. A tuple, so that Dask sees its size and sends tasks to it."""

    summary: RowSummary | None  # None if a column is continuous
    cached: list[list[BitPlanes]] | DiskValue | None  # by shard and column group


@dataclass(frozen=True)
class ShardGroups:
    dataset: Dataset
    design: ExperimentDesign
    catalog: Future[LevelCatalog]
    spans: Sequence[slice]  # the shards of each group
    cached: Mapping[int, Future[ScannedGroup]] = field(default_factory=dict)  # by group

    def list_calls(self, blocks: BlockAssignment | None) -> list[tuple[Any, ...]]:
        """Return each group's arguments for `iter_labeled_codes`, with rows labeled by `blocks` if given."""
        offsets, design = [*self.dataset.shard_offsets, self.dataset.row_count], self.design
        labels = blocks or BlockAssignment(self.dataset.row_count, np.zeros(1, np.int32))
        labels = labels.split_by_regime(design.regimes, len(design.targets))
        is_set = {
            target: np.array([target in one for one in design.targets]) for target in list_targets(design.targets)
        }
        calls = []
        for index, span in enumerate(self.spans):
            start, stop = offsets[span.start], offsets[span.stop]
            source = self.cached.get(index), *self.dataset.shards[span]
            calls.append((self.catalog, labels.select_rows(start, stop), is_set, start, *source))
        return calls


class FirstPass(NamedTuple):
    catalog: LevelCatalog
    sample: Future[PackedColumns]
    sampled_rows: IntArray
    groups: ShardGroups


def is_too_large_to_join(row_count: int, variable_count: int) -> bool:
    """Return whether a discrete table of `row_count` × `variable_count` remains sharded."""
    return row_count > MAX_JOINED_ROWS and row_count * variable_count > MAX_JOINED_CELLS


def get_sample_size(variable_count: int) -> int:
    """Return the number of rows that are sampled from a sharded table of `variable_count` variables."""
    return min(max(_SAMPLE_CELLS // variable_count, _MIN_SAMPLE_ROWS), MAX_JOINED_ROWS)


def count_bit_planes(level_count: int) -> int:
    """Return the bits that a cached value with `level_count` levels takes."""
    return max(level_count - 1, 0).bit_length()


def run_first_pass(
    dataset: Dataset, names: Sequence[str], candidates: Sequence[DiscreteCandidates], design: ExperimentDesign,
    executor: Executor, progress: StageProgress,
) -> FirstPass | None:  # fmt: skip
    """Scan the variables `names` of `dataset`. Return None if any of them is continuous."""
    if not (row_bits := executor.call(_count_row_bits, dataset.shards[0], candidates, len(names))):
        return None
    if dataset.row_count > MAX_ROWS:
        raise InputError(f"The data has {dataset.row_count:,} discrete rows; the limit is {MAX_ROWS:,}.")
    candidates = [replace(group, checks_head=False) for group in candidates]
    spans, rows = _group_shards(dataset, len(names)), sample_row_indices(dataset.row_count, get_sample_size(len(names)))
    calls = _ScanCalls(dataset, spans, candidates, rows, row_bits, executor)
    summary = executor.map_reduce(_merge_summaries, _summarize_group, calls, progress, calls.cached)
    if (observed_levels := executor.call(_get_observed_levels, summary)) is None:
        return None
    catalog: LevelCatalog | None = LevelCatalog(names, {}, {})
    for group, observed in zip(candidates, observed_levels, strict=True):
        catalog = catalog and extend_catalog(catalog, group, [observed])
    if catalog is None or len(catalog.levels) < len(names):
        return None
    shared = executor.broadcast_value(catalog)
    groups = ShardGroups(dataset, design, shared, spans, calls.cached)
    return FirstPass(catalog, executor.submit(_pack_sample, shared, summary), rows, groups)


def make_uncached_groups(
    dataset: Dataset, catalog: LevelCatalog, design: ExperimentDesign, executor: Executor
) -> ShardGroups:
    """Group the shards of `dataset`, whose `catalog` is known from a checkpoint."""
    return ShardGroups(dataset, design, executor.broadcast_value(catalog), _group_shards(dataset, len(catalog.names)))


def iter_codes(catalog: LevelCatalog, group: ScannedGroup | None, *shards: Shard) -> Iterator[UInt8Array]:
    """Yield the codes of each of `shards`, shape (variables + 1, rows), from the cache of `group` if it has one."""
    if group and group.cached:
        cached = group.cached.load() if isinstance(group.cached, DiskValue) else group.cached
        yield from (to_global_codes(catalog, *map(_from_bit_planes, parts)) for parts in cached)
        return
    for shard in shards:
        if encoded := encode_shard(shard, DiscreteCandidates(tuple(catalog.names), is_certain=True)):
            yield to_global_codes(catalog, encoded)


def iter_labeled_codes(
    catalog: LevelCatalog, labels: BlockAssignment, is_set: Mapping[int, np.ndarray], start: int, *source: Any
) -> Iterator[UInt8Array]:
    """Like `iter_codes`, for rows from the index `start`, with each row's block in place of the constant.

    `is_set` has each target's regimes, in which its codes move to the upper half of its doubled levels.
    """
    level_counts = catalog.level_counts
    for codes in iter_codes(catalog, *source):
        if is_set or labels.run_blocks.any():
            blocks, regimes = np.divmod(labels.get_blocks(start, start + codes.shape[1]), labels.regime_count)
            codes[-1] = blocks
            for target, is_set_by_regime in is_set.items():
                codes[target] += (is_set_by_regime * level_counts[target]).astype(np.uint8).take(regimes)
        start += codes.shape[1]
        yield codes


class _ScanCalls(Sequence[Any]):
    """The arguments of `_summarize_group`. A group that fits the cache is scanned by a task of its own.

    That task starts only when the group is requested, so that a resumed pass skips it.
    """

    def __init__(
        self, dataset: Dataset, spans: Sequence[slice], candidates: Sequence[DiscreteCandidates], rows: IntArray,
        row_bits: int, executor: Executor,
    ) -> None:  # fmt: skip
        self._dataset, self._spans, self._candidates, self._executor = dataset, spans, candidates, executor
        offsets, capacity = dataset.shard_offsets, get_cluster_capacity(executor)
        by_shard = zip(split_rows_by_shard(rows, offsets), offsets, strict=True)
        self._sampled_rows = [(indices - offset).astype(np.int32) for indices, offset in by_shard]
        group_bytes = max(sum(dataset.shard_row_counts[span]) for span in spans) * row_bits / 8
        affordable = (capacity.total_memory if capacity else 0) / group_bytes
        self._memory_count, max_files = int(CACHE_MEMORY_FRACTION * affordable), _MAX_CACHE_FILES_PER_THREAD
        self._disk_count = min(int(CACHE_DISK_FRACTION * affordable), max_files * executor.thread_count)
        self.cached: dict[int, Future[ScannedGroup]] = {}

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        span, executor = self._spans[index], self._executor
        arguments = self._candidates, self._sampled_rows[span], *self._dataset.shards[span]
        if len(self.cached) >= self._memory_count + self._disk_count:
            return (executor.defer(_scan_group, None, *arguments),)
        storage = "memory" if len(self.cached) < self._memory_count else "disk"
        turn = index // choose_calls_per_task(len(self), executor.thread_count)
        self.cached[index] = executor.submit(_scan_group, storage, *arguments, turn=turn)
        return (self.cached[index],)


def _group_shards(dataset: Dataset, variable_count: int) -> list[slice]:
    """A group has enough rows that its contingency tables are small beside them."""
    row_count = np.clip(MAX_JOINED_ROWS, MAX_JOINED_CELLS // variable_count, 4 * MAX_JOINED_CELLS // variable_count)
    return dataset.group_shards(max(int(row_count), 1))


def _count_row_bits(shard: Shard, candidates: Sequence[DiscreteCandidates], variable_count: int) -> int | None:
    parts = filter(None, (encode_shard(shard, group) for group in candidates))
    planes = [count_bit_planes(len(levels)) for part in parts for levels in part.levels.values()]
    return max(sum(planes), 1) if len(planes) == variable_count else None


def _scan_group(
    storage: str | None, candidates: Sequence[DiscreteCandidates], sampled_rows: Sequence[Int32Array], *shards: Shard
) -> ScannedGroup:
    summaries, cached = list[RowSummary | None](), []
    for shard, rows in zip(shards, sampled_rows, strict=True):
        parts = [part for group in candidates if (part := encode_shard(shard, group))]
        if sum(len(part.codes) for part in parts) < sum(len(group.columns) for group in candidates):
            return ScannedGroup(None, None)
        sample = [replace(part, codes={name: part.codes[name].take(rows) for name in part.codes}) for part in parts]
        summaries.append(RowSummary([part.summarize_levels() for part in parts], sample))
        if storage:
            cached.append(list(map(_to_bit_planes, parts)))
    return ScannedGroup(reduce(_merge_summaries, summaries), store_on_disk(cached) if storage == "disk" else cached)


def _summarize_group(group: ScannedGroup) -> RowSummary | None:
    return group.summary


def _merge_summaries(first: RowSummary | None, second: RowSummary | None) -> RowSummary | None:
    if first is None or second is None:
        return None
    observed_levels = list(map(add, first.observed_levels, second.observed_levels))
    return RowSummary(observed_levels, list(map(_concatenate_encoded, first.sample, second.sample)))


def _concatenate_encoded(first: EncodedShard, second: EncodedShard) -> EncodedShard:
    """Codes overflow only for a column with too many levels, which `extend_catalog` rejects."""
    codes, levels = {}, {}
    for name, appended in second.codes.items():
        code_of = {level: code for code, level in enumerate(first.levels[name])}
        mapping = np.array([code_of.setdefault(level, len(code_of)) for level in second.levels[name]]).astype(np.uint8)
        codes[name], levels[name] = np.concatenate([first.codes[name], appended]), list(code_of)
        map_codes(mapping, appended, codes[name][first.row_count :])
    return EncodedShard(codes, levels)


def _get_observed_levels(summary: RowSummary | None) -> list[ObservedLevels] | None:
    return summary.observed_levels if summary else None


def _pack_sample(catalog: LevelCatalog, summary: RowSummary) -> PackedColumns:
    return pack_columns(to_global_codes(catalog, *summary.sample), catalog.level_counts)


def _to_bit_planes(encoded: EncodedShard) -> BitPlanes:
    bits = {}
    for name, codes in encoded.codes.items():
        masks = 1 << np.arange(count_bit_planes(len(encoded.levels[name])), dtype=np.uint8)[::-1]
        bits[name] = np.packbits(codes & masks[:, None], axis=1)
    return BitPlanes(bits, encoded.levels, encoded.row_count)


def _from_bit_planes(planes: BitPlanes) -> EncodedShard:
    codes = {name: np.zeros(planes.row_count, np.uint8) for name in planes.bits}
    for name, column in codes.items():
        for plane in planes.bits[name]:
            column += column
            column += np.unpackbits(plane, count=planes.row_count)
    return EncodedShard(codes, planes.levels)
