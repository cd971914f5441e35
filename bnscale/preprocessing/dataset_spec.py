"""The variables, their kinds and their edge constraints, as far as the settings and the schema determine them."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from bnscale.config.loader import Config
from bnscale.config.preprocessing import AnnotationSettings, PrepareSettings
from bnscale.exceptions import InputError, format_name_list
from bnscale.graph.constraints import EdgeConstraints
from bnscale.io.dataset import Dataset, is_number
from bnscale.io.variables import select_variables
from bnscale.preprocessing.annotations import apply_annotation_roles
from bnscale.preprocessing.knowledge import build_constraints, get_variable_indices
from bnscale.preprocessing.lags import LagOrigins, build_lagged_constraints

_KIND_FOR_SCORE = {"bge": "continuous", "bdeu": "discrete", "bds": "discrete", "k2": "discrete"}


@dataclass(frozen=True)
class DatasetSpec:
    names: Sequence[str]  # the variables, followed by their lagged copies
    kinds: dict[str, str]  # "discrete" or "continuous", for the variables whose kind the settings fix
    constraints: EdgeConstraints
    max_parents: int
    numeric_names: Sequence[str]  # the numeric variables that are transformed
    lag_origins: LagOrigins

    @property
    def current_names(self) -> Sequence[str]:
        return self.names[: len(self.names) - len(self.lag_origins)]

    def get_origin(self, name: str) -> str:
        """Return the variable of which `name` is the current value or a lagged copy."""
        return self.lag_origins[name][0] if name in self.lag_origins else name


def build_dataset_spec(config: Config, dataset: Dataset) -> DatasetSpec:
    """Resolve `config` against the schema of `dataset`, without reading rows."""
    annotations, prepare, limit = config.annotations, config.prepare, config.parent_limit
    dataset = apply_annotation_roles(dataset, annotations)
    selected = {*select_variables(config.data, dataset), *annotations.nodes}
    names = [name for name in dataset.schema.names if name in selected]
    if len(names) < 2:
        raise InputError(f"A network needs at least 2 variables, but the data has {len(names)}. Use one column each.")
    score_kind = _KIND_FOR_SCORE.get(config.model.score) if prepare.discretize == "off" else None
    kinds = _resolve_kinds(config.data.types, score_kind, dataset.schema, names, annotations.nodes)
    # Any numeric transform makes every numeric column a measurement, unless its kind is set to discrete.
    has_transforms = prepare != PrepareSettings(shuffle=prepare.shuffle, standardize=prepare.standardize)
    is_untransformed = not has_transforms and not config.data.numeric_only and not annotations.covariates
    numeric_names = [] if is_untransformed else _list_numeric_names(dataset.schema, names, kinds, annotations)
    kinds |= dict.fromkeys(numeric_names, "continuous" if prepare.discretize == "off" else "discrete")
    origins: LagOrigins = {}
    if annotations.time is None:
        constraints = build_constraints(config.knowledge, names, min(len(names) - 1, limit), annotations.nodes)
    else:
        origins, constraints = build_lagged_constraints(config.knowledge, names, annotations, limit)
        kinds |= {copy: kinds[name] for copy, (name, _) in origins.items() if name in kinds}
    names = [*names, *origins]
    return DatasetSpec(names, kinds, constraints, min(len(names) - 1, limit), numeric_names, origins)


def _resolve_kinds(
    types: str | dict, score_kind: str | None, schema: pa.Schema, names: Sequence[str], annotation_nodes: Sequence[str]
) -> dict[str, str]:
    if isinstance(types, dict):
        get_variable_indices(types, dict.fromkeys(schema.names, 0), "data.types")
        return dict(types)
    if types != "auto":
        return {name: types for name in names if name not in annotation_nodes}
    # Integers could be either kind, so a score that accepts only one kind decides.
    return {name: score_kind for name in names if score_kind and pa.types.is_integer(schema.field(name).type)}


def _list_numeric_names(
    schema: pa.Schema, names: Sequence[str], kinds: dict[str, str], annotations: AnnotationSettings
) -> list[str]:
    numeric = {name for name, data_type in zip(schema.names, schema.types, strict=True) if is_number(data_type)}
    measured = [name for name in names if name not in annotations.nodes]
    discrete = {name for name in measured if name not in numeric or kinds.get(name) == "discrete"}
    if discrete and annotations.covariates:
        raise InputError(
            f"annotations.covariates cannot be regressed out of the discrete {format_name_list(sorted(discrete))}. "
            "List the covariates under annotations.nodes and knowledge.roots instead."
        )
    return [name for name in measured if name not in discrete]
