"""Scans, and the screening that uses them, against the scores of single families."""

import numpy as np
import pytest

from bnscale._utils.jit import kernel
from bnscale._utils.single_precision import approximate_log32, compute_exp32, compute_log32
from bnscale.scores.scan import EXCLUDED, create_scan, scan_gains, start_scan
from bnscale.search.candidates import make_empty_candidates, update_candidates
from bnscale.search.screening import create_screen
from tests.support import build_test_problem, make_gaussian_frame

pytestmark = pytest.mark.usefixtures("client")


@kernel
def scan_parent_sets(scan, child, parent_sets, sizes, is_open, gains):
    start_scan(scan, child)
    for index in range(len(sizes)):
        scan_gains(scan, child, parent_sets[index, : sizes[index]], is_open[index], gains[index])


def test_single_precision_functions_match_numpy():
    for value in np.geomspace(1e-12, 1e3, 200, dtype=np.float32):
        assert compute_log32(value, value - np.float32(1)) == pytest.approx(np.log(float(value)), rel=1e-6)
        assert approximate_log32(value) == pytest.approx(np.log(float(value)), abs=2e-4)
    assert compute_log32(np.float32(1), np.float32(-1e-9)) == pytest.approx(-1e-9, rel=1e-6)
    for value in np.linspace(-50, 1, 200, dtype=np.float32):
        assert compute_exp32(value) == pytest.approx(np.exp(float(value)), rel=2e-5, abs=0)


@pytest.mark.parametrize(
    ("settings", "dtype"),
    [
        ({"model": {"score": "bge"}, "prepare": {"standardize": True}}, np.float32),
        ({"model": {"score": "bic"}}, np.float64),
        ({"model": {"score": "bge"}, "annotations": {"interventions": "knocked_out"}}, np.float32),
    ],
)
def test_a_series_of_scans_matches_family_scores(settings, dtype):
    rng, frame = np.random.default_rng(0), make_gaussian_frame(12, 300, seed=2)
    frame["x1"] = frame["x0"] + 1e-2 * rng.standard_normal(300)
    if "annotations" in settings:
        frame["knocked_out"] = np.repeat(["x9", "x11", ""], [40, 40, 220])
    problem = build_test_problem(frame, knowledge={"regulators": list(frame)[:10]}, **settings)
    score = problem.create_posterior().score
    scan = create_scan(score, np.arange(10, dtype=np.int32), problem.max_parents)
    assert scan.moments.dtype == dtype
    for child in (9, 10, 11):
        parent_sets, sizes = (
            rng.permuted(np.tile(np.arange(9, dtype=np.int32), (30, 1)), axis=1),
            rng.integers(6, size=30),
        )
        is_open, gains = np.ones((2, 30, 10), np.float32)
        is_open[:, 9] = 0
        for mask, parents, size in zip(is_open, parent_sets, sizes, strict=True):
            mask[parents[:size]] = 0
        scan_parent_sets(scan, child, parent_sets, sizes, is_open, gains)
        assert (gains[is_open == 0] == EXCLUDED).all()
        for row, parents, size in zip(gains, parent_sets, sizes, strict=True):
            edges = np.column_stack([parents[: size + 1], np.full(size + 1, child)]).astype(np.int32)
            expected = problem.score_dag(edges).scores[child] - problem.score_dag(edges[:-1]).scores[child]
            assert row[parents[size]] == pytest.approx(expected, abs=0.02, rel=1e-3)


def test_screening_keeps_the_top_candidates():
    frame = make_gaussian_frame(300, 200, seed=1)
    knowledge = {
        "forbidden": [["x0", "x1"], ["x5", "x2"]],
        "edge_priors": [("x250", "x7", 0.999), ("x6", "x7", 1e-9)],
        "tiers": [list(frame)[100:150], list(frame)[20:60]],
    }
    problem, rng = build_test_problem(frame, knowledge=knowledge, model={"score": "bge"}), np.random.default_rng(0)
    edges = np.array([[index - 1, index] for index in range(200, 300)], np.int32)
    posterior, children, times = problem.create_posterior(), np.arange(300, dtype=np.int32), rng.random(300)
    screened, expected = make_empty_candidates(300, 16), make_empty_candidates(300, 16)
    screen = create_screen(posterior, problem.max_parents)
    assert screen is not None
    update_candidates(posterior, problem.build_dag(edges), times, children, screened, screen=screen)
    update_candidates(posterior, problem.build_dag(edges), times, children, expected)
    assert (screened.nodes == expected.nodes).all()
