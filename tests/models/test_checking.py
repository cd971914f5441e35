import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.stats import norm

import bnscale
from bnscale import InputError
from bnscale.models.checking.likelihood import sum_log_likelihoods
from bnscale.workflow.folds import assign_folds

pytestmark = pytest.mark.usefixtures("client")
CHAIN = [("a", "b"), ("b", "c")]


def simulate_chain(row_count=600):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(row_count, 3)).cumsum(axis=1), columns=list("abc"))


def test_fixed_graph_matches_least_squares_by_fold():
    frame = simulate_chain()
    scores = bnscale.cross_validate(frame, folds=3, graph=CHAIN, seed=1).set_index(["fold", "variable"])
    is_held_out = assign_folds(np.arange(600), 3, 1) == 1
    expected = score_by_least_squares(frame[~is_held_out], frame[is_held_out], "b", "c")
    assert scores.loc[(2, "c"), "log_likelihood"] == pytest.approx(expected)


def test_command_learns_in_each_fold_and_holds_out_groups(run_command, tmp_path):
    simulate_chain().assign(site=np.repeat(list("pqr"), [100, 200, 300])).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "job.yaml").write_text("data: {path: rows.csv}\nannotations: {groups: site}\n")
    run_command("cross-validate job.yaml --folds 3 --out scores.csv")
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert sorted(scores.query("variable == 'a'")["rows"]) == [100, 200, 300]
    assert scores["log_likelihood"].sum() / 1800 == pytest.approx(-norm.entropy(), abs=0.06)
    assert "groups, 3, not 4" in run_command("cross-validate job.yaml --folds 4", 2)


def test_state_of_one_row_is_scored():
    frame = pd.DataFrame(np.random.default_rng(1).choice(["u", "v"], (200, 2)), columns=["a", "b"])
    frame.loc[0, "a"] = "rare"
    for graph in (None, [("a", "b")]):
        scores = bnscale.cross_validate(frame, folds=2, graph=graph)
        assert scores["rows"].sum() == 400
        assert np.isfinite(scores["log_likelihood"]).all()


def score_by_least_squares(training, test, parent, child):
    line = np.polyfit(training[parent], training[child], 1)
    deviation = np.std(training[child] - np.polyval(line, training[parent]), ddof=2)
    return norm.logpdf(test[child], np.polyval(line, test[parent]), deviation).sum()


def test_a_time_series_is_held_out_in_blocks_and_never_paired_across_them():
    rng = np.random.default_rng(4)
    frame = pd.DataFrame({"day": np.arange(301), "a": rng.normal(size=301)})
    frame["b"] = frame["a"].shift(fill_value=0) + 0.3 * rng.normal(size=301)
    pairs = frame.assign(earlier=frame["a"].shift())[1:]
    expected = score_by_least_squares(pairs.drop(pairs.index[100:200]), pairs[100:200], "earlier", "b")
    for graph in (None, [("a (t-1)", "b")]):
        scores = bnscale.cross_validate(
            frame.sample(frac=1, random_state=1), folds=3, graph=graph, annotations={"time": "day"}
        ).set_index(["fold", "variable"])
        assert set(scores.index.get_level_values("variable")) <= {"a", "b"}
        assert scores.loc[(2, "b"), ["rows", "log_likelihood"]].tolist() == [100, pytest.approx(expected)]


def test_an_intervened_variable_is_neither_fitted_nor_scored():
    frame, is_set = simulate_chain(), np.arange(600) % 3 == 0
    frame = frame.assign(b=frame["b"].mask(is_set, 50.0), target=np.where(is_set, "b", None))
    frame["c"] += 49 * is_set
    is_held_out = assign_folds(np.arange(600), 2, 1) == 0
    expected = score_by_least_squares(frame[~is_held_out & ~is_set], frame[is_held_out & ~is_set], "a", "b")
    settings = {"folds": 2, "seed": 1, "annotations": {"interventions": "target"}}
    scores = bnscale.cross_validate(frame, graph=CHAIN, **settings).set_index(["fold", "variable"])
    assert scores.loc[(1, "b"), "log_likelihood"] == pytest.approx(expected)
    learned = bnscale.cross_validate(frame, **settings)
    assert learned.groupby("variable")["rows"].sum().to_dict() == {"a": 600, "b": 400, "c": 600}


def test_variables_add_up_to_rows_with_missing_values():
    frame = simulate_chain()
    network, masked = bnscale.fit(CHAIN, frame), frame.mask(np.random.default_rng(2).random(frame.shape) < 0.2)
    total = sum_log_likelihoods(network, pa.table(masked))["log_likelihood"].sum()
    assert total == pytest.approx(bnscale.compute_log_likelihood(network, masked).sum())


def test_only_the_omitted_edge_is_rejected(run_command, tmp_path):
    frame = simulate_chain()
    frame["d"] = frame["c"] + frame["a"] + np.random.default_rng(3).normal(size=600)
    tests = bnscale.check_independences([*CHAIN, ("c", "d")], frame)
    assert tests.iloc[0][["variable", "other", "given"]].tolist() == ["d", "a", ["c"]]
    assert tests.iloc[0]["qvalue"] < 1e-6
    frame.to_csv(tmp_path / "rows.csv", index=False)
    run_command("learn rows.csv --out run")
    assert run_command("check run").startswith("None of the 2 implied")


@pytest.mark.parametrize("kind", ["heteroscedastic", "discrete", "rare"])
def test_true_independences_are_rejected_at_most_at_the_nominal_rate(kind):
    rng = np.random.default_rng(4)
    root, noise = rng.normal(size=(500, 1)), rng.normal(size=(500, 30))
    root = root if kind == "heteroscedastic" else np.sign(root)
    values = np.c_[root, root + noise * (0.3 + abs(root))]
    if kind != "heteroscedastic":
        values = np.digitize(values, [-0.5, 0.5] if kind == "discrete" else [0.5, 3.5]).astype(str)
    graph = [("0", str(index)) for index in range(1, 31)]
    pvalues = bnscale.check_independences(graph, pd.DataFrame(values).rename(columns=str))["pvalue"]
    assert len(pvalues) == 435
    assert (pvalues < 0.05).mean() < 0.08


def test_missing_markers_apply_to_frames(caplog):
    caplog.set_level("WARNING", "bnscale")
    frame = pd.DataFrame({"a": ["u", "v", "?", "U"] * 25, "b": [0.5, "?", 1.5, -99.0] * 25})
    network = bnscale.fit([("a", "b")], frame, data={"missing": ["-99"]})
    assert set(network["a"].states) == {"u", "v", "U"}
    assert network["b"].observed == 25
    assert "letter case" in caplog.text
    assert bnscale.predict(network, frame, "b")["b_predicted"].notna().all()
    with pytest.raises(InputError, match="folds must be"):
        bnscale.cross_validate(simulate_chain(), folds=1)
