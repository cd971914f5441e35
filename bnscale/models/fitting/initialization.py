"""The initial network of a fit: a DAG with the data's states and uninformative parameters."""

import copy
import math
from collections.abc import Mapping, Sequence

import numpy as np

from bnscale._utils.progress import log
from bnscale.exceptions import InputError, format_name_list
from bnscale.models.additive import Additive, Logistic, Term
from bnscale.models.cpd import Value, format_state, parse_number
from bnscale.models.network import MAX_NODE_CELLS, Discrete, Gaussian, Network, Node, make_uniform_node

StatesByName = Mapping[str, Sequence[Value]]


def drop_empty_variables(
    parents: Mapping[str, Sequence[str]], states: StatesByName, scales: Mapping[str, tuple[float, float]]
) -> dict[str, Sequence[str]]:
    """Return `parents` without the variables that have neither `states` nor `scales`. They must have no edges."""
    if empty := [name for name in parents if not states.get(name) and name not in scales]:
        connected = {name for child in parents if parents[child] for name in (child, *parents[child])}
        if required := [name for name in empty if name in connected]:
            raise InputError(f"All values of {format_name_list(required)} are missing. Remove them from the DAG.")
        log.warning("dropped variables without values or edges: %s", format_name_list(empty))
    return {name: parents[name] for name in parents if name not in empty}


def initialize_network(
    parents: Mapping[str, Sequence[str]], states: StatesByName, scales: Mapping[str, tuple[float, float]]
) -> Network:
    """`states` has the discrete variables, and `scales` an approximate mean and variance of the continuous ones."""
    nodes: list[Node] = []
    for name, parent_names in parents.items():
        factors = {parent: len(states[parent]) for parent in parent_names if parent in states}
        regressors = [parent for parent in parent_names if parent not in states]
        cells_per_configuration = len(states[name]) if name in states else (len(parent_names) + 2) ** 2
        if (cell_count := math.prod(factors.values()) * cells_per_configuration) > MAX_NODE_CELLS:
            raise InputError(
                f"The {len(parent_names)} parents of {name!r} require a table of {cell_count:,} cells, and the limit "
                f"is {MAX_NODE_CELLS:,}. Remove some of them."
            )
        if name in states:
            nodes.append(make_uniform_node(name, states[name], factors))
        else:
            (mean, variance), weights = scales[name], dict.fromkeys(regressors, 0.0)
            nodes.append(Gaussian(name, mean, variance or 1.0, weights, list(factors), origin=mean))
    return Network(nodes)


def extend_states(fitted: Network, observed_states: StatesByName) -> Network:
    """Return an initial network with the stored sums of `fitted`, zero-padded for the new `observed_states`."""
    states: dict[str, list[Value]] = {}
    for name, node in fitted.discrete.items():
        if new_states := [value for value in observed_states.get(name, ()) if node.find(value) is None]:
            log.warning("%r has new states: %s", name, format_name_list(map(str, new_states)))
        states[name] = [*node.states, *new_states]
    scales = {name: (node.origin, 1.0) for name, node in fitted.continuous.items()}
    network = initialize_network(fitted.parents | dict.fromkeys(fitted.additive, ()), states, scales)

    def pad_sums(sums: np.ndarray, names: Sequence[str]) -> np.ndarray:
        padding = [(0, len(states[name]) - size) for name, size in zip(names, sums.shape, strict=False)]
        return np.pad(sums, padding + [(0, 0)] * (sums.ndim - len(names)))

    nodes: list[Node] = []
    for name, new in network.nodes.items():
        old = fitted.nodes[name]
        assert old.sums is not None
        if isinstance(old, Logistic | Additive):
            new = _extend_additive_node(fitted, old, states)
        elif isinstance(old, Gaussian) and name in fitted.hidden and not old.parents:
            new = old
        else:
            new.sums = pad_sums(old.sums, old.family if isinstance(old, Discrete) else old.factors)
            new.observed = old.observed
            if isinstance(new, Discrete):
                new.cuts = fitted.discrete[name].cuts
        nodes.append(new)
    return fitted.replace_nodes(nodes)


def _extend_additive_node(fitted: Network, old: Logistic | Additive, states: StatesByName) -> Node:
    if isinstance(old, Logistic) and (new_states := states[old.name][len(old.states) :]):
        raise InputError(
            f"The logistic {old.name!r} has the new states {format_name_list(map(format_state, new_states))}, about "
            "which its stored statistics say nothing. Fit it to all rows instead of updating it."
        )
    terms, ends = [], old.intercept.size + np.cumsum([term.weights.size for term in old.terms])
    insertions: list[int] = []
    for term, end in zip(old.terms, ends, strict=True):
        terms.append(_extend_term(fitted, term, states))
        insertions += [end] * (terms[-1].weights.size - term.weights.size)
    assert old.sums is not None
    new, indices = copy.copy(old), np.array(insertions, np.int64)
    new.terms, new.draws, new.sums = tuple(terms), None, np.insert(np.insert(old.sums, indices, 0, 0), indices, 0, 1)
    return new


def _extend_term(fitted: Network, old: Term, states: StatesByName) -> Term:
    new = copy.copy(old)
    new.modifier = old.modifier and _extend_term(fitted, old.modifier, states)
    added = states[old.parent][len(fitted.discrete[old.parent].states) :] if old.parent in states else ()
    if added and old.values is None:
        new.weights = np.pad(old.weights, ((0, len(added)), (0, 0)))
    elif added:
        numbers = [parse_number(format_state(state)) for state in added]
        if None in numbers:
            state = added[numbers.index(None)]
            raise InputError(f"{old.parent!r} is ordinal, so its new state {state!r} must be a number.")
        new.values = np.r_[old.values, numbers]
    return new
