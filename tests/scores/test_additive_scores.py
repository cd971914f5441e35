import numpy as np
import pandas as pd
import pytest

from benchmarks.misspecified import simulate_noise
from bnscale.search.batch_scoring import score_parent_sets
from tests.support import (
    build_test_problem,
    compute_reference_bdeu,
    enumerate_dags,
    get_equivalence_key,
    make_discrete_frame,
    make_gaussian_frame,
    score_named_family,
)

pytestmark = pytest.mark.usefixtures("client")


def make_additive_table():
    table = make_gaussian_frame(4, 400)
    return table.assign(
        x1=np.where(table["x1"] > 0, "high", "low"), x2=pd.qcut(table["x2"], 3, list("abc")).astype(str)
    )


def make_hybrid_table():
    return make_discrete_frame(3, 400).assign(x3=np.random.default_rng(1).normal(size=400))


def make_interaction_table():
    rng = np.random.default_rng(2)
    table, codes = pd.DataFrame(rng.normal(size=(800, 4))).add_prefix("x"), rng.integers(3, size=800)
    return table.assign(x1=np.array(list("abc"))[codes], x2=table["x2"] + 2 * table["x0"] * (codes - 1))


def make_many_level_table():
    table = simulate_noise("12 levels", 5000, 3, 0).astype(str).add(" x")
    return table.assign(x1=table["x1"].mask(np.arange(5000) % 2 == 0, table["x0"]))


@pytest.mark.parametrize("make_table", [make_additive_table, make_hybrid_table, make_many_level_table])
def test_equivalent_dags_score_the_same(make_table):
    table, scores = make_table(), {}
    problem = build_test_problem(table, model={"nonlinear": False})
    for dag in enumerate_dags(table.shape[1]):
        score = problem.score_dag(np.array(list(dag), np.int32).reshape(-1, 2)).scores.sum()
        assert score == pytest.approx(scores.setdefault(get_equivalence_key(dag), score), abs=1e-6)
    assert len(set(np.round(list(scores.values()), 5))) == len(scores)


@pytest.mark.parametrize(
    "make_table", [make_additive_table, make_hybrid_table, make_many_level_table, make_interaction_table]
)
def test_scoring_additions_together_equals_scoring_each_family(make_table):
    table = make_table()
    posterior, nodes = build_test_problem(table).create_posterior(), np.arange(table.shape[1])
    for child, parent in np.argwhere(nodes != nodes[:, None]):
        candidates = np.setdiff1d(nodes, [child, parent])
        families = np.column_stack([np.full_like(candidates, parent), candidates])
        expected = score_parent_sets(posterior, child, families, [])[0]
        assert score_parent_sets(posterior, child, [[parent]], candidates)[1][0] == pytest.approx(expected)


def test_the_likelihood_gain_is_that_of_a_multivariate_regression_on_indicators():
    table = make_additive_table()
    problem = build_test_problem(table, model={"nonlinear": False}).to_likelihood()

    def compute_log_likelihood(child, parents):
        responses = pd.get_dummies(table[[child]], drop_first=True).to_numpy(float)
        design = pd.get_dummies(table[parents].assign(one=1.0), drop_first=True).to_numpy(float)
        residuals = responses - design @ np.linalg.lstsq(design, responses)[0]
        return -len(table) / 2 * np.linalg.slogdet(residuals.T @ residuals)[1]

    for child, parents in [("x2", ["x0", "x1"]), ("x1", ["x2", "x3"]), ("x3", ["x0", "x1", "x2"])]:
        gain = score_named_family(problem, table, child, parents) - score_named_family(problem, table, child, [])
        assert gain == pytest.approx(
            compute_log_likelihood(child, parents) - compute_log_likelihood(child, []), rel=1e-4
        )


def test_an_interaction_has_the_likelihood_of_a_separate_regression_for_each_level():
    table = make_interaction_table()
    problem = build_test_problem(table).to_likelihood()
    squares = sum(np.polyfit(rows["x0"], rows["x2"], 1, full=True)[1][0] for _, rows in table.groupby("x1"))
    gain = score_named_family(problem, table, "x2", ["x0", "x1"]) - score_named_family(problem, table, "x2", [])
    assert gain == pytest.approx(len(table) / 2 * np.log(table["x2"].var(ddof=0) * len(table) / squares), rel=1e-4)


def test_discrete_families_keep_their_bdeu_score_beside_a_continuous_column():
    table = make_hybrid_table()
    actual = score_named_family(build_test_problem(table), table, "x2", ["x0", "x1"])
    assert actual == pytest.approx(compute_reference_bdeu(table, "x2", ["x0", "x1"]))
