"""Reading network files, and writing them atomically."""

import os
from pathlib import Path

import fsspec

from bnscale.exceptions import InputError, format_name_list
from bnscale.io.atomic import PathLike, check_output, write_atomically
from bnscale.models.formats.bif import format_bif, parse_bif
from bnscale.models.formats.json import format_json, parse_json
from bnscale.models.network import Network

_FORMATTERS = {".bif": format_bif, ".json": format_json}


def is_network_file(path: PathLike) -> bool:
    return _get_suffix(path) in _FORMATTERS


def read_network(path: PathLike) -> Network:
    """Read the BIF or JSON file at `path`, which may be compressed."""
    if Path(path).is_dir():
        raise InputError(f"{path} is a directory. To get a network file from a run, use `bnscale fit`.")
    try:
        with fsspec.open(path, "rt", encoding="utf-8-sig", compression="infer", expand=False) as file:
            text = file.read()
    except (OSError, EOFError, ValueError, ImportError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path} as a network in BIF or JSON, in UTF-8: {reason}.") from error
    try:
        is_json = _get_suffix(path) == ".json" or text.lstrip().startswith("{")
        return parse_json(text) if is_json else parse_bif(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def write_network(network: Network, path: PathLike, overwrite: bool = False) -> None:
    """Write `network` to `path` as .bif or .json, compressed if .gz follows. `overwrite` allows replacing a file."""
    check_network_output(path, overwrite)
    if _get_suffix(path) == ".bif":
        _check_bif_support(network)
    text = _FORMATTERS[_get_suffix(path)](network)
    with (
        write_atomically(path, overwrite) as temporary_path,
        fsspec.open(temporary_path, "wt", encoding="utf-8", compression="infer", expand=False) as file,
    ):
        file.write(text)


def check_network_output(path: PathLike, overwrite: bool) -> None:
    """Raise `InputError` unless `path` has a network suffix, and is free or `overwrite` is set."""
    if not is_network_file(path):
        raise InputError(f"Cannot infer the format of {path}. The name must end in .json or .bif.")
    check_output(path, overwrite)


def _check_bif_support(network: Network) -> None:
    unsupported = {
        "logistic variables": [name for name in network.additive if name in network.discrete],
        "hidden variables": network.hidden,
        "discretization of": [name for name, node in network.discrete.items() if node.cuts is not None],
        "preprocessing of": network.measured if network.preprocessing else (),
    }
    for label, names in unsupported.items():
        if names:
            raise InputError(f"BIF cannot store the {label} {format_name_list(names)}. Write a .json file.")


def _get_suffix(path: PathLike) -> str:
    return Path(os.fspath(path).lower().removesuffix(".gz")).suffix
