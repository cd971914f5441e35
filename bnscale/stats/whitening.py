"""Orthonormalizes the feature columns of each variable, from their Gram matrix."""

import numpy as np
from scipy import sparse

from bnscale._utils.arrays import FloatArray, IntArray


def compute_block_whitener(diagonal_blocks: FloatArray, offsets: IntArray) -> sparse.csr_array:
    """Return the upper triangular matrix that orthonormalizes the columns within each range of `offsets`.

    Row j of `diagonal_blocks` starts with the cross-products of column j with those of its range. A column that is
    constant, or a linear function of earlier ones in its range, becomes 0.
    """
    widths, blocks = np.diff(offsets), []
    for width in np.unique(widths).tolist():
        columns = offsets[:-1][widths == width, None] + np.arange(width)
        grams = diagonal_blocks[columns, :width]
        basis = np.tile(np.eye(width), (len(columns), 1, 1))
        for index in range(width):  # modified Gram-Schmidt, for all ranges of this width together
            products = (grams @ basis[:, :, index, None]).mT @ basis
            is_new = products[:, 0, index] > 1e-11 * grams[:, index, index]
            scales = is_new / np.sqrt(np.where(is_new, products[:, 0, index], 1.0))
            basis[:, :, index] *= scales[:, None]
            basis[:, :, index + 1 :] -= basis[:, :, index, None] * (products[:, :, index + 1 :] * scales[:, None, None])
        blocks.append((basis.ravel(), np.repeat(columns, width), np.tile(columns, width).ravel()))
    entries, rows, columns = map(np.concatenate, zip(*blocks, strict=True))
    return sparse.csr_array((entries, (rows, columns)), shape=(offsets[-1], offsets[-1]))
