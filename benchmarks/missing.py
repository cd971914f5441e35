"""Accuracy with values missing at random: `python -m benchmarks.missing`.

Each table is searched complete, and with 10% of its values removed: with bnscale's imputation, with marginal
imputation, and with bnlearn's structural EM if Rscript is on the path. Results are means over MASK_COUNT random masks.
"""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import bnscale
from benchmarks.common import DATA_DIRECTORY, print_table, time_call, use_one_core

TABLES = ("alarm_1k", "alarm_10k", "g100_1000", "g500_200")
MISSING_FRACTION = 0.1
MASK_COUNT = 3
BNLEARN_TABLE = "alarm_1k"  # structural EM takes many minutes on larger tables

_STRUCTURAL_EM = """
library(bnlearn)
paths <- commandArgs(TRUE)
data <- read.csv(paths[1], colClasses = paths[3], check.names = FALSE, na.strings = "")
seconds <- system.time(dag <- structural.em(data, maximize = "tabu"))
write.csv(arcs(dag), paths[2], row.names = FALSE)
cat(seconds[[1]] + seconds[[2]])
"""

TimedLearner = Callable[[pd.DataFrame], tuple[pd.DataFrame, float]]  # returns edges and CPU seconds


def run_search(table: pd.DataFrame) -> tuple[pd.DataFrame, float]:
    result, seconds = time_call(bnscale.learn, table, method={"name": "search"})
    return result.best_dag, seconds


def search_with_marginal_imputation(table: pd.DataFrame) -> tuple[pd.DataFrame, float]:
    """Impute each column's mean or, in a discrete table, draws from its observed values, and then search."""
    rng = np.random.default_rng(0)
    if _is_discrete(table):
        return run_search(
            table.apply(lambda column: column.mask(column.isna(), rng.choice(column.dropna(), len(column))))
        )
    return run_search(table.fillna(table.mean()))


def run_structural_em(table: pd.DataFrame) -> tuple[pd.DataFrame, float]:
    with tempfile.TemporaryDirectory() as name:
        script, data, edges = (Path(name) / file for file in ("em.R", "data.csv", "edges.csv"))
        script.write_text(_STRUCTURAL_EM)
        table.to_csv(data, index=False)
        command = ["Rscript", script, data, edges, "factor" if _is_discrete(table) else "numeric"]
        seconds = subprocess.check_output(command, text=True)
        return pd.read_csv(edges, dtype=str), float(seconds)


def evaluate_learner(learner: TimedLearner, tables: list[pd.DataFrame], truth: pd.DataFrame) -> dict[str, float]:
    runs, true_pairs = [], _get_skeleton(truth)
    for table in tables:
        edges, seconds = learner(table)
        runs.append(
            {
                "false": len(_get_skeleton(edges) - true_pairs),
                "missed": len(true_pairs - _get_skeleton(edges)),
                "seconds": seconds,
            }
        )
    return pd.DataFrame(runs).mean().to_dict()


def _is_discrete(table: pd.DataFrame) -> bool:
    return bool((table.nunique() < 10).all())


def _get_skeleton(edges: pd.DataFrame) -> set[frozenset[str]]:
    return set(map(frozenset, edges.iloc[:, :2].to_numpy()))


def main() -> None:
    rows = []
    with use_one_core():
        for name in TABLES:
            table = pd.read_parquet(DATA_DIRECTORY / "bench" / f"{name}.parquet")
            truth = pd.read_csv(DATA_DIRECTORY / "bench" / f"{name}.truth.tsv", sep="\t")
            masks = [np.random.default_rng(seed).random(table.shape) < MISSING_FRACTION for seed in range(MASK_COUNT)]
            masked = [table.astype(float).mask(mask) for mask in masks]
            run_search(masked[0])  # warms up the kernels
            trials = [
                ("complete", run_search, [table]),
                ("bnscale", run_search, masked),
                ("marginal imputation", search_with_marginal_imputation, masked),
            ]
            if name == BNLEARN_TABLE and shutil.which("Rscript"):
                trials.append(("bnlearn structural EM", run_structural_em, masked[:1]))
            for method, learner, tables in trials:
                rows.append(
                    {
                        "data": name,
                        "true edges": len(truth),
                        "method": method,
                        **evaluate_learner(learner, tables, truth),
                    }
                )
    print_table(rows)


if __name__ == "__main__":
    main()
