"""Exact inference for a row whose junction tree exceeds the memory limit, by recursive conditioning (Darwiche 2001).

One bucket's table exists at a time, restricted to the current states of the cutsets around it. Only the messages that
the schedule caches are stored; the outward pass recomputes the rest.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from bnscale._utils.arrays import FloatArray, UInt8Array
from bnscale._utils.progress import log
from bnscale.models.cpd import MAX_STATES
from bnscale.models.inference.propagation import NO_INDEX, FactorSet
from bnscale.models.inference.schedule import SECONDS_PER_CELL, BucketTree, Region, schedule_tree
from bnscale.models.inference.tables import MIN_RUN_CELLS, reduce_table, transfer_table
from bnscale.models.inference.triangulation import INFEASIBLE, EliminationPlan
from bnscale.models.network import UNOBSERVED

MIN_LOGGED_SECONDS = 10.0


@dataclass
class _Factor:
    strides: dict[int, int]  # by variable, from the slowest axis to the fastest
    log_table: FloatArray | None
    belief: FloatArray | None = None  # accumulates the posterior of its variables


def propagate_by_conditioning(
    factors: FactorSet, plan: EliminationPlan, codes: UInt8Array, row: int, max_cells: int, max_seconds: float
) -> float | None:
    """Do what `propagate_rows` does for `row` of `codes`, which `plan` holds, with tables of `max_cells` in total.

    Return the row's log evidence, or None if the estimated time exceeds `max_seconds`. If any variable is maximized,
    no beliefs are computed.
    """
    is_hidden = codes[factors.variables, row] == UNOBSERVED
    if plan.table_offsets[bucket_count := int(is_hidden.sum())] >= INFEASIBLE:
        return None
    # Late variables are fixed most often, so they get the slowest axes.
    rows = zip(plan.scopes[:bucket_count].tolist(), plan.widths[:bucket_count].tolist(), strict=True)
    scopes = [(scope[0], *scope[width - 1 : 0 : -1]) for scope, width in rows]
    parents = [int(plan.bucket_indices[scope[-1]]) if len(scope) > 1 else bucket_count for scope in scopes]
    maximized = {scope[0] for scope in scopes if plan.is_maximized[scope[0]]}
    tree = BucketTree([*scopes, ()], parents, plan.state_counts.tolist(), maximized)
    if not (schedule := schedule_tree(tree, max_cells, max_seconds)):
        return None
    if (seconds := schedule.cost * SECONDS_PER_CELL) > MIN_LOGGED_SECONDS:
        log.info("the junction tree exceeds the memory limit; conditioning will take about %.0f s", seconds)
    states = {variable: int(codes[variable, row]) for variable in factors.variables[~is_hidden].tolist()}
    log_evidence = _Propagation(tree, _assign_factors(factors, row, tree), states).run(schedule)
    codes[list(states), row] = list(states.values())
    return log_evidence


def _assign_factors(factors: FactorSet, row: int, tree: BucketTree) -> list[list[_Factor]]:
    """Return the `factors` of `row` in each bucket of `tree`."""
    buckets = {scope[0]: bucket for bucket, scope in enumerate(tree.scopes[:-1])}
    entries = np.r_[: factors.row_offsets[0], factors.row_offsets[row] : factors.row_offsets[row + 1]]
    assigned = [list[_Factor]() for _ in tree.scopes]
    for first_axis, end_axis, table, belief in factors.entries[entries].tolist():
        scope = factors.axes[first_axis:end_axis].tolist()
        log_table = None if table == NO_INDEX else factors.log_tables[table:]
        factor = _Factor(
            _compute_strides(tree, scope), log_table, None if belief == NO_INDEX else factors.beliefs[belief:]
        )
        assigned[min((buckets[variable] for variable in scope if variable in buckets), default=-1)].append(factor)
    return assigned


def _compute_strides(tree: BucketTree, scope: Sequence[int]) -> dict[int, int]:
    return {variable: tree.count_cells(scope[axis + 1 :], ()) for axis, variable in enumerate(scope)}


class _Propagation:
    """The passes over `tree`, whose buckets hold `factors`. `states` has the observed and currently fixed variables."""

    def __init__(self, tree: BucketTree, factors: list[list[_Factor]], states: dict[int, int]) -> None:
        self._tree, self._factors, self._states = tree, factors, states
        self._messages = dict[int, _Factor]()  # by sender
        self._children = [list[int]() for _ in tree.scopes]
        self._is_needed = [any(factor.belief is not None for factor in bucket) for bucket in factors]
        for bucket, parent in enumerate(tree.parents):
            self._children[parent].append(bucket)
            self._is_needed[parent] |= self._is_needed[bucket]
        self._cell_offsets, self._totals = np.zeros(MIN_RUN_CELLS * MAX_STATES, np.uint64), np.empty(256)

    def run(self, schedule: Region) -> float:
        """Return the log evidence. Add the beliefs to the factors, or the most probable states to `states`."""
        self._cache_messages(schedule.parts[:-1])
        log_evidence = self._compute_total(schedule.parts[-1])
        if log_evidence > -math.inf and self._tree.maximized:
            self._select_modes(schedule.parts)
        elif log_evidence > -math.inf:
            self._distribute_messages(schedule.parts, _Factor({}, np.array([-log_evidence])))
        return log_evidence

    def _iter_states(self, variables: Sequence[int]) -> Iterator[None]:
        """Set `states` to each combination of those of `variables` that have no state yet."""
        free = [variable for variable in variables if variable not in self._states]
        for states in product(*(range(self._tree.state_counts[variable]) for variable in free)):
            self._states.update(zip(free, states, strict=True))
            yield
        for variable in free:
            del self._states[variable]

    def _cache_messages(self, regions: Sequence[Region]) -> None:
        for region in regions:
            scope = [variable for variable in self._tree.scopes[region.bucket][1:] if variable not in self._states]
            log_table = np.full(self._tree.count_cells(scope, ()), -np.inf)
            self._messages[region.bucket] = _Factor(_compute_strides(self._tree, scope), log_table)
            self._propagate_inward(region, self._messages[region.bucket])

    def _release_messages(self, regions: Sequence[Region]) -> None:
        for region in regions:
            del self._messages[region.bucket]

    def _propagate_inward(self, region: Region, message: _Factor) -> None:
        """Add the terms of `region` to its `message`, or take their maximum."""
        for _ in self._iter_states(region.cutset):
            if region.parts:
                self._cache_messages(region.parts[:-1])
                self._propagate_inward(region.parts[-1], message)
                self._release_messages(region.parts[:-1])
            else:
                self._eliminate_variable(region.bucket, message)

    def _eliminate_variable(self, bucket: int, message: _Factor) -> None:
        assert message.log_table is not None
        table, is_maximizing = self._compute_table(bucket)[0], self._tree.is_maximizing(bucket)
        cells = message.log_table.reshape([self._tree.state_counts[variable] for variable in message.strides])
        cells = cells[(*(self._states.get(variable, slice(None)) for variable in message.strides), ...)]
        if cells.size < table.size:
            reduce_table(table, reduced := np.empty(cells.size), is_maximizing, self._totals)
            table = reduced
        if cells.max() == -np.inf:
            cells[...] = table.reshape(cells.shape)
        else:
            (np.maximum if is_maximizing else np.logaddexp)(cells, table.reshape(cells.shape), out=cells)

    def _propagate_outward(self, region: Region, outside: _Factor) -> None:
        """Add to the beliefs of the factors and messages in `region`, whose product with `outside` sums to 1."""
        for _ in self._iter_states(region.cutset):
            if region.parts:
                self._cache_messages(region.parts[:-1])
                self._distribute_messages(region.parts, outside)
            else:
                self._add_beliefs(region.bucket, outside)

    def _distribute_messages(self, regions: Sequence[Region], outside: _Factor) -> None:
        """Run the outward pass over `regions`, whose messages are cached except for the last, and release those."""
        for region in reversed(regions):
            if self._is_needed[region.bucket]:
                self._propagate_outward(region, outside if region is regions[-1] else self._messages[region.bucket])
            if region is not regions[-1]:
                del self._messages[region.bucket]
            for message in (self._messages[sender] for sender in region.inputs):
                if (belief := message.belief) is not None and (log_table := message.log_table) is not None:
                    # Dividing the belief by the inward message gives the outward one, which replaces it.
                    with np.errstate(divide="ignore"):
                        np.log(belief, out=belief)
                    np.subtract(belief, log_table, out=log_table, where=log_table > -np.inf)
                    message.belief = None

    def _add_beliefs(self, bucket: int, outside: _Factor) -> None:
        table, axes = self._compute_table(bucket, outside)
        np.exp(table, out=table)
        for child in filter(self._is_needed.__getitem__, self._children[bucket]):
            if (message := self._messages[child]).belief is None:
                message.belief = np.zeros_like(message.log_table)
        for factor in self._list_factors(bucket):
            if factor.belief is not None:
                self._transfer_table(table, axes, factor.belief, factor.strides, inward=False)

    def _select_modes(self, regions: Sequence[Region]) -> None:
        """Set the maximized variables of `regions`, whose messages are cached except for the last."""
        for region in (region for region in reversed(regions) if self._tree.is_maximizing(region.bucket)):
            if free := [variable for variable in region.cutset if variable not in self._states]:
                values = {tuple(map(self._states.__getitem__, free)): self._compute_total(region)
                          for _ in self._iter_states(free)}  # fmt: skip
                self._states.update(zip(free, max(values, key=values.__getitem__), strict=True))
            if region.parts:
                self._cache_messages(region.parts[:-1])
                self._select_modes(region.parts)
                self._release_messages(region.parts[:-1])
            else:
                table, axes = self._compute_table(region.bucket)
                self._states.update(dict.fromkeys(axes, int(table.argmax())))

    def _compute_total(self, region: Region) -> float:
        """Return the message of `region`, whose separator is fixed."""
        total = np.full(1, -np.inf)
        self._propagate_inward(region, _Factor({}, total))
        return float(total[0])

    def _list_factors(self, bucket: int) -> list[_Factor]:
        return [*self._factors[bucket], *(self._messages[child] for child in self._children[bucket])]

    def _compute_table(self, bucket: int, *extra: _Factor) -> tuple[FloatArray, list[int]]:
        """Return the log product of the factors of `bucket` and `extra`, and the variables of its axes."""
        axes = [variable for variable in self._tree.scopes[bucket] if variable not in self._states]
        table = np.zeros(self._tree.count_cells(axes, ()))
        for factor in (*self._list_factors(bucket), *extra):
            if factor.log_table is not None:
                self._transfer_table(table, axes, factor.log_table, factor.strides, inward=True)
        return table, axes

    def _transfer_table(
        self, table: FloatArray, axes: Sequence[int], smaller: FloatArray, strides: dict[int, int], inward: bool
    ) -> None:
        offset = sum([self._states.get(variable, 0) * stride for variable, stride in strides.items()])
        shape = np.array([self._tree.state_counts[variable] for variable in axes], np.int64)
        axis_strides = np.array([strides.get(variable, 0) for variable in axes], np.int64)
        run_offsets = np.zeros(len(table) // MIN_RUN_CELLS + 1, np.uint64)
        transfer_table(table, shape, smaller[offset:], axis_strides, inward, self._cell_offsets, run_offsets)
