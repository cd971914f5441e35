"""Predicting variables for each row of a table, with one task for each shard."""

from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bnscale._utils.progress import StageTimer, log
from bnscale.exceptions import InputError, format_name_list, format_suggestion
from bnscale.io.atomic import PathLike, check_no_overlap, check_output
from bnscale.io.dataset import Shard
from bnscale.models.batches import iter_batches, list_required_columns
from bnscale.models.cpd import normalize_name
from bnscale.models.datasets import make_table_config, open_table
from bnscale.models.encoding import count_masked_values, decode_states, encode_rows, write_tables
from bnscale.models.inference.exact import DEFAULT_MEMORY
from bnscale.models.inference.rowwise import compute_row_log_likelihoods, predict_rows
from bnscale.models.network import Names, Network, to_names
from bnscale.models.structure import get_lag_origin

LOG_LIKELIHOOD_COLUMN = "log_likelihood"


@dataclass(frozen=True)
class _PredictionRequest:
    network: Network
    targets: Sequence[str]
    inputs: Sequence[str]
    scored: Sequence[str]  # the variables in the log-likelihood; empty if it is not requested
    columns: Sequence[str]  # all that are read
    kept: pa.Schema
    memory: float


def predict(
    network: Network,
    table: Any,
    targets: Names,
    /,
    *,
    keep: Names = (),
    log_likelihood: bool = False,
    memory: float = DEFAULT_MEMORY,
    **settings: Any,
) -> pd.DataFrame:
    """Return the posterior of `targets` under `network` in each row of `table`, given the row's other values.

    After the copied columns `keep`, a discrete target T gives `T_predicted` and a probability `T=state` for each state;
    a continuous one gives `T_predicted` and `T_sd`. Missing values and absent columns are unobserved.
    `log_likelihood` adds a last column of that name, from `compute_log_likelihood`. `memory` limits each task's
    inference, in GB. `settings` are `data` and `cluster` config keys.
    """
    tables = _predict_shards(network, table, targets, keep, log_likelihood, memory, settings)
    predictions = pa.concat_tables(tables).to_pandas()
    return predictions.set_axis(table.index) if isinstance(table, pd.DataFrame) else predictions


def compute_log_likelihood(network: Network, table: Any, /, **options: Any) -> pd.Series:
    """Return the natural log of the density, under `network`, of the observed values in each row of `table`.

    Missing values and absent columns are summed out. `options` are `memory` and `settings`, as in `predict`.
    """
    return predict(network, table, (), log_likelihood=True, **options)[LOG_LIKELIHOOD_COLUMN]


def predict_to(
    network: Network, table: Any, targets: Names, out: PathLike, /, *, keep: Names = (), log_likelihood: bool = False,
    memory: float = DEFAULT_MEMORY, overwrite: bool = False, **settings: Any,
) -> None:  # fmt: skip
    """Like `predict`, streaming the rows in order to the Parquet file or directory `out`."""
    if isinstance(table, str | Path):
        check_no_overlap(out, table)
    check_output(out, overwrite)
    with closing(_predict_shards(network, table, targets, keep, log_likelihood, memory, settings)) as tables:
        write_tables(tables, out, overwrite)


def _predict_shards(
    network: Network,
    table: Any,
    targets: Names,
    keep: Names,
    log_likelihood: bool,
    memory: float,
    settings: Mapping[str, Any],
) -> Generator[pa.Table]:
    names = [network[name].name for name in dict.fromkeys(to_names(targets))]
    if not (names or log_likelihood):
        raise InputError("targets is empty. Name at least one variable to predict, or request the log-likelihood.")
    with (
        open_table(make_table_config(table, settings), table, keep_empty_rows=True) as data,
        StageTimer().measure_stage("predict") as progress,
    ):
        executor, inputs = data.executor, _select_inputs(network, names, data.schema)
        scored = [*inputs, *(name for name in names if name in data.schema.names)] if log_likelihood else []
        outputs = [column for name in names for column in _list_output_columns(network, name)]
        kept = _select_kept_columns(outputs + [LOG_LIKELIHOOD_COLUMN] * log_likelihood, keep, data.schema)
        columns = list(dict.fromkeys([*list_required_columns(network, scored or inputs, data.schema), *kept.names]))
        request = executor.broadcast_value(_PredictionRequest(network, names, inputs, scored, columns, kept, memory))
        tasks, null_count = executor.map_tasks(_predict_shard, ((shard, request) for shard in data.shards)), 0
        masked_counts = Counter[str]()
        for future in executor.limit_in_flight(tasks, len(data.shards), progress):
            predictions, shard_counts = future.result()
            masked_counts += shard_counts
            null_count += predictions[outputs[-1]].null_count if outputs else 0
            yield predictions
    if masked_counts:
        log.warning(
            "%s values of %s are negative or have no logarithm; they are treated as missing",
            f"{masked_counts.total():,}", format_name_list(masked_counts),
        )  # fmt: skip
    if null_count:
        log.warning("%s rows have probability 0 in the network; their predictions are null", f"{null_count:,}")


