"""One search run: rounds that each sample new candidate parents, anneal the order, and keep the improved regions.

Reheating a good solution and keeping only the parts that improve is thermal cycling with partial transcription
(Möbius, Freisleben, Merz and Schreiber 1999).
"""

import copy
import math
import time
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from bnscale._utils.arrays import FloatArray
from bnscale._utils.random import create_rng_state
from bnscale.graph.dag import Edges, get_edges
from bnscale.scores.local_models.discrete import DiscreteModel
from bnscale.scores.problem import Problem
from bnscale.search.candidates import CandidatePool, build_neighbor_lists, update_candidates
from bnscale.search.crossover import cross_dags
from bnscale.search.initialization import draw_initial_dag, draw_times, make_required_dag
from bnscale.search.interactions import NO_INTERACTIONS, Triples
from bnscale.search.parent_set_graph import clear_graph, create_parent_set_graph, is_nearly_full
from bnscale.search.relocation import OrderedDag, create_relocation_state, relocate_nodes
from bnscale.search.screening import create_screen
from bnscale.search.subsampling import subsample_problem
from bnscale.search.upper_bounds import compute_upper_bounds

_REPORTED_PER_LIST = 6
_SWEEPS_PER_ROUND = 40
_FINAL_TEMPERATURE = 1.5  # of a round's last annealing sweep, in log units
_GREEDY_LOOKAHEAD, _ANNEALING_LOOKAHEAD = 1.0, 0.3  # see RelocationState; the temperature compensates for short scans
_NODES_PER_DEADLINE_CHECK = 64


@dataclass(frozen=True)
class SearchResult:
    """A DAG and the candidate parents of its nodes. `candidates` are the top ones as edges, and `gains` their gains."""

    edges: Edges
    log_posteriors: FloatArray  # of each node's family
    pool: CandidatePool

    @property
    def log_posterior(self) -> float:
        return self.log_posteriors.sum()

    @property
    def candidates(self) -> Edges:
        return self.pool.get_top_edges(_REPORTED_PER_LIST)[0]

    @property
    def gains(self) -> FloatArray:
        return self.pool.get_top_edges(_REPORTED_PER_LIST)[1]


@dataclass(frozen=True)
class SearchBudget:
    max_idle_rounds: int  # stop after this many consecutive rounds that gain no more than `get_min_gain`
    max_rounds: int
    seconds: float = math.inf
    temperature: float = 0.5  # a round starts at temperature * sqrt(row_count)


GREEDY_DESCENT, ONE_ROUND = SearchBudget(max_idle_rounds=0, max_rounds=0), SearchBudget(max_idle_rounds=1, max_rounds=1)


def get_min_gain(variable_count: int) -> float:
    """Return the gain that counts as progress. It grows with `variable_count`, as gains from spurious edges do."""
    return 0.05 * variable_count


def search_dag(
    problem: Problem, budget: SearchBudget, interactions: Triples, rng: Generator, start: Edges | None = None
) -> SearchResult:
    """Search `problem` within `budget`, from the DAG `start` or from a random order seeded with `interactions`."""
    counted_dag = _get_counted_dag(problem) if start is None else None
    if counted_dag is not None:
        interactions = NO_INTERACTIONS
    elif (subsampled := subsample_problem(problem)) is not problem:
        deadline = time.monotonic() + budget.seconds
        if start is None:
            start = search_dag(subsampled, budget, interactions, rng).edges
        return refine_dag(problem, start, deadline - time.monotonic(), rng)
    pool = CandidatePool.create_empty(problem.variable_count)
    search = _ThermalCycler(problem, make_required_dag(problem), pool, budget, rng)
    search.scan_marginal_gains()
    search.set_edges(draw_initial_dag(problem, interactions, rng) if start is None else start)
    search.run_greedy_cycles(_GREEDY_LOOKAHEAD)
    if counted_dag is None:
        return search.run_rounds()
    # Among few families a restart is often stuck, and the counted DAG alone would look more stable than it is.
    return combine_results(problem, search.run_rounds(), refine_dag(problem, counted_dag, budget.seconds, rng))


def resume_search(problem: Problem, budget: SearchBudget, result: SearchResult, rng: Generator) -> SearchResult:
    """Run further rounds within `budget`, starting from `result`, which is not modified."""
    return _ThermalCycler(problem, result.edges, copy.deepcopy(result.pool), budget, rng).run_rounds()


def refine_dag(problem: Problem, edges: Edges, seconds: float, rng: Generator) -> SearchResult:
    """Improve `edges` from a subsample on all rows for up to `seconds`. Only short greedy moves repay the counting."""
    pool = CandidatePool.create_empty(problem.variable_count, top_count=1)
    search = _ThermalCycler(problem, edges, pool, replace(GREEDY_DESCENT, seconds=seconds), rng)
    search.run_greedy_cycles(lookahead=0.0)
    return search.run_rounds()


