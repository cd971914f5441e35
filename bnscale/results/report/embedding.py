"""The data that the page's scripts read: tables by column, in which a variable is its index in the nodes table."""

from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from bnscale.results.edge_forms import EDGE_FORMS, classify_edge_forms
from bnscale.results.export.tabular import FORMULA_PREFIX
from bnscale.results.findings import get_sign_labels, get_variable_noun, is_screen
from bnscale.results.links import (
    DEFAULT_THRESHOLD,
    MAX_SMALL_GRAPH_NODES,
    SIGN_COLORS,
    SWAP_ENDPOINTS,
    RunRecord,
    Tables,
    get_endpoint_indices,
    get_key_columns,
    select_most_probable,
)
from bnscale.results.report.encoding import format_script_json, round_for_display
from bnscale.results.report.figures import select_in_turns, select_significant_effects
from bnscale.results.report.inputs import describe_unknown_name, group_excluded_names
from bnscale.results.text import DECIMAL_COUNT, IMPORTANCE_DIGIT_COUNT

MAX_EMBEDDED_LINKS = 150_000  # about 10 MB of HTML
MAX_EMBEDDED_EFFECTS = 50_000
_MIN_INITIAL_LINKS = 15  # shown by lowering the initial threshold, if no link is probable
# The displayed digits of each column of floats, and whether they are significant digits.
_DIGITS = {
    "importance": (IMPORTANCE_DIGIT_COUNT, True),
    "qvalue": (2, True),
    "mcse": (3, False),
    "expected_children": (1, False),
}


def build_page_data(tables: Tables, run: RunRecord, links: pd.DataFrame) -> Markup:
    """Return the JSON for the run with `tables`, the record `run`, and all its `links` by descending importance."""
    nodes, counts = tables["nodes"], _count_links_by_threshold(links)
    threshold = round(100 * DEFAULT_THRESHOLD)
    if not counts[threshold] and len(links):
        threshold = int(np.flatnonzero(counts >= min(_MIN_INITIAL_LINKS, len(links)))[-1])
    node_columns = ["levels", "missing", "log_scale", "expected_children", "r_squared"]
    node_columns += ["may_be_parent"] * ("lag" not in links)  # in a lagged run, it is false for every variable
    data = {
        "names": nodes["name"].tolist(),
        "nodes": _encode_columns(nodes, node_columns),
        "links": _encode_links(tables, links),
        "linkCounts": counts,
        "rowCount": run["rows"],
        "threshold": threshold,
        "excluded": list(group_excluded_names(tables, run).items()),
        "unknownNameReason": describe_unknown_name(run),
        "noun": get_variable_noun(run),
        "isScreen": is_screen(run),
        "signs": list(SIGN_COLORS),
        "forms": EDGE_FORMS,
        "signLabels": get_sign_labels(run),
        "colors": SIGN_COLORS,
        "digits": _DIGITS | {"default": (DECIMAL_COUNT, False)},
        "formulaPrefix": FORMULA_PREFIX,
        "maxSmallGraphNodes": MAX_SMALL_GRAPH_NODES,
    }
    if "perturbations" in tables:
        data |= _encode_screen(tables)
    if "activity_markers" in tables:
        data["markers"] = _list_most_active_groups(tables["activity_markers"])
    return format_script_json(data)


def _count_links_by_threshold(links: pd.DataFrame) -> np.ndarray:
    """Count the `links` that pass each threshold 0.00, 0.01, …, 1.00. The page compares no rounded values."""
    adjacencies = np.sort(links["adjacency"].to_numpy()) if "adjacency" in links else np.ones(len(links))
    return len(links) - np.searchsorted(adjacencies, np.arange(101) / 100)


def _encode_columns(table: pd.DataFrame, names: list[str]) -> dict[str, np.ndarray]:
    columns = {name: table[name].to_numpy() for name in names if name in table}
    return {
        name: round_for_display(values, *_DIGITS.get(name, (DECIMAL_COUNT,))) if values.dtype.kind == "f" else values
        for name, values in columns.items()
    }


