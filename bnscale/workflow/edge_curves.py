"""Adds edge_curves, the shapes of the non-linear edges, to a run's tables."""

import math

import numpy as np
import pandas as pd

from bnscale.posterior.fit import CurveBasis, build_curve_table
from bnscale.posterior.summary import LearnerResult, replace_indices_by_names
from bnscale.preprocessing.features import FeatureMap
from bnscale.stats.variables import VariableSummary
from bnscale.workflow.context import PreparedJob

_POINT_COUNT = 33
_MIN_PROBABILITY = 0.25  # the likelier direction of a probable pair has at least this


def compute_edge_curves(job: PreparedJob, result: LearnerResult) -> dict[str, pd.DataFrame]:
    """Return edge_curves by name for the likely non-linear edges of `result`, or nothing if `job` has none."""
    features, feature_map, context = job.selection.features, job.selection.feature_map, job.context
    if features is None or feature_map is None:
        return {}
    edges = result.best_edges
    if result.edges is not None:
        likely = result.edges.loc[result.edges["probability"] >= _MIN_PROBABILITY, ["source", "target"]]
        edges = np.vstack([edges, likely.to_numpy(edges.dtype)])
    edges = np.unique(edges[features.mark_nonlinear(edges) & features.has_value[edges].all(axis=1)], axis=0)
    if not len(edges):
        return {}
    bases = {source: _build_basis(feature_map, context.variables, source) for source in set(edges[:, 0].tolist())}
    arguments = context.problem_spec, context.statistics.compute_statistics(), result.best_edges, edges, bases
    table = context.executor.call(build_curve_table, *arguments)
    if scale := job.selection.log_scale:
        for (source, target), rows in table.groupby(["source", "target"]):
            center, (effects, errors) = feature_map.centers[target], rows[["effect", "standard_error"]].to_numpy().T
            origin, curve, upper = (
                scale.invert(center + shift, target) for shift in (0 * effects, effects, effects + errors)
            )
            columns = scale.invert(rows["value"].to_numpy(), source), curve - origin, upper - curve
            table.loc[rows.index, ["value", "effect", "standard_error"]] = np.column_stack(columns)
    return {"edge_curves": replace_indices_by_names(table, context.variables.names)}


def _build_basis(feature_map: FeatureMap, variables: VariableSummary, source: int) -> CurveBasis:
    """Return the features of each level of `source`, or of a grid between its outer knots."""
    if source in feature_map.level_tables:
        return CurveBasis(np.array(variables.levels[variables.names[source]], float), feature_map.level_tables[source])
    low, high = feature_map.knots[source][[0, -1]] + feature_map.centers[source]
    step = 10 ** math.floor(math.log10(high - low) - 1)  # a knot is a value from a row, so it is rounded inward
    rows = np.zeros((_POINT_COUNT, len(feature_map.centers)))
    rows[:, source] = np.linspace(math.ceil(low / step) * step, math.floor(high / step) * step, _POINT_COUNT)
    start, stop = feature_map.offsets[source : source + 2]
    return CurveBasis(rows[:, source], feature_map.transform(rows)[:, start:stop])
