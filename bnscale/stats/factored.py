"""Matrices that are a sparse part plus a low-rank part plus noise, as preprocessed sparse counts are.

Their Gram matrix needs a fraction density² of the dense multiplications. The noise is never drawn: it contributes its
expectation, which is its variance on the diagonal.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale._utils.jit import kernel
from bnscale._utils.sparse import SparseArrays, get_sparse_arrays
from bnscale.stats.gram import ColumnMoments, GramColumnSlice, GramMatrix

_MAX_INTERPOLATION_ERROR = 1e-4
_ROWS_PER_TILE = 256  # of a matrix that is transposed


@dataclass
class FactoredMatrix:
    """`entries` + `left` @ `right` + noise. Batches that went through the same transforms have the same `right`."""

    entries: sparse.csc_array  # float64, without duplicates
    left: FloatArray
    right: FloatArray
    noise_variances: FloatArray  # by column

    @classmethod
    def from_sparse(cls, matrix: sparse.sparray) -> "FactoredMatrix":
        """Copy the CSR `matrix`."""
        entries, (row_count, column_count) = matrix.tocsc(), matrix.shape
        entries.data = entries.data.astype(np.float64, copy=False)
        entries.sum_duplicates()
        return cls(entries, np.empty((row_count, 0)), np.empty((0, column_count)), np.zeros(column_count))

    def __len__(self) -> int:
        return len(self.left)

    def __matmul__(self, other: FloatArray) -> FloatArray:
        return self.entries @ other + self.left @ (self.right @ other)

    def to_dense(self) -> FloatArray:
        """Return the matrix as a column-major array, without the noise."""
        return self.entries.toarray(order="F") + (self.right.T @ self.left.T).T

    def select_columns(self, columns: IntArray | slice) -> "FactoredMatrix":
        return FactoredMatrix(
            self.entries[:, columns], self.left, self.right[:, columns], self.noise_variances[columns]
        )

    def prepend_columns(self, values: FloatArray) -> "FactoredMatrix":
        """Return the matrix whose first columns are the dense `values`."""
        count = values.shape[1]
        entries = sparse.hstack([sparse.csc_array(values.shape), self.entries], format="csc")
        right = np.vstack([np.eye(count, entries.shape[1]), np.pad(self.right, [(0, 0), (count, 0)])])
        return FactoredMatrix(entries, np.hstack([values, self.left]), right, np.pad(self.noise_variances, (count, 0)))

    def add_product(self, left: FloatArray, right: FloatArray) -> None:
        self.left, self.right = np.hstack([self.left, left]), np.vstack([self.right, right])

    def scale_rows(self, factors: FloatArray) -> None:
        self.entries.data *= factors[self.entries.indices]
        self.left = self.left * factors[:, None]

    def clear_columns(self, columns: IntArray) -> None:
        factors = np.ones(len(self.noise_variances))
        factors[columns] = 0.0
        self.entries.data *= np.repeat(factors, np.diff(self.entries.indptr))
        self.right, self.noise_variances = self.right * factors, self.noise_variances * factors

    def scale_exponentially(self, row_logs: FloatArray, exponents: FloatArray, max_row_log: float) -> None:
        """Multiply each cell by exp(`row_logs` · `exponents`), where no |row log| exceeds `max_row_log`.

        For the low-rank part the factor is interpolated between Chebyshev nodes in the exponent, which multiplies the
        rank by their number.
        """
        logs = row_logs.astype(np.float32)[self.entries.indices]
        logs *= np.repeat(exponents.astype(np.float32), np.diff(self.entries.indptr))
        self.entries.data *= np.exp(logs, out=logs)
        center, radius, count = (exponents.max() + exponents.min()) / 2, max(np.ptp(exponents) / 2, 1e-6), 2
        while 2 * (radius * max_row_log / 2) ** count / math.factorial(count) > _MAX_INTERPOLATION_ERROR:
            count += 1
        nodes = center + radius * np.cos(np.pi * (np.arange(count) + 0.5) / count)
        self.left = np.hstack([self.left * np.exp(node * row_logs)[:, None] for node in nodes])
        self.right = np.vstack([self.right * weights for weights in _compute_lagrange_weights(nodes, exponents)])


def _compute_lagrange_weights(nodes: FloatArray, points: FloatArray) -> list[FloatArray]:
    others = (np.delete(nodes, index)[:, None] for index in range(len(nodes)))
    return [np.prod((points - rest) / (node - rest), axis=0) for node, rest in zip(nodes, others, strict=True)]


class FactoredGramAccumulator:
    """The sums over `first` and later batches with the same `right`. Only `to_gram` expands the low-rank part."""

    def __init__(self, first: FactoredMatrix, column_slice: GramColumnSlice) -> None:
        self._column_slice, self._noise_variances = column_slice, first.noise_variances
        self._right = np.pad(first.right, [(1, 0), (0, 0)])  # a first column of ones on the left gives the sums
        rank, column_count = self._right.shape
        self._sparse_products = np.zeros((column_slice.stop - column_slice.start, len(column_slice.regressors)))
        self._mixed_products, self._left_products = np.zeros((column_count, rank)), np.zeros((rank, rank))
        self._sparse_squares = np.zeros(column_count)
        self.add(first)

    def add(self, matrix: FactoredMatrix) -> None:
        """Add the rows of `matrix`."""
        left, entries = np.column_stack([np.ones(len(matrix)), matrix.left]), matrix.entries
        self._left_products += left.T @ left
        regressors = entries[:, self._column_slice.regressors].tocsr()
        sums = self._sparse_products, self._mixed_products, self._sparse_squares
        arrays = get_sparse_arrays(entries), get_sparse_arrays(regressors), np.ascontiguousarray(left)
        _add_products(*arrays, self._column_slice.start, *sums)

    def to_gram(self) -> GramMatrix:
        """Return the centered Gram matrix of the rows that were added."""
        (regressors, start, stop), right, mixed = self._column_slice, self._right, self._mixed_products.T
        left_products, row_count = mixed + self._left_products @ right, round(self._left_products[0, 0])
        sums, noise_squares = left_products[0], row_count * self._noise_variances
        # With Z = S + L R, ZᵀZ = SᵀS + SᵀL R + Rᵀ LᵀZ. The last row of each factor subtracts the means.
        first, second = np.vstack([mixed, right, -sums / row_count]), np.vstack([right, left_products, sums])
        scatter = first[:, regressors].T @ second[:, start:stop]
        for offset in range(0, stop - start, _ROWS_PER_TILE):
            scatter[:, offset : offset + _ROWS_PER_TILE] += self._sparse_products[offset : offset + _ROWS_PER_TILE].T
        rows = np.flatnonzero((start <= regressors) & (regressors < stop))
        scatter[rows, regressors[rows] - start] += noise_squares[regressors[rows]]
        squares = np.maximum(self._sparse_squares + np.einsum("ij,ij->j", first, second), 0.0) + noise_squares
        moments = ColumnMoments(np.full(len(sums), row_count), np.zeros_like(sums), sums / row_count, squares)
        return GramMatrix(row_count, moments, self._column_slice, scatter)


@kernel
def _add_products(
    columns: SparseArrays, regressor_rows: SparseArrays, left: FloatArray, start: int, sparse_products: FloatArray,
    mixed_products: FloatArray, squares: FloatArray,
) -> None:  # fmt: skip
    """Add, for each of the CSC `columns`, its products with itself, with `left`, and with the CSR `regressor_rows`."""
    (column_offsets, rows, values), (row_offsets, regressors, weights) = columns, regressor_rows
    for column in range(len(squares)):
        mixed, first, end = mixed_products[column], column_offsets[column], column_offsets[column + 1]
        for entry in range(first, end):
            value, factors = values[entry], left[rows[entry]]
            squares[column] += value * value
            for index in range(len(mixed)):
                mixed[index] += value * factors[index]
        if 0 <= column - start < len(sparse_products):
            products = sparse_products[column - start]
            for entry in range(first, end):
                value = values[entry]
                for other in range(row_offsets[rows[entry]], row_offsets[rows[entry] + 1]):
                    products[regressors[other]] += value * weights[other]
