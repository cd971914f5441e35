"""Data and output on a mock S3 server that the tests start."""

import sys
import threading

import fsspec
import pytest
from moto.server import ThreadedMotoServer

import bnscale
from bnscale.io import locks
from bnscale.io.directory import Directory
from tests.processes import AtStep, assert_same_tables, run_cli

SECRET = "not-a-real-secret"


@pytest.fixture(scope="module")
def s3(config_paths):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.delenv("AWS_PROFILE", raising=False)
        filesystem = fsspec.filesystem("s3", use_listings_cache=False)
        filesystem.mkdir("bucket")
        filesystem.put(str(config_paths["mcmc"].parent / "continuous"), "bucket/continuous", recursive=True)
        yield filesystem
    server.stop()
    filesystem.clear_instance_cache()


def test_a_run_reads_resumes_and_writes_on_s3(s3, config_paths, get_baseline, client):
    arguments = ("run", config_paths["mcmc"], "--out", "s3://bucket/out", "--set", "data.path=s3://bucket/continuous")
    with AtStep("sampling", 3, lambda: sys.exit(3)):
        run_cli(*arguments, exit_code=3)
    output = run_cli(*arguments).output
    assert all(f"{name} checkpoint" in output for name in ("statistics", "chains"))
    assert "Results are in s3://bucket/out" in output
    assert_same_tables(bnscale.load("s3://bucket/out"), get_baseline("mcmc"))
    assert SECRET not in output + s3.cat("bucket/out/run.json").decode()
    assert not s3.glob("bucket/out/.*")
    assert [path.split("/")[-1][:8] for path in s3.find("bucket/out/checkpoints")] == ["restarts"]
    assert "already holds this run" in run_cli(*arguments).stderr
    assert "differs in seed" in run_cli(*arguments, "--set", "seed=2", exit_code=2).stderr


def test_a_missing_bucket_is_not_created(s3, config_paths, client):
    error_output = run_cli("run", config_paths["mcmc"], "--out", "s3://absent/out", exit_code=2).stderr
    assert "Cannot write to s3://absent/out" in error_output
    assert not s3.exists("absent")


def test_a_renewed_lease_is_kept_and_an_expired_lease_is_lost(s3, monkeypatch):
    directory = Directory.from_location("s3://bucket/leased")
    monkeypatch.setattr(locks, "LEASE_SECONDS", 4.0)
    with (
        locks.lock_directory(directory),
        pytest.raises(bnscale.InputError, match="Another run"),
        locks.lock_directory(directory),
    ):
        pass

    monkeypatch.setattr(locks, "LEASE_SECONDS", 1e4)  # simulates a run that stops renewing
    with locks.lock_directory(directory) as check_first_lock:
        monkeypatch.setattr(locks, "LEASE_SECONDS", 0.2)
        with locks.lock_directory(directory) as check_second_lock:
            check_second_lock()
            with pytest.raises(bnscale.InputError, match="Another run"):
                check_first_lock()
    assert directory.list_names() == []


def test_only_one_of_two_racing_runs_acquires_the_lease(s3, monkeypatch):
    directory, barrier, outcomes = Directory.from_location("s3://bucket/raced"), threading.Barrier(2), []
    list_leases, thread_state = locks._list_leases, threading.local()

    def list_and_wait(directory):
        leases = list_leases(directory)
        if not vars(thread_state):
            thread_state.once = barrier.wait()
        return leases

    def try_lock():
        try:
            with locks.lock_directory(directory):
                outcomes.append("acquired")
                barrier.wait(60)
        except bnscale.InputError:
            outcomes.append("rejected")
            barrier.wait(60)

    monkeypatch.setattr(locks, "_list_leases", list_and_wait)
    threads = [threading.Thread(target=try_lock) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(outcomes) == ["acquired", "rejected"]


def test_a_url_password_appears_in_no_file_or_message(config_paths, tmp_path, client):
    memory, url = fsspec.filesystem("memory"), f"memory://ada:{SECRET}@lab"
    memory.pipe_file(f"{url}/data.parquet", (config_paths["mcmc"].parent / "continuous/part-0.parquet").read_bytes())
    job = ("run", config_paths["search"], "--set", f"data.path={url}/data.parquet")
    texts = [
        run_cli(*job, "--out", f"{url}/out").output,
        run_cli(*job, "--out", f"{url}/out").output,
        run_cli(*job, "--out", tmp_path, "--set", f"data.path={url}/absent.parquet", exit_code=2).output,
        memory.cat(f"{url}/out/run.json").decode(),
    ]
    assert SECRET not in memory.cat(f"{url}/out/report.html").decode()
    memory.rm(url, recursive=True)
    assert all("ada:***@lab" in text and SECRET not in text for text in texts)


def test_listings_are_not_cached_between_runs(s3, expression, read_dataset):
    for name, row_count, expected in [("0", 20, 20), ("1", 20, 40), ("0", 60, 80)]:
        s3.pipe(f"bucket/growing/{name}.parquet", expression[:row_count].to_parquet())
        assert len(read_dataset("s3://bucket/growing")[0]) == expected
