"""Regulons, regulator activity, and the tests for marker regulators."""

import shutil
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import bnscale
from bnscale import InputError
from bnscale.cli.main import main
from bnscale.grn.activity import RIDGE
from bnscale.grn.markers import ActivitySums

PAIR = ["source", "target"]


def run_command(*arguments, exit_code=0):
    outcome = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert outcome.exit_code == exit_code, outcome.output
    return outcome


def compare_groups(values, groups, donors=None):
    """Return the rows of group "a", after adding the rows in two batches."""
    sums = ActivitySums()
    for rows in np.array_split(np.arange(len(values)), 2):
        sums.add(
            pd.DataFrame(values[rows]), pd.Series(groups[rows]), None if donors is None else pd.Series(donors[rows])
        )
    return sums.test_groups().query("group == 'a'").sort_values("regulator")


def test_regulons_match_the_truth(study, plain_result, prior_result):
    for result, sources in ((plain_result, ["VISIBLE", "OTHER"]), (prior_result, study.activity.columns)):
        truth, regulons = study.truth[study.truth["source"].isin(sources)], result.regulons
        shared = truth.merge(regulons, on=PAIR)
        assert len(shared) >= 0.85 * max(len(truth), len(regulons))
        assert (shared["weight_x"] == np.sign(shared["weight_y"])).all()


def test_noise_has_almost_no_regulons(study, learn_genes):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=study.frame.shape), columns=study.frame.columns)
    assert len(learn_genes(noise, study.prior).regulons) < 0.1 * len(study.truth)


def test_gmt_separates_the_signs(prior_result, tmp_path):
    run_command("export", prior_result.folder, "--out", path := tmp_path / "regulons.gmt")
    rows = [line.split("\t") for line in path.read_text().splitlines()]
    exported = {(name.removesuffix("(-)"), gene, "(-)" in name) for name, _, *genes in rows for gene in genes}
    assert exported == {(source, target, weight < 0) for source, target, weight in prior_result.regulons.to_numpy()}


def test_activity_is_a_ridge_regression_on_the_preprocessed_rows(new_study, prior_result, client):
    frame, nodes = new_study.frame, prior_result.nodes.set_index("name")
    values = prior_result.preprocessing.transform_frame(frame)
    z_scores = (values - nodes["mean"][frame.columns]) / nodes["sd"][frame.columns]
    design = prior_result.regulons.pivot(index="target", columns="source", values="weight").reindex(frame.columns)
    design = (design / np.sqrt((design**2).sum())).fillna(0.0)
    solution = np.linalg.solve(design.T @ design + RIDGE * np.eye(design.shape[1]), design.T)
    activity = prior_result.score_activity(frame)
    np.testing.assert_allclose(activity, z_scores @ solution.T / np.linalg.norm(solution, axis=1), atol=1e-3)
    assert activity.corrwith(new_study.activity).min() > 0.9


def test_activity_tolerates_other_column_orders_and_absent_genes(new_study, prior_result, client, caplog):
    caplog.set_level("WARNING", "bnscale")
    frame = new_study.frame.rename(index="cell{}".format)
    frame.iloc[3] = np.nan
    expected = prior_result.score_activity(frame.assign(FLAT_1=np.nan))
    activity = prior_result.score_activity(frame.drop(columns="FLAT_1").iloc[:, ::-1].assign(EXTRA=1.0))
    pd.testing.assert_frame_equal(activity, expected)
    assert list(activity.index[activity.isna().any(axis=1)]) == ["cell3"]
    assert "lacks 1 of" in caplog.text
    with pytest.raises(InputError, match="The data lacks"):
        prior_result.score_activity(frame.iloc[:, :10])


def test_activity_rejects_other_units(study, learn_genes, client):
    counts = pd.DataFrame(np.random.default_rng(0).poisson(np.exp(study.frame / 2)), columns=study.frame.columns)
    result = learn_genes(counts)
    assert result.score_activity(counts)["VISIBLE"].corr(study.activity["VISIBLE"]) > 0.6
    with pytest.raises(InputError, match="fitted to raw counts, but the data has log-normalized"):
        result.score_activity(np.log1p(counts))
    pd.testing.assert_frame_equal(result.score_activity(), result.score_activity(counts))
    with pytest.raises(InputError, match="Pass the data"):
        replace(result, data=None).score_activity()


