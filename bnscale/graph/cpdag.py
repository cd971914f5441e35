"""Compelled edges: those with the same direction in every Markov-equivalent DAG that satisfies the constraints."""

import numpy as np

from bnscale._utils.arrays import BoolArray, NodeIndices
from bnscale._utils.jit import inline, kernel, subroutine
from bnscale._utils.math import find_index
from bnscale.graph.constraints import EdgeConstraints, allows_edge, requires_edge
from bnscale.graph.dag import Dag, Edges, build_dag, find_topological_order, get_parents, has_edge, mark_filled_slots


def find_compelled_edges(edges: Edges, constraints: EdgeConstraints) -> BoolArray:
    """Return a mask of the `edges` of a DAG that are directed in its CPDAG under `constraints`."""
    dag = build_dag(edges, len(constraints.nodes))
    compelled = np.zeros(dag.parents.shape, np.bool_)
    mark_compelled(dag, constraints, find_topological_order(dag), compelled)
    is_compelled = np.empty(len(edges), np.bool_)
    is_compelled[np.argsort(edges[:, 1], kind="stable")] = compelled[mark_filled_slots(dag)]
    return is_compelled


@kernel
def mark_compelled(dag: Dag, constraints: EdgeConstraints, order: NodeIndices, compelled: BoolArray) -> None:
    """Set `compelled[child, slot]` for each parent slot of `dag`. `order` is a topological order.

    Mark the v-structures and the edges that `constraints` orients, then close under the four rules of Meek (1995).
    """
    for child in order:
        for slot, parent in enumerate(get_parents(dag, child)):
            compelled[child, slot] = (
                _is_in_v_structure(dag, parent, child)
                or not allows_edge(constraints, child, parent)
                or requires_edge(constraints, parent, child)
                or constraints.nodes[parent]["treatment"] != constraints.nodes[child]["treatment"]
            )
    changed = True
    while changed:
        changed = False
        for child in order:
            for slot, parent in enumerate(get_parents(dag, child)):
                if not compelled[child, slot] and _is_compelled_by_meek(dag, compelled, parent, child):
                    compelled[child, slot] = changed = True


@inline
def _is_adjacent(dag: Dag, first: int, second: int) -> bool:
    return has_edge(dag, first, second) or has_edge(dag, second, first)


@inline
def _is_in_v_structure(dag: Dag, parent: int, child: int) -> bool:
    for spouse in get_parents(dag, child):
        if spouse != parent and not _is_adjacent(dag, spouse, parent):
            return True
    return False


@subroutine
def _is_compelled_by_meek(dag: Dag, compelled: BoolArray, parent: int, child: int) -> bool:
    """Return whether reversing `parent` → `child`, which is in no v-structure, would create one, or a cycle."""
    for slot, grandparent in enumerate(get_parents(dag, parent)):
        if compelled[parent, slot] and not has_edge(dag, grandparent, child):
            return True  # rule 1
    for slot, spouse in enumerate(get_parents(dag, child)):
        if not compelled[child, slot]:
            continue
        parent_slot = find_index(get_parents(dag, spouse), parent)
        if parent_slot >= 0 and compelled[spouse, parent_slot]:
            return True  # rule 2
        for third in get_parents(dag, child):
            if parent_slot >= 0 and third != spouse and not _is_adjacent(dag, third, spouse):
                return True  # rule 3
        for source_slot, source in enumerate(get_parents(dag, spouse)):
            is_directed = compelled[spouse, source_slot]
            if is_directed and _is_adjacent(dag, source, parent) and not has_edge(dag, source, child):
                return True  # rule 4
    return False
