"""Computes a `Statistic` as one task for each input and a reduction tree of fixed shape."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from bnscale._utils.progress import StageProgress
from bnscale.parallel.executor import Executor, Future
from bnscale.stats.base import Statistic

BatchReader = Callable[..., Iterable[Any]]


def compute_statistic(
    statistic: Statistic, read: BatchReader, calls: Sequence[Sequence[Any]], executor: Executor, progress: StageProgress
) -> Future:
    """Return `statistic` of the batches that `read(*call)` yields for all `calls`, whose arguments may be futures."""
    state = executor.map_reduce(statistic.combine, partial(compute_chunk, statistic, read), calls, progress)
    return executor.submit(statistic.finalize, state, is_urgent=True)


def compute_chunk(statistic: Statistic, read: BatchReader, *arguments: Any) -> Any:
    """Return the partial state of `statistic` for the batches of `read(*arguments)`."""
    return statistic.chunk(read(*arguments))
