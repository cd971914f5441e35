import numba
import numpy as np
import pytest
from scipy.special import gammaln

from bnscale._utils.math import compute_exp, compute_log, log_gamma


@numba.njit
def evaluate_functions(positive, exponents, results):
    for index in range(len(positive)):
        results[0, index] = compute_log(positive[index])
        results[1, index] = log_gamma(positive[index])
        results[2, index] = compute_exp(exponents[index])


def test_kernel_math_matches_numpy_and_scipy():
    rng = np.random.default_rng(0)
    positive = np.concatenate([10 ** rng.uniform(-30, 30, 5000), rng.uniform(0.5, 2, 5000)])
    exponents, results = rng.uniform(-690, 690, 10000), np.empty((3, 10000))
    exponents[0] = -np.inf
    evaluate_functions(positive, exponents, results)
    assert results[0] == pytest.approx(np.log(positive), rel=1e-14, abs=1e-15)
    assert results[1] == pytest.approx(gammaln(positive), rel=1e-12, abs=1e-11)
    assert results[2] == pytest.approx(np.exp(exponents), rel=1e-9, abs=1e-300)
