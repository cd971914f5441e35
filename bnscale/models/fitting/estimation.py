"""Parameters from sufficient statistics, with EM (Dempster et al. 1977; Lauritzen 1995) for missing values."""

import copy
import math
from collections.abc import Callable, Collection

import numpy as np

from bnscale._utils.arrays import FloatArray
from bnscale._utils.progress import log
from bnscale.exceptions import InputError
from bnscale.models.additive import Additive, Logistic
from bnscale.models.fitting.logistic import limit_step, solve_logistic
from bnscale.models.fitting.statistics import FamilySums, SumsByNode, add_sums
from bnscale.models.network import Discrete, Gaussian, Network, Node, get_stored_sums
from bnscale.stats.least_squares import solve_least_squares

EM_TOLERANCE = 1e-6  # EM stops when an iteration gains less log-likelihood than this per incomplete row
MAX_EM_ITERATIONS = 200
MIN_LOG_PROBABILITY = -500.0  # so that no draw makes evidence impossible
MIN_RELATIVE_VARIANCE = 1e-12  # the smallest fraction of a variable's variance that its moments can resolve


def validate_ess(ess: float) -> None:
    if not 0 <= ess < math.inf:
        raise InputError(f"The equivalent sample size, ess, must be finite and at least 0, not {ess}.")


def estimate_parameters(
    initial: Network, ess: float, observed: FamilySums, run_e_step: Callable[[Network], FamilySums]
) -> Network:
    """Fit `initial` to the sums `observed` and to those that it stores from an earlier fit.

    `run_e_step` returns the expected sums of the incomplete rows under a network.
    """
    fixed_sums = add_sums(observed.complete, get_stored_sums(initial))
    observed_counts = count_observed_rows(initial, observed)

    def run_m_step(incomplete_sums: SumsByNode, ess: float, strict: bool = True) -> Network:
        sums = add_sums(fixed_sums, incomplete_sums)
        nodes = [
            estimate_node(initial, node, sums[name], ess) if strict or _has_enough_rows(node, sums[name]) else node
            for name, node in initial.nodes.items()
        ]
        for node in nodes if strict else ():
            node.observed = observed_counts[node.name]
        return Network(nodes, ess, initial.hidden, initial.transforms, initial.preprocessing)

    if not (row_count := observed.incomplete_row_count):
        return run_m_step({}, ess)
    # A probability of 0 is a fixed point of EM, so the initial estimate always has a prior.
    network, previous = run_m_step(observed.incomplete, max(ess, 1.0), strict=False), -math.inf
    log.info("%s rows have missing values; fitting by EM", f"{row_count:,}")
    for _ in range(MAX_EM_ITERATIONS):
        expected = run_e_step(network)
        network = run_m_step(expected.incomplete, ess)
        gain, previous = (expected.log_likelihood - previous) / row_count, expected.log_likelihood
        if abs(gain) < EM_TOLERANCE:
            return network
    log.warning("EM did not converge in %d iterations; last log-likelihood gain per row: %.2g", MAX_EM_ITERATIONS, gain)
    return network


def estimate_node(
    network: Network, node: Node, sums: FloatArray, ess: float, rng: np.random.Generator | None = None
) -> Node:
    """Return `node` of `network` fitted to `sums` with a prior of weight `ess`; given `rng`, a posterior draw."""
    if isinstance(node, Discrete):
        return Discrete(node.name, node.states, _estimate_table(sums, ess, rng), node.parents, sums, cuts=node.cuts)
    if isinstance(node, Gaussian) and (node.parents or node.name not in network.hidden):
        intercept, coefficients, variance = _estimate_regression(node, sums, rng)
        origins = [network.continuous[name].origin for name in node.regressors]
        intercept += node.origin - coefficients @ np.array(origins)
        weights = dict(zip(node.regressors, np.moveaxis(coefficients, -1, 0), strict=True))
        return Gaussian(node.name, intercept, variance, weights, node.factors, sums, node.origin)
    result: Node
    if isinstance(node, Logistic):
        result = node.replace_parameters(solve_logistic(network, node, sums, ess, rng))
    elif isinstance(node, Additive):
        intercept, coefficients, variance = _estimate_regression(node, sums, rng)
        result = node.replace_parameters(np.r_[intercept + node.origin, coefficients, variance])
    else:
        result = copy.copy(node)  # the data cannot determine the location and scale of a hidden factor
    result.sums, result.observed, result.draws = sums, None, None
    return result


