"""An average effect by regression adjustment and standardization, with a sandwich standard error."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, expit

from bnscale._utils.arrays import BoolArray, FloatArray
from bnscale.exceptions import InputError, format_name_list
from bnscale.models.cpd import Value, parse_number
from bnscale.models.effects.graphs import Adjustment
from bnscale.models.row_sample import (
    RowSample,
    compute_numeric_features,
    encode_indicators,
    multiply_columns,
    sum_by_group,
)

DERIVATIVE_STEP = 1e-3  # in standard deviations of the source
LOGISTIC_PRECISION = 0.01  # of the prior on a weight, which keeps it finite under separation
INTERACTION_PRECISION = 0.25  # shrinks a rare configuration of nominal variables toward the additive model
MAX_INTERACTION_CELLS = 128
MIN_ROWS_PER_CELL = 20
MODIFIER_LEVEL = 0.01  # of the tests for products of the source and a covariate, Bonferroni-corrected
MAX_NEWTON_ITERATIONS = 50
EXTREME_DISTANCE = 5.0  # as a multiple of the distance from the median to the 10th or 90th percentile


@dataclass(frozen=True)
class EffectRequest:
    source: str
    target: str
    values: Sequence[Value] | None  # the two values of the source to compare
    state: Value | None  # of the target, whose probability is the outcome
    ordinal: Collection[str]
    curved: Collection[str]  # the numeric variables that get spline terms
    has_outliers: bool


class Estimate(NamedTuple):
    value: float
    standard_error: float
    degrees_of_freedom: float


class Contrast(NamedTuple):
    """A change in the source, `start` to `end` or per unit if both are None, and the target's `state` or its mean."""

    start: Value | None
    end: Value | None
    state: str | None


def estimate_contrasts(
    sample: RowSample, request: EffectRequest, adjustments: Sequence[Adjustment]
) -> dict[Contrast, list[Estimate]]:
    """Return the estimate of each contrast of `request`, under each of `adjustments`, from the rows of `sample`."""
    changes, states = _list_changes(sample, request), _list_states(sample, request)
    estimates: dict[Contrast, list[Estimate]] = {Contrast(*change, state): [] for state in states for change in changes}
    for covariates, causal_nodes, products in adjustments:
        names = [request.source, request.target, *covariates]
        rows = sample.select_rows(sample.find_usable_rows(names, causal_nodes))
        if request.has_outliers and rows.rows.row_count:
            rows = rows.select_rows(~_find_extreme_rows(rows, names))
        _check_overlap(rows, request, changes, names)
        design = _Design(rows, request, covariates, products)
        for state in states:
            selected, fit = design, _fit_outcome(design, state)
            if modifiers := _find_effect_modifiers(design, fit):
                selected = _Design(rows, request, covariates, [*products, *modifiers])
                fit = _fit_outcome(selected, state)
            for change, estimate in zip(changes, _standardize(selected, fit, changes, state is not None), strict=True):
                estimates[Contrast(*change, state)].append(estimate)
    return estimates


def _list_changes(sample: RowSample, request: EffectRequest) -> list[tuple[Value | None, Value | None]]:
    node = sample.network.discrete.get(request.source)
    if request.values is None:
        is_numeric = node is None or request.source in request.ordinal
        return [(node.states[0], state) for state in node.states[1:]] if node and not is_numeric else [(None, None)]
    if node:
        return [(node.states[node.code(request.values[0])], node.states[node.code(request.values[1])])]
    start, end = (parse_number(str(value)) for value in request.values)
    if start is None or end is None:
        raise InputError(f"{request.source!r} is continuous, so values must be finite numbers, not {request.values}.")
    return [(start, end)]


def _list_states(sample: RowSample, request: EffectRequest) -> list[str | None]:
    node = sample.network.discrete.get(request.target)
    if request.state is not None:
        if node is None:
            raise InputError(f"{request.target!r} is continuous, so it has no state {request.state!r}. Omit state.")
        return [node.states[node.code(request.state)]]
    if node is None or request.target in request.ordinal:
        return [None]
    return list(node.states[-1:] if len(node.states) == 2 else node.states)


