"""The redraw move: given the times, redraw one parent of a node, or an empty slot, from all earlier nodes or none.

It reaches non-candidate parents at a cost independent of the variable count. All candidate parents are scored; the
other variables are represented by a window at a random offset, upweighted by the inverse of its coverage. If the parent
being redrawn is not a candidate, the window contains it, which makes this an exact Gibbs step.
"""

import math
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray, Int32Array, NodeIndices
from bnscale._utils.jit import inline, subroutine
from bnscale._utils.math import copy_array
from bnscale._utils.random import draw_integer, draw_log_weighted
from bnscale.graph.constraints import EdgeConstraints, allows_edge, requires_edge
from bnscale.graph.dag import add_parent, get_latest_time, get_parents, remove_slot
from bnscale.mcmc.state import MAX_CANDIDATES, CandidateParentSets, Chain, get_candidate_parents
from bnscale.scores.posterior import Posterior, compute_addition_log_posteriors, compute_log_posterior


class RedrawWorkspace(NamedTuple):
    possible_parents: NodeIndices
    possible_parent_indices: Int32Array  # the index of each variable in `possible_parents`
    window_size: int
    additions: NodeIndices  # the nodes among which one move chooses
    log_posteriors: FloatArray
    log_weights: FloatArray
    is_marked: BoolArray  # for each variable, whether it is a parent or a candidate parent of the current child


def allocate_redraw_workspace(constraints: EdgeConstraints, window_size: int) -> RedrawWorkspace:
    capacity, may_be_parent = MAX_CANDIDATES + window_size + 1, constraints.nodes["may_be_parent"]
    return RedrawWorkspace(
        np.flatnonzero(may_be_parent).astype(np.int32),
        np.cumsum(may_be_parent, dtype=np.int32) - 1,
        min(window_size, int(may_be_parent.sum())),
        np.empty(capacity, np.int32),
        np.empty(capacity),
        np.empty(capacity),
        np.zeros(len(may_be_parent), np.bool_),
    )


@subroutine
def redraw_parent(
    posterior: Posterior, parent_sets: CandidateParentSets, chain: Chain, workspace: RedrawWorkspace, child: int
) -> None:
    dag, times, additions = chain.dag, chain.times, workspace.additions
    slot, removed = draw_integer(chain.rng_state, dag.parent_counts[child] + 1), -1
    if slot < dag.parent_counts[child]:
        removed = dag.parents[child, slot]
        if requires_edge(posterior.constraints, removed, child):
            return
        remove_slot(dag, child, slot)
    elif slot == dag.parents.shape[1] or workspace.window_size == 0:
        return
    parents, candidates = get_parents(dag, child), get_candidate_parents(parent_sets, child)

    candidate_count = _list_candidates(workspace, times, child, parents, candidates)
    anchor = workspace.possible_parent_indices[removed] if removed >= 0 and not workspace.is_marked[removed] else -1
    count = _append_window(posterior.constraints, workspace, chain, child, anchor, candidate_count)
    for nodes in (parents, candidates):
        for node in nodes:
            workspace.is_marked[node] = False

    log_posteriors, log_weights = workspace.log_posteriors[: count + 1], workspace.log_weights[: count + 1]
    compute_addition_log_posteriors(posterior, child, parents, additions[:count], log_posteriors)
    base = chain.log_posteriors[child] if removed < 0 else compute_log_posterior(posterior, child, parents)
    log_posteriors[count] = base  # the last choice adds no parent
    copy_array(log_posteriors, log_weights)
    # A family with k parents selects this slot with probability 1 / (k + 1).
    log_weights[count] += math.log((len(parents) + 2) / (len(parents) + 1))
    window_log_weight = math.log(len(workspace.possible_parents) / workspace.window_size)
    latest_time = get_latest_time(parents, times)
    for index in range(count):
        log_weights[index] += window_log_weight * (index >= candidate_count)
        log_weights[index] += chain.in_dag_space * max(times[np.uint32(additions[index])] - latest_time, 0.0)
    chosen = draw_log_weighted(chain.rng_state, log_weights)
    chain.log_posteriors[child] = log_posteriors[chosen]
    if chosen < count:
        add_parent(dag, child, additions[chosen])


@inline
def _list_candidates(
    workspace: RedrawWorkspace, times: FloatArray, child: int, parents: NodeIndices, candidates: NodeIndices
) -> int:
    """Write the earlier `candidates` that are not `parents` to `additions`, and set `is_marked` for both arrays."""
    for parent in parents:
        workspace.is_marked[parent] = True
    count = 0
    for candidate in candidates:
        workspace.additions[count] = candidate
        count += (times[candidate] < times[child]) > workspace.is_marked[candidate]
        workspace.is_marked[candidate] = True
    return count


@inline
def _append_window(
    constraints: EdgeConstraints, workspace: RedrawWorkspace, chain: Chain, child: int, anchor: int, start: int
) -> int:
    """Append the earlier, unmarked, allowed nodes of a random window, which contains the index `anchor` unless -1."""
    possible_count, end = len(workspace.possible_parents), start
    if anchor < 0:
        index = draw_integer(chain.rng_state, possible_count)
    else:
        index = (anchor + possible_count - draw_integer(chain.rng_state, workspace.window_size)) % possible_count
    for _ in range(workspace.window_size):
        node = np.uint32(workspace.possible_parents[np.uint64(index)])
        workspace.additions[np.uint64(end)] = node
        end += (chain.times[node] < chain.times[child]) > workspace.is_marked[node]
        index = 0 if index + 1 == possible_count else index + 1
    count = start
    for node in workspace.additions[start:end]:
        workspace.additions[np.uint64(count)] = node
        count += allows_edge(constraints, node, child)
    return count
