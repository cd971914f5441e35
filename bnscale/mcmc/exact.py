"""Exact edge posteriors and independent draws, by summing over every DAG or every order.

Both spaces reduce to the posterior mass that passes through each Z(v, U) of `subsets`. Within that mass, u is a parent
of v with probability 1 − Z(v, U without u) / Z(v, U). For orders this is the forward-backward algorithm of
Koivisto (2006).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray, NodeIndices, UInt64Array
from bnscale._utils.jit import inline, kernel, subroutine
from bnscale._utils.math import NEG_INF, count_bits, find_argmax, find_lowest_bit, log_add
from bnscale._utils.random import draw_log_weighted
from bnscale.graph.dag import Edges
from bnscale.mcmc.subsets import (
    NO_PREFIX,
    SubsetSums,
    allocate_subset_sums,
    apply_zeta_transform,
    compute_z_ratio,
    draw_family,
    draw_layer,
    expand_terms,
    get_log_z,
    get_subset_index,
    get_term_sign,
    sum_over_dags,
)
from bnscale.scores.posterior import Posterior, compute_addition_log_posteriors, compute_log_posterior
from bnscale.scores.problem import Problem
from bnscale.search.batch_scoring import get_allowed_parents

MAX_EXACT_VARIABLES = {"dag": 21, "order": 25}
_NEGLIGIBLE_MASS = 1e-15
_PRUNING_LOG_RATIO = -30.0  # a parent set this far below the total mass of its subsets is pruned


@dataclass(frozen=True)
class NodeFamilies:
    """One node's unpruned parent sets, by descending log posterior."""

    masks: IntArray  # bit masks over all variables
    log_posteriors: FloatArray


class _ConcatenatedFamilies(NamedTuple):
    offsets: IntArray  # of each node's `NodeFamilies`
    masks: IntArray
    log_posteriors: FloatArray


@dataclass(frozen=True)
class ExactPosterior:
    probabilities: FloatArray  # of source → target, shape (variables, variables)
    dags: list[Edges]  # distinct
    draws: IntArray  # indices into `dags`
    best_edges: Edges


def score_all_families(problem: Problem, child: int) -> NodeFamilies:
    """Score every parent set that `problem` allows for `child`, relative to the best, and prune the negligible ones."""
    candidates, posterior = get_allowed_parents(problem.constraints, child), problem.create_posterior()
    log_posteriors = np.full(1 << len(candidates), NEG_INF)
    _score_subsets(posterior, child, candidates, log_posteriors, np.empty_like(candidates), np.empty(len(candidates)))
    log_z = log_posteriors.copy()
    _sum_over_subsets(log_z)
    retained = np.flatnonzero(log_posteriors > log_z + _PRUNING_LOG_RATIO)
    retained = retained[np.argsort(-log_posteriors[retained], kind="stable")]
    masks = np.zeros_like(retained)
    for bit, candidate in enumerate(candidates):
        masks |= (retained >> bit & 1) << int(candidate)
    return NodeFamilies(masks, log_posteriors[retained] - log_posteriors[retained[0]])


def compute_exact_posterior(
    space: str, draw_count: int, rng_state: UInt64Array, *nodes: NodeFamilies
) -> ExactPosterior:
    """Sum over `space` ("dag" or "order") given the families of all `nodes`; draw `draw_count` DAGs by `rng_state`."""
    node_count, offsets = len(nodes), np.cumsum([0] + [len(node.masks) for node in nodes])
    log_posteriors = np.concatenate([node.log_posteriors for node in nodes])
    families = _ConcatenatedFamilies(offsets, np.concatenate([node.masks for node in nodes]), log_posteriors)
    sums, probabilities = allocate_subset_sums(node_count), np.zeros((node_count, node_count))
    parent_masks = np.zeros((draw_count + 1, node_count), np.int64)  # the last row is the best DAG
    _find_best_dag(families, sums, parent_masks[-1])
    _compute_edge_probabilities(families, sums, space == "dag", np.zeros(1 << node_count), probabilities)
    _draw_dags(families, sums, space == "dag", rng_state.copy(), parent_masks[:-1])
    distinct_masks, dag_indices = np.unique(parent_masks, axis=0, return_inverse=True)
    dags = [np.argwhere(masks >> np.arange(node_count)[:, None] & 1).astype(np.int32) for masks in distinct_masks]
    return ExactPosterior(probabilities.clip(0.0, 1.0), dags, dag_indices[:-1], dags[dag_indices[-1]])


@kernel
def _score_subsets(
    posterior: Posterior, child: int, candidates: NodeIndices, log_posteriors: FloatArray, parents: NodeIndices,
    addition_log_posteriors: FloatArray,
) -> None:  # fmt: skip
    """Score each subset of `candidates` as an addition to the same subset without its lowest element."""
    log_posteriors[0] = compute_log_posterior(posterior, child, parents[:0])
    for mask in range(0, len(log_posteriors), 2):
        if count_bits(mask) >= posterior.size_prior.shape[1] - 1:
            continue
        parent_count = 0
        for bit in range(len(candidates) - 1, 0, -1):  # descending, so that consecutive parent lists share a prefix
            if mask >> bit & 1:
                parents[parent_count] = candidates[bit]
                parent_count += 1
        additions = candidates[: find_lowest_bit(mask | len(log_posteriors))]
        compute_addition_log_posteriors(posterior, child, parents[:parent_count], additions, addition_log_posteriors)
        for bit in range(len(additions)):
            log_posteriors[mask | 1 << bit] = addition_log_posteriors[bit]


@kernel
def _sum_over_subsets(log_values: FloatArray) -> None:
    apply_zeta_transform(log_values, len(log_values) - 1, False)


