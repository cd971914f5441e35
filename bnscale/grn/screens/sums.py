"""The one pass over all rows of a screen: weighted sums of each gene for each term of the design."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bnscale._utils.arrays import FloatArray, Int32Array, IntArray
from bnscale._utils.jit import kernel
from bnscale.exceptions import InputError
from bnscale.grn.screens.scaling import RowScaler
from bnscale.io.dataset import Shard
from bnscale.io.numeric import iter_sparse_matrices

MERGED_ENTRIES = 1 << 22  # so that each term has several rows while its sums are in the CPU cache

CsrArrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # indptr, indices and data


class ScaledBlock(NamedTuple):
    design: sparse.csr_array
    values: sparse.csr_array
    factors: FloatArray  # multiply the rows of `values`
    weights: FloatArray
    fill_values: FloatArray


class ScreenSums(NamedTuple):
    """With the design X, the row weights W and the scaled values Y."""

    moments: FloatArray  # shape (terms, genes, 2): XᵀWY and XᵀWY², interleaved for memory locality
    design_gram: sparse.csr_array  # XᵀWX
    row_counts: FloatArray  # for each term, of the rows with a positive weight
    nonzero_counts: IntArray  # for each gene
    missing_counts: IntArray


@dataclass(frozen=True)
class ScreenStatistic:
    """The `Statistic` of `ScreenSums`."""

    term_count: int
    gene_count: int

    def chunk(self, batches: Iterable[ScaledBlock]) -> ScreenSums:
        moments, gram = np.zeros((self.term_count, self.gene_count, 2)), sparse.csr_array((self.term_count,) * 2)
        row_counts, counts = np.zeros(self.term_count), np.zeros((2, self.gene_count), np.int64)
        for design, values, factors, weights, fill_values in _merge_blocks(batches):
            arrays = get_csr_arrays(design.T.tocsr()), get_csr_arrays(values)
            _accumulate_moments(*arrays, factors, weights, fill_values, moments, counts)
            gram += design.T @ (sparse.diags_array(weights) @ design)
            row_counts += design.T @ (weights > 0)
        if not np.isfinite(moments[0]).all():
            raise InputError("The data has infinite values. Replace them with finite or missing values.")
        return ScreenSums(moments, gram, row_counts, counts[0], counts[1])

    def combine(self, first: ScreenSums, second: ScreenSums) -> ScreenSums:
        return ScreenSums._make(left + right for left, right in zip(first, second, strict=True))

    def finalize(self, state: ScreenSums) -> ScreenSums:
        return state

    def estimate_memory(self) -> int:
        return 16 * self.term_count * self.gene_count


def read_scaled_blocks(
    scaler: RowScaler, columns: Sequence[str], design: sparse.csr_array, *shards: Shard
) -> Iterator[ScaledBlock]:
    """Yield the `columns` of `shards` as `scaler` scales them, each block with its rows of `design`."""
    start = 0
    for shard in shards:
        for block in iter_sparse_matrices(shard, columns):
            # Summing duplicates sorts the indices, which takes longer than the rest of the pass.
            if _has_duplicates(get_csr_arrays(block), np.full(block.shape[1], -1, np.int32)):
                block = block.tocoo().tocsr()
            rows = slice(start, start := start + block.shape[0])
            yield ScaledBlock(design[rows], *scaler.scale_rows(block), scaler.fill_values)


def sum_replicate_means(sums: ScreenSums, design: sparse.csr_array) -> ScreenSums:
    """Convert `sums` by replicate to sums by term, with each replicate's mean as one row of `design`."""
    sizes = sums.design_gram.diagonal()[1:]
    means = sparse.csr_array(sums.moments[1:, :, 0] / np.maximum(sizes, 1e-9)[:, None])
    weights = 2 * sizes / (sizes + sizes.mean())  # between the optima for sampling noise and for replicate noise
    block = ScaledBlock(design, means, np.ones(len(sizes)), weights, np.zeros(means.shape[1]))
    return ScreenStatistic(design.shape[1], means.shape[1]).chunk([block])


def _merge_blocks(blocks: Iterable[ScaledBlock]) -> Iterator[ScaledBlock]:
    """Concatenate consecutive `blocks` until they have `MERGED_ENTRIES` stored values."""
    iterator = iter(blocks)
    for first in iterator:
        group, entry_count = [first], first.values.nnz
        while entry_count < MERGED_ENTRIES and (block := next(iterator, None)):
            group.append(block)
            entry_count += block.values.nnz
        designs, values, factors, weights, _ = zip(*group, strict=True)
        matrices = sparse.vstack(designs, format="csr"), sparse.vstack(values, format="csr")
        yield ScaledBlock(*matrices, np.concatenate(factors), np.concatenate(weights), first.fill_values)


def get_csr_arrays(matrix: sparse.csr_array) -> CsrArrays:
    """Return the arrays of `matrix` for a kernel. Unsigned indices spare Numba the check for negative ones."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False).view(np.uint32), matrix.data


@kernel
def _has_duplicates(matrix: CsrArrays, last_rows: Int32Array) -> bool:
    """Return whether a row of `matrix` stores a column twice. `last_rows` is scratch space, filled with -1."""
    for row in range(len(matrix[0]) - 1):
        for column in matrix[1][matrix[0][row] : matrix[0][row + 1]]:
            if last_rows[column] == row:
                return True
            last_rows[column] = row
    return False


@kernel
def _accumulate_moments(
    terms: CsrArrays, values: CsrArrays, factors: FloatArray, weights: FloatArray, fill_values: FloatArray,
    moments: FloatArray, counts: IntArray,
) -> None:  # fmt: skip
    """Add `values` to the nonzero and missing `counts`, and to `moments` by the transposed design `terms`."""
    for index in range(len(values[2])):
        counts[int(np.isnan(values[2][index])), values[1][index]] += values[2][index] != 0
    for term in range(len(moments)):
        term_moments = moments[term]
        for entry in range(terms[0][term], terms[0][term + 1]):
            row = terms[1][entry]
            genes = values[1][values[0][row] : values[0][row + 1]]
            stored = values[2][values[0][row] : values[0][row + 1]]
            weight, factor = weights[row] * terms[2][entry], factors[row]
            for index in range(len(genes)):
                gene = genes[index]
                value = fill_values[gene] if np.isnan(stored[index]) else stored[index] * factor
                term_moments[gene, 0] += weight * value
                term_moments[gene, 1] += weight * value * value
