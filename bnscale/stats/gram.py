"""Centered Gram matrices, accumulated batch by batch and merged pairwise (Chan, Golub and LeVeque 1983)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray

_ROWS_PER_ROUNDED_SUM = 128
_CELLS_IN_CACHE = 1 << 15


@dataclass(frozen=True)
class ColumnMoments:
    """Each column's count, mean and sum of squared deviations, over its observed values."""

    counts: IntArray
    # mean = origin + offset, where the origin is an observed value: one float would lose the decimals of 1e9 + x.
    origins: FloatArray
    offsets: FloatArray
    squares: FloatArray

    @property
    def means(self) -> FloatArray:
        return self.origins + self.offsets

    @property
    def deviations(self) -> FloatArray:
        return np.sqrt(self.squares / np.maximum(self.counts - 1, 1))

    def compute_shift(self, other: "ColumnMoments") -> FloatArray:
        """Return the means of `other` minus these means."""
        return (other.origins - self.origins) + (other.offsets - self.offsets)

    def center(self, values: FloatArray) -> FloatArray:
        """Subtract the means from `values` in place, and set missing values to 0."""
        values -= self.origins
        values -= self.offsets
        np.copyto(values, 0.0, where=np.isnan(values))
        return values


class GramColumnSlice(NamedTuple):
    """The submatrix that is computed: rows `regressors`, columns `start` to `stop`."""

    regressors: IntArray
    start: int
    stop: int


class GramMatrix(NamedTuple):
    row_count: int
    moments: ColumnMoments  # of all columns
    column_slice: GramColumnSlice
    scatter: FloatArray  # centered cross-products, shape (regressors, stop - start)

    def to_uncentered(self) -> FloatArray:
        """Return Σ z zᵀ for z = (1, columns), restricted to the constant and the slice's rows and columns."""
        (regressors, start, stop), means = self.column_slice, self.moments.means
        products = self.row_count * np.outer(np.r_[1.0, means[regressors]], np.r_[1.0, means[start:stop]])
        products[1:, 1:] += self.scatter
        return products


def make_full_slice(column_count: int) -> GramColumnSlice:
    """Return the slice that covers the whole Gram matrix of `column_count` columns."""
    return GramColumnSlice(np.arange(column_count), 0, column_count)


def compute_moments(values: FloatArray) -> ColumnMoments:
    """Return the moments of the columns of `values`, in which NaN is missing."""
    return _subtract_origins(values.copy(order="K"))


def merge_moments(first: ColumnMoments, second: ColumnMoments) -> ColumnMoments:
    """Return the moments of the rows of `first` and `second` together."""
    counts = first.counts + second.counts
    second_fraction, shift = second.counts / np.maximum(counts, 1), first.compute_shift(second)
    origins = np.where(first.counts > 0, first.origins, second.origins)
    offsets = np.where(first.counts > 0, first.offsets + second_fraction * shift, second.offsets)
    squares = first.squares + second.squares + first.counts * second_fraction * shift**2
    return ColumnMoments(counts, origins, offsets, squares)


def compute_gram(values: FloatArray, column_slice: GramColumnSlice | None = None) -> GramMatrix:
    """Return the `column_slice` (default: all) of the Gram matrix of `values`, and center `values` in place.

    A missing value invalidates its column's cross-products, but not its moments.
    """
    column_slice, moments = column_slice or make_full_slice(values.shape[1]), _subtract_origins(values)
    values -= moments.offsets
    return GramMatrix(len(values), moments, column_slice, _multiply_columns(values, column_slice))


def compute_rounded_gram(values: FloatArray, column_slice: GramColumnSlice) -> GramMatrix:
    """Like `compute_gram` at twice the speed, with correlations accurate to about 1e-6. `values` is not modified.

    `values` must be roughly centered, complete, and within the range of float32 when squared.
    """
    means, centered = values.mean(axis=0), np.empty(values.shape, np.float32)
    np.subtract(values, means, out=centered, casting="same_kind")
    # Sums over short blocks keep the diagonal at least as accurate as the products.
    blocks = np.split(centered, range(_ROWS_PER_ROUNDED_SUM, len(values), _ROWS_PER_ROUNDED_SUM))
    squares = np.array([np.einsum("ij,ij->j", block, block) for block in blocks], np.float64).sum(axis=0)
    moments = ColumnMoments(np.full(len(means), len(values)), np.zeros_like(means), means, squares)
    return GramMatrix(len(values), moments, column_slice, _multiply_columns(centered, column_slice).astype(np.float64))


