"""The ways to start a cluster that are compared. Each keeps all its files in the folder it is given."""

import json
import sys
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from benchmarks.machine import (
    COMMAND_SECONDS,
    MB,
    SHARDLAB,
    disk_mb,
    free_port,
    launched,
    run,
    scratch_folder,
)
from shardlab.common.folders import cache_folder
from shardlab.common.waiting import wait_until
from shardlab.runtimes.docker.engine import engine
from tests.leftovers import servers_under

PEER_PACKAGES = ("mongorun==1.8.0", "mongo-orchestration==0.11.2")
# Clear of the ports that shardlab hands out.
_MONGORUN_PORT = 26000

Running = Iterator[tuple[str, Callable[[], object]]]


class Launcher(ABC):
    @abstractmethod
    def up(self, folder: Path) -> AbstractContextManager[tuple[str, Callable[[], object]]]:
        """Yield the connection string and the launcher's own way to stop. Leaving removes what remains."""

    def servers(self, folder: Path) -> list[psutil.Process]:
        return servers_under(folder)

    def disk_mb(self, folder: Path) -> float:
        return disk_mb(folder)


@dataclass
class Shardlab(Launcher):
    flags: tuple[str, ...]
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def uses_the_cache(self) -> bool:
        return not self.variables

    @contextmanager
    def up(self, folder: Path) -> Running:
        env = self.variables | {"SHARDLAB_HOME": str(folder)}
        try:
            yield run(SHARDLAB, "up", *self.flags, env=env).strip(), lambda: run(SHARDLAB, "down", env=env)
        finally:
            run(SHARDLAB, "destroy", env=env)


class FirstStart(Shardlab):
    """What a CI job gets: the binaries are there, and the initial data is made and then cached."""

    @property
    def uses_the_cache(self) -> bool:
        return False

    @contextmanager
    def up(self, folder: Path) -> Running:
        with scratch_folder() as cache:
            (cache / "mongodb").symlink_to(cache_folder() / "mongodb")
            with Shardlab(self.flags, {"SHARDLAB_CACHE": str(cache)}).up(folder) as running:
                yield running


class InContainers(Launcher):
    """Containers and volumes are found by one label."""

    @abstractmethod
    def label(self, folder: Path) -> tuple[str, str]: ...

    def servers(self, folder: Path) -> list[psutil.Process]:
        containers = engine().containers(filters={"label": "=".join(self.label(folder))})
        return [psutil.Process(engine().inspect_container(one["Id"])["State"]["Pid"]) for one in containers]

    def disk_mb(self, folder: Path) -> float:
        volumes: list[Any] = engine().df()["Volumes"]
        ours = [volume for volume in volumes if self.label(folder) in (volume["Labels"] or {}).items()]
        return sum(int(volume["UsageData"]["Size"]) for volume in ours) / MB


class ShardlabOnDocker(InContainers, Shardlab):
    def label(self, folder: Path) -> tuple[str, str]:
        return "shardlab.folder", str(folder / "clusters/default")


@dataclass
class Mongorun(Launcher):
    tools: Path
    binaries: Path

    @contextmanager
    def up(self, folder: Path) -> Running:
        shape = ("--replicaset", "--nodes", 3, "--sharded", 2, "--config", 3, "--mongos", 1)
        place = ("--dir", folder, "--port", _MONGORUN_PORT, "--binarypath", self.binaries)
        env = {"PATH": f"{self.binaries}:/usr/bin:/bin"}

        def stop() -> None:
            run(self.tools / "mrun", "stop", "--dir", folder, env=env)

        try:
            run(self.tools / "mrun", "init", *shape, *place, env=env)
            yield f"mongodb://127.0.0.1:{_MONGORUN_PORT}/", stop
        finally:
            _kill_servers(folder)


@dataclass
class Orchestration(Launcher):
    tools: Path
    binaries: Path

    @contextmanager
    def up(self, folder: Path) -> Running:
        port = free_port()
        env = {"PATH": f"{self.binaries}:/usr/bin:/bin", "MONGO_ORCHESTRATION_TMP": str(folder)}
        serve = ("start", "--no-fork", "-b", "127.0.0.1", "-p", port, "--pidfile", folder / "pid")
        members: list[object] = [{}, {}, {}]
        layout = {
            "id": "bench",
            "configsvrs": [{"members": members}],
            "routers": [{}],
            "shards": [{"id": name, "shardParams": {"members": members}} for name in ("shard1", "shard2")],
        }

        def call(method: str, path: str, body: object = None) -> bytes:
            content = None if body is None else json.dumps(body).encode()
            request = urllib.request.Request(f"http://127.0.0.1:{port}/v1/{path}", content, method=method)
            with urllib.request.urlopen(request, timeout=COMMAND_SECONDS) as answer:
                return bytes(answer.read())

        try:
            with launched(self.tools / "mongo-orchestration", *serve, env=env, cwd=folder):
                wait_until(lambda: call("GET", "releases"), "its server", seconds=30, retry_on=(OSError,))
                uri = json.loads(call("POST", "sharded_clusters", layout))["mongodb_uri"]
                yield uri, lambda: call("DELETE", "sharded_clusters/bench")
        finally:
            _kill_servers(folder)


def install_peers() -> Path:
    """The peers get an environment of their own, since they pin libraries that shardlab also uses."""
    tools = cache_folder() / "tools/peers/bin"
    run(sys.executable, "-m", "venv", tools.parent)
    run(tools / "pip", "install", "--quiet", *PEER_PACKAGES)
    return tools


def _kill_servers(folder: Path) -> None:
    for process in servers_under(folder):
        process.kill()
    wait_until(lambda: not servers_under(folder), "a peer's servers to exit", seconds=60)
