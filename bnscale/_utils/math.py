"""Arithmetic, bit and array functions for kernels."""

import math
from typing import Any

import numpy as np
from numba.extending import intrinsic

from bnscale._utils.arrays import FloatArray, NodeIndices
from bnscale._utils.jit import inline

NEG_INF = -math.inf  # the logarithm of probability zero
NEGLIGIBLE_LOG_RATIO = -36.0  # below this, adding e^ratio to 1 is lost in float64 rounding


@intrinsic
def count_bits(_typing: Any, word: Any) -> Any:
    """Return the number of set bits in `word`. LLVM vectorizes this in loops."""
    return word(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@inline
def find_lowest_bit(mask: int) -> int:
    """Return the index of the lowest set bit of `mask`."""
    return count_bits((mask & -mask) - 1)


@inline
def log_add(first: float, second: float) -> float:
    """Return ln(e^`first` + e^`second`)."""
    larger, smaller = max(first, second), min(first, second)
    if smaller - larger > NEGLIGIBLE_LOG_RATIO:
        return larger + math.log(1.0 + math.exp(smaller - larger))
    return larger


@inline
def compute_log(value: float) -> float:
    """Return ln of a positive `value`, accurate to rounding. Unlike libm's log, it can be vectorized."""
    sqrt_half_bits = 0x3FE6A09E667F3BCD  # the bits of √½: splits the value into 2^power times a mantissa near 1
    bits = np.float64(value).view(np.int64) + (0x3FF0000000000000 - sqrt_half_bits)
    mantissa = np.int64((bits & 0xFFFFFFFFFFFFF) + sqrt_half_bits).view(np.float64)
    power = np.uint64(np.uint64(bits) >> np.uint64(52) | np.uint64(0x433 << 52)).view(np.float64) - (2.0**52 + 1023)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    fourth = square * square
    even = 1 + fourth * (1 / 5 + fourth * (1 / 9 + fourth * (1 / 13 + fourth * (1 / 17))))
    odd = 1 / 3 + fourth * (1 / 7 + fourth * (1 / 11 + fourth * (1 / 15 + fourth * (1 / 19))))
    return power * math.log(2.0) + 2.0 * ratio * (even + square * odd)


@inline
def compute_exp(value: float) -> float:
    """Return e^`value` to nine digits for values up to 700, and about 0 below -700. It can be vectorized."""
    value = max(value, -700.0)
    rounded = value * (1.0 / math.log(2.0)) + 1.5 * 2.0**52  # leaves the nearest integer in the low bits
    remainder = value - (rounded - 1.5 * 2.0**52) * math.log(2.0)
    tail = 1 / 24 + remainder * (1 / 120 + remainder * (1 / 720 + remainder * (1 / 5040 + remainder * (1 / 40320))))
    series = 1 + remainder * (1 + remainder * (1 / 2 + remainder * (1 / 6 + remainder * tail)))
    return series * np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)


@inline
def log_gamma(value: float) -> float:
    """Return ln Γ(`value`) to 1e-12 by Stirling's series. libm's lgamma is slower and writes to a shared global."""
    shift = 1.0
    while value < 10.0:
        shift *= value
        value += 1.0
    inverse = 1.0 / value
    square = inverse * inverse
    series = inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680)))
    result = (value - 0.5) * math.log(value) - value + 0.5 * math.log(2 * math.pi) + series
    return result if shift == 1.0 else result - math.log(shift)


@inline
def copy_array(source: Any, destination: Any) -> None:
    """Copy `source` to the start of `destination`. Slice assignment would allocate."""
    for index in range(len(source)):
        destination[index] = source[index]


@inline
def find_index(nodes: NodeIndices, node: int) -> int:
    """Return the index of `node` in `nodes`, or -1."""
    for index in range(len(nodes)):
        if nodes[index] == node:
            return index
    return -1


@inline
def find_argmax(values: FloatArray) -> int:
    """Return the index of the first maximum of `values`."""
    best_index = 0
    for index in range(1, len(values)):
        if values[index] > values[best_index]:
            best_index = index
    return best_index
