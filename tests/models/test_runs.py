import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import lognorm

import bnscale
from bnscale.exceptions import InputError
from bnscale.models import (
    Gaussian,
    Network,
    compute_log_likelihood,
    fit,
    predict,
    query,
    read_network,
    simulate,
    update,
    write_network,
)

pytestmark = pytest.mark.usefixtures("client")


@pytest.fixture
def rows():
    network = Network([Gaussian("x", 10.0), Gaussian("y", 1.0, 0.25, {"x": 2.0}), Gaussian("z", 5.0)])
    return simulate(network, 2000).to_pandas()


def run_search(table, **settings):
    return bnscale.learn(table, method={"name": "search"}, regulators=["x"], **settings)


def test_a_run_directory_is_fitted_to_its_data_in_original_units(rows, tmp_path):
    rows.assign(empty=np.nan).to_parquet(tmp_path / "rows.parquet")
    run_search(tmp_path / "rows.parquet", out=tmp_path / "run", prepare={"transform": "normal_scores"})
    network = fit(tmp_path / "run")
    assert network.parents == {"x": (), "y": ("x",), "z": ()}
    assert query(network, "y", {"x": 11})["y"] == pytest.approx({"mean": 23, "sd": 0.5}, abs=0.1)
    shifted = fit(tmp_path / "run", (rows + 100).assign(empty=np.nan))
    assert query(shifted, "z")["z"] == pytest.approx({"mean": 105, "sd": 1}, abs=0.1)


def test_a_discretized_run_is_fitted_to_its_levels(rows):
    network = fit(run_search(rows, prepare={"discretize": "quantiles"}), rows)
    assert network["x"].table == pytest.approx([1 / 3] * 3, abs=0.01)
    assert network["y"].table.diagonal().min() > 0.7


@pytest.mark.parametrize("transform", ["none", "log", "normal_scores"])
def test_a_discretized_network_reads_values_in_the_units_of_the_table(rows, transform, tmp_path):
    result = run_search(rows, prepare={"discretize": "quantiles", "transform": transform})
    write_network(fit(result), tmp_path / "network.json")
    network = read_network(tmp_path / "network.json")
    assert network["x"].cuts == pytest.approx(rows["x"].quantile([1 / 3, 2 / 3]), abs=0.02)
    expected = (rows["y"][rows["x"] > network["x"].cuts[1]] > network["y"].cuts[1]).mean()
    top = network["y"].states[-1]
    assert query(network, "y", {"x": 12})["y"][top] == pytest.approx(expected, abs=0.01)
    assert predict(network, pd.DataFrame({"x": [12, 3]}), "y")[f"y={top}"].tolist() == pytest.approx(
        [expected, 0], abs=0.01
    )
    assert update(network, rows)["y"].counts == pytest.approx(2 * network["y"].counts, abs=8)
    assert len(predict(network, simulate(network, 5), "y")) == 5
    with pytest.raises(InputError, match="BIF cannot store the discretization"):
        write_network(network, tmp_path / "network.bif")


def test_levels_that_depend_on_a_covariate_are_computed_for_new_rows(rows, tmp_path):
    rows = rows.assign(batch=np.where(rows.index % 2, "a", "b"), x=rows["x"] + 50 * (rows.index % 2))
    result = run_search(rows, prepare={"discretize": "quantiles"}, annotations={"covariates": "batch"})
    write_network(fit(result), tmp_path / "network.json")
    network = read_network(tmp_path / "network.json")
    new_rows = pd.DataFrame({"x": [12.0, 58.0], "batch": ["b", "a"]})
    predictions = predict(network, new_rows, "y", keep="x")
    assert predictions[["x", "y_predicted"]].to_numpy().tolist() == [[12, "level 3"], [58, "level 1"]]
    assert update(network, rows)["y"].counts == pytest.approx(2 * network["y"].counts)
    with pytest.raises(InputError, match="no state '3'"):
        query(network, "y", {"x": 3})


def test_a_log_transformed_run_answers_in_the_units_of_the_table(rows):
    table = np.exp(rows[["x", "y"]] - [10, 21])
    result = run_search(table, prepare={"transform": "log"})
    network = fit(replace(result, run={"model": {}, **result.run}))
    expected = lognorm(0.5, scale=np.exp(2))
    answer = query(network, "y", {"x": np.e})["y"]
    assert answer == pytest.approx({"mean": expected.mean(), "sd": expected.std()}, rel=0.06)
    assert predict(network, pd.DataFrame({"x": [np.e]}), "y")["y_predicted"][0] == pytest.approx(answer["mean"])
    densities = lognorm(1).logpdf(table["x"]) + lognorm(0.5, scale=table["x"] ** 2).logpdf(table["y"])
    assert compute_log_likelihood(network, table).mean() == pytest.approx(densities.mean(), abs=0.01)
    assert np.log(simulate(network, 5000)["y"]).std() == pytest.approx(np.log(table["y"]).std(), rel=0.05)


def test_a_result_is_fitted_to_its_frame_but_saves_no_rows(rows, tmp_path):
    result = run_search(rows, out=tmp_path / "run")
    assert fit(result)["y"].weights == fit(result, rows)["y"].weights
    for saved in (tmp_path / "run", pickle.loads(pickle.dumps(result))):
        with pytest.raises(InputError, match="no data"):
            fit(saved)


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_intervened_rows_do_not_count_for_their_target(rows, missing_fraction):
    rows["knocked"] = np.where(rows.index % 3, "", "y")
    rows.loc[rows["knocked"] == "y", "y"] = -50.0
    result = run_search(rows, annotations={"interventions": "knocked"})
    rows["x"] = rows["x"].mask(np.random.default_rng(0).random(len(rows)) < missing_fraction)
    network = fit(result, rows)
    assert network["x"].intercept == pytest.approx(10, abs=0.1)
    assert query(network, "y", {"x": 11})["y"] == pytest.approx({"mean": 23, "sd": 0.5}, abs=0.06)


def test_a_lagged_run_has_lagged_values_as_variables(rows):
    series = pd.DataFrame({"x": rows["x"], "y": rows["y"].shift(fill_value=21), "time": rows.index})
    network = fit(run_search(series, annotations={"time": "time"}), series)
    assert network["y"].weights == pytest.approx({"x (t-1)": 2.0}, abs=0.05)
