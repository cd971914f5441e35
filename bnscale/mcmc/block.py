"""The block move: redraw the parents of a few related nodes (its members) jointly and exactly, given all other edges.

It needs no path of plausible graphs between the old state and the new, so it crosses between orientations however
peaked the posterior is. With two members it resembles the new edge reversal of Grzegorczyk and Husmeier (2008), and
with a node and its children the Markov blanket resampling of Su and Borsuk (2016).
"""

import math
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray, NodeIndices, UInt64Array
from bnscale._utils.jit import subroutine
from bnscale._utils.math import NEG_INF, NEGLIGIBLE_LOG_RATIO, find_index, find_lowest_bit
from bnscale._utils.random import accept_proposal, draw_cumulative, draw_integer
from bnscale.graph.dag import get_parents
from bnscale.mcmc.ancestry import ABORTED, AncestorSearch, find_ancestor_members, start_ancestor_search
from bnscale.mcmc.state import (
    MAX_CANDIDATES,
    CandidateParentSets,
    Chain,
    Proposal,
    ProposalTables,
    apply_proposal,
    draw_node,
    find_current_row,
    get_candidate_parents,
    propose_family,
)
from bnscale.mcmc.subsets import (
    NO_PREFIX,
    SubsetSums,
    allocate_subset_sums,
    apply_zeta_transform,
    draw_family,
    draw_layer,
    get_subset_index,
    sum_over_dags,
)
from bnscale.scores.posterior import Posterior

MAX_BLOCK_SIZE = 12


class BlockWorkspace(NamedTuple):
    members: NodeIndices
    current_rows: IntArray  # each member's row in the candidate parent sets, or -1
    predecessors: IntArray  # for each member and candidate parent set, the bit mask of members that must precede it
    candidate_predecessors: IntArray  # the same for each candidate parent of one member
    scaled_masses: FloatArray  # for each set of predecessors, its families' mass relative to the best of them
    sums: SubsetSums


def allocate_block_workspace(parent_sets: CandidateParentSets) -> BlockWorkspace:
    return BlockWorkspace(
        np.empty(MAX_BLOCK_SIZE, np.int32),
        np.empty(MAX_BLOCK_SIZE, np.int64),
        np.empty((MAX_BLOCK_SIZE, np.diff(parent_sets.offsets).max()), np.int64),
        np.empty(MAX_CANDIDATES, np.int64),
        np.empty(1 << MAX_BLOCK_SIZE),
        allocate_subset_sums(MAX_BLOCK_SIZE),
    )


@subroutine
def redraw_block(
    posterior: Posterior, tables: ProposalTables, chain: Chain, block: BlockWorkspace, search: AncestorSearch,
    proposal: Proposal, max_size: int,
) -> None:  # fmt: skip
    """Apply a Gibbs step to at most `max_size` nodes, with a Metropolis correction for their non-candidate parents."""
    parent_sets, sums, rng_state = tables.parent_sets, block.sums, chain.rng_state
    member_count = _choose_members(tables, block.members[:max_size], rng_state)
    start_ancestor_search(search, block.members[:member_count], rng_state)
    for index in range(member_count):
        if not _fill_log_z(parent_sets, chain, block, search, index):
            return
    sum_over_dags(sums, member_count)

    prefix, previous_prefix, change_count, log_ratio = 0, NO_PREFIX, 0, 0.0
    while prefix < (1 << member_count) - 1:
        layer = remaining = draw_layer(sums, member_count, prefix, previous_prefix, rng_state)
        if layer == 0:
            return
        while remaining:
            index = find_lowest_bit(remaining)
            remaining &= remaining - 1
            child, old = block.members[index], block.current_rows[index]
            if old < 0:
                continue
            start, end = parent_sets.offsets[child], parent_sets.offsets[child + 1]
            masks, log_posteriors = block.predecessors[index, : end - start], parent_sets.log_posteriors[start:end]
            new = start + draw_family(sums, index, prefix, previous_prefix, masks, log_posteriors, rng_state)
            if new < start:
                return
            if new != old:
                log_ratio += propose_family(posterior, parent_sets, chain, proposal, change_count, child, old, new)
                change_count += 1
        prefix, previous_prefix = prefix | layer, prefix
    if accept_proposal(rng_state, log_ratio):
        apply_proposal(chain, proposal, change_count)


