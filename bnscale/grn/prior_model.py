"""Learns how far to trust a prior network and each source of evidence, by predicting the prior's own edges.

A pair is a true edge with probability σ(z), where z is a non-negative combination of its features. The prior lists
the true edges, and any other pair with a small probability that is also fitted.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from bnscale._utils.arrays import BoolArray, Float32Array, FloatArray, IntArray
from bnscale.grn.prior_features import FEATURE_SOURCES, IMPORTANCE, OUT_DEGREE, PriorFeatures

MAX_TRAINING_GENES = 3000
MAX_POSITIVES, MAX_NEGATIVES = 20_000, 30_000
# The trust rises from 0 to 1 between these gains in log-likelihood. Shuffled priors gain less than the first.
MIN_GAIN, FULL_TRUST_GAIN = 10.0, 18.0
MIN_FALSE_FRACTION = 0.1
MIN_IMPORTANCE_COEFFICIENT = 0.3  # a prior from motifs can reward sequence alone, and never expression
UNKNOWN_GENE_WEIGHT = 0.1  # of a gene without prior edges, which may be unregulated or only unstudied
_RIDGE = 2.0


@dataclass(frozen=True)
class PriorModel:
    trust: float  # from 0, if the data shows no structure in the prior, to 1
    coefficients: FloatArray
    feature_means: FloatArray
    intercept: float  # the log odds at `feature_means`
    false_fraction: float  # of the prior's edges
    density: float  # of the prior, among the pairs whose gene has a prior edge
    evidence_weights: dict[str, float]  # by source, the standard deviation of its term in the log odds

    def compute_terms(self, features: Float32Array, is_included: BoolArray) -> FloatArray:
        """Return the sum of the log-odds terms of those `features` (first axis) for which `is_included` is true."""
        coefficients = self.coefficients * is_included
        return np.tensordot(coefficients.astype(np.float32), features, 1) - coefficients @ self.feature_means

    def compute_listing_log_odds(self, relative_weights: FloatArray) -> FloatArray:
        """Return the log odds that listing adds, for `relative_weights`: absolute weights over their mean."""
        false_rate = max(self.false_fraction, MIN_FALSE_FRACTION) * self.density
        return self.trust * np.maximum(np.log(np.sqrt(relative_weights.clip(0.1, 10.0)) / false_rate), 0.0)


class _TrainingPairs(NamedTuple):
    features: FloatArray  # shape (pairs, features)
    labels: BoolArray
    weights: FloatArray
    degrees: FloatArray  # shape (pairs, 2): the prior's edge counts for the regulator and for the gene


class _LogisticFit(NamedTuple):
    coefficients: FloatArray
    intercept: float
    false_fraction: float
    log_likelihood: float


def fit_prior_model(features: PriorFeatures, rng: np.random.Generator) -> PriorModel:
    """Fit the model to a sample, drawn by `rng`, of the pairs of `features`."""
    pairs = _sample_pairs(features, rng)
    trust = float(np.clip((_measure_gain(pairs) - MIN_GAIN) / (FULL_TRUST_GAIN - MIN_GAIN), 0.0, 1.0))
    is_known = pairs.degrees[:, 1] > 0
    fit = _fit_logistic(pairs.features, pairs.labels, pairs.weights, may_be_false=is_known)
    coefficients = trust * fit.coefficients
    coefficients[IMPORTANCE] = max(coefficients[IMPORTANCE] + 1 - trust, MIN_IMPORTANCE_COEFFICIENT)
    means = np.average(pairs.features, axis=0, weights=pairs.weights)
    terms = (pairs.features - means) * coefficients
    evidence_weights = {
        source: float(np.sqrt(np.average(terms[:, source == FEATURE_SOURCES].sum(axis=1) ** 2, weights=pairs.weights)))
        for source in dict.fromkeys(FEATURE_SOURCES)
    }
    density = float(np.average(pairs.labels, weights=pairs.weights * is_known))
    return PriorModel(trust, coefficients, means, fit.intercept, fit.false_fraction, density, evidence_weights)


def _sample_pairs(features: PriorFeatures, rng: np.random.Generator) -> _TrainingPairs:
    in_degrees, out_degrees = np.diff(features.prior.indptr), features.is_known_edge.sum(axis=0)

    def sample_genes(genes: IntArray, max_count: int) -> tuple[IntArray, float]:
        return np.sort(rng.permutation(genes)[:max_count]), max(len(genes) / max_count, 1.0)

    known, known_weight = sample_genes(features.known_genes, MAX_TRAINING_GENES)
    unknown, unknown_weight = sample_genes(np.flatnonzero(in_degrees == 0), MAX_TRAINING_GENES // 6)
    gene_weights = np.where(in_degrees > 0, 1.0, UNKNOWN_GENE_WEIGHT * unknown_weight / known_weight)
    positive_rate = min(MAX_POSITIVES / in_degrees[known].sum(), 1.0)
    negative_rate = min(MAX_NEGATIVES / (len(known) * len(out_degrees)), 1.0)
    parts = []
    for genes in features.split_genes(np.r_[known, unknown]):
        labels = features.prior[genes].toarray() != 0
        rates = np.where(labels, positive_rate, negative_rate)
        rows, columns = np.nonzero((rng.random(labels.shape) < rates) & (genes[:, None] != features.regulator_genes))
        values = features.compute_features(genes)[0][:, rows, columns].T.astype(np.float64)
        weights = gene_weights[genes[rows]] * positive_rate / rates[rows, columns]
        parts.append((values, labels[rows, columns], weights, np.c_[out_degrees[columns], in_degrees[genes[rows]]]))
    return _TrainingPairs(*map(np.concatenate, zip(*parts, strict=True)))


def _measure_gain(pairs: _TrainingPairs) -> float:
    """Return the log-likelihood that the data adds to the prior's degrees, which a shuffled prior has too."""
    if np.ptp(pairs.degrees[:, 0]) == 0 and pairs.labels[pairs.degrees[:, 1] > 0].all():
        degrees = pairs.degrees[:, :1]  # with a single regulator, a gene's degree is its label
    else:
        pairs = _TrainingPairs._make(values[pairs.degrees[:, 1] > 0] for values in pairs)
        degrees = pairs.degrees
    baseline = np.log(degrees)
    full = np.c_[baseline, np.delete(pairs.features, OUT_DEGREE, axis=1)]
    arguments = pairs.labels, pairs.weights, np.zeros(len(baseline), bool)
    null_fit, full_fit = (_fit_logistic(values, *arguments) for values in (baseline, full))
    return full_fit.log_likelihood - null_fit.log_likelihood


