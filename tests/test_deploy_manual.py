"""The commands of deploy/README.md. SLURM stubs run the jobs on loopback; the other stubs only record calls."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import bnscale
from bnscale.cli.main import main
from tests.processes import TIMEOUT_SECONDS, assert_same_tables
from tests.support import make_gaussian_frame

DEPLOY = Path(__file__).parents[1] / "deploy"
RECORD_CALL = 'echo "${0##*/} $*"'
PROGRAM_STUBS = {
    "sbatch": r"""
        [ "$1" != --test-only ] || exit 0
        if [ $# = 1 ]; then  # a worker's job
            bash -c "$(cat "$1")" >/dev/null 2>&1 &
            echo "Submitted batch job $!"
            exit
        fi
        while [[ $1 == --* ]]; do
            case $1 in
                --cpus-per-task) export SLURM_CPUS_PER_TASK=$2 ;;
                --mem-per-cpu) export SLURM_MEM_PER_CPU=$((${2%G} * 1024)) ;;
            esac
            shift 2
        done
        SLURM_JOB_ID=$$ exec bash "$@"
    """,
    "srun": 'shift; exec "$@"',
    "scancel": 'kill "$1"',
    "squeue": "echo RUNNING",
    "docker": RECORD_CALL + '; [ -f "$COMPOSE_FILE" ] && [ -n "$BNSCALE_WORK" ]',
    "kubectl": RECORD_CALL,
}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses the Linux name of the loopback interface")


@pytest.fixture
def run_section(tmp_path, monkeypatch):
    """Runs a section's commands next to a copy of deploy/, and returns the words of each line that they print."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DEPLOY, "deploy")
    (programs := tmp_path / "bin").mkdir()
    for name, script in PROGRAM_STUBS.items():
        (programs / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (programs / name).chmod(0o755)
    path = os.pathsep.join([str(programs), os.path.dirname(sys.executable), os.environ["PATH"]])

    def run_commands(section):
        manual = (DEPLOY / "README.md").read_text()
        script = re.search(rf"^## {section}\n.*?^```sh\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)[1]
        environment = os.environ | {"PATH": path, "BNSCALE_INTERFACE": "lo"}
        with subprocess.Popen(
            ["bash", "-euc", script], env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True
        ) as shell:
            try:
                output, _ = shell.communicate(timeout=TIMEOUT_SECONDS)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)  # any worker that the commands left running
        assert shell.returncode == 0
        return [line.split() for line in output.splitlines()]

    return run_commands


def test_both_slurm_deployments_match_a_local_run(run_section, client):
    make_gaussian_frame(6, 120).to_parquet("expression.parquet")
    Path("job.yaml").write_text("data: {path: expression.parquet}\npreset: expression\noutput: allocated\n")
    yaml = YAML(typ="safe")
    config = yaml.load(DEPLOY / "slurm.yaml")
    config["cluster"]["slurm"] |= {"jobs": 1, "cores": 1, "interface": "lo"}
    yaml.dump(config, Path("slurm.yaml"))
    expected = bnscale.learn("expression.parquet", preset="expression", out="laptop")

    run_section("SLURM")
    for directory in (config["output"], "allocated"):
        result = bnscale.load(directory)
        assert result.run["config"]["cluster"] != expected.run["config"]["cluster"]
        assert_same_tables(result, bnscale.load("laptop"))


def test_the_compose_commands_name_existing_services_and_commands(run_section):
    services = YAML(typ="safe").load(DEPLOY / "compose.yaml")["services"]
    runs = [words[4:] for words in run_section("Docker Compose") if words[:4] == ["docker", "compose", "run", "--rm"]]
    assert runs
    for service, name, *arguments in runs:
        assert services[service]["entrypoint"] == ["bnscale"]
        main.get_command(None, name).make_context(name, arguments)


def test_the_kubernetes_commands_create_the_secret_that_the_job_mounts(run_section):
    create, apply = (words for words in run_section("Kubernetes") if words[:1] == ["kubectl"])
    *_, secret, _, directory = create
    job = Path(apply[-1]).read_text()
    assert f"secretName: {secret}," in job
    assert set(re.findall(r"/tls/([\w.]+)", job)) == set(os.listdir(directory))


def test_the_documented_environment_variables_match_those_read():
    def find_variables(*names):
        return {found for name in names for found in re.findall(r"BNSCALE_\w+", (DEPLOY / name).read_text())}

    client_variables = {"BNSCALE_ADDRESS", "BNSCALE_TLS"}
    assert find_variables("README.md") == find_variables("compose.yaml", "bnscale.sbatch") - client_variables
