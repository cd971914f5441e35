"""`bnscale plan`, `bnscale init`, and the memory check that a run starts with."""

import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import bnscale
from bnscale import InputError
from bnscale.cli.main import main
from bnscale.config.loader import make_config, read_config
from bnscale.learners.registry import select_method
from bnscale.parallel import capacity
from bnscale.parallel.capacity import ClusterCapacity
from bnscale.workflow.planning.memory import BASELINE_BYTES, estimate_cache_bytes, estimate_memory
from bnscale.workflow.planning.plan import make_plan
from bnscale.workflow.planning.shape import JobShape

pytestmark = pytest.mark.usefixtures("client")


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def make_noise(rows, columns, prefix="v"):
    values = np.random.default_rng(0).normal(size=(rows, columns))
    return pd.DataFrame(values, columns=[f"{prefix}{column}" for column in range(columns)])


@pytest.fixture
def job(tmp_path):
    """Writes a table and a config for it."""

    def write_job(frame, text=""):
        frame.to_parquet(tmp_path / "data.parquet")
        (tmp_path / "job.yaml").write_text("data: {path: data.parquet}\n" + text)
        return tmp_path / "job.yaml"

    return write_job


def test_plan_says_what_it_understood(job, tmp_path):
    frame = make_noise(100, 3).assign(kind=["a", "b"] * 50, sample_id=range(100))
    frame.loc[:19, "v1"] = np.nan
    (tmp_path / "tfs.txt").write_text("v0\nkind\nother\n")
    result = run_command("plan", job(frame, "knowledge: {regulators: tfs.txt}"), "--set", "method.name=mcmc")
    assert result.exit_code == 0, result.output
    lines = dict(line.split(maxsplit=1) for line in result.stdout.splitlines())
    assert lines["shape"].startswith("100 samples of 4 variables")
    assert lines["types"] == "3 continuous and 1 discrete: 'kind'"
    assert lines["missing"] == "5.00%"
    assert lines["annotations"] == "'sample_id'"
    assert lines["regulators"].startswith("2 of the 3")
    assert lines["method"] == "mcmc, with the score bge"
    assert {"memory", "time"} < set(lines)
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("frame", "text"),
    [
        (make_noise(50, 4), ""),
        (make_noise(50, 25), ""),
        (make_noise(10, 25), ""),
        (make_noise(50, 4) > 0, ""),
        (make_noise(50, 4), "preset: expression"),
        (make_noise(50, 4), "prepare: {discretize: quantiles}"),
        (make_noise(50, 4).assign(donor=np.arange(50) % 10), "annotations: {groups: donor}"),
        (make_noise(50, 4).assign(hour=np.arange(50)), "annotations: {time: hour}"),
    ],
)
def test_plan_names_the_method_and_score_that_the_run_uses(frame, text, job):
    path = job(frame, text + "\nmethod: {max_steps: 16}")
    run = bnscale.run(path).run
    assert f"{run['method']}, with the score {run['score']}\n" in run_command("plan", path).stdout


def test_what_cannot_fit_is_refused_with_a_setting_that_fits(job, monkeypatch, tmp_path):
    monkeypatch.setattr(capacity, "MEMORY_LIMIT", BASELINE_BYTES + (50 << 20))
    frame = make_noise(10, 7000)
    path = job(frame)
    with pytest.raises(InputError, match=r"7,000 variables need at least .* data\.variables") as refusal:
        bnscale.run(path)
    assert not (tmp_path / "results").exists()
    planned = run_command("plan", path)
    assert planned.exit_code == 2
    assert "10 samples of 7,000 variables" in planned.stdout
    max_parents = int(re.search(r"at most (\d+) possible parents in knowledge\.regulators", str(refusal.value))[1])
    fitting = run_command("plan", path, "--set", f"knowledge.regulators=[{','.join(frame.columns[:max_parents])}]")
    assert fitting.exit_code == 0
    assert "memory" not in fitting.stderr


