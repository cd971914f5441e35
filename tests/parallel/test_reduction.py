"""The order of merges, which must not depend on the cluster or on interruptions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bnscale
from bnscale.io.readers.parquet import ParquetShard
from bnscale.parallel.reduction import PairwiseTree, choose_calls_per_task, reduce_calls, split_calls
from tests.processes import AtStep, assert_same_tables
from tests.support import force_sharded_rows, make_discrete_frame, make_gaussian_frame


def make_pair(first, second):
    return first, second


def build_reference_tree(leaves):
    if len(leaves) == 1:
        return leaves[0]
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return build_reference_tree(leaves[:split]), build_reference_tree(leaves[split:])


@given(count=st.integers(1, 200), resumed_at=st.integers(0, 199), exponent=st.integers(0, 5))
def test_merges_have_one_shape_for_any_task_size_and_any_resume(count, resumed_at, exponent):
    tree, start = PairwiseTree(make_pair), resumed_at % count
    for leaf in range(start):
        tree.add(leaf)
    for span in split_calls(start, count, 1 << exponent):
        tree.add(reduce_calls(make_pair, int, [(leaf,) for leaf in span]), len(span))
    assert tree.get_root() == build_reference_tree(range(count))


def test_tasks_grow_only_on_many_threads():
    assert choose_calls_per_task(100_000, 16) == choose_calls_per_task(50, 500) == 1
    assert choose_calls_per_task(100_000, 500) >= 16
    assert 2000 // choose_calls_per_task(2000, 500) >= 250


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize(
    ("make_frame", "model", "step"),
    [(make_gaussian_frame, {"score": "bge"}, 12), (make_discrete_frame, {}, 12), (make_discrete_frame, {}, 30)],
)
def test_an_interrupted_pass_resumes_where_it_was_saved(make_frame, model, step, tmp_path, monkeypatch):
    force_sharded_rows(monkeypatch)
    monkeypatch.setattr("bnscale.stats.provider.shard_groups.CACHE_MEMORY_FRACTION", 0)
    monkeypatch.setattr("bnscale.stats.provider.shard_groups.CACHE_DISK_FRACTION", 0)
    make_frame(8, 20_000).to_parquet(data := tmp_path / "rows.parquet", row_group_size=1250)
    settings, reads = {"method": {"name": "search"}, "model": model, "cluster": {"checkpoint_seconds": 0}}, []
    iter_batches = ParquetShard.iter_batches

    def record_read(shard, columns):
        reads.append(shard.fragments[0].row_group_indices[0])
        return iter_batches(shard, columns)

    monkeypatch.setattr(ParquetShard, "iter_batches", record_read)
    expected, fresh_reads = bnscale.learn(data, **settings), reads.copy()
    with pytest.raises(ZeroDivisionError), AtStep("statistics", step, lambda: 1 / 0):
        bnscale.learn(data, out=tmp_path / "run", **settings)
    reads.clear()
    assert_same_tables(bnscale.learn(data, out=tmp_path / "run", **settings), expected)
    assert reads.count(5) == fresh_reads.count(5) - 1 - step // 20
    assert reads.count(15) == fresh_reads.count(15) - step // 20
    assert not list((tmp_path / "run").glob("checkpoints/pass-*"))
