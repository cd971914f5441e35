"""A screen of a million cells on two workers of 2 GB, beside a bare read of its file.

    python -m benchmarks.screen_scale FILE.h5ad [CELLS]

The file is written first and removed afterwards. The first run is given each cell's target, the second loses a
worker, and the third is given the guides: four for each target, and for a tenth of them a fifth that does nothing.
"""

import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from scipy import sparse

import bnscale
from benchmarks.common import time_call

GENE_COUNT, TARGET_COUNT, EDGE_COUNT, DRAWS_PER_CELL = 5000, 2000, 6000, 640
Edges = set[tuple[str, str]]


def label_cells(codes: np.ndarray, names: np.ndarray) -> pd.DataFrame:
    """Return the target and the guide of cells whose `codes` index `names`, followed by the control."""
    rng, labels = np.random.default_rng(1), np.array([*names, "control"], object)
    guides = labels[codes] + "-" + rng.integers(1, 5, len(codes)).astype(str).astype(object)
    failed_rows = np.flatnonzero(codes == len(names))[::2]
    guides[failed_rows] = rng.choice(labels[: len(names) // 10], len(failed_rows)) + "-5"
    return pd.DataFrame({"target": labels[codes], "guide": guides}, dtype="category")


def write_screen(path: Path, cell_count: int) -> Edges:
    """Write counts with about 10% nonzero values. Each knockdown triples the expression of a few other genes."""
    rng, names = np.random.default_rng(0), np.array([f"g{index}" for index in range(GENE_COUNT)])
    rates = rng.lognormal(0, 1, GENE_COUNT)
    rates *= DRAWS_PER_CELL / rates.sum()
    sources, targets = rng.integers(TARGET_COUNT, size=EDGE_COUNT), rng.integers(TARGET_COUNT, GENE_COUNT, EDGE_COUNT)
    extra_rates = sparse.csr_array((2 * rates[targets], (sources, targets)), (TARGET_COUNT + 1, GENE_COUNT))
    codes = np.minimum(rng.integers(TARGET_COUNT * 21 // 20, size=cell_count), TARGET_COUNT)
    obs = label_cells(codes, names[:TARGET_COUNT])
    anndata.AnnData(obs=obs.rename(index=str), var=pd.DataFrame(index=names)).write_h5ad(path)
    lookup = np.arange(GENE_COUNT, dtype=np.int32).repeat(np.ceil(100 * rates).astype(int))
    with h5py.File(path, "a") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0"})
        group.attrs["shape"] = cell_count, GENE_COUNT
        arrays = [
            group.create_dataset(name, (0,), dtype, maxshape=(None,), chunks=(1 << 18,))
            for name, dtype in (("data", "f4"), ("indices", "i4"))
        ]
        lengths = [np.zeros(1, np.int64)]
        for block in np.array_split(codes, -(-cell_count // 2000)):
            depths = rng.lognormal(0, 0.3, len(block))
            cells = np.arange(len(block), dtype=np.int32).repeat(rng.poisson(DRAWS_PER_CELL * depths))
            genes = lookup[rng.integers(len(lookup), size=len(cells))]
            is_kept = (genes != block[cells]) | (genes >= TARGET_COUNT) | (rng.random(len(cells)) < 0.2)
            extra = sparse.diags_array(depths) @ extra_rates[block]
            extra.data = rng.poisson(extra.data).astype(np.float64)
            counts = sparse.csr_array((np.ones(is_kept.sum()), (cells[is_kept], genes[is_kept])), extra.shape) + extra
            for array, values in zip(arrays, (counts.data, counts.indices), strict=True):
                array.resize((len(array) + len(values),))
                array[-len(values) :] = values
            lengths.append(np.diff(counts.indptr))
        group["indptr"] = np.concatenate(lengths).cumsum()
    return set(zip(names[sources], names[targets], strict=True))


def read_counts(path: Path) -> None:
    with h5py.File(path) as file:
        for array in (file["X/data"], file["X/indices"]):
            for start in range(0, len(array), 1 << 22):
                array[start : start + (1 << 22)]


def learn_screen(path: Path, column: str) -> bnscale.Result:
    with tempfile.TemporaryDirectory() as directory:
        return bnscale.learn(path, out=directory, preset="expression", annotations={"interventions": column})


def report_time(name: str, call: Callable[[], Any], client: Client) -> Any:
    """Print the wall time of `call`, and the CPU time of this process and of the workers of `client`."""
    start_time, start_seconds = time.monotonic(), sum(client.run(time.process_time).values())
    value, seconds = time_call(call)
    seconds += sum(client.run(time.process_time).values()) - start_seconds
    print(f"{name}: {time.monotonic() - start_time:.1f} s, {seconds:.1f} CPU s", flush=True)
    return value


def report_accuracy(result: bnscale.Result, edges: Edges) -> None:
    found = set(result.edges.query("probability > 0.5")[["source", "target"]].itertuples(index=False))
    print(f"precision {len(found & edges) / max(len(found), 1):.3f}, recall {len(found & edges) / len(edges):.3f}")


def measure_screen(path: Path, edges: Edges) -> None:
    print(f"{path.stat().st_size / 1e9:.1f} GB")
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        for name in ("first read in blocks", "second read in blocks"):
            report_time(name, lambda: read_counts(path), client)
        report_time("anndata.read_h5ad", lambda: anndata.read_h5ad(path).shape, client)
        result = report_time("by target", lambda: learn_screen(path, "target"), client)
        report_accuracy(result, edges)
        seconds, process_id = result.run["seconds"], next(iter(client.run(os.getpid).values()))
        delay = seconds["start"] + seconds["preparation"] + seconds["statistics"] / 2
        threading.Timer(delay, os.kill, (process_id, signal.SIGKILL)).start()
        repeated = learn_screen(path, "target")
        assert process_id not in client.run(os.getpid).values()
        print("identical after a killed worker:", all(repeated.table(k).equals(v) for k, v in result.tables.items()))
        result = report_time("by guide", lambda: learn_screen(path, "guide"), client)
        report_accuracy(result, edges)
        guides = result.table("guides")
        print(guides.groupby(guides["guide"].str.endswith("-5").rename("failed"))[["effective", "pooled"]].mean())


if __name__ == "__main__":
    file_path = Path(sys.argv[1])
    file_path.touch(exist_ok=False)
    try:
        measure_screen(file_path, write_screen(file_path, int(sys.argv[2]) if len(sys.argv) > 2 else 1_000_000))
    finally:
        file_path.unlink()
