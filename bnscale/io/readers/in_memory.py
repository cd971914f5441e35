"""Readers for Python objects: pandas and Dask DataFrames, Arrow and Polars tables, AnnData and MuData."""

import hashlib
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask import compute, delayed, is_dask_collection
from dask.base import tokenize
from scipy import sparse

from bnscale.exceptions import InputError
from bnscale.io.annotations import move_to_annotations
from bnscale.io.dataset import (
    Dataset,
    cast_batch,
    check_column_count,
    compute_shard_row_count,
    find_duplicates,
    split_range,
)
from bnscale.io.matrix_shards import BlockedMatrix, MatrixBlock, split_into_blocks
from bnscale.io.numeric import to_native_byte_order
from bnscale.io.read_context import RawTable, ReadContext
from bnscale.io.readers.dataframe import convert_frame_to_arrow
from bnscale.io.readers.h5ad import build_anndata_table, join_shared_obs, select_layer, select_modality
from bnscale.io.readers.parquet import get_index_columns, merge_schemas
from bnscale.io.table_shard import TableShard
from bnscale.io.tables.gene_names import make_names_unique


def read_object(data: Any, context: ReadContext) -> RawTable:
    """Read the in-memory table `data` with the reader for its type."""
    if hasattr(data, "var_names") and hasattr(data, "mod"):
        adata = data.mod[select_modality(data.mod, "the MuData")]
        return _read_anndata(adata, join_shared_obs(adata.obs, data.obs), context)
    if hasattr(data, "var_names"):
        return _read_anndata(data, data.obs, context)
    if context.settings.layer is not None:
        raise InputError(f"data.layer applies to an AnnData, not to a {type(data).__name__}. Remove the setting.")
    if isinstance(data, pd.DataFrame):
        return _read_arrow(
            _convert_frame(data, context.settings.missing_codes).table, find_duplicates(list(map(str, data.columns)))
        )
    if hasattr(data, "to_delayed") and hasattr(data, "columns"):
        return _read_dask(data, context)
    if hasattr(data, "__arrow_c_stream__") and not isinstance(data, pd.Series | pa.ChunkedArray):
        table = data if isinstance(data, pa.Table) else pa.table(data)
        if duplicates := find_duplicates(table.column_names):
            table = table.rename_columns(make_names_unique(table.column_names))
        return _read_arrow(table, duplicates)
    supported = "a path, a pandas, Polars or Dask DataFrame, an Arrow table, an AnnData or a MuData"
    raise InputError(f"Cannot learn from a {type(data).__name__}. Pass {supported}.")


def _read_arrow(table: pa.Table, duplicate_headings: Sequence[str]) -> RawTable:
    shard_rows = split_range(table.num_rows, compute_shard_row_count(table.num_columns))
    shards = [TableShard(table[rows]) for rows in shard_rows]
    fingerprint = tokenize(table.column_names, [_summarize_shard(shard)[2] for shard in shards])
    dataset = Dataset(table.schema.remove_metadata(), shards, [shard.table.num_rows for shard in shards], fingerprint)
    return RawTable(move_to_annotations(dataset, get_index_columns(table.schema)), "usually", duplicate_headings)


def _read_dask(frame: Any, context: ReadContext) -> RawTable:
    executor = context.executor
    assert executor is not None
    convert = delayed(partial(_convert_frame, missing_codes=context.settings.missing_codes))
    shards = executor.compute([convert(partition) for partition in frame.to_delayed()])
    summaries = executor.gather([executor.submit(_summarize_shard, shard) for shard in shards])
    row_counts, schemas, digests = zip(*summaries, strict=True)
    nonempty_schemas = {f"partition {index}": schema for index, schema in enumerate(schemas) if row_counts[index]}
    schema = merge_schemas(nonempty_schemas) if nonempty_schemas else schemas[0]
    shards = [executor.submit(_cast_shard, shard, schema) for shard in compress(shards, row_counts)]
    dataset = Dataset(schema.remove_metadata(), shards, list(filter(None, row_counts)), tokenize(schema.names, digests))
    dataset = move_to_annotations(dataset, get_index_columns(schemas[0]))
    return RawTable(dataset, "usually", find_duplicates(list(map(str, frame.columns))))


def _read_anndata(adata: Any, obs: pd.DataFrame, context: ReadContext) -> RawTable:
    matrices = {"X": adata.X, "raw": None if adata.raw is None else adata.raw.X, **adata.layers}
    layers = {name: matrix for name, matrix in matrices.items() if name and matrix is not None}
    layer = select_layer(layers, context, "the AnnData")
    container = adata.raw if layer == "raw" and layer not in adata.layers else adata
    values = layers[layer]
    blocks = [values[rows] for rows in split_into_blocks(*values.shape)]
    blocks = list(compute(*blocks)) if is_dask_collection(values) else blocks
    blocks = [
        sparse.csr_array(block) if sparse.issparse(block) else to_native_byte_order(np.asarray(block))
        for block in blocks
    ]
    matrix = BlockedMatrix(values.shape, values.dtype, [partial(MatrixBlock, block) for block in blocks])
    arrays = [(block.data, block.indices, block.indptr) if sparse.issparse(block) else block for block in blocks]
    obs, var = (frame if isinstance(frame, pd.DataFrame) else frame.to_memory() for frame in (obs, container.var))
    return build_anndata_table(matrix, obs, var, tokenize(arrays), context)


def _convert_frame(frame: pd.DataFrame, missing_codes: Sequence[str]) -> TableShard:
    """Convert `frame`, including its index unless that is an unnamed integer index."""
    check_column_count(frame.shape[1])
    has_default_index = frame.index.names == [None] and pd.api.types.is_integer_dtype(frame.index)
    return TableShard(convert_frame_to_arrow(frame, preserve_index=not has_default_index, missing_codes=missing_codes))


def _cast_shard(shard: TableShard, schema: pa.Schema) -> TableShard:
    types = dict(zip(schema.names, schema.types, strict=True))
    batches = shard.table.select(schema.names).to_batches()
    return TableShard(pa.Table.from_batches([cast_batch(batch, types) for batch in batches]))


def _summarize_shard(shard: TableShard) -> tuple[int, pa.Schema, str]:
    """Return the row count, the schema and a hash of the contents."""
    digest = hashlib.sha256()
    for batch in shard.iter_batches(shard.table.column_names):
        digest.update(batch.serialize())
        for column in batch.columns:
            if pa.types.is_dictionary(column.type):
                digest.update(repr(column.dictionary.to_pylist()).encode())
    return shard.table.num_rows, shard.table.schema, digest.hexdigest()
