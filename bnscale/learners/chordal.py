"""`chordal`: forward selection of a decomposable model (Petitjean, Webb and Nicholson 2013).

An edge keeps a graph chordal exactly if the common neighbors of its ends separate them. Its gain depends only on those
neighbors, so adding an edge changes the gains of few others.
"""

import heapq
import time
from functools import partial

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from bnscale.config.method import MethodSettings
from bnscale.exceptions import InputError
from bnscale.graph.constraints import count_allowed_parents, mark_allowed_edges
from bnscale.graph.dag import Edges
from bnscale.learners.base import Learner
from bnscale.learners.single_graph import LearnedDag, compute_deadline, run_single_graph, to_edges
from bnscale.preprocessing.dataset_spec import DatasetSpec
from bnscale.scores.posterior import Posterior
from bnscale.scores.problem import Problem
from bnscale.search.batch_scoring import compute_addition_gains, get_allowed_parents

_MAX_PASSES = 8  # of adding and then removing edges
_UNDIRECTED = "method.name chordal learns an undirected model, so it cannot restrict the directions of edges"


def _check_knowledge(_settings: MethodSettings, spec: DatasetSpec) -> None:
    if len(spec.constraints.pairs) or (count_allowed_parents(spec.constraints)[0] < len(spec.names) - 1).any():
        raise InputError(f"{_UNDIRECTED}. Remove knowledge and annotations.time, or use method.name search.")


def _learn_chordal(problem: Problem, settings: MethodSettings, _rng: np.random.Generator) -> LearnedDag:
    posterior, nodes, deadline = problem.create_posterior(), range(problem.variable_count), compute_deadline(settings)
    neighbors, components = [set[int]() for _ in nodes], DisjointSet(nodes)
    queue: list[tuple[float, int, int, int]] = []  # negative gain, the ends, and the number of common neighbors

    def push_gains(child: int, separator: set[int], candidates: np.ndarray) -> None:
        if len(separator) < problem.max_parents:
            gains = compute_addition_gains(posterior, child, np.array(sorted(separator), np.int32), candidates)
            for gain, other in zip(gains[gains > 0].tolist(), candidates[gains > 0].tolist(), strict=True):
                heapq.heappush(queue, (-gain, child, other, len(separator)))

    def push_neighbors_of(middle: int, node: int) -> None:
        for other in sorted(neighbors[middle] - neighbors[node] - {node}):
            push_gains(node, neighbors[node] & neighbors[other], np.array([other]))

    for node in nodes:
        push_gains(node, set(), get_allowed_parents(problem.constraints, node))
    for _ in range(_MAX_PASSES):
        while queue and time.monotonic() < deadline:
            _, first, second, separator_size = heapq.heappop(queue)
            separator = neighbors[first] & neighbors[second]
            if len(separator) != separator_size or second in neighbors[first]:
                continue
            if (
                _are_connected(neighbors, first, second, separator)
                if separator
                else components.connected(first, second)
            ):
                continue
            components.merge(first, second)
            neighbors[first].add(second)
            neighbors[second].add(first)
            push_neighbors_of(second, first)
            push_neighbors_of(first, second)
        if queue or not _remove_redundant_edges(posterior, neighbors):
            break
        for node in nodes:
            for middle in sorted(neighbors[node]):
                push_neighbors_of(middle, node)
    edges = _orient_edges(neighbors)
    if not mark_allowed_edges(problem.constraints, edges).all():
        raise InputError(f"{_UNDIRECTED}, as a named model.score does for a mixed table. Use model.score auto.")
    return LearnedDag(edges, time.monotonic() < deadline)


def _remove_redundant_edges(posterior: Posterior, neighbors: list[set[int]]) -> bool:
    """Remove the edges that later ones explain, and return whether there were any. Each must lie in only one clique."""
    removed_count = 0
    for first, second in [
        (node, other) for node, others in enumerate(neighbors) for other in sorted(others) if node < other
    ]:
        separator = neighbors[first] & neighbors[second]
        if separator and all(separator - {node} <= neighbors[node] for node in separator):
            parents, ends = np.array(sorted(separator), np.int32), np.array([first, second])
            gains = (compute_addition_gains(posterior, child, parents, ends[ends != child])[0] for child in ends)
            if max(gains) < 0:
                neighbors[first].remove(second)
                neighbors[second].remove(first)
                removed_count += 1
    return removed_count > 0


def _are_connected(neighbors: list[set[int]], first: int, second: int, separator: set[int]) -> bool:
    """Return whether a path avoids `separator`. The search from the end with the smaller frontier advances."""
    frontiers, visited = [{first}, {second}], {first, second} | separator
    while all(frontiers):
        frontiers.sort(key=len)
        reached = set[int]().union(*(neighbors[node] for node in frontiers[0]))
        if reached & frontiers[1]:
            return True
        frontiers[0] = reached - visited
        visited |= reached
    return False


def _orient_edges(neighbors: list[set[int]]) -> Edges:
    """Order the nodes by maximum cardinality search (Tarjan and Yannakakis 1984), which creates no collider."""
    counts, parents = np.zeros(len(neighbors)), [list[int]() for _ in neighbors]
    for _ in neighbors:
        node = int(counts.argmax())
        parents[node] = sorted(other for other in neighbors[node] if counts[other] == -np.inf)
        counts[node] = -np.inf
        counts[list(neighbors[node])] += 1
    return to_edges(parents)


LEARNER = Learner(partial(run_single_graph, _learn_chordal), _check_knowledge)
