"""The contingency tables that stand for sharded discrete rows.

The target of a hard intervention is counted with doubled levels: first as observed, then as set.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bnscale._utils.arrays import BoolArray, Int32Array, IntArray
from bnscale.stats.table_index import ContingencyTable, Members


@dataclass(frozen=True)
class CountedRows:
    tables: Sequence[ContingencyTable]  # with counts of shape (cells,), or (row blocks, cells)
    level_counts: Int32Array  # as counted
    targets: Members
    start_edges: Int32Array | None = None  # a DAG whose families are all counted

    @property
    def block_count(self) -> int:
        return len(np.atleast_2d(self.tables[0].counts))

    @property
    def row_count(self) -> int:
        return int(self.tables[0].counts.sum())

    def sum_blocks(self, is_selected: BoolArray) -> Self:
        """Return the tables of the row blocks `is_selected`."""
        sums = [table._replace(counts=table.counts[is_selected].sum(axis=0, dtype=np.int32)) for table in self.tables]
        return replace(self, tables=sums)

    def count_levels(self) -> dict[int, IntArray]:
        """Return the marginal counts of each variable in the tables, of shape (2, levels) for a target."""
        marginals: dict[int, IntArray] = {}
        for members, counts in sorted(self.tables, key=lambda table: table.counts.size):
            for variable in set(members).difference(marginals):
                inner_count = self.level_counts[list(members[: members.index(variable)])].prod()
                totals = counts.reshape(-1, self.level_counts[variable], inner_count).sum(axis=(0, 2))
                marginals[variable] = totals.reshape(1 + (variable in self.targets), -1)
        return marginals

    def iter_child_tables(self) -> Iterator[tuple[ContingencyTable, Members]]:
        """Yield tables with plain levels, each with the members that it scores as children.

        A target's family counts only the rows in which it was observed.
        """
        for members, counts in self.tables:
            targets = [member for member in members if member in self.targets]
            if children := tuple(member for member in members if member not in targets):
                yield ContingencyTable(members, self._merge_levels(members, counts, targets, None)), children
            for target in targets:
                yield ContingencyTable(members, self._merge_levels(members, counts, targets, target)), (target,)

    def _merge_levels(self, members: Members, counts: Int32Array, targets: list[int], child: int | None) -> Int32Array:
        for target in reversed(targets):
            stride = self.level_counts[list(members[: members.index(target) + 1])].prod() // 2
            halves = counts.reshape(-1, 2, stride)
            counts = halves[:, 0] if target == child else halves[:, 0] + halves[:, 1]
        return counts.ravel()


def list_targets(regime_targets: Sequence[Sequence[int]]) -> Members:
    """Return the variables that occur in any of `regime_targets`, in ascending order."""
    return tuple(sorted({target for targets in regime_targets for target in targets}))


def double_target_levels(level_counts: Int32Array, targets: Members) -> Int32Array:
    """Return the `level_counts` with which variables are counted, given the intervention `targets`."""
    doubled = level_counts.copy()
    doubled[list(targets)] *= 2
    return doubled
