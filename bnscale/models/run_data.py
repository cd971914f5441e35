"""Opening a table with a run's levels, lagged values and interventions, but in the table's original units."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from bnscale._utils.progress import StageTimer, log
from bnscale.config.loader import Config
from bnscale.io.open import open_dataset
from bnscale.models.datasets import ShardedTable, make_table_config
from bnscale.parallel.connect import connect_executor
from bnscale.parallel.executor import Executor
from bnscale.preprocessing.dataset import preprocess_dataset
from bnscale.preprocessing.dataset_spec import build_dataset_spec


def make_run_table_config(
    run: Mapping[str, Any], table: Any, settings: Mapping[str, Any], is_preprocessed: bool = False
) -> Config:
    """Return the config for `table`, with the settings of the config `run` that define variables and rows.

    Unless `is_preprocessed`, transforms are omitted, because queries and predictions are in the units of the table.
    """
    base = {"data": dict(run["data"]), "annotations": dict(run["annotations"])}
    if run["prepare"]["discretize"] == "off" and not is_preprocessed:
        base["annotations"]["covariates"] = []
    else:
        base["prepare"] = {**run["prepare"], "shuffle": False}
    if table is not None:
        base["data"]["path"] = None
        if make_table_config(table, {}).data.path != run["data"]["path"]:
            base["data"]["samples"] = None  # it annotates the rows of another table
    return make_table_config(table, settings, base)


@contextmanager
def open_run_table(config: Config, table: Any, shared_executor: Executor | None = None) -> Iterator[ShardedTable]:
    """Open and preprocess `config.data.path` or else `table`, on `shared_executor` or else on `config.cluster`."""
    with nullcontext(shared_executor) if shared_executor else connect_executor(config.cluster) as executor:
        dataset = open_dataset(config.data, executor, table)
        dataset_spec = build_dataset_spec(config, dataset)
        with StageTimer().measure_stage("preparation") as progress:
            dataset, design, report = preprocess_dataset(config, dataset, dataset_spec, executor, progress)
        for note in report.notes:
            log.info("%s", note)
        regimes, groups = (
            [] if labels is None else np.split(labels, dataset.shard_offsets[1:])
            for labels in (design.regimes, design.groups)
        )
        targets = [[dataset_spec.names[index] for index in indices] for indices in design.targets]
        yield ShardedTable(
            executor, dataset.schema, dataset.shards, dataset.row_count, regimes, targets, report.fitted, groups
        )
