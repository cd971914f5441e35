"""Jobs on a cluster that the caller owns: inside its tasks, while it scales, and what remains afterwards."""

import ctypes
import platform
import ssl
import threading
from types import SimpleNamespace

import dask
import numpy as np
import pytest
import threadpoolctl
from distributed import Client, LocalCluster

import bnscale
from bnscale.config.cluster import ClusterSettings
from bnscale.parallel import compat, native_settings
from bnscale.parallel.connect import connect_executor
from bnscale.parallel.executor import Executor
from bnscale.parallel.plugins import install_job_plugins
from bnscale.parallel.tls import write_certificates
from tests.processes import AtStep, ProcessCluster, assert_same_tables, wait_until
from tests.support import make_gaussian_frame

FRAME, SEARCH = make_gaussian_frame(4, 100, 1, 0.5), {"method": {"name": "search"}}
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def nanny_client():
    """A client of one single-threaded worker process, which a nanny starts with Dask's malloc settings."""
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def list_job_plugins(client):
    names = client.run_on_scheduler(lambda dask_scheduler: [*dask_scheduler.plugins, *dask_scheduler.worker_plugins])
    return [name for name in names if "bnscale" in name]


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}


def set_blas_thread_count(thread_count):
    threadpoolctl.threadpool_limits(thread_count)


def is_large_array_memory_mapped():
    """glibc sets bit 1 of the size field that precedes a chunk if the chunk has its own mapping."""
    arrays = [np.empty(16 << 20, np.uint8) for _ in range(8)]  # more than the heap has free
    return bool(ctypes.c_size_t.from_address(arrays[-1].ctypes.data - ctypes.sizeof(ctypes.c_size_t)).value & 2)


def test_blas_is_limited_in_tasks_and_restored_afterwards(nanny_client):
    nanny_client.run(set_blas_thread_count, 2)  # the event loop's thread now controls OpenBLAS
    with nanny_client.as_current(), connect_executor(ClusterSettings()) as executor:
        assert executor.call(get_blas_thread_counts) == {1}
        assert nanny_client.submit(get_blas_thread_counts, pure=False).result() == {2}
    assert list(nanny_client.run(get_blas_thread_counts).values()) == [{2}]
    nanny_client.run(set_blas_thread_count, 1)
    assert list(nanny_client.run(get_blas_thread_counts).values()) == [{1}]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads glibc's chunk header")
def test_malloc_is_tuned_only_during_tasks(nanny_client):
    assert nanny_client.submit(is_large_array_memory_mapped, pure=False).result()
    assert not Executor(nanny_client).call(is_large_array_memory_mapped)
    assert nanny_client.submit(is_large_array_memory_mapped, pure=False).result()


def test_overlapping_users_keep_the_limit_until_the_last_one_ends():
    has_entered, may_exit = threading.Event(), threading.Event()

    def hold_limit():
        with native_settings.apply_native_settings():
            has_entered.set()
            may_exit.wait(60)

    with threadpoolctl.threadpool_limits(2):
        with native_settings.apply_native_settings():
            (thread := threading.Thread(target=hold_limit)).start()
            has_entered.wait(60)
        counts_during_overlap = get_blas_thread_counts()
        may_exit.set()
        thread.join()
        assert (counts_during_overlap, get_blas_thread_counts()) == ({1}, {2})


class FakeMkl:
    """Follows MKL_Set_Num_Threads_Local: it returns the thread's previous limit, and 0 selects the global one."""

    internal_api, thread_state = "mkl", threading.local()

    @property
    def num_threads(self):
        return getattr(self.thread_state, "limit", 0) or 8

    def set_num_threads(self, thread_count):
        previous_limit, self.thread_state.limit = getattr(self.thread_state, "limit", 0), thread_count
        return previous_limit


