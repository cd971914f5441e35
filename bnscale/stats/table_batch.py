"""Counts many contingency tables in one pass over the rows.

A scan is a set of variables that is tabulated against every other variable. Those tables are counted together: each
row is expanded to a one-hot bit vector, which is added to the row's cell.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnscale._utils.arrays import Int32Array, IntArray, UInt8Array, UInt64Array
from bnscale._utils.jit import inline, kernel, subroutine
from bnscale.stats.bit_counters import (
    LANE_BITS,
    LANE_WORDS,
    MAX_ADDITIONS,
    PLANE_COUNT,
    ROWS_PER_ADDITION,
    add_rows,
    flush_counter,
)
from bnscale.stats.contingency import MAX_TABLE_CELLS
from bnscale.stats.table_index import ContingencyTable, TableIndex, get_members

Labels = NDArray[np.uint32]  # unsigned, so that indexing needs no check for negative values
MAX_SCAN_CELLS = 1 << 25  # in one pass
_ROWS_PER_BATCH = 4096
_ONE_HOT_WORDS = 1 << 20  # of the rows that are scanned together; many rows for each cell fill its queue


class _OneHotRows(NamedTuple):
    """Bit 0 of a row is always 1, and also stands for level 0 of every variable."""

    offsets: IntArray  # level k > 0 of a variable is at offset + k
    words: UInt64Array  # the rows in order, after one row of zeros
    word_count: int  # of a row
    scratch: UInt64Array


class _ScanCounters(NamedTuple):
    """All arrays are by cell. A cell queues its rows until they can be added together."""

    queues: Labels  # offsets into `_OneHotRows.words`; for the cells of one scan
    queue_lengths: UInt8Array
    planes: UInt64Array  # shape (cells, lanes, planes, words), for the cells of all scans
    addition_counts: UInt8Array
    counts: Int32Array


@dataclass(frozen=True)
class TableBatch:
    """A `Statistic` of batches of codes, shape (variables + 1, rows). Its value is one flat array of counts."""

    level_counts: Int32Array
    tables: TableIndex
    scans: TableIndex

    def chunk(self, batches: Iterable[UInt8Array]) -> Int32Array:
        levels, width, cell_count = self.level_counts, get_scan_width(self.level_counts), self.scans.cell_offsets[-1]
        counts = np.zeros(self.estimate_memory() // 4, np.int32)
        scan_counts = counts[self.tables.cell_offsets[-1] :].reshape(cell_count, width)
        lane_count, labels = -(-width // LANE_BITS), np.empty(_ROWS_PER_BATCH, np.uint32)
        offsets, word_count = np.cumsum(levels - 1) - (levels - 1), lane_count * LANE_WORDS
        words = np.zeros(max(_ONE_HOT_WORDS // word_count, 2) * word_count * bool(cell_count), np.uint64)
        one_hot = _OneHotRows(offsets, words, word_count, np.empty(512, np.uint64))
        queues = np.empty((np.diff(self.scans.cell_offsets).max(initial=0), ROWS_PER_ADDITION), np.uint32)
        planes = np.zeros((cell_count, lane_count, PLANE_COUNT, LANE_WORDS), np.uint64)
        lengths, addition_counts = np.zeros(len(queues), np.uint8), np.zeros(cell_count, np.uint8)
        counters = _ScanCounters(queues, lengths, planes, addition_counts, scan_counts)
        for codes in batches:
            _count_tables(codes, levels, self.tables, labels, counts)
            if cell_count:
                _count_scans(codes, levels, self.scans, labels, one_hot, counters)
        if cell_count:
            _flush_counters(counters)
        return counts

    @staticmethod
    def combine(first: Int32Array, second: Int32Array) -> Int32Array:
        return first + second

    @staticmethod
    def finalize(state: Int32Array) -> Int32Array:
        return state

    def estimate_memory(self) -> int:
        return 4 * int(self.tables.cell_offsets[-1] + self.scans.cell_offsets[-1] * get_scan_width(self.level_counts))

    def extract_tables(self, counts: Int32Array) -> list[ContingencyTable]:
        """Return the plain tables in `counts`."""
        parts = np.split(counts, self.tables.cell_offsets[1:])[:-1]
        return [ContingencyTable(get_members(self.tables, index), part.copy()) for index, part in enumerate(parts)]

    def extract_scan(self, counts: Int32Array, scan: int) -> list[ContingencyTable]:
        """Return the tables in `counts` of `scan` against each other variable, the constant included, that fit."""
        levels, width, members = self.level_counts, get_scan_width(self.level_counts), get_members(self.scans, scan)
        start, end = self.tables.cell_offsets[-1] + width * self.scans.cell_offsets[scan : scan + 2]
        totals, *by_variable = np.split(counts[start:end].reshape(-1, width).T, np.cumsum([1, *(levels[:-1] - 1)]))
        return [
            ContingencyTable((*members, variable), np.vstack([totals - rest.sum(0, dtype=np.int32), rest]).ravel())
            for variable, rest in enumerate(by_variable)
            if variable not in members and totals.size * int(levels[variable]) <= MAX_TABLE_CELLS
        ]


def get_scan_width(level_counts: Int32Array) -> int:
    """Return the number of counts in each cell of a scan over variables with `level_counts`."""
    return 1 + int((level_counts - 1).sum())


@inline
def _label_rows(
    codes: UInt8Array, levels: Int32Array, index: TableIndex, table: int, start: int, first_label: int, labels: Labels
) -> None:
    """Find the cell of `table`, plus `first_label`, for each row from `start`."""
    for row in range(len(labels)):
        labels[row] = first_label
    stride = np.uint32(1)
    for member in index.members[index.member_offsets[table] : index.member_offsets[table + 1]]:
        column = codes[member, start : start + len(labels)]
        for row in range(len(labels)):
            labels[row] += stride * column[row]
        stride = np.uint32(stride * levels[member])


@kernel
def _count_tables(
    codes: UInt8Array, levels: Int32Array, tables: TableIndex, labels: Labels, counts: Int32Array
) -> None:
    for table in range(len(tables.cell_offsets) - 1):
        for start in range(0, codes.shape[1], len(labels)):
            batch_labels = labels[: codes.shape[1] - start]
            _label_rows(codes, levels, tables, table, start, tables.cell_offsets[table], batch_labels)
            for label in batch_labels:
                counts[label] += 1


@kernel
def _count_scans(
    codes: UInt8Array, levels: Int32Array, scans: TableIndex, labels: Labels, one_hot: _OneHotRows,
    counters: _ScanCounters,
) -> None:  # fmt: skip
    capacity, lengths = len(one_hot.words) // one_hot.word_count - 1, counters.queue_lengths
    for first in range(0, codes.shape[1], capacity):
        stop = min(first + capacity, codes.shape[1])
        _encode_one_hot(codes, first, stop, one_hot)
        for scan in range(len(scans.cell_offsets) - 1):
            first_cell = scans.cell_offsets[scan]
            for start in range(first, stop, len(labels)):
                batch_labels = labels[: stop - start]
                _label_rows(codes, levels, scans, scan, start, 0, batch_labels)
                _queue_rows(one_hot, counters, batch_labels, start - first, first_cell)
            for index in range(scans.cell_offsets[scan + 1] - first_cell):
                if lengths[index]:
                    counters.queues[index, lengths[index] :] = 0
                    _add_queue(one_hot, counters, index, first_cell + index)


@inline
def _encode_one_hot(codes: UInt8Array, first: int, stop: int, one_hot: _OneHotRows) -> None:
    for start in range(first, stop, len(one_hot.scratch)):
        bits = one_hot.scratch[: stop - start]
        for word in range(one_hot.word_count):
            bits[:] = word == 0
            first_variable = max(int(np.searchsorted(one_hot.offsets, 64 * word)) - 1, 0)
            for variable in range(first_variable, np.searchsorted(one_hot.offsets, 64 * word + 63)):
                shift = one_hot.offsets[variable] - 64 * word
                column = codes[variable, start : start + len(bits)]
                for row in range(len(bits)):
                    position = np.uint64(shift + column[row])
                    bits[row] |= np.uint64((column[row] > 0) & (position < 64)) << (position & np.uint64(63))
            for row in range(len(bits)):
                one_hot.words[np.uint64((1 + start - first + row) * one_hot.word_count + word)] = bits[row]


@subroutine
def _queue_rows(one_hot: _OneHotRows, counters: _ScanCounters, labels: Labels, first_row: int, first_cell: int) -> None:
    queues, lengths, offset = counters.queues, counters.queue_lengths, first_row * one_hot.word_count
    for label in labels:
        offset += one_hot.word_count
        length = np.uint64(lengths[label])
        queues[label, length] = offset
        lengths[label] = length + np.uint64(1)
        if length == np.uint64(ROWS_PER_ADDITION - 1):
            _add_queue(one_hot, counters, int(label), first_cell + int(label))


@inline
def _add_queue(one_hot: _OneHotRows, counters: _ScanCounters, queue: int, cell: int) -> None:
    for lane in range(counters.planes.shape[1]):
        add_rows(counters.planes[cell, lane], one_hot.words[lane * LANE_WORDS :], counters.queues[queue])
    counters.queue_lengths[queue] = 0
    counters.addition_counts[cell] += 1
    if counters.addition_counts[cell] == MAX_ADDITIONS:
        flush_counter(counters.planes[cell], counters.counts[cell])
        counters.addition_counts[cell] = 0


@kernel
def _flush_counters(counters: _ScanCounters) -> None:
    for cell in range(len(counters.counts)):
        if counters.addition_counts[cell]:
            flush_counter(counters.planes[cell], counters.counts[cell])
