"""Reading a shard's numeric columns as NumPy matrices."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from scipy import sparse

from bnscale._utils.arrays import FloatArray
from bnscale.exceptions import InputError, format_name_list
from bnscale.io.dataset import Shard

_TENSOR_TYPES = {pa.float32(), pa.float64(), pa.int8(), pa.int16(), pa.int32(), pa.int64()}


def iter_numeric_batches(shard: Shard, columns: Sequence[str]) -> Iterator[FloatArray]:
    """Yield the `columns` of `shard` as new float64 arrays of shape (rows, columns), with NaN for missing values."""
    return (to_finite_values(matrix, columns) for matrix in iter_matrices(shard, columns) if len(matrix))


def to_finite_values(matrix: np.ndarray, columns: Sequence[str]) -> FloatArray:
    """Convert `matrix` to column-major float64. Raise InputError, naming its `columns`, if a value is infinite."""
    if (has_infinity := np.isinf(matrix).any(axis=0)).any():
        raise InputError(
            f"Infinite values in {format_name_list(np.array(columns)[has_infinity].tolist())}. Replace them with "
            "finite or missing values; if they result from a logarithm, add a pseudocount first."
        )
    # Every format gets the same memory order, because the order of summation affects rounding.
    return np.require(matrix, np.float64, ["F_CONTIGUOUS", "WRITEABLE"])


def iter_matrices(shard: Shard, columns: Sequence[str]) -> Iterator[np.ndarray]:
    """Yield the `columns` of `shard` as new arrays of shape (rows, columns), of any numeric dtype.

    Building and unpacking thousands of Arrow columns is slow, so a shard that stores a matrix can provide it directly
    through an `iter_matrices(columns)` method.
    """
    method = getattr(shard, "iter_matrices", None)
    return method(columns) if method else map(to_matrix, shard.iter_batches(columns))


def to_native_byte_order(values: np.ndarray) -> np.ndarray:
    """Return `values` in the machine's byte order, the only one that Arrow, SciPy and Numba support."""
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def iter_stored_matrices(shard: Shard, columns: Sequence[str]) -> Iterator[np.ndarray | sparse.csr_array]:
    """Like `iter_matrices`, but yield what `shard` stores sparsely as CSR arrays, which the caller must not modify.

    Such a shard has an `iter_stored_matrices(columns)` method.
    """
    method = getattr(shard, "iter_stored_matrices", None)
    return method(columns) if method else iter_matrices(shard, columns)


def iter_sparse_matrices(shard: Shard, columns: Sequence[str]) -> Iterator[sparse.csr_array]:
    """Yield the numeric variables `columns` of `shard` as CSR arrays, which the caller must not modify."""
    return map(to_sparse_matrix, iter_stored_matrices(shard, columns))


def to_dense_matrix(matrix: np.ndarray | sparse.sparray) -> np.ndarray:
    """Convert a sparse `matrix` to a column-major array. A dense one is returned as it is."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray(order="F")


def to_sparse_matrix(matrix: np.ndarray | sparse.sparray) -> sparse.csr_array:
    """Convert the dense or sparse `matrix` to a CSR array of float32 or float64 values."""
    return sparse.csr_array(matrix.astype(np.promote_types(matrix.dtype, np.float32), copy=False))


def to_matrix(batch: pa.RecordBatch) -> np.ndarray:
    """Convert `batch` to a column-major array, with NaN for nulls."""
    if not _TENSOR_TYPES.issuperset(batch.schema.types):
        columns = [column.cast(pa.float64(), safe=False) for column in batch.columns]
        batch = pa.record_batch(columns, names=batch.schema.names)
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False))
