"""Chooses the terms of the additive model for a row sample."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import chdtri

from bnscale._utils.arrays import BoolArray, FloatArray, Int32Array, IntArray
from bnscale.graph.constraints import mark_allowed_edges
from bnscale.graph.dag import Edges
from bnscale.scores.additive import THRESHOLD_GAIN
from bnscale.scores.local_models.additive import MIN_ROWS_FOR_MISFIT
from bnscale.scores.local_models.base import FactorPosterior, FeatureSpec, ProblemSpec
from bnscale.selection.factors import FactorFit, refit_factors, select_factors
from bnscale.selection.inflation import estimate_inflation
from bnscale.selection.interactions import drop_unused_interactions, screen_triples, select_interactions
from bnscale.selection.nonlinear import (
    keep_essential_pairs,
    mark_nominal_codes,
    screen_nonlinear_pairs,
    select_nonlinear_edges,
)
from bnscale.selection.pairs import has_additive_noise
from bnscale.selection.pilot import PilotSample
from bnscale.stats.whitening import compute_block_whitener

MAX_VARIABLES = 1000  # for automatic non-linear terms and factors, whose cost is at least quadratic
MIN_ORDINAL_LEVELS = 4
_MISFIT_PER_R2 = 0.004
_MIN_LINEAR_FRACTION = 0.75
_MIN_DISCRETE_EDGE_FRACTION = 0.6


@dataclass(frozen=True)
class ModelChoice:
    features: FeatureSpec  # for the columns that remain once only `is_expanded` variables keep all of theirs
    is_expanded: BoolArray
    loadings: FloatArray  # shape (factors, variables)
    evidence: dict[str, Any]
    uses_tables: bool  # for the discrete parents of discrete variables


def whiten_features(values: FloatArray, offsets: IntArray) -> tuple[FloatArray, Any]:
    """Return `values` centered and orthonormalized within the ranges `offsets`, and the sparse matrix that does so."""
    values, widths = values - values.mean(axis=0), np.diff(offsets)
    blocks = np.zeros((offsets[-1], widths.max()))
    for start, width in zip(offsets[:-1][widths > 1].tolist(), widths[widths > 1].tolist(), strict=True):
        blocks[start : start + width, :width] = values[:, start : start + width].T @ values[:, start : start + width]
    blocks[offsets[:-1], 0] = np.einsum("ij,ij->j", values, values)[offsets[:-1]]
    whitener = compute_block_whitener(blocks, offsets) * math.sqrt(len(values))
    scales = whitener.diagonal()
    for start, stop in pairwise(offsets.tolist()):
        if stop - start > 1:
            values[:, start:stop] = (whitener[start:stop, start:stop].toarray().T @ values[:, start:stop].T).T
            scales[start:stop] = 1.0
    values *= scales
    return values, whitener


def _is_ordinal_table(values: FloatArray, offsets: IntArray, row_count: float) -> bool:
    """Return whether the dependences among integer codes, with whitened features `values`, are mainly linear."""
    squares, starts = (values.T @ values / len(values)) ** 2 * row_count, offsets[:-1]
    linear, total = squares[starts][:, starts], np.add.reduceat(np.add.reduceat(squares, starts), starts, axis=1)
    dof, level = np.outer(np.diff(offsets), np.diff(offsets)), 0.01 / len(starts) ** 2
    is_dependent = np.triu((linear > chdtri(1, level)) | (total > chdtri(dof, level)), 1)
    return bool((linear - 1)[is_dependent].sum() > _MIN_LINEAR_FRACTION * (total - dof)[is_dependent].sum())


def select_terms(
    spec: ProblemSpec, values: FloatArray, features: FeatureSpec, regimes: Int32Array | None, row_count: float,
    allows_tables: bool, is_optional: bool,
) -> ModelChoice | None:  # fmt: skip
    """Choose terms for the problem `spec` from the sample `values`, worth `row_count` rows, of all its `features`.

    If the additive model `is_optional`, return None unless the table is ordinal.
    """
    whitened, whitener = whiten_features(values, features.offsets)
    sample, is_discrete = PilotSample(spec, whitened, regimes, row_count), ~spec.variables.is_continuous
    if is_optional and not _is_ordinal_table(whitened, features.offsets, row_count):
        return None
    if spec.settings.adaptive:
        weights = _compute_tail_weights(whitened, features, row_count)
        features = replace(features, tail_weights=np.maximum(weights, features.tail_weights))
    if uses_tables := allows_tables and not is_optional and _is_mostly_discrete(sample, features):
        features = _make_nominal(features, is_discrete)
    has_extra_terms = (np.diff(features.offsets) > features.response_widths).any()
    features = _screen_curves(sample, features) if has_extra_terms else features
    evidence: dict[str, Any] = {"screened_nonlinear_pairs": len(features.nonlinear_edges)} if has_extra_terms else {}

    is_categorical = features.response_widths > 1
    kept, features = _drop_terms(features, is_categorical | bool(len(features.nonlinear_edges)))
    sample = replace(sample, values=whitened[:, kept])
    candidates = features
    features, fit, edges = _select_factors_and_curves(sample, features, uses_tables, evidence)
    # The pilot has no tables, so their interactions would pass for misfit.
    if spec.settings.adaptive and not uses_tables and (inflation := estimate_inflation(sample, features, edges)) > 1:
        # The misfit that the sample shows is worth a fixed number of rows, however many the table has.
        factor = 1 + (inflation - 1) * spec.variables.row_count * features.row_weight / row_count
        candidates = replace(candidates, row_weight=features.row_weight / factor)
        sample, evidence["inflation"] = replace(sample, row_count=row_count / inflation), round(factor, 2)
        features, fit, edges = _select_factors_and_curves(sample, candidates, uses_tables, evidence)
    if spec.settings.adaptive and spec.settings.nonlinear is not False and len(is_discrete) <= MAX_VARIABLES:
        features, edges = _add_interactions(sample, features, edges, uses_tables)
    is_approximate = is_discrete | np.isin(np.arange(len(is_discrete)), features.nonlinear_edges)
    if is_approximate.any() and spec.variables.row_count > MIN_ROWS_FOR_MISFIT:
        additive = replace(features, interactions=features.interactions[:0])
        r_squared = _compute_r_squared(sample, features, sample.search_dag(additive) if edges is None else edges)
        features = replace(features, misfits=_MISFIT_PER_R2 * is_approximate * r_squared)
    if fit:  # the loadings have the sample's error, so an edge needs a partial correlation that would show in it
        error = 2 * THRESHOLD_GAIN * max(1 / len(values) - 1 / spec.variables.row_count, 0.0)
        features = replace(features, misfits=np.maximum(features.misfits, error))

    is_expanded = is_categorical | np.isin(np.arange(len(is_discrete)), features.nonlinear_edges[:, 0])
    columns, features = _drop_terms(features, is_expanded)
    if factors := features.factors:  # from whitened columns back to the features
        weights = whitener[kept[columns]][:, kept[columns]] @ factors.weights[columns]
        features = _set_factor_weights(features, weights)
    loadings = fit.loadings if fit else np.empty((0, len(is_discrete)))
    return ModelChoice(features, is_expanded, loadings, evidence, uses_tables)


def _screen_curves(sample: PilotSample, features: FeatureSpec) -> FeatureSpec:
    """Return `features` with the candidates for non-linear edges, and with integer codes made nominal if need be."""
    spec, values, size = sample.spec, sample.values, len(features.response_widths)
    responses = values[:, _list_response_columns(features)]
    statistics = screen_nonlinear_pairs(values, responses, features, sample.row_count, 0.01 / size**2)
    nominal = mark_nominal_codes(
        values, statistics * ~spec.variables.is_continuous[:, None], features, sample.row_count
    )
    statistics[nominal] = 0.0
    pairs = np.argwhere(statistics * (spec.settings.nonlinear is not False)).astype(np.int32)
    features = _make_nominal(features, np.isin(np.arange(size), nominal))
    return replace(features, nonlinear_edges=pairs[mark_allowed_edges(spec.constraints, pairs)])


def _select_factors_and_curves(
    sample: PilotSample, features: FeatureSpec, uses_tables: bool, evidence: dict[str, Any]
) -> tuple[FeatureSpec, FactorFit | None, Edges | None]:
    """Return the model, its factors, and a pilot DAG if one was needed. The BIC gains are added to `evidence`."""
    settings = sample.spec.settings
    allows_factors = settings.adaptive and len(features.response_widths) <= MAX_VARIABLES and not uses_tables
    count = settings.hidden_factors if settings.hidden_factors != "auto" or allows_factors else 0
    is_additive = True
    if len(features.nonlinear_edges) and settings.nonlinear is not True:
        is_additive = evidence["additive_noise"] = "inflation" not in evidence and has_additive_noise(sample, features)
    if not is_additive:
        features = replace(features, nonlinear_edges=keep_essential_pairs(sample, features))
    fit, bics = select_factors(sample, features, count)
    evidence["factor_bic_gains"] = [round(bic - bics[0], 1) for bic in bics[1:]]
    features = replace(features, factors=fit.posterior if fit else None)
    if not len(features.nonlinear_edges):
        return features, fit, fit.edges if fit else None
    nonlinear_edges, edges = select_nonlinear_edges(sample, features, is_additive)
    features = replace(features, nonlinear_edges=nonlinear_edges)
    fit = refit_factors(sample, features, edges, fit) if fit else None
    return replace(features, factors=fit.posterior if fit else None), fit, edges


def _add_interactions(
    sample: PilotSample, features: FeatureSpec, edges: Edges | None, uses_tables: bool
) -> tuple[FeatureSpec, Edges | None]:
    triples = screen_triples(sample, features)[: None if sample.spec.size_prior.shape[1] > 2 else 0]  # needs 2 parents
    if uses_tables:  # which have all interactions among discrete variables
        triples = triples[sample.spec.variables.is_continuous[triples].any(axis=1)]
    if not len(triples):
        return features, edges
    edges = sample.search_dag(features, is_thorough=True) if edges is None else edges
    interactions = select_interactions(sample, features, triples, edges)
    if len(interactions):
        candidates = replace(features, interactions=interactions)
        candidates = _set_factor_weights(candidates, features.factors.weights) if features.factors else candidates
        interactions = drop_unused_interactions(sample, candidates)
    return replace(features, interactions=interactions), edges


def _set_factor_weights(features: FeatureSpec, weights: FloatArray) -> FeatureSpec:
    """Return `features` with `weights` for the columns of the variables, and 0 for their products."""
    assert features.factors
    weights = np.pad(weights, [(0, len(features.product_columns)), (0, 0)])
    return replace(features, factors=FactorPosterior(weights, features.factors.variances))


def _is_mostly_discrete(sample: PilotSample, features: FeatureSpec) -> bool:
    """Return whether most dependence is among nominal variables, which probability tables describe better."""
    is_discrete, widths = ~sample.spec.variables.is_continuous, np.diff(features.offsets)
    if is_discrete.sum() < max(3, len(is_discrete) / 2):
        return False
    values, offsets = sample.values[:, np.repeat(is_discrete, widths)], np.r_[0, np.cumsum(widths[is_discrete])]
    has_scales = features.has_value[is_discrete].all() and np.median(widths[is_discrete]) + 1 >= MIN_ORDINAL_LEVELS
    if has_scales and _is_ordinal_table(values, offsets, sample.row_count):
        return False
    edges = sample.search_dag(_make_nominal(features, is_discrete))
    # Two pseudo-counts let the variable types decide if there are few edges.
    count = is_discrete[edges].all(axis=1).sum() + 2 * is_discrete.mean() ** 2
    return bool(count >= _MIN_DISCRETE_EDGE_FRACTION * (len(edges) + 2))


def _make_nominal(features: FeatureSpec, is_nominal: BoolArray) -> FeatureSpec:
    widths = np.where(is_nominal, np.diff(features.offsets), features.response_widths)
    return replace(features, response_widths=widths, has_value=features.has_value & (widths == 1))


def _list_response_columns(features: FeatureSpec) -> IntArray:
    return np.concatenate([features.list_columns(variable) for variable in range(len(features.response_widths))])


def _drop_terms(features: FeatureSpec, is_expanded: BoolArray) -> tuple[IntArray, FeatureSpec]:
    widths = np.where(is_expanded, np.diff(features.offsets), 1)
    columns = np.concatenate([features.list_columns(variable, width) for variable, width in enumerate(widths)])
    return columns, replace(features, offsets=np.r_[0, np.cumsum(widths)])


def _compute_tail_weights(values: FloatArray, features: FeatureSpec, row_count: float) -> FloatArray:
    """Return the root of each variable's excess kurtosis (Mardia 1970) beyond its sampling error, or all zeros."""
    widths = features.response_widths
    squares = np.add.reduceat(values[:, _list_response_columns(features)] ** 2, np.cumsum(widths) - widths, axis=1)
    excess = ((squares**2).mean(axis=0) - widths * (widths + 2)) / np.sqrt(widths)
    weights = np.sqrt(np.maximum(excess - (1 + math.log(len(widths))) * math.sqrt(24 / len(values)), 0.0))
    # Where the signs of two such variables about their medians confirm a dependence, the penalty would only hide it.
    heavy = np.flatnonzero((weights > 0) & (widths == 1))[:MAX_VARIABLES]
    if len(heavy) > 1:
        columns = values[:, features.offsets[heavy]]
        signs = np.sign(columns - np.median(columns, axis=0)).astype(np.float32)
        signs -= signs.mean(axis=0)
        # Scaling by the rows, and not by the variances, is conservative for a column that is mostly tied.
        z_squared = np.triu(signs.T @ signs / len(signs), 1) ** 2 * row_count
        weights[heavy[np.argwhere(z_squared > chdtri(1, 1e-4 / len(heavy) ** 2)).ravel()]] = 0.0
    has_effect = np.sort(weights)[-2:].prod() > 0.07 * math.sqrt(row_count)  # a penalty of one log unit
    return weights * has_effect


def _compute_r_squared(sample: PilotSample, features: FeatureSpec, edges: Edges) -> FloatArray:
    """Return how much of each variable its neighbors in `edges` explain, summed and capped at 1."""
    squares, starts = sample.covariance**2, features.offsets[:-1]
    by_pair = np.add.reduceat(np.add.reduceat(squares, starts), starts, axis=1)[tuple(edges.T)]
    return np.minimum(np.bincount(edges.ravel(), np.repeat(by_pair, 2), len(starts)), 1.0)
