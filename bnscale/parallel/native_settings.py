"""Settings of BLAS and malloc that apply only while bnscale computes, since the process may be the caller's."""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module

import psutil
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

from bnscale.parallel.shared_context import SharedContext

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # parameters of glibc's mallopt
_DEFAULT_MMAP_THRESHOLD_BYTES = 128 << 10
_MAX_HEAP_ALLOCATION_BYTES = 32 << 20  # the upper limit of glibc's dynamic mmap threshold
_SEARCH_LOCK = threading.Lock()


@contextmanager
def apply_native_settings() -> Iterator[None]:
    """Limit BLAS to one thread in the calling thread, and tune malloc, for the duration of the block.

    Tasks already use every core, and multithreaded sums round differently.
    """
    with _PROCESS_BLAS_LIMIT, _limit_blas_threads(is_thread_local=True), _MALLOC_THRESHOLDS:
        yield


@cache
def _find_libraries(is_thread_local: bool) -> list[LibController]:
    """Return the loaded thread pools whose limit applies to one thread, or else those with a process-wide limit."""
    import_module("scipy.linalg")  # it bundles a separate BLAS, and only loaded libraries can be limited
    return [pool for pool in ThreadpoolController().lib_controllers if _has_thread_local_limit(pool) == is_thread_local]


def _has_thread_local_limit(library: LibController) -> bool:
    is_openmp_openblas = library.internal_api == "openblas" and library.threading_layer == "openmp"
    return library.internal_api in ("mkl", "openmp") or is_openmp_openblas


@contextmanager
def _limit_blas_threads(is_thread_local: bool) -> Iterator[None]:
    with _SEARCH_LOCK:  # otherwise each of a worker's threads would repeat the first, slow search
        libraries = _find_libraries(is_thread_local)
    thread_counts = [library.num_threads for library in libraries]  # read first, since some libraries share a pool
    for index, library in enumerate(libraries):
        previous_count = _set_thread_count(library, 1)
        if library.internal_api == "mkl":  # 0 if the thread followed MKL's global setting
            thread_counts[index] = previous_count
    try:
        yield
    finally:
        for library, thread_count in zip(libraries, thread_counts, strict=True):
            _set_thread_count(library, thread_count)


def _set_thread_count(library: LibController, thread_count: int) -> int:
    if _has_thread_local_limit(library):
        return library.set_num_threads(thread_count)
    # threadpoolctl silently ignores every thread but the one that last took control of OpenBLAS.
    OpenBLASController.clear_controlling_thread(force=True)
    try:
        return library.set_num_threads(thread_count)
    finally:
        OpenBLASController.clear_controlling_thread()


@cache
def _get_static_malloc_thresholds() -> tuple[int, int] | None:
    """Return the mmap and trim thresholds that glibc read from the environment at startup, or None if they adapt."""
    environment = psutil.Process().environ() if platform.libc_ver()[0] == "glibc" else {}
    mmap_threshold = environment.get("MALLOC_MMAP_THRESHOLD_", str(_DEFAULT_MMAP_THRESHOLD_BYTES))
    trim_threshold = environment.get("MALLOC_TRIM_THRESHOLD_", "")
    return (int(mmap_threshold), int(trim_threshold)) if mmap_threshold.isdigit() and trim_threshold.isdigit() else None


@contextmanager
def _raise_malloc_thresholds() -> Iterator[None]:
    """Under the thresholds of Dask's nanny every array over 128 KB gets a new mapping, whose page faults are slow."""
    if original_thresholds := _get_static_malloc_thresholds():
        _set_malloc_thresholds(_MAX_HEAP_ALLOCATION_BYTES, 2 * _MAX_HEAP_ALLOCATION_BYTES)
    try:
        yield
    finally:
        if original_thresholds:
            _set_malloc_thresholds(*original_thresholds)


def _set_malloc_thresholds(mmap_bytes: int, trim_bytes: int) -> None:
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, mmap_bytes)
    mallopt(_M_TRIM_THRESHOLD, trim_bytes)


_PROCESS_BLAS_LIMIT = SharedContext(partial(_limit_blas_threads, is_thread_local=False))
_MALLOC_THRESHOLDS = SharedContext(_raise_malloc_thresholds)