def _fit_logistic(values: FloatArray, labels: BoolArray, weights: FloatArray, may_be_false: BoolArray) -> _LogisticFit:
    """Maximize the penalized likelihood, with non-negative coefficients for the centered `values`.

    False positive `labels` occur only where `may_be_false` is true.
    """
    scales = np.maximum(values.std(axis=0), 1e-3)  # rounding error in a constant feature must not be amplified
    standardized = (values - np.average(values, axis=0, weights=weights)) / scales
    density = np.clip(np.average(labels, weights=weights), 1e-9, 1 - 1e-9)
    positive_weight = float(weights[labels].sum())
    max_false_rates = may_be_false * min(positive_weight / max(weights[may_be_false].sum(), 1e-9), 1 - 1e-9)
    # The optimizer needs fewer steps if the loss has a curvature near 1.
    loss_scale = 1 / max(positive_weight, 1.0)

    def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        false_rate, intercept, coefficients = parameters[0] * max_false_rates, parameters[1], parameters[2:]
        true_rates = expit(intercept + standardized @ coefficients)
        rates = (false_rate + (1 - false_rate) * true_rates).clip(1e-12, 1 - 1e-12)
        loss = _RIDGE / 2 * coefficients @ coefficients - weights @ np.log(np.where(labels, rates, 1 - rates))
        by_rate = weights * (rates - labels) / (rates * (1 - rates)) * (1 - true_rates)
        by_log_odds = by_rate * (1 - false_rate) * true_rates
        gradient = np.r_[
            by_rate @ max_false_rates, by_log_odds.sum(), by_log_odds @ standardized + _RIDGE * coefficients
        ]
        return loss * loss_scale, gradient * loss_scale

    start = np.r_[0.1 * may_be_false.any(), logit(density), np.zeros(values.shape[1])]
    bounds = [(0.0, 0.99 * may_be_false.any()), (None, None), *[(0.0, None)] * values.shape[1]]
    optimum = minimize(compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-8})
    return _LogisticFit(optimum.x[2:] / scales, float(optimum.x[1]), float(optimum.x[0]), -optimum.fun / loss_scale)
