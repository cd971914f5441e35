"""Detecting cluster failures and reporting them, where a job would otherwise hang or end in a traceback."""

import asyncio
import math
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from distributed import Client, Future, KilledWorker

from bnscale._utils.build_id import get_build_id
from bnscale._utils.progress import log
from bnscale.exceptions import InputError

_RUNNING_TIMEOUT_FACTOR = 10  # times the startup timeout: once a job runs, the address is known to be correct
_RESUME_HINT = "Run the same command to resume."


class ClusterError(ConnectionError):
    """The cluster failed while a job ran. The message names the cause and the fix."""


@dataclass(frozen=True)
class WorkerSource:
    """The origin of a cluster's workers, and how long to wait for one."""

    name: str
    hint: str  # what to do if no worker joins
    timeout_seconds: float
    is_pending: Callable[[], bool] = bool  # whether a worker is known to be starting, which extends the timeout


def wait_for_workers(client: Client, source: WorkerSource) -> Future[int]:
    """Wait until `client` has a worker, or raise InputError after the timeout of `source`.

    An adaptive cluster starts workers only for pending tasks, so this submits one. It keeps its last worker for as long
    as the caller holds the returned future.
    """
    probe = client.submit(int, key=f"request_worker-{uuid.uuid4().hex}")
    if client.nthreads():
        return probe
    log.info("waiting for a worker to join %s", source.name)
    deadline = time.monotonic() + source.timeout_seconds
    while not client.nthreads():
        if time.monotonic() > deadline:
            if not source.is_pending():
                probe.release()
                raise InputError(f"No worker joined {source.name} within {source.timeout_seconds:g} s. {source.hint}")
            deadline = time.monotonic() + source.timeout_seconds
        time.sleep(0.2)
    return probe


def check_build_id(process_name: str, build_id: str, client_build_id: str) -> None:
    """Raise InputError if the `build_id` of `process_name` ("" without bnscale) differs from `client_build_id`."""
    if build_id != client_build_id:
        raise InputError(
            f"{process_name} has {f'bnscale {build_id}' if build_id else 'no bnscale'}, but the client has "
            f"{client_build_id}. Install the same build on the client, scheduler and workers, and restart them."
        )


def check_build_ids(client: Client) -> None:
    """Check the workers of `client`, and its scheduler, which deserializes tasks. Later workers check in each task."""

    def get_remote_build_id() -> str:  # a nested function is pickled by value, so it runs where bnscale is missing
        try:
            from bnscale._utils.build_id import get_build_id
        except ImportError:
            return ""
        return get_build_id()

    check_build_id("The scheduler", client.run_on_scheduler(get_remote_build_id), get_build_id())
    for address, build_id in client.run(get_remote_build_id, on_error="ignore").items():
        check_build_id(f"The worker {address}", build_id, get_build_id())


@contextmanager
def watch_workers(client: Client, source: WorkerSource) -> Iterator[None]:
    """Abort the block with ClusterError if all workers of `client` leave and `source` provides none in time."""
    is_finished, has_timed_out = threading.Event(), threading.Event()
    timeout = _RUNNING_TIMEOUT_FACTOR * source.timeout_seconds

    def check_periodically() -> None:
        deadline = math.inf
        while not is_finished.wait(min(source.timeout_seconds, 5.0)):
            with suppress(Exception, asyncio.CancelledError):  # the job's calls detect a lost scheduler
                if client.nthreads():
                    deadline = math.inf
                elif deadline == math.inf:
                    log.warning("%s has no workers; waiting %g s for one to join", source.name, timeout)
                    deadline = time.monotonic() + timeout
                elif time.monotonic() > deadline and source.is_pending():
                    deadline = time.monotonic() + timeout
                elif time.monotonic() > deadline:
                    has_timed_out.set()
                    client.close()
                    return

    threading.Thread(target=check_periodically, daemon=True).start()
    try:
        yield
    except (Exception, asyncio.CancelledError) as error:
        if not has_timed_out.is_set():
            raise
        raise ClusterError(
            f"No worker rejoined {source.name} in {timeout:g} s. {source.hint} {_RESUME_HINT}"
        ) from error
    finally:
        is_finished.set()


@contextmanager
def translate_cluster_errors(client: Client) -> Iterator[None]:
    """Raise ClusterError for the exceptions in the block that a failure of the cluster of `client` caused."""
    try:
        yield
    except KilledWorker as error:
        raise ClusterError(
            f"{error.allowed_failures + 1} workers died while running {error.task}, probably from running out of "
            f"memory. Give each worker more memory or fewer threads. {_RESUME_HINT}"
        ) from error
    except ClusterError:
        raise
    except (Exception, asyncio.CancelledError) as error:
        if client.status != "running":
            raise ClusterError(f"The connection to the Dask scheduler was lost. {_RESUME_HINT}") from error
        if isinstance(error, CancelledError):
            raise ClusterError(f"The Dask scheduler canceled the job's tasks ({error}). {_RESUME_HINT}") from error
        raise
