"""Regulator activity: a ridge regression of each sample's standardized genes on the regulons' weights.

Unlike a score for each regulon alone, the regression does not credit a regulator for targets that another explains.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from bnscale._utils.arrays import Float32Array, FloatArray
from bnscale.exceptions import InputError
from bnscale.io.dataset import Shard
from bnscale.io.numeric import iter_matrices
from bnscale.preprocessing.adjustment import Damping
from bnscale.preprocessing.fitted import FittedPreprocessing

RIDGE = 3.0  # relative to a regulon's squared norm


@dataclass(frozen=True)
class ActivityModel:
    """The activities are (x − `means`) @ `coefficients`, where x are the `genes` after `preprocessing`."""

    regulators: Sequence[str]
    genes: Sequence[str]
    preprocessing: FittedPreprocessing
    means: FloatArray
    coefficients: Float32Array  # shape (genes, regulators)

    def score_shard(self, shard: Shard) -> Float32Array:
        """Score the preprocessed `shard`. A missing value counts as the mean; an empty row is NaN."""
        parts = []
        for values in iter_matrices(shard, self.genes):
            centered = np.subtract(values, self.means, out=np.empty_like(values, np.float32), casting="same_kind")
            parts.append(scores := centered @ self.coefficients)
            incomplete = np.flatnonzero(np.isnan(scores[:, 0]))
            incomplete = incomplete[~np.isnan(centered[incomplete]).all(axis=1)]
            scores[incomplete] = np.nan_to_num(centered[incomplete]) @ self.coefficients
        return np.concatenate(parts)


def build_activity_model(
    regulons: pd.DataFrame, nodes: pd.DataFrame, preprocessing: FittedPreprocessing
) -> ActivityModel:
    """Return the model for a run's tables `regulons` and `nodes`, and its fitted `preprocessing`.

    An activity has mean 0 in the training data, and would have variance 1 there if the genes were independent.
    """
    nodes, pipeline = nodes.set_index("name"), preprocessing.pipeline
    regulons = regulons[nodes["sd"].reindex(regulons["target"]).to_numpy() > 0]
    if regulons.empty:
        raise InputError("The run has no regulon with continuous targets. It needs more samples, or a prior network.")
    damping = pipeline.transforms[-1] if pipeline.transforms else None
    genes = pd.Index(pipeline.output_names if isinstance(damping, Damping) else regulons["target"].unique())
    columns, regulators = pd.factorize(regulons["source"], sort=True)
    weights = regulons["weight"] / np.sqrt((regulons["weight"] ** 2).groupby(columns).transform("sum"))
    design = sparse.csr_array(
        (weights, (genes.get_indexer(regulons["target"]), columns)), (len(genes), len(regulators))
    )
    coefficients = design @ np.linalg.inv((design.T @ design).toarray() + RIDGE * np.eye(len(regulators)))
    means, deviations = nodes.loc[genes, ["mean", "sd"]].fillna(0.0).to_numpy().T
    coefficients /= np.linalg.norm(coefficients, axis=0) * np.where(deviations > 0, deviations, 1.0)[:, None]
    if isinstance(damping, Damping):
        # Damping is linear and leaves centered values, so it is cheaper to apply it to the coefficients.
        coefficients -= damping.projection @ (damping.removal @ coefficients)
        means = means + damping.means
        preprocessing = replace(preprocessing, pipeline=replace(pipeline, transforms=pipeline.transforms[:-1]))
    return ActivityModel(regulators.tolist(), genes.tolist(), preprocessing, means, coefficients.astype(np.float32))


@dataclass(frozen=True)
class PaddedShard:
    """Reads the numeric columns `absent`, which `inner` lacks, as missing values."""

    inner: Shard
    absent: Collection[str]

    def iter_batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return self.inner.iter_batches(columns)  # only annotations are read in this form

    def iter_matrices(self, columns: Sequence[str]) -> Iterator[np.ndarray]:
        present = [index for index, name in enumerate(columns) if name not in self.absent]
        for matrix in iter_matrices(self.inner, [columns[index] for index in present]):
            padded = np.full((len(matrix), len(columns)), np.nan, order="F")
            padded[:, present] = matrix
            yield padded
