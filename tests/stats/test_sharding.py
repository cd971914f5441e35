"""How rows are split into files and row groups never changes the statistics."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bnscale
from tests.support import (
    build_test_problem,
    compute_reference_bdeu,
    make_discrete_frame,
    make_gaussian_frame,
    score_named_family,
)

pytestmark = pytest.mark.usefixtures("client")

ROWS = 300
splits = given(cuts=st.lists(st.integers(0, ROWS), max_size=4), row_group=st.integers(7, ROWS))


@pytest.fixture(autouse=True)
def _tiny_shards(monkeypatch):
    monkeypatch.setattr("bnscale.io.dataset.CELLS_PER_SHARD", 1)


def write_parts(frame, directory, cuts, row_group):
    table, bounds = pa.Table.from_pandas(frame, preserve_index=False), [0, *sorted(cuts), len(frame)]
    for index in range(len(bounds) - 1):
        part = table.slice(bounds[index], bounds[index + 1] - bounds[index])
        pq.write_table(part, directory / f"part-{index}.parquet", row_group_size=row_group)
    return directory


@splits
@settings(max_examples=8)
def test_moments_survive_any_split_and_a_huge_mean(tmp_path_factory, cuts, row_group):
    frame = make_gaussian_frame(4, ROWS) + np.array([0, 1e9, -1e9, 5])
    problem = build_test_problem(write_parts(frame, tmp_path_factory.mktemp("parts"), [*cuts, 0], row_group))
    correlations = np.corrcoef((frame - frame.iloc[0]).to_numpy().T)
    assert problem.local_model.scatter / (ROWS - 1) == pytest.approx(correlations, abs=1e-9)


@splits
@settings(max_examples=8)
def test_counts_survive_any_split_with_levels_absent_from_shards(tmp_path_factory, cuts, row_group):
    frame = make_discrete_frame(4, ROWS).sort_values(["x0", "x1"], ascending=False)
    problem = build_test_problem(write_parts(frame, tmp_path_factory.mktemp("parts"), [*cuts, 0], row_group))
    for parents in ([], ["x1"], ["x1", "x2", "x3"]):
        score = score_named_family(problem, frame, "x0", parents)
        assert score == pytest.approx(compute_reference_bdeu(frame, "x0", parents), abs=1e-8)


def test_discrete_results_are_identical_for_any_split(tmp_path_factory):
    frame = make_discrete_frame(6, ROWS).sort_values("x0")
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.05)
    whole, split = (
        bnscale.learn(write_parts(frame, tmp_path_factory.mktemp("parts"), cuts, group), method={"name": "mcmc"})
        for cuts, group in (([], ROWS), ([10, 10, 170], 33))
    )
    assert whole.edges.equals(split.edges)
    assert whole.best_log_score == split.best_log_score


def test_units_do_not_change_the_network():
    frame = make_gaussian_frame(6, ROWS)
    plain, rescaled = (bnscale.learn(frame), bnscale.learn(frame * [1, 1e-6, 1e7, 3, 1, 1] + [0, 0, 0, 273, 0, 9]))
    first, second = (result.edges.set_index(["source", "target"]).sort_index() for result in (plain, rescaled))
    assert first["probability"].to_dict() == pytest.approx(second["probability"].to_dict(), abs=1e-7)
    assert plain.cpdag.equals(rescaled.cpdag)
