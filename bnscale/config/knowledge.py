"""The `knowledge` section of the config."""

from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, ValidatorFunctionWrapHandler, WrapValidator

from bnscale.config.base import Location, Names, Pairs, Section

_EDGE_PRIOR_COLUMNS = ["source", "target", "probability"]


def _is_frame(value: Any) -> bool:
    return hasattr(value, "itertuples")  # loading a config does not import pandas


def _convert_edge_priors(value: Any) -> Any:
    if not _is_frame(value):
        return value
    if not set(_EDGE_PRIOR_COLUMNS) <= set(value.columns):
        raise ValueError(f"A DataFrame needs the columns {', '.join(_EDGE_PRIOR_COLUMNS)}")
    return list(value[_EDGE_PRIOR_COLUMNS].itertuples(index=False, name=None))


def _validate_table(value: Any, validate_location: ValidatorFunctionWrapHandler) -> Any:
    return value if _is_frame(value) else validate_location(value)


def _serialize_table(value: Any, info: Any) -> Any:
    return f"DataFrame with {len(value):,} rows" if _is_frame(value) and info.mode_is_json() else value


# A location, or a DataFrame, which run.json records by its size.
EdgeTable = Annotated[Location | None, WrapValidator(_validate_table), PlainSerializer(_serialize_table)]


class KnowledgeSettings(Section):
    regulators: Names | None = None
    roots: Names = []
    leaves: Names = []
    tiers: list[Names] = []
    required: Pairs = []
    forbidden: Pairs = []
    edge_priors: Annotated[list[tuple[str, str, float]] | Location, BeforeValidator(_convert_edge_priors)] = []
    prior_network: EdgeTable = None
