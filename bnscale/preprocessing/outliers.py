"""Finds the rows and cells that would dominate a Gram matrix: outliers, and copies of a continuous row."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray, Int32Array, IntArray, UInt64Array
from bnscale._utils.jit import kernel
from bnscale._utils.progress import StageProgress
from bnscale._utils.random import hash_uint64
from bnscale.io.dataset import Dataset, Shard
from bnscale.parallel.executor import Executor, Future
from bnscale.preprocessing.batch import RowBatch, fill_missing, invert_positive
from bnscale.preprocessing.noise import draw_column_keys
from bnscale.preprocessing.profile import DataProfile
from bnscale.preprocessing.shards import NumericShard, iter_row_batches
from bnscale.stats.provider.reduce import compute_statistic

MAX_DEDUPLICATED_ROWS = 1 << 24  # each takes 8 bytes on one worker
_CELL_FENCE = 5.0  # in distances from the median to the 10th or 90th percentile; 6.4 σ for a Gaussian column
_MIN_CLUSTER_SIZE = 5
_MAX_RULE_ROWS = 1 << 14
_MAX_ROWS_PER_SAMPLED_ROW = 64
_MIN_RESPONSE_FRACTION = 0.1


@dataclass(frozen=True)
class OutlierRule:
    """Deviations are measured from each column's median, in units of a separate scale for each side."""

    medians: FloatArray
    inverse_scales: FloatArray  # shape (2, columns): below and above. 0 for a discrete column
    cell_fences: FloatArray
    row_fence: float  # a row is an outlier if most of its continuous values exceed it
    checks_duplicates: bool
    point_masses: FloatArray  # a value that a twentieth of the column has, or NaN

    def compute_deviations(self, values: FloatArray) -> FloatArray:
        """Return the absolute scaled deviations of `values`."""
        differences = values - self.medians
        return np.maximum(differences * self.inverse_scales[1], differences * -self.inverse_scales[0])

    def compute_hashes(self, batch: RowBatch) -> UInt64Array:
        """Return a hash of each row of `batch`. Rows with few distinctive values agree by chance, so theirs differ."""
        hashes, is_continuous = _hash_rows(batch.values), self.inverse_scales.any(axis=0)
        is_distinctive = (batch.values == batch.values) & (batch.values != self.point_masses) & is_continuous
        is_sparse = is_distinctive.sum(axis=1, dtype=np.int32) < min(4, (is_continuous.sum() + 1) // 2)
        return hashes + (batch.row_indices * is_sparse).astype(np.uint64)

    def mark_outliers(self, values: FloatArray) -> tuple[BoolArray, BoolArray]:
        """Return which rows of `values` are outliers, and which cells of the other rows are."""
        counts, is_extreme = np.zeros(len(values), np.int32), np.empty(values.shape, bool, order="F")
        fences = self.medians, self.inverse_scales, self.cell_fences, float(self.row_fence)
        _compare_with_fences(np.ascontiguousarray(values.T), *fences, counts, is_extreme.T)
        is_outlier = 2 * counts > self.inverse_scales.any(axis=0).sum()
        is_extreme[is_outlier] = False
        return is_outlier, is_extreme


@kernel
def _compare_with_fences(
    columns: FloatArray, medians: FloatArray, inverse_scales: FloatArray, cell_fences: FloatArray, row_fence: float,
    counts: Int32Array, is_extreme: BoolArray,
) -> None:  # fmt: skip
    for column in range(len(columns)):
        median, fence = medians[column], cell_fences[column]
        below, above = inverse_scales[0, column], inverse_scales[1, column]
        for row in range(len(counts)):
            difference = columns[column, row] - median
            deviation = difference * (above if difference > 0 else -below)
            counts[row] += deviation > row_fence
            is_extreme[column, row] = deviation > fence


class RowScreening(NamedTuple):
    outlier_rows: IntArray
    duplicate_rows: IntArray  # every copy after the first
    masked_rows: IntArray  # with `masked_columns`, the outlier cells
    masked_columns: IntArray
    hashes: UInt64Array  # only until it is finalized

    @property
    def excluded_rows(self) -> IntArray:
        return np.union1d(self.outlier_rows, self.duplicate_rows)

    def keep_responses(self, regimes: Int32Array) -> "RowScreening":
        """Drop the rows and cells that are extreme in much of their intervention, given each row's in `regimes`."""
        min_counts = np.where(np.arange(regimes.max() + 1), _MIN_RESPONSE_FRACTION * np.bincount(regimes), np.inf)

        def mark_errors(rows: IntArray, columns: IntArray | int) -> BoolArray:
            keys = columns * len(min_counts) + regimes[rows]
            _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
            return counts[inverse] < min_counts[regimes[rows]]

        is_error = mark_errors(self.masked_rows, self.masked_columns)
        outlier_rows = self.outlier_rows[mark_errors(self.outlier_rows, 0)]
        return self._replace(
            outlier_rows=outlier_rows,
            masked_rows=self.masked_rows[is_error],
            masked_columns=self.masked_columns[is_error],
        )


def fit_outlier_rule(sample: FloatArray, is_continuous: BoolArray, row_count: int) -> OutlierRule:
    """Fit the fences to `sample`, from a table of `row_count` rows whose discrete columns hold codes."""
    ordered, columns = np.sort(sample, axis=0), np.arange(sample.shape[1])
    observed_counts = np.count_nonzero(ordered == ordered, axis=0)
    medians = np.nan_to_num(ordered[observed_counts // 2, columns])
    # Values tied with the median are skipped, so that a mostly-zero column has the scale of its other values.
    below, above = (ordered < medians).sum(axis=0), (ordered > medians).sum(axis=0)
    ends = ordered[np.minimum([-(-below // 5), observed_counts - 1 - -(-above // 5)], len(sample) - 1), columns]
    ends = np.where([below > 1, above > 1], ends, medians)
    scales = np.abs(ends - medians)
    # A side with only a few values may consist of outliers, so it takes the scale of the other side.
    is_sparse = (np.array([below, above]) < 0.1 * np.array([above, below])) | (scales == 0)
    scales = np.where(is_sparse, scales[::-1], scales) * (1 + 20 / np.maximum(below + above, 1))
    grid = ordered[np.linspace(0, len(sample) - 1, min(21, len(sample))).astype(np.intp)]
    masses = np.fmin.reduce(np.where(grid[1:] == grid[:-1], grid[1:], np.nan), axis=0, initial=np.nan)
    is_unique = (ordered[1:] != ordered[:-1])[:, is_continuous]
    rule = OutlierRule(
        medians, invert_positive(scales) * is_continuous, np.full(len(columns), _CELL_FENCE), np.inf, False, masses
    )
    rule = replace(
        rule, checks_duplicates=row_count <= MAX_DEDUPLICATED_ROWS and _are_ties_rare(sample, is_unique, is_continuous)
    )

    deviations, is_scaled = fill_missing(rule.compute_deviations(sample)), rule.inverse_scales.any(axis=0)
    if (scaled_count := is_scaled.sum()) > 1:
        typical = np.partition(deviations[:, is_scaled], (scaled_count - 1) // 2, axis=1)[:, (scaled_count - 1) // 2]
        median, high = np.quantile(typical, [0.5, 0.9])
        fence = max(median + _CELL_FENCE * (high - median), 1.5 + 6 / scaled_count)
        beyond, near = (typical > fence).sum(), ((typical > 0.75 * fence) & (typical <= fence)).sum()
        # In a heavy tail, no gap separates the extreme rows from the others, or those have extreme values too.
        partial_count = (deviations[typical <= fence] > _CELL_FENCE).any(axis=1).sum()
        is_tail = max(2 * near, partial_count / 2) >= max(2 * _MIN_CLUSTER_SIZE, beyond)
        rule = replace(rule, row_fence=fence * (10 if is_tail else 1))
    is_outlier, is_extreme = rule.mark_outliers(sample)
    if max(is_outlier.sum(), is_extreme.sum(axis=0).max()) < _MIN_CLUSTER_SIZE:
        return rule
    # Extreme values that other variables explain are a tail or a subpopulation, and not errors.
    scores, owners = _compute_bounded_scores(
        sample, deviations * np.sign(fill_missing(sample - medians)), is_continuous
    )
    if _is_explained(is_outlier * 1.0, scores[:, ~is_continuous[owners]]):
        rule = replace(rule, row_fence=np.inf)
        is_outlier, is_extreme = rule.mark_outliers(sample)
    scores[is_outlier] = 0.0
    for column in np.flatnonzero(is_extreme.sum(axis=0) >= _MIN_CLUSTER_SIZE):
        is_sentinel = np.ptp(sample[is_extreme[:, column], column]) == 0  # such as -999
        if not is_sentinel and _is_explained(
            is_extreme[:, column] * np.sign(fill_missing(sample[:, column] - medians[column])),
            scores[:, owners != column],
        ):
            rule.cell_fences[column] = 10 * np.quantile(deviations[is_extreme[:, column], column], 0.75)
    return rule


def _are_ties_rare(sample: FloatArray, is_unique: BoolArray, is_continuous: BoolArray) -> bool:
    """Return whether two different observations are unlikely to agree in all continuous columns."""
    if not is_continuous.any():
        return False
    if is_unique.all(axis=0).any():
        return True
    distinct = sample[np.unique(_hash_rows(sample), return_index=True)[1]][:, is_continuous]
    pair_count = max(len(distinct) * (len(distinct) - 1), 1)
    counts = (np.unique(column[column == column], return_counts=True)[1] for column in distinct.T)
    tie_rates = np.array([count @ (count - 1) / pair_count for count in counts])
    # Dependent columns tie together, hence the root. Distinct rows understate the ties of a table that has few.
    return len(distinct) >= 20 and np.sqrt(tie_rates).prod() * len(sample) < 0.01


def _compute_bounded_scores(
    sample: FloatArray, deviations: FloatArray, is_continuous: BoolArray
) -> tuple[FloatArray, IntArray]:
    """Return standardized columns (clipped deviations, and level indicators), and the variable of each."""
    parts = [np.clip(deviations[:, is_continuous], -2.0, 2.0)]
    owners = np.flatnonzero(is_continuous).tolist()
    for column in np.flatnonzero(~is_continuous).tolist():
        parts.append(sample[:, [column]] == np.unique(fill_missing(sample[:, column])))
        owners += [column] * parts[-1].shape[1]
    scores = np.hstack(parts)
    return (scores - scores.mean(axis=0)) * invert_positive(scores.std(axis=0)), np.array(owners)


def _is_explained(signs: np.ndarray, scores: FloatArray) -> bool:
    """Return whether the rows with nonzero `signs` consistently deviate in any column of `scores`."""
    rows = np.flatnonzero(signs)
    if len(rows) < _MIN_CLUSTER_SIZE or not scores.size:
        return False
    products = signs[rows, None] * scores[rows]
    z_values = products.sum(axis=0) / np.sqrt(len(rows) * np.maximum(products.var(axis=0), 1.0))
    return bool(np.abs(z_values).max() > np.sqrt(2 * np.log(20 * scores.shape[1])))


def _hash_rows(values: FloatArray) -> UInt64Array:
    columns, hashes = np.ascontiguousarray(values.T), np.zeros(len(values), np.uint64)
    _add_hashes(columns, columns.view(np.uint64), draw_column_keys(0, "row hashes", len(columns)), hashes)
    return hashes


@kernel
def _add_hashes(columns: FloatArray, bits: UInt64Array, keys: UInt64Array, hashes: UInt64Array) -> None:
    for column in range(len(columns)):
        for row in range(len(hashes)):
            value = columns[column, row]
            pattern = bits[column, row] if abs(value) > 0 else np.uint64(value != 0)  # one for ±0, and one for NaN
            hashes[row] += hash_uint64(keys[column] ^ pattern)


@dataclass(frozen=True)
class ScreeningStatistic:
    """The `Statistic` of a `RowScreening`. Each batch comes with the rule."""

    row_count: int

    def chunk(self, batches: Iterable[tuple[RowBatch, OutlierRule]]) -> RowScreening:
        parts = []
        for batch, rule in batches:
            rows, (is_outlier, is_masked) = batch.row_indices, rule.mark_outliers(batch.values)
            candidates = np.flatnonzero(is_masked.any(axis=1))
            masked_rows, masked_columns = np.nonzero(is_masked[candidates])
            masked_rows = candidates[masked_rows]
            hashes = rule.compute_hashes(batch) if rule.checks_duplicates else np.empty(0, np.uint64)
            parts.append(RowScreening(rows[is_outlier], rows[:0], rows[masked_rows], masked_columns, hashes))
        return reduce(self.combine, parts)

    def combine(self, first: RowScreening, second: RowScreening) -> RowScreening:
        return RowScreening._make(map(np.concatenate, zip(first, second, strict=True)))

    def finalize(self, state: RowScreening) -> RowScreening:
        duplicates = state.duplicate_rows
        if (np.diff(np.sort(state.hashes)) == 0).any():
            duplicates = np.delete(np.arange(self.row_count), np.unique(state.hashes, return_index=True)[1])
        return state._replace(duplicate_rows=duplicates, hashes=state.hashes[:0].copy())

    def estimate_memory(self) -> int:
        return 8 * min(self.row_count, MAX_DEDUPLICATED_ROWS)


def screen_rows(
    dataset: Dataset,
    profile: Future[DataProfile],
    is_continuous: BoolArray,
    executor: Executor,
    progress: StageProgress,
) -> RowScreening:
    """Screen the rows of the numeric `dataset`, in a pass unless its `profile` is enough."""
    rule = executor.submit(_fit_rule, profile, is_continuous)
    if screening := executor.call(_screen_sample, profile, rule):
        return screening
    names = executor.broadcast_value(dataset.schema.names)
    calls = [(*shard, names, rule) for shard in zip(dataset.shards, dataset.shard_offsets, strict=True)]
    return compute_statistic(ScreeningStatistic(dataset.row_count), _read_batches, calls, executor, progress).result()


def _fit_rule(profile: DataProfile, is_continuous: BoolArray) -> OutlierRule:
    return fit_outlier_rule(profile.thin_sample(_MAX_RULE_ROWS).sample, is_continuous, profile.summary.row_count)


def _screen_sample(profile: DataProfile, rule: OutlierRule) -> RowScreening | None:
    """Return the screening of a sample that has all rows, or that is clean and vouches for the others."""
    statistic, summary = ScreeningStatistic(len(profile.sample)), profile.summary
    screening = statistic.finalize(statistic.chunk([(RowBatch(profile.sample, profile.row_indices), rule)]))
    # Without an extreme cell, it takes more outlier rows or copies to matter than the sample could miss.
    has_extremes = (rule.compute_deviations(np.stack([summary.minima, summary.maxima])) > rule.cell_fences).any()
    may_miss_copies = rule.checks_duplicates and summary.row_count > _MAX_ROWS_PER_SAMPLED_ROW * len(profile.sample)
    is_clean = not (has_extremes or may_miss_copies or len(screening.excluded_rows))
    return screening if profile.has_all_rows or is_clean else None


def _read_batches(shard: Shard, first_row: int, names: Sequence[str], rule: OutlierRule) -> Iterator[tuple]:
    return ((batch, rule) for batch in iter_row_batches(shard, first_row, names))


@dataclass(frozen=True)
class ScreenedShard(NumericShard):
    """Sets the excluded rows and the outlier cells of `screening` to missing."""

    inner: Shard
    first_row: int
    screening: RowScreening
    names: Sequence[str]

    def iter_matrices(self, columns: Sequence[str]) -> Iterator[np.ndarray]:
        screening, index_of = self.screening, {name: index for index, name in enumerate(self.names)}
        excluded_rows, selection = screening.excluded_rows, [index_of[name] for name in columns]
        for batch in iter_row_batches(self.inner, self.first_row, self.names):
            start, stop = batch.row_indices[0], batch.row_indices[-1] + 1
            cells = slice(*screening.masked_rows.searchsorted([start, stop]))
            batch.values[screening.masked_rows[cells] - start, screening.masked_columns[cells]] = np.nan
            batch.values[excluded_rows[slice(*excluded_rows.searchsorted([start, stop]))] - start] = np.nan
            yield batch.values if list(columns) == list(self.names) else batch.values[:, selection]
