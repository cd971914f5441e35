import numpy as np
import pandas as pd
import pytest

import bnscale


def simulate_counts(cell_count, gene_count, mean_count, shape=None, seed=0, linked=0):
    """Counts at depths that vary 20-fold. Genes are independent, except for the first `linked` pairs."""
    rng = np.random.default_rng(seed)
    depths = 20 ** rng.random((cell_count, 1))
    means = depths / depths.mean() * mean_count * np.exp(rng.normal(0, 1.5, gene_count))
    if shape:
        means *= rng.gamma(shape, 1 / shape, means.shape)
    shared = np.exp(rng.normal(0, 0.7, (cell_count, linked))).repeat(2, axis=1)
    means[:, : 2 * linked] = depths / depths.mean() * shared
    return pd.DataFrame(rng.poisson(means)).add_prefix("g")


def normalize_like_scanpy(counts):
    return np.log1p(counts.div(counts.sum(axis=1).clip(1), axis=0) * 1e4).astype(np.float32)


def compute_z_scores(values):
    correlations = np.corrcoef(values.loc[:, values.std() > 0].T)
    return correlations[np.triu_indices(len(correlations), 1)] * np.sqrt(len(values))


def assert_null_distribution(z):
    assert abs(z.mean()) < 0.35
    assert z.std() < 1.12
    assert np.abs(z).max() < 5


@pytest.mark.parametrize(
    ("gene_count", "mean_count", "shape"), [(100, 0.1, None), (100, 0.3, 1), (100, 50, 5), (25, 5, None), (30, 5, 2)]
)
def test_depth_leaves_only_null_correlations(preprocess, gene_count, mean_count, shape):
    counts = simulate_counts(3000, gene_count, mean_count, shape)
    assert compute_z_scores(preprocess(counts, preset="expression", prepare={"counts": "off"}).values).mean() > 2
    assert_null_distribution(compute_z_scores(preprocess(counts, preset="expression").values))


def test_depth_is_regressed_out_of_unsampled_rows(preprocess, small_sample):
    assert_null_distribution(
        compute_z_scores(preprocess(simulate_counts(3000, 60, 1, 2), [1700], preset="expression").values)
    )


def test_genes_undetected_in_the_sample_are_kept_and_uncorrelated(preprocess, small_sample):
    counts = simulate_counts(10_000, 120, 0.01)
    output = preprocess(counts, preset="expression")
    assert set(output.values.columns[output.values.std() == 0]) == set(output.left_out)
    assert set(output.left_out) == set(counts.columns[(counts > 0).sum() < 10])
    assert_null_distribution(compute_z_scores(output.values))


@pytest.mark.parametrize(
    "normalize",
    [
        normalize_like_scanpy,
        lambda counts: normalize_like_scanpy(counts) / np.log(2),
        lambda counts: np.expm1(normalize_like_scanpy(counts)),
    ],
)
def test_normalized_counts_give_the_same_values_as_raw_counts(preprocess, normalize):
    counts = simulate_counts(1000, 150, 0.3, 2)
    raw, normalized = (preprocess(table, preset="expression") for table in (counts, normalize(counts)))
    assert "Recovered raw counts" in normalized.notes
    assert raw.values.corrwith(normalized.values).min() > 0.99


def test_sparse_non_counts_are_adjusted_for_detection(preprocess):
    values = normalize_like_scanpy(simulate_counts(3000, 150, 0.1))
    values *= np.random.default_rng(1).uniform(0.8, 1.2, values.shape)
    output = preprocess(values, preset="expression")
    assert "detected genes as its sequencing depth" in output.notes
    assert compute_z_scores(preprocess(values, preset="expression", prepare={"counts": "off"}).values).mean() > 1
    assert abs(compute_z_scores(output.values).mean()) < 0.4


def test_depth_comes_from_all_genes_when_a_few_are_chosen(preprocess):
    counts = simulate_counts(2000, 80, 2, linked=1).assign(score=np.linspace(-1, 1, 2000))
    output = preprocess(counts, preset="expression", data={"variables": ["g0", "g1", "g2", "g3"]})
    assert "over 80 genes" in output.notes
    z = compute_z_scores(output.values)
    assert z[0] > 8
    assert np.abs(z[1:]).max() < 3.5


def test_a_few_bulk_samples_with_estimated_counts_are_scaled(preprocess):
    counts = simulate_counts(16, 600, 300, 10) * np.random.default_rng(1).uniform(0.9, 1.1, (16, 600))
    assert abs(compute_z_scores(preprocess(counts, preset="expression").values).mean()) < 0.1


def test_empty_cells_and_missing_values_leave_the_other_values_finite(preprocess):
    counts = simulate_counts(300, 30, 1).astype(float)
    counts.iloc[:3], counts.iloc[5, :10], counts.iloc[6] = 0, np.nan, np.nan
    assert np.isfinite(preprocess(counts, preset="expression").values[3:]).equals(counts[3:].notna())


