"""The stage that computes `importance` on the cluster, and extends the edge table to a long ranking."""

from dataclasses import replace
from itertools import chain
from operator import add

import numpy as np
import pandas as pd

from bnscale.bagging.strengths import compute_bag_strengths, count_strength_bags
from bnscale.grn.importance import average_strengths, compute_gene_profiles, find_modules, rank_edges
from bnscale.learners.base import LearnerContext
from bnscale.learners.half_samples import batch_half_samples, check_bagging_rows
from bnscale.posterior.estimates import MIN_REPORTED_ADJACENCY
from bnscale.posterior.summary import LearnerResult


def add_importance(context: LearnerContext, result: LearnerResult) -> LearnerResult:
    """Add the regression importance for the problem of `context` to the edges of `result`."""
    nodes, executor, provider, spec = (
        context.constraints.nodes,
        context.executor,
        context.statistics,
        context.problem_spec,
    )
    if result.edges is None or not (nodes["may_be_parent"].any() and nodes["may_be_child"].any()):
        return result
    check_bagging_rows(context.variables.row_count)
    done_count, done_sum = result.strengths or (0, None)
    bag_count = count_strength_bags(nodes) if context.timer.seconds_left > 0 else max(done_count, 2)
    with context.timer.measure_stage("importance") as progress:
        batches = batch_half_samples(context, "bag", range(done_count, bag_count))
        tasks = (provider.reduce_halves(halves, add, compute_bag_strengths, spec) for halves in batches)
        sums = executor.limit_in_flight(tasks, len(batches), progress, provider.tasks_per_thread)
        total = executor.reduce(add, chain([executor.broadcast_value(done_sum)] if done_count else [], sums))
        # Separate tasks, one at a time, let a worker spill the inputs of the others, which take hundreds of MB each.
        executor.wait_for_tasks([by_gene := executor.submit(average_strengths, spec, total, bag_count)])
        del total
        profiles = executor.submit(compute_gene_profiles, spec, provider.resident, provider.sample_rows())
        executor.wait_for_tasks([modules := executor.submit(find_modules, spec, profiles, by_gene)])
        del profiles
        ranking = executor.call(rank_edges, context.problem, spec, provider.resident, modules, by_gene)
    ranked = pd.DataFrame(ranking.edges.astype(np.int64), columns=["source", "target"])
    merged = result.edges.merge(ranked.assign(importance=ranking.importance), how="outer", on=["source", "target"])
    # The regressions do not identify direction, but the DAGs may, as far as the regulators' RNA is informative.
    reverse_excess = (merged["adjacency"] - 2 * merged["probability"]).clip(lower=0).fillna(0.0)
    merged["importance"] *= 1 - 0.9 * ranking.regression_weight * reverse_excess
    edges = merged[(merged["adjacency"] >= MIN_REPORTED_ADJACENCY) | merged["importance"].notna()].fillna(0.0)
    diagnostics = result.diagnostics | {"regression_weight": ranking.regression_weight}
    return replace(result, edges=edges, diagnostics=diagnostics, strengths=None)
