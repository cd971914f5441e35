"""Summing over and sampling from all DAGs on a small set of members, by dynamic programming over its subsets.

Let Z(v, U) be the posterior mass of v's parent sets within U. The mass G(U) of all acyclic assignments of parents to
the members outside U follows by inclusion-exclusion over the set T of those whose parents all lie in U
(Tian and He 2009):

    G(U) = Σ_T (−1)^(|T| + 1) · Π_{v in T} Z(v, U) · G(U ∪ T)

No term exceeds G(U), so the alternating sum is stable, and a member whose singleton term is negligible can be omitted.
Sets of members are bit masks. U is called `prefix`, because it is a prefix of a topological order.
"""

import math
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray, UInt64Array
from bnscale._utils.jit import inline, subroutine
from bnscale._utils.math import NEG_INF, NEGLIGIBLE_LOG_RATIO, count_bits, find_lowest_bit, log_add
from bnscale._utils.random import draw_uniform

NO_PREFIX = -1  # the `previous_prefix` of the first layer


class SubsetSums(NamedTuple):
    log_z: FloatArray  # shape (members, 2 ** (members - 1)); read it with `get_log_z`
    supports: IntArray  # for each member, the union of its parent sets
    log_g: FloatArray
    # Workspace: the members eligible for the next layer, and for each set T of them, U ∪ T, its term and a factor.
    eligible_members: IntArray
    term_sets: IntArray
    terms: FloatArray
    factors: FloatArray


