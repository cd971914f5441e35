import json
from pathlib import Path

import pandas as pd
import pytest

from bnscale.models import Discrete, Network, read_network, write_network


@pytest.fixture(autouse=True)
def _network_files(run_command, family_out, mixed_network):
    write_network(family_out, "family.bif")
    write_network(mixed_network, "farm.json")


def test_query(run_command):
    line = "query family.bif out --given light=yes --given bark=no"
    assert json.loads(run_command(f"{line} --json")) == {"out": pytest.approx({"yes": 0.5006, "no": 0.4994}, abs=1e-4)}
    assert run_command(line) == "out  yes  0.5006\n     no   0.4994\n"
    assert "±" in run_command(f"{line} --method gibbs --samples 5000")
    assert "0.1500" in run_command("query family.bif out --do light=yes")


def test_joint_map_and_next_queries(run_command):
    def run_query(arguments):
        assert run_command(f"query {arguments}").strip()
        return json.loads(run_command(f"query {arguments} --json"))

    joint = run_query("family.bif out bowel --joint")
    assert joint[0] == {"states": {"out": "yes", "bowel": "yes"}, "probability": pytest.approx(0.0015)}
    assert run_query("farm.json rain water --joint --given soil=sand")["covariance"]["rain"]["water"] == pytest.approx(
        0.4
    )
    assert run_query("family.bif --most-probable")["probability"] == pytest.approx(0.85 * 0.99 * 0.95 * 0.7 * 0.99)
    assert next(iter(run_query("family.bif --next bark"))) == "dog"


def test_names_and_states_with_equals_signs(run_command):
    write_network(Network([Discrete("a=b", [">=7", "<7"], [0.5, 0.5])]), "odd.json")
    assert json.loads(run_command("query odd.json a=b --given a=b=>=7 --json")) == {"a=b": {">=7": 1, "<7": 0}}


def test_simulate_fit_update_predict(run_command):
    run_command("simulate farm.json --rows 2000 --out rows.parquet")
    run_command("fit rows.truth.tsv rows.parquet --out net.json --intervals intervals.parquet")
    run_command("fit net.json rows.parquet --update --out net.json --overwrite")
    assert read_network("net.json")["soil"].counts.sum() == 4000
    clay = pd.read_parquet("intervals.parquet").set_index("state").loc["clay"]
    assert clay["low"] < 0.3 < clay["high"] < clay["low"] + 0.05
    run_command("predict net.json rows.parquet soil --keep soil --out scores.parquet")
    scores = pd.read_parquet("scores.parquet").astype(str)
    assert (scores["soil"] == scores["soil_predicted"]).mean() > 0.9


def test_graph_queries(run_command):
    assert run_command("graph separated family.bif out bowel") == "yes\n"
    assert run_command("graph separated family.bif out bowel --given bark") == "no\n"
    assert run_command("graph blanket family.bif bowel") == "dog\nout\n"
    Path("other.tsv").write_text("source\ttarget\nlight\tout\nout\tdog\nbowel\tdog\ndog\tbark\n")
    assert run_command("graph equivalent family.bif other.tsv") == "yes\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("query absent.bif a", "Cannot read absent.bif"),
        ("query family.bif out --given light", "NAME=VALUE"),
        ("query family.bif out --given light=yes --given light=no", "both 'yes' and 'no'"),
        ("query family.bif --joint --most-probable", "mutually exclusive"),
        ("query farm.json soil rain --joint", "all discrete or all continuous"),
        ("fit family.bif rows.parquet --out farm.json", "already exists"),
        ("fit family.bif rows.parquet --out net.txt", ".json or .bif"),
        ("fit family.bif rows.parquet --out net.json --update", "cannot be updated"),
        ("fit family.bif rows.parquet --out net.json --set ess=2", "data and cluster settings"),
        ("predict family.bif rows.parquet uot --out scores.parquet", "Did you mean 'out'"),
        ("simulate --rows 5 --out rows.parquet", "either a NETWORK"),
        ("graph blanket family.bif dgo", "Did you mean 'dog'"),
    ],
)
def test_invalid_input_is_rejected(run_command, line, message):
    assert message in run_command(line, status=2)
