"""What every file format is read into: BSON documents, each with the line it came from."""

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TextIO, TypeAlias, cast

import msgspec

from shardlab.errors import ShardlabError
from shardlab.progress import Advance

Format = Literal["json", "csv", "tsv", "bson"]
DateOrder = Literal["dmy", "mdy"]
DecimalMark = Literal["point", "comma"]
ProblemKind = Literal["malformed", "too large", "duplicate key", "refused"]

MAX_RECORD_CHARACTERS = 64 * 2**20  # Room for a 16 MB document, which is longer as text.
MAX_RECORD_VALUES = 2_000_000  # Each takes far more memory than its few characters.
NUL_ADVICE = "If the file is UTF-16, give --encoding utf-16-le or utf-16-be"
_BUFFER_BYTES = 2**18
_GZIP_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)
_GZIP_START = b"\x1f\x8b\x08"
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}

# With MARK_UNDECODED as `errors`, bytes that do not decode become UNDECODED, which no valid text holds.
UNDECODED = "\udcff"
MARK_UNDECODED = "shardlab-mark"
codecs.register_error(MARK_UNDECODED, lambda error: (UNDECODED, cast(UnicodeDecodeError, error).end))


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about a file. The rest is taken from its name and content."""

    format: Format | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    header_line: int | None = None
    literal_quotes: bool = False
    dates: DateOrder | None = None
    decimal: DecimalMark | None = None
    types: Mapping[str, str] = field(default_factory=dict)


class Rejection(msgspec.Struct, frozen=True):
    """Stands in for a record that cannot become a document."""

    reason: str
    kind: ProblemKind = "malformed"


# The line a record starts on (None in BSON), and its document. A plain tuple, as there are millions.
Record: TypeAlias = tuple[int | None, bytes | Rejection]


class UnreadableError(ShardlabError):
    """A fault after which the rest of a file cannot be told apart into records."""

    def __init__(self, path: Path, line: int | None, reason: str) -> None:
        super().__init__(f"{path}, line {line}: {reason}." if line else f"{path}: {reason}.")


def place(line: int | None, record: int) -> str:
    """Where a record is. A line alone says too little in an array that is all on one."""
    if line is None:
        return f"record {record}"
    return f"line {line}" if line >= record else f"line {line}, record {record}"


def text_size(text: str) -> int:
    """Against MAX_RECORD_CHARACTERS. One wide letter makes Python store all of the text wide."""
    return len(text) if text.isascii() else 2 * len(text)


def excerpt(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:40] + "…")


class _ReportingFile(io.FileIO):
    advance: Advance

    def readinto(self, buffer: "memoryview", /) -> int:  # type: ignore[override]
        count = super().readinto(buffer) or 0
        self.advance(count)
        return count


class _Unzipped(gzip.GzipFile):
    when_cut_short: Callable[[], None] | None

    def readinto(self, buffer: "memoryview", /) -> int:  # type: ignore[override]
        """One step at a time, or else the last whole records are lost with the error after them."""
        try:
            return self.readinto1(buffer)
        except EOFError:
            if not self.when_cut_short:
                raise
            self.when_cut_short()
            return 0


@contextmanager
def open_bytes(
    path: Path, advance: Advance = lambda amount: None, when_cut_short: Callable[[], None] | None = None
) -> Iterator["io.BufferedReader[Any]"]:
    """The file's content, unzipped. `advance` hears of the bytes read from disk.

    With `when_cut_short`, gzip data that breaks off is no error: that is called, and the content ends there.
    """
    try:
        file = _ReportingFile(path)
        file.advance = advance
        with io.BufferedReader(file, _BUFFER_BYTES) as stream:
            if stream.peek().startswith(_GZIP_START):
                unzipped = _Unzipped(fileobj=stream)
                unzipped.when_cut_short = when_cut_short
                yield io.BufferedReader(unzipped)
            else:
                yield stream
    except _GZIP_ERRORS as error:
        reason = f"the gzip data is cut short or damaged ({error}). Copy or compress the file again"
        raise UnreadableError(path, None, reason) from error
    except OSError as error:
        raise UnreadableError(path, None, error.strerror or str(error)) from error


def unzipped_size(path: Path) -> int:
    """An estimate, from how well the file's start is compressed."""
    read: list[float] = []
    with open_bytes(path, read.append) as stream, suppress(*_GZIP_ERRORS):
        sample = sum(len(stream.read(_BUFFER_BYTES)) for _ in range(64))
        return int(path.stat().st_size * sample / max(sum(read), 1))
    return path.stat().st_size


@contextmanager
def open_text(
    path: Path, encoding: str, advance: Advance = lambda amount: None, newline: str | None = None
) -> Iterator[TextIO]:
    """Raises UnreadableError at the first line that does not decode."""
    try:
        with open_bytes(path, advance) as stream:
            yield as_text(stream, encoding, newline=newline)
    except UnicodeError as error:
        reason = (
            f"the text is not {encoding.upper()}, or is damaged. Save the file as UTF-8, "
            "or give its --encoding, such as gbk, gb18030, big5, cp932 (Shift JIS) or cp1252"
        )
        raise UnreadableError(path, _first_undecoded_line(path, encoding), reason) from error


def as_text(
    stream: "io.BufferedReader[Any]", encoding: str, errors: str = "strict", newline: str | None = None
) -> TextIO:
    """A byte-order mark wins over `encoding`."""
    marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if stream.peek().startswith(mark))
    return io.TextIOWrapper(stream, next(marked, encoding), errors, newline)


def check_encoding(path: Path, encoding: str, advance: Advance) -> None:
    """One line that does not decode puts all in doubt: the others may decode, to the wrong letters."""
    # A reader reports damaged gzip data in its place, after the records before it.
    with open_text(path, encoding, advance, newline="") as text, suppress(*_GZIP_ERRORS):
        while text.read(_BUFFER_BYTES):
            pass


def _first_undecoded_line(path: Path, encoding: str) -> int | None:
    line = 1
    with open_bytes(path) as stream, suppress(UnicodeError, *_GZIP_ERRORS):
        text = as_text(stream, encoding, MARK_UNDECODED)
        while piece := text.read(_BUFFER_BYTES):
            before, found, _ = piece.partition(UNDECODED)
            line += before.count("\n")
            if found:
                return line
    return None
