"""Estimates a job's duration. The constants are fitted to the jobs of `benchmarks.planning`."""

from dataclasses import replace

from bnscale.config.loader import Config
from bnscale.config.method import MethodSettings
from bnscale.learners.exact import estimate_exact_seconds, estimate_family_seconds
from bnscale.search.subsampling import MIN_ROWS_TO_SUBSAMPLE, SUBSAMPLE_ROW_COUNT, is_tall
from bnscale.stats.provider.shard_groups import get_sample_size
from bnscale.stats.table_batch import MAX_SCAN_CELLS
from bnscale.workflow.planning.shape import JobShape

_ERROR_FACTOR = 3  # convergence time depends on the values, not only on their number
_STARTUP_SECONDS = 1.5
_READ_SECONDS, _NORMALIZED_READ_SECONDS = 2e-8, 7e-8  # for each value
# For each value of sharded rows: in the first pass, in a later one, and in scans for each level of the table.
_ENCODED_SECONDS, _COUNTED_SECONDS, _SCANNED_LEVEL_SECONDS = 6e-9, 2.5e-9, 1.2e-11
_PILOT_SECONDS, _MIXED_PILOT_SECONDS, _CURVED_PILOT_SECONDS = 7e-7, 3.5e-6, 8e-6  # for each sampled value
_DOWNDATE_SECONDS = 1.3e-3
_TYPICAL_TEST_PASSES = 6
_FLOPS = 4e10
_TYPICAL_BAG_COUNT = 24
_MIN_CONTINUOUS_FRACTION = 0.25


def estimate_seconds(config: Config, shape: JobShape, thread_count: int = 1) -> float:
    """Estimate the time of the job `config` on a table of `shape` with `thread_count` threads."""
    method, is_bagged = config.method, shape.method == "bagged" or config.method.bootstrap
    counting, pilot = _estimate_counting_seconds(config, shape), _estimate_pilot_seconds(config, shape)
    if shape.method == "exact":
        plain_seconds = estimate_family_seconds(shape.row_count * (not shape.is_continuous.all()))
        family_seconds = shape.estimate_family_seconds(config) or plain_seconds
        learning = estimate_exact_seconds(shape.variable_count, shape.max_parents, method.space, family_seconds)
    elif shape.is_sharded(config):  # the search runs on a sample, and the method on the counted tables
        sample = replace(shape, row_count=min(get_sample_size(shape.variable_count), MIN_ROWS_TO_SUBSAMPLE))
        search = _estimate_learning_seconds(MethodSettings(), replace(sample, method="search"), True)
        learning = search + _estimate_learning_seconds(method, shape, False)
    else:
        # The default model scores a mixed table from its Gram matrix, unless most variables are discrete.
        is_additive = shape.is_continuous.mean() > _MIN_CONTINUOUS_FRACTION and config.model.may_adapt
        learning = _estimate_learning_seconds(method, shape, not (is_additive or shape.is_continuous.all()))
    if config.annotations.intervention_kind == "hard" and shape.regime_count and shape.is_continuous.any():
        rank = min(shape.variable_count, shape.row_count / shape.regime_count)  # of what leaves a target's scatter
        learning += _DOWNDATE_SECONDS * shape.regime_count * rank * (_TYPICAL_BAG_COUNT / 8 if is_bagged else 1)
    task_count = thread_count if is_bagged else 1 if shape.method == "exact" else method.chains
    learning = min(learning / min(task_count, thread_count), method.max_seconds or learning)
    return _STARTUP_SECONDS + pilot + counting / thread_count + learning


def describe_duration(config: Config, shape: JobShape, thread_count: int) -> str:
    """Format `estimate_seconds` with its range."""
    seconds, cores = (
        estimate_seconds(config, shape, thread_count),
        f"{thread_count:,} cores" if thread_count > 1 else "one core",
    )
    low, middle, high = (_format_duration(seconds * factor) for factor in (1 / _ERROR_FACTOR, 1, _ERROR_FACTOR))
    return f"roughly {middle} on {cores} ({low} to {high}), once the kernels are compiled"


def _estimate_counting_seconds(config: Config, shape: JobShape) -> float:
    value_count, is_adaptive = shape.row_count * shape.variable_count, shape.count_pilot_rows(config) > 0
    seconds = 2 * is_adaptive * value_count * _READ_SECONDS  # to profile the rows, and to screen or to group them
    if shape.is_sharded(config):
        if shape.method == "pc":
            return seconds + value_count * (_ENCODED_SECONDS + _TYPICAL_TEST_PASSES * _COUNTED_SECONDS)
        pass_count = 1 + shape.scan_cell_count // MAX_SCAN_CELLS + (shape.method == "bagged" or config.method.bootstrap)
        scanning = int(shape.level_counts.sum()) * _SCANNED_LEVEL_SECONDS
        return seconds + value_count * (_ENCODED_SECONDS + pass_count * _COUNTED_SECONDS + scanning)
    seconds += value_count * (_READ_SECONDS if config.prepare.counts == "off" else _NORMALIZED_READ_SECONDS)
    if is_adaptive and (shape.curved_fraction or not shape.is_continuous.all()):  # one more pass, over the features
        shape = shape.expand_features()
        seconds += 2 * shape.row_count * shape.variable_count * _READ_SECONDS
    column_count = int(shape.is_continuous.sum())
    return seconds + shape.row_count * 2 * min(int(shape.may_be_parent.sum()), column_count) * column_count / _FLOPS


def _estimate_pilot_seconds(config: Config, shape: JobShape) -> float:
    """Return the time to choose the model. Most of it goes to testing the curves that a screening proposes."""
    seconds = _PILOT_SECONDS
    if shape.has_splines(config):
        seconds = _PILOT_SECONDS if shape.is_continuous.all() else _MIXED_PILOT_SECONDS
        seconds = max(seconds, _CURVED_PILOT_SECONDS * shape.curved_fraction * float(shape.is_continuous.mean()))
    return seconds * shape.count_pilot_rows(config) * shape.variable_count


def _estimate_learning_seconds(method: MethodSettings, shape: JobShape, scores_rows: bool) -> float:
    size, row_count, parent_count = shape.variable_count, shape.row_count, int(shape.may_be_parent.sum())
    counting = 2.5e-6 * row_count * size * scores_rows
    row_fraction = (
        SUBSAMPLE_ROW_COUNT / row_count + 0.01 if is_tall(row_count, bool(shape.is_continuous.any())) else 1.0
    )
    search = 1e-3 * size * (1 + parent_count / 10_000) + row_fraction * counting
    precision = (0.05 / method.tolerance) ** 2
    if shape.method == "mcmc":
        return search + (1 - row_fraction) * counting + 0.03 * size * precision
    if shape.method == "bagged":
        bag_count = _TYPICAL_BAG_COUNT * max(300 / row_count, 1) * precision  # bags of fewer rows disagree more
        # Bags of a tall table agree sooner, and search on a subsample.
        counting *= (1 + 2 * row_fraction) / 3
        return bag_count * (1.5e-4 * size * (parent_count / 200) ** 0.25 + counting / 8)
    return search * (_TYPICAL_BAG_COUNT * precision if method.bootstrap else 1)


def _format_duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"
