"""Covers many small sets of variables with few contingency tables: counting costs about the same at any size."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from bnscale._utils.arrays import Int32Array
from bnscale.stats.table_index import Members, count_cells


def pack_tables(
    requested: Iterable[Collection[int]], counted: Sequence[Members], level_counts: Int32Array, max_cells: int
) -> list[Members]:
    """Return the tables to add to `counted` so that each set in `requested` is a subset of one.

    A set is merged into the overlapping table that it enlarges least, if that keeps at most `max_cells` cells.
    """
    sets = sorted(dict.fromkeys(tuple(sorted(members)) for members in requested))
    sets.sort(key=lambda members: -count_cells(members, level_counts))
    table_count, capacity = len(counted), len(counted) + 1
    is_member, cell_counts = np.zeros((len(level_counts), capacity), bool), np.full(capacity, np.inf)
    for index, table in enumerate(counted):
        is_member[list(table), index] = True
    for members in map(list, sets):
        is_present = is_member[members, :table_count]
        if is_present.all(axis=0).any():
            continue
        overlapping = np.flatnonzero(is_present.any(axis=0))
        factors = np.where(is_present[:, overlapping], 1.0, level_counts[members, None]).prod(axis=0)
        factors[factors * cell_counts[overlapping] > max_cells] = np.inf
        if np.isfinite(factors).any():
            index = overlapping[factors.argmin()]
            cell_counts[index] *= factors.min()
        else:
            index, table_count = table_count, table_count + 1
            if index == len(cell_counts):
                is_member, cell_counts = np.pad(is_member, [(0, 0), (0, index)]), np.pad(cell_counts, (0, index))
            cell_counts[index] = count_cells(members, level_counts)
        is_member[members, index] = True
    return [tuple(np.flatnonzero(column).tolist()) for column in is_member.T[len(counted) : table_count]]
