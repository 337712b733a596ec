"""A node's data folder as a .tar.gz, the same for both runtimes."""

import tarfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import IO

# The official image's `mongodb` user.
SERVER_UID = 999

# A lock file would tell the next server that the last one crashed; the rest is scratch.
_LEFT_OUT = {"mongod.lock", "diagnostic.data", "_tmp"}

Entry = tuple[tarfile.TarInfo, IO[bytes] | None]


def write_archive(archive: Path, entries: Iterable[Entry]) -> None:
    """Entries are named relative to the data folder."""
    with tarfile.open(archive, "w:gz", compresslevel=1, format=tarfile.GNU_FORMAT) as tar:
        for info, content in entries:
            if not _LEFT_OUT & set(PurePosixPath(info.name).parts):
                tar.addfile(owned_by_server(info), content)


def owned_by_server(info: tarfile.TarInfo) -> tarfile.TarInfo:
    info.uid = info.gid = SERVER_UID
    info.uname = info.gname = ""
    return info
