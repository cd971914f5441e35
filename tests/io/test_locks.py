"""Output directories on filesystems without flock."""

import errno
import fcntl
import os

import pytest

import bnscale
from bnscale.io import locks
from bnscale.io.directory import Directory
from tests.support import make_gaussian_frame


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP], ids=errno.errorcode.get)
def _without_flock(request, monkeypatch):
    def fail_flock(descriptor, operation):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", fail_flock)


pytestmark = pytest.mark.usefixtures("_without_flock")


def test_a_run_completes_without_warnings(tmp_path, caplog):
    bnscale.learn(make_gaussian_frame(3, 100, 1, 0.5), out=tmp_path, method={"name": "search"}, cluster={"workers": 1})
    assert bnscale.load(tmp_path).run["rows"] == 100
    assert not list(tmp_path.glob(".lock-*"))
    assert not [record for record in caplog.records if record.levelname in ("WARNING", "ERROR")]


def test_a_second_run_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 2.0)
    directory = Directory.from_location(tmp_path)
    with locks.lock_directory(directory) as check_lock:
        with pytest.raises(bnscale.InputError, match="Another run"), locks.lock_directory(directory):
            pass
        check_lock()


def test_the_lease_of_a_killed_run_expires(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.1)
    (tmp_path / ".lock-1").write_text("owner")
    with locks.lock_directory(Directory.from_location(tmp_path)) as check_lock:
        check_lock()
    assert not list(tmp_path.glob(".lock-*"))
