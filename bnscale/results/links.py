"""Links: one row per adjacent pair of variables, directed only if the data or the constraints compel a direction."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray
from bnscale.exceptions import InputError
from bnscale.results.edge_forms import mark_changing_signs

Tables = Mapping[str, pd.DataFrame]  # a run's output tables, by name
RunRecord = Mapping[str, Any]  # the contents of run.json

GRAPH_TABLES = ("edges", "best_dag", "cpdag", "consensus")
DEFAULT_THRESHOLD = 0.5
_MIN_COMPELLED_FRACTION = 2 / 3  # 1/2 would direct pairs that are compelled in each direction about equally often
MAX_SMALL_GRAPH_NODES = 50  # drawings of graphs up to this size include isolated nodes
SIGN_COLORS = {"activation": "#1d6fb8", "repression": "#cf4a1f", "unsigned": "#5d6773"}
SWAP_ENDPOINTS = {"source": "target", "target": "source"}


def get_key_columns(table: pd.DataFrame) -> list[str]:
    return ["source", "target", "lag"] if "lag" in table else ["source", "target"]


def get_endpoint_indices(tables: Tables, edges: pd.DataFrame) -> tuple[IntArray, IntArray]:
    """Return the row indices in the nodes table of the sources and of the targets of `edges`."""
    names = pd.Index(tables["nodes"]["name"])
    return names.get_indexer(edges["source"]), names.get_indexer(edges["target"])


def build_link_table(tables: Tables, graph: str | None = None, threshold: float = 0.0) -> pd.DataFrame:
    """Return one row per adjacent pair, with `directed` and `interaction`, by descending importance.

    `graph` defaults to "edges", filtered to an adjacency of at least `threshold`, or to "cpdag" in a single-graph run.
    """
    check_threshold(threshold)
    graph = graph or ("edges" if "edges" in tables else "cpdag")
    if graph not in GRAPH_TABLES or graph not in tables:
        available = ", ".join(name for name in GRAPH_TABLES if name in tables)
        raise InputError(f"This run has no graph {graph!r}. Choose among {available}.")
    keys = get_key_columns(tables[graph])
    if graph == "edges":
        links = _merge_directions(tables, tables["edges"][tables["edges"]["adjacency"] >= threshold])
    else:
        links = tables[graph][keys].assign(directed=tables[graph].get("directed", True))
        if "edges" in tables:
            links = links.merge(tables["edges"], how="left", on=keys)
            links = links.fillna(dict.fromkeys(links.columns.drop([*keys, "directed", "effect"]), 0.0))
            links = links.sort_values("importance", ascending=False, kind="stable")
    effects = np.where(mark_changing_signs(tables, links), 0.0, _get_signed_effects(tables, links))
    signs = np.array(list(SIGN_COLORS), object)[np.select([effects > 0, effects < 0], [0, 1], 2)]
    leading_columns = [*keys, "directed", "interaction"]
    links = links.assign(interaction=signs)
    return links[[*leading_columns, *links.columns.drop(leading_columns)]].reset_index(drop=True)


def _get_signed_effects(tables: Tables, links: pd.DataFrame) -> FloatArray:
    """A weak effect has a random sign, so a prior edge gets that of its regulon, or else of the prior."""
    effects = links["effect"].to_numpy() if "effect" in links else np.zeros(len(links))
    if "prior_weight" not in links or "regulons" not in tables:
        return effects
    weights = links[["source", "target"]].merge(tables["regulons"], how="left")["weight"].to_numpy()
    prior_weights = links["prior_weight"].fillna(0.0).to_numpy()
    return np.where(prior_weights == 0, effects, np.where(np.isnan(weights), prior_weights, weights))


def _merge_directions(tables: Tables, edges: pd.DataFrame) -> pd.DataFrame:
    """Keep each pair's more probable direction, and mark it directed if enough of the pair's graphs compel it."""
    nodes = tables["nodes"]
    sources, targets = get_endpoint_indices(tables, edges)
    lags = edges["lag"].to_numpy() if "lag" in edges else np.zeros(len(edges), np.int64)
    directed = (edges["compelled"] > _MIN_COMPELLED_FRACTION * edges["adjacency"]).to_numpy() | (lags > 0)
    if "may_be_parent" in nodes and "lag" not in edges:
        may_be_parent = nodes["may_be_parent"].to_numpy(bool)
        directed |= may_be_parent[sources] & ~may_be_parent[targets]
    is_swapped = (lags == 0) & (sources > targets)
    first, second = np.where(is_swapped, targets, sources), np.where(is_swapped, sources, targets)
    pair_codes = (lags * len(nodes) + first) * len(nodes) + second
    order = np.argsort(-edges["probability"].to_numpy(), kind="stable")
    is_kept = np.zeros(len(edges), bool)
    is_kept[order[np.unique(pair_codes[order], return_index=True)[1]]] = True
    # In a screen, both directions of a pair can be probable. They are then two directed edges.
    is_compelled = edges["compelled"].to_numpy() > DEFAULT_THRESHOLD
    is_feedback = is_compelled & np.isin(pair_codes, pair_codes[is_compelled & ~is_kept])
    return edges.assign(directed=directed | is_feedback)[is_kept | is_feedback]


def get_directed_edges(tables: Tables) -> pd.DataFrame:
    """Return the edges table or, for a single-graph run, the expanded CPDAG with an importance of 1 for each edge."""
    if "edges" in tables:
        return tables["edges"]
    return expand_undirected_edges(tables["cpdag"])[get_key_columns(tables["cpdag"])].assign(importance=1.0)


def expand_undirected_edges(cpdag: pd.DataFrame) -> pd.DataFrame:
    """Append the reverse of each undirected edge of `cpdag`."""
    return pd.concat([cpdag, cpdag[~cpdag["directed"]].rename(columns=SWAP_ENDPOINTS)], ignore_index=True)


def is_allowed(tables: Tables, edges: pd.DataFrame) -> pd.Series:
    """A forbidden edge is listed only as the reverse of an adjacent pair, with probability 0 and a null effect."""
    allowed = (edges["probability"] > 0) | (edges["adjacency"] == 0) | edges["effect"].notna()
    if "may_be_parent" in tables["nodes"] and "lag" not in edges:
        is_regulator = tables["nodes"]["may_be_parent"].to_numpy(bool)[get_endpoint_indices(tables, edges)[0]]
        allowed &= is_regulator | (edges["probability"] > 0)
    return allowed


def select_most_probable(links: pd.DataFrame, max_count: int) -> pd.DataFrame:
    """Return the `max_count` links with the highest adjacency. Ties stay in order of importance."""
    if "adjacency" in links:
        links = links.sort_values("adjacency", ascending=False, kind="stable")
    return links.head(max_count)


def get_drawn_names(tables: Tables, links: pd.DataFrame) -> list[str]:
    names = tables["nodes"]["name"]
    if len(names) > MAX_SMALL_GRAPH_NODES:
        names = names[names.isin(links["source"]) | names.isin(links["target"])]
    return list(names)


def rank_regulators(tables: Tables, links: pd.DataFrame, max_count: int) -> pd.DataFrame:
    """Return the `max_count` variables with the most children, with their numbers of `links` by sign."""
    nodes = tables["nodes"]
    sources, targets = get_endpoint_indices(tables, links)
    directed, signs = links["directed"].to_numpy(bool), links["interaction"].to_numpy()

    def count_links(endpoints: IntArray, mask: BoolArray) -> IntArray:
        return np.bincount(endpoints[mask], minlength=len(nodes))

    sign_counts = {sign: count_links(sources, directed & (signs == sign)) for sign in SIGN_COLORS}
    undirected_counts = count_links(sources, ~directed) + count_links(targets, ~directed)
    table = nodes[["name"]].assign(targets=count_links(sources, directed), **sign_counts, undirected=undirected_counts)
    out_degrees: FloatArray = table["targets"].to_numpy() + undirected_counts / 2
    if "expected_children" in nodes:
        table["expected_children"] = out_degrees = nodes["expected_children"].to_numpy()
    order = np.argsort(-out_degrees, kind="stable")[:max_count]
    return table.iloc[order[out_degrees[order] >= 0.05]].reset_index(drop=True)


def check_threshold(threshold: float) -> None:
    if not 0 <= threshold <= 1:
        raise InputError(f"threshold must be a probability from 0 to 1, not {threshold}.")
