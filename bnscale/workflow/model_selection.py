"""`model.score: auto`: the passes over the rows that adapt the local model to the data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bnscale._utils.arrays import BoolArray, FloatArray, Int32Array, IntArray
from bnscale._utils.progress import StageProgress
from bnscale.graph.dag import make_empty_edges
from bnscale.io.dataset import Dataset, Shard
from bnscale.io.numeric import iter_numeric_batches
from bnscale.parallel.executor import Executor, Future
from bnscale.preprocessing.features import FeatureMap, FeatureShard, ProductTerms, fit_feature_map, has_numeric_levels
from bnscale.preprocessing.imputation.fit import PrecisionFit, impute_codes
from bnscale.preprocessing.log_scale import LogScale, LogShard
from bnscale.preprocessing.outliers import ScreenedShard, fit_outlier_rule, screen_rows
from bnscale.preprocessing.profile import DataProfile, profile_dataset
from bnscale.preprocessing.shards import CodedShard, wrap_shards
from bnscale.scores.local_models.additive import compute_tail_weight
from bnscale.scores.local_models.base import FeatureSpec, ProblemSpec
from bnscale.selection.log_scale import select_log_shifts
from bnscale.selection.missingness import compute_retained_variances, plan_imputation
from bnscale.selection.pilot import fit_dag_precision
from bnscale.selection.select import MAX_VARIABLES, MIN_ORDINAL_LEVELS, ModelChoice, select_terms
from bnscale.stats.contingency import PackedColumns, concatenate_columns, pack_columns
from bnscale.stats.design import ExperimentDesign
from bnscale.stats.group_offsets import GroupOffsets, GroupSumStatistic, estimate_group_offsets
from bnscale.stats.provider.reduce import compute_statistic
from bnscale.stats.variables import VariableSummary
from bnscale.workflow.model_record import ModelSelection, describe_choice, describe_screening

MAX_PILOT_ROWS, _MAX_SCALE_ROWS = 1 << 14, 4000
_MAX_ROWS_PER_VARIABLE = 5  # for imputation from a DAG
MAX_CELLS_BESIDE_TABLES = 1 << 27  # with probability tables, the features of all rows are kept on one worker


def may_use_features(variables: VariableSummary, design: ExperimentDesign, is_forced: bool) -> bool:
    """Return whether `variables` might need the additive model; always if a setting for it `is_forced`."""
    if variables.is_continuous.any() or design.groups is not None or is_forced:
        return True
    has_scales = all(map(has_numeric_levels, variables.levels.values())) and len(variables.names) <= MAX_VARIABLES
    return has_scales and bool(np.median(variables.level_counts[:-1]) >= MIN_ORDINAL_LEVELS)


class FeatureData(NamedTuple):
    dataset: Dataset
    discrete_columns: Future[PackedColumns] | None


class _CleanTable(NamedTuple):
    dataset: Dataset
    profile: Future[DataProfile]
    excluded_rows: IntArray
    log_scale: LogScale | None
    is_imputed: bool
    information: FloatArray
    evidence: dict[str, Any]
    notes: list[str]


@dataclass(frozen=True)
class ModelSelector:
    variables: VariableSummary
    design: ExperimentDesign
    problem_spec: Future[ProblemSpec]  # without features
    is_robust: bool
    has_splines: bool
    is_forced: bool
    executor: Executor
    progress: StageProgress

    def select_model(self, dataset: Dataset) -> tuple[ModelSelection, FeatureData | None]:
        """Return the model for `dataset`, and the dataset of its features, or None if the plain model applies."""
        variables, executor, table = self.variables, self.executor, self._clean_table(dataset)
        names, excluded_rows = list(variables.names), table.excluded_rows
        levels = {index: variables.levels[name] for index, name in enumerate(names) if name in variables.levels}
        profile = executor.submit(DataProfile.thin_sample, table.profile, MAX_PILOT_ROWS)
        feature_map = executor.call(_fit_map, profile, excluded_rows, levels, self.has_splines)
        offsets = self._estimate_offsets(table.dataset, feature_map, excluded_rows) if self.is_robust else None
        features = _make_feature_spec(feature_map, levels, table, offsets)
        design = self.design.select_rows(executor.call(_list_sampled_rows, profile, excluded_rows))
        sample = executor.submit(_transform_sample, profile, excluded_rows, feature_map, design, offsets)
        is_small = variables.row_count * features.offsets[-1] <= MAX_CELLS_BESIDE_TABLES
        allows_tables = is_small and features.row_weight > 0.95 and not (offsets or self.is_forced)
        is_optional = not (variables.is_continuous.any() or offsets or self.is_forced)
        choice = executor.call(_select_terms, self.problem_spec, sample, features, allows_tables, is_optional)
        if not choice:
            return ModelSelection(), None
        features, evidence = choice.features, table.evidence | choice.evidence
        notes = table.notes + describe_choice(choice, variables, offsets)
        if variables.is_continuous.all() and not (notes or table.is_imputed or features.tail_weights.any()):
            return ModelSelection(evidence=evidence), None

        feature_map, columns = feature_map.select(choice.is_expanded)
        centering, groups = (offsets.offsets[:, columns], self.design.groups) if offsets else (None, None)
        products = packed = None
        if len(pairs := features.product_columns):
            products = ProductTerms(pairs, executor.call(_compute_product_means, sample, columns[pairs]))
        if choice.uses_tables:
            parts = executor.map_tasks(_pack_codes, [(shard, variables) for shard in table.dataset.shards])
            packed = executor.submit(concatenate_columns, *parts)
        dataset = self._wrap(
            table.dataset, FeatureShard, names, feature_map, excluded_rows, products, centering, labels=groups
        )
        selection = ModelSelection(
            features, choice.loadings, evidence, notes, choice.uses_tables, feature_map, table.log_scale
        )
        return selection, FeatureData(replace(dataset, schema=_make_schema(range(features.block_offsets[-1]))), packed)

    def _clean_table(self, dataset: Dataset) -> _CleanTable:
        """Code the levels of `dataset`, choose its scales, remove its outliers and impute its missing values."""
        variables, executor, names = self.variables, self.executor, list(self.variables.names)
        dataset = replace(wrap_shards(dataset, variables.levels, CodedShard, executor), schema=_make_schema(names))
        profile, excluded_rows = profile_dataset(dataset, names, executor, self.progress), np.empty(0, np.int64)
        missing_counts, scale = variables.row_count - variables.observed_counts, None
        evidence, notes = dict[str, Any](), list[str]()
        if self.is_robust and self.has_splines and variables.is_continuous.sum() > 1:
            scale, gain = executor.call(
                _select_log_scale, profile, variables.is_continuous, self.design.regimes is None
            )
            if scale:
                dataset = self._wrap(dataset, LogShard, scale, names)
                profile = executor.submit(LogScale.transform_profile, scale, profile)
                evidence["log_scale_gain_per_row"] = round(gain, 3)
        if self.is_robust and variables.is_continuous.any():
            screening = screen_rows(dataset, profile, variables.is_continuous, executor, self.progress)
            screening = screening if self.design.regimes is None else screening.keep_responses(self.design.regimes)
            excluded_rows, notes = screening.excluded_rows, describe_screening(screening, names)
            missing_counts = missing_counts + np.bincount(screening.masked_columns, minlength=len(names))
            counts = map(len, (screening.outlier_rows, screening.duplicate_rows, screening.masked_rows))
            evidence.update(zip(("outlier_rows", "duplicate_rows", "outlier_cells"), counts, strict=True))
            dataset = self._wrap(dataset, ScreenedShard, screening, names) if notes else dataset
        draw_count, information = plan_imputation(missing_counts / variables.row_count, variables.row_count)
        # Probability tables need codes in every row.
        if is_imputed := bool(missing_counts.any() or (len(excluded_rows) and variables.levels)):
            has_missing = missing_counts + len(excluded_rows) > 0
            information *= executor.call(_compute_retained_variances, profile)
            options = draw_count, self._choose_joint_imputation(missing_counts)
            dataset = impute_codes(dataset, names, variables.levels, has_missing, executor, self.progress, *options)
            profile = profile_dataset(dataset, names, executor, self.progress)
        return _CleanTable(dataset, profile, excluded_rows, scale, is_imputed, information, evidence, notes)

    def _choose_joint_imputation(self, missing_counts: IntArray) -> Future[PrecisionFit] | None:
        """With few rows, a DAG selects each variable's predictors better than a separate regression does."""
        variables = self.variables
        is_wide = variables.row_count / _MAX_ROWS_PER_VARIABLE < len(missing_counts) <= MAX_VARIABLES
        has_many = missing_counts.mean() > 0.02 * variables.row_count and variables.observed_counts.all()
        if is_wide and has_many and variables.is_continuous.all() and self.design.regimes is None:
            return self.executor.submit(partial, fit_dag_precision, self.problem_spec)
        return None

    def _wrap(
        self, dataset: Dataset, wrapper: Callable[..., Any], *arguments: Any, labels: Int32Array | None = None
    ) -> Dataset:
        """Wrap each shard with its first row, `arguments` and, if given, its rows' part of `labels`."""
        shared, shards = self.executor.broadcast_value(arguments), []
        for shard, start, count in zip(dataset.shards, dataset.shard_offsets, dataset.shard_row_counts, strict=True):
            own = () if labels is None else (labels[start : start + count],)
            shards.append(self.executor.defer(_wrap_shard, wrapper, shard, start, shared, *own))
        return replace(dataset, shards=shards)

    def _estimate_offsets(
        self, dataset: Dataset, feature_map: FeatureMap, excluded_rows: IntArray
    ) -> GroupOffsets | None:
        if (groups := self.design.groups) is None or groups.max() + 1 == len(groups):
            return None
        shards = self._wrap(dataset, FeatureShard, self.variables.names, feature_map, excluded_rows).shards
        calls = list(zip(shards, np.split(groups, dataset.shard_offsets[1:]), strict=True))
        statistic = GroupSumStatistic(int(groups.max()) + 1, int(feature_map.offsets[-1]))
        totals = compute_statistic(statistic, _iter_grouped_batches, calls, self.executor, self.progress)
        sizes = np.bincount(np.delete(groups, excluded_rows), minlength=statistic.group_count)
        return self.executor.call(estimate_group_offsets, totals, sizes)


