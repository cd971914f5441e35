"""The large inputs of `benchmarks.scale`. Each is generated on first use and cached under its file name."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

from benchmarks.common import DATA_DIRECTORY
from bnscale.io.atomic import write_atomically
from bnscale.models import random_network, read_network
from bnscale.models.network import Network
from bnscale.models.simulation import simulate_to

_VALUES_PER_BATCH = 1 << 24
_BATCHES_PER_FILE = 8
_MIXED_ROWS_PER_FILE = 1_000_000


def make_network(name: str) -> Network:
    """Return `alarm`, or a random network: `d200` has 200 ternary variables, and `g100` has 100 Gaussian ones."""
    if name == "alarm":
        return read_network(DATA_DIRECTORY / "networks" / "alarm.bif.gz")
    return random_network(int(name[1:]), levels=3 if name[0] == "d" else None)


def ensure_simulated_rows(name: str, row_count: int, directory: Path) -> Path:
    if not (path := directory / f"{name}_{row_count}").exists():
        simulate_to(make_network(name), path, row_count)
    return path


def ensure_mixed_rows(row_count: int, directory: Path) -> Path:
    """Write 20 continuous and 10 ternary variables, with a `target` and a `donor` column."""
    if not (path := directory / f"mixed_{row_count}").exists():
        with write_atomically(path, False) as temporary_path:
            temporary_path.mkdir()
            for index, start in enumerate(range(0, row_count, _MIXED_ROWS_PER_FILE)):
                table = _simulate_mixed(min(_MIXED_ROWS_PER_FILE, row_count - start), np.random.default_rng(index))
                pq.write_table(table, temporary_path / f"part-{index:04}.parquet", _MIXED_ROWS_PER_FILE // 4)
    return path


def _simulate_mixed(row_count: int, rng: np.random.Generator) -> pa.Table:
    """Each variable has up to two parents. A fifth of the rows have a hard intervention on one of ten variables."""
    names, structure = [f"x{index}" for index in range(30)], np.random.default_rng(0)
    targets = np.where(rng.random(row_count) < 0.2, rng.integers(1, 11, row_count), 0).astype(np.int8)
    values, columns = rng.standard_normal((30, row_count), np.float32), {}
    for child, name in enumerate(names):
        for parent in structure.choice(child, min(child, structure.integers(1, 3)), replace=False):
            values[child] += structure.choice([-0.6, 0.6]) * values[parent] * (2 * targets != child + 1)
        if child % 3 == 2:
            codes = (values[child] > -0.5).astype(np.int8) + (values[child] > 0.5)
            values[child], columns[name] = codes - 1, pa.DictionaryArray.from_arrays(codes, ["low", "middle", "high"])
        else:
            columns[name] = pa.array(values[child].astype(np.float64))
    columns["target"] = pa.DictionaryArray.from_arrays(targets, ["none", *names[1:20:2]])
    donors = [f"donor{index}" for index in range(40)]
    return pa.table(columns | {"donor": pa.DictionaryArray.from_arrays(rng.integers(40, size=row_count), donors)})


def make_gene_names(gene_count: int) -> list[str]:
    return [f"gene{index}" for index in range(gene_count)]


def ensure_parquet_cells(cell_count: int, gene_count: int, directory: Path) -> Path:
    if not (path := directory / f"cells_{cell_count}_{gene_count}").exists():
        with write_atomically(path, False) as temporary_path:
            temporary_path.mkdir()
            batches = (
                pa.table(list(batch.T), make_gene_names(gene_count))
                for batch in _simulate_counts(cell_count, gene_count, gene_count // 10, 0.5)
            )
            for index, first in enumerate(batches):
                with pq.ParquetWriter(temporary_path / f"part-{index:04}.parquet", first.schema) as writer:
                    for batch in (first, *islice(batches, _BATCHES_PER_FILE - 1)):
                        writer.write_table(batch)
    return path


def ensure_h5ad_cells(cell_count: int, gene_count: int, regulator_count: int, directory: Path) -> Path:
    from anndata import AnnData

    if not (path := directory / f"cells_{cell_count}_{gene_count}.h5ad").exists():
        counts = sparse.vstack(
            [sparse.csr_matrix(batch) for batch in _simulate_counts(cell_count, gene_count, regulator_count, 0.04)]
        )
        AnnData(counts.astype(np.float32), var=pd.DataFrame(index=make_gene_names(gene_count))).write_h5ad(path)
    return path


def make_true_regulators(gene_count: int, regulator_count: int) -> np.ndarray:
    """Return two regulator indices for each gene after the first `regulator_count`."""
    return np.random.default_rng(0).integers(regulator_count, size=(2, gene_count - regulator_count))


def _simulate_counts(
    cell_count: int, gene_count: int, regulator_count: int, median_rate: float
) -> Iterator[np.ndarray]:
    """Yield Poisson counts whose log rates depend on each cell's library size and each gene's two regulators."""
    rng, parents = np.random.default_rng(1), make_true_regulators(gene_count, regulator_count)
    rates = (median_rate * np.exp(rng.standard_normal((gene_count, 1)))).astype(np.float32)
    weights = rng.choice([-0.6, 0.6], (*parents.shape, 1)).astype(np.float32)
    batch_size = _VALUES_PER_BATCH // gene_count
    for start in range(0, cell_count, batch_size):
        activities = rng.standard_normal((regulator_count, min(batch_size, cell_count - start)), np.float32)
        log_rates = np.vstack([activities, (weights * activities[parents]).sum(axis=0)])
        log_rates += 0.4 * rng.standard_normal(log_rates.shape[1], np.float32)
        yield rng.poisson(rates * np.exp(log_rates)).astype(np.int32).T