def _encode_links(tables: Tables, links: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the columns of the most probable `links`, by descending adjacency."""
    links = select_most_probable(links, MAX_EMBEDDED_LINKS)
    sources, targets = get_endpoint_indices(tables, links)
    columns = {
        "rank": links.index.to_numpy() + 1,
        "source": sources,
        "target": targets,
        "sign": pd.Index(list(SIGN_COLORS)).get_indexer(links["interaction"]),
        **_encode_columns(links, ["directed", "lag", "adjacency", "probability", "compelled", "importance"]),
    }
    if "in_prior" in links:
        columns["prior_weight"] = round_for_display(get_prior_weights(tables, links), DECIMAL_COUNT)
    if (forms := classify_edge_forms(tables, links)).any():
        columns["form"] = forms
    optional = [name for name in ("effect", "mcse") if name in links and links[name].fillna(0).any()]
    return columns | _encode_columns(links, optional)


def get_prior_weights(tables: Tables, links: pd.DataFrame) -> np.ndarray:
    """Return the weight of each of `links` in the prior network, or NaN. An undirected one may be listed reversed."""
    edges, keys = tables["edges"], get_key_columns(links)
    reverses = edges.loc[edges["in_prior"], [*keys, "prior_weight"]].rename(columns=SWAP_ENDPOINTS)
    weights, is_undirected = links["prior_weight"].to_numpy(float, copy=True), ~links["directed"].to_numpy(bool)
    is_open = is_undirected & np.isnan(weights)
    weights[is_open] = links.loc[is_open, keys].merge(reverses, how="left", on=keys)["prior_weight"].to_numpy(float)
    return weights


def _encode_screen(tables: Tables) -> dict[str, Any]:
    perturbations, effects = tables["perturbations"], select_significant_effects(tables)
    effects = effects[effects["perturbation"].to_numpy() != effects["target"].to_numpy()]  # as affected_genes counts
    significant_count = len(effects)
    turns = select_in_turns(effects["perturbation"])  # so that every perturbation keeps its largest effects
    effects = effects.iloc[np.sort(turns[:MAX_EMBEDDED_EFFECTS])]
    if "edges" in tables:
        edges = tables["edges"].rename(columns={"source": "perturbation", "probability": "edge_probability"})
        effects = effects.merge(edges[["perturbation", "target", "edge_probability"]], how="left")
    summaries = ["rows", "on_target_log2_fold_change", "efficiency", "affected_genes", "effective"]
    encoded = {
        "perturbations": {"name": perturbations["perturbation"].tolist(), **_encode_columns(perturbations, summaries)},
        "effects": {
            "perturbation": pd.Index(perturbations["perturbation"]).get_indexer(effects["perturbation"]),
            "target": pd.Index(tables["nodes"]["name"]).get_indexer(effects["target"]),
            **_encode_columns(effects, ["log2_fold_change", "low", "high", "qvalue", "edge_probability"]),
        },
        "omittedEffectCount": significant_count - len(effects),
    }
    if (guides := tables.get("guides")) is not None:
        labels = {name: guides[name].tolist() for name in ("guide", "perturbation")}
        encoded["guides"] = labels | _encode_columns(guides, [*summaries, "relative_response", "pooled"])
    return encoded


def _list_most_active_groups(markers: pd.DataFrame) -> list[list[Any]]:
    """Return each regulator of `markers` with the group in which it is most active, and the effect size as text."""
    best = markers.dropna(subset="effect_size").sort_values("effect_size", ascending=False, kind="stable")
    rows = best.drop_duplicates("regulator")[["regulator", "group", "effect_size"]].itertuples(index=False)
    return [[regulator, group, f"{effect:+.{DECIMAL_COUNT}f}"] for regulator, group, effect in rows]
