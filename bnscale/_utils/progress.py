"""Logging, and the timing and progress display of a run's stages."""

import logging
import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta

from bnscale._utils.progress_bars import NotebookBar, UpdateBar, is_notebook, show_terminal_bar

log = logging.getLogger("bnscale")
progress_log = logging.getLogger("bnscale.steps")  # debug records whose args are (stage, fraction done, note)

_LOG_INTERVAL_SECONDS = 10.0


class StageProgress:
    """The progress of the stage `name`, passed to `update_bar` or, without a bar, logged periodically."""

    def __init__(self, name: str, update_bar: UpdateBar | None) -> None:
        self._name, self._update_bar = name, update_bar
        self._last_log_time, self._fraction_done = time.monotonic(), 0.0
        # The (time, fraction done) from which the rate is measured. It excludes the first step, which may compile.
        self._baseline: tuple[float, float] | None = None
        progress_log.debug("%s: %.2f %s", name, 0.0, "")

    def update(self, fraction_done: float, note: str = "") -> None:
        """Report that `fraction_done` (0 to 1) of the stage is complete, with an optional `note` to display."""
        progress_log.debug("%s: %.2f %s", self._name, fraction_done, note)
        now = time.monotonic()
        if self._baseline is None or fraction_done < self._fraction_done:  # a decrease means that the total has grown
            self._baseline = (now, fraction_done)
        elif now - self._baseline[0] < 1:  # concurrent tasks finish together
            self._baseline = (self._baseline[0], fraction_done)
        self._fraction_done = fraction_done
        start_time, start_fraction = self._baseline
        remarks = [note] if note else []
        if start_fraction < fraction_done < 1:
            seconds = round((now - start_time) * (1 - fraction_done) / (fraction_done - start_fraction))
            remarks.insert(0, f"about {timedelta(seconds=seconds)} remaining")
        if self._update_bar:
            self._update_bar(fraction_done, "; ".join(remarks))
        elif 0 < fraction_done < 1 and now - self._last_log_time >= _LOG_INTERVAL_SECONDS:
            self._last_log_time = now
            log.info("%s: %.0f%%%s", self._name, 100 * fraction_done, ", " * bool(remarks) + "; ".join(remarks))


class StageTimer:
    """The duration of each stage, and the time that remains of the run's budget of `max_seconds`."""

    def __init__(self, max_seconds: float | None = None) -> None:
        self.seconds: dict[str, float] = {}
        self._deadline = time.monotonic() + (math.inf if max_seconds is None else max_seconds)
        self._notebook_bar = NotebookBar()

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @contextmanager
    def measure_stage(self, name: str) -> Iterator[StageProgress]:
        """Add the duration of the block to the stage `name`, and yield that stage's progress display."""
        start_time = time.monotonic()
        with self._show_bar(name) as update_bar:
            yield StageProgress(name, update_bar)
            self.seconds[name] = self.seconds.get(name, 0.0) + time.monotonic() - start_time

    def _show_bar(self, name: str) -> AbstractContextManager[UpdateBar | None]:
        if threading.current_thread() is not threading.main_thread():  # a task, such as a cross-validation fold
            return nullcontext()
        if is_notebook():
            return self._notebook_bar.show_stage(name, self.seconds) if log.level <= logging.INFO else nullcontext()
        return show_terminal_bar(name) if sys.stderr and sys.stderr.isatty() else nullcontext()


class StderrHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which a progress bar replaces to keep log lines above itself."""

    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


class _FallbackHandler(StderrHandler):
    """Writes a record only while the user has configured no handler that would write it too."""

    def emit(self, record: logging.LogRecord) -> None:
        if log.handlers == [self] and not logging.root.handlers:
            super().emit(record)


@contextmanager
def deduplicate_logs() -> Iterator[None]:
    """Log each message only once within the block, for work that is repeated with other settings."""
    first_records: dict[str, logging.LogRecord] = {}

    def is_new(record: logging.LogRecord) -> bool:
        return first_records.setdefault(record.getMessage(), record) is record

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def set_log_handler(handler: logging.Handler, quiet: bool = False) -> None:
    """Send bnscale's log to `handler` alone. If `quiet`, log only warnings."""
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.WARNING if quiet else logging.INFO)


# A notebook or a REPL shows what the command would log. A script's logging is left to the script.
if hasattr(sys, "ps1"):
    log.addHandler(_FallbackHandler())
    log.setLevel(log.level or min(logging.root.level, logging.INFO))
