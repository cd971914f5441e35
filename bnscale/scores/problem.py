"""The problem that every learner solves: a local model, edge constraints and a structure prior."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from bnscale._utils.arrays import FloatArray
from bnscale.graph.constraints import EdgeConstraints
from bnscale.graph.dag import Dag, Edges, build_dag
from bnscale.scores.binding import bind_score
from bnscale.scores.local_models.base import LocalModel, ProblemSpec
from bnscale.scores.local_models.discrete import DiscreteModel
from bnscale.scores.posterior import Posterior, score_families
from bnscale.scores.priors import compute_limit_penalties
from bnscale.scores.registry import select_local_model
from bnscale.stats.counted_rows import CountedRows
from bnscale.stats.sufficient import SufficientStatistics


class FamilyScores(NamedTuple):
    log_posteriors: FloatArray  # score plus log prior, for each node
    scores: FloatArray


@dataclass(frozen=True)
class Problem:
    local_model: LocalModel
    constraints: EdgeConstraints
    size_prior: FloatArray  # as in `Posterior`

    @property
    def row_count(self) -> int:
        return self.local_model.row_count

    @property
    def variable_count(self) -> int:
        return len(self.constraints.nodes)

    @property
    def max_parents(self) -> int:
        return self.size_prior.shape[1] - 1

    def build_dag(self, edges: Edges) -> Dag:
        """Return `edges` as parent lists with capacity for `max_parents`."""
        return build_dag(edges, self.variable_count, self.max_parents)

    def use_counted_rows(self, counted: CountedRows) -> Self:
        """Return the discrete problem that is scored from the tables in `counted` of all its rows."""
        assert isinstance(self.local_model, DiscreteModel)
        return replace(self, local_model=self.local_model.use_counted_rows(counted))

    def to_likelihood(self) -> Self:
        """Return the problem under the plain log-likelihood, without a size prior."""
        return replace(self, local_model=self.local_model.to_likelihood(), size_prior=np.zeros_like(self.size_prior))

    def create_posterior(self) -> Posterior:
        """Return a view for one task's kernels, with separate scratch space."""
        score = bind_score(self.local_model.create_score(self.max_parents))
        return Posterior(score, self.constraints, self.size_prior, np.empty(1))

    def score_dag(self, edges: Edges) -> FamilyScores:
        """Score each family of the DAG `edges`."""
        result = FamilyScores(*np.empty((2, self.variable_count)))
        score_families(self.create_posterior(), self.build_dag(edges), *result)
        return result


def build_problem(spec: ProblemSpec, statistics: SufficientStatistics) -> Problem:
    """Build the problem that `spec` describes for the rows that `statistics` cover."""
    local_model = select_local_model(spec.variables.is_continuous, spec.features is not None).from_statistics(
        spec, statistics
    )
    penalties = compute_limit_penalties(spec, statistics)
    return Problem(local_model, spec.constraints, np.vstack([spec.size_prior + penalties, penalties]))
