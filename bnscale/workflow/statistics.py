"""The stage that reads a job's rows: preprocessing, imputation and sufficient statistics."""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from bnscale._utils.progress import StageProgress, StageTimer, log
from bnscale.config.loader import Config
from bnscale.io.checkpoints.passes import checkpoint_passes
from bnscale.io.checkpoints.store import Checkpoint
from bnscale.io.dataset import Dataset
from bnscale.learners.registry import get_learner
from bnscale.parallel.executor import Executor
from bnscale.preprocessing.dataset import PreprocessingReport, preprocess_dataset
from bnscale.preprocessing.dataset_spec import DatasetSpec
from bnscale.preprocessing.imputation.fit import impute_dataset
from bnscale.scores.local_models.base import FeatureSpec
from bnscale.selection.select import MAX_VARIABLES
from bnscale.stats.design import ExperimentDesign
from bnscale.stats.provider.collect import StatisticsRequest, collect_statistics
from bnscale.stats.provider.provider import StatisticsProvider
from bnscale.stats.provider.shard_groups import ShardGroups, make_uncached_groups
from bnscale.stats.variables import VariableSummary
from bnscale.workflow.model_record import ModelSelection
from bnscale.workflow.model_selection import FeatureData, ModelSelector, may_use_features
from bnscale.workflow.problem_spec import submit_problem_spec


class CollectedData(NamedTuple):
    variables: VariableSummary
    design: ExperimentDesign
    preprocessing: PreprocessingReport
    selection: ModelSelection
    provider: StatisticsProvider


def requires_half_samples(config: Config) -> bool:
    """Return whether `config` resamples the rows, whatever the data."""
    return config.method.name == "bagged" or config.method.bootstrap or config.summary.importance == "regression"


def allows_sharded_rows(config: Config) -> bool:
    """Return whether the job `config` can learn from contingency tables that are counted in passes over the shards."""
    tables, annotations = get_learner(config.method.name).sharded_tables, config.annotations
    has_soft_interventions = annotations.interventions and annotations.intervention_kind == "soft"
    if has_soft_interventions or config.summary.importance == "regression":
        return False
    return tables == "families" or (tables is not None and not config.method.bootstrap)


