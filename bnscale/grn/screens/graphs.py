"""The tables that every run has, from a screen's edges."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bnscale.graph.constraints import EdgeConstraints
from bnscale.posterior.selection import build_consensus_dag


def build_graph_tables(edges: pd.DataFrame, max_parents: int) -> dict[str, pd.DataFrame]:
    """Return `edges` and its probable edges as a DAG with at most `max_parents`, under each name for one graph."""
    consensus = build_consensus_dag(edges[edges["probability"] > 0.5], max_parents)
    dag = consensus[["source", "target"]].sort_values(["source", "target"])
    return {"edges": edges, "consensus": consensus, "best_dag": dag, "cpdag": dag.assign(directed=True)}


def build_node_table(
    genes: pd.DataFrame, names: Sequence[str], graphs: dict[str, pd.DataFrame], constraints: EdgeConstraints
) -> pd.DataFrame:
    """Return the nodes `names` of `graphs` under `constraints`. `genes` describes the first ones."""
    size, edges, dag = len(names), graphs["edges"], graphs["best_dag"]
    nodes = genes.reindex(range(size))
    return nodes.assign(
        name=np.array(names, object), kind="continuous", levels=0, missing=nodes["missing"].fillna(1.0),
        constant=nodes["left_out"].isin(["constant"]), log_score=np.nan, left_out=nodes["left_out"].astype("string"),
        parents=np.bincount(dag["target"], minlength=size), children=np.bincount(dag["source"], minlength=size),
        may_be_parent=constraints.nodes["may_be_parent"], may_be_child=constraints.nodes["may_be_child"],
        expected_parents=np.bincount(edges["target"], edges["probability"], size),
        expected_children=np.bincount(edges["source"], edges["probability"], size),
    )  # fmt: skip
