"""How missing values are imputed, and how much less the imputed table says than a complete one."""

import numpy as np
import scipy  # loads scipy.stats, which is slow to import, on first use

from bnscale._utils.arrays import FloatArray

_MAX_AVERAGED_FRACTION, _MAX_AVERAGING_BIAS = 0.35, 10.0  # the bias of a mean in χ² grows as rows × fraction²
_NEGLIGIBLE_FRACTION, _NEGLIGIBLE_MEAN_FRACTION = 0.2, 0.12
_MIN_INFORMATION = 0.1
_MIN_MISSING_FRACTION, _MIN_SHIFT_Z = 0.1, 6.0  # at which missingness counts as depending on a column


def plan_imputation(missing_fractions: FloatArray, row_count: int) -> tuple[int, FloatArray]:
    """Return how many draws to average, and the `FeatureSpec.information` that results.

    One draw is unbiased, but its noise hides weak edges.
    """
    information, fraction = np.maximum(1 - missing_fractions, _MIN_INFORMATION), missing_fractions.max()
    if fraction > _MAX_AVERAGED_FRACTION or row_count * fraction**2 > _MAX_AVERAGING_BIAS:
        return 1, information
    is_negligible = fraction <= _NEGLIGIBLE_FRACTION and missing_fractions.mean() <= _NEGLIGIBLE_MEAN_FRACTION
    return 16 if row_count > 2000 else 64, np.ones_like(information) if is_negligible else np.sqrt(information)


def compute_retained_variances(sample: FloatArray) -> FloatArray:
    """Return the smallest fraction of each column's variance in `sample` that remains where another is observed.

    If missingness depends on a column, imputation extrapolates along it, which amplifies a chance slope.
    """
    is_observed = np.isfinite(sample)
    masks = is_observed[:, is_observed.mean(axis=0) <= 1 - _MIN_MISSING_FRACTION].astype(np.float32)
    if not masks.size:
        return np.ones(sample.shape[1])
    ranks = np.nan_to_num(scipy.stats.rankdata(sample, axis=0, nan_policy="omit") / (is_observed.sum(axis=0) + 1) - 0.5)
    counts = np.maximum(masks.T @ is_observed, 1.0)
    means, totals = masks.T @ ranks / counts, np.maximum(is_observed.sum(axis=0), 1)
    variances, overall = masks.T @ ranks**2 / counts - means**2, (ranks**2).sum(axis=0) / totals + 1e-12
    is_shifted = means**2 > _MIN_SHIFT_Z**2 * overall * np.maximum(1 / counts - 1 / totals, 1e-9)
    return np.where(is_shifted, variances / overall, 1.0).min(axis=0).clip(_MIN_INFORMATION, 1.0)
