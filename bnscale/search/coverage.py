"""Selects the contingency tables to count on sharded rows, so that a DAG and its neighborhood can be scored."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

import networkx as nx
import numpy as np

from bnscale._utils.arrays import Int32Array
from bnscale.graph.constraints import EdgeConstraints, get_required_edges
from bnscale.graph.cpdag import find_compelled_edges
from bnscale.graph.dag import Edges
from bnscale.scores.problem import Problem
from bnscale.search.batch_scoring import compute_addition_gains, get_allowed_parents
from bnscale.stats.contingency import MAX_TABLE_CELLS
from bnscale.stats.table_index import Members, count_cells
from bnscale.stats.table_packing import pack_tables

TOTAL_CELLS, _MIN_CELLS, _MAX_CELLS = 1 << 23, 1 << 10, 1 << 16  # the largest table still fits a CPU cache
_MAX_SCAN_CELLS = 256
_MAX_ADDITIONAL_CANDIDATES = 8
_MAX_ENUMERATED_CLIQUE = 5
_MIN_GAIN = -12.0  # in log units: a parent with a lower gain has a probability below 1e-5


def build_digraph(edges: Edges, variable_count: int) -> nx.DiGraph:
    """Build a NetworkX graph of `variable_count` nodes from `edges`, with sorted adjacency lists."""
    graph = nx.empty_graph(variable_count, nx.DiGraph)
    graph.add_edges_from(sorted(edges.tolist()))
    return graph


def get_family(graph: nx.DiGraph, child: int) -> Members:
    """Return `child` followed by its parents in `graph`."""
    return (child, *graph.predecessors(child))


def prune_to_countable(edges: Edges, level_counts: Int32Array, constraints: EdgeConstraints) -> Edges:
    """Drop the `edges` that would take a family's table past MAX_TABLE_CELLS. Required edges have priority."""
    required = get_required_edges(constraints).tolist()
    cell_counts, kept = level_counts.astype(object), []
    for source, target in sorted(edges.tolist(), key=lambda edge: edge not in required):
        if cell_counts[target] * int(level_counts[source]) <= MAX_TABLE_CELLS:
            cell_counts[target] *= int(level_counts[source])
            kept.append((source, target))
    return np.array(kept, np.int32).reshape(-1, 2)


def plan_tables(
    dags: Sequence[Edges], candidate_edges: Edges, counted: Sequence[Members], level_counts: Int32Array,
    total_cells: int = TOTAL_CELLS,
) -> list[Members]:  # fmt: skip
    """Return the tables missing from `counted` for all `dags`, and for moves and `candidate_edges` from the first.

    `total_cells` is their approximate size, unless the families alone are larger.
    """
    variable_count = len(level_counts) - 1
    graphs = [build_digraph(edges, variable_count) for edges in dags]
    max_cells = int(np.clip(total_cells // variable_count, _MIN_CELLS, _MAX_CELLS))
    requested = [set(get_family(graph, child)) for graph in graphs for child in graph]
    requested += _iter_move_sets(graphs[0], build_digraph(candidate_edges, variable_count), level_counts, max_cells)
    return pack_tables(requested, counted, level_counts, max_cells)


def plan_scans(families: Iterable[Members], level_counts: Int32Array) -> list[Members]:
    """Return variable sets such that each of `families` is a subset of one."""
    return pack_tables(families, [], level_counts, _MAX_SCAN_CELLS)


def list_class_families(edges: Edges, constraints: EdgeConstraints) -> list[Members]:
    """Return the families of the DAGs that are equivalent to `edges` under `constraints`, each with sorted parents.

    Each has the compelled parents of a family of `edges`, and a subset of that family's other members.
    """
    size, families = len(constraints.nodes), set[Members]()
    dag, compelled = build_digraph(edges, size), build_digraph(edges[find_compelled_edges(edges, constraints)], size)
    for node in dag:
        fixed = list(compelled.predecessors(node))
        clique = set(get_family(dag, node)).difference(fixed)
        sizes = range(len(clique)) if len(clique) <= _MAX_ENUMERATED_CLIQUE else [len(clique) - 1]
        for child in clique:
            subsets = (subset for count in sizes for subset in combinations(clique - {child}, count))
            families.update((child, *sorted([*fixed, *subset])) for subset in subsets)
    return sorted(families)


def _iter_move_sets(
    dag: nx.DiGraph, candidate_graph: nx.DiGraph, level_counts: Int32Array, max_cells: int
) -> Iterator[set[int]]:
    def extend_family(node: int, additions: Iterable[Iterable[int]]) -> set[int]:
        members = set(get_family(dag, node))
        for addition in additions:
            if count_cells(extended := members.union(addition), level_counts) <= max_cells:
                members = extended
        return members

    for node in dag:
        child_families = [get_family(dag, child) for child in dag.successors(node)]
        yield from (extend_family(node, [family]) for family in child_families)  # to reverse one edge
        yield extend_family(node, [*([child] for child in dag.successors(node)), *child_families])  # to reverse several
        yield extend_family(node, ([parent] for parent in candidate_graph.predecessors(node)))


def find_additional_candidates(problem: Problem, family: Members, excluded: Iterable[int]) -> list[int]:
    """Return the best parents outside `excluded` that `family` could add. `problem` must hold the family's scan."""
    child, parents = family[0], np.array(family[1:], np.int32)
    candidates = np.setdiff1d(get_allowed_parents(problem.constraints, child), [*parents, *excluded])
    if len(parents) >= problem.max_parents or not len(candidates):
        return []
    with np.errstate(invalid="ignore"):  # constraints may exclude the family itself
        gains = compute_addition_gains(problem.create_posterior(), child, parents, candidates)
    best_indices = np.argsort(-gains, kind="stable")[:_MAX_ADDITIONAL_CANDIDATES]
    return candidates[best_indices[gains[best_indices] > _MIN_GAIN]].astype(int).tolist()
