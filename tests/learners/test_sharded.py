"""Discrete rows that remain sharded, and are counted in passes."""

import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from distributed.system import MEMORY_LIMIT
from hypothesis import given
from hypothesis import strategies as st

import bnscale
from bnscale.io.table_shard import TableShard
from bnscale.learners.sharded import TableCounter
from bnscale.results.findings import describe_verdict
from bnscale.stats.provider.shard_groups import iter_codes
from bnscale.stats.table_batch import TableBatch
from bnscale.stats.table_index import build_table_index
from bnscale.stats.variables import LevelCatalog
from tests.processes import AtStep, assert_same_tables
from tests.support import (
    build_run_context,
    build_test_problem,
    compute_reference_bdeu,
    force_sharded_rows,
    make_discrete_frame,
    score_named_family,
)

pytestmark = pytest.mark.usefixtures("client")

SEARCH = {"method": {"name": "search"}}


@pytest.fixture(autouse=True)
def _force_sharding(monkeypatch):
    force_sharded_rows(monkeypatch)


@pytest.fixture(scope="module")
def frame():
    """Sorted, so that most shards lack some levels."""
    return make_discrete_frame(8, 20_000, seed=3).sort_values(["x0", "x5"], ascending=False, ignore_index=True)


def get_skeleton(table):
    return {frozenset(pair) for pair in zip(table["source"], table["target"], strict=True)}


def was_sharded(result):
    return any("passes over the shards" in note for note in result.run["preparation"])


@given(
    sizes=st.lists(st.sampled_from([1, 2, 3, 5, 70]), min_size=3, max_size=5),
    rows=st.integers(1, 9000),
    seed=st.integers(0, 99),
)
def test_tables_and_scans_hold_the_plain_counts(sizes, rows, seed):
    rng = np.random.default_rng(seed)
    codes = {f"x{index}": rng.binomial(size - 1, 0.2, rows) for index, size in enumerate(sizes)}
    catalog = LevelCatalog(list(codes), dict(zip(codes, map(range, sizes), strict=True)), {})
    levels, columns = catalog.level_counts, [*codes.values(), np.zeros(rows, int)]
    tables, scans = build_table_index([(2, 0, 1), (1,)], levels), build_table_index([(1,), (2, 0)], levels)
    shard = TableShard(pa.table(codes))
    batch = TableBatch(levels, tables, scans)
    counted = batch.chunk(iter_codes(catalog, None, shard, shard))
    results = batch.extract_tables(counted) + [
        table for scan in range(2) for table in batch.extract_scan(counted, scan)
    ]
    assert len(results) == 2 + (len(levels) - 1) + (len(levels) - 2)
    for members, counts in results:
        expected = np.zeros(levels[list(members)], int)
        np.add.at(expected, tuple(columns[member] for member in members), 2)
        assert counts.tolist() == expected.ravel(order="F").tolist()


@pytest.mark.parametrize("score", ["bdeu", "bds", "bic"])
def test_a_counted_family_scores_as_on_all_rows_and_any_other_is_ruled_out(frame, score, monkeypatch):
    monkeypatch.setattr("bnscale.search.coverage._MAX_CELLS", 81)
    monkeypatch.setattr("bnscale.search.coverage._MAX_SCAN_CELLS", 9)
    precounted = (
        TableCounter(build_run_context(frame, model={"score": score}, **SEARCH))
        .count_candidate_tables()
        .problem.result()
    )
    joined = build_test_problem(frame, model={"score": score}, method={"name": "tabu"})
    sets = [parents for size in range(4) for parents in itertools.permutations(frame.columns[1:], size)]
    scores = {parents: score_named_family(precounted, frame, "x0", parents) for parents in sets}
    counted = [parents for parents in sets if scores[parents] > -np.inf]
    assert 20 < len(counted) < len(sets)
    assert [scores[parents] for parents in counted] == [
        score_named_family(joined, frame, "x0", parents) for parents in counted
    ]
    if score == "bdeu":
        assert scores[counted[-1]] == pytest.approx(compute_reference_bdeu(frame, "x0", counted[-1]), abs=1e-6)


