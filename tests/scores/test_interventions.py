import numpy as np
import pandas as pd
import pytest

import bnscale
from tests.support import (
    build_test_problem,
    compute_dirichlet_evidence,
    compute_edge_probabilities,
    compute_reference_bdeu,
    compute_reference_bge,
    enumerate_posterior,
    find_compelled_by_enumeration,
    get_equivalence_key,
    make_discrete_frame,
    make_gaussian_frame,
    score_named_family,
    standardize_values,
    to_edge_matrix,
)

pytestmark = pytest.mark.usefixtures("client")

ROWS = 120
TARGETS = pd.Series(np.random.default_rng(0).choice(["", "", "x1", "x1,x2", "x3"], ROWS))
TARGETS[7] = "x0"
FAMILIES = [("x1", []), ("x1", ["x0", "x2"]), ("x0", ["x2"]), ("x2", ["x0", "x1", "x3"]), ("x3", ["x0", "x2"])]


def is_intervened(variable):
    return TARGETS.str.contains(variable)


def compute_scores(frame, kind, families=FAMILIES, **settings):
    annotations = {"interventions": "targets", "intervention_kind": kind}
    problem = build_test_problem(frame.assign(targets=TARGETS), annotations=annotations, **settings)
    return [score_named_family(problem, frame, *family) for family in families]


def test_a_hard_intervention_drops_rows_from_its_continuous_target_only():
    frame = make_gaussian_frame(5, ROWS)
    families = [*FAMILIES, ("x4", ["x0", "x2"])]
    expected = [
        compute_reference_bge(standardize_values(frame)[~is_intervened(child)], child, parents)
        for child, parents in families
    ]
    assert compute_scores(frame, "hard", families) == pytest.approx(expected, abs=1e-8)


def test_a_soft_intervention_shifts_a_continuous_mean():
    frame = make_gaussian_frame(4, ROWS)
    shifted = frame.assign(x1=frame["x1"] - 50 * is_intervened("x1"))
    raw, families = {"prepare.standardize": False, "model.score": "bge"}, FAMILIES[:2]
    assert compute_scores(shifted, "soft", families, **raw) == pytest.approx(
        compute_scores(frame, "soft", families, **raw)
    )
    assert compute_scores(shifted, "soft", families, **raw) != pytest.approx(
        compute_scores(frame, "hard", families, **raw)
    )


def test_discrete_targets_lose_the_rows_or_get_a_second_table():
    frame = make_discrete_frame(4, ROWS)
    hard = [
        compute_dirichlet_evidence(frame[~is_intervened(child)], child, parents, 3, 3.0 ** -(len(parents) + 1))
        for child, parents in FAMILIES
    ]
    soft = [
        compute_reference_bdeu(frame.assign(set=is_intervened(child)), child, [*parents, "set"])
        for child, parents in FAMILIES
    ]
    assert compute_scores(frame, "hard") == pytest.approx(hard, abs=1e-8)
    assert compute_scores(frame, "soft") == pytest.approx(soft, abs=1e-8)


def test_a_continuous_target_in_a_mixed_table_loses_the_rows():
    frame = make_gaussian_frame(4, ROWS).assign(x0=lambda frame: np.where(frame["x0"] > 0, "high", "low"))
    settings = {"model.score": "aic", "prepare.standardize": False}
    observed = build_test_problem(frame[~is_intervened("x1")], **settings)
    expected = [score_named_family(observed, frame, *family) for family in FAMILIES[:2]]
    assert compute_scores(frame, "hard", FAMILIES[:2], **settings) == pytest.approx(expected, abs=1e-6)


def test_the_posterior_and_its_interventional_cpdags_match_brute_force():
    frame = make_gaussian_frame(4, ROWS, strength=0.3)
    targets = TARGETS.where(TARGETS == "x1,x2", "")
    posterior = enumerate_posterior(
        list(frame),
        lambda child, parents: compute_reference_bge(
            standardize_values(frame)[~targets.str.contains(child)], child, parents
        ),
    )

    def get_interventional_key(dag):
        """Hauser and Bühlmann: equivalent, and with one skeleton once the targets' incoming edges are cut."""
        return get_equivalence_key(dag), get_equivalence_key({edge for edge in dag if edge[1] not in (1, 2)})[0]

    compelled = find_compelled_by_enumeration(posterior, get_interventional_key)
    method = {"name": "exact", "tolerance": 0.02}
    edges = bnscale.learn(frame.assign(targets=targets), annotations={"interventions": "targets"}, method=method).edges
    assert to_edge_matrix(edges, frame) == pytest.approx(compute_edge_probabilities(posterior, 4), abs=1e-6)
    assert to_edge_matrix(edges, frame, "compelled") == pytest.approx(
        compute_edge_probabilities(posterior, 4, compelled.get), abs=0.02
    )


def test_sachs_arcs_are_oriented_by_the_interventions(shared):
    directory = shared / "sachs"
    data = {"samples": directory / "discrete_samples.tsv"}
    edges = bnscale.learn(directory / "discrete.parquet", data=data, annotations={"interventions": "intervened"}).edges
    found = set(map(tuple, edges.loc[edges["probability"] > 0.5, ["source", "target"]].to_numpy()))
    reference = set(map(tuple, pd.read_csv(directory / "truth_17.tsv", sep="\t").to_numpy()))
    assert len(found & reference) >= 16
    assert len(found - reference) <= 10
