"""Integrating out unobserved continuous variables in closed form.

Unobserved variables that share a family form a block. Given its discrete parents, a block is Gaussian, so it
contributes one likelihood factor over them to discrete inference, and its posterior is a mixture with one component
for each of their configurations (Lauritzen 1992). A network without discrete variables has one configuration.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray, UInt8Array
from bnscale.models.network import UNOBSERVED, Gaussian, Network, check_memory
from bnscale.models.rows import EncodedRows

MAX_UNGROUPED_CONFIGURATIONS = 64  # evaluating this many for every row is faster than grouping the rows


@dataclass(frozen=True)
class GaussianBlock:
    rows: IntArray
    nodes: Sequence[Gaussian]  # the nodes whose families intersect the block
    names: Sequence[str]  # the variables of those families, unobserved ones first
    scope: tuple[str, ...]  # the discrete parents whose configurations are enumerated
    node_configurations: Sequence[IntArray]  # for each node, its factors' configuration in each of the scope's
    log_likelihoods: FloatArray  # shape (rows, configurations)
    means: FloatArray  # shape (configurations, rows, names): observed values, and posterior means for the others
    covariances: FloatArray  # shape (configurations, unobserved, unobserved)

    @property
    def hidden(self) -> Sequence[str]:
        return self.names[: self.covariances.shape[1]]


def iter_blocks(
    network: Network, nodes: Sequence[Gaussian], rows: EncodedRows, joint: Collection[str], memory: float
) -> Iterator[GaussianBlock]:
    """Yield each distinct block of `nodes` once, with all `rows` that have it. The variables `joint` share a block."""
    families = [[network.index[name] for name in (*node.regressors, node.name)] for node in nodes]
    incident_nodes: dict[int, list[int]] = defaultdict(list)
    for node_index, family in enumerate(families):
        for member in family:
            incident_nodes[member].append(node_index)
    missing = np.isnan(rows.values)
    rows_by_block: dict[frozenset[int], list[IntArray]] = defaultdict(list)
    cliques = [*families, [network.index[name] for name in joint]]
    for group in _group_equal_columns(missing[list(incident_nodes)]) if nodes else ():
        for hidden in _find_components(cliques, incident_nodes.keys() & np.flatnonzero(missing[:, group[0]]).tolist()):
            rows_by_block[hidden].append(group)
    names = list(network.continuous)
    for hidden, groups in rows_by_block.items():
        node_indices = sorted({node_index for index in hidden for node_index in incident_nodes[index]})
        block_nodes = [nodes[node_index] for node_index in node_indices]
        hidden_names = [names[index] for index in sorted(hidden)]
        yield from _build_blocks(network, block_nodes, hidden_names, rows, np.concatenate(groups), memory)
    for node, family in zip(nodes, families, strict=True):
        if len(complete_rows := np.flatnonzero(~missing[family].any(axis=0))):
            yield from _build_blocks(network, [node], [], rows, complete_rows, memory)


def _group_equal_columns(columns: BoolArray | UInt8Array) -> list[IntArray]:
    if (columns == columns[:, :1]).all():
        return [np.arange(columns.shape[1])]
    order = np.lexsort(columns)
    return np.split(order, np.flatnonzero(np.diff(columns[:, order]).any(axis=0)) + 1)


def _find_components(cliques: Sequence[Sequence[int]], hidden: set[int]) -> set[frozenset[int]]:
    component_of = {index: frozenset([index]) for index in hidden}
    for clique in cliques:
        if len(shared := hidden.intersection(clique)) > 1:
            merged = frozenset().union(*(component_of[index] for index in shared))
            component_of |= dict.fromkeys(merged, merged)
    return set(component_of.values())


def _build_blocks(
    network: Network,
    nodes: Sequence[Gaussian],
    hidden: Sequence[str],
    rows: EncodedRows,
    row_indices: IntArray,
    memory: float,
) -> Iterator[GaussianBlock]:
    factors = list(dict.fromkeys(factor for node in nodes for factor in node.factors))
    names = list(dict.fromkeys([*hidden, *(name for node in nodes for name in (*node.regressors, node.name))]))
    group_keys = factors if math.prod(network.shape(factors)) > MAX_UNGROUPED_CONFIGURATIONS else []
    codes = rows.codes[network.get_indices(group_keys)[:, None], row_indices]
    for group in _group_equal_columns(codes):
        observed = {name: code for name, code in zip(group_keys, codes[:, group[0]], strict=True) if code != UNOBSERVED}
        scope = tuple(name for name in factors if name not in observed)
        cell_count = math.prod(network.shape(scope))
        check_memory(4 * cell_count * len(names) * (len(group) + len(names)), memory)
        grid = np.indices(network.shape(scope)).reshape(len(scope), cell_count)
        states = observed | dict(zip(scope, grid, strict=True))
        node_cells = [np.zeros(cell_count, np.int64) for _ in nodes]
        for node, configuration in zip(nodes, node_cells, strict=True):
            for factor, size in zip(node.factors, network.shape(node.factors), strict=True):
                configuration[:] = configuration * size + states[factor]
        values = rows.values[network.get_indices(names)[:, None], row_indices[group]].T
        posterior = _condition_block(nodes, node_cells, names, len(hidden), values)
        yield GaussianBlock(row_indices[group], nodes, names, scope, node_cells, *posterior)


def _condition_block(
    nodes: Sequence[Gaussian],
    node_cells: Sequence[IntArray],
    names: Sequence[str],
    hidden_count: int,
    values: FloatArray,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Condition on `values` by least squares: each node's standardized residual is linear in the variables."""
    column_index = {name: index for index, name in enumerate(names)}
    slopes = np.zeros((len(node_cells[0]), len(nodes), len(names)))
    intercepts, variances = np.empty((2, *slopes.shape[:2]))
    for equation, (node, configuration) in enumerate(zip(nodes, node_cells, strict=True)):
        # "wrap" broadcasts a scalar parameter to every configuration.
        intercepts[:, equation] = node.intercept.take(configuration, mode="wrap")
        variances[:, equation] = node.variance.take(configuration, mode="wrap")
        slopes[:, equation, column_index[node.name]] = 1.0
        for parent, weight in node.weights.items():
            slopes[:, equation, column_index[parent]] = -weight.take(configuration, mode="wrap")
    deviations = np.sqrt(variances)
    slopes /= deviations[:, :, None]
    residuals = values[:, hidden_count:] @ slopes[:, :, hidden_count:].mT - (intercepts / deviations)[:, None]
    basis, triangle = np.linalg.qr(slopes[:, :, :hidden_count])
    inverse_triangle, explained = np.linalg.inv(triangle), residuals @ basis
    residuals -= explained @ basis.mT
    means = np.repeat(values[None], len(slopes), axis=0)
    means[:, :, :hidden_count] = -explained @ inverse_triangle.mT
    log_scale = np.log(deviations).sum(axis=1) + np.log(abs(triangle.diagonal(0, 1, 2))).sum(axis=1)
    log_scale += (len(nodes) - hidden_count) * math.log(2 * math.pi) / 2
    log_likelihoods = -0.5 * np.einsum("crn,crn->rc", residuals, residuals) - log_scale
    return log_likelihoods, means, inverse_triangle @ inverse_triangle.mT
