from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pytest

from bnscale._utils.progress import StageTimer
from bnscale.config.loader import make_config
from bnscale.io.dataset import Dataset
from bnscale.io.table_shard import TableShard
from bnscale.parallel.executor import Executor
from bnscale.preprocessing import profile
from bnscale.preprocessing.dataset import preprocess_dataset
from bnscale.preprocessing.dataset_spec import build_dataset_spec


def _read_shard(shard, names):
    return pa.Table.from_batches(list(shard.iter_batches(names))).to_pandas()


@pytest.fixture
def executor(client):
    return Executor(client)


@pytest.fixture
def make_dataset(executor):
    """Converts a DataFrame to a Dataset whose shards start at the row indices `splits`."""

    def convert_frame(frame, splits=()):
        table = pa.Table.from_pandas(frame, preserve_index=False)
        parts = [table[start:end] for start, end in zip([0, *splits], [*splits, len(table)], strict=True)]
        shards = [executor.broadcast_value(TableShard(part)) for part in parts]
        return Dataset(table.schema, shards, list(map(len, parts)), "")

    return convert_frame


@pytest.fixture
def read_dataset(executor):
    def read_rows(dataset):
        frames = [executor.call(_read_shard, shard, dataset.schema.names) for shard in dataset.shards]
        return pd.concat(frames, ignore_index=True)

    return read_rows


@pytest.fixture
def preprocess(executor, make_dataset, read_dataset):
    """Preprocesses a DataFrame, sharded at the row indices `splits`, and reads the result back."""

    def preprocess_frame(frame, splits=(), **settings):
        config, dataset = make_config(settings), make_dataset(frame, splits)
        dataset_spec = build_dataset_spec(config, dataset)
        with StageTimer().measure_stage("preparation") as progress:
            dataset, design, report = preprocess_dataset(config, dataset, dataset_spec, executor, progress)
        return SimpleNamespace(
            values=read_dataset(dataset)[list(dataset_spec.names)],
            dataset_spec=dataset_spec,
            design=design,
            report=report,
            notes=" ".join(report.notes),
            left_out=report.left_out,
            fitted=report.fitted,
        )

    return preprocess_frame


@pytest.fixture
def small_sample(monkeypatch):
    """Limits the row sample to 500, so that larger tables take the sampled code path."""
    monkeypatch.setattr(profile, "MAX_SAMPLED_ROWS", 500)
