"""The location of a run's checkpoints, and the policy for when to write one.

Every stage is a function of the data, the settings and the seed, so a checkpoint only saves time. One that is missing,
corrupt or unwritable changes no result.
"""

import copy
import hashlib
import json
import math
import re
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import getitem
from typing import Any, TypeVar

from bnscale._utils.build_id import get_build_id
from bnscale._utils.progress import log
from bnscale.io.checkpoints.archive import ArchiveWriter, read_archive
from bnscale.io.directory import Directory
from bnscale.parallel.executor import Executor, Future

T = TypeVar("T")

_FILE_PATTERN = re.compile(r"(?P<name>[a-z]+)-(?P<run_id>[0-9a-f]{16})-[0-9a-f]{12}\.zip")
# These hold only graphs and their scores. Any other may reveal rows: so does a joint table, or a few rows' Gram matrix.
_ROW_FREE_CHECKPOINTS = ("restarts", "search", "descent", "chains", "bags", "method", "ranking")
_REUSABLE_INTERVAL_FRACTION = 1 / 30  # less work justifies a checkpoint that later runs can also use
_MIN_WORK_TO_WRITE_RATIO = 20  # writing checkpoints takes at most about 5% of the time
_WRITE_BYTES_PER_SECOND = 4e8
_PAGE_CACHE_BYTES = 5e8  # the operating system buffers about this much without waiting for the disk


@dataclass(frozen=True)
class CheckpointStore:
    """The checkpoints of one run, which is identified by its data, its settings except budgets, and the build ID."""

    directory: Directory | None = None  # None disables checkpoints
    run_id: str = ""
    interval: float = 30.0  # seconds between saves; 0 saves at every opportunity

    @classmethod
    def from_output_directory(cls, output: Directory, identity: Any, interval: float) -> "CheckpointStore":
        """Open the store under `output` for the run with the JSON value `identity`, saving every `interval` seconds."""
        return cls(output / "checkpoints", _hash_json([identity, get_build_id()])[:16], interval)

    def open_checkpoint(self, name: str, *depends_on: Any) -> "Checkpoint":
        """Open the checkpoint `name`. `depends_on` are JSON values that, with the run ID, determine its contents."""
        return Checkpoint(self, name, f"{name}-{self.run_id}-{_hash_json(depends_on)[:12]}.zip")

    @property
    def is_empty(self) -> bool:
        return not self._list_files()

    @property
    def has_row_data(self) -> bool:
        return any(file["name"] not in _ROW_FREE_CHECKPOINTS for file in self._list_files())

    def remove_row_data(self) -> None:
        """Remove the checkpoints, of any run, that may reveal input rows."""
        if self.directory:
            self.directory.remove_temporary_files()
            self.directory.remove(file[0] for file in self._list_files() if file["name"] not in _ROW_FREE_CHECKPOINTS)

    def prune(self, keep: Collection[str] = ()) -> None:
        """Remove all checkpoints except those of this run whose names are in `keep`."""
        if self.directory is None:
            return
        self.directory.remove_temporary_files()
        files = self._list_files()
        self.directory.remove(file[0] for file in files if file["run_id"] != self.run_id or file["name"] not in keep)
        if not self.directory.filesystem.async_impl:
            with suppress(OSError):
                self.directory.filesystem.rmdir(self.directory.path)

    def _list_files(self) -> list[re.Match[str]]:
        return list(filter(None, map(_FILE_PATTERN.fullmatch, self.directory.list_names()))) if self.directory else []


NULL_STORE = CheckpointStore()


