"""Candidate parents accelerate the chains, but must not change the posterior that they sample."""

import numpy as np
import pandas as pd
import pytest

import bnscale
from bnscale.models import random_network, simulate
from tests.support import to_edge_matrix

pytestmark = pytest.mark.usefixtures("client")


def learn_likely_neighbors(values, node):
    frame = pd.DataFrame(values).rename(columns=str)
    edges = bnscale.learn(frame, method={"name": "mcmc", "chains": 2, "max_steps": 256}).edges
    return set(edges.loc[(edges["target"] == str(node)) & (edges["adjacency"] > 0.9), "source"].astype(int))


def test_recovers_node_with_20_parents():
    values = np.random.default_rng(0).standard_normal((1500, 60))
    values[:, 0] += 0.5 * values[:, 1:21].sum(axis=1)
    assert learn_likely_neighbors(values, 0) == set(range(1, 21))


def test_recovers_hub_with_200_children():
    values = np.random.default_rng(0).standard_normal((500, 230))
    values[:, 1:201] += 0.8 * values[:, :1]
    assert learn_likely_neighbors(values, 0) == set(range(1, 201))


def test_recovers_xor_among_100_variables():
    rng = np.random.default_rng(0)
    values = rng.integers(2, size=(1000, 100))
    values[:, 0] = values[:, 40] ^ values[:, 70] ^ (rng.random(1000) < 0.1)
    frame = pd.DataFrame(values).rename(columns=str)
    edges = bnscale.learn(frame, method={"name": "mcmc"}).edges
    # Any of the three may be the child of the other two.
    xor_names = ["0", "40", "70"]
    expected = to_edge_matrix(
        bnscale.learn(frame[xor_names], method={"name": "exact"}, model={"max_parents": 2}).edges, xor_names
    )
    assert to_edge_matrix(edges, xor_names).sum() == pytest.approx(2, abs=0.02)
    assert to_edge_matrix(edges, xor_names) == pytest.approx(expected, abs=0.15)


def test_samples_large_parent_set_that_is_an_isolated_mode():
    table = simulate(random_network(10, 3.8, 3, 62), 1268, 62)
    exact, sampled = (
        bnscale.learn(table, model={"max_parents": 5}, method={"name": name, "tolerance": 0.03})
        for name in ("exact", "mcmc")
    )
    assert exact.nodes["parents"].max() >= 4
    names = table.column_names
    assert to_edge_matrix(sampled.edges, names) == pytest.approx(to_edge_matrix(exact.edges, names), abs=0.05)


def test_finds_an_isolated_mode_that_no_restart_reaches():
    table = simulate(random_network(15, 3.5252710206192974, None, 72), 507, 72)
    model = {"score": "bge", "max_parents": 5}
    exact, sampled = (bnscale.learn(table, seed=72, model=model, method={"name": name}) for name in ("exact", "mcmc"))
    names = table.column_names
    assert to_edge_matrix(sampled.edges, names) == pytest.approx(to_edge_matrix(exact.edges, names), abs=0.05)
