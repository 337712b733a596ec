"""Cutting a stream of JSON into its records, where line ends do not separate them.

The standard library's decoder finds the end of a well-formed record. Streaming parsers such as ijson give up
at the first bad record or NaN, and name no line.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from shardlab.data.readers.records import MAX_RECORD_VALUES, NUL_ADVICE, UnreadableError, excerpt, text_size
from shardlab.data.readers.shell_syntax import ANY_STRING, REGEX, shell_advice

CHUNK = 2**18
_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_GAP = re.compile(r"[\s,\ufeff]*")  # Files that were joined keep their byte-order marks.
_TOO_MANY_VALUES = re.compile(rf'(?:(?:{ANY_STRING}|[^"\[{{,]++)*+[\[{{,]){{{MAX_RECORD_VALUES + 1}}}+')
_SCALAR = re.compile(rf'{_STRING}|[^\s,\]"]+')
_UP_TO_A_BRACKET = re.compile(rf'(?:{_STRING}|[^\[\]{{}}"/]++)*+(?:{REGEX}|(?P<mark>.?))')
_first_value = json.JSONDecoder().raw_decode


class BrokenOffError(UnreadableError):
    """A fault that no record follows, as when a file was copied while it was being written."""


def after_gap(text: str, at: int) -> int:
    """Where the next record starts."""
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def excess(text: str, limit: int) -> str | None:
    """Why parsing one record's text would take too much memory."""
    if text_size(text) >= limit:
        return f"longer than the limit of {limit // 2**20} MB of text"
    may_be_many = len(text) > MAX_RECORD_VALUES and sum(map(text.count, ",[{")) > MAX_RECORD_VALUES
    if may_be_many and _TOO_MANY_VALUES.match(text):
        return f"over the limit of {MAX_RECORD_VALUES:,} values"
    return None


def advice_on(rest: str) -> str:
    """A sentence to append about `rest`, the text at which JSON failed."""
    return f". {NUL_ADVICE}" if "\0" in rest else shell_advice(rest)


class JsonStream:
    """The items of an array, or objects one after another, read through a window that slides over the text.

    `head` is what the caller has already read of `text`, and `limit` the size of the longest record.
    """

    def __init__(self, path: Path, text: TextIO, limit: int, head: str = "") -> None:
        self._path = path
        self._text = text
        self._limit = limit
        self._window = head
        self._at = 0
        self._line = 1

    def __iter__(self) -> Iterator[tuple[int, str]]:
        """Each record's first line and its text, which may be malformed."""
        in_array = False
        while character := self._next_character():
            if character == ("]" if in_array else "["):
                in_array = not in_array
                self._at += 1
            elif in_array or character == "{":
                end = self._end_of_record()
                yield self._line, self._window[self._at : end]
                self._move_to(end)
            else:
                raise self._foreign_text()
        if in_array:
            reason = "the file ends before its array is closed with ], so it is cut short"
            raise BrokenOffError(self._path, self._line, reason)

    def _end_of_record(self) -> int:
        if self._window[self._at] == "{":
            try:
                return _first_value(self._window, self._at)[1]
            except (ValueError, RecursionError):
                pass  # It is malformed, or only cut by the window's edge.
        while (end := self._end_by_brackets()) is None:
            if too_much := excess(self._window[self._at :], self._limit):
                raise UnreadableError(*self._fault(f"is never closed, or is {too_much}"))
            if not self._read_more():
                # Where a bracket is missing, later records still start at the left margin.
                error = UnreadableError if "\n{" in self._window else BrokenOffError
                raise error(*self._fault("is never closed, so the file is cut short or a bracket is missing"))
        return end

    def _end_by_brackets(self) -> int | None:
        """Found from brackets and quotes alone, so that a malformed record can be stepped over."""
        if self._window[self._at] not in "{[":
            scalar = _SCALAR.match(self._window, self._at)
            return scalar.end() if scalar and scalar.end() < len(self._window) else None
        closers = []
        for token in _UP_TO_A_BRACKET.finditer(self._window, self._at):
            mark = token["mark"]
            is_on_last_line = mark in ('"', "/") and self._window.find("\n", token.end()) < 0
            if mark == "" or is_on_last_line:  # The window may end inside a string or a regular expression.
                return None
            if mark in (None, "/"):
                continue
            if mark in ("{", "["):
                closers.append("}" if mark == "{" else "]")
            elif mark != closers.pop():
                raise UnreadableError(*self._fault("has a bracket or quote with no partner"))
            if not closers:
                return token.end()
        return None

    def _next_character(self) -> str:
        while True:
            self._move_to(after_gap(self._window, self._at))
            if self._at < len(self._window):
                return self._window[self._at]
            if not self._read_more():
                return ""

    def _move_to(self, position: int) -> None:
        self._line += self._window.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> bool:
        rest = self._window[self._at :]
        # Growing with the record keeps the scans of a long one linear.
        more = self._text.read(max(CHUNK, min(len(rest), self._limit // 8)))
        self._window, self._at = rest + more, 0
        return bool(more)

    def _foreign_text(self) -> UnreadableError:
        is_last = not self._read_more() and "{" not in self._window
        found = self._window[:50].partition("\n")[0]
        reason = f"expected a JSON object or array, but found {excerpt(found)}. Remove it{advice_on(found)}"
        return (BrokenOffError if is_last else UnreadableError)(self._path, self._line, reason)

    def _fault(self, fault: str) -> tuple[Path, int, str]:
        start = excerpt(self._window[self._at : self._at + 50])
        return self._path, self._line, f"the record that starts with {start} {fault}"