def combine_results(problem: Problem, first: SearchResult, second: SearchResult) -> SearchResult:
    """Recombine `first` and `second` into a DAG whose log posterior is at least that of either."""
    edges = cross_dags(first.edges, second.edges, second.log_posteriors - first.log_posteriors)
    best = max(first, second, key=lambda result: result.log_posterior)
    return SearchResult(edges, problem.score_dag(edges).log_posteriors, best.pool)


def _get_counted_dag(problem: Problem) -> Edges | None:
    """Return the DAG around which the tables of `problem` were counted, if its rows are sharded."""
    if not isinstance(model := problem.local_model, DiscreteModel) or model.start_edges is None:
        return None
    return model.start_edges[problem.constraints.nodes["may_be_child"][model.start_edges[:, 1]]]


class _ThermalCycler:
    def __init__(self, problem: Problem, edges: Edges, pool: CandidatePool, budget: SearchBudget, rng: Generator):
        self._problem, self._pool, self._budget, self._rng = problem, pool, budget, rng
        self._posterior, self._bounds = problem.create_posterior(), compute_upper_bounds(problem)
        self._screen = create_screen(self._posterior, problem.max_parents)
        self._rng_state = create_rng_state(rng)
        self._deadline, self._has_swept = time.monotonic() + budget.seconds, False
        self.set_edges(edges)

    def set_edges(self, edges: Edges) -> None:
        problem, times = self._problem, draw_times(self._problem, edges, self._rng)
        self._solution = OrderedDag(problem.build_dag(edges), problem.score_dag(edges).log_posteriors, times)

    def scan_marginal_gains(self) -> None:
        self._update_pool()
        self._pool = replace(self._pool, marginal=copy.deepcopy(self._pool.conditional))

    def run_greedy_cycles(self, lookahead: float) -> None:
        """Run cycles at temperature 0 while each gains more than one log unit per node."""
        while self._run_cycle(np.empty(0), lookahead) > self._problem.variable_count:
            pass

    def run_rounds(self) -> SearchResult:
        budget, idle_count, min_gain = self._budget, 0, get_min_gain(self._problem.variable_count)
        initial_temperature = max(budget.temperature * math.sqrt(self._problem.row_count), _FINAL_TEMPERATURE)
        temperatures = np.geomspace(initial_temperature, _FINAL_TEMPERATURE, _SWEEPS_PER_ROUND)
        for _ in range(budget.max_rounds):
            idle_count = 0 if self._run_cycle(temperatures, _ANNEALING_LOOKAHEAD) > min_gain else idle_count + 1
            if idle_count == budget.max_idle_rounds or not self._has_time():
                break
        self._update_pool()
        return SearchResult(get_edges(self._solution.dag), self._solution.log_posteriors, self._pool)

    def _run_cycle(self, temperatures: FloatArray, lookahead: float) -> float:
        """Update the candidates, sweep the nodes at each of `temperatures` and twice at 0, and return the gain."""
        self._update_pool()
        if not self._has_time() and self._has_swept:
            return 0.0
        old_edges, old_log_posteriors = get_edges(self._solution.dag), self._solution.log_posteriors.copy()
        self._run_sweeps(old_edges, np.append(temperatures, [0.0, 0.0]), lookahead)
        new_edges, gains = get_edges(self._solution.dag), self._solution.log_posteriors - old_log_posteriors
        self.set_edges(cross_dags(old_edges, new_edges, gains) if len(temperatures) else new_edges)
        return self._solution.log_posteriors.sum() - old_log_posteriors.sum()

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _update_pool(self) -> None:
        (dag, log_posteriors, times), pool = self._solution, self._pool
        stale_nodes = np.flatnonzero(~np.isclose(log_posteriors, pool.scanned_log_posteriors, rtol=1e-12, atol=0))
        for start in range(0, len(stale_nodes), _NODES_PER_DEADLINE_CHECK):
            if start == 0 or self._has_time():
                children = stale_nodes[start : start + _NODES_PER_DEADLINE_CHECK].astype(np.int32)
                update_candidates(self._posterior, dag, times, children, pool.conditional, self._bounds, self._screen)
                pool.scanned_log_posteriors[children] = log_posteriors[children]

    def _run_sweeps(self, edges: Edges, temperatures: FloatArray, lookahead: float) -> None:
        problem, variable_count = self._problem, self._problem.variable_count
        neighbors = build_neighbor_lists(problem.constraints, edges, self._pool.sample_edges(self._rng))
        graph = create_parent_set_graph(neighbors, self._bounds, problem.max_parents)
        state = create_relocation_state(graph, lookahead, self._rng_state)
        nodes = self._rng.permuted(np.tile(np.arange(variable_count, dtype=np.int32), (len(temperatures), 1)), axis=1)
        nodes, temperatures, is_done = nodes.ravel(), temperatures.repeat(variable_count), False
        # The first call runs even after the deadline, so that the scanned candidates yield some edges.
        while not is_done and (self._has_time() or not self._has_swept):
            self._has_swept = True
            if is_nearly_full(graph):
                clear_graph(graph)
            moved_count, is_done = relocate_nodes(
                self._posterior, graph, self._solution, state, nodes, temperatures, 1000 + 4 * variable_count
            )
            nodes, temperatures = nodes[moved_count:], temperatures[moved_count:]
