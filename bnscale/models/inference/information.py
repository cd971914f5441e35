"""Mutual information under evidence: exact where that is feasible, and otherwise from posterior draws."""

import math
from collections.abc import Sequence

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale.models.inference.estimator import Assignment, PosteriorEstimator
from bnscale.models.inference.exact import RowPosteriors

QUANTILE_BIN_COUNT = 24


def compute_information(
    estimator: PosteriorEstimator, target: str, names: Sequence[str], evidence: Assignment
) -> dict[str, float]:
    """Return the mutual information of each of `names` with `target` under `evidence`, in nats, by `estimator`."""
    if (gains := estimator.try_exact(lambda: _compute_exactly(estimator, target, names, evidence))) is not None:
        return gains
    columns = estimator.draw_rows([target, *names], evidence).get_columns(estimator.network)
    return {name: _estimate_information(columns[target], columns[name]) for name in names}


def _compute_exactly(
    estimator: PosteriorEstimator, target: str, names: Sequence[str], evidence: Assignment
) -> dict[str, float]:
    if target in estimator.network.discrete:
        return _compute_by_state(estimator, target, names, evidence)
    discrete = [name for name in names if name in estimator.network.discrete]
    gains = {name: _compute_by_state(estimator, name, [target], evidence)[target] for name in discrete}
    continuous = [target, *(name for name in names if name not in gains)]
    covariance = estimator.compute_joint_moments(continuous, evidence)[1]
    squared = covariance[0, 1:] ** 2 / (covariance[0, 0] * covariance.diagonal()[1:])
    gains |= zip(continuous[1:], -0.5 * np.log1p(-np.minimum(squared, 1 - 1e-16)), strict=True)
    return gains


def _compute_by_state(
    estimator: PosteriorEstimator, pivot: str, names: Sequence[str], evidence: Assignment
) -> dict[str, float]:
    """Return H(name) − Σ P(state) H(name | state) for each of `names`, over the states of the discrete `pivot`."""
    from scipy.special import entr

    discrete = [name for name in (*names, pivot) if name in estimator.network.discrete]

    def compute_entropies(conditions: Assignment) -> tuple[FloatArray, FloatArray]:
        posteriors = estimator.run_exact([*names, pivot], conditions, summed=tuple((name,) for name in discrete))
        tables = dict(zip(discrete, posteriors.summed, strict=True))
        values = [entr(tables[name]).sum() if name in tables else _compute_entropy(posteriors, name) for name in names]
        return np.array(values), tables[pivot]

    gains, probabilities = compute_entropies(evidence)
    for state, probability in zip(estimator.network.discrete[pivot].states, probabilities, strict=True):
        if probability > 0:
            gains -= probability * compute_entropies({**evidence, pivot: state})[0]
    return dict(zip(names, gains, strict=True))


def _compute_entropy(posteriors: RowPosteriors, name: str) -> float:
    """Return the entropy of the Gaussian mixture of `name`, by Gauss-Hermite quadrature around each component."""
    _, (weights,), (means,), variances = next(posteriors.iter_mixtures(name))
    weights, means, deviations = weights[weights > 0], means[weights > 0], np.sqrt(variances[weights > 0])
    points, quadrature_weights = np.polynomial.hermite_e.hermegauss(61)
    entropy, normalizer = 0.0, math.sqrt(2 * math.pi)
    for weight, mean, deviation in zip(weights, means, deviations, strict=True):
        distances = ((mean + deviation * points)[:, None] - means) / deviations
        log_densities = np.logaddexp.reduce(np.log(weights / (deviations * normalizer)) - distances**2 / 2, axis=1)
        entropy -= weight * quadrature_weights @ log_densities / normalizer
    return entropy


def _estimate_information(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mutual information of the draws `first` and `second` in nats, with floats binned at quantiles."""
    first, second = _bin_values(first), _bin_values(second)
    pairs = first * (second.max() + 1) + second
    return _estimate_entropy(first) + _estimate_entropy(second) - _estimate_entropy(pairs)


def _bin_values(values: np.ndarray) -> IntArray:
    if values.dtype == np.uint8:
        return values.astype(np.int64)
    return np.quantile(values, np.arange(1, QUANTILE_BIN_COUNT) / QUANTILE_BIN_COUNT).searchsorted(values)


def _estimate_entropy(codes: IntArray) -> float:
    """Return the plug-in entropy with the bias correction of Miller (1955)."""
    frequencies = np.unique_counts(codes).counts / len(codes)
    return float(-frequencies @ np.log(frequencies) + (len(frequencies) - 1) / (2 * len(codes)))
