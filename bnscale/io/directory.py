"""A local or remote (fsspec) directory whose files are written atomically."""

import os
import posixpath
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from fsspec import AbstractFileSystem, url_to_fs
from fsspec.implementations.local import LocalFileSystem

from bnscale._utils.redaction import SecretRedactor
from bnscale.exceptions import InputError, make_open_error

Writer = Callable[[BinaryIO], Any]

_TEMPORARY_NAME_PATTERN = re.compile(r"\..+\.[0-9a-f]{32}\.part")


@dataclass(frozen=True)
class Directory:
    filesystem: AbstractFileSystem
    path: str
    label: str  # the location with secrets masked, for messages

    @classmethod
    def from_location(cls, location: "str | Path | Directory") -> "Directory":
        """Open the path or URL `location`, which need not exist."""
        if isinstance(location, Directory):
            return location
        location = os.fspath(location)
        if "://" not in location:
            return cls(LocalFileSystem(), Path(location).absolute().as_posix(), location)
        label = SecretRedactor(location).redact(location).rstrip("/")
        try:
            # Other processes also write here, so listings must not be cached.
            filesystem, path = url_to_fs(location, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise make_open_error(label, label, error) from error
        return cls(filesystem, path.rstrip("/"), label)

    def __str__(self) -> str:
        return self.label

    def __truediv__(self, name: str) -> "Directory":
        return replace(self, path=self.get_path(name), label=posixpath.join(self.label, name))

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    def get_path(self, name: str) -> str:
        return posixpath.join(self.path, name)

    @contextmanager
    def translate_errors(self, action: str) -> Iterator[None]:
        """Raise InputError("Cannot `action` ...") if the first access to a URL fails; it is usually a user error."""
        try:
            yield
        except Exception as error:  # each filesystem library has different exception types
            if self.is_local or isinstance(error, InputError):
                raise
            raise InputError(
                f"Cannot {action} {self}: {SecretRedactor(self.path).redact(str(error)).rstrip('.')}. "
                "Check the URL and the credentials."
            ) from error

    def create(self, mode: int = 0o777) -> None:
        """Create the directory if it is missing. The permissions `mode` apply only to a local one."""
        if self.is_local:
            os.makedirs(self.path, mode, exist_ok=True)
        elif not self.filesystem.async_impl:  # an object store has no directories, and would create a bucket
            self.filesystem.makedirs(self.path, exist_ok=True)

    def list_names(self) -> list[str]:
        """Return the sorted names of the entries, or [] if the directory is missing."""
        try:
            return sorted(map(posixpath.basename, self.filesystem.ls(self.path, detail=False)))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def read(self, name: str) -> bytes | None:
        """Return the contents of the file `name`, or None if it is missing."""
        try:
            return self.filesystem.cat_file(self.get_path(name))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def open(self, name: str) -> BinaryIO:
        """Open the file `name` for reading."""
        return self.filesystem.open(self.get_path(name), "rb")

    def remove(self, names: Iterable[str]) -> None:
        """Delete those of the files `names` that exist."""
        for name in names:
            with suppress(FileNotFoundError):
                self.filesystem.rm_file(self.get_path(name))

    def write(self, name: str, writer: Writer, is_durable: bool = True) -> None:
        """Atomically write the file `name`. See `write_temporary` for `writer` and `is_durable`."""
        with self.write_temporary(name, writer, is_durable) as commit:
            commit()

    @contextmanager
    def write_temporary(self, name: str, writer: Writer, is_durable: bool = True) -> Iterator[Callable[[], None]]:
        """Call `writer` on a hidden temporary file, and yield a function that renames that file to `name`.

        With `is_durable`, a local file is synced to disk first, so that it survives a power failure.
        """
        temporary_name = f".{name}.{uuid.uuid4().hex}.part"
        try:
            with self.filesystem.open(self.get_path(temporary_name), "wb") as file:
                writer(file)
                if is_durable and self.is_local:
                    file.flush()
                    os.fsync(file.fileno())
            yield lambda: self.filesystem.mv(self.get_path(temporary_name), self.get_path(name))
        finally:
            self.remove([temporary_name])

    def remove_temporary_files(self) -> None:
        """Delete the temporary files that a killed process left behind."""
        self.remove(filter(_TEMPORARY_NAME_PATTERN.fullmatch, self.list_names()))
