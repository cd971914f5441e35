"""Random numbers for kernels: SplitMix64 (Steele, Lea and Flood 2014), whose state is one 64-bit word."""

import math
import zlib

import numpy as np

from bnscale._utils.arrays import FloatArray, UInt64Array
from bnscale._utils.jit import inline, subroutine
from bnscale._utils.math import NEGLIGIBLE_LOG_RATIO, compute_exp, find_argmax


def create_rng(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """Create the generator of chain, bag or restart `index`. It depends only on `seed`, `purpose` and `index`."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), index])


def create_rng_state(rng: np.random.Generator) -> UInt64Array:
    """Draw the initial `rng_state` of a kernel from `rng`."""
    return rng.integers(2**64, size=1, dtype=np.uint64)


@inline
def hash_uint64(word: np.uint64) -> np.uint64:
    """Hash `word` with a 64-bit bijection under which similar inputs give unrelated outputs."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@inline
def to_unit_interval(word: np.uint64) -> float:
    """Map `word` into the open interval (0, 1)."""
    return (float(np.int64(word >> np.uint64(12))) + 0.5) * 2.0**-52


@inline
def draw_uniform(rng_state: UInt64Array) -> float:
    """Advance `rng_state` and return a uniform value in (0, 1)."""
    rng_state[0] += np.uint64(0x9E3779B97F4A7C15)
    return to_unit_interval(hash_uint64(rng_state[0]))


@inline
def draw_integer(rng_state: UInt64Array, limit: int) -> int:
    """Draw an integer from 0 to `limit` - 1 with `rng_state`."""
    return int(draw_uniform(rng_state) * limit)


@inline
def accept_proposal(rng_state: UInt64Array, log_ratio: float) -> bool:
    """Apply the Metropolis-Hastings test to `log_ratio`, drawing from `rng_state` if necessary."""
    return log_ratio >= 0.0 or (log_ratio > NEGLIGIBLE_LOG_RATIO and draw_uniform(rng_state) < math.exp(log_ratio))


@inline
def draw_cumulative(rng_state: UInt64Array, cumulative: FloatArray) -> int:
    """Draw an index with `rng_state`, given the `cumulative` sums of the weights."""
    target = draw_uniform(rng_state) * cumulative[-1]
    low, high = 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) // 2
        if cumulative[middle] < target:
            low = middle + 1
        else:
            high = middle
    return low


@subroutine
def draw_log_weighted(rng_state: UInt64Array, log_weights: FloatArray) -> int:
    """Draw an index with `rng_state` in proportion to e^`log_weights`. Cumulative sums overwrite `log_weights`."""
    max_log_weight = log_weights[find_argmax(log_weights)]
    for index in range(len(log_weights)):
        log_weights[index] = compute_exp(log_weights[index] - max_log_weight)
    total = 0.0
    for index in range(len(log_weights)):
        total += log_weights[index]
        log_weights[index] = total
    return draw_cumulative(rng_state, log_weights)