@pytest.mark.parametrize(
    ("frame", "method"),
    [
        (make_noise(50, 600), "search"),
        (make_noise(12, 600), "bagged"),
        (make_noise(8000, 100), "search"),
        (make_noise(50_000, 10) > 0, "search"),
    ],
    ids=["wide", "bagged", "tall", "discrete"],
)
def test_minimum_memory_is_no_more_than_a_run_takes(frame, method, job):
    """Otherwise a job that fits could be refused."""
    path = job(frame, f"method: {{max_steps: 2, name: {method}}}\nmodel: {{max_parents: 1}}")
    plan = make_plan(read_config(path, {}))
    bnscale.learn(frame.iloc[:20, :3], method={"name": method, "max_steps": 2})  # compiling takes memory too
    tracemalloc.start()
    bnscale.run(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    memory = estimate_memory(plan.config, plan.shape, 2)
    assert 0 < memory.minimum <= peak <= memory.likely


def test_bags_on_every_thread_count_towards_a_refusal(job, monkeypatch):
    products = 8 * 7000**2
    monkeypatch.setattr(capacity, "MEMORY_LIMIT", BASELINE_BYTES + int(3.5 * products))
    assert run_command("plan", job(make_noise(10, 7000))).exit_code == 2  # the client has two threads
    assert run_command("plan", job(make_noise(10, 7000), "method: {name: search}")).exit_code == 0


def test_kept_rows_count_towards_memory_as_far_as_there_is_room():
    def estimate_cached(rows, **settings):
        shape = JobShape(rows, np.full(40, 3), np.ones(40, bool), "mcmc", 1000, 0.0)
        return estimate_cache_bytes(make_config(settings), shape, ClusterCapacity(2 * 10**9, 1, 2, 4 * 10**9, True))

    assert estimate_cached(20_000_000) == 20_000_000 * 40 * 2 // 8 // 2  # two bits a value, on two workers
    assert estimate_cached(2_000_000_000) == 2 * 10**9 // 10
    assert estimate_cached(1000) == estimate_cached(40_000_000, method={"name": "tabu"}) == 0


def test_init_writes_a_config_that_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_noise(30, 5, "ZNF").T.rename_axis("gene").to_csv('my: "data".csv')
    (tmp_path / "tfs.txt").write_text("ZNF1\nZNF2\n")
    arguments = ["init", 'my: "data".csv', "--regulators", "tfs.txt", "--out", "jobs/job.yaml"]
    done = run_command(*arguments, "--set", "method.max_steps=16", "--set", "data.missing=[NO]")
    assert (done.exit_code, done.stderr.count("genes are in rows")) == (0, 1)
    text = (tmp_path / "jobs" / "job.yaml").read_text()
    assert "30 samples of 5 variables" in text
    assert '"../tfs.txt"' in text
    config = read_config("jobs/job.yaml", {})
    assert (config.preset, config.method.max_steps, config.data.missing) == ("expression", 16, ["NO"])
    assert set(bnscale.run("jobs/job.yaml").best_dag["source"]) <= {"ZNF1", "ZNF2"}
    assert run_command(*arguments).exit_code == 2
    assert (tmp_path / "jobs" / "job.yaml").read_text() == text


def test_every_setting_that_init_suggests_is_valid(tmp_path):
    make_noise(30, 3).assign(kind=["a", "b"] * 15).to_csv(tmp_path / "data.csv", index=False)
    path = tmp_path / "job.yaml"
    assert run_command("init", tmp_path / "data.csv", "--out", path).exit_code == 0
    assert read_config(path, {}) == make_config({"data.path": tmp_path / "data.csv", "output": tmp_path / "results"})
    path.write_text(re.sub(r"^( *)# (\w+: )", r"\1\2", path.read_text(), flags=re.MULTILINE))
    config = read_config(path, {})
    assert (config.data.types, config.cluster.workers) == ({"kind": "discrete"}, 4)


@pytest.mark.parametrize(
    ("level_counts", "row_count", "method"),
    [([3] * 10, 200_000, "exact"), ([3] * 10, 6_000_000, "mcmc"), ([3] * 5 + [0] * 5, 6_000_000, "exact"),
     ([3] * 10, 100_000_000, "exact"), ([60] * 9 + [0], 20_000, "mcmc")],
)  # fmt: skip
def test_auto_takes_exact_only_where_all_families_are_quick_to_score(level_counts, row_count, method):
    config, shape = make_config({}), JobShape(row_count, np.array(level_counts), np.ones(10, bool), "", 1000, 0.0)
    options = 9, False, shape.estimate_family_seconds(config)
    assert select_method(config.method, shape.is_continuous, row_count, *options) == method


def test_plan_sees_curves_and_interventions(job):
    frame = make_noise(2000, 6)
    linear = make_plan(read_config(job(frame), {})).shape
    frame.iloc[:, 1] += frame.iloc[:, 0] ** 2
    frame["target"] = np.resize(["none", *frame.columns[2:4]], len(frame))
    curved = make_plan(read_config(job(frame, "annotations: {interventions: [target]}"), {})).shape
    assert (linear.curved_fraction, linear.regime_count, curved.regime_count) == (0, 0, 3)
    assert curved.expand_features().variable_count > linear.expand_features().variable_count == 6
