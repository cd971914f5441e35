"""Adjusts the prior probability of each edge for the coexpression of its genes, by as much as the shifts confirm.

Pairs are stratified by their coexpression, and each stratum's log prior odds get the offset that maximizes the
likelihood of its shifts. If coexpressed genes do not respond to each other's perturbation, the offsets are near 0.
"""

import numpy as np
from scipy import special

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray
from bnscale.grn.screens.coexpression import Coexpression
from bnscale.grn.screens.design import ScreenTerms

SCORE_BOUNDS = (2.0, 4.0, 6.0, 9.0)  # between the strata, in z-scores of the shrunken correlation
POSITIVE_OFFSET_FACTOR = 0.6  # an indirect effect also correlates its genes, and may not be fully subtracted
_PSEUDO_COUNT = 1.0  # of edges in each stratum, which shrinks its offset toward 0
_ITERATIONS = 30
_MAX_LOG_ODDS, _LOG_ODDS_STEP = 16, 0.25  # of the histogram to which the offsets are fitted


def adjust_for_coexpression(
    probabilities: np.ndarray, row_rates: FloatArray, slopes: np.ndarray, is_used: BoolArray,
    coexpression: Coexpression, terms: ScreenTerms,
) -> np.ndarray:  # fmt: skip
    """Return the edge `probabilities` of the perturbations in `terms`, with their priors `row_rates` adjusted.

    `slopes` have the sign of each edge. Only the entries in `is_used` whose genes are both in `coexpression` change.
    """
    genes, table = coexpression.genes, coexpression.table
    rows = np.flatnonzero(np.isin(terms.target_indices, genes))
    sources, block = np.searchsorted(genes, terms.target_indices[rows]), np.ix_(rows, genes)
    scores = np.zeros((len(genes),) * 2, np.float32)
    pairs = np.searchsorted(genes, table["source"]), np.searchsorted(genes, table["target"])
    scores[pairs] = table["correlation"] * np.sqrt(coexpression.row_count)
    scores, before = scores[sources], probabilities[block]
    # An edge in the other direction explains a correlation as well.
    has_reverse_edge = np.zeros(before.shape, bool)
    has_reverse_edge[:, sources] = before[:, sources].T > 0.5
    strata = 1 + 4 * np.digitize(np.abs(scores), SCORE_BOUNDS) + 2 * (scores * slopes[block] > 0) + has_reverse_edge
    strata[scores == 0] = 0

    is_fitted = is_used[block]
    row_indices, strata = np.nonzero(is_fitted)[0], strata[is_fitted]
    log_odds = special.logit(before[is_fitted].clip(1e-9, 1 - 1e-7))
    offsets = _fit_offsets(log_odds, strata, row_indices, special.logit(row_rates[rows]))
    offsets[offsets > 0] *= POSITIVE_OFFSET_FACTOR
    before[is_fitted] = special.expit(log_odds + offsets.astype(np.float32)[strata])
    adjusted = probabilities.copy()
    adjusted[block] = before
    return adjusted


def _fit_offsets(log_odds: np.ndarray, strata: IntArray, rows: IntArray, row_log_odds: FloatArray) -> FloatArray:
    """Return the offset of each of `strata` at which its expected edge count is the same before and after the data.

    `log_odds` are the posteriors of entries whose priors are `row_log_odds[rows]`.
    """
    grid, count = np.arange(-_MAX_LOG_ODDS, _MAX_LOG_ODDS + _LOG_ODDS_STEP, _LOG_ODDS_STEP), 1 + strata.max(initial=0)
    bins = np.rint((log_odds + _MAX_LOG_ODDS) / _LOG_ODDS_STEP).astype(np.int32).clip(0, len(grid) - 1)
    posterior_counts, prior_counts = (
        np.bincount(strata * size + indices, minlength=count * size).reshape(count, size)
        for indices, size in ((bins, len(grid)), (rows, len(row_log_odds)))
    )
    offsets = np.zeros((count, 1))
    for _ in range(_ITERATIONS):
        observed = (posterior_counts * special.expit(grid + offsets)).sum(axis=1, keepdims=True)
        expected = (prior_counts * special.expit(row_log_odds + offsets)).sum(axis=1, keepdims=True)
        offsets += np.log((observed + _PSEUDO_COUNT) / (expected + _PSEUDO_COUNT * np.exp(offsets)))
    return offsets[:, 0]
