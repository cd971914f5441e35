"""Increasing transforms between the units of the user's table and those in which a continuous variable is modeled."""

import numpy as np
from numpy.typing import ArrayLike

from bnscale._utils.arrays import FloatArray
from bnscale.exceptions import InputError
from bnscale.models.cpd import to_increasing_array

QUADRATURE_POINT_COUNT = 41


class UnitTransform:
    """log₂(`offset` + x) if `offset` is given; otherwise the piecewise-linear function from `knots` to `scores`.

    With `is_nonnegative`, a value that is negative or has no logarithm is missing, and the inverse is clipped at 0.
    """

    def __init__(
        self, offset: float | None = None, knots: ArrayLike = (), scores: ArrayLike = (), is_nonnegative: bool = False
    ) -> None:
        self.offset, self.is_nonnegative = offset, is_nonnegative
        self.knots = to_increasing_array(knots, "The knots of a transform")
        self.scores = to_increasing_array(scores, "The scores of a transform")
        if offset is None and not 2 <= len(self.knots) == len(self.scores):
            raise InputError("A transform needs an offset, or at least 2 knots and as many scores.")

    def to_model_units(self, values: FloatArray, name: str, strict: bool = False) -> FloatArray:
        """Transform the `values` of the variable `name`. If `strict`, raise instead of making a value missing."""
        if self.offset is None:
            return _interpolate(values, self.knots, self.scores)
        excludes_negatives = self.is_nonnegative and self.offset > 0
        if (is_invalid := values < 0 if excludes_negatives else values + self.offset <= 0).any():
            if strict or not self.is_nonnegative:
                bound = "at least 0" if excludes_negatives else f"above {0 - self.offset:g}"
                raise InputError(
                    f"{name!r} is modeled as log2({self.offset:g} + x), so it must be {bound}, "
                    f"not {np.nanmin(values):g}."
                )
            values = np.where(is_invalid, np.nan, values)
        return np.log2(values + self.offset)

    def to_table_units(self, values: FloatArray) -> FloatArray:
        """Invert `to_model_units` for `values`."""
        if self.offset is None:
            return _interpolate(values, self.scores, self.knots)
        return np.maximum(np.exp2(values) - self.offset, 0.0 if self.is_nonnegative else -np.inf)

    def compute_log_slope(self, values: FloatArray) -> FloatArray:
        """Return the log Jacobian of `to_model_units` where it gives `values`."""
        if self.offset is not None:
            return -values * np.log(2) - np.log(np.log(2))
        outer = np.ptp(self.scores) / np.ptp(self.knots)
        slopes = np.r_[outer, np.diff(self.scores) / np.diff(self.knots), outer]
        return np.where(np.isnan(values), np.nan, np.log(slopes)[self.scores.searchsorted(values)])

    def convert_moments(self, means: FloatArray, variances: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the means and variances, in the table's units, of normal variables with `means` and `variances`."""
        points, weights = np.polynomial.hermite_e.hermegauss(QUADRATURE_POINT_COUNT)
        values = self.to_table_units(means[..., None] + np.sqrt(variances)[..., None] * points)
        converted = values @ weights / weights.sum()
        return converted, (values - converted[..., None]) ** 2 @ weights / weights.sum()


def _interpolate(values: FloatArray, inputs: FloatArray, outputs: FloatArray) -> FloatArray:
    """Interpolate linearly, and extrapolate with the overall slope: that of an outer segment is too noisy."""
    excess = values - np.clip(values, inputs[0], inputs[-1])
    return np.interp(values, inputs, outputs) + excess * (np.ptp(outputs) / np.ptp(inputs))
