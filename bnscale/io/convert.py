"""`bnscale convert`: write any supported input as Parquet that is fast to learn from."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bnscale._utils.progress import StageProgress, StageTimer
from bnscale.config.loader import Config
from bnscale.exceptions import InputError
from bnscale.io.atomic import check_no_overlap, check_output, write_atomically
from bnscale.io.dataset import Dataset, Shard, compute_shard_row_count, is_number, is_text
from bnscale.io.levels import MAX_LEVELS
from bnscale.io.missing import warn_of_suspect_levels
from bnscale.io.open import open_dataset
from bnscale.io.readers.parquet import CONVERTED_METADATA_KEY
from bnscale.io.variables import select_variables

MAX_ROW_GROUP_BYTES = 1 << 28
MAX_CHUNKS_PER_FILE = 1 << 17  # columns × row groups; each column chunk has an entry in the footer


def convert_data(config: Config, output_path: str, overwrite: bool = False) -> str:
    """Write the dataset that a job with `config` would read to `output_path`, and return a one-line summary.

    An existing output is replaced only if `overwrite` is true.
    """
    check_no_overlap(output_path, str(config.data.path))
    check_output(output_path, overwrite)
    dataset = open_dataset(config.data, None, None, config.knowledge.regulators)
    names = select_variables(config.data, dataset)
    if not names:
        raise InputError("The data has no variables: every column is a sample identifier or an annotation.")
    with write_atomically(output_path, overwrite) as temporary_path, StageTimer().measure_stage("convert") as progress:
        _write_parquet(dataset, names, temporary_path, progress)
    counts = f"{dataset.row_count:,} samples, {len(names):,} variables, {len(dataset.annotations):,} annotations"
    return f"{output_path}: {counts}"


def _write_parquet(dataset: Dataset, names: Sequence[str], path: Path, progress: StageProgress) -> None:
    """Write the variables `names` to one file, or to a directory of files if one footer would be too large."""
    schema = _build_output_schema(pa.schema([dataset.schema.field(name) for name in names]), dataset.annotations)
    row_bytes = sum(data_type.byte_width if is_number(data_type) else 16 for data_type in schema.types)
    rows_per_group = max(min(compute_shard_row_count(len(schema)), MAX_ROW_GROUP_BYTES // row_bytes, 1 << 20), 1)
    groups_per_file = max(MAX_CHUNKS_PER_FILE // len(schema), 1)
    row_groups = _iter_row_groups(dataset, schema, rows_per_group, progress)
    levels: dict[str, set[str | None]] = {field.name: set() for field in schema if is_text(field.type)}
    # Dictionary encoding helps with levels and counts, but only slows down floating-point columns.
    dictionary_columns = [field.name for field in schema if is_text(field.type) or pa.types.is_integer(field.type)]
    options = {"compression": "zstd", "use_dictionary": dictionary_columns, "write_statistics": False}
    file_count = -(-dataset.row_count // (rows_per_group * groups_per_file))
    if file_count > 1:
        path.mkdir()
    for index in range(file_count):
        file_path = path / f"part-{index:05}.parquet" if file_count > 1 else path
        with pq.ParquetWriter(file_path, schema, **options) as writer:
            for row_group in islice(row_groups, groups_per_file):
                writer.write_table(row_group, row_group_size=rows_per_group)
                _add_levels(levels, row_group)
                del row_group  # release its memory before the next one is built
    # A column without repeats holds identifiers, among which NA is a name.
    warn_of_suspect_levels(
        {name: sorted(filter(None, values)) for name, values in levels.items() if len(values) < dataset.row_count}
    )


def _add_levels(levels: dict[str, set[str | None]], table: pa.Table) -> None:
    """Add the values in `table` to the `levels` of each column, and drop the columns that exceed MAX_LEVELS."""
    for name in list(levels):
        levels[name].update(pc.unique(table[name].cast(pa.string()))[: MAX_LEVELS + 1].to_pylist())
        if len(levels[name]) > MAX_LEVELS:
            del levels[name]


def _build_output_schema(variables: pa.Schema, annotations: pa.Schema) -> pa.Schema:
    """Store `annotations` as the pandas index, so that pandas shows a matrix and bnscale recognizes them."""
    metadata = {CONVERTED_METADATA_KEY: b"1"}
    if len(annotations):
        index = annotations.empty_table().to_pandas().set_index(annotations.names)
        metadata |= pa.Schema.from_pandas(index, preserve_index=True).metadata
    return pa.schema([*annotations, *variables], metadata)


def _iter_row_groups(dataset: Dataset, schema: pa.Schema, size: int, progress: StageProgress) -> Iterator[pa.Table]:
    """Yield tables of `size` rows; the last one may be shorter."""
    names = schema.names
    pending: list[pa.RecordBatch] = []
    rows_read = 0
    for batch in chain.from_iterable(cast(Shard, shard).iter_batches(names) for shard in dataset.shards):
        if not batch.schema.equals(schema):
            batch = batch.cast(schema)
        while batch.num_rows:
            capacity = size - rows_read % size
            pending.append(batch.slice(0, capacity))
            rows_read += pending[-1].num_rows
            batch = batch.slice(min(capacity, batch.num_rows))
            if rows_read % size == 0 or rows_read == dataset.row_count:
                yield pa.Table.from_batches(pending, schema)
                pending.clear()
                progress.update(rows_read / dataset.row_count)
