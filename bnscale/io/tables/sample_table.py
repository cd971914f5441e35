"""Joining the data.samples table to the dataset: by sample ID if both have one, otherwise by row position."""

import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from bnscale._utils.progress import log
from bnscale.exceptions import InputError, format_name_list
from bnscale.io.annotations import add_annotations, move_to_annotations
from bnscale.io.dataset import Dataset, find_duplicates, get_value_type, is_number, is_text, is_variable_type
from bnscale.io.read_context import INSPECTED_ROW_COUNT, ReadContext
from bnscale.io.tables.name_patterns import SAMPLE_METADATA, UNNAMED_HEADING, is_identifier_heading, to_strings

# A directory, an alignment file suffix, or the X that R puts before a leading digit.
_ID_AFFIXES = re.compile(r".*[/\\]|[._]?(aligned.*|sorted)?\.(bam|sam|cel)(\.gz)?$|^x(?=\d)")
_TIME_HEADING = re.compile(r"(pseudo)?time.*|t|step|(day|week|hour)s?", re.IGNORECASE)


def join_sample_table(dataset: Dataset, table: pa.Table, context: ReadContext) -> Dataset:
    """Add the columns of `table` to the annotations of `dataset`."""
    path = context.settings.samples
    dataset = move_to_annotations(dataset, _find_shared_annotations(dataset, table, context))
    data_ids = _read_id_columns(dataset, table.column_names, context)
    table_ids = {
        field.name: to_strings(table[field.name])
        for field in table.schema
        if data_ids and (is_variable_type(get_value_type(field.type)) or pa.types.is_date(field.type))
    }
    # R turns AAAC-1 into AAAC.1, and featureCounts names samples by file path, so retry with normalized IDs.
    for normalize in (str, _normalize_id):
        left = {name: list(map(normalize, ids)) for name, ids in data_ids.items()}
        right = {name: list(map(normalize, ids)) for name, ids in table_ids.items()}
        joins = {
            (data_key, table_key): rank
            for data_key in left
            for table_key in right
            if (rank := _rank_join(data_key, left[data_key], table_key, right[table_key]))
        }
        match_count = max(joins.values(), default=(0, False))[0]
        best_joins = [keys for keys, rank in joins.items() if rank == max(joins.values())]
        data_key, table_key = best_joins[0] if best_joins else ("", "")
        if match_count == dataset.row_count:
            row_indices, *alternatives = (_find_row_indices(left[key], right[other], path) for key, other in best_joins)
            is_uncertain = (
                _has_row_numbers(left[data_key])
                and not joins[data_key, table_key][1]
                and table_key != table.column_names[0]
            )
            if any(other != row_indices for other in alternatives) or (
                is_uncertain and row_indices != list(range(table.num_rows))
            ):
                raise InputError(
                    f"Cannot tell whether {format_name_list(dict.fromkeys(key for _, key in best_joins))} of {path} "
                    f"identifies the samples. Give the column of sample IDs the heading {data_key!r}, as in the data."
                )
            log.info("joined %s to the data on its column %r", path, table_key)
            return _add_sample_columns(dataset, table.take(row_indices), context)
    if not match_count and (shared_keys := [name for name in data_ids if name in table_ids]):
        data_key = table_key = shared_keys[0]
    if match_count or (data_key in data_ids and data_key == table_key):
        present = set(map(_normalize_id, table_ids[table_key]))
        absent = [sample for sample in data_ids[data_key] if _normalize_id(sample) not in present]
        raise InputError(
            f"{path} has no row for {len(absent):,} of the data's samples: {format_name_list(absent, 3)}. Its column "
            f"{table_key!r} contains {format_name_list(table_ids[table_key], 3)}. Add a row for every sample ID."
        )
    if data_ids:
        examples = format_name_list(next(iter(data_ids.values())), 2)
        log.warning("%s has none of the data's sample IDs (%s), so it is joined by row position", path, examples)
    return _add_sample_columns(dataset, _align_by_position(table, dataset.row_count, path), context)


def _find_shared_annotations(dataset: Dataset, table: pa.Table, context: ReadContext) -> list[str]:
    """Return the labels and numeric IDs among the variables that `table` also has. First columns may differ in name."""
    names = []
    for index, field in enumerate(dataset.schema):
        is_shared = field.name in table.column_names
        if field.name in context.declared_variables or not (is_shared or index == 0):
            continue
        if is_shared and (is_text(field.type) or SAMPLE_METADATA.fullmatch(field.name)):
            names.append(field.name)
        elif is_number(get_value_type(field.type)) and (is_shared or is_number(get_value_type(table[0].type))):
            ids = to_strings(context.fetch_columns(dataset, [field.name], INSPECTED_ROW_COUNT)[0])
            is_matched = is_shared or set(ids).issubset(to_strings(table[0]))
            if is_matched and all(map(str.isdecimal, ids)) and not find_duplicates(ids):
                names.append(field.name)
    return names


