"""The config and the command that repeat a run, without the directories and credentials of its locations."""

import json
import posixpath
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

_LITERAL_SETTINGS = ("missing", "layer", "names", "sheet", "time")  # text that is no location, whatever it resembles
_WILDCARD = re.compile(r"[*\[]|\?(?!.*=)")
_YAML_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class RerunInstructions(NamedTuple):
    config: str  # YAML
    command: str
    input_files: list[str]  # the local ones, as `config` names them


def shorten_location(location: str) -> str:
    """Remove the directories of `location`, and a URL's credentials and query string, which may hold a signature."""
    if _is_local(location):
        parts = location.rstrip("/").split("/")
        return "/".join(parts[next((index for index, part in enumerate(parts) if _WILDCARD.search(part)), -1) :])
    url = re.sub(r"(?<=://)[^/]*@|\?.*", "", location).rstrip("/")
    return re.sub(r"(://[^/]*)/.*/", r"\1/…/", url)


def build_rerun_instructions(config: Mapping[str, Any]) -> RerunInstructions:
    """Format the whole of a run's `config`, whose files are then expected beside it.

    The cluster section is omitted: it does not affect the result, and names hosts, accounts and directories.
    """
    short_names: dict[str, str] = {}

    def shorten(value: Any) -> Any:
        if not (isinstance(value, str) and (value.startswith("/") or "://" in value)):
            return value
        if value not in short_names:
            name = shorten_location(value)
            is_taken = name in short_names.values() and _is_local(value)
            short_names[value] = posixpath.join(f"input{len(short_names) + 1}", name) if is_taken else name
        return short_names[value]

    prior = config["knowledge"].get("prior_network")
    needs_prior_file = str(prior).startswith("DataFrame with ")
    lines = []
    for section, settings in config.items():
        if section in ("cluster", "output"):
            continue
        lines.append(f"{section}:" if isinstance(settings, dict) else f"{section}: {_format_value(settings)}")
        for key, value in settings.items() if isinstance(settings, dict) else ():
            if key == "tiers":
                value = list(map(shorten, value))
            lines.append(f"  {key}: {_format_value(value if key in _LITERAL_SETTINGS else shorten(value))}")
    command = "bnscale run config.yaml --out rerun"
    command += " --set data.path=FILE" * (config["data"]["path"] is None)
    command += " --set knowledge.prior_network=PRIOR_FILE" * needs_prior_file
    return RerunInstructions("\n".join(lines) + "\n", command, list(filter(_is_local, short_names.values())))


def _is_local(location: str) -> bool:
    return "://" not in location or location.startswith("file://")


def _format_value(value: Any) -> str:
    """Format `value` as JSON, which is YAML once the characters that YAML does not allow are escaped."""
    return _YAML_UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(value, ensure_ascii=False))
