"""Scores of a discrete variable given discrete parents.

With counts n_jx of child level x in parent configuration j, their sums n_j, and a pseudo-count α for each cell:

    Dirichlet   Σ_j [ ln Γ(rα) − ln Γ(rα + n_j) + Σ_x ( ln Γ(α + n_jx) − ln Γ(α) ) ]
    likelihood  Σ_j [ Σ_x n_jx ln n_jx − n_j ln n_j ] − penalty · q(r − 1)

α is ess / qr for BDeu (Heckerman, Geiger and Chickering 1995), the same with q the observed configurations for BDs
(Scutari 2016), and 1 for K2 (Cooper and Herskovits 1992).

BDeu equals B(parents and child) − B(parents), where B is the log evidence of a joint table. Its α makes a large table
without empty cells very costly, so `model.score: auto` replaces B(S) by max(B(S), J(S) − Σ_{v in S} δ_v). J is the log
evidence at α = ½, and δ_v makes the two agree for a single variable. Any such difference is score-equivalent.
"""

import math
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import FloatArray, Int32Array, IntArray, NodeIndices
from bnscale._utils.jit import inline, inline_view, subroutine
from bnscale._utils.math import NEG_INF, log_gamma
from bnscale.scores.cache import CACHE_MISS, cache_score, get_cached_score, hash_family, hash_parent
from bnscale.scores.count_terms import (
    CELL_TERMS,
    CONFIGURATION_TERMS,
    NO_PRIOR,
    CountTerms,
    get_count_term,
    get_term_slot,
)
from bnscale.stats.contingency import (
    MAX_BITMAP_CELLS,
    MAX_TABLE_CELLS,
    CountingWorkspace,
    PackedColumns,
    count_by_bitmaps,
    count_by_rows,
    get_constant_index,
    label_rows,
    refine_labels,
)

BDEU, BDS, K2, LIKELIHOOD = range(4)
CANDIDATE_BATCH_SIZE = 32
DENSE_PRIOR = 0.5


class DiscreteParameters(NamedTuple):
    """The type of score and its hyperparameters."""

    kind: int
    ess: float
    penalty: float  # for each parameter
    # Terms are summed as integer multiples of this, so that the order of the cells cannot change the last bit.
    quantum: float
    max_configurations: float = math.inf  # of the parents; half the rows, or no limit


class InterventionColumns(NamedTuple):
    """An intervention target is counted as a child through an extra column with doubled levels: observed, then set."""

    columns: NodeIndices  # for each variable; its own index if it is not a target
    is_soft: bool  # intervened rows get a separate table; otherwise they are excluded


class DiscreteScore(NamedTuple):
    parameters: DiscreteParameters
    columns: PackedColumns
    cache: IntArray
    workspace: CountingWorkspace
    terms: CountTerms
    scratch: NodeIndices  # rows: uncached candidates, their indices, and the last parent of a single family
    interventions: InterventionColumns | None
    dense_offsets: FloatArray  # δ for each variable and the constant; empty for a named score


def choose_quantum(row_count: int, ess: float = 1.0) -> float:
    """Return the smallest power of two at which the largest term for `row_count` rows still fits an int64."""
    return 2.0 ** (math.ceil(math.log2(1e4 + 256 * (row_count + ess))) - 62)


@inline
def get_intervention_column(interventions: InterventionColumns | None, child: int) -> tuple[int, int, int]:
    """Return the column to count for `child`, the number of tables that it yields, and how many are scored."""
    if interventions is not None:  # noqa: SIM102  Numba prunes only a bare test for None
        if interventions.columns[child] != child:
            return np.int64(interventions.columns[child]), 2, 1 + interventions.is_soft  # type: ignore[return-value]
    return child, 1, 1


@inline_view
def get_last_parent(score: DiscreteScore, parents: NodeIndices) -> NodeIndices:
    """A single family is scored as the addition of its last parent, or of no variable, to the others."""
    last = score.scratch[2, :1]
    last[0] = parents[-1] if len(parents) else get_constant_index(score.columns)
    return last


@subroutine
def score_discrete_family(score: DiscreteScore, child: int, parents: NodeIndices, result: FloatArray) -> float:
    score_discrete_additions(score, child, parents[:-1], get_last_parent(score, parents), result)
    return result[0]


@subroutine
def score_discrete_additions(
    score: DiscreteScore, child: int, parents: NodeIndices, candidates: NodeIndices, scores: FloatArray
) -> None:
    levels = score.columns.level_counts
    base_key = hash_family(child, parents)
    column, _, scored_tables = get_intervention_column(score.interventions, child)
    configurations = 1.0
    for parent in parents:
        configurations *= levels[parent]
    label_count = -1
    pending, pending_indices = score.scratch[0], score.scratch[1]
    count = 0
    for index, candidate in enumerate(candidates):
        key, combinations = base_key + hash_parent(candidate), configurations * levels[candidate]
        quantized = get_cached_score(score.cache, key)
        if quantized != CACHE_MISS or scored_tables * combinations > score.parameters.max_configurations:
            scores[index] = compute_penalized_score(
                score.parameters, quantized, scored_tables * combinations, levels[child]
            )
        elif configurations * levels[column] * max(1, levels[candidate] - 1) <= MAX_BITMAP_CELLS:
            pending[count], pending_indices[count] = candidate, index
            count += 1
        else:
            if label_count < 0:
                label_count = label_rows(score.columns, score.workspace, parents)
            width, axis = label_count, candidate
            if width * levels[column] * levels[candidate] > MAX_TABLE_CELLS:
                # A separate axis would exceed the table limit, so label the candidate's observed combinations too.
                width = refine_labels(score.columns, score.workspace, label_count, candidates[index : index + 1])
                label_count, axis = -1, get_constant_index(score.columns)
            scores[index] = NEG_INF
            if 0 < width * levels[column] * levels[axis] <= MAX_TABLE_CELLS:
                count_by_rows(score.columns, score.workspace, column, width, axis)
                scores[index] = score_table(score, 0, width, levels[axis], combinations, child, parents, candidate, key)
        if count == CANDIDATE_BATCH_SIZE or (count > 0 and index == len(candidates) - 1):
            count_by_bitmaps(score.columns, score.workspace, column, parents, pending[:count])
            start, width = 0, int(configurations)
            for position, counted in enumerate(pending[:count]):
                key, combinations = base_key + hash_parent(counted), configurations * levels[counted]
                scores[pending_indices[position]] = score_table(
                    score, start, width, levels[counted], combinations, child, parents, counted, key
                )
                start += width * levels[column] * levels[counted]
            count = 0


