"""A bounded sample of the continuous rows, for the correlations that a regressors × columns Gram matrix lacks."""

import numpy as np

from bnscale._utils.arrays import Float32Array, FloatArray, IntArray
from bnscale.stats.resampling import sample_row_indices

_SAMPLE_CELLS, _MIN_ROWS, _MAX_ROWS = 1 << 24, 4096, 65536


def choose_row_sample(row_count: int, column_count: int) -> IntArray:
    """Return the ascending indices of the sampled rows of a table of `row_count` × `column_count` values."""
    return sample_row_indices(row_count, int(np.clip(_SAMPLE_CELLS // column_count, _MIN_ROWS, _MAX_ROWS)))


def join_row_sample(*parts: FloatArray) -> Float32Array:
    """Concatenate the rows `parts`, with each column centered and scaled so that it fits single precision."""
    rows = np.concatenate(parts)
    rows -= rows.mean(axis=0)
    rows /= np.maximum(np.maximum(rows.max(axis=0), -rows.min(axis=0)), 1e-300)
    return rows.astype(np.float32)
