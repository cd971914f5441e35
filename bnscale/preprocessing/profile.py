"""One pass over a table that yields an exact summary of each column and a bounded sample of rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray
from bnscale._utils.jit import kernel
from bnscale._utils.progress import StageProgress
from bnscale.io.dataset import Dataset, Shard
from bnscale.io.numeric import to_dense_matrix
from bnscale.parallel.executor import Executor, Future
from bnscale.preprocessing.batch import RowBatch
from bnscale.preprocessing.shards import iter_stored_batches
from bnscale.stats.provider.reduce import compute_statistic
from bnscale.stats.resampling import sample_row_indices, split_rows_by_shard

SAMPLED_CELLS = 1 << 22
MIN_SAMPLED_ROWS, MAX_SAMPLED_ROWS = 1024, 1 << 16


class ColumnSummary(NamedTuple):
    """Summaries over all rows. None involves rounding, so they do not depend on the sharding."""

    row_count: int
    observed_counts: IntArray
    zero_counts: IntArray
    minima: FloatArray  # NaN for a column without observed values
    maxima: FloatArray
    is_integer: BoolArray

    @property
    def nonzero_counts(self) -> IntArray:
        return self.observed_counts - self.zero_counts

    @property
    def is_sparse(self) -> bool:
        return 2 * self.zero_counts.sum() > self.observed_counts.sum()


@dataclass(frozen=True)
class DataProfile:
    summary: ColumnSummary
    sample: FloatArray  # shape (sampled rows, columns)
    row_indices: IntArray  # of the sampled rows

    @property
    def has_all_rows(self) -> bool:
        return len(self.sample) == int(self.summary.row_count)

    def thin_sample(self, max_rows: int) -> "DataProfile":
        """Return the profile with at most `max_rows` of its sampled rows."""
        rows = sample_row_indices(len(self.sample), max_rows)
        return (
            DataProfile(self.summary, self.sample[rows], self.row_indices[rows])
            if len(rows) < len(self.sample)
            else self
        )


@dataclass(frozen=True)
class ProfileStatistic:
    """The `Statistic` of a `DataProfile`. Each batch comes with the indices of its shard's sampled rows."""

    sample_size: int
    column_count: int

    def chunk(self, batches: Iterable[tuple[RowBatch, IntArray]]) -> DataProfile:
        return reduce(self.combine, (_profile_batch(*batch) for batch in batches))

    def combine(self, first: DataProfile, second: DataProfile) -> DataProfile:
        merges = (np.add, np.add, np.add, np.fmin, np.fmax, np.logical_and)  # by field of ColumnSummary
        fields: Iterable[tuple] = zip(merges, first.summary, second.summary, strict=True)
        summary = ColumnSummary._make(merge(left, right) for merge, left, right in fields)
        row_indices = np.concatenate([first.row_indices, second.row_indices])
        return DataProfile(summary, np.concatenate([first.sample, second.sample]), row_indices)

    def finalize(self, state: DataProfile) -> DataProfile:
        return state

    def estimate_memory(self) -> int:
        return 8 * (self.sample_size + len(ColumnSummary._fields)) * (self.column_count + 1)


def choose_sample_rows(row_count: int, column_count: int) -> IntArray:
    """Return the indices of the rows that are sampled from a table of `row_count` by `column_count`."""
    return sample_row_indices(row_count, min(max(SAMPLED_CELLS // column_count, MIN_SAMPLED_ROWS), MAX_SAMPLED_ROWS))


def profile_dataset(
    dataset: Dataset, columns: Sequence[str], executor: Executor, progress: StageProgress
) -> Future[DataProfile]:
    """Return the `DataProfile` of the `columns` of `dataset`."""
    rows, offsets = choose_sample_rows(dataset.row_count, len(columns)), dataset.shard_offsets
    names = executor.broadcast_value(tuple(columns))
    calls = [(names, *call) for call in zip(dataset.shards, offsets, split_rows_by_shard(rows, offsets), strict=True)]
    return compute_statistic(ProfileStatistic(len(rows), len(columns)), _read_batches, calls, executor, progress)


def _read_batches(columns: Sequence[str], shard: Shard, first_row: int, sample_rows: IntArray) -> Iterator[tuple]:
    return ((batch, sample_rows) for batch in iter_stored_batches(shard, first_row, list(columns)))


def _profile_batch(batch: RowBatch, sample_rows: IntArray) -> DataProfile:
    (cells, offsets, _), rows = batch.get_columns(), batch.row_indices
    counts, extremes = np.empty((3, len(offsets) - 1), np.int64), np.empty((2, len(offsets) - 1))
    _scan_columns(cells, offsets, len(rows), counts, extremes)
    extremes[:, counts[0] == 0] = np.nan
    summary = ColumnSummary(len(rows), counts[0], counts[1], extremes[0], extremes[1], counts[2] == 0)
    sample_rows = sample_rows[(sample_rows >= rows[0]) & (sample_rows <= rows[-1])]
    sample = batch.get_stored_values()
    sample = sample if len(sample_rows) == len(rows) else sample[sample_rows - rows[0]]
    return DataProfile(summary, to_dense_matrix(sample), sample_rows)


@kernel
def _scan_columns(cells: FloatArray, offsets: IntArray, row_count: int, counts: IntArray, extremes: FloatArray) -> None:
    """Write each column's observed, zero and non-integer `counts`, and its minimum and maximum to `extremes`.

    Those of a column's `row_count` values that are not among its `cells` are 0.
    """
    for column in range(len(offsets) - 1):
        values, fractional_count = cells[offsets[column] : offsets[column + 1]], 0
        observed_count = zero_count = row_count - len(values)
        low, high = (0.0, 0.0) if zero_count else (np.inf, -np.inf)
        for row in range(len(values)):
            value = values[row]
            observed_count += value == value
            zero_count += value == 0
            fractional_count += value > np.floor(value)
            low = value if value < low else low
            high = value if value > high else high
        counts[0, column], counts[1, column], counts[2, column] = observed_count, zero_count, fractional_count
        extremes[0, column], extremes[1, column] = low, high
