"""Enumerating each node's candidate parent sets: those that chains have sampled, and those a few low-cost edits away.

Dijkstra's algorithm finds the sets in order of cost. Removing a parent costs 1. Adding one costs more the less often
the chains have connected it to the node and the more it lowers the log posterior. Unlike a table of all 2^K subsets,
the result stays small for a node with many parents.
"""

import math
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import FloatArray, Int32Array, IntArray, NodeIndices
from bnscale._utils.jit import inline, kernel, subroutine
from bnscale._utils.math import NEG_INF
from bnscale._utils.random import hash_uint64
from bnscale.graph.dag import compute_group_offsets
from bnscale.mcmc.state import MAX_CANDIDATES, CandidateParentSets
from bnscale.scores.posterior import Posterior, compute_addition_log_posteriors, compute_log_posterior

MAX_COST = 6
COST_PER_LOG_UNIT = 0.6
UNEXPANDED = -1  # the cost of an initial set that is included beyond `max_set_count`, without its neighbors


class InitialParentSets(NamedTuple):
    """The sources of Dijkstra's algorithm, grouped by node."""

    offsets: IntArray
    masks: IntArray
    costs: IntArray


class _BucketQueue(NamedTuple):
    """A bucket of parent sets for each cost, and a hash set of those already visited."""

    masks: IntArray  # shape (MAX_COST + 1, capacity)
    lengths: IntArray
    visited: IntArray
    node_buffers: NodeIndices  # rows: the parents, the possible additions, and the additions' candidate slots
    addition_log_posteriors: FloatArray


def build_parent_sets(
    posterior: Posterior, candidates: NodeIndices, min_costs: IntArray, initial: InitialParentSets, max_set_count: int
) -> CandidateParentSets:
    """`candidates` has a row for each node, padded with -1; `min_costs` holds the minimum cost of adding each."""
    capacity = max_set_count + np.diff(np.r_[0, np.cumsum(initial.costs == UNEXPANDED)][initial.offsets]).max()
    candidate_counts = (candidates >= 0).sum(axis=1).astype(np.int32)
    queue = _BucketQueue(
        np.empty((MAX_COST + 1, max_set_count * MAX_CANDIDATES + np.diff(initial.offsets).max()), np.int64),
        np.empty(MAX_COST + 1, np.int64),
        np.empty(1 << int(4 * capacity).bit_length(), np.int64),
        np.empty((3, MAX_CANDIDATES), np.int32),
        np.empty(MAX_CANDIDATES),
    )
    masks = np.zeros((len(candidates), capacity), np.int64)
    log_posteriors = np.full(masks.shape, NEG_INF)
    _fill_sets(posterior, candidates, candidate_counts, min_costs, initial, queue, max_set_count, masks, log_posteriors)
    order = np.argsort(-log_posteriors, axis=1, kind="stable")
    masks, log_posteriors = (np.take_along_axis(array, order, axis=1) for array in (masks, log_posteriors))
    is_valid = log_posteriors > NEG_INF
    offsets = compute_group_offsets(np.nonzero(is_valid)[0], len(candidates))
    return CandidateParentSets(candidates, candidate_counts, offsets, masks[is_valid], log_posteriors[is_valid])


@kernel
def _fill_sets(
    posterior: Posterior, candidate_parents: NodeIndices, candidate_counts: Int32Array, min_costs: IntArray,
    initial: InitialParentSets, queue: _BucketQueue, max_set_count: int, masks: IntArray, log_posteriors: FloatArray,
) -> None:  # fmt: skip
    for child in range(len(candidate_counts)):
        queue.lengths[:] = 0
        queue.visited[:] = -1
        for row in range(initial.offsets[child], initial.offsets[child + 1]):
            if initial.costs[row] != UNEXPANDED:
                _push_set(queue, initial.masks[row], initial.costs[row])
        column, candidates, costs = 0, candidate_parents[child, : candidate_counts[child]], min_costs[child]
        for cost in range(MAX_COST + 1):
            for mask in queue.masks[cost, : queue.lengths[cost]]:
                if column < max_set_count and _mark_visited(queue.visited, mask):
                    masks[child, column] = mask
                    log_posteriors[child, column] = _expand_set(posterior, queue, child, candidates, costs, mask, cost)
                    column += 1
        for row in range(initial.offsets[child], initial.offsets[child + 1]):
            if initial.costs[row] == UNEXPANDED and _mark_visited(queue.visited, initial.masks[row]):
                mask = masks[child, column] = initial.masks[row]
                log_posteriors[child, column] = _expand_set(posterior, queue, child, candidates, costs, mask, MAX_COST)
                column += 1


@inline
def _push_set(queue: _BucketQueue, mask: int, cost: int) -> None:
    if cost <= MAX_COST:
        queue.masks[cost, queue.lengths[cost]] = mask
        queue.lengths[cost] += 1


@inline
def _mark_visited(visited: IntArray, mask: int) -> bool:
    """Insert `mask` into the open-addressing hash set `visited`, and return whether it was absent."""
    index = np.int64(hash_uint64(np.uint64(mask))) & (len(visited) - 1)
    while visited[index] >= 0:
        if visited[index] == mask:
            return False
        index = (index + 1) & (len(visited) - 1)
    visited[index] = mask
    return True


@subroutine
def _expand_set(
    posterior: Posterior, queue: _BucketQueue, child: int, candidates: NodeIndices, min_costs: IntArray, mask: int,
    cost: int,
) -> float:  # fmt: skip
    """Queue the parent sets one edit away from `mask`, and return the log posterior of `mask`."""
    parents, additions, slots = queue.node_buffers[0], queue.node_buffers[1], queue.node_buffers[2]
    parent_count = addition_count = 0
    for slot, candidate in enumerate(candidates):
        if mask >> slot & 1:
            parents[parent_count] = candidate
            parent_count += 1
        elif cost + min_costs[slot] <= MAX_COST:
            additions[addition_count], slots[addition_count] = candidate, slot
            addition_count += 1
    log_posterior = compute_log_posterior(posterior, child, parents[:parent_count])
    if log_posterior == NEG_INF:
        return log_posterior
    for slot in range(len(candidates)):
        if mask >> slot & 1:
            _push_set(queue, mask ^ 1 << slot, cost + 1)
    if parent_count < posterior.size_prior.shape[1] - 1:
        extended = queue.addition_log_posteriors
        compute_addition_log_posteriors(posterior, child, parents[:parent_count], additions[:addition_count], extended)
        for index, slot in enumerate(slots[:addition_count]):
            loss = min(COST_PER_LOG_UNIT * (log_posterior - extended[index]), MAX_COST + 1.0)
            _push_set(queue, mask | 1 << slot, cost + max(min_costs[slot], math.ceil(loss)))
    return log_posterior
