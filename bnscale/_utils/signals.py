"""Graceful shutdown on SIGTERM."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn


@contextmanager
def raise_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into SystemExit in the block. The default action would leave SLURM jobs running and a URL locked."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _raise_system_exit)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _raise_system_exit(signal_number: int, _frame: Any) -> NoReturn:
    signal.signal(signal_number, signal.SIG_DFL)  # a second signal terminates the process immediately
    raise SystemExit(128 + signal_number)
