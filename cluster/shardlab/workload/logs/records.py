"""A workload file as the JSON text of one record after another, however it was saved."""

import json
import re
from collections.abc import Generator, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import webencodings

from shardlab.data.readers.records import UnreadableError, open_bytes
from shardlab.data.readers.shell_syntax import shell_advice, without_shell_calls
from shardlab.progress import Advance
from shardlab.workload.logs.dumped_profiles import dumped_records, is_dumped
from shardlab.workload.logs.entries import TOO_LONG, UNREADABLE, Notes
from shardlab.workload.logs.wrappers import unwrapped

# A server cuts an entry at 10 KB unless told otherwise.
MAX_RECORD_CHARACTERS = 4 * 2**20
_CHUNK = 2**18
_TAR_MARK = slice(257, 262)
_STAMP = '{"shardlab": "'
_FIRST_JSON = re.compile(r"^[ \t]*[\[{]|\{", re.MULTILINE)
_SPREAD_OVER_LINES = re.compile(r"\s*(?:\[\s*[{\]]|\{[ \t\r]*\n|\{\s*\"(?:totalLinesWritten\"|log\":\s*\[))")
_GAP = re.compile(r"[\s,\[\]]*")
_WRAPPED_INTEGER = re.compile(r'\{\s*"\$number(?:Int|Long)":\s*"(-?\d{1,19})"\s*\}')


def records_of(path: Path, notes: Notes, advance: Advance) -> Generator[str, None, None]:
    if is_dumped(path):
        yield from dumped_records(path, notes, advance)
        return
    with open_bytes(path, advance) as stream:
        pieces, _ = webencodings.iter_decode(_chunks(stream, path, notes), "utf-8", "replace")
        head = next(pieces, "")
        if head[_TAR_MARK] == "ustar" or head.startswith("PK\x03\x04"):
            raise UnreadableError(path, None, "it is an archive. Unpack it, and name the logs in it")
        start = _FIRST_JSON.search(head)  # After mongosh's banner, if there is one.
        if start and _SPREAD_OVER_LINES.match(head, start.start()):
            blank = "\n" * head.count("\n", 0, start.start())
            records = _objects(path, chain([blank + head[start.start() :]], pieces), notes)
        else:
            records = lines_in(chain([head], pieces), notes)
        yield from unwrapped(records, str(path), notes, MAX_RECORD_CHARACTERS)


def _chunks(stream: BinaryIO, path: Path, notes: Notes) -> Iterator[bytes]:
    """A log is often copied while it is still being compressed."""
    chunk, has_lines = b"", False
    try:
        while more := stream.read1(_CHUNK):  # type: ignore[attr-defined]
            has_lines = has_lines or b"\n" in more
            if len(chunk := chunk + more) >= _CHUNK:
                yield chunk
                chunk = b""
    except EOFError:
        if not has_lines:
            raise
        notes.warn(_cut_short(path))
    yield chunk


def _cut_short(path: Path) -> str:
    return f"{path} is cut short. It is read up to its last whole record."


def lines_in(pieces: Iterable[str], notes: Notes) -> Iterator[str]:
    """Each from its first brace on, so without the prefix that Docker, kubectl or syslog adds."""
    rest: str | None = ""
    for piece in chain(pieces, "\n"):
        first, *lines = piece.replace("\r", "\n").split("\n")
        if rest is not None and len(rest := (rest + first).lstrip("\0")) > MAX_RECORD_CHARACTERS:
            notes.skipped[TOO_LONG] += 1
            rest = None
        if not lines:
            continue
        lines.insert(0, rest or "")
        rest = lines.pop()
        for line in lines:
            if line.startswith('{"t"'):
                yield line
            elif (start := line.find("{")) >= 0:
                if not line.startswith(_STAMP):
                    yield line[start:].rstrip(", ")
            elif line.strip():
                notes.skipped[UNREADABLE] += 1


def _objects(path: Path, pieces: Iterator[str], notes: Notes) -> Iterator[str]:
    """Of an array, or of indented objects one after another."""
    decoder, window, at, line = json.JSONDecoder(), "", 0, 1
    has_records = False
    while True:
        at = gap.end() if (gap := _GAP.match(window, at)) else at
        try:
            value, at = decoder.raw_decode(window, at)
        except (ValueError, RecursionError) as error:
            line, window, at = line + window.count("\n", 0, at), window[at:], 0
            if len(window) > MAX_RECORD_CHARACTERS:
                raise UnreadableError(
                    path, line, _complaint(window, error, "is over the limit of 4 MB")
                ) from None
            if more := next(pieces, ""):
                window = without_shell_calls(window + more)
            elif window and has_records and _is_at_the_end(error):
                notes.warn(_cut_short(path))
                return
            elif window:
                raise UnreadableError(path, line, _complaint(window, error, "is cut short")) from None
            else:
                return
        else:
            has_records = True
            # getLog holds the server's lines as strings.
            is_listed = isinstance(value, dict) and isinstance(value.get("log"), list)
            lines = value["log"] if is_listed else value
            for each in lines if isinstance(lines, list) else [lines]:
                if not (isinstance(each, dict) and each.keys() == {"shardlab"}):
                    yield each if isinstance(each, str) and each else json.dumps(each, separators=(",", ":"))


def _is_at_the_end(error: Exception) -> bool:
    """Whether no more than one unfinished value follows the fault."""
    if not isinstance(error, json.JSONDecodeError):
        return False
    return error.msg.startswith("Unterminated") or not re.search(r"[\n}]", error.doc[error.pos :].rstrip())


def _complaint(window: str, error: Exception, otherwise: str) -> str:
    rest = error.doc[error.pos : error.pos + 50] if isinstance(error, json.JSONDecodeError) else ""
    return f"the record that starts here is not valid JSON, or {otherwise}{shell_advice(rest)}"


def plain_numbers(record: str) -> str:
    """Canonical Extended JSON wraps every integer. MongoDB compares them by value, so the type can go."""
    return _WRAPPED_INTEGER.sub(r"\1", record) if "$number" in record else record


def time_of(value: Any) -> datetime:
    value = value["$date"] if isinstance(value, dict) else value
    if not isinstance(value, str):
        return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=value)
    time = datetime.fromisoformat(value)
    return time if time.tzinfo else time.replace(tzinfo=UTC)
