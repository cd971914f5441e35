"""Mutual exclusion of runs in one output directory. A killed run's lock is released or expires."""

import errno
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import locket

from bnscale._utils.progress import log
from bnscale.exceptions import InputError
from bnscale.io.directory import Directory

LEASE_SECONDS = 45.0  # longer than compiling a kernel blocks other threads
_RENEWALS_PER_LEASE = 9
_UNSUPPORTED_LOCK_ERRORS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL, 524)  # ENOTSUPP

LockCheck = Callable[[], None]  # raises InputError if the lock has been lost


@contextmanager
def lock_directory(directory: Directory) -> Iterator[LockCheck]:
    """Lock `directory` for the duration of the block, or raise InputError if another run holds the lock."""
    if directory.is_local and (lock := _acquire_file_lock(directory)):
        try:
            yield lambda: None
        finally:
            lock.release()
    else:
        with _acquire_lease(directory) as check_lease:
            yield check_lease


def _make_locked_error(directory: Directory) -> InputError:
    return InputError(f"Another run is writing to {directory}. Wait for it, or choose another output directory.")


def _acquire_file_lock(directory: Directory) -> Any:
    """Return the held lock, or None if the filesystem has no flock, as on some Lustre and NFS mounts."""
    lock = locket.lock_file(directory.get_path(".lock"), timeout=0)
    try:
        lock.acquire()
    except locket.LockError as error:
        raise _make_locked_error(directory) from error
    except OSError as error:
        if error.errno not in _UNSUPPORTED_LOCK_ERRORS:
            raise
        return None
    return lock


@contextmanager
def _acquire_lease(directory: Directory) -> Iterator[LockCheck]:
    """Without file locks, the holder periodically rewrites a numbered lease file. A run that sees no change
    for LEASE_SECONDS may create the next one, which the store allows only one run to do. No clocks are compared."""
    if previous_leases := _list_leases(directory):
        _wait_for_expiry(directory, previous_leases[max(previous_leases)])
    name, owner_id = f".lock-{max(previous_leases, default=0) + 1}", uuid.uuid4().hex.encode()
    try:
        _write_lease(directory, name, owner_id, is_new=True)
    except FileExistsError as error:
        raise _make_locked_error(directory) from error
    is_released = threading.Event()

    def is_owner() -> bool:
        return (directory.read(name) or b"").startswith(owner_id)

    def update_lease() -> None:
        while not is_released.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with suppress(Exception):  # each store has different exception types, and the next renewal may succeed
                if not is_owner():
                    return
                _write_lease(directory, name, owner_id + uuid.uuid4().hex.encode(), is_new=False)

    def check_lease() -> None:
        if not is_owner() or set(_list_leases(directory).values()) - {name, *previous_leases.values()}:
            raise _make_locked_error(directory)

    renewal_thread = threading.Thread(target=update_lease, daemon=True)
    renewal_thread.start()
    try:
        check_lease()
        directory.remove(previous_leases.values())
        yield check_lease
    finally:
        is_released.set()
        renewal_thread.join()
        if is_owner():
            directory.remove([name])


def _write_lease(directory: Directory, name: str, contents: bytes, is_new: bool) -> None:
    if directory.is_local:  # pipe_file would neither create exclusively nor rewrite without truncating
        with open(directory.get_path(name), "xb" if is_new else "r+b") as file:
            file.write(contents)
    else:
        directory.filesystem.pipe_file(directory.get_path(name), contents, mode="create" if is_new else "overwrite")


def _list_leases(directory: Directory) -> dict[int, str]:
    return {int(match[1]): name for name in directory.list_names() if (match := re.fullmatch(r"\.lock-(\d+)", name))}


def _wait_for_expiry(directory: Directory, name: str) -> None:
    log.info("%s is locked; waiting up to %.0f s for the lease to expire", directory, LEASE_SECONDS)
    initial_contents, deadline = directory.read(name), time.monotonic() + LEASE_SECONDS
    while initial_contents is not None and time.monotonic() < deadline:
        time.sleep(LEASE_SECONDS / _RENEWALS_PER_LEASE / 2)
        if directory.read(name) != initial_contents:
            raise _make_locked_error(directory)
