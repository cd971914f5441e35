"""Estimates the memory that a job needs on one worker, and rejects a job that cannot fit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from dask.utils import format_bytes

from bnscale._utils.progress import log
from bnscale.config.loader import Config
from bnscale.exceptions import InputError
from bnscale.io.dataset import CELLS_PER_SHARD, Dataset, compute_batch_row_count
from bnscale.learners.bagged import MIN_BAG_PAIRS
from bnscale.parallel.capacity import ClusterCapacity, get_cluster_capacity
from bnscale.parallel.executor import Executor
from bnscale.preprocessing.dataset_spec import DatasetSpec
from bnscale.stats.provider.collect import plan_storage
from bnscale.stats.provider.gram_blocks import MIN_BLOCKS
from bnscale.stats.provider.shard_groups import CACHE_MEMORY_FRACTION, count_bit_planes, get_sample_size
from bnscale.stats.table_batch import MAX_SCAN_CELLS
from bnscale.workflow.planning.shape import JobShape, estimate_shape
from bnscale.workflow.statistics import allows_sharded_rows, requires_half_samples

BASELINE_BYTES = 400 << 20  # the interpreter, the libraries and the compiled kernels


class MemoryEstimate(NamedTuple):
    minimum: int  # the arrays of statistics that coexist
    likely: int  # the peak, with copies and all threads busy


def estimate_memory(config: Config, shape: JobShape, thread_count: int, can_spill: bool = False) -> MemoryEstimate:
    """Estimate for a worker of `thread_count` threads. If it `can_spill`, unused Gram slices are on its disk."""
    pilot, variable_count = _estimate_pilot_bytes(config, shape), shape.variable_count
    shape = shape.expand_features() if config.model.may_adapt else shape
    resamples = shape.method == "bagged" or requires_half_samples(config)
    needs_rows = bool(shape.regime_count) and config.summary.importance == "regression"
    options = resamples or config.method.name == "auto", needs_rows, shape.regime_count
    storage = plan_storage(shape.row_count, shape.level_counts, shape.may_be_parent, *options)
    if shape.is_sharded(config):
        sample = storage.estimate_memory(get_sample_size(shape.variable_count))
        task = 3 * CELLS_PER_SHARD + 16 * min(MAX_SCAN_CELLS, shape.scan_cell_count)
        return MemoryEstimate(2 * sample, BASELINE_BYTES + 3 * sample + max(thread_count * task, pilot))
    padded_layout = replace(storage.layout, column_count=shape.variable_count)
    gram = padded_layout.estimate_memory(1) * bool(shape.is_continuous.any())
    is_spilled = can_spill and len(storage.layout.split_columns(storage.block_count)) > 1
    statistics = gram if is_spilled else storage.estimate_memory(shape.row_count)
    # Building a problem takes two Gram matrices, and each thread builds its bag's beside that of all rows.
    pair_count = MIN_BAG_PAIRS if config.method.max_steps == "auto" else -(-config.method.max_steps // 2)
    minimum = statistics + gram * (1 + 2 * min(thread_count, pair_count, MIN_BAG_PAIRS) if resamples else 2)
    batch = 8 * shape.variable_count * min(shape.row_count, compute_batch_row_count(variable_count))
    counting = (
        statistics * (2 + thread_count * (storage.regime_count > 1))
        + thread_count * (3 if shape.curved_fraction else 4) * batch
    )
    # Building a problem copies rows that are kept, and again those of each intervention.
    copies = statistics * (storage.block_count == 0 and shape.is_continuous.any()) * (1 + bool(shape.regime_count))
    learning = statistics + copies + 2 * gram + resamples * thread_count * ((statistics + copies) // 2 + 2 * gram)
    return MemoryEstimate(minimum, BASELINE_BYTES + int(max(counting, learning, pilot)))


def _estimate_pilot_bytes(config: Config, shape: JobShape) -> int:
    """Choosing the model holds several copies of a sample with all spline terms, and more if it has curves to test."""
    copy_count = 4.3 if shape.is_continuous.all() and not shape.curved_fraction else 6.3
    feature_count = shape.get_feature_widths(shape.has_splines(config)).sum()
    return int(8 * copy_count * shape.count_pilot_rows(config) * feature_count)


def estimate_cache_bytes(config: Config, shape: JobShape, capacity: ClusterCapacity) -> int:
    """Return a worker's part of the cached sharded rows, which are cached only as far as `capacity` allows."""
    packed = shape.row_count * sum(map(count_bit_planes, shape.level_counts.tolist())) // 8 * shape.is_sharded(config)
    return int(min(packed / capacity.total_memory, CACHE_MEMORY_FRACTION) * capacity.worker_memory)


