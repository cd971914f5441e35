"""The default model on data that is not linear-Gaussian or multinomial: `python -m benchmarks.default_model PART`."""

from dataclasses import replace
from runpy import run_path
from typing import Any

import click
import numpy as np
import pandas as pd

import bnscale
from benchmarks.common import DATA_DIRECTORY, print_table, time_call, use_one_core
from benchmarks.misspecified import NOISE_DISTRIBUTIONS, Scenario, score_skeleton, simulate_noise, simulate_scenario

COMBINED = Scenario(30, 2000, 0.5, 0.3, factor_count=1, outlier_fraction=0.005, missing_fraction=0.1)
ROW_COUNTS = {"mixed": 2000, "nonlinear": 1000, "confounded": 2000}


def evaluate_table(table: pd.DataFrame, true_edges: set[tuple[str, str]], **settings: Any) -> dict[str, Any]:
    result, seconds = time_call(bnscale.learn, table, **settings)
    model = {key: result.run["model"][key] for key in ("nonlinear_pairs", "hidden_factors")}
    return score_skeleton(result.edges, true_edges) | model | {"method": result.run["method"], "seconds": seconds}


def read_edges(path: str) -> set[tuple[str, str]]:
    return set(pd.read_csv(DATA_DIRECTORY / path, sep="\t").iloc[:, :2].itertuples(index=False, name=None))


@click.group(help=__doc__, chain=True)
@click.pass_context
def main(context: click.Context) -> None:
    context.with_resource(use_one_core())


@main.command("simulations")
@click.option("--first-seed", default=500)
@click.option("--seeds", "seed_count", default=5)
@click.option("--row-factor", default=1)
def evaluate_simulations(first_seed: int, seed_count: int, row_factor: int) -> None:
    simulators, rows = run_path(str(DATA_DIRECTORY.parent / "simulators.py")), []
    for seed in range(first_seed, first_seed + seed_count):
        for name, row_count in ROW_COUNTS.items():
            problem = simulators[f"simulate_{name}"](seed, row_count=row_count * row_factor)
            rows.append({"data": name} | evaluate_table(*problem))
        if row_factor == 1:
            rows.append({"data": "combined"} | evaluate_table(*simulate_scenario(COMBINED, seed)))
    print_table(rows)
    print_table(pd.DataFrame(rows).groupby("data", as_index=False).mean(numeric_only=True).to_dict("records"))


@main.command("noise")
@click.option("--first-seed", default=400)
@click.option("--seeds", "seed_count", default=5)
def evaluate_noise(first_seed: int, seed_count: int) -> None:
    rows = []
    for distribution in [*NOISE_DISTRIBUTIONS, "mixed"]:
        rows.append({"distribution": distribution})
        for row_count in (30, 300, 3000):
            seeds = range(first_seed, first_seed + seed_count)
            tables = (
                simulate_noise(distribution, row_count, 10, seed + 1000 * len(rows) + row_count) for seed in seeds
            )
            rows[-1][f"{row_count} rows"] = np.mean([evaluate_table(table, set())["confident"] for table in tables])
    print_table(rows)
    print("pairs above 0.9 for each table:", pd.DataFrame(rows).iloc[:, 1:].mean(axis=None))


@main.command("networks")
def evaluate_real_networks() -> None:
    assembly = pd.read_parquet(DATA_DIRECTORY / "causalassembly/data.parquet")[:5000]
    sachs = pd.read_parquet(DATA_DIRECTORY / "sachs/continuous.parquet")
    problems = {
        "sachs": (sachs, read_edges("sachs/truth_20.tsv")),
        "causalassembly": (assembly, read_edges("causalassembly/truth.tsv")),
    }
    settings = {"default": {}, "linear": {"model": {"score": "bge"}, "data": {"types": "continuous"}}}
    for name, problem in problems.items():
        print_table([{"data": name, "model": key} | evaluate_table(*problem, **settings[key]) for key in settings])


@main.command("directions")
def evaluate_directions() -> None:
    directory, forward = DATA_DIRECTORY / "tuebingen_pairs", dict[str, list[float]]()
    pairs = pd.read_parquet(directory / "data.parquet").groupby(
        pd.read_csv(directory / "samples.tsv", sep="\t")["pair"]
    )
    for pair, source, target in pd.read_csv(directory / "truth.tsv", sep="\t")[["pair", "source", "target"]].to_numpy():
        edges = bnscale.learn(pairs.get_group(pair).reset_index(drop=True)).edges.query("adjacency > 0.5")
        forward.setdefault("tuebingen_pairs", []).extend(
            edges[(edges["source"] == source) & (edges["target"] == target)].eval("probability / adjacency")
        )
    for name in ("auto_mpg", "abalone"):
        tiers = pd.read_csv(DATA_DIRECTORY / name / "tiers.tsv", sep="\t").set_index("variable")["tier"]
        edges = bnscale.learn(DATA_DIRECTORY / name / "data.parquet").edges.query("adjacency > 0.5")
        is_forward = edges["source"].map(tiers) < edges["target"].map(tiers)
        forward[name] = list(edges[is_forward].eval("probability / adjacency"))
    bins = {"confidently wrong": 0.1, "wrong": 0.45, "undecided": 0.55, "right": 0.9, "confidently right": 2}
    counts = {
        name: pd.cut(pd.Series(values), [-1, *bins.values()], labels=list(bins)).value_counts(sort=False)
        for name, values in forward.items()
    }
    print_table([{"data": name, **count} for name, count in counts.items()])


@main.command("cost")
@click.option("--variables", "variable_counts", multiple=True, default=(30, 100, 300))
def measure_cost(variable_counts: tuple[int, ...]) -> None:
    changes = {"linear": {}, "mixed": {"discrete_fraction": 0.4}, "nonlinear": {"nonlinear_fraction": 0.8}}
    for change in changes.values():  # loads the kernels
        bnscale.learn(simulate_scenario(replace(Scenario(25, 500), **change), 0)[0])
    for size in variable_counts:
        problems = {name: simulate_scenario(replace(Scenario(size), **change), 100) for name, change in changes.items()}
        rows = [{"data": "linear, bge"} | evaluate_table(*problems["linear"], model={"score": "bge"})]
        print_table(
            rows + [{"data": f"{name}, {size}"} | evaluate_table(*problem) for name, problem in problems.items()]
        )


if __name__ == "__main__":
    main()