def test_command_writes_parquet_for_the_training_data(prior_result, client, tmp_path):
    run_command("activity", prior_result.folder, "--out", path := tmp_path / "activity.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(path), prior_result.score_activity())
    assert "already exists" in run_command("activity", prior_result.folder, "--out", path, exit_code=2).output


@pytest.mark.parametrize("suffix", ["h5ad", "csv"])
def test_command_writes_obsm_markers_and_heatmap(new_study, prior_result, client, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("bnscale.io.dataset.CELLS_PER_BATCH", 1000)
    monkeypatch.setattr("bnscale.io.matrix_shards.compute_shard_row_count", lambda column_count: 50)
    frame = new_study.frame.rename(index="cell{}".format)
    obs = pd.DataFrame({"type": np.where(new_study.activity["HIDDEN"] > 0, "high", "low")}, frame.index)
    obs["donor"] = [f"donor{index % 6}" for index in range(len(obs))]
    data, out = tmp_path / f"cells.{suffix}", tmp_path / "scored.h5ad"
    anndata.AnnData(frame, obs).write_h5ad(data) if suffix == "h5ad" else obs.join(frame).to_csv(data)
    command = "activity", prior_result.folder, data, "--out", out, "--set", "annotations.groups=[donor]", "--group-by"
    assert "Did you mean 'type'" in run_command(*command, "typo", exit_code=2).output
    assert "high: HIDDEN" in run_command(*command, "type").stdout
    scored = anndata.read_h5ad(out)
    assert scored.n_vars == frame.shape[1] * (suffix == "h5ad")
    pd.testing.assert_frame_equal(scored.obsm["bnscale_activity"], prior_result.score_activity(frame), atol=1e-4)
    markers = pd.read_csv(tmp_path / "scored_markers.csv")
    assert markers.loc[0, ["regulator", "unit", "unit_count"]].tolist() == ["HIDDEN", "donor", 6]
    assert (tmp_path / "scored_heatmap.png").read_bytes().startswith(b"\x89PNG")


def test_markers_of_other_data_reach_the_report_only_on_request(new_study, prior_result, client, tmp_path):
    directory = shutil.copytree(prior_result.folder, tmp_path / "run")
    new_study.frame.assign(type=np.where(new_study.activity["HIDDEN"] > 0, "high", "low")).to_csv(
        tmp_path / "cells.csv", index=False
    )
    command = "activity", directory, tmp_path / "cells.csv", "--out", tmp_path / "a.parquet", "--group-by", "type"
    run_command(*command)
    assert "activity_markers" not in bnscale.load(directory).tables
    run_command(*command, "--report", "--overwrite")
    page = (directory / "report.html").read_text(encoding="utf-8")
    assert "<small>by type</small>" in page
    assert bnscale.load(directory).to_html() == page


def test_tests_match_scipy():
    rng = np.random.default_rng(0)
    values, donors, groups = rng.normal(size=(300, 3)), rng.integers(7, size=300), rng.choice(["a", "b", "c"], 300)
    inside = groups == "a"
    expected = stats.ttest_ind(values[inside], values[~inside], equal_var=False)
    np.testing.assert_allclose(compare_groups(values, groups)["pvalue"], expected.pvalue)
    means = [pd.DataFrame(values[rows]).groupby(donors[rows]).mean() for rows in (inside, ~inside)]
    np.testing.assert_allclose(compare_groups(values, groups, donors)["pvalue"], stats.ttest_rel(*means).pvalue)
    means = pd.DataFrame(values).groupby(donors).mean()
    expected = stats.ttest_ind(means[:3], means[3:], equal_var=False)
    np.testing.assert_allclose(
        compare_groups(values, np.where(donors < 3, "a", "b"), donors)["pvalue"], expected.pvalue
    )


@pytest.mark.parametrize("paired_count", [0, 4])
def test_donor_effects_are_not_significant(paired_count):
    rng, donors = np.random.default_rng(0), np.repeat(np.arange(10), 40)
    values = rng.normal(size=(10, 1000))[donors] + rng.normal(size=(400, 1000))
    groups = np.where(np.where(donors < paired_count, np.arange(400), donors) % 2, "a", "b")
    assert 0.005 < (compare_groups(values, groups, donors)["pvalue"] < 0.05).mean() < 0.08
    assert (compare_groups(values, groups)["pvalue"] < 0.05).mean() > 0.3


def test_group_with_one_donor_is_not_tested():
    donors = np.repeat(np.arange(4), 10)
    table = compare_groups(np.random.default_rng(0).normal(size=(40, 2)), np.where(donors == 0, "a", "b"), donors)
    assert table["qvalue"].isna().all()
    assert table["difference"].notna().all()
