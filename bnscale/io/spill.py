"""Spilling parsed blocks to disk, so that a file of any size is read in bounded memory."""

import os
import pickle
import threading
import weakref
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np

MAX_IN_MEMORY_BYTES = 1 << 26


class SpillFile:
    """An anonymous temporary file, deleted when its last `SpilledValue` is released or the process exits."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(MAX_IN_MEMORY_BYTES)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def store(self, value: Any) -> "SpilledValue":
        content = pickle.dumps(value, protocol=5)
        with self._lock:
            start = self._file.seek(0, os.SEEK_END)
            self._file.write(content)
        return SpilledValue(self, slice(start, start + len(content)))

    def __getitem__(self, byte_range: slice) -> bytes:
        with self._lock:
            self._file.seek(byte_range.start)
            return self._file.read(byte_range.stop - byte_range.start)


@dataclass(frozen=True)
class SpilledValue:
    storage: SpillFile | bytes
    byte_range: slice

    def load(self) -> Any:
        return pickle.loads(self.storage[self.byte_range])

    def __reduce__(self) -> tuple[Any, ...]:
        """Embed the bytes, because another process cannot access the spill file."""
        return SpilledValue, (self.storage[self.byte_range], slice(None))


def downcast_to_float32(values: np.ndarray) -> np.ndarray:
    """Return `values` as float32 if that is lossless, as it is for counts, and unchanged otherwise."""
    with np.errstate(over="ignore"):
        downcast = values.astype(np.float32)
    return downcast if ((downcast == values) | np.isnan(downcast)).all() else values
