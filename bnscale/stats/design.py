"""The experimental design: which rows are dependent, and which variables were intervened on in each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bnscale._utils.arrays import Int32Array, IntArray


@dataclass(frozen=True)
class ExperimentDesign:
    groups: Int32Array | None = None  # each preprocessed row's group, numbered by sorted label
    regimes: Int32Array | None = None  # each preprocessed row's regime; 0 is observational
    targets: Sequence[Sequence[int]] = ((),)  # each regime's variable indices
    is_soft: bool = False

    def select_rows(self, rows: IntArray) -> Self:
        """Return the design of the rows with the indices `rows`."""
        groups, regimes = (None if labels is None else labels[rows] for labels in (self.groups, self.regimes))
        return replace(self, groups=groups, regimes=regimes)

    def drop_rows(self) -> Self:
        """Return a design with the same `contrasts`, without a label for each row."""
        return replace(self, groups=None, regimes=None if self.regimes is None else np.sort(pd.unique(self.regimes)))

    @property
    def contrasts(self) -> Sequence[Sequence[int]]:
        """The targets that identify edge directions. A soft intervention on every row has no control."""
        if self.regimes is None or not self.is_soft:
            return self.targets
        present = [set(self.targets[regime]) for regime in np.unique(self.regimes)]
        return [sorted(members ^ present[0]) for members in present]
