import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency

import bnscale
from bnscale._utils.progress import StageTimer
from bnscale.preprocessing.imputation.fit import impute_dataset


@pytest.fixture
def impute(executor, make_dataset, read_dataset):
    def impute_frame(frame, splits=()):
        levels = {name: sorted(frame[name].dropna().unique()) for name in frame.select_dtypes(exclude="number")}
        dataset, has_missing = make_dataset(frame, splits), frame.isna().any().to_numpy()
        with StageTimer().measure_stage("imputation") as progress:
            return read_dataset(impute_dataset(dataset, list(frame), levels, has_missing, executor, progress))

    return impute_frame


def simulate_collider(row_count, kinds, seed=0):
    """A → M → C ← S, and two isolated variables. The letters in `kinds` name the discrete ones."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 6)), columns=list("AMSCXY"))
    for name, parents in {"A": "", "M": "A", "S": "", "C": "MS", "X": "", "Y": ""}.items():
        frame[name] += 1.5 * frame[list(parents)].sum(axis=1)
        if name in kinds:
            frame[name] = np.sign(frame[name]) * (frame[name].abs() > 0.6)
    return frame.assign(**{name: frame[name].map({-1: "low", 0: "mid", 1: "high"}) for name in kinds})


def mask_randomly(frame, fraction=0.1):
    rng = np.random.default_rng(9)
    is_missing = pd.DataFrame(rng.random(frame.shape) < fraction, columns=frame.columns)
    is_missing["X"] = is_missing["Y"] = rng.random(len(frame)) < 0.4
    return frame.mask(is_missing)


@pytest.mark.parametrize("kinds", ["", "AMSCXY", "ASX"])
def test_missing_values_neither_hide_nor_create_edges(client, kinds):
    result = bnscale.learn(mask_randomly(simulate_collider(20_000, kinds)), method={"name": "search"})
    assert {"".join(sorted(pair)) for pair in result.best_dag[["source", "target"]].to_numpy()} == {"AM", "CM", "CS"}
    np.testing.assert_allclose(result.nodes["missing"], [0.1] * 4 + [0.4] * 2, atol=0.02)
    assert result.run["rows"] == 20_000
    assert "missing values" in result.run["preparation"][0]
    assert not result.run["model"]["evidence"].get("duplicate_rows")


def test_covariances_are_preserved_when_missingness_depends_on_another_variable(impute):
    frame = simulate_collider(8000, "")
    incomplete = frame.assign(M=frame["M"].mask(frame["A"] > 0.5), C=frame["C"].mask(frame["S"] < -0.5))
    output = impute(incomplete)
    np.testing.assert_allclose(output.corr(), frame.corr(), atol=0.02)
    np.testing.assert_allclose(output.std(), frame.std(), rtol=0.03)
    pd.testing.assert_frame_equal(output.where(incomplete.notna()), incomplete)


def test_an_imputed_discrete_mediator_still_separates_its_neighbors(impute):
    output = impute(mask_randomly(simulate_collider(20_000, "AMSCXY"), 0.2))
    tests = [chi2_contingency(pd.crosstab(rows["A"], rows["C"])) for _, rows in output.groupby("M")]
    assert sum(test.statistic for test in tests) < 3 * sum(test.dof for test in tests)


def test_draws_are_independent_of_sharding_and_units(impute, small_sample):
    frame = mask_randomly(simulate_collider(3000, "ASX"))
    unsharded = impute(frame)
    pd.testing.assert_frame_equal(impute(frame, [1, 1234]), unsharded, check_exact=True)
    rescaled = impute(frame.assign(M=1000 * frame["M"] + 5))
    pd.testing.assert_frame_equal(rescaled.assign(M=(rescaled["M"] - 5) / 1000), unsharded, rtol=0, atol=1e-9)


def test_imputing_a_wide_table_creates_no_associations(impute):
    rng = np.random.default_rng(4)
    frame = pd.DataFrame(rng.normal(size=(60, 600))).add_prefix("g")
    pairs = np.triu_indices(600, 1)
    complete, output = (
        np.abs(np.corrcoef(table.T)[pairs]) for table in (frame, impute(frame.mask(rng.random(frame.shape) < 0.1)))
    )
    assert output.mean() == pytest.approx(complete.mean(), rel=0.01)
    assert (output > 0.45).sum() < 1.4 * (complete > 0.45).sum()


def test_almost_entirely_missing_columns_get_no_edges(client):
    frame = simulate_collider(200, "A")[["A", "M"]].assign(empty=np.nan, blank=None, once=np.nan, flat=2.5, word=None)
    frame.loc[0, ["once", "flat", "word"]] = [1.5, np.nan, "yes"]
    result = bnscale.learn(frame, method={"name": "search"})
    assert result.best_dag.to_numpy().tolist() == [["A", "M"]]
    assert result.nodes["constant"].tolist() == [False] * 2 + [True] * 5
