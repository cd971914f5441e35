"""The additive local model: parents of any type, non-linear terms and hidden factors, from one feature Gram matrix."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray, NodeIndices
from bnscale.graph.dag import Edges
from bnscale.scores import additive
from bnscale.scores.additive import AdditiveScore
from bnscale.scores.binding import bind_score
from bnscale.scores.gaussian import GaussianScore
from bnscale.scores.hybrid import HybridScore
from bnscale.scores.interventions import compute_downdate, summarize_intervened_rows
from bnscale.scores.local_models.base import FeatureSpec, LocalModel, ProblemSpec
from bnscale.scores.local_models.discrete import DiscreteModel
from bnscale.scores.local_models.gaussian import GaussianModel, make_gaussian_parameters
from bnscale.stats.sufficient import SufficientStatistics
from bnscale.stats.whitening import compute_block_whitener

MIN_ROWS_FOR_MISFIT = 5000  # with fewer, the score's own penalty covers the approximation error
_MAX_FAMILY_COLUMNS = 320
_JITTER = 1e-7  # of a variance; keeps a likelihood finite if some columns determine others


def compute_tail_weight(row_count: float, unit_count: int) -> float:
    """Return the tail weight at which two variables need the evidence of only `unit_count` of `row_count` rows."""
    skewness = np.geomspace(1e-3, 1e9, 200)
    penalties = [additive.compute_edge_penalty(np.array([[np.sqrt(value), 0.0, 1.0]]), 0, 0) for value in skewness]
    required = additive.THRESHOLD_GAIN * (row_count / unit_count - 1)
    return float(np.sqrt(np.interp(required, penalties, skewness)) * row_count**0.25)


@dataclass(frozen=True)
class AdditiveModel(LocalModel):
    needs_rows, scan_window = False, 16
    row_count: int  # the effective number
    columns: GaussianModel  # of the feature columns, given the factors; orthonormal within each variable
    features: FeatureSpec
    penalties: FloatArray
    tables: DiscreteModel | None  # for the discrete parents of discrete children

    @classmethod
    def from_statistics(cls, spec: ProblemSpec, statistics: SufficientStatistics) -> Self:
        features, gram, regressors = spec.features, statistics.compute_gram(), statistics.regressors
        assert features is not None
        scatter, squares = gram.scatter, gram.moments.squares
        weight = features.row_weight
        row_count = max(round(statistics.row_count * weight), 2)
        if features.factors:
            slopes, covariance = features.factors.compute_regression(scatter, statistics.row_count)
            scatter -= slopes.T @ covariance @ slopes
            squares = scatter.diagonal().copy()

        scatter_rows = np.full(len(squares), -1, np.int32)
        scatter_rows[regressors] = np.arange(len(regressors))
        offsets = features.block_offsets
        widths = np.diff(offsets)
        ranges = np.minimum(np.repeat(offsets[:-1], widths)[:, None] + np.arange(widths.max()), len(squares) - 1)
        blocks = scatter[scatter_rows[:, None], ranges]  # a variable with several columns always has their rows
        blocks[offsets[:-1], 0] = squares[offsets[:-1]]
        whitener = compute_block_whitener(blocks, offsets) * np.sqrt(row_count - 1)
        scatter = np.ascontiguousarray(whitener[regressors][:, regressors].T @ (scatter @ whitener))
        downdate = None
        if statistics.has_regimes:
            summaries = {
                column: summary
                for variable, summary in summarize_intervened_rows(statistics, gram.moments, spec.targets).items()
                for column in features.list_columns(variable).tolist()
            }

            def transform(rows: FloatArray) -> FloatArray:
                return (rows - rows @ features.factors.weights @ slopes if features.factors else rows) @ whitener

            downdate = compute_downdate(summaries, transform, (statistics.row_count, len(squares)), spec.is_soft)
            downdate = downdate._replace(row_count=np.minimum(np.ceil(downdate.row_count * weight), row_count - 1))

        parameters = make_gaussian_parameters(spec.settings, len(spec.variables.names), spec.get_penalty(row_count))
        diagonal = np.full(
            len(squares), (row_count - 1) * (1 + _JITTER * (not parameters.is_bayesian)) + parameters.ridge
        )
        scales = 1 / np.where(whitener.diagonal() > 0, whitener.diagonal(), 1.0)
        columns = GaussianModel(row_count, parameters, scatter, scatter_rows, diagonal, scales, None, downdate)
        misfits = features.misfits * max(row_count - MIN_ROWS_FOR_MISFIT, 0) / 2
        tails = features.tail_weights / row_count**0.25
        penalties = np.column_stack([tails, misfits, 1 / features.information])
        tables = DiscreteModel.from_statistics(spec, statistics) if statistics.discrete_columns else None
        return cls(row_count, columns, features, penalties, tables)

    def create_score(self, max_parents: int) -> GaussianScore | AdditiveScore | HybridScore:
        features, widths = self.features, np.diff(self.features.offsets)
        if (widths == 1).all() and not (self.tables or len(self.interactions) or (self.penalties - [0, 0, 1]).any()):
            return self.columns.create_score(max_parents)
        # With more columns than half the rows, a family would fit noise.
        column_count = len(self.columns.diagonal)
        capacity = max(min(self.row_count // 2, _MAX_FAMILY_COLUMNS, column_count), max_parents + widths.max())
        products, product_ranges = self._list_products()
        layout = np.column_stack([features.offsets[:-1], features.response_widths, widths, 0 * widths, product_ranges])
        sources, rows = np.unique(features.nonlinear_edges[:, 0], return_inverse=True)
        layout[sources, additive.NONLINEAR_ROW] = 1 + np.arange(len(sources))
        is_nonlinear = np.zeros((len(sources) + 1, len(widths)), bool)
        is_nonlinear[rows + 1, features.nonlinear_edges[:, 1]] = True
        size = max(capacity + 2, len(widths))
        scratch = np.empty((3, size), np.int32), np.empty(size)
        gaussian = self.columns.create_score(capacity)
        score = AdditiveScore(gaussian, layout, products, is_nonlinear, self.penalties, *scratch)
        if not self.tables:
            return score
        tables, is_discrete = self.tables.create_score(max_parents), self.tables.columns.level_counts[:-1] > 1
        return HybridScore(
            bind_score(score), bind_score(tables), is_discrete, np.empty((2, size + 1), np.int32), np.empty((2, size))
        )

    def _list_products(self) -> tuple[IntArray, IntArray]:
        """Return `AdditiveScore.products`, and each child's range of them, which is (0, 0) if it is empty."""
        features, size = self.features, len(self.features.response_widths)
        rows = np.repeat(self.interactions, np.diff(features.block_offsets[size:]), axis=0)
        rows = np.column_stack([rows, features.offsets[-1] + np.arange(len(rows))])
        rows = rows[np.argsort(rows[:, 0], kind="stable")]
        ranges = np.column_stack([rows[:, 0].searchsorted(np.arange(size), side) for side in ("left", "right")])
        return np.ascontiguousarray(rows[:, 1:]), ranges * (ranges[:, :1] < ranges[:, 1:])

    def to_likelihood(self) -> Self:
        columns = self.columns.to_likelihood()
        columns = replace(columns, diagonal=columns.diagonal * (1 + _JITTER))
        return replace(self, columns=columns, penalties=self.penalties * [0, 1, 0] + [0, 0, 1], tables=None)

    def count_added_parameters(self, child: int, parent_sets: NodeIndices, candidates: NodeIndices) -> FloatArray:
        widths = self.features.get_parent_widths(np.column_stack([candidates, np.full_like(candidates, child)]))
        return np.tile(widths * float(self.features.response_widths[child]), (len(parent_sets), 1))

    @property
    def family_cost(self) -> float:
        return 4000.0 + (self.tables.family_cost if self.tables else 0.0)

    @property
    def triple_scan_cost(self) -> float:
        return self.tables.triple_scan_cost if self.tables else np.inf

    @property
    def interactions(self) -> NodeIndices:
        return self.features.interactions

    def mark_nonlinear(self, edges: Edges) -> BoolArray:
        features, keys = self.features, [len(self.features.offsets), 1]
        is_curved = features.mark_nonlinear(edges)
        if features.is_logged is not None:
            is_curved |= features.is_logged[edges].any(axis=1) & features.has_value[edges[:, 0]]
        return is_curved | np.isin(edges @ keys, self.interactions[:, [[1, 0], [2, 0]]] @ keys)

    def to_regressions(self, dag_edges: Edges) -> tuple[GaussianModel, IntArray, Edges]:
        features, widths = self.features, self.features.get_parent_widths(dag_edges)
        edges = features.offsets[np.repeat(dag_edges, widths, axis=0)]
        edges[:, 0] += np.arange(len(edges)) - np.repeat(np.cumsum(widths) - widths, widths)
        return self.columns, np.where(features.has_value, features.offsets[:-1], -1), edges.astype(np.int32)
