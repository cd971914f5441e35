"""Checks of a table's strongest pairs of variables, which need no pilot DAG."""

import math

import numpy as np
import scipy  # loads scipy.stats, which is slow to import, on first use
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.special import chdtri, xlogy

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale.scores.local_models.base import FeatureSpec
from bnscale.selection.pilot import PilotSample, compute_residuals

_MAX_ROWS = 4000
_BIN_COUNT = 5
_MAX_INFORMATION, _TEST_LEVEL = 0.004, 0.01  # between a cause and its effect's residual, in nats for each row


def list_strongest_pairs(values: FloatArray) -> IntArray:
    """Return the significant pairs in the maximum spanning tree of the squared rank correlations."""
    ranks = scipy.stats.rankdata(values, axis=0, nan_policy="omit")
    ranks = np.nan_to_num(ranks - (np.isfinite(ranks).sum(axis=0) + 1) / 2)
    ranks /= np.linalg.norm(ranks, axis=0) + 1e-9
    squares = np.triu(ranks.T @ ranks, 1) ** 2
    is_significant = squares * len(values) > 10 + 4 * math.log(values.shape[1])
    return np.column_stack(minimum_spanning_tree(-squares * is_significant).nonzero())


def has_additive_noise(sample: PilotSample, features: FeatureSpec) -> bool:
    """Return whether most strong continuous pairs have, in one direction, residuals independent of the regressor."""
    variables = np.flatnonzero(sample.spec.variables.is_continuous)
    values = sample.select_common_regime().values
    values = values[:: -(-len(values) // _MAX_ROWS)]
    if len(variables) < 2 or not len(pairs := variables[list_strongest_pairs(values[:, features.offsets[variables]])]):
        return True

    def estimate_information(cause: int, effect: int) -> float:
        terms = values[:, slice(*features.offsets[cause : cause + 2])]
        residuals = compute_residuals(values[:, features.offsets[[effect]]], terms, np.ones((len(values), 1)))
        first, second = (
            (scipy.stats.rankdata(part[:, 0], "ordinal") - 1) * _BIN_COUNT // len(values) for part in (terms, residuals)
        )
        frequencies = np.bincount(first * _BIN_COUNT + second) / len(values)
        return float(xlogy(frequencies, frequencies * _BIN_COUNT**2).sum())

    informations = [min(estimate_information(*pair), estimate_information(*pair[::-1])) for pair in pairs]
    dof, scale = (_BIN_COUNT - 1) ** 2, 0.5 / len(values)
    # The median of several pairs is significant at a lower value than one pair is.
    limit = max(_MAX_INFORMATION + dof * scale, chdtri(dof, _TEST_LEVEL ** (2 / (len(pairs) + 1)) / 2) * scale)
    return bool(np.quantile(informations, 0.5, method="lower") <= limit)
