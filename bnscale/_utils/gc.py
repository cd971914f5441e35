"""Garbage collector tuning. Full collections during imports free nothing and take 10% of a small run."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_FULL_COLLECTION_THRESHOLD = 100  # younger-generation collections between two full ones; Python's default is 10


@contextmanager
def raise_gc_threshold() -> Iterator[None]:
    """Make full garbage collections less frequent within the block."""
    young, middle, oldest = gc.get_threshold()
    if oldest >= _FULL_COLLECTION_THRESHOLD:  # possibly set by a job in another thread, which will restore it
        yield
        return
    gc.set_threshold(young, middle, _FULL_COLLECTION_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, oldest)
