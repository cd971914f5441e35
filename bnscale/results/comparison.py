"""Finding the edges in which two runs differ by more than their sampling error."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from bnscale._utils.arrays import BoolArray, FloatArray
from bnscale._utils.progress import log
from bnscale.exceptions import InputError, format_name_list
from bnscale.results.findings import is_bagged
from bnscale.results.links import DEFAULT_THRESHOLD, SWAP_ENDPOINTS, get_key_columns
from bnscale.results.result import Result
from bnscale.results.slope_changes import compare_slopes
from bnscale.results.store import read_result

_SIGNIFICANCE_LEVEL = 0.05  # family-wise for Monte Carlo error; per pair for the row-sampling error of bagged runs
_MAX_UNREPORTED_ADJACENCY = 0.01  # pairs below this are absent from edges.parquet
_COMPARED_COLUMNS = ["probability", "adjacency", "compelled", "effect", "mcse"]


def compare(a: Result | str | Path, b: Result | str | Path, min_difference: float = 0.5) -> pd.DataFrame:
    """List the pairs whose edges differ between runs `a` and `b` (results or output directories), largest first.

    `change` is "only in a", "only in b", "reversed", "sign" or "strength". For the last, the edge's effects differ at
    a false-discovery rate of 5%. Otherwise `difference`, between the runs' probabilities of the changed feature, is at
    least `min_difference` and significant given its Monte Carlo error `mcse`, with Bonferroni correction. For bagged
    runs it also exceeds the row-sampling error, which a posterior already accounts for.
    """
    if not 0 <= min_difference <= 1:
        raise InputError(f"min_difference must be from 0 to 1, not {min_difference}.")
    first, second = (run if isinstance(run, Result) else read_result(run) for run in (a, b))
    _check_comparable(first, second)
    pairs = _join_edges(first, second)
    degrees_of_freedom = min(map(_get_degrees_of_freedom, (first, second)))
    # Each pair has one row per direction, which makes the test two-sided.
    critical_value = -stdtrit(degrees_of_freedom, _SIGNIFICANCE_LEVEL / 2 / max(len(pairs), 1))
    # An adjacency is the sum of two probabilities, so its error is at most the sum of their errors.
    error = np.hypot(*(pairs[f"mcse_{run}"] + pairs[f"reverse_mcse_{run}"] for run in "ab")).to_numpy()

    def is_significant(difference: FloatArray) -> BoolArray:
        return (difference >= min_difference) & (difference > critical_value * error + _MAX_UNREPORTED_ADJACENCY)

    def is_preferred(run: str) -> BoolArray:
        """True for exactly one of each pair's two rows: the direction that is more probable in `run`."""
        forward, reverse = pairs[f"probability_{run}"], pairs[f"reverse_probability_{run}"]
        return (forward > reverse) | ((forward == reverse) & (pairs["source"] <= pairs["target"]))

    def compute_excess(column: str, run: str, other_run: str) -> FloatArray:
        """Return `column` in `run` minus `column` in `other_run`, or 0 where row-sampling error could explain it."""
        values, other_values = (pairs[f"{column}_{name}"].to_numpy() for name in (run, other_run))
        is_exempt = not (is_bagged(first.run) or is_bagged(second.run))
        return np.where(is_exempt | _is_above_sampling_error(values, other_values), values - other_values, 0.0)

    lost, gained = compute_excess("adjacency", "a", "b"), compute_excess("adjacency", "b", "a")
    reversal = np.minimum(compute_excess("compelled", "a", "b"), compute_excess("reverse_compelled", "b", "a"))
    min_adjacency = np.minimum(pairs["adjacency_a"], pairs["adjacency_b"]).to_numpy()
    # A standardized slope estimated from n rows has a standard error of about 1 / √n.
    z_a, z_b = pairs["effect_a"] * math.sqrt(first.run["rows"]), pairs["effect_b"] * math.sqrt(second.run["rows"])
    changes_sign = (z_a.abs() > 2) & (z_b.abs() > 2) & (z_a * z_b < 0) & (min_adjacency > DEFAULT_THRESHOLD)
    changes = {
        "only in a": (is_significant(lost) & is_preferred("a"), lost),
        "only in b": (is_significant(gained) & is_preferred("b"), gained),
        "reversed": (is_significant(reversal), reversal),
        "sign": (is_significant(min_adjacency) & changes_sign & is_preferred("a"), min_adjacency),
    }
    pairs = pairs.join(compare_slopes(first, second, pairs[min_adjacency > DEFAULT_THRESHOLD]))
    is_listed = np.any([mask for mask, _ in changes.values()], axis=0)
    keys = get_key_columns(pairs)
    listed = pd.concat(
        [
            pairs.loc[is_listed, keys],
            pairs.loc[is_listed & (pairs.get("lag", 0) == 0), keys].rename(columns=SWAP_ENDPOINTS),
        ]
    )
    is_new = ~pd.MultiIndex.from_frame(pairs[keys]).isin(pd.MultiIndex.from_frame(listed[keys]))
    changes["strength"] = ((pairs["qvalue"] < _SIGNIFICANCE_LEVEL) & is_new, min_adjacency)
    run_columns = [f"{name}_{run}" for name in ("adjacency", "probability", "effect", "slope") for run in "ab"]
    table = pd.concat(
        pairs.assign(change=change, difference=difference, mcse=error)[mask]
        for change, (mask, difference) in changes.items()
    )
    table = table.sort_values("difference", ascending=False, kind="stable", ignore_index=True)
    return table[[*keys, "change", "difference", "mcse", *run_columns, "qvalue"]]