@subroutine
def _fill_log_z(families: _ConcatenatedFamilies, sums: SubsetSums, maximize: bool) -> None:
    """If `maximize`, each entry is the log posterior of the best parent set within a subset instead of their sum."""
    for node in range(len(sums.supports)):
        sums.log_z[node] = NEG_INF
        sums.supports[node] = 0
        for row in range(families.offsets[node], families.offsets[node + 1]):
            sums.log_z[node, get_subset_index(families.masks[row], node)] = families.log_posteriors[row]
            sums.supports[node] |= families.masks[row]
        apply_zeta_transform(sums.log_z[node], get_subset_index(sums.supports[node], node), maximize)


@inline
def _score_successors(sums: SubsetSums, prefix: int, log_masses: FloatArray) -> None:
    """Compute for each node v the log mass Z(v, U) · G(U + v) of the orders in which it directly follows `prefix`."""
    for node in range(len(log_masses)):
        log_masses[node] = NEG_INF
        if not prefix >> node & 1:
            log_masses[node] = get_log_z(sums, node, prefix) + sums.log_g[prefix | 1 << node]


@subroutine
def _sum_over_orders(sums: SubsetSums, maximize: bool) -> None:
    log_masses = sums.terms[: len(sums.supports)]
    sums.log_g[-1] = 0.0
    for prefix in range(len(sums.log_g) - 2, -1, -1):
        _score_successors(sums, prefix, log_masses)
        log_g = NEG_INF
        for log_mass in log_masses:
            log_g = max(log_g, log_mass) if maximize else log_add(log_g, log_mass)
        sums.log_g[prefix] = log_g


@kernel
def _find_best_dag(families: _ConcatenatedFamilies, sums: SubsetSums, parent_masks: IntArray) -> None:
    """Fill `parent_masks` with the maximum a posteriori DAG (Silander and Myllymäki 2006)."""
    _fill_log_z(families, sums, True)
    _sum_over_orders(sums, True)
    log_masses, prefix = sums.terms[: len(parent_masks)], 0
    for _ in range(len(parent_masks)):
        _score_successors(sums, prefix, log_masses)
        node = find_argmax(log_masses)
        row = families.offsets[node]
        while families.masks[row] & ~prefix:
            row += 1
        parent_masks[node] = families.masks[row]
        prefix |= 1 << node


@kernel
def _compute_edge_probabilities(
    families: _ConcatenatedFamilies, sums: SubsetSums, in_dag_space: bool, forward: FloatArray, output: FloatArray
) -> None:
    """`forward[U]` becomes the probability that U contains all its nodes' parents; in order space, that U is first."""
    node_count = len(output)
    _fill_log_z(families, sums, False)
    if in_dag_space:
        sum_over_dags(sums, node_count)
    else:
        _sum_over_orders(sums, False)
    forward[0], terms = 1.0, sums.terms
    for prefix in range(len(forward) - 1):
        if abs(forward[prefix]) < _NEGLIGIBLE_MASS:
            continue
        if not in_dag_space:
            _score_successors(sums, prefix, terms[:node_count])
            for node in range(node_count):
                mass = forward[prefix] * math.exp(terms[node] - sums.log_g[prefix])
                forward[prefix | 1 << node] += mass
                _add_parent_mass(sums, node, prefix, mass, output)
            continue
        eligible_count, log_scale = expand_terms(sums, node_count, prefix)
        factor = forward[prefix] * math.exp(log_scale - sums.log_g[prefix])
        terms[0] = 0.0
        for term in range(1, 1 << eligible_count):
            terms[term] *= get_term_sign(term) * factor
            forward[sums.term_sets[term]] += terms[term]
        for index in range(eligible_count - 1, -1, -1):
            mass = 0.0
            for term in range(1 << index):
                mass += terms[(1 << index) + term]
                terms[term] += terms[(1 << index) + term]
            _add_parent_mass(sums, sums.eligible_members[index], prefix, mass, output)


@inline
def _add_parent_mass(sums: SubsetSums, child: int, prefix: int, mass: float, probabilities: FloatArray) -> None:
    remaining = prefix & sums.supports[child] if abs(mass) > _NEGLIGIBLE_MASS else 0
    while remaining:
        parent = find_lowest_bit(remaining)
        remaining &= remaining - 1
        z_ratio = compute_z_ratio(sums, child, prefix, prefix ^ 1 << parent)
        probabilities[parent, child] += mass * (1.0 - z_ratio)


@kernel
def _draw_dags(
    families: _ConcatenatedFamilies, sums: SubsetSums, in_dag_space: bool, rng_state: UInt64Array, output: IntArray
) -> None:
    """Fill each row of `output` with the parent masks of an independent draw, restarting after a rounding failure."""
    node_count = output.shape[1]
    for parent_masks in output:
        prefix, previous_prefix = 0, NO_PREFIX
        while prefix < (1 << node_count) - 1:
            if in_dag_space:
                layer = draw_layer(sums, node_count, prefix, previous_prefix, rng_state)
            else:
                _score_successors(sums, prefix, sums.terms[:node_count])
                layer = 1 << draw_log_weighted(rng_state, sums.terms[:node_count])
            is_valid = layer != 0
            for node in range(node_count):
                if layer >> node & 1:
                    start, end = families.offsets[node], families.offsets[node + 1]
                    masks, log_posteriors = families.masks[start:end], families.log_posteriors[start:end]
                    index = draw_family(sums, node, prefix, previous_prefix, masks, log_posteriors, rng_state)
                    parent_masks[node], is_valid = masks[index], is_valid and index >= 0
            if is_valid:
                prefix, previous_prefix = prefix | layer, prefix if in_dag_space else NO_PREFIX
            else:
                prefix, previous_prefix = 0, NO_PREFIX
