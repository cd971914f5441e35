"""Data larger than memory, on worker processes of 2 GB: `python -m benchmarks.scale FOLDER [CASE]...`.

The inputs are simulated into FOLDER, where they take about 33 GB. Wall times need an idle machine.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import psutil
import pyarrow.parquet as pq
from dask.utils import key_split
from distributed import get_task_stream
from threadpoolctl import threadpool_limits

from benchmarks.common import print_table
from benchmarks.scale_cluster import RunMeasurement, measure_run, run_in_new_process, start_workers
from benchmarks.scale_inputs import (
    ensure_h5ad_cells,
    ensure_mixed_rows,
    ensure_parquet_cells,
    ensure_simulated_rows,
    make_gene_names,
    make_network,
    make_true_regulators,
)
from bnscale.models import equivalent

ResultRows = Iterator[dict[str, Any]]

MILLION = 10**6
TIGHT_TOLERANCE = {"tolerance": 0.001}  # so that runs reach max_steps
FAST_METHOD = {"name": "chow-liu"}  # for cases that time only the statistics


def measure_alarm(directory: Path) -> ResultRows:
    yield from _measure_discrete("alarm", directory)


def measure_discrete(directory: Path) -> ResultRows:
    yield from _measure_discrete("d200", directory)


def _measure_discrete(name: str, directory: Path) -> ResultRows:
    for row_count in _get_row_counts(10 * MILLION, 100 * MILLION):
        run, row = _run_beside_raw_read(ensure_simulated_rows(name, row_count, directory))
        yield row | {
            "edges": len(run.result.best_dag),
            "true_class": equivalent(run.result.best_dag, make_network(name)),
        }


def measure_mixed_jobs(directory: Path) -> ResultRows:
    interventions = {"annotations": {"interventions": ["target"]}, "data": {"annotations": ["donor"]}}
    jobs = {
        "interventions": interventions,
        "interventions, bagged": interventions | {"method": {"name": "bagged"}},
        "groups": {"annotations": {"groups": ["donor"]}, "data": {"annotations": ["target"]}},
    }
    for row_count in _get_row_counts(100 * MILLION):
        for name, settings in jobs.items():
            yield {"job": name} | _run_beside_raw_read(ensure_mixed_rows(row_count, directory), **settings)[1]


def measure_discrete_jobs(directory: Path) -> ResultRows:
    for row_count in _get_row_counts(100 * MILLION):
        data = ensure_simulated_rows("alarm", row_count, directory)
        for method in ({"name": "bagged"}, {"name": "search", "bootstrap": True}, {"name": "pc"}):
            yield {"job": method["name"]} | _run_beside_raw_read(data, method=method)[1]


def _get_row_counts(*defaults: int) -> tuple[int, ...]:
    return click.get_current_context().params["rows"] or defaults


def _run_beside_raw_read(data: Path, /, **settings: Any) -> tuple[RunMeasurement, dict[str, Any]]:
    read_seconds, run = run_in_new_process(_time_raw_read, data, False)[1], _run_on_new_workers(2, data, **settings)
    record = run.result.run
    ratio, passes = run.cpu_seconds / read_seconds, record["diagnostics"].get("passes")
    return run, run.to_row(
        rows=record["rows"], read_CPU_s=read_seconds, ratio=ratio, passes=passes, converged=record["converged"]
    )


def measure_cells(directory: Path) -> ResultRows:
    for count in (100_000, MILLION):
        data = ensure_parquet_cells(count, 2000, directory)
        baseline_seconds = run_in_new_process(_time_raw_read, data, True)[0]
        run = _run_on_new_workers(2, data, preset="expression", method=FAST_METHOD)
        yield run.to_row(
            cells=count, read_and_syrk=baseline_seconds, ratio=_get_statistics_seconds(run) / baseline_seconds
        )


def measure_wide(directory: Path) -> ResultRows:
    gene_count, regulator_count = 20_000, 1600
    data = ensure_h5ad_cells(50_000, gene_count, regulator_count, directory)
    run = _run_on_new_workers(2, data, preset="expression", regulators=make_gene_names(regulator_count))
    parents = make_true_regulators(gene_count, regulator_count)
    truth = {(f"gene{parent}", f"gene{regulator_count + child}") for (_, child), parent in np.ndenumerate(parents)}
    top = run.result.edges.head(len(truth))
    precision = np.mean([pair in truth for pair in zip(top["source"], top["target"], strict=True)])
    yield run.to_row(converged=run.result.converged, top_precision=precision)


def measure_continuous(directory: Path) -> ResultRows:
    for row_count in (MILLION, 10 * MILLION):
        yield _run_on_new_workers(
            2, ensure_simulated_rows("g100", row_count, directory), method={"name": "search"}
        ).to_row(rows=row_count)


def measure_two_workers(directory: Path) -> ResultRows:
    jobs = [
        ("statistics", ensure_simulated_rows("alarm", 100 * MILLION, directory), {"name": "search"}),
        ("statistics", ensure_simulated_rows("g100", 10 * MILLION, directory), {"name": "search"}),
    ]
    for steps in (1024, 4096):
        jobs.append(
            (
                "sampling",
                ensure_simulated_rows("g500", 200, directory),
                {"name": "mcmc", "max_steps": steps} | TIGHT_TOLERANCE,
            )
        )
    for steps in (64, 256):
        jobs.append(
            (
                "bags",
                ensure_simulated_rows("g1000", 200, directory),
                {"name": "bagged", "max_steps": steps} | TIGHT_TOLERANCE,
            )
        )
    for stage, data, method in jobs:
        one, two = (_run_on_new_workers(count, data, method=method).result.run["seconds"][stage] for count in (1, 2))
        yield {
            "data": data.name,
            "stage": stage,
            "steps": method.get("max_steps"),
            "one worker": one,
            "two": two,
            "ratio": one / two,
        }


def measure_tasks(directory: Path) -> ResultRows:
    """Count tasks and the bytes sent between processes. With 32 workers on few cores, times are not meaningful."""
    jobs = [
        (ensure_simulated_rows("alarm", 100 * MILLION, directory), {}),
        (ensure_simulated_rows("g100", 10 * MILLION, directory), {}),
        (ensure_simulated_rows("g1000", 200, directory), {"name": "bagged", "max_steps": 64}),
    ]
    for count in (2, 32):
        with start_workers(count) as client:
            for data, method in jobs:
                initial_bytes, initial_cpu_seconds = _get_loopback_bytes(), time.process_time()
                with get_task_stream(client) as stream:
                    run = measure_run(client, data, method=method)
                yield run.to_row(
                    workers=count,
                    data=data.name,
                    tasks=len(stream.data),
                    sent_MB=(_get_loopback_bytes() - initial_bytes) / MILLION,
                    scheduler_seconds=time.process_time() - initial_cpu_seconds,
                )
                print(_summarize_tasks(stream.data).to_string(float_format="{:.2f}".format))


def _get_loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def _summarize_tasks(records: list[dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(
        {"kind": key_split(record["key"]), "worker": record["worker"], "seconds": span["stop"] - span["start"]}
        for record in records
        for span in record["startstops"]
        if span["action"] == "compute"
    )
    kinds = table.groupby("kind").agg(
        tasks=("seconds", "size"), workers=("worker", "nunique"), each=("seconds", "median"), all=("seconds", "sum")
    )
    return kinds.nlargest(6, "all")


def _run_on_new_workers(count: int, data: Path, **settings: Any) -> RunMeasurement:
    with start_workers(count) as client:
        return measure_run(client, data, **settings)


def _get_statistics_seconds(run: RunMeasurement) -> float:
    return sum(run.result.run["seconds"][stage] for stage in ("preparation", "statistics"))


def _time_raw_read(data: Path, computes_gram: bool) -> tuple[float, float]:
    """Return the wall and CPU seconds of two threads that decode `data` and, if `computes_gram`, multiply it."""

    def read_row_group(part: tuple[Path, int]) -> None:
        table = pq.ParquetFile(part[0], metadata=footers[part[0]]).read_row_group(part[1], use_threads=False)
        if computes_gram:
            values = np.array([column.to_numpy() for column in table.columns], np.float64)
            np.matmul(values, values.T)

    start_time, initial_cpu_seconds = time.perf_counter(), time.process_time()
    footers = {file: pq.read_metadata(file) for file in sorted(data.iterdir())}
    with threadpool_limits(1), ThreadPoolExecutor(2) as threads:
        list(
            threads.map(
                read_row_group, [(file, group) for file in footers for group in range(footers[file].num_row_groups)]
            )
        )
    return time.perf_counter() - start_time, time.process_time() - initial_cpu_seconds


CASES: dict[str, Callable[[Path], ResultRows]] = {
    "alarm": measure_alarm,
    "discrete": measure_discrete,
    "mixed_jobs": measure_mixed_jobs,
    "discrete_jobs": measure_discrete_jobs,
    "cells": measure_cells,
    "wide": measure_wide,
    "continuous": measure_continuous,
    "two_workers": measure_two_workers,
    "tasks": measure_tasks,
}


@click.command()
@click.argument("directory", metavar="FOLDER", type=click.Path(file_okay=False, path_type=Path))
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--rows", type=int, multiple=True, help="Replaces the row counts of the first four cases.")
def main(directory: Path, cases: tuple[str, ...], **_: Any) -> None:
    for case in cases or CASES:
        print(f"\n{case}")
        for row in CASES[case](directory):
            print_table([row])


if __name__ == "__main__":
    main()
