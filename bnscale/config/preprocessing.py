"""The `prepare` and `annotations` sections of the config."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, model_validator

from bnscale.config.base import Positive, Section


def _normalize_off(value: Any) -> Any:
    return "off" if str(value).casefold() in ("off", "false", "no", "none") else value


def _to_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _deduplicate_names(names: list[str]) -> list[str]:
    return list(dict.fromkeys(names))


_MAY_BE_OFF = BeforeValidator(_normalize_off)
Columns = Annotated[list[str], BeforeValidator(_to_list), AfterValidator(_deduplicate_names)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class PrepareSettings(Section):
    shuffle: bool = False
    min_detected: Fraction = 0.0
    max_missing: Fraction = 1.0
    counts: Annotated[Literal["off", "auto", "raw", "normalized"], _MAY_BE_OFF] = "off"
    transform: Literal["none", "log", "normal_scores", "halfway"] = "none"
    damping: Annotated[Positive | Literal["off"], _MAY_BE_OFF] = "off"
    discretize: Annotated[Literal["off", "thresholds", "spread", "quantiles"], _MAY_BE_OFF] = "off"
    cuts: Annotated[list[FiniteFloat], Field(min_length=1, max_length=31)] | None = None
    baseline: Literal["mean", "zero"] = "mean"
    levels: Annotated[int, Field(ge=2, le=32)] = 3
    standardize: bool = True

    @property
    def uses_cuts(self) -> bool:
        return self.discretize in ("thresholds", "spread")

    @model_validator(mode="after")
    def _check_discretization_options(self) -> Self:
        if not self.uses_cuts and (self.cuts or self.baseline != "mean"):
            raise ValueError("cuts and baseline apply only with discretize: thresholds or spread")
        if self.levels != 3 and self.discretize != "quantiles":
            raise ValueError("levels applies only with discretize: quantiles; otherwise give cuts")
        if any(low >= high for low, high in pairwise(self.cuts or ())):
            raise ValueError(f"cuts must be strictly increasing, as in [-0.5, 0.5], not {self.cuts}")
        return self


class AnnotationSettings(Section):
    covariates: Columns = []
    nodes: Columns = []
    groups: Columns = []
    interventions: Columns = []
    intervention_kind: Literal["hard", "soft"] = "hard"
    series: Columns = []
    time: str | Annotated[list[str], Field(min_length=1)] | None = None  # a list has a column for each branch
    lags: Annotated[int, Field(ge=1, le=32)] = 1

    @model_validator(mode="after")
    def _require_time_column(self) -> Self:
        if self.time is None and (self.series or self.lags != 1):
            raise ValueError("series and lags need time, the column that orders the rows of each series")
        return self
