"""Removing the passwords and tokens in URLs from run.json, logs and error messages."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from bnscale._utils.progress import log

# A password may contain a slash, as AWS keys do. An equals sign distinguishes a query from a glob's "?".
_PASSWORD = re.compile(r"://[^/:@]*(:(?!\d+/|:\w+://).+@)")
_TOKEN = re.compile(r"https?(://[^/:@]+@)")
_QUERY = re.compile(r"://[^?]*(\?.*=.*)")


class SecretRedactor:
    """Masks the secrets of the URLs in `settings`, a string or a JSON value."""

    def __init__(self, settings: Any) -> None:
        self._masks = {
            secret: mask
            for text in _iter_strings(settings)
            for pattern, mask in ((_QUERY, "?***"), (_PASSWORD, ":***@"), (_TOKEN, "://***@"))
            for secret in pattern.findall(text)
        }

    def redact(self, value: Any) -> Any:
        """Return the string or JSON `value` with the secrets masked."""
        if isinstance(value, Mapping):
            return {key: self.redact(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.redact(item) for item in value]
        if isinstance(value, str):
            for secret, mask in self._masks.items():
                value = value.replace(secret, mask)
        return value

    @contextmanager
    def redact_output(self) -> Iterator[None]:
        """Mask the secrets in everything that the block logs or raises."""

        def redact_record(record: logging.LogRecord) -> bool:
            record.msg, record.args = self.redact(record.getMessage()), None
            return True

        log.addFilter(redact_record)
        try:
            yield
        except Exception as error:
            if not self._masks:
                raise
            # The chained exceptions are dropped, because they may quote the URL in other forms.
            error_type = type(error) if isinstance(error, ValueError) and len(error.args) == 1 else OSError
            raise error_type(self.redact(str(error))).with_traceback(error.__traceback__) from None
        finally:
            log.removeFilter(redact_record)


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _iter_strings(item)
