"""The sufficient statistics of a set of rows, in whichever form is smallest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np

from bnscale._utils.arrays import FloatArray, Int32Array, IntArray
from bnscale.stats.contingency import PackedColumns, pack_columns
from bnscale.stats.counted_rows import CountedRows
from bnscale.stats.gram import GramColumnSlice, GramMatrix, compute_gram, compute_rounded_gram, concatenate_slices
from bnscale.stats.grouped import GroupedGrams
from bnscale.stats.resampling import HalfSample


@dataclass(frozen=True)
class SufficientStatistics:
    """Variable v has the Gram columns from `column_offsets[v]` to `column_offsets[v + 1]`.

    Those columns are stored either as `values` or as `gram_slices`. A part that the table does not need is None.
    """

    row_count: int
    column_offsets: IntArray
    regressors: IntArray  # the Gram columns of the variables that may be parents
    discrete_columns: PackedColumns | None = None
    values: FloatArray | None = None  # centered, with missing values at 0
    gram_slices: Sequence[Sequence[GramMatrix]] = ()  # for each column slice, the Gram matrix of each row block
    groups: Int32Array | None = None  # the rows of a group are resampled together
    regimes: Int32Array | None = None  # each row's intervention
    regime_grams: Sequence[GroupedGrams] = ()  # in place of `values` and `regimes`: by row block, and full
    counted_rows: CountedRows | None = None  # of all rows; `discrete_columns` is then only a sample
    allows_rounding: bool = False  # whether `values` may be multiplied in float32

    @property
    def has_regimes(self) -> bool:
        return self.regimes is not None or bool(self.regime_grams)

    def compute_gram(self) -> GramMatrix:
        """Return a Gram matrix that the caller may overwrite."""
        if self.values is None:
            return concatenate_slices(self.gram_slices)
        column_slice = GramColumnSlice(self.regressors, 0, self.values.shape[1])
        if self.allows_rounding:
            return compute_rounded_gram(self.values, column_slice)
        return compute_gram(self.values.copy(), column_slice)

    def select_first_columns(self, rows: np.ndarray) -> np.ndarray:
        """Return the first column of each variable that has any, from `rows` of all Gram columns."""
        widths = np.diff(self.column_offsets)
        return rows[:, self.column_offsets[:-1][widths > 0]] if widths.max() > 1 else rows

    def replace_slices(self, *gram_slices: Sequence[GramMatrix]) -> Self:
        """Return the statistics of the rows that `gram_slices` cover."""
        row_count = sum(block.row_count for block in gram_slices[0])
        return replace(self, row_count=row_count, groups=None, gram_slices=gram_slices)

    def use_counted_rows(self, counted_rows: CountedRows) -> Self:
        """Return the statistics of the sharded rows that `counted_rows` cover, of which these are a sample."""
        return replace(self, row_count=counted_rows.row_count, regimes=None, counted_rows=counted_rows)

    def select_half(self, half: HalfSample) -> Self:
        """Return the statistics of the blocks, groups or rows in `half`."""
        if counted := self.counted_rows:
            return self.use_counted_rows(counted.sum_blocks(half.select_units(counted.block_count)))
        if self.gram_slices:
            is_selected = half.select_units(len(self.gram_slices[0]))
            selected = self.replace_slices(*(list(compress(blocks, is_selected)) for blocks in self.gram_slices))
            return replace(selected, regime_grams=list(compress(self.regime_grams, is_selected)))
        groups = np.arange(self.row_count) if self.groups is None else self.groups
        rows, columns = half.select_units(int(groups.max()) + 1)[groups], self.discrete_columns
        columns = columns and pack_columns(columns.codes.compress(rows, axis=1), columns.level_counts)
        values = None if self.values is None else self.values[rows]
        regimes = None if self.regimes is None else self.regimes[rows]
        selected = replace(self, row_count=int(rows.sum()), groups=None)
        return replace(selected, discrete_columns=columns, values=values, regimes=regimes)
