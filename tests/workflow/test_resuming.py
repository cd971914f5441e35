"""Interrupted runs, and resuming them with the same command."""

import json
import shutil
import signal
import zipfile
from functools import partial

import pandas as pd
import pytest

import bnscale
from bnscale.io.directory import Directory
from bnscale.stats.sufficient import HalfSample
from tests.processes import (
    AtStep,
    ProcessCluster,
    assert_same_tables,
    limit_file_size,
    run_cli,
    run_cli_in_subprocess,
    send_signal_at_step,
)

pytestmark = pytest.mark.usefixtures("client")


class SimulatedCrash(Exception):
    pass


def raise_crash():
    raise SimulatedCrash


def run_until_crash(config, directory, stage, count, **settings):
    with pytest.raises(SimulatedCrash), AtStep(stage, count, raise_crash):
        bnscale.run(config, out=directory, **settings)


def assert_unfinished(directory):
    assert json.loads((directory / "run.json").read_text())["status"] == "running"
    with pytest.raises(bnscale.InputError, match="not finished"):
        bnscale.load(directory)


def list_checkpoints(directory):
    return {path.name.split("-")[0]: path for path in directory.glob("checkpoints/*.zip")}


@pytest.fixture
def disable_counting(monkeypatch):
    return lambda: monkeypatch.setattr("bnscale.workflow.statistics.collect_statistics", None)


@pytest.mark.parametrize(
    ("method", "stage", "count", "signal_number", "expected_code", "checkpoint_name"),
    [
        ("mcmc", "sampling", 4, signal.SIGKILL, -signal.SIGKILL, "chains"),
        ("bagged", "bags", 11, signal.SIGTERM, 128 + signal.SIGTERM, "bags"),
        ("search", "search", 3, signal.SIGINT, 1, "search"),
    ],
)
def test_a_run_resumes_after_a_signal(
    config_paths,
    get_baseline,
    tmp_path,
    disable_counting,
    method,
    stage,
    count,
    signal_number,
    expected_code,
    checkpoint_name,
):
    command, expected = ("run", config_paths[method], "--out", directory := tmp_path / "out"), get_baseline(method)
    exit_code, output = run_cli_in_subprocess(
        tmp_path / "log", *command, setup=partial(send_signal_at_step, stage, count, signal_number)
    )
    assert exit_code == expected_code, output
    assert "Traceback" not in output
    assert_unfinished(directory)
    assert (directory / "checkpoints").stat().st_mode & 0o077 == 0
    for path in list_checkpoints(directory).values():
        assert all(name.endswith((".json", ".npy")) for name in zipfile.ZipFile(path).namelist())

    disable_counting()
    log = run_cli(*command).stderr
    assert f"resuming from the {checkpoint_name} checkpoint" in log
    assert "warning" not in log
    assert_same_tables(bnscale.load(directory), expected)
    assert list_checkpoints(directory).keys() <= {"restarts"}


@pytest.mark.parametrize(
    ("method", "stage", "counts"),
    [("mcmc", "sampling", (1, 3, 2)), ("bagged", "bags", (1, 7, 3, 7)), ("search", "search", (1, 2, 2))],
)
def test_a_repeatedly_interrupted_run_makes_progress(config_paths, get_baseline, tmp_path, method, stage, counts):
    for count in counts:
        run_until_crash(config_paths[method], tmp_path, stage, count)
    run_until_crash(config_paths[method], tmp_path, "summary", 0)
    assert stage not in bnscale.run(config_paths[method], out=tmp_path).run["seconds"]
    assert_same_tables(bnscale.load(tmp_path), get_baseline(method))


def test_finished_bags_are_not_drawn_again(config_paths, tmp_path, monkeypatch):
    run_until_crash(config_paths["bagged"], tmp_path, "bags", 11)
    drawn = []
    monkeypatch.setattr(
        "bnscale.learners.half_samples.HalfSample", lambda *labels: drawn.append(labels[-1]) or HalfSample(*labels)
    )
    bnscale.run(config_paths["bagged"], out=tmp_path)
    assert drawn == list(range(22, 36))


