"""Predictions and log-likelihoods for each row of a batch: exact where that is feasible, and otherwise sampled."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray
from bnscale._utils.random import create_rng
from bnscale.graph.separation import find_ancestral_set
from bnscale.models.cpd import Columns
from bnscale.models.inference.exact import ExactInference
from bnscale.models.inference.expansion import NoClosedFormError, expand_additive_nodes, log_fallback
from bnscale.models.inference.particles import PARTICLES_PER_BATCH, Particles, ParticleSampler
from bnscale.models.network import MemoryLimitError, Network
from bnscale.models.rows import EncodedRows, find_missing

PARTICLE_COUNT = 512


def predict_rows(
    network: Network, targets: Sequence[str], inputs: Collection[str], rows: EncodedRows, memory: float
) -> dict[str, FloatArray]:
    """For each of `targets`, return each row's state probabilities, or its mean and standard deviation.

    Only `inputs` may be observed in `rows`. A row of probability 0 gets NaN. `memory` is in GB.
    """
    relevant = find_ancestral_set(network.parents, [*targets, *inputs])
    try:
        return _predict_exactly(expand_additive_nodes(network, relevant, {}), targets, relevant, rows, memory)
    except (MemoryLimitError, NoClosedFormError) as error:
        log_fallback(error)
        columns = rows.get_columns(network)
        return {name: _predict_by_sampling(network, name, inputs, columns) for name in targets}


def _predict_exactly(
    network: Network, targets: Sequence[str], relevant: Collection[str], rows: EncodedRows, memory: float
) -> dict[str, FloatArray]:
    discrete = [name for name in targets if name in network.discrete]
    inference = ExactInference(network, relevant, memory, by_row=[(name,) for name in discrete])
    batches: dict[str, list[FloatArray]] = {name: [] for name in targets}
    for posteriors in inference.run_in_batches(rows):
        tables = dict(zip(discrete, posteriors.by_row, strict=True))
        for name in targets:
            transform = network.transforms.get(name)
            predictions = tables[name] if name in tables else posteriors.compute_moments(name, transform).T
            predictions[~(posteriors.log_evidence > -np.inf)] = np.nan
            batches[name].append(predictions)
    return {name: np.concatenate(arrays) for name, arrays in batches.items()}


def compute_row_log_likelihoods(network: Network, rows: EncodedRows, memory: float) -> FloatArray:
    """Return the log density of the observed values of each of `rows`, in the table's units. `memory` is in GB."""
    columns = rows.get_columns(network)
    observed = [name for name, column in columns.items() if not find_missing(column).all()]
    if not (relevant := find_ancestral_set(network.parents, observed)):
        return np.zeros(rows.row_count)
    try:
        inference = ExactInference(expand_additive_nodes(network, relevant, {}), relevant, memory)
        result = np.concatenate([posteriors.log_evidence for posteriors in inference.run_in_batches(rows)])
    except (MemoryLimitError, NoClosedFormError) as error:
        log_fallback(error)
        result = np.empty(rows.row_count)
        sampler = ParticleSampler(network.select_nodes(relevant), create_rng(1, "log-likelihood"))
        for indices, particles in _iter_particles(sampler, columns, _find_incomplete(columns, relevant)):
            result[indices] = particles.log_evidence
    for name, transform in network.transforms.items():
        result += np.nan_to_num(transform.compute_log_slope(columns[name]))
    return result


def _predict_by_sampling(network: Network, target: str, inputs: Collection[str], columns: Columns) -> FloatArray:
    """Average the target's distribution given each particle: one particle is exact if its blanket is observed."""
    network = network.select_nodes(find_ancestral_set(network.parents, [target, *inputs]))
    sampler = ParticleSampler(network, create_rng(1, "predict"))
    blanket, has_children = sampler.get_blanket(target), any(parent == target for parent, _ in network.edges)
    node = network.continuous.get(target)
    required = blanket if node and has_children else set(blanket) - {target}
    is_sampled = _find_incomplete(columns, required)
    result = np.empty((len(is_sampled), 2 if node else len(network.discrete[target].states)))
    for indices, particles in _iter_particles(sampler, columns, is_sampled):
        weights, is_possible = particles.weights, particles.log_evidence > -np.inf
        if node is None:
            local = {name: particles.columns[name] for name in blanket}
            probabilities, has_state = sampler.compute_conditional(target, local, {})
            result[indices] = np.einsum("rp,rps->rs", weights, probabilities)
            is_possible = is_possible if weights.shape[1] > 1 else has_state[:, 0]
        else:
            moments = (particles.columns[target], 0.0) if has_children else node.compute_moments(particles.columns)
            means, variances = (np.broadcast_to(moment, weights.shape) for moment in moments)
            if has_children:
                means = network.to_table_units(target, means)
            elif target in network.transforms:
                means, variances = network.transforms[target].convert_moments(means, variances)
            mean = np.vecdot(weights, means)
            result[indices] = np.c_[mean, np.sqrt(np.vecdot(weights, variances + (means - mean[:, None]) ** 2))]
        result[indices[~is_possible]] = np.nan
    return result


def _find_incomplete(columns: Columns, names: Collection[str]) -> BoolArray:
    is_incomplete = np.zeros(len(next(iter(columns.values()))), np.bool_)
    for name in names:
        is_incomplete |= find_missing(columns[name])
    return is_incomplete


def _iter_particles(
    sampler: ParticleSampler, columns: Columns, is_sampled: BoolArray
) -> Iterator[tuple[IntArray, Particles]]:
    """Yield row indices with their particles: PARTICLE_COUNT for a row that `is_sampled`, and one for any other."""
    for mask, particle_count in ((~is_sampled, 1), (is_sampled, PARTICLE_COUNT)):
        rows, batch_size = np.flatnonzero(mask), PARTICLES_PER_BATCH // particle_count
        for start in range(0, len(rows), batch_size):
            indices = rows[start : start + batch_size]
            evidence = {name: column[indices] for name, column in columns.items()}
            yield indices, sampler.draw_particles(evidence, particle_count)
