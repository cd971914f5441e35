"""Prior networks and regulator activity under `preset: expression`: accuracy beside the baselines, and CPU seconds."""

import subprocess
import tempfile
import tracemalloc
from pathlib import Path

import anndata
import click
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import average_precision_score, roc_auc_score

import bnscale
from benchmarks.common import DATA_DIRECTORY, print_table, time_call, use_one_core
from bnscale.config.loader import parse_assignments
from bnscale.results.activity import iter_activity, make_activity_config

TRUTHS = {
    "net3": "dream5/net3/truth.tsv.gz",
    "ecoli": "ecoli_precise/truth.tsv",
    "spellman": "spellman/reference_yeast_gold_standard.tsv",
    "net1": "dream5/net1/truth.tsv.gz",
    "mhsc_e": "beeline_mhsc_e/truth_nonspecific_chip.tsv",
    "hesc_han": "mccalla_hesc_han/truth_chip_and_knockdown.tsv.gz",
    # Held out: these two were not used to design the features or to set a constant.
    "mesc": "beeline_mesc/truth_nonspecific_chip.tsv",
    "hesc": "beeline_hesc/truth_nonspecific_chip.tsv",
}
PAIR = ["source", "target"]
decoupler_option = click.option(
    "--decoupler", required=True, metavar="PYTHON", help="The interpreter of an environment that has decoupler."
)


def read_tsv(path: str) -> pd.DataFrame:
    return pd.read_csv(DATA_DIRECTORY / path, sep="\t")


def learn(directory: Path, prior: pd.DataFrame | None) -> tuple[bnscale.Result, float]:
    settings = {"regulators": directory / "tfs.txt", "preset": "expression", "knowledge": {"prior_network": prior}}
    return time_call(bnscale.learn, directory / "data.parquet", **settings, **click.get_current_context().obj)


def compute_aupr(pairs: pd.DataFrame, scores: pd.DataFrame, column: str = "importance") -> float:
    """Score the labeled `pairs` by `column` of `scores`. Unlisted pairs tie for last place."""
    return average_precision_score(pairs["label"], pairs.merge(scores, how="left", on=PAIR)[column].fillna(-1.0))


def compute_baselines(pairs: pd.DataFrame, directory: Path, prior: pd.DataFrame) -> dict[str, float]:
    frame = pd.read_parquet(directory / "data.parquet")
    z_scores, sources = ((frame - frame.mean()) / frame.std()).fillna(0.0), pd.Index(pairs["source"].unique())
    products = np.abs(z_scores[sources].to_numpy().T @ z_scores.to_numpy())
    scores = {
        "Pearson": products[sources.get_indexer(pairs["source"]), frame.columns.get_indexer(pairs["target"])],
        "out-degree": pairs["source"].map(prior["source"].value_counts()).fillna(0),
    }
    return {name: average_precision_score(pairs["label"], values) for name, values in scores.items()}


def corrupt_prior(prior: pd.DataFrame, kind: str, rng: np.random.Generator) -> pd.DataFrame:
    """Return `prior` as it is ("true"), with four random pairs for each edge ("false"), or "shuffled"."""
    if kind == "shuffled":
        return prior.assign(target=rng.permutation(prior["target"].to_numpy()))
    false_count = 4 * len(prior) * (kind == "false")
    return pd.concat([prior, pd.DataFrame({end: rng.choice(prior[end].unique(), false_count) for end in PAIR})])


@click.group(help=__doc__)
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Change a setting of the runs.")
@click.pass_context
def main(context: click.Context, assignments: tuple[str, ...]) -> None:
    context.obj = parse_assignments(assignments)
    context.with_resource(use_one_core())
    learn(DATA_DIRECTORY / "sergio_ds4", read_tsv("sergio_ds4/truth.tsv"))  # loads the kernels


@main.command()
@click.argument("names", nargs=-1, type=click.Choice(list(TRUTHS)))
@click.option("--prior", "kinds", multiple=True, type=click.Choice(["true", "false", "shuffled"]), default=["true"])
@click.option("--seed", "seeds", multiple=True, default=[11], help="Selects the half of the genes.")
def held_out(names: tuple[str, ...], kinds: tuple[str, ...], seeds: tuple[int, ...]) -> None:
    """The prior has the true edges of half of the truth's targets. AUPR is that of the other half."""
    for name in names or TRUTHS:
        directory, truth, rows = (DATA_DIRECTORY / TRUTHS[name]).parent, read_tsv(TRUTHS[name]), []
        plain, plain_seconds = learn(directory, None)
        truth = truth[truth.get("label", truth["source"].notna()) == 1][PAIR].drop_duplicates()
        truth = truth[truth.isin(list(plain.nodes["name"])).all(axis=1) & (truth["source"] != truth["target"])]
        for seed in seeds:
            rng = np.random.default_rng(seed)
            known, unknown = np.array_split(rng.permutation(np.sort(truth["target"].unique())), 2)
            true_prior = truth[truth["target"].isin(known)]
            pairs = pd.MultiIndex.from_product([true_prior["source"].unique(), unknown], names=PAIR).to_frame(False)
            pairs = pairs.query("source != target").merge(truth.assign(label=1), how="left").fillna({"label": 0})
            for kind in kinds:
                result, seconds = learn(directory, prior := corrupt_prior(true_prior, kind, rng))
                row = {"data": name, "seed": seed, "prior": kind, "AUPR": compute_aupr(pairs, result.edges)}
                row |= {"by probability": compute_aupr(pairs, result.edges, "probability")}
                row |= {"no prior": compute_aupr(pairs, plain.edges), **compute_baselines(pairs, directory, prior)}
                row |= {key: result.run["prior_network"][key] for key in ("trust", "false_fraction")}
                rows.append(row | {"seconds": seconds, "seconds without": plain_seconds})
        print_table(rows)


