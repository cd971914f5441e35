"""Clusters work when Dask lacks a private name."""

from types import SimpleNamespace

import pytest
from distributed import Client

from bnscale.parallel import compat
from bnscale.parallel.capacity import get_cluster_capacity
from bnscale.parallel.connect import start_embedded_client
from bnscale.parallel.executor import Executor, Future
from tests.processes import reserve_silent_address


def test_the_embedded_cluster_does_not_batch_messages(client):
    assert client.scheduler_comm.interval == 0


def test_batching_keeps_its_default_without_the_stream_attributes(monkeypatch):
    with start_embedded_client(1) as client:
        client.scheduler_comm.interval = 0.01
        with monkeypatch.context() as patch:
            patch.delattr(client.cluster.scheduler, "client_comms")
            compat.disable_message_batching(client, client.cluster)
        assert client.scheduler_comm.interval == 0.01
        assert Executor(client).call(abs, -1) == 1


@pytest.mark.parametrize("name", ["comm.inproc.global_manager", "spill.SpillBuffer"])
def test_a_missing_private_name_raises_no_error(client, monkeypatch, name):
    monkeypatch.delattr(f"distributed.{name}")
    compat.skip_address_lookup()
    assert not get_cluster_capacity(Executor(client)).can_spill


def test_a_connection_error_is_raised_without_the_loop_runner(monkeypatch):
    close = Client.close

    def close_and_remove_runner(client):
        close(client)
        client._loop_runner.stop()
        monkeypatch.delattr(client, "_loop_runner")

    monkeypatch.setattr(compat.HandshakeTimeoutClient, "close", close_and_remove_runner)
    with reserve_silent_address(is_listening=False) as address, pytest.raises(OSError, match=r"(?i)timed out|respond"):
        compat.HandshakeTimeoutClient(address, 0.2, set_as_default=False)


def test_a_task_without_restriction_attributes_raises_no_error():
    compat.clear_worker_preference(SimpleNamespace(tasks={"task": object()}), "task")


def test_futures_are_generic_at_run_time():
    assert Future[int].__origin__ is Future
