"""`model.score: auto` on tables that a linear-Gaussian or multinomial model does not describe."""

import logging

import numpy as np
import pandas as pd
import pytest

import bnscale
from benchmarks.misspecified import NOISE_DISTRIBUTIONS, Scenario, score_skeleton, simulate_noise, simulate_scenario
from tests.support import get_edge_pairs, make_gaussian_frame

pytestmark = pytest.mark.usefixtures("client")


def get_skeleton(table):
    return set(map(frozenset, get_edge_pairs(table)))


def get_edge(result, source, target):
    return result.edges.set_index(["source", "target"]).loc[source, target]


def test_independent_columns_have_no_confident_edges():
    rng, counts = np.random.default_rng(0), {}
    for seed, distribution in enumerate([*NOISE_DISTRIBUTIONS, *["mixed"] * 5]):
        table = simulate_noise(distribution, int(rng.choice([60, 400, 2500])), 7, seed)
        counts[distribution, seed] = score_skeleton(bnscale.learn(table).edges, set())["confident"]
    assert sum(counts.values()) <= 1, counts


@pytest.mark.parametrize(
    ("scenario", "baseline"),
    [
        (Scenario(12, 1500, nonlinear_fraction=1.0), {"nonlinear": False}),
        (Scenario(12, 1500, discrete_fraction=0.4), {"score": "bic"}),
        (Scenario(24, 1500, factor_count=1), {"hidden_factors": 0}),
        (Scenario(12, 1500, outlier_fraction=0.01), {"score": "bge"}),
    ],
)
def test_the_default_beats_the_plain_model(scenario, baseline):
    table, edges = simulate_scenario(scenario, 3)
    default, plain = (score_skeleton(bnscale.learn(table, model=model).edges, edges) for model in ({}, baseline))
    assert default["f1"] >= 0.93
    assert default["f1"] > plain["f1"]


@pytest.mark.parametrize("method", ["exact", "mcmc", "bagged", "search", "pc", "polytree"])
def test_a_continuous_variable_can_be_the_parent_of_a_discrete_one(method):
    rng = np.random.default_rng(0)
    age, pressure = rng.normal(size=(2, 2000))
    table = pd.DataFrame({"age": age, "pressure": pressure, "stroke": age + pressure > rng.logistic(size=2000)})
    cpdag = bnscale.learn(table, method={"name": method}).cpdag
    assert get_edge_pairs(cpdag[cpdag["directed"]]) == {("age", "stroke"), ("pressure", "stroke")}


def test_a_mixed_pair_has_no_compelled_direction_until_an_intervention_gives_one():
    rng = np.random.default_rng(0)
    dose, is_set = rng.normal(size=2000), np.arange(2000) % 2 == 0
    table = pd.DataFrame({"dose": dose, "cured": dose > rng.logistic(size=2000)})
    assert get_edge(bnscale.learn(table), "dose", "cured")["probability"] == pytest.approx(0.5, abs=0.01)
    table = table.assign(
        cured=np.where(is_set, rng.random(2000) < 0.5, table["cured"]), set=np.where(is_set, "cured", "")
    )
    assert get_edge(bnscale.learn(table, annotations={"interventions": "set"}), "dose", "cured")["compelled"] > 0.99


def test_only_curved_edges_are_reported_as_nonlinear():
    x, noise_y, noise_z = np.random.default_rng(0).normal(size=(3, 800))
    result = bnscale.learn(pd.DataFrame({"x": x, "y": x**2 + noise_y, "z": x + noise_z}))
    assert get_edge(result, "x", "y")["probability"] > 0.99
    assert get_edge_pairs(result.edges.query("nonlinear and probability > 0.1")) == {("x", "y")}
    assert result.run["model"]["nonlinear_pairs"] == 1
    assert "1 non-linear pair" in str(result)


