"""Every use of Dask's private API. Each has a fallback, so a release that changes the API does not stop a run."""

import asyncio
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

from distributed import Client, Scheduler, Worker


def _import_private(name: str) -> Any:
    """Import `name` from distributed, or return None if it is missing."""
    with suppress(ImportError, AttributeError):
        return resolve_name(f"distributed.{name}")


def skip_address_lookup() -> None:
    """Keep Dask from looking up a public route just to name its in-process queues, and warning if there is none."""
    with suppress(AttributeError):
        manager = _import_private("comm.inproc.global_manager")
        manager._ip = manager._ip or "127.0.0.1"


def disable_message_batching(client: Client, cluster: Any) -> None:
    """Remove the delay of up to 10 ms with which `client` and `cluster` batch messages; it only helps on a network."""
    with suppress(AttributeError, TypeError):
        scheduler, streams = cluster.scheduler, [worker.batched_stream for worker in cluster.workers.values()]
        streams += [client.scheduler_comm, *scheduler.client_comms.values(), *scheduler.stream_comms.values()]
        for stream in streams:
            stream.interval = 0


def is_spill_enabled(worker: Worker) -> bool:
    """Return whether `worker` is known to move data that exceeds its memory to disk."""
    return isinstance(worker.data, _import_private("spill.SpillBuffer") or ())


class HandshakeTimeoutClient(Client):
    """Applies `timeout` to the handshake too. Dask would wait forever on a silent port, such as a dashboard's."""

    def __init__(self, address: str, timeout: float, **options: Any) -> None:
        self._handshake_timeout = 2 * timeout
        try:
            super().__init__(address, timeout=timeout, **options)
        except Exception:
            with suppress(AttributeError):  # left to the garbage collector, closing can block an arbitrary thread
                self.close()
                self._loop_runner.stop()
            raise

    async def _start(self, *arguments: Any, **options: Any) -> Any:
        try:
            return await asyncio.wait_for(super()._start(*arguments, **options), self._handshake_timeout)
        except TimeoutError as error:
            raise TimeoutError("the port is open but does not respond; it may be the dashboard port") from error


def clear_worker_preference(scheduler: Scheduler, key: Any) -> None:
    """If all workers are briefly absent, Dask leaves the task `key` waiting forever for a worker it only preferred."""
    with suppress(AttributeError):
        if (task := scheduler.tasks[key]).loose_restrictions:
            task.worker_restrictions = None