class Checkpoint:
    """The checkpoint of one stage. Open it when the stage begins, because it measures work from that time."""

    def __init__(self, store: CheckpointStore, name: str, file_name: str) -> None:
        self._directory, self._interval, self._name, self._file_name = store.directory, store.interval, name, file_name
        self._last_save_time, self._save_delay = time.monotonic(), store.interval
        self._pending_save: Future[str | None] | None = None

    @property
    def is_due(self) -> bool:
        """Whether enough time has passed since the last save, or the start, to save again."""
        return time.monotonic() - self._last_save_time >= self._save_delay

    @property
    def is_worth_saving(self) -> bool:
        """Like `is_due`, for a result that later runs with a larger budget can also use."""
        min_seconds = _REUSABLE_INTERVAL_FRACTION * self._interval
        return self._directory is not None and time.monotonic() - self._last_save_time >= min_seconds

    def get_part(self, index: int, restarts_timer: bool = False) -> "Checkpoint":
        """Return the checkpoint for the additional file `index` of the same stage.

        If `restarts_timer`, it measures work from now instead of from the start of the stage.
        """
        part = copy.copy(self)
        part._file_name = f"{self._file_name.rpartition('-')[0]}-{_hash_json([self._file_name, index])[:12]}.zip"
        part._last_save_time = time.monotonic() if restarts_timer else self._last_save_time
        return part

    def load(self) -> Any:
        """Return the saved value, or None."""
        return self._try_load(lambda: _read_file(self._directory, self._file_name))

    def save(self, value: Any) -> None:
        """Write `value`. A failure only logs a warning."""
        start_time = time.monotonic()
        if self._directory:
            self._warn_if_failed(_write_file(self._directory, self._file_name, value))
        self._last_save_time = time.monotonic()
        if self._interval:
            self._save_delay = max(self._interval, _MIN_WORK_TO_WRITE_RATIO * (self._last_save_time - start_time))

    def load_or_compute(self, compute: Callable[[], T]) -> T:
        """Return the saved value, or else call `compute` and save its result if a save is due."""
        if (value := self.load()) is None:
            value = compute()
            if self.is_due:
                self.save(value)
        return value

    def load_on_worker(self, executor: Executor) -> tuple[Any, Future[Any]] | None:
        """Return the (metadata, payload) of `save_on_worker`, or None. The payload remains on `executor`."""

        def load_pair() -> tuple[Any, Future[Any]]:
            pair = executor.submit(_read_file, self._directory, self._file_name)
            return executor.call(getitem, pair, 0), executor.submit(getitem, pair, 1)

        return self._try_load(load_pair)

    def save_on_worker(self, executor: Executor, metadata: Any, payload: Future[Any]) -> None:
        """Save small `metadata` and a large `payload` from a worker of `executor`, unless recomputing is faster."""
        self._start_save(executor, metadata, payload)
        self.wait_until_saved()

    def save_in_background(self, executor: Executor, metadata: Any, payload: Sequence[Future[Any]]) -> None:
        """Like `save_on_worker`, if a save is due and none is in progress. Call `wait_until_saved` at the end."""
        if self.is_due and (self._pending_save is None or self._pending_save.done() or not self._interval):
            self.wait_until_saved()
            self._start_save(executor, metadata, payload)
            self._last_save_time = time.monotonic()

    def wait_until_saved(self) -> None:
        """Wait for the worker that is writing this checkpoint, if any."""
        if self._pending_save is not None:
            failure, self._pending_save = self._pending_save.result(), None
            self._warn_if_failed(failure)

    def _start_save(self, executor: Executor, metadata: Any, payload: Any) -> None:
        if self._directory and self.is_worth_saving:
            work_seconds = time.monotonic() - self._last_save_time if self._interval else math.inf
            max_bytes = _PAGE_CACHE_BYTES + work_seconds / _MIN_WORK_TO_WRITE_RATIO * _WRITE_BYTES_PER_SECOND
            arguments = self._directory, self._file_name, metadata, payload, max_bytes
            self._pending_save = executor.submit(_write_pair, *arguments, is_urgent=True)

    def _try_load(self, load: Callable[[], Any]) -> Any:
        if self._directory is None or self._file_name not in self._directory.list_names():
            return None
        try:
            value = load()
        except Exception as error:  # corruption can raise any exception, and must only cost a recomputation
            log.warning("cannot read the checkpoint %s (%s); recomputing it", self._file_name, error)
            return None
        log.info("resuming from the %s checkpoint", self._name)
        return value

    def _warn_if_failed(self, failure: str | None) -> None:
        if failure:
            log.warning("cannot write the %s checkpoint: %s", self._name, failure)


def _hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _read_file(directory: Any, file_name: str) -> Any:
    with directory.open(file_name) as file:
        return read_archive(file)


def _write_file(directory: Directory, file_name: str, value: Any, max_bytes: float = math.inf) -> str | None:
    """Return an error message on failure, in which case the previous checkpoint is unchanged."""
    try:
        writer = ArchiveWriter(value)
        if writer.byte_count <= max_bytes:
            directory.create(0o700)  # statistics may contain data rows, which other users must not read
            directory.write(file_name, writer.write, is_durable=False)  # the checksums detect corruption
    except Exception as error:  # each filesystem has different exception types, and the run can continue
        return str(error)
    return None


def _write_pair(directory: Directory, file_name: str, metadata: Any, payload: Any, max_bytes: float) -> str | None:
    # Without this check, a worker on another machine would create the directory on its local disk.
    with suppress(Exception):
        if directory.filesystem.exists(f"{directory.path.rpartition('/')[0]}/run.json"):
            return _write_file(directory, file_name, (metadata, payload), max_bytes)
    return "the workers cannot access the output directory"
