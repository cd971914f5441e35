"""Chooses and fits the transforms of the numeric variables, on a bounded sample of rows."""

from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np
import pandas as pd

from bnscale._utils.arrays import BoolArray, FloatArray
from bnscale._utils.progress import StageProgress
from bnscale.config.preprocessing import PrepareSettings
from bnscale.io.dataset import Dataset
from bnscale.parallel.executor import Executor
from bnscale.preprocessing import adjustment, filtering, normalization, transforms
from bnscale.preprocessing.adjustment import AdjustmentDesign, AdjustmentGrams, AdjustmentStatistic
from bnscale.preprocessing.batch import RowBatch, compute_mean_std
from bnscale.preprocessing.covariates import describe_covariates, encode_covariates, fit_covariate_encoders
from bnscale.preprocessing.discretization import fit_discretizer
from bnscale.preprocessing.pipeline import PipelineBuilder, TransformPipeline, apply_pipeline, list_shard_arguments
from bnscale.preprocessing.profile import ColumnSummary, DataProfile, choose_sample_rows, profile_dataset
from bnscale.stats.provider.reduce import compute_statistic


@dataclass(frozen=True)
class _FitSpec:
    pipeline: TransformPipeline  # without transforms
    summary: ColumnSummary  # of the variables only
    is_excluded: BoolArray
    count_kind: filtering.CountKind
    settings: PrepareSettings
    sample_covariates: FloatArray | None

    @property
    def is_discretized(self) -> bool:
        return self.settings.discretize != "off"


def fit_numeric_columns(
    dataset: Dataset, columns: filtering.NumericColumns, settings: PrepareSettings, covariate_table: pd.DataFrame,
    executor: Executor, progress: StageProgress,
) -> tuple[Dataset, TransformPipeline, dict[str, str], list[str]]:  # fmt: skip
    """Return the transformed `dataset`, the pipeline to save, the reasons for excluded variables, and notes."""
    encoders = fit_covariate_encoders(covariate_table)
    covariates = encode_covariates(encoders, covariate_table) if encoders else None
    profile, input_names = profile_dataset(dataset, columns.names, executor, progress), columns.names
    summary = executor.call(attrgetter("summary"), profile)
    left_out, notes = filtering.find_uninformative(summary, columns, settings)
    count_kind = filtering.detect_count_kind(summary, columns, settings)
    if count_kind != "off" and columns.depth_only_names:
        input_names = [*columns.names, *columns.depth_only_names]
        profile = profile_dataset(dataset, input_names, executor, progress)
    is_excluded = np.array([name in left_out for name in columns.names])
    if encoders and settings.discretize != "off":
        filtering.reject_tied_zeros(summary, ~is_excluded)
    sample_rows = choose_sample_rows(dataset.row_count, len(input_names))
    sample_covariates = None if covariates is None else covariates[sample_rows]
    pipeline = TransformPipeline(input_names, columns.names, encoders)
    spec = executor.broadcast_value(_FitSpec(pipeline, summary, is_excluded, count_kind, settings, sample_covariates))

    builder, grams = executor.submit(_fit_before_adjustment, profile, spec), None
    if encoders and len(sample_rows) < dataset.row_count:
        # A sample may miss a small batch entirely, so covariates are fitted in a pass over all rows.
        statistic = executor.call(_make_adjustment_statistic, builder, spec)
        shards = zip(dataset.shard_row_counts, list_shard_arguments(dataset, covariates), strict=True)
        calls = [(builder, row_count, *arguments) for row_count, arguments in shards]
        grams = compute_statistic(statistic, PipelineBuilder.iter_batches, calls, executor, progress)
    builder = executor.submit(_fit_from_adjustment, builder, spec, grams)
    dataset = apply_pipeline(dataset, builder, executor, covariates)
    pipeline, fit_notes = executor.call(PipelineBuilder.export, builder)
    return dataset, pipeline, left_out, notes + fit_notes


def _fit_before_adjustment(profile: DataProfile, spec: _FitSpec) -> PipelineBuilder:
    sample = RowBatch(np.array(profile.sample, order="F"), profile.row_indices, spec.sample_covariates)
    is_sparse = not (profile.has_all_rows or spec.is_discretized) and filtering.allows_sparse_products(profile.summary)
    builder = PipelineBuilder(spec.pipeline, sample, profile.has_all_rows, is_sparse)
    is_counts = spec.count_kind != "off" and _fit_depth(builder, profile.summary, spec)
    builder.add(transforms.SelectLeadingColumns(len(spec.is_excluded)))
    transform = spec.settings.transform
    if transform == "log" or (transform == "none" and is_counts):
        has_zeros = bool(spec.summary.zero_counts.any()) or (is_counts and spec.is_discretized)  # thinning makes some
        builder.add(transforms.LogTransform(float(has_zeros)), f"Transformed values to log2({'1 + ' * has_zeros}x).")
    if spec.is_excluded.any():
        builder.add(transforms.MaskColumns(np.flatnonzero(spec.is_excluded)))
    if transform in ("normal_scores", "halfway"):
        is_halfway = transform == "halfway" and not is_counts  # in counts, the outliers come from shallow rows
        note = f"Transformed each variable to {'the mean of its z-scores and ' * is_halfway}rank-based normal scores."
        builder.add(transforms.fit_normal_scores(sample.values, builder.has_all_rows, is_halfway), note)
    elif spec.pipeline.covariates:  # centering avoids cancellation in the sums of squares
        builder.add(transforms.CenterColumns(compute_mean_std(sample.values)[0]))
    return builder


