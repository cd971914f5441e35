"""Ten-fold cross-validation on alarm beside bnlearn's bn.cv: `python -m benchmarks.cross_validation`. Needs Rscript."""

import subprocess
import tempfile
from pathlib import Path

import pandas as pd

import bnscale
from benchmarks.common import DATA_DIRECTORY, print_table, time_call, use_one_core

_BN_CV = """
library(bnlearn)
rows <- read.csv(commandArgs(TRUE)[1], colClasses = "factor")
seconds <- sum(system.time(folds <- bn.cv(rows, "hc", k = 10, fit = "bayes"))[1:2])
cat(seconds, -loss(folds))
"""
METHODS = {"hill climbing": {"name": "tabu", "tabu_length": 0, "restarts": 0}, "tabu": {"name": "tabu"}, "default": {}}


def main() -> None:
    table, results = pd.read_parquet(DATA_DIRECTORY / "bench" / "alarm_10k.parquet"), []
    with use_one_core():
        for name, method in METHODS.items():
            bnscale.cross_validate(table, folds=2, method=method)  # loads the kernels
            scores, seconds = time_call(bnscale.cross_validate, table, method=method)
            results.append((f"bnscale, {name}", seconds, scores["log_likelihood"].sum() / len(table)))
    with tempfile.TemporaryDirectory() as directory:
        script, data = Path(directory, "cv.R"), Path(directory, "data.csv")
        script.write_text(_BN_CV)
        table.to_csv(data, index=False)
        results.append(("bn.cv, hc", *map(float, subprocess.check_output(["Rscript", script, data]).split())))
    print_table(
        [{"method": name, "seconds": seconds, "log-likelihood": f"{score:.3f}"} for name, seconds, score in results]
    )


if __name__ == "__main__":
    main()
