"""Reader of AnnData and MuData in HDF5 or Zarr, including the steps that it shares with in-memory objects."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from bnscale._utils.progress import log
from bnscale.exceptions import InputError, format_install_hint, format_name_list
from bnscale.io.annotations import add_annotations
from bnscale.io.files import DataFile, compute_fingerprint, extend_fingerprint
from bnscale.io.matrix_shards import BlockedMatrix
from bnscale.io.read_context import RawTable, ReadContext
from bnscale.io.readers.dataframe import convert_frame_to_arrow
from bnscale.io.readers.hdf5_matrices import open_dense_matrix, open_sparse_matrix, read_strings
from bnscale.io.tables.gene_names import choose_gene_names

_RNA_MODALITIES = ("rna", "gex", "scrna", "gene expression", "gene_expression")
_INSPECTED_VALUES = 1 << 16


def read_h5ad(file: DataFile, root: h5py.Group, all_files: Sequence[DataFile], context: ReadContext) -> RawTable:
    """Read the open `root` of `file`. `all_files` is that file alone, or every file of a Zarr store."""
    obs = _read_frame(root, "obs")
    if "mod" in root:
        root = root["mod"][select_modality(list(root["mod"]), str(file))]
        obs = join_shared_obs(_read_frame(root, "obs"), obs)
    keys = {"X": "X", "raw": "raw.X" if "raw.X" in root else "raw/X"}
    keys |= {layer: f"layers/{layer}" for layer in root.get("layers", ())}
    key = keys[select_layer({layer: root[key] for layer, key in keys.items() if key in root}, context, str(file))]
    node = root[key]
    if hasattr(node, "dtype"):
        matrix = open_dense_matrix(file, node)
    else:
        row_count, column_count = map(int, node.attrs.get("shape", node.attrs.get("h5sparse_shape")))
        encoding = node.attrs.get("encoding-type", node.attrs.get("h5sparse_format"))
        matrix = open_sparse_matrix(file, node, (row_count, column_count), is_csr="csr" in str(encoding))
    var = _read_frame(root, key.removesuffix("X") + "var" if key.startswith("raw") else "var")
    return build_anndata_table(matrix, obs, var, compute_fingerprint(all_files), context)


def select_modality(modalities: Collection[str], label: str) -> str:
    """Return the RNA modality, or the only one, of the MuData that messages call `label`."""
    selected = [name for name in modalities if name.casefold() in _RNA_MODALITIES] or list(modalities)
    if len(selected) != 1:
        raise InputError(
            f"{label} has the modalities {format_name_list(modalities, 20)}, and not exactly one called 'rna'. "
            "Use the AnnData of one modality instead."
        )
    log.info("reading the modality %r of %s", selected[0], label)
    return selected[0]


def join_shared_obs(obs: pd.DataFrame, shared_obs: pd.DataFrame) -> pd.DataFrame:
    """Add a MuData's `shared_obs` to the `obs` of one modality, which may have fewer cells."""
    if not shared_obs.index.equals(obs.index):
        shared_obs = shared_obs[~shared_obs.index.duplicated(keep=False)].reindex(obs.index)
    shared_obs = shared_obs.rename(columns={name: f"{name} (MuData)" for name in obs})
    return pd.concat([obs, shared_obs], axis="columns")


def select_layer(layers: Mapping[str, Any], context: ReadContext, label: str) -> str:
    """Return the name of the matrix in `layers` that data.layer selects. Messages refer to the input as `label`."""
    layer = context.settings.layer or "X"
    if layer not in layers:
        raise InputError(f"No matrix {layer!r} in {label}. Set data.layer to one of {format_name_list(layers, 20)}.")
    alternatives = [name for name in layers if name != layer]
    context.choices.update(layer=layer, other_layers=alternatives)
    if alternatives:
        log.info("reading matrix %r; alternatives for data.layer: %s", layer, format_name_list(alternatives, 20))
        if context.settings.layer is None and (_read_first_values(layers[layer]) < 0).any():
            _warn_of_scaled_values({name: layers[name] for name in alternatives}, context, label)
    return layer


def _warn_of_scaled_values(alternatives: Mapping[str, Any], context: ReadContext, label: str) -> None:
    samples = {name: _read_first_values(matrix) for name, matrix in alternatives.items()}
    unscaled = [name for name, values in samples.items() if (values > 0).any() and not (values < 0).any()]
    if unscaled:
        preferred = min(unscaled, key=lambda name: bool((samples[name] % 1 > 0).any()))  # integers first
        context.choices["unscaled_layer"] = preferred
        log.warning(
            "X of %s has negative values, so it is probably scaled and sequencing depth cannot be corrected; "
            "set data.layer to %r, which is not scaled, or to 'X' to confirm the choice", label, preferred,
        )  # fmt: skip


def _read_first_values(matrix: Any) -> np.ndarray:
    """Return some leading values of `matrix`, which is dense or sparse, in memory or in a file."""
    if not hasattr(matrix, "dtype"):
        values: Any = matrix["data"][:_INSPECTED_VALUES] if "data" in matrix else np.empty(0)
    else:
        values = matrix[: max(_INSPECTED_VALUES // max(matrix.shape[-1], 1), 1)]
    values = np.asarray(values.tocsr().data if sparse.issparse(values) else values)
    return values if values.dtype.kind in "iuf" else np.empty(0)


def build_anndata_table(
    matrix: BlockedMatrix, obs: pd.DataFrame, var: pd.DataFrame, fingerprint: str, context: ReadContext
) -> RawTable:
    """Name the columns of `matrix` from `var`, and annotate its rows with `obs`."""
    index_name = str(var.index.name or "var_names")
    fields = {index_name: list(map(str, var.index))}
    for name, column in var.items():
        is_text = not pd.api.types.is_numeric_dtype(column)
        if name != index_name and (name == context.settings.names or (is_text and 2 * column.nunique() > len(column))):
            fields[str(name)] = ["" if pd.isna(value) else str(value) for value in column]
    names = choose_gene_names(fields, context, index_name)
    dataset = matrix.to_dataset(names, extend_fingerprint(fingerprint, names))
    table = convert_frame_to_arrow(obs, preserve_index=False, mixed_as_text=True)
    annotations = {str(obs.index.name or "obs_names"): pa.array(list(map(str, obs.index)), pa.string())}
    annotations.update(zip(table.column_names, table.columns, strict=True))
    return RawTable(add_annotations(dataset, pa.table(annotations)), "usually")


def _read_frame(root: h5py.Group, key: str) -> pd.DataFrame:
    if isinstance(root[key], h5py.Dataset):
        return _read_legacy_frame(root, key)
    try:
        from anndata.io import read_elem
    except ImportError as error:
        raise InputError(f"Reading h5ad files requires anndata. {format_install_hint('anndata')}") from error
    with warnings.catch_warnings(action="ignore"):  # anndata warns about old layouts that it can still read
        return read_elem(root[key])


def _read_legacy_frame(root: h5py.Group, key: str) -> pd.DataFrame:
    """Read the layout that predates anndata 0.7, which anndata reads only together with all layers of the file."""
    records = root[key][()]
    columns = {}
    for field in records.dtype.names:
        values = records[field]
        if (levels := root.get(f"uns/{field}_categories")) is not None and values.dtype.kind == "i":
            values = pd.Categorical.from_codes(values, read_strings(levels))
        columns[field] = read_strings(values) if records.dtype[field].kind in "SO" else values
    return pd.DataFrame(columns).set_index(records.dtype.names[0]).rename_axis(None)
