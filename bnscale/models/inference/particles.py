"""Sampling the missing values of many rows at once, for any CPDs.

Sequential Monte Carlo (Del Moral, Doucet and Jasra 2006) starts from forward samples, and raises the likelihood of each
row's observed values to a power that grows from 0 to 1. Between powers it resamples, and redraws each missing value.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray
from bnscale.models.cpd import Columns, ContinuousCPD, DiscreteCPD, draw_codes
from bnscale.models.network import Network
from bnscale.models.rows import find_missing

MIN_EFFECTIVE_FRACTION = 0.5  # of a row's possible particles, after each increase of the power
MAX_STAGE_COUNT = 200
PARTICLES_PER_BATCH = 1 << 15
MAX_CANDIDATE_CELLS = 1 << 18  # the number of states that are evaluated at once, times rows and particles

MissingMasks = Mapping[str, BoolArray]  # by row, for the variables that have missing values


@dataclass(frozen=True)
class Particles:
    columns: dict[str, np.ndarray]  # shape (rows, particles), or (rows, 1) for a variable without missing values
    weights: FloatArray  # shape (rows, particles); each row sums to 1
    log_evidence: FloatArray  # by row


class ParticleSampler:
    """Samples the missing values of the variables of `network` with `rng`."""

    def __init__(self, network: Network, rng: np.random.Generator) -> None:
        self._network, self._rng = network, rng
        self._children: dict[str, list[str]] = {name: [] for name in network.nodes}
        for parent, child in network.edges:
            self._children[parent].append(child)

    def get_blanket(self, name: str) -> list[str]:
        """Return `name` and its Markov blanket."""
        nodes = (self._network[member] for member in (name, *self._children[name]))
        return list(dict.fromkeys(member for node in nodes for member in node.family))

    def draw_forward(self, evidence: Columns, particle_count: int) -> tuple[dict[str, np.ndarray], MissingMasks]:
        """Return `particle_count` completions of each row of `evidence`, each value drawn given only its parents."""
        columns, missing = {}, {}
        for name in self._network.order:
            columns[name] = evidence[name][:, None]
            if (is_missing := find_missing(evidence[name])).any():
                node, missing[name] = self._network[name], is_missing
                columns[name] = columns[name].repeat(particle_count, axis=1)
                parents = {parent: columns[parent][is_missing] for parent in node.parents}
                columns[name][is_missing] = node.draw_values(parents, (is_missing.sum(), particle_count), self._rng)
        return columns, missing

    def draw_particles(self, evidence: Columns, particle_count: int) -> Particles:
        """Return `particle_count` weighted draws from the posterior of the missing values in each row of `evidence`."""
        columns, missing = self.draw_forward(evidence, particle_count)
        row_count = len(next(iter(columns.values())))
        result = Particles(columns, np.empty((row_count, particle_count)), np.zeros(row_count))
        active, remaining = np.arange(row_count), np.ones(row_count)
        for stage in range(MAX_STAGE_COUNT, 0, -1):
            log_likelihoods = np.zeros((len(active), particle_count))
            for name, node in self._network.nodes.items():
                if name not in missing or not missing[name].all():
                    log_density = node.compute_log_density(columns)
                    is_missing = missing[name][:, None] if name in missing else False
                    log_likelihoods += np.where(is_missing, 0.0, log_density)
            steps = _choose_steps(log_likelihoods, remaining) if stage > 1 else remaining
            weights, log_means = normalize_weights(steps[:, None] * log_likelihoods)
            result.weights[active] = weights
            result.log_evidence[active] += log_means
            for name in missing:
                result.columns[name][active] = columns[name]
            if not (is_active := steps < remaining).any():
                break
            active, remaining = active[is_active], (remaining - steps)[is_active]
            ancestors = self._resample(weights[is_active])
            columns = {name: column[is_active] for name, column in columns.items()}
            columns |= {name: np.take_along_axis(columns[name], ancestors, axis=1) for name in missing}
            missing = {name: mask[is_active] for name, mask in missing.items()}
            self.redraw_missing(columns, missing, 1 - remaining)
        return result

    def fill_missing(self, columns: Columns, particle_count: int) -> None:
        """Replace the missing values of each row of `columns` in place, by one of `particle_count` particles."""
        row_count, batch_size = len(next(iter(columns.values()))), PARTICLES_PER_BATCH // particle_count
        for start in range(0, row_count, batch_size):
            evidence = {name: column[start : start + batch_size] for name, column in columns.items()}
            particles = self.draw_particles(evidence, particle_count)
            chosen = draw_codes(particles.weights, particles.log_evidence.shape, self._rng)[:, None]
            for name, column in particles.columns.items():
                if column.shape == particles.weights.shape:
                    evidence[name][:] = np.take_along_axis(column, chosen, axis=1)[:, 0]

    def redraw_missing(self, columns: Columns, missing: MissingMasks, powers: FloatArray | None = None) -> None:
        """Redraw each `missing` value in `columns` given the others. `powers` tempers each row's observed values."""
        for name, rows in missing.items():
            if not rows.any():
                continue
            local = {member: columns[member][rows] for member in self.get_blanket(name)}
            exponents = {}
            for child in self._children[name] if powers is not None else ():
                is_missing = missing[child][rows] if child in missing else False
                exponents[child] = np.where(is_missing, 1.0, powers[rows])[:, None]  # type: ignore[index]
            node = self._network[name]
            if isinstance(node, DiscreteCPD):
                probabilities = self.compute_conditional(name, local, exponents)[0]
                columns[name][rows] = draw_codes(probabilities, local[name].shape, self._rng)
            else:
                columns[name][rows] = self._run_metropolis(node, local, exponents)

    def compute_conditional(self, name: str, columns: Columns, exponents: Columns) -> tuple[FloatArray, BoolArray]:
        """Return the probabilities of the states of `name` given all other `columns`, and where any state is possible.

        The density of a child in `exponents` is raised to that power.
        """
        codes = np.arange(len(self._network.discrete[name].states), dtype=np.uint8)[:, None, None]
        shape = np.broadcast_shapes(*(column.shape for column in columns.values()))
        log_weights, step = np.empty((len(codes), *shape)), max(MAX_CANDIDATE_CELLS // (shape[0] * shape[1]), 1)
        for start in range(0, len(codes), step):
            log_weights[start : start + step] = self._score_values(
                name, codes[start : start + step], columns, exponents
            )
        probabilities, log_means = normalize_weights(np.moveaxis(log_weights, 0, -1))
        return probabilities, log_means > -np.inf

    def _score_values(self, name: str, values: np.ndarray, columns: Columns, exponents: Columns) -> FloatArray:
        columns = {**columns, name: values}
        total = self._network[name].compute_log_density(columns)
        for child in self._children[name]:
            log_density = self._network[child].compute_log_density(columns)
            total = total + (log_density * exponents[child] if child in exponents else log_density)
        return total

    def _run_metropolis(self, node: ContinuousCPD, columns: Columns, exponents: Columns) -> FloatArray:
        """Take an independence step, which is exact if the children are linear, and then a random-walk step."""
        name, current, rng = node.name, columns[node.name], self._rng
        if not self._children[name]:
            return node.draw_values(columns, current.shape, rng)
        mean, variance = node.compute_moments(columns)
        mean, deviation = np.broadcast_to(mean, current.shape), np.sqrt(variance)
        points = np.stack([mean - deviation, mean, mean + deviation, current])
        below, middle, above, score = self._score_values(name, points, columns, exponents)
        # The normal density through the first three points; it is no wider than that given the parents alone.
        precision = np.maximum(2 * middle - below - above, 1.0)
        center, spread = mean + deviation * (above - below) / (2 * precision), deviation / np.sqrt(precision)
        noise = rng.standard_normal((2, *current.shape))
        proposal, correction = center + spread * noise[0], (noise[0] ** 2 - ((current - center) / spread) ** 2) / 2
        for step in (0.0, deviation * noise[1] * np.exp(rng.uniform(-3.0, 1.0, current.shape))):
            proposal = proposal + step
            proposed_score = self._score_values(name, proposal, columns, exponents)
            is_accepted = proposed_score - score + correction > -rng.standard_exponential(current.shape)
            current, score = np.where(is_accepted, proposal, current), np.where(is_accepted, proposed_score, score)
            proposal, correction = current, np.zeros(())
        return current

    def _resample(self, weights: FloatArray) -> np.ndarray:
        """Return the particle indices that systematic resampling selects in each row of `weights`."""
        row_count, particle_count = weights.shape
        totals = weights.cumsum(axis=1)
        ends = np.floor(totals / totals[:, -1:] * particle_count + self._rng.random((row_count, 1))).astype(np.int64)
        copies = np.diff(np.minimum(ends, particle_count), axis=1, prepend=0)
        return np.tile(np.arange(particle_count), row_count).repeat(copies.ravel()).reshape(weights.shape)


def normalize_weights(log_weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return e^`log_weights` scaled to sum to 1 on the last axis (uniform if all are 0), and the log of their mean."""
    maxima = log_weights.max(axis=-1, keepdims=True)
    weights = np.exp(log_weights - np.where(maxima > -np.inf, maxima, 0.0)) + (maxima == -np.inf)
    totals = weights.sum(axis=-1, keepdims=True)
    return weights / totals, (maxima + np.log(totals / weights.shape[-1]))[..., 0]


def _choose_steps(log_likelihoods: FloatArray, remaining: FloatArray) -> FloatArray:
    """Halve each row's `remaining` power until its particles keep MIN_EFFECTIVE_FRACTION of their effective count."""
    steps, rows = remaining.copy(), np.arange(len(remaining))
    required = MIN_EFFECTIVE_FRACTION * (log_likelihoods > -np.inf).sum(axis=1)
    while len(rows):
        weights = normalize_weights(steps[rows, None] * log_likelihoods[rows])[0]
        rows = rows[(1 / np.vecdot(weights, weights) < required[rows]) & (steps[rows] > 1e-15)]
        steps[rows] /= 2
    return steps
