"""Accuracy on perturbation screens, beside the mean difference.

python -m benchmarks.screens simulated held-out guides replogle null published compendia dream5
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import bnscale
from benchmarks.ablation import DREAM5, FAST_SETTINGS, learn_edges
from benchmarks.common import DATA_DIRECTORY, print_table, time_call, use_one_core

sys.path.append(str(DATA_DIRECTORY.parent))
from simulators import simulate_screen

Row = dict[str, Any]
Edges = set[tuple[str, str]]
SIMULATIONS = [
    (11, {}),
    (12, {}),
    (13, {}),
    (14, {"gene_count": 80, "edge_count": 200}),
    (15, {"gene_count": 300, "edge_count": 750, "cells_per_target": 100}),
    (16, {"gene_count": 100, "edge_count": 250, "cells_per_target": 400}),
]
RELEASED_AUPRS = {"dream5/net1": 0.437, "dream5/net3": 0.132}  # as documented for 0.1.0, by the same protocol


def learn_screen(values: pd.DataFrame, targets: Any, covariates: pd.DataFrame | None = None, **settings: Any) -> Any:
    table = values.assign(target=np.asarray(targets, object), **({} if covariates is None else covariates))
    annotations = {"interventions": "target", "covariates": [] if covariates is None else list(covariates)}
    return bnscale.learn(table, preset="expression", annotations=annotations, **settings)


def read_screen(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    return pd.read_parquet(DATA_DIRECTORY / name / "data.parquet"), read_table(f"{name}/samples.tsv")


def read_table(path: str) -> pd.DataFrame:
    return pd.read_csv(DATA_DIRECTORY / path, sep="\t")


def to_edges(table: pd.DataFrame) -> Edges:
    return set(zip(table["source"], table["target"], strict=True))


def normalize_counts(counts: pd.DataFrame) -> pd.DataFrame:
    totals = counts.sum(axis=1)
    return np.log1p(counts.div(totals / totals.median(), axis=0))


def compute_differences(values: pd.DataFrame, targets: Any) -> tuple[pd.Series, pd.Series]:
    """Return each mean difference from the controls (or else all rows) and its z-score, by (source, target)."""
    targets = pd.Series(np.asarray(targets, object), values.index).replace("control", None)
    reference, groups = values[targets.isna()] if targets.isna().any() else values, values.groupby(targets)
    differences = groups.mean() - reference.mean()
    scores = (differences / reference.std()).mul(np.sqrt(groups.size()), axis=0)
    return select_trans_pairs(differences), select_trans_pairs(scores)


def select_trans_pairs(matrix: pd.DataFrame) -> pd.Series:
    pairs = matrix.rename_axis(index="source", columns="target").stack(future_stack=True)
    return pairs[pairs.index.get_level_values(0) != pairs.index.get_level_values(1)]


def get_edge_column(result: Any, column: str, pairs: pd.Index) -> pd.Series:
    return result.edges.set_index(["source", "target"])[column].reindex(pairs, fill_value=0.0)


def compute_aupr(scores: pd.Series, truth: Edges) -> float:
    """Return the average precision of the absolute `scores`, with ties in random order."""
    is_true = scores.abs().sample(frac=1, random_state=0).sort_values(ascending=False, kind="stable").index.isin(truth)
    return (is_true.cumsum() / np.arange(1, len(is_true) + 1))[is_true].mean()


def score_effects(result: Any, genes: list[str], shifts: pd.DataFrame) -> tuple[pd.Series, float, float]:
    """Return the true log2 effects of `genes`, their correlation with the predictions, and the intervals' coverage."""
    truth = select_trans_pairs(shifts.loc[genes]) / np.log(2)
    table = result.predict_perturbation(genes).set_index(["perturbation", "target"]).reindex(truth.index)
    return truth, truth.corr(table["log2_fold_change"]), truth.between(table["low"], table["high"]).mean()


