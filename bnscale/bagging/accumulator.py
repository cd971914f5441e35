"""One bag's estimate of the edge probabilities, and the running sums over many bags."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray
from bnscale.graph.constraints import EdgeConstraints
from bnscale.graph.dag import Edges
from bnscale.graph.matrices import build_edge_matrix, get_edge_values
from bnscale.mcmc.edge_counts import decode_edges, encode_dag
from bnscale.posterior.estimates import MIN_REPORTED_ADJACENCY

MIN_RETAINED_ADJACENCY = 0.002
MIN_MONITORED_PROBABILITY = 0.1  # `method.tolerance` applies to edges more probable than this


@dataclass(frozen=True)
class BagEstimate:
    """Sparse matrices with sources in rows and targets in columns."""

    probability: sparse.csr_array
    undirected: sparse.csr_array  # the part of `probability` that is not compelled, which sinks never have
    dags: Sequence[IntArray]  # encoded by `encode_dag`
    strengths: sparse.csr_array | None = None  # summed over the bags; see `bagging.strengths`


def build_estimate(
    edges: Edges, probabilities: FloatArray, is_compelled: BoolArray, variable_count: int, dags: Sequence[IntArray]
) -> BagEstimate:
    """Collect the `probabilities` of `edges`. An edge may occur twice: once where it `is_compelled`, and once not."""
    reversible = np.flatnonzero(~is_compelled)
    undirected = build_edge_matrix(edges[reversible], variable_count, probabilities[reversible])
    return BagEstimate(build_edge_matrix(edges, variable_count, probabilities), undirected, dags)


def estimate_from_dag(edges: Edges, constraints: EdgeConstraints) -> BagEstimate:
    """Give probability 1 to each of `edges`, and mark those that are compelled under `constraints`."""
    codes = encode_dag(edges, constraints)
    edges, is_compelled = decode_edges(codes, len(constraints.nodes))
    return build_estimate(edges, np.ones(len(edges)), is_compelled, len(constraints.nodes), [codes])


def merge_estimates(first: BagEstimate, second: BagEstimate) -> BagEstimate:
    """Average the probabilities of `first` and `second`, concatenate their DAGs and add their strengths."""
    probability, undirected = first.probability + second.probability, first.undirected + second.undirected
    probability.data /= 2
    strengths = _add_optional(first.strengths, second.strengths)
    return BagEstimate(probability, undirected / 2, [*first.dags, *second.dags], strengths)


@dataclass(frozen=True)
class BagAccumulator:
    """Sums over independent estimates."""

    estimate_count: int
    probability: sparse.csr_array
    undirected: sparse.csr_array
    squared_probability: sparse.csr_array
    opposite_product: sparse.csr_array  # an edge's probability times that of its reverse
    strengths: sparse.csr_array | None  # of the estimates that have them

    @classmethod
    def from_estimate(cls, estimate: BagEstimate) -> "BagAccumulator":
        """Create an accumulator that contains only `estimate`."""
        probability = estimate.probability
        products = probability.power(2), probability * _reverse_core(probability)
        return cls(1, probability, estimate.undirected, *products, estimate.strengths)

    def __add__(self, other: "BagAccumulator") -> "BagAccumulator":
        return BagAccumulator(**{name: _add_optional(value, vars(other)[name]) for name, value in vars(self).items()})

    def prune(self) -> "BagAccumulator":
        """Drop the pairs below MIN_RETAINED_ADJACENCY, whose sampling noise would gradually make the sums dense."""
        return self._select_pairs(MIN_RETAINED_ADJACENCY)

    def to_frame(self, min_adjacency: float = MIN_REPORTED_ADJACENCY) -> pd.DataFrame:
        """Return both directions of each pair with at least `min_adjacency`, with variables as indices."""

        def get_means(matrix: sparse.csr_array, edges: Edges) -> FloatArray:
            return get_edge_values(matrix, edges) / self.estimate_count

        def compute_mcse(means: FloatArray, mean_squares: FloatArray) -> FloatArray:
            return np.sqrt(np.maximum(mean_squares - means**2, 0.0) / max(self.estimate_count - 1, 1))

        sums = self._select_pairs(min_adjacency)  # SciPy finds a few entries of long rows by linear search
        edges = np.column_stack((sums.probability + sums.probability.T).nonzero())
        reverses = edges[:, ::-1]
        probability, undirected = get_means(sums.probability, edges), get_means(sums.undirected, edges)
        adjacency = probability + get_means(sums.probability, reverses)
        squares = get_means(sums.squared_probability, edges)
        adjacency_squares = squares + get_means(sums.squared_probability, reverses)
        return pd.DataFrame(edges, columns=["source", "target"]).assign(
            probability=probability.clip(0.0, 1.0),
            adjacency=adjacency.clip(0.0, 1.0),
            compelled=(probability - undirected).clip(0.0, 1.0),
            reversible=(undirected + get_means(sums.undirected, reverses)).clip(0.0, 1.0),
            mcse=compute_mcse(probability, squares),
            adjacency_mcse=compute_mcse(adjacency, adjacency_squares + 2 * get_means(sums.opposite_product, edges)),
        )

    def _select_pairs(self, min_adjacency: float) -> "BagAccumulator":
        is_kept = self.probability + _reverse_core(self.probability) >= min_adjacency * self.estimate_count
        sums = (self.probability, self.undirected, self.squared_probability, self.opposite_product)
        probability, undirected, squares, products = (matrix.multiply(is_kept) for matrix in sums)
        return BagAccumulator(self.estimate_count, probability, undirected, squares, products, self.strengths)


def _add_optional(first: Any, second: Any) -> Any:
    return first if second is None else first + second


def _reverse_core(matrix: sparse.csr_array) -> sparse.csr_array:
    """Return the transpose of `matrix` without the edges into sinks, which are most of them and have no reverse."""
    has_children = np.diff(matrix.indptr) > 0
    kept = np.flatnonzero(has_children[matrix.indices])
    core = sparse.csr_array((matrix.data[kept], matrix.indices[kept], kept.searchsorted(matrix.indptr)), matrix.shape)
    return core.T.tocsr()
