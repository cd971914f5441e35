"""The entry point: fits preprocessing to a dataset, and returns the lazily transformed dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from bnscale._utils.arrays import IntArray
from bnscale._utils.progress import StageProgress
from bnscale.config.loader import Config
from bnscale.config.preprocessing import AnnotationSettings
from bnscale.graph.constraints import get_required_edges
from bnscale.io.dataset import NO_COLUMNS, Dataset, is_number
from bnscale.io.levels import find_discrete_candidates
from bnscale.parallel.executor import Executor
from bnscale.preprocessing.annotations import apply_annotation_roles, assign_groups, read_annotations
from bnscale.preprocessing.dataset_spec import DatasetSpec
from bnscale.preprocessing.discretization import get_level_labels
from bnscale.preprocessing.filtering import NumericColumns
from bnscale.preprocessing.fitted import FittedPreprocessing
from bnscale.preprocessing.interventions import read_regimes
from bnscale.preprocessing.lags import find_windows, lag_dataset
from bnscale.preprocessing.numeric_fit import fit_numeric_columns
from bnscale.preprocessing.shards import CodedShard, LabeledShard, wrap_shards
from bnscale.preprocessing.shuffling import shuffle_dataset
from bnscale.stats.design import ExperimentDesign
from bnscale.stats.provider.levels import discover_levels


@dataclass(frozen=True)
class PreprocessingReport:
    fitted: FittedPreprocessing
    notes: list[str] = field(default_factory=list)  # sentences for the log and run.json
    left_out: dict[str, str] = field(default_factory=dict)  # why a variable gets no edges, by name


def preprocess_dataset(
    config: Config, dataset: Dataset, dataset_spec: DatasetSpec, executor: Executor, progress: StageProgress
) -> tuple[Dataset, ExperimentDesign, PreprocessingReport]:
    """Fit the transforms of `config` to `dataset`, on `executor` and reporting to `progress`.

    The returned dataset has the variables of `dataset_spec`, and its shards transform rows as they are read.
    """
    settings, names = config.prepare, dataset_spec.current_names
    dataset = apply_annotation_roles(dataset, config.annotations)
    annotations = read_annotations(dataset, config.annotations, executor)
    design, windows, notes = read_design(annotations, config.annotations, names)
    if not (dataset_spec.numeric_names or settings.shuffle or windows is not None):
        return dataset, design, PreprocessingReport(FittedPreprocessing(names), notes)

    types = dict(zip(dataset.schema.names, dataset.schema.types, strict=True))
    numeric_types = dict.fromkeys(dataset_spec.numeric_names, pa.float64())
    other_schema = pa.schema([(name, types[name]) for name in names if name not in numeric_types])
    candidates = [group for group in find_discrete_candidates(other_schema, dataset_spec.kinds) if group.is_certain]
    levels = discover_levels(dataset.shards, candidates, executor)
    dataset = wrap_shards(dataset, levels, CodedShard, executor)
    depth_uses_unselected = config.data.variables is not None and settings.counts != "off"
    columns = list_numeric_columns(dataset, dataset_spec, depth_uses_unselected)
    if settings.shuffle:
        dataset = shuffle_dataset(dataset, [*names, *columns.depth_only_names], config.seed, executor, progress)
        notes.append("Permuted each variable independently (prepare.shuffle), so every edge is a false positive.")
    fitted, left_out = FittedPreprocessing(names, levels, levels), dict[str, str]()
    if columns.names:
        covariates = annotations[config.annotations.covariates]
        dataset, pipeline, left_out, fit_notes = fit_numeric_columns(
            dataset, columns, settings, covariates, executor, progress
        )
        discretized = dict.fromkeys(columns.names, get_level_labels(settings)) if settings.discretize != "off" else {}
        fitted, notes = FittedPreprocessing(names, levels, levels | discretized, pipeline), notes + fit_notes
    if windows is not None:
        dataset = lag_dataset(dataset, dataset_spec.lag_origins, windows, executor)

    origins = {name: dataset_spec.get_origin(name) for name in dataset_spec.names}
    labels = {name: fitted.labels[origin] for name, origin in origins.items() if origin in fitted.labels}
    schema = pa.schema([(name, numeric_types.get(origin, types[origin])) for name, origin in origins.items()])
    dataset = replace(wrap_shards(dataset, labels, LabeledShard, executor), schema=schema, annotations=NO_COLUMNS)
    return dataset, design, PreprocessingReport(fitted, notes, left_out)


def read_design(
    annotations: pd.DataFrame, settings: AnnotationSettings, names: Sequence[str]
) -> tuple[ExperimentDesign, IntArray | None, list[str]]:
    """Return the design, the row windows of a lagged run, and notes on both."""
    design, windows, notes = ExperimentDesign(), None, list[str]()
    if settings.time:
        series = np.zeros(len(annotations), np.int32)
        if settings.series:
            series = annotations.groupby(settings.series, observed=True).ngroup().fillna(-1).to_numpy(np.int32)
        windows, notes = find_windows(series, annotations[settings.time], settings.lags)
        annotations = annotations.iloc[windows[:, 0]]
    if settings.groups:
        groups, note = assign_groups(annotations[settings.groups])
        design, notes = replace(design, groups=groups), [*notes, note]
    if settings.interventions:
        regimes, targets, regime_notes = read_regimes(annotations[settings.interventions], names)
        design = replace(design, regimes=regimes, targets=targets, is_soft=settings.intervention_kind == "soft")
        notes += regime_notes
    return design, windows, notes


def list_numeric_columns(dataset: Dataset, dataset_spec: DatasetSpec, depth_uses_unselected: bool) -> NumericColumns:
    """Return the numeric variables of `dataset_spec` and, if `depth_uses_unselected`, the other ones of `dataset`."""
    endpoints = get_required_edges(dataset_spec.constraints).ravel().tolist()
    required = {dataset_spec.get_origin(dataset_spec.names[node]) for node in endpoints}
    names, variables = dataset_spec.numeric_names, set(dataset_spec.current_names)
    unselected = [field for field in dataset.schema if field.name not in variables] if depth_uses_unselected else []
    depth_only_names = [field.name for field in unselected if is_number(field.type)]
    return NumericColumns(names, depth_only_names, np.array([name in required for name in names], bool))
