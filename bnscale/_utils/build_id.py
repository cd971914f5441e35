"""The build ID, which must match between the processes of a cluster and between a run and its checkpoints."""

import hashlib
from functools import cache
from pathlib import Path

from bnscale import __version__


@cache
def get_build_id() -> str:
    """Return the version plus a source hash, because two checkouts of one version may compute different results."""
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(root.rglob("*.py"), key=lambda path: path.parts):
        digest.update(path.read_text(encoding="utf-8").encode())
    return f"{__version__}+{digest.hexdigest()[:8]}"
