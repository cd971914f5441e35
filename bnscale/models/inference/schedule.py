"""Scheduling recursive conditioning (Darwiche 2001) on a bucket tree: which messages to cache, and what to fix where.

Cached messages split the tree into regions. A region that does not fit is repeated for each state of its own cutset.
That shrinks its messages, so some can be cached for the duration of one state, which splits the region again.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

CACHE_FRACTIONS = (0.3, 0.6)  # of a region's memory; the cheaper schedule is used
MAX_DEPTH = 2
SECONDS_PER_CELL = 1e-8
CELLS_PER_CALL = 6000  # take as long as the interpreter's overhead for one bucket


@dataclass(frozen=True)
class BucketTree:
    """Buckets in elimination order, then a root with an empty scope that is the parent of every component."""

    scopes: Sequence[tuple[int, ...]]  # the eliminated variable, then the separator
    parents: Sequence[int]
    state_counts: Sequence[int]  # by variable
    maximized: Collection[int]

    def count_cells(self, scope: Sequence[int], fixed: Collection[int]) -> int:
        """Return the size of a table over the variables of `scope` that are not `fixed`."""
        return math.prod(self.state_counts[variable] for variable in scope if variable not in fixed)

    def is_maximizing(self, bucket: int) -> bool:
        """Return whether `bucket` eliminates a maximized variable, or is the root of a tree that has one."""
        return self.scopes[bucket][0] in self.maximized if self.scopes[bucket] else bool(self.maximized)


class Region(NamedTuple):
    """A connected set of buckets, which sends the message of its last `bucket`."""

    bucket: int
    cutset: tuple[int, ...]
    parts: Sequence["Region"]  # run in order for each state of the cutset; empty if the region is one bucket
    cost: float  # in cell operations
    inputs: Sequence[int] = ()  # the last buckets of the sibling regions that send to it


def schedule_tree(tree: BucketTree, max_cells: int, max_seconds: float) -> Region | None:
    """Return a schedule of `tree` that needs at most `max_cells`, or None if it would take over `max_seconds`."""
    parts = _split_region(tree, range(len(tree.scopes)), frozenset(), max_cells, max_seconds / SECONDS_PER_CELL, 0)
    return Region(parts[-1].bucket, (), parts, sum(part.cost for part in parts)) if parts else None


def _schedule_region(
    tree: BucketTree, buckets: Sequence[int], fixed: frozenset[int], max_cells: int, max_cost: float, depth: int
) -> Region | None:
    """Grow the cutset of `buckets` greedily, and return the cheapest schedule found with a cost under `max_cost`."""
    best, cutset, repeat_count = None, tuple[int, ...](), 1
    while max_cells > 1:
        sizes = [tree.count_cells(tree.scopes[bucket], fixed) for bucket in buckets]
        # The outward pass recomputes a bucket once for each region that contains it.
        min_cost = repeat_count * (sum(sizes) + CELLS_PER_CALL * len(sizes)) * (depth + 1)
        if min_cost >= max_cost:
            break
        if len(buckets) > 1:
            if parts := _split_region(tree, buckets, fixed, max_cells, max_cost / repeat_count, depth):
                max_cost = repeat_count * sum(part.cost for part in parts)
                best = Region(buckets[-1], cutset, parts, max_cost)
        elif sizes[0] + tree.count_cells(tree.scopes[buckets[0]][1:], fixed) <= max_cells:
            return Region(buckets[0], cutset, (), min_cost)
        if (variable := _choose_variable(tree, buckets, sizes, fixed)) is None:
            break
        cutset, fixed = (*cutset, variable), fixed | {variable}
        repeat_count *= tree.state_counts[variable]
    return best


def _split_region(
    tree: BucketTree, buckets: Sequence[int], fixed: frozenset[int], max_cells: int, max_cost: float, depth: int
) -> list[Region]:
    """Cache the smallest messages among `buckets`, and schedule the regions between them. Return [] on failure."""
    sizes = {bucket: tree.count_cells(tree.scopes[bucket][1:], fixed) for bucket in buckets[:-1]}
    best, previous_count = list[Region](), 0
    for fraction in CACHE_FRACTIONS:
        cached, cached_cells = set[int](), 0
        for bucket in sorted(sizes, key=sizes.__getitem__):
            if cached_cells + sizes[bucket] <= fraction * max_cells:
                cached.add(bucket)
                cached_cells += sizes[bucket]
        if len(cached) == previous_count or (depth == MAX_DEPTH and len(cached) < len(sizes)):
            continue
        previous_count, parts, remaining_cost = len(cached), list[Region](), max_cost
        for members, inputs in _group_buckets(tree, buckets, cached):
            # The outward pass needs a belief beside each message that the region receives.
            free_cells = max_cells - cached_cells - sum(sizes[bucket] for bucket in inputs)
            if not (part := _schedule_region(tree, members, fixed, free_cells, remaining_cost, depth + 1)):
                break
            parts.append(part._replace(inputs=inputs))
            remaining_cost -= part.cost
        else:
            best, max_cost = parts, sum(part.cost for part in parts)
    return best


def _group_buckets(
    tree: BucketTree, buckets: Sequence[int], cached: Collection[int]
) -> list[tuple[list[int], list[int]]]:
    """Cut `buckets` at the `cached` messages. Return each part's buckets and senders, with senders' parts first."""
    last_buckets, members, inputs = {buckets[-1]: buckets[-1]}, {buckets[-1]: [buckets[-1]]}, defaultdict(list)
    for bucket in buckets[-2::-1]:
        last_buckets[bucket] = last_buckets[tree.parents[bucket]]
        if bucket in cached:
            inputs[last_buckets[bucket]].append(bucket)
            last_buckets[bucket] = bucket
        members.setdefault(last_buckets[bucket], []).append(bucket)
    return [(members[last][::-1], inputs[last]) for last in reversed(members)]


def _choose_variable(
    tree: BucketTree, buckets: Sequence[int], sizes: Sequence[int], fixed: Collection[int]
) -> int | None:
    """Return the variable that shrinks the tables of `buckets` most for the repetitions that it causes."""
    covered, total = Counter[int](), sum(sizes)
    for bucket, size in zip(buckets, sizes, strict=True):
        for variable in tree.scopes[bucket]:
            if variable not in fixed and tree.state_counts[variable] > 1:
                covered[variable] += size

    def compute_gain(variable: int) -> float:
        state_count = tree.state_counts[variable]
        return -math.log1p(-covered[variable] / total * (1 - 1 / state_count)) / math.log(state_count)

    is_maximizing = tree.is_maximizing(buckets[-1])  # a sum cannot move outside a maximum
    candidates = (variable for variable in covered if not is_maximizing or variable in tree.maximized)
    return max(candidates, key=compute_gain, default=None)