def _compute_retained_variances(profile: DataProfile) -> FloatArray:
    return compute_retained_variances(profile.thin_sample(_MAX_SCALE_ROWS).sample)


def _make_schema(names: Sequence) -> pa.Schema:
    return pa.schema([(str(name), pa.float64()) for name in names])


def _wrap_shard(wrapper: Callable[..., Any], shard: Any, first_row: int, arguments: tuple, *own: Any) -> Any:
    return wrapper(shard, first_row, *arguments, *own)


def _iter_grouped_batches(shard: FeatureShard, groups: Int32Array) -> Iterator[tuple[FloatArray, Int32Array]]:
    for features in shard.iter_matrices(()):
        yield features, groups[: len(features)]
        groups = groups[len(features) :]


def _select_log_scale(
    profile: DataProfile, is_continuous: BoolArray, allows_errors: bool
) -> tuple[LogScale | None, float]:
    """If it `allows_errors`, values without a logarithm become missing. An intervention's zeros are not errors."""
    sample = profile.thin_sample(_MAX_SCALE_ROWS).sample
    if not ((sample[:, is_continuous] < 0).mean(axis=0) < 0.1).any():
        return None, 0.0
    is_outlier, is_extreme = fit_outlier_rule(sample, is_continuous, len(sample)).mark_outliers(sample)
    sample = np.where(is_extreme | is_outlier[:, None], np.nan, sample)  # an error must not decide the scale
    shifts, gain = select_log_shifts(sample, is_continuous, allows_errors)
    is_defined = allows_errors | (profile.summary.minima + shifts > 0)  # also in the rows outside the sample
    if not len(columns := np.flatnonzero(np.isfinite(shifts) & is_defined)):
        return None, 0.0
    return LogScale(columns, shifts[columns], np.nanmedian(sample[:, columns], axis=0) + shifts[columns]), gain


