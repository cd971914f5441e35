"""Row subsets that depend on row indices and the seed only, never on how a table is sharded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bnscale._utils.arrays import BoolArray, Int32Array, IntArray
from bnscale._utils.random import create_rng

_ROWS_PER_CHUNK = 1 << 18


@dataclass(frozen=True)
class HalfSample:
    """A random half of the resampling units. Halves 2k and 2k + 1 are complementary."""

    seed: int
    purpose: str
    index: int

    def select_units(self, unit_count: int) -> BoolArray:
        """Return which of `unit_count` rows, groups or blocks are in this half."""
        order = create_rng(self.seed, f"halves for {self.purpose}", self.index // 2).permutation(unit_count)
        return order % 2 == self.index % 2


@dataclass(frozen=True)
class BlockAssignment:
    """Assigns equally long runs of consecutive rows to blocks, which are the resampling units of a tall table."""

    row_count: int
    run_blocks: Int32Array  # the block of each run
    regimes: Int32Array | None = None  # by row; each block then consists of one block for each regime
    regime_count: int = 1
    # After `select_rows`, the arrays lack these leading rows, and these leading and trailing runs.
    first_row: int = 0
    omitted_runs: tuple[int, int] = (0, 0)

    @cached_property
    def blocks(self) -> IntArray:
        """The blocks that have rows, in ascending order."""
        is_used = np.zeros((int(self.run_blocks.max()) + 1) * self.regime_count, bool)
        if self.regimes is None:
            is_used[self.run_blocks] = True
        else:
            for start in range(0, self.row_count, _ROWS_PER_CHUNK):
                is_used[self.get_blocks(start, min(start + _ROWS_PER_CHUNK, self.row_count))] = True
        return np.flatnonzero(is_used)

    @property
    def block_count(self) -> int:
        return len(self.blocks)

    def get_blocks(self, start: int, stop: int) -> Int32Array:
        """Return the block of each row from `start` to `stop`."""
        blocks = self.run_blocks[self._find_runs(np.arange(start, stop))]
        if self.regimes is None:
            return blocks
        return blocks * np.int32(self.regime_count) + self.regimes[start - self.first_row : stop - self.first_row]

    def split_by_regime(self, regimes: Int32Array | None, regime_count: int) -> Self:
        """Return the assignment to block × `regime_count` + regime, given each row's `regimes`, if any."""
        return self if regimes is None else replace(self, regimes=regimes, regime_count=regime_count)

    def select_rows(self, start: int, stop: int) -> Self:
        """Return the part of the whole table's assignment that a task needs for the rows from `start` to `stop`."""
        first, last = self._find_runs(np.array([start, stop - 1])).tolist()
        regimes, omitted = None if self.regimes is None else self.regimes[start:stop], len(self.run_blocks) - 1 - last
        runs = self.run_blocks[first : last + 1]
        return replace(self, run_blocks=runs, regimes=regimes, first_row=start, omitted_runs=(first, omitted))

    def _find_runs(self, rows: IntArray) -> IntArray:
        return rows * (len(self.run_blocks) + sum(self.omitted_runs)) // self.row_count - self.omitted_runs[0]


def sample_row_indices(row_count: int, sample_size: int) -> IntArray:
    """Draw one of `row_count` rows from each of `sample_size` strata. A fixed stride would alias periodic tables."""
    if row_count <= sample_size:
        return np.arange(row_count)
    bounds = np.arange(sample_size + 1) * row_count // sample_size
    return create_rng(0, "sampled rows").integers(bounds[:-1], bounds[1:])


def split_rows_by_shard(rows: IntArray, shard_offsets: Sequence[int]) -> list[IntArray]:
    """Split the ascending row indices `rows` among the shards that start at `shard_offsets`."""
    return np.split(rows, rows.searchsorted(shard_offsets[1:]))
