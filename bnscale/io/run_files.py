"""Reads the run record and the tables of an output directory, of any released format version."""

import json
from collections.abc import Mapping
from contextlib import suppress
from io import BytesIO
from typing import Any

import pandas as pd
import pyarrow as pa

from bnscale.exceptions import InputError
from bnscale.io.directory import Directory

FORMAT_VERSION = 1
PREPROCESSING_FILE = "preprocessing.zip"
OVERWRITE_HINT = "Choose another output directory, or pass --overwrite to replace bnscale's files in it."


def read_finished_run(directory: Directory) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """Return the tables and the upgraded run record in `directory`."""
    with directory.translate_errors("read"):
        run = read_run_record(directory)
    if run is None:
        raise InputError(f"{directory} is not a bnscale output directory: it has no run.json.")
    if run["status"] != "complete":
        raise InputError(f"The run in {directory} is not finished. Run the same command again to resume it.")
    tables = {}
    for name in run["tables"]:
        try:
            tables[name] = pd.read_parquet(BytesIO(directory.read(f"{name}.parquet") or b""))
        except (OSError, pa.ArrowInvalid) as error:
            raise InputError(f"{name}.parquet in {directory} is missing or damaged. Rerun with --overwrite.") from error
    return tables, run | {"config": upgrade_config(run["config"])}


def read_run_record(directory: Directory) -> dict[str, Any] | None:
    """Return the run.json of `directory`, or None if it has none."""
    if (text := directory.read("run.json")) is None:
        return None
    run = None
    with suppress(ValueError):
        run = json.loads(text)
    if not isinstance(run, dict) or "format_version" not in run:
        raise InputError(f"{directory / 'run.json'} is damaged or was not written by bnscale. {OVERWRITE_HINT}")
    if (version := run["format_version"]) > FORMAT_VERSION:
        raise InputError(f"{directory} was written by a newer bnscale (format_version {version}). Upgrade to read it.")
    return run


def upgrade_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run record's `config` with explicit values for the settings that its preset implies.

    Only a record without `summary.importance` changes: in it, the preset name alone selects these behaviors.
    """
    if "importance" in config["summary"]:
        return dict(config)
    is_expression = config["preset"] == "expression"
    updates: dict[str, dict[str, Any]] = {
        "data": {"numeric_only": is_expression},
        "model": {"adaptive": not is_expression, "auto_max_parents": 16 if is_expression else 48},
        "summary": {"importance": "regression" if is_expression else "probability"},
    }
    if is_expression:
        updates["model"]["screen"] = "auto"
        updates["summary"]["model_expected_fdr"] = "off"
        if config["method"]["name"] == "auto":
            updates["method"] = {"name": "bagged"}
    return {**config, **{section: config[section] | values for section, values in updates.items()}}
