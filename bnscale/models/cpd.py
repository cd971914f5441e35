"""The interface of a conditional probability distribution (CPD), and what all CPDs of one kind of variable share.

Methods read `Columns`: an array for each variable of the family, with `uint8` state codes for a discrete variable and
floats for a continuous one. The arrays broadcast against each other, and have no missing values.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bnscale._utils.arrays import FloatArray, UInt8Array
from bnscale.exceptions import InputError, format_name_list

MAX_STATES = 255  # a state code is one byte, and the last code is UNOBSERVED

Value = str | float | bool
Columns = Mapping[str, np.ndarray]

_STATE_ALIASES = {"true": "1", "false": "0", "1": "true", "0": "false"}


class CPD(ABC):
    """The distribution of the variable `name` given its `parents`.

    A fitted CPD stores its sufficient statistics `sums`, and `observed`, the number of rows in which its whole family
    was observed. If it has `draws`, each row is a posterior draw of its parameters.
    """

    name: str
    parents: tuple[str, ...]
    sums: FloatArray | None = None
    observed: float | None = None
    draws: FloatArray | None = None

    @cached_property
    def family(self) -> tuple[str, ...]:
        return (*self.parents, self.name)

    @abstractmethod
    def compute_log_density(self, columns: Columns) -> FloatArray:
        """Return the log probability or log density of the variable's values in `columns`, given its parents'."""

    @abstractmethod
    def draw_values(self, columns: Columns, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Draw an array of `shape` with `rng`, given the parents' values in `columns`."""

    @abstractmethod
    def get_parameters(self) -> FloatArray:
        """Return all parameters as one vector."""

    @abstractmethod
    def _set_parameters(self, parameters: FloatArray) -> None: ...

    def replace_parameters(self, parameters: FloatArray) -> Self:
        """Return a copy with the vector `parameters`, ordered as by `get_parameters`."""
        result = copy.copy(self)
        result._set_parameters(parameters)
        return result

    def _set_fit(self, sums: ArrayLike | None, observed: float | None, draws: ArrayLike | None) -> None:
        self.observed = observed
        self.sums = None if sums is None else to_finite_array(sums, f"The statistics of {self.name!r}")
        self.draws = None if draws is None else to_finite_array(draws, f"The draws of {self.name!r}")


class DiscreteCPD(CPD):
    """The CPD of a variable with `states`. If it has `cuts`, a number x means the state after the cuts below x."""

    states: tuple[str, ...]
    cuts: FloatArray | None = None

    @abstractmethod
    def compute_probabilities(self, columns: Columns) -> FloatArray:
        """Return the probabilities of the states, on a last axis, given the parents' values in `columns`."""

    def draw_values(self, columns: Columns, shape: tuple[int, ...], rng: np.random.Generator) -> UInt8Array:
        return draw_codes(self.compute_probabilities(columns), shape, rng)

    def find(self, value: Value) -> int | None:
        """Return the index of the state `value`, or None.

        Case and outer whitespace matter only if it is ambiguous. So do "1.0" and "True" in place of "1".
        """
        name = format_state(value)
        if name in self.states:
            return self.states.index(name)
        number = parse_number(name)
        if self.cuts is not None:
            return None if number is None else int(self.cuts.searchsorted(number))
        key = normalize_name(name if number is None else format_state(number))
        for spelling in (normalize_name(name), key, _STATE_ALIASES.get(key)):
            if matches := [code for code, state in enumerate(self.states) if normalize_name(state) == spelling]:
                return matches[0] if len(matches) == 1 else None
        return None

    def code(self, value: Value) -> int:
        """Return the index of the state `value`, or raise `InputError`."""
        if (code := self.find(value)) is None:
            states = format_name_list(self.states, 12)
            raise InputError(f"{self.name!r} has no state {format_state(value)!r}. Its states are {states}.")
        return code

    def _set_states(self, states: Iterable[Value], cuts: ArrayLike | None) -> None:
        self.states = tuple(map(format_state, states))
        if not 0 < len(set(self.states)) == len(self.states) <= MAX_STATES:
            raise InputError(
                f"{self.name!r} needs 1 to {MAX_STATES} distinct states, not [{format_name_list(self.states)}]."
            )
        if cuts is not None:
            self.cuts = to_increasing_array(cuts, f"The cuts of {self.name!r}")
            if len(self.cuts) != len(self.states) - 1:
                raise InputError(f"{self.name!r} needs {len(self.states) - 1} cuts, not {len(self.cuts)}.")


class ContinuousCPD(CPD):
    """The CPD of a variable that is normal given its parents. Its `sums` measure it from `origin`."""

    variance: FloatArray
    origin: float

    @property
    def moments(self) -> FloatArray | None:
        return self.sums

    @abstractmethod
    def compute_moments(self, columns: Columns) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the variance, given the parents' values in `columns`."""

    def compute_log_density(self, columns: Columns) -> FloatArray:
        mean, variance = self.compute_moments(columns)
        return (columns[self.name] - mean) ** 2 * (-0.5 / variance) - 0.5 * np.log(2 * np.pi * variance)

    def draw_values(self, columns: Columns, shape: tuple[int, ...], rng: np.random.Generator) -> FloatArray:
        mean, variance = self.compute_moments(columns)
        return mean + np.sqrt(variance) * rng.standard_normal(shape)

    def _set_noise(self, variance: ArrayLike, origin: float) -> None:
        label = f"The parameters of {self.name!r}"
        self.variance, self.origin = to_finite_array(variance, label), float(to_finite_array(origin, label))
        if (self.variance <= 0).any():
            raise InputError(f"The variance of {self.name!r} must be above 0, not {self.variance.min():g}.")


def draw_codes(probabilities: FloatArray, shape: tuple[int, ...], rng: np.random.Generator) -> UInt8Array:
    """Draw an array of `shape` with `rng`, with indices into the last axis of `probabilities`."""
    totals = probabilities.cumsum(axis=-1)
    return (totals[..., :-1] <= rng.random((*shape, 1)) * totals[..., -1:]).sum(axis=-1, dtype=np.uint8)


def format_state(value: Any) -> str:
    """Return the state name of `value`: 1, 1.0 and "1" are the same state."""
    is_integer = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_integer else value)


def normalize_name(name: str) -> str:
    return name.strip().casefold()


def parse_number(text: str) -> float | None:
    """Return the finite number that `text` spells, or None."""
    try:
        return float(text) if np.isfinite(float(text)) else None
    except ValueError:
        return None


def to_finite_array(values: ArrayLike, label: str) -> FloatArray:
    """Return a copy of `values` as floats, or raise an `InputError` that starts with `label`."""
    try:
        return np.asarray_chkfinite(values, np.float64).copy()
    except (TypeError, ValueError) as error:
        raise InputError(f"{label} must be finite numbers, in lists of equal length ({error}).") from error


def to_increasing_array(values: ArrayLike, label: str) -> FloatArray:
    """Like `to_finite_array`, for `values` that must be a strictly increasing list."""
    array = to_finite_array(values, label)
    if array.ndim != 1 or (np.diff(array) <= 0).any():
        raise InputError(f"{label} must be a strictly increasing list, not {array.tolist()}.")
    return array
