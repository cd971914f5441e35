"""The classic methods and `optimal`, each against a reference implementation or a library."""

import itertools
import math
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import mutual_info_score

import bnscale
from bnscale.learners import optimal
from bnscale.results.evaluation import Truth, evaluate_result
from bnscale.search.branching import find_maximum_branching
from bnscale.search.integer_program import solve_integer_program
from bnscale.search.parent_sets import ParentSet
from tests.support import (
    compute_reference_bdeu,
    compute_reference_bge,
    enumerate_dags,
    get_equivalence_key,
    make_discrete_frame,
    make_gaussian_frame,
    standardize_values,
)

pytestmark = pytest.mark.usefixtures("client")

METHODS = ["search", "tabu", "k2", "chow-liu", "polytree", "pc", "optimal"]
UNIFORM = {"prior": "uniform"}


def learn_with(frame, name, method=None, **settings):
    return bnscale.learn(frame, method={"name": name, **(method or {})}, **settings)


def get_arcs(table):
    return set(zip(table["source"], table["target"], strict=True))


def get_skeleton(table):
    return set(map(frozenset, get_arcs(table)))


def get_directed(result):
    return get_arcs(result.cpdag[result.cpdag["directed"]])


def simulate_linear(edges, rows=3000):
    graph, rng, frame = nx.DiGraph(edges), np.random.default_rng(0), pd.DataFrame()
    for node in nx.topological_sort(graph):
        frame[node] = rng.standard_normal(rows) + sum(0.8 * frame[parent] for parent in graph.pred[node])
    return frame


@pytest.mark.parametrize("name", METHODS)
def test_knowledge_is_obeyed(name):
    frame = make_gaussian_frame(10, 400).assign(flat=1.5)
    knowledge = {
        "regulators": [f"x{number}" for number in range(8)],
        "roots": ["x4"],
        "leaves": ["x2"],
        "tiers": [["x6"], ["x0", "x5"]],
        "required": [["x3", "x9"]],
        "forbidden": [["x0", "x1"], ["x1", "x0"], ["x1", "x3"]],
    }
    result = learn_with(frame, name, knowledge=knowledge, model={"max_parents": 2})
    found = get_arcs(result.tables.get("best_dag", result.cpdag))
    assert len(found) >= 5
    assert ("x3", "x9") in found
    assert not found & {("x0", "x6"), ("x5", "x6"), *map(tuple, knowledge["forbidden"])}
    assert not {source for source, _ in found} & {"x2", "x8", "x9", "flat"}
    assert not {target for _, target in found} & {"x4", "flat"}
    assert result.nodes["parents"].max() <= 2
    assert nx.is_directed_acyclic_graph(nx.DiGraph(list(get_directed(result) if name == "pc" else found)))


@pytest.mark.parametrize("name", METHODS)
def test_no_parents_means_no_edges(name):
    assert learn_with(make_gaussian_frame(3, 50), name, model={"max_parents": 0}).cpdag.empty


@pytest.mark.parametrize("name", METHODS)
def test_bootstrapping_gives_confidences(name):
    frame = simulate_linear(["ab", "bc"], rows=400).assign(d=np.random.default_rng(1).standard_normal(400))
    result = learn_with(frame, name, {"bootstrap": True, "max_steps": 8})
    adjacency = result.edges.set_index(["source", "target"])["adjacency"]
    assert adjacency["a", "b"] == adjacency["b", "c"] == 1
    assert adjacency.get(("a", "c"), 0) < 0.5
    assert result.run["diagnostics"]["steps"] == 8
    assert "bags" in result.summary()


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ({"name": "mcmc", "bootstrap": True}, {}, "bootstrap applies only"),
        ({"name": "search", "alpha": 0.01}, {}, "alpha applies only"),
        ({"name": "k2", "order": ["x0", "x1"]}, {}, "omits 'x2'"),
        ({"name": "k2", "order": ["x0", "x1", "y"]}, {}, "names 'y'"),
        ({"name": "k2"}, {"knowledge": {"required": [["x2", "x0"]]}}, "against the order"),
        ({"name": "chow-liu"}, {"knowledge": {"required": [["x0", "x2"], ["x1", "x2"]]}}, "one parent"),
        ({"name": "pc"}, {"model": {"prior_mean": "zero"}}, "prior_mean"),
    ],
)
def test_what_a_method_cannot_do_is_refused(method, settings, message):
    with pytest.raises(bnscale.InputError, match=message):
        bnscale.learn(make_gaussian_frame(3, 50), method=method, **settings)


