"""`polytree`: the spanning tree with the most mutual information, oriented by its colliders (Rebane and Pearl 1987)."""

from functools import partial

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from bnscale._utils.arrays import FloatArray
from bnscale.config.method import MethodSettings
from bnscale.graph.constraints import get_required_edges
from bnscale.graph.dag import Edges
from bnscale.graph.matrices import build_edge_matrix
from bnscale.learners.base import Learner
from bnscale.learners.pc import IndependenceTester
from bnscale.learners.single_graph import LearnedDag, make_local_mapper, run_single_graph, split_nodes
from bnscale.scores.posterior import Posterior
from bnscale.scores.problem import Problem
from bnscale.search.batch_scoring import compute_addition_gains, get_allowed_parents
from bnscale.search.independence import make_test_problem
from bnscale.search.orientation import orient_skeleton


def _learn_polytree(problem: Problem, settings: MethodSettings, _rng: np.random.Generator) -> LearnedDag:
    """Two neighbors of a node that are marginally independent are both its parents."""
    test_problem = make_test_problem(problem)
    tester = IndependenceTester(make_local_mapper(test_problem), problem.constraints, settings)
    pairs, strengths = _find_spanning_tree(problem, test_problem.create_posterior())
    edges = orient_skeleton(problem.constraints, problem.max_parents, pairs, strengths, tester.find_colliders(pairs, 0))
    return LearnedDag(edges, tester.is_complete)


def _find_spanning_tree(problem: Problem, posterior: Posterior) -> tuple[Edges, FloatArray]:
    """Return the maximum spanning tree that has the required edges, strongest first. Nodes are added in batches."""
    pairs = get_required_edges(problem.constraints)
    strengths = np.full(len(pairs), 1e3 * problem.row_count)  # exceeds any likelihood gain
    for children in split_nodes(problem.variable_count):
        arcs, gains = [pairs], [strengths]
        for child in children:
            candidates = get_allowed_parents(problem.constraints, child)
            child_gains = compute_addition_gains(posterior, child, candidates[:0], candidates)
            arcs.append(np.column_stack([candidates, np.full_like(candidates, child)])[child_gains > 0])
            gains.append(child_gains[child_gains > 0])
        tree = minimum_spanning_tree(
            build_edge_matrix(np.vstack(arcs), problem.variable_count, -np.hstack(gains))
        ).tocoo()
        pairs, strengths = np.column_stack(tree.coords), -tree.data
    order = np.argsort(-strengths, kind="stable")
    return pairs[order], strengths[order]


LEARNER = Learner(partial(run_single_graph, _learn_polytree), uses_prior_mean=False)
