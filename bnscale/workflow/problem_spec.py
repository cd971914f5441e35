"""Combines the settings, the knowledge and the variable types into a problem specification."""

from bnscale.config.loader import Config
from bnscale.graph.constraints import EdgeConstraints, add_intervention_targets
from bnscale.parallel.executor import Executor, Future
from bnscale.preprocessing.dataset_spec import DatasetSpec
from bnscale.preprocessing.knowledge import add_variable_types
from bnscale.scores.local_models.base import FeatureSpec, ProblemSpec
from bnscale.scores.priors import compute_size_prior
from bnscale.scores.registry import select_local_model
from bnscale.stats.design import ExperimentDesign
from bnscale.stats.variables import VariableSummary


def submit_problem_spec(
    config: Config, spec: DatasetSpec, variables: VariableSummary, design: ExperimentDesign, executor: Executor,
    uses_features: bool, features: FeatureSpec | None = None,
) -> tuple[EdgeConstraints, Future[ProblemSpec]]:  # fmt: skip
    """Return the final constraints and the specification, for the additive model if `uses_features`."""
    type_ranks = select_local_model(variables.is_continuous, uses_features).get_type_ranks(variables.is_continuous)
    constraints = add_variable_types(spec.constraints, variables.names, type_ranks, variables.is_constant)
    constraints = add_intervention_targets(constraints, design.contrasts)
    size_prior = executor.submit(compute_size_prior, config.model, constraints, spec.max_parents)
    fields = (
        variables,
        constraints,
        config.model,
        size_prior,
        config.prepare.standardize,
        design.targets,
        design.is_soft,
    )
    return constraints, executor.submit(ProblemSpec, *fields, features)
