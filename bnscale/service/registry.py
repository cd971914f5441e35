"""The scheduler side of submitted jobs. Functions return an InputError, since Dask logs a raised one's traceback."""

import asyncio
import json
import subprocess
import sys
import time
import uuid
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from bnscale._utils.redaction import SecretRedactor
from bnscale.exceptions import InputError, format_suggestion
from bnscale.io.files import find_files

JobStatus = dict[str, Any]

ACTIVE_STATES = ("queued", "running")
_MAX_RUNNING_JOBS = 8  # each is a process of several hundred MB
_MAX_FINISHED_JOBS = 1000
_MAX_LOG_LINES = 40
_STOP_TIMEOUT_SECONDS = 20


@dataclass
class _SubmittedJob:
    id: str
    output: str
    submitted: str
    state: str = "queued"
    driver_status: JobStatus = field(default_factory=dict)  # the latest value that the driver reported for each key
    log: deque[str] = field(default_factory=lambda: deque(maxlen=_MAX_LOG_LINES))
    start_time: float | None = None
    end_time: float | None = None
    task: asyncio.Task[None] | None = None

    def get_status(self) -> JobStatus:
        seconds = 0.0 if self.start_time is None else (self.end_time or time.monotonic()) - self.start_time
        status = {key: getattr(self, key) for key in ("id", "state", "output", "submitted")}
        reported = {key: self.driver_status.get(key) for key in ("stage", "share_done", "note", "converged", "error")}
        return {**status, "seconds": round(seconds, 1), **reported, "log": list(self.log)}

    def record_output(self, line: str) -> None:
        update = None
        with suppress(ValueError):
            update = json.loads(line)
        if not isinstance(update, dict):  # a library's warning, or a traceback
            update = {"line": line}
        if "line" in update:
            self.log.append(update["line"])
        self.driver_status |= update


@dataclass
class _JobRegistry:
    jobs: dict[str, _SubmittedJob] = field(default_factory=dict)
    semaphore: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_MAX_RUNNING_JOBS))


def _get_registry(scheduler: Any) -> _JobRegistry:
    return scheduler.extensions.setdefault("bnscale", _JobRegistry())


async def start_job(config: dict[str, Any], overwrite: bool, dask_scheduler: Any) -> JobStatus | InputError:
    """Queue a driver process for `config` and `overwrite`. Dask passes `dask_scheduler`, here and below."""
    registry, redactor = _get_registry(dask_scheduler), SecretRedactor(config)
    try:
        await asyncio.to_thread(find_files, config["data"]["path"])
    except Exception as error:  # each filesystem library has different exception types
        return InputError(f"Cannot read data.path on the scheduler's machine: {redactor.redact(str(error))}")
    output = redactor.redact(config["output"])
    for other in registry.jobs.values():
        if other.output == output and other.state in ACTIVE_STATES:
            return InputError(f"{other.id} is writing to {output}. Wait for it, or choose another output directory.")
    for expired in [job for job in registry.jobs.values() if job.state not in ACTIVE_STATES][:-_MAX_FINISHED_JOBS]:
        del registry.jobs[expired.id]
    job = _SubmittedJob(f"job-{uuid.uuid4().hex[:8]}", output, datetime.now(UTC).isoformat(timespec="seconds"))
    registry.jobs[job.id] = job
    job_request = _encode_job_request(config, overwrite, dask_scheduler)
    job.task = asyncio.create_task(_run_job(job, job_request, registry.semaphore))
    return job.get_status()


def get_statuses(job_id: str | None, dask_scheduler: Any) -> list[JobStatus] | InputError:
    """Return the status of `job_id`, or of all jobs if it is None."""
    jobs = _get_registry(dask_scheduler).jobs
    if job_id is not None and job_id not in jobs:
        hint = f"`bnscale status` lists the jobs since the scheduler started.{format_suggestion(job_id, jobs)}"
        return InputError(f"Unknown job {job_id!r}; {hint}")
    return [job.get_status() for job in jobs.values() if job_id in (None, job.id)]


async def cancel_job(job_id: str, dask_scheduler: Any) -> list[JobStatus] | InputError:
    """Stop `job_id`, and return its status once it has released its output directory."""
    job = _get_registry(dask_scheduler).jobs.get(job_id)
    if job and job.task and job.state in ACTIVE_STATES:
        if not job.task.cancelling():
            job.task.cancel()
        await asyncio.wait([job.task])
        job.state = "cancelled"
    return get_statuses(job_id, dask_scheduler)


def _encode_job_request(config: dict[str, Any], overwrite: bool, scheduler: Any) -> bytes:
    """The driver connects with the scheduler's certificate. Secrets reach it through a pipe, never through a file."""
    tls = scheduler.security.get_tls_config_for_role("scheduler")
    certificates = {"ca-file": tls["ca_file"], "client.cert": tls["cert"], "client.key": tls["key"]}
    dask_config = {f"distributed.comm.tls.{key}": value for key, value in certificates.items()}
    overrides = {"cluster.address": scheduler.address, "cluster.tls": None}
    return json.dumps({"config": config, "overrides": overrides, "overwrite": overwrite, "dask": dask_config}).encode()


async def _run_job(job: _SubmittedJob, job_request: bytes, semaphore: asyncio.Semaphore) -> None:
    async with semaphore:
        job.state, job.start_time = "running", time.monotonic()
        try:
            exit_code = await _run_driver(job, job_request)
        except OSError as error:
            job.driver_status["error"], exit_code = f"Cannot run the job's process: {error}", 1
        finally:
            job.end_time = time.monotonic()
    job.state = "failed" if exit_code else "complete"
    if exit_code:
        job.driver_status.setdefault("error", f"The job's process exited with code {exit_code}. Resubmit it to resume.")


async def _run_driver(job: _SubmittedJob, job_request: bytes) -> int:
    command = (sys.executable, "-m", "bnscale.service.driver")
    process: Any = await asyncio.create_subprocess_exec(
        *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, limit=1 << 26
    )
    try:
        process.stdin.write(job_request)
        process.stdin.close()
        async for line in process.stdout:
            job.record_output(line.decode(errors="replace").rstrip())
        return await process.wait()
    finally:
        for stop_process in (process.terminate, process.kill):
            if process.returncode is None:
                with suppress(ProcessLookupError, TimeoutError):
                    stop_process()
                    await asyncio.wait_for(process.communicate(), _STOP_TIMEOUT_SECONDS)
