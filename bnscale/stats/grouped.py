"""Sums by group: a row count, column moments and a Gram matrix for each group of rows."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bnscale._utils.arrays import FloatArray, Int32Array
from bnscale.stats.factored import FactoredGramAccumulator, FactoredMatrix
from bnscale.stats.gram import GramColumnSlice, GramMatrix, accumulate_gram, compute_gram, merge_grams

GroupedGrams = dict[int, GramMatrix]


def merge_groups(first: GroupedGrams, second: GroupedGrams) -> GroupedGrams:
    """Return the groups of the rows of `first` and `second` together."""
    return first | second | {group: merge_grams([first[group], second[group]]) for group in first.keys() & second}


@dataclass(frozen=True)
class GroupedGramStatistic:
    """A `Statistic` of batches (values, group indices). A slice without regressors gives the moments alone."""

    column_slice: GramColumnSlice
    group_count: int = 1

    def chunk(self, batches: Iterable[tuple[FloatArray | FactoredMatrix, Int32Array]]) -> GroupedGrams:
        """Accumulate `batches`, whose values are overwritten. The rows of a factored batch are in one group."""
        grams, (regressors, start, stop) = GroupedGrams(), self.column_slice
        scratch, factored = np.empty((len(regressors), stop - start)), dict[int, FactoredGramAccumulator]()
        for values, groups in batches:
            if isinstance(values, FactoredMatrix):
                if (group := int(groups[0])) in factored:
                    factored[group].add(values)
                else:
                    factored[group] = FactoredGramAccumulator(values, self.column_slice)
                continue
            sizes = np.bincount(groups)
            order = np.argsort(groups.astype(np.min_scalar_type(len(sizes))), kind="stable")  # radix sort
            for group, end in zip(np.flatnonzero(sizes).tolist(), np.cumsum(sizes[sizes > 0]), strict=True):
                rows = order[end - sizes[group] : end]
                is_contiguous = rows[-1] - rows[0] < len(rows)
                selected = values[rows[0] : rows[-1] + 1] if is_contiguous else values.T.take(rows, axis=1).T
                if group in grams:
                    grams[group] = accumulate_gram(grams[group], selected, scratch)
                else:
                    grams[group] = compute_gram(selected, self.column_slice)
        return self.combine(grams, {group: factored.pop(group).to_gram() for group in list(factored)})

    def combine(self, first: GroupedGrams, second: GroupedGrams) -> GroupedGrams:
        return merge_groups(first, second)

    def finalize(self, state: GroupedGrams) -> GroupedGrams:
        """Return the non-empty groups of `state` in ascending order."""
        return dict(sorted(state.items()))

    def estimate_memory(self) -> int:
        regressors, start, stop = self.column_slice
        return 8 * self.group_count * max(len(regressors), 1) * (stop - start)
