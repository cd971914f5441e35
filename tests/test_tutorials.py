"""Runs each tutorial's code blocks in an empty directory, and checks what its text says of the results."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bnscale
from tests.test_doc_examples import ROOT, run_code_blocks


@pytest.fixture
def run_tutorial(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: run_code_blocks(ROOT / "docs" / "tutorials" / f"{name}.md", {})


def list_genes(*range_arguments):
    return {f"G{index}" for index in range(*range_arguments)}


def test_single_cell_tutorial(run_tutorial):
    names = run_tutorial("single-cell")
    effects = names["new_targets"].set_index("target")["effect"]
    assert set(effects.index) == list_genes(61, 80, 2)
    assert (np.sign(effects) == names["truth"].set_index("target")["weight"][effects.index]).all()
    expected_markers = {"B": "PAX5", "T": "TCF7", "monocyte": "SPI1"}
    for markers in (names["markers"], pd.read_csv("by_type_markers.csv")):
        assert markers.groupby("group")["regulator"].first().to_dict() == expected_markers
    assert anndata.read_h5ad("scored.h5ad").obsm["bnscale_activity"].shape == (900, 5)
    assert Path("by_type_heatmap.png").exists()


def test_screen_tutorial(run_tutorial):
    names = run_tutorial("screen")
    perturbations = names["perturbations"].set_index("perturbation")
    assert list(perturbations.index[~perturbations["effective"]]) == ["MYC"]
    assert perturbations["efficiency"].drop("MYC").to_numpy() == pytest.approx(0.75, abs=0.08)
    assert set(names["changed"]["target"]) >= {"IRF1", *list_genes(10, 30)}
    effects = names["direct"].set_index("target")["effect"]
    assert set(effects.index) == {"IRF1", *list_genes(10, 20)}
    assert effects.to_numpy() == pytest.approx(names["slopes"].loc["STAT1", effects.index], abs=0.25)
    assert pd.read_csv("predicted.csv")["target"].tolist() == names["predicted"]["target"].tolist()


def test_clinical_tutorial(run_tutorial):
    names = run_tutorial("clinical")
    patients, result, effect = names["patients"], names["result"], names["effect"]
    parents = {"treated": "age smoker", "pressure": "age bmi treated", "stroke": "age pressure smoker"}
    expected_edges = {(parent, child) for child, listed in parents.items() for parent in listed.split()}
    assert set(result.to_networkx("edges").edges) == expected_edges

    risks = (patients["stroke"] == "yes").groupby(patients["treated"]).mean()
    assert risks["yes"] > risks["no"]
    untreated_pressure = names["pressure"] + 10 * names["treated"]
    log_odds = -2 + 0.07 * (names["age"] - 60) + 0.05 * (untreated_pressure - 135) + names["smoker"]
    true_effect = np.mean(expit(log_odds - 0.5) - expit(log_odds))
    assert effect.low < true_effect < effect.high < 0
    assert effect.estimate == pytest.approx(-0.05, abs=0.01)
    assert {"age", "smoker"} <= set(effect.adjustment_set)
    assert bnscale.check_independences(result)["qvalue"].min() > 0.05
    assert names["risks"]["yes"] < names["risks"]["no"]
