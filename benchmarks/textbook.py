"""Decomposable models and bounded-memory inference: `python -m benchmarks.textbook`."""

import numpy as np
import pandas as pd

import bnscale
from benchmarks.common import DATA_DIRECTORY, print_table, time_call, use_one_core
from bnscale.models import Inference, read_network
from bnscale.models.inference.exact import ExactInference
from bnscale.models.rows import make_unobserved_rows


def simulate_decomposable(size: int, row_count: int, seed: int) -> tuple[pd.DataFrame, set[frozenset[str]]]:
    """Return Gaussian rows and their chordal graph, in which each variable joins part of an earlier clique."""
    rng, cliques, edges = np.random.default_rng(seed), [[0]], set()
    values = rng.normal(size=(size, row_count))
    for child in range(1, size):
        parents = rng.permutation(cliques[rng.integers(child)])[: rng.integers(1, 4)].tolist()
        values[child] += (rng.uniform(0.3, 0.6, len(parents)) * rng.choice([-1, 1], len(parents))) @ values[parents]
        values[child] /= values[child].std()
        cliques.append([*parents, child])
        edges |= {frozenset((f"x{parent}", f"x{child}")) for parent in parents}
    return pd.DataFrame(values.T).add_prefix("x"), edges


def measure_conditioning(name: str) -> dict[str, object]:
    network = read_network(next((DATA_DIRECTORY / "networks").glob(f"{name}.bif*")))
    tree = ExactInference(network, network.nodes, 2.0)
    tree.run(make_unobserved_rows(network, 1))
    memory = 8e-9 * tree._plan.table_offsets[len(network.nodes)]
    Inference(network, memory=memory / 10).most_probable()  # loads the kernels
    unbounded, bounded = Inference(network, method="exact"), Inference(network, method="exact", memory=memory / 10)
    (expected, seconds), (actual, bounded_seconds) = time_call(unbounded.marginals), time_call(bounded.marginals)
    (mode, map_seconds), (other, bounded_map_seconds) = map(time_call, (unbounded.most_probable, bounded.most_probable))
    error = max((pd.DataFrame(actual) - pd.DataFrame(expected)).abs().max(axis=None), abs(mode[1] - other[1]))
    times = {
        "marginals": seconds,
        "at a tenth": bounded_seconds,
        "MAP": map_seconds,
        "MAP at a tenth": bounded_map_seconds,
    }
    return {"network": name, "GB": memory, **times, "error": error}


def main() -> None:
    table, expected = simulate_decomposable(1000, 5000, 1)
    with use_one_core():
        result, seconds = time_call(bnscale.learn, table, method={"name": "chordal"})
    found = set(map(frozenset, result.best_dag[["source", "target"]].to_numpy()))
    print_table(
        [{"edges": len(expected), "false": len(found - expected), "missed": len(expected - found), "s": seconds}]
    )
    print_table([measure_conditioning(name) for name in ("munin", "link")])


if __name__ == "__main__":
    main()
