"""Shards whose numeric columns are stored as dense or sparse matrices, in blocks of rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from bnscale.exceptions import InputError
from bnscale.io.dataset import (
    Dataset,
    check_column_count,
    compute_batch_row_count,
    compute_shard_row_count,
    split_range,
)
from bnscale.io.numeric import to_dense_matrix, to_matrix, to_sparse_matrix
from bnscale.io.spill import SpilledValue, SpillFile, downcast_to_float32


class MatrixBlock(NamedTuple):
    """All columns of a range of rows."""

    numbers: Any  # a dense or sparse array
    text: pa.RecordBatch | None = None


BlockLoader = Callable[[], MatrixBlock]


@dataclass(frozen=True)
class MatrixShard:
    """A shard that loads one block at a time, and densifies one batch at a time."""

    loaders: Sequence[BlockLoader]
    numeric_columns: Mapping[str, tuple[int, pa.DataType]]  # name -> (index in `MatrixBlock.numbers`, type)
    holds_rows: bool = True  # false if the loaders only refer to a file that workers can read

    def iter_batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        names = [name for name in columns if name in self.numeric_columns]
        for matrix, text in self._iter_blocks(names, compute_batch_row_count(len(columns))):
            numeric = {
                name: _to_arrow_array(values, self.numeric_columns[name][1])
                for name, values in zip(names, np.asfortranarray(to_dense_matrix(matrix)).T, strict=True)
            }
            arrays = [numeric[name] if name in numeric else text[name] for name in columns]
            yield pa.record_batch(arrays, names=list(columns))

    def iter_matrices(self, columns: Sequence[str]) -> Iterator[np.ndarray]:
        if not all(name in self.numeric_columns for name in columns):
            return map(to_matrix, self.iter_batches(columns))
        blocks = self._iter_blocks(columns, compute_batch_row_count(len(columns)))
        return (to_dense_matrix(matrix) for matrix, _ in blocks)

    def iter_stored_matrices(self, columns: Sequence[str]) -> Iterator[np.ndarray | sparse.csr_array]:
        if not all(name in self.numeric_columns for name in columns):
            return self.iter_matrices(columns)
        blocks = self._iter_blocks(columns, compute_batch_row_count(len(columns)))
        return (to_sparse_matrix(matrix) if sparse.issparse(matrix) else matrix for matrix, _ in blocks)

    def _iter_blocks(self, columns: Sequence[str], max_row_count: int) -> Iterator[tuple[Any, Any]]:
        """Yield the numbers and the text of each batch. Dense numbers are a copy."""
        column_indices = np.array([self.numeric_columns[name][0] for name in columns], np.int64)
        for load_block in self.loaders:
            numbers, text = load_block()
            is_whole = sparse.issparse(numbers) and np.array_equal(column_indices, np.arange(numbers.shape[1]))
            for rows in split_range(numbers.shape[0], max_row_count):
                batch = numbers if numbers.shape[0] <= max_row_count else numbers[rows]
                yield batch if is_whole else batch[:, column_indices], text and text[rows]


def split_into_blocks(row_count: int, column_count: int) -> list[slice]:
    """Return the rows of each block of a matrix."""
    check_column_count(column_count)
    return split_range(row_count, compute_batch_row_count(column_count))


def group_blocks(row_counts: Sequence[int], column_count: int) -> list[slice]:
    """Partition consecutive blocks or Parquet row groups, with `row_counts` rows each, into shards."""
    groups, start, shard_row_count = [], 0, 0
    for stop, row_count in enumerate(row_counts, start=1):
        shard_row_count += row_count
        if shard_row_count >= compute_shard_row_count(column_count) or stop == len(row_counts):
            groups.append(slice(start, stop))
            start, shard_row_count = stop, 0
    return groups


@dataclass(frozen=True)
class BlockedMatrix:
    """A matrix with samples in rows, and one loader for each block of `split_into_blocks`."""

    shape: tuple[int, int]
    dtype: np.dtype
    loaders: Sequence[BlockLoader]
    holds_rows: bool = True

    def to_dataset(self, names: Sequence[str | None], fingerprint: str) -> Dataset:
        """Label the columns with `names`, omitting those whose name is None."""
        if len(names) != self.shape[1]:
            raise InputError(f"The matrix has {self.shape[1]:,} genes but {len(names):,} gene names. Export it again.")
        if self.dtype.kind not in "biuf":
            raise InputError(f"The matrix has the non-numeric type {self.dtype}. Store it as numbers.")
        data_type = pa.from_numpy_dtype(np.uint8 if self.dtype.kind == "b" else self.dtype.newbyteorder("="))
        data_type = pa.float32() if data_type == pa.float16() else data_type
        columns = {name: (index, data_type) for index, name in enumerate(names) if name is not None}
        row_counts = [rows.stop - rows.start for rows in split_into_blocks(*self.shape)]
        groups = group_blocks(row_counts, len(columns))
        schema = pa.schema([(name, data_type) for name in columns])
        shards = [MatrixShard(self.loaders[group], columns, self.holds_rows) for group in groups]
        return Dataset(schema, shards, [sum(row_counts[group]) for group in groups], fingerprint)


def reblock_matrix(
    parts: Iterable[Any], combine: Callable[[list[Any]], Any], shape: tuple[int, int], dtype: np.dtype
) -> BlockedMatrix:
    """Split the matrix `combine(parts)` into row blocks, through a spill file. Each part spans all rows."""
    spill_file, block_rows = SpillFile(), split_into_blocks(*shape)
    tiles_by_block: list[list[SpilledValue]] = [[] for _ in block_rows]
    for part in parts:
        part = sparse.csr_array(part) if sparse.issparse(part) else downcast_to_float32(part)
        for tiles, rows in zip(tiles_by_block, block_rows, strict=True):
            tiles.append(spill_file.store(part[rows]))
    return BlockedMatrix(shape, dtype, [partial(_load_tiles, tiles, combine) for tiles in tiles_by_block])


def concatenate_columns(parts: list[Any]) -> Any:
    return sparse.hstack(parts, format="csr") if sparse.issparse(parts[0]) else np.hstack(parts)


def sum_sparse_parts(parts: list[Any]) -> Any:
    return sum((part for part in parts[1:] if part.nnz), parts[0])


def _load_tiles(tiles: Sequence[SpilledValue], combine: Callable[[list[Any]], Any]) -> MatrixBlock:
    return MatrixBlock(combine([tile.load() for tile in tiles]))


def _to_arrow_array(values: np.ndarray, data_type: pa.DataType) -> pa.Array:
    array = pa.array(values, from_pandas=True)
    return array if array.type == data_type else array.cast(data_type, safe=False)