def test_the_posterior_is_that_of_all_rows(frame):
    result, exact = bnscale.learn(frame), bnscale.learn(frame, method={"name": "exact"})
    assert was_sharded(result)
    assert not was_sharded(exact)
    assert result.converged
    assert result.run["best_log_score"] == pytest.approx(exact.run["best_log_score"], abs=1e-6)
    both = result.edges.merge(exact.edges, "outer", ["source", "target"]).fillna(0)
    assert (both["probability_x"] - both["probability_y"]).abs().max() < 0.05


def test_the_tables_do_not_depend_on_how_many_rows_the_workers_hold(frame, monkeypatch):
    fully_cached, cached_fractions = bnscale.learn(frame), []
    for memory_bytes, disk_bytes in [(0, 0), (10_000, 20_000)]:
        monkeypatch.setattr("bnscale.stats.provider.shard_groups.CACHE_MEMORY_FRACTION", memory_bytes / MEMORY_LIMIT)
        monkeypatch.setattr("bnscale.stats.provider.shard_groups.CACHE_DISK_FRACTION", disk_bytes / MEMORY_LIMIT)
        assert_same_tables(bnscale.learn(frame), fully_cached)
        groups = build_run_context(frame).statistics.open_shards()
        cached_fractions.append(len(groups.cached) / len(groups.spans))
    assert 0 == cached_fractions[0] < cached_fractions[1] < 1


@pytest.mark.parametrize("cells_in_a_pass", [1 << 25, 20_000])
def test_an_edge_too_weak_for_the_sample_is_found_between_distant_variables(monkeypatch, cells_in_a_pass):
    monkeypatch.setattr("bnscale.learners.sharded.MAX_SCAN_CELLS", cells_in_a_pass)
    monkeypatch.setattr("bnscale.io.dataset.CELLS_PER_SHARD", 1 << 20)
    rng, rows = np.random.default_rng(0), 100_000
    chain = np.cumsum(rng.random((rows, 40)) < 0.2, axis=1) % 2
    weak = np.where(rng.random(rows) < 0.03, chain[:, 0], chain[:, -1] ^ (rng.random(rows) < 0.3))
    table = pd.DataFrame(chain).add_prefix("x").assign(weak=weak)
    assert {"x0", "weak"} not in get_skeleton(bnscale.learn(table.head(1000), **SEARCH).best_dag)
    result = bnscale.learn(table, **SEARCH)
    truth = [(f"x{index}", f"x{index + 1}") for index in range(39)] + [("x0", "weak"), ("x39", "weak")]
    assert was_sharded(result)
    assert result.converged
    assert get_skeleton(result.best_dag) == set(map(frozenset, truth))


def test_a_search_that_the_rounds_cut_short_says_so(monkeypatch):
    force_sharded_rows(monkeypatch, sampled_rows=50)
    monkeypatch.setattr("bnscale.learners.sharded.MAX_ROUNDS", 1)
    result = bnscale.learn(make_discrete_frame(8, 3000, strength=0.4), **SEARCH)
    assert not result.converged
    assert "still changing after 2 passes" in describe_verdict(result.tables, result.run)


def test_few_variables_are_solved_exactly_from_one_table(monkeypatch):
    monkeypatch.setattr("bnscale.learners.sharded.MAX_FULL_TABLE_VARIABLES", 10)
    table = pd.DataFrame(np.random.default_rng(0).integers(2, size=(20_000, 5)), columns=list("abcde"))
    table["parity"] = table[["a", "b", "c"]].sum(axis=1) % 2
    result = bnscale.learn(table)
    assert (result.run["method"], result.run["diagnostics"]["passes"], result.converged) == ("exact", 2, True)
    assert len(result.best_dag) == 3
    assert_same_tables(result, bnscale.learn(table, method={"name": "exact"}))


