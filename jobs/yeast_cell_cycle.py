"""Friedman, Linial, Nachman and Pe'er's (2000) study of Spellman et al.'s (1998) yeast cell-cycle arrays.

Learns a bagged network, then lists the dominant genes and the most probable Markov relations by gene name.
"""

import logging
from pathlib import Path

import click
import pandas as pd

import bnscale

FORMS = {
    # As published: under, normal or over at a log ratio of ±0.5, with the phase of the cycle as a root.
    "published": {
        "prepare": {"discretize": "thresholds", "cuts": [-0.5, 0.5], "baseline": "zero"},
        "annotations": {"nodes": ["phase"]},
        "knowledge": {"roots": ["phase"]},
    },
    "continuous": {},
}


def learn_network(
    directory: Path, form: str, all_genes: bool, output_directory: Path | None = None, **settings
) -> bnscale.Result:
    """Learn from the Spellman data in `directory`, with the preprocessing `form`, on all or the 800 cycle genes."""
    data = {"samples": directory / "samples.tsv", "variables": None if all_genes else directory / "cell_cycle_800.txt"}
    return bnscale.learn(
        directory / "data.parquet", out=output_directory, data=data, preset="expression", **FORMS[form], **settings
    )


def find_markov_relations(result: bnscale.Result, pair_count: int) -> pd.DataFrame:
    """Return the `pair_count` most probable Markov blanket pairs, among the genes with the most probable edges."""
    sources = result.edges.nlargest(10 * pair_count, "adjacency")["source"].unique()
    relations = result.relations(list(sources))
    relations = relations[relations["source"] < relations["target"]]
    return relations.nlargest(pair_count, "markov_blanket")[["source", "target", "markov_blanket"]]


@click.command(help=__doc__)
@click.argument("directory", metavar="FOLDER", type=click.Path(exists=True, path_type=Path))
@click.option("--form", type=click.Choice(list(FORMS)), default="continuous", show_default=True)
@click.option("--all-genes", is_flag=True, help="All 6,178 genes, instead of the 800 cell-cycle-regulated genes.")
@click.option("--out", "output_directory", type=click.Path(path_type=Path), default="results", show_default=True)
def main(directory: Path, form: str, all_genes: bool, output_directory: Path) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("bnscale").setLevel(logging.INFO)
    result = learn_network(directory, form, all_genes, output_directory / f"yeast_{form}_{'all' if all_genes else 800}")
    genes = pd.read_csv(directory / "genes.tsv", sep="\t", keep_default_na=False)
    names = {orf: name for orf, name in genes.iloc[:, :2].to_numpy() if name}
    tables = {
        "Dominant genes": result.nodes.nlargest(15, ["dominance", "expected_children"])[
            ["name", "dominance", "expected_children"]
        ],
        "Markov relations": find_markov_relations(result, 20),
    }
    print(result.summary())
    for title, table in tables.items():
        named = table.map(lambda cell: names.get(cell, cell))
        print(f"\n{title}\n{named.to_string(index=False, float_format='{:.2f}'.format)}")


if __name__ == "__main__":
    main()
