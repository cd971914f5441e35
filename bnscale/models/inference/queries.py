"""Queries on a network: posteriors, most probable states, and the most informative variables to observe next."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bnscale._utils.arrays import FloatArray
from bnscale.exceptions import InputError, format_name_list
from bnscale.models.cpd import Value
from bnscale.models.inference.estimator import PosteriorEstimator
from bnscale.models.inference.exact import DEFAULT_MEMORY, Scope
from bnscale.models.inference.information import compute_information
from bnscale.models.network import Network, remove_incoming_edges, to_names

if TYPE_CHECKING:
    import pandas as pd

METHODS = ("auto", "exact", "weighting", "gibbs", "smc")

Evidence = Mapping[str, Value] | None
OptionalNames = str | Iterable[str] | None


class Marginals(dict[str, dict[str, float]]):
    """{variable: {state: probability}}, or {"mean": …, "sd": …} for a continuous variable.

    `method` names the inference method. If it is a sampler, `errors` has the standard errors in the same form.
    `intervals`, if requested, has the (low, high) credible interval of each value.
    """

    method: str = "exact"
    errors: dict[str, dict[str, float]] | None = None
    intervals: dict[str, dict[str, tuple[float, float]]] | None = None


class Inference:
    """Answers queries on `network` under the interventions `do`. Not thread-safe.

    It caches its latest junction trees, so new values of the same observed variables are cheap. `memory` limits one
    tree, in GB; above it, `method` "auto" falls back to sampling, with `samples` draws and the random `seed`. With a
    `level` such as 0.95, marginals and discrete joints get central credible intervals from `draws` posterior draws of
    the parameters.
    """

    def __init__(
        self, network: Network, do: Evidence = None, method: str = "auto", memory: float = DEFAULT_MEMORY,
        samples: int = 100_000, seed: int = 1, level: float | None = None, draws: int = 1000,
    ) -> None:  # fmt: skip
        if method not in METHODS:
            raise InputError(f"Unknown method {method!r}. Choose from {format_name_list(METHODS)}.")
        if not (0 < memory < math.inf and samples >= 1000 and seed >= 0):
            raise InputError(f"Expected memory > 0, samples >= 1000 and seed >= 0, not {memory=}, {samples=}, {seed=}.")
        if not ((level is None or 0 < level < 1) and draws >= 20):
            raise InputError(
                f"Expected a level between 0 and 1, such as 0.95, and draws >= 20, not {level=}, {draws=}."
            )
        self._do, self._fitted, self._level, self._draws = dict(do or {}), network, level, draws
        self.network, self._samples, self._seed = remove_incoming_edges(network, self._do), samples, seed
        self._estimator = PosteriorEstimator(self.network, method, memory, samples, seed)

    def marginals(self, variables: OptionalNames = None, given: Evidence = None) -> Marginals:
        """Return the posterior of each of `variables` (default: all unobserved ones) under the evidence `given`."""
        evidence = self._merge_evidence(given)
        names = self._resolve_names(variables, evidence)
        scopes = [(name,) for name in names]
        method, estimates = self._estimator.estimate_scopes(scopes, evidence)

        def label_values(arrays: Iterable[FloatArray]) -> dict[str, dict[str, Any]]:
            return {
                name: dict(zip(getattr(self.network[name], "states", ("mean", "sd")), array.tolist(), strict=True))
                for name, array in zip(names, arrays, strict=True)
            }

        result = Marginals(label_values(estimate.values for estimate in estimates))
        if method != "exact":
            result.method, result.errors = method, label_values(estimate.errors for estimate in estimates)
        if self._level:
            bounds = label_values(self._compute_intervals(scopes, evidence, method, self._level))
            result.intervals = {name: {key: tuple(pair) for key, pair in bounds[name].items()} for name in names}
        return result

    def joint(self, variables: OptionalNames = None, given: Evidence = None) -> "pd.DataFrame":
        """Return the joint posterior of `variables` under the evidence `given`.

        Discrete: each combination's `probability`, `error` if sampled, and `low` and `high` if there is a `level`.
        Continuous: each `mean`, then covariances.
        """
        import pandas as pd  # marginals take far less time than this import

        evidence = self._merge_evidence(given)
        names = self._resolve_names(variables, evidence)
        if observed := sorted(evidence.keys() & names):
            raise InputError(f"{format_name_list(observed)} cannot be in both variables and given. Remove it from one.")
        if names and all(name in self.network.discrete for name in names):
            method, (estimate,) = self._estimator.estimate_scopes([tuple(names)], evidence)
            index = pd.MultiIndex.from_product([self.network.discrete[name].states for name in names], names=names)
            errors = {} if method == "exact" else {"error": estimate.errors}
            if self._level:
                low, high = self._compute_intervals([tuple(names)], evidence, method, self._level)[0].T
                errors |= {"low": low, "high": high}
            return pd.DataFrame({"probability": estimate.values} | errors, index)
        if not names or any(name in self.network.discrete for name in names):
            raise InputError("The variables of a joint posterior must be all discrete or all continuous.")
        self._reject_level("a continuous joint posterior")
        compute_moments = partial(self._estimator.compute_joint_moments, names, evidence)
        if self.network.transforms.keys().isdisjoint(names) and (moments := self._estimator.try_exact(compute_moments)):
            mean, covariance = moments
        else:
            rows = self._estimator.draw_rows(names, evidence)
            values = np.array(
                [self.network.to_table_units(name, rows.get_column(self.network, name)) for name in names]
            )
            mean, covariance = values.mean(axis=1), np.atleast_2d(np.cov(values))
        return pd.DataFrame(np.column_stack([mean, covariance]), names, ["mean", *names])

    def most_probable(self, variables: OptionalNames = None, given: Evidence = None) -> tuple[dict[str, Value], float]:
        """Return the MAP state of `variables` (default: all unobserved ones) under `given`, and its log posterior.

        Discrete variables are maximized with all others summed out. Continuous ones then get their posterior means.
        """
        evidence = self._merge_evidence(given)
        names = self._resolve_names(variables, evidence)
        discrete = tuple(name for name in names if name in self.network.discrete)
        self._reject_level("the most probable state")
        exact = self._estimator.try_exact(lambda: self._maximize_exactly(discrete, evidence))
        codes, log_posterior = exact or self._estimator.sample_mode(discrete, evidence)
        states: dict[str, Value] = {
            name: self.network.discrete[name].states[code] for name, code in zip(discrete, codes, strict=True)
        }
        continuous = [(name,) for name in names if name not in states]
        estimates = self._estimator.estimate_scopes(continuous, evidence | states)[1] if continuous else []
        states |= {name: float(estimate.values[0]) for (name,), estimate in zip(continuous, estimates, strict=True)}
        return {name: states[name] for name in names}, min(log_posterior, 0.0)

    def next_questions(self, target: str, given: Evidence = None, among: OptionalNames = None) -> dict[str, float]:
        """Rank the unobserved variables `among` by mutual information with `target` under `given`, in bits.

        Between continuous variables it is computed from the correlation, which is exact unless they follow a mixture.
        """
        evidence = self._merge_evidence(given)
        if self.network[target].name in evidence:
            raise InputError(f"The target {target!r} is already given. Remove it from the evidence.")
        names = [name for name in self._resolve_names(among, evidence) if name != target and name not in evidence]
        self._reject_level("mutual information")
        gains = compute_information(self._estimator, target, names, evidence)
        bits = {name: max(0.0, round(float(gains[name]) / math.log(2), 12)) for name in names}
        return dict(sorted(bits.items(), key=lambda item: -item[1]))

    def _merge_evidence(self, given: Evidence) -> dict[str, Value]:
        if conflicts := self._do.keys() & (given or {}).keys():
            raise InputError(
                f"{format_name_list(sorted(conflicts))} cannot be in both do and given. Remove it from one."
            )
        return self._do | dict(given or {})

    def _resolve_names(self, variables: OptionalNames, evidence: Mapping[str, Value]) -> list[str]:
        if variables is None:
            return [name for name in self.network.measured if name not in evidence]
        return [self.network[name].name for name in dict.fromkeys(to_names(variables))]

    def _maximize_exactly(self, names: Scope, evidence: Mapping[str, Value]) -> tuple[np.ndarray, float]:
        best = self._estimator.run_exact(names, evidence, maximized=names)
        log_evidence = self._estimator.run_exact((), evidence).log_evidence[0]
        return best.codes[self.network.get_indices(names), 0], float(best.log_evidence[0] - log_evidence)

    def _reject_level(self, question: str) -> None:
        if self._level:
            raise InputError(f"Credible intervals are available for marginals and discrete joints, not for {question}.")

    def _compute_intervals(
        self, scopes: Sequence[Scope], evidence: Mapping[str, Value], method: str, level: float
    ) -> list[FloatArray]:
        """Return the central `level` interval of each value of each of `scopes`, with shape (values, 2)."""
        from bnscale.models.inference.credible import compute_intervals  # imports the fitting code

        options = method != "exact", level, self._draws, self._seed
        return compute_intervals(self._estimator, self._fitted, self._do, scopes, evidence, *options)


def query(network: Network, variables: OptionalNames = None, given: Evidence = None, **options: Any) -> Marginals:
    """Return the marginal posteriors of `variables` in `network` under `given`. `options` go to `Inference`."""
    return Inference(network, **options).marginals(variables, given)
