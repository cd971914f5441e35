"""End-to-end runs, compared with enumeration and reference values."""

import math

import numpy as np
import pandas as pd
import pytest

import bnscale
from tests.support import (
    build_test_problem,
    compute_edge_probabilities,
    compute_reference_bdeu,
    compute_reference_bge,
    enumerate_posterior,
    find_compelled_by_enumeration,
    make_discrete_frame,
    make_gaussian_frame,
    score_named_family,
    standardize_values,
    to_edge_matrix,
)

pytestmark = pytest.mark.usefixtures("client")

METHODS = pytest.mark.parametrize(("method", "tolerance"), [("mcmc", 0.02), ("exact", 1e-7)])
SPACES = pytest.mark.parametrize("space", ["dag", "order"])


def assert_close(result, names, expected, tolerance, column="probability"):
    actual = to_edge_matrix(result.edges, names, column)
    is_reported = to_edge_matrix(result.edges, names, "adjacency") > 0
    assert np.abs(actual - expected)[is_reported].max() < tolerance
    assert expected[~is_reported].max() < 0.01 + tolerance


def learn_until_converged(frame, method, space="dag", **settings):
    result = bnscale.learn(frame, method={"name": method, "space": space, "tolerance": 0.015}, **settings)
    assert result.converged
    return result


@METHODS
@SPACES
@pytest.mark.parametrize(("kind", "variable_count", "prior"), [("bge", 5, "fair"), ("bdeu", 4, "uniform")])
def test_edges_and_cpdag_marks_match_brute_force(method, tolerance, space, kind, variable_count, prior):
    frame = make_gaussian_frame(variable_count, 40) if kind == "bge" else make_discrete_frame(variable_count, 90)
    reference_score, scored_frame = (
        (compute_reference_bge, standardize_values(frame)) if kind == "bge" else (compute_reference_bdeu, frame)
    )
    posterior = enumerate_posterior(list(frame), lambda *family: reference_score(scored_frame, *family), prior, space)
    result = learn_until_converged(frame, method, space, model={"prior": prior})
    assert_close(result, frame, compute_edge_probabilities(posterior, variable_count), tolerance)
    compelled = find_compelled_by_enumeration(posterior)
    assert_close(result, frame, compute_edge_probabilities(posterior, variable_count, compelled.get), 0.02, "compelled")
    reversible = compute_edge_probabilities(posterior, variable_count, lambda dag: dag - compelled[dag])
    assert_close(result, frame, reversible + reversible.T, 0.02, "reversible")


@METHODS
@SPACES
@pytest.mark.parametrize("prior", ["uniform", "fair"])
def test_11_variables_match_reference_values(shared, method, tolerance, space, prior):
    frame = pd.read_csv(shared / "oracles" / "exact11_data.csv")
    expected = to_edge_matrix(pd.read_csv(shared / "oracles" / "exact11_edges.csv"), frame, f"{space}_{prior}")
    assert_close(learn_until_converged(frame, method, space, model={"prior": prior}), frame, expected, tolerance)


@METHODS
@SPACES
def test_constraints_and_edge_priors_match_brute_force(method, tolerance, space):
    frame = make_gaussian_frame(5, 30, seed=2)
    knowledge = {
        "required": [["x3", "x1"]],
        "forbidden": [["x0", "x2"]],
        "tiers": [["x2"], ["x4"]],
        "edge_priors": [["x0", "x4", 0.9], ["x1", "x2", 0.05]],
    }
    posterior = enumerate_posterior(
        list(frame),
        lambda *family: compute_reference_bge(standardize_values(frame), *family),
        "uniform",
        space,
        lambda dag: (3, 1) in dag and not dag & {(0, 2), (4, 2)} and np.bincount([t for _, t in dag]).max() <= 2,
        {(0, 4): math.log(9), (1, 2): -math.log(19)},
    )
    result = learn_until_converged(
        frame, method, space, model={"prior": "uniform", "max_parents": 2}, knowledge=knowledge
    )
    assert_close(result, frame, compute_edge_probabilities(posterior, 5), tolerance)


def test_bernoulli_edge_prior_matches_brute_force():
    frame = make_gaussian_frame(4, 30)
    log_odds = dict.fromkeys(np.ndindex(4, 4), math.log(0.1 / 0.9))
    posterior = enumerate_posterior(
        list(frame),
        lambda *family: compute_reference_bge(standardize_values(frame), *family),
        "uniform",
        edge_bonus=log_odds,
    )
    result = learn_until_converged(frame, "exact", model={"prior": "edge", "edge_probability": 0.1})
    assert_close(result, frame, compute_edge_probabilities(posterior, 4), 1e-7)


@pytest.mark.parametrize("score", ["auto", "bge"])
def test_mixed_data_matches_brute_force(score):
    frame = make_gaussian_frame(4, 80, strength=0.9)
    frame[["x0", "x1"]] = np.where(frame[["x0", "x1"]] > 0, "high", "low")
    model = {"prior": "uniform", "score": score}
    problem = build_test_problem(frame, model=model)
    posterior = enumerate_posterior(
        list(frame),
        lambda *family: score_named_family(problem, frame, *family),
        "uniform",
        is_allowed=lambda dag: score == "auto" or not any(source >= 2 > target for source, target in dag),
    )
    assert_close(
        learn_until_converged(frame, "exact", model=model), frame, compute_edge_probabilities(posterior, 4), 1e-7
    )


def test_chains_mix_between_orientations_with_many_rows():
    frame = make_discrete_frame(9, 50_000, seed=4)
    exact = to_edge_matrix(learn_until_converged(frame, "exact").edges, frame)
    assert ((exact > 0.1) & (exact < 0.9)).any()
    assert_close(learn_until_converged(frame, "mcmc"), frame, exact, 0.02)


def test_exact_rejects_too_many_variables():
    with pytest.raises(bnscale.InputError, match="at most 21 variables"):
        bnscale.learn(make_gaussian_frame(30, 10), method={"name": "exact"})
