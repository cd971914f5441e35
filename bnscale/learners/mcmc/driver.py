"""Advances the chains in segments. Decisions depend on sweep counts alone, unless `method.max_seconds` is set."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bnscale._utils.progress import StageProgress
from bnscale._utils.random import create_rng, create_rng_state
from bnscale.io.checkpoints.store import Checkpoint
from bnscale.learners.base import LearnerContext
from bnscale.learners.exact import is_exact_affordable
from bnscale.learners.mcmc import convergence
from bnscale.learners.mcmc.adaptation import ADAPTATION_GROWTH, FIRST_ADAPTATION_SWEEP, adapt_proposals
from bnscale.learners.mcmc.history import ChainHistory, ChainSet
from bnscale.learners.search import run_restarts
from bnscale.mcmc.exact import compute_exact_posterior, score_all_families
from bnscale.mcmc.isolated_modes import find_isolated_modes
from bnscale.mcmc.proposals import AdaptationData, build_proposal_tables
from bnscale.mcmc.segment import SegmentSpec, run_segment, start_chain
from bnscale.parallel.executor import Future
from bnscale.posterior.summary import LearnerResult
from bnscale.scores.problem import Problem
from bnscale.search.interactions import Triples
from bnscale.search.restart import GREEDY_DESCENT, ONE_ROUND, SearchResult, search_dag

_NODE_SWEEPS_PER_SEGMENT = 400_000  # a few seconds


@dataclass
class SamplerState:
    """The contents of a checkpoint."""

    chains: ChainSet
    adaptation: AdaptationData
    next_adaptation: int  # these three are sweep counts
    next_check: int
    expected_total: int
    is_reproducible: bool = True  # false once the time limit has shortened a segment
    note: str = ""  # for the progress display


def run_mcmc(context: LearnerContext) -> LearnerResult:
    """Sample the posterior of `context.problem`, starting each chain from a search result."""
    executor, settings, (starts, pairs) = context.executor, context.settings, run_restarts(context, time_fraction=0.4)
    starts = _include_optimum(context, starts, pairs)
    # Under a minute for each chain at the default tolerance, and longer only for very many variables.
    auto_sweeps = round(np.clip(1e7 / context.variable_count, 1000, 1e5) * max(1.0, (0.05 / settings.tolerance) ** 2))
    max_sweeps = auto_sweeps if settings.max_steps == "auto" else settings.max_steps
    with context.timer.measure_stage("sampling") as progress:
        start_scores = [start.log_posterior for start in starts]
        checkpoint = context.open_checkpoint("chains", settings.tolerance, max_sweeps, start_scores)
        state = checkpoint.load() or _initialize_chains(context, starts, pairs, max_sweeps)
        chains, proposals = state.chains, executor.submit(build_proposal_tables, context.problem, state.adaptation)
        while True:
            _advance_to_check(context, state, proposals, checkpoint, progress)
            check, sweep_count = convergence.check_convergence(chains, settings.tolerance), chains.sweep_count
            is_stuck = settings.name == "auto" and convergence.are_chains_stuck(sweep_count, check.stuck_fraction)
            if check.is_converged or is_stuck or sweep_count >= max_sweeps or context.timer.seconds_left <= 0:
                break
            if sweep_count >= state.next_adaptation:
                start_dags = [start.edges for start in starts]
                state.adaptation = adapt_proposals(state.adaptation, start_dags, chains, check.estimates)
                proposals = executor.submit(build_proposal_tables, context.problem, state.adaptation)
                state.next_adaptation = math.ceil(ADAPTATION_GROWTH * sweep_count)
            state.expected_total = min(check.needed_sweeps, max_sweeps)
            target = math.ceil(np.clip(state.expected_total, 1.2 * sweep_count, 4 * sweep_count))
            target = chains.resize_batches(min(target, state.next_adaptation, max_sweeps), 3 * context.sample_count)
            state.next_check = min(target, max_sweeps)
            state.note = f"largest error {check.estimates.max_errors.max(initial=0):.3f}"
    with context.timer.measure_stage("search"):
        # The best sampled DAG often lies in a better mode than any restart reached.
        sampled = max(chains.histories, key=lambda history: history.best_log_posterior).best_edges
        budget, rng = replace(ONE_ROUND, seconds=context.timer.seconds_left), create_rng(context.seed, "polish")
        refined = executor.call(search_dag, context.problem, budget, pairs, rng, sampled)
    best_edges = max([*starts, refined], key=lambda result: round(result.log_posterior, 6)).edges

    fractions = [one.outside_counts / max(one.state.sweep_count - one.adaptation_sweep, 1) for one in chains.histories]
    outside = np.mean(fractions, axis=0)
    diagnostics = {"steps": sweep_count} | check.to_diagnostics() | {"outside_candidates": outside.mean()}
    unconverged = convergence.list_unconverged_pairs(check.estimates, settings.tolerance)
    tables = {"trace": convergence.build_trace_table(chains), "unsettled": unconverged}
    posterior = check.estimates.to_frame(), chains.select_samples(context.sample_count)
    return LearnerResult(
        "mcmc", check.is_converged, best_edges, *posterior, diagnostics, {"outside_candidates": outside}, tables
    )


def _include_optimum(context: LearnerContext, starts: list[SearchResult], pairs: Triples) -> list[SearchResult]:
    """Replace the worst of `starts` by the best of all DAGs, if that is affordable and no search found it.

    The chains then either mix between that mode and the others, or disagree and do not report convergence.
    """
    variables, executor = context.variables, context.executor
    is_affordable = is_exact_affordable(variables.is_continuous, variables.row_count, context.max_parents, "order")
    if not is_affordable or context.search_results or context.timer.seconds_left <= 0:
        return starts
    with context.timer.measure_stage("search"):
        optimum = executor.call(_find_optimum, context.problem, pairs, create_rng(context.seed, "optimum"))
    scores = [start.log_posterior for start in starts]
    if optimum.log_posterior < max(scores) + 1e-6:
        return starts
    return [optimum if index == np.argmin(scores) else start for index, start in enumerate(starts)]


def _find_optimum(problem: Problem, pairs: Triples, rng: np.random.Generator) -> SearchResult:
    families = (score_all_families(problem, child) for child in range(problem.variable_count))
    edges = compute_exact_posterior("order", 0, create_rng_state(rng), *families).best_edges
    return search_dag(problem, GREEDY_DESCENT, pairs, rng, edges)


def _initialize_chains(
    context: LearnerContext, starts: list[SearchResult], pairs: Triples, max_sweeps: int
) -> SamplerState:
    size, dags, chains = context.variable_count, [start.edges for start in starts], ChainSet([])
    for index, edges in enumerate(dags):
        chain = start_chain(edges, size, context.settings.space, create_rng(context.seed, "chain", index))
        chains.histories.append(ChainHistory(chain, edges, np.zeros(size, np.int64)))
    best_edges = max(starts, key=lambda start: start.log_posterior).edges
    adaptation = AdaptationData(
        dags, dags, pairs, None, context.executor.call(find_isolated_modes, context.problem, best_edges)
    )
    first_check = chains.resize_batches(min(FIRST_ADAPTATION_SWEEP, max_sweeps), 3 * context.sample_count)
    return SamplerState(chains, adaptation, FIRST_ADAPTATION_SWEEP, min(first_check, max_sweeps), max_sweeps)


def _advance_to_check(
    context: LearnerContext, state: SamplerState, proposals: Future, checkpoint: Checkpoint, progress: StageProgress
) -> None:
    """Run segments until every chain reaches `state.next_check` or the time limit."""
    executor, chains = context.executor, state.chains
    while True:
        if checkpoint.is_due and state.is_reproducible:
            checkpoint.save(state)
        stop = min(state.next_check, chains.sweep_count + max(_NODE_SWEEPS_PER_SEGMENT // context.variable_count, 1))
        if (seconds := context.timer.seconds_left) < math.inf:
            seconds /= executor.count_waves(len(chains.histories))
        spec = SegmentSpec(stop, chains.batch_size, chains.thinning, seconds)
        active = [history for history in chains.histories if history.state.sweep_count < stop]
        tasks = executor.map_tasks(
            run_segment, [(context.problem, proposals, history.state, spec) for history in active]
        )
        for history, segment in zip(active, executor.gather(list(tasks)), strict=True):
            history.append_segment(segment)
        state.is_reproducible &= chains.sweep_count >= stop
        progress.update(chains.sweep_count / max(state.expected_total, state.next_check), state.note)
        if chains.sweep_count >= state.next_check or context.timer.seconds_left <= 0:
            return
