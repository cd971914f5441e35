"""The `relations` table of a screen, from its other tables."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from scipy import sparse, special

from bnscale.grn.screens.prediction import NORMAL_QUANTILE
from bnscale.grn.screens.shrinkage import DIRECT_DEVIATIONS, fit_score_posterior
from bnscale.posterior.relations import MIN_RELATION_PROBABILITY
from bnscale.preprocessing.knowledge import get_variable_indices


def build_screen_relations(tables: Mapping[str, pd.DataFrame], sources: Iterable[str] | None = None) -> pd.DataFrame:
    """Return the relations of the perturbed genes among `sources` (default: all) in the screen with `tables`."""
    names, effects, edges = pd.Index(tables["nodes"]["name"]), tables["perturbation_effects"], tables["edges"]
    index_of = {name: index for index, name in enumerate(names)}
    requested = get_variable_indices(dict.fromkeys(list(sources or ()) or names), index_of, "The source list")
    shape = effects["perturbation"].nunique(), -1
    scores = (NORMAL_QUANTILE * (effects["low"] + effects["high"]) / (effects["high"] - effects["low"])).to_numpy()
    is_trans = (effects["perturbation"] != effects["target"]).to_numpy() & np.isfinite(scores)
    posterior = fit_score_posterior(np.nan_to_num(scores).reshape(shape), is_trans.reshape(shape), DIRECT_DEVIATIONS)
    table = effects.assign(shifted=posterior.compute_probabilities().ravel()).rename(columns={"perturbation": "source"})
    table = table[is_trans & table["source"].isin(names[requested])].merge(edges, "left", ["source", "target"])

    endpoints = names.get_indexer(edges["source"]), names.get_indexer(edges["target"])
    probabilities = sparse.csr_array((edges["probability"], endpoints), (len(names),) * 2)
    # The expected number of common children bounds the probability of one.
    common_children = (probabilities[requested] @ probabilities.T).toarray()
    spouse = common_children[
        pd.Index(names[requested]).get_indexer(table["source"]), names.get_indexer(table["target"])
    ]
    doses = table["source"].map(tables["perturbations"].query("effective").set_index("perturbation")["dose"])
    direct_effects = {
        "direct_effect": table["probability"] * table["effect"],
        "direct_effect_low": _compute_direct_quantiles(table, 0.025),
        "direct_effect_high": _compute_direct_quantiles(table, 0.975),
    }
    bounds = np.sort(table[["low", "high"]].to_numpy() / doses.to_numpy()[:, None], axis=1)
    ancestor = np.fmax(table["shifted"], table["probability"])
    relations = table[["source", "target"]].assign(
        ancestor=ancestor, compelled_ancestor=ancestor,
        markov_blanket=1 - (1 - table["adjacency"].fillna(0.0)) * (1 - np.minimum(spouse, 1)),
        **{name: values.fillna(0.0).where(doses.notna()) for name, values in direct_effects.items()},
        total_effect=table["log2_fold_change"] / doses, total_effect_low=bounds[:, 0], total_effect_high=bounds[:, 1],
    )  # fmt: skip
    is_related = relations[["ancestor", "markov_blanket"]].max(axis=1) >= MIN_RELATION_PROBABILITY
    return relations[is_related].reset_index(drop=True)


def _compute_direct_quantiles(edges: pd.DataFrame, level: float) -> pd.Series:
    """Return the quantile `level` of each effect in `edges`, which is normal if the edge exists and otherwise 0."""
    probabilities, means = edges["probability"], edges["effect"]
    deviations = (edges["effect_high"] - means) / NORMAL_QUANTILE
    below, above = (
        means + deviations * special.ndtri((mass / probabilities).clip(0, 1))
        for mass in (level, level - 1 + probabilities)
    )
    return below.clip(upper=0) + above.clip(lower=0)
