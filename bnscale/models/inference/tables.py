"""Arithmetic on flat tables over discrete variables: the inner loops of exact inference."""

import math
from functools import partial

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray, UInt64Array
from bnscale._utils.jit import inline, kernel, subroutine
from bnscale._utils.math import NEG_INF

MIN_RUN_CELLS = 64  # a bucket is traversed in contiguous runs of at least this many cells

_LOG_TWO_HIGH, _LOG_TWO_LOW = 0.693145751953125, 1.4286068203094173e-06  # multiples of the first are exact
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, which it leaves in the low bits
_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))


@kernel
def transfer_table(
    table: FloatArray, shape: IntArray, smaller: FloatArray, strides: IntArray, inward: bool,
    cell_offsets: UInt64Array, run_offsets: UInt64Array,
) -> None:  # fmt: skip
    """Call `transfer_runs` for a `table` of `shape`, whose axes have `strides` in `smaller`; offsets are scratch."""
    length = run_count = 1
    for axis in range(len(shape) - 1, -1, -1):
        if length < MIN_RUN_CELLS:
            length = add_axis(cell_offsets, length, shape[axis], strides[axis])
        else:
            run_count = add_axis(run_offsets, run_count, shape[axis], strides[axis])
    transfer_runs(table, smaller, cell_offsets[:length], run_offsets[:run_count], inward)


@kernel
def reduce_table(table: FloatArray, message: FloatArray, is_maximized: bool, totals: FloatArray) -> None:
    """`eliminate_variable`, for calls from Python."""
    eliminate_variable(table, message, is_maximized, totals)


@inline
def transfer_runs(
    table: FloatArray, smaller: FloatArray, cell_offsets: UInt64Array, run_offsets: UInt64Array, inward: bool
) -> None:
    """If `inward`, add `smaller` to `table`; else marginalize `table` into `smaller`.

    A cell's index in `smaller` is its run's entry of `run_offsets` plus its own entry of `cell_offsets`.
    """
    length = len(cell_offsets)
    is_one_cell = cell_offsets[length - 1] == 0  # as for most small messages to a large bucket
    for run in range(len(run_offsets)):
        cells, base = table[run * length :], run_offsets[run]
        if is_one_cell and inward:
            term = smaller[base]
            for cell in range(length):
                cells[cell] += term
        elif is_one_cell:
            smaller[base] += _sum_values(cells[:length])
        elif inward:
            for cell in range(length):
                cells[cell] += smaller[base + cell_offsets[cell]]
        else:
            for cell in range(length):
                smaller[base + cell_offsets[cell]] += cells[cell]


@partial(subroutine, fastmath={"reassoc"})
def _sum_values(values: FloatArray) -> float:
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total


@inline
def add_axis(offsets: UInt64Array, offset_count: int, size: int, stride: int) -> int:
    """Extend the first `offset_count` `offsets`, which start with 0, by a slower axis. Return the new count."""
    for state in range(1, size):
        shifted = offsets[state * offset_count :]
        for index in range(offset_count):
            shifted[index] = offsets[index] + np.uint64(state * stride)
    return offset_count * size


@subroutine
def eliminate_variable(table: FloatArray, message: FloatArray, is_maximized: bool, totals: FloatArray) -> None:
    """Reduce the log `table` over its first axis into `message`. Summing leaves conditional probabilities in `table`.

    Large trees spend their time here, so it works in chunks as long as the scratch `totals`, in loops that vectorize.
    """
    for start in range(0, len(message), len(totals)):
        maxima = message[start : start + len(totals)]
        for cell in range(len(maxima)):
            maxima[cell], totals[cell] = NEG_INF, 0.0
        for first in range(start, len(table), len(message)):
            state_cells = table[first:]
            for cell in range(len(maxima)):
                maxima[cell] = max(maxima[cell], state_cells[cell])
        if is_maximized:
            continue
        for first in range(start, len(table), len(message)):
            state_cells = table[first:]
            for cell in range(len(maxima)):
                state_cells[cell] = _compute_exp(state_cells[cell] - maxima[cell])
                totals[cell] += state_cells[cell]
        for cell in range(len(maxima)):
            if totals[cell] > 1.0:
                maxima[cell] += math.log(totals[cell])
                totals[cell] = 1.0 / totals[cell]
        for first in range(start, len(table), len(message)):
            state_cells = table[first:]
            for cell in range(len(maxima)):
                state_cells[cell] *= totals[cell]


@inline
def _compute_exp(value: float) -> float:
    """Return e^`value` for `value` ≤ 0, and 0 for NaN. Unlike libm's exp, LLVM can vectorize it."""
    rounded = value * (1 / math.log(2)) + _ROUNDER
    exponent = rounded - _ROUNDER
    remainder = value - exponent * _LOG_TWO_HIGH - exponent * _LOG_TWO_LOW
    series = 0.0
    for coefficient in _SERIES:
        series = series * remainder + coefficient
    power_of_two = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return series * power_of_two if value > -708.0 else 0.0
