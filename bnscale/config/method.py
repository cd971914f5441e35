"""The `method` section of the config."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bnscale.config.base import Count, Names, Positive, Section, Share

# The registry of methods, with the keys that apply only to some. Each name is a module of `bnscale.learners`.
METHODS: dict[str, tuple[str, ...]] = {
    "mcmc": (),
    "bagged": (),
    "exact": (),
    "search": ("bootstrap",),
    "tabu": ("bootstrap", "tabu_length", "restarts"),
    "k2": ("bootstrap", "order"),
    "chow-liu": ("bootstrap",),
    "chordal": ("bootstrap",),
    "polytree": ("bootstrap", "alpha"),
    "pc": ("bootstrap", "alpha"),
    "optimal": ("bootstrap", "candidates"),
}


class MethodSettings(Section):
    name: Literal["auto", *METHODS] = "auto"  # type: ignore[valid-type]
    space: Literal["dag", "order"] = "dag"
    chains: Annotated[int, Field(ge=2)] = 4
    tolerance: Annotated[float, Field(ge=1e-9, lt=1)] = 0.05
    max_steps: Count | Literal["auto"] = "auto"
    max_seconds: Positive | None = None
    bootstrap: bool = False  # turns a single-graph method into edge confidences
    tabu_length: Annotated[int, Field(ge=0, le=10_000)] = 20
    restarts: Annotated[int, Field(ge=0)] = 4
    order: Names | None = None
    alpha: Share = 0.05
    candidates: Count | Literal["auto", "all"] = "auto"

    @model_validator(mode="after")
    def _check_method_keys(self) -> Self:
        for key, field in type(self).model_fields.items():
            methods = [name for name, keys in METHODS.items() if key in keys]
            if methods and self.name not in methods and getattr(self, key) != field.default:
                raise ValueError(f"{key} applies only with name: {' or '.join(methods)}")
        return self
