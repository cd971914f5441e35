"""Features and diagnostics computed from the sampled DAGs."""

from collections import Counter

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import bnscale
from bnscale.posterior.diagnostics import compute_split_r_hat, compute_standard_errors, estimate_effective_sample_size
from bnscale.posterior.selection import build_consensus_dag, select_by_model_expected_fdr
from tests.support import (
    compute_edge_probabilities,
    compute_reference_bge,
    enumerate_posterior,
    find_compelled_by_enumeration,
    get_edge_pairs,
    get_equivalence_key,
    is_acyclic,
    make_gaussian_frame,
    standardize_values,
    to_edge_matrix,
)

pytestmark = pytest.mark.usefixtures("client")


def list_ancestor_pairs(dag):
    return nx.transitive_closure_dag(nx.DiGraph(dag)).edges


def list_markov_blanket_pairs(dag):
    return nx.moral_graph(nx.DiGraph(dag)).to_directed().edges


def test_relations_dominance_and_classes_match_brute_force():
    frame = make_gaussian_frame(4, 150)
    frame["x0"] = np.random.default_rng(1).standard_normal(150)
    frame["x3"] += frame["x0"]
    posterior = enumerate_posterior(
        list(frame), lambda *family: compute_reference_bge(standardize_values(frame), *family)
    )
    result = bnscale.learn(frame, method={"name": "exact"}, summary={"samples": 6000})
    compelled = find_compelled_by_enumeration(posterior)
    compelled_ancestry = compute_edge_probabilities(posterior, 4, lambda dag: list_ancestor_pairs(compelled[dag]))
    for column, expected in (
        ("ancestor", compute_edge_probabilities(posterior, 4, list_ancestor_pairs)),
        ("markov_blanket", compute_edge_probabilities(posterior, 4, list_markov_blanket_pairs)),
        ("compelled_ancestor", compelled_ancestry),
    ):
        assert to_edge_matrix(result.table("relations"), frame, column) == pytest.approx(expected, abs=0.03)
    assert result.nodes["dominance"].tolist() == pytest.approx(
        (compelled_ancestry**2 * (compelled_ancestry > 0.5)).sum(axis=1), abs=0.06
    )
    assert result.nodes["dominance"].max() > 0
    classes = Counter()
    for dag, probability in posterior.items():
        classes[get_equivalence_key(dag)] += probability
    class_probabilities = result.table("classes").groupby("rank")["probability"].first()
    assert class_probabilities.head(3).tolist() == pytest.approx(
        [probability for _, probability in classes.most_common(3)], abs=0.03
    )
    requested = result.relations(["x2"])
    assert requested.equals(result.table("relations").query("source == 'x2'").reset_index(drop=True))


def test_effects_have_data_units_and_regression_intervals():
    rng = np.random.default_rng(0)
    dose = 10 * rng.standard_normal(2000)
    level = 0.2 * dose + rng.standard_normal(2000)
    frame = pd.DataFrame({"dose": dose, "level": level, "response": -3 * level + rng.standard_normal(2000)})
    result = bnscale.learn(frame, knowledge={"tiers": [["dose"], ["level"], ["response"]]})
    effects = result.table("relations").set_index(["source", "target"])
    assert effects.loc[("dose", "response"), "total_effect"] == pytest.approx(-0.6, abs=0.03)
    assert effects.loc[("dose", "response"), "direct_effect"] == pytest.approx(0, abs=0.01)
    direct = effects.loc[("dose", "level")]
    width = 2 * 1.96 / (10 * np.sqrt(2000))
    assert direct["direct_effect_high"] - direct["direct_effect_low"] == pytest.approx(width, rel=0.15)


def build_edge_table(probabilities):
    rows = []
    for (source, target), (forward, backward) in probabilities.items():
        rows += [(source, target, forward, forward + backward), (target, source, backward, forward + backward)]
    return pd.DataFrame(rows, columns=["source", "target", "probability", "adjacency"])


def test_consensus_reverses_least_probable_edge_of_cycle():
    edges = build_edge_table({(0, 1): (0.9, 0.1), (1, 2): (0.8, 0.2), (2, 0): (0.6, 0.3), (2, 3): (0.3, 0.1)})
    graph = build_consensus_dag(edges, max_parents=3)
    assert get_edge_pairs(graph) == {(0, 1), (1, 2), (0, 2)}
    assert is_acyclic(graph)


def test_selection_stops_where_expected_fdr_exceeds_rate():
    edges = build_edge_table({(0, 1): (1.0, 0.0), (1, 2): (0.5, 0.4), (2, 3): (0.1, 0.7), (0, 3): (0.2, 0.1)})
    selected = select_by_model_expected_fdr(edges, 0.11)
    assert get_edge_pairs(selected) == {(0, 1), (1, 2), (3, 2)}
    assert selected["model_expected_fdr"].tolist() == pytest.approx([0, 0.05, 0.1])


def test_standard_errors_match_ar1_process_and_detect_stuck_chains():
    series = lfilter([1], [1, -0.6], np.random.default_rng(0).standard_normal((4, 200, 300)), axis=1)
    assert compute_standard_errors(series).mean() == pytest.approx(1 / 0.4 / np.sqrt(800), rel=0.1)
    assert estimate_effective_sample_size(series[:, :, 0]) == pytest.approx(800 * 0.4 / 1.6, rel=0.4)
    assert compute_split_r_hat(series[:, :, 0]) < 1.05
    stuck = np.repeat([[0.0], [0.0], [1.0], [1.0]], 50, axis=1)
    assert compute_standard_errors(stuck[:, :, None])[0] > 0.25
    assert compute_split_r_hat(stuck) > 10
    assert compute_split_r_hat(np.ones((4, 50))) < 1.01
