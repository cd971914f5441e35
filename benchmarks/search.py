"""`search`, `pc` and `optimal` against other libraries: python -m benchmarks.search [PART or INPUT:PEER,PEER]...

The parts are main, fresh, scale, pc and optimal; without any, all but scale run. Times are CPU seconds on one core,
with kernels compiled and the cluster started. bnscale's include reading the file; the peers' do not.
"""

import logging
import resource
import sys
from typing import Any

import networkx as nx
import numpy as np

import bnscale
from benchmarks.common import print_table, time_call, use_one_core
from benchmarks.search_inputs import SearchInput
from benchmarks.search_peers import GAUSSIAN_PENALTY, MAX_SECONDS, get_peer_result
from bnscale._utils.progress import StageTimer
from bnscale.config.loader import make_config
from bnscale.graph.cpdag import find_compelled_edges
from bnscale.graph.dag import Edges
from bnscale.parallel.connect import connect_executor
from bnscale.scores.problem import Problem
from bnscale.search.orientation import extend_to_dag
from bnscale.workflow.context import open_job, prepare_job

Arcs = list[tuple[str, str]]

COMPARISONS = {
    "main": [
        "alarm_10k:boss,bnlearn,pyagrum",
        "andes_10k:bnlearn,pyagrum",
        "andes-10000-7:bnlearn,pyagrum",
        "pigs_10k:bnlearn,pyagrum",
        "alarm-1000000-1:bnlearn",
        "link-10000-1:bnlearn,pyagrum",
        "munin-10000-1:bnlearn,pyagrum",
        "g1000_1000:flop",
        "g100_1000:flop-50",
        "100x8-1000-1:flop-50",
        "100x16-1000-1:flop-50",
    ],
    # Held out: networks and seeds that were not used to tune the search.
    "fresh": [
        "hepar2-10000-7:boss,bnlearn,pyagrum",
        "win95pts-10000-7:bnlearn,pyagrum",
        "barley-10000-7:bnlearn,pyagrum",
        "andes-10000-8:bnlearn,pyagrum",
        "400x6-1000-8:flop",
        "600x5-1000-9:flop",
        "100x12-1000-7:flop-50",
    ],
}


class GraphEvaluator:
    """Scores a graph from any library with bnscale's score, and compares its CPDAG with the true one."""

    def __init__(self, source: SearchInput, model: dict[str, Any]) -> None:
        config = make_config({"data.path": source.path, "model": model})
        with connect_executor(config.cluster) as executor:
            context = prepare_job(config, *open_job(config, executor), executor, StageTimer()).context
            self._problem: Problem = context.problem.result()
        self._indices = {name: index for index, name in enumerate(context.variables.names)}
        self._truth = self._to_dag(source.truth)

    def __call__(self, arcs: Arcs) -> dict[str, Any]:
        dag = self._to_dag(arcs)
        gain = self._problem.score_dag(dag).scores.sum() - self._problem.score_dag(self._truth).scores.sum()
        differences = self._get_edge_marks(dag).items() ^ self._get_edge_marks(self._truth).items()
        return {"score - truth": f"{gain:+.1f}", "SHD": len({pair for pair, _ in differences})}

    def _to_dag(self, arcs: Arcs) -> Edges:
        graph = nx.DiGraph((self._indices[source], self._indices[target]) for source, target in arcs)
        skeleton = graph.to_undirected()
        graph.remove_edges_from([arc for arc in graph.edges if graph.has_edge(*arc[::-1])])
        return np.array(extend_to_dag(skeleton, graph, dict.fromkeys(graph, 0.0)), np.int32)

    def _get_edge_marks(self, dag: Edges) -> dict[frozenset[int], tuple[int, int] | None]:
        directed = find_compelled_edges(dag, self._problem.constraints)
        return {frozenset(arc): tuple(arc) if mark else None for arc, mark in zip(dag.tolist(), directed, strict=True)}


def time_learn(source: SearchInput, **settings: Any) -> tuple[bnscale.Result, float]:
    return time_call(bnscale.learn, source.path, **{"method": {"name": "search"}} | settings)


def get_arcs(table: Any) -> Arcs:
    return list(zip(table["source"], table["target"], strict=True))