def _select_inputs(network: Network, targets: Sequence[str], schema: pa.Schema) -> list[str]:
    columns = set(schema.names)
    candidates = [name for name in network.measured if name not in targets]
    unused = {normalize_name(column): column for column in schema.names if column not in network.nodes}
    absent = [name for name in candidates if name not in columns]
    for name in absent:
        if similar := unused.get(normalize_name(name)):
            raise InputError(f"The network has {name!r} where the data has {similar!r}. Rename the column.")
    if len(absent) == len(candidates):
        available, expected = format_name_list(schema.names), format_name_list(candidates)
        raise InputError(f"None of the data's columns ({available}) is an input of the network ({expected}).")
    if lagged := [name for name in absent if get_lag_origin(name) in columns]:
        log.warning(
            "the data has no columns %s, so earlier values are not used; add those columns, shifted within each series",
            format_name_list(lagged),
        )
    if absent:
        log.info("variables without a column in the data are treated as unobserved: %s", format_name_list(absent))
    return [name for name in candidates if name in columns]


def _select_kept_columns(outputs: Sequence[str], keep: Names, schema: pa.Schema) -> pa.Schema:
    names = list(dict.fromkeys(to_names(keep)))
    for name in names:
        if name not in schema.names:
            raise InputError(f"The data has no column {name!r} to keep.{format_suggestion(name, schema.names)}")
    column_counts = Counter([*names, *outputs])
    if duplicates := [column for column, count in column_counts.items() if count > 1]:
        raise InputError(f"The output would have duplicate columns {format_name_list(duplicates)}. Rename the data's.")
    return pa.schema([schema.field(name) for name in names])


def _list_output_columns(network: Network, target: str) -> list[str]:
    node = network.discrete.get(target)
    return [f"{target}_predicted", *([f"{target}={state}" for state in node.states] if node else [f"{target}_sd"])]


def _predict_shard(shard: Shard, request: _PredictionRequest) -> tuple[pa.Table, Counter[str]]:
    tables, masked_counts = [], Counter[str]()
    for raw, batch in iter_batches(request.network, shard, request.columns):
        tables.append(_predict_batch(raw, batch, request))
        masked_counts += count_masked_values(request.network, batch, request.scored or request.inputs)
    return pa.concat_tables(tables), masked_counts


def _predict_batch(raw: pa.RecordBatch, batch: pa.RecordBatch, request: _PredictionRequest) -> pa.Table:
    network, by_target = request.network, {}
    if request.targets:
        rows = encode_rows(network, batch, request.inputs)
        by_target = predict_rows(network, request.targets, request.inputs, rows, request.memory)
    columns = {field.name: raw[field.name].cast(field.type) for field in request.kept}
    for name, predictions in by_target.items():
        is_impossible = np.isnan(predictions[:, 0])
        arrays = [pa.array(column, mask=is_impossible) for column in predictions.T]
        if name in network.discrete:
            modes = predictions.argmax(axis=1).astype(np.uint8)
            arrays.insert(0, decode_states(network.discrete[name], modes, is_impossible))
        columns |= zip(_list_output_columns(network, name), arrays, strict=True)
    if request.scored:
        rows = encode_rows(network, batch, request.scored)
        columns[LOG_LIKELIHOOD_COLUMN] = pa.array(compute_row_log_likelihoods(network, rows, request.memory))
    return pa.table(columns)
