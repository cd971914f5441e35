"""The permutation null: a table with the same marginal distributions and no associations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bnscale._utils.arrays import FloatArray, UInt64Array
from bnscale._utils.progress import StageProgress
from bnscale._utils.random import create_rng
from bnscale.io.dataset import Dataset, compute_batch_row_count
from bnscale.parallel.executor import Executor
from bnscale.preprocessing.noise import draw_cell_uniforms, draw_column_keys
from bnscale.preprocessing.profile import DataProfile, profile_dataset
from bnscale.preprocessing.shards import NumericShard


@dataclass(frozen=True)
class PermutedSample:
    names: pd.Index
    values: FloatArray  # each column is permuted independently
    has_all_rows: bool
    keys: UInt64Array


@dataclass(frozen=True)
class ShuffledShard(NumericShard):
    """Permuting a tall table would move it between workers, so its values are drawn from the sample."""

    sample: PermutedSample
    first_row: int
    row_count: int

    def iter_matrices(self, columns: Sequence[str]) -> Iterator[np.ndarray]:
        sample, end, step = self.sample, self.first_row + self.row_count, compute_batch_row_count(len(columns))
        indices = sample.names.get_indexer(list(columns))
        for start in range(self.first_row, end, step):
            rows = np.arange(start, min(start + step, end))
            if sample.has_all_rows:
                yield sample.values[rows[0] : rows[-1] + 1, indices]
            else:
                drawn_rows = draw_cell_uniforms(sample.keys[indices], rows) * len(sample.values)
                yield sample.values[drawn_rows.astype(np.intp), indices]


def shuffle_dataset(
    dataset: Dataset, columns: Sequence[str], seed: int, executor: Executor, progress: StageProgress
) -> Dataset:
    """Return `dataset` with each of its `columns` permuted independently, as `seed` determines."""
    profile = profile_dataset(dataset, columns, executor, progress)
    sample = executor.submit(_permute_sample, profile, pd.Index(columns), seed)
    row_ranges = zip(dataset.shard_offsets, dataset.shard_row_counts, strict=True)
    return replace(dataset, shards=[executor.submit(ShuffledShard, sample, *row_range) for row_range in row_ranges])


def _permute_sample(profile: DataProfile, names: pd.Index, seed: int) -> PermutedSample:
    values = create_rng(seed, "shuffle").permuted(np.asfortranarray(profile.sample), axis=0)
    return PermutedSample(names, values, profile.has_all_rows, draw_column_keys(seed, "shuffled rows", len(names)))