def test_a_scan_leaves_out_the_tables_that_would_be_too_large(monkeypatch):
    force_sharded_rows(monkeypatch, sampled_rows=10_000)
    first, step, other = np.random.default_rng(0).integers([200, 3, 200], size=(60_000, 3)).T
    table = pd.DataFrame({"a": first, "b": (first + step) % 200, "c": other}).astype(str)
    result = bnscale.learn(table, model={"score": "bdeu"}, **SEARCH)
    assert was_sharded(result)
    assert get_skeleton(result.best_dag) == {frozenset("ab")}


def test_knowledge_holds(frame):
    free = bnscale.learn(frame, **SEARCH).best_dag
    source, target = free.iloc[0]
    absent = next(pair for pair in itertools.combinations(frame, 2) if set(pair) not in get_skeleton(free))
    knowledge = {"required": [list(absent)], "forbidden": [[source, target], [target, source]]}
    best = bnscale.learn(frame, knowledge=knowledge, model={"max_parents": 2}, **SEARCH).best_dag
    assert absent in set(best.itertuples(index=False, name=None))
    assert {source, target} not in get_skeleton(best)
    assert best["target"].value_counts().max() <= 2


def test_a_late_fraction_makes_the_columns_continuous(frame):
    numbers = frame.apply(lambda column: column.map({"a": 0.0, "b": 1.0, "c": 2.0}))
    assert was_sharded(bnscale.learn(numbers, **SEARCH))
    numbers.iloc[-1, 3] = 0.5
    assert bnscale.learn(numbers, **SEARCH).run["score"] == "bge"


def test_a_run_with_missing_values_resumes_between_passes(frame, tmp_path, monkeypatch):
    incomplete = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.01).assign(empty=None)
    settings = SEARCH | {"cluster": {"checkpoint_seconds": 0}}
    expected = bnscale.learn(incomplete, out=tmp_path / "whole", **settings)
    assert get_skeleton(expected.best_dag) >= get_skeleton(bnscale.learn(frame, **SEARCH).best_dag)

    with pytest.raises(ZeroDivisionError), AtStep("search", 0, lambda: 1 / 0):
        bnscale.learn(incomplete, out=tmp_path / "cut", **settings)
    monkeypatch.setattr("bnscale.workflow.statistics.collect_statistics", None)
    assert_same_tables(bnscale.learn(incomplete, out=tmp_path / "cut", **settings), expected)


def test_a_tighter_tolerance_matches_a_new_run(frame, tmp_path):
    settings = {"cluster": {"checkpoint_seconds": 0}}
    expected = bnscale.learn(frame, method={"tolerance": 0.03})
    bnscale.learn(frame, out=tmp_path, **settings)
    assert_same_tables(bnscale.learn(frame, out=tmp_path, method={"tolerance": 0.03}, **settings), expected)


def learn_sharded_and_joined(monkeypatch, table, **settings):
    sharded = bnscale.learn(table, **settings)
    with monkeypatch.context() as patch:
        patch.setattr("bnscale.stats.provider.shard_groups.MAX_JOINED_ROWS", len(table))
        joined = bnscale.learn(table, **settings)
    assert (was_sharded(sharded), was_sharded(joined)) == (True, False)
    return sharded, joined


def compute_largest_difference(first, second, column):
    both = first.edges.merge(second.edges, "outer", ["source", "target"]).fillna(0)
    return (both[f"{column}_x"] - both[f"{column}_y"]).abs().max()


@pytest.fixture(scope="module")
def intervened_frame():
    rng, table = np.random.default_rng(1), pd.DataFrame()
    targets = rng.choice(["", "x1", "x3", "x1,x4"], 20_000, p=[0.7, 0.1, 0.1, 0.1])
    for index in range(6):
        noise, previous = rng.integers(2 + index, size=len(targets)), table.get(f"x{index - 1}", 0)
        is_random = (rng.random(len(targets)) < 0.5) | [f"x{index}" in target for target in targets]
        table[f"x{index}"] = np.where(is_random, noise, previous)
    return table.astype(str).assign(target=targets)