def _find_extreme_rows(rows: RowSample, names: Sequence[str]) -> BoolArray:
    is_extreme = np.zeros(rows.rows.row_count, np.bool_)
    for column in (rows.get_column(name) for name in names if name in rows.network.continuous):
        low, median, high = np.quantile(column, [0.1, 0.5, 0.9])
        if distance := max(median - low, high - median):
            is_extreme |= abs(column - median) > EXTREME_DISTANCE * distance
    return is_extreme


def _check_overlap(rows: RowSample, request: EffectRequest, changes: Sequence[tuple], names: Sequence[str]) -> None:
    present, node = np.unique(rows.get_column(request.source)), rows.network.discrete.get(request.source)
    required = [node.code(value) for change in changes for value in change if value is not None] if node else []
    if len(present) < 2 or not np.isin(required, present).all():
        raise InputError(
            f"The {rows.rows.row_count:,} usable rows with values for {format_name_list(names)} lack the values of "
            f"{request.source!r} to compare. Add rows, or choose other values."
        )


class _Design:
    """The features of the `rows` for a regression of the target on the source, `covariates` and `products`."""

    def __init__(
        self, rows: RowSample, request: EffectRequest, covariates: Sequence[str], products: Sequence[tuple[str, str]]
    ) -> None:
        self.rows, self.request, self._names = rows, request, [request.source, *covariates]
        nominal = [name for name in self._names if name in rows.network.discrete and name not in request.ordinal]
        self._nominal, cell_count = nominal, math.prod(rows.network.shape(nominal))
        max_cell_count = min(MAX_INTERACTION_CELLS, rows.rows.row_count // MIN_ROWS_PER_CELL)
        self._cell_count = cell_count if len(nominal) > 1 and cell_count <= max_cell_count else 0
        self._widths = dict.fromkeys(self._names, 1) | {name: rows.network.shape([name])[0] - 1 for name in nominal}
        self._max_product_count = max_cell_count
        totals = accumulate(self._widths[first] * self._widths[second] for first, second in products)
        self._products = [pair for pair, total in zip(products, totals, strict=True) if total <= max_cell_count]
        self.observed = self._get_values(request.source)
        self.groups = None if rows.groups is None else np.unique(rows.groups, return_inverse=True)[1]
        self._group_means = np.empty((rows.rows.row_count, 0))
        if self.groups is not None:
            # Group means as covariates remove confounding by group offsets (Mundlak 1978).
            features = self._compute_main_features(self.observed)
            means = (sum_by_group(features, self.groups) / np.bincount(self.groups)[:, None])[self.groups]
            self._group_means = means[:, ~np.isclose(means, features).all(axis=0)]
        self.matrix = self.compute_matrix(self.observed)
        self.is_interaction = np.arange(self.matrix.shape[1]) >= self.matrix.shape[1] - self._cell_count
        self.unit_count = len(self.matrix) if self.groups is None else int(self.groups.max()) + 1
        self.degrees_of_freedom = min(len(self.matrix) - self.matrix.shape[1], self.unit_count - 1)

    def compute_matrix(self, source_values: np.ndarray) -> FloatArray:
        """Return the features of the rows, with the source set to `source_values`."""
        blocks = [np.ones((len(source_values), 1)), self._compute_main_features(source_values), self._group_means]
        blocks += [self.compute_products(pair, source_values) for pair in self._products]
        if self._cell_count:
            codes = [source_values if name == self.request.source else self._get_values(name) for name in self._nominal]
            cells = np.ravel_multi_index(codes, self.rows.network.shape(self._nominal))
            blocks.append(encode_indicators(cells, self._cell_count))
        return np.hstack(blocks)

    def compute_products(self, pair: tuple[str, str], source_values: np.ndarray) -> FloatArray:
        """Return the products of the values or indicators of `pair`, with the source set to `source_values`."""
        return multiply_columns(*(self._compute_features(name, source_values, False) for name in pair))

    def list_candidate_products(self) -> list[tuple[str, str]]:
        """Return the pairs of the source and a covariate whose product the matrix lacks, if the rows suffice for it."""
        source, present = self.request.source, list(map(set, self._products))
        return [
            (source, name)
            for name in self._names[1:]
            if {source, name} not in present
            and not (self._cell_count and {source, name} <= set(self._nominal))
            and 0 < self._widths[source] * self._widths[name] <= self._max_product_count
        ]

    def compute_counterfactuals(self, start: Value | None, end: Value | None) -> tuple[FloatArray, ...]:
        """Return the matrices with the source at `start` and at `end`, and each row's divisor of their difference."""
        if start is None or end is None:
            step = DERIVATIVE_STEP * float(self.observed.std())
            lower, upper = self.observed - step, self.observed + step
            if self.request.source in self.request.curved and self.request.source in self.request.ordinal:
                # The rows do not determine a spline's derivative at isolated values, so use the adjacent values.
                levels, indices = np.unique(self.observed, return_inverse=True)
                lower, upper = levels.take(indices - 1, mode="clip"), levels.take(indices + 1, mode="clip")
            transform = self.rows.network.transforms.get(self.request.source)
            slopes = np.exp(transform.compute_log_slope(self.observed)) if transform else 1.0
            return self.compute_matrix(lower), self.compute_matrix(upper), (upper - lower) / slopes
        source, values = self.request.source, [start, end]
        if node := self.rows.network.discrete.get(source):
            values = [self.observed[np.argmax(self.rows.get_column(source) == node.code(value))] for value in values]
        else:
            values = list(self.rows.network.to_model_units(source, np.array(values, np.float64), strict=True))
        before, after = (self.compute_matrix(np.full(len(self.observed), value)) for value in values)
        return before, after, np.ones(len(before))

    def _get_values(self, name: str) -> np.ndarray:
        return self.rows.get_column(name) if name in self._nominal else self.rows.get_numbers(name)

    def _compute_main_features(self, source_values: np.ndarray) -> FloatArray:
        curved = self.request.curved
        return np.hstack([self._compute_features(name, source_values, name in curved) for name in self._names])

    def _compute_features(self, name: str, source_values: np.ndarray, is_curved: bool) -> FloatArray:
        reference = self._get_values(name)
        values = source_values if name == self.request.source else reference
        if name in self._nominal:
            return encode_indicators(values, *self.rows.network.shape([name]))[:, 1:]
        return compute_numeric_features(values, reference, is_curved)


def fit_regression(
    matrix: FloatArray, outcome: FloatArray, is_logistic: bool, prior: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the weights and inverse Hessian of a regression of `outcome` on `matrix`, with the precisions `prior`."""
    weights = np.zeros(matrix.shape[1])
    for _ in range(MAX_NEWTON_ITERATIONS if is_logistic else 1):
        means, slopes = apply_link(matrix @ weights, is_logistic)
        inverse = np.linalg.pinv((matrix.T * slopes) @ matrix + np.diag(prior), 1e-12, hermitian=True)
        weights += (step := inverse @ (matrix.T @ (outcome - means) - prior * weights))
        if abs(step).max() < 1e-8:
            break
    return weights, inverse.astype(np.float64, copy=False)


def _fit_gamma_regression(matrix: FloatArray, logs: FloatArray, prior: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Like `fit_regression`, with a log link for the mean of e^`logs`.

    Least squares on `logs` gives the geometric mean, whose effect differs wherever the source changes the variance.
    """
    weights, inverse = fit_regression(matrix, logs, False, prior)
    for _ in range(MAX_NEWTON_ITERATIONS):
        ratios = np.exp(logs - matrix @ weights)
        hessian = (matrix.T * ratios) @ matrix + np.diag(prior)
        step = np.linalg.pinv(hessian, 1e-12, hermitian=True) @ (matrix.T @ (ratios - 1) - prior * weights)
        weights += step / max(change := abs(matrix @ step).max(), 1.0)
        if change < 1e-8:
            break
    return weights, inverse


def apply_link(predictors: FloatArray, is_logistic: bool) -> tuple[FloatArray, FloatArray]:
    """Return the means at `predictors` and their derivatives, by the logistic function if `is_logistic`."""
    if not is_logistic:
        return predictors, np.ones(len(predictors))
    means = expit(predictors)
    return means, means * (1 - means)


class _OutcomeFit(NamedTuple):
    weights: FloatArray
    inverse_hessian: FloatArray
    residuals: FloatArray  # the derivative of each row's log-likelihood by its predictor
    curvatures: FloatArray  # the expected negative second derivative


def _fit_outcome(design: _Design, state: str | None) -> _OutcomeFit:
    rows, target, matrix, is_logistic = design.rows, design.request.target, design.matrix, state is not None
    if design.degrees_of_freedom < 1:
        raise InputError(
            f"The regression of {target!r} has {matrix.shape[1]} weights, but only {len(matrix)} complete rows in "
            f"{design.unit_count} independent groups. Add rows."
        )
    outcome = rows.get_numbers(target)
    if state is not None:
        outcome = 1.0 * (rows.get_column(target) == rows.network.discrete[target].code(state))
    prior = np.where(design.is_interaction, INTERACTION_PRECISION, LOGISTIC_PRECISION * is_logistic)
    if target in rows.network.transforms:
        weights, inverse = _fit_gamma_regression(matrix, logs := outcome * math.log(2), prior)
        return _OutcomeFit(weights, inverse, np.expm1(logs - matrix @ weights), np.ones(len(logs)))
    weights, inverse = fit_regression(matrix, outcome, is_logistic, prior)
    means, slopes = apply_link(matrix @ weights, is_logistic)
    return _OutcomeFit(weights, inverse, outcome - means, slopes)


def _find_effect_modifiers(design: _Design, fit: _OutcomeFit) -> list[tuple[str, str]]:
    """Return the products of the source and a covariate that a robust score test adds to `design`, given its `fit`.

    A run lists an interaction only if an edge would be missed without it. Omitting any other weights the rows' effects
    by the variance of the source, and not equally.
    """
    pvalues, matrix = {}, design.matrix
    for pair in design.list_candidate_products():
        products = design.compute_products(pair, design.observed)
        products -= matrix @ (fit.inverse_hessian @ (matrix.T @ (fit.curvatures[:, None] * products)))
        scores = products * fit.residuals[:, None]
        scores = scores if design.groups is None else sum_by_group(scores, design.groups)
        total = scores.sum(axis=0)
        pvalues[pair] = chdtrc(len(total), total @ np.linalg.pinv(scores.T @ scores, 1e-10, hermitian=True) @ total)
    return sorted((pair for pair in pvalues if pvalues[pair] * len(pvalues) < MODIFIER_LEVEL), key=pvalues.__getitem__)


def _standardize(design: _Design, fit: _OutcomeFit, changes: Sequence[tuple], is_logistic: bool) -> list[Estimate]:
    (weights, inverse, residuals, slopes), matrix = fit, design.matrix
    row_count, unit_count, degrees_of_freedom = len(matrix), design.unit_count, design.degrees_of_freedom
    is_logged = design.request.target in design.rows.network.transforms
    # Residuals are scaled by leverage (HC2), since the plain sandwich is too small with few rows.
    leverages = np.vecdot(matrix @ inverse, matrix) * slopes
    residuals, estimates = residuals / np.sqrt(np.maximum(1 - leverages, 1e-3)), []
    for change in changes:
        before, after, divisor = design.compute_counterfactuals(*change)
        (means_before, slopes_before), (means_after, slopes_after) = (
            (np.exp(predictors),) * 2 if is_logged else apply_link(predictors, is_logistic)
            for predictors in (before @ weights, after @ weights)
        )
        effects = (means_after - means_before) / divisor
        gradient = (slopes_after / divisor) @ after - (slopes_before / divisor) @ before
        influences = (effects - effects.mean() + matrix @ (inverse @ gradient) * residuals) / row_count
        if design.groups is not None:
            influences = np.bincount(design.groups, influences) * math.sqrt(unit_count / (unit_count - 1))
        estimates.append(Estimate(float(effects.mean()), float(np.linalg.norm(influences)), degrees_of_freedom))
    return estimates
