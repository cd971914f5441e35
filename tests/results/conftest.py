import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import bnscale
from bnscale.cli.main import main
from bnscale.config.loader import Config
from bnscale.io.run_files import FORMAT_VERSION

SPECIAL_NAMES = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(2)>',
    "=1+1",
    "'=1+1",
    "@SUM(A1);-2",
    "MARCH1",
    "007",
    "1E5",
    "NA",
    'a "b", c\\',
    "<!--{{ x }}&lt;",
    "β $x^$ → γ",
    "__proto__",
    "two\twords",
]


def _make_result(edge_rows, names=None, method="mcmc", row_count=500, diagnostics=None, tables=None, **config):
    """Build a Result from rows of (source, target, probability, reverse probability, compelled, effect[, mcse])."""
    names = names or list(dict.fromkeys(name for row in edge_rows for name in row[:2]))
    records = []
    for source, target, forward, reverse, compelled, effect, *error in edge_rows:
        shared = {"adjacency": forward + reverse, "reversible": forward + reverse - compelled, "mcse": sum(error)}
        directions = (
            (source, target, forward, compelled, effect),
            (target, source, reverse, 0.0, effect if reverse else None),
        )
        for direction in directions:
            record = dict(zip(["source", "target", "probability", "compelled", "effect"], direction, strict=True))
            records.append(record | shared | {"importance": 0.9 * record["probability"] + 0.01})
    columns = ["probability", "adjacency", "compelled", "reversible", "mcse", "effect", "importance"]
    edges = pd.DataFrame(records, columns=["source", "target", *columns]).astype(dict.fromkeys(columns, float))
    edges = edges.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
    cpdag = pd.DataFrame(
        [(*row[:2], row[4] > 0.5) for row in edge_rows if row[2] + row[3] > 0.5],
        columns=["source", "target", "directed"],
    ).astype({"directed": bool})
    nodes = pd.DataFrame({"name": names, "kind": "continuous", "constant": False})
    nodes = nodes.assign(levels=0, missing=0.0, mean=0.0, sd=1.0, parents=0, children=0, log_score=0.0)
    nodes = nodes.assign(may_be_parent=True, may_be_child=True)
    nodes["left_out"] = pd.Series(pd.NA, nodes.index, "string")
    all_tables = {"nodes": nodes, "cpdag": cpdag, "best_dag": cpdag[["source", "target"]]}
    if method in ("mcmc", "exact", "bagged"):
        all_tables["edges"] = edges
        children = edges.groupby("source")["probability"].sum()
        nodes["expected_children"] = children.reindex(names, fill_value=0.0).to_numpy()
    if method == "pc":
        del all_tables["best_dag"]
    all_tables |= tables or {}
    run = {
        "status": "complete",
        "method": method,
        "converged": True,
        "score": "bge",
        "best_log_score": None if method == "pc" else -1234.5,
        "rows": row_count,
        "variables": len(names),
        "preparation": [],
        "samples": 0,
        "diagnostics": {"steps": 400, "steps_needed": 400, "warm_up_steps": 80, "stuck_share": 0.0}
        | (diagnostics or {}),
        "seconds": {"sampling": 1.0},
        "tables": sorted(all_tables),
        "config": Config(**config).model_dump(mode="json"),
        "fingerprint": {"data": "0"},
        "versions": {"bnscale": bnscale.__version__},
        "format_version": FORMAT_VERSION,
    }
    return bnscale.Result(all_tables, run)


@pytest.fixture(scope="session")
def make_result():
    return _make_result


@pytest.fixture
def small_result():
    """A positive, a negative, an undirected and an improbable edge, and an isolated variable."""
    edge_rows = [
        ("A", "B", 0.99, 0.0, 0.99, 0.6),
        ("A", "C", 0.8, 0.1, 0.7, -0.4),
        ("D", "C", 0.45, 0.4, 0.0, 0.3),
        ("B", "E", 0.2, 0.0, 0.2, 0.1),
    ]
    return _make_result(edge_rows, list("ABCDEF"))


@pytest.fixture
def special_names_result():
    """A chain of variables whose names could be parsed as markup, a formula, a date or a number."""
    edge_rows = [(SPECIAL_NAMES[index], name, 0.9, 0.0, 0.9, 0.5) for index, name in enumerate(SPECIAL_NAMES[1:])]
    return _make_result(edge_rows)


@pytest.fixture(scope="session")
def gene_result():
    """3,000 edges of 60 regulators, with uniform probabilities, a prior network and genes that were left out."""
    rng = np.random.default_rng(0)
    edge_rows = [
        (f"TF{rng.integers(min(gene, 60))}", f"TF{gene}" if gene < 60 else f"GENE{gene}", value, 0.0, value, effect)
        for gene, value, effect in zip(range(1, 3001), rng.random(3000), rng.normal(0, 0.3, 3000), strict=True)
    ]
    names = [*dict.fromkeys(name for row in edge_rows for name in row[:2]), "RARE1"]
    evidence = pd.DataFrame({"evidence": ["activity"], "weight": [0.7]})
    result = _make_result(edge_rows, names, tables={"prior_evidence": evidence}, summary={"importance": "regression"})
    result.edges["in_prior"] = (rng.random(len(result.edges)) < 0.3) & (result.edges["probability"] > 0)
    result.edges["prior_weight"] = np.where(result.edges["in_prior"], 1.0, np.nan)
    result.nodes.loc[len(names) - 1, "left_out"] = "rarely detected"
    prior = {"rows": 2000, "edges": 900, "unmeasured_target_rows": 1100, "trust": 0.8, "false_fraction": 0.2}
    record = {"listed_regulators": 61, "unmatched_regulators": ["SOX2"]}
    return replace(result, run={**result.run, "prior_network": prior, "input": record})


@pytest.fixture(scope="session")
def run_command():
    return lambda *arguments: CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False
    )


def _simulate_collider(seed, slope=0.8, row_count=600):
    values = np.random.default_rng(seed).standard_normal((5, row_count))
    values[2] += 0.8 * values[0] - 0.8 * values[1]
    values[3] += slope * values[2]
    return pd.DataFrame(values.T, columns=list("abcde"))


@pytest.fixture(scope="session")
def simulate_collider():
    """A function that simulates a → c ← b, c → d, with e isolated."""
    return _simulate_collider


@pytest.fixture(scope="session")
def _session_run_directory(_session_client, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("run")
    with _session_client.as_current():
        bnscale.learn(_simulate_collider(1), out=output_directory)
    return output_directory


@pytest.fixture
def run_directory(_session_run_directory, tmp_path):
    """A copy of the output directory of a run on `simulate_collider` data."""
    return shutil.copytree(_session_run_directory, tmp_path / "run")


@pytest.fixture(scope="session")
def lagged_result(_session_client):
    """A run on a feedback loop: x has a positive effect on itself and on y, and y a negative effect on x."""
    values = np.random.default_rng(2).standard_normal((800, 2))
    for time in range(1, len(values)):
        values[time] += values[time - 1] @ [[0.6, 0.5], [-0.5, 0.0]]
    data = pd.DataFrame(values, columns=["x", "y"]).assign(minute=range(len(values)))
    with _session_client.as_current():
        return bnscale.learn(data, annotations={"time": "minute"})
