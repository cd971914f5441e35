"""The batch of rows that transforms modify, and cache-friendly arithmetic on matrices in which NaN is missing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from bnscale._utils.arrays import FloatArray, Int32Array, IntArray
from bnscale.stats.factored import FactoredMatrix
from bnscale.stats.gram import compute_moments

_CELLS_IN_CACHE = 1 << 17


# Takes the values of all columns, one column after the other; each column's offset, then the end; and each value's row,
# or None if every column has all rows.
ColumnFunction = Callable[[FloatArray, IntArray, Int32Array | None], None]


@dataclass
class RowBatch:
    """Rows that are either dense or `factored`. A transform that uses only the methods here supports both."""

    values: FloatArray  # shape (rows, columns), column-major; without columns while `factored`
    row_indices: IntArray  # in the whole table
    covariates: FloatArray | None = None  # shape (rows, covariate encoders)
    log_depths: FloatArray | None = None
    factored: FactoredMatrix | None = None  # never has missing values

    @classmethod
    def from_sparse(cls, matrix: sparse.csr_array, row_indices: IntArray) -> "RowBatch":
        """Copy `matrix`, whose values are finite, into a factored batch."""
        return cls(np.empty((len(row_indices), 0)), row_indices, factored=FactoredMatrix.from_sparse(matrix))

    def get_matrix(self) -> FloatArray | FactoredMatrix:
        return self.values if self.factored is None else self.factored

    def get_stored_values(self) -> FloatArray | sparse.csc_array:
        """Return the values as a dense or a sparse array, before any transform has shifted the zeros."""
        if self.factored is not None and len(self.factored.right):
            self.densify()
        return self.values if self.factored is None else self.factored.entries

    def get_columns(self) -> tuple[FloatArray, IntArray, Int32Array | None]:
        """Return views of the stored values, as the arguments of a `ColumnFunction`."""
        if not isinstance(stored := self.get_stored_values(), np.ndarray):
            return stored.data, stored.indptr.astype(np.int64), stored.indices
        self.values = np.asfortranarray(stored)
        return self.values.ravel("F"), len(stored) * np.arange(stored.shape[1] + 1), None

    def densify(self) -> None:
        if self.factored is not None:
            assert not self.factored.noise_variances.any()
            self.values, self.factored = np.asfortranarray(self.factored.to_dense()), None

    def map_columns(self, function: ColumnFunction) -> None:
        """Let `function` replace each value in place by a function of that value and its column."""
        values, offsets, rows = self.get_columns()
        function(values, offsets, rows)
        if rows is not None:
            function(zeros := np.zeros(len(offsets) - 1), np.arange(len(offsets)), np.zeros(len(zeros), rows.dtype))
            if zeros.any():
                values -= np.repeat(zeros, np.diff(offsets))
                self.subtract_from_columns(-zeros)

    def select_leading_columns(self, count: int) -> None:
        self.values = self.values[:, :count]
        if self.factored is not None and count < self.factored.entries.shape[1]:
            self.factored = self.factored.select_columns(slice(count))

    def clear_columns(self, columns: IntArray) -> None:
        """Set the observed values of `columns` to 0."""
        if self.factored is None:
            self.values[:, columns] *= 0.0
        elif len(columns):
            self.factored.clear_columns(columns)

    def scale_rows(self, factors: FloatArray) -> None:
        if self.factored is None:
            self.values *= factors[:, None]
        else:
            self.factored.scale_rows(factors)

    def scale_exponentially(self, row_logs: FloatArray, exponents: FloatArray, max_row_log: float) -> None:
        """Multiply each cell by exp(`row_logs` · `exponents`). `max_row_log` bounds the |row logs| of every batch."""
        if self.factored is None:
            for columns in iter_column_slices(self.values):
                self.values[:, columns] *= np.exp(np.outer(exponents[columns].astype("f4"), row_logs.astype("f4"))).T
        else:
            self.factored.scale_exponentially(row_logs, exponents, max_row_log)

    def subtract_from_columns(self, amounts: FloatArray) -> None:
        if self.factored is None:
            self.values -= amounts
        else:
            self.subtract_product(np.ones((len(self.values), 1)), amounts[None])

    def subtract_product(self, left: FloatArray, right: FloatArray) -> None:
        """Subtract `left` @ `right`, where `right` is the same for every batch."""
        if self.factored is None:
            for columns in iter_column_slices(self.values):
                self.values[:, columns] -= (right[:, columns].T @ left.T).T
        else:
            self.factored.add_product(-left, right)


class Transform(Protocol):
    def apply(self, batch: RowBatch) -> None:
        """Modify `batch` in place. The result for a row depends only on that row and its index."""


def compute_mean_std(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each column's mean and population standard deviation over its observed values, or 0 if it has none."""
    moments = compute_moments(values)
    return moments.means, np.sqrt(moments.squares / np.maximum(moments.counts, 1))


def fill_missing(values: FloatArray) -> FloatArray:
    """Return `values` with 0 for NaN. Copies only if a value is missing."""
    is_missing = np.isnan(values)
    return np.where(is_missing, 0.0, values) if is_missing.any() else values


def invert_positive(values: FloatArray) -> FloatArray:
    """Return 1 / `values` where they are positive, and 0 elsewhere."""
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 0)


def iter_column_slices(values: FloatArray) -> Iterator[slice]:
    """Yield column slices of `values` that are narrow enough for their temporaries to fit in the CPU cache."""
    step = max(_CELLS_IN_CACHE // len(values), 16)
    return (slice(start, start + step) for start in range(0, values.shape[1], step))
