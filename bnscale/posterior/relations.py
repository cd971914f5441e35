"""Relations between pairs of variables in the sampled DAGs: Markov blankets, ancestry and causal effects.

Sources are processed 64 at a time, as the bits of a word, so memory never grows with the variable count squared.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bnscale._utils.arrays import BoolArray, FloatArray, Int32Array, IntArray, NodeIndices
from bnscale._utils.jit import kernel
from bnscale._utils.math import find_lowest_bit
from bnscale.graph.dag import Edges
from bnscale.posterior.samples import DagSamples

RELATIONS = ("ancestor", "compelled_ancestor", "markov_blanket")
MIN_RELATION_PROBABILITY = 0.01
INTERVAL_QUANTILES = (0.025, 0.975)


def build_relation_table(samples: DagSamples, sources: NodeIndices) -> pd.DataFrame:
    """Return a row for each of `sources` and each target that it is related to in `samples`, as variable indices."""
    tables = []
    for batch, probabilities in _iter_probabilities(samples, sources, len(RELATIONS)):
        for index, source in enumerate(batch):
            targets = np.flatnonzero(probabilities[:, :, index].max(axis=0) >= MIN_RELATION_PROBABILITY)
            columns = {"source": np.full(len(targets), source), "target": targets}
            columns |= dict(zip(RELATIONS, probabilities[:, targets, index], strict=True))
            if samples.coefficients is not None:
                columns |= _summarize_effects(samples, samples.coefficients, source, targets)
            tables.append(columns)
    return pd.DataFrame({name: np.concatenate([table[name] for table in tables]) for name in tables[0]})


def compute_dominance(samples: DagSamples) -> FloatArray:
    """Return Friedman et al.'s (2000) score: Σ c² over compelled descendants with probability c > ½ in `samples`."""
    scores = np.zeros(samples.variable_count)
    for batch, probabilities in _iter_probabilities(samples, np.unique(samples.edges[samples.compelled, 0]), 2):
        scores[batch] = np.sum(probabilities[1] ** 2, axis=0, where=probabilities[1] > 0.5)
    return scores


def _iter_probabilities(
    samples: DagSamples, sources: NodeIndices, relation_count: int
) -> Iterator[tuple[NodeIndices, FloatArray]]:
    """Yield batches of `sources` with probabilities of shape (the first `relation_count` RELATIONS, targets, batch)."""
    for start in range(0, len(sources), 64):
        batch = sources[start : start + 64]
        bits = np.zeros(samples.variable_count, np.int64)
        bits[batch] = 1 << np.arange(len(batch))
        counts = np.zeros((relation_count, samples.variable_count, len(batch)), np.int32)
        masks = np.empty((4, samples.variable_count), np.int64)
        _count_relations(samples.offsets, samples.edges, samples.compelled, bits, masks, counts)
        yield batch, counts / len(samples)


def _summarize_effects(
    samples: DagSamples, coefficients: FloatArray, source: int, targets: IntArray
) -> dict[str, FloatArray]:
    """Summarize over the DAGs with a path from `source` to each of `targets`. If there is none, the effect is 0."""
    effects, workspace = np.zeros((2, len(targets), len(samples))), np.empty((2, samples.variable_count))
    _propagate_effects(samples.offsets, samples.edges, coefficients, source, targets, workspace, effects)
    # Slopes are continuous draws, so a total effect is 0 exactly where there is no path.
    has_path = effects[1] != 0
    has_path[~has_path.any(axis=1)] = True
    counts, rows = has_path.sum(axis=1), np.arange(len(targets))
    effects[:, ~has_path] = np.nan
    effects.sort(axis=2)
    columns: dict[str, FloatArray] = {}
    for name, draws in zip(("direct_effect", "total_effect"), effects, strict=True):
        low, high = (draws[rows, np.rint(quantile * (counts - 1)).astype(int)] for quantile in INTERVAL_QUANTILES)
        columns |= {name: np.nansum(draws, axis=1) / counts, f"{name}_low": low, f"{name}_high": high}
    return columns


@kernel
def _count_relations(
    offsets: IntArray, edges: Edges, compelled: BoolArray, bits: IntArray, masks: IntArray, counts: Int32Array
) -> None:
    ancestors, compelled_ancestors, blanket, parents = masks[0], masks[1], masks[2], masks[3]
    for sample in range(len(offsets) - 1):
        masks[:] = 0
        for edge in range(offsets[sample], offsets[sample + 1]):
            source, target = edges[edge, 0], edges[edge, 1]
            parents[target] |= bits[source]
            ancestors[target] |= ancestors[source] | bits[source]
            if compelled[edge]:
                compelled_ancestors[target] |= compelled_ancestors[source] | bits[source]
        for edge in range(offsets[sample], offsets[sample + 1]):
            source, target = edges[edge, 0], edges[edge, 1]
            blanket[source] |= (parents[target] | bits[target]) & ~bits[source]
            blanket[target] |= bits[source]
        for relation in range(len(counts)):
            for target, mask in enumerate(masks[relation]):
                while mask:
                    counts[relation, target, find_lowest_bit(mask)] += 1
                    mask &= mask - 1


@kernel
def _propagate_effects(
    offsets: IntArray, edges: Edges, coefficients: FloatArray, source: int, targets: IntArray, workspace: FloatArray,
    effects: FloatArray,
) -> None:  # fmt: skip
    """Compute, in each sample, the direct and the total effect on `targets` of increasing `source` by one unit."""
    direct, total = workspace[0], workspace[1]
    for sample in range(len(offsets) - 1):
        workspace[:] = 0.0
        total[source] = 1.0
        for edge in range(offsets[sample], offsets[sample + 1]):
            parent, child = edges[edge, 0], edges[edge, 1]
            total[child] += total[parent] * coefficients[edge]
            if parent == source:
                direct[child] = coefficients[edge]
        for index, target in enumerate(targets):
            effects[0, index, sample], effects[1, index, sample] = direct[target], total[target]
