"""The term that one count adds to a discrete score. Sparse tables repeat small counts, whose terms are cached."""

import math
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale._utils.jit import inline, subroutine
from bnscale._utils.math import log_gamma
from bnscale._utils.random import hash_uint64
from bnscale.scores.cache import CACHE_MISS

NO_PRIOR = 0.0  # the pseudo-count that stands for the likelihood
CELL_TERMS, CONFIGURATION_TERMS = range(2)  # a table needs both, so they never share a slot
_SLOTS, _CACHED_COUNTS = 32, 128


class CountTerms(NamedTuple):
    """Each slot serves one pseudo-count α at a time."""

    priors: FloatArray
    log_gammas: FloatArray  # ln Γ(α)
    by_count: IntArray  # shape (slots, cached counts), in quanta; MISSING until first needed


def create_count_terms() -> CountTerms:
    priors, log_gammas = np.full((2, 2 * _SLOTS), np.nan)
    return CountTerms(priors, log_gammas, np.empty((2 * _SLOTS, _CACHED_COUNTS), np.int64))


@inline
def get_term_slot(terms: CountTerms, prior: float, purpose: int) -> int:
    slot = purpose * _SLOTS + (np.int64(hash_uint64(np.float64(prior).view(np.uint64))) & (_SLOTS - 1))
    if terms.priors[slot] != prior:
        terms.priors[slot], terms.log_gammas[slot] = prior, log_gamma(prior)
        terms.by_count[slot, :] = CACHE_MISS
        terms.by_count[slot, 0] = 0
    return slot  # type: ignore[return-value]


@inline
def get_count_term(terms: CountTerms, slot: int, count: int, quantum: float) -> int:
    """ln Γ(α + count) − ln Γ(α), or count · ln count without a prior, in quanta."""
    if count >= _CACHED_COUNTS:
        return _compute_term(terms.priors[slot], terms.log_gammas[slot], count, quantum)
    index = np.uint64(slot), np.uint64(count)
    if terms.by_count[index] == CACHE_MISS:
        terms.by_count[index] = _compute_term(terms.priors[slot], terms.log_gammas[slot], count, quantum)
    return terms.by_count[index]


@subroutine
def _compute_term(prior: float, log_gamma_of_prior: float, count: int, quantum: float) -> int:
    if prior == NO_PRIOR:
        value = count * math.log(count)
    elif count <= 10:
        rising = prior
        for step in range(1, count):
            rising *= prior + step
        value = math.log(rising)
    else:
        value = log_gamma(prior + count) - log_gamma_of_prior
    return np.int64(value * (1.0 / quantum))  # type: ignore[return-value]