def accumulate_gram(gram: GramMatrix, values: FloatArray, scratch: FloatArray | None = None) -> GramMatrix:
    """Add the rows `values` to `gram`. Overwrites `values`, `gram.scatter`, and `scratch` of the same shape."""
    moments, row_count = _subtract_origins(values), gram.row_count + len(values)
    # Centered rows sum to 0, so shifting all of them adds exactly the between-means term.
    values -= moments.offsets - gram.moments.compute_shift(moments) * np.sqrt(gram.row_count / row_count)
    np.add(gram.scatter, _multiply_columns(values, gram.column_slice, scratch), out=gram.scatter)
    return gram._replace(row_count=row_count, moments=merge_moments(gram.moments, moments))


def merge_grams(grams: Sequence[GramMatrix], out: FloatArray | None = None) -> GramMatrix:
    """Return the Gram matrix of the rows of all `grams`, with its scatter in `out` or in a new array."""
    moments = reduce(merge_moments, (gram.moments for gram in grams))
    shifts = np.array([moments.compute_shift(gram.moments) * np.sqrt(gram.row_count) for gram in grams])
    (regressors, start, stop), scatter = grams[0].column_slice, np.empty_like(grams[0].scatter) if out is None else out
    step = max(_CELLS_IN_CACHE // max(stop - start, 1), 1)
    for rows in (slice(first, first + step) for first in range(0, len(regressors), step)):
        part = scatter[rows]
        part[:] = grams[0].scatter[rows]
        for gram in grams[1:]:
            part += gram.scatter[rows]
        if len(grams) > 1:
            part += shifts[:, regressors[rows]].T @ shifts[:, start:stop]
    return GramMatrix(sum(gram.row_count for gram in grams), moments, grams[0].column_slice, scatter)


def select_slice(gram: GramMatrix, column_slice: GramColumnSlice) -> GramMatrix:
    """Return the `column_slice` of the unsliced `gram`. Unless that is all of it, the scatter is a copy."""
    scatter = np.ascontiguousarray(gram.scatter[:, column_slice.start : column_slice.stop])
    return gram._replace(column_slice=column_slice, scatter=scatter)


def concatenate_slices(slices: Sequence[Sequence[GramMatrix]]) -> GramMatrix:
    """Merge the row blocks of each of the adjacent column `slices` into one new Gram matrix."""
    full_slice = slices[-1][0].column_slice._replace(start=0)
    scatter = np.empty((len(full_slice.regressors), full_slice.stop))
    for blocks in slices:
        merged = merge_grams(blocks, scatter[:, blocks[0].column_slice.start : blocks[0].column_slice.stop])
    return merged._replace(column_slice=full_slice, scatter=scatter)


def _subtract_origins(values: FloatArray) -> ColumnMoments:
    """Compute the moments, leaving each value minus its column's origin, and 0 for missing values."""
    counts, origins = np.full(values.shape[1], len(values)), values[0].copy()
    for column in np.flatnonzero(np.isnan(origins)):
        origins[column] = np.nan_to_num(values[np.isnan(values[:, column]).argmin(), column])
    values -= origins
    if np.isnan(sums := values.sum(axis=0)).any():
        counts -= (is_missing := np.isnan(values)).sum(axis=0)
        np.copyto(values, 0.0, where=is_missing)
        sums = values.sum(axis=0)
    offsets = sums / np.maximum(counts, 1)
    squares = np.einsum("ij,ij->j", values, values) - counts * offsets**2
    return ColumnMoments(counts, origins, offsets, np.maximum(squares, 0.0))


def _multiply_columns(values: np.ndarray, column_slice: GramColumnSlice, out: FloatArray | None = None) -> FloatArray:
    # Multiplying an array by its own transpose lets NumPy call syrk, at half the cost.
    regressors = values if len(column_slice.regressors) == values.shape[1] else values[:, column_slice.regressors]
    return np.matmul(regressors.T, values[:, column_slice.start : column_slice.stop], out=out)
