"""Tests of the default search, against enumeration and on structures where greedy searches fail."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bnscale
from bnscale.parallel.connect import start_embedded_client
from bnscale.search import restart
from bnscale.search.batch_scoring import score_parent_sets
from bnscale.search.crossover import cross_dags
from bnscale.search.parent_set_graph import create_parent_set_graph
from bnscale.search.upper_bounds import compute_upper_bounds, prune_candidates
from tests.support import (
    build_test_problem,
    compute_reference_bdeu,
    compute_reference_bge,
    enumerate_posterior,
    get_equivalence_key,
    make_discrete_frame,
    make_gaussian_frame,
    standardize_values,
)

pytestmark = pytest.mark.usefixtures("client")


def run_search(data, method=None, **settings):
    frame = pd.DataFrame(data).rename(columns=str)
    return bnscale.learn(frame, method={"name": "search", **(method or {})}, **settings)


def get_arcs(result):
    return {(int(source.lstrip("x")), int(target.lstrip("x"))) for source, target in result.best_dag.to_numpy()}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["continuous", "discrete"])
def test_search_finds_the_global_optimum(kind, seed):
    if kind == "continuous":
        frame, score = standardize_values(make_gaussian_frame(4, 80, seed)), compute_reference_bge
    else:
        frame, score = make_discrete_frame(4, 300, seed), compute_reference_bdeu
    posterior = enumerate_posterior(list(frame), lambda child, parents: score(frame, child, parents))
    assert posterior[frozenset(get_arcs(run_search(frame)))] == pytest.approx(max(posterior.values()))


def test_search_recovers_twenty_parents():
    values = np.random.default_rng(0).standard_normal((1500, 60))
    values[:, 0] += 0.5 * values[:, 1:21].sum(axis=1)
    assert {arc for arc in get_arcs(run_search(values)) if 0 in arc} == {(parent, 0) for parent in range(1, 21)}


def test_search_recovers_hub_with_200_children():
    values = np.random.default_rng(0).standard_normal((500, 230))
    values[:, 1:201] += 0.8 * values[:, :1]
    assert set(nx.Graph(list(get_arcs(run_search(values))))[0]) == set(range(1, 201))


def test_search_recovers_xor_among_100_variables():
    rng = np.random.default_rng(0)
    values = rng.integers(2, size=(1000, 100))
    values[:, 0] = values[:, 40] ^ values[:, 70] ^ (rng.random(1000) < 0.1)
    xor_arcs = [arc for arc in get_arcs(run_search(values)) if set(arc) <= {0, 40, 70}]
    assert len(xor_arcs) == 2
    assert xor_arcs[0][1] == xor_arcs[1][1]


def test_search_recovers_long_chain_without_colliders():
    values = np.random.default_rng(0).standard_normal((2000, 40)).cumsum(axis=1)
    assert get_equivalence_key(get_arcs(run_search(values))) == get_equivalence_key(
        {(node, node + 1) for node in range(39)}
    )


def test_search_handles_more_variables_than_rows():
    values = np.random.default_rng(0).standard_normal((40, 120))
    values[:, 60:] += 3 * values[:, :60]
    assert set(map(frozenset, get_arcs(run_search(values)))) >= {frozenset((node, node + 60)) for node in range(60)}


def test_refinement_finds_weak_edges_that_the_subsample_misses():
    rng, row_count = np.random.default_rng(0), 400_000
    cause = rng.random(row_count) < 0.5
    strong, weak = (cause ^ (rng.random(row_count) < flip_rate) for flip_rate in (0.1, 0.495))
    result = run_search(np.column_stack([cause, strong, weak, rng.random(row_count) < 0.5]))
    assert set(map(frozenset, get_arcs(result))) == {frozenset((0, 1)), frozenset((0, 2))}


@pytest.mark.parametrize("prior", ["fair", "uniform"])
def test_upper_bounds_prune_only_non_improving_candidates(prior):
    values = make_gaussian_frame(7, 300, strength=1.5)
    frame = pd.DataFrame({name: pd.cut(values[name], 2 + index).astype(str) for index, name in enumerate(values)})
    problem = build_test_problem(frame, model={"score": "bic", "prior": prior})
    posterior, bounds, pruned_count = problem.create_posterior(), compute_upper_bounds(problem), 0
    for child, parent in itertools.permutations(range(7), 2):
        parents, candidates = np.array([parent]), np.setdiff1d(range(7), [child, parent])
        (baseline,), (extended,) = score_parent_sets(posterior, child, parents[None], candidates)
        improving = set(candidates[extended > baseline])
        count = prune_candidates(posterior, bounds, child, parents, baseline, candidates)
        assert improving <= set(candidates[:count])
        pruned_count += len(candidates) - count
    assert pruned_count > 50


def test_search_continues_after_clearing_full_parent_set_graph(monkeypatch):
    def create_small_graph(*arguments):
        graph = create_parent_set_graph(*arguments)
        return graph._replace(families=graph.families[:150])

    frame = make_gaussian_frame(15, 500)
    expected = run_search(frame)
    monkeypatch.setattr(restart, "create_parent_set_graph", create_small_graph)
    assert run_search(frame).best_log_score == pytest.approx(expected.best_log_score)


def test_larger_max_steps_is_used_and_improves_the_score():
    frame, model = make_gaussian_frame(60, 40), {"score": "aic", "prior": "uniform", "max_parents": 4}
    short, long = (run_search(frame, {"max_steps": steps}, model=model) for steps in (1, 3))
    assert not short.converged
    assert long.run["diagnostics"]["steps"] == 3
    assert long.best_log_score > short.best_log_score


def test_expired_deadline_returns_dag_with_required_edges():
    result = run_search(make_gaussian_frame(20, 100), {"max_seconds": 1e-6}, knowledge={"required": [["x5", "x2"]]})
    assert not result.converged
    assert (5, 2) in get_arcs(result)
    assert len(result.best_dag) > 10


def test_result_is_independent_of_worker_count():
    frame = make_discrete_frame(30, 300)
    with start_embedded_client(1) as client, client.as_current():
        single_worker = run_search(frame)
    pd.testing.assert_frame_equal(single_worker.best_dag, run_search(frame).best_dag)


def test_collinear_required_parents_raise_input_error():
    frame = make_gaussian_frame(3, 50).assign(duplicate=lambda frame: frame["x0"])
    with pytest.raises(bnscale.InputError, match=r"knowledge\.required.*collinear"):
        run_search(frame, model={"score": "bic"}, knowledge={"required": [["x0", "x2"], ["duplicate", "x2"]]})


@given(st.integers(0, 10**6))
def test_crossover_is_acyclic_and_no_worse_than_either_dag(seed):
    rng, size = np.random.default_rng(seed), 12
    first, second = (rng.permutation(size)[np.argwhere(np.triu(rng.random((size, size)) < 0.2, 1))] for _ in "ab")

    def get_families(edges):
        return [set(edges[edges[:, 1] == child, 0]) for child in range(size)]

    gains = rng.standard_normal(size) * np.not_equal(get_families(first), get_families(second))
    offspring = cross_dags(first, second, gains)
    is_second = np.equal(get_families(offspring), get_families(second))
    assert nx.is_directed_acyclic_graph(nx.DiGraph(offspring.tolist()))
    assert (is_second | np.equal(get_families(offspring), get_families(first))).all()
    assert gains[is_second].sum() >= max(0.0, gains.sum()) - 1e-6


def test_crossover_takes_each_region_from_the_better_dag():
    first, second = np.array([[0, 1], [2, 3]]), np.array([[1, 0], [3, 2]])
    assert cross_dags(first, second, np.array([5.0, -6.0, 5.0, -4.0])).tolist() == [[0, 1], [3, 2]]


def test_alarm_scores_above_its_true_graph(shared):
    result = bnscale.learn(
        shared / "bench" / "alarm_10k.parquet", method={"name": "search"}, model={"score": "bic", "prior": "uniform"}
    )
    frame = pd.read_parquet(shared / "bench" / "alarm_10k.parquet")
    truth = pd.read_csv(shared / "bench" / "alarm_10k.truth.tsv", sep="\t")
    true_score = 0.0
    for child in frame:
        parents = list(truth.loc[truth["target"] == child, "source"])
        cell_counts, totals = (
            frame.value_counts([*parents, child]),
            frame.assign(all=0).value_counts([*parents, "all"]),
        )
        parameter_count = frame[parents].nunique().prod() * (frame[child].nunique() - 1)
        true_score += (
            cell_counts @ np.log(cell_counts) - totals @ np.log(totals) - parameter_count * np.log(len(frame)) / 2
        )
    assert result.best_log_score >= true_score + 201  # the score that BOSS reaches
