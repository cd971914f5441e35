"""The interface that every local model implements, and the specification from which one is built."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import chdtrc

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray, NodeIndices
from bnscale.config.model import ModelSettings
from bnscale.graph.constraints import EdgeConstraints
from bnscale.graph.dag import Edges
from bnscale.stats.sufficient import SufficientStatistics
from bnscale.stats.variables import VariableSummary

if TYPE_CHECKING:
    from bnscale.scores.local_models.gaussian import GaussianModel


class FactorPosterior(NamedTuple):
    """The distribution of the hidden factors given a row x of features: N(x · weights, diag(variances))."""

    weights: FloatArray
    variances: FloatArray

    def compute_regression(self, scatter: FloatArray, row_count: float) -> tuple[FloatArray, FloatArray]:
        """Return the slopes of the features on the factors, and the factors' expected scatter, for `scatter`."""
        products = self.weights.T @ scatter
        factor_scatter = products @ self.weights + row_count * np.diag(self.variances)
        return np.asarray(np.linalg.solve(factor_scatter, products), float), factor_scatter

    def condition_scatter(self, scatter: FloatArray, row_count: float) -> FloatArray:
        """Return the expected `scatter` of `row_count` rows of features, given the factors."""
        slopes, factor_scatter = self.compute_regression(scatter, row_count)
        return scatter - slopes.T @ factor_scatter @ slopes


@dataclass(frozen=True)
class FeatureSpec:
    """How the additive model uses each variable's feature columns. All arrays but the edges are by variable."""

    offsets: IntArray  # of the columns, ending with their count
    response_widths: IntArray  # the leading columns, which are used as a child and as a linear parent
    has_value: BoolArray  # whether the only response column is the variable's numeric value
    nonlinear_edges: Edges  # those that use all columns of their source
    tail_weights: FloatArray  # the root of the excess kurtosis
    misfits: FloatArray  # the squared partial correlation that approximation error alone may cause
    information: FloatArray  # the fraction that imputation has not made up
    row_weight: float = 1.0  # effective rows for each row
    factors: FactorPosterior | None = None
    is_logged: BoolArray | None = None
    # Rows of (child, parent, parent). A family with both parents has the products of their response columns too.
    interactions: NodeIndices = field(default_factory=lambda: np.empty((0, 3), np.int32))

    @cached_property
    def product_columns(self) -> IntArray:
        """The two factors of each column after `offsets[-1]`, by interaction."""
        pairs = (product(*map(self.list_columns, parents)) for parents in self.interactions[:, 1:])
        return np.array([pair for block in pairs for pair in block], np.int64).reshape(-1, 2)

    @property
    def block_offsets(self) -> IntArray:
        """`offsets`, continued by the ends of the interactions' columns."""
        widths = self.response_widths[self.interactions[:, 1:]].prod(axis=1)
        return np.r_[self.offsets, self.offsets[-1] + np.cumsum(widths)]

    def mark_active_interactions(self, dag_edges: Edges) -> BoolArray:
        """Return which interactions have both of their edges in `dag_edges`."""
        codes = self.interactions[:, 1:] * len(self.offsets) + self.interactions[:, :1]
        return np.isin(codes, dag_edges @ [len(self.offsets), 1]).sum(axis=1) == 2

    def list_columns(self, variable: int, width: int | None = None) -> IntArray:
        """Return the first `width` columns of `variable`; by default its response columns."""
        return self.offsets[variable] + np.arange(self.response_widths[variable] if width is None else width)

    def mark_nonlinear(self, edges: Edges) -> BoolArray:
        """Return which of `edges` are non-linear."""
        return np.isin(edges @ [len(self.offsets), 1], self.nonlinear_edges @ [len(self.offsets), 1])

    def count_nonlinear_pairs(self) -> int:
        """Return how many pairs of variables have a non-linear edge in either direction."""
        return len(np.unique(np.sort(self.nonlinear_edges, axis=1), axis=0))

    def count_interactions(self) -> int:
        """Return how many triples of variables have an interaction, whichever of the three is its child."""
        return len(np.unique(np.sort(self.interactions), axis=0))

    def get_parent_widths(self, edges: Edges) -> IntArray:
        """Return how many columns of its source each of `edges` uses."""
        return np.where(
            self.mark_nonlinear(edges), np.diff(self.offsets)[edges[:, 0]], self.response_widths[edges[:, 0]]
        )


@dataclass(frozen=True)
class ProblemSpec:
    """Everything that defines a problem, except the statistics, which differ between half-samples."""

    variables: VariableSummary
    constraints: EdgeConstraints
    settings: ModelSettings
    size_prior: FloatArray
    standardize: bool
    targets: Sequence[Sequence[int]]  # of each intervention regime
    is_soft: bool
    features: FeatureSpec | None = None  # if set, the statistics are those of the features

    def get_penalty(self, row_count: int) -> float:
        """Return the penalty for each parameter at `row_count` rows; 0 for a Bayesian score."""
        return self.settings.penalty * {"bic": 0.5 * math.log(row_count), "aic": 1.0}.get(self.settings.score, 0.0)


class LocalModel(ABC):
    """Built once on a worker and shared by its tasks, which modify nothing but a score cache."""

    needs_rows: ClassVar[bool]  # whether scoring reads rows; otherwise a Gram matrix is sufficient
    scan_window: ClassVar[int]  # how many non-candidate parents one MCMC move can afford to score
    row_count: int

    @classmethod
    @abstractmethod
    def from_statistics(cls, spec: ProblemSpec, statistics: SufficientStatistics) -> Self:
        """Build the model that `spec` describes for the rows that `statistics` cover."""

    @staticmethod
    def get_type_ranks(is_continuous: BoolArray) -> BoolArray:
        """Return each variable's type rank, 0 or 1. A variable cannot be the parent of one with a lower rank."""
        return np.zeros_like(is_continuous)

    @abstractmethod
    def create_score(self, max_parents: int) -> tuple:
        """Return one task's argument for `bind_score`, with scratch space for `max_parents` parents."""

    @abstractmethod
    def to_likelihood(self) -> Self:
        """Return the model under the plain log-likelihood, in which a gain is rows × mutual information."""

    @abstractmethod
    def count_added_parameters(self, child: int, parent_sets: NodeIndices, candidates: NodeIndices) -> FloatArray:
        """Return the parameters that each of `candidates` adds to `child` given each row of `parent_sets`."""

    def compute_p_values(
        self, gains: FloatArray, child: int, parent_sets: NodeIndices, candidates: NodeIndices
    ) -> FloatArray:
        """Test the log-likelihood `gains` of adding `candidates` to `parent_sets`, by Wilks' theorem."""
        return chdtrc(self.count_added_parameters(child, parent_sets, candidates), 2 * gains)

    @property
    @abstractmethod
    def family_cost(self) -> float:
        """The cost of scoring one family, in rows counted."""

    @property
    def triple_scan_cost(self) -> float:
        """The cost of scoring all triples of variables, in 64-row words; infinite if parents cannot interact."""
        return math.inf

    @property
    def interactions(self) -> NodeIndices:
        """Rows of (child, parent, parent) whose parents are known to be informative only together."""
        return np.empty((0, 3), np.int32)

    def mark_nonlinear(self, edges: Edges) -> BoolArray:
        """Return which of `edges` have spline terms, an effect for each level of a code, a logarithm or a product."""
        return np.zeros(len(edges), bool)

    def to_regressions(self, dag_edges: Edges) -> "tuple[GaussianModel, IntArray, Edges] | None":
        """Return the linear model of the effects, each variable's column in it or -1, and `dag_edges` in columns."""
        return None
