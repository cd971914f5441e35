"""A sweep: about one attempt of each move for each node, after which the DAG is recorded."""

import math
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray, NodeIndices, UInt64Array
from bnscale._utils.jit import inline, kernel, subroutine
from bnscale._utils.math import find_index
from bnscale._utils.random import draw_integer, draw_uniform
from bnscale.graph.cpdag import mark_compelled
from bnscale.graph.dag import get_latest_time, get_parents, sort_topologically
from bnscale.mcmc.ancestry import AncestorSearch, allocate_ancestor_search
from bnscale.mcmc.block import MAX_BLOCK_SIZE, BlockWorkspace, allocate_block_workspace, redraw_block
from bnscale.mcmc.redraw import RedrawWorkspace, allocate_redraw_workspace, redraw_parent
from bnscale.mcmc.reversal import reverse_edge
from bnscale.mcmc.shift import ShiftWorkspace, allocate_shift_workspace, index_non_candidate_edges, shift_node
from bnscale.mcmc.state import Chain, Proposal, ProposalTables, allocate_proposal, draw_node, get_candidate_parents
from bnscale.scores.posterior import Posterior
from bnscale.scores.problem import Problem


class MoveRates(NamedTuple):
    """The expected number of attempts of each move, per node and sweep."""

    shifts: float = 0.0
    redraws: float = 0.0
    blocks: float = 0.0
    reversals: float = 0.0


DEFAULT_MOVE_RATES = {
    "dag": MoveRates(shifts=0.4, redraws=1.0, blocks=0.07, reversals=1.0),
    "order": MoveRates(shifts=3.0, redraws=1.0),
}


class SweepWorkspace(NamedTuple):
    block: BlockWorkspace
    ancestor_search: AncestorSearch
    proposal: Proposal
    redraw: RedrawWorkspace
    shift: ShiftWorkspace
    order: NodeIndices
    compelled: BoolArray
    child_count: int  # the number of nodes that may have parents


class SweepOutput(NamedTuple):
    codes: IntArray  # the DAG after each sweep, encoded as by `encode_dag`
    end_offsets: IntArray  # of each sweep's codes
    log_posteriors: FloatArray  # of each sweep's DAG
    outside_candidate_counts: IntArray  # for each node, the sweeps after which it had a non-candidate parent


def allocate_sweep_workspace(problem: Problem, tables: ProposalTables) -> SweepWorkspace:
    variable_count, max_parents = problem.variable_count, problem.max_parents
    return SweepWorkspace(
        allocate_block_workspace(tables.parent_sets),
        allocate_ancestor_search(variable_count),
        allocate_proposal(max(variable_count, MAX_BLOCK_SIZE), max_parents),
        allocate_redraw_workspace(problem.constraints, problem.local_model.scan_window),
        allocate_shift_workspace(variable_count, max_parents),
        np.empty(variable_count, np.int32),
        np.empty((variable_count, max_parents), np.bool_),
        int(problem.constraints.nodes["may_be_child"].sum()),
    )


@kernel
def run_sweeps(
    posterior: Posterior, tables: ProposalTables, chain: Chain, rates: MoveRates, workspace: SweepWorkspace,
    output: SweepOutput,
) -> int:  # fmt: skip
    """Advance `chain` until `output` is full, and return the number of sweeps."""
    dag, rng_state, search, proposal = chain.dag, chain.rng_state, workspace.ancestor_search, workspace.proposal
    sort_topologically(dag, workspace.order, search.stack, search.next_slots)
    offset, distribution, node_count = 0, tables.node_distribution, len(chain.times)
    for sweep in range(len(output.end_offsets)):
        if offset + dag.parents.size > len(output.codes):
            return sweep
        if chain.in_dag_space:
            for node in workspace.order:
                delay = -math.log(draw_uniform(rng_state))
                chain.times[node] = get_latest_time(get_parents(dag, node), chain.times) + delay
        index_non_candidate_edges(tables.parent_sets, chain, workspace.shift)
        for _ in range(_draw_move_count(rates.shifts, node_count, rng_state)):
            # Roots have weight 0 in `distribution`, but in order space no other move changes their times.
            node = draw_node(distribution, rng_state) if chain.in_dag_space else draw_integer(rng_state, node_count)
            shift_node(posterior, tables, chain, workspace.shift, proposal, node)
        for _ in range(_draw_move_count(rates.redraws, workspace.child_count, rng_state)):
            redraw_parent(posterior, tables.parent_sets, chain, workspace.redraw, draw_node(distribution, rng_state))
        # The next two moves ignore the times, which is valid because the times are redrawn before their next use.
        for _ in range(_draw_move_count(rates.blocks, workspace.child_count, rng_state)):
            redraw_block(posterior, tables, chain, workspace.block, search, proposal, _draw_block_size(rng_state))
        for _ in range(_draw_move_count(rates.reversals, workspace.child_count, rng_state)):
            reverse_edge(posterior, distribution, chain, search, proposal)
        sort_topologically(dag, workspace.order, search.stack, search.next_slots)
        mark_compelled(dag, posterior.constraints, workspace.order, workspace.compelled)
        offset = output.end_offsets[sweep] = _record_dag(tables, chain, workspace, output, sweep, offset)
    return len(output.end_offsets)


@inline
def _draw_move_count(rate: float, node_count: int, rng_state: UInt64Array) -> int:
    return int(rate * node_count + draw_uniform(rng_state))


@inline
def _draw_block_size(rng_state: UInt64Array) -> int:
    """A block's cost nearly triples with each member beyond six, so larger sizes are correspondingly less probable."""
    size = 3 + draw_integer(rng_state, 4)
    while 6 <= size < MAX_BLOCK_SIZE and draw_uniform(rng_state) < 0.45:
        size += 1
    return size


@subroutine
def _record_dag(
    tables: ProposalTables, chain: Chain, workspace: SweepWorkspace, output: SweepOutput, sweep: int, offset: int
) -> int:
    output.log_posteriors[sweep] = 0.0
    for child in workspace.order:
        output.log_posteriors[sweep] += chain.log_posteriors[child]
        candidates, has_non_candidate = get_candidate_parents(tables.parent_sets, child), False
        for slot, parent in enumerate(get_parents(chain.dag, child)):
            output.codes[offset] = 2 * (parent * len(chain.times) + child) + workspace.compelled[child, slot]
            offset += 1
            has_non_candidate = has_non_candidate or find_index(candidates, parent) < 0
        output.outside_candidate_counts[child] += has_non_candidate
    return offset
