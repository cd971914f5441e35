import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta

from bnscale.exceptions import InputError
from bnscale.models import (
    Discrete,
    Network,
    credible_intervals,
    fit,
    query,
    read_network,
    simulate,
    update,
    write_network,
)
from bnscale.models.fitting import estimation

pytestmark = pytest.mark.usefixtures("client")


def mask_randomly(rows, fraction, seed=0):
    return rows.mask(np.random.default_rng(seed).random(rows.shape) < fraction)


def flatten_parameters(network):
    arrays = [node.table for node in network.discrete.values()]
    for node in network.continuous.values():
        node_arrays = (node.intercept, node.variance, *node.weights.values())
        arrays += [np.broadcast_to(array, network.shape(node.factors)) for array in node_arrays]
    return np.concatenate([array.ravel() for array in arrays])


@pytest.mark.parametrize("ess", [0, 10])
def test_tables_match_pyagrum(load_standard_network, load_in_pyagrum, ess):
    import pyagrum

    network, reference = load_standard_network("asia"), load_in_pyagrum("asia")
    rows = simulate(network, 20_000).to_pandas()
    learner = pyagrum.BNLearner(rows, reference)
    if ess:
        learner.useBDeuPrior(ess)
    reference = learner.learnParameters(reference.dag(), False)
    for name, node in fit(network, rows, ess=ess).nodes.items():
        assert node.table == pytest.approx(reference.cpt(name).reorganize(list(node.family[::-1])).toarray())


def test_a_small_table_matches_closed_form():
    rows = pd.DataFrame({"a": list("xxxy"), "b": [True, True, False, True], "id": [[1], [2], [3], [4]]})
    assert fit([("a", "b")], rows, ess=0)["b"].table == pytest.approx(np.array([[1 / 3, 2 / 3], [0, 1]]))
    network = fit([("a", "b")], rows, ess=4)
    assert network["b"].table == pytest.approx(np.array([[2 / 5, 3 / 5], [1 / 3, 2 / 3]]))
    cell = credible_intervals(network, 0.9).set_index(["variable", "given", "state"]).loc["b", "a=x", "True"]
    assert (cell["low"], cell["high"]) == pytest.approx(beta(3, 2).interval(0.9))


def test_regressions_match_least_squares_far_from_zero(mixed_network):
    rows = simulate(mixed_network, 2000).to_pandas()
    node = fit(mixed_network, rows.assign(rain=rows["rain"] * 1e-6 + 1e3, water=rows["water"] * 1e6))["harvest"]
    for code, crop in enumerate(mixed_network["crop"].states):
        group = rows[rows["crop"] == crop]
        design = np.c_[np.ones(len(group)), group[["water", "rain"]]]
        solution, (squares,), *_ = np.linalg.lstsq(design, group["harvest"])
        weights = [node.weights["water"][code] * 1e6, node.weights["rain"][code] * 1e-6]
        assert weights == pytest.approx(solution[1:], rel=1e-6)
        assert node.variance[code] == pytest.approx(squares / (len(group) - 3), rel=1e-6)


def test_constant_repeated_and_rare_parents():
    x = np.random.default_rng(0).normal(size=200)
    rows = pd.DataFrame({"x": x, "copy": x, "flat": 0.1, "group": ["rare"] + ["usual"] * 199, "y": 2 * x + 1})
    network = fit([(parent, "y") for parent in rows.columns[:-1]], rows)
    for group in ("rare", "usual"):
        result = query(network, "y", {"x": 1, "copy": 1, "flat": 0.1, "group": group})
        assert result["y"] == pytest.approx({"mean": 3, "sd": 0}, abs=1e-4)


@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_shards_do_not_change_the_fit(mixed_network, missing_fraction, tmp_path):
    rows = mask_randomly(simulate(mixed_network, 600).to_pandas(), missing_fraction).sort_values(
        "crop", ignore_index=True
    )
    rows.to_parquet(tmp_path / "rows.parquet")
    expected = flatten_parameters(fit(mixed_network.edges, rows))
    for table in (dd.from_pandas(rows, npartitions=3), tmp_path / "rows.parquet"):
        assert flatten_parameters(fit(mixed_network.edges, table)) == pytest.approx(
            expected, abs=1e-3 if missing_fraction else 1e-10
        )


def test_an_empty_shard_does_not_change_the_fit(mixed_network, tmp_path):
    rows = simulate(mixed_network, 200).to_pandas().astype({"soil": "string", "crop": "string"})
    rows[:0].to_parquet(tmp_path / "part-0.parquet")
    rows.to_parquet(tmp_path / "part-1.parquet")
    expected = flatten_parameters(fit(mixed_network.edges, rows))
    filtered = dd.from_pandas(pd.concat([rows.assign(rain=99.0), rows], ignore_index=True), npartitions=2)
    for table in (tmp_path, filtered[filtered["rain"] < 99]):
        assert flatten_parameters(fit(mixed_network.edges, table)) == pytest.approx(expected)


