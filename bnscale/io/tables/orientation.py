"""Detecting whether a table has samples or genes in its rows, and transposing it if genes."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bnscale._utils.progress import log
from bnscale.exceptions import InputError, format_name_list
from bnscale.io.annotations import add_annotations
from bnscale.io.dataset import MAX_COLUMNS, Dataset, Shard, check_column_count, is_number, is_text
from bnscale.io.matrix_shards import concatenate_columns, reblock_matrix
from bnscale.io.numeric import iter_matrices
from bnscale.io.read_context import INSPECTED_ROW_COUNT, RawTable, ReadContext
from bnscale.io.tables import name_patterns as patterns
from bnscale.io.tables.column_roles import reject_numbers_as_text
from bnscale.io.tables.gene_names import LabelColumns, check_duplicate_names, choose_gene_names, find_name_fields
from bnscale.io.tables.sample_columns import find_sample_columns, reject_result_table


def orient_table(raw_table: RawTable, context: ReadContext) -> Dataset:
    """Return `raw_table` with samples in rows."""
    dataset, orientation = raw_table.dataset, context.settings.orientation
    if raw_table.samples_in_rows == "always" or not dataset.row_count:
        return dataset
    if orientation == "genes_in_rows":
        check_column_count(dataset.row_count)
        return _transpose_by_labels(dataset, _read_row_labels(dataset, context), "set by data.orientation", context)
    if orientation == "auto":
        headings = [field.name for field in dataset.schema if is_number(field.type)]
        if headings and 1 < dataset.row_count <= MAX_COLUMNS and (labels := _read_row_labels(dataset, context)):
            reject_result_table(headings, labels)
            headings = [name for name in headings if name not in labels and not patterns.is_gene_metadata(name)]
            genes_in_rows, reason = _infer_orientation(raw_table, labels, headings, context)
            if genes_in_rows:
                return _transpose_by_labels(dataset, labels, reason, context)
            log.info("samples are in rows (%s)", reason)
    check_duplicate_names(raw_table.duplicate_headings, context)
    return dataset


def transpose_dataset(
    dataset: Dataset, genes: Sequence[str], samples: list[str], metadata: Mapping[str, pa.Array], context: ReadContext
) -> Dataset:
    """Turn the rows into variables named `genes`, and the columns `samples` into rows annotated with `metadata`."""
    types = {dataset.schema.field(name).type for name in samples}
    is_integer = all(map(pa.types.is_integer, types))
    dtype = np.dtype(np.int64 if is_integer else np.float32 if types == {pa.float32()} else np.float64)

    def iter_parts() -> Iterator[np.ndarray]:
        for shard in dataset.shards:
            yield from (matrix.T for matrix in context.apply_to_shard(_read_matrices, shard, tuple(samples)))

    matrix = reblock_matrix(iter_parts(), concatenate_columns, (len(samples), len(genes)), dtype)
    return add_annotations(matrix.to_dataset(genes, dataset.fingerprint), pa.table({"sample": samples, **metadata}))


def _read_matrices(shard: Shard, columns: Sequence[str]) -> list[np.ndarray]:
    return list(iter_matrices(shard, columns))


def _transpose_by_labels(dataset: Dataset, labels: LabelColumns, reason: str, context: ReadContext) -> Dataset:
    if not labels:
        raise InputError(
            "With genes in rows, a column must contain the gene names, but the table has none. "
            "Add one with the heading 'gene', or check data.orientation."
        )
    samples = find_sample_columns(dataset, labels, context)
    log.info("genes are in rows (%s): %s genes, %s samples", reason, f"{dataset.row_count:,}", f"{len(samples):,}")
    used = {*samples, *find_name_fields(labels), context.settings.names}
    if ignored := [name for name in dataset.schema.names if name not in used]:
        log.info("gene metadata columns, which are not samples: %s", format_name_list(ignored, 20))
    return transpose_dataset(dataset, choose_gene_names(labels, context), samples, {}, context)


def _read_row_labels(dataset: Dataset, context: ReadContext) -> LabelColumns:
    """Read the columns that could name the rows: mostly distinct text, or integers under an identifier heading."""
    candidates = [
        field.name
        for field in [*dataset.annotations, *dataset.schema]
        if is_text(field.type) or (pa.types.is_integer(field.type) and patterns.is_identifier_heading(field.name))
    ]
    if not candidates:
        return {}
    head = context.fetch_columns(dataset, candidates, INSPECTED_ROW_COUNT)
    selected = []
    for name in candidates:
        column = head[name].cast(pa.string()).combine_chunks()
        reject_numbers_as_text(name, column, context)
        is_mostly_distinct = 2 * pc.count_distinct(column).as_py() > len(column)
        if name == context.settings.names or (is_mostly_distinct and name not in context.declared_variables):
            selected.append(name)
    if context.settings.orientation == "genes_in_rows":
        selected = selected or candidates[:1]
    table = context.fetch_columns(dataset, selected) if selected else None
    return {name: patterns.to_strings(table[name]) for name in selected} if table else {}


def _infer_orientation(
    raw_table: RawTable, labels: LabelColumns, headings: Sequence[str], context: ReadContext
) -> tuple[bool, str]:
    """Return whether genes are in rows, and the reason. The settings take precedence over name patterns."""
    expected = {name.casefold() for name in context.expected_names}
    column_matches = len(expected.intersection(map(str.casefold, raw_table.dataset.schema.names)))
    match_counts = {name: len(expected.intersection(map(str.casefold, names))) for name, names in labels.items()}
    best_label = max(match_counts, key=match_counts.__getitem__)
    row_matches = match_counts[best_label]
    # Consecutive numbers match any numeric names by chance, so they cannot outweigh matches on the other axis.
    is_numbered = patterns.is_row_index(labels[best_label] if row_matches > column_matches else headings)
    is_tie = min(row_matches, column_matches) > 0 and (row_matches == column_matches or is_numbered)
    if row_matches > column_matches and not is_tie:
        return True, f"{row_matches:,} row names match names in the settings"
    if column_matches and not (is_tie and raw_table.samples_in_rows == "unknown"):
        return False, f"{column_matches:,} column names match names in the settings"
    if (field := context.settings.names) and field in labels and not patterns.SAMPLE_HEADING.fullmatch(field):
        return True, f"data.names is {field!r}"
    heading, names = next(iter(labels.items()))
    if patterns.UNNAMED_HEADING.fullmatch(heading) and patterns.has_only_integers(names):  # R or pandas row numbers
        heading = next(filter(patterns.GENE_HEADING.fullmatch, labels), heading)
    if patterns.SAMPLE_HEADING.fullmatch(heading) and (is_tie or not patterns.has_gene_names(names)):
        return False, f"column {heading!r} names the rows"
    if (
        patterns.GENE_HEADING.fullmatch(heading)
        and not patterns.has_gene_names(headings)
        and (is_numbered or not is_tie)
    ):
        return True, f"column {heading!r} names the rows"
    if is_tie:
        raise InputError(
            f"The regulators or variables in the settings match {row_matches:,} row names and {column_matches:,} "
            "column names, so either may be the variables. Set data.orientation to genes_in_rows or to samples_in_rows."
        )
    return _infer_from_name_patterns(raw_table, labels, headings)


def _infer_from_name_patterns(raw_table: RawTable, labels: LabelColumns, headings: Sequence[str]) -> tuple[bool, str]:
    (heading, names), *other_labels = labels.items()
    schema, has_convention = raw_table.dataset.schema, raw_table.samples_in_rows == "usually"
    rows_are_genes = any(map(patterns.has_gene_names, labels.values()))
    columns_are_samples = patterns.has_sample_names(headings)
    if has_convention:  # samples may be named after genes too, so overriding the convention takes more evidence
        suggests_genes = rows_are_genes and (columns_are_samples or len(names) >= max(1000, len(headings)))
    else:
        suggests_genes = rows_are_genes or columns_are_samples
    suggests_samples = patterns.has_row_names(names) or patterns.has_gene_names(headings)
    text_columns = [field.name for field in schema if is_text(field.type)]
    has_categories = any(name not in labels and not patterns.is_gene_metadata(name) for name in text_columns)
    starts_with_labels = schema.names[0] in labels and len(names) > 2
    defaults_to_samples = has_convention or has_categories or len(headings) < 2 or not starts_with_labels
    if patterns.is_row_index(names):
        is_exported_index = other_labels and patterns.UNNAMED_HEADING.fullmatch(heading)
        if defaults_to_samples or suggests_samples or not (is_exported_index and suggests_genes):
            return False, "the rows are numbered"
        _, names = other_labels[0]
    elif suggests_genes != suggests_samples:
        return suggests_genes, f"row names such as {names[0]!r}, headings such as {format_name_list(headings[:1])}"
    elif defaults_to_samples:
        return False, "the default for such a table; data.orientation overrides it"
    raise InputError(
        f"Cannot tell whether the rows ({format_name_list(names, 3)}) or the columns ({format_name_list(headings, 3)}) "
        "are the variables. Set data.orientation to genes_in_rows or to samples_in_rows."
    )
