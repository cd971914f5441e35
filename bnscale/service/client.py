"""The client side of submitted jobs: submitting, querying and canceling."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bnscale.config.cluster import ClusterSettings
from bnscale.config.loader import Config
from bnscale.exceptions import InputError
from bnscale.parallel.connect import connect_client, describe_worker_source
from bnscale.parallel.health import check_build_ids, translate_cluster_errors, wait_for_workers
from bnscale.service import registry

_POLL_INTERVAL_SECONDS = 0.5


def submit_job(config: Config, overwrite: bool) -> registry.JobStatus:
    """Queue the job `config` on its scheduler. With `overwrite`, it may replace another run's output."""
    from bnscale.workflow.validation import validate_settings  # lazy: querying a job must not import Numba

    validate_settings(config)
    with _connect_scheduler(config.cluster, requires_workers=True) as call_scheduler:
        return call_scheduler(registry.start_job, config.model_dump(mode="json"), overwrite)


def get_statuses(settings: ClusterSettings, job_id: str | None, wait: bool = False) -> list[registry.JobStatus]:
    """Query the scheduler in `settings` for `job_id`, or for all jobs. With `wait`, block until they have ended."""
    with _connect_scheduler(settings) as call_scheduler:
        while True:
            statuses = call_scheduler(registry.get_statuses, job_id)
            if not (wait and any(status["state"] in registry.ACTIVE_STATES for status in statuses)):
                return statuses
            time.sleep(_POLL_INTERVAL_SECONDS)


def cancel_job(settings: ClusterSettings, job_id: str) -> registry.JobStatus:
    """Stop `job_id` on the scheduler in `settings`, and return its final status."""
    with _connect_scheduler(settings) as call_scheduler:
        return call_scheduler(registry.cancel_job, job_id)[0]


@contextmanager
def _connect_scheduler(settings: ClusterSettings, requires_workers: bool = False) -> Iterator[Callable[..., Any]]:
    if not settings.address:
        raise InputError("No scheduler address is set. Pass --address, or set cluster.address in the config.")
    with connect_client(settings) as client, translate_cluster_errors(client):

        def call_scheduler(function: Callable[..., Any], *arguments: Any) -> Any:
            if isinstance(response := client.run_on_scheduler(function, *arguments), InputError):
                raise response
            return response

        if requires_workers:
            wait_for_workers(client, describe_worker_source(settings))
            check_build_ids(client)
        yield call_scheduler
