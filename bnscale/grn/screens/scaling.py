"""The scale on which a screen's rows are averaged, and the weight of each row."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bnscale._utils.arrays import FloatArray
from bnscale.config.preprocessing import PrepareSettings
from bnscale.exceptions import InputError
from bnscale.preprocessing import normalization
from bnscale.preprocessing.batch import RowBatch, Transform, compute_mean_std
from bnscale.preprocessing.filtering import NumericColumns, detect_count_kind
from bnscale.preprocessing.profile import DataProfile
from bnscale.preprocessing.transforms import LogTransform

MIN_BULK_MEDIAN_COUNT = 30  # with deeper counts, a mean of logarithms is more robust than the logarithm of a mean
MIN_LINEAR_MAXIMUM = 100  # non-negative values above this are not logarithms
MIN_RECOVERY_GENES = 100  # fewer genes estimate the depth worse than the normalization that they came with


@dataclass(frozen=True)
class RowScaler:
    """Maps stored values to those that are averaged. Zeros stay zeros, so sparse rows stay sparse."""

    recovery: normalization.CountRecovery | None
    depth_scaler: normalization.DepthScaler | None  # None unless the values are counts
    takes_logarithm: bool
    fill_values: FloatArray  # replace missing values: each column's mean, relative to the row's depth
    log_moments: tuple[FloatArray, FloatArray] | None = None  # if `is_linear`: mean and sd after `list_transforms`

    @property
    def is_linear(self) -> bool:
        """Whether the output is proportional to expression. Otherwise it is on a log2 scale."""
        return self.depth_scaler is not None and not self.takes_logarithm

    def scale_rows(self, block: sparse.csr_array) -> tuple[sparse.csr_array, FloatArray, FloatArray]:
        """Return the values of `block`, a factor by which to multiply each row, and each row's weight.

        Missing values remain NaN.
        """
        factors = weights = np.ones(block.shape[0])
        if self.recovery:
            self.recovery.apply(batch := RowBatch(block.astype(np.float64).toarray(order="F"), np.arange(len(weights))))
            block = sparse.csr_array(batch.values)
        minimum = block.data.min(initial=0.0)
        if (self.depth_scaler or self.takes_logarithm) and not minimum >= 0 and (block.data < 0).any():
            raise InputError("The data has negative values among its counts. Remove them, or set prepare.counts=off.")
        if self.depth_scaler:
            depths = self.depth_scaler.estimator.estimate(block.toarray() if np.isnan(minimum) else block)
            # The optimal weight is the depth for counting noise, and constant for biological noise.
            factors, weights = 1 / depths, 2 * depths / (1 + depths) * (depths >= self.depth_scaler.min_depth)
        if self.takes_logarithm:
            block, factors = (sparse.diags_array(factors) @ block).log1p(), np.full(len(factors), 1 / np.log(2))
        return block, factors, weights

    def list_transforms(self) -> list[Transform]:
        """Return the transforms that put new rows on the log2 scale of the effects."""
        logarithm = LogTransform(1.0) if self.depth_scaler or self.takes_logarithm else None
        return [transform for transform in (self.recovery, self.depth_scaler, logarithm) if transform]


def fit_row_scaler(profile: DataProfile, columns: NumericColumns, settings: PrepareSettings) -> tuple[RowScaler, str]:
    """Return the scaler for the sampled rows in `profile`, which has all of `columns`, and a note."""
    summary, names = profile.summary, [*columns.names, *columns.depth_only_names]
    kind = detect_count_kind(summary, columns._replace(names=names, depth_only_names=()), settings)
    sample, mask = RowBatch(np.array(profile.sample, order="F"), profile.row_indices), np.ones(len(names))
    is_recoverable = kind in ("normalized", "estimated") and len(names) >= MIN_RECOVERY_GENES
    recovery = normalization.fit_count_recovery(sample.values, mask) if is_recoverable else None
    if recovery:
        recovery.apply(sample)
    values, depth_scaler = sample.values, None
    if recovery or kind in ("raw", "estimated"):
        depth_scaler = normalization.fit_depth_scaler(values, mask)
        means = depth_scaler.estimator.means
        takes_logarithm = bool(np.median(means[means > 0]) >= MIN_BULK_MEDIAN_COUNT)
        values = values / depth_scaler.estimator.estimate(values)[:, None]
        note = f"Divided each row of {'recovered' if recovery else 'raw'} counts by its sequencing depth"
        note += ", and took log2(1 + x)." if takes_logarithm else "."
    else:
        is_linear = not (summary.minima < 0).any() and (summary.maxima > MIN_LINEAR_MAXIMUM).any()
        takes_logarithm = bool(is_linear) or settings.transform == "log"
        note = "Transformed values to log2(1 + x)." if takes_logarithm else "Treated the values as log2 expression."
    fill_values = compute_mean_std(np.log2(1 + values) if takes_logarithm else values)[0]
    log_moments = compute_mean_std(np.log2(1 + values)) if depth_scaler and not takes_logarithm else None
    return RowScaler(recovery, depth_scaler, takes_logarithm, fill_values, log_moments), note
