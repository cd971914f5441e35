"""Logistic, ordinal and spline nodes and hidden factors, against quadrature, statsmodels and the simulated truth."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from scipy.stats import beta, multivariate_normal, norm

from bnscale.config.loader import make_config
from bnscale.exceptions import InputError
from bnscale.models import (
    Additive,
    Gaussian,
    Inference,
    Logistic,
    NaiveBayes,
    Network,
    Term,
    compute_log_likelihood,
    draw_networks,
    fit,
    predict,
    query,
    read_network,
    simulate,
    update,
    write_network,
)  # fmt: skip

pytestmark = pytest.mark.usefixtures("client")

GRID = np.linspace(-8, 8, 8001)
CURVE = Term("x", [4.0, 1.0, 0.0, 1.0, 4.0], knots=[-2, -1, 0, 1, 2])
NETWORK = Network(
    [
        Gaussian("x"),
        Additive("y", 0.0, 0.25, [CURVE]),
        Logistic("sick", ["no", "yes"], -0.5, [Term("x", 1.5)]),
        Gaussian("z", 0.0, 1.0, {"x": 0.5}),
    ]
)


def compute_curve(x):
    """The natural cubic spline of CURVE, from its second derivatives 0, 18/7, 12/7, 18/7, 0 solved by hand."""
    x = abs(x)
    inner = 12 / 7 * (1 - x) ** 3 / 6 + 18 / 7 * x**3 / 6 - 2 / 7 * (1 - x) + 4 / 7 * x
    outer = 3 / 7 * (2 - x) ** 3 + 4 / 7 * (2 - x) + 4 * (x - 1)
    return np.select([x < 1, x < 2], [inner, outer], 4 + 24 / 7 * (x - 2))


def integrate_x(y=None, sick=None, z=None):
    """Return the posterior weights of x on GRID, and the log density of the evidence."""
    weights = norm.pdf(GRID) * (GRID[1] - GRID[0])
    weights *= 1 if y is None else norm.pdf(y, compute_curve(GRID), 0.5)
    weights *= 1 if sick is None else expit((1.5 * GRID - 0.5) * (1 if sick == "yes" else -1))
    weights *= 1 if z is None else norm.pdf(z, 0.5 * GRID)
    return weights / weights.sum(), np.log(weights.sum())


def make_run(rows, edges, nonlinear=(), ordinal=(), loadings=None):
    """Return the tables and the record of a run with `model.score: auto`."""
    counts = rows.nunique()
    nodes = {"name": rows.columns, "kind": np.where(counts < 10, "discrete", "continuous"), "levels": counts.to_numpy()}
    best_dag = pd.DataFrame(edges, columns=["source", "target"]).assign(nonlinear=[edge in nonlinear for edge in edges])
    tables = {"nodes": pd.DataFrame(nodes).assign(ordinal=rows.columns.isin(ordinal)), "best_dag": best_dag}
    if loadings:
        tables["factor_loadings"] = pd.DataFrame({"factor": 1, "name": rows.columns, "loading": loadings})
    run = {"config": make_config({}).model_dump(mode="json"), "model": {"hidden_factors": int(bool(loadings))}}
    return SimpleNamespace(tables=tables, run=run, preprocessing_bytes=None, data=rows)


@pytest.mark.parametrize("given", [{}, {"y": 3.0}, {"y": 3.0, "z": 1.0}, {"y": 12.0, "z": -3.0}])
def test_sampled_queries_match_quadrature(given):
    weights, answer = integrate_x(**given)[0], query(NETWORK, ["x", "sick"], given)
    assert answer.method == "smc"
    assert answer["sick"]["yes"] == pytest.approx(weights @ expit(1.5 * GRID - 0.5), abs=0.01)
    assert answer["x"]["mean"] == pytest.approx(weights @ GRID, abs=0.04)


def test_queries_are_exact_when_nonlinear_parents_are_known():
    answer = query(NETWORK, do={"x": 1.3})
    assert answer.method == "exact"
    assert (answer["sick"]["yes"], answer["y"]["mean"]) == pytest.approx((expit(1.45), float(compute_curve(1.3))))
    with pytest.raises(InputError, match="no exact answer"):
        query(NETWORK, "sick", method="exact")


def test_other_questions_are_sampled():
    inference, weights = Inference(NETWORK, samples=20_000), integrate_x(z=3.0)[0]
    states, log_probability = inference.most_probable("sick", {"z": 3.0})
    assert states == {"sick": "yes"}
    assert np.exp(log_probability) == pytest.approx(weights @ expit(1.5 * GRID - 0.5), abs=0.02)
    assert inference.joint(["x", "y"], {"z": 3.0}).loc["y", "mean"] == pytest.approx(
        weights @ compute_curve(GRID), abs=0.06
    )
    assert inference.next_questions("z")["x"] == pytest.approx(np.log2(1.25) / 2, abs=0.02)


def test_predictions_and_log_likelihoods_match_quadrature():
    givens = [{"y": 3.0, "z": 1.0}, {"y": 0.5, "sick": "yes"}, {"sick": "no", "z": -2.0}, {}]
    rows = pd.DataFrame([*givens, {"x": 1.0, "y": 1.0}])
    log_likelihoods = [*(integrate_x(**given)[1] for given in givens), norm.logpdf(1) + norm.logpdf(0, 0, 0.5)]
    assert compute_log_likelihood(NETWORK, rows).tolist() == pytest.approx(log_likelihoods, abs=0.25)
    means = [integrate_x(**given)[0] @ GRID for given in givens]
    assert predict(NETWORK, rows, "x")["x_predicted"][:4].tolist() == pytest.approx(means, abs=0.2)
    risks = [integrate_x(**given | {"sick": None})[0] @ expit(1.5 * GRID - 0.5) for given in givens]
    predicted = predict(NETWORK, rows, "sick")["sick=yes"]
    assert predicted[:4].tolist() == pytest.approx(risks, abs=0.05)
    assert predicted[4] == pytest.approx(expit(1.0))


def test_multinomial_regression_and_its_posterior_match_statsmodels():
    api, rng = pytest.importorskip("statsmodels.api"), np.random.default_rng(0)
    x = rng.normal(size=600)
    codes = (np.outer(x, [0, 1, -2]) + rng.gumbel(size=(600, 3))).argmax(axis=1)
    network = fit([("x", "c")], pd.DataFrame({"x": 1e4 + 50 * x, "c": np.array(list("abc"))[codes]}), ess=0)
    reference = api.MNLogit(codes, api.add_constant(50 * x)).fit(disp=0)
    term = network["c"].terms[0]
    assert term.weights[0] / term.scale == pytest.approx(reference.params[1], rel=1e-4)
    slopes = [draw["c"].terms[0].weights[0] / term.scale for draw in draw_networks(network, 500)]
    assert np.std(slopes, axis=0) == pytest.approx(reference.bse[1], rel=0.12)


def test_separated_and_irrelevant_parents_give_sensible_probabilities():
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    rows = pd.DataFrame({"x": x, "separated": x > 0, "unrelated": noise > 1})
    predictions = predict(fit([("x", "separated"), ("x", "unrelated")], rows), rows[["x"]], ["separated", "unrelated"])
    assert ((predictions["separated=True"] > 0.5) == rows["separated"]).mean() > 0.98
    assert predictions["unrelated=True"].mean() == pytest.approx(rows["unrelated"].mean(), abs=1e-3)
    assert predictions["unrelated=True"].std() < 0.05


@pytest.fixture
def mixed_rows():
    rng = np.random.default_rng(1)
    x, group = rng.normal(size=4000), rng.choice(list("abc"), 4000)
    grade = (np.outer(x, np.arange(5)) + rng.gumbel(size=(4000, 5))).argmax(axis=1) + 1
    y = np.sin(1.5 * x) + (group == "b") + 0.5 * grade + 0.3 * rng.normal(size=4000)
    return pd.DataFrame({"x": x, "group": group, "grade": grade, "y": y})


def make_mixed_run(rows):
    return make_run(rows, [("x", "grade"), ("x", "y"), ("group", "y"), ("grade", "y")], [("x", "y")], ["grade"])


def check_mixed_network(network, tolerance):
    assert list(query(network, "grade", {"x": 0.5})["grade"].values()) == pytest.approx(
        softmax(np.arange(5) / 2), abs=tolerance
    )
    answer = query(network, "y", {"x": 1, "group": "b", "grade": 4})["y"]
    assert answer == pytest.approx({"mean": np.sin(1.5) + 3, "sd": 0.3}, abs=2 * tolerance)


def test_a_run_with_ordinal_and_spline_terms_is_fitted_saved_and_simulated(mixed_rows, tmp_path):
    write_network(fit(make_mixed_run(mixed_rows)), tmp_path / "network.json")
    network = read_network(tmp_path / "network.json")
    check_mixed_network(network, 0.025)
    assert network["grade"].scores is not None
    check_mixed_network(fit(network, simulate(network, 8000)), 0.03)
    with pytest.raises(InputError, match="BIF cannot store the logistic variables 'grade'"):
        write_network(network, tmp_path / "network.bif")


def test_an_update_with_a_new_state_is_close_to_a_fit_to_all_rows(mixed_rows):
    is_old = (mixed_rows["group"] != "b") & (mixed_rows.index < 3000)
    network = fit(make_mixed_run(mixed_rows[is_old]))
    check_mixed_network(update(network, mixed_rows[~is_old]), 0.025)
    with pytest.raises(InputError, match="logistic 'grade' has the new states"):
        update(network, mixed_rows.assign(grade=6))


def test_data_augmentation_corrects_values_missing_at_random():
    rows = simulate(NETWORK, 2500).to_pandas()[["x", "z", "sick"]]
    rows["x"] = rows["x"].mask((rows["sick"] == "yes") & (np.random.default_rng(0).random(len(rows)) < 0.7))
    edges = [("x", "z"), ("x", "sick")]
    answer = query(fit(edges, rows), "sick", do={"x": 0.5}, level=0.999)
    assert answer["sick"]["yes"] == pytest.approx(expit(0.25), abs=0.04)
    low, high = answer.intervals["sick"]["yes"]
    assert low < expit(0.25) < high < low + 0.15
    assert query(fit(edges, rows.dropna()), "sick", {"x": 0.5})["sick"]["yes"] < 0.4


def test_a_hidden_factor_removes_confounding(tmp_path):
    rng = np.random.default_rng(2)
    rows = pd.DataFrame(rng.normal(size=(1500, 1)) + 0.7 * rng.normal(size=(1500, 6)), columns=list("abcdef"))
    rows["b"] += 0.5 * rows["a"]
    write_network(fit(make_run(rows, [("a", "b")], loadings=[0.5] * 6)), tmp_path / "network.json")
    network = read_network(tmp_path / "network.json")
    assert query(network, "b", do={"a": 1})["b"]["mean"] == pytest.approx(0.5, abs=0.1)
    assert query(network, "b", {"a": 1})["b"]["mean"] == pytest.approx(0.5 + 1 / 1.49, abs=0.1)
    assert simulate(network, 5).column_names == list(query(network)) == list("abcdef")
    expected = multivariate_normal(rows.mean(), rows.cov()).logpdf(rows).mean()
    assert compute_log_likelihood(network, rows).mean() == pytest.approx(expected, abs=0.02)


def test_query_intervals_match_conjugate_posteriors():
    rows = pd.DataFrame({"a": list("xxxy") * 5, "b": [True, True, False, True] * 5, "c": np.sin(np.arange(20))})
    network = fit([("a", "b"), ("a", "c")], rows, ess=4)
    intervals = query(network, ["b", "c"], do={"a": "x"}, level=0.9, draws=600).intervals
    assert intervals["b"]["True"] == pytest.approx(beta(11, 6).interval(0.9), abs=0.03)
    values = rows["c"][rows["a"] == "x"]
    assert intervals["c"]["mean"] == pytest.approx(values.mean() + 1.761 * values.sem() * np.array([-1, 1]), abs=0.05)
    with pytest.raises(InputError, match="no posterior"):
        query(NETWORK, level=0.9)


def test_booleans_and_zero_one_codes_are_the_same_states():
    labels = np.arange(20) % 2
    for training, testing in ((bool, int), (int, bool), (bool, float)):
        classifier = NaiveBayes().fit(pd.DataFrame({"flag": labels.astype(training)}), labels)
        assert classifier.score(pd.DataFrame({"flag": labels.astype(testing)}), labels) == 1


def test_an_empty_row_of_a_file_gets_the_prior(tmp_path):
    network = fit([("a", "t"), ("b", "t")], pd.DataFrame({"a": list("xyxy"), "b": list("xyyx"), "t": list("xyxy")}))
    (tmp_path / "new.csv").write_text("a,b\nx,x\n# a comment,\n,\ny,y\n")
    assert predict(network, tmp_path / "new.csv", "t")["t=x"].tolist() == pytest.approx([0.9, 0.5, 0.1])
