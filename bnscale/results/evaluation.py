"""Evaluating a run against a ground-truth network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter

import networkx as nx
import numpy as np
import pandas as pd

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale._utils.progress import log
from bnscale.exceptions import InputError, format_name_list
from bnscale.graph.constraints import make_constraints, make_unconstrained_nodes
from bnscale.graph.cpdag import find_compelled_edges
from bnscale.graph.dag import make_empty_edges
from bnscale.io.lists import read_edge_table, read_numbers
from bnscale.results.result import Result

Pair = tuple[str, str]
_Orientations = dict[Pair, Pair | None]  # for each adjacent pair, sorted: its directed edge, or None if undirected


@dataclass(frozen=True)
class Truth:
    """The true `edges`, and the pairs `judged` to be edges or non-edges (None means all pairs)."""

    edges: set[Pair]
    judged: set[Pair] | None


def read_truth(path: str, names: Sequence[str]) -> Truth:
    """Read the true edges among `names` from the table at `path`. Rows with a `label` of 0 are known non-edges."""
    pairs, columns = read_edge_table(path)
    cells = columns.get("label", columns.get("2") if set(columns.get("2", "")) == {"0", "1"} else None)
    labels = [1.0] * len(pairs) if cells is None else read_numbers(cells, path)
    known = set(names)
    valid = {
        pair: label for pair, label in zip(pairs, labels, strict=True) if set(pair) <= known and pair[0] != pair[1]
    }
    if not any(valid.values()):
        examples = format_name_list(dict.fromkeys(name for pair in pairs for name in pair), 3) or "it is empty"
        raise InputError(f"No edge of {path} ({examples}) joins two run variables ({format_name_list(names, 3)}).")
    if ignored_count := len(set(pairs)) - len(valid):
        log.warning("Ignored %d pairs in %s that are self-loops or name unknown variables.", ignored_count, path)
    return Truth({pair for pair, label in valid.items() if label}, None if all(labels) else set(valid))


def evaluate_result(result: Result, truth: Truth) -> dict[str, float | None]:
    """Return the SHD, precision, recall, AUPR and AUROC of `result` against `truth`; None where one is undefined."""
    names = list(result.nodes["name"])
    pair_count = len(names) * (len(names) - 1)
    orientations = None if "best_dag" in result.tables else _get_orientations(result.cpdag)
    graph = _drop_self_loops(result.tables.get("best_dag", result.cpdag))
    found = {pair for pair in _list_pairs(graph) if truth.judged is None or pair in truth.judged}
    # If the run has only a CPDAG, an undirected edge predicts neither direction.
    directed = found if orientations is None else found.intersection(orientations.values())
    metrics: dict[str, float | None] = {"true_edges": len(truth.edges), "found_edges": len(found), "shd": None}
    if "lag" not in result.cpdag and not (truth.judged and len(truth.judged) < pair_count):
        metrics["shd"] = _compute_shd(orientations or _compute_orientations(found, names), truth.edges, names)
    skeleton = Truth(_to_skeleton(truth.edges), truth.judged and _to_skeleton(truth.judged))
    for prefix, predicted, true in (("", directed, truth.edges), ("skeleton_", _to_skeleton(found), skeleton.edges)):
        metrics[f"{prefix}precision"] = len(predicted & true) / len(predicted) if predicted else None
        metrics[f"{prefix}recall"] = len(predicted & true) / len(true)
    if "edges" in result.tables:
        scores = _get_max_by_pair(result.edges, "importance")
        metrics["aupr"], metrics["auroc"] = compute_ranking_metrics(scores, truth, pair_count)
        ascending = sorted(_get_max_by_pair(result.edges, "adjacency").items(), key=itemgetter(1))
        scores = {_sort_pair(pair): value for pair, value in ascending}
        metrics["skeleton_aupr"], metrics["skeleton_auroc"] = compute_ranking_metrics(scores, skeleton, pair_count // 2)
    return metrics


def compute_ranking_metrics(scores: dict[Pair, float], truth: Truth, pair_count: int) -> tuple[float, float | None]:
    """Return the average precision and AUROC of `scores` against `truth`. Of `pair_count`, unscored pairs tie last."""
    pairs = [pair for pair in scores if truth.judged is None or pair in truth.judged]
    values: FloatArray = np.array([scores[pair] for pair in pairs])
    _, ranks = np.unique(-values, return_inverse=True)
    positives: IntArray = np.bincount(ranks, [pair in truth.edges for pair in pairs]).astype(np.int64)
    totals = np.bincount(ranks)
    positives = np.append(positives, len(truth.edges) - positives.sum())
    totals = np.append(totals, (pair_count if truth.judged is None else len(truth.judged)) - totals.sum())
    negatives = totals - positives
    average_precision = np.sum(positives * positives.cumsum() / totals.cumsum()) / positives.sum()
    concordant_count = np.sum(negatives * (positives.cumsum() - positives / 2))
    auroc = float(concordant_count / positives.sum() / negatives.sum()) if negatives.any() else None
    return float(average_precision), auroc


def format_metrics(metrics: dict[str, float | None]) -> str:
    """Format `metrics` as aligned lines of name and value."""
    texts = {
        name: "n/a" if value is None else f"{value:.3f}" if isinstance(value, float) else f"{value:,}"
        for name, value in metrics.items()
    }
    return "\n".join(f"{name:<20}{text:>8}" for name, text in texts.items())


def format_edge_comparison(result: Result, truth: Truth) -> str:
    """Tabulate each edge of `truth` or of the CPDAG of `result`: its state in both, and its adjacency."""
    # In a lagged network, a feedback loop is two distinct edges.
    key: Callable[[Pair], Pair] = (lambda pair: pair) if "lag" in result.cpdag else _sort_pair
    found = {key((edge.source, edge.target)): edge for edge in _drop_self_loops(result.cpdag).itertuples()}
    adjacency = _get_max_by_pair(result.edges, "adjacency") if "edges" in result.tables else None
    rows = []
    for pair in [*sorted(truth.edges), *sorted(found.keys() - set(map(key, truth.edges)))]:
        edge = found.get(key(pair))
        row = {
            "truth": " → ".join(pair) if pair in truth.edges else "(none)",
            "found": f"{edge.source} {'→' if edge.directed else '–'} {edge.target}" if edge else "(missed)",
        }
        rows.append(row if adjacency is None else row | {"adjacency": f"{adjacency.get(pair, 0.0):.2f}"})
    return pd.DataFrame(rows).to_string(index=False)


def _compute_shd(found: _Orientations, true_edges: set[Pair], names: Sequence[str]) -> int | None:
    """Return the structural Hamming distance between CPDAGs, or None if `true_edges` are cyclic and have no CPDAG."""
    if not nx.is_directed_acyclic_graph(nx.DiGraph(true_edges)):
        return None
    return len({pair for pair, _ in found.items() ^ _compute_orientations(true_edges, names).items()})


def _compute_orientations(dag: set[Pair], names: Sequence[str]) -> _Orientations:
    """Return the edge orientations in the CPDAG of `dag`."""
    index_by_name = {name: index for index, name in enumerate(names)}
    constraints = make_constraints(make_unconstrained_nodes(len(names)), make_empty_edges(), np.empty(0))
    edges = np.array([[index_by_name[name] for name in pair] for pair in dag], np.int32).reshape(-1, 2)
    table = pd.DataFrame(list(dag), columns=["source", "target"])
    return _get_orientations(table.assign(directed=find_compelled_edges(edges, constraints)))


def _get_orientations(cpdag: pd.DataFrame) -> _Orientations:
    edges = zip(_list_pairs(cpdag), cpdag["directed"], strict=True)
    return {_sort_pair(pair): pair if directed else None for pair, directed in edges}


def _drop_self_loops(table: pd.DataFrame) -> pd.DataFrame:
    """A lagged variable may depend on itself; such edges are not evaluated."""
    return table[table["source"] != table["target"]]


def _get_max_by_pair(edges: pd.DataFrame, column: str) -> dict[Pair, float]:
    """Return each edge's maximum of `column` over its lags."""
    ascending = _drop_self_loops(edges).sort_values(column)
    return dict(zip(_list_pairs(ascending), ascending[column], strict=True))


def _list_pairs(table: pd.DataFrame) -> list[Pair]:
    return list(zip(table["source"], table["target"], strict=True))


def _sort_pair(pair: Pair) -> Pair:
    return min(pair), max(pair)


def _to_skeleton(pairs: set[Pair]) -> set[Pair]:
    return {_sort_pair(pair) for pair in pairs}
