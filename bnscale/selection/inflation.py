"""Estimates how much the evidence for edges is overstated, from the pairs that a pilot DAG leaves without one.

If no sparse DAG fits, partial correlations are small and not zero. A posterior then fills the graph as rows are added,
and takes its directions from the few pairs that happen to cancel. As in genomic control (Devlin and Roeder 1999), the
overdispersion of the null statistics gives the number of rows whose evidence can be trusted, and the likelihood is
tempered to that number (Miller and Dunson 2019).
"""

from dataclasses import replace

import numpy as np
from scipy import linalg
from scipy.special import bdtrc, chdtri

from bnscale._utils.arrays import BoolArray, FloatArray
from bnscale.graph.constraints import mark_allowed_edges
from bnscale.graph.dag import Edges
from bnscale.scores.local_models.base import FeatureSpec
from bnscale.selection.pilot import PilotSample, compute_residual_map

_MIN_VARIABLES, _MAX_VARIABLES = 4, 300
_MIN_EFFECTIVE_ROWS = 1000  # with fewer, clear edges would be lost
_MIN_INFLATION, _TEST_LEVEL = 1.5, 1e-3
_TAIL_FRACTION = 0.2
_COARSENING, _MAX_STEP = 3.0, 4.0
_NULL_MEDIAN = 0.455  # of χ² with one degree of freedom
_MAX_ROUNDS = 4


def estimate_inflation(sample: PilotSample, features: FeatureSpec, edges: Edges | None) -> float:
    """Return the factor by which the rows of `sample` overstate the evidence. `edges` is its pilot DAG, if known."""
    if sample.regimes is not None:
        common = sample.select_common_regime()
        return 1 + (estimate_inflation(common, features, None) - 1) * sample.row_count / common.row_count
    widths, inflation = features.response_widths, 1.0
    min_rows = max(_MIN_INFLATION * _MIN_EFFECTIVE_ROWS, 3 * widths.sum())
    if not _MIN_VARIABLES <= len(widths) <= _MAX_VARIABLES or sample.row_count < min_rows:
        return 1.0
    if edges is None and not _has_dense_precision(sample, features):
        return 1.0
    owners, covariance = (
        np.repeat(np.arange(len(widths)), widths),
        sample.compute_conditional_covariance(features.factors),
    )
    pairs = np.argwhere(np.ones((len(widths), len(widths)))).astype(np.int32)
    is_allowed = mark_allowed_edges(sample.spec.constraints, pairs).reshape(len(widths), -1)
    for _ in range(_MAX_ROUNDS):
        # A DAG for all the rows would absorb the largest of the inflated statistics as edges.
        row_count = sample.row_count / inflation
        edges = replace(sample, row_count=row_count / _COARSENING).search_dag(features, edges, edges is None)
        is_excluded = ~(is_allowed | is_allowed.T)
        is_excluded[tuple(edges.T)] = is_excluded[tuple(edges.T[::-1])] = True
        residual_map = compute_residual_map(covariance, features, edges)[0]
        squares = _list_squares(residual_map.T @ covariance @ residual_map, ~is_excluded[np.ix_(owners, owners)])
        # Counts and a median are unaffected by the few true edges that the pilot misses.
        large_count = np.count_nonzero(squares * row_count > chdtri(1, _TAIL_FRACTION))
        if not large_count or bdtrc(large_count - 1, len(squares), _TAIL_FRACTION) > _TEST_LEVEL:
            break
        if (factor := float(np.median(squares)) * row_count / _NULL_MEDIAN) < _MIN_INFLATION:
            break
        inflation = min(inflation * min(factor, _MAX_STEP), sample.row_count / _MIN_EFFECTIVE_ROWS)
    return inflation


def _has_dense_precision(sample: PilotSample, features: FeatureSpec) -> bool:
    """Screen without a search: in a sparse graph, most partial correlations given all other variables are null."""
    columns = features.offsets[:-1]
    precision = linalg.inv(sample.covariance[np.ix_(columns, columns)] + 1e-6 * np.eye(len(columns)))
    squares = _list_squares(precision, np.ones_like(precision, bool))
    return bool(np.median(squares) * (sample.row_count - len(columns)) > _NULL_MEDIAN * _MIN_INFLATION)


def _list_squares(products: FloatArray, is_selected: BoolArray) -> FloatArray:
    """Return the squared correlations, for the cross-`products`, of the selected pairs above the diagonal."""
    variances = products.diagonal() + 1e-12
    return (products**2 / np.outer(variances, variances))[np.triu(is_selected, 1)]