def allocate_subset_sums(member_count: int) -> SubsetSums:
    subset_count = 1 << member_count
    supports, eligible_members = np.zeros((2, member_count), np.int64)
    log_g, terms, factors = np.empty((3, subset_count))
    log_z, term_sets = np.empty((member_count, subset_count // 2)), np.empty(subset_count, np.int64)
    return SubsetSums(log_z, supports, log_g, eligible_members, term_sets, terms, factors)


@inline
def get_subset_index(subset: int, member: int) -> int:
    """Return the column of `subset` in row `member` of `log_z`: the mask with the bit of `member` deleted."""
    low_bits = (1 << member) - 1
    return (subset & low_bits) | ((subset >> 1) & ~low_bits)


@inline
def get_log_z(sums: SubsetSums, member: int, subset: int) -> float:
    return sums.log_z[member, get_subset_index(subset & sums.supports[member], member)]


@subroutine
def apply_zeta_transform(log_values: FloatArray, support: int, maximize: bool) -> None:
    """Replace the entry of each subset of `support` by the log-sum-exp over its subsets (if `maximize`, the max)."""
    remaining_bits = support
    while remaining_bits:
        bit = remaining_bits & -remaining_bits
        remaining_bits ^= bit
        other_bits = subset = support ^ bit
        while True:
            with_bit, without_bit = log_values[subset | bit], log_values[subset]
            log_values[subset | bit] = max(with_bit, without_bit) if maximize else log_add(with_bit, without_bit)
            if subset == 0:
                break
            subset = (subset - 1) & other_bits


@subroutine
def expand_terms(sums: SubsetSums, member_count: int, prefix: int) -> tuple[int, float]:
    """Fill `terms` with the unsigned terms of G(prefix) / scale. Returns the eligible member count and log scale."""
    log_scale = NEG_INF
    suffix = remaining = ((1 << member_count) - 1) & ~prefix
    while remaining:
        member = find_lowest_bit(remaining)
        remaining &= remaining - 1
        log_scale = max(log_scale, get_log_z(sums, member, prefix) + sums.log_g[prefix | 1 << member])
    log_products, term_sets = sums.factors, sums.term_sets
    log_products[0], term_sets[0], eligible_count = -log_scale, prefix, 0
    while suffix:
        member = find_lowest_bit(suffix)
        suffix &= suffix - 1
        log_z = get_log_z(sums, member, prefix)
        if log_z + sums.log_g[prefix | 1 << member] - log_scale > NEGLIGIBLE_LOG_RATIO:
            bit = 1 << eligible_count
            for term in range(bit):
                log_products[bit + term] = log_products[term] + log_z
                term_sets[bit + term] = term_sets[term] | 1 << member
                log_term = log_products[bit + term] + sums.log_g[term_sets[bit + term]]
                sums.terms[bit + term] = math.exp(log_term) if log_term > NEGLIGIBLE_LOG_RATIO else 0.0
            sums.eligible_members[eligible_count] = member
            eligible_count += 1
    return eligible_count, log_scale


@inline
def get_term_sign(term: int) -> float:
    return 2.0 * (count_bits(term) & 1) - 1.0


@subroutine
def sum_over_dags(sums: SubsetSums, member_count: int) -> None:
    """Fill `log_g` from `log_z`."""
    full_set = (1 << member_count) - 1
    sums.log_g[full_set] = 0.0
    for prefix in range(full_set - 1, -1, -1):
        eligible_count, log_g = expand_terms(sums, member_count, prefix)
        if eligible_count > 1:
            total = 0.0
            for term in range(1, 1 << eligible_count):
                total += get_term_sign(term) * sums.terms[term]
            log_g += math.log(total)
        sums.log_g[prefix] = log_g


@inline
def compute_z_ratio(sums: SubsetSums, member: int, prefix: int, subset: int) -> float:
    """Return Z(member, subset) / Z(member, prefix) for a `subset` of `prefix`, or 0 if `subset` is NO_PREFIX."""
    if subset == NO_PREFIX:
        return 0.0
    return math.exp(get_log_z(sums, member, subset) - get_log_z(sums, member, prefix))


@subroutine
def draw_layer(sums: SubsetSums, member_count: int, prefix: int, previous_prefix: int, rng_state: UInt64Array) -> int:
    """Draw the set of members whose parents all lie in `prefix`, but not all in `previous_prefix`, one layer shorter.

    Successive layers give a DAG from the posterior. Members are decided one at a time, with the undecided ones
    marginalized. An empty layer results only from rounding error, and the caller must then discard the draw.
    """
    eligible_count, log_scale = expand_terms(sums, member_count, prefix)
    terms, factors = sums.terms, sums.factors
    terms[0], factors[0] = math.exp(sums.log_g[prefix] - log_scale), 1.0
    for index in range(eligible_count):
        z_ratio = compute_z_ratio(sums, sums.eligible_members[index], prefix, previous_prefix)
        for term in range(1 << index):
            factors[(1 << index) + term] = -z_ratio * factors[term]
    layer = 0
    for index in range(eligible_count - 1, -1, -1):
        bit = 1 << index
        mass_within_prefix = total_mass = 0.0
        for term in range(bit):
            mass_within_prefix += factors[term] * terms[bit + term]
            total_mass += factors[term] * terms[term]
        mass_in_layer = max(mass_within_prefix * (1.0 + factors[bit]), 0.0)
        if draw_uniform(rng_state) * (mass_in_layer + max(total_mass - mass_within_prefix, 0.0)) < mass_in_layer:
            layer |= 1 << sums.eligible_members[index]
            for term in range(bit):
                terms[term] = terms[bit + term]
        else:
            for term in range(bit):
                terms[term] -= terms[bit + term]
    return layer


@subroutine
def draw_family(
    sums: SubsetSums, member: int, prefix: int, previous_prefix: int, predecessors: IntArray,
    log_posteriors: FloatArray, rng_state: UInt64Array,
) -> int:  # fmt: skip
    """Draw a family index given the layer of `member`, or -1. Family i must follow the members in `predecessors[i]`."""
    log_z, chosen = get_log_z(sums, member, prefix), -1
    remaining_mass = draw_uniform(rng_state) * (1.0 - compute_z_ratio(sums, member, prefix, previous_prefix))
    for index in range(len(predecessors)):
        mask = predecessors[index]
        if mask & ~prefix == 0 and (previous_prefix == NO_PREFIX or mask & ~previous_prefix):
            chosen = index
            remaining_mass -= math.exp(log_posteriors[index] - log_z)
            if remaining_mass <= 0.0:
                break
    return chosen