def test_tabu_ends_where_no_single_edge_helps():
    frame = standardize_values(make_gaussian_frame(6, 100))
    found = get_arcs(learn_with(frame, "tabu", model=UNIFORM).best_dag)

    def score_dag(dag):
        return sum(compute_reference_bge(frame, child, [s for s, t in dag if t == child]) for child in frame)

    nearby = [(found ^ {arc}) - {arc[::-1]} for arc in itertools.permutations(frame, 2)]
    best_nearby = max(score_dag(dag) for dag in nearby if nx.is_directed_acyclic_graph(nx.DiGraph(list(dag))))
    assert score_dag(found) >= best_nearby - 1e-6


def test_the_tabu_list_and_restarts_improve_on_hill_climbing():
    frame = make_gaussian_frame(40, 1000)
    plain, listed, restarted = (
        learn_with(frame, "tabu", {"tabu_length": length, "restarts": restarts}, model=UNIFORM).best_log_score
        for length, restarts in ((0, 0), (20, 0), (20, 10))
    )
    assert plain < listed < restarted
    assert not learn_with(frame, "tabu", {"max_steps": 5}).converged


def test_k2_is_the_greedy_choice_within_the_order():
    frame, order, expected = make_discrete_frame(6, 400), ["x3", "x0", "x5", "x1", "x4", "x2"], set()
    for index, child in enumerate(order):
        parents = []
        while True:
            choices = [parents, *([*parents, other] for other in order[:index] if other not in parents)]
            if (
                best := max(choices, key=lambda parent_set: compute_reference_bdeu(frame, child, parent_set))
            ) is parents:
                break
            parents = best
        expected |= {(parent, child) for parent in parents}
    assert get_arcs(learn_with(frame, "k2", {"order": order}, model=UNIFORM).best_dag) == expected


@pytest.mark.parametrize("name", ["chow-liu", "polytree"])
@pytest.mark.parametrize(
    "frame", [make_discrete_frame(12, 300), make_gaussian_frame(50, 60)], ids=["discrete", "continuous"]
)
def test_trees_are_networkx_spanning_trees(frame, name):
    graph, correlations = nx.Graph(), frame.corr(numeric_only=True)
    for a, b in itertools.combinations(frame, 2):
        graph.add_edge(
            a, b, weight=correlations[a][b] ** 2 if a in correlations else mutual_info_score(frame[a], frame[b])
        )
    assert get_skeleton(learn_with(frame, name).best_dag) == set(map(frozenset, nx.maximum_spanning_tree(graph).edges))


@given(st.integers(0, 10**6))
def test_the_branching_weight_matches_networkx(seed):
    rng, size = np.random.default_rng(seed), 9
    gains = np.where(rng.random((size, size)) < 0.5, rng.random((size, size)), -np.inf)
    np.fill_diagonal(gains, -np.inf)
    edges = find_maximum_branching(size, lambda child: np.append(gains[:, child], 0.0))
    expected = nx.maximum_branching(nx.DiGraph(gains.clip(0.0))).size("weight")
    assert nx.is_branching(nx.DiGraph(edges.tolist()))
    assert gains[tuple(edges.T)].sum() == pytest.approx(expected)


@pytest.mark.parametrize("name", ["polytree", "pc"])
def test_colliders_are_found_and_their_consequences_drawn(name):
    result = learn_with(simulate_linear(["ac", "bc", "cd", "de", "fe", "ag"]), name, {"alpha": 0.001})
    assert get_directed(result) == set(map(tuple, ["ac", "bc", "cd", "de", "fe"]))
    assert len(result.cpdag) == 6


def compute_reference_p_value(frame, a, b, given):
    if frame.dtypes.iloc[0].kind == "f":
        precision = np.linalg.inv(frame[[a, b, *given]].cov())
        z = math.atanh(precision[0, 1] / math.sqrt(precision[0, 0] * precision[1, 1]))
        return 2 * stats.norm.sf(abs(z) * math.sqrt(len(frame) - len(given) - 3))
    values = frame.to_numpy()
    code = lambda names: values[:, frame.columns.get_indexer(names)].sum(axis=1)  # noqa: E731

    def compute_log_likelihood(names):
        return -stats.entropy(np.unique(code(names), return_counts=True)[1])

    ratio = (
        compute_log_likelihood([a, b, *given])
        + compute_log_likelihood([*given])
        - compute_log_likelihood([a, *given])
        - compute_log_likelihood([b, *given])
    )
    return stats.chi2.sf(2 * len(frame) * ratio, 4 * 3 ** len(given))


@pytest.mark.parametrize(
    "frame", [make_discrete_frame(8, 400), make_gaussian_frame(9, 60)], ids=["discrete", "continuous"]
)
def test_pc_keeps_the_pairs_that_the_textbook_algorithm_keeps(frame):
    graph = nx.complete_graph(frame.columns)
    for size in range(len(frame.columns) - 1):
        separated = [
            (a, b)
            for a, b in graph.to_directed().edges
            for given in itertools.combinations(set(graph[a]) - {b}, size)
            if compute_reference_p_value(frame, a, b, given) > 0.05
        ]
        graph.remove_edges_from(separated)
    assert get_skeleton(learn_with(frame, "pc").cpdag) == set(map(frozenset, graph.edges))


