"""A parameterized network, and the CPDs that have separate parameters for each configuration of discrete parents."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

import numpy as np
from numpy.typing import ArrayLike

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale.exceptions import InputError, format_name_list, format_suggestion
from bnscale.models.additive import Additive, AdditiveCPD, Logistic
from bnscale.models.cpd import MAX_STATES, Columns, ContinuousCPD, DiscreteCPD, Value, to_finite_array
from bnscale.models.units import UnitTransform

UNOBSERVED = MAX_STATES
MAX_NODE_CELLS = 1 << 24  # of a table that bnscale allocates
SUM_TOLERANCE = 0.011  # how far from 1 a distribution printed with two decimals may sum

Names = str | Iterable[str]
_ExpectedShape = tuple[FloatArray | None, tuple[int, ...]]


class MemoryLimitError(InputError):
    """Exact inference would exceed `memory`. The message's first sentence states the requirement."""


def check_memory(cell_count: float, memory: float) -> None:
    """Raise `MemoryLimitError` if `cell_count` floats exceed `memory` GB."""
    if 8e-9 * cell_count > memory:
        required = "over 8,000" if cell_count > 1e12 else f"{8e-9 * cell_count:.3g}"
        raise MemoryLimitError(
            f"Exact inference requires {required} GB, and the memory limit is {memory:g} GB. Increase "
            "--memory, observe more variables, or use a sparser network."
        )


class Discrete(DiscreteCPD):
    """The variable `name` with the given `states`. `table` has an axis for each of `parents`, then one for the states.

    With `cuts`, the states are consecutive intervals of a number. A fitted node stores `counts`, shaped like `table`;
    those beyond `observed` are expected counts. `observed` and `draws` are described in `CPD`.
    """

    _log_table: FloatArray | None

    def __init__(
        self, name: str, states: Iterable[Value], table: ArrayLike, parents: Sequence[str] = (),
        counts: ArrayLike | None = None, observed: float | None = None, cuts: ArrayLike | None = None,
        draws: ArrayLike | None = None,
    ) -> None:  # fmt: skip
        self.name = name
        self.parents = self.factors = to_names(parents)
        self._set_states(states, cuts)
        self._set_fit(counts, observed, draws)
        self._set_table(table)

    @property
    def counts(self) -> FloatArray | None:
        return self.sums

    @property
    def log_table(self) -> FloatArray:
        """The logarithm of `table`, flattened."""
        if self._log_table is None:
            self._log_table = np.log(self.table, out=np.full(self.table.shape, -np.inf), where=self.table > 0).ravel()
        return self._log_table

    def compute_probabilities(self, columns: Columns) -> FloatArray:
        return self.table[tuple(columns[parent] for parent in self.parents)]

    def compute_log_density(self, columns: Columns) -> FloatArray:
        return self.log_table.reshape(self.table.shape)[tuple(columns[name] for name in self.family)]

    def get_parameters(self) -> FloatArray:
        return self.table.ravel()

    def _set_parameters(self, parameters: FloatArray) -> None:
        self._set_table(parameters.reshape(self.table.shape))

    def _set_table(self, values: ArrayLike) -> None:
        name = self.name
        table = np.atleast_1d(to_finite_array(values, f"The table of {name!r}"))
        totals = table.sum(axis=-1, keepdims=True)
        if (is_invalid := (abs(totals - 1) > SUM_TOLERANCE) | (table < 0)).any():
            raise InputError(
                f"The table of {name!r} has the invalid distribution {table[is_invalid.any(axis=-1)][0].tolist()}. "
                "The probabilities of its states must be at least 0 and sum to 1."
            )
        self.table: FloatArray = table / np.where(abs(totals - 1) > 1e-14, totals, 1.0)
        self._log_table = None


