"""Guide labels, the comparison of a target's guides, and the checkpoints of the passes."""

import numpy as np
import pandas as pd
import pytest

import bnscale
from bnscale.grn.screens.labels import read_guides

pytestmark = pytest.mark.usefixtures("client")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("A", {"A_g1": "A", "Ag2": "A", "CAV1g1": "CAV1", "CAV1_3": "CAV1", "NTg4": "", "Atg5": "Atg5", None: ""}),
        ("A", {"A-1": "A", "CAV1-1": "CAV1", "sgCAV1_2": "CAV1", "IRF1.1": "IRF1", "Non-Targeting3": "", "NT1": ""}),
        ("A", {"A-1": "A", "NKX2-1-1": "NKX2-1", "NKX2-5_g1": "NKX2-5", "NKX6-1": "NKX6-1", "WT1-1": "WT1"}),
        ("A B C", {"A": "A", "B": "B", "C": "C", "XYZ3-1": "XYZ3-1", "XYZ3-2": "XYZ3-2"}),
        ("gene_1", {"gene_1": "gene_1", "gene_2": "gene_2", "gene_3": "gene_3"}),
        ("A", {"unc-22": "unc-22", "unc-54": "unc-54", "daf-2": "daf-2"}),
        ("A", {"A_+_703.23-P1|A_-_704.23-P1": "A", "CAV1_+_7.23-P2": "CAV1", "non-targeting_01|non-targeting_02": ""}),
        ("A", {"A_CAV1": "A CAV1", "CAV1_NegCtrl0__CAV1_NegCtrl0": "CAV1", "B1+ctrl": "B1", "B1_CAV1": "B1 CAV1"}),
        ("A", {"CAV1 g1": "CAV1", "CAV1 KO": "CAV1", "857|CAV1": "CAV1", "A_pDS353": "A", "NO_SITE_1": ""}),
        ("g1 g2", {f"g{index}_g{number}": f"g{index}" for index in range(6) for number in (1, 2)}),
        ("g1 g2", {"g1": "g1", "g2": "g2", "g1_g2": "g1 g2", "g3+g4": "g3 g4"}),
    ],
)
def test_labels_are_pooled_by_target(variables, expected):
    guides = read_guides(pd.DataFrame({"guide": list(expected)}), variables.split())[0]
    is_target = guides.mark_perturbations(np.ones(len(guides.names), bool)).toarray()
    assert is_target.max() == 1
    assert [" ".join(np.array(guides.genes)[row > 0]) for row in is_target] == list(expected.values())


def test_guides_of_one_target_in_a_row_count_as_one():
    labels = pd.DataFrame({"target": ["A", "A", "A;B"], "guide": ["A_2|A_1", "A_1", "A_1;B_1"]})
    table = read_guides(labels, ["A", "B"])[0].to_frame()
    assert table.to_numpy().tolist() == [["A_1", "A", 2], ["A_1+A_2", "A", 1], ["B_1", "B", 1]]


@pytest.fixture(scope="module")
def guides(screen):
    """Two guides for each target, and for g0, g4 and g12 a third whose cells are really controls."""
    labels = screen.targets + np.resize(np.array(["-1", "-2"], object), len(screen.targets))
    labels[np.flatnonzero(screen.targets == "control")[:450]] = np.repeat(["g0-3", "g4-3", "g12-3"], 150)
    return labels


def test_failed_guides_are_flagged_and_do_not_dilute(screen, guides):
    """g4 is not measured, so only its targets show which guide failed. No guide of g8 works."""
    settings = {"data": {"variables": list(screen.counts.columns.drop("g4"))}}
    result = screen.learn(columns={"target": guides}, **settings)
    table = result.table("guides").set_index("guide")
    assert set(table.index[~table["pooled"]]) == {"g0-3", "g4-3", "g12-3"}
    assert set(table.index[~table["effective"]]) == {"g0-3", "g4-3", "g12-3", "g8-1", "g8-2"}
    measured = table.dropna(subset="efficiency")
    truth = screen.changes.stack()[zip(measured["perturbation"], measured["perturbation"], strict=True)].to_numpy()
    errors = measured["on_target_log2_fold_change"] - truth * measured["pooled"]
    assert 0.6 < np.sqrt(((errors / measured["on_target_standard_error"]) ** 2).mean()) < 1.4
    expected = screen.learn(~np.isin(guides, ["g0-3", "g4-3", "g12-3"]), **settings)
    for name in ("perturbation_effects", "perturbations"):
        actual = result.table(name).drop(columns=["qvalue", "affected_genes"], errors="ignore")
        pd.testing.assert_frame_equal(actual, expected.table(name)[actual.columns], atol=0.03)


def test_guides_of_noise_are_all_pooled(screen, guides):
    table = screen.learn(columns={"target": guides}, prepare={"shuffle": True}).table("guides")
    assert table["pooled"].all()
    assert table["effective"].mean() < 0.05


@pytest.mark.parametrize("cells_per_well", [1, 20])
def test_failed_guide_in_replicates_of_an_activation_screen(cells_per_well):
    rng = np.random.default_rng(0)
    labels = np.array([f"G{index}X_{number}" for index in range(6) for number in (1, 2)] + ["ctrl"] * 2).repeat(3)
    changes = np.vstack([(3 * np.eye(6, 60) + np.eye(6, 60, 10)).repeat(6, axis=0), np.zeros((6, 60))])
    logarithms = changes * (labels != "G2X_2")[:, None] + rng.normal(0, 0.15, changes.shape)
    wells = np.arange(len(labels)).repeat(cells_per_well)
    table = pd.DataFrame(rng.poisson(200 / cells_per_well * 2 ** logarithms[wells])).add_prefix("G").add_suffix("X")
    annotations = {"interventions": "guide", "groups": "well"}
    result = bnscale.learn(table.assign(guide=labels[wells], well=wells), preset="expression", annotations=annotations)
    assert result.table("guides").query("not pooled")["guide"].tolist() == ["G2X_2"]
    assert result.table("perturbations")["on_target_log2_fold_change"].between(2.6, 3.4).all()


def test_interrupted_run_resumes_without_repeating_a_pass(screen, guides, tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    settings = {"columns": {"target": guides}, "cluster": {"checkpoint_seconds": 0}}
    expected = screen.learn(**settings)
    with monkeypatch.context() as patch:
        patch.setattr("bnscale.workflow.screen.build_graph_tables", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            screen.learn(out=tmp_path, **settings)
    monkeypatch.delattr("bnscale.grn.screens.stages.ScreenStatistic")
    monkeypatch.delattr("bnscale.grn.screens.guides.GuideStatistic")
    resumed = screen.learn(out=tmp_path, **settings)
    assert all(resumed.table(name).equals(table) for name, table in expected.tables.items())
    assert not (tmp_path / "checkpoints").exists()
