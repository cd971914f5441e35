"""Triangulation: the elimination order of a row's unobserved variables, and the table that each elimination needs.

Eliminating a variable connects its remaining neighbors. It and they form a bucket. The buckets form a junction tree,
in which a bucket's parent is the bucket of the neighbor that is eliminated first.
"""

from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray, UInt8Array, UInt64Array
from bnscale._utils.jit import inline, subroutine
from bnscale._utils.math import find_lowest_bit
from bnscale._utils.random import hash_uint64, to_unit_interval
from bnscale.models.network import UNOBSERVED

MAX_WIDTH = 40  # no table of over 2^40 cells is planned, so none has more axes
INFEASIBLE = 2**62
MAX_ATTEMPTS = 32
CELLS_PER_STEP = 2000  # the table cells per variable that justify one more attempt


class EliminationPlan(NamedTuple):
    state_counts: IntArray  # by variable
    is_maximized: BoolArray  # by variable; maximized variables are eliminated after the summed ones
    codes: UInt8Array  # the current row
    signature: UInt64Array  # one word: a hash of the unobserved variables and scopes that the plan is valid for
    hidden: IntArray  # the unobserved variables; `adjacency` and `costs` are indexed like this list
    hidden_indices: IntArray  # by variable: its index in `hidden`
    adjacency: IntArray  # shape (2, hidden, words): neighbors as bit sets, before and during elimination
    costs: FloatArray
    bucket_indices: IntArray  # by variable
    scopes: IntArray  # shape (buckets, MAX_WIDTH): each bucket's variables in elimination order
    widths: IntArray
    table_offsets: IntArray  # by bucket
    neighbors: IntArray  # scratch, shape (2, hidden)
    stale: IntArray  # scratch: a bit set


def allocate_plan(state_counts: IntArray, is_maximized: BoolArray, max_hidden_count: int) -> EliminationPlan:
    def make_zeros(*shape: int) -> IntArray:
        return np.zeros(shape, np.int64)

    variable_count, word_count = len(state_counts), max_hidden_count // 64 + 1
    return EliminationPlan(
        state_counts, is_maximized, np.zeros(variable_count, np.uint8), np.zeros(1, np.uint64),
        make_zeros(variable_count), make_zeros(variable_count), make_zeros(2, max_hidden_count, word_count),
        np.zeros(max_hidden_count), make_zeros(variable_count), make_zeros(max_hidden_count, MAX_WIDTH),
        make_zeros(max_hidden_count), make_zeros(max_hidden_count + 1), make_zeros(2, max_hidden_count),
        make_zeros(word_count),
    )  # fmt: skip


@inline
def link_scope(plan: EliminationPlan, scope: IntArray) -> None:
    """Connect the unobserved variables of a factor's `scope` pairwise."""
    for first in scope:
        if plan.codes[first] == UNOBSERVED:
            for second in scope:
                if second != first and plan.codes[second] == UNOBSERVED:
                    _set_bit(plan.adjacency[0, plan.hidden_indices[first]], plan.hidden_indices[second])


@subroutine
def choose_elimination_order(plan: EliminationPlan, hidden_count: int) -> None:
    """Order the `hidden_count` variables; the plan's last table offset is then its cell count, or INFEASIBLE."""
    best_attempt, min_cell_count, attempt = 0, _eliminate_greedily(plan, hidden_count, 0), 1
    while attempt < MAX_ATTEMPTS and attempt * hidden_count * CELLS_PER_STEP < min_cell_count:
        cell_count = _eliminate_greedily(plan, hidden_count, attempt)
        if cell_count < min_cell_count:
            best_attempt, min_cell_count = attempt, cell_count
        attempt += 1
    if best_attempt < attempt - 1:
        _eliminate_greedily(plan, hidden_count, best_attempt)
    plan.table_offsets[hidden_count] = min_cell_count
    for bucket in range(hidden_count if min_cell_count < INFEASIBLE else 0):
        scope = plan.scopes[bucket]
        for axis in range(2, plan.widths[bucket]):
            while plan.bucket_indices[scope[axis - 1]] > plan.bucket_indices[scope[axis]]:
                scope[axis - 1], scope[axis] = scope[axis], scope[axis - 1]
                axis -= 1


