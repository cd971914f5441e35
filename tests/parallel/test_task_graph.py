"""The shape of the task graph on 32 small workers."""

from collections import defaultdict

import pytest
from dask.utils import key_split
from distributed import SchedulerPlugin

import bnscale
from bnscale.parallel.connect import start_embedded_client
from tests.processes import assert_same_tables
from tests.support import force_sharded_rows, make_discrete_frame, make_gaussian_frame

WORKER_COUNT = 32


class TaskRecorder(SchedulerPlugin):
    """Records, for each task prefix, the workers that ran it and its maximum input count."""

    def __init__(self, scheduler):
        self.scheduler, self.workers, self.max_inputs = scheduler, defaultdict(set), defaultdict(int)

    def transition(self, key, start, finish, *arguments, **details):
        if finish == "processing":
            task, prefix = self.scheduler.tasks[key], key_split(key)
            self.workers[prefix].add(task.processing_on.address)
            self.max_inputs[prefix] = max(self.max_inputs[prefix], len(task.dependencies))


@pytest.fixture(scope="module")
def large_client():
    with start_embedded_client(1, WORKER_COUNT) as client:
        yield client


def learn_and_record_tasks(large_client, data, **settings):
    scheduler = large_client.cluster.scheduler
    scheduler.add_plugin(recorder := TaskRecorder(scheduler), name="recorder")
    with large_client.as_current():
        result = bnscale.learn(data, **settings)
    scheduler.remove_plugin("recorder")
    return result, recorder


def test_gram_tasks_are_distributed_and_merged_pairwise(large_client, client, tmp_path, monkeypatch):
    monkeypatch.setattr("bnscale.io.dataset.CELLS_PER_SHARD", 10_000)
    monkeypatch.setattr("bnscale.learners.half_samples._PRODUCTS_PER_TASK", 1)
    make_gaussian_frame(6, 130_000).to_parquet(data := tmp_path / "rows.parquet", row_group_size=2000)
    result, graph = learn_and_record_tasks(large_client, data, method={"name": "bagged"})
    assert len(graph.workers["compute_chunk"] | graph.workers["reduce_calls"]) > WORKER_COUNT / 2
    assert len(graph.workers["reduce_halves"]) >= 16
    assert max(graph.max_inputs.values()) <= 3
    assert_same_tables(result, bnscale.learn(data, method={"name": "bagged"}))


def test_counting_passes_are_distributed_and_merged_pairwise(large_client, client, tmp_path, monkeypatch):
    force_sharded_rows(monkeypatch)
    make_discrete_frame(8, 80_000).to_parquet(data := tmp_path / "rows.parquet", row_group_size=1250)
    result, graph = learn_and_record_tasks(large_client, data, method={"name": "search"})
    assert len(graph.workers["scan_group"]) > WORKER_COUNT / 2
    assert len(graph.workers["reduce_calls"]) > WORKER_COUNT / 2
    assert max(graph.max_inputs.values()) <= 6
    assert_same_tables(result, bnscale.learn(data, method={"name": "search"}))
