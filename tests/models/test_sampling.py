import numpy as np
import pytest

from bnscale.exceptions import InputError
from bnscale.models import Discrete, Inference, Network, query


def compute_z_scores(network, given, **options):
    exact, sampled = query(network, given=given), query(network, given=given, samples=8000, **options)
    return [
        (value - exact[name][state]) / sampled.errors[name][state]
        for name in exact
        for state, value in sampled[name].items()
    ]


@pytest.mark.parametrize("method", ["weighting", "gibbs"])
def test_errors_are_calibrated(family_out, method):
    given = {"light": "yes", "bark": "no"}
    scores = [compute_z_scores(family_out, given, method=method, seed=seed) for seed in range(20)]
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.5


def test_weighting_with_continuous_variables(mixed_network):
    assert np.abs(compute_z_scores(mixed_network, {"harvest": 3.0}, method="weighting")).max() < 4


def test_a_sampled_joint_has_errors(family_out):
    exact = Inference(family_out).joint(["out", "dog"], {"bark": "no"})
    sampled = Inference(family_out, method="gibbs").joint(["out", "dog"], {"bark": "no"})
    assert (abs(sampled["probability"] - exact["probability"]) < 4 * sampled["error"]).all()


@pytest.mark.parametrize(("flip_probability", "reason"), [(0.0, "reducible"), (1e-9, "did not mix")])
def test_gibbs_rejects_chains_that_do_not_mix(flip_probability, reason):
    copy = [[1 - flip_probability, flip_probability], [flip_probability, 1 - flip_probability]]
    network = Network([Discrete("a", "xy", [0.3, 0.7]), Discrete("b", "xy", copy, ["a"])])
    with pytest.raises(InputError, match=reason):
        query(network, method="gibbs")


def test_weighting_finds_a_cause_too_rare_to_draw():
    indicators = [Discrete(f"s{index}", "yn", [[0.9, 0.1], [0.01, 0.99]], ["cause"]) for index in range(5)]
    network = Network([Discrete("cause", "yn", [1e-8, 1 - 1e-8]), *indicators])
    given = {indicator.name: "y" for indicator in indicators}
    exact = query(network, given=given)["cause"]["y"]
    assert exact > 0.9
    assert query(network, given=given, method="weighting")["cause"]["y"] == pytest.approx(exact, abs=0.01)


def test_weighting_rejects_a_low_effective_sample_size():
    causes = [Discrete(f"c{index}", "xy", [0.5, 0.5]) for index in range(30)]
    indicators = [Discrete(f"s{cause.name}", "xy", [[0.99, 0.01], [0.01, 0.99]], [cause.name]) for cause in causes]
    network, given = Network(causes + indicators), {indicator.name: "x" for indicator in indicators}
    with pytest.raises(InputError, match="effective sample size"):
        query(network, given=given, method="weighting", samples=5000)
    result = query(network, given=given, memory=1e-9, samples=5000)
    assert result.method == "gibbs"
    assert result["c0"]["x"] == pytest.approx(0.99, abs=0.01)
