"""Simulating tables from a network, and generating random networks."""

import csv
import math
import os
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from bnscale._utils.progress import StageTimer
from bnscale._utils.random import create_rng
from bnscale.exceptions import InputError
from bnscale.io.atomic import PathLike, write_atomically
from bnscale.models.cpd import MAX_STATES
from bnscale.models.encoding import decode_rows, write_tables
from bnscale.models.forward_sampling import ForwardSampler
from bnscale.models.network import MAX_NODE_CELLS, Discrete, Gaussian, Network, Node

CELLS_PER_BATCH = 1 << 23


def simulate(network: Network, rows: int, seed: int = 1) -> pa.Table:
    """Draw `rows` rows from `network` with the random `seed`. Call `.to_pandas()` for a DataFrame."""
    return pa.concat_tables(_draw_tables(network, rows, seed))


def simulate_to(network: Network, out: PathLike, rows: int, seed: int = 1, overwrite: bool = False) -> str:
    """Like `simulate`, streaming to the Parquet file or directory `out`. Return the path of the true edge list."""
    truth_path = os.path.abspath(out).removesuffix(".parquet") + ".truth.tsv"
    edges = network.measured_edges
    with write_atomically(truth_path, overwrite) as temporary_path:
        write_tables(_draw_tables(network, rows, seed), out, overwrite)
        with temporary_path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="\t", lineterminator="\n").writerows([("source", "target"), *edges])
    return truth_path


def random_network(variables: int, degree: float = 4.0, levels: int | None = None, seed: int = 1) -> Network:
    """Return a random DAG with `variables` × `degree` / 2 edges, or as many as fit, in shuffled topological order.

    It is linear-Gaussian, with weights ±U(0.25, 1) and unit noise. Given `levels`, it is discrete with that many
    states, and each row of each table is drawn from Dirichlet(½, …, ½). `seed` is the random seed.
    """
    if variables < 1 or not 0 <= degree < math.inf or not (levels is None or 2 <= levels <= MAX_STATES):
        expected = f"variables >= 1, degree >= 0 and 2 to {MAX_STATES} levels"
        raise InputError(f"A random network requires {expected}, not {variables=}, {degree=}, {levels=}.")
    rng = create_rng(seed, "network")
    names = [f"X{index + 1}" for index in rng.permutation(variables)]
    pair_count = math.comb(variables, 2)
    parents: dict[str, list[str]] = {name: [] for name in names}
    for pair in sorted(rng.choice(pair_count, min(pair_count, round(variables * degree / 2)), replace=False)):
        child = (1 + math.isqrt(1 + 8 * pair)) // 2
        parents[names[child]].append(names[pair - math.comb(child, 2)])
    sorted_names = [f"X{index + 1}" for index in range(variables)]
    return Network(_draw_node(name, parents[name], levels, rng) for name in sorted_names)


def _draw_node(name: str, parents: list[str], levels: int | None, rng: np.random.Generator) -> Node:
    if levels is None:
        weights = rng.uniform(0.25, 1.0, len(parents)) * rng.choice([-1, 1], len(parents))
        return Gaussian(name, weights=dict(zip(parents, weights, strict=True)))
    if levels ** (len(parents) + 1) > MAX_NODE_CELLS:
        raise InputError(
            f"{name} has {len(parents)} parents, too many for a table with {levels=}. Lower degree or levels."
        )
    return Discrete(name, range(levels), rng.dirichlet([0.5] * levels, [levels] * len(parents)), parents)


def _draw_tables(network: Network, rows: int, seed: int) -> Iterator[pa.Table]:
    if rows < 1 or seed < 0:
        raise InputError(f"Simulation requires rows >= 1 and seed >= 0, not {rows=}, {seed=}.")
    sampler, batch_size = ForwardSampler(network, seed), min(max(CELLS_PER_BATCH // len(network.nodes), 1024), 1 << 17)
    with StageTimer().measure_stage("simulate") as progress:
        for start in range(0, rows, batch_size):
            progress.update(start / rows)
            yield decode_rows(network, sampler.draw_rows(min(batch_size, rows - start)))