def test_a_thread_local_limit_holds_in_every_task_thread(client, monkeypatch, request):
    monkeypatch.setattr(native_settings, "ThreadpoolController", lambda: SimpleNamespace(lib_controllers=[FakeMkl()]))
    native_settings._find_libraries.cache_clear()
    request.addfinalizer(native_settings._find_libraries.cache_clear)
    barrier = threading.Barrier(2)
    monkeypatch.setattr(native_settings, "wait_for_both_threads", lambda: barrier.wait(60), raising=False)

    def get_limits():
        native_settings.wait_for_both_threads()
        mkl = native_settings._find_libraries(is_thread_local=True)[0]
        return mkl.num_threads, getattr(mkl.thread_state, "limit", 0)

    with connect_executor(ClusterSettings()) as executor:
        assert executor.gather([executor.submit(get_limits) for _ in range(2)]) == [(1, 1)] * 2
    assert client.gather([client.submit(get_limits, pure=False) for _ in range(2)]) == [(8, 0)] * 2


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_job_leaves_no_plugin_task_or_config(nanny_client, is_interrupted):
    config = dask.config.get("distributed.admin").copy()
    with nanny_client.as_current():
        if is_interrupted:
            with pytest.raises(ZeroDivisionError) as stored_error, AtStep("search", 1, lambda: 1 / 0):
                bnscale.learn(FRAME, **SEARCH)
            assert stored_error.tb  # its frames still refer to the futures, as in a notebook
        else:
            bnscale.learn(FRAME, **SEARCH)
    assert not list_job_plugins(nanny_client)
    assert dask.config.get("distributed.admin") == config
    wait_until(lambda: not nanny_client.cluster.scheduler.tasks)


def test_the_plugins_of_a_disconnected_client_are_removed(nanny_client):
    with Client(nanny_client.scheduler.address, set_as_default=False) as job_client:
        (plugins := install_job_plugins(job_client, "0123")).__enter__()
        assert list_job_plugins(nanny_client) == ["bnscale-0123"]
    wait_until(lambda: not list_job_plugins(nanny_client))
    plugins.__exit__(None, None, None)


def test_only_the_tasks_of_the_job_lose_their_worker_preference():
    with (
        LocalCluster(n_workers=0, processes=False, protocol="tcp://", **LOOPBACK) as cluster,
        Client(cluster) as client,
        install_job_plugins(client, "0123"),
    ):
        absent_worker = cluster.scheduler_address
        options = {"workers": [absent_worker], "allow_other_workers": True}
        futures = [client.submit(abs, -1, key=key, **options) for key in ("abs-0123", "other")]
        wait_until(lambda: len(cluster.scheduler.unrunnable) == 2)
        restrictions = [cluster.scheduler.tasks[future.key].worker_restrictions for future in futures]
    assert restrictions == [None, {absent_worker}]


def test_learn_runs_inside_tasks_that_fill_every_thread(nanny_client, client):
    expected = bnscale.learn(FRAME, **SEARCH)
    for task_client, settings in (
        (client, {}),
        (nanny_client, {"cluster": {"workers": 1}}),
        (nanny_client, {"cluster": {"address": nanny_client.scheduler.address}}),
    ):
        futures = [task_client.submit(bnscale.learn, FRAME, pure=False, **SEARCH, **settings) for _ in range(2)]
        for future in futures:
            assert_same_tables(future.result(timeout=300), expected)
        assert not list_job_plugins(task_client)


@pytest.mark.parametrize(("protocol", "is_by_address"), [("tcp://", True), ("tcp://", False), ("inproc://", False)])
def test_an_adaptive_cluster_scales_up_from_zero_and_back(protocol, is_by_address):
    options = {"processes": False, "protocol": protocol, "threads_per_worker": 1, **LOOPBACK}
    if protocol == "inproc://":
        compat.skip_address_lookup()
        del options["host"]
    with LocalCluster(n_workers=0, **options) as cluster, Client(cluster, set_as_default=not is_by_address):
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=1)
        settings = {"address": cluster.scheduler_address} if is_by_address else {}
        assert bnscale.learn(FRAME, cluster=settings, **SEARCH).run["rows"] == len(FRAME)
        wait_until(lambda: not cluster.scheduler.workers)


def simulate_openssl_3_4():
    ssl.OPENSSL_VERSION_INFO = (3, 4, 0, 0, 0)


def is_ssl_patched():
    return ssl.SSLSocket.send.__code__.co_filename != ssl.__file__


def test_ssl_is_patched_on_a_tls_cluster_only_during_a_job(tmp_path):
    write_certificates(tmp_path / "tls")
    with ProcessCluster(tmp_path, worker_count=1, tls=tmp_path / "tls") as cluster, cluster.connect() as client:

        def get_patch_states():
            return [client.run_on_scheduler(is_ssl_patched), *client.run(is_ssl_patched).values()]

        client.run_on_scheduler(simulate_openssl_3_4)
        client.run(simulate_openssl_3_4)
        with connect_executor(ClusterSettings(address=cluster.address, tls=cluster.tls)):
            assert get_patch_states() == [True, True]
        assert get_patch_states() == [False, False]
        assert not list_job_plugins(client)
