"""Contingency tables from packed discrete rows.

A search asks for a child, its parents and one candidate parent. The table is flat, with the axes (candidate level,
child level, configuration of the other parents). Small tables are counted from bitmaps, large ones row by row.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import Int32Array, IntArray, NodeIndices, UInt8Array, UInt64Array
from bnscale._utils.jit import inline, kernel, subroutine
from bnscale._utils.math import count_bits

MAX_TABLE_CELLS = 1 << 22  # after unobserved configurations are dropped
MAX_BITMAP_CELLS = 256
_WORDS_PER_BATCH = 160  # keeps a typical table's bitmaps in the L1 cache


class PackedColumns(NamedTuple):
    """Discrete rows, as codes and as bitmaps. An extra constant variable at the end stands for "no variable"."""

    level_counts: Int32Array
    codes: UInt8Array  # shape (variables + 1, rows)
    bitmap_offsets: IntArray  # each variable's first row of `bitmaps`
    bitmaps: UInt64Array  # one for each level of each variable


class CountingWorkspace(NamedTuple):
    counts: Int32Array
    cell_bitmaps: UInt64Array
    labels: Int32Array  # each row's parent configuration


def pack_columns(codes: UInt8Array, level_counts: Int32Array) -> PackedColumns:
    """Add bitmaps to `codes`, of shape (variables + 1, rows)."""
    offsets = np.cumsum(level_counts, dtype=np.int64) - level_counts
    bitmaps = np.zeros((level_counts.sum(), -(-codes.shape[1] // 64) * 8), np.uint8)
    for column, offset, level_count in zip(codes, offsets, level_counts, strict=True):
        for level in range(level_count):
            bits = np.packbits(column == level)
            bitmaps[offset + level, : len(bits)] = bits
    return PackedColumns(level_counts, np.ascontiguousarray(codes), offsets, bitmaps.view(np.uint64))


def concatenate_columns(*parts: PackedColumns) -> PackedColumns:
    """Join the rows of `parts`. The padding bits that end each part's bitmaps are 0, so they are never counted."""
    codes, bitmaps = np.hstack([part.codes for part in parts]), np.hstack([part.bitmaps for part in parts])
    return parts[0]._replace(codes=codes, bitmaps=bitmaps)


def create_workspace(row_count: int) -> CountingWorkspace:
    """Allocate the scratch space for counting tables over `row_count` rows."""
    cell_bitmaps = np.empty((MAX_BITMAP_CELLS, _WORDS_PER_BATCH), np.uint64)
    return CountingWorkspace(np.empty(MAX_TABLE_CELLS, np.int32), cell_bitmaps, np.empty(row_count, np.int32))


@inline
def get_constant_index(columns: PackedColumns) -> int:
    """Return the index of the constant variable of `columns`."""
    return len(columns.level_counts) - 1


@subroutine
def count_by_bitmaps(
    columns: PackedColumns, workspace: CountingWorkspace, child: int, parents: NodeIndices, candidates: NodeIndices
) -> None:
    """Write the tables of `child` given `parents` and each one of `candidates` into `workspace.counts`."""
    child_levels = cell_count = int(np.int64(columns.level_counts[child]))
    for parent in parents:
        cell_count *= columns.level_counts[parent]
    candidate_levels = 0
    for candidate in candidates:
        candidate_levels += columns.level_counts[candidate]
    counts = workspace.counts[: cell_count * candidate_levels]
    counts[:] = 0

    for start in range(0, columns.bitmaps.shape[1], _WORDS_PER_BATCH):
        end = min(start + _WORDS_PER_BATCH, columns.bitmaps.shape[1])
        all_rows = columns.bitmaps[columns.bitmap_offsets[get_constant_index(columns)], start:end]
        for word in range(end - start):
            workspace.cell_bitmaps[0, word] = all_rows[word]
        split_count = 1
        for parent in parents:
            split_count = _split_cells(columns, workspace.cell_bitmaps, split_count, parent, start, end)
        _split_cells(columns, workspace.cell_bitmaps, split_count, child, start, end)
        for cell in range(split_count * child_levels):
            cell_rows = workspace.cell_bitmaps[cell, : end - start]
            total = _count_common_bits(cell_rows, cell_rows)
            if total == 0:
                continue
            index = cell
            for candidate in candidates:
                remainder, offset = total, columns.bitmap_offsets[candidate]
                for level in range(columns.level_counts[candidate] - 1):
                    common = _count_common_bits(cell_rows, columns.bitmaps[offset + level, start:end])
                    counts[index] += common
                    remainder -= common
                    index += cell_count
                counts[index] += remainder
                index += cell_count


