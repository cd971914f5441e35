import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from bnscale.search.batch_scoring import score_parent_sets
from tests.support import (
    build_test_problem,
    compute_dirichlet_evidence,
    compute_reference_bdeu,
    compute_reference_bge,
    enumerate_dags,
    get_equivalence_key,
    make_discrete_frame,
    make_gaussian_frame,
    score_named_family,
    standardize_values,
)

pytestmark = pytest.mark.usefixtures("client")

RAW = {"prepare.standardize": False}


def compute_oracle_scores(shared, data, scores, column, settings):
    frame = pd.read_csv(shared / "oracles" / data)
    oracle = pd.read_csv(shared / "oracles" / scores, keep_default_na=False)
    oracle["parents"] = oracle["parents"].str.split()
    problem = build_test_problem(frame, **settings)
    actual = [score_named_family(problem, frame, row.node, row.parents) for row in oracle.itertuples()]
    return frame, oracle, oracle[column].to_numpy(), np.array(actual)


@pytest.mark.parametrize(
    ("column", "model"),
    [
        ("bdeu_ess1", {"score": "bdeu"}),
        ("bdeu_ess10", {"score": "bdeu", "ess": 10}),
        ("k2", {"score": "k2"}),
        ("bds_ess1", {"score": "bds"}),
        ("bds_ess10", {"score": "bds", "ess": 10}),
        ("bic", {"score": "bic"}),
        ("aic", {"score": "aic"}),
    ],
)
def test_discrete_scores_match_bnlearn(shared, column, model):
    *_, expected, actual = compute_oracle_scores(
        shared, "learning_test_500.csv", "discrete_scores.csv", column, {"model": model}
    )
    assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("column", "model"),
    [
        ("bge_numean_am1_aw9", {}),
        ("bge_nu0_am1_aw9", {"prior_mean": "zero"}),
        ("bge_nu0_am3_aw15", {"prior_mean": "zero", "alpha_mu": 3, "alpha_w": 15}),
    ],
)
def test_bge_matches_bnlearn(shared, column, model):
    *_, expected, actual = compute_oracle_scores(
        shared, "gaussian_test_500.csv", "gaussian_scores.csv", column, RAW | {"model": model}
    )
    assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("score", ["bic", "aic"])
@pytest.mark.parametrize(("kind", "suffix"), [("gaussian", "g"), ("clgaussian", "cg")])
def test_likelihood_scores_match_bnlearn(shared, score, kind, suffix):
    frame, oracle, expected, actual = compute_oracle_scores(
        shared, f"{kind}_test_500.csv", f"{kind}_scores.csv", f"{score}_{suffix}", RAW | {"model.score": score}
    )

    def compute_variance_correction(child, parents):
        if frame[child].dtype.kind == "O":
            return 0.0
        factors = [parent for parent in parents if frame[parent].dtype.kind == "O"]
        spent = len(parents) - len(factors) + 1
        sizes = frame.groupby(factors).size() if factors else [len(frame)]
        return sum(rows / 2 * math.log(rows / (rows - spent)) - spent / 2 for rows in sizes)

    gains = [compute_variance_correction(row.node, row.parents) for row in oracle.itertuples()]
    assert actual == pytest.approx(expected + gains, abs=1e-6)


@pytest.mark.parametrize("parents", [0, 1, 3, 6, 11])
def test_scores_match_their_formulas_for_small_and_large_families(parents):
    names = [f"x{number}" for number in range(1, parents + 1)]
    continuous, discrete = make_gaussian_frame(12, 333), make_discrete_frame(12, 333)
    assert score_named_family(build_test_problem(continuous), continuous, "x0", names) == pytest.approx(
        compute_reference_bge(standardize_values(continuous), "x0", names), abs=1e-7
    )
    assert score_named_family(
        build_test_problem(discrete, model={"score": "bdeu"}), discrete, "x0", names
    ) == pytest.approx(compute_reference_bdeu(discrete, "x0", names), abs=1e-7)


def test_parents_with_many_levels_count_only_observed_configurations():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(200, size=(3000, 6)), columns=list("abcdef")).astype(str)
    frame["f"] = frame["f"].str[-1]
    assert score_named_family(
        build_test_problem(frame, model={"score": "k2"}), frame, "f", list("abcde")
    ) == pytest.approx(compute_dirichlet_evidence(frame, "f", list("abcde"), 10, 1.0))


def test_the_penalty_multiplies_the_cost_of_parameters():
    frame = make_discrete_frame(3, 200)
    single, triple = (
        score_named_family(
            build_test_problem(frame, model={"score": "bic", "penalty": penalty}), frame, "x2", ["x0", "x1"]
        )
        for penalty in (1, 3)
    )
    assert single - triple == pytest.approx(2 * 18 * math.log(200) / 2)


@pytest.mark.parametrize(
    ("make", "score"),
    [
        (make_discrete_frame, "bdeu"),
        (make_discrete_frame, "bic"),
        (make_gaussian_frame, "bge"),
        (make_gaussian_frame, "bic"),
    ],
)
def test_equivalent_dags_score_the_same(make, score):
    problem = build_test_problem(make(4, 150), model={"score": score})
    by_class = {}
    for dag in enumerate_dags(4):
        total = problem.score_dag(np.array(list(dag), np.int32).reshape(-1, 2)).scores.sum()
        assert total == pytest.approx(by_class.setdefault(get_equivalence_key(dag), total), abs=1e-7)
    assert np.ptp(list(by_class.values())) > 10


@pytest.mark.parametrize("rows", [40, 600])
def test_families_of_many_table_sizes_score_as_each_does_alone(rows):
    """One model meets more pseudo-counts than it keeps terms for, and counts both small and large."""
    rng = np.random.default_rng(4)
    frame = pd.DataFrame({f"v{size}": rng.binomial(size - 1, 0.4, rows) for size in range(2, 12)})
    problem = build_test_problem(frame, model={"score": "bdeu"})
    model, names = problem.create_posterior(), np.array(frame.columns)
    for child in range(len(names)):
        sets = np.array(list(combinations(np.delete(np.arange(len(names)), child), 2)))[::3]
        actual = score_parent_sets(model, child, sets, sets[0, :0])[0] - problem.size_prior[child, 2]
        assert actual == pytest.approx(
            [compute_reference_bdeu(frame, names[child], list(names[pair])) for pair in sets]
        )


def test_an_edge_prior_does_not_lift_the_small_sample_parent_limit():
    frame = make_gaussian_frame(12, 8)
    priors = [(f"x{index}", "x0", 0.5) for index in range(1, 6)]
    problem = build_test_problem(frame, knowledge={"edge_priors": priors})
    within, beyond = (
        problem.score_dag(np.array([[parent, 0] for parent in range(1, 1 + count)], np.int32)).log_posteriors[0]
        for count in (2, 3)
    )
    assert within > -100
    assert beyond < -1e5
