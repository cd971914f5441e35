"""Newton's method for logistic nodes, from a second-order expansion of the log-likelihood that adds up over rows."""

import numpy as np
from scipy.linalg import block_diag

from bnscale._utils.arrays import FloatArray
from bnscale.io.dataset import split_range
from bnscale.models.additive import Logistic, Term
from bnscale.models.cpd import Columns, parse_number
from bnscale.models.network import Network

PREDICTOR_PRIOR_VARIANCE = 25.0  # of the log odds at ess 1; the parents share it, so many parents shrink each other
INTERCEPT_PRIOR_VARIANCE = 900.0
LEVEL_PRIOR_FRACTION = 0.05  # the prior variance of a numeric level around its linear trend, relative to the slope
MIN_ESS = 1e-6  # keeps maximum likelihood finite when the parents separate the states
MAX_STEP = 2.0
CELLS_PER_BLOCK = 1 << 20


def compute_information(node: Logistic, columns: Columns) -> FloatArray:
    """Return the `information` of `node` at its current parameters, for the one-dimensional `columns`."""
    parameters, row_count = node.get_parameters(), len(columns[node.name])
    information = np.zeros((len(parameters) + 1, len(parameters) + 1))
    hessian, gradient = information[:-1, :-1], information[:-1, -1]
    for rows in split_range(row_count, CELLS_PER_BLOCK // len(information)):
        block = {name: columns[name][rows] for name in node.family}
        features, codes = node.compute_features(block), block[node.name]
        probabilities = np.broadcast_to(node.compute_probabilities(block), (len(codes), len(node.states))).T[1:]
        residuals, count = (codes == np.arange(1, len(node.states))[:, None]) - probabilities, len(probabilities)
        if node.scores is None:
            design = np.vstack([np.ones(len(codes)), features])
            means = (design[:, None] * probabilities).reshape(-1, len(codes))
            gradient += (design @ residuals.T).ravel()
            for state in range(count):
                hessian[state::count, state::count] += means[state::count] @ design.T
        else:
            scores = node.scores[1:] - node.scores[0]
            means = np.vstack([probabilities, features * (scores @ probabilities)])
            gradient += np.r_[residuals.sum(axis=1), features @ (scores @ residuals)]
            cross = scores[:, None] * (probabilities @ features.T)
            squares = (features * (scores**2 @ probabilities)) @ features.T
            hessian += np.block([[np.diag(probabilities.sum(axis=1)), cross], [cross.T, squares]])
        hessian -= means @ means.T
    gradient += hessian @ parameters
    information[-1, -1] = row_count
    return information


def solve_logistic(
    network: Network, node: Logistic, information: FloatArray, ess: float, rng: np.random.Generator | None
) -> FloatArray:
    """Return the posterior mode that `information` implies for `node` of `network`, under a prior of weight `ess`.

    Given `rng`, return a draw from the normal approximation of the posterior instead.
    """
    mode, root = approximate_posterior(information, build_prior_precision(network, node, ess))
    return mode + root @ rng.standard_normal(len(mode)) if rng else mode


def approximate_posterior(information: FloatArray, prior_precision: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and a covariance root of the normal posterior under `information` and `prior_precision`."""
    eigenvalues, vectors = np.linalg.eigh(information[:-1, :-1] + prior_precision)
    root = vectors / np.sqrt(np.maximum(eigenvalues, 1e-14 * eigenvalues.max(initial=0.0)))
    return root @ (information[:-1, -1] @ root), root


def limit_step(current: FloatArray, proposed: FloatArray) -> FloatArray:
    """Move from `current` toward `proposed`, no further than the second-order expansion can be trusted."""
    length, limit = abs(proposed - current).max(initial=0.0), max(MAX_STEP, abs(current).max(initial=0.0) / 2)
    return proposed if length <= limit else current + (proposed - current) * (limit / length)


def _build_term_precision(network: Network, term: Term) -> FloatArray:
    """The effects of numeric states, such as those of a Likert scale, are shrunk toward a linear trend."""
    identity = np.eye(len(term.weights))
    numbers = list(map(parse_number, getattr(network[term.parent], "states", ())))
    if len(identity) < 3 or not numbers or None in numbers or len(set(numbers)) < 2:
        return identity
    values = np.array(numbers)
    trend = (values - values.mean()) / values.std()
    return np.linalg.inv(np.outer(trend, trend) + LEVEL_PRIOR_FRACTION * identity)


def build_prior_precision(network: Network, node: Logistic, ess: float) -> FloatArray:
    """Return the precision of the zero-mean normal prior, of weight `ess`, on the parameters of `node` of `network`."""
    count = len(node.states) - 1
    # The log odds of every pair of states get the same variance, so the order of the states does not matter.
    contrasts = 2 * (np.eye(count) - 1 / len(node.states))
    blocks = [_build_term_precision(network, term) for term in node.terms]
    by_feature = block_diag(np.empty((0, 0)), *blocks) * len(node.parents) / PREDICTOR_PRIOR_VARIANCE
    weights = np.kron(by_feature, contrasts) if node.scores is None else by_feature
    precision = np.pad(weights, (count, 0))
    precision[:count, :count] = contrasts / INTERCEPT_PRIOR_VARIANCE
    return max(ess, MIN_ESS) * precision
