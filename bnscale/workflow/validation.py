"""Rejects invalid combinations of settings before any work, at the earliest stage that can detect them."""

import os
from typing import TypeGuard

import numpy as np

from bnscale._utils.arrays import BoolArray
from bnscale.config.loader import Config
from bnscale.config.method import METHODS
from bnscale.exceptions import InputError
from bnscale.io.dataset import Dataset, is_number
from bnscale.io.files import find_files
from bnscale.io.lists import read_names
from bnscale.learners.half_samples import check_bagging_rows
from bnscale.learners.registry import get_learner
from bnscale.parallel.executor import Executor
from bnscale.preprocessing.annotations import apply_annotation_roles
from bnscale.preprocessing.dataset_spec import DatasetSpec
from bnscale.preprocessing.knowledge import add_variable_types
from bnscale.scores.registry import get_score_name, select_local_model
from bnscale.workflow.planning.shape import estimate_shape

_INDEPENDENCE_TEST_METHODS = ("pc", "polytree")


def validate_settings(config: Config) -> None:
    """Raise InputError if `config` is invalid for any data. It needs neither the data nor a cluster."""
    method = config.method.name
    if config.summary.shuffled_fdr and not _has_edge_probabilities(config):
        raise InputError(
            f"summary.shuffled_fdr needs edge probabilities, but method.name {method} gives one graph. "
            "Set method.bootstrap, or use another method."
        )
    if config.model.prior_mean != "sample" and not get_learner(method).uses_prior_mean:
        raise InputError(f"method.name {method} uses no prior on the means. Remove model.prior_mean.")


def validate_local_files(config: Config) -> None:
    """Raise the reader's InputError for a missing local file in `config`, before a cluster starts or data is parsed."""
    data, knowledge = config.data, config.knowledge
    for setting, location in (("data.path", data.path), ("data.samples", data.samples)):
        if _is_missing_path(location):
            find_files(location, setting)
    lists = data.variables, data.annotations, config.method.order, *knowledge.tiers, *dict(knowledge).values()
    for path in filter(_is_missing_path, lists):
        read_names(path, ())


def validate_job(config: Config, dataset: Dataset, spec: DatasetSpec, executor: Executor) -> None:
    """Raise InputError if `config` is invalid for `dataset` and its `spec`. `executor` reads at most a row sample."""
    method, model = config.method, config.model
    if dataset.row_count < 2:
        raise InputError("The data has only one row of samples; a network needs at least 2. Check data.orientation.")
    if check_settings := get_learner(method.name).check_settings:
        check_settings(method, spec)
    is_bagged = method.name == "bagged" or method.bootstrap or (method.name == "auto" and config.annotations.groups)
    if is_bagged or (config.summary.importance == "regression" and _has_edge_probabilities(config)):
        check_bagging_rows(dataset.row_count)
    has_required_edges = spec.constraints.nodes["required_parents"].any()
    if model.score != "auto" or model.alpha_w or method.name in _INDEPENDENCE_TEST_METHODS or has_required_edges:
        # An error under both bounds is certain. Any other depends on the remaining rows, and follows their first pass.
        errors = [_find_type_error(config, spec, bound) for bound in _bound_types(config, dataset, spec, executor)]
        if errors[0] and errors[1]:
            raise errors[0]


def _is_missing_path(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and "://" not in value and not os.path.exists(value)


def _has_edge_probabilities(config: Config) -> bool:
    return config.method.bootstrap or "bootstrap" not in METHODS.get(config.method.name, ())


def _bound_types(
    config: Config, dataset: Dataset, spec: DatasetSpec, executor: Executor
) -> tuple[BoolArray, BoolArray]:
    """Return which variables are certainly continuous, and which may be: unsampled rows can add values to a column."""
    shape = estimate_shape(config, dataset, spec, executor)
    is_preprocessed = spec.numeric_names or spec.lag_origins or config.prepare.shuffle
    if shape.sampled_row_count == dataset.row_count and len(dataset.shards) == 1 and not is_preprocessed:
        return shape.is_continuous, shape.is_continuous
    schema = apply_annotation_roles(dataset, config.annotations).schema
    is_undeclared_number = [
        name not in spec.kinds and is_number(schema.field(spec.get_origin(name)).type) for name in spec.names
    ]
    return shape.is_continuous, shape.is_continuous | is_undeclared_number


def _find_type_error(config: Config, spec: DatasetSpec, is_continuous: BoolArray) -> InputError | None:
    try:
        score_name = get_score_name(config.model, is_continuous)
        type_ranks = select_local_model(is_continuous, config.model.may_adapt).get_type_ranks(is_continuous)
        add_variable_types(spec.constraints, spec.names, type_ranks, np.zeros_like(is_continuous))
    except InputError as error:
        return error
    alpha_w, continuous_count = config.model.alpha_w, int(is_continuous.sum())
    if score_name.startswith("bge") and alpha_w is not None and alpha_w <= continuous_count + 1:
        return InputError(
            f"model.alpha_w must exceed the number of continuous variables plus one ({continuous_count + 1})."
        )
    is_mixed = 0 < continuous_count < len(is_continuous)
    if config.method.name in _INDEPENDENCE_TEST_METHODS and is_mixed and not config.model.may_adapt:
        return InputError(
            f"The independence tests of method.name {config.method.name} need variables that are all discrete or all "
            "continuous. Use model.score auto with model.adaptive, or set data.types or prepare.discretize."
        )
    return None
