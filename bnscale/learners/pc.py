"""`pc`: connects the pairs that no set of neighbors separates, then orients colliders (Spirtes and Glymour 1991).

Pairs are removed only between levels (Colombo and Maathuis 2014), and all other choices follow the strength of the
evidence, so the result does not depend on the column order.
"""

import time
from functools import partial
from itertools import combinations

import networkx as nx
import numpy as np

from bnscale._utils.arrays import FloatArray, NodeIndices
from bnscale.config.method import MethodSettings
from bnscale.graph.constraints import EdgeConstraints, get_required_edges, mark_allowed_edges
from bnscale.graph.dag import Edges
from bnscale.learners import single_graph
from bnscale.learners.base import Learner, LearnerContext
from bnscale.learners.sharded_tests import ShardedTestMapper
from bnscale.learners.single_graph import LearnedDag, TaskMapper, make_local_mapper, make_remote_mapper
from bnscale.posterior.summary import LearnerResult
from bnscale.scores.problem import Problem
from bnscale.search.independence import find_dependent_arcs, find_separating_sets, make_test_problem
from bnscale.search.orientation import orient_skeleton


class IndependenceTester:
    """Runs each level's tests as a few tasks. Pairs are listed strongest first."""

    def __init__(self, mapper: TaskMapper, constraints: EdgeConstraints, settings: MethodSettings) -> None:
        self._mapper, self._constraints, self._alpha = mapper, constraints, settings.alpha
        self._node_groups = single_graph.split_nodes(len(constraints.nodes))
        self._deadline, self.is_complete = single_graph.compute_deadline(settings), True

    def learn_dag(self, max_parents: int) -> LearnedDag:
        """Return one DAG, with at most `max_parents` parents for each node, of the class that the tests indicate."""
        found = self._mapper(find_dependent_arcs, [(self._alpha, children) for children in self._node_groups])
        arcs, strengths = (np.concatenate(part) for part in zip(*found, strict=True))
        is_allowed = mark_allowed_edges(self._constraints, arcs)
        arcs, strengths = np.sort(arcs[is_allowed], axis=1), strengths[is_allowed]
        kept = np.unique(arcs @ [len(self._constraints.nodes), 1], return_index=True)[1]
        kept = kept[np.argsort(-strengths[kept], kind="stable")]
        pairs, strengths, max_set_size = arcs[kept], strengths[kept], 0
        for size in range(1, max_parents + 1):
            if np.bincount(pairs.ravel()).max(initial=0) < size:
                break
            is_dependent = self._test_pairs(pairs, pairs, size)[0] <= self._alpha
            pairs, strengths = pairs[is_dependent], strengths[is_dependent]
            max_set_size = max_set_size if is_dependent.all() else size
        colliders = self.find_colliders(pairs, max_set_size)
        return LearnedDag(
            orient_skeleton(self._constraints, max_parents, pairs, strengths, colliders), self.is_complete
        )

    def find_colliders(self, pairs: Edges, max_set_size: int) -> list[tuple[int, int, int]]:
        """Return the triples of the skeleton `pairs` whose middle is not in the best smallest separator of its ends."""
        graph = nx.Graph([*pairs.tolist(), *get_required_edges(self._constraints).tolist()])
        may_be_parent = self._constraints.nodes["may_be_parent"]
        neighbors = (sorted(node for node in graph[middle] if may_be_parent[node]) for middle in graph)
        unshielded = {pair for nodes in neighbors for pair in combinations(nodes, 2) if not graph.has_edge(*pair)}
        ends, colliders = np.array(sorted(unshielded), np.int32).reshape(-1, 2), []
        for size in range(max_set_size + 1):
            p_values, sets = self._test_pairs(ends, pairs, size)
            for index in np.flatnonzero(is_separated := p_values > self._alpha):
                first, second = ends[index].tolist()
                middles = set(nx.common_neighbors(graph, first, second)).difference(sets[index].tolist())
                colliders += [(-round(p_values[index], 9), first, middle, second) for middle in middles]
            ends = ends[~is_separated]
        return [collider[1:] for collider in sorted(colliders)]

    def _test_pairs(self, pairs: Edges, skeleton: Edges, size: int) -> tuple[FloatArray, NodeIndices]:
        """Test `pairs` from both ends, given sets of `size` of that end's allowed parents in `skeleton`."""
        required, radix = np.sort(get_required_edges(self._constraints), axis=1), [len(self._constraints.nodes), 1]
        required = required[~np.isin(required @ radix, np.sort(skeleton, axis=1) @ radix)]
        arcs, given = _add_reversed(pairs), _add_reversed(np.concatenate([skeleton, required]))
        given = given[mark_allowed_edges(self._constraints, given)]
        given = given[np.argsort(given[:, 1], kind="stable")]
        tested = np.flatnonzero(self._constraints.nodes["may_be_parent"][arcs[:, 0]])
        tested = tested[np.argsort(arcs[tested, 1], kind="stable")]

        bounds = [children[0] for children in self._node_groups[1:]]
        parts = (np.split(edges, np.searchsorted(edges[:, 1], bounds)) for edges in (arcs[tested], given))
        seconds = (self._deadline - time.monotonic()) / len(self._node_groups)
        calls = [(self._alpha, size, seconds, *part) for part in zip(*parts, strict=True)]
        task_p_values, task_sets, is_complete = zip(*self._mapper(find_separating_sets, calls), strict=True)
        self.is_complete &= all(is_complete)

        p_values, sets = np.zeros(len(arcs)), np.zeros((len(arcs), size), np.int32)
        p_values[tested], sets[tested] = np.concatenate(task_p_values), np.concatenate(task_sets)
        better_end = np.arange(0, len(arcs), 2) + (p_values[1::2] > p_values[::2])
        return p_values[better_end], sets[better_end]


def _add_reversed(pairs: Edges) -> Edges:
    return np.hstack([pairs, pairs[:, ::-1]]).reshape(-1, 2)


def _learn_pc(problem: Problem, settings: MethodSettings, _rng: np.random.Generator) -> LearnedDag:
    mapper = make_local_mapper(make_test_problem(problem))
    return IndependenceTester(mapper, problem.constraints, settings).learn_dag(problem.max_parents)


def _run_pc(context: LearnerContext) -> LearnerResult:
    with context.timer.measure_stage("tests"):
        problem = context.executor.submit(make_test_problem, context.problem)
        sharded = ShardedTestMapper(context, problem) if context.statistics.is_sharded else None
        mapper = sharded or make_remote_mapper(context.executor, problem)
        settings = single_graph.limit_seconds(context.settings, context.timer)
        learned = IndependenceTester(mapper, context.constraints, settings).learn_dag(context.max_parents)
    is_complete, diagnostics = not sharded or sharded.is_complete, {"passes": sharded.pass_count} if sharded else {}
    is_finished = learned.is_finished and is_complete
    return LearnerResult("pc", is_finished, learned.edges, diagnostics=diagnostics, is_class_only=True)


LEARNER = Learner(
    partial(single_graph.run_single_graph, _learn_pc, run_parallel=_run_pc),
    sharded_tables="tests",
    uses_prior_mean=False,
)
