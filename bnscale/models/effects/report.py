"""The answer to a question about a total effect."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

import pandas as pd

MAX_PRINTED_ANSWERS = 6


@dataclass(frozen=True, repr=False)
class Effect(Mapping[str, Any]):
    """The total effect of `source` on `target`. Fields can be read as attributes or as keys.

    `estimate` and its interval from `low` to `high` are conditional on a directed path, which has `path_probability`.
    `possible_effects` has the answer under each adjustment set, and `contrasts` that for each state of nominal
    variables.
    """

    source: str
    target: str
    measure: str
    estimate: float
    low: float
    high: float
    level: float
    path_probability: float
    reverse_path_probability: float
    is_identified: bool
    adjustment_set: list[str]
    possible_effects: list[dict[str, Any]]
    contrasts: list[dict[str, Any]]
    notes: list[str]

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __iter__(self) -> Iterator[str]:
        return (field.name for field in fields(self))

    def __len__(self) -> int:
        return len(fields(self))

    def __repr__(self) -> str:
        source, target = self.source, self.target
        lines = [
            f"Probability of a directed path from {source} to {target}: {self.path_probability:.2f} "
            f"(from {target} to {source}: {self.reverse_path_probability:.2f})."
        ]
        if not self.path_probability:
            return "\n".join([*lines, "No graph of the run has such a path, so the effect is 0 in each.", *self.notes])
        lines += [
            f"Given a path, the {self.measure} is {self.estimate:.4g} "
            f"({100 * self.level:g}% interval {self.low:.4g} to {self.high:.4g}).",
            f"Adjustment set: {_format_names(self.adjustment_set)}.",
        ]
        if len(self.contrasts) > 1:
            lines += ["", _format_table(pd.DataFrame(self.contrasts).dropna(axis=1))]
        if not self.is_identified:
            table = pd.DataFrame(self.possible_effects[:MAX_PRINTED_ANSWERS])
            table["adjustment_set"] = ["(no path)" if names is None else _format_names(names)
                                       for names in table["adjustment_set"]]  # fmt: skip
            is_reversible = self.reverse_path_probability > 1 - self.path_probability - self.reverse_path_probability
            lines += [
                "",
                f"The {'direction' if is_reversible else 'effect'} is not identified. Add knowledge.tiers or "
                "interventions to decide between the possible answers:",
                _format_table(table),
            ]
        return "\n".join([*lines, *self.notes])


def _format_names(names: list[str]) -> str:
    return ", ".join(names) or "empty"


def _format_table(table: pd.DataFrame) -> str:
    return table.to_string(index=False, float_format="{:.3g}".format)
