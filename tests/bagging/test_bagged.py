import itertools
import math
from functools import reduce
from operator import add
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import bnscale
from bnscale._utils.random import create_rng_state
from bnscale.bagging.accumulator import BagAccumulator, build_estimate
from bnscale.bagging.sinks import select_parents
from bnscale.stats.provider.provider import StatisticsProvider
from bnscale.stats.resampling import HalfSample
from tests.support import (
    build_test_problem,
    compute_reference_bge,
    get_edge_pairs,
    is_acyclic,
    make_discrete_frame,
    make_gaussian_frame,
    standardize_values,
    to_edge_matrix,
)

pytestmark = pytest.mark.usefixtures("client")


def simulate_regulation(regulators, genes, rows, seed=0):
    """Gene i follows regulator i mod `regulators`: up if i is even, else down."""
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((rows, regulators))
    numbers = np.arange(genes)
    values = factors[:, numbers % regulators] * (-1.0) ** numbers + 0.7 * rng.standard_normal((rows, genes))
    names = [f"tf{number}" for number in range(regulators)] + [f"g{number}" for number in numbers]
    truth = {(f"tf{number % regulators}", f"g{number}") for number in numbers}
    return pd.DataFrame(np.hstack([factors, values]), columns=names), names[:regulators], truth


def test_a_prior_on_a_certain_edge_does_not_change_the_variance_that_it_explains():
    frame, _, _ = simulate_regulation(1, 1, 60)

    def compute_explained(**knowledge):
        problem = build_test_problem(frame, knowledge={"regulators": ["tf0"], **knowledge})
        (selection, _), *_ = select_parents(problem, np.array([1]), create_rng_state(np.random.default_rng(0)))
        return selection.explained[0, 0]

    assert compute_explained() == pytest.approx(frame.corr().iloc[0, 1] ** 2, abs=0.05)
    for probability in (0.001, 0.99):
        assert compute_explained(edge_priors=[("tf0", "g0", probability)]) == pytest.approx(
            compute_explained(), abs=1e-4
        )


def test_selection_for_a_sink_matches_enumeration():
    frame = make_gaussian_frame(7, 30, seed=5, strength=0.5)
    regulators, scaled = list(frame)[:6], standardize_values(frame)
    sets = [("x3", *rest) for size in range(4) for rest in itertools.combinations(["x0", "x1", "x2", "x4"], size)]
    logs = np.array(
        [compute_reference_bge(scaled, "x6", list(parents)) - math.log(math.comb(5, len(parents))) for parents in sets]
    )
    probabilities = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    expected = [
        sum(probability for parents, probability in zip(sets, probabilities, strict=True) if name in parents)
        for name in regulators
    ]
    knowledge = {"regulators": regulators, "required": [["x3", "x6"]], "forbidden": [["x5", "x6"]]}
    problem = build_test_problem(frame, knowledge=knowledge, model={"max_parents": 4})
    rng_state = create_rng_state(np.random.default_rng(0))
    draws = [next(select_parents(problem, np.array([6]), rng_state))[0].probabilities[0] for _ in range(1500)]
    assert np.mean(draws, axis=0) == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("regulators", [None, ["x0", "x1", "x2"]])
def test_the_average_is_that_of_exact_posteriors_on_halves(regulators):
    frame = make_gaussian_frame(5, 40)
    settings = {"regulators": regulators, "prepare.standardize": True, "summary": {"samples": 1, "relations": False}}
    exact = [
        to_edge_matrix(bnscale.learn(frame[half], method={"name": "exact", "tolerance": 0.9}, **settings).edges, frame)
        for half in (HalfSample(1, "bag", number).select_units(40) for number in range(60))
    ]
    bagged = bnscale.learn(frame, regulators=regulators, method={"name": "bagged", "tolerance": 0.001, "max_steps": 60})
    errors = to_edge_matrix(bagged.edges, frame) - np.mean(exact, axis=0)
    assert np.abs(errors).max() < 0.14  # three standard errors of the noisiest edge
    assert np.sqrt(np.mean(errors**2)) < 0.04


def test_two_seeds_differ_by_what_the_errors_say():
    frame = make_gaussian_frame(60, 40)
    first, second = (bnscale.learn(frame, seed=seed) for seed in (1, 2))
    assert first.run["method"] == "bagged"
    assert "model_expected_fdr_edges" not in first.tables
    both = first.edges.merge(second.edges, on=["source", "target"]).query("probability_x + probability_y > 0.3")
    z_scores = (both["probability_x"] - both["probability_y"]) / np.hypot(both["mcse_x"], both["mcse_y"])
    assert 0.6 < z_scores.std() < 1.5


def test_a_budget_ends_the_run_unconverged():
    result = bnscale.learn(make_discrete_frame(8, 200), method={"name": "bagged", "max_steps": 4})
    assert (result.converged, result.run["diagnostics"]["steps"]) == (False, 4)
    assert "NOT agree" in result.summary()
    assert is_acyclic(result.consensus)


@pytest.mark.parametrize("rows", [80, 3000])
def test_the_preset_ranks_true_regulators_first_with_their_signs(rows):
    frame, regulators, truth = simulate_regulation(11, 60, rows)
    result = bnscale.learn(frame, preset="expression", regulators=regulators)
    edges = result.edges
    assert len(get_edge_pairs(edges.head(60)) & truth) >= 58
    assert edges["source"].isin(regulators).sum() == 11 * 70
    assert edges["importance"].is_monotonic_decreasing
    assert f" {edges['importance'][0]:.3g}\n" in result.summary()
    assert edges["importance"].head(11 * 70).is_unique
    true = edges[[pair in truth for pair in zip(edges["source"], edges["target"], strict=True)]]
    assert (np.sign(true["effect"]) == (-1) ** true["target"].str[1:].astype(int)).all()


