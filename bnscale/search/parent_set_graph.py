"""A graph of the families (a child with a parent set) visited so far, linked to the better ones a single change away.

A family is scored against all neighbors of its child once, on the first visit. After that, optimizing a node's parents
for any order follows links and computes no score. `family` and `link` are indices into the graph's record arrays.
"""

from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import FloatArray, Int32Array, IntArray, NodeIndices, RecordArray
from bnscale._utils.jit import inline, inline_view, subroutine
from bnscale._utils.math import NEG_INF, find_index
from bnscale.graph.constraints import allows_edge
from bnscale.scores.cache import hash_family
from bnscale.scores.posterior import (
    Posterior,
    compute_addition_log_posteriors,
    compute_log_posterior,
    compute_removal_log_posteriors,
)
from bnscale.search.candidates import NeighborLists, get_neighbors
from bnscale.search.upper_bounds import ScoreUpperBounds, prune_candidates

_NO_NODE = _UNVISITED = -1
_INVALID_FAMILY = 0  # has log posterior NEG_INF; also stands for any family that a full graph cannot store
_MAX_LINKS = 1 << 23

FAMILY = np.dtype(
    [
        ("log_posterior", np.float64),
        ("key", np.int64),
        ("first_link", np.int32),  # links[first_link:first_gain] remove one parent each, and so list the parents
        ("first_gain", np.int32),  # links[first_gain:end_link] have positive gains, in descending order
        ("end_link", np.int32),
        ("has_swaps", np.bool_),
    ],
    align=True,
)
LINK = np.dtype([("added", np.int32), ("removed", np.int32), ("family", np.int32), ("gain", np.float32)])


class ParentSetGraph(NamedTuple):
    neighbors: NeighborLists
    bounds: ScoreUpperBounds
    families: RecordArray  # FAMILY
    links: RecordArray  # LINK
    hash_table: Int32Array  # family indices by key, with linear probing
    sizes: IntArray  # the number of families and the number of links in use
    parents: NodeIndices  # scratch, as are the next two
    candidates: NodeIndices
    log_posteriors: FloatArray


