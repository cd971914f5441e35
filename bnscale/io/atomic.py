"""Atomic writing of a command's output file, with checks against overwriting other files."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bnscale.exceptions import InputError

PathLike = str | os.PathLike[str]


def check_output(location: PathLike, overwrite: bool) -> None:
    """Raise InputError unless `location` is a local path that is unused or that `overwrite` may replace."""
    path = Path(location)
    if "://" in os.fspath(location):
        raise InputError(f"Cannot write to the URL {location}. Specify a local path.")
    if path.is_dir() and not all(entry.match("part-*.parquet") for entry in path.iterdir()):
        raise InputError(f"The directory {path} holds other files than part-*.parquet. Choose another output path.")
    if not overwrite and (any(path.iterdir()) if path.is_dir() else path.exists()):
        raise InputError(f"{path} already exists. Choose another output path, or replace it with --overwrite.")


def check_no_overlap(out: PathLike, data: PathLike) -> None:
    """Raise InputError if the path `out` would replace the input `data`, or later be read as part of it."""
    path, source = Path(out).resolve(), Path(data).resolve()
    if path.is_relative_to(source) or source.is_relative_to(path) or path.match(str(source)):
        raise InputError(f"The output {out} overlaps the data at {data}. Choose another output path.")


@contextmanager
def write_atomically(location: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `location` on success. `overwrite` allows replacing an output."""
    check_output(location, overwrite)
    path = Path(location).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".tmp-", dir=path.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, path.name)
        yield temporary_path
        if path.is_dir():
            shutil.rmtree(path)
        elif temporary_path.is_dir():
            path.unlink(missing_ok=True)
        temporary_path.replace(path)
