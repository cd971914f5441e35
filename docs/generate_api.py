"""Writes docs/api.md from the signatures and docstrings of the public names. Run it with `make docs`."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import bnscale

PAGE = Path(__file__).with_name("api.md")
# A name's section is the first whose prefix its module has.
SECTIONS = {
    "Learning": ("bnscale.api", "bnscale.exceptions"),
    "Results": ("bnscale.results", "bnscale.models.effects"),
    "Fitting": ("bnscale.models.fitting", "bnscale.models.checking", "bnscale.models.classifiers"),
    "Queries": ("bnscale.models.inference", "bnscale.models.prediction", "bnscale.models.structure"),
    "Networks": ("bnscale.models",),
}
INTRODUCTION = """\
<!-- Generated from the docstrings by `make docs`. Do not edit. -->

# API reference

Every name is an attribute of `bnscale`. See [Python](python.md) for notebooks, logging and plots.
"""


def render_reference() -> str:
    """Return the contents of the page."""
    names: dict[str, list[str]] = {title: [] for title in SECTIONS}
    for name in sorted(bnscale.__all__, key=lambda name: (name != "learn", name.casefold())):
        module = getattr(bnscale, name).__module__
        names[next(title for title, prefixes in SECTIONS.items() if module.startswith(prefixes))].append(name)
    index = [
        f"| {title} | {', '.join(f'[`{name}`](#{_get_anchor(name)})' for name in members)} |"
        for title, members in names.items()
    ]
    blocks = [INTRODUCTION, "\n".join(["| section | names |", "|---|---|", *index])]
    for title, members in names.items():
        blocks += [f"## {title}", *(block for name in members for block in _render_name(name))]
    return "\n\n".join(block.rstrip() for block in blocks) + "\n"


def _get_anchor(name: str) -> str:
    return f"class-{name.lower()}" if inspect.isclass(getattr(bnscale, name)) else name


def _render_name(name: str) -> Iterator[str]:
    value = getattr(bnscale, name)
    yield f"### class `{name}`" if inspect.isclass(value) else f"### `{name}`"
    if not inspect.isclass(value) or (inspect.isfunction(value.__init__) and name not in ("Result", "Effect")):
        yield textwrap.indent(_format_call(name, value), "    ")
    yield _convert_docstring(value.__doc__)
    for member_name, member in vars(value).items() if inspect.isclass(value) else ():
        is_property = isinstance(member, property | cached_property)
        # Members without a docstring are internal.
        if not member_name.startswith("_") and (is_property or inspect.isfunction(member)) and member.__doc__:
            yield f"#### `{name}.{member_name}`"
            if not is_property:
                yield textwrap.indent(_format_call(member_name, member), "    ")
            yield _convert_docstring(member.__doc__)


def _format_call(name: str, function: Any) -> str:
    """Omit the annotations, whose text depends on the versions of Python and NumPy."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return textwrap.fill(f"{name}{inspect.Signature(parameters)}", 110, subsequent_indent="    ")


def _convert_docstring(docstring: str) -> str:
    """Turn the Args section of `docstring` into a list, and its Example section into a code block."""

    def convert_arguments(match: re.Match[str]) -> str:
        return re.sub(r"^(\w+):", r"- `\1`:", textwrap.dedent(match[1]), flags=re.MULTILINE)

    text = re.sub(r"Args:\n((?:    .*\n?)+)", convert_arguments, inspect.cleandoc(docstring))
    return text.replace("Example:\n", "Example:\n\n")


if __name__ == "__main__":
    PAGE.write_text(render_reference(), encoding="utf-8")
