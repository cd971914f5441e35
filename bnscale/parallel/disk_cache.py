"""Values that a worker keeps on its local disk. The files have no name, so they vanish with the worker."""

import os
import pickle
import shutil
import tempfile
import weakref
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil
from distributed import get_worker

_MIN_FREE_FRACTION = 0.1  # of the disk


class DiskValue:
    """Stores `value` under `directory`. A worker that it is sent to receives `value` itself."""

    def __init__(self, value: Any, directory: str) -> None:
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115  closed when this object is collected
        weakref.finalize(self, self._file.close)
        pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)
        self._file.flush()
        self._size = self._file.tell()

    def load(self) -> Any:
        """Return the value. Several threads may call this at once."""
        return pickle.loads(self._read_bytes())

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._read_bytes(),)

    def _read_bytes(self) -> bytes:
        return os.pread(self._file.fileno(), self._size, 0)


def store_on_disk(value: Any) -> DiskValue | None:
    """Write `value` to the current worker's local directory. Return None if that is nearly full, or is in memory."""
    directory = get_worker().local_directory
    with suppress(OSError):
        usage = shutil.disk_usage(directory)
        if usage.free > _MIN_FREE_FRACTION * usage.total and not _is_in_memory(directory):
            return DiskValue(value, directory)
    return None


@cache
def _is_in_memory(directory: str) -> bool:
    mounts = [
        part for part in psutil.disk_partitions(True) if Path(directory).resolve().is_relative_to(part.mountpoint)
    ]
    return bool(mounts) and max(mounts, key=lambda part: len(part.mountpoint)).fstype in ("tmpfs", "ramfs")