class Gaussian(ContinuousCPD):
    """The continuous variable `name` = `intercept` + Σ `weights`[parent] × parent + normal noise of `variance`.

    `factors` are its discrete parents. Each parameter is a scalar, or an array with an axis for each factor. A fitted
    node stores the `moments` Σ z zᵀ of z = (1, regressors, itself) for each configuration of the factors, with every
    variable measured from that variable's `origin`. `observed` and `draws` are described in `CPD`.
    """

    def __init__(
        self, name: str, intercept: ArrayLike = 0.0, variance: ArrayLike = 1.0,
        weights: Mapping[str, ArrayLike] | None = None, factors: Sequence[str] = (),
        moments: ArrayLike | None = None, origin: float = 0.0, observed: float | None = None,
        draws: ArrayLike | None = None,
    ) -> None:  # fmt: skip
        self.name = name
        self.factors, self.regressors = to_names(factors), tuple(weights or ())
        self.parents = self.factors + self.regressors
        label = f"The parameters of {name!r}"
        self.intercept = to_finite_array(intercept, label)
        self.weights = {parent: to_finite_array(weight, label) for parent, weight in (weights or {}).items()}
        self._set_noise(variance, origin)
        self._set_fit(moments, observed, draws)

    def compute_moments(self, columns: Columns) -> tuple[FloatArray, FloatArray]:
        configurations = tuple(columns[factor] for factor in self.factors)

        def select_by_row(parameter: FloatArray) -> FloatArray:
            return parameter[configurations] if parameter.ndim else parameter

        mean = select_by_row(self.intercept)
        # Small arrays come first, so that few additions have the full broadcast shape.
        for parent in sorted(self.regressors, key=lambda parent: columns[parent].size):
            mean = mean + select_by_row(self.weights[parent]) * columns[parent]
        return mean, select_by_row(self.variance)

    def get_parameters(self) -> FloatArray:
        return np.concatenate([array.ravel() for array in (self.intercept, *self.weights.values(), self.variance)])

    def _set_parameters(self, parameters: FloatArray) -> None:
        arrays = [self.intercept, *self.weights.values(), self.variance]
        parts = np.split(parameters, np.cumsum([array.size for array in arrays])[:-1])
        self.intercept, *weights, variance = (part.reshape(old.shape) for part, old in zip(parts, arrays, strict=True))
        self.weights = dict(zip(self.regressors, weights, strict=True))
        self._set_noise(variance, self.origin)


Node = Discrete | Logistic | Gaussian | Additive


class Network:
    """A Bayesian network of `nodes`. A fitted network records `ess`, the equivalent sample size of its prior.

    `hidden` names the variables that no table has. `transforms` has the continuous variables whose CPDs are not in the
    table's units. `preprocessing` is a serialized `FittedPreprocessing`, if states depend on several columns of a row.
    """

    def __init__(
        self, nodes: Iterable[Node], ess: float | None = None, hidden: Names = (),
        transforms: Mapping[str, UnitTransform] | None = None, preprocessing: bytes | None = None,
    ) -> None:  # fmt: skip
        nodes = list(nodes)
        self.nodes = {node.name: node for node in nodes}
        self.discrete = {node.name: node for node in nodes if isinstance(node, Discrete | Logistic)}
        self.continuous = {node.name: node for node in nodes if isinstance(node, Gaussian | Additive)}
        self.tabular = {node.name: node for node in nodes if isinstance(node, Discrete)}
        self.gaussian = {node.name: node for node in nodes if isinstance(node, Gaussian)}
        self.additive = {node.name: node for node in nodes if isinstance(node, Logistic | Additive)}
        self.ess, self.transforms, self.preprocessing = ess, dict(transforms or {}), preprocessing
        self.hidden = tuple(self[name].name for name in to_names(hidden))
        self.measured = [name for name in self.nodes if name not in self.hidden]
        if invalid := [name for name in self.transforms if name not in self.continuous]:
            raise InputError(f"transforms lists {format_name_list(invalid)}, not among the continuous variables.")
        if not nodes:
            raise InputError("A network needs at least one variable.")
        if duplicates := [name for name, count in Counter(node.name for node in nodes).items() if count > 1]:
            raise InputError(f"The network defines {format_name_list(duplicates)} more than once. Remove duplicates.")
        for node in nodes:
            self._validate_node(node)
        self.parents = {node.name: node.parents for node in nodes}
        self.order = sort_topologically(self.parents)
        # Each variable's index among those of its kind, as in the two arrays of `EncodedRows`.
        self.index = {name: index for kind in (self.discrete, self.continuous) for index, name in enumerate(kind)}

    def __repr__(self) -> str:
        kinds = f"{len(self.discrete)} discrete and {len(self.continuous)} continuous variables"
        return f"<Network of {kinds}, {len(self.edges)} edges>"

    def __getitem__(self, name: str) -> Node:
        if name not in self.nodes:
            raise InputError(f"The network has no variable {name!r}.{format_suggestion(str(name), self.nodes)}")
        return self.nodes[name]

    @property
    def edges(self) -> list[tuple[str, str]]:
        return [(parent, name) for name, parents in self.parents.items() for parent in parents]

    @property
    def measured_edges(self) -> list[tuple[str, str]]:
        """The edges between variables that are not hidden."""
        return [edge for edge in self.edges if set(edge).isdisjoint(self.hidden)]

    def replace_nodes(self, nodes: Iterable[Node]) -> "Network":
        """Return a network in which `nodes` replace those with their names."""
        merged = self.nodes | {node.name: node for node in nodes}
        return Network(merged.values(), self.ess, self.hidden, self.transforms, self.preprocessing)

    def select_nodes(self, names: Collection[str]) -> "Network":
        """Return the network of `names`, which must include their ancestors."""
        nodes = [node for name, node in self.nodes.items() if name in names]
        transforms = {name: transform for name, transform in self.transforms.items() if name in names}
        return Network(nodes, self.ess, [name for name in self.hidden if name in names], transforms, self.preprocessing)

    def to_model_units(self, name: str, values: FloatArray, strict: bool = False) -> FloatArray:
        """Convert `values` of the continuous `name` to the units of its CPD. `strict` is as in `UnitTransform`."""
        return self.transforms[name].to_model_units(values, name, strict) if name in self.transforms else values

    def to_table_units(self, name: str, values: FloatArray) -> FloatArray:
        """Invert `to_model_units` for `values` of the continuous `name`."""
        return self.transforms[name].to_table_units(values) if name in self.transforms else values

    def get_indices(self, names: Iterable[str]) -> IntArray:
        """Return the `index` of each of `names`."""
        return np.array([self.index[name] for name in names], np.int64)

    def shape(self, names: Iterable[str]) -> tuple[int, ...]:
        """Return the state count of each of the discrete variables `names`."""
        return tuple(len(self.discrete[name].states) for name in names)

    def _validate_node(self, node: Node) -> None:
        if len(set(node.parents)) < len(node.parents):
            raise InputError(f"{node.name!r} lists a parent twice in {node.parents}. Remove the duplicate.")
        expected = self._list_additive_shapes(node) if isinstance(node, AdditiveCPD) else self._list_shapes(node)
        if node.draws is not None:
            expected += [(node.draws, (*node.draws.shape[:1], len(node.get_parameters())))]
        for array, expected_shape in expected:
            if array is not None and array.shape != expected_shape:
                hint = "" if isinstance(node, AdditiveCPD) else " Nest one level for each discrete parent, in order."
                raise InputError(
                    f"{node.name!r} has an array of shape {array.shape}, but its parents and states require "
                    f"{expected_shape}.{hint}"
                )

    def _list_shapes(self, node: Discrete | Gaussian) -> list[_ExpectedShape]:
        for parent in node.parents:
            if isinstance(self[parent], DiscreteCPD) != (parent in node.factors):
                raise InputError(
                    f"{parent!r} is the wrong kind of parent for {node.name!r}. Discrete takes only discrete parents, "
                    "and Logistic any; Gaussian lists discrete parents in factors and continuous ones in weights."
                )
        shape = self.shape(node.factors)
        if isinstance(node, Discrete):
            return [(array, (*shape, len(node.states))) for array in (node.table, node.counts)]
        arrays, size = (node.intercept, node.variance, *node.weights.values()), len(node.regressors) + 2
        return [*((array, shape) for array in arrays if array.ndim), (node.moments, (*shape, size, size))]

    def _list_additive_shapes(self, node: Logistic | Additive) -> list[_ExpectedShape]:
        size = len(node.get_parameters()) + isinstance(node, Logistic)
        expected: list[_ExpectedShape] = [(node.sums, (size, size))]
        if isinstance(node, Logistic):
            expected += [(node.intercept, (len(node.states) - 1,)), (node.scores, (len(node.states),))]
            predictor_count = len(node.states) - 1 if node.scores is None else 1
        else:
            expected += [(node.intercept, ()), (node.variance, ())]
            predictor_count = 1
        modifiers = [(term.modifier, 1) for term in node.terms if term.modifier]
        for term, column_count in [*((term, predictor_count) for term in node.terms), *modifiers]:
            state_count = len(getattr(self[term.parent], "states", ()))
            if (term.knots if state_count else term.values) is not None:
                raise InputError(
                    f"The term {term.parent!r} of {node.name!r} is invalid: knots apply to a continuous parent, and "
                    "values to a discrete one."
                )
            feature_count = len(term.knots) if term.knots is not None else (term.values is None and state_count) or 1
            expected += [(term.weights, (feature_count, column_count)), (term.values, (state_count,))]
        return expected