def take_newton_step(network: Network, names: Collection[str], sums: SumsByNode, ess: float) -> Network:
    """Refit the nodes `names` of `network` to `sums` with a prior of weight `ess`; logistic steps are limited."""
    nodes = []
    for name in names:
        node = estimate_node(network, network[name], sums[name], ess)
        if isinstance(node, Logistic):
            node = node.replace_parameters(limit_step(network[name].get_parameters(), node.get_parameters()))
        nodes.append(node)
    return network.replace_nodes(nodes) if nodes else network


def count_rows(node: Node, sums: FloatArray) -> float:
    """Return the number of rows in the `sums` of `node`."""
    if isinstance(node, Discrete):
        return float(sums.sum())
    return float(sums[-1, -1] if isinstance(node, Logistic) else sums[..., 0, 0].sum())


def count_observed_rows(initial: Network, observed: FamilySums) -> dict[str, float]:
    """Return how many rows had each node's whole family, in `observed` and in the earlier fit of `initial`."""
    counts = {}
    for name, node in initial.nodes.items():
        earlier = 0.0 if node.sums is None else count_rows(node, node.sums) if node.observed is None else node.observed
        counts[name] = earlier + count_rows(node, observed.complete[name] + observed.incomplete[name])
    return counts


def _has_enough_rows(node: Node, sums: FloatArray) -> bool:
    return isinstance(node, Discrete) or count_rows(node, sums) >= sums.shape[-1]


def _estimate_table(counts: FloatArray, ess: float, rng: np.random.Generator | None) -> FloatArray:
    """Return the posterior mean under the BDeu prior. With `ess` 0, a configuration without counts is uniform."""
    weights = counts + ess / counts.size
    weights += weights.sum(axis=-1, keepdims=True) == 0
    if rng:
        # Gamma(a) = Gamma(a + 1) × U^(1/a), on logarithms, since a draw with a small a underflows.
        logs = np.log(rng.gamma(weights + 1)) - rng.standard_exponential(weights.shape) / weights
        weights = np.exp(np.maximum(logs - logs.max(axis=-1, keepdims=True), MIN_LOG_PROBABILITY))
    return weights / weights.sum(axis=-1, keepdims=True)


def _estimate_regression(
    node: Gaussian | Additive, moments: FloatArray, rng: np.random.Generator | None
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the least-squares intercept, coefficients and unbiased variance, or a draw under the reference prior.

    A configuration with too few rows gets the pooled fit.
    """
    term_count = moments.shape[-1]
    pooled = moments.reshape(-1, term_count, term_count).sum(axis=0)
    if not _has_enough_rows(node, moments):
        raise InputError(
            f"{node.name!r} has {term_count - 2} weights, so fitting it needs at least {term_count} rows, "
            f"not {pooled[0, 0]:.0f}. Add rows or remove parents."
        )
    usable = np.where(moments[..., :1, :1] < term_count, pooled, moments)
    row_counts = usable[..., 0, 0]
    means = usable[..., 0, 1:] / row_counts[..., None]
    scatter = usable[..., 1:, 1:] - usable[..., 0, 1:, None] * means[..., None, :]
    # At unit scale the pseudo-inverse drops constant and collinear regressors, whatever their units.
    scales = np.sqrt(usable.diagonal(axis1=-2, axis2=-1)[..., 1:-1])
    scales[scales == 0] = 1.0
    scaled = scatter[..., :-1, :] / scales[..., :, None]
    solution = solve_least_squares(scaled[..., :-1] / scales[..., None, :], scaled[..., -1:], MIN_RELATIVE_VARIANCE)
    coefficients, mean = solution.coefficients[..., 0] / scales, means[..., -1]
    degrees = row_counts - solution.rank - 1
    variance = (scatter[..., -1, -1] - solution.explained[..., 0]) / (rng.chisquare(degrees) if rng else degrees)
    variance = np.maximum(variance, MIN_RELATIVE_VARIANCE * (pooled[-1, -1] / pooled[0, 0] or 1.0))
    if rng:
        noise = np.sqrt(variance)[..., None] * rng.standard_normal(means.shape)
        coefficients += (solution.inverse_root @ noise[..., :-1, None])[..., 0] / scales
        mean = mean + noise[..., -1] / np.sqrt(row_counts)
    return mean - np.vecdot(coefficients, means[..., :-1]), coefficients, variance
