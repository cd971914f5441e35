"""Total effects, against the simulated truth and against textbook estimators."""

import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import bnscale
from bnscale.exceptions import InputError
from bnscale.grn.screens.design import build_design
from bnscale.grn.screens.scaling import RowScaler
from bnscale.grn.screens.shifts import fit_shifts
from bnscale.grn.screens.shrinkage import compute_qvalues
from bnscale.grn.screens.sums import ScaledBlock, ScreenStatistic, read_scaled_blocks
from bnscale.io.matrix_shards import MatrixBlock, MatrixShard

pytestmark = pytest.mark.usefixtures("client")


def join_truth(result, changes):
    effects = result.table("perturbation_effects").set_index(["perturbation", "target"])
    return effects.assign(truth=changes.stack().reindex(effects.index))


def measure_coverage(effects):
    return effects["truth"].between(effects["low"], effects["high"]).mean()


def learn_values(values, annotations, **columns):
    table = pd.DataFrame(values).add_prefix("g").assign(**columns)
    return bnscale.learn(table, preset="expression", annotations={"interventions": "target", **annotations})


@given(st.integers(0, 1000), st.integers(1, 59))
def test_merged_sums_give_weighted_least_squares(seed, split):
    rng = np.random.default_rng(seed)
    labels = pd.DataFrame({"target": rng.permutation(["A", "B", "A+B", "C+A", "control"] * 12)})
    design = build_design(labels, pd.DataFrame({"batch": list("xyz") * 20, "age": rng.random(60)}), ["A", "B", "D"])
    values, weights, statistic = rng.normal(5, 1, (60, 3)), rng.uniform(0.5, 2, 60), ScreenStatistic(7, 3)
    blocks = [
        ScaledBlock(design.matrix[rows], sparse.csr_array(values[rows]), np.ones(60), weights[rows], np.zeros(3))
        for rows in (slice(split), slice(split, None))
    ]
    sums = statistic.combine(*(statistic.chunk([block]) for block in blocks))
    roots = np.sqrt(weights)[:, None]
    expected = np.linalg.lstsq(design.matrix.toarray() * roots, values * roots, rcond=None)[0]
    fit = fit_shifts(sums, design.terms, np.ones(3, bool), is_linear=False, has_depth=False)
    assert design.terms.perturbations == ["A", "B", "C"]
    np.testing.assert_allclose(fit.shifts.estimates, expected[1:4], atol=1e-4)


@given(st.integers(0, 1000))
def test_qvalues_match_scipy(seed):
    rng = np.random.default_rng(seed)
    scores, is_used = rng.standard_t(3, (6, 30)).clip(-20, 20), rng.random((6, 30)) < 0.9
    expected = stats.false_discovery_control(2 * stats.norm.sf(np.abs(scores[is_used])))
    np.testing.assert_allclose(compute_qvalues(scores, is_used)[is_used], expected, rtol=3e-3)


def test_effects_beat_the_mean_difference_and_intervals_cover(screen, result):
    effects = join_truth(result, screen.changes)
    means = screen.counts.div(screen.counts.sum(axis=1), axis=0).groupby(screen.targets).mean()
    baseline = np.log2(means / means.loc["control"]).stack().reindex(effects.index)
    assert (effects["log2_fold_change"] - effects["truth"]).std() < 0.7 * (baseline - effects["truth"]).std()
    assert 0.92 < measure_coverage(effects) < 0.98
    assert (effects["truth"][effects["qvalue"] < 0.05] == 0).mean() < 0.1


def test_noise_with_outliers_gives_no_discoveries_and_no_edges():
    rng = np.random.default_rng(0)
    counts = rng.poisson(
        rng.lognormal(-1, 1.5, 60) * rng.lognormal(0, 1, (3000, 60)) * rng.lognormal(0, 0.7, (3000, 1))
    )
    result = learn_values(counts, {}, target=rng.choice([f"g{index}" for index in range(40)] + [""] * 8, 3000))
    assert result.table("perturbation_effects")["qvalue"].min() > 0.05
    assert not (result.edges["probability"] > 0.5).any()
    assert "No probable edge" in result.to_html()


def test_unbalanced_batches_are_adjusted_for(screen):
    rng = np.random.default_rng(1)
    is_second = rng.random(len(screen.targets)) < np.where(screen.targets == "control", 0.2, 0.7)
    counts = rng.binomial(screen.counts, np.where(is_second[:, None], rng.uniform(0.3, 1, 40), 1))
    columns = {"target": screen.targets, "batch": np.where(is_second, "b", "a")}
    adjusted, unadjusted = (learn_values(counts, {"covariates": names}, **columns) for names in (["batch"], []))
    assert measure_coverage(join_truth(adjusted, screen.changes)) > 0.92
    assert measure_coverage(join_truth(unadjusted, screen.changes)) < 0.8


def test_screen_without_controls(screen):
    result = screen.learn(screen.targets != "control")
    assert 0.92 < measure_coverage(join_truth(result, screen.changes)) < 0.98