def test_intervened_families_score_as_on_joined_rows(intervened_frame):
    annotations, names = {"interventions": ["target"]}, intervened_frame.columns[:-1]
    context = build_run_context(intervened_frame, annotations=annotations, **SEARCH)
    sharded = TableCounter(context).count_candidate_tables().problem.result()
    joined = build_test_problem(intervened_frame, annotations=annotations, method={"name": "tabu"})
    families = [family for size in (1, 2, 3) for family in itertools.permutations(names, size)]
    scores = {family: score_named_family(sharded, names, family[0], family[1:]) for family in families}
    counted = [family for family in families if scores[family] > -np.inf]
    assert len(counted) > 50
    assert [scores[one] for one in counted] == [score_named_family(joined, names, one[0], one[1:]) for one in counted]


@pytest.mark.parametrize("method", [{"name": "bagged"}, {"name": "search", "bootstrap": True}])
def test_bags_agree_with_those_of_joined_rows(frame, method, monkeypatch):
    sharded, joined = learn_sharded_and_joined(monkeypatch, frame, method=method)
    assert sharded.converged
    assert sharded.run["best_log_score"] == pytest.approx(joined.run["best_log_score"], abs=1e-6)
    assert compute_largest_difference(sharded, joined, "adjacency") < 0.25  # each has errors of about 0.07


def test_bags_keep_groups_whole(monkeypatch):
    """Only one of four donors has the edge, so exactly half of the bags should find it."""
    rng, donors = np.random.default_rng(0), np.arange(20_000) % 4
    table = pd.DataFrame(rng.integers(2, size=(len(donors), 6))).add_prefix("x")
    table["x1"] = np.where(donors == 0, table["x0"], table["x1"])
    settings = {"annotations": {"groups": ["donor"]}, "model": {"score": "bdeu"}}
    for result in learn_sharded_and_joined(monkeypatch, table.assign(donor=donors), **settings):
        assert result.edges["adjacency"].max() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("has_interventions", [False, True])
def test_pc_gives_the_graph_of_joined_rows(intervened_frame, has_interventions, monkeypatch):
    table = intervened_frame if has_interventions else make_discrete_frame(12, 20_000, seed=5, strength=0.5)
    annotations = {"interventions": ["target"] * has_interventions}
    sharded, joined = learn_sharded_and_joined(monkeypatch, table, method={"name": "pc"}, annotations=annotations)
    assert sharded.converged
    assert sharded.run["diagnostics"]["passes"] > 2
    assert_same_tables(sharded, joined)


def test_a_family_too_large_to_scan_prevents_convergence(frame, monkeypatch):
    monkeypatch.setattr("bnscale.learners.sharded.MAX_SCAN_CELLS", 200)
    result = bnscale.learn(frame, **SEARCH)
    assert not result.converged
    assert "too large to count" in describe_verdict(result.tables, result.run)


def test_families_that_the_chains_often_visit_are_scanned_before_they_converge(monkeypatch):
    table = make_discrete_frame(14, 2000, seed=2, strength=0.25)
    sharded, joined = learn_sharded_and_joined(monkeypatch, table, method={"name": "mcmc"})
    assert sharded.converged
    assert compute_largest_difference(sharded, joined, "probability") < 0.1
    monkeypatch.setattr("bnscale.learners.sharded.MAX_EXTENSIONS", 0)
    assert not bnscale.learn(table, method={"name": "mcmc"}).converged


def test_scans_count_more_rows_than_a_counter_holds():
    codes, levels = np.zeros((3, 70_000), np.uint8), np.array([2, 255, 1], np.int32)
    codes[1] = 254
    batch = TableBatch(levels, build_table_index([], levels), build_table_index([(0,)], levels))
    counts = batch.extract_scan(batch.chunk([codes] * 2), 0)[0].counts
    assert counts[2 * 254] == counts.sum() == 140_000
