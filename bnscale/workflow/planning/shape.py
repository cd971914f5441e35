"""A job's size, variable types and method, estimated from a sample of its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray
from bnscale.config.loader import Config
from bnscale.io.dataset import Dataset, Shard
from bnscale.io.levels import encode_shard, find_discrete_candidates
from bnscale.io.numeric import iter_matrices
from bnscale.io.table_shard import TableShard
from bnscale.learners.exact import estimate_family_seconds
from bnscale.learners.registry import select_method
from bnscale.learners.sharded import MAX_FULL_TABLE_VARIABLES
from bnscale.parallel.executor import Executor
from bnscale.preprocessing.annotations import apply_annotation_roles
from bnscale.preprocessing.batch import invert_positive
from bnscale.preprocessing.dataset_spec import DatasetSpec
from bnscale.preprocessing.discretization import get_level_labels
from bnscale.preprocessing.features import choose_knot_count
from bnscale.preprocessing.profile import choose_sample_rows
from bnscale.selection.select import MAX_VARIABLES
from bnscale.stats.provider.shard_groups import is_too_large_to_join
from bnscale.workflow.model_selection import MAX_CELLS_BESIDE_TABLES, MAX_PILOT_ROWS
from bnscale.workflow.statistics import allows_sharded_rows

_SAMPLED_SHARDS, _SAMPLED_LABELS, _CURVE_SAMPLE_ROWS = 4, 16384, 2048


@dataclass(frozen=True)
class JobShape:
    row_count: int
    level_counts: IntArray  # 0 for a continuous variable
    may_be_parent: BoolArray
    method: str
    sampled_row_count: int
    missing_fraction: float
    curved_fraction: float = 0.0  # of the continuous variables: those with a non-linear relation in the sample
    regime_count: int = 0  # 0 without interventions
    max_parents: int = 12

    @property
    def variable_count(self) -> int:
        return len(self.level_counts)

    @property
    def is_continuous(self) -> BoolArray:
        return self.level_counts == 0

    @property
    def is_shardable(self) -> bool:
        return not self.is_continuous.any() and is_too_large_to_join(self.row_count, self.variable_count)

    @property
    def scan_cell_count(self) -> int:
        """The approximate size of the scans of all families of a sparse DAG."""
        return int(3 * (self.level_counts.mean() ** 4) * self.variable_count * self.level_counts.sum())

    @property
    def spline_width(self) -> int:
        """The feature columns of a continuous variable with non-linear terms."""
        return choose_knot_count(self.row_count) - 1

    def get_feature_widths(self, curved_fraction: float) -> IntArray:
        """Return each variable's feature columns, if `curved_fraction` of the continuous ones have spline terms."""
        is_curved = self.is_continuous & (self.is_continuous.cumsum() <= curved_fraction * self.is_continuous.sum())
        return np.where(is_curved, self.spline_width, np.maximum(self.level_counts - 1, 1))

    def count_pilot_rows(self, config: Config) -> int:
        """Return the sampled rows on which `config` chooses the model, or 0 if it chooses none."""
        is_adaptive = config.model.may_adapt and bool(self.is_continuous.any() or config.annotations.groups)
        return min(len(choose_sample_rows(self.row_count, self.variable_count)), MAX_PILOT_ROWS) * is_adaptive

    def has_splines(self, config: Config) -> bool:
        """Return whether `config` looks for non-linear edges."""
        is_automatic = config.model.nonlinear == "auto" and config.model.adaptive
        return config.model.nonlinear is True or (is_automatic and self.variable_count <= MAX_VARIABLES)

    def expand_features(self) -> Self:
        """Return the shape of the default model's Gram columns, unless it may keep the rows for probability tables."""
        widths = self.get_feature_widths(self.curved_fraction)
        may_use_tables = self.is_continuous.mean() <= 0.5 and self.row_count * widths.sum() <= MAX_CELLS_BESIDE_TABLES
        if may_use_tables or not self.is_continuous.any():
            return self
        return replace(self, level_counts=np.zeros(widths.sum(), int), may_be_parent=self.may_be_parent.repeat(widths))

    def estimate_family_seconds(self, config: Config) -> float | None:
        """Return the time to score a family where `config` needs no rows for that, and otherwise None."""
        if self.is_continuous.any() and config.model.may_adapt:
            return estimate_family_seconds(0, self.get_feature_widths(0.0).sum())
        if self.is_sharded(config) and self.variable_count <= MAX_FULL_TABLE_VARIABLES:
            return estimate_family_seconds(int(self.level_counts.astype(float).prod()))
        return None

    def is_sharded(self, config: Config) -> bool:
        """Return whether the rows remain sharded under `config`."""
        return self.is_shardable and allows_sharded_rows(config)


