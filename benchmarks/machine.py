"""Running commands, and measuring what they cost."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import psutil

from shardlab.common.waiting import wait_until
from shardlab.errors import ShardlabError
from shardlab.topology.command_lines import ENVIRONMENT

SHARDLAB = Path(sys.executable).with_name("shardlab")
MB = 1024**2
COMMAND_SECONDS = 1800


@contextmanager
def launched(
    *words: object, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> Iterator[tuple[subprocess.Popen[bytes], Callable[[], str]]]:
    """Yield a running command, and a function that waits for it to succeed and returns its stdout."""
    # Files, not pipes: a peer's servers inherit them, and a pipe would then never close.
    with TemporaryFile("w+") as out, TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            list(map(str, words)),
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=errors,
            cwd=cwd,
            env={**os.environ, **ENVIRONMENT, **(env or {})},
        )

        def output() -> str:
            # Popen.wait with a timeout sleeps up to 50 ms at a time, which would show in short timings.
            wait_until(
                lambda: process.poll() is not None, str(words), seconds=COMMAND_SECONDS, interval=0.005
            )
            out.seek(0)
            errors.seek(0)
            if process.returncode:
                said = (out.read() + errors.read())[-2000:]
                raise ShardlabError(f"{' '.join(map(str, words))} exited with {process.returncode}:\n{said}")
            return out.read()

        try:
            yield process, output
        finally:
            process.kill()
            process.wait()


def run(*words: object, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> str:
    with launched(*words, env=env, cwd=cwd) as (_, output):
        return output()


def seconds_for(*words: object, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> float:
    began = time.perf_counter()
    run(*words, env=env, cwd=cwd)
    return time.perf_counter() - began


def cost_of(*words: object) -> tuple[float, float]:
    """Seconds, and the peak memory in MB of the command with its workers, looked at ten times a second."""
    began, peak = time.perf_counter(), 0.0
    with launched(*words) as (process, output):
        tool = psutil.Process(process.pid)

        def has_ended() -> bool:
            nonlocal peak
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, memory_mb([tool, *tool.children(recursive=True)]))
            return process.poll() is not None

        wait_until(has_ended, str(words), seconds=COMMAND_SECONDS, interval=0.1)
        output()
    return time.perf_counter() - began, peak


def memory_mb(processes: Sequence[psutil.Process]) -> float:
    """Proportional set size: pages that the processes share are counted once."""
    return sum(int(process.memory_full_info().pss) for process in processes) / MB


def cores_used(processes: Sequence[psutil.Process], seconds: float) -> float:
    def used() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    before = used()
    time.sleep(seconds)
    return (used() - before) / seconds


def disk_mb(folder: Path) -> float:
    return sum(path.lstat().st_blocks for path in folder.rglob("*")) * 512 / MB


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="shardlab-bench-") as folder:
        yield Path(folder).resolve()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
