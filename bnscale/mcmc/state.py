"""The data structures that all moves share: a chain's state, the proposal tables and a pending proposal."""

from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import FloatArray, Int32Array, IntArray, NodeIndices, UInt64Array
from bnscale._utils.jit import inline, inline_view, subroutine
from bnscale._utils.math import NEG_INF, count_bits, find_index, find_lowest_bit
from bnscale._utils.random import draw_integer
from bnscale.graph.dag import Dag, get_parents, set_parents
from bnscale.scores.posterior import Posterior, compute_log_posterior

MAX_CANDIDATES = 62  # per node, so that a set of candidate parents fits in an int64 bit mask


class Chain(NamedTuple):
    """The mutable state: a DAG, and auxiliary arrival `times` in which parents precede their children.

    In order space times are uniform on (0, 1), which weights each DAG by its number of topological orders. In DAG space
    a node arrives Exp(1) after its latest parent, which weights all DAGs equally; each sweep then redraws the times.
    """

    dag: Dag
    log_posteriors: FloatArray  # of each node's family
    times: FloatArray
    in_dag_space: bool
    rng_state: UInt64Array


class CandidateParentSets(NamedTuple):
    """Each node's plausible subsets of its candidate parents. They affect proposals, never the target distribution."""

    candidate_parents: NodeIndices  # shape (variables, largest candidate count)
    candidate_counts: Int32Array
    offsets: IntArray  # of each node's rows in `masks` and `log_posteriors`
    masks: IntArray  # each parent set, as a bit mask over the node's candidate parents
    log_posteriors: FloatArray  # descending within each node


class CandidateChildren(NamedTuple):
    """For each node, the nodes that have it as a candidate parent, with their weights for joining its block."""

    offsets: IntArray
    children: NodeIndices
    cumulative_weights: FloatArray  # restarts at each node


class NodeDistribution(NamedTuple):
    """The distribution of the node at which a move starts."""

    lookup_table: NodeIndices  # each node, repeated as often as its integer weight
    log_weights: FloatArray


class ProposalTables(NamedTuple):
    parent_sets: CandidateParentSets
    candidate_children: CandidateChildren
    node_distribution: NodeDistribution


class Proposal(NamedTuple):
    """New families for some nodes: row i of `families` holds the parents of `children[i]`."""

    children: NodeIndices
    families: Dag
    log_posteriors: FloatArray


def allocate_proposal(node_count: int, max_parents: int) -> Proposal:
    families = Dag(np.empty((node_count, max_parents), np.int32), np.empty(node_count, np.int32))
    return Proposal(np.empty(node_count, np.int32), families, np.empty(node_count))


@inline
def draw_node(distribution: NodeDistribution, rng_state: UInt64Array) -> int:
    return distribution.lookup_table[draw_integer(rng_state, len(distribution.lookup_table))]


@inline_view
def get_candidate_parents(parent_sets: CandidateParentSets, child: int) -> NodeIndices:
    return parent_sets.candidate_parents[child, : parent_sets.candidate_counts[child]]


@subroutine
def find_current_row(parent_sets: CandidateParentSets, dag: Dag, child: int) -> int:
    """Return the row that holds the candidates among `child`'s parents, or -1: shifts and blocks then keep them all."""
    mask = 0
    for parent in get_parents(dag, child):
        slot = find_index(get_candidate_parents(parent_sets, child), parent)
        if slot >= 0:
            mask |= 1 << slot
    for row in range(parent_sets.offsets[child], parent_sets.offsets[child + 1]):
        if parent_sets.masks[row] == mask:
            return row
    return -1


@subroutine
def propose_family(
    posterior: Posterior, parent_sets: CandidateParentSets, chain: Chain, proposal: Proposal, index: int, child: int,
    old_row: int, new_row: int,
) -> float:  # fmt: skip
    """Write entry `index` of `proposal`: the parent set `new_row` replaces `old_row`; non-candidate parents remain.

    The tabulated log posteriors ignore those parents. Returns the resulting correction to the log acceptance ratio.
    """
    candidates, mask = get_candidate_parents(parent_sets, child), parent_sets.masks[new_row]
    parents, parent_count = proposal.families.parents[index], 0
    for parent in get_parents(chain.dag, child):
        if find_index(candidates, parent) < 0:
            parents[parent_count] = parent
            parent_count += 1
    has_non_candidates = parent_count > 0
    if parent_count + count_bits(mask) > len(parents):
        return NEG_INF
    while mask:
        parents[parent_count] = candidates[find_lowest_bit(mask)]
        parent_count += 1
        mask &= mask - 1
    proposal.children[index], proposal.families.parent_counts[index] = child, parent_count
    tabulated = parent_sets.log_posteriors
    if not has_non_candidates:
        proposal.log_posteriors[index] = tabulated[new_row]
        return 0.0
    proposal.log_posteriors[index] = compute_log_posterior(posterior, child, parents[:parent_count])
    return (proposal.log_posteriors[index] - tabulated[new_row]) - (chain.log_posteriors[child] - tabulated[old_row])


@inline
def apply_proposal(chain: Chain, proposal: Proposal, family_count: int) -> None:
    for index in range(family_count):
        set_parents(chain.dag, proposal.children[index], get_parents(proposal.families, index))
        chain.log_posteriors[proposal.children[index]] = proposal.log_posteriors[index]
