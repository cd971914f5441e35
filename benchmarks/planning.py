"""The estimates of `bnscale plan`, compared with the measured time and memory of the same job on one core.

python -m benchmarks.planning [CASE]...
"""

import sys
from pathlib import Path
from runpy import run_path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.common import DATA_DIRECTORY
from benchmarks.reading import measure_usage, run_in_new_process, write_h5ad
from bnscale.config.loader import make_config
from bnscale.models.formats.files import read_network
from bnscale.models.simulation import simulate_to
from bnscale.workflow.pipeline import run_job
from bnscale.workflow.planning.duration import estimate_seconds
from bnscale.workflow.planning.memory import estimate_memory
from bnscale.workflow.planning.plan import make_plan


def make_bench_case(name, **settings):
    return lambda directory: {"data.path": DATA_DIRECTORY / "bench" / f"{name}.parquet", **settings}


def make_expression_case(name, **settings):
    directory = DATA_DIRECTORY / name
    return lambda _: {
        "data.path": directory / "data.parquet",
        "knowledge.regulators": directory / "tfs.txt",
        "preset": "expression",
        **settings,
    }


def make_network_case(name, row_count, method="auto"):
    def write_case(directory):
        simulate_to(read_network(DATA_DIRECTORY / "networks" / f"{name}.bif.gz"), directory / "data.parquet", row_count)
        return {"data.path": directory / "data.parquet", "method.name": method}

    return write_case


def make_simulated_case(kind, row_count, variable_count, method="auto", target_count=0):
    """The interventions are labels alone, which changes neither time nor memory."""

    def write_case(directory):
        simulators = run_path(str(DATA_DIRECTORY.parent / "simulators.py"))
        options = {"functions": [lambda values: values]} if kind == "linear" else {}
        simulate = simulators["simulate_nonlinear" if options else f"simulate_{kind}"]
        table = simulate(row_count, variable_count, 3 * variable_count // 2, row_count, **options)[0]
        if target_count:
            table["target"] = np.resize([*table.columns[:target_count], *[""] * target_count], row_count)
        table.to_parquet(directory / "data.parquet", row_group_size=100_000)
        annotations = {"annotations.interventions": ["target"]} if target_count else {}
        return {"data.path": directory / "data.parquet", "method.name": method, **annotations}

    return write_case


def write_single_cell_case(directory):
    write_h5ad(directory / "cells.h5ad", cell_count=10_000, gene_count=5000, detected_count=500)
    regulators = [f"gene{gene}" for gene in range(0, 5000, 10)]
    return {"data.path": directory / "cells.h5ad", "knowledge.regulators": regulators, "preset": "expression"}


def write_wide_case(directory):
    values = np.random.default_rng(0).normal(size=(300, 5000))
    values[:, 1::2] += values[:, ::2]
    pd.DataFrame(values).rename(columns=str).to_parquet(directory / "data.parquet")
    return {"data.path": directory / "data.parquet", "method.name": "search"}


CASES = {  # the constants were not fitted to those marked *
    "g20_200": make_bench_case("g20_200"),
    "g100_1000": make_bench_case("g100_1000"),
    "g500_200": make_bench_case("g500_200"),
    "g1000_1000 search": make_bench_case("g1000_1000", **{"method.name": "search"}),
    "alarm_10k": make_bench_case("alarm_10k"),
    "pigs_10k search": make_bench_case("pigs_10k", **{"method.name": "search"}),
    "alarm_1m search": make_network_case("alarm", 1_000_000, "search"),
    "5,000 wide search": write_wide_case,
    "pbmc68k": make_expression_case("pbmc68k_reduced"),
    "dream5 net1": make_expression_case("dream5/net1"),
    "10,000 cells": write_single_cell_case,
    "nonlinear 1k": make_simulated_case("nonlinear", 1000, 30),
    "nonlinear 5k": make_simulated_case("nonlinear", 5000, 100),
    "mixed 50k": make_simulated_case("mixed", 50_000, 60),
    "linear 500k": make_simulated_case("linear", 500_000, 50, "search"),
    "targets 300k": make_simulated_case("linear", 300_000, 40, "search", 10),
    "mixed targets 700k": make_simulated_case("mixed", 700_000, 30, "auto", 8),
    "* nonlinear 20k": make_simulated_case("nonlinear", 20_000, 60),
    "nonlinear 400k": make_simulated_case("nonlinear", 400_000, 20, "search"),
    "* mixed 3k": make_simulated_case("mixed", 3000, 150),
    "* confounded 100k": make_simulated_case("confounded", 100_000, 40),
    "targets 40k": make_simulated_case("linear", 40_000, 150, "search", 30),
    "* hailfinder 50k": make_network_case("hailfinder", 50_000),
    "insurance 200k": make_network_case("insurance", 200_000, "bagged"),
    "* hepar2 3m": make_network_case("hepar2", 3_000_000, "search"),
    "* targets 10k": make_simulated_case("nonlinear", 10_000, 50, "auto", 20),
    "* child 300k": make_network_case("child", 300_000, "bagged"),
    "* nonlinear 150k": make_simulated_case("nonlinear", 150_000, 25, "search"),
}


def _make_settings(name, directory):
    return CASES[name](directory) | {"cluster.workers": 1}


def _estimate_usage(settings):
    plan = make_plan(make_config(settings))
    shape = plan.shape
    label = f"{shape.row_count:,} x {shape.variable_count:,}, {shape.may_be_parent.sum():,} parents, {shape.method}"
    return label, estimate_seconds(plan.config, shape), estimate_memory(plan.config, shape, 1).likely / 2**30


def _run_case(settings):
    run_job(make_config(settings))


def main():
    print(f"{'job':<19}{'shape':<44}{'CPU s: plan':>12}{'run':>7}{'GB: plan':>10}{'run':>6}")
    for name in sys.argv[1:] or CASES:
        with TemporaryDirectory() as directory:
            settings = run_in_new_process(_make_settings, name, Path(directory))
            label, seconds, gigabytes = run_in_new_process(_estimate_usage, settings)
            actual_seconds, peak_gigabytes = measure_usage(_run_case, settings)
        print(f"{name:<19}{label:<44}{seconds:>12.0f}{actual_seconds:>7.0f}{gigabytes:>10.2f}{peak_gigabytes:>6.2f}")


if __name__ == "__main__":
    main()
