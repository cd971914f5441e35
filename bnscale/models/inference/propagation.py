"""Exact inference on discrete factors, row by row.

The inward pass is bucket elimination (Dechter 1999) in log space, so no amount of evidence underflows. It leaves in
each bucket P(its variable | the rest of its scope, evidence). The outward pass multiplies that by the belief over the
rest, which makes every bucket a posterior, as in a junction tree (Lauritzen and Spiegelhalter 1988).
"""

from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray, UInt8Array, UInt64Array
from bnscale._utils.jit import inline, inline_view, kernel, subroutine
from bnscale._utils.math import NEG_INF
from bnscale._utils.random import hash_uint64
from bnscale.models.cpd import MAX_STATES
from bnscale.models.inference.tables import MIN_RUN_CELLS, add_axis, eliminate_variable, transfer_runs
from bnscale.models.inference.triangulation import EliminationPlan, choose_elimination_order, link_scope
from bnscale.models.network import UNOBSERVED

FIRST_AXIS, END_AXIS, TABLE, BELIEF = range(4)  # the columns of `FactorSet.entries`
NO_INDEX = -1


class FactorSet(NamedTuple):
    """Each factor has a scope, and a table to multiply in, a belief that accumulates the scope's posterior, or both."""

    variables: IntArray  # the union of the scopes
    axes: IntArray  # the scopes, concatenated
    entries: IntArray  # shape (factors, 4)
    row_offsets: IntArray  # the first entry of each row; the entries before row 0's are shared by all rows
    log_tables: FloatArray
    beliefs: FloatArray


class BucketWorkspace(NamedTuple):
    tables: FloatArray  # the buckets' tables, followed by one message
    strides: IntArray  # by variable; 0 between uses
    cell_offsets: UInt64Array  # the offsets of a run's cells in a smaller table
    run_offsets: UInt64Array  # the offsets of the runs in that table
    is_needed: BoolArray  # by bucket: whether the outward pass must reach it
    totals: FloatArray  # scratch for `eliminate_variable`


