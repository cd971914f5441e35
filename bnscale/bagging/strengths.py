"""Edge strengths: the variance that a parent alone explains if every variable is treated as a sink."""

import numpy as np
from scipy import sparse

from bnscale._utils.arrays import FloatArray, RecordArray
from bnscale._utils.random import create_rng_state
from bnscale.bagging.problem import build_bag_problem
from bnscale.bagging.sinks import ParentSelection, select_parents
from bnscale.graph.dag import Edges
from bnscale.graph.matrices import build_edge_matrix
from bnscale.scores.local_models.base import ProblemSpec
from bnscale.scores.problem import Problem
from bnscale.stats.sufficient import SufficientStatistics

MIN_RANKED_PAIRS = 100_000


def count_strength_bags(nodes: RecordArray) -> int:
    """Return over how many bags to average the strengths between `nodes`. Small problems gain most from more."""
    return 2 * int(np.clip(4e6 // max(nodes["may_be_parent"].sum() * len(nodes), 1), 8, 64))


def count_edges_per_child(edge_count: int, child_count: int) -> int:
    """Return enough edges for each child to contain the overall top `edge_count`, without memory that grows with p²."""
    return max(50, 4 * edge_count // child_count)


def compute_bag_strengths(half: SufficientStatistics, rng: np.random.Generator, spec: ProblemSpec) -> sparse.csr_array:
    """Return the edge strengths of the problem `spec` on the half-sample `half`."""
    return compute_edge_strengths(build_bag_problem(spec, half), rng)


def compute_edge_strengths(problem: Problem, rng: np.random.Generator) -> sparse.csr_array:
    """Return the variance that each child's strongest parents explain in `problem`, as a source × target matrix."""
    children = np.flatnonzero(problem.constraints.nodes["may_be_child"])
    selections = select_parents(problem, children, create_rng_state(rng))
    return build_strength_matrix([list_strong_edges(one, len(children)) for one, _ in selections], problem)


def list_strong_edges(selection: ParentSelection, child_count: int) -> tuple[Edges, FloatArray]:
    """Return the strongest edges into each child in `selection`, which is a batch of `child_count` children."""
    explained = selection.explained
    index = explained.shape[1] - count_edges_per_child(MIN_RANKED_PAIRS, child_count) - 1
    thresholds = np.partition(explained, index, axis=1)[:, index, None] if index >= 0 else 0.0
    return selection.list_edges(explained, explained > thresholds)


def build_strength_matrix(parts: list[tuple[Edges, FloatArray]], problem: Problem) -> sparse.csr_array:
    """Join the `parts` of `list_strong_edges` into a matrix over the variables of `problem`."""
    edges, strengths = map(np.concatenate, zip(*parts, strict=True))
    return build_edge_matrix(edges, problem.variable_count, strengths)
