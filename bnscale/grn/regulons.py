"""Regulons: each regulator's targets with signed weights, selected from a run's edge table."""

from collections.abc import Collection

import numpy as np
import pandas as pd

MIN_COUNTED_PROBABILITY = 0.1  # a sum over the many less probable pairs would mostly count noise
MIN_CONFIDENT_PROBABILITY = 0.5
MIN_PRIOR_PROBABILITY = 0.05  # for an edge of the prior network to count as supported
MIN_SIGN_CHANGE_Z = 3.0


def build_regulons(
    edges: pd.DataFrame, regulators: Collection[str], genes: Collection[str], row_count: int
) -> pd.DataFrame:
    """Return `source`, `target` and `weight` for the `edges` from `regulators` to `genes`.

    A regulator needs one confident edge, or a supported prior edge. It gets its expected number of targets,
    in order of importance, and its supported prior edges. The weight is the root of the importance relative to the
    regulon's largest. Its sign is the prior's, unless the effect in `row_count` rows is significantly opposite.
    """
    # Grouping by integer codes is several times faster than by names.
    (sources, source_names), (targets, target_names) = pd.factorize(edges["source"]), pd.factorize(edges["target"])
    is_candidate = source_names.isin(regulators)[sources] & target_names.isin(genes)[targets]
    is_candidate &= (target_names.get_indexer(source_names)[sources] != targets) & (edges["importance"].to_numpy() > 0)
    edges = edges.assign(regulator=sources, pair=sources * len(target_names) + targets)[is_candidate]
    edges = edges.sort_values("importance", ascending=False, kind="stable")
    if "lag" in edges:  # keeps the most important lag
        edges = edges.assign(probability=edges.groupby("pair")["probability"].transform("max")).drop_duplicates("pair")
    sources, effects = edges["regulator"], edges["effect"].fillna(0.0)
    prior_signs = np.sign(edges.get("prior_weight", 0.0 * effects).fillna(0.0))

    is_counted = edges["probability"] >= MIN_COUNTED_PROBABILITY
    is_supported_prior = (edges["probability"] >= MIN_PRIOR_PROBABILITY) & (prior_signs != 0)
    has_regulon = (is_supported_prior | (edges["probability"] >= MIN_CONFIDENT_PROBABILITY)).groupby(sources)
    sizes = np.ceil((edges["probability"] * is_counted).groupby(sources).transform("sum") - 0.49)
    is_member = has_regulon.transform("any") & ((sources.groupby(sources).cumcount() < sizes) | is_supported_prior)

    keeps_prior_sign = (prior_signs != 0) & (prior_signs * effects * np.sqrt(row_count) > -MIN_SIGN_CHANGE_Z)
    signs = np.where(keeps_prior_sign, prior_signs, np.where(effects < 0, -1.0, 1.0))
    weights = signs * np.sqrt(edges["importance"] / edges["importance"].groupby(sources).transform("max"))
    regulons = edges[["source", "target"]].assign(weight=weights.astype(np.float64))[is_member]
    return regulons.sort_values("source", kind="stable", ignore_index=True)
