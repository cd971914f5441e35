"""Discrete scores from precounted tables, for sharded rows. A family that no table contains scores NEG_INF."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import FloatArray, Int32Array, IntArray, NodeIndices
from bnscale._utils.jit import inline, subroutine
from bnscale._utils.math import NEG_INF, find_index
from bnscale.graph.dag import compute_group_offsets
from bnscale.scores.cache import CACHE_MISS, get_cached_score, hash_family, hash_parent
from bnscale.scores.discrete import DiscreteScore, compute_penalized_score, get_last_parent, score_table
from bnscale.stats.contingency import get_constant_index
from bnscale.stats.table_index import ContingencyTable, TableIndex, build_table_index


class CountedTables(NamedTuple):
    layout: TableIndex
    counts: Int32Array
    table_offsets: IntArray  # each variable's range of `table_indices`
    table_indices: Int32Array  # the tables that it is a member of, smallest first


class PrecountedScore(NamedTuple):
    discrete: DiscreteScore  # its rows, a sample, are not counted; its labels are as long as the largest table
    tables: CountedTables


def index_tables(tables: Sequence[ContingencyTable], levels: Int32Array) -> CountedTables:
    """Concatenate `tables`, and index them by member."""
    tables = sorted(tables, key=lambda table: len(table.counts))
    layout = build_table_index([table.members for table in tables], levels)
    table_of = np.repeat(np.arange(len(tables), dtype=np.int32), np.diff(layout.member_offsets))
    counts, offsets = (
        np.concatenate([table.counts for table in tables]),
        compute_group_offsets(layout.members, len(levels)),
    )
    return CountedTables(layout, counts, offsets, table_of[np.argsort(layout.members, kind="stable")])


@subroutine
def score_precounted_family(score: PrecountedScore, child: int, parents: NodeIndices, result: FloatArray) -> float:
    score_precounted_additions(score, child, parents[:-1], get_last_parent(score.discrete, parents), result)
    return result[0]


@subroutine
def score_precounted_additions(
    score: PrecountedScore, child: int, parents: NodeIndices, candidates: NodeIndices, scores: FloatArray
) -> None:
    discrete, tables = score
    levels, layout, base_key = discrete.columns.level_counts, tables.layout, hash_family(child, parents)
    width = 1
    for parent in parents:
        width *= levels[parent]
    for index in range(len(candidates)):
        scores[index] = NEG_INF
    for table in tables.table_indices[tables.table_offsets[child] : tables.table_offsets[child + 1]]:
        members = layout.members[layout.member_offsets[table] : layout.member_offsets[table + 1]]
        if not _contains_all(members, parents):
            continue
        for index, candidate in enumerate(candidates):
            if scores[index] > NEG_INF or (
                find_index(members, candidate) < 0 and candidate != get_constant_index(discrete.columns)
            ):
                continue
            key, combinations = base_key + hash_parent(candidate), float(width * levels[candidate])
            quantized = get_cached_score(discrete.cache, key)
            if quantized != CACHE_MISS:
                scores[index] = compute_penalized_score(discrete.parameters, quantized, combinations, levels[child])
                continue
            counts = tables.counts[layout.cell_offsets[table] : layout.cell_offsets[table + 1]]
            _marginalize_table(discrete, members, counts, child, parents, candidate, width)
            scores[index] = score_table(
                discrete, 0, width, levels[candidate], combinations, child, parents, candidate, key
            )


@inline
def _contains_all(members: NodeIndices, parents: NodeIndices) -> bool:
    for parent in parents:
        if find_index(members, parent) < 0:
            return False
    return True


@subroutine
def _marginalize_table(
    score: DiscreteScore, members: NodeIndices, counts: Int32Array, child: int, parents: NodeIndices, candidate: int,
    width: int,
) -> None:  # fmt: skip
    """Write the family's table into the workspace, in the layout of `stats.contingency`."""
    levels, labels = score.columns.level_counts, score.workspace.labels
    labels[0], label_count = 0, 1
    for member in members:
        stride = width * (member == child) + width * levels[child] * (member == candidate)
        step = 1
        for parent in parents:
            stride += step * (member == parent)
            step *= levels[parent]
        for level in range(1, levels[member]):
            level_labels = labels[level * label_count :]
            for cell in range(label_count):
                level_labels[cell] = labels[cell] + level * stride
        label_count *= levels[member]
    family = score.workspace.counts[: width * levels[child] * levels[candidate]]
    family[:] = 0
    for cell in range(len(counts)):
        family[np.uint32(labels[cell])] += counts[cell]
