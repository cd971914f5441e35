"""Inputs that could give a wrong answer silently."""

import numpy as np
import pandas as pd
import pytest

import bnscale
from bnscale.io.lists import read_edge_table, read_names
from bnscale.results.evaluation import Truth, evaluate_result
from tests.support import get_edge_pairs, make_gaussian_frame

pytestmark = pytest.mark.usefixtures("client")


def make_noise(rows, columns, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).standard_normal((rows, columns))).add_prefix("g")


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ("Gene5,Gene6\nGene1,Gene2\n", [("Gene5", "Gene6"), ("Gene1", "Gene2")]),
        ("Gene2,Gene1\nGene4,Gene6\n", [("Gene2", "Gene1"), ("Gene4", "Gene6")]),
        ("Gene1,Gene2\n", [("Gene1", "Gene2")]),
        ("Gene1,Gene2\nSOX9,FGF9\n", [("SOX9", "FGF9")]),
        ("source,target\nGene1,Gene2\n", [("Gene1", "Gene2")]),
    ],
)
def test_genes_called_gene1_are_no_header(tmp_path, text, pairs):
    (tmp_path / "edges.csv").write_text(text)
    assert read_edge_table(str(tmp_path / "edges.csv"))[0] == pairs


@pytest.mark.parametrize("separator", [",", "\t", "; ", " "])
def test_names_on_one_line(tmp_path, separator):
    (tmp_path / "names.txt").write_text(separator.join("ABC"))
    assert read_names(str(tmp_path / "names.txt"), set("ABCD")) == list("ABC")


@pytest.mark.parametrize(("observed_count", "max_parents"), [(0, 0), (5, 1)])
def test_a_target_set_in_nearly_every_row_gains_no_parents_from_nothing(observed_count, max_parents):
    frame = make_noise(300, 12).assign(set=[""] * observed_count + ["g0"] * (300 - observed_count))
    result = bnscale.learn(frame, annotations={"interventions": "set"})
    assert (result.best_dag["target"] == "g0").sum() <= max_parents
    assert result.edges.query("target == 'g0'")["probability"].sum() <= max_parents + 1e-9


def test_a_soft_intervention_on_every_row_orients_nothing():
    frame = make_gaussian_frame(2, 100).assign(set="x0")
    result = bnscale.learn(frame, annotations={"interventions": "set", "intervention_kind": "soft"})
    assert result.cpdag["directed"].tolist() == [False]


@pytest.mark.parametrize("columns", [10, 12])
def test_ten_rows_of_noise_give_few_edges(columns):
    assert np.mean([len(bnscale.learn(make_noise(10, columns, seed)).consensus) for seed in range(3)]) < 5


def test_a_rerun_cannot_trade_one_budget_for_another(tmp_path):
    frame = make_gaussian_frame(4, 100)
    bnscale.learn(frame, out=tmp_path, method={"name": "mcmc"})
    for budgets in ({"tolerance": 0.5, "max_steps": 100_000}, {"tolerance": 0.04, "max_steps": 1}):
        with pytest.raises(bnscale.InputError, match="tighter tolerance or a larger budget"):
            bnscale.learn(frame, out=tmp_path, method={"name": "mcmc", **budgets})


def test_the_ranking_respects_directions_and_annotation_nodes():
    frame = make_gaussian_frame(4, 200).assign(phase=lambda frame: np.where(frame["x3"] > 0, "G1", "S"))
    knowledge = {"regulators": ["x0", "x1"], "required": [["x0", "x1"]], "roots": ["phase"]}
    result = bnscale.learn(frame, preset="expression", annotations={"nodes": "phase"}, knowledge=knowledge)
    assert ("phase", "x3") in get_edge_pairs(result.best_dag)
    assert ("x1", "x0") not in get_edge_pairs(result.edges.head(6))


def test_evaluating_a_lagged_run_with_feedback():
    values = make_noise(400, 3).to_numpy(copy=True)
    for time in range(1, 400):
        values[time] += 0.6 * values[time - 1, [1, 0, 2]]
    frame = pd.DataFrame(values, columns=list("ABC")).assign(time=range(400))
    result = bnscale.learn(frame, annotations={"time": "time", "lags": 2})
    measures = evaluate_result(result, Truth({("A", "B"), ("B", "A")}, None))
    assert [measures[name] for name in ("precision", "recall", "aupr", "skeleton_auroc")] == [1, 1, 1, 1]


@pytest.mark.parametrize("scale", [1e160, 1e-200])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_units_beyond_floating_point_are_refused(scale):
    with pytest.raises(bnscale.InputError, match="'x1' are too large or too small"):
        bnscale.learn(make_gaussian_frame(3, 50) * [1, scale, 1])


def test_exact_refuses_required_parents_that_cannot_be_scored():
    with pytest.raises(bnscale.InputError, match="cannot be scored"):
        bnscale.learn(
            make_gaussian_frame(3, 4), model={"score": "bic"}, knowledge={"required": [["x0", "x2"], ["x1", "x2"]]}
        )