def compare_with_peers(entry: str) -> list[dict[str, Any]]:
    name, peers = entry.split(":")
    source, is_gaussian = SearchInput(name), "flop" in peers
    model = {"score": "bic", "prior": "uniform", "penalty": GAUSSIAN_PENALTY if is_gaussian else 1.0}
    evaluate, (result, seconds) = GraphEvaluator(source, model), time_learn(source, model=model)
    rows = [{"input": name, "by": "bnscale", "seconds": seconds, **evaluate(get_arcs(result.best_dag))}]
    for peer in filter(None, peers.split(",")):
        if peer_result := get_peer_result(peer, source):
            ratio = peer_result.seconds / seconds
            rows.append({"by": peer, "seconds": peer_result.seconds, **evaluate(peer_result.arcs), "time ratio": ratio})
        else:
            rows.append({"by": f"{peer}: over {MAX_SECONDS} s"})
    if is_gaussian:
        result, seconds = time_learn(source)
        rows.append({"by": "default settings", "seconds": seconds, "SHD": evaluate(get_arcs(result.best_dag))["SHD"]})
    return rows


def measure_scaling() -> list[dict[str, Any]]:
    rows = []
    for variable_count in (2000, 20_000):
        source = SearchInput(f"{variable_count}x4-1000-1")
        result, seconds = time_learn(source)
        found_pairs, true_pairs = (
            {frozenset(arc) for arc in arcs} for arcs in (get_arcs(result.best_dag), source.truth)
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        metrics = {
            "recall": len(found_pairs & true_pairs) / len(true_pairs),
            "precision": len(found_pairs & true_pairs) / len(found_pairs),
        }
        rows.append({"variables": variable_count, "seconds": seconds, "peak GB": peak, **metrics})
    return rows


def compare_pc() -> list[dict[str, Any]]:
    rows = []
    for source in map(SearchInput, ("alarm_10k", "insurance-10000-7", "hepar2-10000-7", "g100_1000")):
        (result, seconds), peer_result = (
            time_learn(source, method={"name": "pc"}),
            get_peer_result("bnlearn-pc", source),
        )
        assert peer_result
        bnscale_pairs, peer_pairs = (
            {frozenset(arc) for arc in arcs} for arcs in (get_arcs(result.cpdag), peer_result.arcs)
        )
        times = {"seconds": seconds, "pc.stable's": peer_result.seconds}
        rows.append(
            {"input": source.name, **times, "pairs": len(bnscale_pairs), "differing": len(bnscale_pairs ^ peer_pairs)}
        )
    return rows


def compare_optimal() -> list[dict[str, Any]]:
    rows = []
    for network in ("sachs", "child", "insurance", "alarm"):
        source, model = SearchInput(f"{network}-1000-1"), {"max_parents": 3, "prior": "uniform"}
        result, seconds = time_learn(source, model=model, method={"name": "optimal"})
        diagnostics = result.run["diagnostics"]
        row = {"input": source.name, "seconds": seconds, "sets": diagnostics["parent_sets"], "gap": diagnostics["gap"]}
        alternatives = {"search": {"name": "search"}}
        if len(result.nodes) <= 20:
            alternatives["dynamic programming"] = {"name": "exact", "space": "order"}
        for name, method in alternatives.items():
            row[f"{name} - optimal"] = (
                time_learn(source, model=model, method=method)[0].best_log_score - result.best_log_score
            )
        rows.append(row)
    return rows


def main(parts: list[str]) -> None:
    logging.getLogger("bnscale").setLevel(logging.ERROR)
    with use_one_core():
        for name in ("alarm_1k", "g20_200"):
            for method in ("search", "pc"):
                time_learn(SearchInput(name), method={"name": method})
        for part in parts or ["main", "fresh", "pc", "optimal"]:
            if part in COMPARISONS or ":" in part:
                print_table(
                    [
                        {"input": ""} | row
                        for entry in COMPARISONS.get(part, [part])
                        for row in compare_with_peers(entry)
                    ]
                )
            else:
                print_table({"scale": measure_scaling, "pc": compare_pc, "optimal": compare_optimal}[part]())


if __name__ == "__main__":
    main(sys.argv[1:])
