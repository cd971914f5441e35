"""Posteriors by sampling, with standard errors from the variance between independent batches."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray, UInt8Array, UInt64Array
from bnscale._utils.jit import kernel
from bnscale._utils.random import create_rng, create_rng_state, draw_log_weighted
from bnscale.exceptions import InputError, format_name_list
from bnscale.graph.dag import compute_group_offsets
from bnscale.graph.separation import find_ancestral_set
from bnscale.models.cpd import MAX_STATES
from bnscale.models.forward_sampling import ForwardSampler
from bnscale.models.inference.exact import DEFAULT_MEMORY, ExactInference, Scope
from bnscale.models.inference.particles import ParticleSampler
from bnscale.models.inference.propagation import END_AXIS, FIRST_AXIS, TABLE, FactorSet, get_scope
from bnscale.models.network import UNOBSERVED, Discrete, Network
from bnscale.models.rows import EncodedRows, compute_cell_indices, concatenate_rows

BATCH_COUNT = 32
MIN_EFFECTIVE_SAMPLES = 200  # with fewer, the error estimate itself is unreliable
MAX_BETWEEN_CHAIN_FRACTION = 0.05  # of a state's variance: an R-hat of about 1.025

WeightedDraws = tuple[EncodedRows, FloatArray]  # draws and their log weights


class UnreliableEstimateError(InputError):
    """A sampler failed its diagnostics."""


@dataclass(frozen=True)
class PosteriorEstimate:
    """A discrete scope's flat table, or a continuous variable's mean and standard deviation, with standard errors."""

    values: FloatArray
    errors: FloatArray


@dataclass(frozen=True)
class ApproximateInference:
    network: Network
    relevant: Collection[str]
    evidence: EncodedRows  # one row
    samples: int
    seed: int

    def run_likelihood_weighting(self, scopes: Sequence[Scope]) -> list[PosteriorEstimate]:
        """Estimate `scopes` by likelihood weighting (Fung and Chang 1990; Shachter and Peot 1990)."""
        return self._estimate_scopes(self._draw_batches(self._build_proposal(), self._batch_size, BATCH_COUNT), scopes)

    def run_gibbs(self, scopes: Sequence[Scope]) -> list[PosteriorEstimate]:
        """Estimate `scopes` by Gibbs sampling. Raise unless the chains are irreducible and agree on every variable."""
        return self._estimate_scopes(self._run_chains(), scopes)

    def run_smc(self, scopes: Sequence[Scope]) -> list[PosteriorEstimate]:
        """Estimate `scopes` by sequential Monte Carlo."""
        return self._estimate_scopes(self._iter_smc_batches(), scopes)

    def draw_posterior_rows(self) -> EncodedRows:
        """Return about `samples` equally weighted draws of the relevant variables, by sequential Monte Carlo."""
        batches, log_weights = zip(*self._iter_smc_batches(), strict=True)
        if not (max_log_weight := np.max(log_weights)) > -np.inf:
            raise UnreliableEstimateError(f"The evidence is impossible or too unlikely for samples={self.samples}.")
        totals = np.exp(np.concatenate(log_weights) - max_log_weight).cumsum()
        rows = concatenate_rows(batches)
        return rows.select(totals.searchsorted((np.arange(len(totals)) + 0.5) * totals[-1] / len(totals)))

    def _iter_smc_batches(self) -> Iterator[WeightedDraws]:
        network = self.network.select_nodes(self.relevant)
        sampler = ParticleSampler(network, create_rng(self.seed, "smc"))
        evidence = {name: self.evidence.get_column(self.network, name) for name in network.nodes}
        for _ in range(BATCH_COUNT):
            particles = sampler.draw_particles(evidence, self._batch_size)
            rows = self.evidence.select(np.zeros(self._batch_size, np.int64))
            for name, column in particles.columns.items():
                rows.get_column(self.network, name)[:] = column[0]
            with np.errstate(divide="ignore"):
                log_weights = np.log(particles.weights[0]) + particles.log_evidence[0]
            yield rows, log_weights

    @property
    def _batch_size(self) -> int:
        return -(-self.samples // BATCH_COUNT)

    def _is_observed(self, name: str) -> bool:
        index = self.network.index[name]
        if name in self.network.discrete:
            return self.evidence.codes[index, 0] != UNOBSERVED
        return not math.isnan(self.evidence.values[index, 0])

    def _build_proposal(self) -> Network:
        """Return the network with a floor on the probabilities of the evidence's ancestors (Cheng and Druzdzel 2000).

        Otherwise a state that is never drawn would get probability 0 ± 0, however well it explains the evidence.
        """
        nodes = dict(self.network.nodes)
        observed = set(filter(self._is_observed, self.relevant))
        ancestors = find_ancestral_set(self.network.parents, observed) - observed
        tables = {name: node.table for name, node in self.network.tabular.items() if name in ancestors}
        # A draw then has at most about one raised state, which bounds the variance of the weights.
        floor = 1 / max(sum(table.shape[-1] - 1 for table in tables.values()), 100)
        for name, table in tables.items():
            if (is_rare := (table > 0) & (table < floor)).any():
                raised, node = np.where(is_rare, floor, table), self.network.discrete[name]
                nodes[name] = Discrete(name, node.states, raised / raised.sum(-1, keepdims=True), node.parents)
        return self.network.replace_nodes(nodes.values())

    def _draw_batches(self, proposal: Network, draw_count: int, batch_count: int) -> Iterator[WeightedDraws]:
        sampler = ForwardSampler(proposal, self.seed)
        for _ in range(batch_count):
            rows, log_weights = self.evidence.select(np.zeros(draw_count, np.int64)), np.zeros(draw_count)
            for name in filter(self.relevant.__contains__, self.network.order):
                if self._is_observed(name):
                    log_weights += _compute_log_density(self.network, rows, name)
                    continue
                sampler.draw_variable(rows, name)
                if proposal[name] is not self.network[name]:
                    log_density = _compute_log_density(self.network, rows, name)
                    log_weights += log_density - _compute_log_density(proposal, rows, name)
            yield rows, log_weights

    def _run_chains(self) -> Iterator[WeightedDraws]:
        network = self.network
        hidden = [name for name in network.order if name in self.relevant and not self._is_observed(name)]
        self._check_irreducible()
        factors = ExactInference(network, self.relevant, DEFAULT_MEMORY).shared
        scope_sizes = factors.entries[:, END_AXIS] - factors.entries[:, FIRST_AXIS]
        incident = np.repeat(np.arange(len(scope_sizes)), scope_sizes)[np.argsort(factors.axes, kind="stable")]
        offsets = compute_group_offsets(factors.axes, len(network.discrete))
        state_counts = np.array(network.shape(network.discrete))
        indices = network.get_indices(hidden)
        prior_draws = next(self._draw_batches(network, BATCH_COUNT, 1))[0].codes
        frequencies: dict[str, list[FloatArray]] = {name: [] for name in hidden}
        for chain in range(BATCH_COUNT):
            rng, state = create_rng(self.seed, "gibbs", chain), prior_draws[:, chain].copy()
            if chain % 2:
                state[indices] = rng.integers(state_counts[indices])
            rows = self.evidence.select(np.zeros(self._batch_size, np.int64))
            rng_state, scratch = create_rng_state(rng), np.empty(MAX_STATES)
            for _ in ("burn-in", "sampling"):
                _run_sweeps(factors, state_counts, offsets, incident, indices, rng_state, scratch, state, rows.codes)
            first_draw = rows.select(slice(1))
            if sum(_compute_log_density(network, first_draw, name)[0] for name in self.relevant) == -np.inf:
                raise InputError("The evidence is impossible: it has probability 0 in the network.")
            for name, index in zip(hidden, indices, strict=True):
                frequencies[name].append(np.bincount(rows.codes[index], minlength=state_counts[index]) / rows.row_count)
            yield rows, np.zeros(rows.row_count)
        _check_agreement(frequencies)

    def _check_irreducible(self) -> None:
        for name in filter(self.relevant.__contains__, self.network.order):
            node = self.network[name]
            if not isinstance(node, Discrete):
                raise UnreliableEstimateError(f"Gibbs sampling does not support the continuous or logistic {name!r}.")
            codes = self.evidence.codes[self.network.get_indices(node.family), 0]
            table = node.table[tuple(slice(None) if code == UNOBSERVED else code for code in codes)]
            if table.ndim > 1 and not table.all():
                raise UnreliableEstimateError(f"Zeros in the table of {name!r} may make Gibbs chains reducible.")

    def _estimate_scopes(self, batches: Iterator[WeightedDraws], scopes: Sequence[Scope]) -> list[PosteriorEstimate]:
        """Return ratio estimates. Weights are relative to their batch's largest weight, and rescaled at the end."""
        log_scales, totals, squares, summaries = [], [], [], []
        for rows, log_weights in batches:
            if (max_log_weight := log_weights.max()) > -np.inf:
                weights = np.exp(log_weights - max_log_weight)
                log_scales.append(max_log_weight)
                totals.append(weights.sum())
                squares.append(weights @ weights)
                summaries.append([summarize_draws(self.network, rows, weights / totals[-1], scope) for scope in scopes])
        scales = np.exp(np.array(log_scales) - max(log_scales, default=0.0))
        effective_size = (scales @ totals) ** 2 / (scales**2 @ squares) if log_scales else 0.0
        if effective_size < MIN_EFFECTIVE_SAMPLES:
            raise UnreliableEstimateError(
                f"The evidence is {'' if log_scales else 'impossible or '}too unlikely: samples={self.samples} gives "
                f"an effective sample size of {effective_size:.0f}, and the minimum is {MIN_EFFECTIVE_SAMPLES}."
            )
        fractions, estimates = scales * totals / (scales @ totals), []
        for scope, by_batch in zip(scopes, map(np.array, zip(*summaries, strict=True)), strict=True):
            if is_continuous := scope[0] in self.network.continuous:
                by_batch[:, 1] += (by_batch[:, 0] - fractions @ by_batch[:, 0]) ** 2
            values = fractions @ by_batch
            errors = np.sqrt(fractions**2 @ (by_batch - values) ** 2 * BATCH_COUNT / (BATCH_COUNT - 1))
            if is_continuous:
                values[1] = math.sqrt(values[1])
                errors[1] /= 2 * values[1] or 1.0
            estimates.append(PosteriorEstimate(values, errors))
        return estimates


