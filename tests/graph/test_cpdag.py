import numpy as np
import pytest

from bnscale.graph.constraints import FORBIDDEN, REQUIRED, make_constraints, make_unconstrained_nodes
from bnscale.graph.cpdag import find_compelled_edges
from bnscale.graph.dag import make_empty_edges
from tests.support import enumerate_dags, find_compelled_by_enumeration


def find_compelled_set(dag, constraints):
    edges = np.array(list(dag), np.int32).reshape(-1, 2)
    return frozenset(map(tuple, edges[find_compelled_edges(edges, constraints)].tolist()))


def test_543_dags_on_four_nodes_form_185_equivalence_classes():
    constraints = make_constraints(make_unconstrained_nodes(4), make_empty_edges(), np.empty(0))
    cpdags = {(frozenset(map(frozenset, dag)), find_compelled_set(dag, constraints)) for dag in enumerate_dags(4)}
    assert (len(enumerate_dags(4)), len(cpdags)) == (543, 185)


@pytest.mark.parametrize("seed", range(4))
def test_compelled_edges_match_enumeration_under_constraints(seed):
    rng = np.random.default_rng(seed)
    constrained_edges = [tuple(rng.choice(5, 2, replace=False).tolist()) for _ in range(seed)]
    log_odds = dict(zip(constrained_edges, [REQUIRED, FORBIDDEN, FORBIDDEN], strict=False))
    constraints = make_constraints(
        make_unconstrained_nodes(5),
        np.array(list(log_odds), np.int32).reshape(-1, 2),
        np.array(list(log_odds.values())),
    )
    dags = [dag for dag in enumerate_dags(5) if all((edge in dag) == (value > 0) for edge, value in log_odds.items())]
    expected = find_compelled_by_enumeration(dags)
    for index in rng.choice(len(dags), 1200, replace=False):
        assert find_compelled_set(dags[index], constraints) == expected[dags[index]]
