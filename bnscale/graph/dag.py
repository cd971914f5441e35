"""A DAG stored as parent lists, which kernels modify in place. A slot is an index into a node's parent list."""

from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray, Int32Array, IntArray, NodeIndices
from bnscale._utils.jit import inline, inline_view, kernel, subroutine
from bnscale._utils.math import copy_array, find_index

Edges = NodeIndices  # shape (edge_count, 2): source, target


class Dag(NamedTuple):
    parents: NodeIndices  # shape (variable_count, max_parents); row v holds parent_counts[v] parents, unordered
    parent_counts: Int32Array


def build_dag(edges: Edges, variable_count: int, max_parents: int | None = None) -> Dag:
    """Build a DAG from `edges`, with `max_parents` slots for each node (by default the largest in-degree)."""
    edges = edges[np.argsort(edges[:, 1], kind="stable")]
    parent_counts = np.bincount(edges[:, 1], minlength=variable_count).astype(np.int32)
    slot_count = parent_counts.max() if max_parents is None else max_parents
    dag = Dag(np.zeros((variable_count, slot_count), np.int32), parent_counts)
    dag.parents[mark_filled_slots(dag)] = edges[:, 0]
    return dag


def mark_filled_slots(dag: Dag) -> BoolArray:
    return np.arange(dag.parents.shape[1]) < dag.parent_counts[:, None]


def get_edges(dag: Dag) -> Edges:
    """Return the edges of `dag`, sorted by target and then by slot."""
    targets, slots = np.nonzero(mark_filled_slots(dag))
    return np.column_stack([dag.parents[targets, slots], targets]).astype(np.int32)


def make_empty_edges() -> Edges:
    """Return an edge array with no rows."""
    return np.empty((0, 2), np.int32)


def find_topological_order(dag: Dag) -> NodeIndices:
    order = np.empty_like(dag.parent_counts)
    sort_topologically(dag, order, np.empty_like(order), np.empty_like(order))
    return order


def compute_topological_ranks(edges: Edges, ranks: IntArray) -> IntArray:
    """Return each node's index in a topological order of `edges` that follows the permutation `ranks` if it can."""
    # The sort visits nodes in index order, so relabel them by rank.
    return np.argsort(find_topological_order(build_dag(ranks[edges].astype(np.int32), len(ranks))))[ranks]


def compute_group_offsets(groups: IntArray | Int32Array, group_count: int) -> IntArray:
    """Return the `group_count` + 1 boundaries of the groups in an array that is sorted by the labels `groups`."""
    return np.concatenate([[0], np.cumsum(np.bincount(groups, minlength=group_count))])


@inline_view
def get_parents(dag: Dag, child: int) -> NodeIndices:
    """Return a view of the parents of `child`."""
    return dag.parents[child, : dag.parent_counts[child]]


@inline
def has_edge(dag: Dag, source: int, target: int) -> bool:
    """Return whether `dag` contains `source` → `target`."""
    return find_index(get_parents(dag, target), source) >= 0


@inline
def set_parents(dag: Dag, child: int, parents: NodeIndices) -> None:
    """Replace the parents of `child` with `parents`."""
    copy_array(parents, dag.parents[child])
    dag.parent_counts[child] = len(parents)


@inline
def add_parent(dag: Dag, child: int, parent: int) -> None:
    """Append `parent` to the parents of `child`, which must have a free slot."""
    dag.parents[child, dag.parent_counts[child]] = parent
    dag.parent_counts[child] += 1


@inline
def remove_slot(dag: Dag, child: int, slot: int) -> None:
    """Remove the parent of `child` at `slot`, and move its last parent there."""
    dag.parent_counts[child] -= 1
    dag.parents[child, slot] = dag.parents[child, dag.parent_counts[child]]


@subroutine
def get_latest_time(parents: NodeIndices, times: FloatArray) -> float:
    """Return the maximum of `times` over `parents`, or 0 if there are none."""
    latest = 0.0
    for parent in parents:
        latest = max(latest, times[parent])
    return latest


@kernel
def sort_topologically(dag: Dag, order: NodeIndices, stack: NodeIndices, visited_counts: Int32Array) -> None:
    """Fill `order` by depth-first search so that parents precede children. The other arrays are scratch."""
    visited_counts[:] = -1
    sorted_count = 0
    for root in range(len(order)):
        if visited_counts[root] >= 0:
            continue
        stack[0], visited_counts[root], depth = root, 0, 0
        while depth >= 0:
            node = stack[depth]
            if visited_counts[node] == dag.parent_counts[node]:
                order[sorted_count] = node
                sorted_count += 1
                depth -= 1
                continue
            parent = dag.parents[node, visited_counts[node]]
            visited_counts[node] += 1
            if visited_counts[parent] < 0:
                depth += 1
                stack[depth], visited_counts[parent] = parent, 0
