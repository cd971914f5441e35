import numpy as np
import pandas as pd
import pytest

import bnscale
from tests.support import force_sharded_rows, make_discrete_frame, make_gaussian_frame


def list_families(result):
    return result.best_dag.groupby("target")["source"].agg(list).items()


def test_r_squared_matches_least_squares(client):
    frame = make_gaussian_frame(6, 400)
    result = bnscale.learn(frame.assign(flat=1.0), method={"name": "search"})
    expected = pd.Series(0.0, frame.columns)
    for target, parents in list_families(result):
        squares = np.linalg.lstsq(frame[parents].assign(constant=1.0), frame[target])[1][0]
        expected[target] = 1 - squares / len(frame) / frame[target].var(ddof=0)
    assert expected.max() > 0.2
    np.testing.assert_allclose(result.nodes["r_squared"], [*expected, np.nan], atol=1e-6)


@pytest.mark.parametrize("is_sharded", [False, True])
def test_discrete_r_squared_follows_from_mutual_information(client, monkeypatch, is_sharded):
    if is_sharded:
        force_sharded_rows(monkeypatch)
    frame = make_discrete_frame(5, 20_000, 2)
    result = bnscale.learn(frame, model={"score": "bdeu"}, method={"name": "search"})

    def compute_entropy(names):
        fractions = frame[names].value_counts(normalize=True)
        return -(fractions * np.log(fractions)).sum()

    assert len(result.best_dag)
    assert ("passes" in result.run["diagnostics"]) == is_sharded
    for target, parents in list_families(result):
        information = compute_entropy([target]) + compute_entropy(parents) - compute_entropy([target, *parents])
        actual = result.nodes.set_index("name").loc[target, "r_squared"]
        assert actual == pytest.approx(1 - np.exp(-2 * information), abs=1e-4)


@pytest.mark.parametrize("has_interventions", [False, True])
def test_curve_recovers_function_beside_correlated_parent(client, has_interventions):
    rng = np.random.default_rng(0)
    x, noise, other_noise = rng.standard_normal((3, 2000))
    other = 0.8 * x + other_noise
    frame = pd.DataFrame({"x": 50 + 10 * x, "other": other, "y": x**2 + other + 0.5 * noise})
    settings = {"knowledge": {"leaves": ["y"]}, "method": {"name": "search"}}
    if has_interventions:
        frame.loc[:599, "y"] = rng.normal(size=600)
        frame["set"] = np.where(frame.index < 600, "y", "control")
        settings["annotations"] = {"interventions": "set"}
    curve = bnscale.learn(frame, **settings).table("edge_curves").query("source == 'x' and target == 'y'")
    assert curve["value"].min() < 32 < 68 < curve["value"].max()
    errors = curve["effect"] - (((curve["value"] - 50) / 10) ** 2 - (x**2).mean())
    assert errors.abs().max() < 0.25
    assert 0.01 < curve["standard_error"].median() < 0.05


def test_linear_data_has_no_curves(client):
    assert "edge_curves" not in bnscale.learn(make_gaussian_frame(4, 300), method={"name": "search"}).tables


def test_resumed_run_has_the_same_curves(client, tmp_path, monkeypatch):
    x, noise = np.random.default_rng(0).standard_normal((2, 500))
    frame = pd.DataFrame({"x": x, "y": x**2 + 0.5 * noise})
    settings = {"method": {"name": "search"}, "cluster": {"checkpoint_seconds": 0}}
    expected = bnscale.learn(frame, **settings).table("edge_curves")
    with monkeypatch.context() as patch:
        patch.setattr("bnscale.workflow.pipeline.compute_edge_curves", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            bnscale.learn(frame, out=tmp_path, **settings)
    monkeypatch.delattr("bnscale.workflow.statistics.StatisticsStage._compute")
    pd.testing.assert_frame_equal(bnscale.learn(frame, out=tmp_path, **settings).table("edge_curves"), expected)


def test_a_curve_on_log_scales_is_reported_in_the_original_units(client):
    x, *noise = np.random.default_rng(0).standard_normal((4, 3000))
    y = np.cos(1.5 * x) + 0.3 * noise[0]
    result = bnscale.learn(np.exp(pd.DataFrame({"x": x, "y": y, "u": x + noise[1], "v": 2 * y + noise[2]})))
    curve = result.table("edge_curves").query("source == 'x' and target == 'y'")
    assert result.nodes["log_scale"].all()
    np.testing.assert_allclose(
        curve["effect"], np.exp(np.cos(1.5 * np.log(curve["value"]))) - np.exp(y.mean()), atol=0.2
    )
