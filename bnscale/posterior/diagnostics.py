"""Convergence diagnostics and Monte Carlo standard errors for averages over chains."""

import numpy as np
from scipy.special import erfc

from bnscale._utils.arrays import FloatArray

ACCEPTED_RISK = 0.05  # the largest exceedance risk at which chains count as converged


def compute_standard_errors(batch_means: FloatArray) -> FloatArray:
    """Return the Monte Carlo standard error of each mean, from `batch_means` of shape (chains, batches, quantities).

    Autocovariances are centered on the mean of all chains, so that disagreement between chains counts as long-range
    autocorrelation, and are summed by Geyer's (1992) initial monotone sequence.
    """
    chain_count, batch_count, quantity_count = batch_means.shape
    centered = batch_means - batch_means.mean(axis=(0, 1))

    def compute_autocovariance(series: FloatArray, lag: int) -> FloatArray:
        return np.einsum("cbq,cbq->q", series[:, lag:], series[:, : batch_count - lag]) / (chain_count * batch_count)

    variances = compute_autocovariance(centered, 0)
    long_run_variances, bounds, active = -variances, np.full(quantity_count, np.inf), np.arange(quantity_count)
    for lag in range(0, batch_count, 2):
        bounds = np.minimum(compute_autocovariance(centered, lag) + compute_autocovariance(centered, lag + 1), bounds)
        is_positive = bounds > 0
        active, bounds, centered = active[is_positive], bounds[is_positive], centered[:, :, is_positive]
        long_run_variances[active] += 2 * bounds
    long_run_variances = np.maximum(long_run_variances, variances)
    # Centering on an estimated mean omits that mean's variance: with stuck chains, 1 / chain_count of the total.
    effective_counts = chain_count * batch_count * variances / np.maximum(long_run_variances, 1e-300)
    return np.sqrt(variances / np.maximum(effective_counts - 1, 1))


def compute_exceedance_risk(errors: FloatArray, tolerance: float) -> float:
    """Return a union bound on the probability that any estimate with standard `errors` deviates beyond `tolerance`."""
    return float(erfc(tolerance / np.sqrt(2) / errors[errors > 0]).sum())


def estimate_growth_factor(errors: FloatArray, tolerance: float) -> float:
    """Return the chain length factor at which `errors`, falling as its square root, meet `tolerance`."""
    largest_errors = errors[errors > 0.3 * errors.max(initial=0.0)]
    factor = 1.0
    while compute_exceedance_risk(largest_errors, tolerance * np.sqrt(factor)) > ACCEPTED_RISK:
        factor *= 1.1
    return factor


def compute_split_r_hat(traces: FloatArray) -> float:
    """Return Gelman and Rubin's R-hat for `traces` of shape (chains, draws), each split in two to detect drift."""
    length = traces.shape[1] // 2
    if length < 2:
        return np.inf
    halves = np.concatenate([traces[:, :length], traces[:, -length:]]) - traces[0, 0]
    epsilon = (1e-9 * max(abs(traces[0, 0]), 1.0)) ** 2  # so that a constant trace counts as converged, not as 0 / 0
    within_variance = halves.var(axis=1, ddof=1).mean() + epsilon
    return float(np.sqrt((length - 1) / length + halves.mean(axis=1).var(ddof=1) / within_variance))


def estimate_effective_sample_size(traces: FloatArray) -> float:
    """Return the number of independent draws that is equivalent to `traces` of shape (chains, draws)."""
    batch_size = max(traces.shape[1] // 64, 1)
    draws = traces[:, traces.shape[1] % batch_size :] - traces[0, 0]
    error = compute_standard_errors(draws.reshape(len(traces), -1, batch_size, 1).mean(axis=2))[0]
    return float(min(draws.var() / error**2, draws.size)) if error > 0 else float(draws.size)
