"""Opens a job's data, and builds the problem that its learner solves."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from bnscale._utils.arrays import BoolArray
from bnscale._utils.progress import StageTimer, log
from bnscale.bagging.accumulator import MIN_RETAINED_ADJACENCY
from bnscale.bagging.strengths import count_strength_bags
from bnscale.config.loader import Config
from bnscale.exceptions import format_name_list
from bnscale.graph.constraints import EdgeConstraints
from bnscale.io.checkpoints.store import NULL_STORE, Checkpoint, CheckpointStore
from bnscale.io.dataset import Dataset
from bnscale.io.missing import warn_of_suspect_levels
from bnscale.io.open import open_dataset
from bnscale.learners.base import LearnerContext
from bnscale.learners.exact import estimate_family_seconds
from bnscale.parallel.executor import Executor
from bnscale.posterior.estimates import MIN_REPORTED_ADJACENCY
from bnscale.posterior.summary import get_sample_count
from bnscale.preprocessing.annotations import list_role_columns
from bnscale.preprocessing.dataset import PreprocessingReport
from bnscale.preprocessing.dataset_spec import DatasetSpec, build_dataset_spec
from bnscale.scores.problem import build_problem
from bnscale.scores.registry import find_collinear_variables, get_score_name
from bnscale.stats.variables import VariableSummary
from bnscale.workflow.model_record import ModelSelection
from bnscale.workflow.problem_spec import submit_problem_spec
from bnscale.workflow.statistics import StatisticsStage
from bnscale.workflow.validation import validate_job


@dataclass(frozen=True)
class PreparedJob:
    context: LearnerContext
    score_name: str
    preprocessing: PreprocessingReport
    selection: ModelSelection

    def estimate_family_seconds(self) -> float | None:
        """Return the time to score a family under the additive model, or None if the plain model applies."""
        if not (features := self.selection.features):
            return None
        curve_count = features.get_parent_widths(features.nonlinear_edges).sum() / len(features.response_widths)
        counted_rows = self.context.variables.row_count * self.selection.uses_tables
        return estimate_family_seconds(counted_rows, features.response_widths.sum() + curve_count)


def open_job(config: Config, executor: Executor, table: Any = None) -> tuple[Dataset, DatasetSpec]:
    """Open `config.data.path`, or else `table`, and check the settings against its columns."""
    role_columns = list_role_columns(config.annotations)
    dataset = open_dataset(config.data, executor, table, config.knowledge.regulators, role_columns)
    spec = build_dataset_spec(config, dataset)
    validate_job(config, dataset, spec, executor)
    return dataset, spec


def prepare_job(
    config: Config, dataset: Dataset, spec: DatasetSpec, executor: Executor, timer: StageTimer,
    store: CheckpointStore = NULL_STORE,
) -> PreparedJob:  # fmt: skip
    """Compute the statistics of `dataset`, or load them from `store`, and build the problem on the workers."""

    def open_checkpoint(name: str, *dependencies: Any) -> Checkpoint:
        return store.open_checkpoint(name, config.prepare.shuffle, *dependencies)

    stage = StatisticsStage(config, dataset, spec, executor, timer)
    checkpoints = open_checkpoint("statistics"), open_checkpoint("pass")
    variables, design, report, selection, provider = stage.load_or_compute(*checkpoints)
    statistics, features = provider.compute_statistics(), selection.features
    with timer.measure_stage("statistics") as progress:
        is_adaptive = config.model.score == "auto" and config.model.adaptive
        if is_adaptive and (collinear := executor.call(find_collinear_variables, statistics)):
            names = format_name_list(variables.names[variable] for variable in collinear)
            log.info("using model.score bic, because %s are exact linear functions of other columns", names)
            config = config.model_copy(update={"model": config.model.model_copy(update={"score": "bic"})})
        score_name = get_score_name(config.model, variables.is_continuous | (features is not None))
        types = describe_types(variables.names, variables.is_continuous)
        log.info(
            "%s", f"{variables.row_count:,} rows of {len(variables.names):,} variables, {types}; score {score_name}"
        )
        _warn_of_constants(variables, {*report.left_out, *spec.lag_origins}, config.prepare.uses_cuts)
        warn_of_suspect_levels(
            {name: levels for name, levels in variables.levels.items() if name not in spec.lag_origins}
        )
        constraints, problem_spec = submit_problem_spec(
            config, spec, variables, design, executor, bool(features), features
        )
        _warn_of_type_constraints(constraints, variables)
        problem = executor.submit(build_problem, problem_spec, statistics)
        executor.wait_for_tasks([problem], progress)
    # A regression ranking lists improbable pairs too.
    min_adjacency = MIN_RETAINED_ADJACENCY if config.summary.importance == "regression" else MIN_REPORTED_ADJACENCY
    context = LearnerContext(
        executor, timer, open_checkpoint, config.method, config.seed, variables, constraints, spec.max_parents,
        problem, problem_spec, provider, get_sample_count(config.summary, len(variables.names)), min_adjacency,
        strength_bag_count=count_strength_bags(constraints.nodes) * (config.summary.importance == "regression"),
    )  # fmt: skip
    return PreparedJob(context, score_name, report, selection)


def describe_types(names: Sequence[str], is_continuous: BoolArray) -> str:
    """Summarize which of the variables `names` are discrete."""
    if is_continuous.all() or not is_continuous.any():
        return "all continuous" if is_continuous.all() else "all discrete"
    discrete = list(compress(names, ~is_continuous))
    return f"{is_continuous.sum():,} continuous and {len(discrete):,} discrete: {format_name_list(discrete)}"


def _warn_of_constants(variables: VariableSummary, reported: Collection[str], uses_cuts: bool) -> None:
    if names := [name for name in compress(variables.names, variables.is_constant) if name not in reported]:
        cause = "have one level under prepare.cuts" if uses_cuts else "never vary"
        log.warning("no edges for variables that %s: %s", cause, format_name_list(names))


def _warn_of_type_constraints(constraints: EdgeConstraints, variables: VariableSummary) -> None:
    nodes = constraints.nodes
    is_restricted = nodes["may_be_child"] & (
        nodes["type_rank"] < nodes["type_rank"][nodes["may_be_parent"]].max(initial=0)
    )
    if is_restricted.any():
        log.warning(
            "discrete variables cannot have continuous parents, so such edges of %s point away from them regardless "
            "of the causal direction; model.score auto allows both directions",
            format_name_list(compress(variables.names, is_restricted)),
        )
