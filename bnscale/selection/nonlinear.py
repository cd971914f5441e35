"""Selects the edges that get non-linear terms.

A Gaussian likelihood alone would be misled: if a linear edge has non-Gaussian noise, the reverse regression is curved
and fits better (Schultheiss and Bühlmann 2023). Each curved edge of a pilot DAG must therefore also beat both linear
directions under a likelihood that credits non-Gaussian residuals. That comparison assumes additive
noise, so where the residual variance depends on the parent, a curve is kept only if a line would miss the edge.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import chdtri

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray
from bnscale.graph.constraints import mark_allowed_edges
from bnscale.graph.dag import Edges
from bnscale.scores.additive import THRESHOLD_GAIN
from bnscale.scores.local_models.base import FeatureSpec
from bnscale.selection.pilot import PilotSample, compute_residuals, list_parent_columns

_MAX_ROUNDS = 4
_MAX_RARE_FRACTION = 0.1  # of the edges; with fewer curves, a linear DAG is a fair comparison
_MIN_VARIANCE_R2, _VARIANCE_TEST_LEVEL = 0.003, 1e-3  # of the absolute residuals, given the parent's terms
_MIN_ESSENTIAL_RATIO = 2.0
_MAX_NEGENTROPY, _MIN_NON_GAUSSIAN_RATIO = 0.2, 5.0
_MIN_ESSENTIAL_R2, _MIN_ESSENTIAL_MARGINAL_R2 = 0.25, 0.05
_MIN_PARTIAL_R2 = 0.004
# A logistic or thresholded relation looks curved to a Gaussian score, more so in one direction than in the other.
_MIN_DISCRETE_RATIO = 1.0  # of the linear gain
_MAX_CATEGORICAL_GAIN = 0.1  # for each row, of a line whose discrete child may still get a curve
_MAX_CODE_WIDTH = 5  # up to this many columns, a variable can be nominal at little cost


class CurveTest(NamedTuple):
    is_better: bool  # than a line
    has_additive_noise: bool = True
    is_essential: bool = True  # a line would miss most of a strong dependence
    is_only_evidence: bool = False  # a line would give no edge

    @property
    def is_plausible(self) -> bool:
        return self.has_additive_noise or self.is_only_evidence


def screen_nonlinear_pairs(
    values: FloatArray, responses: FloatArray, features: FeatureSpec, row_count: float, level: float
) -> FloatArray:
    """Return the χ² of each source's non-linear columns of `values` against each target's `responses`.

    It is 0 unless significant at `level` for each pair. `responses` has the standardized response columns.
    """
    widths, size = features.response_widths, len(features.response_widths)
    extra_widths, statistics = np.diff(features.offsets) - widths, np.zeros((size, size))
    if not (sources := np.flatnonzero(extra_widths)).size:
        return statistics
    columns = np.concatenate([features.offsets[source + 1] + np.arange(-extra_widths[source], 0) for source in sources])
    terms, responses = values[:, columns].astype(np.float32), responses.astype(np.float32)
    source_starts, target_starts = np.cumsum(extra_widths[sources]) - extra_widths[sources], np.cumsum(widths) - widths
    squares = (terms.T @ responses / len(values)) ** 2 * row_count
    chi_squares = np.add.reduceat(np.add.reduceat(squares, source_starts), target_starts, axis=1)
    dof = np.outer(extra_widths[sources], widths)
    distinct_dof, inverse = np.unique(dof, return_inverse=True)
    thresholds = chdtri(distinct_dof, level)[inverse].reshape(dof.shape)
    # Spline terms are heavy-tailed, so a skewed response needs a higher threshold, as in `scores.additive`.
    skewness = np.abs((responses**2 * responses).mean(axis=0))[target_starts] + features.tail_weights
    thresholds *= (1 + 4 * skewness / math.sqrt(row_count)) ** 2
    statistics[sources] = chi_squares * (chi_squares > np.maximum(thresholds, _MIN_PARTIAL_R2 * row_count))
    np.fill_diagonal(statistics, 0.0)
    return statistics


def keep_essential_pairs(sample: PilotSample, features: FeatureSpec) -> Edges:
    """Return the `features.nonlinear_edges` whose dependence, without other parents, a line would mostly miss."""
    starts, edges = features.offsets[:-1], features.nonlinear_edges
    is_response = np.arange(features.offsets[-1]) < np.repeat(
        starts + features.response_widths, np.diff(features.offsets)
    )
    squares = np.add.reduceat(sample.covariance**2 * is_response, starts, axis=1)
    linear, total = squares[starts][tuple(edges.T)], np.add.reduceat(squares, starts)[tuple(edges.T)]
    return edges[total - linear > np.maximum(_MIN_ESSENTIAL_RATIO * linear, _MIN_ESSENTIAL_MARGINAL_R2)]


def select_nonlinear_edges(sample: PilotSample, features: FeatureSpec, is_table_additive: bool) -> tuple[Edges, Edges]:
    """Return the non-linear edges and the pilot DAG, starting from the candidates `features.nonlinear_edges`.

    Unless `is_table_additive`, a curve is kept only if a line would miss most of its dependence. Under
    `model.nonlinear: true`, the comparison with non-Gaussian linear models is skipped.
    """
    is_discrete, is_forced = ~sample.spec.variables.is_continuous, sample.spec.settings.nonlinear is True
    (is_candidate, is_rejected), edges = np.zeros((2, len(is_discrete), len(is_discrete)), bool), None
    is_candidate[tuple(features.nonlinear_edges.T)] = True
    owners = np.repeat(np.arange(len(is_discrete)), np.diff(features.offsets))
    values = sample.values
    factor_scores = values @ features.factors.weights if features.factors else values[:, :0]
    for _ in range(_MAX_ROUNDS):
        current = replace(features, nonlinear_edges=np.argwhere(is_candidate & ~is_rejected).astype(np.int32))
        edges = sample.search_dag(current, edges, is_thorough=True)
        parent_columns, tests = list_parent_columns(current, edges), {}
        for source, target in edges[current.mark_nonlinear(edges)].tolist():
            # With all terms of the other parents, a curve cannot pass as a proxy for one of theirs.
            others = np.flatnonzero(np.isin(owners, np.setdiff1d(owners[parent_columns[target]], source)))
            target_parents = np.column_stack([values[:, others], factor_scores])
            source_parents = values[:, np.setdiff1d(parent_columns[source], others)]
            arguments = target_parents, source_parents, is_discrete, is_forced
            tests[source, target] = _test_curve(sample, features, source, target, *arguments)
        # Any two of the three reasons to trust a curve are enough.
        accepted = [
            edge
            for edge, test in tests.items()
            if test.is_better and test.is_essential + test.is_plausible + is_table_additive >= 2
        ]
        for edge in tests.keys() - accepted:
            is_rejected[edge] = True
        # Other parents can hide a curve from the marginal screen, but not from that of the residuals.
        residuals = sample.compute_dag_residuals(current, edges)
        is_visible = screen_nonlinear_pairs(values, residuals, features, sample.row_count, 1e-4) > 0
        is_new = np.zeros_like(is_candidate)
        is_new[tuple(edges.T)] = (is_visible & ~is_candidate)[tuple(edges.T)]
        is_candidate |= is_new
        if not (is_table_additive and (len(accepted) < len(tests) or is_new.any())):
            break
    assert edges is not None
    if not is_forced and 0 < len(accepted) <= _MAX_RARE_FRACTION * len(edges):
        accepted, edges = _drop_costly_curves(sample, features, accepted, edges)
    # The reverse of a curved edge keeps its terms too, so that the posterior, not the pilot, decides the direction.
    forward = np.array(accepted, np.int32).reshape(-1, 2)
    reverse = forward[(is_candidate & ~is_rejected)[forward[:, 1], forward[:, 0]], ::-1]
    return np.concatenate([forward, reverse[mark_allowed_edges(sample.spec.constraints, reverse)]]), edges


def _drop_costly_curves(
    sample: PilotSample, features: FeatureSpec, curves: list[tuple[int, int]], edges: Edges
) -> tuple[list[tuple[int, int]], Edges]:
    """Drop `curves` that need further edges beside them in `edges`, as one that fits a collider in reverse does."""
    linear_edges = sample.search_dag(replace(features, nonlinear_edges=edges[:0]), is_thorough=True)
    linear_pairs = set(map(frozenset, linear_edges.tolist()))

    def is_costly(curve: tuple[int, int]) -> bool:
        counts = [np.isin(dag, curve).any(axis=1).sum() for dag in (edges, linear_edges)]
        return bool(counts[0] - (frozenset(curve) not in linear_pairs) >= counts[1] + 2)

    kept = [curve for curve in curves if not is_costly(curve)]
    return kept, edges if kept else linear_edges


def _test_curve(
    sample: PilotSample, features: FeatureSpec, source: int, target: int, target_parents: FloatArray,
    source_parents: FloatArray, is_discrete: BoolArray, is_forced: bool,
) -> CurveTest:  # fmt: skip
    rows = sample.mark_observed_rows(target)
    row_count, (start, stop) = sample.row_count * rows.mean(), features.offsets[source : source + 2]
    terms, response = sample.values[rows, start:stop], sample.values[:, features.list_columns(target)][rows]
    given = np.column_stack([np.ones(len(terms)), target_parents[rows]])
    if len(terms) <= 2 * (given.shape[1] + terms.shape[1]):
        return CurveTest(False)
    none, linear, curved = (compute_residuals(response, given, terms[:, :width]) for width in (0, 1, None))
    log_dets = [np.linalg.slogdet(part.T @ part + 1e-6 * np.eye(part.shape[1]))[1] for part in (none, linear, curved)]
    linear_gain, curved_gain = -0.5 * row_count * np.diff(log_dets)
    penalty = 0.5 * math.log(row_count) * (terms.shape[1] - 1) * response.shape[1]
    if curved_gain < max(penalty, 0.5 * _MIN_PARTIAL_R2 * row_count):
        return CurveTest(False)
    # Far from Gaussian residuals, a curve mostly fits the skewness or a few extreme rows.
    negentropy = math.log(curved[:, 0].std() + 1e-9) - _estimate_entropy(curved[:, 0])
    is_doubtful = negentropy > _MAX_NEGENTROPY and not (is_discrete[target] or is_forced)
    if is_doubtful and curved_gain < _MIN_NON_GAUSSIAN_RATIO * linear_gain:
        return CurveTest(False)
    if is_discrete[target] and (
        linear_gain > _MAX_CATEGORICAL_GAIN * row_count
        or _is_monotone(terms[:, 0], none, curved)
        or _is_monotone(terms[:, 0], response, compute_residuals(response, terms), 0.9)
    ):
        return CurveTest(False)  # a discrete cause that shifts its effect gives such a curve in reverse
    if is_discrete[source] or is_discrete[target]:
        return CurveTest(curved_gain > _MIN_DISCRETE_RATIO * linear_gain)
    if is_forced:
        return CurveTest(True)
    given, value = np.column_stack([given, source_parents[rows]]), terms[:, :1]
    cause = _estimate_entropy(compute_residuals(value, given))
    forward, curved_forward = (_estimate_entropy(compute_residuals(response, given, part)) for part in (value, terms))
    reverse = sum(
        _estimate_entropy(compute_residuals(*parts)) for parts in ((response, given), (value, given, response))
    )
    is_reversible = mark_allowed_edges(sample.spec.constraints, np.array([[target, source]]))[0]
    gain = row_count * (min(forward, reverse - cause if is_reversible else np.inf) - curved_forward)
    spreads = np.abs(curved[:, 0])  # Glejser's (1969) test
    r_squared = ((terms.T @ (spreads - spreads.mean()) / len(terms)) ** 2).sum() / (spreads.var() + 1e-12)
    is_constant = r_squared < max(_MIN_VARIANCE_R2, chdtri(terms.shape[1], _VARIANCE_TEST_LEVEL) / row_count)
    min_gain = max(_MIN_ESSENTIAL_RATIO * linear_gain, -0.5 * row_count * math.log1p(-_MIN_ESSENTIAL_R2))
    return CurveTest(
        *map(bool, (gain > 0.5 * penalty, is_constant, curved_gain > min_gain, linear_gain < THRESHOLD_GAIN))
    )


def _is_monotone(values: FloatArray, responses: FloatArray, curve_residuals: FloatArray, fraction: float = 0.7) -> bool:
    """Return whether monotone functions of `values` explain `fraction` of what a curve explains of `responses`."""
    explained = sum(
        max((isotonic_regression(column, increasing=is_increasing).x ** 2).sum() for is_increasing in (True, False))
        for column in responses[np.argsort(values, kind="stable")].T
    )
    return bool(explained > fraction * ((responses**2).sum() - (curve_residuals**2).sum()))


def _estimate_entropy(residuals: FloatArray) -> float:
    """Hyvärinen's (1998) approximation, up to a constant. Unlike a spacing estimator, it allows ties."""
    deviation = residuals.std() + 1e-9
    scores = residuals / deviation
    log_cosh = np.logaddexp(scores, -scores).mean() - math.log(2)
    negentropy = 79.047 * (log_cosh - 0.37457) ** 2 + 7.4129 * np.mean(scores * np.exp(-0.5 * scores**2)) ** 2
    return math.log(deviation) - negentropy


