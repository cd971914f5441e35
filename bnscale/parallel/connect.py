"""Connecting to, or starting, the cluster that a job runs on."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, get_worker, worker_client

from bnscale._utils.progress import log
from bnscale.config.cluster import ClusterSettings
from bnscale.exceptions import InputError
from bnscale.parallel import compat, health
from bnscale.parallel.executor import Executor, is_in_process
from bnscale.parallel.logs import SILENCED_DASK_LOGS
from bnscale.parallel.native_settings import apply_native_settings
from bnscale.parallel.plugins import install_job_plugins
from bnscale.parallel.shared_context import SharedContext
from bnscale.parallel.slurm import start_slurm_client
from bnscale.parallel.tls import patch_ssl_for, read_certificates

_CONNECT_TIMEOUT_SECONDS = 15

_EMBEDDED_DASK_CONFIG = {
    # Dask always opens an HTTP port. It is bound to loopback below and given no routes.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.worker-ttl": None,  # compiling a kernel can hold the GIL and delay heartbeats
    "distributed.worker.use-file-locking": False,  # the temporary directory may not support flock
}
_EMBEDDED_CONFIG_CONTEXT = SharedContext(lambda: dask.config.set(_EMBEDDED_DASK_CONFIG))


@contextmanager
def connect_executor(settings: ClusterSettings) -> Iterator[Executor]:
    """Use `settings.address` if set, else `settings.slurm`, else the caller's client, else an embedded cluster.

    On exit the cluster has none of the job's plugins, tasks or settings.
    """
    with ExitStack() as stack:
        client, source = _get_current_client(), None
        if _is_inside_task():  # give up the worker's thread, which the job's own tasks may need
            task_client = stack.enter_context(worker_client())
            client = client or task_client
        if settings.address:
            client, source = stack.enter_context(connect_client(settings)), describe_worker_source(settings)
        elif settings.slurm:
            stack.enter_context(SILENCED_DASK_LOGS)
            client, source = stack.enter_context(start_slurm_client(settings, settings.slurm))
        elif client is None:
            client = stack.enter_context(start_embedded_client(settings.workers or CPU_COUNT))
        stack.enter_context(health.translate_cluster_errors(client))
        stack.callback(health.wait_for_workers(client, source or _describe_caller_workers(client, settings)).release)
        if source:
            stack.enter_context(health.watch_workers(client, source))
        if not is_in_process(client):
            health.check_build_ids(client)
        executor = Executor(client)
        stack.enter_context(install_job_plugins(client, executor.job_id))
        stack.callback(executor.release_futures)
        stack.enter_context(apply_native_settings())
        yield executor


@contextmanager
def start_embedded_client(thread_count: int, worker_count: int = 1) -> Iterator[Client]:
    """Start a cluster inside this process, with `worker_count` workers of `thread_count` threads each.

    Kernels release the GIL, so threads use every core while sharing one copy of the statistics and the compiled
    code. The scheduler and workers communicate through queues, so no other user of the machine can send them tasks.
    """
    compat.skip_address_lookup()
    with (
        _EMBEDDED_CONFIG_CONTEXT,
        SILENCED_DASK_LOGS,
        LocalCluster(
            n_workers=worker_count,
            threads_per_worker=thread_count,
            processes=False,
            memory_limit=None,
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        compat.disable_message_batching(client, cluster)
        log.debug("started an embedded cluster with %d threads per worker", thread_count)
        yield client


def describe_worker_source(settings: ClusterSettings) -> health.WorkerSource:
    """Describe the externally managed workers of the scheduler that `settings` selects."""
    name = f"the scheduler at {settings.address}" if settings.address else "the Dask client's scheduler"
    hint = "Start one with `dask worker`, or increase cluster.wait_seconds."
    return health.WorkerSource(name, hint, settings.wait_seconds)


def _describe_caller_workers(client: Client, settings: ClusterSettings) -> health.WorkerSource:
    """A cluster object may start workers on demand, through a queue of any length, so it has no timeout."""
    source = describe_worker_source(settings)
    return source if client.cluster is None else replace(source, timeout_seconds=math.inf)


def _is_inside_task() -> bool:
    with suppress(ValueError):
        return get_worker() is not None
    return False


def _get_current_client() -> Client | None:
    with suppress(ValueError):
        return Client.current()
    return None


@contextmanager
def connect_client(settings: ClusterSettings) -> Iterator[Client]:
    """Connect to the scheduler at `settings.address`."""
    address, security = str(settings.address), settings.tls and read_certificates(settings.tls)
    if security and "://" not in address:
        address = f"tls://{address}"
    # A wrong address fails quickly, unless an increased wait_seconds indicates a scheduler that is still starting.
    is_extended = settings.wait_seconds > ClusterSettings().wait_seconds
    timeout = settings.wait_seconds if is_extended else min(settings.wait_seconds, _CONNECT_TIMEOUT_SECONDS)
    with SILENCED_DASK_LOGS, patch_ssl_for(address):  # Dask logs tracebacks for the failures that are reported here
        try:
            client = compat.HandshakeTimeoutClient(address, timeout, security=security, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(_format_connection_error(address, bool(security), error)) from error
        with client:
            yield client


def _format_connection_error(address: str, has_certificates: bool, error: Exception) -> str:
    if has_certificates and not address.startswith("tls://"):
        return f"cluster.tls is set, so cluster.address must begin with tls://, but it is {address!r}."
    if isinstance(error, TypeError) and address.startswith("tls://"):
        return f"The scheduler at {address} requires a certificate. Set cluster.tls to its certificate directory."
    return (
        f"Cannot connect to a Dask scheduler at cluster.address {address!r} ({error}). Check that it is running and, "
        "if it uses TLS, that cluster.tls contains its certificates; or remove cluster.address to run locally."
    )
