"""A run's edges as sparse variable-by-variable matrices, the layout of AnnData's `varp`."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from bnscale._utils.progress import log
from bnscale.exceptions import InputError, format_install_hint, format_name_list
from bnscale.results.links import Tables, get_directed_edges, is_allowed

_VARP_COLUMNS = ("probability", "adjacency", "effect", "importance")


def build_edge_matrices(
    tables: Tables, names: Iterable[str], columns: Iterable[str], threshold: float = 0.0
) -> dict[str, sparse.csr_matrix]:
    """Return a source-by-target matrix, ordered by `names`, for each of `columns`. A pair's most important lag wins."""
    edges, requested = get_directed_edges(tables), pd.Series([str(name) for name in names], dtype=object)
    if "adjacency" in edges:
        edges = edges.assign(importance=edges["importance"] * is_allowed(tables, edges))
        edges = edges[edges["adjacency"] >= threshold]
    edges = edges.drop_duplicates(["source", "target"])
    index_by_name = pd.Series(requested.index, requested)[~requested.duplicated().to_numpy()]
    node_names = tables["nodes"]["name"]
    if len(absent := node_names[~node_names.isin(requested)]) == len(node_names):
        raise InputError(
            f"None of the run's variables ({format_name_list(node_names, 3)}) is among the given names "
            f"({format_name_list(requested, 3)}). Use the run's variable names."
        )
    if len(absent):
        log.warning("Omitted the edges of %s, which are not among the given names.", format_name_list(absent))
    endpoints = np.column_stack([edges[end].map(index_by_name).to_numpy(float) for end in ("source", "target")])
    matrices = {}
    for column in columns:
        if column not in (available := edges.columns.drop(["source", "target"])):
            raise InputError(f"The edges table has no column {column!r}. Choose among {', '.join(available)}.")
        values = edges[column].fillna(0).to_numpy(float)
        mask = ~np.isnan(endpoints).any(axis=1) & (values != 0)
        # AnnData reads a csr_array back as a csr_matrix, and its older versions reject one.
        matrices[column] = sparse.csr_matrix((values[mask], endpoints[mask].astype(int).T), (len(requested),) * 2)
    return matrices


def write_h5ad(tables: Tables, path: Path, into: Path | None, threshold: float) -> int:
    """Write the matrices to a copy of the file `into`, or to a new file without rows. Return the edge count."""
    try:
        import anndata
    except ImportError as error:
        raise InputError(f"Writing h5ad files requires anndata. {format_install_hint('anndata')}") from error
    import h5py

    if into is None:
        var = tables["nodes"].set_index("name").rename_axis(None).select_dtypes(["number", "bool"])
        var.index = names = var.index.astype(object)
        anndata.AnnData(obs=pd.DataFrame(index=pd.Index([], dtype=object)), var=var).write_h5ad(path)
    else:
        names = _read_matching_names(into, tables["nodes"]["name"])
        shutil.copyfile(into, path)
    columns = [column for column in _VARP_COLUMNS if column in get_directed_edges(tables)]
    matrices = build_edge_matrices(tables, names, columns, threshold)
    with h5py.File(path, "r+") as file:
        if "varp" not in file:
            anndata.io.write_elem(file, "varp", {})
        for column in _VARP_COLUMNS:  # remove stale matrices of a previous export
            file["varp"].pop(f"bnscale_{column}", None)
        for column, matrix in matrices.items():
            anndata.io.write_elem(file["varp"], f"bnscale_{column}", matrix)
    return matrices["importance"].nnz


def _read_matching_names(path: Path, node_names: pd.Series) -> list[str]:
    """Return the index or column of the file's `var` that contains the most `node_names`."""
    import h5py
    from anndata.io import read_elem

    try:
        with h5py.File(path) as file:
            if isinstance(file["var"], h5py.Dataset):
                raise InputError(f"{path} uses the layout from before anndata 0.7. Rewrite it with a newer anndata.")
            var = read_elem(file["var"])
    except (OSError, KeyError) as error:
        raise InputError(f"Cannot read {path} as an h5ad file. Set `into` to the data's h5ad file.") from error
    candidates = ([str(name) for name in names] for names in (var.index, *(var[column] for column in var)))
    return max(candidates, key=lambda names: node_names.isin(names).sum())
