"""The fixed order in which partial results are merged, and its division into tasks of any size."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

Combine = Callable[[Any, Any], Any]

_CALL_SECONDS = 0.25  # a pass over one shard
_SCHEDULING_SECONDS = 0.004  # of a task and its merge; the client and the scheduler each handle one task at a time
_THREADS_PER_CALL = 16  # up to twice as many threads stay busy with one call in a task


class PairwiseTree:
    """Merges adjacent results with `combine` as they arrive. The rounding order depends only on their count."""

    def __init__(self, combine: Combine) -> None:
        self._combine = combine
        self.subtrees: list[tuple[int, Any]] = []  # (leaf count, result), largest first

    @property
    def leaf_count(self) -> int:
        return sum(count for count, _ in self.subtrees)

    def add(self, result: Any, leaf_count: int = 1) -> None:
        """Append `result`, the root of a tree over the next `leaf_count` leaves, as `split_calls` groups them."""
        while self.subtrees and self.subtrees[-1][0] == leaf_count:
            result, leaf_count = self._combine(self.subtrees.pop()[1], result), 2 * leaf_count
        self.subtrees.append((leaf_count, result))

    def get_root(self) -> Any:
        """Return all leaves merged. Merging from the right makes any aligned last span a subtree."""
        return reduce(lambda right, left: self._combine(left, right), [result for _, result in reversed(self.subtrees)])


def choose_calls_per_task(call_count: int, thread_count: int) -> int:
    """Return the power of two with which `call_count` calls should finish soonest on `thread_count` threads."""

    def estimate_seconds(size: int) -> float:
        task_count = -(-call_count // size)
        return task_count * _SCHEDULING_SECONDS + -(-task_count // thread_count) * size * _CALL_SECONDS

    exponent_count = max(thread_count // _THREADS_PER_CALL, 1).bit_length()
    return min((1 << exponent for exponent in range(exponent_count)), key=estimate_seconds)


def split_calls(start: int, stop: int, size: int) -> list[range]:
    """Split the calls from `start` to `stop` into subtrees of a `PairwiseTree`, of at most `size`, a power of two."""
    spans = []
    while start < stop:
        aligned_size = min(start & -start or size, size)
        spans.append(range(start, start := min(start + aligned_size, stop)))
    return spans


def reduce_calls(combine: Combine, function: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> Any:
    """Run `function` with each argument list in `calls`, and merge the results with `combine`."""
    tree = PairwiseTree(combine)
    for arguments in calls:
        tree.add(function(*arguments))
    return tree.get_root()
