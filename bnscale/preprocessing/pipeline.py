"""Sequences of fitted transforms, and the shard that applies one as it is read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale.io.dataset import Dataset, Shard, compute_batch_row_count, split_range
from bnscale.io.numeric import iter_sparse_matrices
from bnscale.parallel.executor import Executor, Future
from bnscale.preprocessing.adjustment import Adjustment
from bnscale.preprocessing.batch import RowBatch, Transform
from bnscale.preprocessing.covariates import CovariateEncoder
from bnscale.preprocessing.shards import NumericShard, iter_row_batches, overlay_columns
from bnscale.preprocessing.transforms import NormalScores
from bnscale.stats.factored import FactoredMatrix

_ENTRIES_PER_BATCH = 1 << 22
_MIN_ENTRIES_PER_ROW = 128  # stands for the memory of a row's low-rank part
_NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True)
class TransformPipeline:
    """Fitted transforms from the numeric columns `input_names` to `output_names`. It holds no rows."""

    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    covariates: Sequence[CovariateEncoder] = ()
    transforms: Sequence[Transform] = ()

    @property
    def covariate_names(self) -> list[str]:
        return list(dict.fromkeys(encoder.name for encoder in self.covariates))

    def iter_batches(self, shard: Shard, first_row: int, covariates: FloatArray | None) -> Iterator[RowBatch]:
        """Yield the transformed rows of `shard`, which starts at `first_row` and has the encoded `covariates`."""
        for batch in iter_row_batches(shard, first_row, self.input_names):
            yield self._transform_batch(batch, first_row, covariates)

    def iter_factored_batches(
        self, shard: Shard, first_row: int, covariates: FloatArray | None, subsets: Sequence[IntArray],
        dense_subset: IntArray = _NO_ROWS,
    ) -> Iterator[RowBatch]:  # fmt: skip
        """Like `iter_batches` for a sparse `shard`, which is read once, and only for some of its rows.

        A batch has rows of one of `subsets`, and is factored. The dense batches of `dense_subset` come last.
        """
        selected, parts, stop = np.unique(np.concatenate([*subsets, dense_subset])), [], 0
        for block in iter_sparse_matrices(shard, self.input_names):
            start, stop = stop, stop + block.shape[0]
            rows = selected[slice(*selected.searchsorted([start, stop]))]
            parts.append(block if len(rows) == block.shape[0] else block[rows - start])
        matrix = sparse.vstack(parts, format="csr")
        del parts
        entry_counts = np.diff(matrix.indptr) + _MIN_ENTRIES_PER_ROW
        for indices in (selected.searchsorted(subset) for subset in subsets if len(subset)):
            batch_count = min(-(-entry_counts[indices].sum() // _ENTRIES_PER_BATCH), len(indices))
            for part in np.array_split(indices, batch_count):
                batch = RowBatch.from_sparse(matrix[part], first_row + selected[part])
                yield self._transform_batch(batch, first_row, covariates)
        for span in split_range(len(dense_subset), compute_batch_row_count(len(self.input_names))):
            values = matrix[selected.searchsorted(dense_subset[span])].astype(np.float64).toarray(order="F")
            yield self._transform_batch(RowBatch(values, first_row + dense_subset[span]), first_row, covariates)

    def _transform_batch(self, batch: RowBatch, first_row: int, covariates: FloatArray | None) -> RowBatch:
        batch.covariates = None if covariates is None else covariates[batch.row_indices - first_row]
        for transform in self.transforms:
            transform.apply(batch)
        return batch


@dataclass
class PipelineBuilder:
    """A pipeline being fitted: each transform is fitted to `sample` as the previous ones left it."""

    pipeline: TransformPipeline
    sample: RowBatch
    has_all_rows: bool
    is_sparse: bool = False  # whether Gram matrices are computed from factored batches
    notes: list[str] = field(default_factory=list)

    def add(self, transform: Transform, note: str | None = None) -> None:
        transform.apply(self.sample)
        self.pipeline = replace(self.pipeline, transforms=[*self.pipeline.transforms, transform])
        self.notes += [note] if note else []

    def iter_batches(
        self, row_count: int, shard: Shard, first_row: int, covariates: FloatArray | None
    ) -> Iterator[RowBatch]:
        """Yield the `row_count` transformed rows of `shard`, factored if the table `is_sparse`."""
        if self.is_sparse:
            return self.pipeline.iter_factored_batches(shard, first_row, covariates, [np.arange(row_count)])
        return self.pipeline.iter_batches(shard, first_row, covariates)

    def export(self) -> tuple[TransformPipeline, list[str]]:
        """Return the pipeline to save, and the notes. Steps that would reveal training rows are pruned."""
        types = (Adjustment, NormalScores) if self.has_all_rows else (Adjustment,)
        pruned = [step.prune() if isinstance(step, types) else step for step in self.pipeline.transforms]
        return replace(self.pipeline, transforms=pruned), self.notes

    def finalize(self) -> "PipelineBuilder":
        """Drop the sample, unless it has all rows: the shards then serve it without reading the table again."""
        return self if self.has_all_rows else replace(self, sample=RowBatch(np.empty((0, 0)), np.arange(0)))


@dataclass(frozen=True)
class TransformedShard(NumericShard):
    inner: Shard
    first_row: int
    pipeline: TransformPipeline
    covariates: FloatArray | None
    cached_output: FloatArray | None = None
    is_sparse: bool = False

    def iter_factored_rows(
        self, columns: Sequence[str], subsets: Sequence[IntArray], dense_subset: IntArray
    ) -> Iterator[tuple[IntArray, FloatArray | FactoredMatrix]] | None:
        """Implement `FactoredShard`."""
        if not self.is_sparse or list(columns) != list(self.pipeline.output_names):
            return None
        batches = self.pipeline.iter_factored_batches(
            self.inner, self.first_row, self.covariates, subsets, dense_subset
        )
        return ((batch.row_indices - self.first_row, batch.get_matrix()) for batch in batches)

    def iter_matrices(self, columns: Sequence[str]) -> Iterator[np.ndarray]:
        return overlay_columns(self.inner, columns, set(self.pipeline.output_names), self._iter_outputs)

    def _iter_outputs(self, columns: Sequence[str]) -> Iterator[FloatArray]:
        index_of = {name: index for index, name in enumerate(self.pipeline.output_names)}
        indices, step = [index_of[name] for name in columns], compute_batch_row_count(len(columns))
        if (cached := self.cached_output) is not None:
            return (cached[start : start + step, indices] for start in range(0, len(cached), step))
        selection = slice(None) if indices == list(range(len(index_of))) else indices
        batches = self.pipeline.iter_batches(self.inner, self.first_row, self.covariates)
        return (batch.values[:, selection] for batch in batches)


def list_shard_arguments(dataset: Dataset, covariates: FloatArray | None) -> list[tuple]:
    """Return each shard of `dataset` with its first row index and its rows of `covariates`."""
    offsets = dataset.shard_offsets
    parts = [None] * len(offsets) if covariates is None else np.split(covariates, offsets[1:])
    return list(zip(dataset.shards, offsets, parts, strict=True))


def apply_pipeline(
    dataset: Dataset, builder: Future[PipelineBuilder], executor: Executor, covariates: FloatArray | None
) -> Dataset:
    """Return `dataset`, lazily transformed by the finalized `builder` that was fitted to it."""
    calls = zip(dataset.shard_row_counts, list_shard_arguments(dataset, covariates), strict=True)
    return replace(dataset, shards=[executor.submit(_make_shard, builder, size, *call) for size, call in calls])


def _make_shard(
    builder: PipelineBuilder, row_count: int, shard: Shard, first_row: int, covariates: FloatArray | None
) -> TransformedShard:
    cached_output = builder.sample.values[first_row : first_row + row_count] if builder.has_all_rows else None
    return TransformedShard(shard, first_row, builder.pipeline, covariates, cached_output, builder.is_sparse)