@subroutine
def _eliminate_greedily(plan: EliminationPlan, hidden_count: int, attempt: int) -> int:
    """Eliminate the variable of lowest cost at each step (Kjærulff 1990). Return the total cell count."""
    adjacency, word_count = plan.adjacency[1], hidden_count // 64 + 1
    for index in range(hidden_count):
        for word in range(word_count):
            adjacency[index, word] = plan.adjacency[0, index, word]
    for index in range(hidden_count):
        plan.costs[index] = _compute_cost(plan, index, word_count, attempt)
    total = 0
    for bucket in range(hidden_count):
        chosen, min_cost = 0, np.inf
        for index in range(hidden_count):
            if plan.costs[index] < min_cost:
                chosen, min_cost = index, plan.costs[index]
        neighbors = plan.neighbors[0, : _list_bits(adjacency[chosen, :word_count], plan.neighbors[0])]
        cell_count = _count_cells(plan, chosen, neighbors)
        if cell_count > 2.0**MAX_WIDTH or len(neighbors) >= MAX_WIDTH:
            return INFEASIBLE
        plan.costs[chosen], plan.bucket_indices[plan.hidden[chosen]] = np.inf, bucket
        plan.scopes[bucket, 0] = plan.hidden[chosen]
        plan.widths[bucket] = len(neighbors) + 1
        plan.table_offsets[bucket] = total
        total += int(cell_count)
        for axis, neighbor in enumerate(neighbors):
            plan.scopes[bucket, axis + 1] = plan.hidden[neighbor]
        _remove_variable(plan, chosen, neighbors, word_count)
        for index in plan.neighbors[0, : _list_bits(plan.stale[:word_count], plan.neighbors[0])]:
            plan.costs[index] = _compute_cost(plan, index, word_count, attempt)
    return total


@inline
def _remove_variable(plan: EliminationPlan, chosen: int, neighbors: IntArray, word_count: int) -> None:
    """Remove `chosen` and connect its `neighbors`. Mark in `plan.stale` the variables whose cost may have changed."""
    adjacency = plan.adjacency[1]
    for word in range(word_count):
        plan.stale[word] = adjacency[chosen, word]
    for position, first in enumerate(neighbors):
        adjacency[first, chosen >> 6] &= ~(1 << (chosen & 63))
        for second in neighbors[:position]:
            if not _has_bit(adjacency[first], second):
                _set_bit(adjacency[first], second)
                _set_bit(adjacency[second], first)
                for word in range(word_count):
                    plan.stale[word] |= adjacency[first, word] & adjacency[second, word]


@subroutine
def _compute_cost(plan: EliminationPlan, index: int, word_count: int, attempt: int) -> float:
    """Return the fill-in edge count of eliminating a variable, weighted by state counts if `attempt` is even.

    The smaller table breaks ties. Attempts after the first two are perturbed pseudo-randomly.
    """
    adjacency, variable, state_counts = plan.adjacency[1], plan.hidden[index], plan.state_counts
    neighbors = plan.neighbors[1, : _list_bits(adjacency[index, :word_count], plan.neighbors[1])]
    cost = 1e18
    if len(neighbors) < MAX_WIDTH:
        cost = min(_count_cells(plan, index, neighbors) * 2.0**-MAX_WIDTH, 1e15)
        for position, first in enumerate(neighbors):
            for second in neighbors[:position]:
                if not _has_bit(adjacency[first], second):
                    cost += 1 if attempt & 1 else state_counts[plan.hidden[first]] * state_counts[plan.hidden[second]]
    if attempt > 1:
        cost *= 1.0 + to_unit_interval(hash_uint64(np.uint64(attempt << 32 | variable)))
    return (cost + 1e-9) * 1e30 if plan.is_maximized[variable] else cost


@inline
def _count_cells(plan: EliminationPlan, index: int, neighbors: IntArray) -> float:
    cell_count = float(plan.state_counts[plan.hidden[index]])
    for neighbor in neighbors:
        cell_count *= plan.state_counts[plan.hidden[neighbor]]
    return cell_count


@inline
def _has_bit(bits: IntArray, index: int) -> bool:
    return (bits[index >> 6] >> (index & 63)) & 1 != 0


@inline
def _set_bit(bits: IntArray, index: int) -> None:
    bits[index >> 6] |= 1 << (index & 63)


@inline
def _list_bits(bits: IntArray, indices: IntArray) -> int:
    bit_count = 0
    for word in range(len(bits)):
        remaining = bits[word]
        while remaining:
            indices[bit_count] = 64 * word + find_lowest_bit(remaining)
            remaining &= remaining - 1
            bit_count += 1
    return bit_count
