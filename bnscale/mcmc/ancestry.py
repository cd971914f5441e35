"""Finding which of a move's nodes (its members) are ancestors of a node, which suffices to keep the move acyclic."""

from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import Int32Array, IntArray, NodeIndices, UInt64Array
from bnscale._utils.jit import inline, subroutine
from bnscale._utils.random import draw_uniform
from bnscale.graph.dag import Dag

ABORTED = -1
_MIN_VISIT_BUDGET = 400


class AncestorSearch(NamedTuple):
    """A memoized depth-first search along parent edges."""

    masks: IntArray  # for each visited node, the members with a path to it through non-members
    visit_ids: IntArray  # the ID of the last search that visited each node
    stack: NodeIndices
    next_slots: Int32Array  # for each stack entry, the parent slot to visit next
    counters: IntArray  # the current search's ID, and its remaining visit budget


def allocate_ancestor_search(variable_count: int) -> AncestorSearch:
    masks, visit_ids = np.zeros((2, variable_count), np.int64)
    stack, next_slots = np.empty((2, variable_count), np.int32)
    return AncestorSearch(masks, visit_ids, stack, next_slots, np.zeros(2, np.int64))


@inline
def start_ancestor_search(search: AncestorSearch, members: NodeIndices, rng_state: UInt64Array) -> None:
    """Start a search for `members` with a random visit budget.

    A search reads only edges that the move cannot change, so aborting preserves detailed balance. The budget keeps a
    move's cost independent of the graph's size, and its heavy tail gives every move a positive probability.
    """
    search.counters[0] += 1
    search.counters[1] = int(_MIN_VISIT_BUDGET / max(draw_uniform(rng_state), 1e-9))
    for index, member in enumerate(members):
        search.masks[member], search.visit_ids[member] = 1 << index, search.counters[0]


@inline
def find_ancestor_members(search: AncestorSearch, dag: Dag, node: int) -> int:
    """Return the bit mask of members with a path to `node` through non-members (for a member, itself), or ABORTED."""
    if search.visit_ids[node] == search.counters[0]:
        return search.masks[node] if search.counters[1] >= 0 else ABORTED
    return _visit_ancestors(search, dag, node)


@subroutine
def _visit_ancestors(search: AncestorSearch, dag: Dag, start: int) -> int:
    search_id = search.counters[0]
    search.stack[0], search.next_slots[0], depth = start, 0, 0
    search.visit_ids[start], search.masks[start] = search_id, 0
    while depth >= 0:
        node = search.stack[depth]
        if search.next_slots[depth] == dag.parent_counts[node]:
            depth -= 1
            continue
        parent = dag.parents[node, search.next_slots[depth]]
        if search.visit_ids[parent] == search_id:
            search.masks[node] |= search.masks[parent]
            search.next_slots[depth] += 1
            continue
        search.counters[1] -= 1
        if search.counters[1] < 0:
            break
        depth += 1
        search.stack[depth], search.next_slots[depth] = parent, 0
        search.visit_ids[parent], search.masks[parent] = search_id, 0
    return search.masks[start] if search.counters[1] >= 0 else ABORTED
