"""The pass that computes a dataset's sufficient statistics, and the choice of how they are stored."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import compress

import numpy as np
import pyarrow as pa

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray
from bnscale._utils.progress import StageProgress
from bnscale._utils.random import create_rng
from bnscale.exceptions import InputError, format_name_list
from bnscale.io.dataset import Dataset, Shard
from bnscale.io.levels import EncodedShard, find_discrete_candidates
from bnscale.io.numeric import iter_numeric_batches
from bnscale.parallel.executor import Executor, Future
from bnscale.stats.contingency import PackedColumns, concatenate_columns, pack_columns
from bnscale.stats.design import ExperimentDesign
from bnscale.stats.gram import ColumnMoments, compute_moments, merge_grams, merge_moments
from bnscale.stats.grouped import GroupedGrams
from bnscale.stats.provider.gram_blocks import MIN_BLOCKS, GramLayout, compute_block_grams
from bnscale.stats.provider.levels import count_discrete_columns, encode_shards, to_global_codes
from bnscale.stats.provider.provider import StatisticsProvider
from bnscale.stats.provider.shard_groups import is_too_large_to_join, run_first_pass
from bnscale.stats.sufficient import SufficientStatistics
from bnscale.stats.variables import LevelCatalog, VariableSummary

MAX_INTERVENED_ROW_BYTES = 1 << 27
_REGIME_BUDGET_BYTES = 1 << 26


@dataclass(frozen=True)
class StatisticsRequest:
    names: Sequence[str]
    kinds: Mapping[str, str]  # the types that are fixed in advance
    may_be_parent: BoolArray
    design: ExperimentDesign
    may_resample: bool
    may_remain_sharded: bool  # whether the learner can work without all discrete rows on one worker
    seed: int
    uses_features: bool = False  # a mixed table is then only summarized, since its statistics are those of features
    column_offsets: IntArray | None = None  # each variable's range of `names`, if these are features
    discrete_columns: Future[PackedColumns] | None = None  # to keep beside the features
    keeps_row_sample: bool = False  # whether `StatisticsProvider.sample_rows` will be called


@dataclass(frozen=True)
class StoragePlan:
    """How the statistics of a table are stored. The planner's memory estimates come from here."""

    layout: GramLayout
    block_count: int  # 0 if the continuous rows are kept, in place of their Gram matrix
    packed_row_bytes: int
    regime_count: int = 1  # if more, each block has a Gram matrix for each intervention regime

    def estimate_memory(self, row_count: int) -> int:
        """Return the bytes of the statistics of `row_count` rows."""
        value_bytes = 0 if self.block_count else 8 * self.layout.column_count
        return row_count * (self.packed_row_bytes + value_bytes) + self.layout.estimate_memory(
            self.block_count * self.regime_count
        )


def plan_storage(
    row_count: int, level_counts: IntArray, may_be_parent: BoolArray, may_resample: bool, needs_rows: bool,
    regime_count: int = 0,
) -> StoragePlan:  # fmt: skip
    """Choose the storage for variables with `level_counts`, which is 0 for a continuous variable.

    `regime_count` is 0 without interventions.
    """
    is_continuous = level_counts == 0
    layout = GramLayout(int(is_continuous.sum()), np.flatnonzero(may_be_parent[is_continuous]))
    # One byte for each variable, continuous ones included, and one bit for each level.
    packed_row_bytes = 0 if is_continuous.all() else len(level_counts) + int(level_counts.sum()) // 8
    block_count = layout.choose_block_count(may_resample)
    if regime_count and not (packed_row_bytes or needs_rows):
        full = GramLayout(layout.column_count, np.arange(layout.column_count))
        affordable = _REGIME_BUDGET_BYTES // full.estimate_memory(regime_count) // 2 * 2
        plan = StoragePlan(full, min(max(affordable, MIN_BLOCKS), block_count), 0, regime_count)
        # The rows of a small table are kept, since its regimes may be too short to be in every block.
        if 8 * row_count * layout.column_count > max(MAX_INTERVENED_ROW_BYTES, 4 * plan.estimate_memory(0)):
            return plan
    # Rows are kept if the scores need them, or if they are smaller than their Gram matrices.
    keeps_rows = packed_row_bytes or needs_rows or regime_count or row_count <= block_count * len(layout.regressors)
    return StoragePlan(layout, 0 if keeps_rows else block_count, packed_row_bytes)


