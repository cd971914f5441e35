"""Edge posteriors by MCMC in DAG space: CPU seconds and the difference between two seeds, against Gibby and BiDAG.

Neither is available from a package registry, so their times are fixed baselines: measured on another machine, and
scaled by the ratio of FLOP's run times on the two machines.
"""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import click
import numpy as np
import pandas as pd

import bnscale
from benchmarks.common import DATA_DIRECTORY, print_table, time_call, use_one_core
from bnscale.models import random_network, simulate_to
from bnscale.results.evaluation import evaluate_result, read_truth

REFERENCE_FLOP_SECONDS = 12.8


@dataclass(frozen=True)
class PosteriorCase:
    data: str
    settings: dict = field(default_factory=dict)
    peer: tuple[str, float, float | None] | None = None  # name, seconds, and largest difference between seeds


CASES = {
    "alarm_3_parents": PosteriorCase(
        "alarm_1k", {"model.max_parents": 3, "method.tolerance": 0.03}, ("Gibby", 1.9, 0.030)
    ),
    "alarm": PosteriorCase("alarm_1k", {"method.tolerance": 0.01}, ("Gibby", 70, 0.010)),
    "g20": PosteriorCase("g20_200", {"method.tolerance": 0.025}, ("BiDAG", 10, 0.141)),
    "g100": PosteriorCase("g100_200", {}, ("BiDAG", 111, None)),
    "g500": PosteriorCase("g500_200"),
    "g1000": PosteriorCase("g1000_1000"),
    "andes": PosteriorCase("andes_10k"),
}


def compute_differences(first: bnscale.Result, second: bnscale.Result) -> dict[str, float]:
    merged = first.edges.merge(second.edges, how="outer", on=["source", "target"])
    # For a pair that a run does not list, the probability is only known to be below 0.01.
    for name in ("probability", "adjacency"):
        for side, other_side in ("xy", "yx"):
            merged[f"{name}_{side}"] = merged[f"{name}_{side}"].fillna(merged[f"{name}_{other_side}"].clip(upper=0.01))
    direction, adjacency = ((merged[f"{name}_x"] - merged[f"{name}_y"]).abs() for name in ("probability", "adjacency"))
    is_likely = np.maximum(merged["adjacency_x"], merged["adjacency_y"]) > 0.1
    return {
        "gap": direction.max(),
        "adjacency gap": adjacency.max(),
        "within 0.1": (direction[is_likely] <= 0.1).mean(),
    }


def run_mcmc(path: Path, seed: int = 1, **settings) -> tuple[bnscale.Result, float]:
    return time_call(bnscale.learn, path, seed=seed, **{"method.name": "mcmc"} | settings)


def compare_seeds(name: str, case: PosteriorCase, time_scale: float) -> dict:
    path = DATA_DIRECTORY / "bench" / f"{case.data}.parquet"
    (first, first_seconds), (second, second_seconds) = (run_mcmc(path, seed, **case.settings) for seed in (1, 2))
    truth = read_truth(str(path.with_suffix(".truth.tsv")), list(first.nodes["name"]))
    row = {"problem": name, "seconds": (first_seconds + second_seconds) / 2}
    row |= {"converged": first.converged + second.converged, **compute_differences(first, second)}
    row["skeleton AP"] = evaluate_result(first, truth)["skeleton_aupr"]
    if len(first.nodes) <= 20:
        exact = bnscale.learn(path, method={"name": "exact"})
        row["gap to exact"] = max(compute_differences(run, exact)["gap"] for run in (first, second))
    if case.peer:
        peer, seconds, gap = case.peer
        row |= {"peer": peer, "peer seconds": seconds * time_scale, "peer gap": gap}
    return row


def measure_scaling(variable_count: int, steps: int | None) -> dict:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.parquet")
        truth = simulate_to(random_network(variable_count), path, 500)
        result, seconds = run_mcmc(path, **{"method.max_steps": steps})
        true_pairs = set(map(frozenset, pd.read_csv(truth, sep="\t").to_numpy()))
    found_pairs = set(
        map(frozenset, result.edges.loc[result.edges["adjacency"] > 0.5, ["source", "target"]].to_numpy())
    )
    return {
        "variables": variable_count,
        "seconds": seconds,
        "sweeps": result.run["diagnostics"]["steps"],
        "converged": result.converged,
        "unsettled": len(result.table("unsettled")),
        "recall": len(found_pairs & true_pairs) / len(true_pairs),
        "precision": len(found_pairs & true_pairs) / len(found_pairs),
    }


def time_flop() -> float:
    from flopsearch import flop

    return time_call(
        flop, pd.read_parquet(DATA_DIRECTORY / "bench/g1000_1000.parquet").to_numpy(float), 2.0, restarts=0
    )[1]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*CASES, "scale"]))
@click.option("--steps", type=int, help="The maximum number of sweeps for `scale`: 600 and 6,000 simulated variables.")
def main(names: tuple[str, ...], steps: int | None) -> None:
    cases = {name: case for name, case in CASES.items() if name in names or not names}
    time_scale = time_flop() / REFERENCE_FLOP_SECONDS if any(case.peer for case in cases.values()) else 1.0
    with use_one_core():
        for data in ("g20_200", "alarm_1k"):  # loads the compiled code
            run_mcmc(DATA_DIRECTORY / "bench" / f"{data}.parquet", **{"method.max_steps": 40})
        if cases:
            print_table([compare_seeds(name, case, time_scale) for name, case in cases.items()])
        if "scale" in names:
            print_table([measure_scaling(variable_count, steps) for variable_count in (600, 6000)])


if __name__ == "__main__":
    main()
