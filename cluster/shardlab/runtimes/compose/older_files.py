"""Knowing a Compose project of the first release, so that it can be written again in place."""

import contextlib
import hashlib
from pathlib import Path

from shardlab.progress import Progress
from shardlab.runtimes.compose.document import BOOTSTRAP

# It began compose.yaml with this line, and wrote files with these checksums under bootstrap/.
_OLD_STAMP = "# Written by `shardlab compose`, format 1, checksum {}.\n"
_UNSTAMPED = {
    "Dockerfile": "4b003747fb88",
    "shardlab/connections.py": "f4cc3b9079e0",
    "shardlab/errors.py": "916f72f1e604",
    "shardlab/progress.py": "02a19f92bffb",
    "shardlab/waiting.py": "6a4198281299",
    "shardlab/lifecycle/access.py": "14a0440fbd1b",
    "shardlab/lifecycle/bootstrap.py": "de56a7817f8a",
    "shardlab/lifecycle/compose_entry.py": "a817e174c0d4",
    "shardlab/topology/nodes.py": "b4c2837d1ed5",
}


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def is_from_first_release(path: Path) -> bool:
    text = path.read_text(encoding="utf-8", errors="replace")
    body = text.partition("\n")[2]
    return text == _OLD_STAMP.format(_checksum(body)) + body or _checksum(text) in _UNSTAMPED.values()


def remove_unstamped(folder: Path, progress: Progress) -> None:
    for path in (folder / BOOTSTRAP / name for name in _UNSTAMPED):
        if path.is_file() and is_from_first_release(path):
            path.unlink()
    package = folder / BOOTSTRAP / "shardlab"
    for emptied in (package / "lifecycle", package / "topology", package):
        with contextlib.suppress(OSError):
            emptied.rmdir()
    if package.exists():
        progress.warn(f"{package} is no longer used. What you added or edited there has been left.")
