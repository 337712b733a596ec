"""Watching all servers at the same random moments.

To log every operation costs a server much, and to log a random few of them tears transactions apart. So
everything is logged, but only in short windows.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from random import Random
from typing import IO, TypeVar

import msgspec
import pymongo
from pymongo.errors import PyMongoError

from shardlab.capturing.tap import Tap
from shardlab.common.connections import Document
from shardlab.common.waiting import brief
from shardlab.progress import Progress
from shardlab.workload.logs.entries import CUT_TRANSACTION
from shardlab.workload.logs.formats.server_log import LogTime

T = TypeVar("T")

WINDOW_SECONDS = 0.5
MAX_LOG_BYTES = 2**30
_MAX_WINDOWS = 2_000
# A server keeps its last 1,024 lines, or 1 MB. It is read again when about a third of that is new.
_LINES_PER_READING = 300
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25
_SERVER_SECONDS = 20
_CLOCK_ERROR = timedelta(milliseconds=5)
_OPERATION = 51803
_ENDINGS = ("commitTransaction", "abortTransaction")


class _LineHead(msgspec.Struct):
    t: LogTime
    id: int


_decode_head = msgspec.json.Decoder(_LineHead).decode


@dataclass
class _Seen:
    """By one server in one window."""

    start: datetime
    seconds: float
    lines: list[str] = field(default_factory=list)
    lost: int = 0
    gaps: list[int] = field(default_factory=list)  # The places in `lines` before which some were lost.


@dataclass
class WatchTotals:
    seconds: float = 0
    lines: int = 0
    lost_lines: int = 0
    bytes: int = 0
    transactions: int = 0
    whole_transactions: int = 0
    failures: list[str] = field(default_factory=list)  # Why each window that was given up failed.


def schedule(seconds: float, share: float, random: Random) -> Iterator[tuple[float, float]]:
    """The start and length of each window. Each lies at random in its own equal part of the time, so
    that a job that runs every minute is neither always seen nor always missed."""
    count = min(_MAX_WINDOWS, max(1, round(seconds * share / WINDOW_SECONDS)))
    part = seconds / count
    length = min(WINDOW_SECONDS, part * share)
    for number in range(count):
        yield number * part + random.uniform(0, part - length), length


def watch(
    taps: Sequence[Tap], logs: Mapping[str, IO[bytes]], seconds: float, share: float, progress: Progress
) -> WatchTotals:
    """Appends each server's lines to its file in `logs`. Only one window is in memory at a time."""
    watched, began = WatchTotals(), time.time()
    with ThreadPoolExecutor(len(taps)) as pool, progress.bar("Watching the operations", seconds) as advance:
        shown = 0.0
        for number, (offset, length) in enumerate(schedule(seconds, share, Random())):
            if watched.bytes > MAX_LOG_BYTES or time.time() > began + seconds:
                break
            time.sleep(max(0, began + offset - time.time()))
            try:
                _on_all(pool, taps, Tap.new_lines)  # The older lines are of no use.
                start = time.time() + max(tap.seconds_to_open for tap in taps)
                seen = _on_all(pool, taps, partial(_read_window, start=start, end=start + length))
            except PyMongoError as error:  # The other servers' lines alone would be no fair sample.
                watched.failures.append(brief(error))
                continue
            _keep(seen, number, logs, watched)
            advance(offset + length - shown)
            shown = offset + length
    return watched


def _on_all(pool: ThreadPoolExecutor, taps: Sequence[Tap], work: Callable[[Tap], T]) -> dict[Tap, T]:
    """All at once. If one fails, the others still finish first."""

    def within_deadline(tap: Tap) -> T:
        with pymongo.timeout(_SERVER_SECONDS):
            return work(tap)

    futures = {tap: pool.submit(within_deadline, tap) for tap in taps}
    wait(futures.values())
    return {tap: future.result() for tap, future in futures.items()}


def _read_window(tap: Tap, start: float, end: float) -> _Seen:
    tap.open(start, end)
    start = min(end, max(start, time.time()))  # A busy server may have been told too late.
    first, last = tap.its_time(start), tap.its_time(end)
    seen, pause = _Seen(first, end - start), _FIRST_PAUSE
    read_at = start
    while read_at < end:
        time.sleep(max(0, min(read_at + pause, end + 0.005) - time.time()))
        before, read_at = read_at, time.time()
        lines, lost = tap.new_lines()
        if lost:
            seen.lost += lost
            seen.gaps.append(len(seen.lines))
        for text in lines:
            try:
                line = _decode_head(text)
            except ValueError:  # The server keeps only the start of a very long line.
                seen.lost += 1
                continue
            # A slow operation is logged at any time, and would count too often.
            if line.id == _OPERATION and first <= line.t.date <= last:
                seen.lines.append(text)
        filling = (read_at - before) * _LINES_PER_READING / max(1, len(lines) + lost)
        pause = min(filling, _LONGEST_PAUSE)
    tap.close()
    return seen


def _keep(
    seen: Mapping[Tap, _Seen], number: int, logs: Mapping[str, IO[bytes]], watched: WatchTotals
) -> None:
    ended, whole = set[str](), set[str]()
    for tap, own in seen.items():
        if not tap.server.is_shard:
            _find_transactions(own, ended, whole)
    watched.transactions += len(ended)
    watched.whole_transactions += len(whole)
    kept, lost = sum(len(own.lines) for own in seen.values()), sum(own.lost for own in seen.values())
    length = min(own.seconds for own in seen.values())
    watched.seconds += length * kept / (kept + lost) if lost else length
    watched.lines += kept
    watched.lost_lines += lost
    for tap, own in seen.items():
        for text in map(partial(_marked, whole=whole), own.lines):
            # A statement is paired with the next command of its connection, but never across windows.
            line = text.replace('"ctx":"conn', f'"ctx":"conn{number}-', 1).rstrip()
            watched.bytes += logs[tap.server.name].write(f"{line}\n".encode())


def _find_transactions(seen: _Seen, ended: set[str], whole: set[str]) -> None:
    begun, unbroken_since = set[str](), seen.start
    for place, text in enumerate(seen.lines):
        if place in seen.gaps:
            begun, unbroken_since = set(), _decode_head(text).t.date
        if step := _transaction_step(text):
            name, line, command = step
            if command.get("startTransaction"):
                # A write's statements are logged before its command, so they may precede the window.
                took = timedelta(milliseconds=line["attr"].get("durationMillis", 0))
                if _decode_head(text).t.date - took - _CLOCK_ERROR >= unbroken_since:
                    begun.add(name)
            elif next(iter(command)) in _ENDINGS:
                ended.add(name)
                if name in begun:
                    whole.add(name)


def _marked(text: str, whole: set[str]) -> str:
    """A step of a transaction that the window cut still counts, but tells nothing of its transaction."""
    step = _transaction_step(text)
    if step is None or step[0] in whole:
        return text
    _, line, command = step
    command["lsid"][CUT_TRANSACTION] = True
    return msgspec.json.encode(line).decode()


def _transaction_step(text: str) -> tuple[str, Document, Document] | None:
    """The transaction's name, the decoded line, and the command in it."""
    if '"autocommit":false' not in text:
        return None
    line = msgspec.json.decode(text)
    command = line["attr"].get("command")
    if not isinstance(command, dict) or command.get("autocommit") is not False or "lsid" not in command:
        return None
    return f"{command['lsid'].get('id')} {command.get('txnNumber')}", line, command
