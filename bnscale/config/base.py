"""The base class and the field types of the config sections."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo


def _resolve_path(path: str, info: ValidationInfo) -> str:
    if "://" in path:
        return path
    return os.path.abspath(Path((info.context or {}).get("directory", "."), os.path.expanduser(path)))


def _to_path_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Location = Annotated[str, BeforeValidator(_to_path_text), AfterValidator(_resolve_path)]
Names = list[str] | Location  # a list, or a file with one name a line
Pairs = list[tuple[str, str]] | Location  # [source, target] pairs, or a file of them
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(gt=0, lt=1)]
Kind = Literal["continuous", "discrete"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)
