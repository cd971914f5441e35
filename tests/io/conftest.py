import logging

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bnscale.config.data import DataSettings
from bnscale.io.open import open_dataset


@pytest.fixture
def read_dataset():
    """A function that opens a path or a table, and returns its variables and its annotations as DataFrames."""

    def read_dataset(data, regulators=None, **settings):
        is_path = isinstance(data, str) or hasattr(data, "is_dir")
        settings = DataSettings(path=data if is_path else None, **settings)
        dataset = open_dataset(settings, None, data, regulators)

        def read_columns(schema):
            if not len(schema):
                return pd.DataFrame()
            batches = [batch for shard in dataset.shards for batch in shard.iter_batches(schema.names)]
            assert all(batch.schema.types == schema.types for batch in batches)
            assert sum(batch.num_rows for batch in batches) == dataset.row_count
            return pa.Table.from_batches(batches).to_pandas(ignore_metadata=True)

        return read_columns(dataset.schema), read_columns(dataset.annotations)

    return read_dataset


@pytest.fixture
def write_file(tmp_path):
    def write_file(text, name="data.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write_file


@pytest.fixture
def expression():
    """60 samples of 6 genes in a chain. Multiples of 1/16 round-trip exactly through every format."""
    noise = np.random.default_rng(1).normal(size=(60, 6))
    return pd.DataFrame(
        np.round(noise.cumsum(axis=1) * 16) / 16,
        index=[f"sample{index}" for index in range(60)],
        columns=["TP53", "NA", "NO", "1-Mar", "007", 'Gène, "x"'],
    )


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a small file span many blocks, batches and shards."""
    monkeypatch.setattr("bnscale.io.dataset.CELLS_PER_SHARD", 100)
    monkeypatch.setattr("bnscale.io.dataset.CELLS_PER_BATCH", 8)
    monkeypatch.setattr("bnscale.io.readers.text_cells.CHARACTERS_PER_BLOCK", 100)
    monkeypatch.setattr("bnscale.io.readers.tenx.CHARACTERS_PER_BLOCK", 200)
    monkeypatch.setattr("bnscale.io.readers.hdf5_matrices.NONZEROS_PER_READ", 100)


@pytest.fixture
def captured_log(caplog, monkeypatch):
    """`caplog` for the bnscale logger, even if an earlier command replaced its handlers."""
    log = logging.getLogger("bnscale")
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)
    caplog.set_level(logging.INFO, "bnscale")
    return caplog
