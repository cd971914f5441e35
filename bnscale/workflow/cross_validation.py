"""K-fold cross-validation of a job: each fold is a task that learns, fits and scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bnscale._utils.arrays import IntArray
from bnscale._utils.progress import StageTimer
from bnscale.config.cluster import ClusterSettings
from bnscale.config.data import DataSettings
from bnscale.config.loader import Config
from bnscale.config.summary import SummarySettings
from bnscale.io.dataset import Shard, is_text
from bnscale.io.lists import read_names
from bnscale.io.table_shard import TableShard
from bnscale.models.batches import iter_batches
from bnscale.models.checking.likelihood import sum_log_likelihoods
from bnscale.models.cpd import MAX_STATES, format_state
from bnscale.models.fitting.fit import fit
from bnscale.models.network import Network
from bnscale.models.structure import DagSpec, GraphLike, get_lag_origin, read_dag_spec
from bnscale.parallel.connect import connect_executor
from bnscale.preprocessing.annotations import apply_annotation_roles, list_role_columns, read_annotations
from bnscale.workflow.context import open_job
from bnscale.workflow.folds import STEP_COLUMN, Folds, build_folds, make_training_annotations
from bnscale.workflow.pipeline import run_job
from bnscale.workflow.validation import validate_local_files, validate_settings

_TABLE_SECTIONS = ("data", "annotations")  # the settings that describe a fold's table


def cross_validate_job(config: Config, table: Any, fold_count: int, graph: GraphLike = None) -> pd.DataFrame:
    """Return the held-out log-likelihood of `config` on its data or `table`, for `fold_count` folds and each variable.

    With `graph`, only its parameters are fitted in each fold.
    """
    validate_settings(config)
    validate_local_files(config)
    dag = None if graph is None else replace(read_dag_spec(graph), run_data=None)
    with connect_executor(config.cluster) as executor:
        dataset, spec = open_job(config, executor, table)
        settings = config.annotations
        annotations = read_annotations(apply_annotation_roles(dataset, settings), settings, executor)
        folds = build_folds(annotations, settings, spec.current_names, dataset.row_count, fold_count, config.seed)
        names = [*dataset.schema.names, *dataset.annotations.names]
        rows = executor.submit(_read_rows, [executor.submit(_read_shard, shard, names) for shard in dataset.shards])
        variables = config.data.variables and read_names(config.data.variables, names)
        labels = list(dict.fromkeys([*dataset.annotations.names, *list_role_columns(settings)]))
        data = DataSettings(
            variables=variables, types=config.data.types, annotations=labels,
            orientation="samples_in_rows", numeric_only=config.data.numeric_only,
        )  # fmt: skip
        changes: dict[str, Any] = {
            "data": data,
            "annotations": make_training_annotations(settings),
            "cluster": ClusterSettings(),
        }
        changes |= {"output": None, "summary": SummarySettings()}
        if config.method.name == "auto":  # only the best DAG is scored, so sampling the others would be wasted
            changes["method"] = config.method.model_copy(update={"name": "search"})
        job = executor.broadcast_value((config.model_copy(update=changes), dag, folds))
        tasks = executor.map_tasks(_score_fold, ((job, rows, index) for index in range(fold_count)))
        with StageTimer().measure_stage("cross-validation") as progress:
            scores = [task.result() for task in executor.limit_in_flight(tasks, fold_count, progress, 1)]
    result = pd.concat(scores).sort_values("fold", kind="stable", ignore_index=True)
    result["mean_log_likelihood"] = result["log_likelihood"] / result["rows"]
    return result[["fold", "variable", "rows", "log_likelihood", "mean_log_likelihood"]]


def _read_shard(shard: Shard, names: Sequence[str]) -> list[pa.Table]:
    return [pa.table(batch) for batch in shard.iter_batches(names)]


def _read_rows(shards: Sequence[list[pa.Table]]) -> pa.Table:
    return pa.concat_tables([table for tables in shards for table in tables], promote_options="permissive")


def _score_fold(job: tuple[Config, DagSpec | None, Folds], rows: pa.Table, index: int) -> pd.DataFrame:
    config, dag, folds = job
    training = folds.select_training_rows(rows, index)
    if dag is None:
        dag = read_dag_spec(run_job(config, training))
    elif config.annotations.time or config.annotations.interventions:
        settings = config.model_dump(mode="json")
        dag = replace(dag, run_config={**settings, **dag.run_config, **{key: settings[key] for key in _TABLE_SECTIONS}})
    if config.prepare.discretize == "off":
        dag = _add_unseen_states(dag, rows, training)
    network = fit(dag, training, draws=False, data={} if dag.run_config else {"types": config.data.types})
    is_held_out, scores = folds.indices == index, []
    for regime in np.unique(folds.regimes[is_held_out]):
        table, lagged = _join_lags(network, rows, folds.windows[is_held_out & (folds.regimes == regime)])
        scores.append(sum_log_likelihoods(network, table, [*lagged, *folds.targets[regime]]))
    return pd.concat(scores).groupby("variable", sort=False).sum().reset_index().assign(fold=index + 1)


def _add_unseen_states(dag: DagSpec, rows: pa.Table, training: pa.Table) -> DagSpec:
    """A state that occurs only in the held-out rows needs a probability too."""
    origins = {name: name if name in rows.schema.names else get_lag_origin(name) for name in dag.parents}
    text = {field.name for field in rows.schema if is_text(field.type)}
    kinds, states = {name: "discrete" for name in origins if origins[name] in text} | dict(dag.kinds), dict(dag.states)
    for name, origin in origins.items():
        if kinds.get(name) == "discrete" and name not in states and origin in rows.schema.names:
            all_states = _list_states(rows[origin])
            # In a time series, a state may also occur at only some lags.
            is_complete = STEP_COLUMN not in training.schema.names and _list_states(training[origin]) == all_states
            if not is_complete and len(all_states) <= MAX_STATES:
                states[name] = all_states
    return replace(dag, kinds=kinds, states=states)


def _list_states(column: pa.ChunkedArray) -> tuple[str, ...]:
    values = column.unique().to_pylist()
    return tuple(map(format_state, sorted(value for value in values if value is not None and value == value)))


def _join_lags(network: Network, rows: pa.Table, windows: IntArray) -> tuple[pa.Table, list[str]]:
    """Return the current `rows` of `windows` with the lagged variables of `network`, and the names of those."""
    table, lagged = rows.take(windows[:, 0]), list[str]()
    for lag in range(1, windows.shape[1]):
        names = {f"{name} (t-{lag})": name for name in rows.schema.names if f"{name} (t-{lag})" in network.nodes}
        batches = iter_batches(network, TableShard(rows.take(windows[:, lag])), rows.schema.names)
        earlier = pa.Table.from_batches([batch for _, batch in batches])
        for name, origin in names.items():
            table = table.append_column(name, earlier[origin])
        lagged += names
    return table, lagged
