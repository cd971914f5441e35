"""The options that several commands share, and the settings that they map to."""

from collections.abc import Iterable
from typing import Any

import click

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
config_file = click.argument("config_path", metavar="CONFIG.yaml")
run_directory = click.argument("folder", metavar="DIR")
output_override = click.option("--out", metavar="DIR", help="The output directory. Overrides the config's output.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
overwrite_run = click.option("--overwrite", is_flag=True, help="Replace another run's files in the output directory.")
preset = click.option("--preset", metavar="NAME", help="Defaults for a kind of data: expression.")
regulators = click.option("--regulators", metavar="FILE", help="The only variables that may be parents, one per line.")
settings = click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Change a setting, such as data.layer."
)

_SETTING_BY_OPTION = {
    "data": "data.path",
    "out": "output",
    "regulators": "knowledge.regulators",
    "preset": "preset",
    "address": "cluster.address",
    "tls": "cluster.tls",
}


def overrides(assignments: Iterable[str] = (), **option_values: str | None) -> dict[str, Any]:
    """Return the settings of the `--set` `assignments`, overridden by the dedicated options in `option_values`."""
    from bnscale.config.loader import parse_assignments

    dedicated = {_SETTING_BY_OPTION[option]: value for option, value in option_values.items() if value is not None}
    return parse_assignments(assignments) | dedicated


def echo(content: Any, text: str, as_json: bool) -> None:
    """Print `content` as JSON if `as_json`, and otherwise `text`."""
    import json

    click.echo(json.dumps(content, indent=2, ensure_ascii=False) if as_json else text)
