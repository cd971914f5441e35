"""Offsets that the rows of a group share, from the sums by group."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import fdtrc

from bnscale._utils.arrays import BoolArray, FloatArray, Int32Array, IntArray

_MIN_WITHIN_FRACTION = 0.25  # of the rows; with fewer degrees of freedom within groups, their means are needed too
_MIN_WITHIN_VARIANCE = 0.02  # as a fraction of the total; a column with less describes whole groups


class GroupSums(NamedTuple):
    sums: FloatArray  # shape (groups, columns)
    squares: FloatArray  # over all rows


class GroupOffsets(NamedTuple):
    offsets: FloatArray  # shape (groups, columns), to subtract from each row
    lost_dof: int
    median_fraction: float  # of a column's variance that lies between groups
    is_group_level: BoolArray  # by column: whether it is constant within every group


@dataclass(frozen=True)
class GroupSumStatistic:
    """A `Statistic` of batches (values, group indices), for roughly centered values and any number of groups."""

    group_count: int
    column_count: int

    def chunk(self, batches: Iterable[tuple[FloatArray, Int32Array]]) -> GroupSums:
        def sum_batch(values: FloatArray, groups: Int32Array) -> GroupSums:
            entries = np.ones(len(groups)), groups, np.arange(len(groups) + 1)
            return GroupSums(
                sparse.csc_array(entries, (self.group_count, len(groups))) @ values, (values**2).sum(axis=0)
            )

        return reduce(self.combine, (sum_batch(*batch) for batch in batches))

    def combine(self, first: GroupSums, second: GroupSums) -> GroupSums:
        return GroupSums(first.sums + second.sums, first.squares + second.squares)

    def finalize(self, state: GroupSums) -> GroupSums:
        return state

    def estimate_memory(self) -> int:
        return 8 * (self.group_count + 1) * self.column_count


def estimate_group_offsets(totals: GroupSums, sizes: IntArray) -> GroupOffsets | None:
    """Return the offsets of groups of `sizes` rows, or None if an analysis of variance finds none in `totals`.

    Subtracting the group means (fixed effects) is exact even if the offsets are correlated. Where it would discard most
    rows or a whole variable, only the part that makes the rows uncorrelated is subtracted (random effects).
    """
    row_count, group_count = sizes.sum(), np.count_nonzero(sizes)
    if not 1 < group_count < row_count:
        return None
    overall = totals.sums.sum(axis=0) / row_count
    means = totals.sums / np.maximum(sizes, 1)[:, None] - overall
    between, total = sizes @ means**2, totals.squares - row_count * overall**2
    is_varying = total > 1e-12 * totals.squares
    within = np.where(is_varying, np.maximum(total - between, 1e-9 * total), 1.0) / (row_count - group_count)
    ratios = between / (group_count - 1) / within * is_varying
    if fdtrc(group_count - 1, row_count - group_count, ratios.max()) > 0.05 / len(ratios):
        return None
    effective_size = (row_count - sizes @ sizes / row_count) / (group_count - 1)
    variance_ratios = np.maximum(ratios - 1, 0.0) / effective_size
    fraction = float(np.median((variance_ratios / (1 + variance_ratios))[is_varying]))
    is_group_level = variance_ratios > 1e6
    if group_count <= (1 - _MIN_WITHIN_FRACTION) * row_count and variance_ratios.max() < 1 / _MIN_WITHIN_VARIANCE:
        return GroupOffsets(means + overall, int(group_count - 1), fraction, is_group_level)
    return GroupOffsets(
        means * (1 - (1 + np.outer(sizes, variance_ratios)) ** -0.5) + overall, 0, fraction, is_group_level
    )
