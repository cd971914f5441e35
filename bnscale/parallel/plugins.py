"""The Dask plugins of one job. They are removed when the job ends or its client disconnects."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from distributed import Client, Scheduler, SchedulerPlugin, Worker, WorkerPlugin

from bnscale.parallel.compat import clear_worker_preference
from bnscale.parallel.tls import patch_ssl_for


@contextmanager
def install_job_plugins(client: Client, job_id: str) -> Iterator[None]:
    """Install the plugins for the tasks of `job_id` on the cluster of `client`, for the duration of the block."""
    plugin = _JobSchedulerPlugin(job_id, client.id)
    try:
        client.register_plugin(plugin)
        if str(client.scheduler and client.scheduler.address).startswith("tls://"):
            client.register_plugin(_SslWorkerPlugin(), name=plugin.name)
        yield
    finally:
        if client.status == "running":
            with suppress(OSError):  # the scheduler was lost, and the job's own error reports that
                client.run_on_scheduler(_remove_plugins, plugin.name)


class _JobSchedulerPlugin(SchedulerPlugin):
    idempotent = True

    def __init__(self, job_id: str, client_id: str) -> None:
        self.name, self._job_id, self._client_id = f"bnscale-{job_id}", job_id, client_id

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler, self._stack = scheduler, ExitStack()
        self._stack.enter_context(patch_ssl_for(scheduler.address))

    def transition(self, key: Any, start: str, finish: str, *arguments: Any, **details: Any) -> None:
        if finish == "no-worker" and self._job_id in str(key):
            clear_worker_preference(self._scheduler, key)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self._client_id:  # a killed client cannot remove the plugins
            scheduler.loop.add_callback(_remove_plugins, self.name, scheduler)

    async def close(self) -> None:
        self._stack.close()


class _SslWorkerPlugin(WorkerPlugin):
    def setup(self, worker: Worker) -> None:
        self._stack = ExitStack()
        self._stack.enter_context(patch_ssl_for(worker.scheduler.address))

    def teardown(self, worker: Worker) -> None:
        self._stack.close()


async def _remove_plugins(name: str, dask_scheduler: Scheduler) -> None:
    if (plugin := dask_scheduler.plugins.get(name)) is None:
        return
    dask_scheduler.remove_plugin(name)
    try:
        if name in dask_scheduler.worker_plugins:
            await dask_scheduler.unregister_worker_plugin(None, name)
    finally:
        await plugin.close()
