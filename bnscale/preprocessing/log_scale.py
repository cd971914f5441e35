"""Puts selected columns on a log scale."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale.io.dataset import Shard
from bnscale.io.numeric import iter_numeric_batches
from bnscale.preprocessing.profile import DataProfile
from bnscale.preprocessing.shards import NumericShard

_MIN_RATIO = 1e-100


class LogScale(NamedTuple):
    """x → m · log((x + shift) / m), with m the median of x + shift, so that a slope there keeps its units."""

    columns: IntArray
    shifts: FloatArray
    medians: FloatArray

    def transform(self, values: FloatArray) -> FloatArray:
        """Transform the last axis of `values` in place. One without a logarithm becomes an outlier, to be screened."""
        ratios = np.maximum((values[..., self.columns] + self.shifts) / self.medians, _MIN_RATIO)
        values[..., self.columns] = self.medians * np.log(ratios)
        return values

    def invert(self, values: FloatArray, column: int) -> FloatArray:
        """Return the transformed `values` of `column` on its original scale."""
        if not (is_column := self.columns == column).any():
            return values
        return self.medians[is_column] * np.exp(values / self.medians[is_column]) - self.shifts[is_column]

    def transform_profile(self, profile: DataProfile) -> DataProfile:
        """Return `profile` with its sample and its extremes transformed."""
        minima, maxima = self.transform(np.stack([profile.summary.minima, profile.summary.maxima]))
        summary = profile.summary._replace(minima=minima, maxima=maxima)
        return replace(profile, summary=summary, sample=self.transform(profile.sample.copy(order="K")))


@dataclass(frozen=True)
class LogShard(NumericShard):
    inner: Shard
    first_row: int
    scale: LogScale
    names: Sequence[str]

    def iter_matrices(self, columns: Sequence[str]) -> Iterator[np.ndarray]:
        index_of = {name: index for index, name in enumerate(self.names)}
        selection = slice(None) if list(columns) == list(self.names) else [index_of[name] for name in columns]
        return (self.scale.transform(values)[:, selection] for values in iter_numeric_batches(self.inner, self.names))
