"""JSON Lines, JSON arrays and runs of indented objects, a record at a time."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TextIO

import msgspec

from shardlab.common.connections import Document
from shardlab.data.bson_encoding import TOO_DEEP, encode
from shardlab.data.readers.json_stream import CHUNK, JsonStream, advice_on, after_gap, excess
from shardlab.data.readers.json_values import exact_number, unwrap_fields
from shardlab.data.readers.records import (
    MAX_RECORD_CHARACTERS,
    MAX_RECORD_VALUES,
    Record,
    Rejection,
    excerpt,
    open_text,
)
from shardlab.data.readers.shell_syntax import without_shell_calls
from shardlab.progress import Advance

_WHOLE_LINE_OBJECT = re.compile(r"^\{.*\},?[ \t]*$", re.MULTILINE)


def _object(fields: list[tuple[str, object]]) -> Document:
    document = dict(fields)
    if len(document) < len(fields):
        for name, value in fields:
            if value is not document[name] and value != document[name]:
                raise ValueError(f"the field {excerpt(name)} is there twice, with different values. Keep one")
    return document


_decode_fast = msgspec.json.Decoder(float_hook=exact_number).decode
_encode_fast = msgspec.json.Encoder(enc_hook=str).encode
# This one takes NaN and Infinity, sees repeated fields, and explains errors better.
_lenient = json.JSONDecoder(parse_float=exact_number, object_pairs_hook=_object)


def json_records(path: Path, encoding: str, advance: Advance) -> Iterator[Record]:
    with open_text(path, encoding) as text:
        head = text.read(CHUNK)
    with open_text(path, encoding, advance) as text:
        if _is_one_per_line(head):
            yield from _lines(text)
        else:
            for line, record in JsonStream(path, text, MAX_RECORD_CHARACTERS):
                yield line, json_document(record, line)


def json_document(text: str, line: int = 1) -> bytes | Rejection:
    """One record of Extended JSON, which starts on that line of its file, as BSON."""
    if len(text) > MAX_RECORD_VALUES and (too_much := excess(text, MAX_RECORD_CHARACTERS)):
        return Rejection(f"it is {too_much}", "too large")
    try:
        value = _decode_fast(text)
        # Each field has a colon, so one that was repeated leaves fewer colons in the value than in the text.
        is_whole = _encode_fast(value).count(b":") == text.count(":")
    except (ValueError, RecursionError):
        is_whole = False
    return _document(value) if is_whole else _parse_leniently(text, line)


def json_value(text: str) -> object:
    """One value of Extended JSON, or ValueError."""
    try:
        if too_much := excess(text, MAX_RECORD_CHARACTERS):
            raise ValueError(f"it is {too_much}")
        return unwrap_fields({"": _lenient.decode(text)})[""]
    except RecursionError as error:
        raise ValueError(TOO_DEEP.reason) from error


def _is_one_per_line(head: str) -> bool:
    """Well-formed records show the layout. Where they do not, a line with a whole object does."""
    text = without_shell_calls(head).lstrip()
    first_line = text.partition("\n")[0].rstrip()
    if first_line.startswith("[") or first_line == "{" or first_line.endswith("["):
        return False
    start = 0
    try:
        while start < len(text):
            _, end = json.JSONDecoder().raw_decode(text, start)
            spans_lines = "\n" in text[start:end]
            start = after_gap(text, end)
            if spans_lines or (text.startswith("{", start) and "\n" not in text[end:start]):
                return False
    except json.JSONDecodeError as error:
        runs_past_head = len(head) == CHUNK and text.find("\n", error.pos) < 0
        if runs_past_head and text.count("\n", start, error.pos) > 2:
            return False
    except (ValueError, RecursionError):
        pass
    return bool(_WHOLE_LINE_OBJECT.search(head))


def _lines(text: TextIO) -> Iterator[Record]:
    for number, line in enumerate(iter(partial(text.readline, MAX_RECORD_CHARACTERS), ""), 1):
        if len(line) == MAX_RECORD_CHARACTERS:
            yield number, Rejection(f"it is {excess(line, MAX_RECORD_CHARACTERS)}", "too large")
            while line and not line.endswith("\n"):
                line = text.readline(CHUNK)
        elif record := line.lstrip("\ufeff").rstrip():
            yield number, json_document(record.removesuffix(","), number)


def _document(value: object) -> bytes | Rejection:
    if type(value) is not dict:
        shown = "an array" if type(value) is list else excerpt(json.dumps(value))
        return Rejection(f"a record must be a JSON object, in braces, not {shown}")
    try:
        return encode(unwrap_fields(value))
    except ValueError as error:
        return Rejection(str(error))
    except RecursionError:
        return TOO_DEEP


def _parse_leniently(text: str, line: int) -> bytes | Rejection:
    try:
        return _document(_lenient.decode(without_shell_calls(text)))
    except json.JSONDecodeError as error:
        return Rejection(_complaint(error, line))
    except ValueError as error:
        return Rejection(str(error).partition(";")[0])
    except RecursionError:
        return TOO_DEEP


def _complaint(error: json.JSONDecodeError, first_line: int) -> str:
    rest = error.doc[error.pos : error.pos + 50].partition("\n")[0]
    cause = f"{error.msg[0].lower()}{error.msg[1:].removesuffix(' at')}"
    follows_comma = rest[:1] in ("}", "]") and error.doc[: error.pos].rstrip().endswith(",")
    if follows_comma or error.msg.startswith("Illegal trailing comma"):  # Python says so itself from 3.13.
        cause = "a comma after the last item"
    where = f"at {excerpt(rest)}" if rest else "at its end"
    if error.lineno > 1:
        where += f" on line {first_line + error.lineno - 1}"
    return f"not valid JSON: {cause}, {where}{advice_on(rest)}"