def collect_statistics(
    dataset: Dataset, request: StatisticsRequest, executor: Executor, progress: StageProgress
) -> tuple[VariableSummary, StatisticsProvider]:
    """Compute the statistics of `dataset` that `request` describes. They remain on the workers."""
    names, design, row_count = request.names, request.design, dataset.row_count
    candidates = find_discrete_candidates(pa.schema([dataset.schema.field(name) for name in names]), request.kinds)
    may_remain_sharded = request.may_remain_sharded and is_too_large_to_join(row_count, len(names))
    first_pass = may_remain_sharded and run_first_pass(dataset, names, candidates, design, executor, progress)
    if first_pass:
        offsets, rows = np.zeros(len(names) + 1, np.int64), first_pass.sampled_rows
        create = partial(SufficientStatistics, regimes=design.select_rows(rows).regimes)
        sample = executor.submit(create, len(rows), offsets, offsets[:0], first_pass.sample)
        provider = StatisticsProvider(executor, sample, open_shard_groups=lambda: first_pass.groups)
        return _summarize_variables(first_pass.catalog, row_count, None), provider

    # A mixed table under the additive model needs the levels alone, however many rows it has.
    is_large = request.uses_features and len(dataset.shards) > 1 and candidates
    keeps_codes = not is_large or executor.call(count_discrete_columns, dataset.shards[0], candidates) == len(names)
    empty = LevelCatalog(names, {}, {})
    catalog, encoded = encode_shards(dataset.shards, empty, candidates, executor, progress, keeps_codes)
    is_continuous = np.array([name not in catalog.levels for name in names])
    level_counts, packed = catalog.level_counts[:-1] * ~is_continuous, request.discrete_columns
    regime_count = 0 if design.regimes is None else len(design.targets)
    needs_rows = packed is not None or bool(regime_count and request.keeps_row_sample)
    plan = plan_storage(row_count, level_counts, request.may_be_parent, request.may_resample, needs_rows, regime_count)
    regressors = np.flatnonzero(request.may_be_parent[is_continuous])
    if request.uses_features and encoded and is_continuous.any():
        plan, encoded = StoragePlan(replace(plan.layout, regressors=regressors[:0]), 1, 0), []
        regressors, design = regressors[:0], ExperimentDesign()
    columns, gram_slices, block_count = list(compress(names, is_continuous)), list[Future](), 0
    values = moments = row_sample = None
    if encoded:
        parts = [executor.submit(_pack_shard, catalog, *groups) for groups in zip(*encoded, strict=True)]
        packed = executor.submit(concatenate_columns, *parts)
    if plan.block_count:
        rng = create_rng(request.seed, "blocks")
        assignment = plan.layout.assign_blocks(row_count, plan.block_count, design.groups, rng)
        assignment = assignment.split_by_regime(design.regimes, plan.regime_count)
        gram_slices, moments, row_sample = compute_block_grams(
            dataset, columns, plan.layout, assignment, executor, progress, request.keeps_row_sample
        )
        block_count = assignment.block_count
    elif columns:
        batches = list(executor.map_tasks(_read_values, ((shard, columns) for shard in dataset.shards)))
        by_shard = executor.gather([executor.submit(compute_moments, batch) for batch in batches], progress)
        values = executor.submit(_concatenate_centered, moments := reduce(merge_moments, by_shard), *batches)
    if moments:
        _check_magnitudes(columns, moments)

    resident_slices, remote_slices = (gram_slices, []) if len(gram_slices) == 1 else ([], gram_slices)
    offsets = np.r_[0, np.cumsum(is_continuous)] if request.column_offsets is None else request.column_offsets
    labels = () if plan.block_count else (design.groups, design.regimes)
    fields = offsets, regressors, packed, values, resident_slices, *labels
    resident = executor.submit(SufficientStatistics, row_count, *fields)
    if plan.block_count and design.regimes is not None:
        resident = executor.submit(_separate_regimes, resident, *np.divmod(assignment.blocks, plan.regime_count))
    provider = StatisticsProvider(executor, resident, remote_slices, block_count, row_sample=row_sample)
    return _summarize_variables(catalog, row_count, moments), provider


def _separate_regimes(statistics: SufficientStatistics, blocks: IntArray, regimes: IntArray) -> SufficientStatistics:
    """Index the Gram matrices of `statistics`, which belong to `blocks` and `regimes`, and sum each block's."""
    by_block, regressors = defaultdict[int, GroupedGrams](dict), statistics.regressors
    for block, regime, gram in zip(blocks.tolist(), regimes.tolist(), statistics.gram_slices[0], strict=True):
        by_block[block][regime] = gram
    sums = (merge_grams(list(grams.values())) for grams in by_block.values())
    column_slice = statistics.gram_slices[0][0].column_slice._replace(regressors=regressors)
    gram_slice = [gram._replace(column_slice=column_slice, scatter=gram.scatter[regressors]) for gram in sums]
    return replace(statistics, gram_slices=[gram_slice], regime_grams=list(by_block.values()))


def _summarize_variables(catalog: LevelCatalog, row_count: int, moments: ColumnMoments | None) -> VariableSummary:
    is_continuous = np.array([name not in catalog.levels for name in catalog.names])
    observed_counts = np.array([catalog.observed_counts.get(name, 0) for name in catalog.names], np.int64)
    if moments:
        observed_counts[is_continuous] = moments.counts
    return VariableSummary(catalog.names, row_count, is_continuous, catalog.levels, observed_counts, moments)


def _check_magnitudes(columns: Sequence[str], moments: ColumnMoments) -> None:
    is_extreme = ~np.isfinite(moments.squares) | ((moments.squares < 1e-305) & (moments.offsets != 0))
    if is_extreme.any():
        names = format_name_list(compress(columns, is_extreme))
        raise InputError(f"The values of {names} are too large or too small to square in float64. Change their units.")


def _pack_shard(catalog: LevelCatalog, *parts: EncodedShard) -> PackedColumns:
    return pack_columns(to_global_codes(catalog, *parts), catalog.level_counts)


def _read_values(shard: Shard, columns: Sequence[str]) -> FloatArray:
    return np.concatenate(list(iter_numeric_batches(shard, columns)))


def _concatenate_centered(moments: ColumnMoments, *batches: FloatArray) -> FloatArray:
    # Row-major, because half-samples select rows.
    values = np.empty((sum(map(len, batches)), len(moments.counts)))
    return moments.center(np.concatenate(batches, out=values))
