"""`exact`: edge posteriors by summation over every DAG or order."""

import math
from functools import partial

import numpy as np
import pandas as pd

from bnscale._utils.arrays import BoolArray, IntArray, UInt64Array
from bnscale._utils.random import create_rng, create_rng_state
from bnscale.config.method import MethodSettings
from bnscale.exceptions import InputError
from bnscale.graph.constraints import EdgeConstraints
from bnscale.graph.dag import Edges
from bnscale.learners.base import Learner, LearnerContext
from bnscale.mcmc.edge_counts import decode_edges, encode_dag
from bnscale.mcmc.exact import MAX_EXACT_VARIABLES, NodeFamilies, compute_exact_posterior, score_all_families
from bnscale.posterior.estimates import MIN_REPORTED_ADJACENCY
from bnscale.posterior.summary import LearnerResult
from bnscale.preprocessing.dataset_spec import DatasetSpec
from bnscale.search.initialization import make_required_dag

_MAX_DRAWS = 100_000
_MAX_AUTO_SECONDS = 10.0
_FAMILY_SECONDS, _COUNTED_ROW_SECONDS, _MIXED_ROW_SECONDS = 3e-7, 5e-9, 5e-8


def estimate_family_seconds(counted_rows: int, feature_count: float = 0) -> float:
    """Return the time to score a typical family from `counted_rows` discrete rows and `feature_count` Gram columns."""
    return max(_FAMILY_SECONDS, 3e-10 * (feature_count / 2) ** 3) + _COUNTED_ROW_SECONDS * counted_rows


def estimate_exact_seconds(size: int, max_parents: int, space: str, family_seconds: float) -> float:
    """Return the time to sum over `space` for `size` variables, if scoring a family takes `family_seconds`."""
    family_count = size * sum(math.comb(size - 1, parent_count) for parent_count in range(max_parents + 1))
    return family_count * family_seconds + 3**size * 5e-9 * (space == "dag") + size**2 * 2**size * 1e-8


def is_exact_affordable(
    is_continuous: BoolArray, row_count: int, max_parents: int, space: str, family_seconds: float | None = None
) -> bool:
    """Return whether summing over `space` should take a few seconds, and at most one longer than sampling it.

    `family_seconds` replaces the time that the variables' plain model takes to score a family.
    """
    size = len(is_continuous)
    if size > min(MAX_EXACT_VARIABLES.values()):
        return False
    row_seconds = 0.0 if is_continuous.all() else _MIXED_ROW_SECONDS if is_continuous.any() else _COUNTED_ROW_SECONDS
    plain_seconds, estimate = _FAMILY_SECONDS + row_seconds * row_count, partial(estimate_exact_seconds, size)
    # A chain also scores up to 1000 families for each node.
    is_competitive = estimate(max_parents, space, plain_seconds) - 1000 * size * plain_seconds < 1.0
    return is_competitive and estimate(max_parents, space, family_seconds or plain_seconds) < _MAX_AUTO_SECONDS


def _check_variable_count(settings: MethodSettings, spec: DatasetSpec) -> None:
    if len(spec.names) > (limit := MAX_EXACT_VARIABLES[settings.space]):
        raise InputError(
            f"method.name exact takes at most {limit} variables in {settings.space} space, and this problem has "
            f"{len(spec.names):,}. Use method.name mcmc, or select fewer with data.variables."
        )


def _run_exact(context: LearnerContext) -> LearnerResult:
    executor, settings, problem = context.executor, context.settings, context.problem
    # The CPDAG columns are estimated from draws: enough that the tolerance is four standard errors.
    draw_count = max(context.sample_count, min(round((2 / settings.tolerance) ** 2), _MAX_DRAWS))
    with context.timer.measure_stage("scores") as progress:
        executor.call(make_required_dag, problem)  # rejects required parents that cannot be scored
        nodes = list(
            executor.map_tasks(score_all_families, ((problem, child) for child in range(context.variable_count)))
        )
        executor.wait_for_tasks(nodes, progress)
    with context.timer.measure_stage("sums"):
        rng_state = create_rng_state(create_rng(context.seed, "exact"))
        edges, best, dags = executor.call(
            _sum_graphs, context.constraints, settings.space, draw_count, rng_state, *nodes
        )
    return LearnerResult("exact", True, best, edges, dags[: context.sample_count], {"draws": draw_count})


def _sum_graphs(
    constraints: EdgeConstraints, space: str, draw_count: int, rng_state: UInt64Array, *nodes: NodeFamilies
) -> tuple[pd.DataFrame, Edges, list[IntArray]]:
    posterior = compute_exact_posterior(space, draw_count, rng_state, *nodes)
    distinct_dags = [encode_dag(edges, constraints) for edges in posterior.dags]
    dags = [distinct_dags[index] for index in posterior.draws]
    edges, is_compelled = decode_edges(np.concatenate(dags), len(nodes))
    edge_counts, compelled_counts = np.zeros((2, len(nodes), len(nodes)))
    np.add.at(edge_counts, tuple(edges.T), 1)
    np.add.at(compelled_counts, tuple(edges.T), is_compelled)

    probability = posterior.probabilities
    adjacency = np.minimum(probability + probability.T, 1.0)
    # Scaling the exact probability keeps adjacency = compelled in each direction + reversible.
    compelled = probability * compelled_counts / np.maximum(edge_counts, 1)
    reversible = np.maximum(adjacency - (compelled + compelled.T), 0.0)
    columns = {"probability": probability, "adjacency": adjacency, "compelled": compelled, "reversible": reversible}
    is_reported = adjacency >= MIN_REPORTED_ADJACENCY
    table = pd.DataFrame(np.argwhere(is_reported), columns=["source", "target"])
    table = table.assign(**{name: matrix[is_reported] for name, matrix in columns.items()}, mcse=0.0)
    return table, posterior.best_edges, dags


LEARNER = Learner(_run_exact, _check_variable_count)
