"""Separating sample columns from numeric gene metadata, in a table with genes in rows."""

import re
from collections.abc import Collection, Sequence
from itertools import compress

import numpy as np

from bnscale._utils.arrays import FloatArray
from bnscale._utils.progress import log
from bnscale.exceptions import InputError, format_name_list
from bnscale.io.dataset import Dataset, is_number
from bnscale.io.lists import read_names
from bnscale.io.read_context import INSPECTED_ROW_COUNT, ReadContext
from bnscale.io.tables import name_patterns as patterns
from bnscale.io.tables.name_patterns import GENE_METADATA, P_VALUE_HEADING, has_sample_names, is_gene_metadata

_INSPECTED_COLUMN_COUNT = 24  # at each end of the table, because metadata precedes or follows the samples
_MIN_NONZERO_COUNT = 20
_MAX_MAGNITUDE_RATIO = 1000
_DIGITS = re.compile(r"\d+")
_AMBIGUOUS_HEADINGS = {"mean", "average", "median", "total", "sum", "fc", "position", "copies"}
_MIN_SAMPLES_BESIDE_RESULTS = 3  # fewer are typically the means of the two compared groups


def find_sample_columns(dataset: Dataset, label_columns: Collection[str], context: ReadContext) -> list[str]:
    """Return the numeric columns of `dataset` that are neither `label_columns` nor gene metadata."""
    headings = dataset.schema.names
    excluded = {*label_columns, *filter(is_gene_metadata, headings), *_find_test_results(headings)}
    excluded.update(read_names(context.settings.annotations, headings))
    columns = [field.name for field in dataset.schema if is_number(field.type) and field.name not in excluded]
    if not columns:
        raise InputError("With genes in rows, the samples must be numeric columns, but the table has none.")
    _check_for_outlier_columns(dataset, columns, context)
    return columns


def reject_result_table(headings: Sequence[str], label_columns: Collection[str]) -> None:
    """Raise `InputError` if the numeric columns `headings` are results about each gene, with too few samples."""
    measures = list(filter(patterns.QUANTIFICATION_HEADING.fullmatch, headings))
    results = measures if len(measures) > 1 else _find_test_results(headings)
    if len(results) < 2 or any(map(patterns.SAMPLE_HEADING.fullmatch, list(label_columns)[:1])):
        return
    others = [name for name in set(headings).difference(results, label_columns) if not is_gene_metadata(name)]
    if len(others) < _MIN_SAMPLES_BESIDE_RESULTS:
        problem = (
            "quantify a single sample. Merge the per-sample files into a matrix with one column per sample, as "
            "tximport does"
            if results is measures
            else "are differential expression results, not samples. Use the expression matrix that was tested"
        )
        raise InputError(
            f"The columns {format_name_list(results)} {problem}; or set data.orientation to read the table as it is."
        )


def _find_test_results(headings: Sequence[str]) -> list[str]:
    """Return the `headings` that hold the results of a differential expression test."""
    if not any(map(patterns.ANY_P_VALUE_HEADING.fullmatch, headings)):
        return []
    neighbors = zip(["", *headings], headings, [*headings[1:], ""], strict=False)
    return [
        heading
        for previous, heading, following in neighbors
        if patterns.TEST_RESULT_HEADING.fullmatch(heading) or _is_test_statistic(previous, heading, following)
    ]


def _is_test_statistic(previous: str, heading: str, following: str) -> bool:
    """A sample may also be named F or B, so require the neighbors that DESeq2, edgeR and limma give a statistic."""
    if heading == "B":
        return previous == "adj.P.Val"
    is_statistic = heading in ("LR", "F", "t")
    return is_statistic and bool(GENE_METADATA.fullmatch(previous) and P_VALUE_HEADING.fullmatch(following))


def _check_for_outlier_columns(dataset: Dataset, columns: Sequence[str], context: ReadContext) -> None:
    """One metadata column that is read as a sample can hide that the values are counts, and correlate all genes."""
    inspected = list(dict.fromkeys([*columns[:_INSPECTED_COLUMN_COUNT], *columns[-_INSPECTED_COLUMN_COUNT:]]))
    head = context.fetch_columns(dataset, inspected, INSPECTED_ROW_COUNT)
    arrays = {name: head[name].to_numpy().astype(float) for name in inspected}
    nonzero = {name: values[np.isfinite(values) & (values != 0)] for name, values in arrays.items()}
    reasons = {name: reason for name, reason in _find_outliers(nonzero).items() if not _is_sample_name(name, columns)}
    reasons |= {name: "is a common metadata heading" for name in inspected if name.casefold() in _AMBIGUOUS_HEADINGS}
    if not reasons:
        return
    details = ", ".join(f"{name!r} {reason}" for name, reason in reasons.items())
    message = f"Some columns may not be samples: {details}. List the gene metadata columns in data.annotations"
    if context.settings.orientation == "auto":
        raise InputError(f"{message}; or, if all are samples, set data.orientation to genes_in_rows.")
    log.warning("%s.", message)


def _is_sample_name(name: str, columns: Sequence[str]) -> bool:
    """A column such as ALL_1 is a sample if ALL_2 is among `columns`, regardless of how its values were rounded."""
    stem = _DIGITS.sub("", name)
    return has_sample_names([name]) or any(_DIGITS.sub("", other) == stem for other in columns if other != name)


def _find_outliers(nonzero_values: dict[str, FloatArray]) -> dict[str, str]:
    """Return the columns whose `nonzero_values` differ from those of the majority, each with a description."""
    columns = {name: values for name, values in nonzero_values.items() if len(values) >= _MIN_NONZERO_COUNT}
    if len(columns) < 4:
        return {}
    negative_rate = np.array([np.mean(values < 0) for values in columns.values()])
    noninteger_rate = np.array([np.mean(values % 1 > 0) for values in columns.values()])
    magnitude = np.array([np.median(abs(values)) for values in columns.values()])
    is_constant = np.array([np.ptp(values) == 0 for values in columns.values()])
    # A sample may be integral because its size factor is 1, or constant because it has one read per detected gene.
    is_large = magnitude > 10 * np.median(magnitude)
    masks = {
        "contains large integers": is_large & (noninteger_rate == 0) & (np.median(noninteger_rate) > 0.5),
        "contains non-integers": (noninteger_rate > 0.5) & (np.median(noninteger_rate) == 0),
        "contains negative numbers": (negative_rate > 0.25) & (np.median(negative_rate) == 0),
        "contains far larger numbers": magnitude > _MAX_MAGNITUDE_RATIO * np.median(magnitude),
        "is constant": is_large & is_constant,
        "contains row numbers": np.array([all(np.diff(values) == 1) for values in columns.values()]),
    }
    return {name: reason for reason, mask in masks.items() for name in compress(columns, mask)}
