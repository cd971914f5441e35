"""The location and invalidation of the compiled-kernel cache."""

import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import numba
import pytest

from bnscale._utils import kernel_cache

KERNEL_SOURCE = "from bnscale._utils.jit import kernel\n@kernel\ndef double(number):\n    return 2 * number\n"


def clear_process_caches():
    for function in (
        kernel_cache.select_cache_directory,
        kernel_cache._create_temporary_root,
        kernel_cache.compute_source_digest,
    ):
        function.cache_clear()
    sys.modules.pop("doubling", None)


@pytest.fixture
def source_root(tmp_path, monkeypatch):
    (directory := tmp_path / "source_root").mkdir()
    monkeypatch.setattr(kernel_cache, "_SOURCE_ROOT", directory)
    monkeypatch.syspath_prepend(directory)
    yield directory
    clear_process_caches()


@pytest.fixture
def is_recompiled(source_root, tmp_path, monkeypatch):
    """Calls a kernel as a new process would, and returns whether it had to be compiled."""
    (source_root / "doubling.py").write_text(KERNEL_SOURCE)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(kernel_cache, "user_cache_path", lambda name: tmp_path / "home" / name)

    def call_kernel():
        clear_process_caches()
        double = import_module("doubling").double
        assert double(2) == 4
        return bool(double.stats.cache_misses)

    return call_kernel


def mock_read_only_filesystem(monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # file modes would not stop root


def test_processes_share_a_temporary_cache_if_home_is_read_only(is_recompiled, tmp_path, monkeypatch):
    mock_read_only_filesystem(monkeypatch)
    assert [is_recompiled(), is_recompiled()] == [True, False]
    (directory,) = (tmp_path / "temporary").iterdir()
    assert directory.stat().st_mode & 0o777 == 0o700
    assert not (tmp_path / "home").exists()


def test_a_user_without_a_home_directory_has_a_cache(is_recompiled, monkeypatch):
    monkeypatch.setattr(kernel_cache, "user_cache_path", lambda name: Path("~no such user", name))
    monkeypatch.chdir(tempfile.gettempdir())
    assert [is_recompiled(), is_recompiled()] == [True, False]
    assert os.listdir() == [f"bnscale-{os.getuid()}"]


def test_precompiled_kernels_are_loaded_from_a_read_only_image(is_recompiled, monkeypatch):
    assert is_recompiled()
    mock_read_only_filesystem(monkeypatch)
    assert not is_recompiled()


def test_code_is_not_loaded_from_a_world_writable_directory(is_recompiled, tmp_path, monkeypatch):
    mock_read_only_filesystem(monkeypatch)
    is_recompiled()
    (tmp_path / "temporary" / f"bnscale-{os.getuid()}").chmod(0o777)
    assert is_recompiled()


@pytest.mark.parametrize(
    "statement",
    [
        "from bnscale.graph.callee import helper",
        "from bnscale.graph import callee",
        "from bnscale.graph import (\n    NOT_A_MODULE,\n    callee as other,\n)",
        "import bnscale.graph.callee",
    ],
)
def test_a_change_to_an_imported_module_changes_the_digest(source_root, statement):
    (callee := source_root / "bnscale" / "graph" / "callee.py").parent.mkdir(parents=True)
    (source_root / "caller.py").write_text(statement)
    digests = []
    for text in ("LIMIT = 1", "LIMIT = 2", "LIMIT = 1"):
        callee.write_text(text)
        clear_process_caches()
        digests.append(kernel_cache.compute_source_digest("caller"))
    assert digests[0] == digests[2] != digests[1]
