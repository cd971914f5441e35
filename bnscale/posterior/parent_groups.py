"""Groups of highly correlated regulators, which divide an edge's probability, and the probability of any member."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale.posterior.samples import DagSamples
from bnscale.scores.local_models.gaussian import GaussianModel
from bnscale.scores.problem import Problem

MIN_GROUP_PROBABILITY = 0.1
_CHUNK_SIZE = 256


def build_parent_group_table(
    problem: Problem, samples: DagSamples, names: Sequence[str], similarity: float
) -> pd.DataFrame | None:
    """Return the fraction of `samples` in which each group contains a parent of each target outside it, if any.

    A group's members, listed by their `names`, have absolute correlations of at least `similarity` in `problem`.
    """
    regressions = problem.local_model.to_regressions(samples.edges[:0])
    groups = _cluster_regulators(*regressions[:2], similarity) if regressions else np.zeros(0)
    if not groups.any():
        return None
    sources, targets = samples.edges.T
    edges = pd.DataFrame({"group": groups[sources], "target": targets, "sample": samples.dag_indices})
    edges = edges[(edges["group"] > 0) & (edges["group"] != groups[edges["target"]])].drop_duplicates()
    table = (edges.groupby(["group", "target"]).size() / len(samples)).rename("probability").reset_index()
    table = table[table["probability"] >= MIN_GROUP_PROBABILITY]
    members = pd.Series(names).groupby(groups).agg(", ".join)
    table.insert(1, "members", members.to_numpy()[members.index.get_indexer(table["group"])])
    return table.sort_values("probability", ascending=False, kind="stable") if len(table) else None


def _cluster_regulators(model: GaussianModel, columns: IntArray, similarity: float) -> IntArray:
    """Return each variable's group, numbered from 1, or 0 for none. Complete linkage prevents chaining."""
    regulators = columns[(columns >= 0) & (model.scatter_rows[columns] >= 0)]
    groups = np.zeros(len(model.scatter_rows), np.int64)
    has_neighbor = np.zeros(len(regulators), bool)
    for start in range(0, len(regulators), _CHUNK_SIZE):
        similarities = _compute_similarities(model, regulators[start : start + _CHUNK_SIZE], regulators)
        has_neighbor[start : start + _CHUNK_SIZE] = (similarities >= similarity).sum(axis=1) > 1
    if len(correlated := regulators[has_neighbor]) > 1:
        from scipy.cluster import hierarchy  # slow to import, and most datasets have no such regulators
        from scipy.spatial.distance import squareform

        distances = squareform(np.maximum(1 - _compute_similarities(model, correlated, correlated), 0), checks=False)
        clusters = hierarchy.fcluster(hierarchy.linkage(distances, "complete"), 1 - similarity, "distance")
        is_grouped = np.bincount(clusters)[clusters] > 1
        groups[correlated[is_grouped]] = pd.factorize(clusters[is_grouped])[0] + 1
    return groups[columns] * (columns >= 0)


def _compute_similarities(model: GaussianModel, rows: IntArray, columns: IntArray) -> FloatArray:
    norms = np.sqrt(model.diagonal - model.parameters.ridge)
    return np.abs(model.scatter[model.scatter_rows[rows]][:, columns]) / norms[columns] / norms[rows, None]