def summarize_draws(network: Network, rows: EncodedRows, weights: FloatArray, scope: Scope) -> FloatArray:
    """Return the flat table of `scope` in `rows` under `weights`, or its mean and variance in the table's units."""
    if scope[0] in network.discrete:
        cell_count = math.prod(network.shape(scope))
        return np.bincount(compute_cell_indices(network, rows, scope), weights, cell_count).astype(np.float64)
    values = network.to_table_units(scope[0], rows.get_column(network, scope[0]))
    return np.array([mean := weights @ values, weights @ (values - mean) ** 2])


def _compute_log_density(network: Network, rows: EncodedRows, name: str) -> FloatArray:
    node = network[name]
    return node.compute_log_density({member: rows.get_column(network, member) for member in node.family})


def _check_agreement(frequencies: Mapping[str, Sequence[FloatArray]]) -> None:
    def is_unmixed(by_chain: FloatArray) -> bool:
        overall = by_chain.mean(axis=0)
        return (by_chain.var(axis=0) > MAX_BETWEEN_CHAIN_FRACTION * overall * (1 - overall) + 1e-12).any()

    if unmixed := [name for name, by_chain in frequencies.items() if is_unmixed(np.array(by_chain))]:
        raise UnreliableEstimateError(f"The Gibbs chains did not mix: they disagree on {format_name_list(unmixed)}.")


@kernel
def _run_sweeps(
    factors: FactorSet, state_counts: IntArray, offsets: IntArray, incident: IntArray, hidden: IntArray,
    rng_state: UInt64Array, scratch: FloatArray, state: UInt8Array, draws: UInt8Array,
) -> None:  # fmt: skip
    """Redraw each of the `hidden` variables given the others, once for each column of `draws`."""
    for draw in range(draws.shape[1]):
        for variable in hidden:
            log_weights = scratch[: state_counts[variable]]
            log_weights[:] = 0.0
            state[variable] = 0
            for entry in incident[offsets[variable] : offsets[variable + 1]]:
                offset = stride = 0
                for member in get_scope(factors, entry):
                    offset = offset * state_counts[member] + state[member]
                    stride = 1 if member == variable else stride * state_counts[member]
                for code in range(len(log_weights)):
                    log_weights[code] += factors.log_tables[factors.entries[entry, TABLE] + offset + code * stride]
            state[variable] = draws[variable, draw] = draw_log_weighted(rng_state, log_weights)
