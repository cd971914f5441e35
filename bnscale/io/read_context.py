"""The argument and the result that all readers share."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from bnscale.config.data import DataSettings
from bnscale.io.dataset import Dataset, Shard
from bnscale.io.files import DataFile
from bnscale.io.lists import read_names, read_possible_names
from bnscale.parallel.executor import Executor, Future

INSPECTED_ROW_COUNT = 4096  # how many leading rows the heuristics that classify columns read


@dataclass(frozen=True)
class ReadContext:
    settings: DataSettings
    executor: Executor | None = None
    regulators: Sequence[str] | str | None = None
    sample_count: int | None = None  # set only while reading data.samples: the row count of the main table
    role_columns: Collection[str] = ()  # the columns that the `annotations` settings name
    keep_empty_rows: bool = False  # for a caller whose output has one row for each input row
    files: list[DataFile] = field(default_factory=list)  # `read_path` appends the files that it reads
    choices: dict[str, Any] = field(default_factory=dict)  # the readers add entries of `Dataset.reader_choices`

    @property
    def path_setting(self) -> str:
        """The setting that locates the table being read."""
        return "data.path" if self.sample_count is None else "data.samples"

    @cached_property
    def expected_names(self) -> frozenset[str]:
        """The names that the user expects among the variables: the regulators and `declared_variables`."""
        return frozenset(read_possible_names(self.regulators or [])) | self.declared_variables

    @cached_property
    def declared_variables(self) -> frozenset[str]:
        """The columns named in data.variables or data.types."""
        types = self.settings.types
        return frozenset(read_names(self.settings.variables or [], ())).union(types if isinstance(types, dict) else ())

    def fetch_columns(self, dataset: Dataset, columns: Sequence[str], max_rows: int | None = None) -> pa.Table:
        """Read a few `columns` into this process: all rows, or the first `max_rows`."""
        row_count = min(max_rows or dataset.row_count, dataset.row_count)
        tables = [
            self.apply_to_shard(_read_first_rows, shard, tuple(columns), row_count - offset)
            for shard, offset in zip(dataset.shards, dataset.shard_offsets, strict=True)
            if offset < row_count
        ]
        return pa.concat_tables(tables, promote_options="permissive")

    def apply_to_shard(self, function: Callable[..., Any], shard: Shard | Future, *arguments: Any) -> Any:
        """Return `function(shard, *arguments)`, computed on a worker if `shard` is a future."""
        if self.executor and isinstance(shard, Future):
            return self.executor.call(function, shard, *arguments)
        return function(shard, *arguments)


class RawTable(NamedTuple):
    """A table in its stored orientation, which may have genes in rows."""

    dataset: Dataset
    samples_in_rows: Literal["always", "usually", "unknown"]  # the convention of the format
    duplicate_headings: Sequence[str] = ()  # made unique in `dataset` by a numeric suffix


def _read_first_rows(shard: Shard, columns: Sequence[str], row_count: int) -> pa.Table:
    batches = []
    for batch in shard.iter_batches(columns):
        batches.append(batch.slice(0, row_count))
        row_count -= batch.num_rows
        if row_count <= 0:
            break
    return pa.Table.from_batches(batches)
