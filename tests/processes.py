"""Real schedulers, workers and clients on loopback. Each is forked from a process with preloaded imports."""

import json
import logging
import multiprocessing
import multiprocessing.forkserver
import os
import resource
import signal
import socket
import time
from contextlib import contextmanager
from importlib import import_module
from unittest import mock

import pandas as pd
import psutil
from click.testing import CliRunner
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target

from bnscale._utils.progress import progress_log
from bnscale.cli.main import main
from bnscale.config.cluster import ClusterSettings
from bnscale.parallel.connect import connect_client

TIMEOUT_SECONDS = 300  # long enough for a worker to compile on a busy machine

cpu_target.target_context.refresh()
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        __name__,
        "bnscale.workflow.pipeline",
        "bnscale.results.html",
        "distributed.cli.dask_scheduler",
        "distributed.cli.dask_worker",
    ]
)


def start_command(log_path, command, *arguments, setup=None):
    """Run a click command in a new process, whose strings hash differently from this one's."""
    with mock.patch.dict(os.environ, PYTHONHASHSEED="12345"):
        multiprocessing.forkserver.ensure_running()
    process = _context.Process(target=_run_command, args=(log_path, command, list(map(str, arguments)), setup))
    process.start()
    return process


def _run_command(log_path, command, arguments, setup):
    with open(log_path, "w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell makes background jobs ignore it
    if setup:
        setup()
    import_module(command).main.main(arguments)


def run_cli_in_subprocess(log_path, *arguments, setup=None):
    """Run `bnscale` in a new process, and return its exit code and output."""
    process = start_command(log_path, "bnscale.cli.main", *arguments, setup=setup)
    process.join(TIMEOUT_SECONDS)
    process.kill()
    return process.exitcode, log_path.read_text()


def run_cli(*arguments, exit_code=0):
    """Run `bnscale` in this process, and assert that it exits with `exit_code`."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


class AtStep(logging.Handler):
    """Calls `action` once, when a stage reports its progress for the `count`th time since it began."""

    def __init__(self, stage, count, action):
        super().__init__()
        self.stage, self.remaining_count, self.action = stage, count + 1, action

    def emit(self, record):
        self.remaining_count -= record.args[0] == self.stage
        if self.remaining_count == 0:
            self.remaining_count = -1
            self.action()

    def __enter__(self):
        progress_log.setLevel(logging.DEBUG)
        progress_log.propagate = False
        progress_log.addHandler(self)

    def __exit__(self, *error):
        progress_log.removeHandler(self)
        progress_log.setLevel(logging.NOTSET)
        progress_log.propagate = True
        assert error[0] or self.remaining_count < 0, f"the stage {self.stage} did not reach the expected step"


def send_signal_at_step(stage, count, signal_number):
    AtStep(stage, count, lambda: os.kill(os.getpid(), signal_number)).__enter__()


def limit_file_size(max_bytes):
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))


def limit_memory(kind, additional_bytes):
    """Set the resource limit `kind` to `additional_bytes` more than this process has mapped."""
    limit = psutil.Process().memory_info().vms + additional_bytes
    resource.setrlimit(kind, (limit, limit))


def precompile_and_disable_jit(kind):
    """Precompile the kernels for `kind`, then make any further compilation or cache load in this process fail."""
    main.main(["compile", kind], standalone_mode=False)
    FunctionCache.load_overload = None


def fake_other_build_id():
    import bnscale._utils.build_id

    bnscale._utils.build_id.__version__ = "0.0.1"
    bnscale._utils.build_id.get_build_id.cache_clear()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def reserve_silent_address(is_listening):
    """Yield the address of a port that this process binds and never responds on."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if is_listening:
            server.listen()
        yield f"127.0.0.1:{server.getsockname()[1]}"


class ProcessCluster:
    """A scheduler and its workers, started with Dask's command-line interface."""

    def __init__(self, directory, worker_count=0, tls=None):
        self.directory, self.tls, self.workers, self._processes = directory, tls, {}, []
        self._options = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        if tls:
            self._options += ["--tls-ca-file", tls / "ca.crt", "--tls-cert", tls / "tls.crt"]
            self._options += ["--tls-key", tls / "tls.key"]
        self._initial_worker_count = worker_count

    def __enter__(self):
        scheduler_file, host = self.directory / "scheduler.json", f"{'tls' if self.tls else 'tcp'}://127.0.0.1:0"
        self.scheduler = self._start_process(
            "scheduler", "dask_scheduler", "--host", host, "--scheduler-file", scheduler_file
        )
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        self.address = json.loads(scheduler_file.read_text())["address"]
        for _ in range(self._initial_worker_count):
            self.add_worker()
        return self

    def __exit__(self, *error):
        for process in self._processes:
            process.kill()
            process.join()

    def connect(self):
        return connect_client(ClusterSettings(address=self.address, tls=self.tls))

    def add_worker(self, setup=None):
        name = f"worker-{len(self._processes)}"
        options = ["--name", name, "--host", "127.0.0.1", "--no-nanny", "--nthreads", 1]
        options += ["--local-directory", self.directory]
        self.workers[name] = self._start_process(name, "dask_worker", self.address, *options, setup=setup)
        with self.connect() as client:
            wait_until(lambda: name in self._get_worker_names(client).values())
        return name

    def remove_worker(self, name, stop_method="kill"):
        process = self.workers.pop(name)
        getattr(process, stop_method)()
        process.join()

    def find_busiest_worker(self):
        """Return the name of the worker that holds the most results."""
        with self.connect() as client:
            keys_by_worker = client.has_what()
            return self._get_worker_names(client)[max(keys_by_worker, key=lambda address: len(keys_by_worker[address]))]

    def _get_worker_names(self, client):
        workers = client.scheduler_info(n_workers=-1)["workers"]
        return {address: worker["name"] for address, worker in workers.items()}

    def _start_process(self, name, command, *arguments, setup=None):
        log_path = self.directory / f"{name}.log"
        self._processes.append(
            start_command(log_path, f"distributed.cli.{command}", *arguments, *self._options, setup=setup)
        )
        return self._processes[-1]


def assert_same_tables(actual, expected):
    assert actual.tables.keys() == expected.tables.keys()
    for name, table in actual.tables.items():
        pd.testing.assert_frame_equal(table, expected.tables[name], check_exact=True, obj=name)
