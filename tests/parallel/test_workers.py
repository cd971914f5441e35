"""Runs on worker processes that join and leave, and on misconfigured clusters."""

import ipaddress
import threading
from contextlib import ExitStack

import fsspec
import pandas as pd
import psutil
import pytest

import bnscale
from bnscale.parallel.connect import start_embedded_client
from bnscale.parallel.executor import Executor
from tests.processes import (
    AtStep,
    ProcessCluster,
    assert_same_tables,
    fake_other_build_id,
    reserve_silent_address,
    run_cli,
)
from tests.support import force_sharded_rows, make_discrete_frame

METHODS = ("mcmc", "bagged", "search")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ProcessCluster(tmp_path_factory.mktemp("cluster"), worker_count=1) as cluster:
        yield cluster


def run_on_cluster(cluster, config, directory):
    bnscale.run(config, out=directory, cluster={"address": cluster.address})
    return bnscale.load(directory)


def test_tables_do_not_depend_on_the_worker_count_or_hash_seeds(cluster, config_paths, get_baseline, tmp_path):
    for method in METHODS:
        assert_same_tables(
            run_on_cluster(cluster, config_paths[method], tmp_path / f"one-{method}"), get_baseline(method)
        )
    second = cluster.add_worker()
    for method in METHODS:
        assert_same_tables(
            run_on_cluster(cluster, config_paths[method], tmp_path / f"two-{method}"), get_baseline(method)
        )
    cluster.remove_worker(second)


@pytest.mark.parametrize(
    ("method", "failures"),
    [
        ("mcmc", {"statistics": (1, "kill"), "search": (1, "kill"), "sampling": (3, "kill")}),
        ("bagged", {"statistics": (1, "terminate"), "bags": (11, "kill")}),
    ],
)
def test_a_run_survives_workers_that_die_leave_and_join(
    cluster, config_paths, get_baseline, tmp_path, method, failures
):
    def replace_worker(stop_method):
        cluster.remove_worker(cluster.find_busiest_worker(), stop_method)
        cluster.add_worker()

    with ExitStack() as stack:
        for stage, (count, stop_method) in failures.items():
            stack.enter_context(AtStep(stage, count, lambda stop_method=stop_method: replace_worker(stop_method)))
        result = run_on_cluster(cluster, config_paths[method], tmp_path)
    assert_same_tables(result, get_baseline(method))


def test_in_memory_rows_survive_a_worker_killed_while_counting(cluster, config_paths, client, monkeypatch):
    monkeypatch.setattr("bnscale.io.dataset.CELLS_PER_SHARD", 500)
    frame, settings = pd.read_parquet(config_paths["search"].parent / "discrete"), {"method": {"name": "search"}}

    def replace_worker():
        cluster.remove_worker(cluster.find_busiest_worker())
        cluster.add_worker()

    with AtStep("statistics", 5, replace_worker):
        result = bnscale.learn(frame, cluster={"address": cluster.address}, **settings)
    assert_same_tables(result, bnscale.learn(frame, **settings))


def test_sharded_rows_survive_a_killed_worker(cluster, client, monkeypatch, tmp_path):
    force_sharded_rows(monkeypatch)
    make_discrete_frame(8, 20_000).to_parquet(data := tmp_path / "rows.parquet", row_group_size=1000)
    expected = bnscale.learn(data, method={"name": "search"})

    def replace_worker():
        cluster.remove_worker(cluster.find_busiest_worker())
        cluster.add_worker()

    # The first pass reports 16 shard groups, so step 24 is in the second pass, with the rows packed on the worker.
    with AtStep("statistics", 24, replace_worker):
        result = bnscale.learn(data, method={"name": "search"}, cluster={"address": cluster.address})
    assert_same_tables(result, expected)


def test_data_that_workers_cannot_access_is_reported(cluster, config_paths, tmp_path):
    memory_filesystem = fsspec.filesystem("memory")
    memory_filesystem.pipe_file(
        "/unseen.parquet", (config_paths["mcmc"].parent / "continuous/part-0.parquet").read_bytes()
    )
    with pytest.raises(bnscale.InputError, match="every worker can see it"):
        bnscale.learn("memory://unseen.parquet", out=tmp_path, cluster={"address": cluster.address})
    memory_filesystem.rm("/unseen.parquet")
    assert not (tmp_path / "run.json").exists()


def test_a_failing_task_writes_no_password_to_the_worker_log(cluster):
    with cluster.connect() as client, pytest.raises(OSError, match=r"ada:\*\*\*@"):
        Executor(client).call(open, "no-such-protocol://ada:not-a-real-secret@lab")
    logs = "".join(path.read_text() for path in cluster.directory.glob("*.log"))
    assert "ada:***@" in logs
    assert "not-a-real-secret" not in logs


def test_a_worker_with_another_build_id_is_rejected(config_paths, tmp_path):
    with ProcessCluster(tmp_path) as cluster, cluster.connect() as client:
        cluster.add_worker(setup=fake_other_build_id)
        arguments = (
            "run",
            config_paths["mcmc"],
            "--out",
            tmp_path / "out",
            "--set",
            f"cluster.address={cluster.address}",
        )
        assert "The worker tcp://127.0.0.1" in run_cli(*arguments, exit_code=2).stderr
        with pytest.raises(bnscale.InputError, match=r"A worker has bnscale 0\.0\.1"):
            Executor(client).call(abs, -1)


def test_a_missing_scheduler_and_missing_workers_have_distinct_errors(config_paths, tmp_path, monkeypatch):
    monkeypatch.setattr("bnscale.parallel.health._RUNNING_TIMEOUT_FACTOR", 1)

    def get_error_output(address, exit_code=2):
        settings = ("--set", f"cluster.address={address}", "--set", f"cluster.wait_seconds={seconds}")
        return run_cli("run", config_paths["mcmc"], "--out", tmp_path / "out", *settings, exit_code=exit_code).stderr

    seconds, threads = 0.2, set(threading.enumerate())
    for is_listening in (False, True):
        with reserve_silent_address(is_listening) as address:
            assert "Cannot connect to a Dask scheduler" in get_error_output(address)
    assert "IO loop" not in {thread.name for thread in set(threading.enumerate()) - threads}
    seconds = 1
    with ProcessCluster(tmp_path) as cluster:
        with cluster.connect() as client:
            dashboard = client.scheduler_info()["services"]["dashboard"]
        assert "Cannot connect to a Dask scheduler" in get_error_output(f"127.0.0.1:{dashboard}")
        assert "No worker joined" in get_error_output(cluster.address)
        worker = cluster.add_worker()
        with AtStep("statistics", 0, lambda: cluster.remove_worker(worker)):
            assert f"No worker rejoined the scheduler at {cluster.address} in 1 s" in get_error_output(
                cluster.address, exit_code=1
            )


def test_the_embedded_cluster_listens_on_loopback_only():
    with start_embedded_client(2) as client:
        assert client.submit(abs, -1).result() == 1
        assert client.scheduler.address.startswith("inproc://127.0.0.1/")
        sockets = psutil.Process().net_connections("inet")
        bound_addresses = [socket.laddr.ip for socket in sockets if not socket.raddr]
    assert bound_addresses
    assert all(ipaddress.ip_address(address).is_loopback for address in bound_addresses)
