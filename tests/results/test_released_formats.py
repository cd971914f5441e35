"""Output directories and network files in format version 1 remain usable. See tests/fixtures/v1/README.md."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

import bnscale
from bnscale.io.run_files import upgrade_config
from bnscale.results.store import write_result

FIXTURES = Path(__file__).parents[1] / "fixtures" / "v1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())


@pytest.fixture(params=EXPECTED["run_settings"])
def released_run(request, tmp_path):
    """A copy of each stored output directory."""
    return shutil.copytree(FIXTURES / "runs" / request.param, tmp_path / request.param)


def read_files(directory):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.iterdir()}


def rerun_job(directory, **overrides):
    settings = EXPECTED["run_settings"][directory.name] | overrides
    return bnscale.learn(FIXTURES / "data" / f"{directory.name}.parquet", out=directory, **settings)


def test_run_loads_all_tables(released_run):
    result = bnscale.load(released_run)
    assert set(result.tables) == {path.stem for path in released_run.glob("*.parquet")}
    for name, table in result.tables.items():
        pd.testing.assert_frame_equal(table, pd.read_parquet(released_run / f"{name}.parquet"))
    assert "The most important edges" in result.summary()
    assert ("importance" in result.summary()) == (released_run.name == "expression")


def test_writer_reproduces_released_types_and_column_order(released_run, tmp_path):
    (output_directory := tmp_path / "rewritten").mkdir()
    write_result(bnscale.load(released_run), output_directory)
    for path in released_run.glob("*.parquet"):
        assert pq.read_table(output_directory / path.name).equals(pq.read_table(path)), path.name


def test_report_command_renders_run(released_run, run_command):
    assert run_command("report", released_run).exit_code == 0
    noun = "genes" if released_run.name == "expression" else "variables"
    assert f" {noun}</h1>" in (released_run / "report.html").read_text(encoding="utf-8")


def test_run_exports_in_every_format(released_run, tmp_path):
    result = bnscale.load(released_run)
    for suffix in ("graphml", "csv", "xlsx", "dot"):
        assert result.export(tmp_path / f"network.{suffix}") == len(result.links()) > 0
    assert result.export(tmp_path / "network.h5ad") > 0
    assert result.export(tmp_path / "adjacencies.tsv", "pyscenic") > 0


def test_computed_relations_equal_stored_table(released_run):
    result = bnscale.load(released_run)
    keys = [column for column in ("source", "target", "lag") if column in result.edges]
    computed, stored = (table.set_index(keys).sort_index() for table in (result.relations(), result.table("relations")))
    # Version 1 averaged the effects over all DAGs, including those without a path.
    means = {effect: computed[effect] * computed["ancestor"] for effect in computed if effect.endswith("_effect")}
    columns = stored.columns[~stored.columns.str.endswith(("_low", "_high"))]
    pd.testing.assert_frame_equal(computed.assign(**means)[columns], stored[columns], check_index_type=False)


def test_run_compares_equal_to_itself(released_run):
    assert bnscale.compare(released_run, FIXTURES / "runs" / released_run.name).empty


def test_rerun_leaves_directory_unchanged(client, released_run):
    files = read_files(released_run)
    pd.testing.assert_frame_equal(rerun_job(released_run).edges, pd.read_parquet(released_run / "edges.parquet"))
    with pytest.raises(bnscale.InputError, match=r"differs in seed\."):
        rerun_job(released_run, seed=2)
    assert read_files(released_run) == files


@pytest.mark.parametrize(
    ("run_name", "method", "expected"),
    [
        ("discrete", "auto", (False, "auto", True, 48, "probability", 0.05)),
        ("expression", "auto", (True, "bagged", False, 16, "regression", "off")),
        ("expression", "mcmc", (True, "mcmc", False, 16, "regression", "off")),
    ],
)
def test_upgrade_config_adds_settings_implied_by_preset(run_name, method, expected):
    stored = json.loads((FIXTURES / "runs" / run_name / "run.json").read_text())["config"]
    stored["method"]["name"] = method
    config = upgrade_config(stored)
    assert expected == (
        config["data"]["numeric_only"],
        config["method"]["name"],
        config["model"]["adaptive"],
        config["model"]["auto_max_parents"],
        config["summary"]["importance"],
        config["summary"]["model_expected_fdr"],
    )
    assert "importance" not in stored["summary"]
    config["model"]["adaptive"] = not config["model"]["adaptive"]
    assert upgrade_config(config) == config


@pytest.mark.parametrize("name", EXPECTED["queries"])
def test_network_gives_recorded_answers(name):
    network = bnscale.read_network(FIXTURES / "networks" / f"{name}.json")
    for query in EXPECTED["queries"][name]:
        expected = {variable: pytest.approx(values, rel=1e-9) for variable, values in query["answer"].items()}
        assert dict(bnscale.query(network, **query["arguments"])) == expected
