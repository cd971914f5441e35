"""Selects the positive variables that are modeled on a log scale, because their effects and noise are multiplicative.

A Gaussian likelihood would take the logarithm of any skewed variable, although a linear relation with skewed noise is
then no longer linear. The scales are therefore compared by the mutual information that a regression with noise of any
distribution accounts for, summed over the strongest pairs.
"""

import math
from itertools import product

import numpy as np
import scipy  # loads scipy.stats, which is slow to import, on first use
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtri

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray
from bnscale._utils.random import create_rng
from bnscale.graph.matrices import build_edge_matrix
from bnscale.selection.pairs import list_strongest_pairs

_MIN_ROWS = 60
_GROUP_PENALTY, _PAIR_PENALTY = 3.0, 0.25  # in penalties of a variable
_MIN_GAP, _MAX_ERROR_FRACTION = 0.5, 0.08  # the former in standard deviations of the logarithm
_CERTAIN_GAIN = 1e3
_MIN_CURVATURE = 0.005  # the fraction of a variable's variance that is not linear in its logarithm
_MAX_TIED_FRACTION = 0.25
_MIN_GAIN, _GAIN_STANDARD_ERROR = 0.005, 0.25  # for each row and variable; the latter is divided by the root of rows


def select_log_shifts(sample: FloatArray, is_continuous: BoolArray, allows_errors: bool) -> tuple[FloatArray, float]:
    """Return c for each column of `sample` that is modeled as log(x + c), or NaN, and the gain in nats for each row.

    `sample` may have missing values. If it `allows_errors`, a column may have a few values at or below −c.
    """
    shifts, columns = np.full(sample.shape[1], np.nan), np.flatnonzero(is_continuous)
    shifts[columns] = [_choose_shift(sample[:, column], allows_errors) for column in columns]
    if len(sample) < _MIN_ROWS or np.isnan(shifts).all():
        return shifts * np.nan, 0.0
    sample = np.where(sample + shifts <= 0, np.nan, sample)
    pairs = columns[list_strongest_pairs(sample[:, columns])]
    components = connected_components(build_edge_matrix(pairs.astype(np.int32), len(shifts)), directed=False)[1]
    pairs, rng = pairs[np.isfinite(shifts[pairs]).any(axis=1)], create_rng(0, "ties")
    values = {column: _jitter_ties(sample[:, column], rng) for column in np.unique(pairs).tolist()}
    gains = np.reshape(
        [_compute_gains(np.stack([values[end] for end in pair]), shifts[pair]) for pair in pairs], (-1, 2, 2)
    )
    penalties = np.full(len(shifts), _MIN_GAIN + _GAIN_STANDARD_ERROR / math.sqrt(len(sample)))
    is_logged, pair_gains = _maximize_gain(pairs, gains, penalties)
    # Each connected group of variables must be multiplicative by its own evidence.
    margins = np.bincount(components[pairs[:, 0]], pair_gains / penalties[0] - _PAIR_PENALTY, len(shifts))
    is_multiplicative = (margins > np.bincount(components, is_logged, len(shifts)) + _GROUP_PENALTY)[components]
    penalties[~is_multiplicative] = _CERTAIN_GAIN
    for column in np.flatnonzero(is_multiplicative & np.isfinite(shifts)):
        observed = sample[:, column][np.isfinite(sample[:, column])]
        before, after = scipy.stats.skew([observed, np.log(observed + shifts[column])], axis=1)
        before, after = scipy.stats.skew([observed, np.log(observed + shifts[column])], axis=1)
        if 2 * abs(after) < before:  # within such a group, symmetry is evidence enough
            penalties[column] = -_CERTAIN_GAIN
    is_logged, pair_gains = _maximize_gain(pairs, gains, penalties)
    return np.where(is_logged, shifts, np.nan), float(pair_gains.sum())


