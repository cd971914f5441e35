"""The files in deploy/, as far as they can be checked without SLURM, Docker or Kubernetes."""

import os
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from distributed.cli import dask_scheduler, dask_worker
from ruamel.yaml import YAML

from bnscale.cli.jobs import run
from bnscale.config.loader import make_config, parse_assignments, read_config
from bnscale.exceptions import InputError
from bnscale.parallel.slurm import create_slurm_cluster
from tests.processes import precompile_and_disable_jit, run_cli, run_cli_in_subprocess

DEPLOY = Path(__file__).parents[1] / "deploy"


def iter_dask_commands():
    services = YAML(typ="safe").load(DEPLOY / "compose.yaml")["services"]
    job = YAML(typ="safe").load(DEPLOY / "daskjob.yaml")["spec"]
    for role in ("scheduler", "worker"):
        yield shlex.split(services[role]["command"].replace("${BNSCALE_THREADS:-4}", "4"))
        yield job["cluster"]["spec"][role]["spec"]["containers"][0]["command"]


@pytest.mark.parametrize("command", list(iter_dask_commands()), ids=lambda command: command[1])
def test_containers_start_dask_with_tls_and_a_loopback_dashboard(command, tmp_path):
    run_cli("certificates", tmp_path)
    program = {"scheduler": dask_scheduler, "worker": dask_worker}[command[1]].main
    arguments = [word.replace("/tls/", f"{tmp_path}/") for word in command[2:]]
    options = program.make_context(command[1], arguments).params
    assert all(options[name] for name in ("tls_ca_file", "tls_cert", "tls_key"))
    assert (options["protocol"] or options["scheduler"]).startswith("tls")
    assert options["dashboard_address"].startswith("127.0.0.1:")


def test_the_kubernetes_job_connects_to_its_scheduler():
    job = YAML(typ="safe").load(DEPLOY / "daskjob.yaml")
    command = job["spec"]["job"]["spec"]["containers"][0]["args"]
    cluster = make_config(parse_assignments(run.make_context("run", command[2:]).params["assignments"])).cluster
    assert cluster.address == f"tls://{job['metadata']['name']}-scheduler:8786"
    assert cluster.tls == "/tls"


@pytest.mark.parametrize(
    ("exit_codes", "expected_attempts"), [([0], 1), ([2, 0], 1), ([1, 137, 0], 3), ([1, 2, 0], 2), ([1] * 9, 5)]
)
def test_the_kubernetes_job_ends_and_retries_only_transient_failures(tmp_path, exit_codes, expected_attempts):
    pod = YAML(typ="safe").load(DEPLOY / "daskjob.yaml")["spec"]["job"]["spec"]
    (tmp_path / "codes").write_text("\n".join(map(str, exit_codes)))
    job = ["sh", "-c", 'echo >> attempts; exit $(sed -n "$(($(wc -l < attempts)))p" codes)']
    process = subprocess.run([*pod["containers"][0]["command"], *job], cwd=tmp_path)
    assert pod["restartPolicy"] == "Never"
    assert (tmp_path / "attempts").read_text().count("\n") == expected_attempts
    assert process.returncode == exit_codes[expected_attempts - 1]


def test_the_batch_script_is_valid_bash():
    subprocess.run(["bash", "-n", DEPLOY / "bnscale.sbatch"], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="uses the Linux name of the loopback interface")
def test_slurm_workers_get_tls_and_an_explicit_memory_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    settings = read_config(DEPLOY / "slurm.yaml", {"cluster.slurm.interface": "lo"}).cluster
    with create_slurm_cluster(settings, settings.slurm) as cluster:
        script = cluster.job_script()
        words = shlex.split(script.splitlines()[-1])
        options = dask_worker.main.make_context("worker", words[3:]).params
        assert os.stat(options["tls_key"]).st_mode & 0o077 == 0
    assert "#SBATCH --cpus-per-task=16" in script
    assert options["scheduler"].startswith("tls://127.0.0.1:")
    assert (options["nthreads"], options["memory_limit"]) == (16, "59.60GiB")


def test_slurm_without_a_writable_home_names_the_variable_to_set(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    settings = read_config(DEPLOY / "slurm.yaml", {}).cluster
    with pytest.raises(InputError, match=r"cannot write to .*Set XDG_CACHE_HOME"):
        create_slurm_cluster(settings, settings.slurm)


def test_slurm_settings_are_validated(config_paths, tmp_path, monkeypatch):
    def get_error_output(*settings):
        options = [word for setting in settings for word in ("--set", f"cluster.{setting}")]
        return run_cli("run", config_paths["mcmc"], "--out", tmp_path, *options, exit_code=2).stderr

    monkeypatch.setenv("PATH", str(tmp_path))
    assert "no sbatch" in get_error_output("slurm.jobs=2")
    assert "keep only one" in get_error_output("slurm.jobs=2", "address=127.0.0.1:1")
    assert "cluster.slurm.memory" in get_error_output("slurm.memory=64")
    assert "cluster.slurm.walltime" in get_error_output("slurm.walltime=4h")


def test_a_job_needs_only_precompiled_kernels(config_paths, tmp_path):
    setup = partial(precompile_and_disable_jit, "discrete")
    exit_code, output = run_cli_in_subprocess(
        tmp_path / "log", "run", config_paths["search"], "--out", tmp_path / "out", setup=setup
    )
    assert exit_code == 0, output