def _select_rows(profile: DataProfile, excluded_rows: IntArray) -> tuple[FloatArray, IntArray]:
    is_kept = ~np.isin(profile.row_indices, excluded_rows)
    return np.nan_to_num(profile.sample[is_kept]), profile.row_indices[is_kept]


def _list_sampled_rows(profile: DataProfile, excluded_rows: IntArray) -> IntArray:
    return profile.row_indices[~np.isin(profile.row_indices, excluded_rows)]


def _fit_map(
    profile: DataProfile, excluded_rows: IntArray, levels: Mapping[int, Sequence], has_splines: bool
) -> FeatureMap:
    sample = _select_rows(profile, excluded_rows)[0]
    return fit_feature_map(sample, levels, profile.summary.row_count - len(excluded_rows), has_splines)


def _make_feature_spec(
    feature_map: FeatureMap, levels: Mapping[int, Sequence], table: _CleanTable, offsets: GroupOffsets | None
) -> FeatureSpec:
    size, row_count = len(table.information), table.dataset.row_count
    has_value = np.array([has_numeric_levels(levels.get(variable, ())) for variable in range(size)])
    widths, tail_weights = np.where(has_value, 1, np.diff(feature_map.offsets)), np.zeros(size)
    row_weight = 1 - (len(table.excluded_rows) + (offsets.lost_dof if offsets else 0)) / row_count
    if offsets:
        weight = compute_tail_weight(row_count * row_weight, len(offsets.offsets))
        tail_weights[offsets.is_group_level[feature_map.offsets[:-1]]] = weight
    is_logged = np.isin(np.arange(size), table.log_scale.columns) if table.log_scale else None
    penalties = tail_weights, np.zeros(size), table.information
    return FeatureSpec(
        feature_map.offsets, widths, has_value, make_empty_edges(), *penalties, row_weight, is_logged=is_logged
    )


