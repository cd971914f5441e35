"""The `cluster` section of the config."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from bnscale.config.base import Count, Location, Positive, Section


def _match_pattern(pattern: str, description: str) -> AfterValidator:
    def check_text(text: str) -> str:
        if not re.fullmatch(pattern, text, re.IGNORECASE):
            raise ValueError(f"give {description}, not {text!r}")
        return text

    return AfterValidator(check_text)


# These are inserted into a batch script verbatim.
_Word = Annotated[str, _match_pattern(r"\S+", "a name without spaces")]
_Size = Annotated[str, _match_pattern(r"\d+(\.\d+)? ?[MGT](i?B)?", "a size with its unit, such as 64GB")]
_Time = Annotated[str, _match_pattern(r"(\d+-)?\d+(:\d+){0,2}", "a time as SLURM takes it, such as 04:00:00 or 2-12")]


class SlurmSettings(Section):
    """Each job is one worker process."""

    jobs: Count = 1
    cores: Count = 8
    memory: _Size = "16GB"
    walltime: _Time = "04:00:00"
    partition: _Word | None = None
    account: _Word | None = None
    interface: _Word | None = None
    directives: list[str] = []  # further #SBATCH options
    prologue: list[str] = []  # shell lines that run before the worker


class ClusterSettings(Section):
    address: str | None = None
    workers: Count | None = None
    tls: Location | None = None  # a directory with ca.crt, tls.crt and tls.key
    slurm: SlurmSettings | None = None
    wait_seconds: Positive = 30.0
    checkpoint_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 30.0

    @model_validator(mode="after")
    def _check_exclusive_modes(self) -> Self:
        if self.address and self.slurm:
            raise ValueError("address names a running cluster and slurm starts one, so keep only one")
        return self
