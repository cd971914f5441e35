"""Streams batches of regulator activities to a Parquet file or to an AnnData's `obsm`."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa

from bnscale.exceptions import InputError, format_install_hint, format_name_list
from bnscale.io.atomic import PathLike, write_atomically
from bnscale.models.encoding import write_tables
from bnscale.results.export.tabular import get_suffix

ACTIVITY_SUFFIXES = (".parquet", ".h5ad")
OBSM_KEY = "bnscale_activity"
_CHUNK_ROW_COUNT = 4096


def write_activity(batches: Iterable[pd.DataFrame], path: PathLike, data_path: str | None, overwrite: bool) -> None:
    """Write `batches` to `path`, replacing a file only with `overwrite`.

    An .h5ad output is a copy of the file `data_path` if that is a local h5ad file in the current layout. Otherwise it
    has only the samples' names and their activities.
    """
    if get_suffix(path) == ".parquet":
        tables = (pa.Table.from_pandas(batch, preserve_index=not _has_row_numbers(batch)) for batch in batches)
        write_tables(tables, path, overwrite)
        return
    try:
        import anndata
    except ImportError as error:
        raise InputError(f"Writing h5ad files requires anndata. {format_install_hint('anndata')}") from error
    with write_atomically(path, overwrite) as temporary_path:
        if is_copy := data_path is not None and _is_current_h5ad(Path(data_path)):
            shutil.copyfile(str(data_path), temporary_path)
        else:
            anndata.AnnData().write_h5ad(temporary_path)
        with h5py.File(temporary_path, "r+") as file:
            if "obsm" not in file:
                anndata.io.write_elem(file, "obsm", {})
            file["obsm"].pop(OBSM_KEY, None)
            _write_frame(file["obsm"].create_group(OBSM_KEY), batches, file["obs"], is_copy)


def _has_row_numbers(batch: pd.DataFrame) -> bool:
    return isinstance(batch.index, pd.RangeIndex)


def _is_current_h5ad(path: Path) -> bool:
    if get_suffix(path) != ".h5ad" or not path.is_file():
        return False
    with h5py.File(path) as file:
        return "_index" in file["obs"].attrs


def _write_frame(group: h5py.Group, batches: Iterable[pd.DataFrame], obs: h5py.Group, has_names: bool) -> None:
    """Write `group` in AnnData's dataframe encoding, with the index of `obs`, which is filled unless it `has_names`."""
    index_key = obs.attrs["_index"]
    if not has_names:
        del obs[index_key]
    for batch in batches:
        if "column-order" not in group.attrs:
            if invalid := format_name_list([name for name in batch if "/" in name or name in (".", index_key)]):
                raise InputError(f"An h5ad file cannot have the column names {invalid}. Write .parquet instead.")
            group.attrs.create("column-order", list(batch), dtype=h5py.string_dtype())
        for name, values in batch.items():
            _append_values(group, name, values.to_numpy(), "array")
        if not has_names:
            _append_values(obs, index_key, batch.index.astype(str).to_numpy(object), "string-array")
    group.copy(obs[index_key], index_key)
    group.attrs.update({"encoding-type": "dataframe", "encoding-version": "0.2.0", "_index": index_key})


def _append_values(group: h5py.Group, name: str, values: np.ndarray, encoding: str) -> None:
    if name not in group:
        dtype = h5py.string_dtype() if encoding == "string-array" else values.dtype
        dataset = group.create_dataset(name, (0,), dtype, maxshape=(None,), chunks=(_CHUNK_ROW_COUNT,))
        dataset.attrs.update({"encoding-type": encoding, "encoding-version": "0.2.0"})
    dataset = group[name]
    dataset.resize((len(dataset) + len(values),))
    dataset[len(dataset) - len(values) :] = values
