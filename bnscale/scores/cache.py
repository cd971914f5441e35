"""A fixed-size cache of family scores that threads share without a lock.

A family's key is the sum of its members' 64-bit hashes. A slot holds `key ^ value` beside `value`, so a slot that two
threads wrote at once matches no key (Hyatt and Mann 2002). Scores must not depend on how they were computed, or
results would depend on the contents of the cache.
"""

import numpy as np

from bnscale._utils.arrays import IntArray, NodeIndices
from bnscale._utils.jit import inline
from bnscale._utils.random import hash_uint64

CACHE_MISS = -(2**63)
_MIN_SLOTS, _MAX_SLOTS = 1 << 16, 1 << 23
_MAX_UNCACHED_ROWS = 128  # counting so few rows is faster than a main-memory access


def create_score_cache(variable_count: int, row_count: int) -> IntArray:
    """Allocate an empty cache for a table of `variable_count` variables and `row_count` rows."""
    slots = np.clip(1 << (8192 * variable_count).bit_length(), _MIN_SLOTS, _MAX_SLOTS)
    return np.zeros((slots if row_count > _MAX_UNCACHED_ROWS else _MIN_SLOTS, 2), np.int64)


@inline
def hash_parent(parent: int) -> int:
    return np.int64(hash_uint64(np.uint64(2 * parent + 1)))  # type: ignore[return-value]


@inline
def hash_family(child: int, parents: NodeIndices) -> int:
    """Return the cache key of `child` given `parents`, in any order."""
    key = np.int64(hash_uint64(np.uint64(2 * child + 2)))
    for parent in parents:
        key += hash_parent(parent)
    return key  # type: ignore[return-value]


@inline
def get_cached_score(cache: IntArray, key: int) -> int:
    first_slot = key & (len(cache) - 2)
    for slot in (first_slot, first_slot + 1):
        value = cache[slot, 1]
        if cache[slot, 0] ^ value == key:
            return value
    return CACHE_MISS


@inline
def cache_score(cache: IntArray, key: int, value: int) -> None:
    """Store `value` under `key`, evicting the older entry of its two-slot bucket."""
    first_slot = key & (len(cache) - 2)
    cache[first_slot + 1, 0], cache[first_slot + 1, 1] = cache[first_slot, 0], cache[first_slot, 1]
    cache[first_slot, 0], cache[first_slot, 1] = key ^ value, value