def create_parent_set_graph(neighbors: NeighborLists, bounds: ScoreUpperBounds, max_parents: int) -> ParentSetGraph:
    """Create an empty graph. It can hold at least one family of each node, and commits memory only as it fills."""
    pair_count, variable_count = len(neighbors.nodes), len(neighbors.offsets) - 1
    capacity = min(16 * pair_count**2 // variable_count, _MAX_LINKS) + 16 * (pair_count + variable_count) + (1 << 14)
    families, links = np.zeros(capacity // 4, FAMILY), np.empty(capacity, LINK)
    families[_INVALID_FAMILY] = (NEG_INF, 0, 0, 0, 0, True)
    hash_table = np.zeros(1 << (3 * len(families) // 2).bit_length(), np.int32)
    max_degree = int(np.diff(neighbors.offsets).max()) + max_parents + 1
    scratch = np.empty(max_parents + 1, np.int32), np.empty(max_degree, np.int32), np.empty(max_degree)
    return ParentSetGraph(neighbors, bounds, families, links, hash_table, np.array([1, 0]), *scratch)


def clear_graph(graph: ParentSetGraph) -> None:
    graph.hash_table[:], graph.sizes[:] = _INVALID_FAMILY, (1, 0)


@inline
def get_score_tolerance(log_posterior: float) -> float:
    """Return the rounding error of `log_posterior`. Accepting smaller gains would cycle among equivalent DAGs."""
    return 1e-7 + 1e-10 * abs(log_posterior)


@inline
def is_nearly_full(graph: ParentSetGraph) -> bool:
    return 8 * graph.sizes[0] > 7 * len(graph.families) or 8 * graph.sizes[1] > 7 * len(graph.links)


@inline
def get_log_posterior(graph: ParentSetGraph, family: int) -> float:
    return graph.families[family]["log_posterior"]


@inline_view
def get_removal_links(graph: ParentSetGraph, family: int) -> RecordArray:
    return graph.links[graph.families[family]["first_link"] : graph.families[family]["first_gain"]]


@inline
def find_removal_link(graph: ParentSetGraph, family: int, parent: int) -> int:
    """Return the link that removes `parent` from `family`, or -1 if it is not a parent."""
    for link in range(graph.families[family]["first_link"], graph.families[family]["first_gain"]):
        if graph.links[link]["removed"] == parent:
            return link
    return -1


@inline
def traverse_link(posterior: Posterior, graph: ParentSetGraph, child: int, family: int, link: int) -> int:
    """Return the family that `link`, one of the links of `family`, leads to."""
    record = graph.links[link]
    if record["family"] == _UNVISITED:
        record["family"] = _lookup_changed_family(posterior, graph, child, family, record["added"], record["removed"])
    return record["family"]


@inline
def optimize_family(posterior: Posterior, graph: ParentSetGraph, times: FloatArray, child: int, family: int) -> int:
    """Return the optimum of steepest ascent from `family`, adding only parents that precede `child` in `times`."""
    link = graph.families[family]["first_gain"]
    while link < graph.families[family]["end_link"]:
        added = graph.links[link]["added"]
        if added == _NO_NODE or times[added] < times[child]:
            successor = traverse_link(posterior, graph, child, family, link)
            if get_log_posterior(graph, successor) > get_log_posterior(graph, family):
                family, link = successor, graph.families[successor]["first_gain"]
                continue
        link += 1
    return family


@subroutine
def _lookup_changed_family(
    posterior: Posterior, graph: ParentSetGraph, child: int, family: int, added: int, removed: int
) -> int:
    """Return `family` with the parent `added` and without the parent `removed`. Either may be _NO_NODE."""
    count = 0
    for record in get_removal_links(graph, family):
        if record["removed"] != removed:
            graph.parents[count] = record["removed"]
            count += 1
    graph.parents[count] = added
    return lookup_family(posterior, graph, child, graph.parents[: count + (added != _NO_NODE)])


@subroutine
def lookup_family(posterior: Posterior, graph: ParentSetGraph, child: int, parents: NodeIndices) -> int:
    """Return the index of the family of `child` and `parents`. A new family is scored, linked and inserted."""
    key = hash_family(child, parents)
    bucket = key & (len(graph.hash_table) - 1)
    while graph.hash_table[bucket] != _INVALID_FAMILY:
        if graph.families[graph.hash_table[bucket]]["key"] == key:
            return graph.hash_table[bucket]
        bucket = (bucket + 1) & (len(graph.hash_table) - 1)
    if graph.sizes[0] == len(graph.families) or graph.sizes[1] + 2 * len(graph.candidates) > len(graph.links):
        return _INVALID_FAMILY
    baseline = compute_log_posterior(posterior, child, parents)
    if baseline == NEG_INF:
        return _INVALID_FAMILY
    family = graph.hash_table[bucket] = graph.sizes[0]
    graph.sizes[0] += 1
    entry = graph.families[family]
    entry["log_posterior"], entry["key"], entry["first_link"] = baseline, key, graph.sizes[1]
    for parent in parents:
        _append_link(graph.links, graph.sizes, _NO_NODE, parent, 0.0)
    entry["first_gain"] = graph.sizes[1]

    threshold, log_posteriors = baseline + get_score_tolerance(baseline), graph.log_posteriors
    if len(parents):
        compute_removal_log_posteriors(posterior, child, parents, log_posteriors)
    for slot, parent in enumerate(parents):
        if log_posteriors[slot] > threshold:
            _append_link(graph.links, graph.sizes, _NO_NODE, parent, log_posteriors[slot] - baseline)
    if len(parents) < len(graph.parents) - 1:
        count = 0
        for neighbor in get_neighbors(graph.neighbors, child):
            if find_index(parents, neighbor) < 0 and allows_edge(posterior.constraints, neighbor, child):
                graph.candidates[count] = neighbor
                count += 1
        count = prune_candidates(posterior, graph.bounds, child, parents, baseline, graph.candidates[:count])
        compute_addition_log_posteriors(posterior, child, parents, graph.candidates[:count], log_posteriors)
        for index, candidate in enumerate(graph.candidates[:count]):
            if log_posteriors[index] > threshold:
                _append_link(graph.links, graph.sizes, candidate, _NO_NODE, log_posteriors[index] - baseline)
    entry["end_link"] = graph.sizes[1]
    _sort_by_gain(graph.links[entry["first_gain"] : entry["end_link"]])
    return family


@subroutine
def add_swap_links(posterior: Posterior, graph: ParentSetGraph, child: int, family: int) -> None:
    """Link `family` to the better families in which one parent is replaced. This costs one lookup for each parent."""
    entry = graph.families[family]
    max_link_count = entry["end_link"] - entry["first_link"]
    for link in range(entry["first_link"], entry["first_gain"]):
        subset = graph.families[traverse_link(posterior, graph, child, family, link)]
        max_link_count += subset["end_link"] - subset["first_gain"]
    start = graph.sizes[1]
    if start + max_link_count > len(graph.links):
        return
    for record in graph.links[entry["first_link"] : entry["end_link"]]:
        _append_link(graph.links, graph.sizes, record["added"], record["removed"], record["gain"])
    for removal in get_removal_links(graph, family):
        subset = graph.families[removal["family"]]
        for record in graph.links[subset["first_gain"] : subset["end_link"]]:
            gain = subset["log_posterior"] + record["gain"] - entry["log_posterior"]
            if gain > 0 and record["removed"] == _NO_NODE and record["added"] != removal["removed"]:
                _append_link(graph.links, graph.sizes, record["added"], removal["removed"], gain)
    entry["first_gain"] += start - entry["first_link"]
    entry["first_link"], entry["end_link"], entry["has_swaps"] = start, graph.sizes[1], True
    _sort_by_gain(graph.links[entry["first_gain"] : entry["end_link"]])


@inline
def _append_link(links: RecordArray, sizes: IntArray, added: int, removed: int, gain: float) -> None:
    record = links[sizes[1]]
    record["added"], record["removed"], record["family"], record["gain"] = added, removed, _UNVISITED, gain
    sizes[1] += 1


@subroutine
def _sort_by_gain(links: RecordArray) -> None:
    """Insertion-sort `links` by descending gain. All must be unvisited: the `family` field is not preserved."""
    for start in range(1, len(links)):
        added, removed, gain = links[start]["added"], links[start]["removed"], links[start]["gain"]
        index = start
        while index > 0 and links[index - 1]["gain"] < gain:
            links[index] = links[index - 1]
            index -= 1
        links[index]["added"], links[index]["removed"], links[index]["gain"] = added, removed, gain
