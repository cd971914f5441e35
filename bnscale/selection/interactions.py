"""Selects products of two parents, where the effect of one changes with the other so that no sum of terms shows it.

Such a dependence is a third cross-moment of three variables. Skewed noise has third moments too, so a triple counts
only if it persists in the residuals of a pilot DAG, and is conditional dependence between variables with no edge.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.special import chdtri

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray, NodeIndices
from bnscale.graph.constraints import mark_allowed_edges
from bnscale.graph.dag import Edges
from bnscale.scores.local_models.base import FeatureSpec
from bnscale.search.interactions import NO_INTERACTIONS
from bnscale.selection.pilot import PilotSample, compute_residuals

_MAX_ROWS = 4000
_MAX_OPERATIONS = 2e9  # of the screen. Beyond it, only the first variables, the discrete ones first, are modifiers
_MAX_WIDTH = 4  # response columns of a variable
_MAX_TRIPLES_PER_VARIABLE = 4
_MIN_RELATIVE_GAIN = 0.75
_MIN_SCREENED_R2, _MIN_R2 = 0.01, 0.02


def screen_triples(sample: PilotSample, features: FeatureSpec) -> NodeIndices:
    """Return the triples of variables with a significant third cross-moment in `sample`, the strongest first."""
    widths, is_continuous = features.response_widths, sample.spec.variables.is_continuous
    variables = np.argsort(is_continuous, kind="stable")
    variables = variables[widths[variables] <= _MAX_WIDTH]
    if len(variables) < 3:
        return NO_INTERACTIONS
    columns, owners = np.concatenate(list(map(features.list_columns, variables))), variables.repeat(widths[variables])
    values = sample.values[:: -(-len(sample.values) // _MAX_ROWS)][:, columns].astype(np.float32)
    row_count = sample.row_count * len(values) / len(sample.values)
    threshold = max(chdtri(1, 0.1 / len(columns) ** 3) / row_count, _MIN_SCREENED_R2) * len(values) ** 2
    found, operation_count = dict[tuple[int, ...], float](), 0
    for first in range(len(columns) - 2):
        if (operation_count := operation_count + len(values) * (len(columns) - first) ** 2) > _MAX_OPERATIONS:
            break
        others = values[:, first + 1 :]
        squares = np.triu((others * values[:, first, None]).T @ others, 1) ** 2
        for second, third in np.argwhere(squares > threshold).tolist():
            if len(triple := {*owners[[first, first + 1 + second, first + 1 + third]].tolist()}) == 3:
                key = tuple(sorted(triple))
                found[key] = max(found.get(key, 0.0), squares[second, third])
    return np.array(sorted(found, key=lambda triple: -found[triple]), np.int32).reshape(-1, 3)


def select_interactions(sample: PilotSample, features: FeatureSpec, triples: NodeIndices, edges: Edges) -> NodeIndices:
    """Return rows of (child, parent, parent) for those of `triples` that the additive DAG `edges` misses."""
    size, ends = len(features.response_widths), np.cumsum(features.response_widths)
    residuals = np.split(sample.compute_dag_residuals(features, edges), ends[:-1], axis=1)
    is_edge, level = np.zeros((size, size), bool), 0.01 / size**3
    is_edge[tuple(edges.T)] = True
    confirmed = []
    for triple in triples[: 50 * size].tolist():
        missing = [pair for pair in combinations(triple, 2) if not (is_edge[pair] or is_edge[pair[::-1]])]
        is_collider = (is_edge[np.ix_(triple, triple)].sum(axis=0) == 2).any()
        if is_collider or not (missing and _has_moment(sample, [residuals[node] for node in triple], level)):
            continue
        if all(_has_moment(sample, _condition_pair(sample, features, is_edge, pair, triple), 1e-3) for pair in missing):
            confirmed.append(triple)
    triples = np.array(confirmed[: _MAX_TRIPLES_PER_VARIABLE * size], np.int32).reshape(-1, 3)
    return np.concatenate([triples[:0], *(_list_rotations(sample, features, triple) for triple in triples)])


def _list_rotations(sample: PilotSample, features: FeatureSpec, triple: NodeIndices) -> NodeIndices:
    """Return the choices of a child in `triple` that fit about equally well. The others would be local optima."""
    rotations = triple[[[0, 1, 2], [1, 0, 2], [2, 0, 1]]]
    is_allowed = (mark_allowed_edges(sample.spec.constraints, rotations[:, [end, 0]]) for end in (1, 2))
    rotations, gains = rotations[np.logical_and(*is_allowed)], []
    for rotation in rotations:
        child, *parents = (sample.values[:, features.list_columns(node)] for node in rotation)
        products = np.einsum("ia,ib->iab", *parents).reshape(len(child), -1)
        residuals = (
            compute_residuals(child, *parents, np.ones((len(child), 1)), terms) for terms in (child[:, :0], products)
        )
        gains.append(
            -np.diff([np.linalg.slogdet(part.T @ part + 1e-6 * np.eye(part.shape[1]))[1] for part in residuals])[0]
        )
    return rotations[np.array(gains) >= _MIN_RELATIVE_GAIN * max(gains, default=0.0)]


def drop_unused_interactions(sample: PilotSample, features: FeatureSpec) -> NodeIndices:
    """Return the interactions of `features` whose triple is a family of a pilot DAG, which drops their proxies."""
    products = sample.values[:, features.product_columns].prod(axis=2)
    expanded = replace(sample, values=np.hstack([sample.values, products - products.mean(axis=0)]))
    used = features.interactions[features.mark_active_interactions(expanded.search_dag(features, is_thorough=True))]
    keys = len(features.offsets) ** np.arange(3)
    return features.interactions[np.isin(np.sort(features.interactions) @ keys, np.sort(used) @ keys)]


def _condition_pair(
    sample: PilotSample, features: FeatureSpec, is_edge: BoolArray, pair: tuple[int, ...], triple: list[int]
) -> list[FloatArray]:
    """Return the residuals of `pair` given its parents and the rest of `triple`, and the columns of that variable."""
    (modifier,) = set(triple) - set(pair)
    given = np.setdiff1d(np.append(np.flatnonzero(is_edge[:, pair].any(axis=1)), modifier), pair)
    columns: list[IntArray] = [np.arange(*features.offsets[node : node + 2]) for node in given]
    values = [sample.values[:, features.list_columns(node)] for node in (*pair, modifier)]
    design = np.hstack([sample.values[:, np.concatenate(columns)], values[2] ** 2 - (values[2] ** 2).mean(axis=0)])
    return [compute_residuals(values[0], design), compute_residuals(values[1], design), values[2]]


def _has_moment(sample: PilotSample, blocks: list[FloatArray], level: float) -> bool:
    """Test the products of a column from each of `blocks` against their own variance, so that no few rows decide."""
    products = np.einsum("ia,ib,ic->iabc", *blocks).reshape(len(blocks[0]), -1)
    r_squared = (products.mean(axis=0) ** 2 / ((products**2).mean(axis=0) + 1e-12)).sum()
    return bool(r_squared > max(_MIN_R2, chdtri(products.shape[1], level) / sample.row_count))
