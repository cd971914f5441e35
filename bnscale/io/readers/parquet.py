"""Parquet reader. The client reads only the footers; workers read the rows."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, groupby
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from bnscale.exceptions import InputError, format_name_list
from bnscale.io.annotations import move_to_annotations
from bnscale.io.dataset import (
    Dataset,
    cast_batch,
    check_column_count,
    check_unique_names,
    compute_batch_row_count,
    get_value_type,
    is_number,
)
from bnscale.io.files import DataFile, compute_fingerprint
from bnscale.io.matrix_shards import group_blocks
from bnscale.io.read_context import RawTable, ReadContext

CONVERTED_METADATA_KEY = b"bnscale.format_version"  # marks the output of `convert`, which has samples in rows
_CELLS_PER_WIDE_BATCH = 1 << 23


class ParquetFragment(NamedTuple):
    """Consecutive row groups of one file."""

    file: DataFile
    row_group_indices: list[int]
    partition_values: Mapping[str, pa.Scalar]  # constant columns, from the file's key=value directories


@dataclass(frozen=True)
class ParquetShard:
    fragments: Sequence[ParquetFragment]
    promoted_types: Mapping[str, pa.DataType]  # the type of each column that some file yields with another type

    def iter_batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        # The reader has a fixed cost per column and batch, so wide tables use longer batches.
        min_batch_size = min(8192, _CELLS_PER_WIDE_BATCH // max(len(columns), 1))
        batch_size = max(compute_batch_row_count(len(columns)), min_batch_size)
        for file, row_group_indices, partition_values in self.fragments:
            stored_columns = [name for name in columns if name not in partition_values]
            with _open_parquet(file) as reader:
                for batch in _read_batches(reader, batch_size, row_group_indices, stored_columns):
                    for name in sorted(partition_values.keys() & columns):
                        batch = batch.append_column(name, pa.repeat(partition_values[name], batch.num_rows))
                    # The reader treats a dot in a name as a nested field, so it may return extra columns.
                    yield cast_batch(batch.select(columns), self.promoted_types)


def read_parquet(files: Sequence[DataFile], context: ReadContext) -> RawTable:
    """Group the row groups of `files` into shards. Partition keys and a pandas index become annotations."""
    schemas: dict[DataFile, pa.Schema] = {}  # each distinct schema, by the first file that has it
    declared_schemas: dict[str, pa.Schema] = {}
    row_groups: list[tuple[DataFile, int]] = []
    row_counts: list[int] = []
    for file in files:
        with _open_parquet(file) as reader:
            footer, file_schema = reader.metadata, reader.schema_arrow
        if not any(file_schema.equals(seen) for seen in schemas.values()):
            check_column_count(len(file_schema))
            check_unique_names(file_schema.names)
            schemas[file], declared_schemas[str(file)] = file_schema, _restore_categories(file_schema, footer)
        for index in range(footer.num_row_groups):
            if row_count := footer.row_group(index).num_rows:
                row_groups.append((file, index))
                row_counts.append(row_count)
    schema = merge_schemas(declared_schemas, context.path_setting)
    promoted_types = {
        field.name: schema.field(field.name).type
        for file_schema in schemas.values()
        if not file_schema.equals(schema)
        for field in file_schema
        if schema.get_field_index(field.name) >= 0 and field.type != schema.field(field.name).type
    }
    partitions = _parse_partitions(files)
    added = partitions.drop_columns([name for name in partitions.column_names if schema.get_field_index(name) >= 0])
    values_by_file = {file: {name: added[name][row] for name in added.column_names} for row, file in enumerate(files)}
    shards, shard_row_counts = [], []
    for group in group_blocks(row_counts, len(schema)):
        by_file = groupby(row_groups[group], key=lambda row_group: row_group[0])
        fragments = [ParquetFragment(file, [index for _, index in run], values_by_file[file]) for file, run in by_file]
        shards.append(ParquetShard(fragments, promoted_types))
        shard_row_counts.append(sum(row_counts[group]))
    dataset = Dataset(schema.remove_metadata(), shards, shard_row_counts, compute_fingerprint(files), added.schema)
    first_schema = schemas[files[0]]
    dataset = move_to_annotations(dataset, get_index_columns(first_schema) + partitions.column_names)
    is_converted = CONVERTED_METADATA_KEY in (first_schema.metadata or {}) and context.settings.orientation == "auto"
    return RawTable(dataset, "always" if is_converted else "usually")


def get_index_columns(schema: pa.Schema) -> list[str]:
    """Return the columns in which pandas stored its index."""
    return [name for name in (schema.pandas_metadata or {}).get("index_columns", []) if isinstance(name, str)]


def merge_schemas(schemas: Mapping[str, pa.Schema], setting: str = "data.path") -> pa.Schema:
    """Return a schema that all parts of a table can be cast to. The keys of `schemas` label the parts in messages."""
    (first_label, first), *others = schemas.items()
    merged = first
    for label, other in others:
        if other.equals(merged):
            continue
        # pandas stores an unnamed index as a column only in the parts where it is not a RangeIndex.
        index_names = {name for name in first.names + other.names if name.startswith("__index_level_")}
        unshared = set(merged.names) ^ set(other.names)
        if differing := sorted(unshared - index_names):
            raise InputError(
                f"{first_label} and {label} have different columns: {format_name_list(differing)} are in only one of "
                f"them. Set {setting} to the files of a single table."
            )
        decoded = [
            pa.schema([field.with_type(get_value_type(field.type)) for field in schema if field.name not in unshared])
            for schema in (merged, other)
        ]
        try:
            merged = pa.unify_schemas(decoded, promote_options="permissive")
        except pa.ArrowException as error:
            message = f"{first_label} and {label} have incompatible column types ({error}). Use the same type in both."
            raise InputError(message) from error
    return _mark_categorical(merged, first)


def _read_batches(
    reader: pq.ParquetFile, batch_size: int, row_group_indices: list[int], columns: list[str]
) -> Iterator[pa.RecordBatch]:
    """Dictionary columns are narrow, and a batch of them that spans two row groups would be returned in pieces."""
    dictionary_names = {field.name for field in reader.schema_arrow if pa.types.is_dictionary(field.type)}
    if not (columns and dictionary_names.issuperset(columns)):
        return reader.iter_batches(batch_size, row_group_indices, columns, use_threads=False)
    by_group = (reader.iter_batches(4 * batch_size, [index], columns, use_threads=False) for index in row_group_indices)
    return chain.from_iterable(by_group)


def _restore_categories(schema: pa.Schema, footer: pq.FileMetaData) -> pa.Schema:
    """Arrow reads a categorical column of numbers as plain numbers, although the footer records its type."""
    stored = (footer.metadata or {}).get(b"ARROW:schema")
    return _mark_categorical(schema, pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))) if stored else schema


def _mark_categorical(schema: pa.Schema, declared: pa.Schema) -> pa.Schema:
    """Give a dictionary type to the numeric columns of `schema` that have one in `declared`."""
    categorical = {field.name for field in declared if pa.types.is_dictionary(field.type)}
    fields = [
        field.with_type(pa.dictionary(pa.int32(), field.type))
        if field.name in categorical and is_number(field.type)
        else field
        for field in schema
    ]
    return pa.schema(fields, schema.metadata)


def _parse_partitions(files: Sequence[DataFile]) -> pa.Table:
    """Return one row per file, from the key=value directories that Hive, Spark and DuckDB write."""
    partitions = [dict(name.split("=", 1) for name in file.subdirectories if "=" in name) for file in files]
    columns = {}
    for key in dict.fromkeys(key for partition in partitions for key in partition):
        texts = [partition.get(key, "NULL") for partition in partitions]
        values = [None if text in ("NULL", "__HIVE_DEFAULT_PARTITION__") else unquote(text) for text in texts]
        is_integer = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", value) for value in values if value is not None)
        columns[unquote(key)] = pa.array(values, pa.string()).cast(pa.int64() if is_integer else pa.string())
    return pa.table(columns)


@contextmanager
def _open_parquet(file: DataFile) -> Iterator[pq.ParquetFile]:
    with (
        file.guard_read(pa.ArrowInvalid),
        pq.ParquetFile(file.path, metadata=_read_footer(file), filesystem=file.filesystem, pre_buffer=False) as reader,
    ):
        yield reader


@lru_cache(maxsize=2)
def _read_footer(file: DataFile) -> pq.FileMetaData:
    """A footer grows with columns × row groups, so a worker parses it once for all shards of the file."""
    return pq.read_metadata(file.path, filesystem=file.filesystem)
