from itertools import combinations, product

import networkx as nx
import pandas as pd
import pytest

from bnscale.exceptions import InputError
from bnscale.models import d_separated, equivalent, markov_blanket, random_network, read_dag


@pytest.mark.parametrize("seed", range(6))
def test_separation_and_blankets_match_networkx(seed):
    network = random_network(7, 2.5, seed=seed)
    graph = nx.DiGraph(network.edges)
    for first, second in combinations(graph, 2):
        others = sorted(set(graph) - {first, second})
        for given in [(), *combinations(others, 1), *combinations(others, 2)]:
            expected = nx.is_d_separator(graph, first, second, set(given))
            assert d_separated(network, first, second, given) == expected
    assert all(markov_blanket(graph, name) == sorted(nx.moral_graph(graph)[name]) for name in graph)


def test_the_543_dags_on_four_nodes_make_185_classes():
    classes = {}
    for edges in product(*([None, pair, pair[::-1]] for pair in combinations("abcd", 2))):
        graph = nx.DiGraph([edge for edge in edges if edge])
        graph.add_nodes_from("abcd")
        if nx.is_directed_acyclic_graph(graph):
            representatives = classes.setdefault(frozenset(map(frozenset, graph.edges)), [])
            if not any(equivalent(graph, other) for other in representatives):
                representatives.append(graph)
    assert sum(map(len, classes.values())) == 185  # Gillispie and Perlman (2002)
    assert not equivalent([("a", "b")], [("a", "c")])


def test_a_dag_is_read_from_any_form(tmp_path):
    edges = pd.DataFrame({"source": ["a", "b", "c"], "target": ["c", "c", "a"], "label": [1, 1, 0]})
    edges.to_parquet(tmp_path / "dag.parquet")
    edges.to_csv(tmp_path / "dag.csv", sep=";", index=False)
    pairs = [("a", "c"), ("b", "c")]
    for graph in (edges, tmp_path / "dag.parquet", tmp_path / "dag.csv", pairs, nx.DiGraph(pairs)):
        assert read_dag(graph) == {"a": (), "b": (), "c": ("a", "b")}


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ([("a", "b"), ("b", "a")], "cycle"),
        (nx.Graph([("ab", "cd")]), "DiGraph"),
        (pd.DataFrame({"source": ["a"], "target": ["b"], "directed": [False]}), "undirected edges"),
        (pd.DataFrame({"a": [1], "b": [2]}), "source and target"),
        ("absent.tsv", "Cannot read"),
    ],
)
def test_invalid_graphs_are_rejected(graph, message):
    with pytest.raises(InputError, match=message):
        read_dag(graph)
