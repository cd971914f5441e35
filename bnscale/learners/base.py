"""The interface between the workflow and a learner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from bnscale._utils.progress import StageTimer
from bnscale.config.method import MethodSettings
from bnscale.graph.constraints import EdgeConstraints
from bnscale.io.checkpoints.store import Checkpoint
from bnscale.parallel.executor import Executor, Future
from bnscale.posterior.summary import LearnerResult
from bnscale.preprocessing.dataset_spec import DatasetSpec
from bnscale.scores.local_models.base import ProblemSpec
from bnscale.scores.problem import Problem
from bnscale.search.restart import SearchResult
from bnscale.stats.provider.provider import StatisticsProvider
from bnscale.stats.variables import VariableSummary


@dataclass(frozen=True)
class LearnerContext:
    """A learner's inputs. It sees neither the dataset nor any config section but `method`."""

    executor: Executor
    timer: StageTimer
    open_checkpoint: Callable[..., Checkpoint]  # takes a name, and each budget that affects the contents
    settings: MethodSettings
    seed: int
    variables: VariableSummary
    constraints: EdgeConstraints
    max_parents: int
    problem: Future[Problem]
    problem_spec: Future[ProblemSpec]
    statistics: StatisticsProvider
    sample_count: int  # how many DAGs to keep
    min_adjacency: float  # of the pairs that bagging reports
    search_results: Sequence[SearchResult] = ()  # of a search that has already run: the best, then one for each chain
    strength_bag_count: int = 0  # for how many bags the edge strengths are needed, if a learner has them anyway

    @property
    def variable_count(self) -> int:
        return len(self.variables.names)


class Learner(NamedTuple):
    run: Callable[[LearnerContext], LearnerResult]
    check_settings: Callable[[MethodSettings, DatasetSpec], object] | None = None  # runs before any row is read
    # What it needs counted if discrete rows remain sharded: the families near a search result, or its own tests.
    sharded_tables: Literal["families", "tests"] | None = None
    uses_prior_mean: bool = True
