"""Nodes as detached processes on this machine."""

import contextlib
import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import IO, ClassVar

import psutil

from shardlab.common.waiting import wait_until
from shardlab.errors import DeadlineError, ShardlabError
from shardlab.progress import Progress
from shardlab.runtimes.archives import READ_BYTES, folder_entries, sync_folder, unpack_archive, write_archive
from shardlab.runtimes.base import STOP_SECONDS, Deployment, NodeState
from shardlab.runtimes.binaries import binaries_folder, ensure_binaries, version_in
from shardlab.topology.command_lines import ENVIRONMENT, OPEN_FILES, TRAFFIC_PREFIX, Placement, command_line
from shardlab.topology.nodes import ANY_ADDRESS, LOOPBACK, NODE_NAME, Node, Software, Topology
from shardlab.topology.spec import check_version, series

_MARKER_OPTION = "--pidfilepath"
_LOG_FILE = "server.log"

# A node's processes: any wrapper scripts, and last the server.
_Chain = list[psutil.Process]

# Servers launched by this process, by node folder. Only a parent learns an exit code, and it must reap.
_launched: dict[Path, subprocess.Popen[bytes]] = {}
# Threads that unpack at once fight over the interpreter, and take twice the CPU.
_unpacking = threading.Lock()


class NativeRuntime:
    title: ClassVar[str] = "native processes"
    can_isolate: ClassVar[bool] = False

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._root = deployment.folder / "nodes"

    @staticmethod
    def locate() -> tuple[str | None, str]:
        return None, LOOPBACK

    @staticmethod
    def choose_software(wanted: Software, progress: Progress, endpoint: str | None = None) -> Software:
        if not wanted.bin_dir:
            ensure_binaries(wanted.version, progress)
            return wanted
        version = check_version(version_in(Path(wanted.bin_dir)))
        if wanted.version not in ("", version, series(version)):
            raise ShardlabError(
                f"{wanted.bin_dir} holds MongoDB {version}, but this cluster is to run {wanted.version}."
            )
        return replace(wanted, version=version)

    @staticmethod
    def leftovers(folder: Path) -> list[Deployment]:
        remains = Deployment(folder.name, "unknown", folder, None)  # Processes are known by their folder.
        has_data = any(folder.glob("nodes/*/data-*/WiredTiger"))
        return (
            [remains]
            if has_data or (folder / "state.spare.json").exists() or NativeRuntime(remains)._processes()
            else []
        )

    @staticmethod
    def reaches_members(endpoint: str | None) -> bool:
        return True

    def output_of(self, words: list[str]) -> str:
        command = [str(_programs(self._deployment.software) / words[0]), *words[1:]]
        ended = subprocess.run(command, capture_output=True, timeout=60, env=os.environ | ENVIRONMENT)
        return (ended.stdout + ended.stderr).decode(errors="replace")

    def place(self, node: Node, port: int) -> Node:
        return replace(node, host=LOOPBACK, port=port, published=port)

    def ensure_software(self, software: Software, progress: Progress) -> None:
        # Own binaries may be patched in place.
        version = series(software.version) if software.bin_dir else software.version
        self.choose_software(replace(software, version=version), progress)

    def states(self, nodes: Sequence[Node] | None = None) -> dict[str, NodeState]:
        nodes = self._deployment.topology.nodes if nodes is None else nodes
        processes = self._children()
        # In a folder of the user's own, the child may be a script, and the server a child of that.
        if any(node.name not in processes or self._deployment.software_of(node).bin_dir for node in nodes):
            processes = self._processes()
        return {node.name: self._state(node, processes.get(node.name)) for node in nodes}

    def prepare(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self._data_folder(node).mkdir(parents=True, exist_ok=True)

    def start(self, nodes: Sequence[Node]) -> None:
        _allow_open_files()
        has_run = any((self._root / node.name / _LOG_FILE).exists() for node in nodes)
        running = self._processes() if has_run else {}
        for node in nodes:
            if node.name not in running:
                self._launch(node)

    def shell_command(self, node: Node) -> str:
        """A server started by hand needs --fork to leave the terminal."""
        folder = self._root / node.name
        making = ["mkdir", "-p", str(folder if node.role == "router" else self._data_folder(node))]
        words = [*self._command_line(node), "--fork", "--logappend", "--logpath", str(folder / _LOG_FILE)]
        return f"{shlex.join(making)}\n{shlex.join(words)}"

    def stop(self, nodes: Sequence[Node]) -> None:
        processes = self._processes_of(nodes)
        try:
            _signal_and_wait(processes, signal.SIGTERM)
        except DeadlineError:
            _signal_and_wait(processes, signal.SIGKILL)

    def kill(self, nodes: Sequence[Node]) -> None:
        _signal_and_wait(self._processes_of(nodes), signal.SIGKILL)

    def pause(self, node: Node) -> None:
        self._set_paused(node, paused=True)

    def resume(self, node: Node) -> None:
        self._set_paused(node, paused=False)

    def isolate(self, node: Node) -> None:
        raise NotImplementedError("Processes share one network: see can_isolate.")

    def rejoin(self, node: Node) -> None:
        """A native node is never cut off."""

    def log_lines(self, node: Node, *, last: int | None = None, follow: bool = False) -> Iterator[str]:
        path = self._root / node.name / _LOG_FILE
        if not path.exists():
            return
        with path.open(encoding="utf-8", errors="replace") as log:
            if last:
                log.seek(_before_last_lines(path, last))
            for line in log if last is None else deque(log, maxlen=last):
                yield line.rstrip("\n")
            while follow and node.name in self._processes():
                time.sleep(0.2)
                yield from (line.rstrip("\n") for line in log)

    def traffic(self, node: Node, name: str) -> Iterator[IO[bytes]]:
        recording = self._root / node.name / name
        for path in [recording] if recording.is_file() else sorted(recording.glob("*.bin")):
            with path.open("rb") as file:
                yield file

    def delete_traffic(self, node: Node, name: str) -> None:
        _delete_traffic(self._root / node.name, name)

    def command_inside(self, node: Node, program: str, *variables: str) -> list[str] | None:
        return None

    def export_data(self, node: Node, archive: Path) -> None:
        write_archive(archive, folder_entries(self._data_folder(node)))

    def import_data(self, node: Node, archive: Path) -> None:
        with _unpacking:
            unpack_archive(archive, self._data_folder(node))

    def sync_data(self, node: Node) -> None:
        sync_folder(self._data_folder(node))

    def software_identity(self) -> str | None:
        binary = (_programs(self._deployment.software) / "mongod").resolve()
        with binary.open("rb") as file:  # A script may run any server, with any options.
            return None if file.read(2) == b"#!" else f"{binary}:{binary.stat().st_size}"

    def prune(self) -> None:
        wanted = {node.name: self._data_folder(node) for node in self._deployment.topology.nodes}
        strays = [chain for name, chain in self._processes().items() if name not in wanted]
        _signal_and_wait(strays, signal.SIGKILL)
        for folder in list(self._root.glob("*")):
            if re.fullmatch(NODE_NAME, folder.name):
                _clear(folder, wanted.get(folder.name))

    def destroy(self) -> None:
        NativeRuntime(replace(self._deployment, topology=Topology([]))).prune()
        with contextlib.suppress(OSError):
            self._root.rmdir()

    def _data_folder(self, node: Node) -> Path:
        return self._root / node.name / f"data-{self._deployment.generation}"

    def _command_line(self, node: Node) -> list[str]:
        deployment, listen_on = self._deployment, LOOPBACK
        if node.role == "router" and deployment.bind != LOOPBACK:
            listen_on = ANY_ADDRESS if deployment.bind == ANY_ADDRESS else f"{LOOPBACK},{deployment.bind}"
        folders = (self._data_folder(node), deployment.secrets_folder, self._root / node.name)
        placement = Placement(listen_on, *map(str, folders))
        return command_line(node, deployment.topology, placement, auth=deployment.auth, tls=deployment.tls)

    def _launch(self, node: Node) -> None:
        deployment, folder = self._deployment, self._root / node.name
        program, *arguments = self._command_line(node)
        # A server that inherited our stdout would keep `up | tee` from ever ending.
        with (folder / _LOG_FILE).open("ab") as log:
            _launched[folder] = subprocess.Popen(
                [
                    _programs(deployment.software_of(node)) / program,
                    *arguments,
                    _MARKER_OPTION,
                    folder / "pid",
                ],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=folder,
                env=os.environ | ENVIRONMENT,
                start_new_session=True,
            )

    def _processes(self) -> dict[str, _Chain]:
        """Find servers by the path on their command line. A stored process id could be stale or recycled."""
        found: dict[str, _Chain] = {}
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                for word, path in pairwise(process.cmdline()):
                    if word == _MARKER_OPTION and Path(path).parent.parent == self._root:
                        chain = found.setdefault(Path(path).parent.name, [])
                        parents = process.parents() if chain else []
                        chain.insert(sum(other in parents for other in chain), process)
        # For an instant after launch, and while it dies, a process shows no command line.
        return self._children() | found

    def _children(self) -> dict[str, _Chain]:
        found = {}
        for folder, child in list(_launched.items()):
            if folder.parent == self._root and child.poll() is None:
                with contextlib.suppress(psutil.Error):
                    found[folder.name] = [psutil.Process(child.pid)]
        return found

    def _processes_of(self, nodes: Sequence[Node]) -> list[_Chain]:
        running = self._processes()
        return [running[node.name] for node in nodes if node.name in running]

    def _state(self, node: Node, chain: _Chain | None) -> NodeState:
        if chain:
            with contextlib.suppress(psutil.NoSuchProcess):
                paused = chain[-1].status() == psutil.STATUS_STOPPED
                return NodeState("paused" if paused else "running", pid=chain[-1].pid)
        child = _launched.get(self._root / node.name)
        code = child.poll() if child else None
        return NodeState(exit_code=128 - code if code and code < 0 else code)

    def _set_paused(self, node: Node, *, paused: bool) -> None:
        servers = [chain[-1] for chain in self._processes_of([node])]
        for process in servers:
            process.send_signal(signal.SIGSTOP if paused else signal.SIGCONT)
        wait_until(
            lambda: all((p.status() == psutil.STATUS_STOPPED) == paused for p in servers if p.is_running()),
            f"{node.name} to {'pause' if paused else 'resume'}",
            seconds=STOP_SECONDS,
        )


def _before_last_lines(path: Path, count: int) -> int:
    """An offset that is enough for them, found from the end, since an audited node's log is large."""
    with path.open("rb") as file:
        offset = file.seek(0, os.SEEK_END)
        while offset and count >= 0:
            size = min(offset, READ_BYTES)
            offset = file.seek(offset - size)
            count -= file.read(size).count(b"\n")
        return offset


def _clear(folder: Path, kept_data: Path | None) -> None:
    """Remove a node's other generations of data, or with none to keep, all that shardlab put there."""
    for data in list(folder.glob("data-*")):
        if re.fullmatch(r"data-\d+", data.name) and data != kept_data:
            shutil.rmtree(data)
    if kept_data is None:
        _delete_traffic(folder, f"{TRAFFIC_PREFIX}*")
        for name in (_LOG_FILE, "pid"):
            (folder / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            folder.rmdir()


def _delete_traffic(folder: Path, pattern: str) -> None:
    for recording in list(folder.glob(pattern)):
        if recording.is_dir():
            shutil.rmtree(recording)
        else:
            recording.unlink()


def _programs(software: Software) -> Path:
    return Path(software.bin_dir) if software.bin_dir else binaries_folder(software.version)


def _signal_and_wait(chains: Sequence[_Chain], number: signal.Signals) -> None:
    """A script is left to end by itself once its server has shut down."""
    processes = [process for chain in chains for process in chain]
    for process in processes if number == signal.SIGKILL else [chain[-1] for chain in chains]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
            process.resume()  # A paused process acts on SIGTERM only once it runs.
    wait_until(
        lambda: all(map(_has_ended, processes)), "servers to exit", seconds=STOP_SECONDS, interval=0.01
    )
    for child in list(_launched.values()):
        child.poll()


def _has_ended(process: psutil.Process) -> bool:
    try:
        # The main thread turns zombie first; ports and file locks are held until the last thread goes.
        return not process.is_running() or (
            process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        )
    except psutil.NoSuchProcess:
        return True


def _allow_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError):  # macOS has a ceiling below the hard limit it reports.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
