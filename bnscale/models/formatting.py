"""Formatting each kind of query result as JSON content and as text."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from bnscale.models.cpd import Value
from bnscale.models.inference.queries import Marginals

if TYPE_CHECKING:
    import pandas as pd

ContentAndText = tuple[Any, str]


def format_marginals(marginals: Marginals) -> ContentAndText:
    lines = []
    for name, values in marginals.items():
        for index, (state, value) in enumerate(values.items()):
            error = [f"± {marginals.errors[name][state]:.2g}"] if marginals.errors else []
            lines.append(["" if index else name, state, _format_value(value), *error])
            if marginals.intervals:
                lines[-1].append("[{}, {}]".format(*map(_format_value, marginals.intervals[name][state])))
    content: Any = marginals
    if intervals := marginals.intervals:
        content = {
            name: {
                state: {"estimate": value, "low": intervals[name][state][0], "high": intervals[name][state][1]}
                for state, value in values.items()
            }
            for name, values in marginals.items()
        }
    return content, _align_columns(lines)


def format_joint(joint: "pd.DataFrame") -> ContentAndText:
    text = joint.to_string(float_format=_format_value, sparsify=False)
    if joint.index.names != [None]:
        rows = zip(joint.index, joint.to_dict("records"), strict=True)
        return [{"states": dict(zip(joint.index.names, states, strict=True))} | row for states, row in rows], text
    return {"mean": joint.iloc[:, 0].to_dict(), "covariance": joint.iloc[:, 1:].to_dict()}, text


def format_most_probable(states: Mapping[str, Value], log_probability: float) -> ContentAndText:
    probability = math.exp(log_probability)
    footer = f"probability {_format_value(probability)}" if probability else f"log probability {log_probability:.1f}"
    text = _align_columns([[name, _format_value(state)] for name, state in states.items()])
    return {"states": states, "probability": probability, "log_probability": log_probability}, f"{text}\n\n{footer}"


def format_information(bits: Mapping[str, float]) -> ContentAndText:
    return bits, _align_columns([[name, f"{gain:.4f} bits"] for name, gain in bits.items()])


def _format_value(value: Value) -> str:
    if isinstance(value, str):
        return value
    return f"{value:.3e}" if 0 < abs(value) < 1e-3 else f"{value:.4f}"


def _align_columns(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
