"""Least squares from cross-products, for rank-deficient regressors too."""

from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray


class LeastSquaresFit(NamedTuple):
    coefficients: FloatArray  # shape (..., regressors, responses); the minimum-norm solution
    explained: FloatArray  # sum of squares, shape (..., responses)
    rank: IntArray
    inverse_root: FloatArray  # gram^(-1/2): times standard normal noise, it draws from the coefficients' posterior


def solve_least_squares(gram: FloatArray, products: FloatArray, tolerance: float) -> LeastSquaresFit:
    """Solve the normal equations `gram` · β = `products`, for any leading batch axes.

    Eigenvalues of `gram` up to `tolerance` count as 0, so the regressors should be on one scale.
    """
    eigenvalues, vectors = np.linalg.eigh(gram)
    is_kept = eigenvalues > tolerance
    scales = is_kept / np.sqrt(np.where(is_kept, eigenvalues, 1.0))
    inverse_root = (vectors * scales[..., None, :]) @ vectors.mT
    whitened = inverse_root @ products
    return LeastSquaresFit(inverse_root @ whitened, (whitened**2).sum(axis=-2), is_kept.sum(axis=-1), inverse_root)
