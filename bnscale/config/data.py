"""The `data` section of the config."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from bnscale.config.base import Kind, Location, Names, Section


def _restore_question_marks(value: Any) -> Any:
    """YAML reads an unquoted ? as a mapping with an empty key."""
    if isinstance(value, list):
        return list(map(_restore_question_marks, value))
    return "?" if value in ({"": None}, {"": ""}) else value


class DataSettings(Section):
    path: Location | None = None
    variables: Names | None = None
    types: Literal["auto"] | Kind | dict[str, Kind] = "auto"
    samples: Location | None = None
    annotations: Names = []
    orientation: Literal["auto", "samples_in_rows", "genes_in_rows"] = "auto"
    names: str | None = None
    repeats: Literal["refuse", "number"] = "refuse"
    layer: str | None = None
    sheet: str | None = None
    missing: Annotated[list[str] | str, BeforeValidator(_restore_question_marks)] = []
    decimal: Literal["auto", "point", "comma"] = "auto"
    numeric_only: bool = False

    @property
    def missing_codes(self) -> list[str]:
        """`missing` as a list."""
        return [self.missing] if isinstance(self.missing, str) else self.missing
