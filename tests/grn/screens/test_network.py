"""Direct edges, predictions, routing, and the commands on a screen's output directory."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from bnscale.cli.main import main
from bnscale.exceptions import InputError

pytestmark = pytest.mark.usefixtures("client")


def get_probable_edges(result):
    return set(result.edges.query("probability > 0.5")[["source", "target"]].itertuples(index=False, name=None))


def test_direct_edges_exclude_indirect_effects_and_include_feedback(screen, result):
    significant = result.table("perturbation_effects").query("qvalue < 0.05 and perturbation != target")
    expected = screen.edges - {("g8", "g9")}
    assert len(significant) > 1.5 * len(expected)
    assert len(get_probable_edges(result) ^ expected) <= 2
    assert {("g0", "g1"), ("g1", "g2"), ("g2", "g3"), ("g3", "g0")} <= get_probable_edges(result)
    slopes = result.edges.set_index(["source", "target"])["effect"][sorted(expected)]
    assert (slopes - screen.weights.stack()[slopes.index]).abs().mean() < 0.1


def test_failed_guide_leaves_edges_at_their_prior(result):
    probabilities = result.edges.query("source == 'g8'")["probability"]
    np.testing.assert_allclose(probabilities, np.full(39, result.run["diagnostics"]["edge_rate"]), rtol=1e-5)
    assert result.edges.query("source == 'g8'")["effect"].isna().all()


def test_intervals_of_direct_effects_cover(screen, result):
    edges = result.edges.dropna(subset="effect").set_index(["source", "target"])
    truth = screen.weights.stack()[edges.index]
    is_covered = truth.between(edges["effect_low"], edges["effect_high"])
    assert is_covered.mean() > 0.92
    assert is_covered[truth != 0].mean() > 0.85
    assert (edges["effect_high"] - edges["effect_low"]).median() < 0.35


def test_coexpression_helps_only_as_far_as_the_shifts_confirm_it(make_screen, monkeypatch):
    screen = make_screen(cell_count=40, weight=0.35)
    informed = get_probable_edges(screen.learn())
    null = make_screen(weight=0.0)
    shared_noise = np.random.default_rng(0).poisson(6, (len(null.counts), 20)).repeat(2, axis=1)
    correlated = replace(null, counts=null.counts + shared_noise).learn()
    assert len(correlated.table("coexpression").query("correlation > 0.1")) >= 30
    assert get_probable_edges(correlated) == set()
    monkeypatch.setattr("bnscale.grn.screens.coexpression.MIN_ROWS", np.inf)
    assert len(informed ^ screen.edges) < len(get_probable_edges(screen.learn()) ^ screen.edges)


def test_strong_hidden_state_creates_no_edges(make_screen):
    assert get_probable_edges(make_screen(weight=0.0, state_scale=1.0).learn()) == set()


def test_unmeasured_target_is_a_source(screen):
    result = screen.learn(data={"variables": list(screen.counts.columns.drop("g4"))})
    assert ("g4", "g5") in get_probable_edges(result)
    assert result.nodes.set_index("name").loc["g4", ["missing", "may_be_child"]].tolist() == [1.0, False]
    assert "g4" in result.to_html()


def test_knowledge_constrains_the_edges(screen):
    knowledge = {"forbidden": [["g0", "g1"]], "required": [["g7", "g20"]], "leaves": ["g4"]}
    edges = get_probable_edges(screen.learn(knowledge=knowledge))
    assert ("g7", "g20") in edges
    assert not edges & {("g0", "g1"), ("g4", "g5")}


def test_shuffled_labels(screen):
    assert get_probable_edges(screen.learn(prepare={"shuffle": True})) == set()
    assert len(screen.learn(summary={"shuffled_fdr": 0.05}).table("beyond_chance_edges")) >= 28


def test_held_out_knockdowns_are_predicted_better_than_by_correlation(make_screen):
    screen, genes = make_screen(state_scale=0.5), [f"g{index}" for index in range(0, 40, 5)]
    table = screen.learn(~np.isin(screen.targets, genes)).predict_perturbation(genes).query("perturbation != target")
    table = table.set_index(["perturbation", "target"])
    truth, correlations = screen.changes.stack()[table.index], screen.counts[screen.targets == "control"].corr().stack()
    assert truth.corr(table["log2_fold_change"]) > max(0.7, 0.15 - truth.corr(correlations))
    assert truth.between(table["low"], table["high"]).mean() > 0.9


def test_failed_guide_is_predicted_and_a_pair_adds_up(result):
    table = result.predict_perturbation(["g8", "g0", "g4", "g0+g4"]).set_index(["perturbation", "target"])
    changes = table["log2_fold_change"]
    assert changes["g8", "g8"] == pytest.approx(-2, abs=0.2)  # the measured change is 0
    np.testing.assert_allclose(changes["g0+g4"], changes["g0"] + changes["g4"])
    with pytest.raises(InputError, match="'g100' was neither measured nor perturbed"):
        result.predict_perturbation("g0+g100")


def test_relations_are_per_unit_of_the_source(screen, result):
    relations = result.relations("g4").set_index("target")
    assert relations.loc["g6", "ancestor"] > 0.9
    assert relations.loc["g6", "total_effect"] == pytest.approx(screen.changes.loc["g4", "g6"] / -2, abs=0.1)
    assert abs(relations.loc["g6", "direct_effect"]) < 0.05
    assert relations.loc["g6", "direct_effect_low"] <= 0 <= relations.loc["g6", "direct_effect_high"]
    edge = result.edges.set_index(["source", "target"]).loc["g4", "g5"]
    assert relations.loc["g5", ["direct_effect_low", "direct_effect_high"]].tolist() == pytest.approx(
        edge[["effect_low", "effect_high"]].tolist(), abs=1e-3
    )


def test_saved_preprocessing_removes_the_depth(screen, result):
    transformed = result.preprocessing.transform_frame(screen.counts)
    assert transformed.mean(axis=1).std() < 0.4 * np.log2(1 + screen.counts).mean(axis=1).std()


def test_a_design_with_few_variables_gets_a_dag_and_effects(make_screen):
    result = make_screen(gene_count=12).learn(method={"max_steps": 2}, summary={"importance": "probability"})
    assert result.run["method"] == "bagged"
    assert "fewer than 20 variables" in result.run["preparation"][-1]
    assert result.table("perturbation_effects").query("perturbation == target")["log2_fold_change"].median() < -1


def test_required_screen_names_what_prevents_it(screen):
    with pytest.raises(InputError, match=r"model.screen is on, but prepare.discretize is set"):
        screen.learn(model={"screen": True}, prepare={"discretize": "quantiles"})


def test_commands(screen, result, tmp_path):
    def run_command(*arguments):
        outcome = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert outcome.exit_code == 0, outcome.output
        return outcome.output

    pd.DataFrame(sorted(screen.edges), columns=["source", "target"]).to_csv(
        truth := tmp_path / "truth.csv", index=False
    )
    run_command("perturb", result.folder, "g0", "g1+g5", "--out", tmp_path / "predicted.csv")
    predicted = pd.read_csv(tmp_path / "predicted.csv")
    assert list(predicted) == ["perturbation", "target", "log2_fold_change", "low", "high"]
    assert len(predicted) == 80
    assert "39 of 40 perturbations had a detectable effect" in result.summary()
    for name in ("network.graphml", "network.h5ad", "network.csv"):
        run_command("export", result.folder, "--out", tmp_path / name)
    for arguments in (["report"], ["evaluate", truth], ["relations", "g0"], ["compare", result.folder]):
        run_command(arguments[0], result.folder, *arguments[1:])


def test_the_node_moments_describe_the_output_of_the_saved_preprocessing(screen, result):
    values, nodes = result.preprocessing.transform_frame(screen.counts), result.nodes.set_index("name")
    assert values.mean().to_numpy() == pytest.approx(nodes.loc[values.columns, "mean"], abs=0.05)
    assert values.std().to_numpy() == pytest.approx(nodes.loc[values.columns, "sd"], rel=0.05)
