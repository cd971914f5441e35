"""Ablation of the `preset: expression` defaults, the effect of modeling knockouts, and precision by probability."""

from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import click
import pandas as pd

import bnscale
from benchmarks.alternatives import (
    compute_learned_rate_strengths,
    compute_quadratic_strengths,
    compute_tempered_strengths,
)
from benchmarks.common import DATA_DIRECTORY, print_table, use_one_core
from benchmarks.genes import CASES, compute_curve_areas
from bnscale.results.evaluation import read_truth

FAST_SETTINGS = {"method.max_steps": 8}  # `importance` adds the bags that it lacks, so max_steps does not affect it
TUNING_CASES = ("net1", "net3", "multifactorial1", "multifactorial2", "sergio")
STRENGTHS_FUNCTION = "bnscale.grn.ranking.compute_bag_strengths"
# Each variant's settings, and the (target, replacement) that it patches in bnscale.
VARIANTS = {
    "no pooling": ({}, ("bnscale.grn.coexpression.NEIGHBOR_COUNT", 0)),
    "regressions only": ({}, ("bnscale.grn.coexpression.estimate_regression_weight", lambda *_: 1.0)),
    "modules only": ({}, ("bnscale.grn.coexpression.estimate_regression_weight", lambda *_: 0.0)),
    "no damping": ({"prepare.damping": "off"}, None),
    "z-scores": ({"prepare.transform": "none"}, None),
    "normal scores": ({"prepare.transform": "normal_scores"}, None),
    "power 1/2": ({}, (STRENGTHS_FUNCTION, partial(compute_tempered_strengths, 0.5))),
    "power 1/4": ({}, (STRENGTHS_FUNCTION, partial(compute_tempered_strengths, 0.25))),
    "learned rates": ({}, (STRENGTHS_FUNCTION, compute_learned_rate_strengths)),
    "curves": ({}, (STRENGTHS_FUNCTION, compute_quadratic_strengths)),
    "three levels": ({"prepare.discretize": "quantiles"}, None),
}
DREAM4 = ("knockouts.parquet", "knockouts_samples.tsv", "truth.tsv", ["intervened"])
DREAM5 = ("data.parquet", "samples.tsv", "truth.tsv.gz", ["DeletedGenes", "OverexpressedGenes"])
KNOCKOUTS = {"dream4/size100_1": DREAM4, "dream4/size100_2": DREAM4, "dream5/net1": DREAM5, "dream5/net3": DREAM5}


def learn_edges(data, truth, has_regulators, **settings):
    """Return the learned edges, the truth, and a function that computes the AUPR of an edge ranking."""
    genes = list(pd.read_parquet(data))
    regulators = data.with_name("tfs.txt").read_text().split() if has_regulators else genes
    edges = bnscale.learn(data, regulators=regulators, preset="expression", **settings).edges
    true_edges = read_truth(str(data.with_name(truth)), genes)
    return edges, true_edges, lambda ranking: compute_curve_areas(ranking, true_edges, regulators, len(genes))[0]


def compute_precision_by_probability(edges, truth):
    pairs = list(zip(edges["source"], edges["target"], strict=True))
    labeled = edges.assign(true=[pair in truth.edges for pair in pairs])[[pair in truth.judged for pair in pairs]]
    bins = labeled.groupby(pd.cut(labeled["probability"], [0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 1]), observed=False)
    return bins["true"].agg(edges="size", precision="mean")


def run_ablation(name):
    case = CASES[name]
    inputs = (DATA_DIRECTORY / case.directory / "data.parquet", case.truths[0], case.has_regulators)
    edges, truth, compute_aupr = learn_edges(*inputs)
    if case.is_large:
        print(name, compute_precision_by_probability(edges, truth).round(3), sep="\n", flush=True)
    row = {
        "data": name,
        "default": compute_aupr(edges),
        "by probability": compute_aupr(edges.assign(importance=edges["probability"])),
    }
    for variant, (settings, replacement) in VARIANTS.items():
        # Without shared bags, all strengths come from STRENGTHS_FUNCTION.
        unshared = patch("bnscale.workflow.context.count_strength_bags", return_value=0)
        with unshared, patch(*replacement) if replacement else nullcontext():
            row[variant] = compute_aupr(learn_edges(*inputs, **(FAST_SETTINGS if case.is_large else {}), **settings)[0])
    return row


def compare_intervention_modeling(directory):
    data, samples, truth, columns = KNOCKOUTS[directory]
    modeled = {"data.samples": DATA_DIRECTORY / directory / samples, "annotations.interventions": columns}
    row = {"data": directory}
    for label, settings in (("ignored", {}), ("modeled", modeled)):
        edges, _, compute_aupr = learn_edges(
            DATA_DIRECTORY / directory / data, truth, "dream5" in directory, **FAST_SETTINGS, **settings
        )
        row[label] = compute_aupr(edges)
    return row


@click.command(help=__doc__)
def main():
    with use_one_core():
        print_table([run_ablation(name) for name in TUNING_CASES])
        print_table([compare_intervention_modeling(directory) for directory in KNOCKOUTS])


if __name__ == "__main__":
    main()
