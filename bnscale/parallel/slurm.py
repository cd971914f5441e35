"""A cluster of SLURM worker jobs that exists for the duration of one run."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from distributed import Client
from platformdirs import user_cache_path

from bnscale._utils.progress import log
from bnscale.config.cluster import ClusterSettings, SlurmSettings
from bnscale.exceptions import InputError, format_install_hint
from bnscale.parallel.health import WorkerSource
from bnscale.parallel.tls import generate_certificates, patch_ssl_for, read_certificates


@contextmanager
def start_slurm_client(settings: ClusterSettings, slurm: SlurmSettings) -> Iterator[tuple[Client, WorkerSource]]:
    """Submit the worker jobs of `slurm`. The scheduler runs in this process and listens on the network, with TLS."""
    if not shutil.which("sbatch"):
        raise InputError("cluster.slurm is set, but this machine has no sbatch. Run on a login node.")
    with create_slurm_cluster(settings, slurm) as cluster, patch_ssl_for(cluster.scheduler_address):
        _validate_job_script(cluster.job_script())
        log.info("requesting %d SLURM jobs of %d cores", slurm.jobs, slurm.cores)
        # Unlike a fixed cluster size, this replaces jobs that are killed or reach their wall time.
        cluster.adapt(minimum=slurm.jobs, maximum=slurm.jobs, interval="5s")
        hint = f"See the SLURM job logs in {_create_shared_directory()}."
        with Client(cluster, set_as_default=False) as client:
            yield (
                client,
                WorkerSource("the SLURM cluster", hint, settings.wait_seconds, partial(_has_active_jobs, cluster)),
            )


def create_slurm_cluster(settings: ClusterSettings, slurm: SlurmSettings) -> Any:
    """Create a scheduler with the certificates of `settings`, and a worker job template from `slurm`."""
    try:
        from dask_jobqueue import SLURMCluster
    except ImportError as error:
        raise InputError(f"cluster.slurm requires dask-jobqueue. {format_install_hint('cluster')}") from error
    security = read_certificates(settings.tls) if settings.tls else generate_certificates()
    directory = _create_shared_directory()
    try:
        return SLURMCluster(
            job_name="bnscale",
            cores=slurm.cores,
            processes=1,
            memory=slurm.memory,
            walltime=slurm.walltime,
            queue=slurm.partition,
            account=slurm.account,
            interface=slurm.interface,
            job_extra_directives=slurm.directives,
            job_script_prologue=slurm.prologue,
            worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
            scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            security=security,
            shared_temp_directory=directory,
            log_directory=directory,
        )
    except RuntimeError as error:
        raise InputError(f"Cannot start a scheduler for cluster.slurm: {error}") from error


def _create_shared_directory() -> str:
    """Create the directory for the workers' logs and key under the home directory, which compute nodes mount."""
    directory = user_cache_path("bnscale") / "slurm"
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(
            f"cluster.slurm cannot write to {directory}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a directory that the compute nodes can access."
        ) from error
    return str(directory)


def _validate_job_script(script: str) -> None:
    """Jobs are submitted in the background, where a rejection would not be reported."""
    check = subprocess.run(["sbatch", "--test-only"], input=script, capture_output=True, text=True)
    if check.returncode:
        raise InputError(f"SLURM rejected the worker job: {' '.join(check.stderr.split())}. Check cluster.slurm.")


def _has_active_jobs(cluster: Any) -> bool:
    job_ids = ",".join(str(job.job_id) for job in list(cluster.workers.values()) if job.job_id)
    command = ["squeue", "--noheader", "--states=PENDING,CONFIGURING,RUNNING", f"--jobs={job_ids}"]
    return bool(job_ids and subprocess.run(command, capture_output=True, text=True).stdout.strip())
