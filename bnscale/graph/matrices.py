"""Edge values as sparse matrices with sources in rows and targets in columns."""

import numpy as np
from scipy import sparse

from bnscale._utils.arrays import FloatArray
from bnscale.graph.dag import Edges


def build_edge_matrix(edges: Edges, variable_count: int, values: FloatArray | None = None) -> sparse.csr_array:
    """Build the adjacency matrix of `edges` with their `values` (by default 1). Duplicate edges are summed."""
    values = np.ones(len(edges)) if values is None else values
    return sparse.csr_array((values, (edges[:, 0], edges[:, 1])), shape=(variable_count, variable_count))


def get_edge_values(matrix: sparse.csr_array, edges: Edges) -> FloatArray:
    """Return the entries of `matrix` at `edges`."""
    return np.asarray(matrix[edges[:, 0], edges[:, 1]]) if len(edges) else np.empty(0)
