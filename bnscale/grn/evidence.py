"""The scores from which `importance` is made. Each maps a batch of genes to a gene × regulator matrix."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from bnscale._utils.arrays import Float32Array, FloatArray, IntArray
from bnscale._utils.jit import kernel
from bnscale._utils.sparse import SparseArrays, get_sparse_arrays
from bnscale.graph.dag import make_empty_edges
from bnscale.scores.problem import Problem

EdgeScorer = Callable[[IntArray], FloatArray]

MAX_RESPONSE = 10.0  # standard errors
_MAX_POOLING_GAIN = 30.0  # divided by the row count
_CERTAIN_CHI_SQUARE = 20.0
# As more of the total strength is in certain edges, the regressions of a lagged run get more weight.
_CERTAIN_FRACTION_RANGE, _LAGGED_WEIGHT_RANGE = (0.3, 0.7), (0.1, 1.0)
_MIN_RESIDUAL_VARIANCE = 1e-4
_HUB_EXPONENT = 0.25
_TINY = 1e-30


def build_regression_scorer(strengths: sparse.csr_array, weights: sparse.csr_array, row_count: int) -> EdgeScorer:
    """Pool the gene × regulator `strengths` over the neighbors in `weights`.

    What neighbors add to an edge is bounded in proportion to 1 / `row_count`: many rows can rule an edge out.
    """
    normalized = _normalize_genes(strengths).tocsr()

    def score_edges(genes: IntArray) -> FloatArray:
        limits = normalized[genes].toarray() + _MAX_POOLING_GAIN / row_count
        return np.minimum(_pool_rows(weights[genes], normalized), limits)

    return score_edges


def build_module_scorer(
    strengths: sparse.csr_array, weights: sparse.csr_array, correlations: Float32Array, regulators: IntArray
) -> EdgeScorer:
    """Return the geometric mean of `strengths` and squared `correlations` (gene × regulator), pooled by `weights`.

    If RNA measures activity poorly, a regression picks arbitrarily among co-expressed `regulators`, so they pool their
    strengths too. The correlation is the geometric mean of that pooled alike and of the regulator's own term in the
    pool, which is small if many genes could replace it.
    """
    regulator_weights, r_squared = weights[regulators][:, regulators], correlations**2
    r_squared[regulators, np.arange(len(regulators))] = 0.0

    def score_edges(genes: IntArray) -> FloatArray:
        conditional = _pool_rows(weights[genes], strengths)
        marginal = np.maximum(weights[genes] @ r_squared, conditional)  # a discrete variable has no correlation
        marginal = np.sqrt(marginal @ regulator_weights.T * marginal * regulator_weights.diagonal())
        return np.sqrt(conditional @ regulator_weights.T * marginal)

    return score_edges


def build_lagged_scorers(
    strengths: sparse.csr_array, weights: sparse.csr_array, correlations: Float32Array, regulators: IntArray,
    sources: IntArray, row_count: int,
) -> tuple[EdgeScorer, EdgeScorer, float]:  # fmt: skip
    """Return a regression score and a pairwise score of the lagged `regulators`, and the weight of the first.

    Both are fractions of the variance that a gene's own previous value leaves, and both are 0 for its own copies:
    `sources` has each regulator's gene. The regressions behind `strengths` select little else in a short series
    (`row_count`), so partial correlations (Granger 1969), pooled by `weights`, replace them as far as their edges are
    uncertain. `correlations` is variable × regulator.
    """
    gene_count, columns = weights.shape[0], np.arange(len(regulators))
    is_copy = regulators >= gene_count
    genes_with_past, first = np.unique(sources[is_copy], return_index=True)  # the first copy is that of lag 1
    past_columns, partial = columns[is_copy][first], correlations[:gene_count].copy()
    past, autocorrelations = correlations[regulators[past_columns]], partial[genes_with_past, past_columns]
    residual_variances = np.ones(gene_count, np.float32)
    residual_variances[genes_with_past] = np.maximum(1 - autocorrelations**2, _MIN_RESIDUAL_VARIANCE)
    partial[genes_with_past] -= autocorrelations[:, None] * past
    partial[genes_with_past] /= np.sqrt(np.maximum(1 - past**2, _MIN_RESIDUAL_VARIANCE))
    partial[sources, columns] = 0.0
    pairwise = weights @ _normalize_genes(np.minimum(partial**2 / residual_variances[:, None], 1) ** 2)
    pairwise[sources, columns] = 0.0
    totals = pairwise.sum(axis=0)  # most targets belong to a few regulators
    pairwise *= (totals / (totals.max() + _TINY)) ** _HUB_EXPONENT

    is_self_loop = sparse.csr_array((np.ones(len(columns)), (sources, columns)), shape=strengths.shape)
    scaled = sparse.diags_array(1 / residual_variances) @ (strengths - strengths * is_self_loop)
    certain_fraction = scaled.data[scaled.data * row_count > _CERTAIN_CHI_SQUARE].sum() / (scaled.sum() + _TINY)
    weight = float(np.interp(certain_fraction, _CERTAIN_FRACTION_RANGE, _LAGGED_WEIGHT_RANGE))

    def score_regressions(genes: IntArray) -> FloatArray:
        return scaled[genes].toarray()

    def score_pairs(genes: IntArray) -> FloatArray:
        # A discrete variable has no correlation.
        return np.where(correlations[genes] != 0, pairwise[genes], score_regressions(genes))

    return score_regressions, score_pairs, weight


def compute_correlations(problem: Problem, regulators: IntArray) -> Float32Array:
    """Return the variable × regulator correlations in all rows of `problem`, and 0 for nominal variables."""
    correlations = np.zeros((problem.variable_count, len(regulators)), np.float32)
    if regressions := problem.local_model.to_regressions(make_empty_edges()):
        model, columns, _ = regressions
        scales = (columns >= 0) / np.sqrt(model.diagonal[columns])
        for index in np.flatnonzero(columns[regulators] >= 0):
            products = model.scatter[model.scatter_rows[columns[regulators[index]]], columns]
            correlations[:, index] = products * scales * scales[regulators[index]]
    return correlations


def compute_responses(values: FloatArray, intervened_rows: Sequence[IntArray]) -> FloatArray:
    """Return the squared z-score of the mean of each centered column of `values` in each of `intervened_rows`."""
    variances = np.einsum("ij,ij->j", values, values) / len(values) + 1e-300
    z_squared = [values[rows].sum(axis=0) ** 2 / (len(rows) * variances) for rows in intervened_rows]
    return np.minimum(np.column_stack(z_squared), MAX_RESPONSE**2)


def _pool_rows(weights: sparse.csr_array, rows: sparse.csr_array) -> FloatArray:
    """Return `weights` @ `rows` as a dense array. SciPy's product takes several times as long to keep it sparse."""
    pooled = np.zeros((weights.shape[0], rows.shape[1]))
    _add_weighted_rows(get_sparse_arrays(weights), get_sparse_arrays(rows), pooled)
    return pooled


@kernel
def _add_weighted_rows(weights: SparseArrays, rows: SparseArrays, pooled: FloatArray) -> None:
    for index in range(len(pooled)):
        sums = pooled[index]
        for entry in range(weights.offsets[index], weights.offsets[index + 1]):
            row, weight = weights.indices[entry], weights.values[entry]
            for other in range(rows.offsets[row], rows.offsets[row + 1]):
                sums[rows.indices[other]] += weight * rows.values[other]


def _normalize_genes(strengths: sparse.csr_array | Float32Array) -> sparse.csr_array:
    """Divide each row by the root of its total, which keeps well-explained genes from filling the list."""
    return sparse.diags_array(1 / np.sqrt(strengths.sum(axis=1) + _TINY)) @ strengths
