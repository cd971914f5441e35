from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import bnscale
from bnscale.exceptions import InputError
from bnscale.preprocessing.interventions import read_regimes


def make_normal_frame(row_count, names="ABC", seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(row_count, len(names))), columns=list(names))


@pytest.mark.parametrize("row_count", [400, 2000])
def test_covariates_leave_least_squares_residuals_of_the_observed_rows(preprocess, small_sample, row_count):
    rng = np.random.default_rng(1)
    batch, age = rng.choice(["x", "y", None], row_count), rng.normal(50, 9, row_count)
    batch[[7, 8]] = "too small to be sampled"
    lane = rng.integers(1, 4, row_count)
    frame = make_normal_frame(row_count).add(3 * (batch == "x") + 0.1 * age + (lane == 2) + 1e6, axis=0)
    frame.loc[rng.random(row_count) < 0.3, "B"] = np.nan
    table = frame.assign(batch=batch, age=age, lane=lane)
    output = preprocess(table, [150], annotations={"covariates": ["batch", "age", "lane"]})
    terms = np.column_stack([pd.get_dummies(batch, dummy_na=True), age, pd.get_dummies(lane)]).astype(float)
    assert list(output.values) == list(frame)
    for name, column in frame.items():
        is_observed = column.notna()
        fitted = terms @ np.linalg.lstsq(terms[is_observed], column[is_observed])[0]
        np.testing.assert_allclose(output.values[name], column - fitted, atol=1e-6)