def allocate_workspace(cell_count: int, variable_count: int) -> BucketWorkspace:
    """Return scratch space for tables of `cell_count` cells in total, in a network of `variable_count` variables."""
    cell_offsets = np.empty(MIN_RUN_CELLS * MAX_STATES, np.uint64)
    run_offsets = np.empty(cell_count // MIN_RUN_CELLS + 1, np.uint64)
    cell_offsets[0] = run_offsets[0] = 0
    strides, is_needed = np.zeros(variable_count, np.int64), np.empty(variable_count, np.bool_)
    return BucketWorkspace(np.empty(cell_count), strides, cell_offsets, run_offsets, is_needed, np.empty(256))


@kernel
def propagate_rows(
    factors: FactorSet,
    plan: EliminationPlan,
    workspace: BucketWorkspace,
    codes: UInt8Array,
    start: int,
    log_evidence: FloatArray,
) -> tuple[int, int]:
    """Process the rows of `codes` from `start`, writing the most probable states of maximized variables into `codes`.

    Stop at a row whose tables do not fit in `workspace`, and return its index and the cell count that it requires.
    """
    for row in range(start, codes.shape[1]):
        hidden_count = _plan_row(factors, plan, codes, row)
        cell_count = plan.table_offsets[hidden_count]
        if cell_count <= len(workspace.tables):
            cell_count += _find_max_message_size(plan, hidden_count)
        if cell_count > len(workspace.tables):
            return row, cell_count
        log_evidence[row] = _propagate_inward(factors, plan, workspace, row, hidden_count)
        if log_evidence[row] > NEG_INF:
            _propagate_outward(factors, plan, workspace, row, hidden_count)
            _select_modes(plan, workspace, hidden_count, codes[:, row])
    return codes.shape[1], 0


@inline_view
def get_scope(factors: FactorSet, entry: int) -> IntArray:
    return factors.axes[factors.entries[entry, FIRST_AXIS] : factors.entries[entry, END_AXIS]]


@inline
def _count_entries(factors: FactorSet, row: int) -> int:
    return factors.row_offsets[0] + factors.row_offsets[row + 1] - factors.row_offsets[row]


@inline
def _get_entry(factors: FactorSet, row: int, index: int) -> int:
    shared = factors.row_offsets[0]
    return index if index < shared else index - shared + factors.row_offsets[row]


@subroutine
def _plan_row(factors: FactorSet, plan: EliminationPlan, codes: UInt8Array, row: int) -> int:
    """Load `row` into `plan` and return its number of unobserved variables. A plan that is still valid is reused."""
    hidden_count, signature = 0, np.uint64(1)
    for variable in factors.variables:
        plan.codes[variable] = codes[variable, row]
        if plan.codes[variable] == UNOBSERVED:
            plan.hidden[hidden_count], plan.hidden_indices[variable] = variable, hidden_count
            signature = hash_uint64(signature + np.uint64(variable))
            hidden_count += 1
    for entry in range(factors.row_offsets[row], factors.row_offsets[row + 1]):
        signature = hash_uint64(~signature)
        for variable in get_scope(factors, entry):
            signature = hash_uint64(signature + np.uint64(variable))
    if signature != plan.signature[0]:
        plan.signature[0] = signature
        plan.adjacency[0, :hidden_count, : hidden_count // 64 + 1] = 0
        for index in range(_count_entries(factors, row)):
            link_scope(plan, get_scope(factors, _get_entry(factors, row, index)))
        choose_elimination_order(plan, hidden_count)
    return hidden_count


@inline
def _count_message_cells(plan: EliminationPlan, bucket: int) -> int:
    return (plan.table_offsets[bucket + 1] - plan.table_offsets[bucket]) // plan.state_counts[plan.scopes[bucket, 0]]


@inline
def _find_max_message_size(plan: EliminationPlan, hidden_count: int) -> int:
    largest = 0
    for bucket in range(hidden_count):
        largest = max(largest, _count_message_cells(plan, bucket))
    return largest


@inline
def _locate_factor(plan: EliminationPlan, scope: IntArray) -> tuple[int, int]:
    """Return the first bucket of `scope`, or NO_INDEX, and the table offset that its observed variables select."""
    bucket, offset = NO_INDEX, 0
    for variable in scope:
        offset *= plan.state_counts[variable]
        if plan.codes[variable] != UNOBSERVED:
            offset += plan.codes[variable]
        elif bucket == NO_INDEX or plan.bucket_indices[variable] < bucket:
            bucket = plan.bucket_indices[variable]
    return bucket, offset


@subroutine
def _propagate_inward(
    factors: FactorSet, plan: EliminationPlan, workspace: BucketWorkspace, row: int, hidden_count: int
) -> float:
    """Return the log probability of the evidence, with maximized variables at their most probable states."""
    workspace.tables[: plan.table_offsets[hidden_count]] = 0.0
    workspace.is_needed[:hidden_count] = False
    log_evidence = 0.0
    for index in range(_count_entries(factors, row)):
        entry = _get_entry(factors, row, index)
        scope, table = get_scope(factors, entry), factors.entries[entry, TABLE]
        bucket, offset = _locate_factor(plan, scope)
        if bucket != NO_INDEX:
            workspace.is_needed[bucket] |= factors.entries[entry, BELIEF] != NO_INDEX
            if table != NO_INDEX:
                _send_message(plan, workspace, bucket, scope, factors.log_tables[table + offset :], True)
        elif table != NO_INDEX:
            log_evidence += factors.log_tables[table + offset]
    for bucket in range(hidden_count):
        message = workspace.tables[plan.table_offsets[hidden_count] :][: _count_message_cells(plan, bucket)]
        table = workspace.tables[plan.table_offsets[bucket] : plan.table_offsets[bucket + 1]]
        eliminate_variable(table, message, plan.is_maximized[plan.scopes[bucket, 0]], workspace.totals)
        separator = plan.scopes[bucket, 1 : plan.widths[bucket]]
        if len(separator):
            workspace.is_needed[plan.bucket_indices[separator[0]]] |= workspace.is_needed[bucket]
            _send_message(plan, workspace, plan.bucket_indices[separator[0]], separator, message, True)
        else:
            log_evidence += message[0]
    return log_evidence


@subroutine
def _propagate_outward(
    factors: FactorSet, plan: EliminationPlan, workspace: BucketWorkspace, row: int, hidden_count: int
) -> None:
    for bucket in range(hidden_count - 1, -1, -1):
        separator = plan.scopes[bucket, 1 : plan.widths[bucket]]
        if workspace.is_needed[bucket] and len(separator):
            belief = workspace.tables[plan.table_offsets[hidden_count] :][: _count_message_cells(plan, bucket)]
            belief[:] = 0.0
            _send_message(plan, workspace, plan.bucket_indices[separator[0]], separator, belief, False)
            for first in range(plan.table_offsets[bucket], plan.table_offsets[bucket + 1], len(belief)):
                given_state = workspace.tables[first:]
                for cell in range(len(belief)):
                    given_state[cell] *= belief[cell]
    for index in range(_count_entries(factors, row)):
        entry = _get_entry(factors, row, index)
        if factors.entries[entry, BELIEF] != NO_INDEX:
            bucket, offset = _locate_factor(plan, get_scope(factors, entry))
            belief = factors.beliefs[factors.entries[entry, BELIEF] + offset :]
            if bucket == NO_INDEX:
                belief[0] += 1.0
            else:
                _send_message(plan, workspace, bucket, get_scope(factors, entry), belief, False)


@subroutine
def _select_modes(plan: EliminationPlan, workspace: BucketWorkspace, hidden_count: int, codes: UInt8Array) -> None:
    for bucket in range(hidden_count - 1, -1, -1):
        variable, offset = plan.scopes[bucket, 0], 0
        if not plan.is_maximized[variable]:
            return
        for neighbor in plan.scopes[bucket, 1 : plan.widths[bucket]]:
            offset = offset * plan.state_counts[neighbor] + codes[neighbor]
        table = workspace.tables[plan.table_offsets[bucket] + offset :]
        step, best_state = _count_message_cells(plan, bucket), 0
        for state in range(plan.state_counts[variable]):
            if table[state * step] > table[best_state * step]:
                best_state = state
        codes[variable] = best_state


@subroutine
def _send_message(
    plan: EliminationPlan, workspace: BucketWorkspace, bucket: int, scope: IntArray, smaller: FloatArray, inward: bool
) -> None:
    """If `inward`, add the table `smaller` over `scope` to the table of `bucket`; else marginalize that into it."""
    stride = 1
    for variable in scope[::-1]:
        workspace.strides[variable] = stride if plan.codes[variable] == UNOBSERVED else 0
        stride *= plan.state_counts[variable]
    cell_offsets, run_offsets = workspace.cell_offsets, workspace.run_offsets
    length = run_count = 1
    for variable in plan.scopes[bucket, : plan.widths[bucket]][::-1]:
        if length < MIN_RUN_CELLS:
            length = add_axis(cell_offsets, length, plan.state_counts[variable], workspace.strides[variable])
        else:
            run_count = add_axis(run_offsets, run_count, plan.state_counts[variable], workspace.strides[variable])
        workspace.strides[variable] = 0
    table = workspace.tables[plan.table_offsets[bucket] :]
    transfer_runs(table, smaller, cell_offsets[:length], run_offsets[:run_count], inward)
