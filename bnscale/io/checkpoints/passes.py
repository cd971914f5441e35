"""Saves the partial sums of a pass over the rows while it runs."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import count
from operator import getitem
from typing import Any

from bnscale.io.checkpoints.store import Checkpoint
from bnscale.parallel.executor import Executor, Future


def checkpoint_passes(executor: Executor, checkpoint: Checkpoint) -> AbstractContextManager[None]:
    """Save each pass of `executor` in the block as a part of `checkpoint`. A rerun must repeat the same passes."""
    parts = (checkpoint.get_part(index, restarts_timer=True) for index in count())
    return executor.checkpoint_passes(_PassCheckpoint(executor, part) for part in parts)


@dataclass(frozen=True)
class _PassCheckpoint:
    executor: Executor
    checkpoint: Checkpoint

    def load(self) -> list[tuple[int, Future[Any]]]:
        leaf_counts, results = self.checkpoint.load_on_worker(self.executor) or ([], None)
        return [(size, self.executor.submit(getitem, results, index)) for index, size in enumerate(leaf_counts)]

    def save_if_due(self, subtrees: Sequence[tuple[int, Future[Any]]]) -> None:
        leaf_counts, results = map(list, zip(*subtrees, strict=True))
        self.checkpoint.save_in_background(self.executor, leaf_counts, results)

    def wait_until_saved(self) -> None:
        self.checkpoint.wait_until_saved()
