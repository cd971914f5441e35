"""The validated settings of a job, read from YAML, `--set` overrides or keyword arguments."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import Field, ValidationError
from ruamel.yaml import YAML, YAMLError

from bnscale.config.base import Location, Section
from bnscale.config.cluster import ClusterSettings
from bnscale.config.data import DataSettings
from bnscale.config.knowledge import KnowledgeSettings
from bnscale.config.method import MethodSettings
from bnscale.config.model import ModelSettings
from bnscale.config.preprocessing import AnnotationSettings, PrepareSettings
from bnscale.config.presets import Preset, get_preset_defaults
from bnscale.config.summary import SummarySettings
from bnscale.exceptions import InputError, format_suggestion


class Config(Section):
    data: DataSettings = DataSettings()
    preset: Preset | None = None
    annotations: AnnotationSettings = AnnotationSettings()
    prepare: PrepareSettings = PrepareSettings()
    model: ModelSettings = ModelSettings()
    knowledge: KnowledgeSettings = KnowledgeSettings()
    method: MethodSettings = MethodSettings()
    summary: SummarySettings = SummarySettings()
    seed: Annotated[int, Field(ge=0)] = 1
    cluster: ClusterSettings = ClusterSettings()
    output: Location | None = None

    @property
    def parent_limit(self) -> int:
        return self.model.auto_max_parents if self.model.max_parents is None else self.model.max_parents


def read_config(path: str | Path, overrides: Mapping[str, Any]) -> Config:
    """Read the config file `path`. Its paths are relative to it, and those in `overrides` to the working directory."""
    try:
        settings = _parse_yaml(Path(path).read_text(encoding="utf-8-sig"), str(path))
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read the config {path} as a UTF-8 text file: {error}") from error
    if not isinstance(settings, dict):
        raise InputError(f"The config {path} must be a YAML mapping with at least data.path.")
    settings = _apply_overrides({"output": "results"}, settings)  # expands dotted keys
    # Overrides apply in both passes: in the first to correct invalid values in the file, then to resolve their paths.
    in_file = _validate_settings(_apply_overrides(settings, overrides), Path(path).parent)
    config = make_config(overrides, in_file.model_dump())
    if config.data.path is None:
        raise InputError(f"The config {path} has no data.path. Set it to a Parquet file, directory or glob.")
    return config


def make_config(overrides: Mapping[str, Any], base: Mapping[str, Any] | None = None) -> Config:
    """Apply `overrides`, whose keys may be dotted, to `base` or to the defaults."""
    return _validate_settings(_apply_overrides(base or {}, overrides), Path())


def make_config_for_data(table: Any, overrides: Mapping[str, Any], base: Mapping[str, Any] | None = None) -> Config:
    """Like `make_config`, with `table` as the data: a path, a table in memory, or None for that of the settings."""
    if isinstance(table, str | os.PathLike):
        return make_config({**overrides, "data.path": table}, base)
    config = make_config(overrides, base)
    if config.data.path and table is not None:
        raise InputError("Both a table and data.path were given. Keep one.")
    return config


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse the KEY=VALUE `assignments`, whose values are YAML, into overrides."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as method.chains=8, not {assignment!r}.")
        is_symbol = text.strip() in ("*", "-", "---")  # missing-value codes that YAML reads as syntax
        overrides[key.strip()] = text.strip() if is_symbol else _parse_yaml(text, f"--set {key}")
    return overrides


def _parse_yaml(text: str, origin: str) -> Any:
    # The base loader leaves every scalar as text, so that genes called NO or 007 keep their names.
    try:
        return _parse_nulls(YAML(typ="base", pure=True).load(text))
    except YAMLError as error:
        raise InputError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from error


def _parse_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _parse_nulls(item) for key, item in value.items()}
    return None if value in ("", "~", "null", "Null", "NULL") else value


def _apply_overrides(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        section, dot, rest = key.partition(".")
        if dot or (isinstance(value, Mapping) and key in Config.model_fields):
            subsection = merged.get(section)
            value = _apply_overrides(
                subsection if isinstance(subsection, Mapping) else {}, {rest: value} if dot else value
            )
        merged[section] = value
    return merged


def _validate_settings(settings: Mapping[str, Any], directory: Path) -> Config:
    settings = _drop_nulls(settings, Config)
    settings = _apply_overrides(settings, get_preset_defaults(settings))
    try:
        return Config.model_validate(settings, context={"directory": directory})
    except ValidationError as error:
        raise InputError(_format_validation_error(error)) from error


def _drop_nulls(settings: Mapping[str, Any], section: type[Section]) -> dict[str, Any]:
    """A known key left empty means its default."""
    kept = {}
    for key, value in settings.items():
        subsection = _get_subsection(section, key)
        if subsection and isinstance(value, Mapping):
            kept[key] = _drop_nulls(value, subsection)
        elif value is not None or key not in section.model_fields:
            kept[key] = value
    return kept


def _get_subsection(section: type[Section], key: Any) -> type[Section] | None:
    field = section.model_fields.get(key)
    types = (field.annotation, *get_args(field.annotation)) if field else ()
    return next(
        (candidate for candidate in types if isinstance(candidate, type) and issubclass(candidate, Section)), None
    )


def list_setting_names(section: type[Section] = Config) -> list[str]:
    """Return every dotted key of `section`, subsections included."""
    names = []
    for key in section.model_fields:
        subsection = _get_subsection(section, key)
        names += [key, *(f"{key}.{name}" for name in (list_setting_names(subsection) if subsection else ()))]
    return names


def _format_validation_error(error: ValidationError) -> str:
    known = list_setting_names()
    first_error = error.errors()[0]
    location = [str(part) for part in first_error["loc"]]
    if first_error["type"] == "extra_forbidden":
        misplaced = [name for name in known if name.split(".")[-1] == location[-1]]
        key = ".".join(location)
        return f"Unknown setting {key!r}.{format_suggestion(misplaced[0] if misplaced else key, known)}"
    while ".".join(location) not in known:
        location.pop()
    # A setting that takes several forms fails once for each of them.
    failures = [failure for failure in error.errors() if list(failure["loc"][: len(location)]) == location]
    expectations = dict.fromkeys(failure["msg"].removeprefix("Value error, ") for failure in failures)
    if first_error["type"] == "model_type":
        return f"Setting {'.'.join(location)} is a section: put its keys under it, not {first_error['input']!r}."
    if first_error["type"] == "tuple_type":
        return f"Setting {'.'.join(location)} takes a list of edges, as in [[A, B], [B, C]], or a file of them."
    value_text = "" if first_error["type"] == "value_error" else f" cannot be {first_error['input']!r}"
    expected = "; or ".join(text[0].lower() + text[1:] for text in expectations)
    return f"Setting {'.'.join(location)}{value_text}: {expected}."
