"""The search benchmark's peers. Each runs once per input, on one thread in a separate process, and is cached.

They all use BIC without a structure prior, the Gaussian ones with its penalty doubled, as FLOP recommends.
"""

import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.common import time_call
from benchmarks.search_inputs import CACHE_DIRECTORY, SearchInput

MAX_SECONDS = 200
GAUSSIAN_PENALTY = 2.0

_BNLEARN_SCRIPT = """
arguments <- commandArgs(TRUE)
data <- read.csv(arguments[1], colClasses = "{kind}", check.names = FALSE)
seconds <- system.time(graph <- bnlearn::{call})
writeLines(c(sum(seconds[1:2]), paste(graph$arcs[, 1], graph$arcs[, 2], sep = "\\t")))
"""


class PeerResult(NamedTuple):
    seconds: float  # CPU, of the learning call alone
    arcs: list[tuple[str, str]]  # an undirected edge is listed in both directions


def get_peer_result(peer: str, source: SearchInput) -> PeerResult | None:
    """Return the cached or new result of `peer` on `source`, or None if it exceeds MAX_SECONDS."""
    cache_path = CACHE_DIRECTORY / f"{source.name}.{peer}.json"
    if not cache_path.exists():
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        cache_path.write_text(json.dumps(_run_peer(peer, source.path)))
    result = json.loads(cache_path.read_text())
    return result and PeerResult(result[0], [tuple(arc) for arc in result[1]])


def _run_peer(peer: str, path: Path) -> PeerResult | None:
    with tempfile.TemporaryDirectory() as directory:
        if peer.startswith("bnlearn"):
            table = _read_nonconstant_columns(path)
            table.to_csv(f"{directory}/data.csv", index=False)
            kind, test = ("numeric", "zf") if table.dtypes.iloc[0].kind == "f" else ("factor", "mi")
            call = f'pc.stable(data, test = "{test}")' if peer == "bnlearn-pc" else 'tabu(data, score = "bic")'
            Path(directory, "peer.R").write_text(_BNLEARN_SCRIPT.format(kind=kind, call=call))
            command = ["Rscript", f"{directory}/peer.R", f"{directory}/data.csv"]
        else:
            command = [sys.executable, "-m", __spec__.name, peer, str(path)]
        thread_limits = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"], "1")
        process = subprocess.run(
            command,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | thread_limits,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (MAX_SECONDS, MAX_SECONDS)),
        )
    if process.returncode == -signal.SIGKILL:
        return None
    process.check_returncode()
    seconds, *arcs = process.stdout.splitlines()
    return PeerResult(float(seconds), [tuple(arc.split("\t")) for arc in arcs])


def _read_nonconstant_columns(path: Path) -> pd.DataFrame:
    """Drop constant columns, which peers reject, and unobserved levels, which they would count."""
    table = pd.read_parquet(path)
    table = table.loc[:, table.nunique() > 1]
    return table.apply(lambda column: column if column.dtype.kind == "f" else pd.factorize(column)[0])


def _run_pyagrum(table: pd.DataFrame) -> tuple[np.ndarray, float]:
    import pyagrum

    learner = pyagrum.BNLearner("s" + table.astype(str))
    learner.setNumberOfThreads(1)
    learner.useScoreBIC().useNoPrior().useLocalSearchWithTabuList()
    dag, seconds = time_call(learner.learnDAG)
    return np.array(list(dag.arcs())), seconds


def _run_boss(table: pd.DataFrame) -> tuple[np.ndarray, float]:
    import andrey

    result, seconds = time_call(andrey.boss, table.to_numpy(), score_func="local_score_BIC_categorical")
    return np.argwhere(result.structure.to_numpy() == 1), seconds


def _run_flop(table: pd.DataFrame, restarts: int) -> tuple[np.ndarray, float]:
    import flopsearch

    values = ((table - table.mean()) / table.std()).to_numpy(np.float64)
    marks, seconds = time_call(flopsearch.flop, values, GAUSSIAN_PENALTY, restarts=restarts)
    return np.argwhere(marks), seconds


_PYTHON_PEERS = {
    "pyagrum": _run_pyagrum,
    "boss": _run_boss,
    "flop": lambda table: _run_flop(table, 0),
    "flop-50": lambda table: _run_flop(table, 50),
}

if __name__ == "__main__":
    data = _read_nonconstant_columns(Path(sys.argv[2]))
    arc_indices, cpu_seconds = _PYTHON_PEERS[sys.argv[1]](data)
    print(cpu_seconds, *("\t".join(data.columns[arc]) for arc in arc_indices), sep="\n")