def check_job_size(config: Config, dataset: Dataset, spec: DatasetSpec, executor: Executor) -> None:
    """Apply `check_memory` to `dataset`, unless it fits whatever the types of its columns."""
    capacity, size = get_cluster_capacity(executor), len(spec.names)
    worst_case = 32 * size * (dataset.row_count + MIN_BLOCKS * size)
    if capacity and BASELINE_BYTES + capacity.worker_threads * worst_case > capacity.worker_memory:
        check_memory(config, estimate_shape(config, dataset, spec, executor), capacity)


def check_memory(config: Config, shape: JobShape, capacity: ClusterCapacity) -> None:
    """Raise an InputError if a job of `shape` cannot fit `capacity`, and warn if it may not."""
    memory = estimate_memory(config, shape, capacity.worker_threads, capacity.can_spill)
    if memory.likely <= capacity.worker_memory:
        return
    available = format_bytes(capacity.worker_memory) + (f" under its `{capacity.ulimit}`" if capacity.ulimit else "")
    advice = f"but the largest worker has {available}. {_list_remedies(config, shape, capacity)}"
    if memory.minimum > capacity.worker_memory:
        size = f"{shape.row_count:,} rows of {shape.variable_count:,} variables"
        raise InputError(f"{size} need at least {format_bytes(memory.minimum)} of memory, {advice}")
    log.warning("this job may need %s of memory, %s", format_bytes(memory.likely), advice)


def _list_remedies(config: Config, shape: JobShape, capacity: ClusterCapacity) -> str:
    def can_fit(changed: JobShape, thread_count: int = capacity.worker_threads) -> bool:
        return estimate_memory(config, changed, thread_count, capacity.can_spill).likely <= capacity.worker_memory

    def limit_parents(count: int) -> JobShape:
        return replace(shape, may_be_parent=shape.may_be_parent & (shape.may_be_parent.cumsum() <= count))

    def limit_variables(count: int) -> JobShape:
        kept = np.linspace(0, shape.variable_count - 1, count).astype(int)
        return replace(shape, level_counts=shape.level_counts[kept], may_be_parent=shape.may_be_parent[kept])

    round_counts = [digit * 10**power for power in range(5, 0, -1) for digit in range(9, 0, -1)]
    counts, remedies = [count for count in round_counts if count < shape.variable_count], []
    if threads := next((count for count in range(capacity.worker_threads - 1, 0, -1) if can_fit(shape, count)), 0):
        remedies.append(f"set cluster.workers to {threads}")
    if parents := next((count for count in counts if can_fit(limit_parents(count))), 0):
        remedies.append(f"list at most {parents:,} possible parents in knowledge.regulators")
    if variables := next((count for count in counts if can_fit(limit_variables(count))), 0):
        remedies.append(f"select at most {variables:,} variables with data.variables")
    if shape.is_shardable and not allows_sharded_rows(config):
        remedies.append("use method.name mcmc, bagged or search, without a preset or soft interventions")
    if capacity.ulimit:
        remedies.append(f"raise `{capacity.ulimit}`")
    return f"To fit, {', or '.join([*remedies, 'use a worker with more memory (cluster.address)'])}."
