"""The optimal DAG over given parent sets, by an integer program with cluster cuts (Jaakkola et al. 2010; Cussens 2011).

Each set has a binary variable, and each node selects one set. In a DAG, every cluster of nodes has a source: a member
with no parent in the cluster. There are exponentially many such constraints, so only violated ones are added.
"""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import highspy
import networkx as nx
import numpy as np
from scipy import sparse

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray
from bnscale.search.parent_sets import ParentSet

OPTIMALITY_TOLERANCE = 1e-4  # in log units
MAX_BRANCH_NODES = 20_000  # per solve
_SEARCH_COUNT, _FLIP_COUNT, _TABU_TENURE = 64, 60, 6  # of the tabu search for violated clusters
_SOLVER_OPTIONS = {
    "output_flag": False,
    "threads": 1,
    "mip_rel_gap": 0.0,
    "mip_max_nodes": MAX_BRANCH_NODES,
    "mip_pscost_minreliable": 1,
    # The incumbent is usually optimal already, so primal heuristics only cost time.
    "mip_heuristic_effort": 0.0,
    **{f"mip_heuristic_run_{name}": False for name in ("rins", "rens", "feasibility_jump", "root_reduced_cost")},
}


class IntegerProgramResult(NamedTuple):
    chosen: IntArray  # the index of each node's parent set
    bound: float  # upper bound on the log posterior of any DAG over the given sets
    steps: int


def solve_integer_program(
    sets: Sequence[ParentSet], incumbent: IntArray, max_steps: int, seconds: float
) -> IntegerProgramResult:
    """Select one of `sets` for each node, starting from the DAG whose set indices are `incumbent`.

    Stop after `seconds`, or after `max_steps` solves of the linear relaxation or the integer program.
    """
    program, deadline = _ClusterProgram(sets, len(incumbent)), time.monotonic() + seconds
    bound, steps, is_integer = 0.0, 0, False
    while (
        bound - program.objective[incumbent].sum() > OPTIMALITY_TOLERANCE
        and steps < max_steps
        and time.monotonic() < deadline
    ):
        values, step_bound, is_solved = program.solve(is_integer, incumbent, deadline - time.monotonic())
        bound, steps = min(bound, step_bound), steps + 1
        if values is None:
            break
        chosen = np.flatnonzero(values > 0.5)
        cycles = list(program.find_cycles(chosen))
        is_dag = len(chosen) == len(incumbent) and not cycles
        if is_dag and program.objective[chosen].sum() > program.objective[incumbent].sum():
            incumbent = chosen
        if not is_solved:
            break
        cut_count = program.add_cluster_cuts([*cycles, *program.find_violated_clusters(values)], values)
        if cut_count + program.add_clique_cuts(values) == 0:
            if is_integer:
                break
            is_integer = True
    bound = max(bound, program.objective[incumbent].sum()) + program.max_log_posteriors.sum()
    return IntegerProgramResult(incumbent, bound, steps)


