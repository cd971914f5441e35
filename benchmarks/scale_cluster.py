"""Runs a job from a separate client process on 2 GB worker processes, and measures all of them. Requires Linux."""

import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distributed import Client, LocalCluster

import bnscale
from bnscale.results.result import Result


@dataclass(frozen=True)
class RunMeasurement:
    result: Result
    seconds: float  # wall time, from the call until the output directory is written
    cpu_seconds: float  # of the client, the scheduler and the workers
    client_megabytes: int
    worker_megabytes: int  # the maximum over the workers

    def to_row(self, **leading_columns: Any) -> dict[str, Any]:
        stages = {name: seconds for name, seconds in self.result.run["seconds"].items() if seconds > 0.5}
        memory = {"client MB": self.client_megabytes, "worker MB": self.worker_megabytes}
        return leading_columns | {"seconds": self.seconds, "CPU s": self.cpu_seconds} | memory | stages


@contextmanager
def start_workers(worker_count: int) -> Iterator[Client]:
    """Start `worker_count` single-threaded worker processes, with bnscale imported."""
    with (
        LocalCluster(
            n_workers=worker_count, threads_per_worker=1, memory_limit="2GB", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.run(_import_pipeline)
        yield client


def measure_run(client: Client, data: Path, **settings: Any) -> RunMeasurement:
    def get_cluster_cpu_seconds() -> float:
        return time.process_time() + sum(client.run(time.process_time).values())

    initial_workers, initial_cpu_seconds = set(client.nthreads()), get_cluster_cpu_seconds()
    result, seconds, cpu_seconds, peak = run_in_new_process(
        _learn_and_measure, str(data), settings | {"cluster": {"address": client.scheduler.address}}
    )
    if set(client.nthreads()) != initial_workers:
        raise SystemExit("A worker exited during the run, so the measurements are invalid.")
    cpu_seconds += get_cluster_cpu_seconds() - initial_cpu_seconds
    return RunMeasurement(result, seconds, cpu_seconds, peak, max(client.run(_get_peak_megabytes).values()))


def run_in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def _learn_and_measure(data: str, settings: dict[str, Any]) -> tuple[Result, float, float, int]:
    _import_pipeline()
    with tempfile.TemporaryDirectory() as directory:
        start_time, initial_cpu_seconds = time.perf_counter(), time.process_time()
        result = bnscale.learn(data, output=directory, **settings)
        seconds = time.perf_counter() - start_time, time.process_time() - initial_cpu_seconds
        return result, *seconds, _get_peak_megabytes()


def _import_pipeline() -> None:
    import bnscale.workflow.pipeline  # noqa: F401


def _get_peak_megabytes() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 // 10**6
