"""Selecting edges from the posterior: a consensus DAG, and lists with a bounded false discovery rate."""

import networkx as nx
import numpy as np
import pandas as pd

from bnscale.posterior.estimates import MIN_REPORTED_ADJACENCY


def _rank_pairs(edges: pd.DataFrame) -> pd.DataFrame:
    """Return each pair once, in its more probable direction, by descending adjacency."""
    ranked = edges.sort_values(["adjacency", "probability"], ascending=False, kind="stable")
    is_duplicate = pd.DataFrame(np.sort(ranked[["source", "target"]].to_numpy(), axis=1)).duplicated().to_numpy()
    return ranked.loc[~is_duplicate, ["source", "target", "probability", "adjacency"]].reset_index(drop=True)


def build_consensus_dag(edges: pd.DataFrame, max_parents: int) -> pd.DataFrame:
    """Return a DAG on the pairs in `edges` with adjacency above 0.5, adding edges by descending probability.

    An edge that would close a cycle or exceed `max_parents` is reversed if the posterior allows that, else omitted.
    """
    likely_edges = edges[(edges["adjacency"] > 0.5) & (edges["probability"] > 0)]
    ranked = likely_edges.sort_values("probability", ascending=False, kind="stable")
    pairs = list(zip(ranked["source"].tolist(), ranked["target"].tolist(), strict=True))
    graph = nx.DiGraph()
    graph.add_nodes_from(node for pair in pairs for node in pair)
    is_added = np.zeros(len(pairs), bool)
    for index, (source, target) in enumerate(pairs):
        if len(graph.pred[target]) < max_parents and not (graph.succ[target] and nx.has_path(graph, target, source)):
            graph.add_edge(source, target)
            is_added[index] = True
    return ranked.loc[is_added, ["source", "target", "probability", "adjacency"]].reset_index(drop=True)


def select_by_model_expected_fdr(edges: pd.DataFrame, rate: float) -> pd.DataFrame:
    """Return the longest list of top pairs in `edges` with a posterior expected false discovery rate within `rate`."""
    pairs = _rank_pairs(edges)
    pairs["model_expected_fdr"] = np.cumsum(1.0 - pairs["adjacency"]) / np.arange(1, len(pairs) + 1)
    return pairs[pairs["model_expected_fdr"] <= rate]


def select_by_shuffled_fdr(edges: pd.DataFrame, shuffled: pd.DataFrame, rate: float) -> pd.DataFrame:
    """Return the longest list of top pairs in `edges` for which `shuffled` has at most `rate` as many as probable.

    `shuffled` holds the edges from permuted data, so this bounds random association, not indirect or confounded edges.
    """
    pairs = _rank_pairs(edges[edges["adjacency"] >= MIN_REPORTED_ADJACENCY])
    keys, null_keys = -pairs["adjacency"], np.sort(-_rank_pairs(shuffled)["adjacency"])
    rates = np.searchsorted(null_keys, keys, "right") / np.searchsorted(keys, keys, "right")
    pairs["shuffled_fdr"] = np.minimum.accumulate(rates[::-1])[::-1]
    return pairs[pairs["shuffled_fdr"] <= rate]
