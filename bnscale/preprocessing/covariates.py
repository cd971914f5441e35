"""Encodes annotation columns as regression terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from bnscale._utils.arrays import FloatArray
from bnscale._utils.progress import log
from bnscale.exceptions import InputError, format_name_list
from bnscale.io.levels import MAX_INFERRED_LEVELS
from bnscale.io.tables.name_patterns import match_cells
from bnscale.io.text_values import NUMBER, is_measurement
from bnscale.preprocessing.annotations import format_label
from bnscale.preprocessing.batch import fill_missing

MAX_COVARIATE_TERMS = 2000
MIN_ROWS_PER_LEVEL = 3


@dataclass(frozen=True)
class CovariateEncoder:
    """One column as a standardized value (0 if missing), a missingness indicator, or level indicators."""

    name: str
    kind: Literal["linear", "missingness", "categorical"]
    mean: float = 0.0
    deviation: float = 1.0
    levels: Sequence[str | None] = ()  # the first is the reference; None is a missing label
    frequencies: Sequence[float] = ()  # of the levels in the training rows
    has_single_rows: bool = False  # whether the least frequent levels have one row each

    @property
    def term_count(self) -> int:
        return len(self.levels) - 1 if self.kind == "categorical" else 1

    def encode(self, column: pd.Series) -> np.ndarray:
        """Return one number for each row of `column`: the term itself, or the level's index (-1 if unseen)."""
        if self.kind == "missingness":
            return column.isna().to_numpy()
        if self.kind == "linear":
            return fill_missing((_to_floats(column) - self.mean) / self.deviation)
        codes, labels = pd.factorize(column, use_na_sentinel=False)
        index_of = {level: index for index, level in enumerate(self.levels)}
        if unseen := [str(label) for label in labels if format_label(label) not in index_of]:
            log.warning("Using the mean effect of %r for unseen levels %s", self.name, format_name_list(unseen))
        return np.array([index_of.get(format_label(label), -1) for label in labels])[codes]

    def write_terms(self, encoded: FloatArray, terms: FloatArray) -> None:
        """Expand the result of `encode` into `terms`, which holds zeros. An unseen level gets the training means."""
        if self.kind != "categorical":
            terms[:, 0] = encoded
            return
        rows = np.flatnonzero(encoded > 0)
        terms[rows, encoded[rows].astype(np.intp) - 1] = 1.0
        terms[encoded < 0] = self.frequencies[1:]


def fit_covariate_encoders(table: pd.DataFrame) -> list[CovariateEncoder]:
    """Return the encoders of `table`, linear first. Text is categorical, as are a few recurring integers."""
    encoders = []
    for name, column in table.items():
        if _is_linear(column):
            values = _to_floats(column)
            mean, deviation = float(np.nanmean(values)), float(np.nanstd(values))
            encoders.append(CovariateEncoder(name, "linear", mean, deviation or 1.0))
            if np.isnan(values).any():
                encoders.append(CovariateEncoder(name, "missingness"))
        else:
            codes, labels = pd.factorize(column, sort=True, use_na_sentinel=False)
            levels, counts = list(map(format_label, labels)), np.bincount(codes)
            _reject_measurement_with_text(name, pa.array(levels, pa.string()).take(codes))
            frequencies, has_single_rows = (counts / len(codes)).tolist(), bool(counts.min() == 1 < counts.max())
            encoders.append(CovariateEncoder(name, "categorical", 0.0, 1.0, levels, frequencies, has_single_rows))
    term_count = sum(encoder.term_count for encoder in encoders)
    if term_count > (limit := min(MAX_COVARIATE_TERMS, 2 * len(table) // 3)):
        raise InputError(
            f"annotations.covariates {describe_covariates(encoders)} need {term_count:,} regression terms, but "
            f"{len(table):,} rows allow at most {limit:,}. Remove identifiers, and store numbers in numeric columns."
        )
    return sorted(encoders, key=lambda encoder: encoder.kind != "linear")


def encode_covariates(encoders: Sequence[CovariateEncoder], table: pd.DataFrame) -> FloatArray:
    """Return the rows of `table` with one column for each of the `encoders`."""
    return np.array([encoder.encode(table[encoder.name]) for encoder in encoders], np.float64).T


def describe_covariates(encoders: Sequence[CovariateEncoder]) -> str:
    kinds = (f"{len(encoder.levels):,} levels" if encoder.levels else encoder.kind for encoder in encoders)
    return ", ".join(f"{encoder.name!r} ({kind})" for encoder, kind in zip(encoders, kinds, strict=True))


def _reject_measurement_with_text(name: str, cells: pa.Array) -> None:
    """A word such as "unknown" must not turn each value of a measurement into a level."""
    labels = cells.drop_null().unique()
    words = labels.filter(~np.asarray(match_cells(labels, NUMBER))).to_pylist()
    if words and is_measurement(cells):
        raise InputError(
            f"annotations.covariates: {name!r} contains numbers, and also {format_name_list(words, 3)}. Correct those, "
            "or add them to data.missing; if the numbers are labels, begin them with a letter."
        )


def _is_linear(column: pd.Series) -> bool:
    if column.dtype.kind not in "iuf":
        return column.dtype.kind in "mM"
    max_level_count = min(MAX_INFERRED_LEVELS, max(len(column) / MIN_ROWS_PER_LEVEL, 1))
    return not column.round().equals(column) or column.nunique(dropna=False) > max_level_count


def _to_floats(column: pd.Series) -> FloatArray:
    numbers = pd.to_numeric(column.dt.as_unit("us") if column.dtype.kind in "mM" else column, errors="coerce")
    values = numbers.where(column.notna()).to_numpy(np.float64)
    if (invalid := column[column.notna() & ~np.isfinite(values)]).size:
        raise InputError(f"annotations.covariates: {column.name!r} must be finite or missing, not '{invalid.iloc[0]}'.")
    return values
