"""`summary.importance: regression`: a ranking of each gene's regulators, which is not a probability.

Every gene is treated as a sink, which allows feedback. An edge's strength is the variance that it alone explains,
averaged over the posterior and over bags. Co-expressed genes tend to share regulators, so each gene then pools its
evidence with theirs; `evidence` has the scores, and `coexpression` decides how to weight them.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bnscale._utils.arrays import Float32Array, FloatArray, IntArray, NodeIndices
from bnscale.bagging.strengths import MIN_RANKED_PAIRS, count_edges_per_child
from bnscale.graph.constraints import get_required_edges, mark_allowed_edges
from bnscale.graph.dag import Edges
from bnscale.graph.matrices import build_edge_matrix, get_edge_values
from bnscale.grn import coexpression, evidence
from bnscale.preprocessing.lags import find_lag_sources
from bnscale.scores.interventions import find_intervened_rows
from bnscale.scores.local_models.base import ProblemSpec
from bnscale.scores.problem import Problem
from bnscale.stats.sufficient import SufficientStatistics

MAX_RANKED_PAIRS = 1_000_000
_RANKED_FRACTION = 0.2  # so that the targets of a weakly expressed regulator are listed too


class Ranking(NamedTuple):
    edges: Edges
    importance: FloatArray
    regression_weight: float  # 1 if the regressions alone decide, 0 if their alternative does


class Modules(NamedTuple):
    neighbor_weights: sparse.csr_array  # as in `coexpression.Neighbors`
    regression_weight: float  # as in `Ranking`; unused in a lagged run


def compute_gene_profiles(
    spec: ProblemSpec, statistics: SufficientStatistics, row_sample: Float32Array
) -> Float32Array:
    """Return `coexpression.compute_profiles` of the genes of `spec`.

    They come from `row_sample`, so they do not depend on whether `statistics` holds rows or a Gram matrix.
    """
    has_columns = np.diff(statistics.column_offsets) > 0
    profiles = coexpression.compute_profiles(statistics.select_first_columns(row_sample), has_columns)
    return profiles[:, : _count_genes(spec)]


def average_strengths(spec: ProblemSpec, strengths: sparse.csr_array, bag_count: int) -> sparse.csr_array:
    """Return the gene × regulator mean of the source × target `strengths`, which are summed over `bag_count` bags."""
    by_gene = strengths[np.flatnonzero(spec.constraints.nodes["may_be_parent"])].T.tocsr()
    by_gene.data /= bag_count
    return by_gene[: _count_genes(spec)]


def find_modules(spec: ProblemSpec, profiles: Float32Array, by_gene: sparse.csr_array) -> Modules:
    """Find the neighbors in `profiles`, and weigh them against the `average_strengths` `by_gene`."""
    neighbors, nodes = coexpression.find_neighbors(profiles), spec.constraints.nodes
    if profiles.shape[1] < len(nodes):
        return Modules(neighbors.weights, 1.0)
    arguments = profiles, neighbors.nearest, np.flatnonzero(nodes["may_be_parent"]), by_gene
    return Modules(neighbors.weights, coexpression.estimate_regression_weight(*arguments))


def rank_edges(
    problem: Problem, spec: ProblemSpec, statistics: SufficientStatistics, modules: Modules, by_gene: sparse.csr_array
) -> Ranking:
    """Rank the allowed edges of `problem`, from the `modules` and the `average_strengths` `by_gene`."""
    nodes, size, (weights, weight) = problem.constraints.nodes, problem.variable_count, modules
    regulators, children = (np.flatnonzero(nodes[role]) for role in ("may_be_parent", "may_be_child"))
    sources, gene_count = find_lag_sources(spec.variables.names, nodes["may_be_child"]), by_gene.shape[0]
    correlate = partial(evidence.compute_correlations, problem, regulators)
    if gene_count < size:
        arguments = by_gene, weights, correlate(), regulators, sources[regulators], problem.row_count
        *scorers, weight = evidence.build_lagged_scorers(*arguments)
    else:
        scorers = [evidence.build_regression_scorer(by_gene, weights, problem.row_count)]
        if weight < 1:
            scorers.append(evidence.build_module_scorer(by_gene, weights, correlate(), regulators))
    terms = [(scorer, exponent) for scorer, exponent in zip(scorers, (weight, 1 - weight), strict=False) if exponent]
    intervened, factors = _compute_intervention_factors(spec, statistics, regulators, weights)

    edge_count = int(np.clip(_RANKED_FRACTION * len(regulators) * len(children), MIN_RANKED_PAIRS, MAX_RANKED_PAIRS))
    batch_size, parts = max(coexpression.CELLS_PER_BATCH // len(regulators), 1), []
    for start in range(0, len(children), batch_size):
        genes = children[start : start + batch_size]
        scores = np.prod([score_edges(genes) ** exponent for score_edges, exponent in terms], axis=0)
        # The regression score is near 0 if no bag selected the regulator, so a response also adds to it.
        excess = weight * np.maximum(factors[genes] - 1, 0) / problem.row_count
        scores[:, intervened] = scores[:, intervened] * factors[genes] + excess
        parts.append(_select_top_edges(scores, genes, regulators, count_edges_per_child(edge_count, len(children))))

    edges, importance = map(np.concatenate, zip(*parts, strict=True))
    required = build_edge_matrix(get_required_edges(problem.constraints), size)
    is_allowed = mark_allowed_edges(problem.constraints, edges) & (get_edge_values(required, edges[:, ::-1]) == 0)
    kept = np.flatnonzero(is_allowed & (importance > 0))
    kept = kept[np.argsort(-importance[kept], kind="stable")[:edge_count]]
    return Ranking(edges[kept], importance[kept], weight)


def _count_genes(spec: ProblemSpec) -> int:
    """Return the number of variables that are not lagged copies, which follow them."""
    sources = find_lag_sources(spec.variables.names, spec.constraints.nodes["may_be_child"])
    return int(np.sum(sources == np.arange(len(sources))))


def _compute_intervention_factors(
    spec: ProblemSpec, statistics: SufficientStatistics, regulators: IntArray, weights: sparse.csr_array
) -> tuple[IntArray, FloatArray]:
    """Return the indices of the `regulators` that were intervened on, and the gene × intervened factors (1 + z²) / 2.

    z² is a gene's squared shift in the intervened rows, pooled by `weights`. Without an effect its expectation is 1.
    """
    intervened_rows, gene_count = find_intervened_rows(statistics.regimes, spec.targets), weights.shape[0]
    intervened = np.flatnonzero(np.isin(regulators, list(intervened_rows)))
    z_squared = np.ones((len(spec.variables.names), len(intervened)))
    if len(intervened) and statistics.values is not None:  # continuous rows are always kept with interventions
        rows = [intervened_rows[regulator] for regulator in regulators[intervened]]
        values = statistics.select_first_columns(statistics.values)
        z_squared[np.diff(statistics.column_offsets) > 0] = evidence.compute_responses(values, rows)
        z_squared[regulators[intervened], np.arange(len(intervened))] = 0.0  # the target's own shift is no response
    return intervened, (1 + weights @ z_squared[:gene_count]) / 2


def _select_top_edges(
    values: FloatArray, children: IntArray | NodeIndices, regulators: IntArray | NodeIndices, edges_per_child: int
) -> tuple[Edges, FloatArray]:
    columns = coexpression.find_top_columns(values, edges_per_child)
    edges = np.column_stack([regulators[columns.ravel()], np.repeat(children, columns.shape[1])])
    return edges, np.take_along_axis(values, columns, axis=1).ravel()
