"""The reference pages agree with the code, and the manual's links resolve."""

import re
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest
from pydantic import BaseModel

import bnscale
from bnscale.config.loader import Config, list_setting_names, make_config
from bnscale.config.presets import get_preset_defaults
from bnscale.results.schemas import TABLE_SCHEMAS
from docs import generate_api
from tests.support import make_gaussian_frame

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("jobs/*.md"), *ROOT.glob("deploy/*.md")]


def read_quoted_words(page):
    return find_quoted_words((ROOT / "docs" / f"{page}.md").read_text())


def find_quoted_words(text):
    return {word for quoted in re.findall(r"`([^`\n]+)`", text) for word in re.findall(r"[\w-]+", quoted)}


def read_sections(path):
    """Return the text under each heading of the page at `path`, by the heading's anchor."""
    parts = re.split(r"^#+ (.*)", path.read_text(), flags=re.MULTILINE)[1:]
    anchors = (re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in parts[::2])
    return dict(zip(anchors, parts[1::2], strict=True))


def read_config_rows(anchor):
    """Return the documented value and the whole row of each key in the section `anchor` of the config reference."""
    text = read_sections(ROOT / "docs" / "config.md")[anchor]
    return {row[1]: (row[2], row[0]) for row in re.finditer(r"^\| `([\w.]+)` \| (?:`(.+?)` )?\|.*", text, re.MULTILINE)}


def iter_types(annotation):
    yield annotation
    for argument in get_args(annotation):
        yield from iter_types(argument)


def iter_config_sections(prefix="", section=Config):
    """Yield the dotted prefix, the model and the scalar keys of `section` and of each subsection."""
    keys = []
    for key, field in section.model_fields.items():
        models = [kind for kind in iter_types(field.annotation) if isinstance(kind, type(BaseModel))]
        if models:
            yield from iter_config_sections(f"{prefix}{key}.", models[0])
        else:
            keys.append(key)
    yield pytest.param(prefix, section, keys, id=prefix or "top")


@pytest.mark.parametrize(("prefix", "section", "keys"), list(iter_config_sections()))
def test_config_reference_has_the_keys_defaults_and_choices_of_the_schema(prefix, section, keys):
    rows = read_config_rows(prefix.replace(".", "") or "config-reference")
    assert sorted(rows) == sorted(keys)
    assert {prefix + key for key in keys} <= set(list_setting_names())
    for key, (default, row) in rows.items():
        field = section.model_fields[key]
        assert getattr(section(**{key: default}), key) == field.default if default else field.default in (None, []), key
        literals = (kind for kind in iter_types(field.annotation) if get_origin(kind) is Literal)
        assert {choice for kind in literals for choice in get_args(kind)} <= find_quoted_words(row), key


def test_config_reference_has_the_values_of_the_preset():
    documented = {key: value for key, (value, _) in read_config_rows("the-expression-preset").items()}
    expected = get_preset_defaults({"preset": "expression"})
    assert documented.keys() == expected.keys()
    assert make_config(documented) == make_config(expected)


def test_api_reference_is_current():
    assert generate_api.PAGE.read_text() == generate_api.render_reference(), "Run `make docs`."


def test_readme_comparison_quotes_the_linked_benchmarks():
    sections, number = read_sections(ROOT / "docs" / "benchmarks.md"), r"\b\d+(?:[.,]\d+)*"
    rows = re.findall(r"^\| \[.*?benchmarks.md#([\w-]+)\)(.*)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert rows
    for anchor, row in rows:
        assert set(re.findall(number, row)) <= set(re.findall(number, sections[anchor])), row


def test_every_declared_table_and_column_is_documented():
    declared = {*TABLE_SCHEMAS, *(column.name for columns in TABLE_SCHEMAS.values() for column in columns)}
    assert declared - read_quoted_words("outputs") - read_quoted_words("screens") == set()


@pytest.mark.parametrize("method", ["mcmc", "bagged"])
def test_every_run_key_is_documented(client, method):
    result = bnscale.learn(make_gaussian_frame(4, 100), method={"name": method, "max_steps": 40})
    assert set(result.run) - read_quoted_words("outputs") == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in read_sections(target), f"{path}#{anchor}"
