"""A simulation of one pass on 500 threads: `python -m benchmarks.many_workers [CASE]...`.

The scheduler, the workers, the tasks and the transfers are real, and on this machine's loopback interface. Reading and
counting a shard is replaced by a sleep of its measured length, and adding two states by adding two numbers.
"""

import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import numpy as np
from distributed import Client, LocalCluster

from benchmarks.common import print_table
from benchmarks.scale_cluster import run_in_new_process
from bnscale._utils.progress import StageTimer
from bnscale.config.cluster import ClusterSettings
from bnscale.parallel.connect import connect_executor
from bnscale.parallel.reduction import choose_calls_per_task, reduce_calls
from bnscale.stats.provider.reduce import compute_chunk, compute_statistic

WORKER_COUNT, THREADS_PER_WORKER = 4, 125
State = tuple[float, np.ndarray]


@dataclass(frozen=True)
class SleepingStatistic:
    seconds: float  # for each shard
    state_bytes: int

    def chunk(self, batches: Iterable[float]) -> State:
        time.sleep(self.seconds)
        return sum(batches), _make_payload(self.state_bytes)

    def combine(self, first: State, second: State) -> State:
        return first[0] + second[0], first[1]

    def finalize(self, state: State) -> float:
        return state[0]

    def estimate_memory(self) -> int:
        return self.state_bytes


# Each has its shard count, and whether a task may take several shards.
CASES = {
    "long": (SleepingStatistic(0.4, 3_000_000), 32_000, True),
    "short": (SleepingStatistic(0.4, 3_000_000), 4000, True),
    "slow": (SleepingStatistic(2.0, 3_000_000), 24_000, True),
    "ungrouped": (SleepingStatistic(0.4, 3_000_000), 4000, False),
}


@cache
def _make_payload(byte_count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=byte_count, dtype=np.uint8)


def _read_value(index: int) -> list[float]:
    """Sums of these values round differently in any other order."""
    return [(-1) ** index * 1.1 ** (index % 101)]


def _run_pass(address: str, case: str) -> tuple[float, float, float]:
    statistic, shard_count, is_grouped = CASES[case]
    choose_size = choose_calls_per_task if is_grouped else lambda *_: 1
    with (
        connect_executor(ClusterSettings(address=address)) as executor,
        patch("bnscale.parallel.executor.choose_calls_per_task", choose_size),
        StageTimer().measure_stage("statistics") as progress,
    ):
        calls, start = [(index,) for index in range(shard_count)], np.array([time.monotonic(), time.process_time()])
        total = compute_statistic(statistic, _read_value, calls, executor, progress).result()
        return total, *([time.monotonic(), time.process_time()] - start)


def measure_case(client: Client, case: str) -> dict[str, Any]:
    from benchmarks import many_workers  # workers cannot import __main__

    (statistic, shard_count, _), initial_cpu_seconds = CASES[case], time.process_time()
    total, seconds, client_seconds = run_in_new_process(many_workers._run_pass, client.scheduler.address, case)
    scheduler_seconds = time.process_time() - initial_cpu_seconds
    chunk = partial(compute_chunk, SleepingStatistic(0.0, 1), _read_value)
    serial_total = reduce_calls(statistic.combine, chunk, [(index,) for index in range(shard_count)])[0]
    return {
        "case": case,
        "shards": shard_count,
        "seconds": seconds,
        "busy threads": shard_count * statistic.seconds / seconds,
        "scheduler CPU s": scheduler_seconds,
        "client CPU s": client_seconds,
        "equals one thread": total == serial_total,
    }


def _import_modules() -> None:
    import benchmarks.many_workers  # noqa: F401


def main() -> None:
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": None}
    with (
        LocalCluster(n_workers=WORKER_COUNT, threads_per_worker=THREADS_PER_WORKER, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.run(_import_modules)
        for case in sys.argv[1:] or CASES:
            print_table([measure_case(client, case)])


if __name__ == "__main__":
    main()
