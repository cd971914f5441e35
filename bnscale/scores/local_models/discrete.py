"""The multinomial local model: one probability table for each variable."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import gammaln

from bnscale._utils.arrays import FloatArray, IntArray, NodeIndices
from bnscale.graph.dag import Edges, compute_group_offsets
from bnscale.scores import discrete
from bnscale.scores.cache import create_score_cache
from bnscale.scores.count_terms import create_count_terms
from bnscale.scores.discrete import DiscreteParameters, DiscreteScore, InterventionColumns
from bnscale.scores.interventions import add_intervention_columns, find_intervened_rows
from bnscale.scores.local_models.base import LocalModel, ProblemSpec
from bnscale.scores.precounted import CountedTables, PrecountedScore, index_tables
from bnscale.stats.contingency import PackedColumns, create_workspace, pack_columns
from bnscale.stats.counted_rows import CountedRows
from bnscale.stats.sufficient import SufficientStatistics

MAX_SPARSE_PRIOR_LEVELS = 5  # up to here, BDeu alone finds strong edges
_KINDS = {"bds": discrete.BDS, "k2": discrete.K2, "bic": discrete.LIKELIHOOD, "aic": discrete.LIKELIHOOD}


@dataclass(frozen=True)
class DiscreteModel(LocalModel):
    needs_rows, scan_window = True, 16
    row_count: int
    parameters: DiscreteParameters
    columns: PackedColumns
    cache: IntArray
    interventions: InterventionColumns | None
    dense_offsets: FloatArray
    tables: CountedTables | None = None  # of all rows; `columns` is then only a sample
    start_edges: Edges | None = None  # a DAG that `tables` can score

    @classmethod
    def from_statistics(cls, spec: ProblemSpec, statistics: SufficientStatistics) -> Self:
        settings, names, row_count = spec.settings, spec.variables.names, statistics.row_count
        kind, quantum = _KINDS.get(settings.score, discrete.BDEU), discrete.choose_quantum(row_count, settings.ess)
        parameters = DiscreteParameters(kind, settings.ess, spec.get_penalty(row_count), quantum)
        columns, interventions = statistics.discrete_columns, None
        assert columns
        has_many_levels = columns.level_counts.max() > MAX_SPARSE_PRIOR_LEVELS
        if statistics.regimes is not None:
            intervened_rows = find_intervened_rows(statistics.regimes, spec.targets)
            columns, interventions = add_intervention_columns(columns, intervened_rows, spec.is_soft, names)
        offsets = np.empty(0)
        if settings.score == "auto" and settings.adaptive:
            parameters = parameters._replace(max_configurations=max(row_count / 2, 1.0))
            if has_many_levels:
                offsets = _compute_dense_offsets(columns, row_count, settings.ess, statistics.counted_rows)
        model = cls(row_count, parameters, columns, create_score_cache(len(names), row_count), interventions, offsets)
        return model.use_counted_rows(statistics.counted_rows) if statistics.counted_rows else model

    def use_counted_rows(self, counted: CountedRows) -> Self:
        """Return the model that is scored from the tables of `counted`, which cover the same rows."""
        pairs = sorted(counted.iter_child_tables(), key=lambda pair: len(pair[0].counts))
        tables = index_tables([table for table, _ in pairs], self.columns.level_counts)
        children = np.array([child for _, listed in pairs for child in listed], np.int32)
        indices = np.repeat(np.arange(len(pairs), dtype=np.int32), [len(listed) for _, listed in pairs])
        offsets = compute_group_offsets(children, len(self.columns.level_counts))
        tables = tables._replace(table_offsets=offsets, table_indices=indices[np.argsort(children, kind="stable")])
        return replace(self, tables=tables, start_edges=counted.start_edges)

    def create_score(self, max_parents: int) -> DiscreteScore | PrecountedScore:
        workspace = create_workspace(np.diff(self.tables.layout.cell_offsets).max() if self.tables else self.row_count)
        scratch = workspace, create_count_terms(), np.empty((3, discrete.CANDIDATE_BATCH_SIZE), np.int32)
        score = DiscreteScore(
            self.parameters, self.columns, self.cache, *scratch, self.interventions, self.dense_offsets
        )
        return PrecountedScore(score, self.tables) if self.tables else score

    def to_likelihood(self) -> Self:
        parameters = self.parameters._replace(kind=discrete.LIKELIHOOD, penalty=0.0, max_configurations=np.inf)
        return replace(
            self, parameters=parameters, cache=np.zeros(self.cache.shape, np.int64), dense_offsets=np.empty(0)
        )

    def subsample_rows(self, max_rows: int) -> Self:
        """Return the model of a fixed random sample of at most `max_rows` rows."""
        codes, level_counts = self.columns.codes, self.columns.level_counts
        row_count = min(max_rows, codes.shape[1])
        rows = np.sort(np.random.default_rng(0).choice(codes.shape[1], row_count, replace=False, shuffle=False))
        columns, cache = pack_columns(codes.take(rows, axis=1), level_counts), np.zeros(self.cache.shape, np.int64)
        offsets = _compute_dense_offsets(columns, row_count, self.parameters.ess)[: len(self.dense_offsets)]
        parameters = self.parameters._replace(
            max_configurations=self.parameters.max_configurations * row_count / self.row_count
        )
        return type(self)(row_count, parameters, columns, cache, self.interventions, offsets)

    def count_added_parameters(self, child: int, parent_sets: NodeIndices, candidates: NodeIndices) -> FloatArray:
        levels = self.columns.level_counts.astype(float)
        return (levels[child] - 1) * np.outer(levels[parent_sets].prod(axis=1), levels[candidates] - 1)

    @property
    def family_cost(self) -> float:
        return self.row_count + 1000

    @property
    def triple_scan_cost(self) -> float:
        return float(self.columns.level_counts[:-1].sum()) ** 3 / 6 * (self.row_count / 64 + 40)


def _compute_dense_offsets(
    columns: PackedColumns, row_count: int, ess: float, counted: CountedRows | None = None
) -> FloatArray:
    """Return δ of `scores.discrete` for each variable, from `counted` or from the sample `columns` of `row_count` rows.

    A large table's prior concentrates on uniform marginals, so δ also covers the evidence of the uniform distribution.
    """
    levels, starts = columns.level_counts, columns.bitmap_offsets
    counts = np.bitwise_count(columns.bitmaps).sum(axis=1) * (row_count / columns.codes.shape[1])
    for variable, totals in counted.count_levels().items() if counted else ():
        counts[starts[variable] : starts[variable] + levels[variable]] = totals.sum(axis=0)

    def compute_evidence(priors: FloatArray) -> FloatArray:
        cell_terms = np.add.reduceat(gammaln(counts + np.repeat(priors, levels)), starts) - levels * gammaln(priors)
        return cell_terms + gammaln(levels * priors) - gammaln(levels * priors + row_count)

    dense = np.maximum(compute_evidence(np.full(len(levels), discrete.DENSE_PRIOR)), -row_count * np.log(levels))
    return dense - compute_evidence(ess / levels)