@inline
def compute_penalized_score(
    parameters: DiscreteParameters, quantized: int, configurations: float, child_levels: int
) -> float:
    if configurations > parameters.max_configurations:
        # With a configuration for each row, BDeu would beat the empty family on noise. Such a table is not counted, and
        # scores below uniform noise. The score is finite, because its parents may be required.
        row_count = 2 * parameters.max_configurations
        excess = 1 + math.log(configurations / parameters.max_configurations)
        return -row_count * math.log(child_levels) - child_levels * math.log(row_count * child_levels) * excess
    return quantized * parameters.quantum - parameters.penalty * configurations * (child_levels - 1)


@subroutine
def score_table(
    score: DiscreteScore, start: int, width: int, candidate_levels: int, configurations: float, child: int,
    parents: NodeIndices, candidate: int, key: int,
) -> float:  # fmt: skip
    """Score and cache the table at `start`, which lists `width` × `candidate_levels` of all `configurations`."""
    parameters, child_levels, offsets = score.parameters, score.columns.level_counts[child], score.dense_offsets
    _, counted, scored_tables = get_intervention_column(score.interventions, child)
    table = score.workspace.counts[start : start + candidate_levels * counted * child_levels * width]
    step, configurations = counted // scored_tables, scored_tables * configurations
    prior = _get_cell_prior(parameters, table, child_levels, width, step, configurations)
    cells, totals, row_count = _sum_terms(score, table, child_levels, width, step, prior, prior * child_levels)
    quantized = cells - totals
    if len(offsets) and _is_dense(len(parents) + 1, configurations, row_count):
        # The offset is summed in quanta, so that the order of the parents cannot change it.
        offset = int(offsets[candidate] / parameters.quantum)
        for parent in parents:
            offset += int(offsets[parent] / parameters.quantum)
        dense_cells, dense_totals, _ = _sum_terms(score, table, child_levels, width, step, DENSE_PRIOR, DENSE_PRIOR)
        totals = max(totals, dense_totals + _compute_dense_constant(parameters, configurations, row_count) - offset)
        if _is_dense(len(parents) + 2, configurations * child_levels, row_count):
            dense_cells += _compute_dense_constant(parameters, configurations * child_levels, row_count)
            cells = max(cells, dense_cells - offset - int(offsets[child] / parameters.quantum))
        quantized = cells - totals
    cache_score(score.cache, key, quantized)
    return compute_penalized_score(parameters, quantized, configurations, child_levels)


@inline
def _is_dense(variable_count: int, cell_count: float, row_count: int) -> bool:
    """Return whether J applies. Its cost peaks near one cell for each row; beyond that it would favor more parents."""
    return cell_count <= (2.0 if variable_count <= 2 else 0.5) * row_count


@inline
def _compute_dense_constant(parameters: DiscreteParameters, cell_count: float, row_count: int) -> int:
    """Return the normalizing constant of J minus that of B, in quanta."""
    dense = log_gamma(DENSE_PRIOR * cell_count) - log_gamma(DENSE_PRIOR * cell_count + row_count)
    return int((dense - log_gamma(parameters.ess) + log_gamma(parameters.ess + row_count)) / parameters.quantum)


@inline
def _get_cell_prior(
    parameters: DiscreteParameters, table: Int32Array, child_levels: int, width: int, step: int, configurations: float
) -> float:
    if parameters.kind in (K2, LIKELIHOOD):
        return 1.0 if parameters.kind == K2 else NO_PRIOR
    if parameters.kind == BDS:
        configurations, layer = 0.0, child_levels * width
        for start in range(0, len(table), step * layer):
            for first in range(start, start + width):
                configurations += table[first : start + layer : width].any()
    return parameters.ess / (configurations * child_levels)


@inline
def _sum_terms(
    score: DiscreteScore, table: Int32Array, child_levels: int, width: int, step: int, prior: float, total_prior: float
) -> tuple[int, int, int]:
    """Return the terms of the cells and of the configurations, in quanta, and the rows, of every `step`-th layer."""
    terms, quantum = score.terms, score.parameters.quantum
    cell_slot, total_slot = (
        get_term_slot(terms, prior, CELL_TERMS),
        get_term_slot(terms, total_prior, CONFIGURATION_TERMS),
    )
    cells = totals = row_count = 0
    for start in range(0, len(table), step * child_levels * width):
        for first in range(start, start + width):
            total = 0
            for level in range(child_levels):
                count = table[np.uint64(first + level * width)]
                total += count
                cells += get_count_term(terms, cell_slot, count, quantum)
            totals += get_count_term(terms, total_slot, total, quantum)
            row_count += total
    return cells, totals, row_count