class _ClusterProgram:
    def __init__(self, sets: Sequence[ParentSet], variable_count: int) -> None:
        self._sets, self._children = sets, np.array([family.child for family in sets])
        self._nodes, log_posteriors = np.arange(variable_count), np.array([family.log_posterior for family in sets])
        self.max_log_posteriors = np.full(variable_count, -np.inf)
        np.maximum.at(self.max_log_posteriors, self._children, log_posteriors)
        # Subtracting each node's maximum keeps the coefficients small, which suits the solver's tolerances.
        self.objective = log_posteriors - self.max_log_posteriors[self._children]
        members = np.array([parent for family in sets for parent in family.parents], np.int64)
        offsets = np.cumsum([0, *(len(family.parents) for family in sets)])
        shape = (len(sets), variable_count)
        self._parent_matrix = sparse.csr_array((np.ones(len(members)), members, offsets), shape)
        self._child_matrix = sparse.csr_array((np.ones(len(sets)), self._children, np.arange(len(sets) + 1)), shape)
        self._columns = np.arange(len(sets), dtype=np.int32)
        self._rng = np.random.default_rng(0)  # the choice of cuts affects the run time, not the optimum

        self._solver = solver = highspy.Highs()
        for name, value in _SOLVER_OPTIONS.items():
            solver.setOptionValue(name, value)
        solver.addVars(len(sets), np.zeros(len(sets)), np.ones(len(sets)))
        solver.changeColsCost(len(sets), self._columns, -self.objective)
        for child in range(variable_count):
            self._add_row(self._children == child, 1.0, 1.0)

    def solve(self, is_integer: bool, incumbent: IntArray, seconds: float) -> tuple[FloatArray | None, float, bool]:
        """Return the variable values (or None), an upper bound on the objective, and whether it is optimal."""
        solver, count = self._solver, len(self._columns)
        solver.setOptionValue("time_limit", max(seconds, 0.0) + (0.0 if is_integer else solver.getRunTime()))
        if is_integer:
            solver.changeColsIntegrality(count, self._columns, np.ones(count, np.uint8))
            solver.setSolution(count, self._columns, np.isin(self._columns, incumbent).astype(float))
        solver.run()
        is_solved = solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
        info, solution = solver.getInfo(), solver.getSolution()
        if is_integer:
            values = np.array(solution.col_value) if solution.value_valid else None
            return values, -info.mip_dual_bound, is_solved
        if not is_solved:
            return None, math.inf, False
        # Reduced-cost fixing: a set whose reduced cost exceeds the gap is in no DAG better than the incumbent.
        bound = -info.objective_function_value
        is_excluded = np.array(solution.col_dual) > bound - self.objective[incumbent].sum() + OPTIMALITY_TOLERANCE
        excluded = self._columns[is_excluded]
        solver.changeColsBounds(len(excluded), excluded, np.zeros(len(excluded)), np.zeros(len(excluded)))
        return np.array(solution.col_value), bound, True

    def find_cycles(self, chosen: IntArray) -> Iterator[BoolArray]:
        """Yield one cycle, as a node mask, from each strongly connected component of the graph of the `chosen` sets."""
        families = [self._sets[index] for index in chosen]
        graph = nx.DiGraph((parent, family.child) for family in families for parent in family.parents)
        for component in nx.strongly_connected_components(graph):
            if len(component) > 1:
                yield np.isin(self._nodes, nx.find_cycle(graph.subgraph(component)))

    def find_violated_clusters(self, values: FloatArray) -> list[BoolArray]:
        """Run tabu searches from seed nodes for clusters in which the `values` of source sets sum to less than 1."""
        support, variable_count = np.flatnonzero(values > 1e-6), len(self._nodes)
        parent_matrix, child_matrix, values = self._parent_matrix[support], self._child_matrix[support], values[support]
        seeds = np.resize(self._rng.permutation(variable_count), _SEARCH_COUNT)
        search_indices, is_seed = np.arange(_SEARCH_COUNT), seeds[:, None] == self._nodes
        clusters, best_clusters, min_totals = is_seed.copy(), is_seed.copy(), np.ones(_SEARCH_COUNT)
        tabu_until = np.where(is_seed, _FLIP_COUNT, 0)
        for flip in range(_FLIP_COUNT):
            inside_counts, member_values = clusters @ parent_matrix.T, values * clusters[:, self._children[support]]
            source_values = member_values * (inside_counts == 0)
            source_totals, node_totals = source_values.sum(axis=1), (values * (inside_counts == 0)) @ child_matrix
            is_better = source_totals < min_totals - 1e-4
            best_clusters[is_better], min_totals[is_better] = clusters[is_better], source_totals[is_better]
            removal_changes = (member_values * (inside_counts == 1)) @ parent_matrix - node_totals
            changes = np.where(clusters, removal_changes, node_totals - source_values @ parent_matrix)
            changes += 0.2 * self._rng.random(changes.shape)
            flipped = search_indices, np.where(tabu_until > flip, np.inf, changes).argmin(axis=1)
            clusters[flipped] ^= tabu_until[flipped] <= flip
            tabu_until[flipped] = np.maximum(tabu_until[flipped], flip + _TABU_TENURE)
        return list(best_clusters[min_totals < 1.0])

    def add_cluster_cuts(self, clusters: Sequence[BoolArray], values: FloatArray) -> int:
        """Add the constraints of the `clusters` that `values` violates, and return their count."""
        count = 0
        for cluster in {cluster.tobytes(): cluster for cluster in clusters}.values():
            is_member, is_outside = cluster[self._children], self._parent_matrix @ cluster == 0
            is_source, is_non_source = is_member & is_outside, is_member & ~is_outside
            if values[is_source].sum() < 1 - 1e-4:
                count += 1
                if is_source.sum() < is_non_source.sum():  # equivalent constraints; the sparser one solves faster
                    self._add_row(is_source, 1.0, math.inf)
                else:
                    self._add_row(is_non_source, -math.inf, cluster.sum() - 1.0)
        return count

    def add_clique_cuts(self, values: FloatArray) -> int:
        """Add violated cuts: of 3 or 4 nodes, at most one has all the others as parents (Bartlett and Cussens 2017)."""
        clique_totals: dict[frozenset[int], float] = defaultdict(float)
        for index in np.flatnonzero(values > 1e-6).tolist():
            child, parents, _ = self._sets[index]
            for others in (*itertools.combinations(parents, 2), *itertools.combinations(parents, 3)):
                clique_totals[frozenset((child, *others))] += values[index]
        violated = [list(clique) for clique, total in clique_totals.items() if total > 1 + 1e-4]
        for clique in violated:
            is_member = np.isin(self._nodes, clique)
            has_all_parents = self._parent_matrix @ is_member == len(clique) - 1
            self._add_row(is_member[self._children] & has_all_parents, -math.inf, 1.0)
        return len(violated)

    def _add_row(self, column_mask: BoolArray, lower: float, upper: float) -> None:
        columns = self._columns[column_mask]
        self._solver.addRow(lower, upper, len(columns), columns, np.ones(len(columns)))
