"""The linear-Gaussian local model."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import erfc

from bnscale._utils.arrays import FloatArray, Int32Array, IntArray, NodeIndices
from bnscale.config.model import ModelSettings
from bnscale.exceptions import InputError
from bnscale.graph.dag import Edges
from bnscale.scores.gaussian import GaussianParameters, GaussianScore, GramDowndate, create_cholesky
from bnscale.scores.interventions import compute_downdate, summarize_intervened_rows
from bnscale.scores.local_models.base import LocalModel, ProblemSpec
from bnscale.stats.sufficient import SufficientStatistics

_MIN_VARIANCE_RATIO = 1e-12  # below this fraction of its total variance, a column is constant in a row subset


@dataclass(frozen=True)
class GaussianModel(LocalModel):
    """Arrays have an entry for every variable. Those of discrete variables are placeholders."""

    needs_rows, scan_window, family_cost = False, 64, 2000.0
    row_count: int
    parameters: GaussianParameters
    scatter: FloatArray
    scatter_rows: Int32Array
    diagonal: FloatArray
    scales: FloatArray  # data units in one unit of the scatter
    values: FloatArray | None = None  # shape (variables, rows), minus the prior mean; only for a mixed table
    downdate: GramDowndate | None = None

    @classmethod
    def from_statistics(cls, spec: ProblemSpec, statistics: SufficientStatistics) -> Self:
        gram, row_count, regressors = statistics.compute_gram(), statistics.row_count, statistics.regressors
        total_moments, squares, scatter = spec.variables.moments, gram.moments.squares, gram.scatter
        assert total_moments is not None
        parameters = make_gaussian_parameters(spec.settings, len(squares), spec.get_penalty(row_count))

        is_varying = squares > _MIN_VARIANCE_RATIO * total_moments.squares
        deviations = np.sqrt(np.where(is_varying, squares / max(row_count - 1, 1), 1.0))
        scales = deviations if spec.standardize else np.ones_like(deviations)
        scatter *= is_varying / scales
        scatter *= (is_varying / scales)[regressors, None]
        diagonal = max(row_count - 1, 1) * (deviations / scales) ** 2 + parameters.ridge
        is_centered = spec.standardize or spec.settings.prior_mean == "sample"
        means = np.zeros_like(scales) if is_centered else total_moments.means
        if means.any():
            weight = parameters.alpha_mu * row_count / (parameters.alpha_mu + row_count)
            scatter += weight * np.outer(means[regressors], means)
            diagonal += weight * means**2

        variables = np.flatnonzero(np.diff(statistics.column_offsets))
        scatter_rows = np.full(len(spec.variables.names), -1, np.int32)
        scatter_rows[variables[regressors]] = np.arange(len(regressors))

        def pad_columns(array: FloatArray) -> FloatArray:
            if len(variables) == len(scatter_rows):
                return np.ascontiguousarray(array)
            padded = np.ones((*array.shape[:-1], len(scatter_rows)))
            padded[..., variables] = array
            return padded

        values = downdate = None
        if statistics.values is not None and statistics.discrete_columns:
            scaled = (statistics.values - gram.moments.means) * (is_varying / scales)
            values = np.ascontiguousarray(pad_columns(scaled + means).T)
        elif statistics.has_regimes:
            summaries, factors = summarize_intervened_rows(statistics, gram.moments, spec.targets), is_varying / scales
            downdate = compute_downdate(summaries, lambda rows: rows * factors, (row_count, len(scales)), spec.is_soft)
        scatter, diagonal, scales = map(pad_columns, (scatter, diagonal, scales))
        return cls(row_count, parameters, scatter, scatter_rows, diagonal, scales, values, downdate)

    def create_score(self, max_parents: int) -> GaussianScore:
        arrays = self.scatter, self.scatter_rows, self.diagonal, create_cholesky(max_parents)
        return GaussianScore(self.parameters, float(self.row_count), *arrays, self.downdate)

    def to_likelihood(self) -> Self:
        parameters = GaussianParameters(False, 0.0, 0.0, 0.0, 0.0)
        return replace(self, parameters=parameters, diagonal=self.diagonal - self.parameters.ridge)

    def count_added_parameters(self, child: int, parent_sets: NodeIndices, candidates: NodeIndices) -> FloatArray:
        return np.ones((len(parent_sets), len(candidates)))

    def compute_p_values(self, gains: FloatArray, child: int, parent_sets: NodeIndices, _: NodeIndices) -> FloatArray:
        """Fisher's z test, which is more accurate than Wilks' approximation for few rows."""
        correlations = np.sqrt(-np.expm1(-2 * gains / self.row_count))
        z_values = np.arctanh(correlations) * math.sqrt(max(self.row_count - parent_sets.shape[1] - 3, 0))
        return erfc(z_values / math.sqrt(2))

    def to_regressions(self, dag_edges: Edges) -> tuple[Self, IntArray, Edges]:
        return self, np.arange(len(self.diagonal)), dag_edges


def make_gaussian_parameters(settings: ModelSettings, variable_count: int, penalty: float) -> GaussianParameters:
    """Return BGe's hyperparameters from `settings`, or those of the likelihood with `penalty` if that is not 0."""
    if penalty:
        return GaussianParameters(False, 0.0, 0.0, 0.0, penalty)
    excess_dof = 2.0 if settings.alpha_w is None else settings.alpha_w - variable_count
    if excess_dof <= 1:
        raise InputError(
            f"model.alpha_w must exceed the number of continuous variables plus one ({variable_count + 1})."
        )
    ridge = settings.alpha_mu * (excess_dof - 1) / (settings.alpha_mu + 1)
    return GaussianParameters(True, settings.alpha_mu, excess_dof, ridge, 0.0)
