"""Sets of flat contingency tables. In each, the level of the first member varies fastest."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import Int32Array, IntArray, NodeIndices

Members = tuple[int, ...]


class TableIndex(NamedTuple):
    """The layout of several tables in one array. Both offset arrays end with the total."""

    member_offsets: IntArray
    members: NodeIndices
    cell_offsets: IntArray


class ContingencyTable(NamedTuple):
    members: Members
    counts: Int32Array


def build_table_index(tables: Sequence[Members], level_counts: Int32Array) -> TableIndex:
    """Lay out `tables`, given each variable's `level_counts`."""
    members = np.array([member for table in tables for member in table], np.int32)
    cell_offsets = np.cumsum([0, *(count_cells(table, level_counts) for table in tables)])
    return TableIndex(np.cumsum([0, *map(len, tables)]), members, cell_offsets)


def count_cells(members: Collection[int], level_counts: Int32Array) -> int:
    """Return the size of the table of the variables `members`."""
    return math.prod(int(level_counts[member]) for member in members)


def get_members(index: TableIndex, table: int) -> Members:
    """Return the variables of the table number `table` of `index`."""
    return tuple(index.members[index.member_offsets[table] : index.member_offsets[table + 1]].tolist())
