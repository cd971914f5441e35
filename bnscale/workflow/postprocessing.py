"""Converts lagged copies in the tables to a name and a lag, and records why a variable was excluded."""

from collections.abc import Mapping

import pandas as pd

from bnscale.preprocessing.lags import LagOrigins


def postprocess_tables(
    tables: Mapping[str, pd.DataFrame], origins: LagOrigins, left_out: Mapping[str, str]
) -> dict[str, pd.DataFrame]:
    """Apply the lag `origins` and the `left_out` reasons to `tables`."""
    nodes = tables["nodes"]
    reasons = nodes["name"].map(left_out).astype(object)
    reasons[reasons.isna() & nodes["constant"]] = "constant"
    nodes = nodes.assign(left_out=reasons.astype("string"))
    if not origins:
        return {**tables, "nodes": nodes}
    unlagged = {name: _add_lag_column(table, origins) for name, table in tables.items()}
    return unlagged | {"nodes": _merge_lagged_nodes(nodes, origins)}


def _add_lag_column(table: pd.DataFrame, origins: LagOrigins) -> pd.DataFrame:
    """Split each source into name and lag, and drop the rows whose target is a lagged copy."""
    if "source" not in table or "target" not in table:
        return table
    table = table.copy()
    is_backward = table["target"].isin(origins)
    if "directed" in table:  # an undirected edge is listed once, in either direction
        table.loc[is_backward, ["source", "target"]] = table.loc[is_backward, ["target", "source"]].to_numpy()
    table = table[~table["target"].isin(origins)].reset_index(drop=True)
    lags = table["source"].map({copy: lag for copy, (_, lag) in origins.items()})
    names = table["source"].map({copy: name for copy, (name, _) in origins.items()})
    table["source"] = table["source"].where(lags.isna(), names)
    table.insert(list(table).index("target") + 1, "lag", lags.fillna(0).astype("int64"))
    return table


def _merge_lagged_nodes(nodes: pd.DataFrame, origins: LagOrigins) -> pd.DataFrame:
    """Return each variable's current row, with its columns as a parent summed over its lagged copies."""
    is_lagged = nodes["name"].isin(origins)
    current, lagged = nodes[~is_lagged].copy(), nodes[is_lagged]
    variable = lagged["name"].map({copy: name for copy, (name, _) in origins.items()})
    for column in nodes.columns.intersection(["children", "expected_children", "dominance"]):
        totals = lagged[column].groupby(variable).sum()
        current[column] += totals.reindex(current["name"], fill_value=0).to_numpy()
    return current
