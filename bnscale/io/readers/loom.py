"""Loom reader."""

import html

import h5py
import pyarrow as pa

from bnscale.exceptions import InputError
from bnscale.io.annotations import add_annotations
from bnscale.io.files import DataFile, compute_fingerprint
from bnscale.io.numeric import to_native_byte_order
from bnscale.io.read_context import RawTable, ReadContext
from bnscale.io.readers.h5ad import select_layer
from bnscale.io.readers.hdf5_matrices import open_dense_matrix, read_strings
from bnscale.io.tables.gene_names import choose_gene_names


def read_loom(file: DataFile, root: h5py.File, context: ReadContext) -> RawTable:
    layers = {"X": root["matrix"], **root.get("layers", {})}
    matrix = open_dense_matrix(file, layers[select_layer(layers, context, str(file))], genes_in_rows=True)
    gene_attributes, cell_attributes = _read_attributes(root["row_attrs"]), _read_attributes(root["col_attrs"])
    fields = {
        name: list(map(str, values))
        for name, values in gene_attributes.items()
        if name == context.settings.names or (isinstance(values, list) and 2 * len(set(values)) > len(values))
    }
    if not fields:
        raise InputError(f"{file} has no row attribute with gene names. Add one named Gene.")
    default_field = next((name for name in ("Gene", "var_names") if name in fields), None)
    dataset = matrix.to_dataset(choose_gene_names(fields, context, default_field), compute_fingerprint([file]))
    identifiers_first = dict(sorted(cell_attributes.items(), key=lambda item: item[0] not in ("CellID", "obs_names")))
    return RawTable(add_annotations(dataset, pa.table(identifiers_first)) if cell_attributes else dataset, "always")


def _read_attributes(group: h5py.Group) -> dict[str, list[str] | pa.Array]:
    """Read the attributes that have one scalar per gene or cell. Loom stores non-ASCII text as XML entities."""
    return {
        name: list(map(html.unescape, read_strings(values)))
        if values.dtype.kind in "SO"
        else to_native_byte_order(values[()])
        for name, values in group.items()
        if values.ndim == 1 and values.dtype.kind in "SObiuf"
    }
