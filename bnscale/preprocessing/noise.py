"""Counter-based random numbers, keyed by a cell's row and column in the whole table and so independent of sharding."""

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray, UInt64Array
from bnscale._utils.jit import inline, kernel
from bnscale._utils.random import create_rng, hash_uint64, to_unit_interval


def draw_column_keys(seed: int, purpose: str, column_count: int) -> UInt64Array:
    return create_rng(seed, purpose).integers(2**64, size=column_count, dtype=np.uint64)


def draw_cell_uniforms(keys: UInt64Array, rows: IntArray) -> FloatArray:
    """Return uniform numbers in (0, 1), of shape (rows, keys)."""
    uniforms = np.empty((len(keys), len(rows)))
    _fill_uniforms(np.ascontiguousarray(keys), rows, uniforms)
    return uniforms.T


@kernel
def add_noise(columns: FloatArray, chosen: IntArray, deviations: FloatArray, keys: UInt64Array, rows: IntArray) -> None:
    """Add uniform noise with mean 0 and standard `deviations` to the `chosen` columns."""
    for index, column in enumerate(chosen):
        width = deviations[index] * 12**0.5
        for offset in range(len(rows)):
            columns[column, offset] += width * (to_unit_interval(hash_cell(keys[index], rows[offset])) - 0.5)


@inline
def hash_cell(key: np.uint64, row: int) -> np.uint64:
    return hash_uint64(key + np.uint64(row) * np.uint64(0x9E3779B97F4A7C15))


@kernel
def _fill_uniforms(keys: UInt64Array, rows: IntArray, uniforms: FloatArray) -> None:
    for column in range(len(keys)):
        for offset in range(len(rows)):
            uniforms[column, offset] = to_unit_interval(hash_cell(keys[column], rows[offset]))
