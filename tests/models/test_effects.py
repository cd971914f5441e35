import json
from itertools import combinations, permutations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bnscale
from bnscale import InputError
from bnscale.models.effects.graphs import find_adjustment

pytestmark = pytest.mark.usefixtures("client")
TIERS = {"tiers": [["z"], ["x"], ["y"]]}


def simulate_confounded(seed=0, row_count=2000):
    z, x, y = np.random.default_rng(seed).normal(size=(3, row_count))
    x += 0.8 * z
    return pd.DataFrame({"z": z, "x": x, "y": y + 0.5 * x + z})


def satisfies_adjustment_criterion(graph, source, target, covariates):
    """Shpitser et al. (2010), by enumerating paths."""
    descendants = {name: nx.descendants(graph, name) | {name} for name in graph}
    for path in nx.all_simple_paths(graph.to_undirected(), source, target):
        if nx.is_path(graph, path):
            if any(descendants[name] & covariates for name in path[1:]):
                return False
        elif all(
            descendants[middle] & covariates
            if graph.has_edge(left, middle) and graph.has_edge(right, middle)
            else middle not in covariates
            for left, middle, right in zip(path, path[1:], path[2:], strict=False)
        ):
            return False
    return True


def test_adjustment_sets_satisfy_the_criterion():
    rng, confounded_count = np.random.default_rng(0), 0
    for _ in range(60):
        graph = nx.empty_graph("abcdefg", nx.DiGraph)
        graph.add_edges_from(pair for pair in combinations("abcdefg", 2) if rng.random() < 0.4)
        for source, target in permutations(graph, 2):
            adjustment = find_adjustment(graph.pred, source, target)
            assert (adjustment is not None) == nx.has_path(graph, source, target)
            if adjustment:
                assert satisfies_adjustment_criterion(graph, source, target, set(adjustment.covariates))
                confounded_count += not satisfies_adjustment_criterion(graph, source, target, set())
    assert confounded_count > 50


def test_slope_matches_least_squares_with_and_without_rows(tmp_path, run_command):
    frame = simulate_confounded()
    design = np.c_[frame[["x", "z"]], np.ones(len(frame))]
    weights, squares = np.linalg.lstsq(design, frame["y"])[:2]
    width = 2 * 1.96 * np.sqrt(squares[0] / len(frame) * np.linalg.inv(design.T @ design)[0, 0])
    effect = bnscale.learn(frame, knowledge=TIERS, out=tmp_path / "run").estimate_effect("x", "y")
    assert effect.estimate == pytest.approx(weights[0])
    assert effect.high - effect.low == pytest.approx(width, rel=0.06)
    assert (effect.adjustment_set, effect["path_probability"], effect.is_identified) == (["z"], 1.0, True)
    stored = json.loads(run_command("effect run x y --json"))
    assert stored["estimate"] == pytest.approx(weights[0], abs=0.01)
    assert stored["high"] - stored["low"] == pytest.approx(width, rel=0.15)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    doubled = json.loads(run_command("effect run x y --data rows.csv --values 1 3 --json"))
    assert doubled["estimate"] == pytest.approx(2 * weights[0], rel=1e-5)
    assert "No graph of the run" in run_command("effect run y x")
    assert "no variable 'w'" in run_command("effect run w x", 2)
    assert "finite numbers" in run_command("effect run x y --data rows.csv --values a b", 2)


@pytest.mark.parametrize("method", ["auto", "search"])
def test_unidentified_direction_lists_both_answers(method):
    x, noise = np.random.default_rng(1).normal(size=(2, 1000))
    result = bnscale.learn(pd.DataFrame({"x": x, "y": 2 * x + noise}), method={"name": method})
    effect = bnscale.effect(result, "x", "y")
    assert effect.path_probability == pytest.approx(0.5, abs=0.1)
    assert effect.low < 2 < effect.high
    assert sorted(answer["estimate"] for answer in effect.possible_effects) == pytest.approx([0, 2], abs=0.1)
    assert "direction is not identified" in repr(effect)
    if method == "auto":
        row = result.relations("x").iloc[0]
        assert 1.8 < row["total_effect_low"] < row["total_effect"] < row["total_effect_high"] < 2.2


def test_risk_difference_matches_closed_form():
    rng = np.random.default_rng(2)
    z = rng.normal(size=4000)
    x = rng.random(4000) < expit(z)
    frame = pd.DataFrame({"z": z, "x": x, "y": rng.random(4000) < expit(x + 1.5 * z - 1)})
    result = bnscale.learn(frame, knowledge=TIERS)
    effect = result.estimate_effect("x", "y")
    assert effect.low < np.mean(expit(1.5 * z) - expit(1.5 * z - 1)) < effect.high < effect.low + 0.08
    assert effect.measure == "change in P(y = True) from x = False to True"
    assert result.estimate_effect("x", "y", state=False).estimate == pytest.approx(-effect.estimate)
    with pytest.raises(InputError, match="lack the values"):
        result.estimate_effect("x", "y", frame[frame["x"]])


