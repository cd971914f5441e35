"""Compressed sparse matrices in a form that kernels can read."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from bnscale._utils.arrays import FloatArray, UInt64Array


class SparseArrays(NamedTuple):
    """The arrays of a CSR or CSC matrix. Unsigned indices need no wraparound check."""

    offsets: UInt64Array
    indices: np.ndarray  # uint32
    values: FloatArray


def get_sparse_arrays(matrix: sparse.csr_array | sparse.csc_array) -> SparseArrays:
    """Return the arrays of `matrix`, as views where their types allow that."""
    indices = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return SparseArrays(matrix.indptr.astype(np.uint64), indices, matrix.data.astype(np.float64, copy=False))
