import networkx as nx
import pytest

import bnscale
from benchmarks.misspecified import simulate_noise
from benchmarks.textbook import simulate_decomposable
from tests.support import get_edge_pairs, make_discrete_frame, make_gaussian_frame

pytestmark = pytest.mark.usefixtures("client")


def learn_chordal(table, **settings):
    return bnscale.learn(table, method={"name": "chordal"}, **settings)


def test_a_decomposable_model_is_recovered():
    table, expected = simulate_decomposable(40, 5000, 0)
    assert len(set(map(frozenset, get_edge_pairs(learn_chordal(table).best_dag))) ^ expected) <= 2


@pytest.mark.parametrize("make_frame", [make_gaussian_frame, make_discrete_frame])
def test_the_graph_of_any_table_is_chordal_and_has_no_collider(make_frame):
    result = learn_chordal(make_frame(20, 2000), model={"max_parents": 3})
    assert len(result.best_dag) > 20
    assert nx.is_chordal(nx.Graph(get_edge_pairs(result.best_dag)))
    assert not result.cpdag["directed"].any()
    assert result.best_dag["target"].value_counts().max() <= 3


def test_noise_gets_at_most_one_edge():
    assert len(learn_chordal(simulate_noise("gaussian", 500, 20, 0)).best_dag) <= 1


def test_knowledge_is_refused():
    with pytest.raises(bnscale.InputError, match="undirected model"):
        learn_chordal(make_gaussian_frame(3, 50), knowledge={"roots": ["x0"]})
