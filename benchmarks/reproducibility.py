"""The yeast cell cycle under `preset: expression`: agreement between two seeds, and edges on shuffled data."""

import resource

import click
import numpy as np

from benchmarks.common import DATA_DIRECTORY, print_table, time_call, use_one_core
from jobs.yeast_cell_cycle import learn_network


@click.command(help=__doc__)
@click.option("--all-genes", is_flag=True, help="All 6,178 genes, instead of the 800 cell-cycle-regulated genes.")
def main(all_genes: bool) -> None:
    with use_one_core():
        runs = {
            name: time_call(learn_network, DATA_DIRECTORY / "spellman", "continuous", all_genes, **settings)
            for name, settings in (
                ("seed 1", {"seed": 1}),
                ("seed 2", {"seed": 2}),
                ("shuffled", {"prepare.shuffle": True, "method.max_steps": 32}),
            )
        }
    print_table(
        [
            {
                "run": name,
                "seconds": seconds,
                "bags": result.run["diagnostics"]["steps"],
                "converged": result.converged,
                "pairs above 0.5": (result.edges["adjacency"] > 0.5).sum() // 2,
            }
            for name, (result, seconds) in runs.items()
        ]
    )
    merged = runs["seed 1"][0].edges.merge(runs["seed 2"][0].edges, how="outer", on=["source", "target"]).fillna(0.0)
    likely = merged[np.maximum(merged["adjacency_x"], merged["adjacency_y"]) > 0.1]
    print(f"adjacencies above 0.1 correlate {likely['adjacency_x'].corr(likely['adjacency_y']):.3f}")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB")


if __name__ == "__main__":
    main()
