"""Looks up the learner of a `method.name`, and resolves `auto`."""

from collections.abc import Callable
from importlib import import_module

from bnscale._utils.arrays import BoolArray
from bnscale._utils.progress import log
from bnscale.config.method import MethodSettings
from bnscale.learners.base import Learner, LearnerContext
from bnscale.learners.exact import is_exact_affordable
from bnscale.learners.half_samples import MIN_BAGGING_ROWS
from bnscale.learners.mcmc.convergence import are_chains_stuck
from bnscale.learners.sharded import TableCounter
from bnscale.posterior.summary import LearnerResult


def get_learner(name: str) -> Learner:
    """Import the learner of the method `name` of `config.method.METHODS`. `auto` has the traits of `mcmc`."""
    return import_module(f"bnscale.learners.{'mcmc' if name == 'auto' else name.replace('-', '_')}").LEARNER


def select_method(
    settings: MethodSettings, is_continuous: BoolArray, row_count: int, max_parents: int, has_groups: bool,
    family_seconds: float | None = None,
) -> str:  # fmt: skip
    """Resolve `settings.name`. `auto` bags if rows are dependent, or too few for chains to agree on a posterior.

    `family_seconds` is as for `is_exact_affordable`.
    """
    if settings.name != "auto":
        return settings.name
    if has_groups or len(is_continuous) > row_count >= MIN_BAGGING_ROWS:
        return "bagged"
    is_exact = is_exact_affordable(is_continuous, row_count, max_parents, settings.space, family_seconds)
    return "exact" if is_exact else "mcmc"


def run_learner(name: str, context: LearnerContext, notes: list[str]) -> tuple[LearnerContext, LearnerResult]:
    """Run the method `name`, append to `notes`, and return the result beside `context` with the problem of all rows."""
    if context.statistics.is_sharded and get_learner(context.settings.name).sharded_tables == "families":
        counter = TableCounter(context)
        context = counter.count_candidate_tables()
        if context.settings.name == "auto" and name != "bagged":
            name = "exact" if counter.is_exact_affordable() else "mcmc"
        result = _run_method(name, context, counter.count_block_tables)
        while result.method == "mcmc" and counter.add_sampled_families(result):
            context = counter.count_candidate_tables()
            result = _run_method(name, context, counter.count_block_tables)
        result, note = counter.describe_result(result)
    else:
        result = _run_method(name, context, lambda context: context)
        if not context.statistics.is_sharded:
            return context, result
        note = f"Counted the tables of the tests in {result.diagnostics['passes']} passes over the shards."
    notes.append(note)
    log.info("%s", note)
    return context, result


def _run_method(
    name: str, context: LearnerContext, prepare_bags: Callable[[LearnerContext], LearnerContext]
) -> LearnerResult:
    def run_with_fallback() -> LearnerResult:
        is_bagged = name == "bagged" or context.settings.bootstrap
        result = get_learner(name).run(prepare_bags(context) if is_bagged else context)
        can_switch = context.settings.name == "auto" and context.timer.seconds_left > 0
        if can_switch and name == "mcmc" and not result.converged:
            sweep_count, stuck_fraction = result.diagnostics["steps"], result.diagnostics["stuck_share"]
            if are_chains_stuck(sweep_count, stuck_fraction):
                message = "Chains disagree on %.0f%% of edges after %d sweeps; switching to method.name=bagged."
                log.info(message, 100 * stuck_fraction, sweep_count)
                return get_learner("bagged").run(prepare_bags(context))
        return result

    log.info("method %s", name)
    return context.open_checkpoint("method", context.settings.model_dump()).load_or_compute(run_with_fallback)
