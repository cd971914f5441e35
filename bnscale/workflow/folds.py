"""Assigning a job's observations to cross-validation folds. An observation is a row with its lagged predecessors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from bnscale._utils.arrays import Int32Array, IntArray
from bnscale._utils.random import create_rng
from bnscale.config.preprocessing import AnnotationSettings
from bnscale.exceptions import InputError
from bnscale.preprocessing.dataset import read_design

WINDOW_COLUMN, STEP_COLUMN = "bnscale window", "bnscale step"


@dataclass(frozen=True)
class Folds:
    indices: IntArray  # by observation
    windows: IntArray  # shape (observations, lags + 1): each one's row, then its predecessors
    regimes: Int32Array  # by observation
    targets: Sequence[Sequence[str]]  # the intervened variables of each regime

    def select_training_rows(self, rows: pa.Table, index: int) -> pa.Table:
        """Return the observations of `rows` outside the fold `index`.

        With lags, each becomes its own series, so that no rows are paired across a held-out gap.
        """
        windows = self.windows[self.indices != index]
        training = rows.take(windows.ravel())
        if windows.shape[1] == 1:
            return training
        series, lags = np.indices(windows.shape).reshape(2, -1)
        return training.append_column(WINDOW_COLUMN, [series]).append_column(STEP_COLUMN, [-lags])


def make_training_annotations(settings: AnnotationSettings) -> AnnotationSettings:
    """Return the `settings` that describe the tables of `Folds.select_training_rows`."""
    return settings.model_copy(update={"series": [WINDOW_COLUMN], "time": STEP_COLUMN}) if settings.time else settings


def build_folds(
    annotations: pd.DataFrame, settings: AnnotationSettings, names: Sequence[str], row_count: int, fold_count: int,
    seed: int,
) -> Folds:  # fmt: skip
    """Split `row_count` rows of the variables `names` into `fold_count` folds with the random `seed`.

    `annotations` has the columns that `settings` name. A group stays in one fold. Without groups, the folds of a time
    series are consecutive blocks, because neighboring observations share rows.
    """
    design, windows, _ = read_design(annotations, settings, names)
    windows = np.arange(row_count)[:, None] if windows is None else windows
    indices = assign_folds(np.arange(len(windows)) if design.groups is None else design.groups, fold_count, seed)
    if settings.time and design.groups is None:
        indices.sort()
    regimes = np.zeros(len(windows), np.int32) if design.regimes is None else design.regimes
    targets = [[names[index] for index in members] for members in design.targets]
    return Folds(indices, windows, regimes, targets or [[]])


def assign_folds(units: IntArray | Int32Array, fold_count: int, seed: int) -> IntArray:
    """Return a random fold for each row, drawn with `seed`. Rows with equal `units` share a fold."""
    labels, indices = np.unique(units, return_inverse=True)
    if not 2 <= fold_count <= len(labels):
        raise InputError(f"folds must be from 2 to the number of rows or groups, {len(labels):,}, not {fold_count}.")
    return create_rng(seed, "folds").permutation(len(labels))[indices] % fold_count
