"""Why an edge is non-linear: it has a curve, it is part of an interaction, or an end is on a log scale."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bnscale._utils.arrays import BoolArray, IntArray

EDGE_FORMS = ("", "curved", "interaction", "log scale")
_MIN_NET_CHANGE = 0.5  # as a fraction of a curve's total variation; below it, the curve has no sign


def classify_edge_forms(tables: Mapping[str, pd.DataFrame], links: pd.DataFrame) -> IntArray:
    """Return the index in EDGE_FORMS of each of `links`, which belong to the run with `tables`."""
    nodes = tables["nodes"].reindex(columns=["name", "log_scale"])
    has_log_end = links[["source", "target"]].isin(nodes["name"][nodes["log_scale"].eq(True)].tolist()).any(axis=1)
    conditions = [
        _mark_listed(links, tables.get("edge_curves")),
        _mark_interactions(tables, links),
        has_log_end,
        links.reindex(columns=["nonlinear"])["nonlinear"].eq(True),  # edge_curves omits improbable edges
    ]
    return np.select([np.asarray(condition, bool) for condition in conditions], [1, 2, 3, 1], 0)


def mark_changing_signs(tables: Mapping[str, pd.DataFrame], links: pd.DataFrame) -> BoolArray:
    """Mark those of `links` whose slope in `tables` has no single sign: interactions and non-monotone curves."""
    is_changing = _mark_interactions(tables, links)
    if (curves := tables.get("edge_curves")) is not None:
        keys = [curves[key] for key in ("source", "target", "lag") if key in curves]
        steps = curves["effect"].groupby(keys).diff()
        net_change, variation = (values.groupby(keys).transform("sum") for values in (steps, steps.abs()))
        is_changing = is_changing | _mark_listed(links, curves[net_change.abs() < _MIN_NET_CHANGE * variation])
    return is_changing


def _mark_interactions(tables: Mapping[str, pd.DataFrame], links: pd.DataFrame) -> BoolArray:
    if (products := tables.get("interactions")) is None:
        return np.zeros(len(links), bool)
    modifiers = products.assign(source=products["modifier"])
    if "lag" in products:  # a modifier's lag is in its name, as in "x (t-1)"
        parts = products["modifier"].str.extract(r"(?s)(.*?)(?: \(t-(\d+)\))?$")
        modifiers = products.assign(source=parts[0], lag=parts[1].fillna("0").astype(int))
    return _mark_listed(links, pd.concat([products, modifiers]))


def _mark_listed(links: pd.DataFrame, edges: pd.DataFrame | None) -> BoolArray:
    """Mark the `links` that are among `edges`. A CPDAG's undirected link may have either orientation."""
    if edges is None:
        return np.zeros(len(links), bool)
    keys = [key for key in ("source", "target", "lag") if key in links and key in edges]
    listed = pd.MultiIndex.from_frame(edges[keys])
    is_listed = pd.MultiIndex.from_frame(links[keys]).isin(listed)
    if "probability" not in links:
        reverses = pd.MultiIndex.from_frame(links[["target", "source", *keys[2:]]])
        is_listed |= ~links["directed"].to_numpy(bool) & reverses.isin(listed)
    return is_listed
