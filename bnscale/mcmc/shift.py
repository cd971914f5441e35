"""The shift move: change one node's time, marginalizing the parent sets of the nodes that it passes.

This is the order move of Friedman and Koller (2003), on continuous times. In DAG space a second acceptance test
accounts for the density of the arrival times. Only the shifted node's children and candidate children are examined, so
the cost is independent of the variable count.
"""

import math
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray, NodeIndices, UInt64Array
from bnscale._utils.jit import inline, subroutine
from bnscale._utils.math import NEG_INF, NEGLIGIBLE_LOG_RATIO, find_index
from bnscale._utils.random import accept_proposal, draw_uniform
from bnscale.graph.dag import get_latest_time, get_parents, has_edge
from bnscale.mcmc.state import (
    CandidateParentSets,
    Chain,
    Proposal,
    ProposalTables,
    apply_proposal,
    find_current_row,
    get_candidate_parents,
    propose_family,
)
from bnscale.scores.posterior import Posterior


class ShiftWorkspace(NamedTuple):
    # For each node, a linked list of its edges to children that do not have it as a candidate parent.
    first_edge: IntArray  # an edge is child * max_parents + slot; -1 ends a list
    next_edge: IntArray
    affected_nodes: NodeIndices
    old_rows: IntArray  # each affected node's row in the candidate parent sets, or -1 if its parents remain fixed
    log_z: FloatArray  # the log mass of each affected node's parent sets that the new time allows


def allocate_shift_workspace(variable_count: int, max_parents: int) -> ShiftWorkspace:
    first_edge, old_rows = np.empty((2, variable_count), np.int64)
    next_edge = np.empty(variable_count * max_parents, np.int64)
    return ShiftWorkspace(first_edge, next_edge, np.empty(variable_count, np.int32), old_rows, np.empty(variable_count))


@subroutine
def index_non_candidate_edges(parent_sets: CandidateParentSets, chain: Chain, workspace: ShiftWorkspace) -> None:
    """Rebuild the linked lists. Call this before a series of shifts, none of which changes these edges."""
    workspace.first_edge[:] = -1
    for child in range(len(chain.times)):
        for slot, parent in enumerate(get_parents(chain.dag, child)):
            if find_index(get_candidate_parents(parent_sets, child), parent) < 0:
                edge = child * chain.dag.parents.shape[1] + slot
                workspace.next_edge[edge], workspace.first_edge[parent] = workspace.first_edge[parent], edge


@subroutine
def shift_node(
    posterior: Posterior, tables: ProposalTables, chain: Chain, workspace: ShiftWorkspace, proposal: Proposal, node: int
) -> None:
    parent_sets, times, old_rows, old_time = tables.parent_sets, chain.times, workspace.old_rows, chain.times[node]
    step_size = (8.0 if chain.in_dag_space else 1.0) * 0.05 ** draw_uniform(chain.rng_state)
    new_time = old_time + step_size * (2.0 * draw_uniform(chain.rng_state) - 1.0)
    if new_time <= 0.0 or (new_time >= 1.0 and not chain.in_dag_space):
        return
    affected_count = _list_affected_nodes(tables, chain, workspace, node, new_time)

    log_ratio = 0.0
    for index, child in enumerate(workspace.affected_nodes[:affected_count]):
        old_allowed = _mask_earlier_candidates(parent_sets, times, child)
        times[node] = new_time
        new_allowed = _mask_earlier_candidates(parent_sets, times, child)
        old_rows[index] = -1 if new_allowed == old_allowed else find_current_row(parent_sets, chain.dag, child)
        is_invalid = _has_later_fixed_parent(parent_sets, chain, child, old_rows[index] < 0)
        times[node] = old_time
        if is_invalid:
            return
        if old_rows[index] >= 0:
            workspace.log_z[index] = _sum_allowed_sets(parent_sets, child, new_allowed)
            log_ratio += workspace.log_z[index] - _sum_allowed_sets(parent_sets, child, old_allowed)
    if not accept_proposal(chain.rng_state, log_ratio):
        return

    log_ratio, change_count = 0.0, 0
    for index, child in enumerate(workspace.affected_nodes[:affected_count]):
        old_delay = times[child] - get_latest_time(get_parents(chain.dag, child), times)
        times[node] = new_time
        parents, old = get_parents(chain.dag, child), old_rows[index]
        if old >= 0:
            allowed = _mask_earlier_candidates(parent_sets, times, child)
            new = _draw_allowed_set(parent_sets, child, allowed, workspace.log_z[index], chain.rng_state)
            if new != old:
                log_ratio += propose_family(posterior, parent_sets, chain, proposal, change_count, child, old, new)
                if log_ratio == NEG_INF:
                    times[node] = old_time
                    return
                parents = get_parents(proposal.families, change_count)
                change_count += 1
        log_ratio += chain.in_dag_space * (old_delay - (times[child] - get_latest_time(parents, times)))
        times[node] = old_time
    if accept_proposal(chain.rng_state, log_ratio):
        times[node] = new_time
        apply_proposal(chain, proposal, change_count)


