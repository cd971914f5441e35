"""Logarithms and exponentials in float32, which LLVM vectorizes twice as wide as those of `math`."""

import math

import numpy as np

from bnscale._utils.jit import Function, subroutine

ZERO, HALF, ONE = np.float32(0.0), np.float32(0.5), np.float32(1.0)
_LOG_2, _INVERSE_LOG_2 = np.float32(math.log(2.0)), np.float32(1 / math.log(2.0))
_ROUNDING_SHIFT = np.float32(1.5 * 2.0**23)  # adding it leaves the nearest integer in the low bits
_SQRT_HALF_BITS = 0x3F3504F3
_LOG_SERIES = tuple(np.float32(2 / power) for power in (1, 3, 5, 7))
_LOG_FIT = tuple(map(np.float32, (0.999489, -0.502300, 0.355656, -0.225818)))  # least squares, of ln(1 + x) / x
_EXP_SERIES = tuple(np.float32(1 / math.factorial(power)) for power in range(2, 6))


def inline_fma(function: Function) -> Function:
    """Like `inline`, and lets the compiler fuse the multiplications and additions of `function`."""
    return subroutine(function, forceinline=True, fastmath={"contract"})


@inline_fma
def _split_float(value: np.float32) -> tuple[np.int32, np.float32]:
    """Return the power of 2 and the mantissa between √½ and √2 whose product is `value`."""
    power = np.int32(np.int32(np.float32(value).view(np.int32) - _SQRT_HALF_BITS) >> 23)
    return power, np.int32(np.float32(value).view(np.int32) - (power << 23)).view(np.float32)


@inline_fma
def approximate_log32(value: np.float32) -> np.float32:
    """Return ln of a positive `value` to within 0.0002, without a division."""
    power, mantissa = _split_float(value)
    excess = mantissa - ONE
    series = _LOG_FIT[0] + excess * (_LOG_FIT[1] + excess * (_LOG_FIT[2] + excess * _LOG_FIT[3]))
    return np.float32(power) * _LOG_2 + excess * series


@inline_fma
def compute_log32(value: np.float32, value_minus_one: np.float32) -> np.float32:
    """Return ln of a positive `value` to seven digits. Near 1 they are taken from `value_minus_one`."""
    power, mantissa = _split_float(value)
    excess = mantissa - ONE if power else value_minus_one
    ratio = excess / (mantissa + ONE)
    square = ratio * ratio
    series = _LOG_SERIES[0] + square * (_LOG_SERIES[1] + square * (_LOG_SERIES[2] + square * _LOG_SERIES[3]))
    return np.float32(power) * _LOG_2 + ratio * series


@inline_fma
def compute_exp32(value: np.float32) -> np.float32:
    """Return e^`value` to five digits, for a `value` from -80 to 80."""
    rounded = value * _INVERSE_LOG_2 + _ROUNDING_SHIFT
    remainder = value - (rounded - _ROUNDING_SHIFT) * _LOG_2
    tail = _EXP_SERIES[0] + remainder * (_EXP_SERIES[1] + remainder * (_EXP_SERIES[2] + remainder * _EXP_SERIES[3]))
    scale = np.int32((np.float32(rounded).view(np.int32) + 127) << 23).view(np.float32)
    return (ONE + remainder * (ONE + remainder * tail)) * scale


@inline_fma
def clip_below(value: np.float32, minimum: np.float32) -> np.float32:
    """Return the larger of `value` and `minimum`, or `minimum` for NaN. Unlike `max`, this is one instruction."""
    return value if value > minimum else minimum