@inline
def _split_cells(
    columns: PackedColumns, cell_bitmaps: UInt64Array, cell_count: int, variable: int, start: int, end: int
) -> int:
    """Split each cell's rows by the levels of `variable`, in place, and return the new number of cells."""
    level_count = columns.level_counts[variable]
    for level in range(level_count - 1, -1, -1):
        level_rows = columns.bitmaps[columns.bitmap_offsets[variable] + level, start:end]
        for cell in range(cell_count):
            source, destination = cell_bitmaps[cell], cell_bitmaps[level * cell_count + cell]
            if level == 0:  # a separate loop, since LLVM does not vectorize one whose arrays overlap
                for word in range(end - start):
                    source[word] &= level_rows[word]
            else:
                for word in range(end - start):
                    destination[word] = source[word] & level_rows[word]
    return cell_count * level_count


@inline
def _count_common_bits(first: UInt64Array, second: UInt64Array) -> int:
    total = np.uint64(0)
    for word in range(len(first)):
        total += count_bits(first[word] & second[word])
    return np.int64(total)  # type: ignore[return-value]


@subroutine
def label_rows(columns: PackedColumns, workspace: CountingWorkspace, variables: NodeIndices) -> int:
    """Number the configurations of `variables` in `workspace.labels`. Return their count, or 0 if too many."""
    workspace.labels[:] = 0
    return refine_labels(columns, workspace, 1, variables)


@subroutine
def refine_labels(
    columns: PackedColumns, workspace: CountingWorkspace, label_count: int, variables: NodeIndices
) -> int:
    """Like `label_rows`, starting from the `label_count` configurations that are already labeled."""
    labels = workspace.labels
    for variable in variables:
        if label_count * columns.level_counts[variable] > MAX_TABLE_CELLS:
            label_count = _drop_unobserved(workspace, label_count)
            if label_count * columns.level_counts[variable] > MAX_TABLE_CELLS:
                return 0
        codes, stride = columns.codes[variable], np.int32(label_count)
        for row in range(len(labels)):
            labels[row] += stride * codes[row]
        label_count *= columns.level_counts[variable]
        if label_count > 8 * len(labels):
            label_count = _drop_unobserved(workspace, label_count)
    return _drop_unobserved(workspace, label_count) if 8 * label_count > len(labels) else label_count


@subroutine
def _drop_unobserved(workspace: CountingWorkspace, label_count: int) -> int:
    new_labels = workspace.counts[:label_count]
    new_labels[:] = -1
    observed_count = 0
    for row in range(len(workspace.labels)):
        label = workspace.labels[row]
        if new_labels[label] < 0:
            new_labels[label] = observed_count
            observed_count += 1
        workspace.labels[row] = new_labels[label]
    return observed_count


@subroutine
def count_by_rows(columns: PackedColumns, workspace: CountingWorkspace, child: int, width: int, candidate: int) -> None:
    """Write the table of `child` given `candidate` and the `width` labeled configurations into `workspace.counts`."""
    child_stride, stride = np.uint32(width), np.uint32(width * columns.level_counts[child])
    counts = workspace.counts[: stride * columns.level_counts[candidate]]
    counts[:] = 0
    labels, child_codes, candidate_codes = workspace.labels, columns.codes[child], columns.codes[candidate]
    for row in range(len(labels)):
        counts[np.uint32(labels[row]) + child_stride * child_codes[row] + stride * candidate_codes[row]] += 1


def count_table(codes: UInt8Array, variables: IntArray, shape: Sequence[int], missing_code: int) -> IntArray:
    """Return the contingency table, of `shape`, of the rows `variables` of `codes`, skipping `missing_code`."""
    counts = np.zeros(math.prod(shape) + 1, np.int64)
    _count_cells(codes, variables, np.array(shape), np.uint8(missing_code), np.empty(2048, np.uint32), counts)
    return counts[:-1].reshape(shape)


@kernel
def _count_cells(
    codes: UInt8Array, variables: IntArray, shape: IntArray, missing_code: np.uint8, cells: np.ndarray, counts: IntArray
) -> None:
    """Incomplete rows go to the extra cell that ends `counts`, which avoids a branch."""
    extra_cell = np.uint32(len(counts) - 1)
    for start in range(0, codes.shape[1], len(cells)):
        cells[:] = 0
        for axis in range(len(variables)):
            column, size = codes[variables[axis], start : start + len(cells)], np.uint32(shape[axis])
            for row in range(len(column)):
                code = extra_cell if column[row] == missing_code else np.uint32(column[row])
                cells[row] = min(np.uint32(cells[row] * size + code), extra_cell)
        for row in range(min(len(cells), codes.shape[1] - start)):
            counts[cells[row]] += 1
