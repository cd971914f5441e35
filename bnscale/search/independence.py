"""Conditional independence tests, batched by node: G² for discrete data, Fisher's z for continuous data.

Both derive from the log-likelihood gain of one additional parent, so they need only the statistics of the score.
"""

import itertools
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import FloatArray, NodeIndices
from bnscale.graph.constraints import make_constraints
from bnscale.graph.dag import Edges, make_empty_edges
from bnscale.scores.posterior import Posterior
from bnscale.scores.problem import Problem
from bnscale.search.batch_scoring import get_allowed_parents, score_parent_sets

MAX_TESTS = 200_000  # per node and conditioning set size: a hub has too many subsets to enumerate
TestRunner = Callable[[Problem, Posterior, int, NodeIndices, NodeIndices], tuple[FloatArray, FloatArray]]


class SeparatingSets(NamedTuple):
    """For each arc, its largest p-value and the conditioning set that gave it."""

    p_values: FloatArray
    sets: NodeIndices
    is_complete: bool  # False if MAX_TESTS or the time limit left sets untested


def make_test_problem(problem: Problem) -> Problem:
    """Return `problem` with a log-likelihood score and no edge priors, because tests depend only on the data."""
    constraints = make_constraints(problem.constraints.nodes, make_empty_edges(), np.empty(0))
    return replace(problem.to_likelihood(), constraints=constraints)


def run_independence_tests(
    problem: Problem, posterior: Posterior, child: int, sets: NodeIndices, candidates: NodeIndices
) -> tuple[FloatArray, FloatArray]:
    """Return log-likelihood ratios and p-values, by set and candidate. An untestable pair has the p-value 0."""
    base, extended = score_parent_sets(posterior, child, sets, candidates)
    is_testable = np.isfinite(extended) & np.isfinite(base)[:, None]
    gains = np.subtract(extended, base[:, None], out=np.zeros_like(extended), where=is_testable).clip(0.0)
    return gains, problem.local_model.compute_p_values(gains, child, sets, candidates) * is_testable


def find_dependent_arcs(
    problem: Problem, alpha: float, children: NodeIndices, run_tests: TestRunner = run_independence_tests
) -> tuple[Edges, FloatArray]:
    """Return the arcs into `children` that are marginally dependent at level `alpha`, with log-likelihood ratios."""
    posterior, arcs, log_ratios = problem.create_posterior(), [], []
    for child in children:
        candidates = get_allowed_parents(problem.constraints, child)
        gains, p_values = run_tests(problem, posterior, child, np.empty((1, 0), np.int32), candidates)
        is_dependent = p_values[0] <= alpha
        arcs.append(np.column_stack([candidates, np.full_like(candidates, child)])[is_dependent])
        log_ratios.append(gains[0, is_dependent])
    return np.concatenate(arcs), np.concatenate(log_ratios)


def find_separating_sets(
    problem: Problem, alpha: float, size: int, seconds: float, arcs: Edges, given_arcs: Edges,
    run_tests: TestRunner = run_independence_tests,
) -> SeparatingSets:  # fmt: skip
    """Test each of `arcs` at level `alpha`, conditioning on `size` sources of the `given_arcs` into its target.

    Both arrays are sorted by target. Sets are tested in the order of `given_arcs`, in batches of doubling size, for up
    to `seconds`. A separated arc is excluded from later batches.
    """
    posterior, deadline, is_complete = problem.create_posterior(), time.monotonic() + seconds, True
    p_values, sets = np.zeros(len(arcs)), np.full((len(arcs), size), -1, np.int32)
    for child in np.unique(arcs[:, 1]):
        arc_indices = np.arange(*np.searchsorted(arcs[:, 1], [child, child + 1]))
        sources = given_arcs[slice(*np.searchsorted(given_arcs[:, 1], [child, child + 1])), 0]
        remaining, test_count, batch_size = itertools.combinations(sources.tolist(), size), 0, 8
        while len(arc_indices) and (batch := list(itertools.islice(remaining, batch_size))):
            if test_count > MAX_TESTS or time.monotonic() > deadline:
                is_complete = False
                break
            batch_sets = np.array(batch, np.int32)
            batch_p_values = run_tests(problem, posterior, child, batch_sets, arcs[arc_indices, 0])[1]
            p_values[arc_indices] = batch_p_values.max(axis=0)
            sets[arc_indices] = batch_sets[batch_p_values.argmax(axis=0)]
            arc_indices = arc_indices[p_values[arc_indices] <= alpha]
            test_count, batch_size = test_count + batch_p_values.size, 2 * batch_size
    return SeparatingSets(p_values, sets, is_complete)
