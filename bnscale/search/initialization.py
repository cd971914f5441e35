"""Initial states of a search: the required edges, and a random order that is compatible with the constraints."""

import networkx as nx
import numpy as np

from bnscale._utils.arrays import FloatArray
from bnscale._utils.math import NEG_INF
from bnscale.exceptions import InputError
from bnscale.graph.constraints import NO_TIER, get_required_edges
from bnscale.graph.dag import Edges, compute_topological_ranks
from bnscale.scores.problem import Problem
from bnscale.search.interactions import Triples


def make_required_dag(problem: Problem) -> Edges:
    """Return the required edges of `problem`. Raise InputError if their DAG cannot be scored."""
    edges = get_required_edges(problem.constraints)
    if len(edges) and (problem.score_dag(edges).log_posteriors == NEG_INF).any():
        raise InputError(
            "knowledge.required gives a variable a parent set that cannot be scored: the parents are collinear, or too "
            f"many for {problem.row_count:,} rows. Remove edges from knowledge.required."
        )
    return edges


def draw_initial_dag(problem: Problem, interactions: Triples, rng: np.random.Generator) -> Edges:
    """Return the required edges plus, in random order, the `interactions` that add no cycle or third parent."""
    graph = nx.DiGraph(make_required_dag(problem).tolist())
    graph.add_nodes_from(interactions.ravel().tolist())
    for child, *pair in rng.permutation(interactions).tolist():
        if set(graph.predecessors(child)) <= set(pair) and nx.descendants(graph, child).isdisjoint(pair):
            graph.add_edges_from((parent, child) for parent in pair)
    return np.array(graph.edges, np.int32).reshape(-1, 2)


def draw_times(problem: Problem, edges: Edges, rng: np.random.Generator) -> FloatArray:
    """Draw a topological order of `edges`, as times. Roots and early tiers come first, so that they can be parents."""
    nodes = problem.constraints.nodes
    tiers = np.where(nodes["tier"] == NO_TIER, rng.integers(nodes["tier"].max() + 2, size=len(nodes)), nodes["tier"])
    preferred_order = np.lexsort([rng.random(len(nodes)), tiers, nodes["type_rank"], nodes["may_be_child"]])
    times = compute_topological_ranks(edges, np.argsort(preferred_order)).astype(float)
    times[~nodes["may_be_parent"]] = np.inf
    return times
