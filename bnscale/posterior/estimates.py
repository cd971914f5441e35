"""Edge and CPDAG probabilities from the edge counts of several chains, with their Monte Carlo standard errors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale.graph.dag import Edges
from bnscale.mcmc.edge_counts import EdgeCounts
from bnscale.posterior.diagnostics import compute_standard_errors

MIN_REPORTED_ADJACENCY = 0.01

# An adjacent pair a < b has one of four states: a → b reversible (0) or compelled (1) in the CPDAG, or b → a (2, 3).
_STATES_BY_FEATURE = {
    "probability": ([0, 1], [2, 3]),
    "compelled": ([1], [3]),
    "adjacency": ([0, 1, 2, 3],),
    "reversible": ([0, 2],),
}


@dataclass(frozen=True)
class EdgeEstimates:
    """The dictionaries map a feature to an array of shape (2, pairs), which holds a → b, then b → a."""

    pairs: Edges
    means: dict[str, FloatArray]
    errors: dict[str, FloatArray]
    gaps: dict[str, FloatArray]  # the range of the chains' means

    @property
    def max_errors(self) -> FloatArray:
        """For each pair, the largest standard error among its features."""
        return np.max([errors.max(axis=0) for errors in self.errors.values()], axis=0)

    def to_frame(self) -> pd.DataFrame:
        """Return both directions of each pair with at least MIN_REPORTED_ADJACENCY, with variables as indices."""
        table = pd.DataFrame(np.concatenate([self.pairs, self.pairs[:, ::-1]]), columns=["source", "target"])
        for feature in ("probability", "adjacency", "compelled", "reversible"):
            table[feature] = self.means[feature].ravel().clip(0.0, 1.0)
        table["mcse"] = self.errors["probability"].ravel()
        return table[table["adjacency"] >= MIN_REPORTED_ADJACENCY].reset_index(drop=True)


def estimate_edge_probabilities(edge_counts: Sequence[Sequence[EdgeCounts]], variable_count: int) -> EdgeEstimates:
    """Average `edge_counts[chain][batch]`, which must all count equally many DAGs on `variable_count` nodes."""
    batches = [batch for chain in edge_counts for batch in chain]
    keys = [_decode_pair_states(batch.codes, variable_count) for batch in batches]
    pairs, pair_indices = np.unique(np.concatenate([pair_codes for pair_codes, _ in keys]), return_inverse=True)
    totals = np.bincount(pair_indices, np.concatenate([batch.counts for batch in batches]), len(pairs))
    pairs = pairs[totals >= MIN_REPORTED_ADJACENCY / 2 * batches[0].dag_count * len(batches)]

    counts = np.zeros((4, len(batches), len(pairs) + 1), np.int32)  # the last column receives the dropped pairs
    for batch_index, (batch, (pair_codes, states)) in enumerate(zip(batches, keys, strict=True)):
        columns = np.searchsorted(pairs, pair_codes)
        columns[np.append(pairs, -1)[columns] != pair_codes] = len(pairs)
        counts[states, batch_index, columns] = batch.counts
    counts_by_chain = counts[:, :, :-1].reshape(4, len(edge_counts), len(edge_counts[0]), len(pairs))

    means, errors, ranges = ({feature: np.empty((2, len(pairs))) for feature in _STATES_BY_FEATURE} for _ in range(3))
    for feature, directions in _STATES_BY_FEATURE.items():
        for direction, feature_states in enumerate(directions):
            batch_means = counts_by_chain[feature_states].sum(axis=0) / batches[0].dag_count
            rows = slice(direction, None)  # an undirected feature fills both rows
            means[feature][rows] = batch_means.mean(axis=(0, 1))
            errors[feature][rows] = compute_standard_errors(batch_means)
            ranges[feature][rows] = np.ptp(batch_means.mean(axis=1), axis=0)
    return EdgeEstimates(np.column_stack(np.divmod(pairs, variable_count)).astype(np.int32), means, errors, ranges)


def _decode_pair_states(codes: IntArray, variable_count: int) -> tuple[IntArray, IntArray]:
    sources, targets = np.divmod(codes >> 1, variable_count)
    pair_codes = np.minimum(sources, targets) * variable_count + np.maximum(sources, targets)
    return pair_codes, 2 * (sources > targets) + (codes & 1)
