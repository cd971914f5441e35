"""The Gram matrix of a tall table, computed for a few row blocks from which half-samples are assembled."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain, pairwise, product
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from bnscale._utils.arrays import BoolArray, Float32Array, FloatArray, Int32Array, IntArray
from bnscale._utils.progress import StageProgress
from bnscale.io.dataset import Dataset, Shard
from bnscale.io.numeric import iter_numeric_batches
from bnscale.parallel.executor import Executor, Future, ReductionTree
from bnscale.stats.factored import FactoredMatrix
from bnscale.stats.gram import ColumnMoments, GramColumnSlice, GramMatrix, merge_moments, select_slice
from bnscale.stats.grouped import GroupedGrams, GroupedGramStatistic, merge_groups
from bnscale.stats.provider.row_sample import choose_row_sample, join_row_sample
from bnscale.stats.resampling import BlockAssignment, split_rows_by_shard

MIN_BLOCKS, MAX_BLOCKS = 6, 32
_BLOCK_BUDGET_BYTES = 1 << 28
_ROWS_PER_REGRESSOR = 4  # makes a block's Gram matrix small beside its rows


@dataclass(frozen=True)
class GramLayout:
    """The shape of a Gram matrix, and the choices that follow from it."""

    column_count: int
    regressors: IntArray

    def estimate_memory(self, block_count: int) -> int:
        """Return the bytes of the Gram matrices of `block_count` row blocks."""
        column_slice = GramColumnSlice(self.regressors, 0, self.column_count)
        return GroupedGramStatistic(column_slice, block_count).estimate_memory()

    def choose_block_count(self, may_resample: bool) -> int:
        """Return the largest even block count within the memory budget if `may_resample`, and otherwise 1."""
        affordable = _BLOCK_BUDGET_BYTES // max(self.estimate_memory(1), 1) // 2 * 2
        return int(np.clip(affordable, MIN_BLOCKS, MAX_BLOCKS)) if may_resample else 1

    def split_columns(self, block_count: int) -> list[GramColumnSlice]:
        """Slice the columns if `block_count` blocks exceed one worker. A task then computes only one block.

        If most columns are regressors, a half-sample is no smaller than its slices, so the matrix stays whole.
        """
        size = self.estimate_memory(block_count)
        is_sliced = size > 2 * _BLOCK_BUDGET_BYTES and 2 * len(self.regressors) <= self.column_count
        count = min(-(-size // _BLOCK_BUDGET_BYTES), block_count) if is_sliced else 1
        bounds = pairwise(self.column_count * end // count for end in range(count + 1))
        return [GramColumnSlice(self.regressors, *ends) for ends in bounds]

    def assign_blocks(
        self, row_count: int, block_count: int, groups: Int32Array | None, rng: np.random.Generator
    ) -> BlockAssignment:
        """Keep `groups` whole. Without them, give each block a run from every stratum, as the rows may be sorted."""
        if groups is not None:
            return BlockAssignment(row_count, (rng.permutation(groups.max() + 1) % block_count).astype(np.int8)[groups])
        # Wide tables have few blocks, and need long runs to multiply efficiently.
        run_length = max(_ROWS_PER_REGRESSOR * len(self.regressors), 1024)
        strata = 64 if block_count == MAX_BLOCKS else int(np.clip(row_count // (run_length * block_count), 8, 64))
        blocks = np.tile(np.arange(block_count, dtype=np.int32), (strata, 1))
        return BlockAssignment(row_count, rng.permuted(blocks, axis=1).ravel())


@runtime_checkable
class FactoredShard(Protocol):
    def iter_factored_rows(
        self, columns: Sequence[str], subsets: Sequence[IntArray], dense_subset: IntArray
    ) -> Iterator[tuple[IntArray, FloatArray | FactoredMatrix]] | None:
        """Return None unless `columns` are sparse. Otherwise yield batches of row indices in the shard, and values.

        Each of `subsets` comes in its own batches, which are usually factored. Those of `dense_subset` come last.
        """


class _SliceResult(NamedTuple):
    """One column slice of some rows."""

    grams: GroupedGrams
    samples: list[tuple[IntArray, FloatArray]]  # row indices and their values


def compute_block_grams(
    dataset: Dataset, columns: Sequence[str], layout: GramLayout, assignment: BlockAssignment, executor: Executor,
    progress: StageProgress, keeps_row_sample: bool = False,
) -> tuple[list[Future[list[GramMatrix]]], ColumnMoments, Future[Float32Array] | None]:  # fmt: skip
    """Return the Gram matrices of `columns` by column slice and row block, and the moments of all rows.

    If `keeps_row_sample`, the same pass collects the third value, the rows of `choose_row_sample`.
    """
    block_count, offsets = assignment.block_count, [*dataset.shard_offsets, dataset.row_count]
    column_slices = layout.split_columns(block_count)
    # A task reads enough rows for its result to be much smaller. With long runs it meets only a few blocks.
    is_sliced, block_rows = len(column_slices) > 1, _ROWS_PER_REGRESSOR * max(len(layout.regressors), 1)
    has_long_runs = dataset.row_count >= block_rows * len(assignment.run_blocks)
    spans = dataset.group_shards(block_rows * (4 * block_count if is_sliced else 4 if has_long_runs else block_count))
    shared = executor.broadcast_value((columns, column_slices))
    sampled = choose_row_sample(dataset.row_count, len(columns)) if keeps_row_sample else np.empty(0, np.int64)
    span_bounds = [offsets[span.start : span.stop + 1] for span in spans]
    span_samples = split_rows_by_shard(sampled, [bounds[0] for bounds in span_bounds])
    calls = [
        (shared, assignment.select_rows(bounds[0], bounds[-1]), bounds, rows, *dataset.shards[span])
        for span, bounds, rows in zip(spans, span_bounds, span_samples, strict=True)
    ]

    if layout.estimate_memory(block_count) <= _BLOCK_BUDGET_BYTES // 4 or assignment.regimes is not None:
        parts = [[executor.map_reduce(_merge_spans, _compute_span, [(None, *call) for call in calls], progress)]]
    else:
        block_calls = list[tuple[Any, ...]]()
        for bounds, call in zip(span_bounds, calls, strict=True):
            blocks = np.unique(assignment.get_blocks(bounds[0], bounds[-1])).tolist()
            block_calls += [([block], *call) for block in blocks] if is_sliced else [(blocks, *call)]
        parts = _reduce_by_block(block_calls, len(column_slices), executor, progress)
    gram_slices, samples = list[Future](), list[Future]()
    while parts:
        roots, turn = parts.pop(0), len(gram_slices) if is_sliced else None
        gram_slices.append(executor.submit(_list_blocks, *roots, turn=turn))
        samples += [executor.submit(_join_samples, *roots, turn=turn)] if keeps_row_sample else []
        executor.wait_for_tasks([gram_slices[-1], *samples[-1:]])  # or a worker would fetch all slices at once
        del roots
    row_sample = executor.submit(np.hstack, samples) if len(samples) > 1 else samples[0] if samples else None
    return gram_slices, executor.call(_merge_block_moments, gram_slices[-1]), row_sample


def _reduce_by_block(
    calls: Sequence[Sequence[Any]], slice_count: int, executor: Executor, progress: StageProgress
) -> list[list[Future[list[_SliceResult]]]]:
    """Run the `calls` of `_compute_span`, and merge each slice of each block separately, to bound the memory."""
    tasks = executor.map_tasks(_compute_span, calls)
    results = executor.limit_in_flight(tasks, len(calls), progress, 1 if slice_count > 1 else 2)
    create_tree = partial(ReductionTree, executor, _merge_spans)
    trees = [defaultdict[int, ReductionTree](create_tree) for _ in range(slice_count)]
    for blocks, *_ in calls:
        result = next(results)
        for index, block in product(range(slice_count), blocks):
            trees[index][block].add(executor.submit(_select_block, index, block, result, is_urgent=True))
        del result  # otherwise its worker keeps it until the next one arrives
    return [[tree.get_root() for tree in by_block.values()] for by_block in trees]


def _compute_span(
    blocks: list[int] | None, shared: tuple[Sequence[str], Sequence[GramColumnSlice]], assignment: BlockAssignment,
    offsets: list[int], sampled: IntArray, *shards: Shard,
) -> list[_SliceResult]:  # fmt: skip
    """Return the row `blocks` (default: all) of `shards`, which start at `offsets`, and their `sampled` rows."""
    (columns, column_slices), samples = shared, list[tuple[IntArray, FloatArray]]()

    def iter_labeled_batches() -> Iterator[tuple[FloatArray | FactoredMatrix, Int32Array]]:
        for shard, (start, stop) in zip(shards, pairwise(offsets), strict=True):
            labels, indices = assignment.get_blocks(start, stop), sampled[slice(*sampled.searchsorted([start, stop]))]
            is_selected = np.ones(len(labels), bool) if blocks is None else np.isin(labels, blocks)
            if is_selected.any():
                indices = indices[is_selected[indices - start]] - start
                for rows, values, is_sample in _read_rows(shard, columns, labels, is_selected, indices):
                    if not is_sample:
                        yield values, labels[rows]
                    elif len(rows):
                        samples.append((start + rows, values))

    grams = GroupedGramStatistic(column_slices[-1]._replace(start=0)).chunk(iter_labeled_batches())
    return [
        _SliceResult(
            {block: select_slice(gram, part) for block, gram in grams.items()},
            [(rows, values[:, part.start : part.stop].copy()) for rows, values in samples],
        )
        for part in column_slices
    ]


def _read_rows(
    shard: Shard, columns: Sequence[str], labels: Int32Array, is_selected: BoolArray, sampled: IntArray
) -> Iterator[tuple[Any, Any, bool]]:
    """Yield the rows of `shard` that `is_selected` marks, and again the `sampled` ones: indices, values, and which."""
    if isinstance(shard, FactoredShard):
        subsets = [np.flatnonzero(labels == label) for label in np.unique(labels[is_selected])]
        if batches := shard.iter_factored_rows(columns, subsets, sampled):
            remaining_count = int(is_selected.sum())
            for rows, matrix in batches:
                yield rows, matrix, remaining_count <= 0
                remaining_count -= len(rows)
            return
    stop = 0
    for values in iter_numeric_batches(shard, columns):
        start, stop = stop, stop + len(values)
        rows = sampled[slice(*sampled.searchsorted([start, stop]))]
        yield rows, values[rows - start], True
        if is_selected[start:stop].all():
            yield slice(start, stop), values, False
        elif len(rows := np.flatnonzero(is_selected[start:stop])):
            yield start + rows, values.T.take(rows, axis=1).T, False


def _select_block(slice_index: int, block: int, results: list[_SliceResult]) -> list[_SliceResult]:
    grams, samples = results[slice_index]
    return [_SliceResult({block: grams[block]}, samples if block == min(grams) else [])]


def _merge_spans(first: list[_SliceResult], second: list[_SliceResult]) -> list[_SliceResult]:
    pairs = zip(first, second, strict=True)
    return [_SliceResult(merge_groups(left.grams, right.grams), left.samples + right.samples) for left, right in pairs]


def _list_blocks(*parts: list[_SliceResult]) -> list[GramMatrix]:
    return [gram for _, gram in sorted(reduce(_merge_spans, parts)[0].grams.items())]


def _join_samples(*parts: list[_SliceResult]) -> Float32Array:
    """Join the samples in `parts`, in the order of their rows."""
    rows, values = zip(*chain.from_iterable(part.samples for (part,) in parts), strict=True)
    return join_row_sample(*values)[np.argsort(np.concatenate(rows))]


def _merge_block_moments(blocks: Sequence[GramMatrix]) -> ColumnMoments:
    return reduce(merge_moments, (block.moments for block in blocks))
