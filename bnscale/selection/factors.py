"""Hidden factors, by structural EM (Friedman 1998) on the covariance matrix, with their number chosen by BIC.

Given the DAG, the residuals follow a factor model whose maximum likelihood is an eigendecomposition. Given the
factors' posterior, the DAG is searched on the covariance conditional on them.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bnscale._utils.arrays import FloatArray
from bnscale.config.model import MAX_HIDDEN_FACTORS
from bnscale.graph.dag import Edges, make_empty_edges
from bnscale.scores.additive import THRESHOLD_GAIN
from bnscale.scores.local_models.base import FactorPosterior, FeatureSpec
from bnscale.selection.pilot import PilotSample, compute_residual_map

MIN_VARIABLES = 8
_MIN_VARIANCE_FRACTION = 0.1  # that the first principal component must explain for factors to be tried
_MAX_KURTOSIS = 15.0  # of the median column; beyond it, the components describe a few rows
_MIN_AFFECTED_FRACTION = 0.25
_MAX_COARSE_ROWS = 2500  # with more, a dense DAG can imitate the factors, and the search cannot leave it
_RESTART_ROW_COUNTS, _MAX_RESTART_VARIABLES = (100, 300), 20
_MAX_SECOND_START_VARIABLES = 60
_MAX_RESETS, _MAX_RESET_VARIABLES = 3, 300
_INITIAL_STEPS, _MAX_EXPLAINED = 40, 0.98
_MAX_SEARCHES, _STEPS_PER_SEARCH, _WARM_START_REFITS = 6, 4, 5


class FactorFit(NamedTuple):
    posterior: FactorPosterior | None
    loadings: FloatArray  # shape (factors, variables); of each variable's first column
    edges: Edges
    bic: float
    affected_count: int  # of the variables, by the weakest factor


def select_factors(
    sample: PilotSample, features: FeatureSpec, count: int | str
) -> tuple[FactorFit | None, list[float]]:
    """Fit `count` factors or, for auto, add factors while BIC improves. Return the fit, if any, and BIC by count."""
    size, coarse = len(features.response_widths), replace(sample, row_count=min(sample.row_count, _MAX_COARSE_ROWS))
    best, bics = None, list[float]()
    if not isinstance(count, str):
        best = _fit_factors(coarse, features, min(count, size - 1)) if count else None
    elif size >= MIN_VARIABLES and _has_dominant_component(coarse, features):
        best, bics = _choose_factor_count(coarse, features)
    if not (best and best.posterior):
        return None, bics
    best = _reset_hubs(coarse, features, best) if size <= _MAX_RESET_VARIABLES else best
    return _alternate_steps(sample, features, best, 0) if coarse.row_count < sample.row_count else best, bics


def _reset_hubs(sample: PilotSample, features: FeatureSpec, best: FactorFit) -> FactorFit:
    """Refit `best` without the edges of each of its hubs, whose neighbors may stand in for a loading."""
    degrees = np.bincount(best.edges.ravel(), minlength=1)
    for variable in np.argsort(-degrees, kind="stable")[: min(np.count_nonzero(degrees > 4), _MAX_RESETS)]:
        start = best._replace(edges=best.edges[(best.edges != variable).all(axis=1)])
        best = max(best, _alternate_steps(sample, features, start, 0), key=lambda candidate: candidate.bic)
    return best


def _choose_factor_count(sample: PilotSample, features: FeatureSpec) -> tuple[FactorFit, list[float]]:
    size, best = len(features.response_widths), _fit_factors(sample, features, 0)
    bics = [best.bic]
    for count in range(1, min(size // 4, MAX_HIDDEN_FACTORS) + 1):
        # A factor that affects m variables takes at least m − 1 edges to imitate. Too few factors may not help yet, so
        # a dense graph justifies trying further counts.
        failure_count = count - 1 - len(best.loadings)
        if len(best.edges) < (_MIN_AFFECTED_FRACTION + 2 * failure_count) * size or failure_count > 2:
            break
        fit = _fit_factors(sample, features, count)
        bics.append(fit.bic)
        is_pervasive = fit.affected_count >= max(_MIN_AFFECTED_FRACTION * size, MIN_VARIABLES - 2)
        # Only the absent edges test a factor. With few of them for each loading or edge, it fits any table.
        is_testable = math.comb(size, 2) - len(fit.edges) >= max(2 * count * size, 1.5 * len(fit.edges))
        if fit.bic > best.bic + THRESHOLD_GAIN and is_pervasive and is_testable and len(fit.edges) < len(best.edges):
            best = fit
    return best, bics


def refit_factors(sample: PilotSample, features: FeatureSpec, edges: Edges, fit: FactorFit) -> FactorFit:
    """Update the parameters of `fit` for the DAG `edges` under `features`."""
    for _ in range(_STEPS_PER_SEARCH if fit.posterior else 1):
        fit = _update_factors(sample, features, edges, fit.posterior, len(fit.loadings))
    return fit


def _has_dominant_component(sample: PilotSample, features: FeatureSpec) -> bool:
    values = sample.values[:, features.offsets[:-1]]
    if np.median(np.square(values**2).mean(axis=0)) > _MAX_KURTOSIS:
        return False
    size, vector = values.shape[1], values[:32].sum(axis=0)
    for _ in range(12):  # power iteration
        vector = (values @ (vector / (np.linalg.norm(vector) or 1.0))) @ values / len(values)
    noise_edge = (1 + math.sqrt(size / sample.row_count)) ** 2  # Marchenko and Pastur (1967)
    return bool(np.linalg.norm(vector) > max(_MIN_VARIANCE_FRACTION * size, 1.3 * noise_edge))


def _fit_factors(sample: PilotSample, features: FeatureSpec, count: int) -> FactorFit:
    fit = _update_factors(sample, features, make_empty_edges(), None, count)
    best, size = _alternate_steps(sample, features, fit, 2), len(features.response_widths)
    if not count or size > min(sample.row_count / 2, _MAX_SECOND_START_VARIABLES):
        return best
    fit = fit._replace(posterior=_initialize_posterior(sample, features, count))
    best = max(best, _alternate_steps(sample, features, fit, 2), key=lambda candidate: candidate.bic)
    # Among few variables, edges can replace part of a factor. With less evidence, the graph stays too sparse for that.
    for row_count in _RESTART_ROW_COUNTS if size <= _MAX_RESTART_VARIABLES and len(best.edges) > size else ():
        coarse = _alternate_steps(replace(sample, row_count=min(row_count, sample.row_count)), features, fit, 2)
        best = max(best, _alternate_steps(sample, features, coarse, 0), key=lambda candidate: candidate.bic)
    return best


def _initialize_posterior(sample: PilotSample, features: FeatureSpec, count: int) -> FactorPosterior:
    """Fit loadings to the correlations under Huber's loss. Principal components lean towards clusters of edges."""
    columns = features.offsets[:-1]
    correlations = target = sample.covariance[np.ix_(columns, columns)]
    vectors = linalg.eigh(correlations, subset_by_index=(len(columns) - count, len(columns) - 1))[1]
    for _ in range(_INITIAL_STEPS):
        vectors = np.linalg.qr(target @ vectors).Q
        low_rank = vectors @ (vectors.T @ target @ vectors) @ vectors.T
        residuals = correlations - low_rank
        np.fill_diagonal(residuals, 0.0)
        limit = np.median(np.abs(residuals[:64]))
        target = low_rank + residuals.clip(-limit, limit)
    eigenvalues, rotation = np.linalg.eigh(vectors.T @ target @ vectors)
    loadings = vectors @ rotation * np.sqrt(np.maximum(eigenvalues, 1e-3))
    slopes = np.linalg.solve(correlations + 1e-3 * np.eye(len(columns)), loadings)
    explained, rotation = np.linalg.eigh(loadings.T @ slopes)
    weights = np.zeros((len(sample.covariance), count))
    weights[columns] = slopes @ rotation * np.sqrt(np.minimum(_MAX_EXPLAINED / explained, 1.0))
    return FactorPosterior(weights, 1 - np.minimum(explained, _MAX_EXPLAINED))