@pytest.mark.parametrize("discretize", ["quantiles", "spread", "thresholds"])
@pytest.mark.parametrize("mean_count", [0.3, 50])
def test_depth_creates_no_edges_between_levels(client, discretize, mean_count):
    def learn_pairs(**prepare):
        result = bnscale.learn(
            simulate_counts(3000, 30, mean_count, 2, linked=2),
            preset="expression",
            prepare={"discretize": discretize, **prepare},
            method={"name": "search"},
        )
        return {frozenset(pair) for pair in result.best_dag.to_numpy()}

    linked, output = {frozenset(("g0", "g1")), frozenset(("g2", "g3"))}, learn_pairs()
    assert len(learn_pairs(counts="off") - linked) > 15
    assert output >= linked
    assert len(output - linked) <= 2  # by chance, among 435 pairs


@pytest.mark.parametrize("discretize", ["spread", "thresholds"])
def test_the_shallowest_bulk_samples_are_not_low_in_every_gene(preprocess, discretize):
    rng = np.random.default_rng(0)
    means = 500 * np.exp(rng.normal(0, 0.5, (600, 1)) + rng.normal(0, 1.5, 60))
    counts = pd.DataFrame(rng.poisson(means * rng.gamma(20, 1 / 20, means.shape))).add_prefix("g")
    levels = preprocess(counts, preset="expression", prepare={"discretize": discretize}).values
    assert abs(compute_z_scores(levels.dropna()).mean()) < 0.35


@pytest.mark.parametrize("discretize", ["off", "spread"])
@pytest.mark.parametrize("kept_fraction", [0.0, 0.0005])
def test_empty_cells_count_as_missing_and_create_no_edges(client, discretize, kept_fraction):
    counts = simulate_counts(3000, 30, 50, 2)
    counts.iloc[:450] = np.random.default_rng(1).binomial(counts.iloc[:450], kept_fraction)
    result = bnscale.learn(counts, preset="expression", prepare={"discretize": discretize}, method={"name": "search"})
    assert len(result.best_dag) <= 2  # by chance, among 435 pairs
    assert result.nodes["missing"].to_numpy() == pytest.approx(0.15, abs=0.005)
    assert any("15% of the rows as missing" in note for note in result.run["preparation"])


def test_discretizing_covariate_adjusted_zeros_is_rejected(preprocess):
    settings = {"prepare": {"discretize": "quantiles"}, "annotations": {"covariates": "batch"}}
    batch = np.resize(list("abc"), 300)
    with pytest.raises(bnscale.InputError, match=r"values are 0.*annotations\.nodes"):
        preprocess(simulate_counts(300, 30, 0.3).assign(batch=batch), preset="expression", **settings)
    assert (preprocess(simulate_counts(300, 30, 500).assign(batch=batch), **settings).values.nunique() == 3).all()


def test_thinning_is_independent_of_sharding_and_keeps_missing_values(preprocess, small_sample):
    counts = simulate_counts(900, 30, 2).astype(float)
    counts.iloc[5, :10] = np.nan
    settings = {"preset": "expression", "prepare": {"discretize": "spread"}}
    unsharded = preprocess(counts, **settings).values
    assert unsharded.equals(preprocess(counts, [1, 400], **settings).values)
    assert unsharded.iloc[5, :10].isna().all()
    assert unsharded.isna().mean().max() < 0.02


def test_a_count_that_is_thinned_to_zero_has_a_finite_logarithm(preprocess):
    counts = simulate_counts(500, 30, 3) + 1
    levels = preprocess(counts, preset="expression", prepare={"discretize": "spread"}).values
    assert (levels.nunique() > 1).all()


def test_discretizing_sparse_non_counts_adds_a_warning_note(preprocess):
    values = normalize_like_scanpy(simulate_counts(300, 60, 0.1)) * np.random.default_rng(1).uniform(
        0.8, 1.2, (300, 60)
    )
    assert (
        "depend on sequencing depth" in preprocess(values, preset="expression", prepare={"discretize": "spread"}).notes
    )


def test_a_run_on_counts_finds_only_the_linked_pairs(client):
    counts = simulate_counts(3000, 40, 0.5, 2, linked=3).assign(silent=0)
    result = bnscale.learn(counts, preset="expression", method={"name": "search"})
    assert {frozenset(pair) for pair in result.best_dag.to_numpy()} == {
        frozenset((f"g{n}", f"g{n + 1}")) for n in (0, 2, 4)
    }
    assert result.nodes.set_index("name")["left_out"].dropna().to_dict() == {"silent": "constant"}
    assert any("sequencing depth" in note for note in result.run["preparation"])