@pytest.mark.parametrize("distribution", ["uniform", "exponential"])
def test_a_linear_edge_with_non_gaussian_noise_is_not_reversed(distribution):
    cause, noise = NOISE_DISTRIBUTIONS[distribution](np.random.default_rng(0), (2, 3000))
    result = bnscale.learn(pd.DataFrame({"cause": cause, "effect": cause + 0.5 * noise}))
    assert get_edge(result, "cause", "effect")["probability"] >= 0.49


@pytest.mark.parametrize(("frequencies", "shift"), [([0.99, 0.01], 20), ([0.98, 0.02], 3), ([0.25] * 4, 6)])
def test_a_discrete_cause_with_a_large_effect_is_not_reversed(frequencies, shift):
    rng = np.random.default_rng(0)
    codes = rng.choice(len(frequencies), 3000, p=frequencies)
    table = pd.DataFrame({"cause": np.array(list("abcd"))[codes], "effect": shift * codes + rng.normal(size=3000)})
    assert get_edge(bnscale.learn(table), "cause", "effect")["probability"] >= 0.49


def test_a_u_shaped_risk_is_found():
    rng = np.random.default_rng(0)
    weight = rng.normal(size=2000)
    result = bnscale.learn(pd.DataFrame({"weight": weight, "ill": weight**2 - 1 > rng.logistic(size=2000)}))
    assert get_edge(result, "weight", "ill")["probability"] > 0.99


def test_factor_loadings_match_the_true_ones():
    rng = np.random.default_rng(0)
    loadings = rng.uniform(0.5, 1.5, 16) * rng.choice([-1, 1], 16)
    table = pd.DataFrame(rng.normal(size=(2000, 1)) * loadings + rng.normal(size=(2000, 16))).add_prefix("x")
    result = bnscale.learn(table, method={"name": "search"})
    estimates = result.table("factor_loadings").set_index("name")["loading"][table.columns].to_numpy()
    assert result.best_dag.empty
    assert estimates * np.sign(estimates @ loadings) == pytest.approx(loadings / np.sqrt(1 + loadings**2), abs=0.05)


def test_two_factors_are_found_among_many_rows():
    table, edges = simulate_scenario(Scenario(24, 40_000, factor_count=2), 0)
    result = bnscale.learn(table, method={"name": "search"})
    assert result.run["model"]["hidden_factors"] == 2
    assert len(get_skeleton(result.best_dag) ^ set(map(frozenset, edges))) <= 2


def test_an_observed_hub_is_not_a_hidden_factor():
    values = np.random.default_rng(0).normal(size=(1000, 16))
    values[:, 1:] += values[:, :1]
    result = bnscale.learn(pd.DataFrame(values).add_prefix("x"), method={"name": "search"})
    assert result.run["model"]["hidden_factors"] == 0
    assert get_skeleton(result.best_dag) == {frozenset(("x0", f"x{index}")) for index in range(1, 16)}


def test_linear_gaussian_data_gets_the_textbook_score():
    table = make_gaussian_frame(8, 500)
    pd.testing.assert_frame_equal(bnscale.learn(table).edges, bnscale.learn(table, model={"score": "bge"}).edges)


@pytest.mark.parametrize("row_count", [1200, 6000])
def test_a_strong_edge_between_30_level_variables_is_found(row_count):
    table = simulate_noise("30 words", row_count, 3, 0)
    table["x1"] = table["x1"].mask(np.arange(row_count) % 3 == 0, table["x0"])
    assert get_skeleton(bnscale.learn(table).consensus) == {frozenset(("x0", "x1"))}


def test_an_outlier_row_is_excluded_and_logged(caplog):
    caplog.set_level(logging.INFO, "bnscale")
    table = simulate_noise("gaussian", 500, 8, 0)
    table.iloc[41] = 500.0
    assert bnscale.learn(table).consensus.empty
    assert "row 41 " in caplog.text
    assert len(bnscale.learn(table, model={"score": "bge"}).consensus) > 6


