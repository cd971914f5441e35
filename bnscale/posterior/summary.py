"""Builds the output tables from a learner's result."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale._utils.random import create_rng
from bnscale.config.summary import SummarySettings
from bnscale.graph.cpdag import find_compelled_edges
from bnscale.graph.dag import Edges
from bnscale.posterior.fit import compute_r_squared
from bnscale.posterior.parent_groups import build_parent_group_table
from bnscale.posterior.relations import build_relation_table, compute_dominance
from bnscale.posterior.samples import DagSamples, build_class_table, draw_coefficients
from bnscale.posterior.selection import build_consensus_dag, select_by_model_expected_fdr
from bnscale.posterior.strengths import add_edge_strengths
from bnscale.scores.problem import Problem
from bnscale.stats.variables import VariableSummary

_MAX_AUTO_RELATION_VARIABLES = 100


@dataclass(frozen=True)
class LearnerResult:
    """Variables are indices here; `summarize_posterior` replaces them by names."""

    method: str
    converged: bool
    best_edges: Edges
    edges: pd.DataFrame | None = None  # as from `EdgeEstimates.to_frame`
    samples: Sequence[IntArray] = ()  # as from `encode_dag`
    diagnostics: dict[str, Any] = field(default_factory=dict)
    node_columns: dict[str, FloatArray] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # specific to the method
    is_class_only: bool = False  # `best_edges` was not selected by score, and only its CPDAG is reported
    strengths: tuple[int, sparse.csr_array] | None = None  # a number of bags, and the sum of their edge strengths


def get_sample_count(settings: SummarySettings, variable_count: int) -> int:
    """Resolve `settings.samples`: fewer DAGs are kept for a larger `variable_count`."""
    return int(np.clip(300_000 // variable_count, 100, 1000)) if settings.samples == "auto" else settings.samples


def includes_relations(settings: SummarySettings, variable_count: int) -> bool:
    """Resolve `settings.relations` for a run with `variable_count` variables."""
    return variable_count <= _MAX_AUTO_RELATION_VARIABLES if settings.relations == "auto" else settings.relations


def summarize_posterior(
    problem: Problem, variables: VariableSummary, result: LearnerResult, settings: SummarySettings, seed: int
) -> tuple[dict[str, pd.DataFrame], float | None]:
    """Return the tables for `result` by name, and the log score of its best DAG on `problem`."""
    best, size = result.best_edges[np.lexsort(result.best_edges.T[::-1])], problem.variable_count
    is_directed = find_compelled_edges(best, problem.constraints)
    cpdag = pd.DataFrame(np.where(is_directed[:, None], best, np.sort(best, axis=1)), columns=["source", "target"])
    tables = {"cpdag": cpdag.assign(directed=is_directed).sort_values(["source", "target"])}
    scores = np.where(variables.is_constant, 0.0, problem.score_dag(best).scores)
    if not result.is_class_only:
        tables["best_dag"] = pd.DataFrame(best, columns=["source", "target"])
        if (is_nonlinear := problem.local_model.mark_nonlinear(best)).any():
            tables["best_dag"]["nonlinear"] = is_nonlinear
    children, parents = (np.bincount(ends, minlength=size) for ends in best[is_directed | (not result.is_class_only)].T)
    roles = {role: problem.constraints.nodes[role] for role in ("may_be_parent", "may_be_child")}
    log_scores = np.nan if result.is_class_only else scores
    nodes = _build_node_table(variables).assign(parents=parents, children=children, log_score=log_scores, **roles)
    nodes = nodes.assign(**result.node_columns)
    if not result.is_class_only:
        nodes["r_squared"] = np.where(variables.is_constant, np.nan, compute_r_squared(problem, best))

    if result.edges is not None:
        edges = add_edge_strengths(problem, best, result.edges).sort_values(
            "importance", ascending=False, kind="stable"
        )
        nodes["expected_parents"] = np.bincount(edges["target"], edges["probability"], size)
        nodes["expected_children"] = np.bincount(edges["source"], edges["probability"], size)
        tables |= {"edges": edges, "consensus": build_consensus_dag(edges, problem.max_parents)}
        if result.method in ("mcmc", "exact") and settings.model_expected_fdr != "off":
            tables["model_expected_fdr_edges"] = select_by_model_expected_fdr(edges, settings.model_expected_fdr)

    if result.samples:
        samples = draw_coefficients(
            problem, DagSamples.from_codes(result.samples, size), create_rng(seed, "coefficients")
        )
        nodes["dominance"] = compute_dominance(samples)
        tables["dag_samples"], tables["classes"] = samples.to_frame(), build_class_table(samples)
        tables["parent_groups"] = build_parent_group_table(problem, samples, variables.names, settings.similarity)
        if includes_relations(settings, size):
            tables["relations"] = build_relation_table(samples, np.arange(size, dtype=np.int32))

    tables |= result.tables
    named = {
        name: replace_indices_by_names(table, variables.names) for name, table in tables.items() if table is not None
    }
    return named | {"nodes": nodes}, None if result.is_class_only else float(scores.sum())


def replace_indices_by_names(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Replace the source and target indices in `table` by their `names`, and -1 by null."""
    lookup = np.array([*names, None], object)
    ends = {end: lookup[table[end].to_numpy(np.int64)] for end in ("source", "target") if end in table}
    return table.assign(**ends).reset_index(drop=True)


def _build_node_table(variables: VariableSummary) -> pd.DataFrame:
    means, deviations = np.full((2, len(variables.names)), np.nan)
    if moments := variables.moments:
        means[variables.is_continuous] = np.where(moments.counts > 0, moments.means, np.nan)
        deviations[variables.is_continuous] = moments.deviations
    kinds = np.where(variables.is_continuous, "continuous", "discrete").astype(object)
    levels = [len(variables.levels.get(name, ())) for name in variables.names]
    table = pd.DataFrame({"name": variables.names, "kind": kinds, "levels": levels})
    missing = 1 - variables.observed_counts / variables.row_count
    return table.assign(missing=missing, mean=means, sd=deviations, constant=variables.is_constant)
