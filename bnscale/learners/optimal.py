"""`optimal`: a DAG, with a proof that none is better within stated limits on parents and candidates."""

import time
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bnscale._utils.arrays import NodeIndices
from bnscale.config.method import MethodSettings
from bnscale.exceptions import InputError
from bnscale.graph.constraints import EdgeConstraints, count_allowed_parents
from bnscale.graph.dag import Edges
from bnscale.learners import single_graph
from bnscale.learners.base import Learner, LearnerContext
from bnscale.learners.search import learn_by_one_restart, search_best_dag
from bnscale.learners.single_graph import LearnedDag, TaskMapper, make_local_mapper, make_remote_mapper, to_edges
from bnscale.posterior.summary import LearnerResult
from bnscale.scores.problem import Problem
from bnscale.search.batch_scoring import compute_addition_gains, get_allowed_parents
from bnscale.search.integer_program import OPTIMALITY_TOLERANCE, solve_integer_program
from bnscale.search.parent_sets import ParentSet, count_parent_sets, list_undominated_sets

AUTO_PARENT_SETS, MAX_PARENT_SETS = 500_000, 50_000_000  # over all nodes
MAX_VARIABLES = 2000
MIN_PARENT_LIMIT = 3
AUTO_MAX_STEPS = 80


class ProofLimits(NamedTuple):
    parent_count: int
    candidate_count: int
    covers_all_candidates: bool


def _choose_limits(constraints: EdgeConstraints, max_parents: int, settings: MethodSettings) -> ProofLimits:
    """Allow three parents, then as many candidates as can be scored quickly, then as many more parents."""
    allowed_counts = count_allowed_parents(constraints)[0]
    histogram, max_candidates = np.bincount(allowed_counts).tolist(), int(allowed_counts.max())

    def count_sets(parents: int, candidates: int) -> int:
        return sum(
            nodes * count_parent_sets(min(size, candidates), parents) for size, nodes in enumerate(histogram) if nodes
        )

    # A limit this low was set by the user, and the proof should cover it.
    parents = max_parents if max_parents <= 2 * MIN_PARENT_LIMIT else MIN_PARENT_LIMIT
    parents = max(parents, int(constraints.nodes["required_parents"].max()))
    if settings.candidates == "auto":
        candidates = min(max_candidates, parents)
        while candidates < max_candidates and count_sets(parents, candidates + 1) <= AUTO_PARENT_SETS:
            candidates += 1
    else:
        candidates = max_candidates if settings.candidates == "all" else min(settings.candidates, max_candidates)
    while parents < max_parents and count_sets(parents + 1, candidates) <= AUTO_PARENT_SETS:
        parents += 1
    if (set_count := count_sets(parents, candidates)) > MAX_PARENT_SETS or len(allowed_counts) > MAX_VARIABLES:
        raise InputError(
            f"method.name optimal takes at most {MAX_VARIABLES:,} variables and {MAX_PARENT_SETS:,} parent sets, and "
            f"this problem has {len(allowed_counts):,} and {set_count:,}. Lower method.candidates or "
            "model.max_parents, select fewer variables, or use method.name search."
        )
    return ProofLimits(parents, candidates, candidates == max_candidates)


def _run_optimal(context: LearnerContext) -> LearnerResult:
    limits = _choose_limits(context.constraints, context.max_parents, context.settings)
    start = search_best_dag(context, "auto", time_fraction=0.3).best.edges
    with context.timer.measure_stage("proof"):
        mapper = make_remote_mapper(context.executor, context.problem)
        settings = single_graph.limit_seconds(context.settings, context.timer)
        learned, proof = _prove_optimality(mapper, context.variable_count, start, limits, settings)
        if proof["gap"] is not None:
            log_posteriors, scores = context.executor.call(Problem.score_dag, context.problem, learned.edges)
            # As in best_log_score, constant variables are excluded.
            proof["bound"] = float(log_posteriors.sum() - scores[context.variables.is_constant].sum() + proof["gap"])
    return LearnerResult("optimal", learned.is_finished, learned.edges, diagnostics=proof)


def _learn_optimal(problem: Problem, settings: MethodSettings, rng: np.random.Generator) -> LearnedDag:
    limits = _choose_limits(problem.constraints, problem.max_parents, settings)
    start = learn_by_one_restart(problem, settings, rng).edges
    return _prove_optimality(make_local_mapper(problem), problem.variable_count, start, limits, settings)[0]


def _prove_optimality(
    mapper: TaskMapper, variable_count: int, start: Edges, limits: ProofLimits, settings: MethodSettings
) -> tuple[LearnedDag, dict[str, Any]]:
    """The families of `start` are included even beyond `limits`, so the result is never worse than it."""
    deadline = single_graph.compute_deadline(settings)
    groups = np.array_split(np.arange(variable_count), min(variable_count, 16))
    seconds = (deadline - time.monotonic()) / len(groups)
    lists = mapper(_list_parent_sets, [(children, start, limits, seconds) for children in groups])
    candidate_count = None if limits.covers_all_candidates else limits.candidate_count
    proof = {"max_parents": limits.parent_count, "candidates": candidate_count}
    if None in lists:
        return LearnedDag(start, False), proof | {"steps": 0, "bound": None, "gap": None}
    max_steps = AUTO_MAX_STEPS if settings.max_steps == "auto" else settings.max_steps
    sets = [parent_set for listed in lists for parent_set in listed]
    edges, diagnostics = mapper(_solve_program, [(sets, start, max_steps, deadline - time.monotonic())])[0]
    return LearnedDag(edges, diagnostics["gap"] <= OPTIMALITY_TOLERANCE), proof | diagnostics


def _list_parent_sets(
    problem: Problem, children: NodeIndices, start: Edges, limits: ProofLimits, seconds: float
) -> list[ParentSet] | None:
    """Return None if `seconds` run out."""
    posterior, deadline, sets = problem.create_posterior(), time.monotonic() + seconds, []
    for child in children.tolist():
        if time.monotonic() > deadline:
            return None
        candidates = get_allowed_parents(problem.constraints, child)
        if len(candidates) > limits.candidate_count:
            parents, successors = start[start[:, 1] == child, 0], start[start[:, 0] == child, 1]
            spouses = start[np.isin(start[:, 1], successors), 0]
            gains = compute_addition_gains(posterior, child, parents[: problem.max_parents - 1], candidates)
            blanket_keys = [np.isin(candidates, nodes) for nodes in (spouses, successors, parents)]
            candidates = candidates[np.lexsort([gains, *blanket_keys])[::-1][: limits.candidate_count]]
        sets += list_undominated_sets(posterior, child, candidates, limits.parent_count)
    return sets


def _solve_program(
    problem: Problem, sets: list[ParentSet], start: Edges, max_steps: int, seconds: float
) -> tuple[Edges, dict[str, Any]]:
    start_scores = enumerate(problem.score_dag(start).log_posteriors)
    all_sets = [ParentSet(child, tuple(start[start[:, 1] == child, 0]), score) for child, score in start_scores] + sets
    solution = solve_integer_program(all_sets, np.arange(problem.variable_count), max_steps, seconds)
    chosen = sorted(all_sets[index] for index in solution.chosen)
    gap = max(solution.bound - sum(family.log_posterior for family in chosen), 0.0)
    return to_edges([family.parents for family in chosen]), {
        "steps": solution.steps,
        "parent_sets": len(sets),
        "gap": gap,
    }


LEARNER = Learner(
    partial(single_graph.run_single_graph, _learn_optimal, run_parallel=_run_optimal),
    lambda settings, spec: _choose_limits(spec.constraints, spec.max_parents, settings),
)