def test_copies_of_continuous_rows_add_no_evidence_but_repeated_discrete_rows_do():
    table = simulate_noise("gaussian", 100, 8, 0)
    result = bnscale.learn(pd.concat([table] * 20, ignore_index=True))
    assert result.edges["adjacency"].max() == pytest.approx(bnscale.learn(table).edges["adjacency"].max(), abs=0.01)
    assert result.run["model"]["evidence"]["duplicate_rows"] == 1900
    counts = pd.DataFrame({"a": [0, 0, 0, 1, 1, 1], "b": [0, 0, 1, 1, 1, 0]})
    assert len(bnscale.learn(pd.concat([counts] * 100, ignore_index=True)).consensus) == 1


def test_rows_of_zeros_are_not_copies():
    table = (simulate_noise("gaussian", 1000, 4, 0) + 5).mul(np.arange(1000) % 2, axis=0)
    result = bnscale.learn(table)
    assert result.run["model"]["evidence"]["duplicate_rows"] == 0
    assert len(result.consensus) >= 3


@pytest.mark.parametrize("seed", range(3))
def test_a_true_edge_between_skewed_columns_is_kept(seed):
    table = simulate_noise("gaussian", 1000, 3, seed)
    table["x0"], table["x1"] = np.exp(2 * table["x0"]), np.exp(1.4 * (table["x0"] + table["x1"]))
    assert get_edge(bnscale.learn(table), "x0", "x1")["adjacency"] > 0.9


def test_a_sentinel_that_two_columns_share_creates_no_edge():
    table = simulate_noise("gaussian", 1000, 5, 0)
    table.iloc[:6, :2] = -999
    assert bnscale.learn(table).consensus.empty


def test_an_outlier_among_intervened_rows_is_excluded_but_the_response_is_not():
    table = simulate_noise("gaussian", 1000, 4, 0)
    table.iloc[:40, 0] = -30.0
    table.iloc[0] = 1e4
    result = bnscale.learn(table.assign(set=["x0"] * 40 + [""] * 960), annotations={"interventions": "set"})
    assert result.consensus.empty
    assert [result.run["model"]["evidence"][key] for key in ("outlier_rows", "outlier_cells")] == [1, 0]


@pytest.mark.parametrize("seed", range(3))
def test_variables_that_describe_whole_groups_count_each_group_once(seed):
    groups = np.arange(500) // 25
    table = simulate_noise("gaussian", 20, 4, seed).iloc[groups].reset_index(drop=True)
    table["y"] = np.random.default_rng(seed + 9).normal(size=500)
    result = bnscale.learn(table.assign(donor=groups), annotations={"groups": "donor"}, method={"name": "exact"})
    assert not (result.edges["adjacency"] > 0.9).any()


def test_an_unrelated_column_does_not_change_how_integer_codes_are_modeled():
    rng = np.random.default_rng(0)
    site = rng.integers(1, 4, 500)
    table = pd.DataFrame({"site": site, "y": 2 * (site == 2) + rng.normal(size=500), "age": rng.integers(18, 90, 500)})
    for columns in (["site", "y"], ["site", "y", "age"]):
        assert get_edge(bnscale.learn(table[columns]), "site", "y")["adjacency"] > 0.99


def test_likert_scales_are_modeled_by_their_values():
    latent = make_gaussian_frame(8, 300, 1, 0.45)
    result = bnscale.learn((latent / latent.std() * 1.5).round().clip(-3, 3).astype(int))
    assert result.nodes["ordinal"].all()
    assert len(get_skeleton(result.consensus) ^ get_skeleton(bnscale.learn(latent).consensus)) <= 1


def test_discrete_parents_interact_beside_a_continuous_column():
    rng = np.random.default_rng(0)
    table = simulate_noise("2 levels", 1500, 7, 0).assign(age=rng.normal(size=1500))
    table["x2"] = table["x0"] ^ table["x1"] ^ (rng.random(1500) < 0.1)
    result = bnscale.learn(table)
    assert result.run["model"]["type"] == "multinomial-additive"
    assert set().union(*get_skeleton(result.best_dag)) == {"x0", "x1", "x2"}


