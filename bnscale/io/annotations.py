"""Annotations: columns that describe the samples and are not variables."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from scipy import sparse

from bnscale.exceptions import InputError
from bnscale.io.dataset import Dataset, Shard, cast_batch, compute_batch_row_count, get_value_type, is_text
from bnscale.io.files import extend_fingerprint
from bnscale.io.numeric import iter_matrices, iter_stored_matrices, to_matrix
from bnscale.parallel.executor import Executor, Future


@dataclass(frozen=True)
class AnnotatedShard:
    """A shard extended with in-memory annotation columns."""

    inner: Shard
    annotations: pa.RecordBatch

    @property
    def holds_rows(self) -> bool:
        return getattr(self.inner, "holds_rows", False)

    def iter_batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        annotation_names = set(self.annotations.schema.names).intersection(columns)
        if not annotation_names:
            yield from self.inner.iter_batches(columns)
        elif len(annotation_names) == len(columns):
            yield from pa.table(self.annotations.select(columns)).to_batches(compute_batch_row_count(len(columns)))
        else:
            offset = 0
            for batch in self.inner.iter_batches([name for name in columns if name not in annotation_names]):
                annotations = self.annotations.slice(offset, batch.num_rows)
                names = batch.schema.names + annotations.schema.names
                yield pa.record_batch(batch.columns + annotations.columns, names=names).select(columns)
                offset += batch.num_rows

    def iter_matrices(self, columns: Sequence[str]) -> Iterator[np.ndarray]:
        if set(self.annotations.schema.names).isdisjoint(columns):
            return iter_matrices(self.inner, columns)
        return map(to_matrix, self.iter_batches(columns))

    def iter_stored_matrices(self, columns: Sequence[str]) -> Iterator[np.ndarray | sparse.csr_array]:
        if set(self.annotations.schema.names).isdisjoint(columns):
            return iter_stored_matrices(self.inner, columns)
        return self.iter_matrices(columns)


def add_annotations(dataset: Dataset, table: pa.Table, executor: Executor | None = None) -> Dataset:
    """Add the columns of `table` to `dataset` by row position, replacing annotations of the same name."""
    if table.num_rows != dataset.row_count:
        counts = f"{dataset.row_count:,} samples but {table.num_rows:,} sample names"
        raise InputError(f"The matrix has {counts}. Export it again.")
    variables = set(dataset.schema.names)
    table = table.rename_columns([f"{name} (annotation)" if name in variables else name for name in table.column_names])
    # Decode dictionaries, which may list levels that no row uses. Numbers are encoded again, to remain categorical.
    categorical_types = {
        field.name: pa.dictionary(pa.int32(), field.type.value_type)
        for field in table.schema
        if pa.types.is_dictionary(field.type) and not is_text(field.type)
    }
    table = table.cast(pa.schema([field.with_type(get_value_type(field.type)) for field in table.schema]))
    shards: list[Shard | Future] = []
    digests = []
    for shard, offset, row_count in zip(dataset.shards, dataset.shard_offsets, dataset.shard_row_counts, strict=True):
        # Copy the rows, because pickling a slice would send the entire table to the worker.
        annotations = table.take(np.arange(offset, offset + row_count)).combine_chunks().to_batches()[0]
        digests.append(hashlib.sha256(annotations.serialize()).hexdigest())
        annotations = cast_batch(annotations, categorical_types)
        if isinstance(shard, Future):
            assert executor is not None
            shards.append(executor.submit(AnnotatedShard, shard, annotations))
        else:
            shards.append(AnnotatedShard(shard, annotations))
    retained = [field for field in dataset.annotations if field.name not in table.column_names]
    added = [field.with_type(categorical_types.get(field.name, field.type)) for field in table.schema]
    fingerprint = extend_fingerprint(dataset.fingerprint, table.column_names, digests)
    return replace(dataset, shards=shards, annotations=pa.schema([*retained, *added]), fingerprint=fingerprint)


def move_to_annotations(dataset: Dataset, names: Collection[str]) -> Dataset:
    """Return `dataset` with the variables `names` reclassified as annotations."""
    if not (moved := set(names)):
        return dataset
    schema = pa.schema([field for field in dataset.schema if field.name not in moved])
    annotations = pa.schema([*dataset.annotations, *(field for field in dataset.schema if field.name in moved)])
    return replace(dataset, schema=schema, annotations=annotations)