@dataclass(frozen=True)
class StatisticsStage:
    config: Config
    dataset: Dataset
    spec: DatasetSpec
    executor: Executor
    timer: StageTimer

    def load_or_compute(self, checkpoint: Checkpoint, passes: Checkpoint) -> CollectedData:
        """Load the statistics from `checkpoint` if all its parts exist, and otherwise compute and save them.

        Long passes over the rows are saved to `passes` while they run.
        """
        if saved := self._load(checkpoint):
            return saved
        with checkpoint_passes(self.executor, passes):
            *metadata, provider = collected = self._compute()
        for index, gram_slice in enumerate(provider.gram_slices):
            checkpoint.get_part(index).save_on_worker(self.executor, None, gram_slice)
        if has_row_sample := provider.row_sample is not None:
            checkpoint.get_part(len(provider.gram_slices)).save_on_worker(self.executor, None, provider.row_sample)
        layout = len(provider.gram_slices), provider.block_count, provider.is_sharded, has_row_sample
        checkpoint.save_on_worker(self.executor, (*metadata, *layout), provider.resident)
        return collected

    def _load(self, checkpoint: Checkpoint) -> CollectedData | None:
        if not (saved := checkpoint.load_on_worker(self.executor)):
            return None
        (variables, design, report, selection, slice_count, block_count, is_sharded, has_row_sample), resident = saved
        part_count = slice_count + has_row_sample
        parts = (checkpoint.get_part(index).load_on_worker(self.executor) for index in range(part_count))
        if len(gram_slices := [gram_slice for _, gram_slice in filter(None, parts)]) < part_count:
            return None
        row_sample = gram_slices.pop() if has_row_sample else None
        open_groups = cache(lambda: self._reopen_shards(variables)) if is_sharded else None
        provider = StatisticsProvider(self.executor, resident, gram_slices, block_count, open_groups, row_sample)
        return CollectedData(variables, design, report, selection, provider)

    def _compute(self) -> CollectedData:
        config, spec, (dataset, design, report) = self.config, self.spec, self._preprocess()
        for note in report.notes:
            log.info("%s", note)
        logged_count, may_resample = len(report.notes), config.method.name == "auto" or requires_half_samples(config)
        options = may_resample, allows_sharded_rows(config), config.seed, config.model.may_adapt
        request = StatisticsRequest(spec.names, spec.kinds, spec.constraints.nodes["may_be_parent"], design, *options)
        request = replace(request, keeps_row_sample=config.summary.importance == "regression")
        with self.timer.measure_stage("statistics") as progress:
            variables, provider = collect_statistics(dataset, request, self.executor, progress)
            # Searching for missing values beforehand would cost every complete table a pass.
            if (missing := variables.row_count - variables.observed_counts).any():
                report.notes.append(
                    f"Imputed {missing.sum():,} missing values ({100 * missing.mean() / variables.row_count:.3g}%) in "
                    f"{np.count_nonzero(missing):,} variables, by sampling each variable given the others."
                )
            selection, features = self._select_model(dataset, variables, design, progress)
            if features and selection.features:
                del provider
                request = _make_feature_request(request, features, selection.features)
                provider = collect_statistics(features.dataset, request, self.executor, progress)[1]
            elif missing.any():
                del provider
                kinds = {name: "discrete" if name in variables.levels else "continuous" for name in variables.names}
                dataset = self._impute(dataset, variables, progress)
                imputed, provider = collect_statistics(dataset, replace(request, kinds=kinds), self.executor, progress)
                variables = replace(imputed, observed_counts=variables.observed_counts)
        report.notes.extend(selection.notes)
        for note in report.notes[logged_count:]:
            log.info("%s", note)
        return CollectedData(variables, design.drop_rows(), report, selection, provider)

    def _select_model(
        self, dataset: Dataset, variables: VariableSummary, design: ExperimentDesign, progress: StageProgress
    ) -> tuple[ModelSelection, FeatureData | None]:
        model = self.config.model
        is_forced = model.nonlinear is True or model.hidden_factors not in ("auto", 0)
        if not (model.may_adapt and may_use_features(variables, design, is_forced)):
            return ModelSelection(), None
        is_automatic = model.nonlinear == "auto" and model.adaptive and len(variables.names) <= MAX_VARIABLES
        spec = submit_problem_spec(self.config, self.spec, variables, design, self.executor, uses_features=True)[1]
        options = model.adaptive, model.nonlinear is True or is_automatic, is_forced
        return ModelSelector(variables, design, spec, *options, self.executor, progress).select_model(dataset)

    def _preprocess(self) -> tuple[Dataset, ExperimentDesign, PreprocessingReport]:
        with self.timer.measure_stage("preparation") as progress:
            return preprocess_dataset(self.config, self.dataset, self.spec, self.executor, progress)

    def _impute(self, dataset: Dataset, variables: VariableSummary, progress: StageProgress) -> Dataset:
        if not (has_missing := variables.observed_counts < variables.row_count).any():
            return dataset
        return impute_dataset(dataset, variables.names, variables.levels, has_missing, self.executor, progress)

    def _reopen_shards(self, variables: VariableSummary) -> ShardGroups:
        """Recreate the preprocessed shards, for a resumed run that needs another pass."""
        dataset, design, _ = self._preprocess()
        with self.timer.measure_stage("preparation") as progress:
            dataset = self._impute(dataset, variables, progress)
        return make_uncached_groups(dataset, variables.catalog, design, self.executor)


def _make_feature_request(request: StatisticsRequest, data: FeatureData, features: FeatureSpec) -> StatisticsRequest:
    widths, columns = np.diff(features.offsets), data.dataset.schema.names
    # Orthonormalizing a variable's columns needs their rows of the Gram matrix, and conditioning on factors needs all.
    is_regressor = np.repeat(request.may_be_parent | (widths > 1) | (features.factors is not None), widths)
    is_regressor = np.r_[is_regressor, np.ones(len(features.product_columns), bool)]
    request = replace(request, names=columns, kinds=dict.fromkeys(columns, "continuous"), may_be_parent=is_regressor)
    return replace(
        request, may_remain_sharded=False, column_offsets=features.offsets, discrete_columns=data.discrete_columns
    )
