"""Discretizes each numeric column into a few levels."""

from dataclasses import dataclass

import numpy as np

from bnscale._utils.arrays import FloatArray
from bnscale.config.preprocessing import PrepareSettings
from bnscale.preprocessing.batch import RowBatch, compute_mean_std

# Friedman, Linial, Nachman and Pe'er (2000) cut log₂ ratios at ±0.5.
_DEFAULT_CUTS = {"thresholds": [-0.5, 0.5], "spread": [-1.0, 1.0]}


@dataclass(frozen=True)
class Discretizer:
    cuts: FloatArray  # shape (levels - 1, columns)

    def apply(self, batch: RowBatch) -> None:
        codes = np.zeros_like(batch.values, np.uint8)
        for cuts in self.cuts:
            codes += batch.values > cuts
        np.copyto(batch.values, codes, where=~np.isnan(batch.values))


def get_level_labels(settings: PrepareSettings) -> list[int]:
    """Return the labels under `settings`: quantiles count from 1; otherwise the baseline is 0, as in -1, 0, 1."""
    if settings.discretize == "quantiles":
        return list(range(1, settings.levels + 1))
    cuts = settings.cuts or _DEFAULT_CUTS[settings.discretize]
    negative_count = sum(cut < 0 for cut in cuts)
    return list(range(-negative_count, len(cuts) + 1 - negative_count))


def fit_discretizer(sample: FloatArray, settings: PrepareSettings) -> tuple[Discretizer, str]:
    """Return the transform that `settings` define for `sample`, and a note."""
    if settings.discretize == "quantiles":
        note = f"Discretized each variable into {settings.levels} levels at its quantiles."
        return Discretizer(_compute_quantile_cuts(sample, settings.levels)), note
    means, deviations = compute_mean_std(sample)
    is_scaled, is_centered = settings.discretize == "spread", settings.baseline == "mean"
    cuts = settings.cuts or _DEFAULT_CUTS[settings.discretize]
    note = (
        f"Discretized each variable at {', '.join(f'{cut:g}' for cut in cuts)}"
        f"{' standard deviations' if is_scaled else ''} from {'its mean' if is_centered else 'zero'}."
    )
    # A value that lies exactly on a cut goes to the level nearer the baseline, regardless of rounding.
    offsets = np.array(cuts)[:, None] * (1 + 1e-9) * (deviations if is_scaled else np.ones_like(means))
    return Discretizer(offsets + is_centered * means), note


def _compute_quantile_cuts(sample: FloatArray, level_count: int) -> FloatArray:
    """Cut halfway between distinct values. Ties stay in one level, and the other levels divide the rest evenly."""
    ordered = np.sort(sample, axis=0)
    observed_counts = np.count_nonzero(~np.isnan(ordered), axis=0)
    columns, rows_below = np.arange(ordered.shape[1]), np.arange(1, len(ordered))[:, None]
    can_cut = ordered[1:] > ordered[:-1]
    cuts, assigned_counts = np.empty((level_count - 1, len(columns))), np.zeros(len(columns), np.int64)
    for cut, remaining_levels in zip(cuts, range(level_count, 1, -1), strict=True):
        can_cut &= rows_below > assigned_counts
        ideal = assigned_counts + (observed_counts - assigned_counts) / remaining_levels
        best = np.where(can_cut, np.abs(rows_below - ideal), np.inf).argmin(axis=0)
        has_cut = can_cut[best, columns]
        cut[:] = np.where(has_cut, (ordered[best, columns] + ordered[best + 1, columns]) / 2, np.inf)
        assigned_counts = np.where(has_cut, best + 1, observed_counts)
    return cuts
