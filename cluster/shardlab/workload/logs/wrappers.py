"""A server's lines out of the JSON that Docker, journald or a log shipper wraps them in."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from shardlab.data.readers.records import MARK_UNDECODED
from shardlab.data.readers.shell_syntax import without_shell_calls
from shardlab.workload.logs.entries import NOT_AN_OPERATION, UNREADABLE, Notes

_LINE_START = '{"t"'
_FIELDS = ("log", "MESSAGE", "message", "textPayload")
_MARKS = tuple(f'"{field}"' for field in _FIELDS)


def unwrapped(records: Iterable[str], source: str, notes: Notes, limit: int) -> Iterator[str]:
    """`limit` is the longest line to put together from pieces."""
    started, is_wrapped = "", False
    for record in records:
        if record.startswith(_LINE_START):
            yield record
        elif (wrapper := _wrapper(record)) is None:
            if is_wrapped:  # It is cut short, though it may end as a whole record does.
                notes.skipped[UNREADABLE] += 1
            else:
                yield without_shell_calls(record) if "ISODate(" in record else record
        elif (text := _text(wrapper)) is None:
            notes.skipped[UNREADABLE] += 1
            notes.warn(f"{source}: journalctl has left out its long lines. Export again with --all.")
        else:
            if started and text.startswith(_LINE_START + ':{"$date"'):
                notes.skipped[UNREADABLE] += 1
                started = ""
            started, is_wrapped = started + text, True
            if len(started) > limit or not _goes_on(wrapper, text):
                if (start := started.find("{")) >= 0:
                    yield started[start:].rstrip()
                else:
                    notes.skipped[NOT_AN_OPERATION] += 1
                started = ""
    if started:
        yield started


def _wrapper(record: str) -> dict[str, Any] | None:
    if not any(mark in record for mark in _MARKS):
        return None
    try:
        fields = msgspec.json.decode(record, type=dict)
    except (ValueError, RecursionError):
        return None
    is_servers = not fields.keys().isdisjoint(("msg", "op", "recording"))
    return None if is_servers or fields.keys().isdisjoint(_FIELDS) else fields


def _text(wrapper: dict[str, Any]) -> str | None:
    value = next(wrapper[field] for field in _FIELDS if field in wrapper)
    if isinstance(value, list) and all(type(byte) is int and 0 <= byte < 256 for byte in value):
        # This is journald's form for text with control characters, or that is not UTF-8.
        return bytes(value).decode(errors=MARK_UNDECODED)
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _goes_on(wrapper: dict[str, Any], text: str) -> bool:
    """Docker and journald cut a long line into several records."""
    if "stream" in wrapper and "log" in wrapper:
        return len(text) > 4000 and not text.endswith("\n")
    return wrapper.get("_LINE_BREAK") == "line-max" or wrapper.get("CONTAINER_PARTIAL_MESSAGE") == "true"
