import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

from bnscale.exceptions import InputError


def make_frame(values):
    return pd.DataFrame(values).add_prefix("g")


def simulate_factor_model(row_count, column_count, seed=0):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(row_count, 1)) * rng.normal(size=column_count)
    return make_frame(factor + rng.normal(size=(row_count, column_count)))


def compute_exact_scores(frame):
    return ndtri((frame.rank() - 0.5) / frame.count())


def test_normal_scores_average_ties_and_skip_missing_values(preprocess):
    frame = simulate_factor_model(200, 6).round(1).mask(np.random.default_rng(1).random((200, 6)) < 0.1)
    output = preprocess(frame, [70], prepare={"transform": "normal_scores"}).values
    np.testing.assert_allclose(output, compute_exact_scores(frame), atol=1e-12)


def test_halfway_is_the_mean_of_the_normal_score_and_the_z_score(preprocess):
    frame = pd.DataFrame(np.random.default_rng(0).standard_t(4, (60, 2)), columns=["a", "b"])
    expected = (ndtri((frame.rank() - 0.5) / 60) + (frame - frame.mean()) / frame.std(ddof=0)) / 2
    output = preprocess(frame, prepare={"transform": "halfway"}).values
    assert output.to_numpy() == pytest.approx(expected.to_numpy())


def test_normal_scores_from_a_sample_follow_the_exact_ones_in_a_sorted_table(preprocess, small_sample):
    frame = np.exp(simulate_factor_model(6000, 3)).sort_values("g0", ignore_index=True)
    frame["g2"] = frame["g2"].where(frame["g2"] > 2, 0.0)
    output = preprocess(frame, [1000], prepare={"transform": "normal_scores"}).values
    assert (output - compute_exact_scores(frame)).abs().mean().max() < 0.08
    assert output["g0"].is_monotonic_increasing


def test_a_variable_that_is_constant_in_the_sample_still_varies(preprocess, small_sample):
    frame = simulate_factor_model(20_000, 2).assign(rare=0.0)
    frame.loc[[5, 6], "rare"] = 3.0
    rare = preprocess(frame, prepare={"transform": "normal_scores"}).values["rare"]
    assert rare.nlargest(2).index.tolist() == [5, 6]
    assert rare.nunique() == 2


def test_the_logarithm_adds_one_only_if_there_are_zeros(preprocess):
    frame = make_frame([[1.0, 2.0], [4.0, 8.0], [2.0, 1.0]])
    np.testing.assert_allclose(preprocess(frame, prepare={"transform": "log"}).values, np.log2(frame))
    np.testing.assert_allclose(preprocess(frame - 1, prepare={"transform": "log"}).values, np.log2(frame))
    with pytest.raises(InputError, match="'g0', 'g1' have negative values"):
        preprocess(frame - 2, prepare={"transform": "log"})


@pytest.mark.parametrize("shape", [(60, 150), (150, 60)])
def test_damping_shrinks_the_singular_values_as_stated(preprocess, shape):
    frame = simulate_factor_model(*shape)
    left, singular, right = np.linalg.svd((frame - frame.mean()) / frame.std(), full_matrices=False)
    median = np.median(singular[singular > 1e-6] ** 2)
    kept = np.minimum(1, np.sqrt(27 * median / (25 * median + singular**2)))
    output = preprocess(frame, prepare={"damping": 25}).values
    assert kept[0] < 0.7
    np.testing.assert_allclose(output / frame.std(), left * singular * kept @ right, atol=1e-9)


def test_narrow_tables_are_not_damped(preprocess):
    frame = simulate_factor_model(100, 20)
    pd.testing.assert_frame_equal(preprocess(frame, prepare={"damping": 25}).values, frame)


@pytest.mark.parametrize("overrides", [{}, {"shuffle": True}, {"discretize": "quantiles"}, {"discretize": "spread"}])
def test_values_are_independent_of_sharding(preprocess, small_sample, overrides):
    rng = np.random.default_rng(2)
    frame = make_frame(rng.poisson(np.exp(simulate_factor_model(1500, 55) / 2 - 1))).mask(rng.random((1500, 55)) < 0.01)
    frame["batch"], frame["kind"] = np.arange(1500) // 400, rng.choice(["a", "b"], 1500)
    roles = {"nodes": ["kind", "batch"]} if "discretize" in overrides else {"covariates": "batch", "nodes": "kind"}
    settings = {"preset": "expression", "prepare": overrides, "annotations": roles}
    unsharded, split = preprocess(frame, **settings), preprocess(frame, [1, 333, 1200], **settings)
    assert "sample of 500 rows" in unsharded.notes
    pd.testing.assert_frame_equal(unsharded.values, split.values, rtol=0, atol=1e-9)


