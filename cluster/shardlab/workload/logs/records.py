"""A workload file as the JSON text of one record after another, however it was saved."""

import json
import re
from collections.abc import Generator, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from shardlab.data.readers.json_stream import CHUNK, BrokenOffError, JsonStream, advice_on
from shardlab.data.readers.records import MARK_UNDECODED, UNDECODED, UnreadableError, as_text, open_bytes
from shardlab.data.readers.shell_syntax import without_shell_calls
from shardlab.progress import Advance
from shardlab.workload.logs.dumped_profiles import dumped_records, is_dumped
from shardlab.workload.logs.entries import NOT_UTF_8, TOO_LONG, UNREADABLE, Notes
from shardlab.workload.logs.wrappers import unwrapped

# A server cuts an entry at 10 KB unless told otherwise.
MAX_RECORD_CHARACTERS = 4 * 2**20
_TAR_MARK = slice(257, 262)
_STAMP = '{"shardlab": "'
_FIRST_JSON = re.compile(r"^[ \t]*[\[{]|\{", re.MULTILINE)
_SPREAD_OVER_LINES = re.compile(r"\s*(?:\[\s*[{\]]|\{[ \t\r]*\n|\{\s*\"(?:totalLinesWritten\"|log\":\s*\[))")
_WRAPPED_INTEGER = re.compile(r'\{\s*"\$number(?:Int|Long)":\s*"(-?\d{1,19})"\s*\}')


def records_of(path: Path, notes: Notes, advance: Advance) -> Generator[str, None, None]:
    if is_dumped(path):
        yield from dumped_records(path, notes, advance)
        return
    # A log is often copied while it is still being compressed.
    with open_bytes(path, advance, when_cut_short=lambda: notes.warn(_cut_short(path))) as stream:
        text = as_text(stream, "utf-8", MARK_UNDECODED, newline="")
        head = text.read(CHUNK)
        if head[_TAR_MARK] == "ustar" or head.startswith("PK\x03\x04"):
            raise UnreadableError(path, None, "it is an archive. Unpack it, and name the logs in it")
        start = _FIRST_JSON.search(head)  # After mongosh's banner, if there is one.
        if start and _SPREAD_OVER_LINES.match(head, start.start()):
            blank = "\n" * head.count("\n", 0, start.start())
            values = JsonStream(path, text, MAX_RECORD_CHARACTERS, blank + head[start.start() :])
            records = _spread_records(path, values, notes)
        else:
            records = lines_in(chain([head], iter(partial(text.read, CHUNK), "")), notes)
        for record in unwrapped(records, str(path), notes, MAX_RECORD_CHARACTERS):
            if UNDECODED in record:
                notes.skipped[NOT_UTF_8] += 1
            else:
                yield record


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


def _spread_records(path: Path, values: JsonStream, notes: Notes) -> Iterator[str]:
    """Those of an array, or of indented objects one after another, each on one line."""
    has_records = False
    try:
        for line, text in values:
            try:
                value = json.loads(without_shell_calls(text))
            except (ValueError, RecursionError) as error:
                rest = (
                    error.doc[error.pos : error.pos + 50] if isinstance(error, json.JSONDecodeError) else ""
                )
                reason = f"the record that starts here is not valid JSON{advice_on(rest)}"
                raise UnreadableError(path, line, reason) from None
            has_records = True
            yield from _records_in(value)
    except BrokenOffError:
        if not has_records:
            raise
        notes.warn(_cut_short(path))


def _records_in(value: object) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(value.get("log"), list):
        value = value["log"]  # The reply of getLog holds the server's lines as strings.
    for record in value if isinstance(value, list) else [value]:
        if isinstance(record, str) and record:
            yield record
        elif not (isinstance(record, dict) and record.keys() == {"shardlab"}):
            yield json.dumps(record, separators=(",", ":"), ensure_ascii=False)


def plain_numbers(record: str) -> str:
    """Canonical Extended JSON wraps every integer. MongoDB compares them by value, so the type can go."""
    return _WRAPPED_INTEGER.sub(r"\1", record) if "$number" in record else record


def time_of(value: Any) -> datetime:
    value = value["$date"] if isinstance(value, dict) else value
    if not isinstance(value, str):
        return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=value)
    time = datetime.fromisoformat(value)
    return time if time.tzinfo else time.replace(tzinfo=UTC)
