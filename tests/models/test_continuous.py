from itertools import product

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

from bnscale.exceptions import InputError
from bnscale.models import Inference, query, random_network


def compute_joint_normal(network, states=None):
    """The mean and covariance of the continuous variables, given the codes of the discrete ones."""
    names = list(network.continuous)
    slopes, intercepts, variances = np.zeros((len(names), len(names))), [], []
    for index, node in enumerate(network.continuous.values()):
        cell = tuple(states[factor] for factor in node.factors)
        shape = network.shape(node.factors)
        intercepts.append(np.broadcast_to(node.intercept, shape)[cell])
        variances.append(np.broadcast_to(node.variance, shape)[cell])
        for parent, weight in node.weights.items():
            slopes[index, names.index(parent)] = np.broadcast_to(weight, shape)[cell]
    effects = np.linalg.inv(np.eye(len(names)) - slopes)
    return effects @ intercepts, effects * variances @ effects.T


def condition_normal(mean, covariance, observed, values):
    gain = np.linalg.solve(covariance[np.ix_(observed, observed)], covariance[observed]).T
    return mean + gain @ (values - mean[observed]), covariance - gain @ covariance[observed]


def check_gaussian(network, seed):
    names, rng = np.array(list(network.nodes)), np.random.default_rng(seed)
    observed, hidden = np.split(rng.permutation(len(names)), [4])
    values = rng.normal(size=4)
    mean, covariance = condition_normal(*compute_joint_normal(network), observed, values)
    mean, covariance = mean[hidden], covariance[np.ix_(hidden, hidden)]
    inference, given = Inference(network), dict(zip(names[observed].tolist(), values, strict=True))
    queried = names[hidden].tolist()
    assert inference.joint(queried, given).to_numpy() == pytest.approx(np.c_[mean, covariance], abs=1e-8)
    marginals = [list(moments.values()) for moments in inference.marginals(queried, given).values()]
    assert marginals == pytest.approx(np.c_[mean, np.sqrt(covariance.diagonal())])
    assert list(inference.most_probable(queried, given)[0].values()) == pytest.approx(mean)
    residual_variance = covariance[0, 0] - covariance[0, 1] ** 2 / covariance[1, 1]
    gain = inference.next_questions(queried[0], given)[queried[1]]
    assert gain == pytest.approx(np.log2(covariance[0, 0] / residual_variance) / 2, abs=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_gaussian_posteriors_match_the_joint_normal(seed):
    check_gaussian(random_network(12, 1 + seed % 4, seed=seed), seed)


@pytest.mark.parametrize("name", ["ecoli70", "magic-niab"])
def test_published_gaussian_networks(load_standard_network, name):
    check_gaussian(load_standard_network(name), 1)


@pytest.mark.parametrize("observed", [[0], [1], [2], [0, 2], [0, 1, 2]])
def test_mixed_posteriors_match_enumeration(mixed_network, compute_full_joint, observed):
    names, values = list(mixed_network.continuous), np.array([2.5, 1.0, 3.0])[observed]
    weights, moments = np.zeros((2, 3)), np.zeros((2, 3))
    for soil, crop in product(range(2), range(3)):
        mean, covariance = compute_joint_normal(mixed_network, {"soil": soil, "crop": crop})
        density = multivariate_normal(mean[observed], covariance[np.ix_(observed, observed)]).pdf(values)
        weights[soil, crop] = mixed_network["soil"].table[soil] * mixed_network["crop"].table[soil, crop] * density
        mean, covariance = condition_normal(mean, covariance, observed, values)
        moments += weights[soil, crop] * np.array([mean, covariance.diagonal() + mean**2])
    moments, weights = moments / weights.sum(), weights / weights.sum()
    given = {names[index]: value for index, value in zip(observed, values, strict=True)}
    result = query(mixed_network, given=given)
    assert list(result["crop"].values()) == pytest.approx(weights.sum(axis=0))
    for index in set(range(3)) - set(observed):
        mean, square = moments[:, index]
        assert result[names[index]] == pytest.approx({"mean": mean, "sd": np.sqrt(square - mean**2)})
    assert Inference(mixed_network).most_probable(given=given)[1] == pytest.approx(np.log(weights.max()))


def test_information_between_kinds_matches_integration(mixed_network):
    grid, step = np.linspace(-12, 16, 4001, retstep=True)
    densities = np.array([norm(4.0, np.sqrt(1.5)).pdf(grid), norm(0.2, np.sqrt(1.66)).pdf(grid)])
    expected = step * ([0.3, 0.7] @ (densities * np.log2(densities / ([0.3, 0.7] @ densities)))).sum()
    assert Inference(mixed_network).next_questions("soil")["water"] == pytest.approx(expected, abs=1e-5)
    assert Inference(mixed_network).next_questions("water")["soil"] == pytest.approx(expected, abs=1e-5)


def test_an_intervention_changes_descendants_and_not_ancestors(mixed_network):
    result = query(mixed_network, given={"crop": "rye"}, do={"water": 10.0})
    assert result["rain"] == pytest.approx({"mean": 3.0, "sd": 1.0})
    assert result["harvest"]["mean"] == pytest.approx(2.0 + 7.0 - 0.9)


@pytest.mark.parametrize("value", ["wet", "nan", "1,5", None])
def test_continuous_evidence_must_be_a_number(mixed_network, value):
    with pytest.raises(InputError, match="must be a finite number"):
        query(mixed_network, given={"rain": value})
