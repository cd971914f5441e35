"""Decisions from the column summary: which variables are uninformative, and whether the values are counts."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from bnscale._utils.arrays import BoolArray
from bnscale.config.preprocessing import PrepareSettings
from bnscale.exceptions import InputError, format_name_list
from bnscale.preprocessing.profile import ColumnSummary

CountKind = Literal["off", "raw", "estimated", "normalized"]

MAX_LEVEL_CODE = 5  # integers up to this, with few zeros among them, are levels and not counts
MIN_GENES = 10  # with fewer, depth cannot be distinguished from regulation
MIN_ESTIMATED_GENES, MIN_ESTIMATED_MAXIMUM = 500, 1000
MIN_DETECTIONS = 3
MAX_SPARSE_DENSITY = 0.2  # near 0.3, BLAS on the dense rows is as fast
MAX_UNCENTERED_OFFSET = 10.0  # as a multiple of a column's range
MAX_ADJUSTED_ZERO_FRACTION = 0.05


class NumericColumns(NamedTuple):
    names: Sequence[str]
    depth_only_names: Sequence[str]  # numeric columns that are not variables, but contribute to a row's depth
    has_required_edge: BoolArray


def find_uninformative(
    summary: ColumnSummary, columns: NumericColumns, settings: PrepareSettings
) -> tuple[dict[str, str], list[str]]:
    """Return the reason to exclude each uninformative variable, and a note for each reason."""
    row_count = summary.row_count
    min_detections = max(settings.min_detected * row_count, min(MIN_DETECTIONS, row_count / 2))
    is_rare = (summary.nonzero_counts < min_detections) & (summary.zero_counts > 0) & (settings.min_detected > 0)
    is_missing = row_count - summary.observed_counts > settings.max_missing * row_count
    missing = f"missing in over {100 * settings.max_missing:g}% of the rows"
    rare = f"nonzero in fewer than {np.ceil(min_detections):,.0f} rows"
    reasons = [
        ("constant", "constant", ~(summary.minima < summary.maxima)),
        ("mostly missing", missing, is_missing & ~columns.has_required_edge),
        ("rarely detected", rare, is_rare & ~columns.has_required_edge),
    ]
    left_out, notes = dict[str, str](), []
    for reason, condition, mask in reasons:
        if names := [name for name in np.array(columns.names, object)[mask] if name not in left_out]:
            left_out |= dict.fromkeys(names, reason)
            notes.append(f"Excluded variables that are {condition} ({len(names):,}): {format_name_list(names)}.")
    return left_out, notes


def detect_count_kind(summary: ColumnSummary, columns: NumericColumns, settings: PrepareSettings) -> CountKind:
    """Return what kind of counts the values are, or "off" if they are not counts."""
    negative = np.array(columns.names, object)[summary.minima < 0]
    if len(negative) and (settings.transform == "log" or settings.counts in ("raw", "normalized")):
        setting = "transform=log" if settings.transform == "log" else f"counts={settings.counts}"
        raise InputError(
            f"prepare.{setting} requires non-negative values, but {format_name_list(negative)} have negative values. "
            "If the data is already centered or on a log scale, remove the setting."
        )
    if not (summary.minima < summary.maxima).any():
        return "off"
    if settings.counts != "auto":
        return settings.counts
    gene_count, maximum = len(columns.names) + len(columns.depth_only_names), np.nanmax(summary.maxima)
    if gene_count < MIN_GENES or len(negative):
        return "off"
    if summary.is_integer.all():
        return "raw" if maximum > MAX_LEVEL_CODE or (maximum > 2 and summary.is_sparse) else "off"
    if gene_count >= MIN_ESTIMATED_GENES and maximum > MIN_ESTIMATED_MAXIMUM:
        return "estimated"  # fractions on a linear scale, as from salmon or RSEM
    return "normalized" if summary.zero_counts.any() else "off"


def allows_sparse_products(summary: ColumnSummary) -> bool:
    """Return whether the table of `summary` is complete, and sparse enough to be multiplied without centering.

    This depends on the values alone, so that every file format gives the same result.
    """
    ranges, is_complete = summary.maxima - summary.minima, (summary.observed_counts == summary.row_count).all()
    has_offset = (np.abs(summary.minima) > MAX_UNCENTERED_OFFSET * ranges) & (ranges > 0)
    is_sparse = summary.nonzero_counts.sum() <= MAX_SPARSE_DENSITY * summary.observed_counts.sum()
    return bool(is_complete and is_sparse and not has_offset.any())


def reject_tied_zeros(summary: ColumnSummary, is_included: BoolArray) -> None:
    """Covariate adjustment gives the zeros of each batch a distinct value, so levels would encode the batch."""
    zero_fraction = summary.zero_counts[is_included].sum() / max(summary.observed_counts[is_included].sum(), 1)
    if zero_fraction > MAX_ADJUSTED_ZERO_FRACTION:
        raise InputError(
            f"{zero_fraction:.0%} of the values are 0, so discretizing after regressing out annotations.covariates "
            "would encode the covariates and create false edges. Remove prepare.discretize, or list the "
            "covariates under annotations.nodes and knowledge.roots instead."
        )
