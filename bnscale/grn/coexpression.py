"""Each gene's most correlated genes, and what they show about whether a regulator's RNA measures its activity."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse
from scipy.special import chdtri

from bnscale._utils.arrays import BoolArray, Float32Array, FloatArray, Int32Array, IntArray
from bnscale._utils.jit import inline, kernel

NEIGHBOR_COUNT = 100
CELLS_PER_BATCH = 1 << 22
_TILE_SIZE = 2048
_FALSE_NEIGHBOR_RATE = 0.01  # the probability that an independent gene has a significant neighbor
_ODDS_RATIO_RANGE = (1.0, 1.5)  # over which the weight of the regressions rises from 0 to 1
_EXPLAINED_RANGE = (0.7, 0.85)  # likewise
_PSEUDOCOUNT = 3.0
_MAX_TESTED_PAIRS, _TESTED_REGULATORS = 500, 4


@dataclass(frozen=True)
class Neighbors:
    weights: (
        sparse.csr_array
    )  # gene × gene, over each gene and its neighbors; a row is proportional to r² and sums to 1
    nearest: IntArray  # each gene's most correlated other gene, or -1 if that correlation is not significant


def compute_profiles(rows: Float32Array, is_continuous: BoolArray) -> Float32Array:
    """Return unit columns whose products are the correlations in `rows`, with zeros where not `is_continuous`."""
    profiles = np.zeros((len(rows), len(is_continuous)), np.float32)
    profiles[:, slice(None) if is_continuous.all() else is_continuous] = rows
    profiles -= profiles.sum(axis=0, dtype=np.float64) / max(len(rows), 1)
    profiles /= np.maximum(np.sqrt(np.einsum("ij,ij->j", profiles, profiles)), 1e-30)
    return profiles


def find_neighbors(profiles: Float32Array) -> Neighbors:
    """Return the neighbors of each column of `profiles`, in memory that is linear in the number of columns."""
    row_count, gene_count = profiles.shape
    min_r_squared = -np.expm1(-chdtri(1, _FALSE_NEIGHBOR_RATE / gene_count) / max(row_count - 2, 1))
    size = min(NEIGHBOR_COUNT, gene_count - 1)
    heap_size = max(size, 1)  # `nearest` is needed even without neighbors
    r_squared = np.zeros((gene_count, heap_size), np.float32)
    genes = np.repeat(np.arange(gene_count, dtype=np.int32)[:, None], heap_size, axis=1)
    thresholds = np.zeros(gene_count, np.float32)
    tiles = [slice(start, start + _TILE_SIZE) for start in range(0, gene_count, _TILE_SIZE)]
    for rows, columns in combinations_with_replacement(tiles, 2):
        correlations = profiles[:, rows].T @ profiles[:, columns]
        _offer_pairs(correlations, rows.start, columns.start, thresholds, r_squared, genes)
    indices, strongest = np.arange(gene_count), r_squared.argmax(axis=1)
    nearest = np.where(r_squared[indices, strongest] > min_r_squared, genes[indices, strongest], -1).astype(np.int64)
    weights = np.column_stack([np.ones(gene_count, np.float32), r_squared[:, :size]])
    weights /= weights.sum(axis=1, keepdims=True)
    pairs = np.repeat(indices, size + 1), np.column_stack([indices, genes[:, :size]]).ravel()
    return Neighbors(sparse.csr_array((weights.ravel(), pairs), shape=(gene_count, gene_count)), nearest)


@kernel
def _offer_pairs(
    correlations: Float32Array, first_row: int, first_column: int, thresholds: Float32Array, r_squared: Float32Array,
    genes: Int32Array,
) -> None:  # fmt: skip
    """Offer the pairs above the diagonal to both genes' min-heaps of `r_squared`, whose roots are `thresholds`."""
    for row in range(len(correlations)):
        gene, values, other_thresholds = first_row + row, correlations[row], thresholds[first_column:]
        for column in range(max(gene + 1 - first_column, 0), len(values)):
            value = values[np.uint64(column)] * values[np.uint64(column)]
            if value > thresholds[gene]:
                thresholds[gene] = _replace_root(r_squared[gene], genes[gene], value, first_column + column)
            if value > other_thresholds[np.uint64(column)]:
                other = first_column + column
                thresholds[other] = _replace_root(r_squared[other], genes[other], value, gene)


@inline
def _replace_root(keys: Float32Array, genes: Int32Array, key: np.float32, gene: int) -> np.float32:
    """Replace the smallest of the min-heap `keys` by `key`, and return the new smallest."""
    index = 0
    while 2 * index + 1 < len(keys):
        left = 2 * index + 1
        child = left + int(keys[min(left + 1, len(keys) - 1)] < keys[left])
        if keys[child] >= key:
            break
        keys[index], genes[index], index = keys[child], genes[child], child
    keys[index], genes[index] = key, gene
    return keys[0]


def find_top_columns(values: FloatArray, count: int) -> IntArray:
    """Return the indices of the `count` largest `values` in each row, unordered."""
    count = min(count, values.shape[1])
    return np.argpartition(values, -count, axis=1)[:, values.shape[1] - count :]


def estimate_regression_weight(
    profiles: Float32Array, nearest: IntArray, regulators: IntArray, strengths: sparse.csr_array
) -> float:
    """Return 1 if the RNA of `regulators` behaves as the cause of co-expression, 0 if as that of any other gene.

    Either of two signs suffices: the `nearest` gene of a non-regulator is a regulator more often than by chance, or
    regulators explain the correlation of the two. `strengths` is gene × regulator. Without evidence the result is 1.
    """
    is_regulator = np.isin(np.arange(len(nearest)), regulators)
    genes = np.flatnonzero(~is_regulator & (nearest >= 0) & (np.diff(strengths.indptr) > 0))
    unmatched = genes[~is_regulator[nearest[genes]]]
    if not len(unmatched):
        return 1.0
    expected_matches = len(unmatched) * len(regulators) / (len(nearest) - len(regulators) - 1)
    odds_ratio = (len(genes) - len(unmatched) + _PSEUDOCOUNT * _ODDS_RATIO_RANGE[1]) / (expected_matches + _PSEUDOCOUNT)
    tested = unmatched[:: -(-len(unmatched) // _MAX_TESTED_PAIRS)]
    parents = regulators[find_top_columns(strengths[tested].toarray(), _TESTED_REGULATORS)]
    explained = _compute_explained_correlation(profiles, tested, nearest[tested], parents)
    return float(max(np.interp(odds_ratio, _ODDS_RATIO_RANGE, (0, 1)), np.interp(explained, _EXPLAINED_RANGE, (0, 1))))


def _compute_explained_correlation(
    profiles: Float32Array, genes: IntArray, partners: IntArray, parents: IntArray
) -> float:
    """Return the median fraction of the correlation of `genes` and `partners` that the rows of `parents` explain."""
    fractions = []
    for gene, partner, columns in zip(genes, partners, parents, strict=True):
        predictors = profiles[:, columns]
        fitted = predictors @ np.linalg.lstsq(predictors, profiles[:, gene], rcond=1e-4)[0]
        fractions.append((fitted @ profiles[:, partner]) / (profiles[:, gene] @ profiles[:, partner]))
    return float(np.median(fractions))
