"""The core of a bag's posterior: a short chain over the DAGs on the possible parents."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray, NodeIndices
from bnscale.graph.constraints import EdgeConstraints, make_constraints
from bnscale.graph.dag import Edges
from bnscale.mcmc.edge_counts import decode_edges, merge_edge_counts
from bnscale.mcmc.proposals import build_single_edge_tables
from bnscale.mcmc.segment import SegmentSpec, run_segment, start_chain
from bnscale.mcmc.sweep import MoveRates
from bnscale.scores.local_models.gaussian import GaussianModel
from bnscale.scores.problem import Problem
from bnscale.search.restart import GREEDY_DESCENT, search_dag

# The variance between bags exceeds the error of a short chain, so more bags are more useful than longer chains.
WARM_UP_SWEEPS, SAMPLING_SWEEPS = 8, 24
MOVE_RATES = MoveRates(redraws=1.0, reversals=0.5)


class CoreEstimate(NamedTuple):
    edges: Edges  # an edge occurs once for the DAGs in which it is compelled, and once for the others
    probabilities: FloatArray
    is_compelled: BoolArray
    sample: Edges  # one DAG


def estimate_core(problem: Problem, rng: np.random.Generator) -> CoreEstimate:
    """Estimate the edges between the possible parents of `problem`, using `rng`."""
    is_in_core = problem.constraints.nodes["may_be_parent"]
    core, variables = _remove_sinks(problem)
    interactions = core.local_model.interactions
    start = search_dag(core, GREEDY_DESCENT, interactions[is_in_core[interactions[:, 0]]], rng)
    tables = build_single_edge_tables(core, start.edges, start.candidates, start.gains)
    spec = SegmentSpec(WARM_UP_SWEEPS + SAMPLING_SWEEPS, WARM_UP_SWEEPS, SAMPLING_SWEEPS, move_rates=MOVE_RATES)
    segment = run_segment(core, tables, start_chain(start.edges, core.variable_count, "dag", rng), spec)
    counts = merge_edge_counts([counts for batch, counts in segment.edge_counts.items() if batch > 0])
    edges, is_compelled = decode_edges(counts.codes, core.variable_count)
    edges, sample = variables[edges], variables[segment.state.edges]
    is_kept = is_in_core[edges[:, 1]]  # a sink that remains has its required parents
    probabilities = counts.counts[is_kept] / counts.dag_count
    return CoreEstimate(edges[is_kept], probabilities, is_compelled[is_kept], sample[is_in_core[sample[:, 1]]])


def _remove_sinks(problem: Problem) -> tuple[Problem, NodeIndices]:
    """Return `problem` without edges into sinks, and its variables' indices in `problem`.

    A plain Gaussian model loses the sinks themselves, so that its scatter fits the CPU cache.
    """
    (nodes, pairs), model = problem.constraints, problem.local_model
    is_kept, nodes = nodes["may_be_parent"], nodes.copy()
    nodes["may_be_child"] &= is_kept
    if not (isinstance(model, GaussianModel) and model.downdate is None and is_kept.any() and not is_kept.all()):
        return replace(problem, constraints=EdgeConstraints(nodes, pairs)), np.arange(len(nodes), dtype=np.int32)
    kept, pairs = np.flatnonzero(is_kept), pairs[is_kept[pairs["source"]] & is_kept[pairs["target"]]]
    scatter = model.scatter.take(kept, axis=1).take(model.scatter_rows[kept], axis=0)
    rows = np.arange(len(kept), dtype=np.int32)
    model = replace(model, scatter=scatter, scatter_rows=rows, diagonal=model.diagonal[kept], scales=model.scales[kept])
    edges = kept.searchsorted(np.column_stack([pairs["source"], pairs["target"]])).astype(np.int32)
    constraints = make_constraints(nodes[kept], edges, pairs["log_odds"])
    return Problem(model, constraints, problem.size_prior[np.r_[kept, len(nodes) + kept]]), kept.astype(np.int32)