def measure_simulated() -> Iterator[Row]:
    for seed, sizes in SIMULATIONS:
        counts, edges, shifts = simulate_screen(seed, **sizes)
        targets = counts.pop("target")
        result, seconds = time_call(learn_screen, counts, targets)
        differences, scores = compute_differences(normalize_counts(counts), targets)
        probable = to_edges(result.edges[result.edges["probability"] > 0.5])
        truth, correlation, coverage = score_effects(result, list(shifts.index), shifts)
        yield {
            "seed": seed, "genes": counts.shape[1], "cells": len(counts), "seconds": seconds,
            "aupr": compute_aupr(get_edge_column(result, "importance", scores.index), edges),
            "aupr_z": compute_aupr(scores, edges), "precision": len(probable & edges) / len(probable),
            "recall": len(probable & edges) / len(edges), "correlation": correlation,
            "correlation_difference": truth.corr(differences), "coverage": coverage,
        }  # fmt: skip


def measure_held_out() -> Iterator[Row]:
    for seed, sizes in SIMULATIONS:
        counts, _, shifts = simulate_screen(seed, **sizes)
        targets, genes = counts.pop("target"), list(shifts.index[::5])
        is_kept = ~targets.isin(genes)
        truth, correlation, coverage = score_effects(learn_screen(counts[is_kept], targets[is_kept]), genes, shifts)
        baseline = -select_trans_pairs(normalize_counts(counts)[targets == "control"].corr())
        yield {"seed": seed, "correlation": correlation, "control_cells": truth.corr(baseline), "coverage": coverage}


def measure_guides() -> Iterator[Row]:
    """Each target has two guides that work, and most have a third that does not, whose cells are controls."""
    for seed in (11, 12, 13):
        counts, edges, shifts = simulate_screen(seed, cells_per_target=200, control_count=12_000)
        targets, rng = counts.pop("target"), np.random.default_rng(seed)
        guides = (targets + "-" + rng.integers(1, 3, len(targets)).astype(str)).where(targets != "control", "control")
        failed_rows = np.flatnonzero(targets == "control")[:9000]
        guides.iloc[failed_rows] = np.repeat(rng.choice(shifts.index, 90, replace=False) + "-3", 100)
        for name, labels in (("guides", guides), ("targets", guides.str.partition("-")[0])):
            result = learn_screen(counts, labels)
            probable = to_edges(result.edges[result.edges["probability"] > 0.5])
            row = {"seed": seed, "labels": name, "recall": len(probable & edges) / len(edges)}
            row["correlation"] = score_effects(result, list(shifts.index), shifts)[1]
            if name == "guides":
                is_pooled = result.table("guides").set_index("guide")["pooled"]
                rates = 1 - is_pooled.groupby(is_pooled.index.str.endswith("-3")).mean()
                row |= {"failed_excluded": rates[True], "working_excluded": rates[False]}
            yield row


def measure_replogle() -> Iterator[Row]:
    """The peers' saved graphs were fitted to all cells, so the half that tests them is not held out."""
    counts, samples = read_screen("replogle_k562_100")
    targets, corum = samples["target"], to_edges(read_table("replogle_k562_100/truth_corum.tsv"))
    scales = {
        "log": normalize_counts(counts),
        "z": pd.read_parquet(DATA_DIRECTORY / "replogle_k562_100/zscores.parquet"),
    }
    peers = read_table("replogle_k562_100/peer_networks.tsv.gz").set_index(["method", "source", "target"])["weight"]
    rows = []
    for seed in range(10, 15):
        is_training = np.random.default_rng(seed).random(len(counts)) < 0.5
        tests = {name: compute_differences(v[~is_training], targets[~is_training])[1] for name, v in scales.items()}
        differences, scores = compute_differences(scales["log"][is_training], targets[is_training])
        result = learn_screen(counts[is_training], targets[is_training])
        rankings = {column: get_edge_column(result, column, scores.index) for column in ("importance", "probability")}
        scaled_result = learn_screen(scales["z"][is_training], targets[is_training])
        rankings["importance, from z-scores"] = get_edge_column(scaled_result, "importance", scores.index)
        rankings["z-score, from z-scores"] = compute_differences(scales["z"][is_training], targets[is_training])[1]
        rankings |= {"z-score": scores, "difference": differences}
        for method, ranking in (rankings | {name: peers[name] for name in ("gies", "dcdi", "dotears")}).items():
            top = ranking.abs().nlargest(100).index
            rates = {f"replicated_{name}": (test.reindex(top).abs() > 3).mean() for name, test in tests.items()}
            rows.append({"method": method, **rates, "corum": top.isin(corum).mean() / scores.index.isin(corum).mean()})
    yield from pd.DataFrame(rows).groupby("method", sort=False, as_index=False).mean().to_dict("records")


