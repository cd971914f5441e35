"""A segment of one chain: the task that advances a state by some sweeps and returns their samples and statistics."""

import time
from dataclasses import dataclass

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray, UInt64Array
from bnscale._utils.random import create_rng_state
from bnscale.graph.dag import Edges, compute_topological_ranks, get_edges
from bnscale.mcmc.edge_counts import EdgeCounts, decode_edges, merge_edge_counts
from bnscale.mcmc.state import Chain, ProposalTables
from bnscale.mcmc.sweep import DEFAULT_MOVE_RATES, MoveRates, SweepOutput, allocate_sweep_workspace, run_sweeps
from bnscale.scores.problem import Problem

_CODE_BUFFER_SIZE = 1 << 18


@dataclass(frozen=True)
class ChainState:
    """The complete state of a chain between segments."""

    space: str
    edges: Edges
    times: FloatArray
    rng_state: UInt64Array
    sweep_count: int


@dataclass(frozen=True)
class SegmentSpec:
    end_sweep: int  # exclusive
    batch_size: int  # edges are counted separately for each batch of this many sweeps
    thinning: int  # the interval between stored DAGs, in sweeps
    max_seconds: float = np.inf
    move_rates: MoveRates | None = None  # overrides the default for the chain's space


@dataclass(frozen=True)
class Segment:
    state: ChainState
    edge_counts: dict[int, EdgeCounts]  # by batch
    samples: dict[int, IntArray]  # edge codes, by sweep
    log_posteriors: FloatArray  # of each sweep's DAG
    outside_candidate_counts: IntArray  # for each node, the sweeps after which it had a non-candidate parent
    best_edges: Edges


def start_chain(edges: Edges, variable_count: int, space: str, rng: np.random.Generator) -> ChainState:
    """Create a chain in `space` at the DAG `edges` on `variable_count` nodes, with times and a seed from `rng`."""
    times = np.sort(rng.random(variable_count))[compute_topological_ranks(edges, np.arange(variable_count))]
    return ChainState(space, edges, times, create_rng_state(rng), 0)


def run_segment(problem: Problem, tables: ProposalTables, state: ChainState, spec: SegmentSpec) -> Segment:
    """Sample `problem` from `state` with proposals from `tables`, until the sweep or the time limit in `spec`."""
    deadline = time.monotonic() + spec.max_seconds
    posterior, workspace = problem.create_posterior(), allocate_sweep_workspace(problem, tables)
    rates = MoveRates(*map(float, spec.move_rates or DEFAULT_MOVE_RATES[state.space]))  # an int would recompile
    dag, family_log_posteriors = problem.build_dag(state.edges), problem.score_dag(state.edges).log_posteriors
    chain = Chain(dag, family_log_posteriors, state.times.copy(), state.space == "dag", state.rng_state.copy())
    codes = np.empty(_CODE_BUFFER_SIZE + dag.parents.size, np.int64)
    outside_candidate_counts = np.zeros(problem.variable_count, np.int64)
    batches: dict[int, list[EdgeCounts]] = {}
    samples, traces, sweep = {}, [], state.sweep_count
    best_edges, best_log_posterior = state.edges, -np.inf
    while sweep < spec.end_sweep and (sweep == state.sweep_count or time.monotonic() < deadline):
        requested_count = min(spec.end_sweep - sweep, spec.batch_size - sweep % spec.batch_size)
        offsets, log_posteriors = np.zeros(requested_count + 1, np.int64), np.empty(requested_count)
        output = SweepOutput(codes, offsets[1:], log_posteriors, outside_candidate_counts)
        completed_count = run_sweeps(posterior, tables, chain, rates, workspace, output)
        counts = EdgeCounts(completed_count, *np.unique(codes[: offsets[completed_count]], return_counts=True))
        batches.setdefault(sweep // spec.batch_size, []).append(counts)
        for index in range(-sweep % spec.thinning, completed_count, spec.thinning):
            samples[sweep + index] = codes[offsets[index] : offsets[index + 1]].copy()
        traces.append(log_posteriors[:completed_count])
        best_index = traces[-1].argmax()
        if log_posteriors[best_index] > best_log_posterior:
            best_edges = decode_edges(codes[offsets[best_index] : offsets[best_index + 1]], problem.variable_count)[0]
            best_log_posterior = log_posteriors[best_index]
        sweep += completed_count
    end_state = ChainState(state.space, get_edges(dag), chain.times, chain.rng_state, sweep)
    edge_counts = {batch: merge_edge_counts(parts) for batch, parts in batches.items()}
    return Segment(end_state, edge_counts, samples, np.concatenate(traces), outside_candidate_counts, best_edges)