def test_a_run_resumes_after_its_scheduler_is_killed(config_paths, get_baseline, tmp_path):
    command = ("run", config_paths["mcmc"], "--out", directory := tmp_path / "out")
    with ProcessCluster(tmp_path, worker_count=1) as cluster, AtStep("sampling", 3, cluster.scheduler.kill):
        settings = ("--set", f"cluster.address={cluster.address}", "--set", "cluster.wait_seconds=2")
        assert "scheduler was lost" in run_cli(*command, *settings, exit_code=1).stderr
    assert_unfinished(directory)
    log = run_cli(*command).stderr
    assert all(f"{name} checkpoint" in log for name in ("statistics", "restarts", "chains"))
    assert_same_tables(bnscale.load(directory), get_baseline("mcmc"))


def test_a_full_disk_preserves_the_checkpoints_and_the_previous_result(config_paths, get_baseline, tmp_path):
    expected, directory = get_baseline("mcmc"), tmp_path / "out"
    shutil.copytree(get_baseline("bagged").folder, directory)
    command = ("run", config_paths["mcmc"], "--out", directory, "--overwrite")
    exit_code, output = run_cli_in_subprocess(tmp_path / "log", *command, setup=partial(limit_file_size, 60_000))
    assert exit_code == 1, output
    assert "cannot write the chains checkpoint" in output
    assert "Cannot write the results" in output
    assert "Traceback" not in output
    assert not list(directory.rglob("*.part"))
    assert_same_tables(bnscale.load(directory), get_baseline("bagged"))

    assert "resuming" in run_cli(*command).stderr
    assert_same_tables(bnscale.load(directory), expected)
    assert "resuming" not in run_cli(*command).stderr


def test_a_partially_written_result_is_not_marked_complete(config_paths, get_baseline, tmp_path, monkeypatch):
    shutil.copytree(get_baseline("bagged").folder, tmp_path, dirs_exist_ok=True)
    filesystem_type = type(Directory.from_location(tmp_path).filesystem)
    move = filesystem_type.mv
    with monkeypatch.context() as patch:
        patch.setattr(
            filesystem_type,
            "mv",
            lambda filesystem, old, new: raise_crash() if "nodes" in new else move(filesystem, old, new),
        )
        with pytest.raises(SimulatedCrash):
            bnscale.run(config_paths["search"], out=tmp_path, overwrite=True)
    assert_unfinished(tmp_path)
    bnscale.run(config_paths["search"], out=tmp_path)
    assert_same_tables(bnscale.load(tmp_path), get_baseline("search"))
    assert not (tmp_path / "edges.parquet").exists()


def test_corrupt_checkpoints_are_recomputed(config_paths, get_baseline, tmp_path):
    run_until_crash(config_paths["mcmc"], tmp_path, "sampling", 3)
    for path in list_checkpoints(tmp_path).values():
        path.write_bytes(path.read_bytes()[:-30])
    assert run_cli("run", config_paths["mcmc"], "--out", tmp_path).stderr.count("cannot read the checkpoint") == 3
    assert_same_tables(bnscale.load(tmp_path), get_baseline("mcmc"))


