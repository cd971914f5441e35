"""Compact JSON for the columns that the page embeds."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from markupsafe import Markup

from bnscale._utils.arrays import FloatArray

_GUARD_DIGITS = 2  # kept beyond those displayed, for the CSV download


def round_for_display(values: FloatArray, digit_count: int, is_significant: bool = False) -> FloatArray:
    """Shorten `values` so that each, shown with `digit_count` decimals or significant digits, reads as in Python.

    A shortened value that ends in exactly half a unit is moved by a billionth toward the side that `format` selects.
    """
    values = np.where(np.isfinite(values), values, np.nan).astype(np.float64)
    decimals = np.full(len(values), float(digit_count))
    if is_significant:
        decimals -= 1 + np.floor(np.log10(np.abs(values), where=np.abs(values) > 1e-290, out=np.zeros_like(values)))
    scales = 10.0 ** (decimals + _GUARD_DIGITS)
    units = np.round(values * scales)
    rounded = units / scales
    ties = np.flatnonzero(np.abs(units) % 10**_GUARD_DIGITS == 10**_GUARD_DIGITS / 2)
    specification = f".{digit_count}{'g' if is_significant else 'f'}"
    shown = np.array([float(format(value, specification)) for value in values[ties].tolist()])
    rounded[ties] += 1e-9 * np.sign(shown - rounded[ties]) * np.abs(rounded[ties])
    return rounded


def format_script_json(value: Any) -> Markup:
    """Serialize `value`, in whose mappings a NumPy array is a list with null for NaN, for a script element."""
    return Markup(_format_json(value).replace("<", "\\u003c"))  # the only character that can start markup there


def _format_json(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{json.dumps(key)}:{_format_json(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, np.ndarray):
        return json.dumps(value, separators=(",", ":"), allow_nan=False)
    # Arrow formats numbers several times faster than the json module.
    numbers = pa.array(value.astype(np.int8) if value.dtype == bool else value, from_pandas=True)
    cells = pc.fill_null(numbers.cast(pa.string()), "null")
    return f"[{pc.binary_join(pa.ListArray.from_arrays([0, len(cells)], cells), ',')[0].as_py()}]"