@main.command()
def motifs() -> None:
    """DREAM5 network 4 with a prior from yeast promoter motifs, scored on all of the truth's pairs."""
    directory, pairs = DATA_DIRECTORY / "dream5_net4", read_tsv("dream5_net4/truth.tsv.gz")
    gene_of = read_tsv("dream5_net4/genes.tsv").set_index("name")["gene"].to_dict()
    prior = read_tsv("references/yeast_motif_prior.tsv.gz")
    prior = prior.assign(**{end: prior[end].map(gene_of) for end in PAIR}).dropna()
    (plain, plain_seconds), (result, seconds) = learn(directory, None), learn(directory, prior)
    row = {"AUPR": compute_aupr(pairs, result.edges), "no prior": compute_aupr(pairs, plain.edges)}
    row["prior alone"] = compute_aupr(pairs, prior.assign(importance=prior["weight"].abs()))
    row["prior alone, signed"] = compute_aupr(pairs, prior.assign(importance=prior["weight"].clip(0)))
    print_table([row | compute_baselines(pairs, directory, prior) | {"seconds": seconds, "without": plain_seconds}])


def run_ulm(python: str, data: anndata.AnnData, network: pd.DataFrame) -> tuple[pd.DataFrame, float]:
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, name) for name in ("data.h5ad", "network.parquet", "scores.parquet")]
        data.write_h5ad(paths[0])
        network.to_parquet(paths[1])
        seconds = float(subprocess.check_output([python, Path(__file__).with_name("decoupler_ulm.py"), *paths]))
        return pd.read_parquet(paths[2]), seconds


@main.command()
@decoupler_option
def induction(decoupler: str) -> None:
    """Learn on yeast deletions, and find the regulator that each sample of the induction data overexpresses."""
    prior = read_tsv("references/yeast_macisaac.tsv.gz").assign(weight=1.0)
    frame = pd.read_parquet(DATA_DIRECTORY / "yeast_tf_induction/data.parquet").rename(index=str)
    induced = read_tsv("yeast_tf_induction/samples.tsv")["target"].to_numpy(str)
    result, data = learn(DATA_DIRECTORY / "yeast_tf_deletion", prior)[0], anndata.AnnData(frame)
    scores = {"ULM with the prior": run_ulm(decoupler, data, prior)[0], "bnscale": result.score_activity(frame)}
    scores["ULM with bnscale's regulons"] = run_ulm(decoupler, data, result.regulons)[0]
    regulators = scores["ULM with the prior"].columns
    labels, rows = induced[:, None] == regulators.to_numpy(str), []
    for name, table in scores.items():
        is_scored, values = labels.any(axis=1), table.reindex(columns=regulators, fill_value=0.0).to_numpy()
        row = {"method": name, "regulators": regulators.isin(table.columns).sum(), "samples": is_scored.sum()}
        for heading, ranked in (("AUROC of |activity|", np.abs(values)), ("AUROC of activity", values)):
            row[heading] = roc_auc_score(labels[is_scored].ravel(), ranked[is_scored].ravel())
        rows.append(row)
    print_table(rows)


@main.command()
@decoupler_option
@click.argument("name", default="pbmc68k_reduced", type=click.Choice(["pbmc68k_reduced", "mccalla_hesc_han"]))
@click.option("--copies", default=[60, 180], multiple=True, help="How often to repeat the cells.")
def cost(name: str, decoupler: str, copies: tuple[int, ...]) -> None:
    """CPU seconds of activity and of ULM, with the same regulons and cells, and the peak memory of streaming."""
    frame = pd.read_parquet(DATA_DIRECTORY / name / "data.parquet")
    prior = DATA_DIRECTORY / "references/collectri_human.tsv.gz"
    regulators = DATA_DIRECTORY / "references/human_tfs_lambert2018.txt"
    result = bnscale.learn(frame, regulators=regulators, preset="expression", knowledge={"prior_network": prior})
    rows = []
    result.score_activity(frame)
    for copy_count in copies:
        data = anndata.AnnData(sparse.vstack([sparse.csr_matrix(frame)] * copy_count), var=frame.iloc[:0].T[[]])
        activity, seconds = time_call(result.score_activity, data)
        scores, peer_seconds = run_ulm(decoupler, data, result.regulons)
        with tempfile.TemporaryDirectory() as directory:
            data.write_h5ad(path := Path(directory, "cells.h5ad"))
            tracemalloc.start()
            for _ in iter_activity(result, make_activity_config(result, path, {}), path):
                pass
            peak_bytes = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        row = {"cells": len(activity), "regulators": activity.shape[1], "seconds": seconds, "MB": peak_bytes / 1e6}
        rows.append(row | {"ULM regulators": scores.shape[1], "ULM seconds": peer_seconds})
    print_table(rows)


if __name__ == "__main__":
    main()
