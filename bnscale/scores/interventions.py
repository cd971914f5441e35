"""An intervention changes which rows count in its target's family, and in no other family (Cooper and Yoo 1999).

A hard intervention disconnects the target from its parents, so those rows are excluded. Under a soft one the parents
still act: a continuous target's mean shifts, and a discrete target gets a second table.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import FloatArray, Int32Array, IntArray
from bnscale.exceptions import InputError
from bnscale.graph.dag import compute_group_offsets
from bnscale.scores.discrete import InterventionColumns
from bnscale.scores.gaussian import GramDowndate
from bnscale.stats.contingency import PackedColumns, pack_columns
from bnscale.stats.gram import ColumnMoments, GramMatrix, merge_grams
from bnscale.stats.sufficient import SufficientStatistics

MAX_TARGET_LEVELS = 127


def find_intervened_rows(regimes: Int32Array | None, targets: Sequence[Sequence[int]]) -> dict[int, IntArray]:
    """Return the rows in which each variable was set, given each row's `regimes` and each regime's `targets`."""
    if regimes is None:
        return {}
    rows_by_regime = np.split(np.argsort(regimes, kind="stable"), compute_group_offsets(regimes, len(targets))[1:-1])
    parts = defaultdict(list)
    for rows, members in zip(rows_by_regime, targets, strict=True):
        for target in members if len(rows) else ():
            parts[target].append(rows)
    return {target: np.concatenate(parts[target]) for target in sorted(parts)}


def check_target_levels(targets: Sequence[int], level_counts: Int32Array, names: Sequence[str]) -> None:
    """Raise an InputError if doubling the `level_counts` of one of `targets`, among `names`, would overflow a byte."""
    for target in targets:
        if level_counts[target] > MAX_TARGET_LEVELS:
            raise InputError(f"The intervention target {names[target]!r} has more than {MAX_TARGET_LEVELS} levels.")


def add_intervention_columns(
    columns: PackedColumns, intervened_rows: Mapping[int, IntArray], is_soft: bool, names: Sequence[str]
) -> tuple[PackedColumns, InterventionColumns]:
    """Extend `columns` by a copy of each target whose `intervened_rows` have separate levels."""
    targets, variable_count = list(intervened_rows), len(names)
    check_target_levels(targets, columns.level_counts, names)
    copies = columns.codes[targets]
    for codes, (target, rows) in zip(copies, intervened_rows.items(), strict=True):
        codes[rows] += int(columns.level_counts[target])
    child_columns = np.arange(variable_count, dtype=np.int32)
    child_columns[targets] = variable_count + np.arange(len(targets))
    codes = np.insert(columns.codes, [variable_count], copies, axis=0)
    level_counts = np.insert(columns.level_counts, variable_count, 2 * columns.level_counts[targets])
    return pack_columns(codes, level_counts), InterventionColumns(child_columns, is_soft)


def count_intervened_rows(statistics: SufficientStatistics, targets: Sequence[Sequence[int]]) -> dict[int, int]:
    """Return in how many rows of `statistics` each variable was set, given each regime's `targets`."""
    if counted := statistics.counted_rows:
        marginals = counted.count_levels() if counted.targets else {}
        return {target: int(marginals[target][1].sum()) for target in counted.targets if target in marginals}
    if statistics.regime_grams:
        by_target = _list_target_grams(statistics, targets)
        return {target: sum(gram.row_count for gram in grams) for target, grams in by_target.items()}
    return {target: len(rows) for target, rows in find_intervened_rows(statistics.regimes, targets).items()}


class IntervenedRows(NamedTuple):
    """The Gram columns in the rows in which one variable was set."""

    row_count: int
    shift: FloatArray  # their mean minus that of all rows
    deviations: FloatArray  # vectors whose scatter is that of these rows about their mean


def summarize_intervened_rows(
    statistics: SufficientStatistics, moments: ColumnMoments, targets: Sequence[Sequence[int]]
) -> dict[int, IntervenedRows]:
    """Summarize each target's rows in `statistics`, whose columns have `moments`, given each regime's `targets`."""
    summaries = {}
    for target, grams in _list_target_grams(statistics, targets).items():
        gram = merge_grams(grams)
        norms = np.sqrt(gram.scatter.diagonal())
        inverses = np.divide(1.0, norms, out=np.zeros_like(norms), where=norms > 0)
        eigenvalues, eigenvectors = np.linalg.eigh(gram.scatter * inverses * inverses[:, None])
        deviations = (eigenvectors * np.sqrt(eigenvalues.clip(0))).T[-gram.row_count :] * norms
        summaries[target] = IntervenedRows(gram.row_count, moments.compute_shift(gram.moments), deviations)
    for target, rows in find_intervened_rows(statistics.regimes, targets).items():
        values = statistics.values[rows]  # type: ignore[index]
        values -= (mean := values.mean(axis=0))
        summaries[target] = IntervenedRows(len(rows), mean - moments.means, values)
    return summaries


def compute_downdate(
    summaries: Mapping[int, IntervenedRows], transform: Callable[[FloatArray], FloatArray], shape: tuple[int, int],
    is_soft: bool,
) -> GramDowndate:  # fmt: skip
    """Return what the `summaries`, by ascending column, remove from a table of `shape` after the linear `transform`.

    Its scatter is that within the observed rows, within the intervened rows, and between their means.
    """
    total, column_count = shape
    vectors, ranks = [np.empty((0, column_count))], np.zeros(column_count, np.int64)
    removed_counts = np.zeros(column_count)
    for column, (row_count, shift, deviations) in summaries.items():
        removed = shift[None] * np.sqrt(total * row_count / max(total - row_count, 1))
        removed = transform(removed if is_soft or row_count == 1 else np.vstack([removed, deviations]))
        vectors.append(np.linalg.qr(removed).R if len(removed) > column_count else removed)
        ranks[column], removed_counts[column] = len(vectors[-1]), 1 if is_soft else min(row_count, total - 1)
    return GramDowndate(np.r_[0, ranks.cumsum()], np.ascontiguousarray(np.vstack(vectors).T), removed_counts)


def _list_target_grams(
    statistics: SufficientStatistics, targets: Sequence[Sequence[int]]
) -> dict[int, list[GramMatrix]]:
    by_target = defaultdict(list)
    for grams in statistics.regime_grams:
        for regime, gram in grams.items():
            for target in targets[regime]:
                by_target[target].append(gram)
    return dict(sorted(by_target.items()))
