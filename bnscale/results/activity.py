"""Scores regulator activity for a run, with one task for each shard of the data."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from bnscale._utils.progress import StageTimer, log
from bnscale.config.loader import Config, make_config_for_data
from bnscale.exceptions import InputError, format_name_list, format_suggestion
from bnscale.grn.activity import ActivityModel, PaddedShard, build_activity_model
from bnscale.grn.markers import ActivitySums
from bnscale.io.dataset import Dataset, Shard, is_text
from bnscale.io.numeric import iter_matrices
from bnscale.io.open import open_dataset
from bnscale.parallel.connect import connect_executor
from bnscale.parallel.executor import Executor
from bnscale.preprocessing.annotations import format_label, read_shard_columns
from bnscale.preprocessing.fitted import FittedPreprocessing
from bnscale.results.result import Result

MIN_PRESENT_FRACTION = 0.5  # of the run's genes, in new data
_CHECKED_ROW_COUNT = 64
_INHERITED_SETTINGS = ("repeats", "missing", "decimal", "numeric_only")  # by any new data
_ANNDATA_SETTINGS = ("layer", "names")


class ActivityBatch(NamedTuple):
    activity: pd.DataFrame  # indexed by the samples' names or, without names, by their row numbers
    groups: pd.Series | None
    donors: pd.Series | None


def score_activity(result: Result, data: Any, settings: Mapping[str, Any]) -> pd.DataFrame:
    """Implement `Result.score_activity`, which documents the parameters."""
    data = _select_data(result, data, settings)
    batches = iter_activity(result, make_activity_config(result, data, settings), data)
    activity = pd.concat(batch.activity for batch in batches)
    index = data.index if isinstance(data, pd.DataFrame) else getattr(data, "obs_names", ())
    return activity.set_axis(index) if len(index) == len(activity) else activity


def find_marker_regulators(result: Result, data: Any, group_by: str, settings: Mapping[str, Any]) -> pd.DataFrame:
    """Implement `Result.find_marker_regulators`, which documents the parameters."""
    sums, data = ActivitySums(), _select_data(result, data, settings)
    with closing(iter_activity(result, make_activity_config(result, data, settings), data, group_by)) as batches:
        for batch in batches:
            sums.add(*batch)
    return sums.test_groups()


def _select_data(result: Result, data: Any, settings: Mapping[str, Any]) -> Any:
    return result.data if data is None and "data.path" not in settings else data


def make_activity_config(result: Result, data: Any, settings: Mapping[str, Any]) -> Config:
    """Return the config for reading `data` (None for the data of `result`), with the overrides `settings`."""
    if invalid := [key for key in settings if key.partition(".")[0] not in ("data", "cluster", "annotations")]:
        raise InputError(f"Only data, cluster and annotations.groups apply here. Remove {format_name_list(invalid)}.")
    run_config = result.run["config"]
    inherited, path = run_config["data"], make_config_for_data(data, settings).data.path
    if path != inherited["path"] and (path or data is not None):
        is_anndata = hasattr(data, "var_names") or Path(path or "").suffix in (".h5ad", ".loom", ".h5")
        inherited = {key: inherited[key] for key in _INHERITED_SETTINGS + _ANNDATA_SETTINGS * is_anndata}
    base = {"data": inherited, "annotations": {"groups": run_config["annotations"]["groups"]}}
    config = make_config_for_data(data, settings, base)
    if data is None and not config.data.path:
        raise InputError("The run was learned from a table in memory, so it has no data.path. Pass the data.")
    return config


def iter_activity(result: Result, config: Config, data: Any, group_by: str | None = None) -> Generator[ActivityBatch]:
    """Yield the activities under `result` of the rows of `config.data.path`, or else of `data`, in order.

    With `group_by`, each batch has the labels in that column, and those in `config.annotations.groups`.
    """
    model = build_activity_model(result.regulons, result.nodes, result.preprocessing)
    if group_by in model.preprocessing.pipeline.covariate_names:
        log.warning("%r is among annotations.covariates, so its differences have been regressed out.", group_by)
    with connect_executor(config.cluster) as executor, StageTimer().measure_stage("activity") as progress:
        dataset = open_dataset(config.data, executor, data, model.genes)
        label_columns = [group_by, *config.annotations.groups] if group_by is not None else []
        _check_label_columns(dataset, label_columns)
        name_column = _find_name_column(dataset, executor)
        padded = _pad_absent_genes(dataset, model.preprocessing, executor)
        shared = executor.broadcast_value(model)
        executor.call(_check_units, shared, padded.shards[0])
        shards = model.preprocessing.transform_dataset(padded, executor).shards
        calls = zip(shards, dataset.shards, dataset.shard_offsets, strict=True)
        tasks = executor.map_tasks(_score_shard, ((shared, *call, name_column, label_columns) for call in calls))
        for task in executor.limit_in_flight(tasks, len(shards), progress):
            yield task.result()


def _check_label_columns(dataset: Dataset, columns: Sequence[str]) -> None:
    annotations = dataset.annotations.names
    known = dict.fromkeys([*annotations, *dataset.schema.names])
    for index, name in enumerate(columns):
        if name not in known:
            hint = f"Its annotations are {format_name_list(annotations, 12)}." if annotations else "Set data.samples."
            role = "annotations.groups" if index else "group_by"
            raise InputError(f"{role}: the data has no column {name!r}.{format_suggestion(name, known)} {hint}")


def _find_name_column(dataset: Dataset, executor: Executor) -> str | None:
    """Return the first annotation, if it is text that identifies the rows of the first shard."""
    if not len(dataset.annotations) or not is_text((field := dataset.annotations[0]).type):
        return None
    names = executor.call(read_shard_columns, dataset.shards[0], [field.name])[field.name]
    return field.name if len(names.unique()) == len(names) else None


def _pad_absent_genes(dataset: Dataset, preprocessing: FittedPreprocessing, executor: Executor) -> Dataset:
    """Add to `dataset`, as missing values, the inputs of `preprocessing` that it lacks, except for covariates."""
    present = {*dataset.schema.names, *dataset.annotations.names, *preprocessing.pipeline.covariate_names}
    inputs = preprocessing.input_names
    if not (absent := [name for name in inputs if name not in present]):
        return dataset
    message = f"The data lacks {len(absent):,} of the run's {len(inputs):,} columns: {format_name_list(absent)}."
    if len(absent) > (1 - MIN_PRESENT_FRACTION) * len(inputs):
        raise InputError(f"{message} It has {format_name_list(dataset.schema.names, 3)}. Check data.names.")
    log.warning("%s They count as average values.", message)
    shared = executor.broadcast_value(frozenset(absent))
    schema = pa.schema([*dataset.schema, *((name, pa.float64()) for name in absent)])
    return replace(dataset, schema=schema, shards=[executor.submit(PaddedShard, s, shared) for s in dataset.shards])


def _check_units(model: ActivityModel, shard: Shard) -> None:
    if names := model.preprocessing.pipeline.input_names:
        model.preprocessing.check_units(next(iter_matrices(shard, names))[:_CHECKED_ROW_COUNT])


def _score_shard(
    model: ActivityModel, transformed: Shard, shard: Shard, first_row: int, name_column: str | None,
    label_columns: Sequence[str],
) -> ActivityBatch:  # fmt: skip
    values = model.score_shard(transformed)
    index = pd.RangeIndex(first_row, first_row + len(values))
    if name_column is not None:
        name = None if name_column.startswith("__index_level_") else name_column
        index = pd.Index(read_shard_columns(shard, [name_column])[0].to_pandas()).rename(name)
    activity, labels = pd.DataFrame(values, index, model.regulators), list(_iter_labels(shard, label_columns))
    if len(labels) < 2:
        return ActivityBatch(activity, labels[0] if labels else None, None)
    if (is_missing := pd.concat(labels[1:], axis=1).isna().any(axis=1)).any():
        raise InputError(
            f"annotations.groups is empty in row {first_row + is_missing.idxmax() + 1:,}. Label every row."
        )
    return ActivityBatch(activity, labels[0], reduce(lambda first, second: first + "\t" + second, labels[1:]))


def _iter_labels(shard: Shard, columns: Sequence[str]) -> Iterator[pd.Series]:
    for name in columns:
        codes, labels = pd.factorize(read_shard_columns(shard, [name])[0].to_pandas())
        yield pd.Series(np.array([*map(format_label, labels), None], object)[codes], name=name, dtype=object)
