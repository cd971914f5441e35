"""Invalid combinations of settings are rejected before any work."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import bnscale
from tests.processes import run_cli

pytestmark = pytest.mark.usefixtures("client")

CONTINUOUS = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=list("abc"))
INTEGERS = (CONTINUOUS > 0).astype(int)
TEXT = INTEGERS.map("xy".__getitem__)
MIXED = CONTINUOUS.assign(b=TEXT["b"])
SINGLE_GRAPH_METHODS = ("search", "tabu", "k2", "chow-liu", "polytree", "pc", "optimal")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({"method.name": name, "summary.shuffled_fdr": 0.1}, "edge probabilities") for name in SINGLE_GRAPH_METHODS),
        ({"method.name": "pc", "model.prior_mean": "zero"}, "no prior on the means"),
        ({"knowledge.regulators": "absent.txt"}, "absent.txt"),
        ({"knowledge.tiers": [["a"], "absent.txt"]}, "absent.txt"),
        ({"knowledge.forbidden": "absent.tsv"}, "absent.tsv"),
        ({"data.samples": "absent.tsv"}, "absent.tsv"),
    ],
)
def test_settings_are_rejected_before_a_cluster_starts(monkeypatch, settings, message):
    monkeypatch.setattr("bnscale.workflow.pipeline.connect_executor", None)
    with pytest.raises(bnscale.InputError, match=message):
        bnscale.learn(CONTINUOUS, **settings)


@pytest.mark.parametrize("command", ["run", "plan", "submit"])
def test_every_command_rejects_invalid_settings(config_paths, command):
    output = run_cli(command, config_paths["search"], "--set", "summary.shuffled_fdr=0.1", exit_code=2).stderr
    assert "needs edge probabilities" in output


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        (CONTINUOUS, {"model.score": "bdeu"}, "needs discrete variables"),
        (TEXT, {"model.score": "bge"}, "needs continuous variables"),
        (CONTINUOUS, {"model.score": "bge", "prepare.discretize": "quantiles"}, "needs continuous variables"),
        (CONTINUOUS, {"model.alpha_w": 4}, r"alpha_w must exceed .* \(4\)"),
        (MIXED, {"method.name": "pc", "model.score": "bic"}, "all discrete or all continuous"),
        (
            CONTINUOUS.assign(b=INTEGERS["b"]),
            {"method.name": "polytree", "model.score": "bic"},
            "all discrete or all continuous",
        ),
        (MIXED, {"knowledge.required": [["a", "b"]], "model.score": "bic"}, "cannot have a continuous parent"),
        (CONTINUOUS[:3], {"method.name": "bagged"}, "at least 4 rows"),
        (CONTINUOUS[:3], {"summary.importance": "regression"}, "at least 4 rows"),
    ],
)
def test_settings_that_contradict_the_data_are_rejected_before_the_first_pass(
    tmp_path, monkeypatch, frame, settings, message
):
    monkeypatch.setattr("bnscale.workflow.pipeline.prepare_job", None)
    with pytest.raises(bnscale.InputError, match=message):
        bnscale.learn(frame, out=tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def test_a_column_that_is_discrete_only_in_the_sample_is_not_rejected():
    frame = CONTINUOUS.assign(b=np.arange(60))  # each partition has few values, and the whole column many
    result = bnscale.learn(dd.from_pandas(frame, npartitions=30), method={"name": "pc"})
    assert set(result.nodes["kind"]) == {"continuous"}


def test_an_empty_first_partition_does_not_prevent_validation():
    frame = dd.from_pandas(CONTINUOUS.assign(a=np.arange(60) + 0.5), npartitions=3).query("a > 20")
    assert bnscale.learn(frame, model={"score": "bge"}, method={"name": "search"}).run["rows"] == 40
