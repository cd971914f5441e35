"""A row sample in feature space, and the quick searches and regressions on it that model selection relies on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray, Int32Array, IntArray
from bnscale._utils.random import create_rng
from bnscale.graph.dag import Edges, make_empty_edges
from bnscale.scores.local_models.base import FactorPosterior, FeatureSpec, ProblemSpec
from bnscale.scores.problem import build_problem
from bnscale.search.restart import GREEDY_DESCENT, ONE_ROUND, search_dag
from bnscale.stats.gram import compute_gram
from bnscale.stats.least_squares import solve_least_squares
from bnscale.stats.sufficient import SufficientStatistics


@dataclass(frozen=True)
class PilotSample:
    spec: ProblemSpec
    values: FloatArray  # centered features, with unit variance and uncorrelated within each variable
    regimes: Int32Array | None
    row_count: float  # the effective number

    @cached_property
    def covariance(self) -> FloatArray:
        return self.values.T @ self.values / len(self.values)

    @cached_property
    def _statistics(self) -> SufficientStatistics:
        columns, row_count = np.arange(self.values.shape[1]), len(self.values)
        statistics = SufficientStatistics(row_count, columns, columns, regimes=self.regimes)
        if self.regimes is not None:
            return replace(statistics, values=self.values)
        return replace(statistics, gram_slices=[[compute_gram(self.values.copy())]])

    def search_dag(self, features: FeatureSpec, start: Edges | None = None, is_thorough: bool = False) -> Edges:
        """Return a good DAG under `features`, from `start` if given. `is_thorough` adds a round of annealing."""
        spec = replace(self.spec, features=replace(features, row_weight=self.row_count / len(self.values)))
        budget, rng = ONE_ROUND if is_thorough else GREEDY_DESCENT, create_rng(0, "pilot")
        return search_dag(build_problem(spec, self._statistics), budget, features.interactions, rng, start).edges

    def compute_conditional_covariance(self, factors: FactorPosterior | None) -> FloatArray:
        """Return the expected covariance of the features given `factors`."""
        return factors.condition_scatter(self.covariance, 1.0) if factors else self.covariance

    def compute_dag_residuals(self, features: FeatureSpec, edges: Edges) -> FloatArray:
        """Return the standardized response columns given the hidden factors and their parents in `edges`."""
        values = self.values
        if factors := features.factors:
            values = values - values @ factors.weights @ factors.compute_regression(self.covariance, 1.0)[0]
        return values @ compute_residual_map(values.T @ values / len(values), features, edges)[0]

    def list_roots(self) -> list[int]:
        """Return the variables whose dependence the knowledge leaves unmodeled, if the rows can estimate it."""
        roots = np.flatnonzero(~self.spec.constraints.nodes["may_be_child"]).tolist()
        return roots if 4 * len(roots) < len(self.values) else []

    def select_common_regime(self) -> "PilotSample":
        """Return the rows of the most frequent regime, since an intervention changes its target's residuals."""
        if self.regimes is None:
            return self
        values = self.values[self.regimes == np.bincount(self.regimes).argmax()]
        return PilotSample(
            self.spec, values - values.mean(axis=0), None, self.row_count * len(values) / len(self.values)
        )

    def mark_observed_rows(self, variable: int) -> BoolArray:
        """Return the rows in which `variable` was not intervened on."""
        if self.regimes is None:
            return np.ones(len(self.values), bool)
        return np.array([variable not in targets for targets in self.spec.targets])[self.regimes]


def fit_dag_precision(spec: ProblemSpec, values: FloatArray) -> FloatArray:
    """Return the inverse covariance of the continuous rows `values` under a linear pilot DAG for `spec`."""
    size, values = values.shape[1], values - values.mean(axis=0)
    ones, zeros = np.ones(size, np.int64), np.zeros(size)
    features = FeatureSpec(np.arange(size + 1), ones, ones > 0, make_empty_edges(), zeros, zeros, zeros + 1)
    sample = PilotSample(spec, values, None, len(values))
    residual_map = compute_residual_map(sample.covariance, features, sample.search_dag(features, is_thorough=True))[0]
    return residual_map @ residual_map.T


def compute_residuals(responses: FloatArray, *regressors: FloatArray) -> FloatArray:
    """Return the least-squares residuals of `responses` on the columns of all `regressors`."""
    design = np.hstack(regressors)
    solution = solve_least_squares(design.T @ design, design.T @ responses, 1e-9 * len(design))
    return responses - design @ solution.coefficients


def list_parent_columns(features: FeatureSpec, edges: Edges) -> list[IntArray]:
    """Return, for each variable, the columns that its parents in `edges` contribute."""
    columns: list[list[int]] = [[] for _ in features.response_widths]
    for (source, target), width in zip(edges.tolist(), features.get_parent_widths(edges).tolist(), strict=True):
        columns[target] += range(features.offsets[source], features.offsets[source] + width)
    return [np.array(listed, np.int64) for listed in columns]


def compute_residual_map(
    covariance: FloatArray, features: FeatureSpec, edges: Edges, roots: Sequence[int] = ()
) -> tuple[FloatArray, float]:
    """Return the matrix from features to each family's standardized residuals, and the log of its Jacobian.

    The `roots` are decorrelated together, as if a complete graph connected them.
    """
    starts = np.r_[0, np.cumsum(features.response_widths)]
    residual_map, log_jacobian = np.zeros((len(covariance), starts[-1])), 0.0
    parent_columns = list_parent_columns(features, edges)
    groups = [[variable] for variable in sorted(set(range(len(parent_columns))) - set(roots))] + [[*roots]] * bool(
        roots
    )
    for group in groups:
        parents = parent_columns[group[0]]
        family = np.concatenate([parents, *map(features.list_columns, group)])
        outputs = np.concatenate([np.arange(starts[variable], starts[variable + 1]) for variable in group])
        block = covariance[family[:, None], family]
        block.flat[:: len(family) + 1] += 1e-6 + (block.diagonal() < 1e-12)
        # The last rows of the inverse Cholesky factor give the child's whitened residuals.
        inverse = np.linalg.inv(np.linalg.cholesky(block))[len(parents) :]
        residual_map[family[:, None], outputs] = inverse.T
        log_jacobian += np.log(inverse.diagonal(len(parents))).sum()
    return residual_map, log_jacobian
