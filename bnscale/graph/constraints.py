"""Edge constraints and edge priors, as record arrays that kernels read. No array is quadratic in the node count."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray, RecordArray
from bnscale._utils.jit import inline, kernel
from bnscale.graph.dag import Edges, compute_group_offsets

NO_TIER = -1
REQUIRED = math.inf
FORBIDDEN = -math.inf

NODE = np.dtype(
    [
        ("may_be_parent", np.bool_),
        ("may_be_child", np.bool_),
        ("type_rank", np.bool_),  # from the local model; a parent never has a higher rank than its child
        ("tier", np.int32),
        ("required_parents", np.int32),
        ("treatment", np.int32),  # equal for two nodes unless some intervention targets exactly one of them
        ("first_pair", np.int64),  # pairs[first_pair:end_pair] are the edges into this node
        ("end_pair", np.int64),
    ],
    align=True,
)
PAIR = np.dtype([("source", np.int32), ("target", np.int32), ("log_odds", np.float64)], align=True)


class EdgeConstraints(NamedTuple):
    nodes: RecordArray  # NODE
    pairs: RecordArray  # PAIR: edge-specific prior log odds, REQUIRED or FORBIDDEN; sorted by target, then source


def make_unconstrained_nodes(variable_count: int) -> RecordArray:
    """Return `variable_count` NODE records that allow every edge."""
    nodes = np.zeros(variable_count, NODE)
    nodes["may_be_parent"] = nodes["may_be_child"] = True
    nodes["tier"] = NO_TIER
    return nodes


def make_constraints(nodes: RecordArray, edges: Edges, log_odds: FloatArray) -> EdgeConstraints:
    """Build constraints from the NODE records `nodes`, and distinct `edges` with their prior `log_odds`."""
    sort_order = np.lexsort(edges.T)
    pairs = np.zeros(len(edges), PAIR)
    pairs["source"], pairs["target"] = edges[sort_order].T
    pairs["log_odds"] = log_odds[sort_order]
    nodes = nodes.copy()
    offsets = compute_group_offsets(pairs["target"], len(nodes))
    nodes["first_pair"], nodes["end_pair"] = offsets[:-1], offsets[1:]
    nodes["required_parents"] = np.bincount(edges[log_odds == REQUIRED, 1], minlength=len(nodes))
    return EdgeConstraints(nodes, pairs)


def add_intervention_targets(constraints: EdgeConstraints, targets: Sequence[Sequence[int]]) -> EdgeConstraints:
    """Add each intervention's `targets` to `constraints`, which orients their edges (Hauser and Bühlmann 2012)."""
    regimes_by_node: list[tuple[int, ...]] = [()] * len(constraints.nodes)
    for regime, regime_targets in enumerate(targets):
        for node in regime_targets:
            regimes_by_node[node] += (regime,)
    treatment_indices = {regimes: index for index, regimes in enumerate(dict.fromkeys(regimes_by_node))}
    nodes = constraints.nodes.copy()
    nodes["treatment"] = [treatment_indices[regimes] for regimes in regimes_by_node]
    return EdgeConstraints(nodes, constraints.pairs)


def get_required_edges(constraints: EdgeConstraints) -> Edges:
    """Return the edges that `constraints` requires, sorted by target and then source."""
    pairs = constraints.pairs[constraints.pairs["log_odds"] == REQUIRED]
    return np.column_stack([pairs["source"], pairs["target"]])


def mark_allowed_edges(constraints: EdgeConstraints, edges: Edges) -> BoolArray:
    """Return a mask of the `edges` that `constraints` allows."""
    is_allowed = np.empty(len(edges), np.bool_)
    _mark_allowed_edges(constraints, np.ascontiguousarray(edges, np.int32), is_allowed)
    return is_allowed


def count_allowed_parents(constraints: EdgeConstraints) -> tuple[IntArray, IntArray]:
    """Count for each node the parents that `constraints` allows, and those among them with finite prior log odds."""
    allowed_counts, soft_prior_counts = np.zeros((2, len(constraints.nodes)), np.int64)
    _count_allowed_parents(constraints, allowed_counts, soft_prior_counts)
    return allowed_counts, soft_prior_counts


@inline
def get_edge_log_odds(constraints: EdgeConstraints, source: int, target: int) -> float:
    """Return the prior log odds of `source` → `target` by binary search, or NaN if `constraints` lists none."""
    low, high = constraints.nodes[target]["first_pair"], constraints.nodes[target]["end_pair"]
    while low < high:
        middle = (low + high) // 2
        pair = constraints.pairs[middle]
        if pair["source"] == source:
            return pair["log_odds"]
        if pair["source"] < source:
            low = middle + 1
        else:
            high = middle
    return math.nan


@inline
def allows_edge(constraints: EdgeConstraints, source: int, target: int) -> bool:
    """Return whether `constraints` allows `source` → `target`."""
    parent, child = constraints.nodes[source], constraints.nodes[target]
    if source == target or not parent["may_be_parent"] or not child["may_be_child"]:
        return False
    if NO_TIER < child["tier"] < parent["tier"] or parent["type_rank"] > child["type_rank"]:
        return False
    return get_edge_log_odds(constraints, source, target) != FORBIDDEN


@inline
def requires_edge(constraints: EdgeConstraints, source: int, target: int) -> bool:
    """Return whether `constraints` requires `source` → `target`."""
    return get_edge_log_odds(constraints, source, target) == REQUIRED


@kernel
def _mark_allowed_edges(constraints: EdgeConstraints, edges: Edges, is_allowed: BoolArray) -> None:
    for index in range(len(edges)):
        is_allowed[index] = allows_edge(constraints, edges[index, 0], edges[index, 1])


@kernel
def _count_allowed_parents(constraints: EdgeConstraints, allowed_counts: IntArray, soft_prior_counts: IntArray) -> None:
    for source in range(len(allowed_counts)):
        for target in range(len(allowed_counts) * constraints.nodes[source]["may_be_parent"]):
            if allows_edge(constraints, source, target):
                allowed_counts[target] += 1
                soft_prior_counts[target] += math.isfinite(get_edge_log_odds(constraints, source, target))