def test_nominal_contrasts_match_stratified_frequencies():
    rng = np.random.default_rng(3)
    z = rng.integers(2, size=5000)
    x = np.where(rng.random(5000) < 0.4, z, rng.integers(3, size=5000))
    y = np.where(rng.random(5000) < 0.6, (x + z) % 3, rng.integers(3, size=5000))
    frame = pd.DataFrame({"z": z, "x": x, "y": y}).map("abc".__getitem__)
    result = bnscale.learn(frame, knowledge=TIERS)
    contrasts = result.estimate_effect("x", "y").contrasts
    relation = result.relations().set_index(["source", "target"]).loc[("x", "y")]
    largest = max(contrasts, key=lambda contrast: abs(contrast["estimate"]))
    assert relation["total_effect"] == largest["estimate"] != contrasts[-1]["estimate"]
    assert relation["measure"] == f"change in P(y = {largest['state']}) from x = a to {largest['end']}"
    assert len(contrasts) == 6
    for contrast in contrasts:
        risks = frame["y"].eq(contrast["state"]).groupby([frame["x"], frame["z"]]).mean()
        expected = (risks[contrast["end"]] - risks["a"]) @ frame["z"].value_counts(normalize=True)
        assert contrast["estimate"] == pytest.approx(expected, abs=0.003)


def test_curved_effect_and_confounder():
    z, x, noise = np.random.default_rng(4).normal(size=(3, 3000))
    x += 0.7 * z**2
    result = bnscale.learn(pd.DataFrame({"z": z, "x": x, "y": 2 * np.tanh(x) + z**2 + noise}), knowledge=TIERS)
    assert result.estimate_effect("x", "y").estimate == pytest.approx(np.mean(2 / np.cosh(x) ** 2), abs=0.08)
    assert result.estimate_effect("x", "y", values=(-1, 1)).estimate == pytest.approx(4 * np.tanh(1), abs=0.25)


def test_covariates_groups_and_outliers_do_not_bias_the_slope():
    frame, tiers = simulate_confounded(5), {"tiers": [["x"], ["y"]]}
    rounded = np.round(frame["z"] * 4)
    grouped = frame.assign(y=frame["y"] - frame["z"] + rounded / 4, z=rounded.astype(str))
    corrupted = frame.assign(y=frame["y"].mask(frame.index == 7, 99999.0))
    for result in (
        bnscale.learn(frame, knowledge=tiers, annotations={"covariates": "z"}),
        bnscale.learn(grouped, knowledge=tiers, annotations={"groups": "z"}),
        bnscale.learn(corrupted, knowledge=TIERS),
    ):
        assert result.estimate_effect("x", "y").estimate == pytest.approx(0.5, abs=0.07)


def test_rows_with_an_intervened_target_are_excluded():
    frame = simulate_confounded(6).assign(do=["y", ""] * 1000)
    frame.loc[frame["do"] == "y", "y"] = np.random.default_rng(7).normal(size=1000)
    result = bnscale.learn(frame, knowledge=TIERS, annotations={"interventions": "do"})
    assert result.estimate_effect("x", "y").estimate == pytest.approx(0.5, abs=0.1)


def test_compare_lists_a_changed_mechanism_but_not_a_changed_cause():
    def learn_pair(seed, slope, deviation=1.0):
        x, noise = np.random.default_rng(seed).normal(size=(2, 1000))
        return bnscale.learn(pd.DataFrame({"x": deviation * x, "y": slope * deviation * x + noise}))

    control = learn_pair(0, 0.3)
    assert bnscale.compare(control, learn_pair(1, 1.5))["change"].tolist() == ["strength"]
    assert bnscale.compare(control, learn_pair(2, -1.5))["change"].tolist() == ["sign"]
    assert bnscale.compare(control, learn_pair(3, 0.3)).empty
    assert bnscale.compare(control, learn_pair(4, 0.3, deviation=3.0)).empty


def simulate_nominal(seed, strength=1.0, shift=0.0, slope=1.0, cause_probabilities=(0.3, 0.3, 0.4)):
    rng = np.random.default_rng(seed)
    cause, x = rng.choice(3, 2000, p=cause_probabilities), rng.normal(size=2000)
    logits = strength * np.eye(3)[cause] + [shift, 0, 0] + rng.gumbel(size=(2000, 3))
    columns = {"cause": np.array(list("abc"))[cause], "kind": np.array(list("uvw"))[logits.argmax(axis=1)]}
    return pd.DataFrame(columns | {"x": x, "y": slope * x + rng.normal(size=2000)})


def test_compare_tests_strengths_from_the_rows_of_runs_with_nominal_variables():
    def list_changes(seed, **changes):
        table = bnscale.compare(control, bnscale.learn(simulate_nominal(seed, **changes)))
        assert set(table["change"]) <= {"strength"}
        return list(map(set, table[["source", "target"]].to_numpy()))

    control = bnscale.learn(simulate_nominal(0))
    assert list_changes(1, strength=1.8) == [{"cause", "kind"}]
    assert list_changes(2, slope=2.5) == [{"x", "y"}]
    assert list_changes(3, shift=1.0, cause_probabilities=(0.6, 0.2, 0.2)) == []


def test_relations_follow_curved_edges():
    rng = np.random.default_rng(8)
    x = np.linspace(-2, 2, 2000)
    frame = pd.DataFrame({"x": x, "y": x**3 + rng.normal(size=2000)})
    table = bnscale.learn(frame, knowledge={"tiers": [["x"], ["y"]]}).relations().set_index(["source", "target"])
    # The mean derivative is 4, and the slope of the best line is 2.4.
    assert table.loc[("x", "y"), "total_effect"] == pytest.approx(4, abs=0.3)