def _fit_depth(builder: PipelineBuilder, input_summary: ColumnSummary, spec: _FitSpec) -> bool:
    """Add the transform that estimates each row's depth. Return whether its output is counts divided by the depth."""
    values, kind = builder.sample.values, spec.count_kind
    mask = ((input_summary.minima >= 0) & (input_summary.is_integer | ~spec.summary.is_integer.all())).astype(float)
    if kind != "raw" and (recovery := normalization.fit_count_recovery(values, mask)):
        builder.add(recovery, "Recovered raw counts from the normalized values.")
    elif kind == "normalized" or (kind == "estimated" and normalization.has_equal_totals(values, mask)):
        if mask.sum() >= normalization.MIN_GENES_FOR_DETECTION and spec.summary.is_sparse:
            note = "Used each row's number of detected genes as its sequencing depth, since the values are sparse."
            builder.add(normalization.DetectionDepth(mask), note)
        return False
    scaler, measure = normalization.fit_depth_scaler(values, mask), f"sequencing depth over {int(mask.sum()):,} genes"
    depths = scaler.estimator.estimate(values)
    if spec.is_discretized:
        thinning = normalization.fit_thinning(depths, scaler)
        scaler, kept_fraction = thinning.scaler, np.minimum(depths, thinning.depth).sum() / depths.sum()
        builder.add(thinning, f"Downsampled the reads to {kept_fraction:.0%}, to equalize the {measure}.")
    else:
        builder.add(scaler, f"Divided each row of raw counts by its {measure}.")
    if empty_fraction := np.mean(depths < scaler.min_depth):
        min_reads = np.ceil(scaler.min_depth * scaler.estimator.means.sum())
        builder.notes.append(
            f"Treated {100 * empty_fraction:.2g}% of the rows as missing: they have fewer than about {min_reads:,.0f} "
            "reads. If they are empty cells, filter them out."
        )
    return True


def _make_adjustment_statistic(builder: PipelineBuilder, spec: _FitSpec) -> AdjustmentStatistic:
    # Residuals would separate the zeros by depth, so discretized levels would depend on it even more.
    log_depths = None if spec.is_discretized else builder.sample.log_depths
    knots = np.empty(0) if log_depths is None else normalization.choose_depth_knots(log_depths)
    return AdjustmentStatistic(AdjustmentDesign(spec.pipeline.covariates, knots), len(spec.is_excluded))


def _fit_from_adjustment(partial: PipelineBuilder, spec: _FitSpec, grams: AdjustmentGrams | None) -> PipelineBuilder:
    sample = replace(partial.sample, values=partial.sample.values.copy(order="F"))  # Dask may reuse `partial`
    builder = replace(partial, sample=sample, notes=[*partial.notes])
    statistic = _make_adjustment_statistic(builder, spec)
    design, knee = statistic.design, spec.settings.damping
    if design.covariates or len(design.depth_knots):
        note = f"Regressed out covariates: {describe_covariates(design.covariates)}." if design.covariates else None
        builder.add(adjustment.fit_adjustment(grams or statistic.chunk([sample]), design), note)
    if sample.log_depths is not None and len(design.depth_knots):
        note = "Regressed log sequencing depth out of each gene's mean and variance."
        builder.add(normalization.fit_variance_scaler(sample.values, sample.log_depths), note)
        dither = normalization.fit_dither(sample.values, spec.summary, spec.is_excluded)
        if gene_count := len(dither.columns):
            builder.add(dither, f"Added noise to {gene_count:,} rarely detected genes to prevent false edges.")
    if spec.is_discretized:
        builder.add(*fit_discretizer(sample.values, spec.settings))
        if sample.log_depths is not None:
            note = "Discretized sparse values depend on sequencing depth, which creates false edges. Use raw counts."
            builder.notes.append(note)
    elif knee != "off" and (damping := adjustment.fit_damping(sample.values, knee, builder.has_all_rows)):
        builder.add(damping, f"Damped hidden factors by shrinking {len(damping.removal):,} principal components.")
    if builder.notes and not builder.has_all_rows:
        builder.notes.append(f"Fitted these transforms to a stratified sample of {len(sample.values):,} rows.")
    return builder.finalize()
