"""The directory of the compiled-kernel cache, and the source hash that invalidates its entries."""

import atexit
import hashlib
import os
import re
import shutil
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

_SOURCE_ROOT = Path(__file__).parents[2]
_IMPORT_PATTERN = re.compile(r"^(?:from|import) (bnscale[\w.]*)(?: import (\([^)]*|.*))?", flags=re.MULTILINE)
# Kernels use nothing from these, which would make every change of a setting or a local model recompile them.
_INTERPRETED_MODULES = (
    "bnscale.exceptions",
    "bnscale._utils.progress",
    "bnscale.scores.problem",
    "bnscale.scores.local_models",
)


@cache
def select_cache_directory(configured_root: str, name: str) -> Path:
    """Return a writable directory `name` under `configured_root`, the user's cache or the temporary directory."""
    try:
        root = Path(configured_root, "bnscale") if configured_root else user_cache_path("bnscale")
        directory = (root / name).expanduser().absolute()
    except RuntimeError:  # the user has no home directory
        return _create_temporary_root() / name
    if os.access(next(filter(os.path.exists, (directory, *directory.parents))), os.W_OK):
        return directory
    fallback = _create_temporary_root() / name
    if os.path.isdir(directory) and not fallback.exists():  # a read-only image with precompiled kernels
        with suppress(OSError), tempfile.TemporaryDirectory(dir=fallback.parent) as staging_directory:
            copy = shutil.copytree(directory, Path(staging_directory, name), copy_function=shutil.copyfile)
            os.chmod(copy, 0o700)
            os.rename(copy, fallback)
    return fallback


@cache
def _create_temporary_root() -> Path:
    """Return a directory shared by the user's processes. Its contents are executed, so no other user may write it."""
    root = Path(tempfile.gettempdir(), f"bnscale-{os.getuid()}")
    with suppress(FileExistsError):
        root.mkdir(mode=0o700)
    status = root.lstat()
    if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o022:
        return root
    root = Path(tempfile.mkdtemp(prefix="bnscale-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return root


@cache
def compute_source_digest(module: str) -> str:
    """Hash `module` and, recursively, its bnscale imports. Numba alone misses changes to callees in other files."""
    source, imports = _get_source_path(module).read_text(encoding="utf-8"), []
    for origin, names in _IMPORT_PATTERN.findall(source):
        is_module = _get_source_path(origin).exists()
        imports += [origin] if is_module else [f"{origin}.{name}" for name in re.findall(r"\w+", names)]
    imports = [name for name in imports if not name.startswith(_INTERPRETED_MODULES)]
    digests = "".join(compute_source_digest(name) for name in imports if _get_source_path(name).exists())
    return hashlib.sha256((source + digests).encode()).hexdigest()[:16]


def _get_source_path(module: str) -> Path:
    return _SOURCE_ROOT / f"{module.replace('.', '/')}.py"
