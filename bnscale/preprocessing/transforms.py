"""Transforms that treat each column independently, such as logarithms and normal scores."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray, UInt64Array
from bnscale._utils.jit import inline, kernel
from bnscale.exceptions import InputError
from bnscale.preprocessing.batch import RowBatch, compute_mean_std, invert_positive

KNOTS_PER_DEVIATION = 10
MAX_Z_SCORE = 8.0
MAX_PRUNING_ERROR = 0.01


@dataclass(frozen=True)
class SelectLeadingColumns:
    """Keeps the variables, and drops the columns after them that only contribute to the depth."""

    column_count: int

    def apply(self, batch: RowBatch) -> None:
        batch.select_leading_columns(self.column_count)


@dataclass(frozen=True)
class MaskColumns:
    """Makes variables constant, so that they keep their index and get no edges."""

    columns: IntArray

    def apply(self, batch: RowBatch) -> None:
        batch.clear_columns(self.columns)


@dataclass(frozen=True)
class CenterColumns:
    means: FloatArray

    def apply(self, batch: RowBatch) -> None:
        batch.subtract_from_columns(self.means)


@dataclass(frozen=True)
class LogTransform:
    pseudo_count: float

    def apply(self, batch: RowBatch) -> None:
        batch.map_columns(self._take_logarithms)

    def _take_logarithms(self, values: FloatArray, *_: object) -> None:
        values += self.pseudo_count
        if (values <= 0).any():  # possible only in rows that the transform was not fitted to
            raise InputError(f"The fitted log2({self.pseudo_count:g} + x) requires x > {0 - self.pseudo_count:g}.")
        np.log2(values, out=values)


class NormalScores(NamedTuple):
    """Φ⁻¹((average rank − ½) / observed count) at each column's knots, interpolated linearly between them."""

    starts: IntArray  # each column's offset into `knots` and `scores`
    knots: FloatArray
    scores: FloatArray
    tail_score: float  # the minimum absolute score of a value outside the knots

    def apply(self, batch: RowBatch) -> None:
        rows, lower = np.empty((2, len(batch.values)), np.uint64)  # unsigned indices need no wraparound check
        scratch = rows, np.empty(len(rows)), lower
        batch.map_columns(lambda values, offsets, _: _interpolate_scores(values, offsets, self, *scratch))

    def select_knots(self, is_kept: BoolArray) -> "NormalScores":
        kept = np.flatnonzero(is_kept)
        return NormalScores(kept.searchsorted(self.starts), self.knots[kept], self.scores[kept], self.tail_score)

    def prune(self) -> "NormalScores":
        """Drop knots while no score changes by over MAX_PRUNING_ERROR. The score range bounds how many remain."""
        _mark_essential_knots(self, is_kept := np.zeros(len(self.knots), bool))
        return self.select_knots(is_kept)


def fit_normal_scores(sample: FloatArray, has_all_rows: bool, keeps_outliers: bool = False) -> NormalScores:
    """Fit to `sample`. If it `has_all_rows`, every value is a knot, so the scores are exact.

    Ranks hide how extreme a knockout or a strong response is. `keeps_outliers` averages with z-scores to keep half.
    """
    ordered = np.sort(sample.T, axis=1)
    starts = np.zeros(len(ordered) + 1, np.int64)
    knots, quantiles = np.empty((2, ordered.size))
    _rank_distinct(ordered, starts, knots, quantiles)
    knots, scores = knots[: starts[-1]], ndtri(quantiles[: starts[-1]])
    if keeps_outliers:
        means, deviations = (np.repeat(values, np.diff(starts)) for values in compute_mean_std(sample))
        scores += np.clip((knots - means) * invert_positive(deviations), -MAX_Z_SCORE, MAX_Z_SCORE)
        scores /= 2
    table = NormalScores(starts, knots, scores, -ndtri(0.25 / len(sample)))
    if has_all_rows:
        return table
    # Few knots fit in the CPU cache. Keep those on both sides of each small step in the score.
    is_step = np.diff(np.floor(scores * KNOTS_PER_DEVIATION), prepend=np.inf, append=np.inf) != 0
    is_step[starts] = True
    return table.select_knots(is_step[:-1] | is_step[1:])


