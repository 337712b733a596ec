"""A whole cluster's data as one archive per member: what snapshots and cached initial data are made of."""

import gzip
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from shardlab.common.waiting import side_by_side
from shardlab.errors import ShardlabError
from shardlab.lifecycle.deployment import runtime_of
from shardlab.lifecycle.state import State
from shardlab.runtimes.archives import READ_BYTES
from shardlab.topology.nodes import Node


@contextmanager
def draft_in(parent: Path) -> Iterator[Path]:
    """A hidden folder to fill and then rename. If it is not renamed, it is removed."""
    parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=parent))
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def export_members(state: State, folder: Path) -> None:
    runtime = runtime_of(state)

    def export_one(node: Node) -> None:
        runtime.export_data(node, member_archive(folder, node))
        with member_archive(folder, node).open("rb") as written:
            os.fsync(written.fileno())

    side_by_side(export_one, state.topology.data_nodes)


def check_members(state: State, folder: Path) -> None:
    """Read every archive to its end, where the checksum is."""

    def check_one(node: Node) -> None:
        try:
            with gzip.open(member_archive(folder, node)) as content:
                if sum(map(len, iter(lambda: content.read(READ_BYTES), b""))) < tarfile.BLOCKSIZE:
                    raise EOFError("it is empty")
        except (OSError, EOFError, zlib.error) as error:
            raise ShardlabError(f"{member_archive(folder, node)} is damaged or missing: {error}.") from error

    side_by_side(check_one, state.topology.data_nodes)


def import_members(state: State, folder: Path, members: Sequence[Node]) -> None:
    runtime = runtime_of(state)
    side_by_side(lambda node: runtime.import_data(node, member_archive(folder, node)), members)


def sync_members(state: State) -> None:
    side_by_side(runtime_of(state).sync_data, state.topology.data_nodes)


def member_archive(folder: Path, node: Node) -> Path:
    return folder / f"{node.name}.tar.gz"
