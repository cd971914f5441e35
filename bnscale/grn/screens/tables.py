"""The output tables of a screen. Its nodes are the variables, followed by the targets that are not measured."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from bnscale._utils.arrays import BoolArray, IntArray
from bnscale.bagging.strengths import MIN_RANKED_PAIRS
from bnscale.graph.constraints import EdgeConstraints, mark_allowed_edges
from bnscale.grn.screens.design import UNMEASURED, ScreenTerms
from bnscale.grn.screens.network import Efficiencies, ScreenNetwork, mark_trans_effects
from bnscale.grn.screens.prediction import NORMAL_QUANTILE
from bnscale.grn.screens.shifts import Shifts
from bnscale.grn.screens.shrinkage import TOTAL_DEVIATIONS, compute_qvalues, fit_score_posterior
from bnscale.posterior.estimates import MIN_REPORTED_ADJACENCY

SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class TotalEffects:
    """Arrays of shape (perturbations, genes), named as the columns of perturbation_effects."""

    columns: dict[str, np.ndarray]
    rows: IntArray  # the perturbations and the genes that have estimates
    genes: IntArray


def list_nodes(terms: ScreenTerms, names: Sequence[str]) -> tuple[list[str], IntArray]:
    """Return the variables `names` followed by the unmeasured targets of `terms`, and each perturbation's index."""
    is_unmeasured = terms.target_indices == UNMEASURED
    indices = np.where(is_unmeasured, len(names) + is_unmeasured.cumsum() - 1, terms.target_indices)
    return [*names, *np.array(terms.perturbations, object)[is_unmeasured]], indices


def mark_allowed_targets(constraints: EdgeConstraints, sources: IntArray, gene_count: int) -> BoolArray:
    """Return which of the first `gene_count` nodes `constraints` allows as a child of each of `sources`."""
    edges = np.empty((len(sources), gene_count, 2), np.int32)
    edges[..., 0], edges[..., 1] = sources[:, None], np.arange(gene_count)
    return mark_allowed_edges(constraints, edges.reshape(-1, 2)).reshape(edges.shape[:2])


def estimate_total_effects(shifts: Shifts, terms: ScreenTerms) -> TotalEffects:
    """Shrink the `shifts` of the perturbations in `terms`, except those of their own targets."""
    is_known, is_trans, scores = np.isfinite(shifts.errors), mark_trans_effects(shifts, terms), shifts.z_scores
    posterior, errors = (
        fit_score_posterior(scores, is_trans, TOTAL_DEVIATIONS),
        np.where(is_known, shifts.errors, np.nan),
    )
    shrunken = shifts.estimates * np.where(is_trans, posterior.compute_factors(), 1)
    # A confidence interval: a credible one would cover the many zeros always, and the real effects too rarely.
    half_widths = np.float32(NORMAL_QUANTILE) * errors
    columns = {
        "log2_fold_change": shrunken,
        "standard_error": errors * np.where(is_trans, posterior.compute_deviations(), 1),
        "qvalue": compute_qvalues(scores, is_known),
        "low": np.minimum(shifts.estimates - half_widths, shrunken),
        "high": np.maximum(shifts.estimates + half_widths, shrunken),
    }
    return TotalEffects(columns, np.flatnonzero(is_known.any(axis=1)), np.flatnonzero(is_known.any(axis=0)))


def build_effect_table(effects: TotalEffects, terms: ScreenTerms, names: Sequence[str]) -> pd.DataFrame:
    """Return perturbation_effects from the `effects` of the perturbations in `terms` on the variables `names`."""
    rows, genes = effects.rows, effects.genes
    columns = {
        "perturbation": np.array(terms.perturbations, object)[rows].repeat(len(genes)),
        "target": np.tile(np.array(names, object)[genes], len(rows)),
    }
    for name, matrix in effects.columns.items():
        columns[name] = matrix[rows].take(genes, axis=1).astype(np.float64, copy=False).ravel()
    return pd.DataFrame(columns, copy=False)


