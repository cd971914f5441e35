"""How well the best DAG fits each variable, and the fitted curves of non-linear edges."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale.graph.dag import Edges, make_empty_edges
from bnscale.scores.interventions import find_intervened_rows
from bnscale.scores.local_models.base import FeatureSpec, ProblemSpec
from bnscale.scores.problem import Problem
from bnscale.stats.gram import GramMatrix
from bnscale.stats.least_squares import solve_least_squares
from bnscale.stats.sufficient import SufficientStatistics

_RANK_TOLERANCE = 1e-12


class CurveBasis(NamedTuple):
    """The points at which the curves of one source are evaluated."""

    values: FloatArray
    features: FloatArray  # shape (points, the source's feature columns), centered on the data


def compute_r_squared(problem: Problem, dag_edges: Edges) -> FloatArray:
    """Return each variable's generalized R² (Cox and Snell 1989) given its parents in `dag_edges`, for `problem`."""
    likelihood = problem.to_likelihood()
    with np.errstate(invalid="ignore"):  # a constant has no finite likelihood
        gains = likelihood.score_dag(dag_edges).scores - likelihood.score_dag(make_empty_edges()).scores
    return -np.expm1(-2 * np.maximum(gains, 0.0) / problem.row_count)


def build_curve_table(
    spec: ProblemSpec, statistics: SufficientStatistics, dag_edges: Edges, edges: Edges, bases: Mapping[int, CurveBasis]
) -> pd.DataFrame:
    """Fit each of the non-linear `edges` beside its target's other parents in `dag_edges`, and evaluate it on `bases`.

    `statistics` are those of the features of `spec`. A row in which the target was intervened on is not used.
    """
    features, tables = spec.features, []
    assert features is not None
    intervened_rows, full_gram = find_intervened_rows(statistics.regimes, spec.targets), None
    for source, target in edges.tolist():
        if target in intervened_rows and statistics.values is not None:
            values = np.delete(statistics.values, intervened_rows[target], axis=0)
            gram = _compute_conditional_gram(replace(statistics, values=values, row_count=len(values)), features)
        else:
            gram = full_gram = full_gram or _compute_conditional_gram(statistics, features)
        family = np.vstack([[source, target], dag_edges[(dag_edges[:, 1] == target) & (dag_edges[:, 0] != source)]])
        columns = np.concatenate(list(map(features.list_columns, family[:, 0], features.get_parent_widths(family))))
        curve = _fit_curve(gram, columns, features.offsets[target], bases[source], features.row_weight)
        tables.append(pd.DataFrame({"source": source, "target": target, **curve}))
    return pd.concat(tables, ignore_index=True)


def _compute_conditional_gram(statistics: SufficientStatistics, features: FeatureSpec) -> GramMatrix:
    """Return the Gram matrix of `statistics` given the hidden factors of `features`."""
    gram = statistics.compute_gram()
    if not features.factors:
        return gram
    scatter = features.factors.condition_scatter(gram.scatter, gram.row_count)
    return gram._replace(scatter=scatter, moments=replace(gram.moments, squares=scatter.diagonal()))


def _fit_curve(
    gram: GramMatrix, columns: IntArray, response: int, basis: CurveBasis, row_weight: float
) -> dict[str, FloatArray]:
    """Regress the column `response` on `columns`, of which the leading ones are those of `basis`."""
    squares, width = gram.moments.squares, basis.features.shape[1]
    scales = np.sqrt(np.where(squares[columns] > 0, squares[columns], 1.0))
    products = gram.scatter[np.ix_(np.searchsorted(gram.column_slice.regressors, columns), np.r_[columns, response])]
    products /= scales[:, None]
    fit = solve_least_squares(products[:, :-1] / scales, products[:, -1:], _RANK_TOLERANCE)
    freedom = max(gram.row_count * row_weight - int(fit.rank) - 1, 1.0)
    variance = max(squares[response] - fit.explained[0], 0.0) / freedom
    points = basis.features / scales[:width]
    return {
        "value": basis.values,
        "effect": points @ fit.coefficients[:width, 0],
        "standard_error": np.sqrt(variance) * np.linalg.norm(points @ fit.inverse_root[:width], axis=1),
    }
