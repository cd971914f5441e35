"""Exporting a run's network for pySCENIC, Cytoscape, Gephi, Graphviz, spreadsheets and AnnData."""

from pathlib import Path

import numpy as np
import pandas as pd

from bnscale._utils.progress import log
from bnscale.exceptions import InputError, format_name_list, format_suggestion
from bnscale.grn.pyscenic import build_pyscenic_table
from bnscale.io.atomic import PathLike, write_atomically
from bnscale.results.export import tabular
from bnscale.results.export.graph_files import write_dot, write_graphml
from bnscale.results.links import (
    DEFAULT_THRESHOLD,
    RunRecord,
    Tables,
    build_link_table,
    check_threshold,
    get_directed_edges,
    is_allowed,
)

# If two formats share a suffix, the first is the default for it.
FORMAT_SUFFIXES = {
    "graphml": (".graphml",),
    "csv": (".csv", ".tsv"),
    "xlsx": (".xlsx",),
    "dot": (".dot", ".gv"),
    "gmt": (".gmt",),
    "h5ad": (".h5ad",),
    "pyscenic": (".tsv", ".csv"),
}


def export_network(
    tables: Tables, run: RunRecord, path: PathLike, file_format: str | None, graph: str | None,
    threshold: float | None, top: int | None, into: PathLike | None, overwrite: bool,
) -> int:  # fmt: skip
    """Implement `Result.export`, which documents the parameters, and return the number of edges written."""
    file_format = _resolve_format(path, file_format, overwrite)
    _check_options(tables, file_format, graph, threshold, top, into)
    if file_format == "gmt":
        return _write_gmt(tables, path, overwrite)
    if file_format == "h5ad":
        from bnscale.results.matrices import write_h5ad

        with write_atomically(path, overwrite) as temporary_path:
            return write_h5ad(tables, temporary_path, Path(into) if into else None, threshold or 0.0)
    if file_format == "pyscenic":
        table = convert_to_pyscenic(tables, run, threshold or 0.0).iloc[:top]
        _write_pyscenic(table, path, overwrite)
        return len(table)
    if threshold is None:
        threshold = DEFAULT_THRESHOLD if top is None else 0.0
    links = build_link_table(tables, graph, threshold).iloc[:top]
    links = links.assign(weight=links.get("adjacency", 1.0))
    if file_format in ("csv", "xlsx"):
        # Gephi reads `type` and `weight`; Cytoscape reads `interaction`.
        table = links.assign(directed=np.where(links["directed"], "Directed", "Undirected"))
        tabular.write_table(table.rename(columns={"directed": "type"}), path, overwrite)
    else:
        with write_atomically(path, overwrite) as temporary_path:
            (write_graphml if file_format == "graphml" else write_dot)(tables, links, temporary_path)
    return len(links)


def _resolve_format(path: PathLike, file_format: str | None, overwrite: bool) -> str:
    file_format = file_format and file_format.lower()
    if file_format is not None and file_format not in FORMAT_SUFFIXES:
        suggestion = format_suggestion(file_format, FORMAT_SUFFIXES)
        raise InputError(f"Unknown format {file_format!r}; expected one of {', '.join(FORMAT_SUFFIXES)}.{suggestion}")
    candidates = [file_format] if file_format else list(FORMAT_SUFFIXES)
    suffixes = dict.fromkeys(suffix for name in candidates for suffix in FORMAT_SUFFIXES[name])
    tabular.check_destination(path, suffixes, overwrite)
    return next(name for name in candidates if tabular.get_suffix(path) in FORMAT_SUFFIXES[name])


def _check_options(
    tables: Tables, file_format: str, graph: str | None, threshold: float | None, top: int | None, into: PathLike | None
) -> None:
    if into is not None and file_format != "h5ad":
        raise InputError(f"into={into} requires the h5ad format, not {file_format}. Omit `into`.")
    if file_format == "gmt" and (graph, threshold, top) != (None, None, None):
        raise InputError("The gmt format contains the whole regulons. Omit `graph`, `threshold` and `top`.")
    if graph not in (None, "edges") and file_format in ("h5ad", "pyscenic"):
        raise InputError(f"The {file_format} format contains the full ranking, not graph={graph}. Omit `graph`.")
    if top is not None and (top < 1 or file_format == "h5ad" or "edges" not in tables):
        raise InputError(f"top={top} must be 1 or more, and requires an edges table and a format other than h5ad.")
    if threshold is not None:
        check_threshold(threshold)
        if graph not in (None, "edges") or "edges" not in tables:
            raise InputError(f"threshold={threshold} does not apply to a single graph. Omit `threshold`.")


def convert_to_pyscenic(tables: Tables, run: RunRecord, threshold: float = 0.0) -> pd.DataFrame:
    """Return pySCENIC's table of the allowed edges with an adjacency of at least `threshold`."""
    edges, config = get_directed_edges(tables), run["config"]
    if "probability" in edges:
        edges = edges[is_allowed(tables, edges) & (edges["adjacency"] >= threshold)]
    nodes = tables["nodes"]  # pySCENIC looks up each regulator in the expression matrix
    edges = edges[~edges["source"].isin(nodes.loc[nodes["kind"] == "unmeasured", "name"])]
    names, has_regulators = nodes["name"].tolist(), config["knowledge"]["regulators"] is not None
    return build_pyscenic_table(edges, names, config["annotations"]["nodes"], has_regulators)


def _write_gmt(tables: Tables, path: PathLike, overwrite: bool) -> int:
    """A gene set has no signs, so a regulator's activated targets are the set NAME, and the repressed ones NAME(-)."""
    if "regulons" not in tables:
        raise InputError("The gmt format needs regulons. Run with preset: expression and knowledge.regulators.")
    regulons = tables["regulons"]
    names = tabular.get_unique_strings(regulons)
    if invalid := format_name_list(names[names.str.contains(r"[\t\r\n]")]):
        raise InputError(f"The gmt format does not allow the tabs or line breaks in {invalid}. Use regulons.parquet.")
    _warn_of_formulas(names)
    set_names = regulons["source"].where(regulons["weight"] > 0, regulons["source"] + "(-)")
    lines = [
        "\t".join([name, "activated" if members["weight"].iloc[0] > 0 else "repressed", *members["target"]]) + "\n"
        for name, members in regulons.groupby(set_names)
    ]
    with write_atomically(path, overwrite) as temporary_path:
        temporary_path.write_text("".join(lines), encoding="utf-8", newline="\n")
    return len(regulons)


def _warn_of_formulas(names: pd.Series) -> None:
    if unsafe := format_name_list(names[names.str.match(tabular.FORMULA_PREFIX)]):
        log.warning("A spreadsheet would interpret %s as formulas; export .xlsx for spreadsheets.", unsafe)


def _write_pyscenic(table: pd.DataFrame, path: PathLike, overwrite: bool) -> None:
    """pySCENIC looks up each name in the expression matrix, so formula-like names are not escaped."""
    _warn_of_formulas(tabular.get_unique_strings(table))
    with write_atomically(path, overwrite) as temporary_path:
        table.to_csv(temporary_path, sep=tabular.SEPARATORS[tabular.get_suffix(path)], index=False, lineterminator="\n")
