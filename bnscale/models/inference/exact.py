"""Exact posteriors for rows of evidence, shared by queries, prediction and EM."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray, UInt8Array
from bnscale.models.inference.conditioning import propagate_by_conditioning
from bnscale.models.inference.continuous import GaussianBlock, iter_blocks
from bnscale.models.inference.propagation import NO_INDEX, FactorSet, allocate_workspace, propagate_rows
from bnscale.models.inference.triangulation import EliminationPlan, allocate_plan
from bnscale.models.network import UNOBSERVED, MemoryLimitError, Network, check_memory
from bnscale.models.rows import EncodedRows
from bnscale.models.units import UnitTransform

DEFAULT_MEMORY = 2.0  # in GB: the default limit for one task's tables
MAX_BATCH_ROWS = 1 << 14
MAX_SECONDS = 120.0
MIN_ROW_SECONDS = 3.0  # about the time of a junction tree that fills DEFAULT_MEMORY

Scope = tuple[str, ...]
RowFactor = tuple[Scope, IntArray, FloatArray | None]


@dataclass(frozen=True)
class RowPosteriors:
    log_evidence: FloatArray  # for each row; a row of probability 0 contributes to no belief
    summed: list[FloatArray]  # flat, for each scope: its posterior, summed over the rows
    by_row: list[FloatArray]  # shape (rows, cells), for each scope
    blocks: list[tuple[GaussianBlock, FloatArray]]  # each with the posterior of its configurations, by row
    codes: UInt8Array  # the rows, with maximized variables at their most probable states

    def iter_mixtures(self, name: str) -> Iterator[tuple[IntArray, FloatArray, FloatArray, FloatArray]]:
        """Yield row indices with the component weights, means and variances of the hidden continuous `name`."""
        for block, weights in self.blocks:
            if name in block.hidden:
                index = block.hidden.index(name)
                yield block.rows, weights, block.means[:, :, index].T, block.covariances[:, index, index]

    def compute_moments(self, name: str, transform: UnitTransform | None) -> FloatArray:
        """Return the mean and standard deviation of the hidden `name`, with `transform` undone; shape (2, rows)."""
        moments = np.full((2, len(self.log_evidence)), np.nan)
        for rows, weights, means, variances in self.iter_mixtures(name):
            if transform:
                means, variances = transform.convert_moments(means, variances)
            mean = (weights * means).sum(axis=1)
            moments[:, rows] = (mean, np.sqrt((weights * (variances + (means - mean[:, None]) ** 2)).sum(axis=1)))
        return moments


class ExactInference:
    """Inference on `relevant`, an ancestral set of variables; the others sum to 1. `memory` is in GB.

    The relevant nodes must be `Discrete` or `Gaussian`: `expand_additive_nodes` converts the others.

    It computes the posteriors of the scopes `summed`, added up over rows, and `by_row`. `maximized` variables are
    maximized instead of summed out, and the continuous variables `joint` share a block. The junction tree covers a
    row's unobserved variables, and is reused while later rows have the same ones.
    """

    def __init__(
        self, network: Network, relevant: Collection[str], memory: float, summed: Sequence[Scope] = (),
        by_row: Sequence[Scope] = (), maximized: Collection[str] = (), joint: Collection[str] = (),
    ) -> None:  # fmt: skip
        self._network, self._memory, self._by_row, self._joint = network, memory, by_row, joint
        self._continuous = [node for name, node in network.gaussian.items() if name in relevant]
        self._state_counts = np.array(network.shape(network.discrete), np.int64)
        self._is_maximized = np.array([name in maximized for name in network.discrete], np.bool_)
        self._belief_offsets = list(accumulate((math.prod(network.shape(scope)) for scope in summed), initial=0))
        check_memory(self._belief_offsets[-1], memory)
        self.shared = _build_shared_factors(network, relevant, summed, self._belief_offsets)
        self._plan: EliminationPlan | None = None
        self._workspace = allocate_workspace(1 << 12, len(self._state_counts))

    def run(self, rows: EncodedRows, max_seconds: float = MAX_SECONDS) -> RowPosteriors:
        """Return the posteriors of `rows`. A junction tree above the memory limit is processed by conditioning.

        Raise `MemoryLimitError` if the estimated time for that exceeds `max_seconds`, and MIN_ROW_SECONDS per row.
        """
        network = self._network
        blocks = list(iter_blocks(network, self._continuous, rows, self._joint, self._memory))
        row_factors: list[RowFactor] = [(scope, np.arange(rows.row_count), None) for scope in self._by_row]
        row_factors += [(block.scope, block.rows, block.log_likelihoods) for block in blocks]
        factors, beliefs = _add_row_factors(network, self.shared, row_factors, rows.row_count)
        codes, log_evidence = rows.codes.copy(), np.empty(rows.row_count)
        max_hidden_count = int((codes == UNOBSERVED).sum(axis=0).max(initial=0))
        if self._plan is None or len(self._plan.widths) < max_hidden_count:
            self._plan = allocate_plan(self._state_counts, self._is_maximized, max_hidden_count)
        row, cell_count = propagate_rows(factors, self._plan, self._workspace, codes, 0, log_evidence)
        while cell_count:
            if cell_count <= (max_cells := int(self._memory * 1e9 / 8)):
                # A factor of 1.5 leaves room for any message, and untouched pages use no memory.
                self._workspace = allocate_workspace(min(cell_count * 3 // 2, max_cells), len(self._state_counts))
            else:
                self._workspace = allocate_workspace(1, len(self._state_counts))
                max_row_seconds = max(max_seconds / rows.row_count, min(max_seconds, MIN_ROW_SECONDS))
                value = propagate_by_conditioning(factors, self._plan, codes, row, max_cells, max_row_seconds)
                if value is None:
                    check_memory(cell_count, self._memory)
                log_evidence[row], row = value, row + 1
            row, cell_count = propagate_rows(factors, self._plan, self._workspace, codes, row, log_evidence)
        summed = [factors.beliefs[start:end] for start, end in pairwise(self._belief_offsets)]
        weighted_blocks = list(zip(blocks, beliefs[len(self._by_row) :], strict=True))
        return RowPosteriors(log_evidence, summed, beliefs[: len(self._by_row)], weighted_blocks, codes)

    def run_in_batches(self, rows: EncodedRows) -> Iterator[RowPosteriors]:
        """Call `run` on batches of `rows`, with a smaller batch size if the continuous blocks exceed the limit."""
        start, batch_size = 0, MAX_BATCH_ROWS
        while start < rows.row_count:
            try:
                yield self.run(rows.select(slice(start, start + batch_size)))
                start += batch_size
            except MemoryLimitError:
                if batch_size == 1 or not self._continuous:
                    raise
                batch_size //= 4


def _build_shared_factors(
    network: Network, relevant: Collection[str], summed: Sequence[Scope], belief_offsets: Sequence[int]
) -> FactorSet:
    nodes = [node for name, node in network.tabular.items() if name in relevant]
    scopes = [*(node.family for node in nodes), *summed]
    axes = list(accumulate(map(len, scopes), initial=0))
    tables = [0, *accumulate(node.table.size for node in nodes)][:-1] + [NO_INDEX] * len(summed)
    return FactorSet(
        np.array([network.index[node.name] for node in nodes], np.int64),
        np.array([network.index[name] for scope in scopes for name in scope], np.int64),
        np.array([axes[:-1], axes[1:], tables, [*[NO_INDEX] * len(nodes), *belief_offsets[:-1]]], np.int64).T.copy(),
        np.array([len(scopes)]),
        np.concatenate([np.empty(0), *(node.log_table for node in nodes)]),
        np.empty(belief_offsets[-1]),
    )


def _add_row_factors(
    network: Network, shared: FactorSet, row_factors: Sequence[RowFactor], row_count: int
) -> tuple[FactorSet, list[FloatArray]]:
    """Add `row_factors` (scope, row indices, a log table for each of those rows or None) to the `shared` factors.

    Also return the arrays, of shape (those rows, cells), that will receive their beliefs.
    """
    sizes = [len(rows) * math.prod(network.shape(scope)) for scope, rows, _ in row_factors]
    all_beliefs, belief_offset = np.zeros(len(shared.beliefs) + sum(sizes)), len(shared.beliefs)
    if not row_factors:
        return shared._replace(row_offsets=shared.row_offsets.repeat(row_count + 1), beliefs=all_beliefs), []
    axes, tables, table_offset = shared.axes.tolist(), [shared.log_tables], len(shared.log_tables)
    entries, beliefs = [], []
    for (scope, rows, log_tables), size in zip(row_factors, sizes, strict=True):
        steps = np.array([0, 0, log_tables is not None, 1]) * (size // len(rows))
        first_table = NO_INDEX if log_tables is None else table_offset
        first_entry = [len(axes), len(axes) + len(scope), first_table, belief_offset]
        entries.append(first_entry + np.arange(len(rows))[:, None] * steps)
        beliefs.append(all_beliefs[belief_offset : belief_offset + size].reshape(len(rows), -1))
        axes += [network.index[name] for name in scope]
        belief_offset += size
        if log_tables is not None:
            tables.append(log_tables.ravel())
            table_offset += size
    entry_rows = np.concatenate([rows for _, rows, _ in row_factors])
    order = np.argsort(entry_rows, kind="stable")
    all_entries = np.concatenate([shared.entries, np.concatenate(entries)[order]])
    offsets = len(shared.entries) + np.searchsorted(entry_rows[order], np.arange(row_count + 1))
    all_axes, all_tables = np.array(axes, np.int64), np.concatenate(tables)
    return FactorSet(shared.variables, all_axes, all_entries, offsets, all_tables, all_beliefs), beliefs