def _add_sample_columns(dataset: Dataset, table: pa.Table, context: ReadContext) -> Dataset:
    """Add the aligned `table`. An annotation that it contradicts is kept as "NAME (data)"."""
    if shared := [name for name in dataset.annotations.names if name in table.column_names]:
        existing = context.fetch_columns(dataset, shared)
        if differing := [name for name in shared if existing[name].to_pylist() != table[name].to_pylist()]:
            names = [f"{name} (data)" for name in differing]
            log.info(
                "data.samples has other values for %s; the data's are in %s", *map(format_name_list, (differing, names))
            )
            extended = add_annotations(dataset, existing.select(differing).rename_columns(names), context.executor)
            dataset = replace(extended, fingerprint=dataset.fingerprint)  # which already covers these values
    return add_annotations(dataset, table, context.executor)


def _can_be_id(field: pa.Field, table_headings: Sequence[str]) -> bool:
    value_type = get_value_type(field.type)
    if is_text(value_type) or pa.types.is_integer(value_type):
        return True
    return is_number(value_type) and (is_identifier_heading(field.name) or field.name in table_headings)


def _read_id_columns(dataset: Dataset, table_headings: Sequence[str], context: ReadContext) -> dict[str, list[str]]:
    """Read the annotations that have a unique value for every sample, testing the first rows before all rows."""
    names = [field.name for field in dataset.annotations if _can_be_id(field, table_headings)]
    columns: dict[str, list[str]] = {}
    for max_rows in (INSPECTED_ROW_COUNT, None):
        table = context.fetch_columns(dataset, names, max_rows) if names else {}
        columns = {name: to_strings(table[name]) for name in names}
        columns = {name: ids for name, ids in columns.items() if all(ids) and not find_duplicates(ids)}
        names = list(columns)
    return columns


def _rank_join(data_key: str, ids: Sequence[str], table_key: str, table_ids: Sequence[str]) -> tuple[int, int] | None:
    """Return how many `ids` are in `table_ids`, and how well the two headings agree; None if the match is by chance."""
    match_count = len(set(ids).intersection(table_ids))
    keys = (data_key, table_key)
    are_identifiers = all(is_identifier_heading(key) and not UNNAMED_HEADING.fullmatch(key) for key in keys)
    agreement = 2 if data_key == table_key else int(are_identifiers)
    if not match_count or find_duplicates(ids):
        return None
    if agreement or not ids[0].isdigit():
        return match_count, agreement
    if find_duplicates(list(filter(None, table_ids))):
        return None
    if _has_row_numbers(ids):  # they may start at 0 or at 1, and time points count in the same way
        is_match = match_count == len(ids) and not _TIME_HEADING.fullmatch(table_key)
    else:
        is_match = 2 * match_count > len(ids)
    return (match_count, 0) if is_match else None


def _has_row_numbers(ids: Sequence[str]) -> bool:
    return any(set(ids) == set(map(str, range(start, start + len(ids)))) for start in (0, 1))


def _normalize_id(sample_id: str) -> str:
    sample_id = _ID_AFFIXES.sub("", sample_id.casefold())
    if re.fullmatch(r"\d+(\.\d+)?", sample_id):  # 007 and 7.0 are 7 in a numeric column
        return f"{Decimal(sample_id).normalize():f}"
    return re.sub(r"[\W_]+", ".", sample_id)


def _find_row_indices(data_ids: Sequence[str], table_ids: Sequence[str], path: str | None) -> list[int]:
    if duplicates := sorted(set(find_duplicates(table_ids)).intersection(data_ids)):
        raise InputError(f"{path} has more than one row for {format_name_list(duplicates)}. Keep one row per sample.")
    index_by_id = {sample_id: index for index, sample_id in enumerate(table_ids)}
    return [index_by_id[sample_id] for sample_id in data_ids]


def _align_by_position(table: pa.Table, sample_count: int, path: str | None) -> pa.Table:
    """Return one row per sample. An empty row is either a blank line or a sample without annotations."""
    is_nonempty = reduce(pc.or_, (column.is_valid() for column in table.columns))
    nonempty = table.filter(is_nonempty)
    if nonempty.num_rows == sample_count:
        return nonempty
    if table.num_rows >= sample_count and not pc.any(is_nonempty[sample_count:], min_count=0).as_py():
        return table.slice(0, sample_count)
    raise InputError(
        f"{path} has {table.num_rows:,} rows under its header, but the data has {sample_count:,} samples. "
        "Provide one row per sample in the data's order, or add a column of sample IDs to both tables."
    )