@kernel
def _rank_distinct(ordered: FloatArray, starts: IntArray, knots: FloatArray, quantiles: FloatArray) -> None:
    """List each sorted column's distinct values, and the fraction of values below each, with ties counting half."""
    knot_count = 0
    for column in range(len(ordered)):
        observed_count = ordered.shape[1]
        while observed_count and np.isnan(ordered[column, observed_count - 1]):
            observed_count -= 1
        first = 0
        for end in range(1, observed_count + 1):
            if end == observed_count or ordered[column, end] != ordered[column, first]:
                knots[knot_count], quantiles[knot_count] = ordered[column, first], (first + end) / (2 * observed_count)
                knot_count += 1
                first = end
        starts[column + 1] = knot_count


@kernel
def _mark_essential_knots(table: NormalScores, is_kept: BoolArray) -> None:
    """Extend each segment while its slope stays in the interval that fits every knot that it skips."""
    knots, scores = table.knots, table.scores
    for column in range(len(table.starts) - 1):
        anchor, end, min_slope, max_slope = table.starts[column], table.starts[column + 1], -np.inf, np.inf
        if anchor < end:
            is_kept[anchor] = is_kept[end - 1] = True
        for index in range(anchor + 1, end):
            if not min_slope <= (scores[index] - scores[anchor]) / (knots[index] - knots[anchor]) <= max_slope:
                anchor, min_slope, max_slope = index - 1, -np.inf, np.inf
                is_kept[anchor] = True
            rise, scale = scores[index] - scores[anchor], 1 / (knots[index] - knots[anchor])
            min_slope = max(min_slope, (rise - MAX_PRUNING_ERROR) * scale)
            max_slope = min(max_slope, (rise + MAX_PRUNING_ERROR) * scale)


@kernel
def _interpolate_scores(
    cells: FloatArray, offsets: IntArray, table: NormalScores, rows: UInt64Array, values: FloatArray, lower: UInt64Array
) -> None:
    for index in range(len(offsets) - 1):
        first, last, column = (
            table.starts[index],
            table.starts[index + 1] - 1,
            cells[offsets[index] : offsets[index + 1]],
        )
        if last < first:  # nothing was sampled, so no value has a rank
            for row in range(len(column)):
                column[row] *= 0.0
            continue
        # Most of a sparse column equals its first knot; only the other values are searched for.
        count, first_knot, first_score = np.uint64(0), table.knots[first], table.scores[first]
        for row in range(len(column)):
            rows[count], values[count] = row, column[row]
            count += np.uint64(column[row] != first_knot)
            column[row] = first_score
        _find_knots(table.knots, first, last + 1, values, count, lower)
        for found in range(count):
            column[rows[found]] = _compute_score(table, values[found], lower[found], last)


@inline
def _find_knots(
    knots: FloatArray, first: int, end: int, values: FloatArray, count: np.uint64, lower: UInt64Array
) -> None:
    """Find the last knot not above each value. Bisecting all values in lockstep leaves no branch to mispredict."""
    for index in range(count):
        lower[index] = first
    length = end - first
    while length > 1:
        half = np.uint64(length // 2)
        for index in range(count):
            lower[index] += half * np.uint64(knots[lower[index] + half] <= values[index])
        length -= length // 2


@inline
def _compute_score(table: NormalScores, value: float, lower: np.uint64, last: int) -> float:
    knots, scores, upper = table.knots, table.scores, lower + np.uint64(1)
    if value < knots[lower]:
        return min(-table.tail_score, scores[lower])
    if lower == np.uint64(last):
        return max(table.tail_score, scores[lower]) if value > knots[lower] else scores[lower] + 0.0 * value
    return scores[lower] + (value - knots[lower]) / (knots[upper] - knots[lower]) * (scores[upper] - scores[lower])
