"""The `summary` section of the config."""

from typing import Annotated, Literal

from pydantic import Field

from bnscale.config.base import Section, Share


class SummarySettings(Section):
    samples: Annotated[int, Field(ge=1, le=100_000)] | Literal["auto"] = "auto"
    importance: Literal["probability", "regression"] = "probability"
    model_expected_fdr: Share | Literal["off"] = 0.05
    shuffled_fdr: Share | None = None
    similarity: Share = 0.9
    relations: bool | Literal["auto"] = "auto"
