"""The strength of each edge, conditional on the other parents of its target in the best DAG."""

import numpy as np
import pandas as pd
from scipy.special import expit

from bnscale._utils.arrays import FloatArray, NodeIndices
from bnscale._utils.jit import kernel, subroutine
from bnscale.graph.constraints import mark_allowed_edges
from bnscale.graph.dag import Dag, Edges, build_dag, get_parents
from bnscale.graph.matrices import build_edge_matrix, get_edge_values
from bnscale.scores.gaussian import GaussianScore, draw_slopes
from bnscale.scores.local import score_family
from bnscale.scores.posterior import Posterior
from bnscale.scores.problem import Problem

_TIE_BREAK_WEIGHT = 1e-4


def add_edge_strengths(problem: Problem, best_edges: Edges, edges: pd.DataFrame) -> pd.DataFrame:
    """Add `effect` (a slope given `best_edges` in `problem`), `nonlinear` and, if absent, `importance` to `edges`."""
    pairs, dag = np.ascontiguousarray(edges[["source", "target"]], np.int32), problem.build_dag(best_edges)
    if "importance" in edges:
        importance = edges["importance"].to_numpy(copy=True)
        is_ranked = importance > 0
    else:
        importance, is_ranked = np.zeros(len(edges)), edges["probability"].to_numpy() > 0
        gains, parents = np.empty(is_ranked.sum()), np.empty(problem.max_parents + 1, np.int32)
        _compute_gains(problem.create_posterior(), dag, pairs[is_ranked], parents, gains)
        tie_breaks = _TIE_BREAK_WEIGHT * expit(np.arcsinh(np.nan_to_num(gains)) / 4)
        importance[is_ranked] = (1 - _TIE_BREAK_WEIGHT) * edges["probability"][is_ranked] + tie_breaks
    # The remaining edges, mostly the reverses of irreversible edges, rank last, in the order of their pairs.
    reverse_importance = get_edge_values(build_edge_matrix(pairs, problem.variable_count, importance), pairs[:, ::-1])
    pair_strengths = edges["probability"] + edges["adjacency"] + reverse_importance
    min_importance = importance[is_ranked].min(initial=1.0)
    importance[~is_ranked] = min_importance * (pair_strengths / (1 + pair_strengths))[~is_ranked]
    effects = _compute_effects(problem, best_edges, pairs)
    return edges.drop(columns="importance", errors="ignore").assign(
        effect=effects, importance=importance, nonlinear=problem.local_model.mark_nonlinear(pairs)
    )


def _compute_effects(problem: Problem, dag_edges: Edges, edges: Edges) -> FloatArray:
    """Return standardized slopes given the target's other parents; NaN unless allowed and both ends are numeric."""
    effects = np.full(len(edges), np.nan)
    if regressions := problem.local_model.to_regressions(dag_edges):
        model, columns, dag_edges = regressions
        indices = np.flatnonzero(mark_allowed_edges(problem.constraints, edges) & (columns[edges] >= 0).all(axis=1))
        indices = indices[np.argsort(edges[indices, 1], kind="stable")]  # by target, to reuse Cholesky factors
        edges, dag = columns[edges[indices]].astype(np.int32), build_dag(dag_edges, len(model.diagonal))
        slopes, capacity = np.empty(len(edges)), dag.parents.shape[1] + 1
        _compute_slopes(
            model.create_score(capacity), dag, edges, np.empty(capacity, np.int32), np.empty(capacity), slopes
        )
        norms = np.sqrt(model.diagonal)
        effects[indices] = slopes * norms[edges[:, 0]] / norms[edges[:, 1]]
    return effects


@subroutine
def _list_parents(dag: Dag, source: int, target: int, parents: NodeIndices) -> int:
    """Write the other parents of `target`, then `source`, to `parents`, and return their count."""
    count = 0
    for parent in get_parents(dag, target):
        if parent != source:
            parents[count] = parent
            count += 1
    parents[count] = source
    return count + 1


@kernel
def _compute_gains(posterior: Posterior, dag: Dag, edges: Edges, parents: NodeIndices, gains: FloatArray) -> None:
    for index in range(len(edges)):
        target = edges[index, 1]
        parent_count = _list_parents(dag, edges[index, 0], target, parents)
        gains[index] = score_family(posterior.score, target, parents[:parent_count], posterior.scratch)
        gains[index] -= score_family(posterior.score, target, parents[: parent_count - 1], posterior.scratch)


@kernel
def _compute_slopes(
    score: GaussianScore, dag: Dag, edges: Edges, parents: NodeIndices, workspace: FloatArray, slopes: FloatArray
) -> None:
    for index in range(len(edges)):
        parent_count = _list_parents(dag, edges[index, 0], edges[index, 1], parents)
        workspace[:] = 0.0  # a draw with zero noise is the posterior mean
        draw_slopes(score, edges[index, 1], parents[:parent_count], 1.0, workspace)
        slopes[index] = workspace[parent_count - 1]
