import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from bnscale.exceptions import InputError
from bnscale.models import Discrete, Network, predict, predict_to, query, simulate
from bnscale.models.inference import continuous

pytestmark = pytest.mark.usefixtures("client")


@pytest.fixture
def rows(mixed_network):
    rows = simulate(mixed_network, 80).to_pandas()
    return rows.mask(np.random.default_rng(0).random(rows.shape) < 0.35).assign(id=range(80))


@pytest.mark.parametrize("max_ungrouped", [1, 64])
def test_each_row_matches_a_query(mixed_network, rows, monkeypatch, max_ungrouped):
    monkeypatch.setattr(continuous, "MAX_UNGROUPED_CONFIGURATIONS", max_ungrouped)
    rows = rows[::-1]
    scores = predict(mixed_network, rows, ["crop", "water"], keep="id")
    assert scores["id"].equals(rows["id"])
    for label, score in scores.iterrows():
        result = query(
            mixed_network, ["crop", "water"], rows.loc[label, ["soil", "rain", "harvest"]].dropna().to_dict()
        )
        assert {state: score[f"crop={state}"] for state in result["crop"]} == pytest.approx(result["crop"])
        assert score["crop_predicted"] == max(result["crop"], key=result["crop"].get)
        assert {"mean": score["water_predicted"], "sd": score["water_sd"]} == pytest.approx(result["water"])


def test_shards_are_written_in_order(mixed_network, rows, tmp_path):
    predict_to(mixed_network, dd.from_pandas(rows, npartitions=11), "soil", tmp_path / "scores", keep="id")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "scores"), predict(mixed_network, rows, "soil", keep="id"))


def test_a_single_row(family_out):
    scores = predict(family_out, pd.DataFrame([{"light": "yes", "bark": "no"}]), "out")
    assert scores["out=yes"].item() == pytest.approx(0.5006, abs=5e-5)


def test_an_absent_column_is_unobserved(mixed_network, rows):
    absent, empty = rows.drop(columns=["rain", "crop"]), rows.assign(rain=None, crop=None)
    pd.testing.assert_frame_equal(predict(mixed_network, absent, "soil"), predict(mixed_network, empty, "soil"))


def test_impossible_rows_get_null_predictions(logged_warnings):
    network = Network([Discrete("a", "xy", [0.5, 0.5]), *(Discrete(n, "xy", np.eye(2), ["a"]) for n in "bc")])
    scores = predict(network, pd.DataFrame({"b": list("xxy"), "c": list("xyy")}), "a")
    assert scores.isna().all(axis=1).tolist() == [False, True, False]
    assert scores["a=y"].dropna().tolist() == [0, 1]
    assert "probability 0" in logged_warnings[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.assign(crop="rice"), "no state 'rice'"),
        (lambda rows: rows.assign(rain="wet"), "must be numeric"),
        (lambda rows: rows.rename(columns={"rain": "Rain "}), "has 'rain' where the data has 'Rain '"),
        (lambda rows: rows[["id", "soil"]], "None of the data's columns"),
    ],
)
def test_invalid_input_leaves_no_output(mixed_network, rows, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        predict_to(mixed_network, change(rows), "soil", tmp_path / "scores.parquet")
    assert not any(tmp_path.iterdir())


def test_the_data_is_never_replaced(mixed_network, rows, tmp_path):
    rows.to_parquet(path := tmp_path / "part-0.parquet")
    for data, out in ((path, path), (path, tmp_path), (tmp_path, path), (tmp_path / "*.parquet", path)):
        with pytest.raises(InputError, match="overlaps the data"):
            predict_to(mixed_network, data, "soil", out, overwrite=True)
