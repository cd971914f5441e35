"""Resource limits and failed allocations end in a message."""

import resource
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

from tests.processes import limit_memory, run_cli, run_cli_in_subprocess


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce these limits")
@pytest.mark.parametrize(("kind", "command"), [(resource.RLIMIT_AS, "ulimit -v"), (resource.RLIMIT_DATA, "ulimit -d")])
def test_a_job_that_exceeds_a_resource_limit_is_refused(tmp_path, kind, command):
    pd.DataFrame(np.random.default_rng(0).normal(size=(20, 15_000))).add_prefix("g").to_parquet(
        data := tmp_path / "x.parquet"
    )
    arguments = "learn", data, "--preset", "expression", "--out", tmp_path / "out", "--set", "cluster.workers=1"
    exit_code, output = run_cli_in_subprocess(tmp_path / "log", *arguments, setup=partial(limit_memory, kind, 3 << 30))
    assert exit_code == 2, output
    assert f"under its `{command}`" in output


def allocate_too_much(*arguments):
    return np.empty(1 << 60, np.uint8)


def test_a_memory_error_in_a_task_gives_a_message(config_paths, tmp_path, monkeypatch, client):
    monkeypatch.setattr("bnscale.workflow.context.build_problem", allocate_too_much)
    output = run_cli("run", config_paths["search"], "--out", tmp_path, exit_code=1).stderr
    assert "Error: Out of memory (Unable to allocate 1.00 EiB" in output
