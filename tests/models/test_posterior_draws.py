import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax
from scipy.stats import skew

from bnscale.models import Discrete, Gaussian, Logistic, Network, Term, draw_networks, fit, query, simulate, update
from bnscale.models.fitting.logistic import build_prior_precision, compute_information

pytestmark = pytest.mark.usefixtures("client")


def make_network(states, scores=None):
    weights = [[1.5] * (len(states) - 1)] if scores is None else 1.5
    return Network([Gaussian("x"), Logistic("y", states, 0.0, [Term("x", weights)], scores)])


def integrate_posterior(network, rows):
    """Return the posterior mean and standard deviation of the parameters of y, by importance sampling."""
    node, rng = network["y"], np.random.default_rng(1)
    count, precision = len(node.states) - 1, build_prior_precision(network, node, 1.0)
    noise = rng.standard_normal((100_000, len(precision)))
    parameters = (
        node.get_parameters() + 3 * noise @ np.linalg.cholesky(np.linalg.inv(node.sums[:-1, :-1] + precision)).T
    )
    slopes = parameters[:, count:] * (1 if node.scores is None else node.scores[1:] - node.scores[0])
    x = (rows["x"].to_numpy() - node.terms[0].center) / node.terms[0].scale
    logits = np.pad(parameters[:, :count, None] + slopes[:, :, None] * x, ((0, 0), (1, 0), (0, 0)))
    codes, log_probabilities = np.array(list(map(node.code, rows["y"])), np.uint8), log_softmax(logits, axis=1)
    by_row = (compute_information(node, {"x": rows["x"].to_numpy()[[row]], "y": codes[[row]]}) for row in range(len(x)))
    leverages = np.array(
        [np.trace(np.linalg.solve(node.sums[:-1, :-1] + precision, part[:-1, :-1])) for part in by_row]
    )
    log_weights = log_probabilities[:, codes, np.arange(len(x))].sum(axis=1)
    log_weights += log_probabilities.sum(axis=1) @ leverages / (2 * count)
    log_weights += (np.vecdot(noise, noise) - np.vecdot(parameters @ precision, parameters)) / 2
    weights = np.exp(log_softmax(log_weights))
    return weights @ parameters, np.sqrt(weights @ (parameters - weights @ parameters) ** 2)


@pytest.mark.parametrize(("states", "scores"), [("ab", None), ("abc", None), ("abc", [0, 1, 2])])
def test_logistic_draws_match_the_exact_posterior_of_a_small_sample(states, scores):
    truth = make_network(states, scores)
    rows = simulate(truth, 16, 1).to_pandas()
    network = fit(truth, rows)
    mean, deviation = integrate_posterior(network, rows)
    draws = np.array([draw["y"].get_parameters() for draw in draw_networks(network, 500)])
    assert network["y"].draws is not None
    assert (draws.mean(axis=0) - mean) / deviation == pytest.approx(0, abs=0.15)
    assert draws.std(axis=0) == pytest.approx(deviation, rel=0.15)


def test_separated_states_get_the_skewed_posterior_that_the_normal_approximation_misses():
    rows = pd.DataFrame({"x": np.linspace(-2, 2, 40), "y": ["a"] * 20 + ["b"] * 20})
    network = fit([("x", "y")], rows)
    mean, deviation = (values[1] for values in integrate_posterior(network, rows))
    slopes = [draw["y"].get_parameters()[1] for draw in draw_networks(network, 500)]
    assert np.mean(slopes) == pytest.approx(mean, abs=0.15 * deviation)
    assert skew(slopes) > 0.3  # that of 500 normal draws has a standard deviation of 0.11


def test_draws_are_stored_only_where_the_normal_approximation_is_inaccurate():
    truth = make_network("ab")
    network = fit(truth, simulate(truth, 20))
    assert network["y"].draws is not None
    assert fit(truth, simulate(truth, 20), draws=False)["y"].draws is None
    assert update(network, simulate(truth, 3000, 2))["y"].draws is None


def test_intervals_after_em_reflect_which_rows_are_missing(logged_warnings):
    truth = Network([Discrete("x", "ab", [0.5, 0.5]), Discrete("y", "ab", [[0.5, 0.5], [0.5, 0.5]], ["x"])])
    rows = simulate(truth, 1000).to_pandas()
    rows["y"] = rows["y"].mask((rows["x"] == "a") & (np.arange(1000) % 3 > 0))
    network = fit(truth, rows)
    for state, row_count in rows.dropna()["x"].value_counts().items():
        low, high = query(network, "y", {"x": state}, level=0.95).intervals["y"]["a"]
        assert high - low == pytest.approx(1.96 / np.sqrt(row_count), rel=0.2)
    assert not logged_warnings
    query(fit(truth, rows, draws=False), "y", level=0.95, draws=20)
    assert "--draws" in logged_warnings[0]
