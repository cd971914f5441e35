"""A finished output directory holds no input rows, and its report no directories."""

import io
import zipfile

import numpy as np
import pytest

import bnscale
from bnscale.io.directory import Directory
from bnscale.io.locks import lock_directory
from tests.processes import AtStep
from tests.support import force_sharded_rows, make_discrete_frame, make_gaussian_frame

pytestmark = pytest.mark.usefixtures("client")

ROW_COUNT = 211  # a prime, so that no other array has this length by coincidence
FRAME = make_gaussian_frame(5, ROW_COUNT, 1, 0.4)
ANNOTATED = FRAME.assign(donor=np.arange(ROW_COUNT) % 9, target=np.where(np.arange(ROW_COUNT) % 2, "x1", ""))
SETTINGS = {"cluster.checkpoint_seconds": 0, "method.max_steps": 8}


def list_checkpoint_kinds(location):
    return {name.partition("-")[0] for name in (Directory.from_location(location) / "checkpoints").list_names()}


def count_per_row_arrays(location):
    directory, count = Directory.from_location(location), 0
    for path in directory.filesystem.glob(f"{directory.path}/**/*.zip"):
        archive = zipfile.ZipFile(io.BytesIO(directory.filesystem.cat_file(path)))
        arrays = [np.load(io.BytesIO(archive.read(name))) for name in archive.namelist() if name.endswith(".npy")]
        count += sum(ROW_COUNT in array.shape for array in arrays)
    return count


def interrupt_run(frame, location, **settings):
    with pytest.raises(ZeroDivisionError), AtStep("summary", 0, lambda: 1 / 0):
        bnscale.learn(frame, out=location, **SETTINGS | settings)


@pytest.mark.parametrize("protocol", ["", "memory://"])
@pytest.mark.parametrize(
    ("frame", "settings"),
    [
        (make_discrete_frame(5, ROW_COUNT, 2), {"method.name": "mcmc"}),
        (ANNOTATED, {"annotations.groups": "donor", "annotations.interventions": "target"}),
        (ANNOTATED.drop(columns="donor"), {"annotations.interventions": "target", "summary.shuffled_fdr": 0.1}),
    ],
    ids=["discrete", "groups and regimes", "shuffled"],
)
def test_rows_are_removed_on_completion(tmp_path, protocol, frame, settings):
    interrupt_run(frame, location := f"{protocol}{tmp_path}", **settings)
    assert count_per_row_arrays(location)
    bnscale.learn(frame, out=location, **SETTINGS | settings)
    assert not count_per_row_arrays(location)
    assert list_checkpoint_kinds(location) <= {"restarts"}


@pytest.mark.parametrize(("method", "kind"), [("mcmc", "chains"), ("bagged", "bags")])
def test_the_checkpoints_of_a_timed_out_run_hold_no_rows(tmp_path, method, kind):
    settings = {"method.name": method, "method.max_seconds": 1e4, "method.tolerance": 1e-4}
    assert not bnscale.learn(make_discrete_frame(5, ROW_COUNT, 2), out=tmp_path, **SETTINGS | settings).converged
    assert kind in list_checkpoint_kinds(tmp_path) <= {"restarts", kind}
    assert not count_per_row_arrays(tmp_path)


def test_joint_tables_are_removed(tmp_path, monkeypatch):
    force_sharded_rows(monkeypatch)
    frame = make_discrete_frame(5, 20_000)
    interrupt_run(frame, tmp_path)
    assert "tables" in list_checkpoint_kinds(tmp_path)
    bnscale.learn(frame, out=tmp_path, **SETTINGS)
    assert list_checkpoint_kinds(tmp_path) <= {"restarts"}


def test_a_rerun_removes_rows_beside_a_finished_result_unless_it_is_locked(tmp_path):
    frame = make_discrete_frame(5, ROW_COUNT, 2)
    bnscale.learn(frame, out=tmp_path, **SETTINGS)
    interrupt_run(frame, tmp_path, **{"method.tolerance": 0.01})
    with lock_directory(Directory.from_location(tmp_path)):
        bnscale.learn(frame, out=tmp_path, **SETTINGS)
    assert count_per_row_arrays(tmp_path)
    bnscale.learn(frame, out=tmp_path, **SETTINGS)
    assert not count_per_row_arrays(tmp_path)


def test_the_report_shows_file_names_without_directories(tmp_path):
    (directory := tmp_path / "private user").mkdir()
    FRAME.to_csv(directory / "rows.csv", index=False)
    (directory / "tier.txt").write_text("x0\nx1\n")
    knowledge = {"regulators": f"file://{directory}/tier.txt", "tiers": [directory / "tier.txt", ["x2"]]}
    bnscale.learn(directory / "rows.csv", out=directory / "out", knowledge=knowledge, cluster={"tls": directory})
    report = (directory / "out" / "report.html").read_text()
    assert "rows.csv" in report
    assert "tier.txt" in report
    assert "private user" not in report
    assert tmp_path.name not in report