def test_knockouts_turn_the_ranking_the_right_way():
    rng = np.random.default_rng(0)
    causes = rng.standard_normal((100, 20)) - 6 * np.eye(100, 20)
    frame = pd.DataFrame(np.hstack([causes, causes + rng.standard_normal((100, 20))])).rename(columns="g{}".format)
    frame["knocked_out"] = [f"g{row}" if row < 20 else "" for row in range(100)]
    edges = bnscale.learn(frame, preset="expression", annotations={"interventions": "knocked_out"}).edges
    assert len(get_edge_pairs(edges.head(20)) & {(f"g{number}", f"g{number + 20}") for number in range(20)}) >= 18


def test_twin_regulators_split_a_probability_and_their_group_keeps_it():
    frame, regulators, _ = simulate_regulation(4, 12, 100)
    frame["twin"] = frame["tf0"] + 1e-3 * np.random.default_rng(1).standard_normal(100)
    result = bnscale.learn(frame, regulators=[*regulators, "twin"], method={"name": "bagged"})
    assert result.edges.set_index(["source", "target"]).loc[("tf0", "g0"), "probability"] < 0.75
    groups = result.table("parent_groups").set_index("target")
    assert groups.loc["g0", "members"] == "tf0, twin"
    assert groups.loc["g0", "probability"] > 0.95


def test_the_threshold_from_shuffled_data_keeps_the_real_edges_and_few_others():
    frame, regulators, truth = simulate_regulation(11, 60, 60)
    result = bnscale.learn(frame, regulators=regulators, method={"name": "bagged"}, summary={"shuffled_fdr": 0.02})
    listed = get_edge_pairs(result.table("beyond_chance_edges"))
    assert truth <= listed
    assert len(listed) < 80
    assert 0.01 < result.run["diagnostics"]["chance_threshold"] < 1


def test_columns_constant_or_duplicated_inside_a_bag_do_no_harm():
    frame = make_gaussian_frame(4, 30).assign(rare=[5.5] + [0.0] * 29, copy=lambda frame: frame["x0"])
    for score in ("bge", "bic"):
        edges = bnscale.learn(frame, method={"name": "bagged"}, model={"score": score}).edges
        assert edges[["probability", "mcse", "importance"]].notna().all().all()
        assert to_edge_matrix(edges, frame, "adjacency")[0, 5] > 0.9


def test_halves_that_share_a_task_match_separate_tasks(monkeypatch):
    frame, regulators, _ = simulate_regulation(3, 6, 80)

    def run_with_limit(max_halves):
        monkeypatch.setattr("bnscale.learners.half_samples._MAX_HALVES_PER_TASK", max_halves)
        with mock.patch.object(
            StatisticsProvider, "reduce_halves", autospec=True, side_effect=StatisticsProvider.reduce_halves
        ) as spy:
            result = bnscale.learn(frame, preset="expression", regulators=regulators, method={"max_steps": 4})
        return result.edges, spy.call_count

    (separate, separate_tasks), (shared, shared_tasks) = run_with_limit(1), run_with_limit(5)
    assert (separate_tasks, shared_tasks) == (4 + 124, 2 + 25)
    pd.testing.assert_frame_equal(shared, separate, rtol=1e-12)


def test_importance_does_not_depend_on_how_many_bags_it_shares():
    frame, regulators, _ = simulate_regulation(3, 6, 80)
    first, second = (
        bnscale.learn(frame, preset="expression", regulators=regulators, method={"max_steps": steps})
        .edges.query("source in @regulators and target not in @regulators")
        .set_index(["source", "target"])["importance"]
        .sort_index()
        for steps in (2, 12)
    )
    pd.testing.assert_series_equal(first, second, rtol=1e-9)


def test_errors_and_compelled_parts_match_dense_arithmetic():
    rng, edges = np.random.default_rng(0), np.argwhere(1 - np.eye(3, 5))
    compelled, undirected = rng.random((2, 6, len(edges))) / 4
    undirected[:, edges[:, 1] >= 3] = 0
    is_compelled = np.repeat([True, False], len(edges))
    estimates = [
        build_estimate(np.vstack([edges, edges]), np.concatenate(parts), is_compelled, 5, [])
        for parts in zip(compelled, undirected, strict=True)
    ]
    table = reduce(add, map(BagAccumulator.from_estimate, estimates)).prune().to_frame()
    dense = np.zeros((2, 6, 5, 5))
    dense[:, :, *edges.T] = compelled, undirected
    (probability, pairs), scale = (dense.sum(axis=0), (table["source"], table["target"])), 6**-0.5
    assert len(table) == 6 + 2 * 6
    assert table["mcse"].to_numpy() == pytest.approx(scale * probability.std(axis=0, ddof=1)[pairs])
    adjacency = probability + probability.mT
    assert table["adjacency_mcse"].to_numpy() == pytest.approx(scale * adjacency.std(axis=0, ddof=1)[pairs])
    assert table["compelled"].to_numpy() == pytest.approx(dense[0].mean(axis=0)[pairs])
    assert table["reversible"].to_numpy() == pytest.approx((dense[1] + dense[1].mT).mean(axis=0)[pairs])


def test_a_single_group_is_refused():
    with pytest.raises(bnscale.InputError, match="group"):
        bnscale.learn(make_gaussian_frame(3, 20).assign(donor="a"), annotations={"groups": "donor"})


def test_auto_bags_when_the_chains_disagree(monkeypatch):
    monkeypatch.setattr("bnscale.learners.mcmc.convergence.ConvergenceCheck.stuck_fraction", 0.5)
    result = bnscale.learn(make_gaussian_frame(25, 60), method={"tolerance": 0.02})
    assert result.run["method"] == "bagged"
