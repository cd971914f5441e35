"""`importance` without a prior network, beside |Pearson r|: real data and time series."""

import click
import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import bnscale
from benchmarks.common import DATA_DIRECTORY, print_table, use_one_core

STRING, CHIP = "truth_string.tsv", "truth_nonspecific_chip.tsv"
REAL_TRUTHS = {
    "beeline_mhsc_l": (STRING, CHIP),
    "beeline_mhsc_e": (STRING, CHIP),
    "beeline_hesc": (STRING, CHIP),
    "beeline_mesc": (STRING, CHIP, "truth_lofgof.tsv"),
    "mccalla_hesc_han": ("truth_chip_and_knockdown.tsv.gz",),
    "ecoli_precise": ("truth.tsv",),
}
HELD_OUT_TRUTHS = {"beeline_mdc": (STRING, CHIP), "dream5_net4": ("truth.tsv.gz",)}
TIME_SERIES = {
    "dream4/size100_1": ("timeseries.parquet", "timeseries_samples.tsv", {"time": "time", "series": "series"}),
    "dream4/size100_2": ("timeseries.parquet", "timeseries_samples.tsv", {"time": "time", "series": "series"}),
    "beeline_gsd": ("data.parquet", "samples.tsv", {"time": ["PseudoTime1", "PseudoTime2"]}),
}


def to_score_matrix(edges, genes, column="importance"):
    """Return `column` of `edges` as a source × target frame over `genes`, in which unlisted pairs tie at 0."""
    scores = edges.groupby(["source", "target"])[column].max().unstack()
    return scores.reindex(index=genes, columns=genes).fillna(0.0)


def compute_pearson_scores(values):
    return pd.DataFrame(np.nan_to_num(np.abs(np.corrcoef(values.T))), values.columns, values.columns)


def compute_aupr(scores, truth_path, has_truth_genes_only=False):
    """Return the average precision of `scores`, and that of chance.

    The pairs are those that the truth labels, or else its sources against all other genes, or against its own genes.
    """
    truth = pd.read_csv(truth_path, sep="\t")
    truth = truth[truth["source"].isin(scores.index) & truth["target"].isin(scores.columns)]
    pairs = scores.index.get_indexer(truth["source"]), scores.columns.get_indexer(truth["target"])
    is_edge, is_scored = np.zeros((2, *scores.shape), bool)
    is_edge[pairs] = truth.get("label", 1) == 1
    is_scored[pairs if "label" in truth else pairs[0]] = True
    if has_truth_genes_only:
        is_scored &= scores.columns.isin([*truth["source"], *truth["target"]])
    np.fill_diagonal(is_scored, False)
    return average_precision_score(is_edge[is_scored], scores.to_numpy()[is_scored]), is_edge[is_scored].mean()


def compare_real_data(truths, settings):
    rows = []
    for name, truth_names in truths.items():
        directory = DATA_DIRECTORY / name
        values = pd.read_parquet(directory / "data.parquet")
        result = bnscale.learn(values, regulators=directory / "tfs.txt", **settings)
        scores = {
            "Pearson": compute_pearson_scores(values),
            "importance": to_score_matrix(result.edges, values.columns),
            "top 100,000": to_score_matrix(result.edges.nlargest(100_000, "importance"), values.columns),
        }
        scorings = [(truth, False) for truth in truth_names] + [(STRING, True)] * (name == "beeline_mesc")
        for truth, has_truth_genes_only in scorings:
            row = {"data": name, "truth": truth.split(".")[0], "truth genes only": has_truth_genes_only}
            for label, matrix in scores.items():
                row[label] = np.divide(*compute_aupr(matrix, directory / truth, has_truth_genes_only))
            row |= {"ratio": row["importance"] / row["Pearson"]}
            rows.append(row | {"regression weight": result.run["diagnostics"]["regression_weight"]})
    print_table(rows)
    ratios = [row["ratio"] for row in rows if not row["truth genes only"]]
    print(f"AUPR over chance. Ratio to Pearson: geometric mean {np.exp(np.log(ratios).mean()):.3f}", flush=True)


def compare_time_series(name, settings):
    (data, samples, annotations), directory = TIME_SERIES[name], DATA_DIRECTORY / name
    values = pd.read_parquet(directory / data)
    annotated = {"data.samples": directory / samples, "annotations": annotations}
    edges = bnscale.learn(directory / data, **annotated, **settings).edges
    scores = {column: to_score_matrix(edges, values.columns, column) for column in ("importance", "probability")}
    scores["without time"] = to_score_matrix(bnscale.learn(values, **settings).edges, values.columns)
    scores["Pearson"] = compute_pearson_scores(values)
    return {"data": name} | {label: compute_aupr(each, directory / "truth.tsv")[0] for label, each in scores.items()}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(["real", "held-out", "time"]))
def main(parts):
    settings = {"preset": "expression"}
    with use_one_core():
        for part, truths in (("real", REAL_TRUTHS), ("held-out", HELD_OUT_TRUTHS)):
            if not parts or part in parts:
                compare_real_data(truths, settings | {"method.max_steps": 2})  # `importance` has its own bags
        if not parts or "time" in parts:
            print_table([compare_time_series(name, settings) for name in TIME_SERIES])


if __name__ == "__main__":
    main()
