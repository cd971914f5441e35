"""Posteriors under one set of evidence, by exact inference where that is feasible and otherwise by a sampler."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np

from bnscale._utils.arrays import FloatArray
from bnscale._utils.progress import log
from bnscale.exceptions import InputError, format_name_list
from bnscale.graph.separation import find_ancestral_set
from bnscale.models.cpd import Value
from bnscale.models.inference.annealing import anneal_states
from bnscale.models.inference.approximate import ApproximateInference, PosteriorEstimate, UnreliableEstimateError
from bnscale.models.inference.exact import MAX_SECONDS, ExactInference, RowPosteriors, Scope
from bnscale.models.inference.expansion import NoClosedFormError, expand_additive_nodes, log_fallback
from bnscale.models.network import MemoryLimitError, Network
from bnscale.models.rows import EncodedRows, make_unobserved_rows

MIN_MODE_COUNT = 50
FIRST_ATTEMPT_SECONDS = 5.0  # if conditioning would take longer, separate trees for fewer variables are tried first

Assignment = Mapping[str, Value]
Answer = TypeVar("Answer")


class PosteriorEstimator:
    """Computes posteriors in `network`. `method`, `memory`, `samples` and `seed` are as in `Inference`."""

    def __init__(self, network: Network, method: str, memory: float, samples: int, seed: int) -> None:
        self.network, self._method, self._memory, self._samples, self._seed = network, method, memory, samples, seed
        self._get_exact_inference = lru_cache(maxsize=2)(partial(ExactInference, network, memory=memory))

    def replace_network(self, network: Network) -> "PosteriorEstimator":
        """Return an estimator for `network` with the same settings."""
        return PosteriorEstimator(network, self._method, self._memory, self._samples, self._seed)

    def run_exact(
        self, names: Iterable[str], evidence: Assignment, max_seconds: float = MAX_SECONDS, **options: Any
    ) -> RowPosteriors:
        """Run `ExactInference`, with `options` and `max_seconds`, on the ancestors of `names` and `evidence`."""
        row, relevant = _encode_evidence(self.network, evidence), self._find_relevant(names, evidence)
        if self.network.additive:
            inference = ExactInference(self._expand_nodes(relevant, evidence), relevant, self._memory, **options)
        else:
            inference = self._get_exact_inference(relevant, **options)
        posteriors = inference.run(row, max_seconds)
        if not posteriors.log_evidence[0] > -np.inf:
            assignments = format_name_list(f"{name}={value}" for name, value in evidence.items())
            raise InputError(f"The evidence {assignments} is impossible: it has probability 0 in the network.")
        return posteriors

    def try_exact(self, compute_answer: Callable[[], Answer], quiet: bool = False) -> Answer | None:
        """Return the result of `compute_answer`, or None if exact inference is infeasible and the method may sample.

        `quiet` is as in `log_fallback`.
        """
        try:
            return compute_answer()
        except (MemoryLimitError, NoClosedFormError) as error:
            if self._method == "exact":
                raise
            log_fallback(error, quiet)
            return None

    def sample_mode(self, names: Sequence[str], evidence: Assignment) -> tuple[np.ndarray, float]:
        """Return the approximate MAP state codes of the discrete `names` under `evidence`, and their log posterior."""
        relevant = self._find_relevant(names, evidence)
        if relevant <= {*names, *evidence}:
            log.info("maximized by simulated annealing, which may miss the most probable state")
            columns = _encode_evidence(self.network, evidence).get_columns(self.network)
            best, log_posterior = anneal_states(self.network.select_nodes(relevant), columns, self._seed)
            return np.array([best.get(name, columns[name][0]) for name in names]), log_posterior
        codes = self.draw_rows(names, evidence).codes[self.network.get_indices(names)]
        states, counts = np.unique(codes, axis=1, return_counts=True)
        if counts.max() < MIN_MODE_COUNT:
            raise UnreliableEstimateError(
                f"No joint state occurs {MIN_MODE_COUNT} times in samples={self._samples}. Name fewer variables, or "
                "increase --samples."
            )
        return states[:, counts.argmax()], math.log(counts.max() / counts.sum())

    def compute_joint_moments(self, names: Sequence[str], evidence: Assignment) -> tuple[FloatArray, FloatArray]:
        """Return the exact mean and covariance of the continuous `names` under `evidence`, in the units of the CPDs."""
        posteriors = self.run_exact(names, evidence, joint=tuple(names))
        block, (weights,) = next(pair for pair in posteriors.blocks if names[0] in pair[0].hidden)
        indices = [block.names.index(name) for name in names]
        mean = weights @ block.means[:, 0, indices]
        shifts = block.means[:, 0, indices] - mean
        within = np.tensordot(weights, block.covariances, 1)[np.ix_(indices, indices)]
        return mean, within + (weights * shifts.T) @ shifts

    def create_sampler(self, names: Iterable[str], evidence: Assignment) -> ApproximateInference:
        """Return the samplers for the ancestors of `names` and `evidence`."""
        relevant, row = self._find_relevant(names, evidence), _encode_evidence(self.network, evidence)
        return ApproximateInference(self.network, relevant, row, self._samples, self._seed)

    def draw_rows(self, names: Iterable[str], evidence: Assignment) -> EncodedRows:
        """Return posterior draws of `names` under `evidence`."""
        log.info("sampled with method=smc")
        return self.create_sampler(names, evidence).draw_posterior_rows()

    def estimate_scopes(
        self, scopes: Sequence[Scope], evidence: Assignment, quiet: bool = False
    ) -> tuple[str, list[PosteriorEstimate]]:
        """Return the method used, and the posterior of each of `scopes` under `evidence`. `quiet` logs nothing."""
        methods = [self._method]
        if self._method in ("auto", "exact"):
            if (exact := self.try_exact(lambda: self._estimate_exactly(scopes, evidence), quiet)) is not None:
                return "exact", exact
            methods = ["smc"] if self.network.additive else ["weighting", "gibbs"]
        sampler, reasons = self.create_sampler([name for scope in scopes for name in scope], evidence), []
        samplers = {"weighting": sampler.run_likelihood_weighting, "gibbs": sampler.run_gibbs, "smc": sampler.run_smc}
        for method in methods:
            try:
                estimates = samplers[method](scopes)
                max_error = max((estimate.errors.max() for estimate in estimates), default=0.0)
                report = log.debug if quiet else log.info
                report("sampled with method=%s; the largest standard error is %.2g", method, max_error)
                return method, estimates
            except UnreliableEstimateError as error:
                reasons.append(str(error))
        raise UnreliableEstimateError(
            f"{' '.join(reasons)} Increase --samples, or use --method exact with more --memory."
        )

    def _find_relevant(self, names: Iterable[str], evidence: Assignment) -> frozenset[str]:
        return frozenset(find_ancestral_set(self.network.parents, [*names, *evidence]))

    def _expand_nodes(self, relevant: Collection[str], evidence: Assignment) -> Network:
        row = _encode_evidence(self.network, evidence)
        columns = {name: row.get_column(self.network, name) for name in evidence}
        return expand_additive_nodes(self.network, relevant, columns)

    def _estimate_exactly(self, scopes: Sequence[Scope], evidence: Assignment) -> list[PosteriorEstimate]:
        values = dict[Scope, FloatArray]()
        try:
            self._add_exact_values(values, scopes, evidence, FIRST_ATTEMPT_SECONDS)
        except MemoryLimitError:
            self._add_exact_values(values, [scope for scope in scopes if scope not in values], evidence, MAX_SECONDS)
        no_errors = np.zeros(0)
        return [PosteriorEstimate(values[scope], no_errors) for scope in scopes]

    def _add_exact_values(
        self, values: dict[Scope, FloatArray], scopes: Sequence[Scope], evidence: Assignment, max_seconds: float
    ) -> None:
        discrete = tuple(scope for scope in scopes if scope[0] in self.network.discrete)
        names = [name for scope in scopes for name in scope]
        try:
            posteriors = self.run_exact(names, evidence, max_seconds, summed=discrete)
        except MemoryLimitError:
            if len(scopes) < 2:
                raise
            # Fewer variables have fewer ancestors, and so a smaller tree.
            for half in (scopes[: len(scopes) // 2], scopes[len(scopes) // 2 :]):
                self._add_exact_values(values, half, evidence, max_seconds / 2)
            return
        values.update(zip(discrete, posteriors.summed, strict=True))
        for name in (scope[0] for scope in scopes if scope not in values):
            if name in evidence:
                values[(name,)] = np.array([float(evidence[name]), 0.0])
            else:
                values[(name,)] = posteriors.compute_moments(name, self.network.transforms.get(name))[:, 0]


def _encode_evidence(network: Network, evidence: Assignment) -> EncodedRows:
    row = make_unobserved_rows(network, 1)
    for name, value in evidence.items():
        if node := network.discrete.get(network[name].name):
            row.codes[network.index[name], 0] = node.code(value)
            continue
        try:
            number = np.asarray_chkfinite(value, np.float64).reshape(1)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name!r} is continuous, so its value must be a finite number, not {value!r}.") from error
        row.values[network.index[name]] = network.to_model_units(name, number, strict=True)
    return row
