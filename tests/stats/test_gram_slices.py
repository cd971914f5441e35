"""Gram matrices that are too large for one worker, and are stored in column slices."""

import operator

import numpy as np
import pytest

import bnscale
from bnscale.stats.resampling import HalfSample
from tests.processes import AtStep, assert_same_tables
from tests.support import build_run_context, make_gaussian_frame

pytestmark = pytest.mark.usefixtures("client")

FRAME = make_gaussian_frame(23, 3000, seed=1).sort_values("x2")
REGULATORS = ["x0", "x1", "x2", "x3", "x20"]
SETTINGS = {"knowledge": {"regulators": REGULATORS}, "method": {"name": "bagged"}}


@pytest.fixture(autouse=True)
def _small_workers(monkeypatch):
    monkeypatch.setattr("bnscale.stats.provider.gram_blocks._BLOCK_BUDGET_BYTES", 1200)
    monkeypatch.setattr("bnscale.io.dataset.CELLS_PER_SHARD", 20_000)


def test_slices_join_into_the_covariances_of_the_whole_and_of_its_halves():
    context = build_run_context(FRAME, **SETTINGS)
    expected = FRAME.cov().loc[REGULATORS].to_numpy() * (len(FRAME) - 1)
    assert len(context.statistics.gram_slices) == 5
    assert context.statistics.compute_statistics().result().compute_gram().scatter == pytest.approx(expected)

    halves = [HalfSample(0, "bag", number) for number in (2, 3)]
    first, second = context.statistics.reduce_halves(
        halves, operator.add, lambda statistics, _: [statistics.compute_gram()]
    ).result()
    shift = first.moments.compute_shift(second.moments)
    between = np.outer(shift[first.column_slice.regressors], shift) * first.row_count * second.row_count / len(FRAME)
    assert first.row_count == pytest.approx(len(FRAME) / 2, rel=0.05)
    assert first.scatter + second.scatter + between == pytest.approx(expected)


def test_slices_give_same_network_as_whole_blocks(monkeypatch):
    sliced = bnscale.learn(FRAME, preset="expression", **SETTINGS)
    monkeypatch.setattr("bnscale.stats.provider.gram_blocks._BLOCK_BUDGET_BYTES", 6000)
    assert not build_run_context(FRAME, **SETTINGS).statistics.gram_slices
    whole = bnscale.learn(FRAME, preset="expression", **SETTINGS)
    both = sliced.edges.merge(whole.edges, on=["source", "target"])
    assert len(both) > 50
    assert both["importance_x"].corr(both["importance_y"]) > 0.98
    assert both["adjacency_x"].corr(both["adjacency_y"]) > 0.95
    assert sliced.run["best_log_score"] == pytest.approx(whole.run["best_log_score"])


@pytest.mark.parametrize("loses_a_file", [False, True])
def test_a_run_resumes_from_its_slices(tmp_path, monkeypatch, loses_a_file):
    settings, expected = SETTINGS | {"cluster": {"checkpoint_seconds": 0}}, bnscale.learn(FRAME, **SETTINGS)
    with pytest.raises(ZeroDivisionError), AtStep("bags", 3, lambda: 1 / 0):
        bnscale.learn(FRAME, out=tmp_path, **settings)
    files = sorted(tmp_path.glob("checkpoints/statistics-*"), key=lambda file: file.stat().st_size)
    assert len(files) == 6
    if loses_a_file:
        files[-1].unlink()
    else:
        monkeypatch.setattr("bnscale.workflow.statistics.collect_statistics", None)
    assert_same_tables(bnscale.learn(FRAME, out=tmp_path, **settings), expected)