def estimate_shape(config: Config, dataset: Dataset, spec: DatasetSpec, executor: Executor) -> JobShape:
    """Read the first batch of a few shards of `dataset`."""
    dataset = apply_annotation_roles(dataset, config.annotations)
    schema = pa.schema([dataset.schema.field(name) for name in spec.current_names])
    kinds = spec.kinds | dict.fromkeys(spec.numeric_names, "continuous")
    indices = np.unique(np.linspace(0, len(dataset.shards) - 1, _SAMPLED_SHARDS).astype(int))
    samples = executor.gather(
        [executor.submit(_sample_shard, dataset.shards[index], schema, kinds) for index in indices]
    )
    row_counts, missing_counts, by_shard = zip(*samples, strict=True)
    discrete = {
        name: max(1, *(shard[name] for shard in by_shard)) for name in set(schema.names).intersection(*by_shard)
    }
    if config.prepare.discretize != "off":
        discrete |= dict.fromkeys(spec.numeric_names, len(get_level_labels(config.prepare)))
    levels = np.array([discrete.get(spec.get_origin(name), 0) for name in spec.names])
    sample = sum(row_counts), sum(missing_counts) / (sum(row_counts) * len(schema))
    shape = JobShape(dataset.row_count, levels, spec.constraints.nodes["may_be_parent"], "", *sample)
    options = spec.max_parents, bool(config.annotations.groups), shape.estimate_family_seconds(config)
    method = select_method(config.method, shape.is_continuous, dataset.row_count, *options)
    shape = replace(shape, method=method, max_parents=spec.max_parents)
    shards = [dataset.shards[index] for index in indices]
    if columns := config.annotations.interventions:
        labels = executor.gather([executor.submit(_sample_labels, shard, columns) for shard in shards])
        shape = replace(shape, regime_count=len(set().union(*labels)))
    continuous = [name for name in spec.current_names if name not in discrete]
    if config.model.may_adapt and shape.has_splines(config) and len(continuous) > 1:
        shape = replace(shape, curved_fraction=executor.call(_estimate_curved_fraction, shards[0], continuous))
    return shape


def _sample_labels(shard: Shard, columns: Sequence[str]) -> set[tuple]:
    batch = next(shard.iter_batches(columns))
    return set(zip(*(column.to_pylist() for column in batch.slice(0, _SAMPLED_LABELS).columns), strict=True))


def _estimate_curved_fraction(shard: Shard, columns: Sequence[str]) -> float:
    """Estimate the fraction of `columns` with a non-linear effect, from correlations with squares in the first rows."""
    values = next(iter_matrices(shard, columns))[:_CURVE_SAMPLE_ROWS].astype(np.float64)

    def standardize(matrix: FloatArray) -> FloatArray:
        matrix = matrix - matrix.mean(axis=0)
        return matrix * invert_positive(matrix.std(axis=0))

    with np.errstate(all="ignore"):  # the run reports values that are too large
        scores = standardize(standardize(np.nan_to_num(values, posinf=0.0, neginf=0.0)).clip(-3, 3))
        squares = standardize(scores**2 - scores * (scores**3).mean(axis=0))
        z_values = squares.T @ scores / np.sqrt(max(len(scores), 1))
    return min(2 * float((np.abs(z_values) > 6).any(axis=1).mean()), 1.0)  # a square reveals about half of the curves


def _sample_shard(shard: Shard, schema: pa.Schema, kinds: Mapping[str, str]) -> tuple[int, int, dict[str, int]]:
    """Return the first batch's row count, number of missing values and level counts."""
    batch = next(shard.iter_batches(schema.names))
    parts = (encode_shard(TableShard(pa.table(batch)), group) for group in find_discrete_candidates(schema, kinds))
    level_counts = {name: len(levels) for part in filter(None, parts) for name, levels in part.levels.items()}
    missing_count = sum(
        pc.is_null(column, nan_is_null=True).true_count if pa.types.is_floating(column.type) else column.null_count
        for column in batch.columns
    )
    return batch.num_rows, missing_count, level_counts
