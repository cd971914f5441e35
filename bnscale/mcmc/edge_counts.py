"""Counts of the edges in a set of DAGs, stored sparsely so that memory never grows with the variable count squared."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bnscale._utils.arrays import BoolArray, IntArray
from bnscale.graph.constraints import EdgeConstraints
from bnscale.graph.cpdag import find_compelled_edges
from bnscale.graph.dag import Edges, compute_topological_ranks

MIN_RETAINED_FREQUENCY = 2e-4  # merging drops an edge that occurs in a smaller fraction of the DAGs


@dataclass(frozen=True)
class EdgeCounts:
    dag_count: int
    codes: IntArray  # sorted; see `encode_dag`
    counts: IntArray


def encode_dag(edges: Edges, constraints: EdgeConstraints) -> IntArray:
    """Encode `edges` as 2 · (source · variable count + target) + compelled, sorted topologically by target.

    An edge is compelled if the CPDAG under `constraints` directs it.
    """
    variable_count = len(constraints.nodes)
    ranks = compute_topological_ranks(edges, np.arange(variable_count))
    edges = edges[np.argsort(ranks[edges[:, 1]], kind="stable")]
    return 2 * (edges[:, 0].astype(np.int64) * variable_count + edges[:, 1]) + find_compelled_edges(edges, constraints)


def decode_edges(codes: IntArray, variable_count: int) -> tuple[Edges, BoolArray]:
    """Return the edges that `codes` encode among `variable_count` variables, and whether each is compelled."""
    return np.column_stack(np.divmod(codes >> 1, variable_count)).astype(np.int32), (codes & 1).astype(bool)


def merge_edge_counts(parts: Sequence[EdgeCounts]) -> EdgeCounts:
    """Sum the counts in `parts`, dropping the edges below MIN_RETAINED_FREQUENCY."""
    if len(parts) == 1:
        return parts[0]
    dag_count = sum(part.dag_count for part in parts)
    codes, code_indices = np.unique(np.concatenate([part.codes for part in parts]), return_inverse=True)
    counts = np.bincount(code_indices, np.concatenate([part.counts for part in parts])).astype(np.int64)
    is_retained = counts >= MIN_RETAINED_FREQUENCY * dag_count
    return EdgeCounts(dag_count, codes[is_retained], counts[is_retained])
