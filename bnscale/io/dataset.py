"""A table as a list of shards, each of which a worker can read independently."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from typing import Any, Protocol

import pyarrow as pa

from bnscale.exceptions import InputError, format_name_list
from bnscale.io.files import DataFile
from bnscale.parallel.executor import Future

CELLS_PER_SHARD = 1 << 24
CELLS_PER_BATCH = 1 << 22
MAX_COLUMNS = 1_000_000
NO_COLUMNS = pa.schema([])


class Shard(Protocol):
    def iter_batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield the `columns` of the shard's rows in order, in batches of bounded size."""


@dataclass(frozen=True)
class Dataset:
    """A table with samples in rows. Every shard provides each column of `schema` and `annotations` by name."""

    schema: pa.Schema  # the variables
    shards: Sequence[Shard | Future]
    shard_row_counts: Sequence[int]
    fingerprint: str
    annotations: pa.Schema = NO_COLUMNS  # the columns that describe the samples
    files: Sequence[DataFile] = ()  # the files that `open_dataset` read
    reader_choices: dict[str, Any] = field(default_factory=dict)  # which part of the input was read, for run.json

    @property
    def row_count(self) -> int:
        return sum(self.shard_row_counts)

    @property
    def shard_offsets(self) -> list[int]:
        """The index of each shard's first row in the table."""
        return [0, *accumulate(self.shard_row_counts)][:-1]

    def check_unchanged(self) -> None:
        """Raise `InputError` if one of `files` has changed since it was opened."""
        for file in self.files:
            file.check_unchanged()

    def group_shards(self, rows_per_group: int) -> list[slice]:
        """Partition the shards into consecutive groups of about `rows_per_group` rows."""
        offsets = self.shard_offsets
        groups = groupby(range(len(offsets)), lambda index: offsets[index] // rows_per_group)
        starts = [next(indices) for _, indices in groups]
        return list(map(slice, starts, [*starts[1:], len(offsets)]))


def find_duplicates(names: Sequence[str]) -> list[str]:
    """Return each of `names` that occurs more than once."""
    return [name for name, count in Counter(names).items() if count > 1]


def check_unique_names(names: Sequence[str]) -> None:
    """Raise `InputError` if the column `names` contain a duplicate."""
    if duplicates := find_duplicates(names):
        raise InputError(
            f"The data has more than one column named {format_name_list(duplicates)}. Rename or remove them."
        )


def check_column_count(column_count: int) -> None:
    """Raise `InputError` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"The data has {column_count:,} columns or genes; the limit is {MAX_COLUMNS:,}. "
            "Check data.orientation, or save the required columns to a smaller file."
        )


def compute_shard_row_count(column_count: int) -> int:
    """Return the number of rows per shard for a table with `column_count` columns."""
    # With four rows per column, a shard's Gram matrix is much smaller than the shard. The cap keeps the widest
    # tables from becoming a single task.
    column_count = max(column_count, 1)
    return max(CELLS_PER_SHARD // column_count, min(4 * column_count, 8192))


def compute_batch_row_count(column_count: int) -> int:
    """Return the number of rows per batch when reading `column_count` columns."""
    # BLAS is efficient from about 1,000 rows per call, which takes too much memory only for the widest tables.
    column_count = max(column_count, 1)
    return max(CELLS_PER_BATCH // column_count, min(1024, 8 * CELLS_PER_BATCH // column_count))


def split_range(count: int, size: int) -> list[slice]:
    """Split `range(count)` into consecutive slices of at most `size` indices."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def is_number(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a floating-point, integer or decimal type."""
    return pa.types.is_floating(data_type) or pa.types.is_integer(data_type) or pa.types.is_decimal(data_type)


def is_text(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a string type, dictionary-encoded or not."""
    data_type = get_value_type(data_type)
    return pa.types.is_string(data_type) or pa.types.is_large_string(data_type) or pa.types.is_string_view(data_type)


def is_variable_type(data_type: pa.DataType) -> bool:
    """Return whether a variable can have values of `data_type`."""
    return is_number(data_type) or is_text(data_type) or pa.types.is_boolean(data_type) or pa.types.is_null(data_type)


def cast_column(column: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Cast `column` to `data_type`. Unlike Arrow's cast, this converts any values to and from a dictionary type."""
    if column.type == data_type:
        return column
    values = get_value_type(data_type)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary.cast(values, safe=False).take(column.indices)
    column = column.cast(values, safe=False)
    return column.dictionary_encode().cast(data_type) if pa.types.is_dictionary(data_type) else column


def cast_batch(batch: pa.RecordBatch, types: Mapping[str, pa.DataType]) -> pa.RecordBatch:
    """Cast the columns of `batch` that `types` names."""
    if not types:
        return batch
    names = batch.schema.names
    columns = zip(names, batch.columns, strict=True)
    return pa.record_batch([cast_column(column, types.get(name, column.type)) for name, column in columns], names=names)


def get_value_type(data_type: pa.DataType) -> pa.DataType:
    """Return the type of the values if `data_type` is a dictionary type, and `data_type` itself otherwise."""
    return data_type.value_type if pa.types.is_dictionary(data_type) else data_type