@pytest.mark.parametrize("group_size", [1, 2, 100])
def test_group_offsets_create_no_edges_and_hide_none(group_size):
    rng, groups = np.random.default_rng(0), np.arange(1200) // group_size
    table = simulate_noise("gaussian", 1200, 6, 1) + rng.normal(size=(1200, 6))[groups]
    table["x1"] += 0.5 * table["x0"]
    result = bnscale.learn(table.assign(donor=groups), annotations={"groups": "donor"})
    assert get_skeleton(result.consensus) == {frozenset(("x0", "x1"))}


@pytest.mark.parametrize("seed", range(5))
def test_missingness_that_depends_on_a_column_creates_no_edges(seed):
    table = simulate_noise("gaussian", 1500, 10, seed)
    table.iloc[table["x0"] > 0.3, 1:] = np.nan
    assert bnscale.learn(table).consensus.empty


def test_multiplicative_data_gets_the_graph_of_its_logarithms():
    table = simulate_scenario(Scenario(10, 2000), 2)[0]
    result, linear = bnscale.learn(np.exp(table)), bnscale.learn(np.exp(table), model={"score": "bge"})
    assert get_skeleton(result.best_dag) == get_skeleton(bnscale.learn(table).best_dag) != get_skeleton(linear.best_dag)
    assert result.run["model"]["log_scale_variables"] == result.nodes["log_scale"].sum() >= 8
    assert result.best_dag["nonlinear"].all()


@pytest.mark.parametrize("distribution", ["exponential", "lognormal", "uniform"])
def test_a_linear_chain_with_positive_noise_keeps_its_scale_and_gets_no_interaction(distribution):
    noise = NOISE_DISTRIBUTIONS[distribution](np.random.default_rng(0), (3000, 6))
    model = bnscale.learn(pd.DataFrame(noise @ np.triu(np.ones((6, 6)))).add_prefix("x")).run["model"]
    assert model["log_scale_variables"] == model["interactions"] == 0


@pytest.mark.parametrize("method", ["exact", "mcmc", "search", "bagged"])
@pytest.mark.parametrize("modifier_type", ["continuous", "nominal"])
def test_parents_that_act_only_through_their_product_are_found(method, modifier_type):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(1500, 6)), columns=["dose", "modifier", "y", "u", "v", "w"])
    codes = rng.integers(3, size=len(table))
    table["y"] += table["dose"] * (table["modifier"] if modifier_type == "continuous" else 1.5 * (codes - 1))
    table["u"] += table["y"]
    table["modifier"] = table["modifier"] if modifier_type == "continuous" else np.array(list("abc"))[codes]
    result = bnscale.learn(table, method={"name": method})
    assert get_edge_pairs(result.best_dag) == {("dose", "y"), ("modifier", "y"), ("y", "u")}
    assert method == "search" or get_edge(result, "dose", "y")["adjacency"] > 0.9
    assert result.tables["interactions"].to_numpy().tolist() == [["dose", "y", "modifier"]]
    additive = bnscale.learn(table, method={"name": method}, model={"nonlinear": False})
    assert frozenset(["dose", "y"]) not in get_skeleton(additive.best_dag)


@pytest.mark.parametrize("seed", range(2))
def test_autocorrelated_rows_count_for_fewer(seed):
    table, true_edges = simulate_scenario(Scenario(12, 6000), seed)
    result = bnscale.learn(smoothed := table.ewm(alpha=0.1).mean())
    plain = score_skeleton(bnscale.learn(smoothed, model={"score": "bge"}).edges, true_edges)
    assert 3 <= result.run["model"]["evidence"]["inflation"] <= 20  # the variance of a correlation grows 9.5 times
    assert score_skeleton(result.edges, true_edges)["false"] <= 1 < plain["false"]
    assert "inflation" not in bnscale.learn(table).run["model"]["evidence"]


