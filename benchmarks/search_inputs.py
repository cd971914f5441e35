"""The search benchmark's inputs: evaluation data files, and tables that are simulated on first use."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from benchmarks.common import DATA_DIRECTORY
from bnscale.models.formats.files import read_network
from bnscale.models.simulation import random_network, simulate_to

CACHE_DIRECTORY = Path(tempfile.gettempdir()) / "bnscale-search-benchmark"


@dataclass(frozen=True)
class SearchInput:
    """`name` is a file stem in bench/, NETWORK-ROWS-SEED, or VARIABLESxDEGREE-ROWS-SEED for a random Gaussian DAG."""

    name: str

    @property
    def path(self) -> Path:
        if "-" not in self.name:
            return DATA_DIRECTORY / "bench" / f"{self.name}.parquet"
        path = CACHE_DIRECTORY / f"{self.name}.parquet"
        if not path.exists():
            CACHE_DIRECTORY.mkdir(exist_ok=True)
            source, row_count, seed = self.name.rsplit("-", 2)
            if source[0].isdigit():
                variable_count, degree = map(int, source.split("x"))
                network = random_network(variable_count, degree, seed=int(seed))
            else:
                network = read_network(next((DATA_DIRECTORY / "networks").glob(f"{source}.*")))
            simulate_to(network, path, int(row_count), int(seed), overwrite=True)
        return path

    @property
    def truth(self) -> list[tuple[str, str]]:
        table = pd.read_csv(self.path.with_suffix(".truth.tsv"), sep="\t", dtype=str, keep_default_na=False)
        return list(zip(table["source"], table["target"], strict=True))