def test_uninformative_variables_are_masked_and_reported(preprocess):
    frame = simulate_factor_model(100, 2).assign(constant=3.0, rare=0.0, incomplete=np.nan, empty=np.nan)
    frame.loc[:1, "rare"], frame.loc[:39, "incomplete"] = 1.0, np.arange(40.0)
    output = preprocess(frame, preset="expression")
    reasons = {"constant": "constant", "empty": "constant", "incomplete": "mostly missing", "rare": "rarely detected"}
    assert output.left_out == reasons
    assert output.values[list(reasons)].nunique().max() == 1
    assert all(repr(name) in output.notes for name in reasons)
    assert "rare" not in preprocess(frame, preset="expression", knowledge={"required": [["g0", "rare"]]}).left_out


def test_the_preset_makes_integers_continuous_unless_they_are_set_discrete(preprocess):
    frame = make_frame(np.random.default_rng(0).integers(1, 4, (50, 3)))
    output = preprocess(frame, preset="expression", data={"types": {"g2": "discrete"}})
    assert output.dataset_spec.kinds == {"g0": "continuous", "g1": "continuous", "g2": "discrete"}
    assert output.values["g2"].tolist() == frame["g2"].tolist()
    assert "depth" not in output.notes


def test_shuffling_permutes_each_column_independently(preprocess):
    frame = simulate_factor_model(400, 1).assign(
        twin=lambda table: table["g0"], sign=lambda table: np.where(table["g0"] > 0, "up", None)
    )
    first, repeated, other = (preprocess(frame, prepare={"shuffle": True}, seed=seed).values for seed in (1, 1, 2))
    assert sorted(first["g0"]) == sorted(first["twin"]) == sorted(frame["g0"])
    assert first["sign"].value_counts().to_dict() == frame["sign"].value_counts().to_dict()
    assert abs(first["g0"].corr(first["twin"])) < 0.15
    assert first.equals(repeated)
    assert not first.equals(other)


def test_shuffling_a_sorted_tall_table_leaves_no_association(preprocess, small_sample):
    frame = make_frame(np.tile(np.arange(4000.0)[:, None], 2))
    output = preprocess(frame, [1000, 2000], prepare={"shuffle": True}).values
    assert abs(output["g0"].corr(output["g1"])) < 0.06
    np.testing.assert_allclose(output.std(), frame.std(), rtol=0.03)


def test_thresholds_give_under_normal_and_over(preprocess):
    ratios = [-0.9, -0.5, 0.0, 0.5, 0.9, np.nan]
    frame = pd.DataFrame({"ratio": ratios, "shifted": np.add(ratios, 7.1)})
    levels = [-1, 0, 0, 0, 1, np.nan]
    np.testing.assert_array_equal(preprocess(frame, prepare={"discretize": "thresholds"}).values.T, [levels, levels])
    from_zero = preprocess(frame, prepare={"discretize": "thresholds", "baseline": "zero"}).values
    np.testing.assert_array_equal(from_zero.T, [levels, [1, 1, 1, 1, 1, np.nan]])


def test_cuts_by_spread_and_quantiles_match_pandas(preprocess):
    frame = simulate_factor_model(120, 3) * [1, 50, 0.01]
    z_scores = (frame - frame.mean()) / frame.std(ddof=0)
    by_spread = preprocess(frame, [50], prepare={"discretize": "spread"}).values
    np.testing.assert_array_equal(by_spread, np.sign(z_scores) * (z_scores.abs() > 1))
    by_quantiles = preprocess(frame, [50], prepare={"discretize": "quantiles", "levels": 4}).values
    np.testing.assert_array_equal(by_quantiles, frame.apply(pd.qcut, q=4, labels=False) + 1)


def test_quantiles_keep_ties_in_one_level_and_divide_the_rest_evenly(preprocess):
    frame = pd.DataFrame({"sparse": [0.0] * 80 + list(range(1, 21)), "two": [0.0] * 10 + [1.0] * 90})
    output = preprocess(frame, prepare={"discretize": "quantiles"}).values
    assert output["sparse"].tolist() == [1] * 80 + [2] * 10 + [3] * 10
    assert output["two"].tolist() == [1] * 10 + [2] * 90
