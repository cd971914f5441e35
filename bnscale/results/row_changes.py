"""Testing whether the strength of an edge differs between two runs without slopes, from their rows."""

from collections import defaultdict

import numpy as np
import pandas as pd

from bnscale._utils.progress import log
from bnscale.exceptions import InputError
from bnscale.models.checking.edge_changes import EdgeTest, compute_change_pvalues
from bnscale.models.structure import Edge, get_lag_origin, list_edge_pairs, read_dag_spec
from bnscale.results.result import Result


def compute_row_pvalues(first: Result, second: Result, pairs: pd.DataFrame) -> pd.Series:
    """Return p-values for the `pairs` of the runs `first` and `second`, or none if a table is unavailable."""
    if pairs.empty or not all({"dag_samples", "best_dag"} <= run.tables.keys() for run in (first, second)):
        return pd.Series(dtype=np.float64)
    runs, by_run = [read_dag_spec(first), read_dag_spec(second)], [_find_co_parents(first), _find_co_parents(second)]
    shared = set(first.nodes["name"]) & set(second.nodes["name"])
    tests = []
    for edge in list_edge_pairs(pairs):
        names = sorted({name for co_parents in by_run for name in co_parents.get(edge, ())})
        tests.append(EdgeTest(*edge, [name for name in names if name in shared or get_lag_origin(name) in shared]))
    try:
        return pd.Series(compute_change_pvalues(runs, tests), pairs.index)
    except InputError as error:
        log.warning("Changes in strength were not tested, because that needs both runs' tables: %s", error)
        return pd.Series(dtype=np.float64)


def _find_co_parents(result: Result) -> dict[Edge, list[str]]:
    """Return, for each edge, the other parents that its target has in most of the sampled DAGs with that edge."""
    samples = result.tables["dag_samples"]
    edges = pd.DataFrame(list_edge_pairs(samples), columns=["source", "target"]).assign(sample=samples["sample"].array)
    joined = edges.merge(edges.rename(columns={"source": "other"}), on=["sample", "target"])
    counts, co_parents = joined.groupby(["source", "target", "other"]).size().to_dict(), defaultdict(list)
    for (source, target, other), count in counts.items():
        if other != source and 2 * count > counts[source, target, source]:
            co_parents[source, target].append(other)
    return co_parents
