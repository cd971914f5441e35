"""The adjacency table that pySCENIC reads in place of the output of `pyscenic grn`."""

import re
from collections.abc import Collection, Sequence

import pandas as pd

from bnscale._utils.progress import log
from bnscale.io.tables.gene_names import make_names_unique

_QUALIFIED_NAME = re.compile(r"(.+) \((\S*\d\S*)\)")  # "symbol (ID)", as the readers name a repeated symbol


def build_pyscenic_table(
    edges: pd.DataFrame, names: Sequence[str], annotation_nodes: Collection[str], has_regulators: bool
) -> pd.DataFrame:
    """Return `TF`, `target` and `importance` for `edges`, which are sorted by descending importance.

    Drops self-loops, edges of `annotation_nodes` and all but a pair's first lag. Warns unless `has_regulators`.
    Repeated symbols among the variables `names` get the suffixes that scanpy gives them in the expression matrix.
    """
    is_between_genes = ~edges["source"].isin(annotation_nodes) & ~edges["target"].isin(annotation_nodes)
    edges = edges[is_between_genes & (edges["source"] != edges["target"])].drop_duplicates(["source", "target"])
    if not has_regulators:
        log.warning("knowledge.regulators was not set, so pySCENIC will treat every gene as a transcription factor.")
    renamed = dict(zip(names, _restore_matrix_names(names), strict=True))
    columns = {"TF": edges["source"].map(renamed), "target": edges["target"].map(renamed)}
    return pd.DataFrame(columns | {"importance": edges["importance"]}).reset_index(drop=True)


def _restore_matrix_names(names: Sequence[str]) -> list[str]:
    """Replace "TBCE (ENSG…)" by "TBCE-1", and so on in the order of `names`."""
    known, symbols = set(names), []
    for name in names:
        match = _QUALIFIED_NAME.fullmatch(name)
        symbols.append(match[1] if match and match[1] in known else name)
    return make_names_unique(symbols)