@subroutine
def _choose_members(tables: ProposalTables, members: NodeIndices, rng_state: UInt64Array) -> int:
    """Grow a set along candidate edges. The choice is independent of the DAG, so it cancels in the acceptance ratio."""
    offsets, children, cumulative_weights = tables.candidate_children
    members[0], member_count = draw_node(tables.node_distribution, rng_state), 1
    for _ in range(4 * len(members)):
        if member_count == len(members):
            break
        member = members[draw_integer(rng_state, member_count)]
        start, end = offsets[member], offsets[member + 1]
        if end > start and cumulative_weights[end - 1] > 0:
            child = children[start + draw_cumulative(rng_state, cumulative_weights[start:end])]
            if find_index(members[:member_count], child) < 0:
                members[member_count] = child
                member_count += 1
    return member_count


@subroutine
def _fill_log_z(
    parent_sets: CandidateParentSets, chain: Chain, block: BlockWorkspace, search: AncestorSearch, index: int
) -> bool:
    """Fill row `index` of `log_z`. Returns False if the ancestor search was aborted."""
    child, member_bit, fixed_predecessors = block.members[index], 1 << index, 0
    candidates, log_z = get_candidate_parents(parent_sets, child), block.sums.log_z[index]
    block.current_rows[index] = find_current_row(parent_sets, chain.dag, child)
    is_fixed = block.current_rows[index] < 0
    for parent in get_parents(chain.dag, child):
        if is_fixed or find_index(candidates, parent) < 0:
            fixed_predecessors |= find_ancestor_members(search, chain.dag, parent)
    support, descendant_slots, constraining_slots = fixed_predecessors, 0, 0
    for slot in range(0 if is_fixed else len(candidates)):
        predecessors = block.candidate_predecessors[slot] = find_ancestor_members(search, chain.dag, candidates[slot])
        if predecessors == ABORTED:
            return False
        if predecessors & member_bit:
            descendant_slots |= 1 << slot
        elif predecessors:
            constraining_slots |= 1 << slot
            support |= predecessors
    if fixed_predecessors == ABORTED:
        return False
    block.sums.supports[index] = support
    support_index = subset = get_subset_index(support, index)
    while subset:
        log_z[subset] = NEG_INF
        subset = (subset - 1) & support_index
    log_z[0] = NEG_INF
    if is_fixed:
        log_z[support_index] = 0.0
        return True

    start = parent_sets.offsets[child]
    for row in range(start, parent_sets.offsets[child + 1]):
        mask = parent_sets.masks[row]
        if mask & descendant_slots:
            block.predecessors[index, row - start] = member_bit
            continue
        predecessors, mask = fixed_predecessors, mask & constraining_slots
        while mask:
            predecessors |= block.candidate_predecessors[find_lowest_bit(mask)]
            mask &= mask - 1
        block.predecessors[index, row - start] = predecessors
        # Rows descend in log posterior, so the first with these predecessors sets the scale for the rest.
        column = get_subset_index(predecessors, index)
        if log_z[column] == NEG_INF:
            log_z[column], block.scaled_masses[column] = parent_sets.log_posteriors[row], 1.0
        elif parent_sets.log_posteriors[row] - log_z[column] > NEGLIGIBLE_LOG_RATIO:
            block.scaled_masses[column] += math.exp(parent_sets.log_posteriors[row] - log_z[column])
    subset = support_index
    while True:
        if log_z[subset] > NEG_INF:
            log_z[subset] += math.log(block.scaled_masses[subset])
        if subset == 0:
            break
        subset = (subset - 1) & support_index
    apply_zeta_transform(log_z, support_index, False)
    return True
