"""The `model` section of the config."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from bnscale.config.base import Positive, Section, Share

MAX_PARENTS = 48
MAX_HIDDEN_FACTORS = 20
ParentCount = Annotated[int, Field(ge=0, le=MAX_PARENTS)]


def _normalize_switch(value: object) -> object:
    return {"true": "on", "false": "off"}.get(str(value).casefold(), value)


class ModelSettings(Section):
    score: Literal["auto", "bge", "bdeu", "bds", "k2", "bic", "aic"] = "auto"
    screen: Annotated[Literal["off", "auto", "on"], BeforeValidator(_normalize_switch)] = "off"
    adaptive: bool = True  # if false, score auto follows from the column types alone
    nonlinear: bool | Literal["auto"] = "auto"
    hidden_factors: Annotated[int, Field(ge=0, le=MAX_HIDDEN_FACTORS)] | Literal["auto"] = "auto"
    ess: Positive = 1.0
    penalty: Positive = 1.0
    alpha_mu: Positive = 1.0
    alpha_w: Positive | None = None
    prior_mean: Literal["sample", "zero"] = "sample"
    prior: Literal["fair", "uniform", "edge"] = "fair"
    edge_probability: Share | None = None
    max_parents: ParentCount | None = None
    auto_max_parents: ParentCount = MAX_PARENTS  # applies, with the small-sample limit, if max_parents is unset

    @property
    def may_adapt(self) -> bool:
        """Whether the local model is selected from the values."""
        return self.score == "auto" and (
            self.adaptive or self.nonlinear is True or self.hidden_factors not in ("auto", 0)
        )

    @model_validator(mode="after")
    def _check_dependent_keys(self) -> Self:
        if self.edge_probability is not None and self.prior != "edge":
            raise ValueError("edge_probability applies only with prior: edge")
        if self.score != "auto" and (self.nonlinear is True or self.hidden_factors not in ("auto", 0)):
            raise ValueError("nonlinear and hidden_factors apply only with score: auto")
        return self
