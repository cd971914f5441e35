"""A shard backed by an in-memory Arrow table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from bnscale.io.dataset import compute_batch_row_count, split_range


@dataclass(frozen=True)
class TableShard:
    """The rows of `table` as a `Shard`."""

    table: pa.Table
    holds_rows = True

    def iter_batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        # Use fixed-size batches, so that the table's chunking does not affect how sums are rounded.
        table = self.table.select(columns)
        for rows in split_range(table.num_rows, compute_batch_row_count(len(columns))):
            yield from table[rows].combine_chunks().to_batches()

    def __reduce__(self) -> tuple[Any, ...]:
        """Serialize with Arrow IPC, because pickling a slice would include the entire parent table."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.table.schema) as writer:
            writer.write_table(self.table)
        return _deserialize_shard, (sink.getvalue(),)


def _deserialize_shard(buffer: pa.Buffer) -> TableShard:
    return TableShard(pa.ipc.open_stream(buffer).read_all())
