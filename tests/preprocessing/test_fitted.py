import inspect
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest

from bnscale.exceptions import InputError
from bnscale.io.checkpoints.archive import ArchiveWriter, read_archive
from bnscale.preprocessing.fitted import FittedPreprocessing
from bnscale.preprocessing.serialization import RECORD_TYPES

COVARIATES = {"covariates": ["batch", "age", "lane", "date"], "nodes": ["kind"]}
NODES = {"nodes": ["batch", "age", "lane", "kind"], "groups": "date"}
SETTINGS = {
    "unchanged": {"annotations": NODES},
    "counts": {"preset": "expression", "annotations": COVARIATES},
    "depth from unselected genes": {"preset": "expression", "data": {"variables": ["g0", "g1", "g2"]}},
    "thinning": {"preset": "expression", "prepare": {"discretize": "spread"}, "annotations": NODES},
    "log": {"prepare": {"transform": "log"}, "annotations": COVARIATES},
    "halfway": {"prepare": {"transform": "halfway"}, "annotations": NODES},
}


def simulate_table(row_count, seed=0):
    """Counts with a hidden factor, a constant gene, missing values and annotations of every type."""
    rng = np.random.default_rng(seed)
    log_means = rng.normal(size=(row_count, 2)) @ [np.full(60, 0.5), np.linspace(-1, 1, 60)] + np.linspace(-3, 3, 60)
    counts = pd.DataFrame(rng.poisson(np.exp(log_means))).add_prefix("g").assign(g5=0)
    return counts.mask(rng.random(counts.shape) < 0.01).assign(
        batch=rng.choice(["x", "y", None], row_count),
        age=np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(50, 9, row_count)),
        lane=rng.integers(1, 4, row_count),
        date=pd.to_datetime(rng.integers(19000, 20000, row_count), unit="D", utc=True),
        kind=rng.choice(["a", "b"], row_count),
    )


@pytest.mark.parametrize("row_count", [400, 1200])
@pytest.mark.parametrize("case", SETTINGS)
def test_the_loaded_value_reproduces_the_training_rows(
    preprocess, make_dataset, read_dataset, executor, small_sample, case, row_count
):
    frame = simulate_table(row_count)
    output = preprocess(frame, [150], **SETTINGS[case])
    loaded = FittedPreprocessing.from_bytes(data := output.fitted.to_bytes())
    assert loaded.to_bytes() == data == preprocess(frame, [150], **SETTINGS[case]).fitted.to_bytes()
    is_pruned = row_count <= 500 and "normal scores" in output.notes and case != "thinning"
    tolerance = (0.0101 if case == "halfway" else 0.03) if is_pruned else 1e-9
    in_memory = loaded.transform_frame(frame)
    pd.testing.assert_frame_equal(in_memory, output.values, rtol=0, atol=tolerance)
    sharded = read_dataset(loaded.transform_dataset(make_dataset(frame, [1, 333]), executor))
    pd.testing.assert_frame_equal(sharded, in_memory, rtol=0, atol=1e-9)


@pytest.mark.parametrize("case", SETTINGS)
def test_the_report_survives_a_checkpoint(preprocess, case):
    report = preprocess(simulate_table(300), **SETTINGS[case]).report
    ArchiveWriter(report).write(file := io.BytesIO())
    loaded = read_archive(file)
    assert (loaded.notes, loaded.fitted.to_bytes()) == (report.notes, report.fitted.to_bytes())


def test_the_size_does_not_grow_with_the_row_count(preprocess):
    def measure_size(row_count):
        rng = np.random.default_rng(0)
        frame = pd.DataFrame(rng.lognormal(size=(row_count, 9))).add_prefix("x").assign(batch=np.arange(row_count) % 3)
        settings = {"prepare": {"transform": "normal_scores"}, "annotations": {"covariates": ["batch", "x0"]}}
        return len(preprocess(frame, **settings).fitted.to_bytes())

    assert max(measure_size(50_000), measure_size(100_000)) < 1.5 * measure_size(1000) < 40_000


