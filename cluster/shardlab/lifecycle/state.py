"""What is stored about a cluster, and the lock that guards it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec

from shardlab.common.folders import home_folder
from shardlab.common.hints import hint
from shardlab.errors import ShardlabError
from shardlab.lifecycle import state_file
from shardlab.lifecycle.older_files import state_format_1
from shardlab.progress import SILENT, Progress
from shardlab.topology.nodes import LOOPBACK, Software, Topology
from shardlab.topology.options import Options
from shardlab.topology.spec import check_name

STATE_FILE = "state.json"
# Written with every save, and read when the first copy is damaged.
SPARE_FILE = "state.spare.json"
_LOCK_SECONDS = 600


def process_space() -> str:
    """Where this process's ids mean something. Containers and machines can share one home."""
    namespace = Path("/proc/self/ns/pid")
    return f"{os.uname().nodename} {namespace.readlink() if namespace.is_symlink() else ''}".strip()


class Owner(msgspec.Struct, frozen=True):
    """The process that a throw-away cluster must not outlive. Process ids are recycled, so it has a start."""

    pid: int
    started: float
    space: str = msgspec.field(default_factory=process_space)


class State(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    id: str
    runtime: str
    # The Docker engine that holds it, whichever one `docker` is pointed at later.
    endpoint: str | None = None
    topology: Topology
    options: Options = Options()
    mongo_version: str
    image: str | None = None
    bin_dir: str | None = None
    chunk_size: int | None = None
    auth: bool = False
    tls: bool = False
    bind: str = LOOPBACK
    # Where this machine finds the published ports.
    host: str = LOOPBACK
    # "new": no router has run, so there is nothing to lose. "ready": it has been up at least once.
    phase: Literal["new", "starting", "ready"] = "new"
    generation: int = 1
    # Shards whose addition or removal is unfinished.
    joining: tuple[str, ...] = ()
    leaving: tuple[str, ...] = ()
    # From a lone replica set to a sharded cluster.
    converting: bool = False
    owner: Owner | None = None

    @property
    def software(self) -> Software:
        return Software(self.mongo_version, self.image, self.bin_dir)

    @property
    def served(self) -> Topology:
        """As clients see it: they stay with a replica set until its conversion has finished."""
        return (
            Topology(self.topology.members_of(self.topology.replica_sets[-1]))
            if self.converting
            else self.topology
        )

    @property
    def unfinished_migration(self) -> str | None:
        if self.converting:
            return f"The conversion is unfinished. To carry on: {hint('convert', self.name)}"
        for software in filter(None, (node.software for node in self.topology.nodes)):
            advice = hint("upgrade", self.name, mongo_version=software.version)
            return f"The upgrade is unfinished. To carry on: {advice}"
        return None

    @property
    def folder(self) -> Path:
        return cluster_folder(self.name)


class DamagedStateError(ShardlabError):
    """Neither copy of the state can be read."""


def cluster_folder(name: str) -> Path:
    return home_folder() / "clusters" / check_name(name)


def stored_folders() -> list[Path]:
    return sorted(path for path in (home_folder() / "clusters").glob("*") if path.is_dir())


def read_state(folder: Path) -> State | None:
    problem = None
    for path in (folder / STATE_FILE, folder / SPARE_FILE):
        try:
            return decode_state(path)
        except FileNotFoundError:
            continue
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            problem = problem or error
    if problem:
        raise DamagedStateError(
            f"{folder / STATE_FILE} is damaged ({problem}), and so is its spare copy. The data is untouched. "
            f"Put the file back from a backup, or start again: {hint('destroy', folder.name)}"
        )
    return None


def decode_state(path: Path) -> State:
    content = path.read_bytes()
    if (version := msgspec.json.decode(content, type=state_file.Versioned).format) > state_file.FORMAT:
        raise ShardlabError(
            f"{path} has format {version}, from a newer shardlab. Upgrade shardlab to use it."
        )
    decode = state_format_1.decode if version == 1 else state_file.decode
    return msgspec.convert(decode(content), State)


def require_state(name: str) -> State:
    if state := read_state(cluster_folder(name)):
        return state
    others = ", ".join(folder.name for folder in stored_folders() if folder.name != name)
    raise ShardlabError(
        f"There is no cluster named {name!r}. Start one with: {hint('up', name)}"
        + (f"\nOr choose another with --name: {others}." if others else "")
    )


def save_state(state: State) -> State:
    state.folder.parent.mkdir(parents=True, exist_ok=True)
    state.folder.mkdir(mode=0o700, exist_ok=True)
    for name in (STATE_FILE, SPARE_FILE):
        write_whole(state.folder / name, encode_state(state))
    return state


def encode_state(state: State) -> bytes:
    return state_file.encode(msgspec.to_builtins(state))


def write_whole(path: Path, content: bytes) -> None:
    """Whatever interrupts this, `path` holds the old content or the new. Only its owner can read it."""
    from shardlab.common.output_files import written_whole

    try:
        with written_whole(path, 0o600) as file:
            file.write(content)
    except OSError as error:
        raise ShardlabError(f"Cannot write {path}: {error.strerror}.") from error


@contextmanager
def locked(name: str, progress: Progress = SILENT, *, seconds: float = _LOCK_SECONDS) -> Iterator[None]:
    """Only one command changes a cluster at a time. A thread that holds the lock may take it again."""
    from filelock import FileLock, Timeout

    folder = cluster_folder(name)
    folder.parent.mkdir(parents=True, exist_ok=True)
    path = folder.with_name(f"{name}.lock")
    lock = FileLock(path, is_singleton=True)
    try:
        try:
            lock.acquire(timeout=0)
        except Timeout:
            progress.say(f"Waiting for another shardlab command that is changing {name!r}")
            lock.acquire(timeout=seconds)
    except Timeout:
        raise ShardlabError(
            f"Another shardlab command is still changing {name!r}. Try again later."
        ) from None
    try:
        yield
    finally:
        if lock.lock_counter == 1 and not folder.exists():
            path.unlink(missing_ok=True)
        lock.release()