@pytest.mark.parametrize("seed", range(4))
def test_pc_on_noisy_tests_is_acyclic_and_ignores_the_order_of_columns(seed):
    frame = make_gaussian_frame(25, 50, seed)
    first, second = (learn_with(columns, "pc", {"alpha": 0.2}) for columns in (frame, frame.iloc[:, ::-1]))
    assert nx.is_directed_acyclic_graph(nx.DiGraph(list(get_directed(first))))
    assert get_skeleton(first.cpdag) == get_skeleton(second.cpdag)
    assert get_directed(first) == get_directed(second)


def test_a_pc_run_can_be_stored_read_and_judged(tmp_path):
    edges = ["ac", "bc", "ad"]
    learn_with(simulate_linear(edges), "pc", {"alpha": 0.001}, out=tmp_path)
    result = bnscale.load(tmp_path)
    assert not (tmp_path / "best_dag.parquet").exists()
    assert result.best_log_score is None
    assert "3 edges, 2 of them directed" in result.summary()
    assert set(result.to_networkx().edges) == set(map(tuple, [*edges, "da"]))
    measures = evaluate_result(result, Truth(set(map(tuple, edges)), None))
    assert (measures["shd"], measures["skeleton_recall"], measures["precision"]) == (0, 1, 1)


def test_pc_refuses_mixed_tables_under_a_named_score():
    with pytest.raises(bnscale.InputError, match="all discrete or all continuous"):
        learn_with(make_gaussian_frame(2, 30).assign(kind=["u", "v"] * 15), "pc", model={"score": "bic"})


def make_random_sets(size, seed):
    rng = np.random.default_rng(seed)
    return [
        ParentSet(child, parents, count + 3 * rng.random() * count)
        for count in range(3)
        for child in range(size)
        for parents in itertools.combinations(set(range(size)) - {child}, count)
    ]


@given(st.integers(0, 10**6))
def test_the_integer_program_finds_the_best_of_all_dags_from_a_poor_start(seed):
    sets = make_random_sets(4, seed)
    log_posteriors = {
        (parent_set.child, frozenset(parent_set.parents)): parent_set.log_posterior for parent_set in sets
    }
    best = max(
        sum(log_posteriors.get((child, frozenset(s for s, t in dag if t == child)), -math.inf) for child in range(4))
        for dag in enumerate_dags(4)
    )
    solution = solve_integer_program(sets, np.arange(4), 100, math.inf)
    assert sum(sets[number].log_posterior for number in solution.chosen) == pytest.approx(best)
    assert solution.bound == pytest.approx(best, abs=1e-4)
    assert solve_integer_program(sets, np.arange(4), 1, math.inf).bound >= best - 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_optimal_equals_dynamic_programming(seed, monkeypatch):
    # From an empty graph, so that the search cannot be what finds the answer.
    empty_result = SimpleNamespace(best=SimpleNamespace(edges=np.empty((0, 2), np.int32)))
    monkeypatch.setattr(optimal, "search_best_dag", lambda *_, **__: empty_result)
    frame = make_discrete_frame(9, 300, seed)
    proved, summed = (learn_with(frame, name, model=UNIFORM) for name in ("optimal", "exact"))
    assert proved.converged
    assert proved.best_log_score == pytest.approx(summed.best_log_score, abs=1e-6)
    assert proved.run["diagnostics"]["bound"] == pytest.approx(proved.best_log_score, abs=1e-3)
    assert get_equivalence_key(get_arcs(proved.best_dag)) == get_equivalence_key(get_arcs(summed.best_dag))


def test_optimal_states_its_limits_and_an_open_gap():
    frame = make_gaussian_frame(12, 200)
    limited = learn_with(frame, "optimal", {"candidates": 4}, model={"max_parents": 2})
    assert "Proved: no DAG with at most 2 parents a variable among each variable's 4 candidates" in limited.summary()
    cut_short = learn_with(frame, "optimal", {"max_steps": 1}, model={"max_parents": 2})
    assert not cut_short.converged
    assert cut_short.run["diagnostics"]["gap"] > 1
    assert "NOT proved" in cut_short.summary()
    assert "nothing is proved" in learn_with(frame, "optimal", {"max_seconds": 1e-6}).summary()


def test_optimal_refuses_too_many_parent_sets():
    with pytest.raises(bnscale.InputError, match=r"Lower method\.candidates"):
        learn_with(make_gaussian_frame(200, 10), "optimal", {"candidates": "all"})
