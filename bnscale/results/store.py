"""Reading and writing an output directory, and checking it against a requested run."""

import json
import math
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from bnscale._utils.progress import log
from bnscale.exceptions import InputError, format_name_list
from bnscale.io.directory import Directory, Writer
from bnscale.io.locks import lock_directory
from bnscale.io.run_files import OVERWRITE_HINT, PREPROCESSING_FILE, read_finished_run, read_run_record, upgrade_config
from bnscale.results.result import Result
from bnscale.results.schemas import TABLE_SCHEMAS, convert_to_arrow

RESULT_FILES = (*(f"{name}.parquet" for name in TABLE_SCHEMAS), "report.html", PREPROCESSING_FILE)
_BUDGET_KEYS = ("tolerance", "max_steps", "max_seconds")
# Prefixes of the settings that do not identify a run. The fingerprint covers the inputs among them by content.
_IGNORED_SETTINGS = (
    *("output", "cluster.", "knowledge.", "data.path", "data.samples", "data.variables", "method.order"),
    *(f"method.{key}" for key in _BUDGET_KEYS),
)


def read_result(location: str | Path | Directory) -> Result:
    """Load the finished run in the output directory at `location`."""
    directory = Directory.from_location(location)
    return Result(*read_finished_run(directory), get_result_location(directory), directory.read(PREPROCESSING_FILE))


def get_result_location(directory: Directory) -> Path | str:
    """Return `directory` as a Path, or a URL as a string, since Path would collapse its double slash."""
    return directory.label if "://" in directory.label else Path(directory.label)


def contains_result(directory: Directory) -> bool:
    """Whether `directory` contains a complete run."""
    with suppress(InputError):
        return (read_run_record(directory) or {}).get("status") == "complete"
    return False


def is_finished(directory: Directory, request: Mapping[str, Any], overwrite: bool) -> bool:
    """Whether `directory` already contains the result of `request` (the config and fingerprint of a run record).

    Raises InputError if running `request` would replace another run's files and `overwrite` is false.
    """
    if directory.filesystem.isfile(directory.path):
        raise InputError(f"The output {directory} is a file. Set output to a directory.")
    if overwrite:
        return False
    stored = read_run_record(directory)
    if stored is None:
        if existing := format_name_list([name for name in directory.list_names() if name in RESULT_FILES]):
            raise InputError(f"{directory} already holds {existing}, but no run.json. {OVERWRITE_HINT}")
        return False
    if differences := _find_differences(stored, request):
        raise InputError(f"{directory} holds another run: it differs in {', '.join(differences)}. {OVERWRITE_HINT}")
    if stored["status"] != "complete":
        return False
    old, new = stored["config"]["method"], request["config"]["method"]
    if all(old[key] == new[key] for key in _BUDGET_KEYS):
        return True
    step_count = stored["diagnostics"].get("steps", 0)
    has_fewer_steps = new["max_steps"] not in ("auto", old["max_steps"]) and new["max_steps"] < step_count
    has_less_time = (new["max_seconds"] or math.inf) < (old["max_seconds"] or math.inf)
    if new["tolerance"] > old["tolerance"] or has_less_time or has_fewer_steps:
        budget = ", ".join(f"method.{key}={old[key]}" for key in _BUDGET_KEYS if old[key] != new[key])
        reason = f"a tighter tolerance or a larger budget ({budget})"
        raise InputError(f"{directory} holds a run with {reason}. {OVERWRITE_HINT}")
    return False


def write_result(result: Result, location: Path | Directory) -> None:
    """Write `result` to `location`. A previous result stays intact until all new files are on disk, which may fill."""
    directory = Directory.from_location(location)
    writers: dict[str, Writer] = {
        f"{name}.parquet": _make_parquet_writer(convert_to_arrow(name, table)) for name, table in result.tables.items()
    }
    try:
        writers["report.html"] = _make_text_writer(result.to_html())
    except Exception as error:  # a failure to render the report must not lose the tables
        log.warning("Could not write report.html (%r); run `bnscale report %s` to retry.", error, directory)
    if result.preprocessing_bytes:
        writers[PREPROCESSING_FILE] = methodcaller("write", result.preprocessing_bytes)
    writers["run.json"] = _make_json_writer(result.run)
    with ExitStack() as stack:
        publishers = [stack.enter_context(directory.write_temporary(name, writer)) for name, writer in writers.items()]
        write_run_record(directory, {**result.run, "status": "running"})
        directory.remove(name for name in directory.list_names() if name in RESULT_FILES and name not in writers)
        for publish in publishers:
            publish()


def write_report(result: Result, location: str | Path) -> str:
    """Write the report.html of `result` into the directory at `location`, and return its path."""
    directory = Directory.from_location(location)
    directory.write("report.html", _make_text_writer(result.to_html()))
    return str(directory / "report.html")


def add_table(result: Result, location: str | Path, name: str, table: pd.DataFrame) -> str:
    """Save `table` as `name` with `result`, the run at `location`. Rewrite its report.html, and return that path."""
    directory = Directory.from_location(location)
    page = replace(result, tables={**result.tables, name: table}).to_html()
    with directory.translate_errors("write to"), lock_directory(directory), ExitStack() as stack:
        stored = read_run_record(directory) or {}
        if (stored.get("status"), stored.get("seconds")) != ("complete", result.run["seconds"]):
            raise InputError(f"The run in {directory} was replaced after it was read.")
        writers = {
            f"{name}.parquet": _make_parquet_writer(convert_to_arrow(name, table)),
            "run.json": _make_json_writer({**stored, "tables": sorted({*stored["tables"], name})}),
            "report.html": _make_text_writer(page),
        }
        # No file is replaced until all three are on disk, which may fill.
        for publish in [stack.enter_context(directory.write_temporary(*item)) for item in writers.items()]:
            publish()
    return str(directory / "report.html")


def write_run_record(directory: Directory, run: Mapping[str, Any]) -> None:
    """Write `run` as the run.json of `directory`."""
    directory.write("run.json", _make_json_writer(run))


def _make_parquet_writer(table: pa.Table) -> Writer:
    # Floats rarely repeat, and trying a dictionary for them triples the time to write a screen's effects.
    repeating = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    return partial(pq.write_table, table, use_dictionary=repeating)


def _make_json_writer(run: Mapping[str, Any]) -> Writer:
    return _make_text_writer(json.dumps(run, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def _make_text_writer(text: str) -> Writer:
    return lambda file: file.write(text.encode())


def get_run_identity(request: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parts of `request` that determine the results, excluding the tolerance and budgets."""
    return {"fingerprint": request["fingerprint"], "settings": _flatten_settings(request["config"])}


def _find_differences(stored: Mapping[str, Any], request: Mapping[str, Any]) -> list[str]:
    """List the inputs (compared by content) and settings that differ. A setting absent in `stored` has its default."""
    from bnscale.config.loader import Config  # lazy: reading a run must not import pydantic

    digests = request["fingerprint"].items()
    inputs = [f"the {name}" for name, digest in digests if stored["fingerprint"].get(name) != digest]
    old, new = (_flatten_settings(config) for config in (upgrade_config(stored["config"]), request["config"]))
    old = _flatten_settings(Config().model_dump(mode="json")) | old
    return inputs + [key for key, value in new.items() if old.get(key) != value]


def _flatten_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that identify a run, by dotted key."""
    settings = {key: value for key, value in config.items() if not isinstance(value, dict)}
    for section in config.keys() - settings.keys():
        settings |= {f"{section}.{key}": value for key, value in config[section].items()}
    return {key: value for key, value in settings.items() if not key.startswith(_IGNORED_SETTINGS)}
