"""Starting and stopping a new cluster, against the peers and as it grows."""

import socket
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from pymongo import MongoClient

from benchmarks.figures import Figures
from benchmarks.launchers import (
    FirstStart,
    Launcher,
    Mongorun,
    Orchestration,
    Shardlab,
    ShardlabOnDocker,
    install_peers,
)
from benchmarks.machine import cores_used, free_port, launched, memory_mb, scratch_folder
from benchmarks.plain_compose import PlainCompose
from shardlab.common.connections import Client
from shardlab.common.waiting import wait_until
from shardlab.lifecycle.starting.initial_data import SWITCH
from shardlab.progress import Progress
from shardlab.runtimes.binaries import ensure_binaries
from shardlab.runtimes.docker.image_build import ensure_built_image
from shardlab.topology.command_lines import ENVIRONMENT
from shardlab.topology.nodes import LOOPBACK
from shardlab.topology.spec import DEFAULT_VERSION
from tests.conda_tools import conda_tool

NATIVE = ("--runtime", "native")
_UNCACHED = {SWITCH: "off"}
_SETTLE_SECONDS = 5
_IDLE_SECONDS = 10


def native(runs: int, progress: Progress) -> Figures:
    tools, binaries = install_peers(), ensure_binaries(DEFAULT_VERSION, progress)
    peers = {"mongorun": Mongorun(tools, binaries), "mongo-orchestration": Orchestration(tools, binaries)}
    ours = {"shardlab": Shardlab(NATIVE), "shardlab, uncached": Shardlab(NATIVE, _UNCACHED)}
    ours["shardlab, first start"] = FirstStart(NATIVE)
    figures = _in_turn("A new cluster, as native processes", {**ours, **peers}, runs, progress)
    for measure, at_most in {
        "up s": 0.10 if _is_epyc() else 0.14,
        "down s": 0.1,
        "disk MB": 0.06,
        "memory MB": 1,
        "idle cores": 1,
    }.items():
        figures.compare("shardlab", measure, list(peers), at_most=at_most)
    for name in ("shardlab, uncached", "shardlab, first start"):
        figures.compare(name, "up s", list(peers), at_most=0.2)
    for _ in range(runs):
        figures.record("nine bare mongods, listening", {"up s": _floor(binaries)})
    return figures


def docker(runs: int, progress: Progress) -> Figures:
    image = ensure_built_image(DEFAULT_VERSION, progress)
    launchers = {
        "shardlab": ShardlabOnDocker(("--image", image)),
        "shardlab, uncached": ShardlabOnDocker(("--image", image), _UNCACHED),
        "shardlab, native": Shardlab(NATIVE),
        "plain Compose": PlainCompose(conda_tool("docker-compose", "docker-compose"), image),
    }
    figures = _in_turn("A new cluster, on Docker", launchers, runs, progress)
    figures.compare("shardlab", "up s", ["plain Compose"], at_most=0.5)
    figures.compare("shardlab", "up s", ["shardlab, native"], at_most=1.5)
    figures.compare("shardlab, uncached", "up s", ["plain Compose"], at_most=0.5)
    return figures


def _is_epyc() -> bool:
    """mongorun mostly sleeps, so on slower cores the ratio to it is worse."""
    return "EPYC" in Path("/proc/cpuinfo").read_text()


def _floor(binaries: Path) -> float:
    """What no launcher can beat by much: as many mongods, with no replica set, until each answers."""
    with scratch_folder() as folder, ExitStack() as servers:
        ports = {free_port() for _ in range(20)}
        began = time.perf_counter()
        for port in (nine := sorted(ports)[:9]):
            (data := folder / str(port)).mkdir()
            words = ("--port", port, "--dbpath", data, "--nounixsocket", "--wiredTigerCacheSizeGB", 0.25)
            servers.enter_context(launched(binaries / "mongod", *words, env=ENVIRONMENT))
        for port in nine:
            wait_until(partial(_listens, port), "a mongod", seconds=120, interval=0.02, retry_on=(OSError,))
        return time.perf_counter() - began


def _listens(port: int) -> bool:
    with socket.create_connection((LOOPBACK, port), timeout=1):
        return True


def _in_turn(title: str, launchers: dict[str, Launcher], runs: int, progress: Progress) -> Figures:
    figures = Figures(title)
    for launcher in launchers.values():
        if isinstance(launcher, Shardlab) and launcher.uses_the_cache:
            with scratch_folder() as folder, launcher.up(folder):
                progress.say("Filled the cache of initial data")
    for _ in range(runs):
        for name, launcher in launchers.items():
            measures = _measure(launcher)
            progress.say(f"{name}: " + ", ".join(f"{key} {value:.4g}" for key, value in measures.items()))
            figures.record(name, measures)
    return figures


def _measure(launcher: Launcher) -> dict[str, float]:
    with scratch_folder() as folder:
        began = time.perf_counter()
        with launcher.up(folder) as (uri, stop):
            write_to_a_sharded_collection(uri)
            up_seconds = time.perf_counter() - began
            servers = launcher.servers(folder)
            time.sleep(_SETTLE_SECONDS)
            idle, memory, disk = (
                cores_used(servers, _IDLE_SECONDS),
                memory_mb(servers),
                launcher.disk_mb(folder),
            )
            began = time.perf_counter()
            stop()
            wait_until(lambda: not launcher.servers(folder), "the servers to exit", seconds=120)
            down_seconds = time.perf_counter() - began
    return {
        "up s": up_seconds,
        "down s": down_seconds,
        "memory MB": memory,
        "idle cores": idle,
        "disk MB": disk,
    }


def write_to_a_sharded_collection(uri: str) -> None:
    client: Client = MongoClient(uri, w="majority", timeoutMS=120_000)
    with client:
        client.admin.command("shardCollection", "bench.first", key={"_id": "hashed"})
        client.bench.first.insert_one({})