def _alternate_steps(sample: PilotSample, features: FeatureSpec, fit: FactorFit, cold_start_count: int) -> FactorFit:
    """Alternate searches and parameter updates from `fit`. The first `cold_start_count` searches ignore its DAG."""
    # With more rows, edges would make up for loadings that have not converged, and then keep them from converging.
    for _ in range(0 if cold_start_count else _WARM_START_REFITS):
        fit = refit_factors(sample, features, fit.edges, fit)
    for index in range(_MAX_SEARCHES if fit.posterior else 1):
        previous, start = fit, fit.edges if index >= cold_start_count else None
        edges = sample.search_dag(replace(features, factors=fit.posterior), start)
        fit = refit_factors(sample, features, edges, fit)
        if start is not None and fit.bic < previous.bic + 2:
            return max(fit, previous, key=lambda candidate: candidate.bic)
    return fit


def _update_factors(
    sample: PilotSample, features: FeatureSpec, edges: Edges, posterior: FactorPosterior | None, count: int
) -> FactorFit:
    covariance, conditional = sample.covariance, sample.compute_conditional_covariance(posterior)
    residual_map, log_jacobian = compute_residual_map(conditional, features, edges, sample.list_roots())
    residual_covariance = residual_map.T @ covariance @ residual_map
    size, widths = len(residual_covariance), features.response_widths
    eigenvalues, vectors = np.empty(0), np.empty((size, 0))
    if count:
        eigenvalues, vectors = linalg.eigh(residual_covariance, subset_by_index=(size - count, size - 1))
    eigenvalues, vectors = np.maximum(eigenvalues[::-1], 1.0), vectors[:, ::-1]
    loadings = vectors * np.sqrt(eigenvalues - 1) * np.where(vectors.sum(axis=0) < 0, -1, 1)
    log_likelihood = log_jacobian - 0.5 * (residual_covariance.trace() - (eigenvalues - 1 - np.log(eigenvalues)).sum())
    parameter_count = features.get_parent_widths(edges) @ widths[edges[:, 1]] + count * size - math.comb(count, 2)
    bic = sample.row_count * log_likelihood - 0.5 * math.log(sample.row_count) * parameter_count

    starts = np.cumsum(widths) - widths
    strengths = np.add.reduceat(loadings**2, starts) * sample.row_count
    affected_count = int((strengths > math.log(sample.row_count)).sum(axis=0).min(initial=size))
    first_loadings = (loadings[starts] / residual_map[features.offsets[:-1], starts][:, None]).T
    posterior = FactorPosterior(residual_map @ (loadings / eigenvalues), 1 / eigenvalues) if count else None
    return FactorFit(posterior, first_loadings, edges, float(bic), affected_count)
