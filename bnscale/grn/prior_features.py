"""The evidence for each pair of a gene and a prior network's regulator. A gene's own prior row reaches none of it."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bnscale._utils.arrays import BoolArray, Float32Array, FloatArray, IntArray

FOLD_COUNT = 5
NEIGHBOR_COUNT = 50
MIN_SIGNIFICANT_Z = 4.0
_POWER_ITERATIONS = 3
_WHITENING_KNEE = 3.0  # as a multiple of the median eigenvalue
_ACTIVITY_RIDGE = 0.5
_CELLS_PER_BATCH = 1 << 20

# The source of evidence of each feature, in the order of `PriorFeatures.compute_features`.
FEATURE_SOURCES = np.array(
    ["out_degree", *["expression"] * 3, *["activity"] * 3, *["neighbors"] * 12], dtype=object
)  # fmt: skip
OUT_DEGREE, IMPORTANCE = 0, 1  # feature indices


@dataclass(frozen=True)
class PriorFeatures:
    """Pair matrices have genes in rows and regulators in columns. A profile is a row of unit length."""

    prior: sparse.csr_array  # signed weights
    importance: sparse.csr_array  # −log of the relative rank without the prior
    regulator_genes: IntArray  # each regulator's index among the genes, or -1
    profiles: Float32Array  # their products are the genes' correlations
    whitened_profiles: Float32Array  # emphasize what only a few genes share, such as an operon
    known_genes: IntArray  # the genes that have a prior edge
    is_known_edge: BoolArray  # shape (known genes, regulators)
    folds: IntArray  # of each gene; FOLD_COUNT if it has no prior edge
    activities: Float32Array  # for each fold, each regulator's profile, estimated without the genes of that fold
    inverse_grams: Float32Array  # of each fold's activities, with a ridge

    def split_genes(self, genes: IntArray) -> list[IntArray]:
        """Split `genes` into batches whose features have a bounded size."""
        size = max(_CELLS_PER_BATCH // max(self.prior.shape[1], len(self.known_genes) // 8), 1)
        return [genes[start : start + size] for start in range(0, len(genes), size)]

    def compute_features(self, genes: IntArray) -> tuple[Float32Array, Float32Array]:
        """Return the features of `genes`, of shape (features, genes, regulators), and their activity correlations."""
        is_listed = self.prior[genes].toarray() != 0
        other_counts = len(self.known_genes) - is_listed.any(axis=1, keepdims=True)
        frequencies = ((self.is_known_edge.sum(axis=0) - is_listed + 0.5) / (other_counts + 0.5)).astype(np.float32)
        importance = self.importance[genes].toarray()
        rna_correlations = self.profiles[genes] @ self.profiles[self.regulator_genes].T * (self.regulator_genes >= 0)
        correlations, slopes = np.zeros((2, *is_listed.shape), np.float32)
        for fold, (activities, inverse_gram) in enumerate(zip(self.activities, self.inverse_grams, strict=True)):
            in_fold = self.folds[genes] == fold
            correlations[in_fold] = self.profiles[genes[in_fold]] @ activities.T
            slopes[in_fold] = correlations[in_fold] @ inverse_gram
        features = [
            np.log(frequencies),
            *(importance, importance**2, np.abs(rna_correlations)),
            *(np.abs(correlations), np.abs(slopes), _scale_to_row_maximum(np.abs(correlations)) ** 4),
            *self._compute_neighbor_features(self.profiles, genes, frequencies),
            *self._compute_neighbor_features(self.whitened_profiles, genes, frequencies),
        ]
        return np.array(features, np.float32), correlations

    def _compute_neighbor_features(
        self, profiles: Float32Array, genes: IntArray, frequencies: Float32Array
    ) -> list[Float32Array]:
        """Summarize the prior rows of the known genes that are most correlated with each of `genes`."""
        correlations = profiles[genes] @ profiles[self.known_genes].T
        correlations[genes[:, None] == self.known_genes] = -np.inf
        count = min(NEIGHBOR_COUNT, len(self.known_genes) - 1)
        neighbors = np.argpartition(-correlations, count - 1, axis=1)[:, :count]
        similarities = np.take_along_axis(correlations, neighbors, axis=1).clip(1e-6)
        relative, offsets = _scale_to_row_maximum(similarities), np.arange(len(genes) + 1) * count
        knis_listed = (self.prior[self.known_genes] != 0).astype(np.float32)

        def average_rows(power: int) -> Float32Array:
            weights = relative**power / (relative**power).sum(axis=1, keepdims=True)
            matrix = sparse.csr_array((weights.ravel(), neighbors.ravel(), offsets), shape=correlations.shape)
            return (matrix @ knis_listed).toarray()

        nearest_target = np.zeros_like(frequencies)  # the largest correlation with a known target of the regulator
        for rank in range(count):
            candidates = self.is_known_edge[neighbors[:, rank]] * similarities[:, rank, None]
            np.maximum(nearest_target, candidates, out=nearest_target)
        nearest = np.broadcast_to(similarities.max(axis=1, keepdims=True), frequencies.shape)
        averages = average_rows(8), np.sqrt(average_rows(3)), np.log1p(average_rows(1) / frequencies)
        return [*averages, nearest_target, (nearest_target / nearest) ** 4, -nearest]


def build_prior_features(
    factors: FloatArray, row_count: int, prior: sparse.csr_array, importance: sparse.csr_array,
    regulator_genes: IntArray,
) -> PriorFeatures:  # fmt: skip
    """Prepare the features from the genes' `factors`, as `compute_gene_factors` returns them for `row_count` rows.

    `PriorFeatures` documents `prior`, `importance` and `regulator_genes`.
    """
    eigenvalues, profiles = (factors**2).sum(axis=0), _normalize_rows(factors)
    whitened = _normalize_rows(factors / np.sqrt(1 + eigenvalues / (_WHITENING_KNEE * np.median(eigenvalues))))
    known_genes, folds = np.flatnonzero(np.diff(prior.indptr)), np.full(len(factors), FOLD_COUNT)
    folds[known_genes] = np.arange(len(known_genes)) % FOLD_COUNT
    activities = np.array(
        [_estimate_activities(profiles[used], prior[used]) for used in _list_training_genes(known_genes, folds)]
    )
    # Without signs in the prior, a regulator's own RNA tells a repressor from an activator.
    rna_z_scores = np.einsum("ij,ij->i", activities[-1], profiles[regulator_genes]) * np.sqrt(row_count)
    is_repressor = (rna_z_scores < -MIN_SIGNIFICANT_Z) & (regulator_genes >= 0) & (prior.data > 0).all()
    activities[-1, is_repressor] *= -1
    activities *= np.where(np.einsum("fij,ij->fi", activities, activities[-1]) < 0, -1, 1)[:, :, None]
    ridge = _ACTIVITY_RIDGE * np.eye(prior.shape[1], dtype=np.float32)
    inverse_grams = np.linalg.inv(activities @ activities.transpose(0, 2, 1) + ridge)
    known = known_genes, prior[known_genes].toarray() != 0
    return PriorFeatures(
        prior, importance, regulator_genes, profiles, whitened, *known, folds, activities, inverse_grams
    )


def _list_training_genes(known_genes: IntArray, folds: IntArray) -> list[IntArray]:
    return [known_genes[folds[known_genes] != fold] for fold in range(FOLD_COUNT + 1)]


def _estimate_activities(profiles: Float32Array, prior: sparse.csr_array) -> Float32Array:
    """Move each regulator's signed mean of its targets toward their first principal component."""
    weights = prior.sign().astype(np.float32).tocoo()
    for _ in range(_POWER_ITERATIONS):
        weights.data = (profiles @ _normalize_rows(weights.T @ profiles).T)[weights.row, weights.col]
    return _normalize_rows(weights.T @ profiles)


def _normalize_rows(values: FloatArray | Float32Array) -> Float32Array:
    return (values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-9)).astype(np.float32)


def _scale_to_row_maximum(values: Float32Array) -> Float32Array:
    return values / np.maximum(values.max(axis=1, keepdims=True), 1e-9)
