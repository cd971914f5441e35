"""Conversion between Arrow columns and a network's encoded rows, and writing the result as Parquet."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bnscale._utils.arrays import BoolArray, FloatArray, UInt8Array
from bnscale.exceptions import InputError
from bnscale.io.atomic import PathLike, write_atomically
from bnscale.models.cpd import DiscreteCPD, Value
from bnscale.models.network import UNOBSERVED, Network
from bnscale.models.rows import EncodedRows
from bnscale.models.units import UnitTransform

if TYPE_CHECKING:  # simulation needs neither
    import pandas as pd

    from bnscale.io.dataset import Shard

TABLES_PER_PART = 8


def to_arrow(frame: "pd.DataFrame", missing_codes: Sequence[str] = ()) -> pa.Table:
    """Convert `frame`, without copying where Arrow allows. NaN is preserved, and counts as missing.

    Among values of another type, strings must mean missing, by default or as one of `missing_codes`.
    """
    from bnscale.io.readers.dataframe import convert_frame_to_arrow

    columns = []
    for name, column in frame.items():
        try:
            if column.dtype.name == "category" and not column.hasnans:
                categories = pa.array(column.cat.categories)
                columns.append(pa.DictionaryArray.from_arrays(column.array.codes, categories, safe=False))
            else:
                columns.append(pa.array(column, from_pandas=column.dtype not in (np.float32, np.float64)))
        except pa.ArrowException:
            columns.append(convert_frame_to_arrow(column.to_frame(name), False, missing_codes=missing_codes)[0])
    return pa.table(columns, names=list(map(str, frame.columns)))


def estimate_column_scales(
    shard: "Shard", names: Sequence[str], transforms: Mapping[str, UnitTransform]
) -> dict[str, tuple[float, float]]:
    """Return the mean and variance, after `transforms`, of up to 1,000 values of each of `names` that has any."""
    scales: dict[str, tuple[float, float]] = {}
    for batch in shard.iter_batches(names):
        for name in set(names) - scales.keys():
            values = _to_floats(name, batch[name])
            values = transforms[name].to_model_units(values, name) if name in transforms else values
            if len(values := values[~np.isnan(values)][:1000]):
                scales[name] = float(values.mean()), float(values.var())
        if len(scales) == len(names):
            break
    return scales


def encode_rows(network: Network, batch: pa.RecordBatch, names: Collection[str], strict: bool = True) -> EncodedRows:
    """Encode the columns `names` of `batch`. Other variables are unobserved, as is an unknown state unless `strict`."""
    codes = np.empty((len(network.discrete), batch.num_rows), np.uint8)
    values = np.empty((len(network.continuous), batch.num_rows))
    for name in network.nodes.keys() - names:
        array, missing = (codes, UNOBSERVED) if name in network.discrete else (values, np.nan)
        array[network.index[name]] = missing
    for name in names:
        if name in network.discrete:
            codes[network.index[name]] = _encode_states(network.discrete[name], batch[name], strict)
        else:
            values[network.index[name]] = network.to_model_units(name, _to_floats(name, batch[name]))
    return EncodedRows(codes, values)


def count_masked_values(network: Network, batch: pa.RecordBatch, names: Iterable[str]) -> Counter[str]:
    """Return how many values in each of the columns `names` of `batch` the transforms of `network` make missing."""
    columns = {name: _to_floats(name, batch[name]) for name in names if name in network.transforms}
    is_masked = (np.isnan(network.to_model_units(name, column)) > np.isnan(column) for name, column in columns.items())
    return Counter({name: int(mask.sum()) for name, mask in zip(columns, is_masked, strict=True)})


def decode_rows(network: Network, rows: EncodedRows) -> pa.Table:
    columns = {name: decode_states(node, rows.codes[network.index[name]]) for name, node in network.discrete.items()}
    columns |= {name: network.to_table_units(name, rows.get_column(network, name)) for name in network.continuous}
    return pa.table({name: columns[name] for name in network.measured})


def decode_states(node: DiscreteCPD, codes: UInt8Array, is_null: BoolArray | None = None) -> pa.Array:
    indices = codes.view(np.int8) if len(node.states) <= 127 else codes.astype(np.int16)
    return pa.DictionaryArray.from_arrays(indices, pa.array(node.states), mask=is_null, safe=False)


def write_tables(tables: Iterable[pa.Table], path: PathLike, overwrite: bool) -> None:
    """Write `tables` atomically to a Parquet file, or to a directory of parts if `path` does not end in .parquet."""
    is_directory, tables = Path(path).suffix.lower() != ".parquet", iter(tables)
    with write_atomically(path, overwrite) as temporary_path:
        if is_directory:
            temporary_path.mkdir()
        for part_index, first in enumerate(tables):
            part_path = temporary_path / f"part-{part_index:05}.parquet" if is_directory else temporary_path
            # Dictionary-encoding floats takes longer than writing them.
            dictionary_columns = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
            with pq.ParquetWriter(part_path, first.schema, use_dictionary=dictionary_columns) as writer:
                for table in chain([first], islice(tables, TABLES_PER_PART - 1 if is_directory else None)):
                    writer.write_table(table)


def _encode_states(node: DiscreteCPD, column: pa.Array, strict: bool) -> UInt8Array:
    if node.cuts is not None and (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        values = _to_floats(node.name, column)
        return np.where(np.isnan(values), UNOBSERVED, node.cuts.searchsorted(values)).astype(np.uint8)
    encoded = column if pa.types.is_dictionary(column.type) else pc.dictionary_encode(column)
    codes = [node.find(value) if _is_present(value) else UNOBSERVED for value in encoded.dictionary.to_pylist()]
    if strict and None in codes:
        # A dictionary may contain values that no row uses.
        for value in filter(_is_present, pc.unique(column).to_pylist()):
            node.code(value)
    if codes == list(range(len(codes))) and not encoded.null_count:
        return encoded.indices.to_numpy()
    return pa.array(codes, pa.uint8()).take(encoded.indices).fill_null(UNOBSERVED).to_numpy()


def _to_floats(name: str, column: pa.Array) -> FloatArray:
    try:
        values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException as error:
        raise InputError(f"{name!r} is continuous, so its column must be numeric ({error}).") from error
    if np.isinf(values).any():
        raise InputError(f"Infinite values in column {name!r}. Replace them with finite or missing values.")
    return values


def _is_present(value: Value | None) -> bool:
    return value is not None and value == value
