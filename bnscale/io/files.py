"""Finding, opening and fingerprinting the files of a dataset, at a local path or a URL."""

import hashlib
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Any

from dask.base import tokenize
from dask.utils import natural_sort_key
from fsspec import AbstractFileSystem, url_to_fs

from bnscale.exceptions import InputError, format_suggestion, make_open_error

MAX_HASHED_BYTES = 1 << 27
ZARR_ROOT_FILES = ("zarr.json", ".zgroup")

# Entries of fsspec's `info` that change with the contents. HTTP's Last-Modified is too coarse, or the current time.
_VERSION_KEYS = ("ETag", "etag", "mtime")
# Table formats whose directories keep deleted rows, each with a glob for its metadata.
_TABLE_FORMAT_GLOBS = {"Delta": "_delta_log/*", "Iceberg": "metadata/*.metadata.json", "Hudi": ".hoodie/*"}


class Fingerprint(str):
    """A hash that identifies data. `legacy` is the hash that version 0.1.0 recorded for the same data."""

    legacy: str


@dataclass(frozen=True)
class DataFile:
    filesystem: AbstractFileSystem
    path: str
    subdirectories: tuple[str, ...] = ()  # the directories between the dataset's root and the file
    label: str = ""  # replaces the path in messages
    size: int | None = None  # this and `version` are as they were when the file was listed, if known
    version: str | None = None
    legacy_key: str = ""  # what version 0.1.0 hashed in place of a large file

    @classmethod
    def from_path(cls, filesystem: AbstractFileSystem, path: str, subdirectories: tuple[str, ...] = ()) -> "DataFile":
        """Record the current size and version of `path`, so that a later change is detected."""
        info = filesystem.info(path)
        legacy_key = hashlib.sha256(str(info).encode()).hexdigest()
        return cls(filesystem, path, subdirectories, "", info["size"], _get_version(info), legacy_key)

    def __str__(self) -> str:
        return self.label or self.path

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def _is_http(self) -> bool:
        return self.path.startswith(("http://", "https://"))

    def read_magic_bytes(self) -> bytes:
        with self.open(is_sequential=True) as stream:
            return stream.read(8)

    def check_unchanged(self) -> None:
        """Raise `InputError` if the file differs from when it was listed."""
        if self.size is None and self.version is None:
            return
        self.filesystem.invalidate_cache(self.path)
        try:
            info = self.filesystem.info(self.path)
        except OSError as error:
            raise self.make_read_error(error) from error
        if (info["size"], _get_version(info)) != (self.size, self.version):
            raise InputError(
                f"{self} changed during the run. Run again once nothing writes to it. If workers have their own "
                "copies, those must have the same modification time."
            )

    @contextmanager
    def guard_read(self, *error_types: type[Exception]) -> Iterator[None]:
        """Raise `InputError` if the file changes, or if reading it fails with an I/O error or one of `error_types`."""
        self.check_unchanged()
        try:
            yield
        except Exception as error:
            self.check_unchanged()
            if self._is_http and not isinstance(error, InputError | UnicodeError):
                raise InputError(
                    f"Cannot read {self}: {str(error).strip().rstrip('.')}. Formats other than text need a server "
                    "that supports range requests and sends Content-Length. Download the file, and use the copy."
                ) from error
            if isinstance(error, (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, *error_types)):
                raise self.make_read_error(error) from error
            raise
        self.check_unchanged()

    @contextmanager
    def open(self, compression: str | None = None, is_sequential: bool = False) -> Iterator[IO[bytes]]:
        """Open the file as bytes, decompressed with the fsspec codec `compression`. `is_sequential` forgoes seeking."""
        options = {"block_size": 0} if is_sequential and self._is_http else {}  # one request, without ranges
        with self.guard_read(), self.filesystem.open(self.path, "rb", compression=compression, **options) as stream:
            yield stream

    @contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        """Open the file as UTF-8 text, decompressing it if necessary."""
        compression = "gzip" if self.read_magic_bytes().startswith(b"\x1f\x8b") else "infer"
        try:
            with self.open(compression, is_sequential=not self.name.endswith(".zip")) as stream:
                yield io.TextIOWrapper(stream, encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(
                f"{self} is not UTF-8 text, Parquet, xlsx, h5ad, loom or 10x data. "
                "If it is a table, save it as UTF-8 CSV; if it is an archive, extract it."
            ) from error

    def make_read_error(self, cause: Exception | str) -> InputError:
        """Return the error to raise when reading fails because of `cause`."""
        return InputError(
            f"Cannot read {self}: {str(cause).strip().rstrip('.')}. Check that the file is not truncated "
            "or corrupt, and that every worker can see it."
        )


def find_files(location: str, setting: str = "data.path") -> list[DataFile]:
    """List the files of the path, directory or glob `location`; error messages name it `setting`.

    The order is natural (part-2 before part-10). Hidden files and markers such as _SUCCESS are skipped, except
    in a Zarr store.
    """
    try:
        filesystem, root = url_to_fs(location)
        filesystem.invalidate_cache()  # fsspec keeps listings for the life of the process
        files = _list_files(filesystem, root)
    except Exception as error:  # each storage backend raises different exception types
        raise make_open_error(setting, location, error) from error
    if not files:
        path = PurePosixPath(root)
        is_typo = "://" not in location and not filesystem.exists(root) and filesystem.isdir(str(path.parent))
        siblings = [PurePosixPath(name).name for name in filesystem.ls(str(path.parent))] if is_typo else []
        raise InputError(f"No data file found at {root}. Check {setting}.{format_suggestion(path.name, siblings)}")
    return sorted(files, key=lambda file: natural_sort_key(file.path))


def compute_fingerprint(files: Sequence[DataFile]) -> Fingerprint:
    """Hash the contents of `files`, so that a copy matches; above `MAX_HASHED_BYTES`, their paths and versions."""
    is_small = sum(file.size or 0 for file in files) <= MAX_HASHED_BYTES
    digest, legacy_digest = hashlib.sha256(), hashlib.sha256()
    for file in files:
        digest.update("/".join(file.subdirectories).encode())
        legacy_digest.update(("/".join(file.subdirectories) + file.legacy_key).encode())
        if file.version and not is_small:
            digest.update(f"{file.path} {file.size} {file.version}".encode())
            continue
        with file.open(is_sequential=True) as stream:
            for block in iter(partial(stream.read, 1 << 22), b""):
                digest.update(block)
    return _make_fingerprint(digest.hexdigest(), (digest if is_small else legacy_digest).hexdigest())


def extend_fingerprint(fingerprint: str, *parts: Any) -> Fingerprint:
    """Return a hash of `fingerprint` and `parts`."""
    legacy = getattr(fingerprint, "legacy", fingerprint)
    return _make_fingerprint(tokenize(str(fingerprint), *parts), tokenize(legacy, *parts))


def _make_fingerprint(digest: str, legacy_digest: str) -> Fingerprint:
    fingerprint = Fingerprint(digest)
    fingerprint.legacy = legacy_digest
    return fingerprint


def _get_version(info: Mapping[str, Any]) -> str | None:
    return next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None)


