"""Counts the families that a learner needs from sharded discrete rows, where each new family costs a pass.

The search starts on a row sample. A pass over all rows then counts tables around its DAG, and scans each family of its
equivalence class: with every other variable as one more parent. The search continues within those tables. If the DAG
changes, or the chains often sample a family without a scan, another pass follows.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from bnscale._utils.arrays import Int32Array
from bnscale._utils.random import create_rng
from bnscale.exceptions import format_name_list
from bnscale.graph.cpdag import find_compelled_edges
from bnscale.graph.dag import Edges, make_empty_edges
from bnscale.io.checkpoints.passes import checkpoint_passes
from bnscale.io.checkpoints.store import Checkpoint
from bnscale.learners.base import LearnerContext
from bnscale.learners.exact import is_exact_affordable
from bnscale.learners.search import merge_search_results, run_restarts, search_best_dag
from bnscale.mcmc.edge_counts import decode_edges
from bnscale.parallel.executor import Future
from bnscale.posterior.summary import LearnerResult
from bnscale.scores.interventions import check_target_levels
from bnscale.scores.local_models.base import ProblemSpec
from bnscale.scores.problem import Problem, build_problem
from bnscale.search import coverage
from bnscale.search.coverage import build_digraph, get_family
from bnscale.search.initialization import make_required_dag
from bnscale.search.restart import SearchBudget, SearchResult, refine_dag, resume_search
from bnscale.stats.contingency import MAX_TABLE_CELLS
from bnscale.stats.counted_rows import CountedRows, double_target_levels, list_targets
from bnscale.stats.provider.gram_blocks import MAX_BLOCKS, MIN_BLOCKS, GramLayout
from bnscale.stats.resampling import BlockAssignment
from bnscale.stats.sufficient import SufficientStatistics
from bnscale.stats.table_batch import MAX_SCAN_CELLS, TableBatch, get_scan_width
from bnscale.stats.table_index import ContingencyTable, Members, build_table_index, count_cells, get_members

MAX_ROUNDS, MAX_EXTENSIONS = 8, 2
MAX_FULL_TABLE_VARIABLES = 10  # with more, marginalizing the full table for each family is too slow
_SEARCH_BUDGET = SearchBudget(max_idle_rounds=2, max_rounds=6)
_MIN_GAIN = 0.01  # log units; equivalent DAGs differ by rounding
_BLOCK_CELLS = 1 << 24  # of the tables of all row blocks


class _TablePool(NamedTuple):
    counted: CountedRows
    additional_candidates: Edges  # the most promising parents that the scans found


@dataclass
class PassState:
    dags: list[Edges]  # the best, then the starts of the other chains
    covers_all_families: bool  # one table of all variables is affordable
    is_sample_converged: bool
    results: list[SearchResult] = field(default_factory=list)  # `dags`, scored on all rows
    scanned: set[Members] = field(default_factory=set)  # families
    sampled: set[Members] = field(default_factory=set)  # the families that the chains visit often
    round_count: int = 0
    extension_count: int = 0
    pass_count: int = 1
    is_converged: bool = False


def describe_counting(context: LearnerContext) -> CountedRows:
    """Return the levels and targets with which the rows of `context` are counted, without any table yet."""
    targets = list_targets(context.executor.call(getattr, context.problem_spec, "targets"))
    check_target_levels(targets, context.variables.level_counts, context.variables.names)
    return CountedRows([], double_target_levels(context.variables.level_counts, targets), targets)


def run_pass(
    context: LearnerContext, levels: Int32Array, tables: Sequence[Members], scans: Sequence[Members] = (),
    blocks: BlockAssignment | None = None,
) -> tuple[TableBatch, Future[Int32Array]]:  # fmt: skip
    """Count `tables` and `scans` of variables with `levels` over all rows, resuming an interrupted pass."""
    batch = TableBatch(levels, build_table_index(tables, levels), build_table_index(scans, levels))
    context.statistics.open_shards()  # after a resume this takes passes of its own
    with (
        context.timer.measure_stage("statistics") as progress,
        checkpoint_passes(context.executor, context.open_checkpoint("pass", tables, scans, levels.tolist())),
    ):
        return batch, context.statistics.count_tables(batch, progress, blocks)


class TableCounter:
    """Extends a pool of contingency tables over all rows, for a `context` whose problem is that of the row sample."""

    def __init__(self, context: LearnerContext) -> None:
        self._context, self._sample, settings = context, context.statistics.compute_statistics(), context.settings
        empty = describe_counting(context)
        self._levels, self._max_steps = empty.level_counts, settings.max_steps if settings.name == "search" else "auto"
        self._max_steps = "auto" if settings.bootstrap else self._max_steps  # it then counts bags
        self._checkpoint = context.open_checkpoint("tables", self._max_steps, settings.max_seconds)
        state, pool = self._checkpoint.load_on_worker(context.executor) or (self._search_sample(), None)
        self.state: PassState = state
        self._pool = pool or context.executor.broadcast_value(_TablePool(empty, make_empty_edges()))

    def count_candidate_tables(self) -> LearnerContext:
        """Return the context with the problem of all rows, and with the search results."""
        context, state, executor, levels = self._context, self.state, self._context.executor, self._levels
        while not (state.round_count and (self._is_finished() or context.timer.seconds_left <= 0)):
            tables, scans, families = [tuple(range(context.variable_count))], list[Members](), list[Members]()
            if not state.covers_all_families:
                tables, (scans, families) = executor.call(_plan_tables, self._pool, state.dags), self._plan_scans()
            if tables or scans:
                batch, counts = run_pass(context, levels, tables, scans)
                arguments = self._sample, self._pool, state.dags[0], families, batch, counts
                self._pool = executor.submit(_extend_pool, context.problem_spec, *arguments)
                with context.timer.measure_stage("statistics"):
                    executor.wait_for_tasks([self._pool])
                state.pass_count, state.scanned = state.pass_count + 1, state.scanned.union(families)
            is_scanned = state.covers_all_families or not self._plan_scans()[0]
            if is_scanned or context.timer.seconds_left <= 0:
                self._search_tables()
                state.is_converged = (state.is_converged and is_scanned) or state.covers_all_families
            self._checkpoint.save_on_worker(executor, state, self._pool)
        open_checkpoint = partial(_add_dependency, context.open_checkpoint, state.pass_count)
        problem = self._submit_problem()
        return replace(context, problem=problem, search_results=state.results, open_checkpoint=open_checkpoint)

    def is_exact_affordable(self) -> bool:
        """Return whether one table gives every family, and is small enough to be summed out for each."""
        if not self.state.covers_all_families:
            return False
        context, cell_count = self._context, count_cells(range(self._context.variable_count), self._levels)
        return is_exact_affordable(
            context.variables.is_continuous, cell_count, context.max_parents, context.settings.space
        )

    def add_sampled_families(self, result: LearnerResult) -> bool:
        """Request scans of the frequent families in `result`. Return whether to count and to sample again."""
        context, state = self._context, self.state
        if state.covers_all_families or not state.is_converged:
            return False
        dags = (decode_edges(codes, context.variable_count)[0] for codes in result.samples)
        counts = Counter(family for edges in dags for family in _list_families(edges, context.variable_count))
        min_count = context.settings.tolerance * len(result.samples)
        state.sampled |= {family for family, count in counts.items() if count > min_count}
        state.sampled |= set(coverage.list_class_families(result.best_edges, context.constraints))
        if not self._plan_scans()[0]:
            return False
        state.is_converged = False
        if state.extension_count == MAX_EXTENSIONS or context.timer.seconds_left <= 0:
            return False
        state.extension_count += 1
        dependencies = context.settings.model_dump(), state.extension_count
        self._checkpoint = context.open_checkpoint("tables", *dependencies)
        self.state, self._pool = self._checkpoint.load_on_worker(context.executor) or (state, self._pool)
        return True

    def count_block_tables(self, context: LearnerContext) -> LearnerContext:
        """Return `context` with the tables near the best DAG by row block, from which half-samples are summed."""
        executor, levels, state = context.executor, self._levels.copy(), self.state
        checkpoint = context.open_checkpoint("tables", "blocks", self._max_steps, context.settings.max_seconds)
        if saved := checkpoint.load_on_worker(executor):
            counted = saved[1]
        else:
            tables = executor.call(_plan_block_tables, self._pool, state.dags)
            affordable = _BLOCK_CELLS // sum(count_cells(members, levels) for members in tables) // 2 * 2
            blocks = GramLayout(0, np.empty(0, np.int64)).assign_blocks(
                context.variables.row_count, int(np.clip(affordable, MIN_BLOCKS, MAX_BLOCKS)),
                context.statistics.open_shards().design.groups, create_rng(context.seed, "blocks"),
            )  # fmt: skip
            levels[-1] = blocks.block_count
            tables = [(*members, context.variable_count) for members in tables]
            batch, counts = run_pass(context, levels, tables, blocks=blocks)
            counted = executor.submit(_extract_block_tables, self._pool, state.dags[0], batch, counts)
            checkpoint.save_on_worker(executor, None, counted)
        resident = executor.submit(SufficientStatistics.use_counted_rows, self._sample, counted)
        return replace(context, statistics=replace(context.statistics, resident=resident))

    def describe_result(self, result: LearnerResult) -> tuple[LearnerResult, str]:
        """Return `result`, converged only if no better family can be missing from the tables, and a note."""
        context, state = self._context, self.state
        pass_count = state.pass_count + (result.method == "bagged" or context.settings.bootstrap)
        note = f"Counted contingency tables for the candidate parent sets in {pass_count} passes over the shards."
        if not state.is_converged:
            note += " The best DAG was still changing, so weak edges may be missing."
        max_cells = min(MAX_SCAN_CELLS // get_scan_width(self._levels), MAX_TABLE_CELLS // self._levels.max())
        untested = {
            context.variables.names[family[0]]
            for family in (() if state.covers_all_families else self._list_needed_families())
            if len(family) <= context.max_parents and count_cells(family, self._levels) > max_cells
        }
        if untested:
            names = format_name_list(sorted(untested))
            note += f" Further parents of {names}, whose tables are large, were tested only on a sample."
        diagnostics = {"passes": pass_count, "passes_settled": state.is_converged, "untested_families": len(untested)}
        is_search_converged = state.is_sample_converged or result.method != "search" or context.settings.bootstrap
        is_converged = result.converged and state.is_converged and is_search_converged and not untested
        return replace(result, converged=is_converged, diagnostics=result.diagnostics | diagnostics), note

    def _is_finished(self) -> bool:
        return self.state.is_converged or self.state.round_count >= MAX_ROUNDS + 2 * self.state.extension_count

    def _search_sample(self) -> PassState:
        context, levels, size = self._context, self._levels, self._context.variable_count
        search = search_best_dag(context, self._max_steps, 0.2)
        results = [search.best, *run_restarts(context, 0.2, first=1)[0]]
        dags = [coverage.prune_to_countable(result.edges, levels, context.constraints) for result in results]
        is_small = size <= MAX_FULL_TABLE_VARIABLES and count_cells(range(size), levels) <= MAX_TABLE_CELLS
        return PassState(dags, is_small, search.is_converged)

    def _list_needed_families(self) -> list[Members]:
        families = coverage.list_class_families(self.state.dags[0], self._context.constraints)
        is_child = self._context.constraints.nodes["may_be_child"]
        return sorted(family for family in self.state.sampled.union(families) if is_child[family[0]])

    def _plan_scans(self) -> tuple[list[Members], list[Members]]:
        """Return as many of the scans that are still needed as fit in one pass, and the families that they cover."""
        scans, levels, free_cells = list[Members](), self._levels, MAX_SCAN_CELLS // get_scan_width(self._levels)
        families = [
            family
            for family in self._list_needed_families()
            if family not in self.state.scanned and count_cells(family, levels) <= free_cells
        ]
        for members in coverage.plan_scans(families, levels):
            if (cell_count := count_cells(members, levels)) <= free_cells:
                scans.append(members)
                free_cells -= cell_count
        member_sets = list(map(set, scans))
        return scans, [family for family in families if any(members.issuperset(family) for members in member_sets)]

    def _submit_problem(self) -> Future[Problem]:
        arguments = self._context.problem_spec, self._sample, self._pool, self.state.dags[0]
        return self._context.executor.submit(_build_pool_problem, *arguments)

    def _search_tables(self) -> None:
        context, state, executor, problem = self._context, self.state, self._context.executor, self._submit_problem()
        state.round_count += 1
        with context.timer.measure_stage("search"):
            executor.call(make_required_dag, problem)  # rejects required parents whose table is too large
            purpose = f"tables {state.round_count}"
            calls = [(problem, dag, create_rng(context.seed, purpose, index)) for index, dag in enumerate(state.dags)]
            results = executor.map_tasks(_improve_dag, calls)
            state.results, state.is_converged = executor.call(_merge_round, problem, state.dags[0], *results)
        state.dags = [result.edges for result in state.results]


def _add_dependency(open_checkpoint: Callable[..., Checkpoint], dependency: int, *arguments: Any) -> Checkpoint:
    return open_checkpoint(*arguments, dependency)


def _list_families(edges: Edges, variable_count: int) -> list[Members]:
    families = [[child] for child in range(variable_count)]
    for source, target in sorted(edges.tolist()):
        families[target].append(source)
    return list(map(tuple, families))


def _plan_tables(pool: _TablePool, dags: Sequence[Edges]) -> list[Members]:
    counted = [table.members for table in pool.counted.tables]
    return coverage.plan_tables(dags, pool.additional_candidates, counted, pool.counted.level_counts)


def _plan_block_tables(pool: _TablePool, dags: Sequence[Edges]) -> list[Members]:
    levels = pool.counted.level_counts
    return coverage.plan_tables(dags[:1], pool.additional_candidates, [], levels, _BLOCK_CELLS // MAX_BLOCKS // 2)


def _extract_block_tables(pool: _TablePool, edges: Edges, batch: TableBatch, counts: Int32Array) -> CountedRows:
    block_count, tables = batch.level_counts[-1], batch.extract_tables(counts)
    tables = [ContingencyTable(members[:-1], cells.reshape(block_count, -1)) for members, cells in tables]
    return replace(pool.counted, tables=tables, start_edges=edges)


def _extend_pool(
    spec: ProblemSpec, sample: SufficientStatistics, pool: _TablePool, edges: Edges, families: Sequence[Members],
    batch: TableBatch, counts: Int32Array,
) -> _TablePool:  # fmt: skip
    """Keep a pass's tables, and of the scans of `families` those with a promising parent or a neighbor's family."""
    size, remaining, candidates = len(spec.size_prior), set(families), pool.additional_candidates.tolist()
    dag = build_digraph(edges, size)
    compelled = build_digraph(edges[find_compelled_edges(edges, spec.constraints)], size)
    kept = [*pool.counted.tables, *batch.extract_tables(counts)]
    problem = build_problem(spec, sample.use_counted_rows(replace(pool.counted, tables=kept)))
    for scan in range(len(batch.scans.cell_offsets) - 1):
        members, relevant, tables = set(get_members(batch.scans, scan)), {size}, batch.extract_scan(counts, scan)
        scan_problem = problem.use_counted_rows(replace(pool.counted, tables=tables))
        for family in sorted(filter(members.issuperset, remaining)):
            remaining.remove(family)
            child = family[0]
            relevant.update(*(get_family(dag, successor) for successor in dag.successors(child)))
            if family == get_family(dag, child):
                parents = coverage.find_additional_candidates(scan_problem, family, nx.descendants(dag, child))
                candidates += [[parent, child] for parent in parents]
                relevant.update(parents)
            # These may first need an equivalent DAG.
            relevant.update(coverage.find_additional_candidates(scan_problem, family, nx.descendants(compelled, child)))
        kept += [table for table in tables if table.members[-1] in relevant]
    return _TablePool(replace(pool.counted, tables=kept), np.array(candidates, np.int32).reshape(-1, 2))


def _build_pool_problem(spec: ProblemSpec, sample: SufficientStatistics, pool: _TablePool, edges: Edges) -> Problem:
    return build_problem(spec, sample.use_counted_rows(replace(pool.counted, start_edges=edges)))


def _improve_dag(problem: Problem, edges: Edges, rng: np.random.Generator) -> SearchResult:
    return resume_search(problem, _SEARCH_BUDGET, refine_dag(problem, edges, math.inf, rng), rng)


def _merge_round(problem: Problem, scanned: Edges, *results: SearchResult) -> tuple[list[SearchResult], bool]:
    """Return `results` with their merger first, and whether that is no better than the DAG `scanned`."""
    best = merge_search_results(problem, *results)
    return [best, *results[1:]], bool(best.log_posterior < problem.score_dag(scanned).log_posteriors.sum() + _MIN_GAIN)
