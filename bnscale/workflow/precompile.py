"""Compiles the kernels in advance, by running each method on small tables of each kind."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from bnscale._utils.progress import log
from bnscale.config.loader import make_config
from bnscale.parallel.connect import start_embedded_client
from bnscale.stats.provider.shard_groups import MAX_JOINED_CELLS, MAX_JOINED_ROWS
from bnscale.workflow.pipeline import run_job

_METHODS = ("mcmc", "bagged", "exact", "search", "tabu", "k2", "chow-liu", "optimal", "polytree", "pc")
_ROWS, _VARIABLES, _GENES = 200, 8, 60


def compile_kernels(kinds: list[str]) -> None:
    """Compile for the table `kinds`, which are among continuous, discrete, mixed and sharded."""
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame(rng.standard_normal((_ROWS, _VARIABLES)).cumsum(axis=1)).add_prefix("x")
    labels = (numbers > 0).astype(str)
    tables = {
        "continuous": numbers,
        "discrete": labels,
        "mixed": numbers.assign(x0=pd.qcut(numbers["x0"], 3).astype(str)),
    }
    with start_embedded_client(1) as client, client.as_current():
        for kind in kinds:
            if kind == "sharded":
                shape = MAX_JOINED_CELLS // MAX_JOINED_ROWS, MAX_JOINED_ROWS + 1
                bits = pd.DataFrame(rng.integers(2, size=shape, dtype=np.int8).T).add_prefix("x")
                _learn_quietly("sharded discrete rows", bits, method={"max_steps": 2})
                continue
            for name in _METHODS:
                order = {"order": list(numbers)} if name == "k2" else {}
                _learn_quietly(f"{kind} data, {name}", tables[kind], method={"name": name, **order})
            is_missing = rng.random(numbers.shape) < 0.05
            _learn_quietly(f"{kind} data with missing values", tables[kind].mask(is_missing), method={"name": "search"})
            if kind == "mixed":
                for name in _METHODS[:4]:
                    _learn_quietly(
                        f"mostly discrete data, {name}", labels.assign(x0=numbers["x0"]), method={"name": name}
                    )
            if kind == "continuous":
                _learn_quietly(
                    "expression data", numbers, preset="expression", knowledge={"regulators": ["x0", "x1", "x2"]}
                )
                rates = np.exp(rng.standard_normal((_ROWS, 1)) + rng.standard_normal(_GENES))
                counts = pd.DataFrame(rng.poisson(5 * rates)).add_prefix("x")
                _learn_quietly("read counts", counts, preset="expression", method={"max_steps": 2})


def _learn_quietly(description: str, table: pd.DataFrame, **settings: Any) -> None:
    log.info("compiling for %s", description)
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        run_job(make_config(settings), table)
    finally:
        log.setLevel(level)
