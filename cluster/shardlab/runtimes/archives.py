"""A node's data folder as a .tar.gz, the same for both runtimes."""

import contextlib
import gzip
import io
import os
import sys
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from shardlab.errors import ShardlabError

# The official image's `mongodb` user.
SERVER_UID = 999

# A lock file would tell the next server that the last one crashed; the rest is scratch.
_LEFT_OUT = {"mongod.lock", "diagnostic.data", "_tmp"}

READ_BYTES = 2**20
_HOLE = bytes(2**17)

Entry = tuple[tarfile.TarInfo, IO[bytes] | None]


def write_archive(archive: Path, entries: Iterable[Entry]) -> None:
    """Entries are named relative to the data folder."""
    with tarfile.open(archive, "w:gz", compresslevel=1, format=tarfile.GNU_FORMAT) as tar:
        for info, content in entries:
            if not _LEFT_OUT & set(PurePosixPath(info.name).parts):
                tar.addfile(owned_by_server(info), content)


def folder_entries(folder: Path) -> Iterator[Entry]:
    for path in sorted(folder.rglob("*")):
        info = tarfile.TarInfo(path.relative_to(folder).as_posix())
        if path.is_dir():
            info.type, info.mode = tarfile.DIRTYPE, 0o700
            yield info, None
        else:
            with path.open("rb") as content:
                info.size, info.mode = os.fstat(content.fileno()).st_size, 0o600
                yield info, content


def unpack_archive(archive: Path, folder: Path) -> None:
    # Buffered, since tarfile reads and seeks in small steps, and each is costly in a gzip file.
    with (
        gzip.open(archive) as unzipped,
        tarfile.open(fileobj=io.BufferedReader(unzipped, READ_BYTES), mode="r:") as tar,
    ):
        for info in tar:
            if (
                info.name.startswith("/")
                or ".." in info.name.split("/")
                or not (info.isdir() or info.isfile())
            ):
                raise ShardlabError(f"{archive} holds {info.name!r}, which is no part of a data folder.")
            if (content := tar.extractfile(info)) is None:
                (folder / info.name).mkdir(exist_ok=True)
            else:
                _write_with_holes(content, folder / info.name)


def _write_with_holes(content: IO[bytes], path: Path) -> None:
    """A new server's journal is most of its data, and nearly all zeros."""
    with path.open("wb") as file:
        while block := content.read(len(_HOLE)):
            if block == _HOLE:
                file.truncate(file.seek(len(_HOLE), os.SEEK_CUR))
            else:
                file.write(block)


def sync_folder(folder: Path) -> None:
    """A server that runs on it may delete files meanwhile."""
    paths = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
    for step in (_begin_writing, os.fsync):
        for path in paths:
            with contextlib.suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
                step(file.fileno())


def _begin_writing(descriptor: int) -> None:
    """On Linux this starts the write to disk, so that one commit of the file system serves every fsync."""
    if sys.platform == "linux":
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def owned_by_server(info: tarfile.TarInfo) -> tarfile.TarInfo:
    info.uid = info.gid = SERVER_UID
    info.uname = info.gname = ""
    return info
