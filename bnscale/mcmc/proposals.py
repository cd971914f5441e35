"""The proposal tables, built from the DAGs of all chains so that each chain can jump to the modes of the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy import sparse

from bnscale._utils.arrays import FloatArray, IntArray, NodeIndices
from bnscale.graph.constraints import mark_allowed_edges
from bnscale.graph.dag import Edges, compute_group_offsets
from bnscale.graph.matrices import build_edge_matrix, get_edge_values
from bnscale.mcmc.additional_candidates import find_additional_candidates
from bnscale.mcmc.isolated_modes import NO_MODES, IsolatedModes
from bnscale.mcmc.parent_sets import COST_PER_LOG_UNIT, MAX_COST, UNEXPANDED, InitialParentSets, build_parent_sets
from bnscale.mcmc.state import MAX_CANDIDATES, CandidateChildren, CandidateParentSets, NodeDistribution, ProposalTables
from bnscale.scores.problem import Problem
from bnscale.search.interactions import Triples

EXTRA_CANDIDATE_COUNT = 24  # per node, in addition to its likely parents
MAX_PARENT_SETS = 96  # per node, in addition to its isolated modes
MAX_EXTRA_NODE_WEIGHT = 50  # as a multiple of the weight of a node whose edges have converged


@dataclass(frozen=True)
class AdaptationData:
    """What the searches and chains have found so far."""

    dags: Sequence[Edges]  # found by the searches, or sampled
    scanned_dags: Sequence[Edges]  # those whose families are scanned for additional candidates
    interacting_parent_pairs: Triples
    errors: sparse.csr_array | None = None  # the Monte Carlo standard error of each edge's probability
    isolated_modes: IsolatedModes = NO_MODES


def build_proposal_tables(problem: Problem, data: AdaptationData) -> ProposalTables:
    """Choose the candidate parents, candidate parent sets and move weights for `problem` from `data`."""
    variable_count, dag_count = problem.variable_count, len(data.dags)
    frequency = build_edge_matrix(np.concatenate(data.dags), variable_count) / dag_count
    reversible = frequency.multiply(frequency > 0.1).multiply(problem.constraints.nodes["may_be_parent"]).tocsr()
    spouses = (reversible @ reversible.T).minimum(1.0)
    pairs = np.concatenate([data.interacting_parent_pairs[:, list(columns)] for columns in permutations(range(3), 2)])
    interactions = build_edge_matrix(pairs, variable_count).minimum(1.0)
    affinity = (frequency + frequency.T + 0.25 * spouses + interactions).tocsr()
    additional = find_additional_candidates(problem, data.scanned_dags)
    # Each of many weak parents occurs in one or two samples, which is less informative than a scan.
    recurring = affinity.multiply(affinity > 2.5 / dag_count) if dag_count > 16 else affinity
    relevance = recurring + frequency.multiply(frequency > 0.3) + 0.5 * additional + 0.05 * additional.T
    in_modes = build_edge_matrix(data.isolated_modes.edges, variable_count).minimum(1.0)
    relevance = (relevance + 0.1 * in_modes + 0.01 * in_modes.T).tocoo()
    edges = np.column_stack([relevance.row, relevance.col]).astype(np.int32)
    max_counts = np.asarray((frequency > 0.3).sum(axis=0)) + EXTRA_CANDIDATE_COUNT
    is_eligible = mark_allowed_edges(problem.constraints, edges) & (relevance.data > 1e-7)
    candidates, edges, slots = _select_candidates(edges[is_eligible], relevance.data[is_eligible], max_counts)

    edge_affinity = get_edge_values(affinity, edges)
    min_costs = np.zeros(candidates.shape, np.int64)
    min_costs[edges[:, 1], slots] = 1 + (edge_affinity < 0.3) + (edge_affinity < 0.03)
    initial_sets = _collect_initial_sets(data, build_edge_matrix(edges, variable_count, slots.astype(float) + 1))
    parent_sets = build_parent_sets(problem.create_posterior(), candidates, min_costs, initial_sets, MAX_PARENT_SETS)
    coupling = interactions + 0.03 * (in_modes + in_modes.T)
    return ProposalTables(parent_sets, *_compute_move_weights(problem, edges, frequency, coupling, data.errors))


def build_single_edge_tables(problem: Problem, dag: Edges, candidates: Edges, gains: FloatArray) -> ProposalTables:
    """Build tables for redraws and reversals only: the neighbors in `dag`, then `candidates` by descending `gains`."""
    variable_count, edges = problem.variable_count, np.concatenate([dag, dag[:, ::-1], candidates])
    relevance = np.concatenate([np.full(2 * len(dag), np.inf), gains])
    _, indices = np.unique(edges[:, 0].astype(np.int64) * variable_count + edges[:, 1], return_index=True)
    indices = indices[mark_allowed_edges(problem.constraints, edges[indices])]
    table = _select_candidates(edges[indices], relevance[indices], np.full(variable_count, EXTRA_CANDIDATE_COUNT))[0]
    offsets, candidate_counts = np.zeros(variable_count + 1, np.int64), (table >= 0).sum(axis=1).astype(np.int32)
    parent_sets = CandidateParentSets(table, candidate_counts, offsets, offsets[:0], np.empty(0))
    candidate_children = CandidateChildren(offsets, np.empty(0, np.int32), np.empty(0))
    return ProposalTables(parent_sets, candidate_children, _build_node_distribution(problem, np.zeros(variable_count)))


def _select_candidates(
    edges: Edges, relevance: FloatArray, max_counts: IntArray
) -> tuple[NodeIndices, Edges, IntArray]:
    """Select the most relevant edges into each node. Returns the candidate table, those edges and their slots in it."""
    edges = edges[np.lexsort((edges[:, 0], -relevance, edges[:, 1]))]
    slots = np.arange(len(edges)) - compute_group_offsets(edges[:, 1], len(max_counts))[edges[:, 1]]
    is_selected = slots < np.minimum(max_counts, MAX_CANDIDATES)[edges[:, 1]]
    edges, slots = edges[is_selected], slots[is_selected]
    table = np.full((len(max_counts), slots.max(initial=0) + 1), -1, np.int32)
    table[edges[:, 1], slots] = edges[:, 0]
    return table, edges, slots


def _collect_initial_sets(data: AdaptationData, one_based_slots: sparse.csr_array) -> InitialParentSets:
    """Collect the parent sets in `data`, restricted to candidate parents. A rarer set has a higher cost."""
    variable_count, interactions = one_based_slots.shape[0], data.interacting_parent_pairs

    def build_masks(edges: Edges, set_indices: IntArray, set_count: int) -> IntArray:
        masks = np.zeros(set_count, np.int64)
        np.add.at(masks, set_indices, (1 << get_edge_values(one_based_slots, edges).astype(np.int64)) >> 1)
        return masks

    children, edges = np.tile(np.arange(variable_count), len(data.dags)), np.concatenate(data.dags)
    dag_indices = np.repeat(np.arange(len(data.dags)), [len(dag) for dag in data.dags])
    masks = build_masks(edges, dag_indices * variable_count + edges[:, 1], len(children))
    for rotation in range(3 if len(interactions) else 0):
        child, first, second = np.roll(interactions, rotation, axis=1).T
        pair_edges = np.column_stack([np.concatenate([first, second]), np.tile(child, 2)])
        children = np.concatenate([children, child])
        masks = np.concatenate([masks, build_masks(pair_edges, np.tile(np.arange(len(child)), 2), len(child))])

    order = np.lexsort([masks, children])
    children, masks = children[order], masks[order]
    first_indices = np.flatnonzero(np.r_[True, (np.diff(children) != 0) | (np.diff(masks) != 0)])
    children, masks, counts = children[first_indices], masks[first_indices], np.diff(first_indices, append=len(masks))
    max_counts = np.maximum.reduceat(counts, compute_group_offsets(children, variable_count)[:-1])
    costs = np.minimum(COST_PER_LOG_UNIT * np.log(max_counts[children] / counts), MAX_COST - 1).astype(np.int64)

    mode_edges, mode_indices = data.isolated_modes
    mode_children = mode_edges[np.unique(mode_indices, return_index=True)[1], 1]
    children = np.concatenate([children, mode_children])
    masks = np.concatenate([masks, build_masks(mode_edges, mode_indices, len(mode_children))])
    costs = np.concatenate([costs, np.full(len(mode_children), UNEXPANDED)])
    order = np.argsort(children, kind="stable")
    return InitialParentSets(compute_group_offsets(children, variable_count), masks[order], costs[order])


def _compute_move_weights(
    problem: Problem, edges: Edges, frequency: sparse.csr_array, coupling: sparse.csr_array,
    errors: sparse.csr_array | None,
) -> tuple[CandidateChildren, NodeDistribution]:  # fmt: skip
    """Blocks grow along likely edges, especially of uncertain direction, and moves start where `errors` are large."""
    edges = edges[np.lexsort(edges.T[::-1])]
    forward, backward = get_edge_values(frequency, edges), get_edge_values(frequency, edges[:, ::-1])
    variances = np.zeros(len(edges))  # relative to the largest
    if errors is not None and errors.count_nonzero():
        variances = get_edge_values((errors.maximum(errors.T) / errors.max()).power(2).tocsr(), edges)
    weights = 0.2 * (forward + backward) + np.sqrt(forward * backward) + 2 * variances
    weights += get_edge_values(coupling, edges)
    weights = (weights + 0.002) * mark_allowed_edges(problem.constraints, edges[:, ::-1])
    offsets, totals = compute_group_offsets(edges[:, 0], problem.variable_count), np.r_[0.0, np.cumsum(weights)]
    children = CandidateChildren(offsets, np.ascontiguousarray(edges[:, 1]), totals[1:] - totals[offsets[edges[:, 0]]])
    priorities = np.zeros(problem.variable_count)
    np.maximum.at(priorities, edges[:, 1], variances**2)
    # A slowly mixing edge is usually constrained by adjacent nodes, so they receive more moves too.
    priorities += 0.3 * ((frequency + frequency.T) @ priorities)
    return children, _build_node_distribution(problem, priorities)


def _build_node_distribution(problem: Problem, priorities: FloatArray) -> NodeDistribution:
    """Give equal weights to the nodes that may have parents (all, if none may), plus as much again by `priorities`."""
    may_be_child = problem.constraints.nodes["may_be_child"]
    weights = 2 * (may_be_child | ~may_be_child.any())
    extra_weights = weights.sum() * priorities / max(priorities.sum(), 1e-12)
    weights += np.minimum(extra_weights, MAX_EXTRA_NODE_WEIGHT * weights).astype(np.int64)
    return NodeDistribution(np.repeat(np.arange(len(weights), dtype=np.int32), weights), np.log(np.maximum(weights, 1)))