def remove_incoming_edges(network: Network, names: Collection[str]) -> Network:
    """Return `network` without the edges into `names`, so that conditioning on them is intervening (Pearl 1995)."""
    return network.replace_nodes(make_root_node(network[name]) for name in names) if names else network


def make_root_node(node: Node) -> Discrete | Gaussian:
    """Return the variable of `node` without parents, with a distribution that allows all of its values."""
    if isinstance(node, DiscreteCPD):
        return Discrete(node.name, node.states, np.full(len(node.states), 1 / len(node.states)), cuts=node.cuts)
    return Gaussian(node.name, node.origin, node.variance.mean(), origin=node.origin)


def get_stored_sums(network: Network) -> dict[str, FloatArray]:
    """Return the sufficient statistics of each node of `network` that has them."""
    return {name: node.sums for name, node in network.nodes.items() if node.sums is not None}


def sort_topologically(parents: Mapping[str, Iterable[str]]) -> list[str]:
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        raise InputError(f"The edges form a cycle: {' → '.join(error.args[1])}. Remove one of them.") from error


def make_uniform_node(name: str, states: Sequence[Value], parent_state_counts: Mapping[str, int]) -> Discrete:
    table = np.full([*parent_state_counts.values(), len(states)], 1 / len(states))
    return Discrete(name, states, table, list(parent_state_counts))


def to_names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
