"""Parent selection for sinks (variables without children), each an independent Bayesian variable selection problem.

A short Gibbs chain redraws one parent at a time from all allowed parents. Its final state S gives every regulator j a
Rao-Blackwellized probability: with w the posterior mass of a parent set, and T ranging over S and S less one element,

    Σ_T  w(T + j) / (w(T) + Σ_i w(T + i))

has expectation P(j is a parent), and divides that probability evenly among interchangeable regulators.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bnscale._utils.arrays import BoolArray, Float32Array, FloatArray, IntArray, NodeIndices, UInt64Array
from bnscale._utils.jit import inline, kernel, subroutine
from bnscale._utils.random import draw_integer, draw_uniform
from bnscale._utils.single_precision import HALF, ONE, ZERO, clip_below, compute_exp32, inline_fma
from bnscale.graph.constraints import get_required_edges
from bnscale.graph.dag import Dag, Edges, get_parents
from bnscale.scores.local import score_family
from bnscale.scores.posterior import Posterior, compute_addition_log_priors, compute_log_prior
from bnscale.scores.problem import Problem
from bnscale.scores.scan import (
    EXCLUDED,
    ParentMask,
    Scan,
    create_mask,
    create_scan,
    scan_gains,
    start_scan,
    update_mask,
)

_MAX_CELLS_PER_BATCH = 1 << 18
_MIN_LOG_MASS = np.float32(-50.0)  # keeps products of masses normal in float32; subnormal arithmetic is slow
_MAX_SERIES_EXPONENT = np.float32(0.02)  # below it, 1 − e^−x is more accurate as x − x² / 2
_DRAW_BLOCK_SIZE = 64

# The distribution of the parent in one slot, given the other parents. Masses are relative to the largest.
_SLOT = np.dtype([("row", np.int64), ("is_valid", np.bool_), ("parent_mass", float), ("empty_mass", float)], align=True)


class ParentSelection(NamedTuple):
    """Matrices with a row for each of `children` and a column for each of `regulators`, the possible parents."""

    children: NodeIndices
    regulators: NodeIndices
    probabilities: Float32Array
    explained: Float32Array  # the expected fraction of the child's variance that only this parent explains

    def list_edges(self, values: Float32Array, is_listed: BoolArray) -> tuple[Edges, FloatArray]:
        """Return the edges that the mask `is_listed` marks, sorted by target, and their `values`."""
        indices = np.flatnonzero(is_listed)
        rows = np.repeat(np.arange(len(values)), np.count_nonzero(is_listed, axis=1))
        edges = np.stack([self.regulators[indices - rows * values.shape[1]], self.children[rows]]).T
        return edges, values.ravel()[indices].astype(np.float64)


class _SinkWorkspace(NamedTuple):
    mask: ParentMask
    slots: Any  # a _SLOT for each parent, then one for the empty slot; valid until another slot changes
    gains: Float32Array  # shape (slots, columns)
    masses: Float32Array
    prior_nodes: NodeIndices  # the candidates that have an edge prior, then the child, which stands for all others
    log_priors: FloatArray


def select_parents(
    problem: Problem, children: IntArray, rng_state: UInt64Array
) -> Iterator[tuple[ParentSelection, Dag]]:
    """Yield each batch of `children`'s selection, and a DAG of `problem` with their parents as drawn by `rng_state`."""
    if not len(children):
        return
    posterior, dag = problem.create_posterior(), problem.build_dag(get_required_edges(problem.constraints))
    possible_parents = np.flatnonzero(problem.constraints.nodes["may_be_parent"]).astype(np.int32)
    scan = create_scan(posterior.score, possible_parents, problem.max_parents)
    regulators, count, slots = scan.regulators, len(scan.regulators), np.zeros(problem.max_parents + 1, _SLOT)
    slots["row"] = np.arange(len(slots))
    gains, masses = np.empty((2, len(slots), count), np.float32)
    scratch = np.empty(count + 1, np.int32), np.empty(count + 1)
    workspace = _SinkWorkspace(create_mask(scan, problem.variable_count), slots, gains, masses, *scratch)
    batch_size = max(_MAX_CELLS_PER_BATCH // max(count, 1), 1)
    for start in range(0, len(children), batch_size):
        batch = children[start : start + batch_size].astype(np.int32)
        selection = ParentSelection(batch, regulators, *np.zeros((2, len(batch), count), np.float32))
        if len(possible_parents):
            _run_gibbs_chains(posterior, scan, dag, workspace, float(problem.row_count), selection, rng_state)
        yield selection, dag


@kernel
def _run_gibbs_chains(
    posterior: Posterior, scan: Scan, dag: Dag, workspace: _SinkWorkspace, sample_size: float,
    selection: ParentSelection, rng_state: UInt64Array,
) -> None:  # fmt: skip
    # With few regulators a chain needs more burn-in steps, and their cost is negligible.
    extra_steps, slots = 2 + 96 // max(len(selection.regulators), 4), workspace.slots
    for row, child in enumerate(selection.children):
        update_mask(workspace.mask, posterior.constraints, child)
        fixed_count = dag.parent_counts[child]  # the required parents are fixed
        for parent in get_parents(dag, child):
            selection.probabilities[row, workspace.mask.columns[parent]] = 1.0
        null_score = score_family(posterior.score, child, get_parents(dag, child), posterior.scratch)
        if not math.isfinite(null_score):
            continue
        start_scan(scan, child)
        slots[fixed_count]["is_valid"], is_growing, remaining_steps = False, True, 1
        while remaining_steps:
            free_count = dag.parent_counts[child] - fixed_count
            slot = fixed_count + (free_count if is_growing else draw_integer(rng_state, free_count + 1))
            slot = _load_slot(posterior, scan, dag, workspace, child, slot)
            # A family with k free parents selects this slot with probability 1 / (k + 1).
            empty_weight = 1.0 if is_growing else (slot - fixed_count + 2) / (slot - fixed_count + 1)
            column = _draw_column(workspace, slot, empty_weight, rng_state)
            _fill_slot(dag, workspace, child, slot, selection.regulators[column] if column >= 0 else -1)
            if not is_growing:
                remaining_steps -= 1
            elif column < 0:
                is_growing, remaining_steps = False, free_count + extra_steps

        size, penalty = dag.parent_counts[child], 0.5 * math.log(sample_size)
        gain = score_family(posterior.score, child, get_parents(dag, child), posterior.scratch) - null_score
        gain += (size - fixed_count) * penalty
        for index in range(size, fixed_count - 1, -1):
            slot = _load_slot(posterior, scan, dag, workspace, child, index)
            loss = 0.0
            if slot < size:
                loss = workspace.gains[slots[slot]["row"], workspace.mask.columns[dag.parents[child, slot]]] + penalty
            _add_terms(workspace, slot, gain - loss, sample_size, selection, row)
        for parent in dag.parents[child, :fixed_count]:
            selection.explained[row, workspace.mask.columns[parent]] = 1.0 / size


@subroutine
def _load_slot(posterior: Posterior, scan: Scan, dag: Dag, workspace: _SinkWorkspace, child: int, slot: int) -> int:
    """Make the distribution of `slot` valid, and return its new index: a filled slot is swapped with the last one."""
    parents, slots = dag.parents[child], workspace.slots
    is_open, columns = workspace.mask.is_open, workspace.mask.columns
    size = slot if slot == dag.parent_counts[child] else dag.parent_counts[child] - 1
    if slot < size:
        parents[slot], parents[size] = parents[size], parents[slot]
        _swap_slots(slots[slot], slots[size])
    record, others = slots[size], parents[:size]
    if record["is_valid"]:
        return size
    record["is_valid"], gains, masses = True, workspace.gains[record["row"]], workspace.masses[record["row"]]
    if size == len(parents):  # the parent limit
        record["parent_mass"], record["empty_mass"] = 0.0, 1.0
        return size
    for parent in others:
        is_open[columns[parent]] -= 1
    scan_gains(scan, child, others, is_open, gains)
    count, node = 0, posterior.constraints.nodes[child]
    for index in range(node["first_pair"], node["end_pair"]):
        source = workspace.prior_nodes[count] = posterior.constraints.pairs[index]["source"]
        count += columns[source] >= 0 and is_open[columns[source]] > 0
    for parent in others:
        is_open[columns[parent]] += 1

    workspace.prior_nodes[count] = child
    compute_addition_log_priors(posterior, child, others, workspace.prior_nodes[: count + 1], workspace.log_priors)
    for column in range(len(gains)):
        masses[column] = gains[column]
    for index in range(count):
        masses[columns[workspace.prior_nodes[index]]] += workspace.log_priors[index] - workspace.log_priors[count]
    empty_log_mass = compute_log_prior(posterior, child, others) - workspace.log_priors[count]
    log_scale = _convert_log_masses(masses, np.float32(empty_log_mass))
    record["parent_mass"], record["empty_mass"] = _sum_masses(masses), math.exp(empty_log_mass - log_scale)
    return size


@inline
def _swap_slots(first: Any, second: Any) -> None:
    first["row"], second["row"] = second["row"], first["row"]
    first["is_valid"], second["is_valid"] = second["is_valid"], first["is_valid"]
    first["parent_mass"], second["parent_mass"] = second["parent_mass"], first["parent_mass"]
    first["empty_mass"], second["empty_mass"] = second["empty_mass"], first["empty_mass"]


@inline_fma
def _convert_log_masses(masses: Float32Array, min_log_scale: np.float32) -> np.float32:
    """Replace the logarithms `masses` by masses, and return ln of their unit, which is at least `min_log_scale`."""
    largest = np.int32(min_log_scale)  # LLVM vectorizes a maximum of integers, but not one of floats
    for column in range(len(masses)):
        largest = max(largest, np.int32(masses[column]))
    log_scale = np.float32(largest)
    for column in range(len(masses)):
        mass = compute_exp32(clip_below(masses[column] - log_scale, _MIN_LOG_MASS))
        masses[column] = mass if masses[column] > HALF * EXCLUDED else ZERO
    return log_scale


def _sum_masses(masses: Float32Array) -> np.float32:
    total = ZERO
    for column in range(len(masses)):
        total += masses[column]
    return total


subroutine(_sum_masses, forceinline=True, fastmath={"reassoc"})


@inline
def _draw_column(workspace: _SinkWorkspace, slot: int, empty_weight: float, rng_state: UInt64Array) -> int:
    """Draw the parent in `slot`, or -1 for none, whose mass is multiplied by `empty_weight`."""
    record = workspace.slots[slot]
    masses, start = workspace.masses[record["row"]], 0
    remaining = draw_uniform(rng_state) * (record["parent_mass"] + empty_weight * record["empty_mass"])
    if not remaining < record["parent_mass"]:
        return -1
    while start + _DRAW_BLOCK_SIZE < len(masses):
        block_mass = _sum_masses(masses[start : start + _DRAW_BLOCK_SIZE])
        if remaining < block_mass:
            break
        remaining, start = remaining - block_mass, start + _DRAW_BLOCK_SIZE
    for column in range(start, len(masses)):
        remaining -= masses[column]
        if remaining < 0.0:
            return column
    return -1


@inline
def _fill_slot(dag: Dag, workspace: _SinkWorkspace, child: int, slot: int, parent: int) -> None:
    """Put `parent`, or none if it is -1, in `slot`, which is the last filled slot of `child` or the empty one."""
    if parent != (dag.parents[child, slot] if slot < dag.parent_counts[child] else -1):
        dag.parent_counts[child] = slot + (parent >= 0)
        if parent >= 0:
            dag.parents[child, slot] = parent
        for index in range(dag.parent_counts[child] + 1):
            workspace.slots[index]["is_valid"] = index == slot


@inline_fma
def _add_terms(
    workspace: _SinkWorkspace, slot: int, gain: float, sample_size: float, selection: ParentSelection, row: int
) -> None:
    """Add the terms of `slot` to `row` of `selection`. `gain` is the log-likelihood gain of the other free parents.

    A gain g leaves e^(−2g / `sample_size`) of the variance, or of its discrete analog (Linfoot 1957).
    """
    record, probabilities, explained = workspace.slots[slot], selection.probabilities[row], selection.explained[row]
    if not record["parent_mass"] > 0.0:
        return
    gains, masses = workspace.gains[record["row"]], workspace.masses[record["row"]]
    scale, rate = np.float32(1 / (record["parent_mass"] + record["empty_mass"])), np.float32(-2.0 / sample_size)
    residual = np.float32(math.exp(-2.0 / sample_size * max(gain, 0.0)))
    offset, min_reduction = np.float32(0.5 * math.log(sample_size) + min(gain, 0.0)), np.float32(1 / sample_size)
    for column in range(len(masses)):
        exponent = clip_below(rate * clip_below(gains[column] + offset, ZERO), _MIN_LOG_MASS)
        series = -exponent * (ONE + HALF * exponent)
        reduction = series if exponent > -_MAX_SERIES_EXPONENT else ONE - compute_exp32(exponent)
        probability = masses[column] * scale
        probabilities[column] += probability
        explained[column] += probability * (residual * clip_below(reduction, min_reduction))
