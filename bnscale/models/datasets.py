"""Opening the table that a network is fitted to or predicts."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from bnscale._utils.arrays import Int32Array
from bnscale.config.loader import Config, make_config_for_data
from bnscale.exceptions import InputError, format_name_list
from bnscale.io.dataset import Dataset, Shard, check_unique_names, compute_shard_row_count, split_range
from bnscale.io.missing import mask_missing_values
from bnscale.io.open import open_dataset
from bnscale.io.read_context import ReadContext
from bnscale.io.table_shard import TableShard
from bnscale.models.encoding import to_arrow
from bnscale.parallel.connect import connect_executor
from bnscale.parallel.executor import Executor, Future

if TYPE_CHECKING:
    from bnscale.preprocessing.fitted import FittedPreprocessing


@dataclass(frozen=True)
class ShardedTable:
    """All columns, including annotations: the network determines which of them are variables."""

    executor: Executor
    schema: pa.Schema
    shards: Sequence[Shard | Future]
    row_count: int
    regimes: Sequence[Int32Array] = ()  # for each shard, each row's regime; empty without interventions
    targets: Sequence[Sequence[str]] = ((),)  # the intervened variables of each regime
    preprocessing: "FittedPreprocessing | None" = None  # what the shards apply, if they are those of a run
    groups: Sequence[Int32Array] = ()  # for each shard, each row's group; empty without annotations.groups


def make_table_config(table: Any, settings: Mapping[str, Any], base: Mapping[str, Any] | None = None) -> Config:
    """Return the config for `table`, any input of `bnscale.learn`. The config keys `settings` override `base`."""
    config = make_config_for_data(table, settings, base)
    if invalid_keys := [key for key in settings if key.partition(".")[0] not in ("data", "cluster")]:
        raise InputError(f"Only data and cluster settings apply here. Remove {format_name_list(invalid_keys)}.")
    if table is None and not config.data.path:
        raise InputError("There is no data. Pass a table: a saved run holds no rows, only the path of a data file.")
    return config


@contextmanager
def open_table(config: Config, table: Any, keep_empty_rows: bool = False) -> Iterator[ShardedTable]:
    """Open `config.data.path` or else `table`. `keep_empty_rows` keeps the rows of a file that have no values."""
    with connect_executor(config.cluster) as executor:
        if config.data.samples or not isinstance(table, pd.DataFrame | pa.Table):
            dataset = open_dataset(config.data, executor, table, keep_empty_rows=keep_empty_rows)
            schema = pa.schema([*dataset.schema, *dataset.annotations])
            yield ShardedTable(executor, schema, dataset.shards, dataset.row_count)
            return
        # Computing a Dataset's fingerprint would take longer than the whole fit.
        arrow = to_arrow(table, config.data.missing_codes) if isinstance(table, pd.DataFrame) else table
        check_unique_names(arrow.column_names)
        if not arrow.num_rows:
            raise InputError("The table has no rows.")
        parts = [arrow[rows] for rows in split_range(arrow.num_rows, compute_shard_row_count(arrow.num_columns))]
        dataset = Dataset(arrow.schema, list(map(TableShard, parts)), list(map(len, parts)), fingerprint="")
        dataset = mask_missing_values(dataset, ReadContext(config.data))
        shards = [executor.broadcast_value(shard) for shard in dataset.shards]
        yield ShardedTable(executor, dataset.schema, shards, dataset.row_count)
