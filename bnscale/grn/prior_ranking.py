"""The stage that combines a run's edge table with a prior network, on the cluster."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, logit

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray
from bnscale._utils.progress import StageProgress
from bnscale._utils.random import create_rng
from bnscale.grn.prior_features import FEATURE_SOURCES, IMPORTANCE, PriorFeatures, build_prior_features
from bnscale.grn.prior_model import PriorModel, fit_prior_model
from bnscale.grn.prior_network import PriorNetwork
from bnscale.parallel.executor import Executor, Future

MAX_ADDED_PAIRS = 100_000  # besides the prior's own edges
MIN_LOG_ODDS_SHIFT = -2.0  # a prior is incomplete, so it cannot rule out an edge that the data requires
_PAIR = ["source", "target"]
_IS_EXPRESSION = FEATURE_SOURCES == "expression"

EdgeFilter = Callable[[pd.DataFrame], BoolArray]  # marks the rows whose source may regulate their target


@dataclass(frozen=True)
class PriorRanking:
    edges: pd.DataFrame
    model: PriorModel


def rank_with_prior(
    edges: pd.DataFrame, prior: PriorNetwork, factors: Future[FloatArray], row_count: int, mark_allowed: EdgeFilter,
    seed: int, executor: Executor, progress: StageProgress,
) -> PriorRanking:  # fmt: skip
    """Update the table `edges`, which was learned without `prior`, and add the pairs that `prior` makes likely.

    `factors` are those of `prior.genes` in `row_count` rows, from `compute_gene_factors`. Only pairs that
    `mark_allowed` accepts are ranked. The tasks run on `executor`, use `seed` and report to `progress`.
    """
    genes, regulators = pd.Index(prior.genes), pd.Index(prior.regulators)
    is_allowed = mark_allowed(edges)
    edges = edges.assign(rank_score=_compute_rank_scores(edges["importance"].where(is_allowed)))
    pairs = edges.groupby(_PAIR, as_index=False)["rank_score"].max()  # over the lags
    rows, columns = genes.get_indexer(pairs["target"]), regulators.get_indexer(pairs["source"])
    is_covered = (rows >= 0) & (columns >= 0)
    # The offset keeps every listed pair a stored entry.
    entries = pairs["rank_score"].to_numpy(np.float32)[is_covered] + 1e-6, (rows[is_covered], columns[is_covered])
    inputs = prior.weights, sparse.csr_array(entries, prior.weights.shape), genes.get_indexer(regulators)
    features = executor.submit(build_prior_features, factors, row_count, *map(executor.broadcast_value, inputs))
    model = executor.call(fit_prior_model, features, create_rng(seed, "prior network"))

    listed = prior.weights.tocoo()
    weights = pd.DataFrame({"source": regulators[listed.col], "target": genes[listed.row], "prior_weight": listed.data})
    if model.trust:
        batches = executor.call(PriorFeatures.split_genes, features, np.arange(len(genes)))
        tasks = executor.map_tasks(_score_pairs, ((features, model, batch) for batch in batches))
        scores = pd.concat(task.result() for task in executor.limit_in_flight(tasks, len(batches), progress))
        scores = scores.assign(source=regulators[scores["source"]], target=genes[scores["target"]])
        edges = _merge_scores(edges.assign(is_allowed=is_allowed), scores[mark_allowed(scores)], model)
    edges = edges.drop(columns="rank_score").merge(weights, how="left", on=_PAIR)
    edges["in_prior"] = edges["prior_weight"].notna()
    return PriorRanking(edges.sort_values("importance", ascending=False, kind="stable", ignore_index=True), model)


def _compute_rank_scores(importance: pd.Series) -> pd.Series:
    """Return −log of each edge's relative rank, which does not depend on the scale of `importance`, or 0 if null."""
    return np.log(max(importance.count(), 1) / importance.rank(ascending=False)).fillna(0.0)