def test_many_covariate_levels_do_not_inflate_null_correlations(preprocess):
    frame = make_normal_frame(100, [f"g{n}" for n in range(60)]).assign(pair=(np.arange(100) // 2).astype(str))
    correlations = preprocess(frame, annotations={"covariates": "pair"}).values.corr().to_numpy()
    assert correlations[np.triu_indices(60, 1)].std() * np.sqrt(99) == pytest.approx(1, abs=0.07)


def test_a_variable_that_the_covariates_explain_becomes_constant(preprocess):
    frame = make_normal_frame(90).assign(batch=np.repeat(["a", "b", "c"], 30), C=np.repeat([0.1, 0.7, 0.3], 30))
    assert preprocess(frame, annotations={"covariates": "batch"}).values["C"].nunique() == 1


def test_groups_are_indexed_by_sorted_label(preprocess):
    donors = pd.Categorical(["b", "a ", "c", "a", "b", "c"], categories=["unused", "c", "b", "a", "a "])
    output = preprocess(make_normal_frame(6).assign(donor=donors), [2], annotations={"groups": "donor"})
    assert output.design.groups.tolist() == [1, 0, 2, 0, 1, 2]
    assert output.dataset_spec.names == ["A", "B", "C"]
    assert "Fewer than 8 groups" in output.notes


@pytest.mark.parametrize(
    ("label", "targets"),
    [
        *[
            (label, "")
            for label in (None, "", "none", "Control", "non-targeting", "NT", "ctrl_3", "wild type", "-", "NA")
        ],
        ("Stat1", "Stat1"),
        ("STAT1", "Stat1"),
        ("Stat1_g2", "Stat1"),
        ("Stat1+ctrl", "Stat1"),
        ("HLA-A, Stat1", "Stat1;HLA-A"),
        ("Stat1_HLA-A", "Stat1;HLA-A"),
        ("NO", "NO"),
        ("p38 MAPK", "p38 MAPK"),
        ("p38 MAPK;NO", "NO;p38 MAPK"),
    ],
)
def test_common_target_label_formats_are_parsed(preprocess, label, targets):
    names = ["Stat1", "HLA-A", "NO", "p38 MAPK"]
    output = preprocess(
        make_normal_frame(2, names).assign(target=[label, "Stat1"]), annotations={"interventions": "target"}
    )
    assert ";".join(names[index] for index in output.design.targets[output.design.regimes[0]]) == targets
    assert "unknown targets" not in output.notes


GENES = ["Sox2", "G1", "CTRL", "WT1", "HLA-A", "NKX2-1", "NKX2", "STAT1", "At", "6657|KLF4", "1", "2", "a_b"]


@pytest.mark.parametrize(
    ("labels", "targets"),
    [
        (
            ["Sox2-/-", "Sox2 -/-", "Sox2(+/-)", "Sox2−/−", "sgSox2", "shSOX2", "sg-Sox2", "sgSox2_1", "sgSox2-2"],
            "Sox2",
        ),
        (["Sox2 KO", "Sox2-KO", "ΔSox2", "Sox2.1", "Sox2_3", "ENSG00000181449|SOX2", "Sox2-/-; G1+/+"], "Sox2"),
        (["G1(-/-)", "G1_ctrl", "G1 CTRL", "sgG1+sgNT"], "G1"),
        (["Sox2-/- G1-/-", "sgSox2_sgG1", "Sox2|G1"], "Sox2;G1"),
        (["ctrl_1", "ctrl_g2", "CTRL_1", "Ctrl-2", "CTRL 3", "sgCTRL", "sgCtrl_1", "NTg5", "wt_1", "Sox2+/+"], ""),
        (["WT1", "WT1_g2", "sgWT1", "WT1-/-"], "WT1"),
        (["NKX2-1", "sgNKX2-1", "NKX2-1_g1"], "NKX2-1"),
        (["STAT1g2", "stat1"], "STAT1"),
        (["6657|KLF4", "KLF4", "6657", "sgKLF4"], "6657|KLF4"),
        (["6657|KLF4,HLA-A"], "HLA-A;6657|KLF4"),
        (["1_2", "1 2"], "1;2"),
        (["A_B", "a_b_g1"], "a_b"),
    ],
)
def test_labels_as_people_write_them(labels, targets):
    regimes, regime_targets, notes = read_regimes(pd.DataFrame({"guide": labels}), GENES)
    found = {
        label: ";".join(GENES[index] for index in regime_targets[regime])
        for label, regime in zip(labels, regimes, strict=True)
    }
    assert found == dict.fromkeys(labels, targets)
    assert len(notes) == 1


@pytest.mark.parametrize("label", ["wt1", "Atg5", "Sox2-OT", "Sox21"])
def test_a_similar_name_is_reported_and_is_no_target(label):
    regimes, _, notes = read_regimes(pd.DataFrame({"guide": [label, "G1"]}), GENES)
    assert regimes.tolist() == [0, 1]
    assert repr(label) in notes[1]


def test_covariates_keep_their_declared_types(preprocess, tmp_path):
    rows = np.arange(400)
    frame = make_normal_frame(400).assign(
        donor=pd.Categorical(rows % 40), dose=[Decimal(int(row)) / 8 for row in rows], treated=rows % 3 == 0
    )
    notes = preprocess(frame, annotations={"covariates": ["donor", "dose", "treated"]}).notes
    assert "'dose' (linear), 'donor' (40 levels), 'treated' (2 levels)" in notes


def test_a_word_in_a_numeric_covariate_is_rejected(preprocess):
    frame = make_normal_frame(400).assign(age=["unknown", *(str(20 + row % 60) for row in range(399))])
    with pytest.raises(InputError, match="'age' contains numbers, and also 'unknown'"):
        preprocess(frame, annotations={"covariates": "age"})


def test_several_columns_of_targets_combine_and_unknown_ones_are_counted(preprocess):
    frame = make_normal_frame(5).assign(deleted=["A", None, "B", "Z", "A,B"], raised=["B", None, None, None, None])
    output = preprocess(frame, [3], annotations={"interventions": ["deleted", "raised"], "intervention_kind": "soft"})
    assert [output.design.targets[regime] for regime in output.design.regimes] == [(0, 1), (), (1,), (), (0, 1)]
    assert output.design.targets[0] == ()
    assert output.design.is_soft
    assert "Ignored unknown targets in 1 rows: 'Z'" in output.notes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"covariates": "Batch"}, "Did you mean 'batch'"),
        ({"covariates": "sample", "nodes": ["batch", "incomplete", "same"]}, "identifiers"),
        ({"covariates": "batch"}, "annotations.nodes and knowledge.roots"),
        ({"groups": "incomplete"}, "empty in 1 rows .first in row 3"),
        ({"groups": "same"}, "all rows have the same"),
        ({"interventions": "batch"}, "none of the targets"),
    ],
)
def test_invalid_annotations_raise_input_errors(preprocess, settings, message):
    frame = make_normal_frame(6).assign(
        batch=list("xyxyxy"), sample=list("uvwxyz"), incomplete=["a", "b", None, "a", "b", "a"], same="s"
    )
    with pytest.raises(InputError, match=message):
        preprocess(frame, annotations=settings)


def test_an_annotation_is_a_root_and_a_covariate_makes_no_edges(client, tmp_path):
    rng = np.random.default_rng(3)
    samples = pd.DataFrame({"phase": rng.choice(["G1", "S"], 400), "batch": rng.integers(3, size=400)})
    frame = make_normal_frame(400).add(2 * (samples["batch"] == 1), axis=0)
    frame["A"] += 2 * (samples["phase"] == "S")
    frame.to_parquet(tmp_path / "data.parquet")
    samples.to_csv(tmp_path / "samples.tsv", sep="\t", index=False)
    result = bnscale.learn(
        tmp_path / "data.parquet",
        data={"samples": tmp_path / "samples.tsv"},
        annotations={"nodes": "phase", "covariates": "batch"},
        knowledge={"roots": ["phase"]},
        method={"name": "search"},
    )
    assert result.best_dag.to_numpy().tolist() == [["phase", "A"]]
