"""One bag's posterior: a short chain over the DAGs on the possible parents (the core), and a selection for each sink.

Sinks have no children, so the posterior is the product of the two parts.
"""

from dataclasses import replace

import numpy as np

from bnscale._utils.random import create_rng_state
from bnscale.bagging.accumulator import BagEstimate, build_estimate
from bnscale.bagging.core import estimate_core
from bnscale.bagging.sinks import select_parents
from bnscale.bagging.strengths import build_strength_matrix, list_strong_edges
from bnscale.graph.dag import get_edges, make_empty_edges
from bnscale.mcmc.edge_counts import encode_dag
from bnscale.scores.problem import Problem

_MIN_RETAINED_PROBABILITY = 1e-3


def estimate_bag_posterior(problem: Problem, rng: np.random.Generator, keeps_strengths: bool = False) -> BagEstimate:
    """Estimate the edge probabilities of `problem`, which holds one bag's rows, and draw one DAG, using `rng`.

    If `keeps_strengths`, the same scan of the sinks also yields the result of `compute_edge_strengths`.
    """
    nodes, variable_count = problem.constraints.nodes, problem.variable_count
    is_sink = ~nodes["may_be_parent"] & nodes["may_be_child"]
    children = np.flatnonzero(nodes["may_be_child"] if keeps_strengths else is_sink)
    parts, strength_parts, dag = [], [], None
    for selection, dag in select_parents(problem, children, create_rng_state(rng)):  # noqa: B007
        is_retained = selection.probabilities >= _MIN_RETAINED_PROBABILITY
        is_retained[~is_sink[selection.children]] = False
        edges, probabilities = selection.list_edges(selection.probabilities, is_retained)
        parts.append((edges, probabilities, np.ones(len(edges), bool)))
        if keeps_strengths:
            strength_parts.append(list_strong_edges(selection, len(children)))
    sink_edges = get_edges(dag) if dag else make_empty_edges()

    core = estimate_core(problem, rng)
    parts.append((core.edges, core.probabilities, core.is_compelled))
    sample = encode_dag(np.concatenate([core.sample, sink_edges[is_sink[sink_edges[:, 1]]]]), problem.constraints)
    edges, probabilities, is_compelled = map(np.concatenate, zip(*parts, strict=True))
    estimate = build_estimate(edges, probabilities, is_compelled, variable_count, [sample])
    return replace(estimate, strengths=build_strength_matrix(strength_parts, problem)) if strength_parts else estimate
