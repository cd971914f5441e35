"""Shards that hold every variable as numbers. Discrete values are coded on input and labeled on output."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from bnscale._utils.arrays import FloatArray
from bnscale.exceptions import InputError
from bnscale.io.dataset import Dataset, Shard
from bnscale.io.levels import Level
from bnscale.io.numeric import (
    iter_matrices,
    iter_numeric_batches,
    iter_stored_matrices,
    to_dense_matrix,
    to_finite_values,
)
from bnscale.parallel.executor import Executor
from bnscale.preprocessing.batch import RowBatch

Levels = Mapping[str, Sequence[Level]]
MatrixReader = Callable[[Sequence[str]], Iterator[np.ndarray]]


class NumericShard(ABC):
    @abstractmethod
    def iter_matrices(self, columns: Sequence[str]) -> Iterator[np.ndarray]:
        """Yield new arrays of shape (rows, `columns`), with NaN for missing values."""

    def iter_batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return (pa.record_batch(list(matrix.T), names=list(columns)) for matrix in self.iter_matrices(columns))


@dataclass(frozen=True)
class CodedShard(NumericShard):
    """Replaces each discrete value by its index in the column's `levels`, or by NaN if it is not among them."""

    inner: Shard
    levels: Levels

    def iter_matrices(self, columns: Sequence[str]) -> Iterator[np.ndarray]:
        return overlay_columns(self.inner, columns, self.levels, self._iter_codes)

    def _iter_codes(self, columns: Sequence[str]) -> Iterator[FloatArray]:
        for batch in self.inner.iter_batches(columns):
            codes = np.full((batch.num_rows, len(columns)), np.nan, order="F")
            for index, (name, column) in enumerate(zip(columns, batch.columns, strict=True)):
                if self.levels[name] and column.null_count < len(column):
                    levels = pa.array(self.levels[name])
                    try:
                        codes[:, index] = _find_codes(column, levels)
                    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                        raise InputError(f"Column {name!r} must have levels of type {levels.type}: {error}") from error
            yield codes


@dataclass(frozen=True)
class LabeledShard(NumericShard):
    """Replaces codes by their `levels` in record batches. Matrices keep the codes."""

    inner: Shard
    levels: Levels

    def iter_matrices(self, columns: Sequence[str]) -> Iterator[np.ndarray]:
        return iter_matrices(self.inner, columns)

    def iter_batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for matrix in self.iter_matrices(columns):
            yield pa.record_batch(list(map(self._decode_column, columns, matrix.T)), names=list(columns))

    def _decode_column(self, name: str, values: FloatArray) -> pa.Array:
        if name not in self.levels:
            return pa.array(values)
        is_missing = np.isnan(values) | (not self.levels[name])
        codes = pa.array(np.where(is_missing, 0, values).astype(np.uint8), mask=is_missing)
        return pa.array(self.levels[name]).take(codes)


def _find_codes(column: pa.Array, levels: pa.Array) -> np.ndarray:
    """Return each value's index in `levels`, or NaN. Only the dictionary of an encoded column is looked up."""
    if pa.types.is_dictionary(column.type):
        codes = np.append(_find_codes(column.dictionary, levels), np.nan)
        return codes.take(column.indices.cast(pa.int64()).fill_null(-1).to_numpy())
    return pc.index_in(column.cast(levels.type), levels).to_numpy(zero_copy_only=False)


def overlay_columns(
    shard: Shard, columns: Sequence[str], overlay_names: Container[str], read_overlay: MatrixReader
) -> Iterator[np.ndarray]:
    """Yield matrices of `columns`: those in `overlay_names` from `read_overlay`, and the others from `shard`."""
    is_overlay, read_shard = np.array([name in overlay_names for name in columns]), partial(iter_matrices, shard)
    if is_overlay.all() or not is_overlay.any():
        yield from (read_overlay if is_overlay.all() else read_shard)(columns)
        return
    # The two readers use different batch sizes, so the one with fewer columns is read completely first.
    parts: list[tuple[np.ndarray, MatrixReader]] = [(is_overlay, read_overlay), (~is_overlay, read_shard)]
    (narrow, read_narrow), (wide, read_wide) = sorted(parts, key=lambda part: part[0].sum())
    names = np.array(columns, object)
    remaining = np.concatenate(list(read_narrow(names[narrow].tolist())))
    for matrix in read_wide(names[wide].tolist()):
        joined = np.empty((len(matrix), len(columns)), order="F")
        joined[:, wide] = matrix
        joined[:, narrow], remaining = remaining[: len(matrix)], remaining[len(matrix) :]
        yield joined


def iter_stored_batches(shard: Shard, first_row: int, columns: Sequence[str]) -> Iterator[RowBatch]:
    """Like `iter_row_batches`, but a batch that `shard` stores as a complete sparse matrix is factored."""
    for matrix in iter_stored_matrices(shard, columns):
        rows = np.arange(first_row, first_row := first_row + matrix.shape[0])
        if len(rows) and sparse.issparse(matrix) and np.isfinite(matrix.data).all():
            yield RowBatch.from_sparse(matrix, rows)
        elif len(rows):
            yield RowBatch(to_finite_values(to_dense_matrix(matrix), columns), rows)


def iter_row_batches(shard: Shard, first_row: int, columns: Sequence[str]) -> Iterator[RowBatch]:
    """Yield the `columns` of `shard`, with row indices that start at `first_row`."""
    for values in iter_numeric_batches(shard, columns):
        yield RowBatch(values, np.arange(first_row, first_row := first_row + len(values)))


def wrap_shards(dataset: Dataset, levels: Levels, wrapper: Callable[..., Shard], executor: Executor) -> Dataset:
    """Return `dataset` with each shard in `wrapper(shard, levels)`, or unchanged if `levels` is empty."""
    if not levels:
        return dataset
    shared = executor.broadcast_value(dict(levels))
    return replace(dataset, shards=[executor.defer(wrapper, shard, shared) for shard in dataset.shards])
