"""Covariation between rows that remains without the perturbations, the covariates and the hidden cell states.

It is evidence for `edge_priors` and `prediction`, which learn from the perturbed genes how far to trust it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from bnscale._utils.arrays import FloatArray, Int32Array, IntArray
from bnscale.grn.screens.scaling import RowScaler
from bnscale.grn.screens.shifts import LinearFit
from bnscale.grn.screens.shrinkage import fit_score_posterior
from bnscale.grn.screens.sums import read_scaled_blocks
from bnscale.io.dataset import Shard
from bnscale.stats.grouped import GroupedGrams

MAX_GENES = 2000
MIN_ROWS = 200
MAX_ROWS, MAX_PRODUCTS = 100_000, 1 << 36  # bound the sample of rows, by itself and times the number of gene pairs
MAX_PAIRS = 500_000
MAX_FACTORS = 30
MIN_FACTOR_EIGENVALUE = 2.5  # of the correlation matrix; a regulator with its targets rarely reaches this
_DEVIATIONS = (1.5, 3.0, 6.0, 12.0, 24.0)
_ITERATIONS = 8
_SPARSE_SQUARES = 20  # times the median square: a correlation of 3 standard deviations is half in the sparse part
_MIN_SCORE = 0.5  # a pair with a smaller shrunken z-score is omitted


@dataclass(frozen=True)
class ResidualModel:
    """The columns `genes` of a `LinearFit`."""

    genes: IntArray
    coefficients: np.ndarray
    scales: FloatArray  # convert residuals to log2 units


@dataclass(frozen=True)
class Coexpression:
    table: pd.DataFrame  # the notable pairs, as indices of variables
    genes: IntArray  # whose pairs were assessed; sorted
    row_count: int


def select_genes(nonzero_counts: IntArray, is_included: np.ndarray) -> IntArray:
    """Return the sorted indices of the genes in `is_included` with the highest `nonzero_counts`."""
    genes = np.flatnonzero(is_included)
    return np.sort(genes[np.argsort(-nonzero_counts[genes], kind="stable")[:MAX_GENES]])


def count_sampled_rows(gene_count: int) -> int:
    """Return how many rows to read for the covariances of `gene_count` genes."""
    return min(MAX_ROWS, MAX_PRODUCTS // gene_count**2)


def make_residual_model(fit: LinearFit, genes: IntArray, is_linear: bool) -> ResidualModel:
    """Select `genes` from `fit`, which is of expression if `is_linear`, and otherwise of its logarithm."""
    scales = 1 / (np.log(2) * np.maximum(fit.means[genes], 1e-9)) if is_linear else np.ones(len(genes))
    return ResidualModel(genes, np.ascontiguousarray(fit.coefficients[:, genes]), scales)


def read_residuals(
    model: ResidualModel, scaler: RowScaler, columns: Sequence[str], design: sparse.csr_array, *shards: Shard
) -> Iterator[tuple[FloatArray, Int32Array]]:
    """Yield the weighted residuals under `model` as one group. The other arguments are for `read_scaled_blocks`."""
    for block in read_scaled_blocks(scaler, columns, design, *shards):
        residuals = block.values[:, model.genes].toarray() * block.factors[:, None]
        residuals -= block.design.astype(np.float32) @ model.coefficients
        residuals *= np.outer(np.sqrt(block.weights), model.scales)
        residuals[np.isnan(residuals)] = 0.0
        residuals = residuals[np.diff(block.design.indptr) > 0]  # without the rows that the design excludes
        yield np.asfortranarray(residuals), np.zeros(len(residuals), np.int32)


def estimate_coexpression(grams: GroupedGrams, genes: IntArray) -> Coexpression:
    """Return the notable shrunken covariances and correlations of `genes`, from their residual `grams`."""
    row_count = grams[0].row_count
    covariances = grams[0].scatter / row_count
    deviations = np.sqrt(np.maximum(covariances.diagonal(), 1e-12))
    correlations = _remove_factors((covariances / np.outer(deviations, deviations)).astype(np.float32), row_count)
    scores = correlations * np.float32(np.sqrt(row_count))
    scores *= fit_score_posterior(scores, ~np.eye(len(genes), dtype=bool), _DEVIATIONS).compute_factors()
    sources, targets = np.nonzero(np.abs(scores) > _MIN_SCORE)
    kept = np.sort(np.argsort(-np.abs(scores[sources, targets]), kind="stable")[:MAX_PAIRS])
    sources, targets = sources[kept], targets[kept]
    shrunken = scores[sources, targets].astype(np.float64) / np.sqrt(row_count)
    table = pd.DataFrame({"source": genes[sources], "target": genes[targets], "correlation": shrunken})
    return Coexpression(table.assign(covariance=shrunken * deviations[sources] * deviations[targets]), genes, row_count)


def _remove_factors(correlations: np.ndarray, row_count: int) -> np.ndarray:
    """Split the `correlations` of `row_count` rows into a low-rank and a sparse part, and subtract the former.

    Principal components alone would absorb some of the sparse part, and spread it over all pairs of genes.
    """
    size = len(correlations)
    min_eigenvalue = max(MIN_FACTOR_EIGENVALUE, 1.2 * (1 + np.sqrt(size / row_count)) ** 2)  # Marchenko-Pastur edge
    basis = np.random.default_rng(0).standard_normal((size, min(2 * MAX_FACTORS, size)), np.float32)
    dense = correlations - np.eye(size, dtype=np.float32)
    for iteration in range(_ITERATIONS):
        for _ in range(1 if iteration else 6):  # subspace iteration, which is far cheaper than a full decomposition
            basis = np.linalg.qr(dense @ basis)[0]
        eigenvalues, rotation = np.linalg.eigh(basis.T @ dense @ basis)
        if not iteration:
            is_factor = 1 + eigenvalues > min_eigenvalue
            # Dividing by the depth correlates all genes negatively, which is the lowest eigenvalue.
            is_factor[:-MAX_FACTORS], is_factor[0] = False, True
        vectors = basis @ rotation[:, is_factor]
        residuals = correlations - vectors * eigenvalues[is_factor] @ vectors.T
        squares = residuals**2
        threshold = _SPARSE_SQUARES * np.median(squares[:: -(-size // 100)]) + np.float32(1e-12)
        dense = correlations - residuals * squares / (squares + threshold)
    return residuals