def test_checkpoints_are_not_reused_for_other_data_settings_or_code(config_paths, tmp_path, monkeypatch):
    directory, data = tmp_path / "out", tmp_path / "data.parquet"
    frame = pd.read_parquet(config_paths["mcmc"].parent / "continuous")
    frame.to_parquet(data)
    command = ("run", config_paths["mcmc"], "--out", directory, "--set", f"data.path={data}")
    run_until_crash(config_paths["mcmc"], directory, "sampling", 3, data={"path": data})
    (directory / "checkpoints" / "user.zip").touch()

    assert "differs in seed" in run_cli(*command, "--set", "seed=2", exit_code=2).stderr
    with monkeypatch.context() as patch:
        patch.setattr("bnscale.io.checkpoints.store.get_build_id", lambda: "9.9")
        with pytest.raises(SimulatedCrash), AtStep("preparation", 0, raise_crash):
            run_cli(*command)
    frame.assign(x3=frame["x3"][::-1].to_numpy()).to_parquet(data)
    assert "differs in the data" in run_cli(*command, exit_code=2).stderr
    assert "resuming" not in run_cli(*command, "--overwrite").stderr
    assert sorted(path.name[:4] for path in (directory / "checkpoints").iterdir()) == ["rest", "user"]


@pytest.mark.parametrize("method", ["mcmc", "bagged"])
def test_a_tighter_tolerance_reads_the_input_again_and_matches_a_new_run(config_paths, get_baseline, tmp_path, method):
    expected = get_baseline(method)
    loose = bnscale.run(config_paths[method], out=tmp_path, method={"tolerance": 0.5})
    assert loose.run["diagnostics"]["steps"] < expected.run["diagnostics"]["steps"]
    assert "statistics" not in list_checkpoints(tmp_path)
    bnscale.run(config_paths[method], out=tmp_path)
    assert_same_tables(bnscale.load(tmp_path), expected)


def test_a_run_that_reached_max_seconds_resumes(config_paths, get_baseline, tmp_path, monkeypatch):
    def expire_deadline():
        patch.setattr("bnscale._utils.progress.StageTimer.seconds_left", 0.0)

    with monkeypatch.context() as patch, AtStep("sampling", 3, expire_deadline):
        assert not bnscale.run(config_paths["mcmc"], out=tmp_path, method={"max_seconds": 1e4}).converged
    assert "chains checkpoint" in run_cli("run", config_paths["mcmc"], "--out", tmp_path).stderr
    assert_same_tables(bnscale.load(tmp_path), get_baseline("mcmc"))


def test_two_runs_cannot_write_to_one_directory(config_paths, get_baseline, tmp_path):
    command, second_run = ("run", config_paths["search"], "--out", tmp_path / "out"), []
    with AtStep(
        "search", 1, lambda: second_run.extend(run_cli_in_subprocess(tmp_path / "log", *command, "--overwrite"))
    ):
        run_cli(*command)
    assert second_run[0] == 2
    assert "Another run is writing" in second_run[1]
    assert_same_tables(bnscale.load(tmp_path / "out"), get_baseline("search"))


def test_a_late_input_error_keeps_the_checkpoints(config_paths, tmp_path):
    def raise_input_error():
        raise bnscale.InputError("invalid input")

    with AtStep("summary", 0, raise_input_error):
        run_cli("run", config_paths["search"], "--out", tmp_path, exit_code=2)
    assert_unfinished(tmp_path)
    assert "method" in list_checkpoints(tmp_path)


@pytest.mark.parametrize("key", ["data.samples", "knowledge.edge_priors", "method.order"])
def test_input_files_are_identified_by_contents_not_path(config_paths, tmp_path, key):
    names = [f"x{index}\n" for index in range(10)]
    first, changed = {
        "data.samples": ("batch\n" + "a\nb\n" * 300, "batch\n" + "b\na\n" * 300),
        "knowledge.edge_priors": ("x0\tx1\t0.9\n", "x0\tx1\t0.1\n"),
        "method.order": ("".join(names), "".join(reversed(names))),
    }[key]

    def run_with(name, text, exit_code=0):
        (tmp_path / name).write_text(text)
        settings = ("--set", "method.name=k2", "--set", f"{key}={tmp_path / name}")
        return run_cli("run", config_paths["search"], "--out", tmp_path / "out", *settings, exit_code=exit_code).stderr

    run_with("first.tsv", first)
    assert "already holds this run" in run_with("moved.tsv", first)
    assert "holds another run" in run_with("first.tsv", changed, exit_code=2)
