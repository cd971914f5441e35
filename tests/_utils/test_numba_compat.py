"""Kernels compile and run when Numba lacks or changes a private name."""

import os
import subprocess
import sys
from importlib import import_module
from types import SimpleNamespace

import numba
import numpy as np
import pytest

from bnscale import _utils
from bnscale._utils import kernel_cache, numba_compat

KERNEL_SOURCE = """
from bnscale._utils.jit import inline, kernel, subroutine

@inline
def square_value(value):
    return value * value

@subroutine
def add_square(total, value):
    return total + square_value(value)

@kernel
def sum_squares(values):
    total = 0
    for value in values:
        total = add_square(total, value)
    return total
"""

# Both processes finish their imports before either calls the kernel.
CONCURRENT_PROGRAM = """
import logging, pathlib, numpy
from bnscale._utils import kernel_cache
kernel_cache._SOURCE_ROOT = pathlib.Path.cwd()
from squares import sum_squares
logging.basicConfig(level=logging.INFO)
print(flush=True), input()
sum_squares(numpy.arange(3))
print(sum(sum_squares.stats.cache_misses.values()))
"""


@pytest.fixture
def run_kernel(tmp_path, monkeypatch, caplog):
    """Imports the JIT modules and a kernel as a new process would, checks the kernel's result and returns it."""
    (tmp_path / "squares.py").write_text(KERNEL_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(kernel_cache, "_SOURCE_ROOT", tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    caplog.set_level("WARNING", "bnscale")  # a running embedded cluster raises the level of pytest's handler
    numba.njit(lambda: 0)()  # completes Numba's lazy imports before a test removes a name

    def import_and_run():
        for name in ("jit", "numba_compat"):
            import_module(f"bnscale._utils.{name}")
            monkeypatch.delitem(sys.modules, f"bnscale._utils.{name}")
            monkeypatch.delattr(_utils, name)
        sys.modules.pop("squares", None)
        sum_squares = import_module("squares").sum_squares
        assert sum_squares(np.int32([1, 2, 3])) == 14
        return sum_squares

    yield import_and_run
    sys.modules.pop("squares", None)
    kernel_cache.compute_source_digest.cache_clear()


def test_the_installed_numba_needs_no_fallback(run_kernel, caplog):
    assert run_kernel().stats.cache_misses
    assert run_kernel().stats.cache_hits
    assert "unavailable" not in caplog.text


@pytest.mark.parametrize(
    "name",
    ["compiler.Compiler", "codegen.JITCodeLibrary", "cpu._options_mixin._nrt", "cpu._options_mixin.no_cfunc_wrapper"],
)
def test_kernels_run_and_are_cached_without_a_private_name(run_kernel, monkeypatch, caplog, name):
    monkeypatch.delattr(f"numba.core.{name}")
    run_kernel()
    assert run_kernel().stats.cache_hits
    assert f"{name.rpartition('.')[2]} is unavailable" in caplog.text


@pytest.mark.parametrize("name", ["caching.UserProvidedCacheLocator", "config.CACHE_LOCATOR_CLASSES"])
def test_nothing_is_cached_without_the_locator(run_kernel, monkeypatch, tmp_path, caplog, name):
    monkeypatch.delattr(f"numba.core.{name}")
    run_kernel()
    assert not list(tmp_path.rglob("*.nbi"))
    assert "the kernel cache is unavailable" in caplog.text


def test_nothing_is_cached_if_numba_ignores_the_locator(run_kernel, monkeypatch, tmp_path):
    monkeypatch.setattr("numba.core.caching.config", SimpleNamespace(CACHE_LOCATOR_CLASSES="", CACHE_DIR=""))
    run_kernel()
    assert not list(tmp_path.rglob("*.nbi"))


def test_subroutines_run_if_numba_ignores_the_type_attribute(run_kernel, monkeypatch, caplog):
    typeof = numba.typeof
    monkeypatch.setattr(numba, "typeof", lambda value: typeof(object() if hasattr(value, "dispatcher") else value))
    run_kernel()
    assert "sharing subroutines" in caplog.text


def test_kernels_run_and_are_cached_without_the_global_compiler_lock(run_kernel, monkeypatch, caplog):
    # Numba's own code needs the name, so only later imports get an empty module.
    monkeypatch.setitem(sys.modules, "numba.core.compiler_lock", SimpleNamespace())
    run_kernel()
    assert run_kernel().stats.cache_hits
    assert "the compile lock is unavailable" in caplog.text


def test_a_kernel_compiles_without_the_lock_if_the_cache_index_is_unreadable():
    dispatcher = SimpleNamespace(compile=lambda signature: f"compiled {signature}", _cache=object())
    numba_compat._add_compile_lock(dispatcher)
    assert dispatcher.compile("int64") == "compiled int64"


def test_only_one_of_two_concurrent_processes_compiles(tmp_path):
    (tmp_path / "squares.py").write_text(KERNEL_SOURCE)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command, environment = [sys.executable, "-c", CONCURRENT_PROGRAM], os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    processes = [subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes) for _ in range(2)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        os.write(process.stdin.fileno(), b"\n")
    (first_misses, _), (second_misses, log) = sorted(process.communicate(timeout=300) for process in processes)
    assert (int(first_misses), int(second_misses)) == (0, 1)
    assert b"compiling" in log
