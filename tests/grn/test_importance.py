import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import bnscale
from bnscale.grn import coexpression
from bnscale.stats.provider import collect, row_sample

pytestmark = pytest.mark.usefixtures("client")

FAST = {"preset": "expression", "method": {"max_steps": 4}}


def make_frame(values):
    return pd.DataFrame(values).rename(columns="g{}".format)


def to_matrix(result, column="importance"):
    names = result.nodes["name"]
    scores = result.edges.groupby(["source", "target"])[column].max().unstack()
    return scores.reindex(index=names, columns=names).fillna(0.0).to_numpy()


def simulate_targets(row_count, regulator_count, seed=0):
    """Return a table whose last 30 genes each follow one regulator, beside 30 of noise, and the true adjacency."""
    size = regulator_count + 60
    values, truth = np.random.default_rng(seed).normal(size=(row_count, size)), np.zeros((size, size))
    truth[np.arange(30) % regulator_count, np.arange(size - 30, size)] = np.linspace(0.4, 1.2, 30)
    return make_frame(values + values @ truth), truth > 0


@pytest.mark.parametrize(("row_count", "regulator_count"), [(400, 1), (400, 3), (90, 3), (6000, 8)])
def test_targets_of_few_regulators_rank_first(row_count, regulator_count):
    frame, truth = simulate_targets(row_count, regulator_count)
    result = bnscale.learn(frame, regulators=list(frame)[:regulator_count], **FAST)
    assert average_precision_score(truth.ravel(), to_matrix(result).ravel()) > (0.99 if row_count > 100 else 0.95)
    assert result.run["diagnostics"]["regression_weight"] == 1


def test_ranking_is_the_same_from_rows_and_from_gram_blocks(monkeypatch):
    monkeypatch.setattr(row_sample, "_MAX_ROWS", 500)
    frame, samples, find_neighbors = simulate_targets(1500, 3)[0], [], coexpression.find_neighbors
    monkeypatch.setattr(coexpression, "find_neighbors", lambda rows: samples.append(rows) or find_neighbors(rows))
    from_blocks = to_matrix(bnscale.learn(frame, regulators=list(frame)[:3], **FAST))
    plan_storage = collect.plan_storage
    monkeypatch.setattr(collect, "plan_storage", lambda _, *arguments: plan_storage(1, *arguments))
    from_rows = to_matrix(bnscale.learn(frame, regulators=list(frame)[:3], **FAST))
    assert samples[0].shape == (500, 63)
    np.testing.assert_allclose(*samples, atol=1e-6)
    np.testing.assert_allclose(from_blocks, from_rows, atol=0.03)  # the half-samples differ


def test_noise_has_low_importance():
    frame = make_frame(np.random.default_rng(0).normal(size=(400, 80)))
    result = bnscale.learn(frame, regulators=list(frame)[:10], **FAST)
    assert result.edges["importance"].max() < 0.15  # an edge that explains a third of the variance gets 0.5
    assert result.run["diagnostics"]["regression_weight"] == 1


def test_module_score_is_used_if_regulator_rna_is_noisy():
    rng = np.random.default_rng(0)
    activities, modules = rng.normal(size=(150, 12)), np.arange(240) % 12
    regulators = 0.3 * activities + rng.normal(size=activities.shape)
    frame = make_frame(np.hstack([regulators, activities[:, modules] + rng.normal(size=(150, 240))]))
    result, truth = bnscale.learn(frame, regulators=list(frame)[:12], **FAST), modules == np.arange(12)[:, None]
    assert result.run["diagnostics"]["regression_weight"] == 0
    pearson = average_precision_score(truth.ravel(), np.abs(frame.corr().to_numpy()[:12, 12:]).ravel())
    assert average_precision_score(truth.ravel(), to_matrix(result)[:12, 12:].ravel()) > pearson + 0.1


def test_neighbors_match_brute_force(monkeypatch):
    monkeypatch.setattr(coexpression, "NEIGHBOR_COUNT", 3)
    monkeypatch.setattr(coexpression, "CELLS_PER_BATCH", 30)
    rows = np.random.default_rng(0).normal(size=(200, 9))
    rows[:, 7] -= rows[:, 2]
    neighbors = coexpression.find_neighbors(coexpression.compute_profiles(rows, np.ones(9, bool)))
    expected = np.corrcoef(rows.T) ** 2
    expected *= expected >= np.sort(expected)[:, [-4]]
    np.testing.assert_allclose(neighbors.weights.toarray(), expected / expected.sum(axis=1, keepdims=True), atol=1e-5)
    assert neighbors.nearest.tolist() == [-1, -1, 7, -1, -1, -1, -1, 2, -1]


@pytest.mark.parametrize("lags", [1, 2])
def test_lagged_ranking_finds_cross_edges_and_omits_self_loops(lags):
    rng, size = np.random.default_rng(0), 20
    truth = np.roll(np.eye(size), 1, axis=1) * (np.arange(size) % 4 > 0)
    values = rng.normal(size=(400, size))
    for row in range(1, len(values)):
        values[row] += values[row - 1] @ (0.6 * np.eye(size) + 0.3 * truth)
    result = bnscale.learn(
        make_frame(values).assign(time=range(400)), annotations={"time": "time", "lags": lags}, **FAST
    )
    assert average_precision_score(truth.ravel(), to_matrix(result).ravel()) > 0.97
    assert (result.edges["source"] == result.edges["target"]).head(size * (size - 1) // 2).sum() == 0
    assert (to_matrix(result, "probability").diagonal() > 0.9).all()


@pytest.mark.parametrize("annotations", [{}, {"time": "time"}])
def test_discrete_regulator_is_ranked(annotations):
    rng = np.random.default_rng(0)
    state = rng.integers(2, size=300)
    frame = make_frame(rng.normal(size=(300, 6))).assign(state=np.array(["off", "on"])[state])
    frame["g0"] += 2 * state
    frame = frame.assign(time=range(300)) if annotations else frame
    result = bnscale.learn(frame, annotations=annotations | {"nodes": "state"}, **FAST)
    assert tuple(result.edges.loc[0, ["source", "target"]]) == ("state", "g0")


def test_dream4_time_series(shared):
    directory = shared / "dream4/size100_1"
    settings = {"data.samples": directory / "timeseries_samples.tsv", "annotations.series": "series"}
    edges = bnscale.learn(directory / "timeseries.parquet", **settings, **{"annotations.time": "time"}, **FAST).edges
    scored = pd.read_csv(directory / "truth.tsv", sep="\t").merge(edges, how="left").fillna(0)
    assert average_precision_score(scored["label"], scored["importance"]) > 0.26
