"""The search move: relocate one node to its best position in the order or, at a temperature, to a sampled position.

The order is stored as a real-valued time for each node. When a node passes a neighbor, the later of the two may gain
the other as a parent and the earlier may lose one; both parent sets are then reoptimized greedily (as in FLOP:
Wienöbst, Henckel and Weichwald 2025). Only neighbors are passed, so the cost is independent of the variable count.
"""

import math
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray, Int32Array, IntArray, NodeIndices, UInt64Array
from bnscale._utils.jit import inline, kernel, subroutine
from bnscale._utils.math import NEG_INF
from bnscale._utils.random import draw_log_weighted, draw_uniform
from bnscale.graph.dag import Dag, add_parent, get_parents
from bnscale.scores.posterior import Posterior
from bnscale.search.candidates import get_neighbors
from bnscale.search.parent_set_graph import (
    ParentSetGraph,
    add_swap_links,
    find_removal_link,
    get_log_posterior,
    get_removal_links,
    get_score_tolerance,
    is_nearly_full,
    lookup_family,
    optimize_family,
    traverse_link,
)

_MIN_INTERVAL = 1e-9  # no node is inserted between two times that are closer than this


class OrderedDag(NamedTuple):
    dag: Dag
    log_posteriors: FloatArray  # of each node's family
    times: FloatArray  # parents precede their children; infinite for a node that may not be a parent


class NodeQueue(NamedTuple):
    """A FIFO ring buffer that contains each node at most once."""

    nodes: NodeIndices
    is_queued: BoolArray
    counters: IntArray  # the number of pops and the number of pushes


class RelocationState(NamedTuple):
    """The state of `relocate_nodes`. A node with n neighbors has n + 1 positions relative to them."""

    families: Int32Array  # each node's current family in the ParentSetGraph
    queue: NodeQueue  # nodes whose best position may have changed
    node_families: Int32Array  # scratch: the family of the moving node at each position
    neighbor_families: Int32Array  # scratch: the family of each neighbor after it is passed
    gains: FloatArray  # scratch: the change in log posterior at each position
    lookahead: float  # a scan stops after more than lookahead * parent count consecutive losses at edges
    rng_state: UInt64Array


def create_relocation_state(graph: ParentSetGraph, lookahead: float, rng_state: UInt64Array) -> RelocationState:
    variable_count, max_degree = len(graph.neighbors.offsets) - 1, len(graph.candidates)
    queue = NodeQueue(np.empty(variable_count, np.int32), np.zeros(variable_count, np.bool_), np.zeros(2, np.int64))
    scratch = np.empty(max_degree, np.int32), np.empty(max_degree, np.int32), np.empty(max_degree)
    return RelocationState(np.empty(variable_count, np.int32), queue, *scratch, lookahead, rng_state)


@kernel
def relocate_nodes(
    posterior: Posterior, graph: ParentSetGraph, solution: OrderedDag, state: RelocationState, nodes: NodeIndices,
    temperatures: FloatArray, max_new_families: int,
) -> tuple[int, bool]:  # fmt: skip
    """Relocate `nodes` at `temperatures`, then the nodes around each change, until no move improves `solution`.

    Stop early if `graph` is nearly full or has grown by `max_new_families`. Return the number of `nodes` processed and
    whether all work is done.
    """
    dag, times, families, queue = solution.dag, solution.times, state.families, state.queue
    for child in range(len(families)):
        families[child] = lookup_family(posterior, graph, child, get_parents(dag, child))
    for child in range(len(families)):
        _set_family(graph, state, child, optimize_family(posterior, graph, times, child, families[child]), True)
    moved_count, family_limit = 0, graph.sizes[0] + max_new_families
    while moved_count < len(nodes) or queue.counters[0] < queue.counters[1]:
        is_listed = moved_count < len(nodes)
        node, temperature = (nodes[moved_count], temperatures[moved_count]) if is_listed else (_pop_node(queue), 0.0)
        moved_count = min(moved_count + 1, len(nodes))
        _relocate_node(posterior, graph, times, state, node, temperature)
        if graph.sizes[0] > family_limit or is_nearly_full(graph):
            break
    for child, family in enumerate(families):
        solution.log_posteriors[child], dag.parent_counts[child] = get_log_posterior(graph, family), 0
        for record in get_removal_links(graph, family):
            add_parent(dag, child, record["removed"])
    return moved_count, moved_count == len(nodes) and queue.counters[0] == queue.counters[1]


@inline
def _relocate_node(
    posterior: Posterior, graph: ParentSetGraph, times: FloatArray, state: RelocationState, node: int,
    temperature: float,
) -> None:  # fmt: skip
    """Move `node` to a position drawn with probability ∝ exp(gain / `temperature`), or to the best if that is 0."""
    families, rng_state = state.families, state.rng_state
    if not graph.families[families[node]]["has_swaps"]:
        add_swap_links(posterior, graph, node, families[node])
        _set_family(graph, state, node, optimize_family(posterior, graph, times, node, families[node]), True)
    if times[node] == math.inf:
        return
    neighbors = get_neighbors(graph.neighbors, node)
    origin = _sort_by_time(neighbors, times, times[node])
    gains = state.gains[: len(neighbors) + 1]
    gains[:] = NEG_INF
    gains[origin] = 0.0
    for step in range(-1, 2, 2):
        _scan_positions(posterior, graph, times, state, node, origin, step, temperature)

    tolerance = get_score_tolerance(get_log_posterior(graph, families[node]))
    position = _draw_position(rng_state, gains, temperature) if temperature else _find_best(rng_state, gains, tolerance)
    if position == origin:
        return
    earliest = times[neighbors[position - 1]] if position > 0 else times[neighbors[0]] - 2.0
    latest = times[neighbors[position]] if position < len(neighbors) else earliest + 2.0
    times[node] = earliest + (latest - earliest) * (0.1 + 0.8 * draw_uniform(rng_state))
    enqueue = temperature > 0 or gains[position] > 2 * tolerance
    _set_family(graph, state, node, state.node_families[position], enqueue)
    for index in range(min(position, origin), max(position, origin)):
        if state.neighbor_families[index] != families[neighbors[index]]:
            _set_family(graph, state, neighbors[index], state.neighbor_families[index], enqueue)


