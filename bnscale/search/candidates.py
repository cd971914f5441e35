"""Candidate parents, ranked by conditional gain: the increase in a node's log posterior from one additional parent."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray, NodeIndices
from bnscale._utils.jit import inline, inline_view, kernel, subroutine
from bnscale._utils.math import NEG_INF, copy_array, find_argmax
from bnscale.graph.constraints import EdgeConstraints, allows_edge
from bnscale.graph.dag import Dag, Edges, get_parents
from bnscale.graph.matrices import build_edge_matrix
from bnscale.scores.posterior import (
    Posterior,
    compute_addition_log_posteriors,
    compute_log_posterior,
    compute_removal_log_posteriors,
)
from bnscale.search.screening import CandidateScreen, screen_candidates
from bnscale.search.upper_bounds import NO_UPPER_BOUNDS, ScoreUpperBounds, prune_candidates

_POOL_LIST_LENGTH = 16
_SAMPLED_PER_LIST = 4  # expected number of candidates that a round samples from each list of a pool
_MAX_WEAK_PARENT_GAIN = 3.0  # in log units


class RankedCandidates(NamedTuple):
    """Two lists for each node, sorted by descending gain: candidates that precede it in the order, and that follow."""

    nodes: NodeIndices  # shape (variable_count, 2, list_length), padded with -1
    gains: FloatArray


class NeighborLists(NamedTuple):
    """For each node, the parents that the search considers, in compressed sparse row format."""

    offsets: IntArray
    nodes: NodeIndices


@dataclass(frozen=True)
class CandidatePool:
    """Near-duplicates of one parent can displace another from a short list, so lists are long and are sampled."""

    marginal: RankedCandidates  # from the first scan, before other parents could explain their gains away
    conditional: RankedCandidates  # given the current parents
    scanned_log_posteriors: FloatArray  # a node is rescanned when its log posterior differs from this
    top_count: int  # every round uses this many of each conditional list, even if their gains are not positive

    @classmethod
    def create_empty(cls, variable_count: int, top_count: int = 3) -> "CandidatePool":
        marginal, conditional = (make_empty_candidates(variable_count, _POOL_LIST_LENGTH) for _ in range(2))
        return cls(marginal, conditional, np.full(variable_count, np.nan), top_count)

    def get_top_edges(self, count: int) -> tuple[Edges, FloatArray]:
        """Return the first `count` candidates of each conditional list as edges, with their gains."""
        return get_candidate_edges(self._slice_ranks(slice(count)))

    def sample_edges(self, rng: np.random.Generator) -> Edges:
        """Return the top candidates, and a random sample of the others that have a positive gain."""
        edges = [self.get_top_edges(self.top_count)[0]]
        for nodes, gains in (self._slice_ranks(slice(self.top_count, None)), self.marginal):
            has_gain = gains > 0
            is_sampled = has_gain & (rng.random(gains.shape) * has_gain.sum(axis=-1, keepdims=True) < _SAMPLED_PER_LIST)
            edges.append(get_candidate_edges(RankedCandidates(np.where(is_sampled, nodes, -1), gains))[0])
        return np.concatenate(edges)

    def _slice_ranks(self, ranks: slice) -> RankedCandidates:
        return RankedCandidates(self.conditional.nodes[..., ranks], self.conditional.gains[..., ranks])


def make_empty_candidates(variable_count: int, list_length: int) -> RankedCandidates:
    """Allocate two empty lists of `list_length` for each of `variable_count` nodes."""
    shape = (variable_count, 2, list_length)
    return RankedCandidates(np.full(shape, -1, np.int32), np.full(shape, NEG_INF))


def update_candidates(
    posterior: Posterior, dag: Dag, times: FloatArray, children: NodeIndices, ranked: RankedCandidates,
    bounds: ScoreUpperBounds = NO_UPPER_BOUNDS, screen: CandidateScreen | None = None,
) -> None:  # fmt: skip
    """Refill `ranked` for `children`: score every allowed addition to their parents in `dag`, ordered by `times`."""
    scratch, reduced_parents = np.empty((2, len(times)), np.int32)
    buffers = scratch, reduced_parents, np.empty(len(times))
    _rank_candidates(posterior, bounds, screen, dag, times, children, ranked, *buffers)


def get_candidate_edges(ranked: RankedCandidates) -> tuple[Edges, FloatArray]:
    """Return the entries of `ranked` as (candidate, child) edges, with their gains."""
    is_filled = ranked.nodes >= 0
    edges = np.column_stack([ranked.nodes[is_filled], np.nonzero(is_filled)[0]])
    return edges.astype(np.int32), ranked.gains[is_filled]


def build_neighbor_lists(constraints: EdgeConstraints, edges: Edges, candidate_edges: Edges) -> NeighborLists:
    """Link each node to its candidates and Markov blanket, symmetrically: one-sided lists would force directions."""
    may_be_parent = constraints.nodes["may_be_parent"]
    # Two parents of a child are relevant to each other only if their edges into it could be reversed.
    reversible = build_edge_matrix(edges[may_be_parent[edges[:, 1]]], len(may_be_parent))
    pairs = np.concatenate([edges, candidate_edges, np.column_stack((reversible @ reversible.T).nonzero())])
    pairs = np.concatenate([pairs, pairs[:, ::-1]])
    matrix = build_edge_matrix(pairs[may_be_parent[pairs[:, 1]] & (pairs[:, 0] != pairs[:, 1])], len(may_be_parent))
    return NeighborLists(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32))


@inline_view
def get_neighbors(neighbors: NeighborLists, node: int) -> NodeIndices:
    return neighbors.nodes[neighbors.offsets[node] : neighbors.offsets[node + 1]]


@subroutine
def list_candidates(constraints: EdgeConstraints, child: int, parents: NodeIndices, candidates: NodeIndices) -> int:
    """Write the allowed parents of `child` that are not in `parents` into `candidates`, and return their count."""
    for node in range(len(candidates)):
        candidates[node] = allows_edge(constraints, node, child)
    for parent in parents:
        candidates[parent] = False
    count = 0
    for node in range(len(candidates)):
        if candidates[node]:
            candidates[count] = node
            count += 1
    return count


@kernel
def _rank_candidates(
    posterior: Posterior, bounds: ScoreUpperBounds, screen: CandidateScreen | None, dag: Dag, times: FloatArray,
    children: NodeIndices, ranked: RankedCandidates, scratch: NodeIndices, reduced_parents: NodeIndices,
    log_posteriors: FloatArray,
) -> None:  # fmt: skip
    max_parents = dag.parents.shape[1]
    for child in children:
        parents = get_parents(dag, child)
        ranked.nodes[child] = -1
        ranked.gains[child] = NEG_INF
        if not posterior.constraints.nodes[child]["may_be_child"]:
            continue
        baseline = compute_log_posterior(posterior, child, parents)
        if len(parents):
            # A parent masks candidates that correlate with it, so omit the weakest if it is weak or no slot is free.
            compute_removal_log_posteriors(posterior, child, parents, log_posteriors)
            weakest = find_argmax(log_posteriors[: len(parents)])
            if log_posteriors[weakest] > (NEG_INF if len(parents) == max_parents else baseline - _MAX_WEAK_PARENT_GAIN):
                copy_array(parents, reduced_parents)
                reduced_parents[weakest] = parents[-1]
                parents, baseline = reduced_parents[: len(parents) - 1], log_posteriors[weakest]
        if len(parents) == max_parents:
            continue
        if screen is None:
            count = list_candidates(posterior.constraints, child, parents, scratch)
        else:
            count = screen_candidates(posterior, screen, child, parents, times, ranked.gains.shape[2], scratch)
        candidates = scratch[: prune_candidates(posterior, bounds, child, parents, baseline, scratch[:count])]
        compute_addition_log_posteriors(posterior, child, parents, candidates, log_posteriors)
        for index, candidate in enumerate(candidates):
            side = int(times[candidate] > times[child])
            gain = log_posteriors[index] - baseline
            if gain > ranked.gains[child, side, -1]:
                _insert_sorted(ranked.nodes[child, side], ranked.gains[child, side], candidate, gain)


@inline
def _insert_sorted(nodes: NodeIndices, gains: FloatArray, node: int, gain: float) -> None:
    index = len(nodes) - 1
    while index > 0 and gains[index - 1] < gain:
        nodes[index], gains[index] = nodes[index - 1], gains[index - 1]
        index -= 1
    nodes[index], gains[index] = node, gain
