"""Runs the example application on a real server, and keeps that server's data and log."""

import hashlib
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from shardlab.cluster import Cluster
from shardlab.common.bundled import bundled_folder
from shardlab.common.connections import APPLICATION_NAME
from shardlab.common.output_files import FileKind, written_whole
from shardlab.common.waiting import wait_until
from shardlab.errors import ShardlabError
from shardlab.example.archive import archive_of
from shardlab.progress import Progress

# A dump cannot carry a stamp of its own, so this file vouches for the others.
_CHECKSUMS = FileKind("list of checksums")
_CHECKSUMS_FILE = "checksums.txt"
_CUSTOMERS = 100
_END_MARK = "shardlab example ended"


class ExampleFiles(msgspec.Struct, frozen=True):
    dump: str
    log: str
    application: str


def make_example(name: str, folder: Path, settings: Mapping[str, Any], progress: Progress) -> ExampleFiles:
    source = bundled_folder("examples") / name / f"{name}.py"
    paths = [folder / f"{name}.archive.gz", folder / "mongod.log", folder / source.name]
    _refuse_to_overwrite(folder, paths)
    contents = dict(
        zip(paths, (*_dump_and_log(source, settings, progress), source.read_bytes()), strict=True)
    )
    _refuse_to_overwrite(folder, paths)
    for path in paths:
        path.unlink(missing_ok=True)
    _CHECKSUMS.write(folder / _CHECKSUMS_FILE, [_checksum_line(*entry) for entry in contents.items()])
    for path, content in contents.items():
        with written_whole(path) as file:
            file.write(content)
    return ExampleFiles(*map(str, paths))


def _dump_and_log(source: Path, settings: Mapping[str, Any], progress: Progress) -> tuple[bytes, bytes]:
    application = runpy.run_path(str(source))
    with (
        Cluster.start(topology="replica-set", members=1, progress=progress, **settings) as server,
        server.client(appname=source.stem) as client,
        server.client(appname=APPLICATION_NAME) as own,
    ):
        [node], database = server.node_names, application["DATABASE"]
        progress.say(f"Filling {database} with a year of history")
        application["fill"](client[database])
        progress.say(f"Serving {_CUSTOMERS} customers, with every operation logged")
        before = len(server.logs(node))
        own.admin.command("profile", 0, slowms=-1)
        application["trade"](client[database], _CUSTOMERS)
        own.admin.command("ping", comment=_END_MARK)
        # Docker hands over a container's output a moment late.
        wait_until(lambda: _END_MARK in "".join(server.logs(node, 100)), "the log to catch up", seconds=30)
        log = "".join(f"{line}\n" for line in server.logs(node)[before:])
        return archive_of(own[database]), log.encode()


def _refuse_to_overwrite(folder: Path, paths: list[Path]) -> None:
    if folder.exists() and not folder.is_dir():
        raise ShardlabError(f"--out {folder} is a file. Name a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    _CHECKSUMS.check(checksums := folder / _CHECKSUMS_FILE, "--out")
    ours = checksums.read_text(encoding="utf-8") if checksums.exists() else ""
    for path in filter(Path.exists, paths):
        if path.is_dir() or _checksum_line(path, path.read_bytes()) not in ours:
            raise ShardlabError(
                f"--out: {path} was not written by shardlab, or has been edited since, so nothing was "
                "changed. Name another folder, or delete that file."
            )


def _checksum_line(path: Path, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {path.name}\n"
