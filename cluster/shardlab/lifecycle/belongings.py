"""What in a cluster's folder is shardlab's. A user may keep files there too, or have made the folder."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

from shardlab.lifecycle.state import SPARE_FILE, STATE_FILE
from shardlab.topology.nodes import NODE_NAME

# There while a container runs the scripts of its first start.
SEEDING_FILE = "seeding"
_DRAFT = r"\.[^/]+\.draft"
_COPY = rf"{NODE_NAME}\.tar\.gz|{STATE_FILE}|{_DRAFT}"
# The runtime removes the nodes' own files.
_OWN_FILE = re.compile(
    rf"{_DRAFT}|{SEEDING_FILE}|(borrowed|audit|capture)\.json|[^/]+\.experiment\.lock"
    rf"|secrets/(keyfile|username|password|ca\.pem|ca\.key|truststore\.p12|{NODE_NAME}\.pem|{_DRAFT})"
    rf"|snapshots/[^/]+/(\d+|\.draft-[^/]+)/({_COPY})"
)
_SUBFOLDERS = ("nodes", "secrets", "snapshots")


def holds_a_cluster(folder: Path) -> bool:
    """Whether a folder whose state cannot be read was a cluster's."""
    signs = (f"snapshots/*/*/{STATE_FILE}", "nodes/*/data-*/WiredTiger", SPARE_FILE)
    just_made = all(re.fullmatch(_DRAFT, path.name) for path in folder.iterdir())
    return just_made or _is_state_file(folder / STATE_FILE) or any(any(folder.glob(sign)) for sign in signs)


def in_the_way(folder: Path) -> list[Path]:
    """What a new cluster might write over."""
    return [folder / name for name in _SUBFOLDERS if any((folder / name).glob("*"))]


def remove_own_files(folder: Path) -> None:
    """The state goes last, so that a run that is killed can be repeated."""
    inside = [path for name in ("secrets", "snapshots") for path in (folder / name).rglob("*")]
    for path in (*inside, *folder.iterdir()):
        if _OWN_FILE.fullmatch(path.relative_to(folder).as_posix()) and not path.is_dir():
            path.unlink()
    if _is_state_file(folder / STATE_FILE) or (folder / SPARE_FILE).exists():
        (folder / STATE_FILE).unlink(missing_ok=True)
    (folder / SPARE_FILE).unlink(missing_ok=True)
    for path in _folders(folder, inside):
        with contextlib.suppress(OSError):  # Refused unless it is empty.
            path.rmdir()


def _folders(folder: Path, inside: list[Path]) -> Iterator[Path]:
    yield from sorted(inside, reverse=True)
    yield from (folder / name for name in _SUBFOLDERS)
    yield folder


def _is_state_file(path: Path) -> bool:
    """Whole, or cut short or zeroed as a crash leaves it."""
    if not path.is_file():
        return False
    content = path.read_bytes()
    with contextlib.suppress(ValueError, TypeError):
        return {"format", "id", "generation"} <= set(json.loads(content))
    return b'{"format":'.startswith(re.sub(rb"[\s\0]", b"", content)[:10])
