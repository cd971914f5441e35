"""Alternative edge strength estimators, which `benchmarks.ablation` substitutes for that of the expression preset.

Each has the parameters and the return type of `compute_bag_strengths`.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import logit

from bnscale._utils.random import create_rng_state
from bnscale.bagging.sinks import select_parents
from bnscale.bagging.strengths import compute_bag_strengths, compute_edge_strengths
from bnscale.graph.constraints import FORBIDDEN, make_constraints
from bnscale.scores.priors import compute_size_prior
from bnscale.scores.problem import build_problem


def compute_tempered_strengths(power, statistics, rng, problem_spec):
    """Raise the likelihood to `power`: keep the correlations, and scale the row count by `power`."""
    problem = build_problem(problem_spec, statistics)
    part, row_count = problem.local_model, round(power * problem.row_count)
    scale, ridge = (row_count - 1) / (problem.row_count - 1), part.parameters.ridge
    part = replace(part, scatter=scale * part.scatter, diagonal=scale * (part.diagonal - ridge) + ridge)
    return compute_edge_strengths(replace(problem, local_model=replace(part, row_count=row_count)), rng)


def compute_learned_rate_strengths(statistics, rng, problem_spec, round_count=2):
    """Fit each regulator's prior edge probability by `round_count` EM iterations, with add-one smoothing."""
    problem = build_problem(problem_spec, statistics)
    nodes = problem.constraints.nodes
    edges = np.argwhere(np.outer(nodes["may_be_parent"], nodes["may_be_child"])).astype(np.int32)
    for _ in range(round_count):
        target_counts = _estimate_target_counts(problem, rng)
        log_odds = logit((target_counts + 1) / (nodes["may_be_child"].sum() + 2))
        problem = replace(problem, constraints=make_constraints(nodes, edges, log_odds[edges[:, 0]]))
    return compute_edge_strengths(problem, rng)


def compute_quadratic_strengths(statistics, rng, problem_spec):
    """Fit an additive model with a linear and an orthogonalized quadratic term for each regulator."""
    gene_count, regulators = len(problem_spec.size_prior), statistics.regressors
    linear_terms = statistics.values[:, regulators] - statistics.values[:, regulators].mean(axis=0)
    quadratic_terms = linear_terms**2 - (linear_terms**2).mean(axis=0)
    quadratic_terms -= (
        linear_terms * (linear_terms * quadratic_terms).sum(axis=0) / np.maximum((linear_terms**2).sum(axis=0), 1e-300)
    )
    term_nodes = gene_count + np.arange(len(regulators))
    gene_indices = np.concatenate([np.arange(gene_count), regulators])

    nodes = problem_spec.constraints.nodes[gene_indices]
    nodes["may_be_child"][term_nodes] = False
    constraints = make_constraints(
        nodes, np.column_stack([term_nodes, regulators]), np.full(len(term_nodes), FORBIDDEN)
    )
    variables = problem_spec.variables
    moments = type(variables.moments)(*(column[gene_indices] for column in vars(variables.moments).values()))
    variables = replace(
        variables, names=list(gene_indices), is_continuous=variables.is_continuous[gene_indices], moments=moments
    )
    prior = compute_size_prior(problem_spec.settings, constraints, problem_spec.size_prior.shape[1] - 1)
    strengths = compute_bag_strengths(
        replace(
            statistics,
            values=np.hstack([statistics.values, quadratic_terms]),
            regressors=np.concatenate([regulators, term_nodes]),
            column_offsets=np.arange(len(gene_indices) + 1),
        ),
        rng,
        replace(problem_spec, variables=variables, constraints=constraints, size_prior=prior),
    ).tocoo()
    return sparse.csr_array(
        (strengths.data, (gene_indices[strengths.row], strengths.col)), shape=(gene_count, gene_count)
    )


def _estimate_target_counts(problem, rng):
    target_counts = np.zeros(problem.variable_count)
    children = np.flatnonzero(problem.constraints.nodes["may_be_child"])
    for selection, _ in select_parents(problem, children, create_rng_state(rng)):
        target_counts[selection.regulators] += selection.probabilities.sum(axis=0)
    return target_counts
