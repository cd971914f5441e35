"""Locks an output directory for one run, from its first checkpoint to its last file."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from bnscale._utils.progress import log
from bnscale.exceptions import InputError
from bnscale.io.checkpoints.store import CheckpointStore
from bnscale.io.directory import Directory
from bnscale.io.locks import LockCheck, lock_directory
from bnscale.results.result import Result
from bnscale.results.store import contains_result, get_run_identity, is_finished, write_result, write_run_record

# An earlier result stays complete while it is being replaced, so run.json cannot show that the new run was interrupted.
_UNFINISHED_MARKER = ".unfinished"
_REUSABLE_CHECKPOINTS = ("restarts",)
_TIME_LIMITED_CHECKPOINTS = ("chains", "bags")


@dataclass(frozen=True)
class OutputDirectory:
    directory: Directory
    store: CheckpointStore
    check_lock: LockCheck

    def commit_result(self, result: Result) -> None:
        """Write `result`, and keep only the checkpoints without row data that a run with a larger budget can use."""
        self.check_lock()
        try:
            self.store.remove_row_data()  # first, so that no interruption leaves rows beside the result
            write_result(result, self.directory)
        except OSError as error:
            cause = f"Cannot write the results to {self.directory}: {error.strerror or error}."
            raise OSError(f"{cause} Once that is fixed, the same command resumes the run.") from error
        is_timed_out = result.run["config"]["method"]["max_seconds"] and not result.converged
        self.store.prune(keep=_REUSABLE_CHECKPOINTS + (_TIME_LIMITED_CHECKPOINTS if is_timed_out else ()))
        self.directory.remove([_UNFINISHED_MARKER])


@contextmanager
def lock_output_directory(
    directory: Directory, request: Mapping[str, Any], overwrite: bool
) -> Iterator[OutputDirectory | None]:
    """Lock `directory` for `request`, a partial run.json. Yield None if it already contains the result."""
    interval = request["config"]["cluster"]["checkpoint_seconds"]
    store = CheckpointStore.from_output_directory(directory, get_run_identity(request), interval)
    with ExitStack() as stack:
        with directory.translate_errors("write to"):
            if must_run := not is_finished(directory, request, overwrite):
                directory.create()
                check_lock = stack.enter_context(lock_directory(directory))
                must_run = not is_finished(directory, request, overwrite)  # another run may have just finished
            was_empty = must_run and _mark_running(directory, store, request, overwrite)
        if not must_run and store.has_row_data:
            _remove_stale_row_data(directory, store)
        try:
            yield OutputDirectory(directory, store, check_lock) if must_run else None
        except (KeyboardInterrupt, SystemExit):
            log.warning("interrupted; the same command resumes the run")
            raise
        except InputError:
            # There is no work to protect, so the corrected job need not be rejected as a different run.
            if was_empty and store.is_empty:
                check_lock()
                directory.remove(["run.json", _UNFINISHED_MARKER])
            raise


def _remove_stale_row_data(directory: Directory, store: CheckpointStore) -> None:
    """Remove the rows that an earlier release, or an interrupted extension, left beside a finished result."""
    try:
        with lock_directory(directory):
            store.remove_row_data()
    except (InputError, OSError) as error:  # the result is still valid if the directory is locked or read-only
        log.warning("cannot remove the input rows in %s: %s", store.directory, error)


def _mark_running(directory: Directory, store: CheckpointStore, request: Mapping[str, Any], overwrite: bool) -> bool:
    """Mark `directory` as in use, and return whether it contained no run."""
    names = directory.list_names()
    directory.remove_temporary_files()
    if overwrite and _UNFINISHED_MARKER not in names:
        store.prune()
    if not contains_result(directory):
        write_run_record(directory, {"status": "running", **request})
    directory.write(_UNFINISHED_MARKER, lambda file: None)
    return "run.json" not in names
