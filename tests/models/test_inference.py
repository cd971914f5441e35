import math

import numpy as np
import pytest
from scipy.special import entr, expit

from bnscale.exceptions import InputError
from bnscale.models import Discrete, Inference, Network, query, random_network, simulate


def draw_evidence(network, count, seed):
    row = simulate(network, 1, seed).to_pylist()[0]
    return {name: row[name] for name in np.random.default_rng(seed).permutation(list(row))[:count].tolist()}


def compute_posterior(network, joint, given, names):
    """Return the posterior of `names` by summing the full `joint` table."""
    axes = list(network.nodes)
    operands = [joint, range(len(axes))]
    for name, state in given.items():
        operands += [np.array(network[name].states) == state, [axes.index(name)]]
    table = np.einsum(*operands, [axes.index(name) for name in names])
    return table / table.sum()


def test_family_out(family_out):
    result = query(family_out, "out", {"light": "yes", "bark": "no"})
    assert result["out"]["yes"] == pytest.approx(0.5006, abs=5e-5)
    assert result.method == "exact"


@pytest.mark.parametrize("seed", range(40))
def test_every_query_matches_brute_force(make_small_network, compute_full_joint, seed):
    network = make_small_network(seed)
    joint, inference, given = compute_full_joint(network), Inference(network), draw_evidence(network, seed % 4, seed)
    hidden = [name for name in network.nodes if name not in given]
    for name, probabilities in inference.marginals(given=given).items():
        assert list(probabilities.values()) == pytest.approx(
            compute_posterior(network, joint, given, [name]), abs=1e-12
        )
    subset = [hidden[2], hidden[0], hidden[-1]]
    expected = compute_posterior(network, joint, given, subset).ravel()
    assert inference.joint(subset, given)["probability"].to_numpy() == pytest.approx(expected, abs=1e-12)
    for names in (hidden, subset):
        table = compute_posterior(network, joint, given, names)
        states, log_probability = inference.most_probable(names, given)
        assert table[tuple(network[name].code(states[name]) for name in names)] == pytest.approx(table.max())
        assert math.exp(log_probability) == pytest.approx(table.max())
    gains = inference.next_questions(hidden[0], given)
    assert list(gains.values()) == sorted(gains.values(), reverse=True)
    for name in hidden[1:]:
        pair = compute_posterior(network, joint, given, [hidden[0], name])
        information = entr(pair.sum(0)).sum() + entr(pair.sum(1)).sum() - entr(pair).sum()
        assert gains[name] == pytest.approx(information / math.log(2), abs=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_interventions_match_the_truncated_product(make_small_network, compute_full_joint, seed):
    network = make_small_network(seed)
    (cause, state), (observed, value) = draw_evidence(network, 2, seed).items()
    joint = compute_full_joint(network, excluded=[cause])
    for name, probabilities in query(network, given={observed: value}, do={cause: state}).items():
        expected = compute_posterior(network, joint, {cause: state, observed: value}, [name])
        assert list(probabilities.values()) == pytest.approx(expected, abs=1e-12)


def test_one_inference_answers_changing_evidence(make_small_network):
    network = make_small_network(3)
    inference = Inference(network)
    for seed in range(30):
        given = draw_evidence(network, seed % 3, seed // 2)
        assert inference.marginals(network.nodes, given) == query(network, network.nodes, given)


@pytest.mark.parametrize(
    "name", ["asia", "alarm", "insurance", "hailfinder", "hepar2", "win95pts", "andes", "pigs", "munin"]
)
def test_standard_networks_match_pyagrum(load_standard_network, load_in_pyagrum, name):
    import pyagrum

    network, reference = load_standard_network(name), load_in_pyagrum(name)
    for seed in (1, 2):
        given = draw_evidence(network, len(network.nodes) * seed // 6, seed)
        engine = pyagrum.LazyPropagation(reference)
        engine.setEvidence(given)
        for variable, probabilities in query(network, given=given).items():
            assert list(probabilities.values()) == pytest.approx(engine.posterior(variable).tolist(), abs=1e-6)


def test_no_underflow_with_1001_conflicting_observations():
    rare = 1e-6
    table = [[1 - rare, rare], [rare, 1 - rare]]
    indicators = [Discrete(f"s{index}", "ab", table, ["ab"[index % 2]]) for index in range(1001)]
    copy = Discrete("b", "ab", np.eye(2), ["a"])
    network = Network([Discrete("a", "ab", [0.3, 0.7]), copy, *indicators])
    given = {f"s{index}": "ab"[index % 2] for index in range(1001)}
    expected = expit(math.log(0.7 / 0.3) + math.log(rare / (1 - rare)))
    result = query(network, given=given)
    assert [result["a"]["b"], result["b"]["b"]] == pytest.approx([expected] * 2, rel=1e-8)
    assert Inference(network).most_probable(given=given)[0] == {"a": "a", "b": "a"}


def test_tables_that_exactly_fill_the_initial_workspace():
    network = Network(Discrete(f"x{index}", "ab", [0.25, 0.75]) for index in range(2048))
    assert {round(probabilities["a"], 12) for probabilities in query(network).values()} == {0.25}


def test_state_lookup_normalizes_case_whitespace_and_numbers():
    network = Network(
        [Discrete("a", ["TRUE", "FALSE"], [0.5, 0.5]), Discrete("b", [0, 1], [[0.9, 0.1], [0.2, 0.8]], ["a"])]
    )
    for spelling in (True, "true", " TRUE"):
        assert query(network, "b", {"a": spelling})["b"]["0"] == pytest.approx(0.9)
    assert query(network, "a", {"b": 1.0}) == query(network, "a", {"b": "1"})
    with pytest.raises(InputError, match="no state"):
        Discrete("c", ["Aa", "AA"], [0.5, 0.5]).code("aa")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda network: query(network, "dgo"), "Did you mean 'dog'"),
        (lambda network: query(network, "dog", {"bark": "loud"}), "no state 'loud'. Its states are 'yes', 'no'"),
        (lambda network: query(network, "dog", {"out": "yes"}, do={"out": "no"}), "both do and given"),
        (lambda network: query(network, method="magic"), "Unknown method"),
        (lambda network: Inference(network).joint(["dog", "out"], {"dog": "no"}), "both variables and given"),
        (lambda network: Inference(network).next_questions("dog", {"dog": "no"}), "already given"),
    ],
)
def test_invalid_input_is_rejected(family_out, call, message):
    with pytest.raises(InputError, match=message):
        call(family_out)


@pytest.mark.parametrize("method", ["auto", "weighting", "gibbs"])
def test_impossible_evidence(method):
    copies = [Discrete(name, "xy", np.eye(2), ["a"]) for name in "bc"]
    network = Network([Discrete("a", "xy", [0.5, 0.5]), Discrete("isolated", "xy", [0.5, 0.5]), *copies])
    with pytest.raises(InputError, match="impossible"):
        query(network, "isolated", {"b": "x", "c": "y"}, method=method)


def test_exceeding_the_memory_limit_warns_and_samples(logged_warnings):
    network = random_network(300, 5, levels=3)
    given = draw_evidence(network, 2, 1)
    with pytest.raises(InputError, match=r"requires .* GB"):
        query(network, given=given, method="exact", memory=0.001)
    result = query(network, given=given, memory=0.001, samples=10_000)
    assert result.method == "weighting"
    assert "falling back to sampling" in logged_warnings[0]
    root = next(name for name in result if not network.parents[name])
    exact = query(network, root, given)[root]["0"]
    assert result[root]["0"] == pytest.approx(exact, abs=4 * result.errors[root]["0"])
