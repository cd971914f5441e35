"""End-to-end tests of the learning commands and their output directory."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

import bnscale
from bnscale.cli.main import main
from bnscale.config.loader import read_config
from bnscale.results.evaluation import Truth, compute_ranking_metrics
from tests.support import get_edge_pairs, is_acyclic, make_gaussian_frame

pytestmark = pytest.mark.usefixtures("client")

ROOT = Path(__file__).parents[2]


def invoke_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def work_directory(tmp_path, monkeypatch):
    make_gaussian_frame(5, 200).to_parquet(tmp_path / "rows.parquet")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_simulate_learn_and_evaluate_recover_the_network(work_directory):
    invoke_cli("simulate", "--variables", 20, "--degree", 2, "--seed", 2, "--rows", 3000, "--out", "simulated.parquet")
    learned = invoke_cli("learn", "simulated.parquet", "--out", "run")
    assert learned.exit_code == 0
    assert "The chains agree" in learned.stdout
    assert "20 variables" in learned.stderr
    metrics = json.loads(invoke_cli("evaluate", "run", "simulated.truth.tsv", "--json").stdout)
    assert metrics["shd"] <= 2
    assert metrics["skeleton_aupr"] > 0.98

    run, edges = json.loads(Path("run/run.json").read_text()), pd.read_parquet("run/edges.parquet")
    assert (run["status"], run["method"], run["converged"], run["rows"]) == ("complete", "mcmc", True, 3000)
    assert get_edge_pairs(edges) == {(target, source) for source, target in get_edge_pairs(edges)}
    assert edges["importance"].is_monotonic_decreasing
    assert edges["importance"].is_unique
    reverse = edges.set_index(["target", "source"]).loc[list(zip(edges["source"], edges["target"], strict=True))]
    for parts in (
        edges["probability"] + reverse["probability"].to_numpy(),
        edges["compelled"] + reverse["compelled"].to_numpy() + edges["reversible"],
    ):
        assert parts.tolist() == pytest.approx(edges["adjacency"].tolist())
    assert bnscale.load("run").to_networkx().number_of_nodes() == 20


def test_run_learn_and_the_python_api_agree_for_every_table_type(work_directory):
    (work_directory / "job").mkdir()
    (work_directory / "job/config.yaml").write_text("data:\n  path: ../rows.parquet\nseed: 4\nmethod: {name: mcmc}\n")
    invoke_cli("run", "job/config.yaml")
    invoke_cli("learn", "rows.parquet", "--out", "learned", "--set", "seed=4", "--set", "method.name=mcmc")
    expected = pd.read_parquet("job/results/edges.parquet")
    assert expected.equals(pd.read_parquet("learned/edges.parquet"))
    frame = pd.read_parquet("rows.parquet")
    for table in (frame, pa.Table.from_pandas(frame), dd.from_pandas(frame, npartitions=1)):
        pd.testing.assert_frame_equal(bnscale.learn(table, seed=4, method={"name": "mcmc"}).edges, expected)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("metod.name=mcmc", "Did you mean 'method'"),
        ("method.chain=3", "Did you mean 'method.chains'"),
        ("model.score=bde", "model.score cannot be 'bde'"),
        ("model.score=bdeu", "needs discrete variables"),
        ("method.tolerance=2", "less than 1"),
        ("knowledge.roots=[X1]", "Did you mean 'x1'"),
        ("knowledge.required=[[x0, x1], [x1, x2], [x2, x0]]", "form a cycle"),
        ("knowledge={required: [[x0, x1]], roots: [x1]}", "'x1' is a root"),
        ("knowledge={required: [[x0, x1]], forbidden: [[x0, x1]]}", "both required and forbidden"),
        ("knowledge={required: [[x0, x1]], tiers: [[x1], [x0]]}", "later tier"),
        ("knowledge.regulators=absent.txt", "Cannot read"),
        ("seed", "KEY=VALUE"),
    ],
)
def test_an_invalid_setting_prints_one_message_and_exits_with_2(work_directory, setting, message):
    failed = invoke_cli("learn", "rows.parquet", "--out", "run", "--set", setting)
    assert (failed.exit_code, failed.stdout) == (2, "")
    assert message in failed.stderr
    assert invoke_cli("learn", "rows.parquet", "--out", "run").exit_code == 0


def test_learn_points_a_config_file_to_run(work_directory):
    Path("job.yaml").write_text("data:\n  path: rows.parquet\n")
    failed = invoke_cli("learn", "job.yaml", "--out", "run")
    assert failed.exit_code == 2
    assert "bnscale run job.yaml" in failed.stderr


def test_a_complete_output_is_kept_extended_or_overwritten(work_directory):
    def run_learn(*extra):
        return invoke_cli("learn", "rows.parquet", "--out", "run", "--set", "method.name=mcmc", *extra).exit_code

    assert run_learn("--set", "method.max_steps=40") == 0
    first = bnscale.load("run")
    assert not first.converged
    assert "unsettled" in first.summary()
    modification_time = Path("run/edges.parquet").stat().st_mtime_ns
    assert (run_learn("--set", "method.max_steps=40"), run_learn("--set", "seed=9")) == (0, 2)
    assert Path("run/edges.parquet").stat().st_mtime_ns == modification_time
    assert run_learn() == 0
    assert bnscale.load("run").converged

    make_gaussian_frame(5, 200, seed=1).to_parquet("rows.parquet")
    Path("run/notes.txt").write_text("user notes")
    assert (run_learn(), run_learn("--overwrite")) == (2, 0)
    assert Path("run/notes.txt").read_text() == "user notes"


def test_a_run_that_reaches_max_seconds_writes_every_table():
    result = bnscale.learn(make_gaussian_frame(40, 100), method={"name": "mcmc", "max_seconds": 1e-3})
    assert not result.converged
    assert {"edges", "best_dag", "cpdag", "nodes"} <= set(result.tables)


@given(seed=st.integers(0, 10**6), method=st.sampled_from(["mcmc", "bagged", "exact"]))
@settings(max_examples=15)
def test_every_output_satisfies_the_edge_constraints(seed, method):
    frame = make_gaussian_frame(8, 100, seed)
    root, leaf, non_regulator, first, second, third, early, late = (
        np.random.default_rng(seed).permutation(list(frame)).tolist()
    )
    knowledge = {
        "regulators": [name for name in frame if name != non_regulator],
        "roots": [root],
        "leaves": [leaf],
        "tiers": [[early], [late, third]],
        "required": [[first, second], [second, leaf]],
        "forbidden": [[third, first], [root, non_regulator]],
    }
    result = bnscale.learn(
        frame, knowledge=knowledge, model={"max_parents": 2}, method={"name": method, "max_steps": 40}
    )
    forbidden_pairs = {(late, early), (third, early), (third, first), (root, non_regulator)}
    samples = [sample for _, sample in result.table("dag_samples").groupby("sample")][:20]
    for table in (result.best_dag, result.consensus, result.edges.query("probability > 0"), *samples):
        pairs = get_edge_pairs(table)
        assert {(first, second), (second, leaf)} <= pairs
        assert not pairs & forbidden_pairs
        assert not {leaf, non_regulator} & set(table["source"])
        assert root not in set(table["target"])
    for dag in (result.best_dag, result.consensus, *samples):
        assert is_acyclic(dag)
        assert dag["target"].value_counts().max() <= 2


def test_college_plans_gives_heckermans_graph(shared, tmp_path):
    result = bnscale.run(ROOT / "configs/college_plans.yaml", out=tmp_path)
    assert result.best_log_score == pytest.approx(-45652.73, abs=0.005)
    assert get_edge_pairs(result.best_dag) == get_edge_pairs(pd.read_csv(shared / "college_plans/truth.tsv", sep="\t"))


@pytest.mark.parametrize("path", [*ROOT.glob("configs/*.yaml"), *ROOT.glob("jobs/*.yaml")], ids=lambda path: path.name)
def test_the_shipped_configs_are_valid(path):
    assert Path(read_config(path, {}).data.path).is_absolute()


def test_ranking_metrics_match_scikit_learn_with_ties_and_unlisted_pairs():
    rng = np.random.default_rng(0)
    pairs = [(str(index), "t") for index in range(300)]
    labels = rng.random(300) < 0.2
    values = np.round(rng.random(300) + 0.3 * labels, 1) * (rng.random(300) < 0.7)
    scores = {pair: value for pair, value in zip(pairs, values, strict=True) if value}
    truth = Truth({pair for pair, label in zip(pairs, labels, strict=True) if label}, None)
    expected = average_precision_score(labels, values), roc_auc_score(labels, values)
    assert compute_ranking_metrics(scores, truth, 300) == pytest.approx(expected)