def build_perturbation_table(effects: TotalEffects, terms: ScreenTerms, efficiencies: Efficiencies) -> pd.DataFrame:
    """Return a row for each perturbation in `terms`, with its `efficiencies` and a count of its `effects`."""
    is_significant = effects.columns["qvalue"] < SIGNIFICANCE_LEVEL
    is_significant[terms.measured_indices, terms.target_indices[terms.measured_indices]] = False
    columns = {
        "perturbation": terms.perturbations,
        "rows": terms.row_counts,
        "on_target_log2_fold_change": efficiencies.changes,
        "on_target_standard_error": efficiencies.errors,
        "efficiency": efficiencies.compute_fractions(efficiencies.changes),
        "dose": efficiencies.doses,
        "affected_genes": is_significant.sum(axis=1),
        "effective": efficiencies.is_effective,
    }
    return pd.DataFrame(columns)


def build_edge_table(
    network: ScreenNetwork, efficiencies: Efficiencies, sources: IntArray, constraints: EdgeConstraints
) -> pd.DataFrame:
    """Return the edges of `network`, whose rows are the nodes `sources`, with the edge priors of `constraints`."""
    probabilities, importances, node_count = network.probabilities, network.importances, len(constraints.nodes)
    row_of = np.full(node_count, -1)
    row_of[sources] = np.arange(len(sources))
    rank = max(importances.size - MIN_RANKED_PAIRS, 0)
    is_listed = importances >= max(np.partition(importances, rank, axis=None)[rank], np.finfo(np.float32).tiny)
    is_listed |= (probabilities >= MIN_REPORTED_ADJACENCY) & efficiencies.is_effective[:, None]
    rows, targets = np.nonzero(is_listed)
    is_adjacent = (probabilities[rows, targets] >= MIN_REPORTED_ADJACENCY) & (sources[rows] < importances.shape[1])
    priors = constraints.pairs[constraints.pairs["log_odds"] > -np.inf]
    prior_codes = priors["source"].astype(np.int64) * node_count + priors["target"]
    reverse_codes = (targets * node_count + sources[rows])[is_adjacent]
    codes = np.unique(np.concatenate([sources[rows] * node_count + targets, reverse_codes, prior_codes]))
    table = pd.DataFrame(dict(zip(("source", "target"), np.divmod(codes, node_count), strict=True)))

    rows, targets = row_of[table["source"]], table["target"].to_numpy()
    is_perturbed = rows >= 0
    probability = np.where(is_perturbed, probabilities[rows, targets], 0.0).astype(np.float64)
    importance = np.where(is_perturbed, importances[rows, targets], 0.0).astype(np.float64)
    positions = np.searchsorted(codes, prior_codes)
    prior_rates = np.where(is_perturbed & efficiencies.is_effective[rows], network.row_rates[rows], network.edge_rate)
    before = np.where(is_perturbed, probability, network.edge_rate)[positions]
    probability[positions] = _replace_prior(before, prior_rates[positions], priors["log_odds"])
    importance[positions] *= np.sqrt(probability[positions] / np.maximum(before, 1e-30))

    reverse = pd.Series(probability, codes).reindex(targets * node_count + table["source"], fill_value=0.0).to_numpy()
    # The shifts under a perturbation that did nothing would estimate every slope as 0.
    has_slope = is_perturbed & (probability > 0) & efficiencies.is_effective[rows]
    slopes = np.where(has_slope, network.direct_effects[rows, targets] / efficiencies.doses[rows], np.nan)
    dose_errors = np.where(efficiencies.is_on_target, efficiencies.errors, 0.0)[rows]
    errors = np.hypot(network.direct_errors[rows, targets], slopes * dose_errors) / np.abs(efficiencies.doses[rows])
    table = table.assign(
        probability=probability, adjacency=probability + reverse * (1 - probability), compelled=probability,
        reversible=0.0, mcse=0.0, importance=importance, effect=slopes,
        effect_low=slopes - NORMAL_QUANTILE * errors, effect_high=slopes + NORMAL_QUANTILE * errors,
    )  # fmt: skip
    return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def _replace_prior(probabilities: np.ndarray, prior_rates: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """Return the posterior `probabilities` under the prior `log_odds` instead of `prior_rates`."""
    posterior, prior = (special.logit(np.clip(values, 1e-15, 1 - 1e-15)) for values in (probabilities, prior_rates))
    return special.expit(posterior - prior + log_odds)
