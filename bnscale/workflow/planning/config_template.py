"""`bnscale init`: a commented config that fits the data."""

import json
import os
from collections.abc import Mapping
from functools import reduce
from itertools import compress, groupby
from pathlib import Path
from typing import Any

from bnscale._utils.progress import deduplicate_logs
from bnscale.config.loader import Config, make_config
from bnscale.exceptions import InputError, format_name_list
from bnscale.grn.detection import is_expression_matrix
from bnscale.workflow.planning.plan import JobPlan, make_plan

# Each key's example value and comment.
_KEYS: dict[str, tuple[Any, str]] = {
    "data.path": (None, "a file, directory, glob or URL"),
    "data.orientation": ("auto", "or genes_in_rows, or samples_in_rows"),
    "data.variables": ("genes.txt", "use only these: a list, or a file with one name a line"),
    "data.samples": ("samples.tsv", "annotations, with a line for each sample"),
    "data.types": ("auto", "or continuous, discrete, or one of those for each of some columns"),
    "preset": ("expression", "the defaults for gene-expression data"),
    "annotations.covariates": (["batch"], "annotations to adjust for"),
    "annotations.groups": (["donor"], "rows that are not independent of each other"),
    "annotations.interventions": (["target"], "the variables that were set from outside in each row"),
    "knowledge.regulators": ("tfs.txt", "only these may be parents"),
    "knowledge.roots": ([], "variables without parents"),
    "knowledge.forbidden": ([], "[source, target] pairs, or a file of them"),
    "model.score": ("auto", "auto follows the types of the columns"),
    "method.name": ("auto", "auto follows the size of the problem"),
    "method.tolerance": (0.05, "the error allowed in an edge's probability"),
    "method.max_seconds": (3600, "stop after this long, and write what there is"),
    "seed": (1, "the same seed gives the same tables"),
    "cluster.workers": (4, "cores to use; all of them by default"),
    "output": ("results", "the directory for the results"),
}


def write_config_template(settings: Mapping[str, Any], target: Path, overwrite: bool) -> JobPlan:
    """Write a config to `target` with the dotted keys `settings` active, and other common keys commented out."""
    config = make_config(settings)
    if target.is_dir() or target.resolve() == Path(str(config.data.path)).resolve():
        raise InputError(f"{target} is a directory or the data. Name a new file with --out, such as job.yaml.")
    if target.exists() and not overwrite:
        raise InputError(f"{target} exists. Choose another name with --out, or pass --overwrite to replace it.")
    with deduplicate_logs():
        plan = make_plan(config)
        if "preset" not in settings and is_expression_matrix(plan.names, plan.shape.is_continuous, plan.annotations):
            settings = {**settings, "preset": "expression"}
            plan = make_plan(make_config(settings))
    active = {key: _get_value(plan.config, key, target.parent) for key in _list_dotted_keys(settings)}
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(_render_template(plan, {"output": "results"} | active, target.name), encoding="utf-8")
    return plan


def _list_dotted_keys(settings: Mapping[str, Any]) -> list[str]:
    """Return the dotted keys of `settings`, expanding whole sections."""
    keys = []
    for key, value in settings.items():
        keys += [f"{key}.{inner}" for inner in value] if "." not in key and isinstance(value, Mapping) else [key]
    return list(dict.fromkeys(".".join(key.split(".")[:2]) for key in keys))


def _get_value(config: Config, key: str, directory: Path) -> Any:
    """Return the validated value of `key`. A path near `directory` is made relative to it."""
    value: Any = reduce(dict.get, key.split("."), config.model_dump(mode="json"))  # type: ignore[arg-type]
    if isinstance(value, str) and os.path.isabs(value):
        relative = os.path.relpath(value, directory.resolve())
        return value if relative.startswith(os.path.join("..", "..")) else relative
    return value


def _render_template(plan: JobPlan, active: Mapping[str, Any], name: str) -> str:
    lines = [f"# {line}" for line in str(plan).splitlines()[1:]]
    lines += ["#", f"# Remove the # before a setting to use it. Then: bnscale plan {name}, and bnscale run {name}"]
    keys = _KEYS | {key: (None, "") for key in active if key not in _KEYS} | _make_examples(plan)
    sections = list(dict.fromkeys(key.partition(".")[0] for key in keys))
    ordered_keys = sorted(keys, key=lambda key: sections.index(key.partition(".")[0]))
    for section, section_keys in groupby(ordered_keys, key=lambda key: key.partition(".")[0]):
        lines += [""] if section in keys else ["", f"{section}:"]
        for key in section_keys:
            example, comment = keys[key]
            # JSON is YAML too, and its quotes keep any name or path as it is.
            setting = f"{key.rpartition('.')[2]}: {json.dumps(active.get(key, example), ensure_ascii=False)}"
            line = ("  " if "." in key else "") + ("" if key in active else "# ") + setting
            lines.append(f"{line:<38}  # {comment}" if comment else line)
    return "\n".join(lines) + "\n"


def _make_examples(plan: JobPlan) -> dict[str, tuple[Any, str]]:
    examples = {}
    discrete = list(compress(plan.names, ~plan.shape.is_continuous))
    if 0 < len(discrete) < len(plan.names):
        examples["data.types"] = (dict.fromkeys(discrete[:3], "discrete"), "set a column's type, if it is wrong above")
    if plan.annotations:
        example, comment = _KEYS["annotations.covariates"]
        examples["annotations.covariates"] = (example, f"{comment}, from {format_name_list(plan.annotations, 8)}")
    return examples
