"""Choosing the CPD of each family, and the features of additive ones, from a sample of rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bnscale._utils.arrays import FloatArray
from bnscale._utils.random import create_rng
from bnscale.exceptions import InputError
from bnscale.models.additive import Additive, Logistic, Term
from bnscale.models.cpd import DiscreteCPD, parse_number
from bnscale.models.network import MAX_NODE_CELLS, Gaussian, Network, Node
from bnscale.models.rows import EncodedRows, concatenate_rows, find_missing
from bnscale.models.structure import ModelSpec

MIN_ROWS_PER_CELL = 10  # with fewer, an additive run replaces a table of several parents by a logistic regression
ROWS_PER_KNOT = 80
KNOT_COUNT_RANGE = (4, 9)
OUTER_KNOT_QUANTILE = 0.02

Parents = Mapping[str, Sequence[str]]
StateCounts = Mapping[str, int]


def select_additive_nodes(parents: Parents, model: ModelSpec, state_counts: StateCounts, row_count: int) -> list[str]:
    """Return the variables of `parents` that need an additive CPD under `model`, for a table of `row_count` rows.

    `state_counts` has the discrete variables.
    """
    is_nominal = len(state_counts) == len(parents) and not model.ordinal

    def is_additive(name: str) -> bool:
        counts = [state_counts[parent] for parent in parents[name] if parent in state_counts]
        edges = [(parent, name) for parent in parents[name]]
        if name in model.additive or any(edge in model.nonlinear and edge[0] not in state_counts for edge in edges):
            return True
        if name not in state_counts:
            return (model.is_additive and bool(counts)) or bool(model.list_products(name))
        if len(counts) < len(edges):
            return True
        if not (model.is_additive and edges) or is_nominal:
            return False
        is_sparse = len(counts) > 1 and math.prod(counts) * state_counts[name] * MIN_ROWS_PER_CELL > row_count
        return is_sparse or name in model.ordinal or any(map(model.is_by_value, edges))

    return list(filter(is_additive, parents))


def build_additive_network(
    base: Network, parents: Parents, model: ModelSpec, samples: Sequence[EncodedRows]
) -> Network:
    """Return `base` with an additive node for each variable of `parents`, and with the initial loadings of `model`.

    The row `samples` determine the centers, scales and knots.
    """
    columns = concatenate_rows(samples).get_columns(base)
    columns = {name: column[~find_missing(column)] for name, column in columns.items()}
    nodes = (_build_node(base, base[name], names, model, columns) for name, names in parents.items())
    network = base.replace_nodes(nodes)
    rng = create_rng(1, "loadings")
    continuous = [node for node in network.continuous.values() if set(node.parents) & set(network.hidden)]
    return network.replace_nodes(_set_loadings(network, node, model, rng) for node in continuous)


def _build_node(
    network: Network, root: Node, parents: Sequence[str], model: ModelSpec, columns: Mapping[str, np.ndarray]
) -> Node:
    name, scores, predictor_count = root.name, None, 1
    if isinstance(root, DiscreteCPD):
        if name in model.ordinal and len(root.states) > 2:
            values = get_state_values(root)
            center, scale = _compute_center_scale(values[columns[name]])
            scores = (values - center) / scale
        else:
            predictor_count = len(root.states) - 1
    terms = [_build_term(network, (parent, name), predictor_count, model, columns[parent]) for parent in parents]
    for pair in model.list_products(name):
        if set(pair) <= set(parents):
            terms += _build_products(network, pair, name, predictor_count, model, columns)
    if (count := sum(term.weights.size for term in terms)) ** 2 > MAX_NODE_CELLS:
        raise InputError(
            f"The {len(parents)} parents of {name!r} require {count:,} weights, and the limit is "
            f"{math.isqrt(MAX_NODE_CELLS):,}. Remove some of them."
        )
    if isinstance(root, DiscreteCPD):
        return Logistic(name, root.states, 0.0, terms, scores, root.cuts)
    return Additive(name, root.origin, root.variance, terms, origin=root.origin)


def _build_term(
    network: Network, edge: tuple[str, str], predictor_count: int, model: ModelSpec, column: np.ndarray
) -> Term:
    parent, values = network[edge[0]], None
    if isinstance(parent, DiscreteCPD):
        if not model.is_by_value(edge):
            return Term(parent.name, np.zeros((len(parent.states), predictor_count)))
        values = get_state_values(parent)
        column = values[column]
    elif edge in model.nonlinear and len(knots := choose_knots(column)) > 2:
        return Term(parent.name, np.zeros((len(knots), predictor_count)), knots=knots)
    return Term(parent.name, np.zeros((1, predictor_count)), *_compute_center_scale(column), values=values)


def _build_products(
    network: Network, pair: tuple[str, str], child: str, predictor_count: int, model: ModelSpec,
    columns: Mapping[str, np.ndarray],
) -> list[Term]:  # fmt: skip
    """Return terms for the products of the values or state indicators of `pair`, two parents of `child`."""
    linear = replace(model, nonlinear=())
    factors = (_build_term(network, (parent, child), 1, linear, columns[parent]) for parent in pair)
    term, modifier = sorted(factors, key=lambda factor: len(factor.weights))
    # The first state of a nominal modifier is the reference, whose slope the main term has.
    basis = np.eye(len(modifier.weights))[len(modifier.weights) > 1 :]
    weights = np.zeros((len(term.weights), predictor_count))
    return [
        Term(term.parent, weights, term.center, term.scale, None, term.values, modifier.replace_weights(row[:, None]))
        for row in basis
    ]


def choose_knots(column: FloatArray) -> FloatArray:
    count = int(np.clip(len(column) // ROWS_PER_KNOT, *KNOT_COUNT_RANGE))
    quantiles = np.linspace(OUTER_KNOT_QUANTILE, 1 - OUTER_KNOT_QUANTILE, count)
    if not len(column):
        return column
    # Quantiles of the distinct values stay apart in a column with many ties.
    return np.unique(np.quantile(np.unique(column), quantiles))


def _compute_center_scale(column: FloatArray) -> tuple[float, float]:
    if not len(column):
        return 0.0, 1.0
    return float(column.mean()), float(column.std()) if np.ptp(column) else 1.0


def get_state_values(node: DiscreteCPD) -> FloatArray:
    """Return the numbers that the states of `node` spell, or else their indices."""
    numbers = list(map(parse_number, node.states))
    return np.array(range(len(numbers)) if None in numbers else numbers, np.float64)


def _set_loadings(network: Network, node: Gaussian | Additive, model: ModelSpec, rng: np.random.Generator) -> Node:
    """Weights of 0 on a hidden variable are a saddle point, so any that `model` lacks start at random."""
    hidden = [parent for parent in node.parents if parent in network.hidden and parent in network.continuous]
    loadings = np.array([model.loadings.get((parent, node.name), rng.normal(0.0, 0.3)) for parent in hidden])
    loadings *= np.sqrt(node.variance / max(loadings @ loadings, 1.0))
    weights = dict(zip(hidden, loadings, strict=True))
    if isinstance(node, Gaussian):
        return Gaussian(
            node.name, node.intercept, node.variance, node.weights | weights, node.factors, None, node.origin
        )
    terms = [Term(term.parent, weights[term.parent]) if term.parent in weights else term for term in node.terms]
    return Additive(node.name, node.intercept, node.variance, terms, origin=node.origin)