def _score_pairs(features: PriorFeatures, model: PriorModel, genes: IntArray) -> pd.DataFrame:
    """Score the pairs of `genes` that are in the prior, in the edge table, or among each gene's best."""
    values, correlations = features.compute_features(genes)
    weights = np.abs(features.prior[genes].toarray())
    listing = (weights > 0) * model.compute_listing_log_odds(weights / np.abs(features.prior.data).mean())
    prior_terms = model.compute_terms(values, ~_IS_EXPRESSION) + listing
    log_odds = model.intercept + prior_terms + model.compute_terms(values, _IS_EXPRESSION)
    is_required = (weights > 0) | (values[IMPORTANCE] > 0)
    count = min(max(10, 4 * MAX_ADDED_PAIRS // features.prior.shape[0]), weights.shape[1])
    rows, columns = np.nonzero(is_required | (log_odds >= np.partition(log_odds, -count, axis=1)[:, [-count]]))
    # The prior's own part of the log odds, relative to those of a random pair.
    shifts = np.maximum(prior_terms + model.trust * (model.intercept - logit(model.density)), MIN_LOG_ODDS_SHIFT)
    scores = {"log_odds": log_odds, "shift": shifts, "activity_effect": correlations, "is_required": is_required}
    return pd.DataFrame({"source": columns, "target": genes[rows]} | {k: v[rows, columns] for k, v in scores.items()})


def _merge_scores(edges: pd.DataFrame, scores: pd.DataFrame, model: PriorModel) -> pd.DataFrame:
    is_top = scores["log_odds"].rank(ascending=False, method="first") <= MAX_ADDED_PAIRS
    scores = scores[is_top | scores["is_required"]].drop(columns="is_required")
    if "lag" in edges:  # as for knowledge.edge_priors
        scores = scores.assign(lag=1)
    merged = edges.merge(scores, how="outer", on=edges.columns.intersection([*_PAIR, "lag"]).tolist())
    is_scored = merged["log_odds"].notna()
    estimates = edges.columns.intersection(["probability", "adjacency", "compelled", "reversible", "mcse"])
    merged = merged.fillna(dict.fromkeys([*estimates, "shift"], 0.0))

    # A regulator that the prior omits counts as an average one.
    features = np.repeat(model.feature_means[:, None], len(merged), axis=1).astype(np.float32)
    features[IMPORTANCE], features[IMPORTANCE + 1] = merged["rank_score"], merged["rank_score"] ** 2
    log_odds = merged["log_odds"].fillna(pd.Series(model.intercept + model.compute_terms(features, _IS_EXPRESSION)))
    merged["importance"] = expit(log_odds).where(is_scored | merged["is_allowed"].eq(True), 0.0)
    uses_activity = is_scored & ((merged["probability"] < 0.5) | merged["effect"].isna())
    merged["effect"] = merged["effect"].mask(uses_activity, merged["activity_effect"].astype(np.float64))
    merged = _update_probabilities(merged, model.trust * merged["importance"].to_numpy() * is_scored.to_numpy())
    return merged[edges.columns.drop("is_allowed")]


def _update_probabilities(edges: pd.DataFrame, activity_probabilities: FloatArray) -> pd.DataFrame:
    """Reweight each pair's three states by `edges["shift"]`, then move mass from "no edge" by `activity_probabilities`.

    The second step is the chance that a regulator acts on the target in a way that its own RNA does not show.
    """
    reverse_rows = np.full(len(edges), -1)
    if "lag" not in edges:
        keys = pd.MultiIndex.from_frame(edges[_PAIR])
        reverse_rows = keys.get_indexer(keys.swaplevel())

    def get_reverse(values: FloatArray) -> FloatArray:
        return np.where(reverse_rows >= 0, values[reverse_rows], 0.0)

    old, odds_ratios = edges["probability"].to_numpy(), np.exp(edges["shift"].to_numpy(np.float64))
    totals = np.maximum(1 - old - get_reverse(old), 0.0) + old * odds_ratios + get_reverse(old * odds_ratios)
    factors = odds_ratios / totals
    absent = np.maximum(1 - old * factors - get_reverse(old * factors), 0.0)
    added = (
        absent * activity_probabilities / np.maximum(activity_probabilities + get_reverse(activity_probabilities), 1.0)
    )
    probability = np.minimum(old * factors + added, 1.0)
    updates = {"probability": probability, "adjacency": np.minimum(probability + get_reverse(probability), 1.0)}
    if "compelled" in edges:
        compelled = np.minimum(edges["compelled"].to_numpy() * factors + added, probability)
        reversible = np.maximum(updates["adjacency"] - compelled - get_reverse(compelled), 0.0)
        updates |= {"compelled": compelled, "reversible": reversible}
    if "mcse" in edges:  # by the derivative of the reweighting
        updates["mcse"] = np.minimum(edges["mcse"].to_numpy() * factors / totals * (1 - activity_probabilities), 0.5)
    return edges.assign(**updates)