def mark_nominal_codes(values: FloatArray, statistics: FloatArray, features: FeatureSpec, row_count: float) -> IntArray:
    """Return the variables whose dependence on others, given the screen's `statistics`, is not mainly monotone."""
    first = values[:, features.offsets[:-1]]
    variables = np.flatnonzero(statistics.any(axis=1))
    linear = (first[:, variables].T @ first / len(values)) ** 2 * row_count
    linear[np.arange(len(variables)), variables] = 0.0
    min_ratios = np.where(np.diff(features.offsets)[variables] <= _MAX_CODE_WIDTH, 0.2, 0.5)
    linear_sums = (linear * (linear > 2 * math.log(row_count))).sum(axis=1)
    variables = variables[statistics[variables].sum(axis=1) > min_ratios * linear_sums]
    # With many levels, an arbitrary coding is not monotone by chance, so a monotone curve indicates a count or a scale.
    is_monotone = np.zeros(len(variables), bool)
    for index in np.flatnonzero(np.diff(features.offsets)[variables] > _MAX_CODE_WIDTH):
        terms = values[:, slice(*features.offsets[variables[index] : variables[index] + 2])]
        response = values[:, features.list_columns(statistics[variables[index]].argmax())]
        is_monotone[index] = _is_monotone(terms[:, 0], response, compute_residuals(response, terms), 0.95)
    return variables[~is_monotone]
