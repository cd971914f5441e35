"""The memory and thread counts of a cluster's workers."""

import resource
from dataclasses import dataclass

import psutil
from distributed import Worker
from distributed.system import MEMORY_LIMIT

from bnscale.parallel.compat import is_spill_enabled
from bnscale.parallel.executor import Executor

# For each resource limit, its shell command and the field of psutil's memory_info that counts towards it.
_RESOURCE_LIMITS = {resource.RLIMIT_AS: ("ulimit -v", "vms"), resource.RLIMIT_DATA: ("ulimit -d", "data")}


@dataclass(frozen=True)
class ClusterCapacity:
    worker_memory: int  # bytes of the largest worker, on which the statistics must fit
    worker_threads: int  # of that worker
    total_threads: int
    total_memory: int
    can_spill: bool  # whether that worker moves data that exceeds its memory to disk
    ulimit: str = ""  # the shell command of the resource limit that determines `worker_memory`, if one does


def get_cluster_capacity(executor: Executor) -> ClusterCapacity | None:
    """Query the workers of `executor`. Return None if no worker responds."""
    if not (capacities := executor.ask_workers(_get_worker_capacity)):
        return None
    memory, thread_count, can_spill, ulimit = max(capacities)
    total_memory, total_threads = map(sum, zip(*(capacity[:2] for capacity in capacities), strict=True))
    return ClusterCapacity(memory, thread_count, total_threads, total_memory, can_spill, ulimit)


def _get_worker_capacity(dask_worker: Worker) -> tuple[int, int, bool, str]:
    # A worker without a memory limit can use what the machine, the container or the batch job allows.
    limits = [(dask_worker.memory_manager.memory_limit or MEMORY_LIMIT, "")]
    usage = psutil.Process().memory_info()
    for kind, (command, field) in _RESOURCE_LIMITS.items():
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            # Libraries, thread stacks and allocators map far more than is resident, and all of it counts.
            limits.append((max(limit - getattr(usage, field, usage.rss), 0) + usage.rss, command))
    memory, ulimit = min(limits)
    # Dask spills only near its own limit.
    return memory, dask_worker.state.nthreads, is_spill_enabled(dask_worker) and not ulimit, ulimit
