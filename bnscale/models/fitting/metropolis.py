"""Draws from the exact posterior of a logistic node, by Hamiltonian Monte Carlo.

The dynamics of the normal approximation are a rotation, so only the difference from it is integrated numerically
(Shahbaba, Lan, Johnson and Neal 2014). A Metropolis step accepts or rejects each trajectory.

Under the weak normal prior alone, the posterior of a small sample exaggerates the weights, and its intervals cover too
rarely. So each row adds pseudo-counts of all states in proportion to its leverage at the mode, which approximates
Jeffreys' prior (Firth 1993).
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from bnscale._utils.arrays import FloatArray
from bnscale.models.additive import Logistic
from bnscale.models.cpd import Columns
from bnscale.models.fitting.logistic import approximate_posterior, build_prior_precision
from bnscale.models.network import Network

CHAIN_COUNT = 20
BURN_IN_COUNT = 10
DRAWS_PER_CHAIN = 25
TRAJECTORIES_PER_DRAW = 2
STEPS_PER_TRAJECTORY = 3
STEP_ANGLE_RANGE = (0.1, 0.7)  # random, so that some steps suit the narrowest direction and some the widest
MAX_LOG_RATIO_DEVIATION = 0.2  # of the posterior to its normal approximation; below it, that is used instead


class LogisticPosterior:
    """The posterior of `node` of `network`, given the rows `columns` and a prior of weight `ess`.

    `stored` is the `information` of earlier rows, if any, and `information` that of those and `columns` together.
    """

    def __init__(
        self, network: Network, node: Logistic, columns: Columns, information: FloatArray, stored: FloatArray | None,
        ess: float,
    ) -> None:  # fmt: skip
        prior = build_prior_precision(network, node, ess)
        self._mode, self._root = approximate_posterior(information, prior)
        stored = np.zeros_like(information) if stored is None else stored
        self._precision, self._shift = prior + stored[:-1, :-1], stored[:-1, -1]
        self._features = node.compute_features(columns)
        self._scores = None if node.scores is None else (node.scores[1:] - node.scores[0])[:, None]
        self._logit_count = len(node.states) - 1
        probabilities = _normalize_logits(self._compute_logits(self._mode[None]))[0]
        leverages = np.zeros(self._features.shape[1])
        for directions in np.array_split(self._root.T, -(-len(self._root) // CHAIN_COUNT)):
            changes = self._compute_logits(directions)
            weighted = probabilities * changes
            leverages += (weighted * changes).sum(axis=(0, 1)) - (weighted.sum(axis=1) ** 2).sum(axis=0)
        pseudo_counts = leverages / (2 * self._logit_count)
        self._counts = (columns[node.name] == np.arange(1, len(node.states))[:, None]) + pseudo_counts
        self._row_weights = 1 + len(node.states) * pseudo_counts

    def is_normal(self, rng: np.random.Generator) -> bool:
        """Return whether the normal approximation is accurate, judged at points that `rng` draws from it."""
        points = rng.standard_normal((CHAIN_COUNT, len(self._mode)))
        return bool(np.std(self._evaluate_points(points)[0] + np.vecdot(points, points) / 2) < MAX_LOG_RATIO_DEVIATION)

    def draw_parameters(self, rng: np.random.Generator) -> FloatArray:
        """Return rows of parameters from chains that start at the mode and use `rng`."""
        states = self._iter_states(np.zeros((CHAIN_COUNT, len(self._mode))), rng)
        end = BURN_IN_COUNT + DRAWS_PER_CHAIN * TRAJECTORIES_PER_DRAW
        return np.concatenate(list(islice(states, BURN_IN_COUNT, end, TRAJECTORIES_PER_DRAW)))

    def redraw_parameters(self, parameters: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return the next draw of a chain that is at `parameters` and uses `rng`."""
        point = np.linalg.solve(self._root, parameters - self._mode).astype(np.float64)
        states = self._iter_states(point[None], rng)
        return next(islice(states, TRAJECTORIES_PER_DRAW - 1, None))[0]

    def _iter_states(self, points: FloatArray, rng: np.random.Generator) -> Iterator[FloatArray]:
        """Yield the chains' parameters after each trajectory. `points` are standard normal under the approximation."""
        log_densities, forces = self._evaluate_points(points)
        while True:
            angles, momenta = rng.uniform(*STEP_ANGLE_RANGE, (len(points), 1)), rng.standard_normal(points.shape)
            thresholds = log_densities - np.vecdot(momenta, momenta) / 2 - rng.standard_exponential(len(points))
            cosines, sines, new_points, new_forces = np.cos(angles), np.sin(angles), points, forces
            for _ in range(STEPS_PER_TRAJECTORY):
                momenta = momenta + angles / 2 * new_forces
                new_points, momenta = cosines * new_points + sines * momenta, cosines * momenta - sines * new_points
                new_log_densities, new_forces = self._evaluate_points(new_points)
                momenta += angles / 2 * new_forces
            is_accepted = new_log_densities - np.vecdot(momenta, momenta) / 2 > thresholds
            log_densities = np.where(is_accepted, new_log_densities, log_densities)
            points, forces = np.where(is_accepted[:, None], [new_points, new_forces], [points, forces])
            yield self._mode + points @ self._root.T

    def _evaluate_points(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the log posterior at `points`, and the gradient of its log ratio to the normal approximation."""
        parameters = self._mode + points @ self._root.T
        logits = self._compute_logits(parameters)
        probabilities, log_totals = _normalize_logits(logits)
        log_densities = logits.reshape(len(points), -1) @ self._counts.ravel() - log_totals @ self._row_weights
        residuals = self._counts - probabilities * self._row_weights
        by_weight = self._features @ (residuals if self._scores is None else self._scores.T @ residuals).mT
        gradients = np.hstack([residuals.sum(axis=2), by_weight.reshape(len(points), -1)])
        penalties = parameters @ self._precision
        log_densities += np.vecdot(parameters, self._shift - penalties / 2)
        return log_densities, (gradients + self._shift - penalties) @ self._root + points

    def _compute_logits(self, parameters: FloatArray) -> FloatArray:
        """Return the log odds against the first state, with shape (rows of `parameters`, other states, rows)."""
        count = self._logit_count
        shape = len(parameters), len(self._features), count if self._scores is None else 1
        predictors = parameters[:, count:].reshape(shape).mT @ self._features
        return (predictors if self._scores is None else predictors * self._scores) + parameters[:, :count, None]


def _normalize_logits(logits: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the probabilities of the states after the first, and the log of the total odds."""
    maxima = logits.max(axis=1, keepdims=True, initial=0.0)
    odds = np.exp(logits - maxima)
    totals = odds.sum(axis=1, keepdims=True) + np.exp(-maxima)
    return odds / totals, (maxima + np.log(totals))[:, 0]
