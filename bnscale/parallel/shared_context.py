"""Process-wide changes that several threads or jobs need at once."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any


class SharedContext:
    """A reference-counted context manager: the first user enters `create_context()`, and the last one exits it.

    If each user saved and restored the state itself, overlapping users would leave the change in place.
    """

    def __init__(self, create_context: Callable[[], AbstractContextManager[Any]]) -> None:
        self._create_context, self._lock = create_context, threading.Lock()
        self._stack, self._user_count = ExitStack(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._stack.enter_context(self._create_context())
            self._user_count += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._stack.close()
