"""Fitted networks and effects for runs with log scales or interactions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.stats import lognorm

import bnscale
from bnscale import Additive, Discrete, Gaussian, InputError, Logistic, Network, Term
from bnscale.models.effects.graphs import find_adjustment, list_product_terms
from bnscale.models.structure import DagSpec, ModelSpec

pytestmark = pytest.mark.usefixtures("client")
SETTINGS = {"method": {"name": "search"}, "knowledge": {"tiers": [["z"], ["x"], ["y"]]}}


def simulate_lognormal(row_count=3000):
    z, x, y = np.random.default_rng(0).normal(0, 0.7, (3, row_count))
    x += 0.8 * z
    return np.exp(pd.DataFrame({"z": z, "x": x, "y": y + 0.5 * x + 0.7 * z}))


def test_log_scales_match_a_regression_on_logarithms(tmp_path):
    frame = simulate_lognormal()
    result = bnscale.learn(frame, **SETTINGS)
    assert result.nodes["log_shift"].tolist() == [0, 0, 0]
    bnscale.write_network(bnscale.fit(result), tmp_path / "network.json")
    network, peer = bnscale.read_network(tmp_path / "network.json"), smf.ols("y ~ x + z", np.log(frame)).fit()
    assert not network.additive
    assert bnscale.simulate(network, 2000).to_pandas().min().min() > 0
    expected = lognorm(np.sqrt(peer.scale), scale=np.exp(peer.fittedvalues))
    np.testing.assert_allclose(bnscale.predict(network, frame, "y")["y_predicted"], expected.mean())
    joint, marginal = (bnscale.compute_log_likelihood(network, frame[names]) for names in (["x", "y", "z"], ["x", "z"]))
    np.testing.assert_allclose(joint - marginal, expected.logpdf(frame["y"]), atol=1e-8)
    scores = bnscale.cross_validate(frame, folds=2, **SETTINGS).query("variable == 'y'")
    assert scores["mean_log_likelihood"].mean() == pytest.approx((joint - marginal).mean(), abs=0.01)


def test_values_without_a_logarithm_are_missing(logged_warnings):
    frame = simulate_lognormal()
    coded = frame.assign(x=frame["x"].mask(frame.index % 30 == 0, -999))
    result = bnscale.learn(coded, **SETTINGS)
    network = bnscale.fit(result, draws=False)
    assert network["y"].observed == 2900
    assert bnscale.update(network, coded)["y"].observed == 5800
    assert network["y"].weights["x"] == pytest.approx(0.5, abs=0.05)
    pd.testing.assert_frame_equal(*(bnscale.predict(network, rows, "y") for rows in (coded, coded[coded > 0])))
    assert "100 values of" in logged_warnings[-1]
    with pytest.raises(InputError, match="above 0, not -999"):
        bnscale.query(network, "y", {"x": -999})
    assert result.estimate_effect("x", "y", values=(1, 2)).estimate == pytest.approx(0.6, abs=0.1)


def test_a_detection_limit_gives_zeros_and_no_negative_values():
    frame = simulate_lognormal()
    result = bnscale.learn(frame.assign(x=frame["x"] * (frame["x"] > 0.3)), **SETTINGS)
    network = bnscale.fit(result)
    assert network.transforms["x"].offset == pytest.approx(0.3, abs=0.01)
    assert bnscale.simulate(network, 2000).to_pandas()["x"].min() == 0
    assert bnscale.query(network, "y", do={"x": 0})["y"]["mean"] > 0


def test_effects_on_log_scales_match_a_gamma_regression():
    frame = simulate_lognormal()
    result = bnscale.learn(frame, **SETTINGS)
    peer = smf.glm("y ~ np.log(x) + np.log(z)", frame, family=sm.families.Gamma(sm.families.links.Log())).fit(tol=1e-12)
    contrast, slope = result.estimate_effect("x", "y", values=(1, 2)), result.estimate_effect("x", "y")
    before, after = (peer.predict(frame.assign(x=value)).mean() for value in (1, 2))
    assert contrast.estimate == pytest.approx(after - before)
    assert contrast.low < (2**0.5 - 1) * np.exp(0.49 * 1.49 / 2) < contrast.high
    assert slope.estimate == pytest.approx((peer.params.iloc[1] * peer.fittedvalues / frame["x"]).mean(), rel=1e-5)


def test_a_log_scale_after_a_transform_is_not_applied_to_raw_values():
    frame = np.exp(simulate_lognormal() / 10)
    result = bnscale.learn(frame, prepare={"transform": "log"}, **SETTINGS)
    assert result.nodes["log_scale"].all()
    network = bnscale.fit(result)
    assert not network.transforms["y"].is_nonnegative
    assert all(term.knots is not None for term in network["y"].terms)


def simulate_interaction(modifier_kind, child_kind, row_count=3000):
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, row_count))
    slopes = z
    if modifier_kind != "continuous":
        levels = {"binary": ["no", "yes"], "nominal": ["b", "a", "c"], "ordinal": [1, 2, 3, 4, 5]}[modifier_kind]
        codes = rng.integers(len(levels), size=row_count)
        z, slopes = np.array(levels)[codes], np.linspace(-1.5, 1.5, len(levels))[codes]
    y = slopes * x + (rng.logistic if child_kind == "binary" else rng.normal)(size=row_count)
    return pd.DataFrame({"z": z, "x": x + 5, "y": (y > 0) * 1 if child_kind == "binary" else y})


@pytest.mark.parametrize("child_kind", ["continuous", "binary"])
@pytest.mark.parametrize("modifier_kind", ["continuous", "binary", "nominal", "ordinal"])
def test_interactions_match_statsmodels(modifier_kind, child_kind, tmp_path):
    frame = simulate_interaction(modifier_kind, child_kind)
    result = bnscale.learn(frame, **SETTINGS)
    assert len(result.tables["interactions"]) == 1
    network = bnscale.fit(result, frame[:2000], ess=0)
    bnscale.write_network(network, tmp_path / "network.json")
    network = bnscale.update(bnscale.read_network(tmp_path / "network.json"), frame[2000:])
    modifier = "z" if modifier_kind == "continuous" or result.nodes["ordinal"].any() else "C(z)"
    formula = f"y ~ x * {modifier}"
    peer = smf.logit(formula, frame).fit(disp=0) if child_kind == "binary" else smf.ols(formula, frame).fit()
    column = "y=1" if child_kind == "binary" else "y_predicted"
    np.testing.assert_allclose(bnscale.predict(network, frame, "y")[column], peer.predict(frame), atol=2e-3)
    refitted = bnscale.predict(bnscale.fit(network, frame, ess=0), frame, "y")[column]
    np.testing.assert_allclose(refitted, peer.predict(frame), atol=1e-5)
    expected = (peer.predict(frame.assign(x=6)) - peer.predict(frame.assign(x=4))).mean()
    assert result.estimate_effect("x", "y", values=(4, 6)).estimate == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("required", [[], [["z", "y"]]])
def test_an_effect_through_a_modified_mediator_averages_over_the_modifier(required):
    rng = np.random.default_rng(2)
    z = rng.integers(2, size=4000)
    x = rng.normal(size=4000) * (1 + z)  # a regression without the product weights the slope at z = 1 by 0.8
    mediator = x + rng.normal(size=4000)
    frame = pd.DataFrame({"z": z, "x": x, "m": mediator, "y": mediator * (2 * z - 1) + rng.normal(size=4000)})
    knowledge = {"tiers": [["z"], ["x"], ["m"], ["y"]], "required": required}
    result = bnscale.learn(frame, method={"name": "search"}, knowledge=knowledge)
    assert ("interactions" in result.tables) != bool(required)  # without a listed one, a score test finds the product
    effect = result.estimate_effect("x", "y")
    assert effect.low < 0 < effect.high < 0.1


def test_products_substitute_the_source_and_covariates_for_a_mediator():
    parents = {"x": (), "u": (), "z": (), "m": ("x", "u"), "y": ("m", "z")}
    best = DagSpec(parents, model=ModelSpec(interactions=[("m", "z", "y")]))
    assert {("x", "z"), ("u", "z")} <= set(list_product_terms(best, "x", find_adjustment(parents, "x", "y")))
    assert list_product_terms(best, "x", find_adjustment(parents, "x", "m")) == []


def test_check_accepts_two_children_of_one_interaction():
    frame = simulate_interaction("continuous", "continuous")
    frame["w"] = (frame["x"] - 5) * frame["z"] + np.random.default_rng(3).normal(size=len(frame))
    terms = [Term("x", 0), Term("z", 0), Term("x", 1, modifier=Term("z", 1))]
    network = Network([Gaussian("x"), Gaussian("z"), Additive("y", terms=terms), Additive("w", terms=terms)])
    assert bnscale.check_independences(network, frame)["qvalue"].min() > 0.05
    assert bnscale.check_independences(network.edges, frame)["qvalue"].min() < 1e-6


@pytest.fixture
def modified_network():
    terms = [Term("dose", 1.0, 2, 0.5), Term("dose", -3.0, 2, 0.5, modifier=Term("sex", [0, 1]))]
    terms += [Term("sex", [0.5, 1.0], modifier=Term("age", 0.4, 1))]
    nodes = [Discrete("sex", "fm", [0.4, 0.6]), Gaussian("dose", 2.5, 0.5), Gaussian("age", 2.0)]
    return Network([*nodes, Additive("response", 1, 1, terms)])


def test_exact_inference_with_interactions_matches_sampling(modified_network):
    exact, sampled = (
        bnscale.query(modified_network, given={"response": 0.5}, method=method) for method in ("exact", "weighting")
    )
    for name, values in exact.items():
        assert sampled[name] == pytest.approx(values, abs=0.02)


def test_a_product_of_unobserved_continuous_parents_is_sampled_without_warnings(logged_warnings):
    terms = [Term("x", 1, modifier=Term("z", 1))]
    network = Network([Gaussian("x", 2), Gaussian("z", 3), Additive("y", terms=terms)])
    sampled, exact = bnscale.query(network, "y"), bnscale.query(network, "y", {"z": 4})
    assert (sampled.method, exact.method, logged_warnings) == ("smc", "exact", [])
    assert sampled["y"] == pytest.approx({"mean": 6, "sd": 15**0.5}, abs=0.05)
    assert exact["y"] == pytest.approx({"mean": 8, "sd": 17**0.5})


def test_interactions_are_fitted_with_missing_values_and_new_states(modified_network):
    rows = bnscale.simulate(modified_network, 1500).to_pandas().astype({"sex": str})
    network = bnscale.fit(modified_network, rows.assign(dose=rows["dose"].mask(rows.index % 5 == 0)))
    network = bnscale.update(network, rows[:50].assign(sex="x"))
    given = {"sex": "m", "dose": 3.0, "age": 2.0}
    assert bnscale.query(network, "response", given)["response"]["mean"] == pytest.approx(-2.6, abs=0.15)


@pytest.mark.parametrize("scores", [None, [0, 1, 2]])
def test_multinomial_and_ordinal_children_recover_a_product(scores):
    weights = [[1.0, -1.0]] if scores is None else 1.0
    child = Logistic("y", "012", 0, [Term("x", weights, modifier=Term("z", [-1, 1]))], scores)
    truth = Network([Gaussian("x"), Discrete("z", "ab", [0.5, 0.5]), child])
    rows = bnscale.simulate(truth, 5000).to_pandas()
    expected, actual = (
        bnscale.predict(network, rows, "y")["y=2"] for network in (truth, bnscale.fit(truth, rows, draws=False))
    )
    assert abs(actual - expected).mean() < 0.015


def test_invalid_modifiers_are_rejected():
    with pytest.raises(InputError, match="another parent"):
        Term("x", 1, modifier=Term("x", 1))
    with pytest.raises(InputError, match="shape"):
        Network([Gaussian("x"), Gaussian("z"), Additive("y", terms=[Term("x", 1, modifier=Term("z", [0, 1]))])])
