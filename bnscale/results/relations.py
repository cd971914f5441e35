"""Relations between variables, computed on request from the DAG samples of a finished run."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bnscale._utils.progress import log
from bnscale.exceptions import InputError
from bnscale.graph.dag import compute_group_offsets
from bnscale.grn.screens.relations import build_screen_relations
from bnscale.models.effects.graphs import find_ancestors, find_descendants, list_nonlinear_edges
from bnscale.models.structure import list_edge_pairs, read_dag_spec
from bnscale.posterior.relations import build_relation_table
from bnscale.posterior.samples import DagSamples
from bnscale.preprocessing.knowledge import get_variable_indices
from bnscale.results.findings import is_screen
from bnscale.results.links import RunRecord, Tables, get_endpoint_indices

MAX_REGRESSED_PAIRS = 100
MAX_REGRESSION_COUNT = 2000
MIN_REGRESSED_PROBABILITY = 0.2

_EFFECT_COLUMNS = ["total_effect", "total_effect_low", "total_effect_high"]


def add_regression_effects(result: Any, relations: pd.DataFrame) -> pd.DataFrame:
    """Estimate the total effects of the likeliest paths in `relations` from the rows of `result`, as `effect` does.

    This is for the pairs that products of slopes do not describe: those with a discrete end or a non-linear edge.
    """
    if is_screen(result.run) or "best_dag" not in result.tables:
        return relations
    best = read_dag_spec(result)
    curved, has_slopes = list_nonlinear_edges(result), "total_effect" in relations
    if has_slopes and not curved and "discrete" not in best.kinds.values():
        return relations
    from bnscale.models.effects.total import estimate_effects  # imports Dask

    probable = relations[relations["ancestor"] >= MIN_REGRESSED_PROBABILITY]
    probable = probable.sort_values("ancestor", ascending=False, kind="stable")
    indices = dict(zip(list_edge_pairs(probable), probable.index, strict=True))
    parents = defaultdict[str, set[str]](set)
    for source, target in list_edge_pairs(result.edges[result.edges["probability"] >= MIN_REGRESSED_PROBABILITY / 2]):
        parents[target].add(source)
    sides = [(find_ancestors(parents, source), find_descendants(parents, target)) for source, target in curved]
    pairs = [
        (source, target)
        for source, target in indices
        if not has_slopes
        or "discrete" in (best.kinds.get(source), best.kinds.get(target))
        or any(source in above and target in below for above, below in sides)
    ]
    fallback = "are products of linear slopes" if has_slopes else "are omitted"
    try:
        effects = estimate_effects(result, best, pairs[:MAX_REGRESSED_PAIRS], MAX_REGRESSION_COUNT)
    except InputError as error:
        log.warning("Total effects %s, because the run's table cannot be read: %s", fallback, error)
        return relations
    if len(effects) < len(pairs):
        log.warning(
            "The total effects of %s of %s likely paths %s. Name fewer sources, or use `bnscale effect`.",
            f"{len(pairs) - len(effects):,}", f"{len(pairs):,}", fallback,
        )  # fmt: skip
    if effects:
        rows = [indices[pair] for pair in effects]
        relations.loc[rows, _EFFECT_COLUMNS] = [(item.estimate, item.low, item.high) for item in effects.values()]
        relations["measure"] = pd.Series([item.measure for item in effects.values()], rows)
    return relations


def compute_relations(tables: Tables, run: RunRecord, sources: Iterable[str] | None) -> pd.DataFrame:
    """In a lagged run, each lagged copy of a variable is a node with index lag × variable count + variable index."""
    if is_screen(run):
        return build_screen_relations(tables, sources)
    if "dag_samples" not in tables:
        raise InputError(
            f"Relations require DAG samples, but this {run['method']} run produced a single graph. "
            "Rerun with method.name=auto or method.bootstrap=true."
        )
    edges, names = tables["dag_samples"], tables["nodes"]["name"].to_numpy(object)
    lags = edges["lag"].to_numpy() if "lag" in edges else np.zeros(len(edges), np.int64)
    copy_count = lags.max(initial=0) + 1
    source_indices, target_indices = get_endpoint_indices(tables, edges)
    samples = DagSamples(
        copy_count * len(names),
        compute_group_offsets(edges["sample"].to_numpy(), run["samples"]),
        np.column_stack([source_indices + lags * len(names), target_indices]).astype(np.int32),
        edges["directed"].to_numpy(copy=True),
        edges["coefficient"].to_numpy(copy=True) if "coefficient" in edges else None,
    )
    index_by_name = {name: index for index, name in enumerate(names)}
    requested_names = dict.fromkeys(() if sources is None else sources) or names
    requested = get_variable_indices(requested_names, index_by_name, "The source list")
    node_indices = (requested[:, None] + len(names) * np.arange(copy_count)).ravel().astype(np.int32)
    table = build_relation_table(samples, node_indices)
    table = table[table["target"] < len(names)].reset_index(drop=True)
    if "lag" in edges:
        table.insert(2, "lag", table["source"].astype(np.int64) // len(names))
    return table.assign(source=names[table["source"] % len(names)], target=names[table["target"]])