def _is_above_sampling_error(values: FloatArray, other_values: FloatArray) -> BoolArray:
    """Whether bagged probabilities `values` exceed `other_values` by more than two samples of one population would.

    A half-sample estimate varies around the full-sample one as much as that varies around the truth. So the normal
    quantile of the fraction of half-samples that contain an edge has a standard deviation of about 1 across samples.
    """
    high, low = ndtri(np.clip([values, other_values], _MAX_UNREPORTED_ADJACENCY, 1 - _MAX_UNREPORTED_ADJACENCY))
    return (high - low) / math.sqrt(2) > ndtri(1 - _SIGNIFICANCE_LEVEL / 2)


def _get_degrees_of_freedom(result: Result) -> float:
    """A bagged run estimates its errors from its pairs of bags, and an MCMC run from a few dozen batch means."""
    return max(result.run["diagnostics"]["steps"] // 2 - 1, 1) if is_bagged(result.run) else 50


def _check_comparable(first: Result, second: Result) -> None:
    for name, result in (("A", first), ("B", second)):
        if "edges" not in result.tables:
            raise InputError(
                f"Run {name} ({result.run['method']}) produced a single graph, which has no sampling error estimate. "
                "Rerun it with method.name=auto or method.bootstrap=true."
            )
        if not result.converged:
            log.warning("Run %s did not converge, so its mcse may be underestimated.", name)
    if get_key_columns(first.edges) != get_key_columns(second.edges):
        raise InputError("Only one of the runs is lagged. Use the same annotations.time for both.")
    if sections := [key for key in ("prepare", "model") if first.run["config"][key] != second.run["config"][key]]:
        log.warning("The runs' %s settings differ, which may explain differences in edges.", " and ".join(sections))
    if is_bagged(first.run) != is_bagged(second.run):
        log.warning("Only one run is bagged, so the probabilities are not comparable; use one method.name for both.")
    row_counts = first.run["rows"], second.run["rows"]
    if max(row_counts) > 1.5 * min(row_counts):
        log.warning("The runs have %d and %d rows; the run with more rows detects more edges.", *row_counts)


def _join_edges(first: Result, second: Result) -> pd.DataFrame:
    """Return both directions of each pair that both runs allow, with each run's columns for it and its reverse."""
    nodes_a, nodes_b = _get_usable_nodes(first), _get_usable_nodes(second)
    shared = nodes_a.index.intersection(nodes_b.index)
    if len(shared) < 2:
        raise InputError(
            f"The runs share fewer than 2 variables: A has {format_name_list(nodes_a.index, 3)}, B has "
            f"{format_name_list(nodes_b.index, 3)}. Use the same variable names in both."
        )
    if len(unshared := nodes_a.index.symmetric_difference(nodes_b.index)):
        log.warning("Omitted the edges of %s, which only one run includes.", format_name_list(unshared))
    keys = get_key_columns(first.edges)
    columns = keys + _COMPARED_COLUMNS
    pairs = first.edges[columns].merge(second.edges[columns], "outer", keys, suffixes=("_a", "_b"))
    pairs = pairs[pairs["source"].isin(shared) & pairs["target"].isin(shared)]
    reverse = pairs[pairs["lag"] == 0] if "lag" in keys else pairs
    reverse = reverse.drop(columns=["effect_a", "effect_b"]).rename(columns=SWAP_ENDPOINTS)
    pairs = pairs.merge(reverse.set_index(keys).add_prefix("reverse_").reset_index(), "left", keys)
    pairs = pairs.fillna(dict.fromkeys(pairs.columns.drop([*keys, "effect_a", "effect_b"]), 0.0))
    pairs = pairs[pairs["adjacency_a"] + pairs["adjacency_b"] > 0]
    for nodes in (nodes_a, nodes_b):
        if "lag" not in keys and "may_be_parent" in nodes:
            pairs = pairs[pairs[["source", "target"]].isin(set(nodes.index[nodes["may_be_parent"]])).any(axis=1)]
    return pairs.reset_index(drop=True)


def _get_usable_nodes(result: Result) -> pd.DataFrame:
    nodes = result.nodes.set_index("name")
    return nodes[~nodes["constant"] & nodes["left_out"].isna()]