def test_several_targets_in_each_cell():
    rng = np.random.default_rng(2)
    changes = pd.DataFrame(-np.eye(20, 30) + 0.7 * np.eye(20, 30, 10)).add_prefix("g").add_prefix("g", axis=0)
    has_guide = rng.random((4000, 20)) < 0.15
    counts = rng.poisson(4 * 2 ** (has_guide @ changes.to_numpy()))
    effects = join_truth(learn_values(counts, {}, target=[";".join(changes.index[row]) for row in has_guide]), changes)
    assert (effects["log2_fold_change"] - effects["truth"]).abs().max() < 0.2
    assert measure_coverage(effects) > 0.88


@pytest.mark.parametrize("cells_per_replicate", [1, 30])
def test_replicates_determine_the_errors(cells_per_replicate):
    """Bulk samples, and cells in wells whose noise would pass for effects if each cell were a replicate."""
    rng = np.random.default_rng(3)
    changes = pd.DataFrame(-2 * np.eye(8, 200) + np.eye(8, 200, 20)).add_prefix("g").add_prefix("g", axis=0)
    codes, wells = np.arange(10).repeat(3), np.arange(30).repeat(cells_per_replicate)
    logarithms = np.vstack([changes, np.zeros((2, 200))])[codes] + rng.normal(0, 0.15, (30, 200))
    counts = rng.poisson(500 / cells_per_replicate * rng.uniform(0.5, 2, (len(wells), 1)) * 2 ** logarithms[wells])
    targets = np.array([*changes.index, "WT", "WT"])[codes][wells]
    annotations, columns = ({"groups": "well"}, {"well": wells}) if cells_per_replicate > 1 else ({}, {})
    result = learn_values(counts, annotations, target=targets, **columns)
    assert 0.92 < measure_coverage(join_truth(result, changes)) < 0.98
    found = set(result.edges.query("probability > 0.5")[["source", "target"]].itertuples(index=False))
    assert len(found ^ {(f"g{index}", f"g{index + 20}") for index in range(8)}) <= 1


def test_failed_guide_is_flagged(result):
    table = result.table("perturbations").set_index("perturbation")
    assert list(table.index[~table["effective"]]) == ["g8"]
    assert table["efficiency"].drop("g8").between(0.65, 0.85).all()


def test_sparse_shards_give_the_tables_of_a_frame(screen, result, tmp_path, monkeypatch):
    monkeypatch.setattr("bnscale.io.dataset.CELLS_PER_SHARD", 1024 * 40)
    monkeypatch.setattr("bnscale.io.dataset.CELLS_PER_BATCH", 1024 * 40)
    obs = pd.DataFrame({"guide": screen.targets}).rename(index=str)
    matrix = sparse.csr_matrix(screen.counts.to_numpy(np.int32))
    anndata.AnnData(matrix, obs, pd.DataFrame(index=screen.counts.columns)).write_h5ad(path := tmp_path / "screen.h5ad")
    sharded = bnscale.learn(path, preset="expression", annotations={"interventions": "guide"})
    pd.testing.assert_frame_equal(*(run.table("perturbation_effects") for run in (sharded, result)), atol=1e-3)


def test_unsorted_and_duplicate_entries_are_summed(screen):
    counts = screen.counts.to_numpy(np.int32)
    values = np.hstack([counts // 2, counts - counts // 2])[:, ::-1]
    indices = np.tile(np.arange(40)[::-1], 2 * len(counts))
    matrix = sparse.csr_matrix((values.ravel(), indices, 80 * np.arange(len(counts) + 1)), counts.shape)
    shard = MatrixShard(
        [lambda: MatrixBlock(matrix)], {name: (index, None) for index, name in enumerate(screen.counts)}
    )
    scaler, design = RowScaler(None, None, False, np.zeros(40)), sparse.csr_array(np.ones((len(counts), 1)))
    sums = ScreenStatistic(1, 40).chunk(read_scaled_blocks(scaler, list(screen.counts), design, shard))
    np.testing.assert_allclose(sums.moments[0], np.c_[counts.sum(axis=0), (counts**2).sum(axis=0)])


def test_normalized_counts_with_missing_values(make_screen):
    screen = make_screen(gene_count=24)
    values = np.log2(1 + 20 * screen.counts.div(screen.counts.mean(axis=1), axis=0))
    values = values.mask(np.random.default_rng(0).random(values.shape) < 0.05)
    result = learn_values(values.to_numpy(), {}, target=screen.targets)
    effects = join_truth(result, screen.changes)
    assert effects["log2_fold_change"].corr(effects["truth"]) > 0.9
    assert result.nodes["missing"].between(0.03, 0.07).all()


def test_covariate_that_determines_the_perturbation_is_an_error(screen):
    with pytest.raises(InputError, match="covariates determine"):
        screen.learn(columns={"plate": screen.targets}, annotations={"covariates": "plate"})


@pytest.mark.parametrize("excluded_label", ["control", None])
def test_confounded_perturbation_alone_gets_no_effects(screen, excluded_label):
    columns = {"plate": np.where(screen.targets == "g5", "b", "a")}
    result = screen.learn(screen.targets != excluded_label, columns, {"covariates": "plate"})
    assert set(screen.changes.index) - set(result.table("perturbation_effects")["perturbation"]) == {"g5"}
    assert 0.92 < measure_coverage(join_truth(result, screen.changes)) < 0.98