def _choose_shift(column: FloatArray, allows_errors: bool) -> float:
    """Return 0 for a positive column, a small value if zeros are its lower tail, and NaN if no logarithm applies."""
    column = column[column == column]
    positive, negatives = column[column > 0], np.unique(column[column < 0])
    if len(positive) < 2 or len(negatives) > allows_errors:  # one negative value is a code, such as -999
        return np.nan
    if np.unique(column, return_counts=True)[1].max() > _MAX_TIED_FRACTION * len(column):
        return np.nan
    logs, zero_fraction = np.log(positive), np.mean(column == 0)
    if 1 - np.corrcoef(positive, logs)[0, 1] ** 2 <= _MIN_CURVATURE:
        return np.nan
    # Zeros from rounding or a detection limit continue the distribution. Those of failed measurements leave a gap.
    has_gap = logs.min() < logs.mean() + (ndtri(zero_fraction) - _MIN_GAP) * logs.std()
    has_errors = allows_errors and has_gap and zero_fraction < _MAX_ERROR_FRACTION
    return 0.0 if has_errors or not zero_fraction else positive.min()


def _jitter_ties(column: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Add noise up to the distance to the nearest other value, so that rounding does not pass for a low entropy."""
    distinct = np.unique(column[column == column])
    gaps = np.minimum(np.append(np.diff(distinct), np.inf), np.append(np.inf, np.diff(distinct)))
    return column + np.nan_to_num(gaps, posinf=0.0).take(distinct.searchsorted(column), mode="clip") * rng.random(
        len(column)
    )


def _compute_gains(pair: FloatArray, shifts: FloatArray) -> FloatArray:
    """Return the information of the two rows of `pair` by whether each is logged, less that of the original scales."""
    pair, gains = pair[:, np.isfinite(pair).all(axis=0)], np.full((2, 2), -np.inf)
    scales = [[row, np.log(row + shift)][: 1 + np.isfinite(shift)] for row, shift in zip(pair, shifts, strict=True)]
    if pair.shape[1] < _MIN_ROWS:
        return np.where(np.add.outer([0, np.isnan(shifts[0])], [0, np.isnan(shifts[1])]), -np.inf, 0.0)
    for (row, first), (column, second) in product(*map(enumerate, scales)):
        # On the original scales, the model can have a curve with additive noise.
        degrees = (1,) if row or column else (1, 3)
        gains[row, column] = max(
            _estimate_information(*order, degree) for order in ((first, second), (second, first)) for degree in degrees
        )
    return gains - gains[0, 0]


def _estimate_information(cause: FloatArray, effect: FloatArray, degree: int) -> float:
    """Return how much a regression on `cause`, with `degree` terms, lowers the entropy of `effect`."""
    knots = np.quantile(cause, np.arange(degree) / degree)
    design = np.column_stack([np.ones(len(cause)), np.maximum(cause[:, None] - knots, 0) / (cause.std() or 1.0)])
    residuals = effect - design @ np.linalg.lstsq(design, effect)[0]
    return _estimate_entropy(effect) - _estimate_entropy(residuals) - degree / len(cause)


def _estimate_entropy(values: FloatArray) -> float:
    """Return the spacing estimate of Vasicek (1976), with the boundary weights of Ebrahimi et al. (1994)."""
    distinct = np.sort(values) + np.linspace(0.0, 1e-9 * np.ptp(values) + 1e-200, len(values))
    window = round(len(values) ** (1 / 3))
    return float(scipy.stats.differential_entropy(distinct, window_length=window, method="ebrahimi"))


def _maximize_gain(pairs: IntArray, gains: FloatArray, penalties: FloatArray) -> tuple[BoolArray, FloatArray]:
    """Return the choice that maximizes the sum of `gains` over the forest `pairs`, less the `penalties` of its logs.

    The second value is the gain of each pair.
    """
    totals, degrees = np.outer(penalties, [0, -1]), np.bincount(pairs.ravel(), minlength=len(penalties))
    remaining, eliminated = dict(enumerate(pairs.tolist())), []
    while remaining:  # max-product elimination of the leaves
        for index, (first, second) in list(remaining.items()):
            if min(degrees[first], degrees[second]) == 1:
                leaf, root, table = (
                    (first, second, gains[index]) if degrees[first] == 1 else (second, first, gains[index].T)
                )
                table = table + totals[leaf, :, None]
                totals[root] += table.max(axis=0)
                eliminated.append((leaf, root, table.argmax(axis=0)))
                degrees[remaining.pop(index)] -= 1
    choices = totals.argmax(axis=1)
    for leaf, root, best in reversed(eliminated):
        choices[leaf] = best[choices[root]]
    return choices > 0, gains[np.arange(len(pairs)), *choices[pairs].T]
