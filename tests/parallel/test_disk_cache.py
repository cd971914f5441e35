"""Values on a worker's disk."""

import pickle
from collections import namedtuple

import numpy as np

from bnscale.parallel import disk_cache
from bnscale.parallel.disk_cache import DiskValue, store_on_disk


def test_a_value_leaves_no_named_file_and_is_sent_as_itself(tmp_path):
    stored = DiskValue([np.arange(5)], str(tmp_path))
    assert not list(tmp_path.iterdir())
    assert stored.load()[0].tolist() == pickle.loads(pickle.dumps(stored))[0].tolist() == list(range(5))


def test_a_nearly_full_disk_stores_nothing(client, monkeypatch):
    monkeypatch.setattr(disk_cache, "_is_in_memory", lambda _: False)
    for free_bytes, is_stored in [(50, True), (5, False)]:
        usage = namedtuple("Usage", "total free")(100, free_bytes)
        monkeypatch.setattr(disk_cache.shutil, "disk_usage", lambda _, usage=usage: usage)
        assert isinstance(client.submit(store_on_disk, 1, pure=False).result(), DiskValue) == is_stored
