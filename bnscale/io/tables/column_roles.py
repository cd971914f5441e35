"""Classifying columns as variables or as annotations, which identify or describe the samples."""

from collections import defaultdict
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from bnscale._utils.progress import log
from bnscale.exceptions import InputError, format_name_list
from bnscale.io.annotations import move_to_annotations
from bnscale.io.dataset import Dataset, get_value_type, is_number, is_text, is_variable_type
from bnscale.io.levels import MAX_INFERRED_LEVELS, MAX_LEVELS
from bnscale.io.lists import read_names
from bnscale.io.read_context import INSPECTED_ROW_COUNT, ReadContext
from bnscale.io.tables import name_patterns as patterns
from bnscale.io.text_values import FORMATTED_NUMBER, is_measurement

_HIGH_CARDINALITY = "text with too many distinct values"


def assign_column_roles(dataset: Dataset, context: ReadContext) -> Dataset:
    """Move non-variable columns to the annotations, and annotations that the settings declare to the variables."""
    listed = set(read_names(context.settings.annotations, dataset.schema.names))
    fields = [field for field in dataset.schema if field.name not in listed]
    is_expression = context.settings.numeric_only or _is_expression_matrix(dataset.schema, context)
    possible_identifiers = {
        field.name
        for index, field in enumerate(fields)
        if is_text(field.type)
        or (pa.types.is_integer(field.type) and (index == 0 or patterns.is_identifier_heading(field.name)))
    }
    inspected = sorted(possible_identifiers)
    head = context.fetch_columns(dataset, inspected, INSPECTED_ROW_COUNT) if inspected else None
    names_by_reason = defaultdict(list)
    for index, field in enumerate(fields):
        if _is_declared_variable(field, context):
            continue
        values = head[field.name].combine_chunks() if head and field.name in possible_identifiers else None
        if values and is_text(field.type):
            reject_numbers_as_text(field.name, values.cast(pa.string()), context)
        if reason := _find_exclusion_reason(field, values, index == 0, is_expression):
            names_by_reason[reason].append(field.name)
    for reason, names in names_by_reason.items():
        if reason.endswith(_HIGH_CARDINALITY):
            # A column that has a role is used, and one that data.variables omits is not expected.
            if context.settings.variables is None and (
                unused := [name for name in names if name not in context.role_columns]
            ):
                log.warning("columns treated as annotations (%s): %s", reason, format_name_list(unused, 10))
            continue
        log.info("columns treated as annotations (%s): %s", reason, format_name_list(names, 10))
    dataset = move_to_annotations(dataset, listed.union(*names_by_reason.values()))
    promoted = [
        field for field in dataset.annotations if field.name not in listed and _is_declared_variable(field, context)
    ]
    if not promoted:
        return dataset
    annotations = pa.schema([field for field in dataset.annotations if field not in promoted])
    return replace(dataset, schema=pa.schema([*dataset.schema, *promoted]), annotations=annotations)


def reject_numbers_as_text(name: str, cells: pa.Array, context: ReadContext) -> None:
    """Raise `InputError` for measurements stored as text, which would be mistaken for levels or identifiers."""
    settings, declared = context.settings, context.declared_variables
    has_explicit_role = name in declared or (settings.variables is not None and declared)
    if has_explicit_role or patterns.is_identifier_heading(name) or patterns.GENE_METADATA.fullmatch(name):
        return
    if not is_measurement(cells) or name in read_names(settings.annotations, [name]):
        return
    if invalid := cells.filter(pc.invert(patterns.match_cells(cells, FORMATTED_NUMBER))).unique().to_pylist():
        contents = f"numbers, and also {format_name_list(invalid, 3)}"
    elif pc.all(patterns.match_cells(cells, r"\d+")).as_py():
        return  # serial numbers
    else:
        contents = f"numbers as text, such as {cells.drop_null()[0]}"
    fix = "Store it as numbers, with missing values left empty, or list it in data.annotations."
    raise InputError(f"Column {name!r} contains {contents}. {fix}")


def _is_declared_variable(field: pa.Field, context: ReadContext) -> bool:
    return field.name in context.declared_variables and (is_number(field.type) or not context.settings.numeric_only)


def _find_exclusion_reason(field: pa.Field, values: pa.Array | None, is_first: bool, is_expression: bool) -> str | None:
    """Return why `field` is not a variable, if it is not. `values` are its first rows, if it may be an identifier."""
    value_type = get_value_type(field.type)
    if not is_variable_type(value_type):
        return "neither numbers nor text"
    if values is not None:
        values = values.cast(value_type).drop_null()
        distinct_count = len(values.unique())
        if _is_identifier_column(field.name, values, distinct_count, is_first):
            return "identifiers"
        if is_text(value_type) and distinct_count > MAX_LEVELS:
            return f"the limit is {MAX_LEVELS} levels; {_HIGH_CARDINALITY}"
        if is_text(value_type) and distinct_count > max(len(values) // 2, MAX_INFERRED_LEVELS):
            limit = f"{MAX_INFERRED_LEVELS} levels or half the rows, unless data.types names the column"
            return f"the limit is {limit}; {_HIGH_CARDINALITY}"
    if patterns.UNASSIGNED_READS.fullmatch(field.name):
        return "counts of unassigned reads"
    is_numeric = is_number(field.type) or pa.types.is_null(value_type)
    if is_expression and (not is_numeric or patterns.SAMPLE_METADATA.fullmatch(field.name)):
        return "sample metadata in an expression matrix"
    return None


def _is_identifier_column(heading: str, values: pa.Array, distinct_count: int, is_first: bool) -> bool:
    if patterns.ID_HEADING.fullmatch(heading) or patterns.UNNAMED_HEADING.fullmatch(heading):
        return distinct_count == len(values) or heading.casefold() != "index"
    if distinct_count < max(len(values), 2):
        return False
    if patterns.is_identifier_heading(heading):
        return True
    if is_text(values.type):
        return is_first or distinct_count >= 8  # fewer values may all differ by chance
    # Only the first column reaches this line. It holds row numbers if it counts up from 0 or 1.
    return len(values) >= 8 and any(values.to_pylist() == list(range(start, start + len(values))) for start in (0, 1))


def _is_expression_matrix(schema: pa.Schema, context: ReadContext) -> bool:
    """Return whether `schema` is a matrix of measurements with a few label columns, as opposed to a mixed table."""
    numeric = [field.name for field in schema if is_number(field.type)]
    other_count = len(schema) - len(numeric)
    if len(numeric) < 20 or 10 * other_count > len(numeric):
        return False
    if len(numeric) >= max(500, 50 * other_count):
        return True
    regulators = (context.expected_names - context.declared_variables).intersection(schema.names)
    is_continuous = 2 * sum(map(pa.types.is_floating, schema.types)) > len(schema)
    return is_continuous and (regulators.issubset(numeric) if regulators else patterns.has_gene_names(numeric))
