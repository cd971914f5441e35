"""The exception for invalid input, and functions that format its messages."""

from collections.abc import Iterable


class InputError(ValueError):
    """An invalid config or input. The message names the cause and the fix."""


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the closest match to `name` in `valid_names`, or "" if none is close."""
    from difflib import get_close_matches  # imported lazily to keep `bnscale --help` fast

    spellings = {valid_name.casefold(): valid_name for valid_name in valid_names}
    matches = get_close_matches(name.casefold(), spellings, n=1, cutoff=0.55)
    return f" Did you mean {spellings[matches[0]]!r}?" if matches else ""


def format_name_list(names: Iterable[str], max_count: int = 5) -> str:
    """Quote the first `max_count` of `names`, and count the rest."""
    names = list(names)
    listed = ", ".join(repr(name) for name in names[:max_count])
    return listed if len(names) <= max_count else f"{listed} and {len(names) - max_count:,} more"


def make_open_error(name: str, location: str, error: Exception) -> InputError:
    """Describe the `error` from opening the path or URL `location`, which the message calls `name`."""
    hint = f" {format_install_hint('s3')}" if isinstance(error, ImportError) and location.startswith("s3") else ""
    return InputError(f"Cannot open {name}: {str(error).rstrip('.')}.{hint}")


def format_memory_error(error: MemoryError) -> str:
    """Describe the failed allocation `error`, and how to need less memory."""
    return (
        f"Out of memory{f' ({error})' if str(error) else ''}. Allow more memory (check `ulimit -v`), lower "
        "cluster.workers, or select fewer variables with data.variables or knowledge.regulators."
    )


def format_install_hint(extra: str) -> str:
    """Explain how to install `extra` from the checkout, because the name bnscale on PyPI is not this project's."""
    return f'Run `pip install ".[{extra}]"` in the bnscale checkout.'
