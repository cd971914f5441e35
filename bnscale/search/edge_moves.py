"""Hill-climbing moves on a DAG: the best single-edge addition, removal or reversal that is not tabu."""

import numpy as np

from bnscale._utils.arrays import Float32Array, FloatArray, Int32Array, NodeIndices, UInt64Array
from bnscale._utils.jit import inline, kernel
from bnscale._utils.math import NEG_INF, find_index
from bnscale.graph.dag import Dag, Edges, add_parent, find_topological_order, get_parents, has_edge, remove_slot
from bnscale.scores.problem import Problem
from bnscale.search.batch_scoring import get_allowed_parents, score_parent_sets
from bnscale.search.initialization import make_required_dag


class EdgeClimber:
    """A DAG of `problem`, with the gain in log posterior from adding or removing each possible edge."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._posterior, variable_count = problem, problem.create_posterior(), problem.variable_count
        self.dag, self.log_posteriors = problem.build_dag(make_required_dag(problem)), np.empty(variable_count)
        self._gains: Float32Array = np.empty((variable_count, variable_count), np.float32)  # [child, parent]
        self._best_additions = np.empty(variable_count)
        self._ancestors = np.empty((variable_count, -(-variable_count // 64)), np.uint64)  # one bitset per node
        for child in range(variable_count):
            self._update_gains(child)

    def set_edges(self, edges: Edges) -> None:
        """Replace the DAG with `edges`."""
        previous, self.dag = self.dag, self._problem.build_dag(edges)
        for child in range(len(self.log_posteriors)):
            if set(self._get_parents(self.dag, child)) != set(self._get_parents(previous, child)):
                self._update_gains(child)

    def apply_best_move(self, tabu_pairs: Int32Array) -> list[int]:
        """Apply the best move outside `tabu_pairs`, and return its two nodes in ascending order, or [] if none exists.

        A pair of nodes i < j is encoded as i * variable_count + j.
        """
        order = find_topological_order(self.dag)
        parent, child, is_reversal = _apply_best_move(
            self.dag, order, self._gains, self._best_additions, tabu_pairs, self._ancestors
        )
        if child < 0:
            return []
        for node in (child, parent) if is_reversal else (child,):
            self._update_gains(node)
        return sorted([parent, child])

    @staticmethod
    def _get_parents(dag: Dag, child: int) -> NodeIndices:
        return dag.parents[child, : dag.parent_counts[child]]

    def _update_gains(self, child: int) -> None:
        parents, candidates = self._get_parents(self.dag, child), get_allowed_parents(self._problem.constraints, child)
        candidates = candidates[: len(candidates) * (len(parents) < self._problem.max_parents)]
        (baseline,), (extended,) = score_parent_sets(self._posterior, child, parents[None], candidates)
        self.log_posteriors[child], self._gains[child] = baseline, NEG_INF
        self._gains[child, candidates] = extended - baseline
        self._best_additions[child] = self._gains[child].max()
        if len(parents):
            subsets = np.array([np.delete(parents, slot) for slot in range(len(parents))])
            self._gains[child, parents] = score_parent_sets(self._posterior, child, subsets, parents[:0])[0] - baseline


@kernel
def _apply_best_move(
    dag: Dag, order: NodeIndices, gains: Float32Array, best_additions: FloatArray, tabu_pairs: Int32Array,
    ancestors: UInt64Array,
) -> tuple[int, int, bool]:  # fmt: skip
    """Apply the best move that keeps `dag` acyclic. Return its source and target (or -1), and whether it reverses."""
    _mark_ancestors(dag, order, ancestors)
    best_gain, source, target, is_reversal = NEG_INF, -1, -1, False
    for child in range(len(order)):
        for parent in get_parents(dag, child):
            removal_gain, reversal_gain = gains[child, parent], gains[child, parent] + gains[parent, child]
            if max(removal_gain, reversal_gain) > best_gain and not _is_tabu(tabu_pairs, parent, child, len(order)):
                if removal_gain > best_gain:
                    best_gain, source, target, is_reversal = removal_gain, parent, child, False
                if reversal_gain > best_gain and not _has_indirect_path(dag, ancestors, parent, child):
                    best_gain, source, target, is_reversal = reversal_gain, parent, child, True
        if best_additions[child] > best_gain:
            for node, gain in enumerate(gains[child]):
                is_better = gain > best_gain and not _has_ancestor(ancestors, node, child)
                if is_better and not has_edge(dag, node, child) and not _is_tabu(tabu_pairs, node, child, len(order)):
                    best_gain, source, target, is_reversal = gain, node, child, False
    if target >= 0:
        _toggle_edge(dag, source, target)
    if is_reversal:
        _toggle_edge(dag, target, source)
    return source, target, is_reversal


@inline
def _toggle_edge(dag: Dag, parent: int, child: int) -> None:
    slot = find_index(get_parents(dag, child), parent)
    if slot >= 0:
        remove_slot(dag, child, slot)
    else:
        add_parent(dag, child, parent)


@inline
def _mark_ancestors(dag: Dag, order: NodeIndices, ancestors: UInt64Array) -> None:
    for child in order:
        ancestors[child] = 0
        for parent in get_parents(dag, child):
            ancestors[child, parent >> 6] |= np.uint64(1) << np.uint64(parent & 63)
            for word in range(ancestors.shape[1]):
                ancestors[child, word] |= ancestors[parent, word]


@inline
def _has_ancestor(ancestors: UInt64Array, node: int, ancestor: int) -> bool:
    return ancestors[node, ancestor >> 6] >> np.uint64(ancestor & 63) & np.uint64(1) != 0


@inline
def _has_indirect_path(dag: Dag, ancestors: UInt64Array, parent: int, child: int) -> bool:
    for spouse in get_parents(dag, child):
        if _has_ancestor(ancestors, spouse, parent):
            return True
    return False


@inline
def _is_tabu(tabu_pairs: Int32Array, first: int, second: int, variable_count: int) -> bool:
    return find_index(tabu_pairs, min(first, second) * variable_count + max(first, second)) >= 0
