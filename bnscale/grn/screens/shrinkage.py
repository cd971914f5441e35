"""Empirical Bayes for a matrix of z-scores, with a prior for each row: some perturbations shift many genes.

The prior of the true z-score is a mixture of a point mass at 0 and centered normals (Stephens 2017). It is fitted to
histograms, so the cost of an iteration does not depend on the number of genes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bnscale._utils.arrays import BoolArray, FloatArray

TOTAL_DEVIATIONS = (0.7, 1.5, 3.0, 6.0, 12.0, 24.0)  # of the prior's components, in standard errors
DIRECT_DEVIATIONS = (3.0, 6.0, 12.0, 24.0)  # a narrower component could not be told from the absence of an edge
_BIN_WIDTH, _BIN_COUNT = 0.05, 300
_BIN_CENTERS = _BIN_WIDTH * (np.arange(_BIN_COUNT) + 0.5)
_MAX_SCORE, _SCORE_STEP = 37.0, 1e-4  # a larger score has a p-value that underflows
_ITERATIONS = 40
_NULL_PSEUDO_COUNT = 10.0  # keeps the prior of pure noise at the point mass
_ROW_PSEUDO_COUNT = 1.0  # the expected number of nonzero effects that the pooled prior adds to each row


@dataclass(frozen=True)
class ScorePosterior:
    """Posterior summaries by row and bin of |z|, which `bin_indices` maps to the matrix of z-scores.

    Each method returns the `entries` of that matrix, which are a NumPy index.
    """

    bin_indices: np.ndarray
    prior_weights: FloatArray  # shape (rows, components), with the point mass first
    likelihoods: FloatArray  # shape (components, bins)
    variances: FloatArray  # of the components
    pooled_probability: float  # the prior probability of a nonzero effect, over all rows

    def compute_probabilities(self, entries: Any = ...) -> np.ndarray:
        """Return the probability that each effect is nonzero."""
        return self._expand(entries, self._average_components(self.variances > 0))

    def compute_factors(self, entries: Any = ...) -> np.ndarray:
        """Return the ratio of each posterior mean to its estimate."""
        return self._expand(entries, self._average_components(self.variances / (1 + self.variances)))

    def compute_deviations(self, entries: Any = ...) -> np.ndarray:
        """Return the ratio of each posterior standard deviation to its standard error."""
        factors = self.variances / (1 + self.variances)
        means = self._average_components(factors)
        factor_variances = np.maximum(self._average_components(factors**2) - means**2, 0)
        return self._expand(entries, np.sqrt(means + _BIN_CENTERS**2 * factor_variances))

    def _average_components(self, component_values: np.ndarray) -> FloatArray:
        weights = self.prior_weights
        return (weights * component_values) @ self.likelihoods / (weights @ self.likelihoods)

    def _expand(self, entries: Any, table: FloatArray) -> np.ndarray:
        return np.pad(table.astype(np.float32), ((0, 0), (0, 1))).ravel().take(self.bin_indices[entries])


def fit_score_posterior(z_scores: np.ndarray, is_used: BoolArray, deviations: tuple[float, ...]) -> ScorePosterior:
    """Fit the mixture with the component `deviations` to `z_scores`. Entries outside `is_used` get a posterior of 0."""
    bin_indices = np.minimum(np.abs(z_scores) / _BIN_WIDTH, _BIN_COUNT - 1).astype(np.intp)
    bin_indices[~is_used] = _BIN_COUNT
    bin_indices += (_BIN_COUNT + 1) * np.arange(len(z_scores))[:, None]
    counts = np.bincount(bin_indices.ravel(), minlength=len(z_scores) * (_BIN_COUNT + 1))
    histograms = counts.reshape(len(z_scores), -1)[:, :-1].astype(np.float64)
    variances = np.array([0.0, *deviations]) ** 2
    likelihoods = np.exp(-0.5 * _BIN_CENTERS**2 / (1 + variances[:, None])) / np.sqrt(1 + variances[:, None])
    initial = np.r_[0.9, np.full(len(deviations), 0.1 / len(deviations))][None]
    null_counts = _NULL_PSEUDO_COUNT * (variances == 0) + 1e-3
    pooled = _maximize_weights(histograms.sum(axis=0, keepdims=True), likelihoods, initial, null_counts)
    probability = 1 - pooled[0, 0]
    weights = _maximize_weights(histograms, likelihoods, pooled, _ROW_PSEUDO_COUNT * pooled / probability)
    return ScorePosterior(bin_indices, weights, likelihoods, variances, float(probability))


def compute_qvalues(z_scores: np.ndarray, is_used: BoolArray) -> np.ndarray:
    """Return Benjamini-Hochberg q-values of `z_scores` over all entries in `is_used`, and 1 elsewhere.

    Scores are rounded toward 0 to a grid, which is conservative and replaces a sort by a histogram.
    """
    steps = (np.minimum(np.abs(z_scores), _MAX_SCORE) * is_used / _SCORE_STEP).astype(np.int32)
    counts = np.bincount(steps.ravel())
    counts[0] -= np.count_nonzero(~is_used)
    pvalues = 2 * special.ndtr(-_SCORE_STEP * np.arange(len(counts)))
    qvalues = np.minimum.accumulate(np.minimum(pvalues * counts.sum() / counts[::-1].cumsum()[::-1].clip(1), 1.0))
    return np.where(is_used, qvalues[steps], 1.0)


def _maximize_weights(
    histograms: FloatArray, likelihoods: FloatArray, weights: FloatArray, pseudo_counts: FloatArray
) -> FloatArray:
    """Run EM from `weights` for each row of `histograms`, with `pseudo_counts` added to the components."""
    for _ in range(_ITERATIONS):
        counts = weights * ((histograms / (weights @ likelihoods)) @ likelihoods.T) + pseudo_counts
        weights = counts / counts.sum(axis=1, keepdims=True)
    return weights
