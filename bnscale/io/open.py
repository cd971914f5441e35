"""Opening any supported input as a `Dataset`, according to the `data` settings."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from bnscale._utils.progress import log
from bnscale.config.data import DataSettings
from bnscale.exceptions import InputError, format_name_list, format_suggestion
from bnscale.io.dataset import Dataset
from bnscale.io.lists import read_names
from bnscale.io.missing import mask_missing_values
from bnscale.io.read_context import ReadContext
from bnscale.io.readers.dispatch import read_path
from bnscale.io.readers.in_memory import read_object
from bnscale.io.tables.column_roles import assign_column_roles
from bnscale.io.tables.orientation import orient_table
from bnscale.io.tables.sample_table import join_sample_table
from bnscale.parallel.executor import Executor


def open_dataset(
    settings: DataSettings,
    executor: Executor | None,
    table: Any = None,
    regulators: Sequence[str] | str | None = None,
    role_columns: Collection[str] = (),
    keep_empty_rows: bool = False,
) -> Dataset:
    """Open `settings.path`, or the in-memory `table` if there is no path, with samples in rows.

    The names in `regulators` help to distinguish genes from samples. `role_columns` are used as annotations, so no
    warning says that they are not variables.
    If `executor` is None, the shards are meant to be read in this process.
    `keep_empty_rows` keeps the rows of a text file or spreadsheet whose cells are all empty.
    """
    context = ReadContext(settings, executor, regulators, role_columns=role_columns, keep_empty_rows=keep_empty_rows)
    raw_table = read_path(settings.path, context) if settings.path else read_object(table, context)
    raw_table = raw_table._replace(dataset=mask_missing_values(raw_table.dataset, context))
    dataset = orient_table(raw_table, context)
    if not dataset.row_count:
        raise InputError("The data has no rows of samples. Check that the table is complete.")
    dataset = assign_column_roles(dataset, context)
    if settings.samples:
        dataset = join_sample_table(dataset, _read_sample_table(settings.samples, dataset.row_count, context), context)
    columns = [*dataset.annotations.names, *raw_table.dataset.schema.names]
    if unknown := [name for name in read_names(settings.annotations, columns) if name not in columns]:
        hint = format_suggestion(unknown[0], columns)
        raise InputError(f"data.annotations lists unknown columns: {format_name_list(unknown)}.{hint}")
    if annotation_names := [name for name in dataset.annotations.names if not name.startswith("__index_level_")]:
        log.info("annotations: %s", format_name_list(annotation_names, 12))
    dataset = replace(dataset, files=context.files, reader_choices=context.choices)
    if executor is None:
        return dataset
    # Send rows that were parsed in this process to the workers once, instead of with every task.
    shards = [
        executor.broadcast_value(shard) if getattr(shard, "holds_rows", False) else shard for shard in dataset.shards
    ]
    return replace(dataset, shards=shards)


def _read_sample_table(location: str, sample_count: int, data_context: ReadContext) -> pa.Table:
    settings = DataSettings(missing=data_context.settings.missing)
    context = ReadContext(settings, sample_count=sample_count, files=data_context.files)
    dataset, _, duplicates = read_path(location, context)
    if duplicates:
        raise InputError(f"{location} has more than one column named {format_name_list(duplicates)}. Rename them.")
    if not dataset.row_count:
        raise InputError(f"{location} (data.samples) has no rows under its header. Add one row per sample.")
    dataset = mask_missing_values(dataset, context)
    return context.fetch_columns(dataset, dataset.annotations.names + dataset.schema.names)
