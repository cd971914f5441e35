"""Submitted jobs, on a cluster that uses TLS throughout."""

import json
import stat

import pytest

import bnscale
from tests.processes import ProcessCluster, assert_same_tables, run_cli, wait_until


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    run_cli("certificates", directory / "tls")
    with ProcessCluster(directory, worker_count=1, tls=directory / "tls") as cluster:
        yield cluster


@pytest.fixture
def run_service_command(cluster):
    return lambda *arguments, exit_code=0: run_cli(
        *arguments, "--address", cluster.address, "--tls", cluster.tls, exit_code=exit_code
    )


def test_jobs_share_one_thread_and_one_can_be_canceled(run_service_command, config_paths, get_baseline, tmp_path):
    def get_status(job):
        return json.loads(run_service_command("status", job, "--json").stdout)

    endless_options = (
        "--out",
        tmp_path / "endless",
        "--set",
        "method.max_steps=100000000",
        "--set",
        "method.tolerance=0.0001",
    )
    endless = run_service_command("submit", config_paths["bagged"], *endless_options).stdout.strip()
    assert (
        f"{endless} is writing to"
        in run_service_command("submit", config_paths["bagged"], *endless_options, exit_code=2).stderr
    )
    short = run_service_command("submit", config_paths["mcmc"], "--out", tmp_path / "short").stdout.strip()

    assert "method mcmc" in run_service_command("status", short, "--wait").stdout
    assert_same_tables(bnscale.load(tmp_path / "short"), get_baseline("mcmc"))
    wait_until(lambda: get_status(endless)["stage"] == "bags")
    assert "running" in run_service_command("status").stdout

    assert "cancelled" in run_service_command("cancel", endless).stdout
    states = {job["id"]: job["state"] for job in json.loads(run_service_command("status", "--json").stdout)}
    assert states == {endless: "cancelled", short: "complete"}
    assert "complete" in run_service_command("cancel", short).stdout
    run_service_command("status", endless, "--wait", exit_code=1)
    with pytest.raises(bnscale.InputError, match="not finished"):
        bnscale.load(tmp_path / "endless")


def test_a_failed_job_reports_its_error(run_service_command, config_paths, tmp_path):
    arguments = ("submit", config_paths["mcmc"], "--out", tmp_path, "--set", "knowledge.roots=[nobody]", "--json")
    job = json.loads(run_service_command(*arguments).stdout)["id"]
    status = json.loads(run_service_command("status", job, "--wait", "--json", exit_code=1).stdout)
    assert status["state"] == "failed"
    assert "nobody" in status["error"]


def test_invalid_requests_are_rejected_immediately(run_service_command, config_paths, tmp_path):
    missing = ("--set", f"data.path={tmp_path / 'missing.parquet'}")
    assert "No data file found" in run_service_command("submit", config_paths["mcmc"], *missing, exit_code=2).stderr
    assert "Unknown job" in run_service_command("cancel", "job-0", exit_code=2).stderr
    assert "--address" in run_cli("submit", config_paths["mcmc"], exit_code=2).stderr


def test_a_client_without_the_cluster_certificate_is_rejected(cluster, config_paths, tmp_path):
    def get_error_output(address, *settings):
        settings = (f"cluster.address={address}", "cluster.wait_seconds=0.5", *settings)
        options = [part for setting in settings for part in ("--set", setting)]
        return run_cli("run", config_paths["mcmc"], "--out", tmp_path / "out", *options, exit_code=2).stderr

    run_cli("certificates", other := tmp_path / "other")
    (other / "ca.crt").write_bytes(
        (cluster.tls / "ca.crt").read_bytes()
    )  # so that the scheduler, not the client, rejects the handshake
    assert "requires a certificate" in get_error_output(cluster.address)
    assert "Cannot connect to a Dask scheduler" in get_error_output(cluster.address.replace("tls", "tcp"))
    assert "Cannot connect to a Dask scheduler" in get_error_output(cluster.address, f"cluster.tls={other}")
    assert "lacks 'ca.crt'" in get_error_output(cluster.address, f"cluster.tls={tmp_path}")
    assert not (tmp_path / "out").exists()


def test_the_key_is_private_and_never_overwritten(cluster):
    assert stat.S_IMODE((cluster.tls / "tls.key").stat().st_mode) == 0o600
    assert "already contains" in run_cli("certificates", cluster.tls, exit_code=2).stderr
