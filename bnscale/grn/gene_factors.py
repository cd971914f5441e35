"""A low-rank factorization of the genes' correlation matrix, from one pass over the rows.

This is the Nyström approximation (Tropp et al. 2017), with genes hashed into MAX_RANK signed sums. It is exact if
there are fewer rows or fewer genes than that, and otherwise keeps the strong components.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from scipy import sparse

from bnscale._utils.arrays import Float32Array, FloatArray
from bnscale._utils.progress import StageProgress
from bnscale._utils.random import create_rng
from bnscale.io.dataset import Dataset, Shard
from bnscale.io.numeric import iter_numeric_batches
from bnscale.parallel.executor import Executor, Future
from bnscale.stats.provider.reduce import compute_statistic

MAX_RANK = 1024
_OVERSAMPLING = 64
_MIN_RELATIVE_EIGENVALUE = 1e-6  # smaller ones are the rounding error of float32


@dataclass(frozen=True)
class GeneFactorStatistic:
    """The `Statistic` of standardized rows whose value is the matrix that `compute_gene_factors` describes."""

    gene_count: int
    row_count: int

    def chunk(self, batches: Iterable[Float32Array]) -> FloatArray:
        sketch = self._build_sketch()
        # The last row of the state has the column sums.
        products = (np.vstack([sketch @ values.T, np.ones(len(values), np.float32)]) @ values for values in batches)
        return reduce(add, (product.astype(np.float64) for product in products))

    def combine(self, first: FloatArray, second: FloatArray) -> FloatArray:
        return first + second

    def finalize(self, state: FloatArray) -> FloatArray:
        sketch, sums = self._build_sketch(), state[-1]
        state = state[:-1] - np.outer(sketch @ sums, sums / self.row_count)
        eigenvalues, vectors = np.linalg.eigh(sketch @ state.T)
        is_kept = eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]
        factors = state.T @ (vectors[:, is_kept] / np.sqrt(eigenvalues[is_kept] * self.row_count))
        return factors @ np.linalg.eigh(factors.T @ factors)[1]

    def estimate_memory(self) -> int:
        return 8 * (self._build_sketch().shape[0] + 1) * self.gene_count

    def _build_sketch(self) -> sparse.csr_array:
        rng, rank = create_rng(0, "gene factors"), min(MAX_RANK, self.row_count + _OVERSAMPLING, self.gene_count)
        signs = rng.choice(np.array([-1, 1], np.float32), self.gene_count)
        return sparse.csr_array((signs, (rng.permutation(self.gene_count) % rank, np.arange(self.gene_count))))


def compute_gene_factors(
    dataset: Dataset, genes: Sequence[str], means: FloatArray, deviations: FloatArray, executor: Executor,
    progress: StageProgress,
) -> Future[FloatArray]:  # fmt: skip
    """Return F, with a row for each of `genes` and orthogonal columns, such that F Fᵀ approximates their correlations.

    `means` and `deviations` roughly standardize `genes`. The pass runs on `executor` and reports to `progress`.
    """
    shared = [executor.broadcast_value(value) for value in (tuple(genes), means, deviations)]
    statistic, calls = GeneFactorStatistic(len(genes), dataset.row_count), [(s, *shared) for s in dataset.shards]
    return compute_statistic(statistic, _iter_z_scores, calls, executor, progress)


def _iter_z_scores(
    shard: Shard, genes: Sequence[str], means: FloatArray, deviations: FloatArray
) -> Iterator[Float32Array]:
    for values in iter_numeric_batches(shard, genes):
        yield np.nan_to_num(((values - means) / deviations).astype(np.float32), copy=False)
