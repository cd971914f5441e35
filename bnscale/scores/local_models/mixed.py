"""The conditional-Gaussian local model, in which a discrete variable has no continuous parents."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray, NodeIndices
from bnscale.exceptions import InputError
from bnscale.graph.dag import Edges
from bnscale.scores.local_models.base import LocalModel, ProblemSpec
from bnscale.scores.local_models.discrete import DiscreteModel
from bnscale.scores.local_models.gaussian import GaussianModel
from bnscale.scores.mixed import MixedScore
from bnscale.stats.sufficient import SufficientStatistics


@dataclass(frozen=True)
class ConditionalGaussianModel(LocalModel):
    needs_rows, scan_window = True, 4
    row_count: int
    discrete: DiscreteModel
    gaussian: GaussianModel
    is_continuous: BoolArray

    @classmethod
    def from_statistics(cls, spec: ProblemSpec, statistics: SufficientStatistics) -> Self:
        parts = DiscreteModel.from_statistics(spec, statistics), GaussianModel.from_statistics(spec, statistics)
        return cls(statistics.row_count, *parts, np.array(spec.variables.is_continuous))

    @staticmethod
    def get_type_ranks(is_continuous: BoolArray) -> BoolArray:
        return is_continuous

    def create_score(self, max_parents: int) -> MixedScore:
        size, row_count, gaussian = max_parents + 2, self.row_count, self.gaussian.create_score(max_parents)
        subset = self.gaussian.create_score(max_parents)._replace(
            scatter=np.empty((size, size)), scatter_rows=np.arange(size, dtype=np.int32), diagonal=np.empty(size)
        )
        scratch = np.empty((3, size), np.int32), np.empty(row_count, np.int32), np.empty((size, row_count + 1))
        arrays = self.is_continuous, self.gaussian.values, *scratch
        return MixedScore(self.discrete.create_score(max_parents), gaussian, subset, *arrays)  # type: ignore[arg-type]

    def to_likelihood(self) -> Self:
        return replace(self, discrete=self.discrete.to_likelihood(), gaussian=self.gaussian.to_likelihood())

    def count_added_parameters(self, child: int, parent_sets: NodeIndices, candidates: NodeIndices) -> FloatArray:
        raise InputError(
            "With a named model.score, the tests of pc and polytree need variables that are all discrete or all "
            "continuous. Use model.score auto, or set data.types or prepare.discretize."
        )

    @property
    def family_cost(self) -> float:
        return 20 * self.discrete.family_cost

    @property
    def triple_scan_cost(self) -> float:
        return len(self.is_continuous) ** 3 / 6 * 20 * self.row_count

    def to_regressions(self, dag_edges: Edges) -> tuple[GaussianModel, IntArray, Edges]:
        columns = np.where(self.is_continuous, np.arange(len(self.is_continuous)), -1)
        return self.gaussian, columns, dag_edges[self.is_continuous[dag_edges[:, 0]]]