def _transform_sample(
    profile: DataProfile, excluded_rows: IntArray, feature_map: FeatureMap, design: ExperimentDesign,
    offsets: GroupOffsets | None,
) -> tuple[FloatArray, Int32Array | None, float]:  # fmt: skip
    """Return the sample's features, its regimes, and its effective number of rows. `design` is the sample's."""
    values, rows = _select_rows(profile, excluded_rows)
    features, row_count = feature_map.transform(values), float(len(rows))
    if offsets and design.groups is not None:
        features -= offsets.offsets[design.groups]
        row_count *= 1 - offsets.lost_dof / (profile.summary.row_count - len(excluded_rows))
    return features, design.regimes, row_count


def _select_terms(
    spec: ProblemSpec, sample: tuple[FloatArray, Any, float], features: FeatureSpec, *options: bool
) -> ModelChoice | None:
    return select_terms(spec, sample[0], features, *sample[1:], *options)


def _compute_product_means(sample: tuple[FloatArray, Any, float], pairs: IntArray) -> FloatArray:
    return sample[0][:, pairs].prod(axis=2).mean(axis=0)


def _pack_codes(shard: Shard, variables: VariableSummary) -> PackedColumns:
    matrices = iter_numeric_batches(shard, list(compress(variables.names, ~variables.is_continuous)))
    discrete_codes = np.concatenate([matrix.astype(np.uint8) for matrix in matrices])
    codes = np.zeros((len(variables.level_counts), len(discrete_codes)), np.uint8)
    codes[np.flatnonzero(~variables.is_continuous)] = discrete_codes.T
    return pack_columns(codes, variables.level_counts)
