"""Hiding Dask's log while bnscale owns the cluster or the client."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from bnscale.parallel.shared_context import SharedContext

_LOGGER_NAMES = ("distributed", "distributed.client", "distributed.gc")  # those to which Dask assigns a level


@contextmanager
def _raise_log_levels() -> Iterator[None]:
    """Dask's `silence_logs` only affects its own handler, which it omits after `logging.basicConfig()`."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, _LOGGER_NAMES):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


SILENCED_DASK_LOGS = SharedContext(_raise_log_levels)