def test_a_column_with_leading_integers_can_be_continuous():
    rows = pd.DataFrame({"x": [*[0.0, 1.0] * 500, 0.5], "group": [*"ab" * 500, "a"]})
    assert list(fit([("group", "x")], rows).continuous) == ["x"]
    assert fit([("group", "x")], rows[:1000])["x"].states == ("0", "1")


def test_an_update_equals_a_fit_to_all_rows(mixed_network, tmp_path, logged_warnings):
    rows = simulate(mixed_network, 900).to_pandas().astype({"crop": str}).sort_values("crop")
    write_network(fit(mixed_network.edges, rows[:500], ess=3), tmp_path / "old.json")
    updated = update(read_network(tmp_path / "old.json"), rows[500:])
    assert logged_warnings == ["'crop' has new states: 'rye'"]
    expected = fit(mixed_network.edges, rows, ess=3)
    assert flatten_parameters(updated) == pytest.approx(flatten_parameters(expected))
    pd.testing.assert_frame_equal(credible_intervals(updated), credible_intervals(expected))
    assert flatten_parameters(update(updated, mask_randomly(rows, 0.1))) == pytest.approx(
        flatten_parameters(expected), abs=0.15
    )


def test_em_reaches_a_fixed_point_of_brute_force_em(make_small_network, compute_full_joint, monkeypatch):
    monkeypatch.setattr(estimation, "EM_TOLERANCE", 1e-9)
    truth = make_small_network(1)
    rows = mask_randomly(simulate(truth, 300).to_pandas(), 0.15)
    network = fit(truth, rows, ess=2)
    joint, names = compute_full_joint(network), list(network.nodes)
    expected = np.zeros(joint.shape)
    for codes in zip(*(rows[name].cat.codes for name in names), strict=True):
        cells = tuple(slice(None) if code < 0 else code for code in codes)
        expected[cells] += joint[cells] / joint[cells].sum()
    for node in network.nodes.values():
        counts = np.einsum(expected, range(7), [names.index(name) for name in node.family]) + 2 / node.table.size
        assert node.table == pytest.approx(counts / counts.sum(-1, keepdims=True), abs=1e-4)


def test_em_corrects_the_bias_of_values_missing_at_random(mixed_network):
    rows = simulate(mixed_network, 20_000).to_pandas()
    masks = np.random.default_rng(0).random((3, len(rows))) < 0.7 * (rows["harvest"] > 2.5).to_numpy()
    for name, mask in zip(("soil", "rain", "water"), masks, strict=True):
        rows[name] = rows[name].mask(mask)
    assert flatten_parameters(fit(mixed_network, rows)) == pytest.approx(flatten_parameters(mixed_network), abs=0.12)
    assert flatten_parameters(fit(mixed_network, rows.dropna())) != pytest.approx(
        flatten_parameters(mixed_network), abs=0.12
    )


def test_missing_values_do_not_narrow_intervals():
    observed = pd.DataFrame({"a": list("xxxyy") * 4})
    padded = pd.DataFrame({"a": [*observed["a"], *[None] * 60]})
    coin = Network([Discrete("a", "xy", [0.5, 0.5])])
    first, second = (credible_intervals(fit(coin, rows))[["low", "high"]] for rows in (observed, padded))
    assert second.to_numpy() == pytest.approx(first.to_numpy(), abs=2e-3)


ROWS = pd.DataFrame({"a": list("xyxy"), "b": [0.5, 1.5, 2.5, 0.1], "none": np.nan, "big": [1, np.inf, 2, 3]})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit([("a", "B")], ROWS), "no column 'B'.*Did you mean 'b'"),
        (lambda: fit([("a", "none")], ROWS), "All values of 'none' are missing"),
        (lambda: fit([("a", "big")], ROWS), "Infinite"),
        (lambda: fit([("a", "b")], ROWS, ess=-1), "at least 0, not -1"),
        (lambda: fit([("a", "b")]), "no data"),
        (lambda: fit([("a", "b")], ROWS, seed=3), "Only data and cluster"),
        (lambda: fit([("b", "c")], ROWS[:2].assign(c=0.5)), "at least 3 rows"),
        (lambda: fit(Network([Discrete("a", "xz", [0.5, 0.5])]), ROWS), "no state 'y'"),
        (lambda: fit([(n, 0) for n in range(1, 30)], pd.DataFrame(np.eye(30, dtype=bool))), "limit is"),
        (lambda: update(Network([Discrete("a", "xy", [0.5, 0.5])]), ROWS), "cannot be updated"),
        (lambda: credible_intervals(fit([("a", "b")], ROWS, ess=0)), "ess above 0"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(InputError, match=message):
        call()