def _list_files(filesystem: AbstractFileSystem, root: str) -> list[DataFile]:
    if filesystem.isfile(root):
        return [DataFile.from_path(filesystem, root)]
    is_directory = filesystem.isdir(root)
    base = PurePosixPath(root)
    while not is_directory and any(wildcard in str(base) for wildcard in "*?["):
        base = base.parent
    paths = [path for match in ([root] if is_directory else filesystem.glob(root)) for path in filesystem.find(match)]
    is_zarr = any(str(base / name) in paths for name in ZARR_ROOT_FILES)
    files = {}
    for path in paths:
        parts = PurePosixPath(path).relative_to(base).parts
        if is_zarr or not any(part.startswith((".", "_")) and "=" not in part for part in parts):
            files[path] = DataFile.from_path(filesystem, path, parts[:-1])
    if any(path.endswith(".parquet") for path in files):
        _reject_table_formats(filesystem, base, paths)
    return list(files.values())


def _reject_table_formats(filesystem: AbstractFileSystem, base: PurePosixPath, paths: Sequence[str]) -> None:
    """Look for the metadata of a table format among `paths`, and in the table that `base` may be a part of."""
    while re.fullmatch("data|.+=.*", base.name):
        base = base.parent
    for name, pattern in _TABLE_FORMAT_GLOBS.items():
        metadata_paths = []
        with suppress(OSError):  # access may be limited to the data
            metadata_paths = filesystem.glob(str(base / pattern))
        if metadata_paths or any(PurePosixPath(path).match(pattern) for path in paths):
            raise ValueError(
                f"the directory of this {name} table also contains deleted rows; export it as plain Parquet"
            )