def test_a_wide_table_with_missing_values_keeps_most_of_its_edges():
    table, true_edges = simulate_scenario(Scenario(60, 150, missing_fraction=0.08), 0)
    imputed, mean_filled = (
        bnscale.learn(rows, method={"name": "search"}) for rows in (table, table.fillna(table.mean()))
    )
    errors = [len(get_skeleton(result.best_dag) ^ set(map(frozenset, true_edges))) for result in (imputed, mean_filled)]
    assert errors[0] < min(errors[1], 0.2 * len(true_edges))


@pytest.mark.parametrize("design", ["roots", "interventions"])
def test_dependence_that_the_design_explains_is_not_lack_of_fit(design):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(4000, 10))).add_prefix("x")
    if design == "roots":
        table.iloc[:, :8] += rng.normal(size=(4000, 1))
        settings = {"knowledge": {"roots": list(table.columns[:8])}}
    else:
        table, settings = (
            table.assign(set=rng.choice(["control", *table], 4000)),
            {"annotations": {"interventions": "set"}},
        )
        for name in table.columns[:10]:
            table[name] = table[name].mask(table["set"] == name, -6.0 + table[name])
    model = bnscale.learn(table, **settings).run["model"]
    assert ("inflation" in model["evidence"], model["hidden_factors"]) == (False, 0)


@pytest.mark.parametrize("code", [0.0, -999.0])
def test_failed_measurements_are_missing_values_on_a_log_scale(code):
    table = simulate_scenario(Scenario(8, 2000), 4)[0]
    is_failed = np.random.default_rng(0).random(table.shape) < 0.02
    result = bnscale.learn(np.exp(table).mask(is_failed, code))
    assert get_skeleton(result.best_dag) == get_skeleton(bnscale.learn(table).best_dag)
    assert result.run["model"]["evidence"]["outlier_cells"] >= is_failed[:, result.nodes["log_scale"]].sum() > 200


def test_an_independent_multiplicative_block_does_not_change_the_scale_of_another():
    rng, chain = np.random.default_rng(0), np.triu(np.ones((4, 4)))
    blocks = rng.exponential(size=(2000, 4)) @ chain, np.exp(0.6 * rng.normal(size=(2000, 4)) @ chain)
    result = bnscale.learn(pd.DataFrame(np.hstack(blocks)).add_prefix("x"))
    assert result.nodes["log_scale"].tolist() == [False] * 4 + [True] * 4


@pytest.mark.parametrize("seed", range(3))
def test_a_factor_with_equal_loadings_is_separated_from_the_edges(seed):
    table = simulate_scenario(Scenario(16, 2000), seed)[0]
    diluted = 0.6 * table + 0.7 * np.random.default_rng(seed + 10).normal(size=(2000, 1))
    expected, actual, plain = (
        get_skeleton(bnscale.learn(rows, method={"name": "search"}, model=model).best_dag)
        for rows, model in [(table, {}), (diluted, {}), (diluted, {"hidden_factors": 0})]
    )
    assert len(actual ^ expected) <= 3 < 10 <= len(plain ^ expected)


def test_an_interaction_is_ignored_where_one_parent_is_the_limit():
    x, y, noise = np.random.default_rng(0).normal(size=(3, 500))
    result = bnscale.learn(pd.DataFrame({"x": x, "y": y, "z": x * y + noise}), model={"max_parents": 1})
    assert result.run["model"]["interactions"] == 0


def test_loadings_from_a_sample_create_no_edges_among_many_more_rows():
    table, true_edges = simulate_scenario(Scenario(24, 150_000, factor_count=1), 1)
    result = bnscale.learn(table, method={"name": "search"})
    assert result.run["model"]["hidden_factors"] == 1
    assert get_skeleton(result.best_dag) == set(map(frozenset, true_edges))