def measure_null() -> Iterator[Row]:
    counts, samples = read_screen("papalexi_thp1")
    counts = counts[samples["target"].isna()]
    for label_count in (10, 25, 60):
        edge_count = discovery_count = 0
        for seed in range(100, 110):
            rng = np.random.default_rng([seed, label_count])
            labels = [*rng.choice(counts.columns, label_count, replace=False), *["control"] * (label_count // 3)]
            result = learn_screen(counts, rng.choice(labels, len(counts)))
            edge_count += (result.edges["probability"] > 0.5).sum()
            discovery_count += (result.table("perturbation_effects")["qvalue"] < 0.05).any()
        yield {"labels": label_count, "runs": 10, "edges": edge_count, "runs_with_a_discovery": discovery_count}


def compare_rankings(name: str, result: Any, values: pd.DataFrame, targets: Any, truth: Edges) -> Row:
    differences, scores = compute_differences(values, targets)
    is_scored = scores.index.get_level_values(0).isin({source for source, _ in truth})
    rankings = {
        "importance": get_edge_column(result, "importance", scores.index),
        "z-score": scores,
        "difference": differences,
    }
    auprs = {method: compute_aupr(ranking[is_scored], truth) for method, ranking in rankings.items()}
    return {"data": name, "method": result.run["method"], **auprs, "chance": scores.index[is_scored].isin(truth).mean()}


def measure_published() -> Iterator[Row]:
    values, samples = read_screen("yeast_tf_induction")
    truth = to_edges(read_table("yeast_tf_induction/truth_macisaac_chip.tsv"))
    yield compare_rankings(
        "yeast_tf_induction", learn_screen(values, samples["target"]), values, samples["target"], truth
    )
    counts, samples = read_screen("freimer_cd4")
    truth = to_edges(read_table("freimer_cd4/truth_collectri.tsv"))
    for covariates in (None, samples[["donor"]]):
        name = "freimer_cd4" + " with donors" * (covariates is not None)
        result = learn_screen(counts, samples["target"], covariates)
        yield compare_rankings(name, result, normalize_counts(counts), samples["target"], truth)
    values, samples = read_screen("dixit_perturbseq")
    truth = to_edges(read_table("dixit_perturbseq/knockout_effects.tsv").query("abs(signed_log_p) > 3"))
    targets = samples["intervened"]
    yield compare_rankings("dixit_perturbseq", learn_screen(values, targets), values, targets, truth)


def measure_compendia() -> Iterator[Row]:
    for name in ("size100_1", "size100_2"):
        values = pd.read_parquet(DATA_DIRECTORY / "dream4" / name / "knockouts.parquet")
        truth = read_table(f"dream4/{name}/truth.tsv")
        edges, scores = (
            to_edges(truth.query("label == 1") if "label" in truth else truth),
            compute_differences(values, values.columns)[1],
        )
        row = {"data": name, "z-score": compute_aupr(scores, edges)}
        for screen in ("auto", "off"):
            result = learn_screen(values, values.columns, model={"screen": screen})
            row[f"screen={screen}"] = compute_aupr(get_edge_column(result, "importance", scores.index), edges)
        yield row


def measure_dream5() -> Iterator[Row]:
    """Most arrays are not perturbed, so the edges come from DAGs of the rows."""
    data, samples, truth, columns = DREAM5
    for name, released_aupr in RELEASED_AUPRS.items():
        settings = {"data.samples": DATA_DIRECTORY / name / samples, "annotations.interventions": columns}
        edges, _, score_ranking = learn_edges(DATA_DIRECTORY / name / data, truth, True, **FAST_SETTINGS, **settings)
        yield {"data": name, "aupr": score_ranking(edges), "aupr_0.1.0": released_aupr}


if __name__ == "__main__":
    with use_one_core():
        for section in sys.argv[1:]:
            print_table(list(globals()[f"measure_{section.replace('-', '_')}"]()))
