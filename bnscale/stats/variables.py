"""Per-variable summaries, which are small enough for the client."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bnscale._utils.arrays import BoolArray, Int32Array, IntArray
from bnscale.stats.gram import ColumnMoments


@dataclass(frozen=True)
class LevelCatalog:
    """The sorted levels, and the number of observed values, of those variables `names` that are discrete."""

    names: Sequence[str]
    levels: Mapping[str, Sequence]
    observed_counts: Mapping[str, int]

    @property
    def level_counts(self) -> Int32Array:
        """1 for a continuous variable, and for the constant that ends `PackedColumns`."""
        return np.array([max(len(self.levels.get(name, ())), 1) for name in self.names] + [1], np.int32)


@dataclass(frozen=True)
class VariableSummary:
    names: Sequence[str]
    row_count: int
    is_continuous: BoolArray
    levels: Mapping[str, Sequence]
    observed_counts: IntArray
    moments: ColumnMoments | None  # of the continuous variables

    @property
    def catalog(self) -> LevelCatalog:
        return LevelCatalog(self.names, self.levels, {})

    @property
    def level_counts(self) -> Int32Array:
        return self.catalog.level_counts

    @property
    def is_constant(self) -> BoolArray:
        is_constant = self.level_counts[:-1] < 2
        if self.moments:
            is_constant[self.is_continuous] = self.moments.squares == 0
        return is_constant