@inline
def _sort_by_time(neighbors: NodeIndices, times: FloatArray, time: float) -> int:
    """Insertion-sort `neighbors`, which the previous call left nearly sorted. Return how many precede `time`."""
    earlier_count = 0
    for start in range(len(neighbors)):
        neighbor, index = neighbors[start], start
        earlier_count += times[neighbor] < time
        while index > 0 and times[neighbors[index - 1]] > times[neighbor]:
            neighbors[index] = neighbors[index - 1]
            index -= 1
        neighbors[index] = neighbor
    return earlier_count


@inline
def _scan_positions(
    posterior: Posterior, graph: ParentSetGraph, times: FloatArray, state: RelocationState, node: int, position: int,
    step: int, temperature: float,
) -> None:  # fmt: skip
    """Record in `state` the gain and the families at each position of `node` from `position`, in direction `step`."""
    neighbors, original_time, family = get_neighbors(graph.neighbors, node), times[node], state.families[node]
    gain = gain_at_last_edge = 0.0
    loss_count, max_loss_count = 0, state.lookahead * len(get_removal_links(graph, family))
    while 0 <= position + step <= len(neighbors) and loss_count <= max_loss_count:
        index = position - (step < 0)
        other, position = neighbors[index], position + step
        if 0 <= index + step < len(neighbors) and abs(times[neighbors[index + step]] - times[other]) < _MIN_INTERVAL:
            break
        times[node] = times[other] + 0.1 * _MIN_INTERVAL * step
        other_family = state.families[other]
        gain -= get_log_posterior(graph, family) + get_log_posterior(graph, other_family)
        earlier, earlier_family = (other, other_family) if step > 0 else (node, family)
        later, later_family = (node, family) if step > 0 else (other, other_family)
        link = find_removal_link(graph, earlier_family, later)
        if link >= 0:
            subset = traverse_link(posterior, graph, earlier, earlier_family, link)
            earlier_family = optimize_family(posterior, graph, times, earlier, subset)
            if get_log_posterior(graph, earlier_family) == NEG_INF:
                break
        later_family = optimize_family(posterior, graph, times, later, later_family)
        family, other_family = (later_family, earlier_family) if step > 0 else (earlier_family, later_family)
        gain += get_log_posterior(graph, family) + get_log_posterior(graph, other_family)
        state.node_families[position], state.neighbor_families[index] = family, other_family
        state.gains[position] = gain
        if link >= 0:
            loss_count = loss_count + 1 if gain < min(gain_at_last_edge, -temperature) - 1e-3 else 0
            gain_at_last_edge = gain
    times[node] = original_time


@inline
def _draw_position(rng_state: UInt64Array, gains: FloatArray, temperature: float) -> int:
    for position in range(len(gains)):
        gains[position] /= temperature
    return draw_log_weighted(rng_state, gains)


@inline
def _find_best(rng_state: UInt64Array, gains: FloatArray, tolerance: float) -> int:
    """Return the argmax of `gains`. Ties are broken at random, which lets the search move among equivalent DAGs."""
    best_position, best_gain, tie_count = 0, 0.0, 0
    for position, gain in enumerate(gains):
        if gain > best_gain - tolerance:
            tie_count = 1 if gain > best_gain + tolerance else tie_count + 1
            if draw_uniform(rng_state) * tie_count < 1.0:
                best_position, best_gain = position, gain
    return best_position


@subroutine
def _set_family(graph: ParentSetGraph, state: RelocationState, child: int, family: int, enqueue: bool) -> None:
    """Assign `family` to `child`. If `enqueue` is set, queue both endpoints of each edge that changes."""
    previous, state.families[child] = state.families[child], family
    if enqueue and family != previous:
        _push_node(state.queue, child)
        _push_parent_difference(graph, state.queue, previous, family)
        _push_parent_difference(graph, state.queue, family, previous)


@inline
def _push_parent_difference(graph: ParentSetGraph, queue: NodeQueue, family: int, other_family: int) -> None:
    for record in get_removal_links(graph, family):
        if find_removal_link(graph, other_family, record["removed"]) < 0:
            _push_node(queue, record["removed"])


@inline
def _push_node(queue: NodeQueue, node: int) -> None:
    if not queue.is_queued[node]:
        queue.is_queued[node] = True
        queue.nodes[queue.counters[1] % len(queue.nodes)] = node
        queue.counters[1] += 1


@inline
def _pop_node(queue: NodeQueue) -> int:
    node = queue.nodes[queue.counters[0] % len(queue.nodes)]
    queue.counters[0] += 1
    queue.is_queued[node] = False
    return node