def test_new_rows_use_the_training_parameters(preprocess):
    training = pd.DataFrame({"a": np.arange(90.0), "b": np.arange(90) * 10, "kind": ["u", "v", "w"] * 30})
    fitted = preprocess(training, prepare={"discretize": "quantiles"}).fitted
    assert (fitted.input_names, fitted.labels["a"]) == (["a", "b", "kind"], [1, 2, 3])
    new = pd.DataFrame({"kind": ["w", "unseen"], "b": [3, 1e6], "a": [45, np.nan], "unused": [1, "x"]}, index=[7, 3])
    expected = pd.DataFrame({"a": [2, np.nan], "b": [1, 3], "kind": ["w", None]}, index=[7, 3])
    pd.testing.assert_frame_equal(fitted.transform_frame(new), expected)
    assert fitted.transform_frame(new[:0]).shape == (0, 3)


def test_an_unseen_covariate_level_gets_the_mean_effect(preprocess):
    batch = np.repeat([1, 2], [75, 25])
    training = pd.DataFrame(
        {"a": 4.0 * batch + np.resize([-1, -1, 0, 1, 1], 100), "b": np.arange(100.0), "batch": batch}
    )
    fitted = preprocess(training, annotations={"covariates": "batch"}).fitted
    new = pd.DataFrame({"a": 10.0, "b": 0.0, "batch": [1.0, 2.0, 3.0, np.nan]})
    np.testing.assert_allclose(fitted.transform_frame(new)["a"], [6, 2, 5, 5])


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda frame: frame.rename(columns={"batch": "Batch"}), "lacks columns.*'batch'"),
        (lambda frame: frame.drop(columns="g7"), "lacks columns.*'g7'"),
        (lambda frame: frame.assign(g7="high"), "'g7' has type string"),
        (lambda frame: frame.assign(g7=-1), "requires x > -1"),
        (lambda frame: frame.assign(age="old"), "'age' must be finite or missing, not 'old'"),
    ],
)
def test_invalid_new_rows_raise_input_errors(preprocess, modify, message):
    fitted = preprocess(simulate_table(200), **SETTINGS["log"]).fitted
    with pytest.raises(InputError, match=message):
        fitted.transform_frame(modify(simulate_table(5, seed=1)))


def test_invalid_and_newer_files_raise_input_errors():
    with pytest.raises(InputError, match="not a valid preprocessing file"):
        FittedPreprocessing.from_bytes(FittedPreprocessing(["a", "b"]).to_bytes()[:-30])
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="format_version 2"):
        FittedPreprocessing.from_bytes(file.getvalue())


def test_the_tags_and_fields_of_format_version_1_are_unchanged():
    """Saved files contain these names. Changing one needs a new format version that still reads this one."""
    record_types = RECORD_TYPES | {"root": FittedPreprocessing}
    assert {tag: " ".join(inspect.signature(record).parameters) for tag, record in record_types.items()} == {
        "root": "output_names levels labels pipeline",
        "pipeline": "input_names output_names covariates transforms",
        "covariate_encoder": "name kind mean deviation levels frequencies has_single_rows",
        "count_recovery": "log_base count_mask",
        "size_factor_estimator": "weights means dispersions",
        "depth_scaler": "estimator prior_mean prior_variance min_depth",
        "binomial_thinning": "scaler depth",
        "detection_depth": "count_mask",
        "depth_variance_scaler": "exponents mean_log_depth min_log_depth max_log_depth",
        "dither": "columns deviations keys",
        "select_leading_columns": "column_count",
        "mask_columns": "columns",
        "center_columns": "means",
        "log": "pseudo_count",
        "normal_scores": "starts knots scores tail_score",
        "adjustment_design": "covariates depth_knots",
        "adjustment": "design coefficients explained_columns",
        "damping": "means projection removal",
        "discretizer": "cuts",
    }


@pytest.mark.parametrize("label", ["a", "z"])
def test_a_covariate_level_with_one_row_does_not_reveal_that_row(preprocess, label):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(61, 4))).add_prefix("g")
    frame["site"] = [label, *["m", "n"] * 30]
    output = preprocess(frame, annotations={"covariates": ["site"]})
    transformed = output.fitted.transform_frame(frame)
    # The residual of that row would be 0 if the saved effect of its level were the row.
    assert transformed.iloc[0].to_numpy() == pytest.approx(frame.iloc[0, :4] - frame.iloc[:, :4].mean())
    pd.testing.assert_frame_equal(transformed[1:], output.values[1:], rtol=0, atol=0.05)
