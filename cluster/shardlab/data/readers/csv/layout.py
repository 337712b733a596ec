"""Where the table is in a CSV or TSV file: its separator, its header and its rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, TextIO, TypeAlias

from shardlab.data.readers.csv.cells import DATA_SHAPES, shape_of
from shardlab.data.readers.csv.header import name_and_type
from shardlab.data.readers.records import (
    MAX_RECORD_CHARACTERS,
    MAX_RECORD_VALUES,
    NUL_ADVICE,
    ReadOptions,
    Rejection,
    UnreadableError,
    excerpt,
    open_text,
    text_size,
)
from shardlab.progress import Advance

if TYPE_CHECKING:
    from _csv import Reader

Row: TypeAlias = tuple[int, list[str]]

MAX_COLUMNS = 20_000  # A spreadsheet has 16,384.
OR_HEADER_LINE = "or give the header's line with --header-line"
_SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 2**20
_HEAD_ROWS = 100
_EXCEL_SEPARATOR = re.compile(r'"?sep=(.)"?[\r\n]', re.IGNORECASE)
_QUOTING = 'Write a quote in a value as "", or give --literal-quotes if no value is quoted'
_TOO_LARGE = (
    f"the row is over the limit of {MAX_RECORD_CHARACTERS // 2**20} MB or {MAX_RECORD_VALUES:,} values, "
    "or a quote in it is not closed"
)
_YEAR = re.compile(r"(19|20)\d\d")


@dataclass(frozen=True)
class CsvLayout:
    path: Path
    options: ReadOptions
    separator: str
    header_line: int
    header: list[str]
    title: str | None
    """The first thing above the header, if that was passed over unasked."""

    def rows(self, advance: Advance) -> Iterator[tuple[int, list[str] | Rejection]]:
        """Each row below the header that is not blank, with exactly one cell for each column."""
        width = len(self.header)
        with open_text(self.path, self.options.encoding, advance, newline="") as text:
            rows = self._parse(text)
            next(rows, None)
            for line, cells in rows:
                if isinstance(cells, Rejection):
                    yield line, cells
                elif _is_blank(cells):
                    continue
                elif len(cells) == width:
                    yield line, cells
                elif len(cells) > width and _is_blank(cells[width:]):
                    yield line, cells[:width]
                else:
                    found = f"this row has {len(cells)}: {excerpt(self.separator.join(cells))}"
                    yield line, Rejection(f"the header has {width} columns, but {found}")

    def is_header(self, cells: list[str]) -> bool:
        """As when files were joined, each perhaps with its byte-order mark."""
        return self.header[-1].lower() in cells[-1].lower() and all(
            name_and_type(cell.strip('\ufeff" '))[0].lower() == name.lower()
            for cell, name in zip(cells, self.header, strict=True)
        )

    def _parse(self, text: TextIO) -> Iterator[tuple[int, list[str] | Rejection]]:
        line, size, separators = self.header_line, 0, 0

        def lines() -> Iterator[str]:
            nonlocal size, separators
            every_line = iter(partial(text.readline, MAX_RECORD_CHARACTERS), "")
            for text_line in islice(every_line, self.header_line - 1, None):
                size += text_size(text_line)
                separators += text_line.count(self.separator)
                if size >= MAX_RECORD_CHARACTERS or separators > MAX_RECORD_VALUES:
                    raise UnreadableError(self.path, line, _TOO_LARGE)
                yield text_line

        reader = _reader(lines(), self.separator, self.options, strict=True)
        while True:
            line, size, separators = self.header_line + reader.line_num, 0, 0
            try:
                yield line, next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                if self.header_line + reader.line_num > line + 1 or "end of data" in str(error):
                    reason = f"a quote opens here and is not closed. {_QUOTING}"
                    raise UnreadableError(self.path, line, reason) from error
                yield line, Rejection(f"text follows a closing quote. {_QUOTING}")


def find_layout(path: Path, options: ReadOptions, usual_separator: str) -> CsvLayout | None:
    """None if the file has no rows at all."""
    with open_text(path, options.encoding, newline="") as text:
        head = text.read(_HEAD_CHARACTERS)
    declared = _EXCEL_SEPARATOR.match(head)
    first_line = options.header_line or (2 if declared else 1)
    lines = list(islice(io.StringIO(head, newline=""), first_line - 1, None))
    separator = options.separator or (
        declared[1] if declared else _likeliest(lines, usual_separator, options)
    )
    rows = [(line + first_line - 1, cells) for line, cells in _sample(lines, separator, options)]
    if not rows:
        return None
    line, cells = rows[0] if options.header_line else _header_row(path, rows)
    title = next(cell for cell in rows[0][1] if cell.strip()) if line != rows[0][0] else None
    typed = [name_and_type(cell.strip()) for cell in cells]
    options = replace(options, types={**{name: kind for name, kind in typed if kind}, **options.types})
    return CsvLayout(path, options, separator, line, _names(path, line, [name for name, _ in typed]), title)


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _reader(lines: Iterable[str], separator: str, options: ReadOptions, *, strict: bool) -> "Reader":
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    return csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_NONE if options.literal_quotes else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=strict,
    )


def _sample(lines: list[str], separator: str, options: ReadOptions) -> list[Row]:
    """The first rows that are not blank, each with the line it starts on."""
    reader = _reader(lines, separator, options, strict=False)
    rows, line = [], 1
    for cells in reader:
        if not _is_blank(cells):
            rows.append((line, cells))
        if len(rows) == _HEAD_ROWS:
            break
        line = reader.line_num + 1
    return rows


def _likeliest(lines: list[str], usual: str, options: ReadOptions) -> str:
    """The separator that cuts the most rows into the same number of cells."""

    def merit(separator: str) -> tuple[int, bool, int]:
        rows = _sample(lines, separator, options)
        rows = rows[_title_rows(rows) :]
        width = len(rows[0][1]) if rows else 0
        agreeing = Counter(len(cells) for _, cells in rows if len(cells) > 1).most_common(1)
        return agreeing[0][1] if agreeing and width > 1 else 0, separator == usual, width

    return max(_SEPARATORS, key=merit)


def _usual_cells(rows: list[Row]) -> int:
    """How many cells a whole row fills. A tie goes to the wider, as titles are narrow."""
    widths = Counter(len(cells) for _, cells in rows)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return max((_filled(cells) for _, cells in rows if len(cells) == width), default=0)


def _title_rows(rows: list[Row]) -> int:
    """How many rows at the top are clearly a title or export details, with a header below them."""
    full = _usual_cells(rows)
    count = next((index for index, (_, cells) in enumerate(rows) if _filled(cells) >= full), 0)
    if not count or _data_in(rows[count][1]):
        return 0
    fullest = max(_filled(cells) for _, cells in rows[:count])
    set_apart = rows[count][0] > rows[count - 1][0] + 1
    # Without a gap, only data of another kind below it shows that a row is the header.
    heads_data = any(_data_in(cells) for _, cells in rows[count + 1 :])
    return count if (set_apart and fullest <= 2) or (heads_data and fullest == 1) else 0


def _header_row(path: Path, rows: list[Row]) -> Row:
    line, cells = rows[_title_rows(rows)]
    if value := _data_in(cells):
        reason = f"{excerpt(value)} looks like data, not the name of a column"
        raise UnreadableError(path, line, f"{reason}. Add a header row if there is none, {OR_HEADER_LINE}")
    named = max(number for number, cell in enumerate(cells, 1) if cell.strip())
    if named < (full := _usual_cells(rows)) and len(rows) > 2:
        advice = "Name every column, or give the right --header-line or --separator"
        raise UnreadableError(
            path, line, f"the header names {named} columns, but the rows fill {full}. {advice}"
        )
    return line, cells


def _data_in(cells: list[str]) -> str | None:
    values = [cell for cell in map(str.strip, cells[:MAX_COLUMNS]) if shape_of(cell) in DATA_SHAPES]
    are_years = len(values) > 1 and all(map(_YEAR.fullmatch, values))
    return values[0] if values and not are_years else None


def _names(path: Path, line: int, names: list[str]) -> list[str]:
    while not names[-1]:
        names.pop()
    if len(names) > MAX_COLUMNS:
        raise UnreadableError(path, line, f"the header has more than the limit of {MAX_COLUMNS:,} columns")
    if repeated := [name for name, times in Counter(names).items() if name and times > 1]:
        reason = f"two columns are named {excerpt(repeated[0])}. Rename one, {OR_HEADER_LINE}"
        raise UnreadableError(path, line, reason)
    if any("\0" in name for name in names):
        raise UnreadableError(path, line, f"a column's name holds a NUL, which BSON forbids. {NUL_ADVICE}")
    return names