@subroutine
def _list_affected_nodes(
    tables: ProposalTables, chain: Chain, workspace: ShiftWorkspace, node: int, new_time: float
) -> int:
    """Write `node`, its children and the candidate children that it passes to `affected_nodes`; return their count."""
    offsets, children, _ = tables.candidate_children
    workspace.affected_nodes[0], count = node, 1
    for child in children[offsets[node] : offsets[node + 1]]:
        is_passed = (chain.times[child] > chain.times[node]) != (chain.times[child] > new_time)
        if is_passed or has_edge(chain.dag, node, child):
            workspace.affected_nodes[count] = child
            count += 1
    edge = workspace.first_edge[node]
    while edge >= 0:
        workspace.affected_nodes[count] = edge // chain.dag.parents.shape[1]
        count += 1
        edge = workspace.next_edge[edge]
    return count


@inline
def _mask_earlier_candidates(parent_sets: CandidateParentSets, times: FloatArray, child: int) -> int:
    mask = 0
    for slot, candidate in enumerate(get_candidate_parents(parent_sets, child)):
        mask |= (times[candidate] < times[child]) << slot
    return mask


@inline
def _has_later_fixed_parent(parent_sets: CandidateParentSets, chain: Chain, child: int, all_are_fixed: bool) -> bool:
    for parent in get_parents(chain.dag, child):
        is_later = chain.times[parent] >= chain.times[child]
        if is_later and (all_are_fixed or find_index(get_candidate_parents(parent_sets, child), parent) < 0):
            return True
    return False


@subroutine
def _sum_allowed_sets(parent_sets: CandidateParentSets, child: int, allowed: int) -> float:
    """Return the log-sum-exp of the log posteriors of `child`'s parent sets within the bit mask `allowed`."""
    log_scale, scaled_mass = NEG_INF, 0.0
    for row in range(parent_sets.offsets[child], parent_sets.offsets[child + 1]):
        if parent_sets.log_posteriors[row] - log_scale < NEGLIGIBLE_LOG_RATIO:
            break
        if parent_sets.masks[row] & ~allowed == 0:
            log_scale = max(log_scale, parent_sets.log_posteriors[row])
            scaled_mass += math.exp(parent_sets.log_posteriors[row] - log_scale)
    return log_scale + math.log(scaled_mass)


@subroutine
def _draw_allowed_set(
    parent_sets: CandidateParentSets, child: int, allowed: int, log_z: float, rng_state: UInt64Array
) -> int:
    remaining_mass, chosen_row = draw_uniform(rng_state), -1
    for row in range(parent_sets.offsets[child], parent_sets.offsets[child + 1]):
        if parent_sets.masks[row] & ~allowed == 0:
            chosen_row = row
            remaining_mass -= math.exp(parent_sets.log_posteriors[row] - log_z)
            if remaining_mass <= 0.0:
                break
    return chosen_row
