"""Completes a probability table from a few known probabilities, by maximum entropy (Jaynes 1957)."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from bnscale._utils.arrays import FloatArray
from bnscale.exceptions import InputError, format_name_list
from bnscale.models.cpd import Value
from bnscale.models.network import Discrete

_TOLERANCE = 1e-5


def complete_table(
    name: str, states: Sequence[Value], parents: Mapping[str, Sequence[Value]],
    constraints: Iterable[tuple[Value, Mapping[str, Value], float]], parent_weights: ArrayLike | None = None,
) -> Discrete:  # fmt: skip
    """Return the node `name` with `states` whose table has the most conditional entropy under `constraints`.

    `parents` maps each parent to its states. A constraint (state, given, p) says P(state | given) = p, where `given`
    fixes some of the parents. The others are averaged by `parent_weights`, a joint table that defaults to uniform.
    """
    shape, constraints = tuple(map(len, parents.values())), list(constraints)
    weights = np.ones(shape) if parent_weights is None else np.asarray(parent_weights, float)
    if weights.shape != shape or not (np.isfinite(weights) & (weights > 0)).all():
        raise InputError(f"parent_weights of {name!r} must be positive, with the shape {shape} of the parents' states.")
    indicators, targets = np.zeros((len(constraints), *shape, len(states))), np.zeros(len(constraints))
    for index, constraint in enumerate(constraints):
        match constraint:
            case (state, Mapping() as given, Real() as number):
                probability = float(number)
            case _:
                raise InputError(
                    f"A constraint of {name!r} must be (state, {{parent: state}}, probability), not {constraint!r}."
                )
        if unknown := given.keys() - parents.keys():
            raise InputError(f"A constraint of {name!r} is given {format_name_list(sorted(unknown))}, not a parent.")
        if not 0 <= probability <= 1:
            raise InputError(f"A constraint of {name!r} has the probability {probability}, which is not in [0, 1].")
        cell = [_find_state(key, parents[key], given[key]) if key in given else slice(None) for key in parents]
        indicators[(index, *cell, _find_state(name, states, state))], targets[index] = 1.0, probability
    features, weights = indicators.reshape(len(targets), weights.size, len(states)), weights.ravel() / weights.sum()
    masses = features.sum(axis=2) @ weights

    def compute_dual(multipliers: FloatArray) -> tuple[float, FloatArray]:
        logits = np.tensordot(multipliers, features, 1)
        expected = np.tensordot(features, weights[:, None] * softmax(logits, axis=1), 2)
        return weights @ logsumexp(logits, axis=1) - multipliers @ (masses * targets), expected - masses * targets

    multipliers = np.zeros(len(targets))
    if constraints:
        bounds, options = [(-100, 100)] * len(targets), {"ftol": 0.0, "gtol": 1e-13}
        multipliers = minimize(compute_dual, multipliers, jac=True, bounds=bounds, options=options).x
    if (violated := np.flatnonzero(np.abs(compute_dual(multipliers)[1]) > _TOLERANCE * masses)).size:
        listed = format_name_list(str(constraints[index]) for index in violated)
        raise InputError(f"No table of {name!r} satisfies all constraints. These conflict: {listed}.")
    table = softmax(np.tensordot(multipliers, features, 1), axis=1)
    return Discrete(name, states, table.reshape(*shape, len(states)), list(parents))


def _find_state(name: str, states: Sequence[Value], state: Value) -> int:
    if state not in states:
        raise InputError(f"{name!r} has no state {state!r}, only {format_name_list(map(str, states))}.")
    return list(states).index(state)
