"""Orients a skeleton into a DAG that satisfies the constraints, given colliders from tests that may conflict."""

import heapq
from collections.abc import Iterable, Mapping

import networkx as nx
import numpy as np

from bnscale._utils.arrays import FloatArray
from bnscale.graph.constraints import EdgeConstraints, get_required_edges, mark_allowed_edges
from bnscale.graph.dag import Edges

Arc = tuple[int, int]
Collider = tuple[int, int, int]  # parent, child, parent


def orient_skeleton(
    constraints: EdgeConstraints, max_parents: int, pairs: Edges, strengths: FloatArray, colliders: Iterable[Collider]
) -> Edges:
    """Orient the undirected `pairs`, which have the given `strengths`, within `constraints` and `max_parents`.

    `pairs` and `colliders` are sorted by descending confidence. One that conflicts with an earlier one is dropped.
    """
    required = [(source, target) for source, target in get_required_edges(constraints).tolist()]
    skeleton = nx.Graph([*pairs.tolist(), *required])
    directed = nx.DiGraph(required)
    directed.add_nodes_from(skeleton)
    allows_forward = mark_allowed_edges(constraints, pairs)
    is_one_way = allows_forward != mark_allowed_edges(constraints, pairs[:, ::-1])
    for source, target in np.where(allows_forward[:, None], pairs, pairs[:, ::-1])[is_one_way].tolist():
        if nx.has_path(directed, target, source):
            skeleton.remove_edge(source, target)
        else:
            directed.add_edge(source, target)
    for first, child, second in colliders:
        if all(skeleton.has_edge(node, child) and not nx.has_path(directed, child, node) for node in (first, second)):
            directed.add_edges_from([(first, child), (second, child)])

    node_strengths = np.bincount(pairs.ravel(), strengths.repeat(2), len(constraints.nodes))
    arcs = set(extend_to_dag(skeleton, directed, dict(enumerate(node_strengths))))
    ranked_arcs = [arc for first, second in pairs.tolist() for arc in ((first, second), (second, first)) if arc in arcs]
    free_slots, kept = np.full(len(node_strengths), max_parents), []
    for source, target in dict.fromkeys([*required, *ranked_arcs]):
        if free_slots[target]:
            free_slots[target] -= 1
            kept.append((source, target))
    return np.array(kept, np.int32).reshape(-1, 2)


def extend_to_dag(skeleton: nx.Graph, directed: nx.DiGraph, node_strengths: Mapping[int, float]) -> list[Arc]:
    """Extend `directed` to all of `skeleton` with no cycle and, if possible, no new collider (Dor and Tarsi 1992).

    Each step removes the sink that creates the fewest new colliders. Ties go to the lowest of `node_strengths`.
    """
    remaining = {node: set(skeleton[node]) for node in skeleton}

    def get_priority(node: int) -> tuple[bool, int, float, int]:
        has_children = not remaining[node].isdisjoint(directed.succ[node])
        undirected = () if has_children else remaining[node].difference(directed.pred[node])
        collider_count = sum(len(remaining[node]) - 1 - len(remaining[node] & remaining[other]) for other in undirected)
        return has_children, collider_count, node_strengths[node], node

    heap, arcs = sorted(map(get_priority, remaining)), []
    while remaining:
        # Removing a sink only lowers its neighbors' keys, so a node's newest heap entry is popped first.
        if (sink := heapq.heappop(heap)[-1]) in remaining:
            parents = sorted(remaining.pop(sink))
            for parent in parents:
                remaining[parent].remove(sink)
                arcs.append((parent, sink))
            for parent in parents:
                heapq.heappush(heap, get_priority(parent))
    return arcs
