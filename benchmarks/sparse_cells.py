"""The expression preset on sparse h5ad files of 20,000 genes and 1,600 regulators, on workers of 2 GB.

The counts follow the model of `scale_inputs`, from a compiled simulator. A million cells take 13 GB in DIRECTORY.
"""

import math
from pathlib import Path

import click
import h5py
import numba
import numpy as np
import pandas as pd
import psutil
from anndata.io import write_elem

from benchmarks.common import print_table
from benchmarks.scale_cluster import measure_run, start_workers
from benchmarks.scale_inputs import make_gene_names, make_true_regulators

GENE_COUNT, REGULATOR_COUNT, CELLS_PER_BATCH = 20_000, 1600, 500


@numba.njit
def draw_counts(rates, factors, first_columns, second_columns, uniforms, counts, genes, offsets):
    """Write Poisson counts in CSR form, by inversion of `uniforms`. A gene's mean is its rate times two factors."""
    entry_count = 0
    for cell in range(len(factors)):
        for gene in range(len(rates)):
            mean = rates[gene] * factors[cell, first_columns[gene]] * factors[cell, second_columns[gene]]
            if uniforms[cell, gene] < mean:  # otherwise the count is 0, since P(count > 0) < mean
                mass, count = math.exp(-min(mean, 500.0)), 0
                remaining = 1.0 - uniforms[cell, gene] - mass
                while remaining > 0 and mass > 1e-300:
                    count += 1
                    mass *= min(mean, 500.0) / count
                    remaining -= mass
                counts[entry_count], genes[entry_count] = count, gene
                entry_count += count > 0
        offsets[cell] = entry_count


def write_cells(path, cell_count):
    rng, parents = np.random.default_rng(1), make_true_regulators(GENE_COUNT, REGULATOR_COUNT)
    rates = 0.04 * np.exp(rng.standard_normal(GENE_COUNT))
    # A regulator multiplies the factors of its activity to the powers 1 and 0; a target, two to the powers ±0.6.
    regulator_columns = np.arange(REGULATOR_COUNT) + REGULATOR_COUNT * np.array([[2], [3]])
    columns = np.hstack([regulator_columns, parents + REGULATOR_COUNT * rng.integers(2, size=parents.shape)])
    counts, genes = np.empty(CELLS_PER_BATCH * GENE_COUNT, np.float32), np.empty(CELLS_PER_BATCH * GENE_COUNT, np.int32)
    offsets, ends = [np.zeros(1, np.int64)], np.empty(CELLS_PER_BATCH, np.int64)
    with h5py.File(path, "w") as file:
        write_elem(file, "obs", pd.DataFrame(index=np.arange(cell_count).astype(str).astype(object)))
        write_elem(file, "var", pd.DataFrame(index=make_gene_names(GENE_COUNT)))
        matrix = file.create_group("X")
        matrix.attrs.update({"encoding-type": "csr_matrix", "shape": (cell_count, GENE_COUNT)})
        for key, values in (("data", counts), ("indices", genes)):
            matrix.create_dataset(key, (0,), values.dtype, maxshape=(None,), chunks=(1 << 16,))
        for _ in range(cell_count // CELLS_PER_BATCH):
            activities = rng.standard_normal((CELLS_PER_BATCH, REGULATOR_COUNT), np.float32)
            log_depths = 0.4 * rng.standard_normal((CELLS_PER_BATCH, 1), np.float32)
            factors = np.exp(np.hstack([power * activities + log_depths / 2 for power in (0.6, -0.6, 1, 0)]))
            uniforms = rng.random((CELLS_PER_BATCH, GENE_COUNT), np.float32)
            draw_counts(rates, factors, *columns.astype(np.uint32), uniforms, counts, genes, ends)
            start = offsets[-1][-1]
            offsets.append(start + ends)
            for key, values in (("data", counts), ("indices", genes)):
                matrix[key].resize((start + ends[-1],))
                matrix[key][start:] = values[: ends[-1]]
        matrix["indptr"] = np.concatenate(offsets)


def compute_top_precision(edges):
    parents = make_true_regulators(GENE_COUNT, REGULATOR_COUNT)
    truth = {(f"gene{parent}", f"gene{REGULATOR_COUNT + child}") for (_, child), parent in np.ndenumerate(parents)}
    top = edges.head(len(truth))
    return np.mean([pair in truth for pair in zip(top["source"], top["target"], strict=True)])


def get_cpu_seconds():
    return sum(psutil.Process().cpu_times()[:2])


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(file_okay=False, exists=True, path_type=Path))
@click.argument("cell_counts", nargs=-1, type=int)
@click.option("--workers", default=2)
def main(directory, cell_counts, workers):
    for cell_count in cell_counts or (50_000, 1_000_000):
        if not (path := directory / f"sparse_cells_{cell_count}.h5ad").exists():
            write_cells(path, cell_count)
        with start_workers(workers) as client:
            start_seconds = sum(client.run(get_cpu_seconds).values())
            run = measure_run(client, path, preset="expression", regulators=make_gene_names(REGULATOR_COUNT))
            seconds = sum(client.run(get_cpu_seconds).values()) - start_seconds
        columns = {"cells": cell_count, "worker CPU seconds": seconds, "steps": run.result.run["diagnostics"]["steps"]}
        print_table([run.to_row(**columns, top_precision=compute_top_precision(run.result.edges))])


if __name__ == "__main__":
    main()
