"""CPU seconds and peak memory of reading each format, compared with the library that users would otherwise call.

    python -m benchmarks.reading [CASE]...

bnscale opens the file and converts every row to float64, as a job does before computing statistics. Each measurement
runs in a separate process with one thread, and excludes the imports.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from scipy import sparse

from bnscale.config.loader import make_config
from bnscale.io.convert import convert_data
from bnscale.io.numeric import iter_numeric_batches
from bnscale.io.open import open_dataset


def write_text(path, row_count, column_count, label_header, has_counts=False):
    rng = np.random.default_rng(0)
    values = (
        rng.poisson(0.5, (row_count, column_count))
        if has_counts
        else rng.normal(size=(row_count, column_count)).round(5)
    )
    labels = pa.array([f"r{row}" for row in range(row_count)])
    names = [label_header, *(f"c{column}" for column in range(column_count))]
    csv.write_csv(pa.table([labels, *np.asfortranarray(values).T], names=names), path)


def write_h5ad(path, cell_count=50_000, gene_count=20_000, detected_count=1000):
    rng = np.random.default_rng(0)
    step = gene_count // detected_count
    gene_indices = rng.integers(step, size=(cell_count, detected_count), dtype=np.int32) + np.arange(
        0, gene_count, step, np.int32
    )
    counts = rng.integers(1, 40, gene_indices.size, np.int8).astype(np.float32)
    matrix = sparse.csr_matrix(
        (counts, gene_indices.ravel(), np.arange(cell_count + 1) * detected_count), shape=(cell_count, gene_count)
    )
    data = anndata.AnnData(matrix)
    data.var_names = [f"gene{gene}" for gene in range(gene_count)]
    data.write_h5ad(path)


def read_csv(path):
    return pd.read_csv(path, index_col=0).to_numpy(float)


def read_h5ad(path):
    matrix = anndata.read_h5ad(path).X
    for start in range(0, matrix.shape[0], 1024):
        matrix[start : start + 1024].toarray().astype(float)


CASES = {
    "tall.csv": (lambda path: write_text(path, 1_000_000, 20, "sample"), read_csv),
    "bulk.csv": (lambda path: write_text(path, 20_000, 1000, "gene"), read_csv),
    "cells.csv": (lambda path: write_text(path, 2000, 20_000, "gene", has_counts=True), read_csv),
    "sparse.h5ad": (write_h5ad, read_h5ad),
}


def read_with_bnscale(path):
    dataset = open_dataset(make_config({"data.path": path}).data, None)
    for shard in dataset.shards:
        for _ in iter_numeric_batches(shard, dataset.schema.names):
            pass


def convert_to_parquet(path):
    convert_data(make_config({"data.path": path}), f"{path}.parquet")


def _write_case(name, path):
    CASES[name][0](path)


def _measure_call(function, *arguments):
    pa.set_cpu_count(1)
    start_time = time.process_time()
    function(*arguments)
    return time.process_time() - start_time, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_usage(function, *arguments):
    """Return the CPU seconds and peak gigabytes of `function(*arguments)` in a new process."""
    return run_in_new_process(_measure_call, function, *arguments)


def main():
    print(f"{'file':<13}{'MB':>5}  {'bnscale':>17}  {'pandas or anndata':>17}  {'convert':>17}  {'then Parquet':>17}")
    for name in sys.argv[1:] or CASES:
        with TemporaryDirectory() as directory:
            path = str(Path(directory, name))
            run_in_new_process(_write_case, name, path)
            runs = [
                (read_with_bnscale, path),
                (CASES[name][1], path),
                (convert_to_parquet, path),
                (read_with_bnscale, f"{path}.parquet"),
            ]
            print(
                f"{name:<13}{Path(path).stat().st_size >> 20:>5}",
                *("{:6.1f} s {:5.2f} GB".format(*measure_usage(*run)) for run in runs),
                sep="  ",
            )


if __name__ == "__main__":
    main()
