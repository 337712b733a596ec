"""Where the table is in a CSV or TSV file: its separator, its header and its rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO, TypeAlias

from shardlab.data.csv_cells import DATA_SHAPES, shape_of
from shardlab.data.encoding import MAX_DOCUMENT_BYTES
from shardlab.data.records import (
    MAX_RECORD_CHARACTERS,
    NOT_UTF8,
    ReadOptions,
    Rejection,
    UnreadableError,
    excerpt,
    is_undecoded,
    open_text,
)
from shardlab.progress import Advance

Row: TypeAlias = tuple[int, list[str]]

MAX_COLUMNS = 20_000  # A spreadsheet has 16,384.
_SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 2**20
_HEAD_ROWS = 100
_EXCEL_SEPARATOR = re.compile(r'"?sep=(.)"?[\r\n]', re.IGNORECASE)
_YEAR = re.compile(r"(19|20)\d\d")


@dataclass(frozen=True)
class Layout:
    path: Path
    encoding: str
    separator: str
    header_line: int
    header: list[str]
    title: str | None
    """The first thing above the header, if that was passed over unasked."""

    def rows(self, advance: Advance) -> Iterator[tuple[int, list[str] | Rejection]]:
        """Each row below the header that is not blank, with exactly one cell for each column."""
        width = len(self.header)
        with open_text(self.path, self.encoding, advance, newline="") as text:
            rows = _parse(self.path, _lines(self.path, text), self.separator, self.header_line)
            next(rows, None)
            for line, cells in rows:
                if isinstance(cells, Rejection):
                    yield line, cells
                elif _is_blank(cells):
                    continue
                elif len(cells) >= width and _is_blank(cells[width:]):
                    yield line, cells[:width]
                else:
                    yield line, Rejection(f"it has {len(cells)} cells, but the header has {width}")


def find_layout(path: Path, options: ReadOptions, usual_separator: str) -> Layout | None:
    """None if the file has no rows at all."""
    with open_text(path, options.encoding, newline="") as text:
        head = text.read(_HEAD_CHARACTERS)
    declared = _EXCEL_SEPARATOR.match(head)
    first_line = options.header_line or (2 if declared else 1)
    lines = list(islice(io.StringIO(head, newline=""), first_line - 1, None))
    if lines and is_undecoded(lines[0]):
        raise UnreadableError(path, first_line, NOT_UTF8)
    separator = options.separator or (declared[1] if declared else _likeliest(lines, usual_separator))
    rows = [(line + first_line - 1, cells) for line, cells in _sample(lines, separator)]
    if not rows:
        return None
    line, cells = rows[0] if options.header_line else _header_row(path, rows)
    title = next(cell for cell in rows[0][1] if cell.strip()) if line != rows[0][0] else None
    return Layout(path, options.encoding, separator, line, _names(path, line, cells), title)


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _lines(path: Path, text: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(partial(text.readline, MAX_RECORD_CHARACTERS), ""), 1):
        if len(line) == MAX_RECORD_CHARACTERS:
            raise UnreadableError(path, number, f"it is over the limit of {len(line) // 2**20} MB for a line")
        if not line.isascii() and is_undecoded(line):
            raise UnreadableError(path, number, NOT_UTF8)
        yield line


def _parse(
    path: Path, lines: Iterable[str], separator: str, first_line: int
) -> Iterator[tuple[int, list[str] | Rejection]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_BYTES))
    reader = csv.reader(
        islice(lines, first_line - 1, None), delimiter=separator, skipinitialspace=True, strict=True
    )
    while True:
        line = first_line + reader.line_num
        try:
            yield line, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if first_line + reader.line_num > line + 1 or "end of data" in str(error):
                reason = 'a quote opens here and is not closed. Close it, and write a quote in a value as ""'
                raise UnreadableError(path, line, reason) from error
            if "limit" in str(error):
                yield line, Rejection("a cell is over MongoDB's limit of 16 MB", "too large")
            else:
                yield line, Rejection('text follows a closing quote. Write a quote in a value as ""')


def _sample(lines: list[str], separator: str) -> list[Row]:
    """The first rows that are not blank, each with the line it starts on."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_BYTES))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    for cells in islice(reader, _HEAD_ROWS):
        if not _is_blank(cells):
            rows.append((line, cells))
        line = reader.line_num + 1
    return rows


def _likeliest(lines: list[str], usual: str) -> str:
    """The separator that cuts the most rows into the same number of cells."""

    def merit(separator: str) -> tuple[int, bool, int]:
        rows = _sample(lines, separator)
        widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
        width, agreeing = widths.most_common(1)[0] if widths else (0, 0)
        # One column whose values hold this character is not a table: its header does not.
        header = next((cells for _, cells in rows if len(cells) > 1), [])
        if rows and len(rows[0][1]) == 1 and (agreeing * 2 < len(rows) or _data_in(header)):
            agreeing = 0
        return agreeing, separator == usual, width

    return max(_SEPARATORS, key=merit)


def _header_row(path: Path, rows: list[Row]) -> Row:
    """The first row, unless those above the table are clearly a title or a block of export details."""
    widest = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    full = max(_filled(cells) for _, cells in rows if len(cells) == widest)
    index = next((index for index, (_, cells) in enumerate(rows) if _filled(cells) == full), 0)
    above = [_filled(cells) for _, cells in rows[:index]]
    set_apart = index > 0 and rows[index][0] > rows[index - 1][0] + 1
    is_title = above and (max(above) == 1 or (set_apart and max(above) <= 2))
    line, cells = rows[index] if is_title and not _data_in(rows[index][1]) else rows[0]
    if value := _data_in(cells):
        raise UnreadableError(
            path,
            line,
            f"{excerpt(value)} looks like data, not the name of a column. Add a header row if there is none, "
            "or give load the header's line with --header-line",
        )
    if len(cells) < full and len(rows) > 2:
        raise UnreadableError(
            path,
            line,
            f"the header has {len(cells)} names, but most rows have {widest} cells. "
            "Name every column, or give load the right --header-line or --separator",
        )
    return line, cells


def _data_in(cells: list[str]) -> str | None:
    values = [cell for cell in map(str.strip, cells) if shape_of(cell) in DATA_SHAPES]
    are_years = len(values) > 1 and all(map(_YEAR.fullmatch, values))
    return values[0] if values and not are_years else None


def _names(path: Path, line: int, cells: list[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    while not names[-1]:
        names.pop()
    if len(names) > MAX_COLUMNS:
        raise UnreadableError(path, line, f"the header has more than the limit of {MAX_COLUMNS:,} columns")
    if repeated := [name for name, times in Counter(names).items() if name and times > 1]:
        raise UnreadableError(
            path,
            line,
            f"two columns are named {excerpt(repeated[0])}. Rename one, "
            "or give load the header's line with --header-line",
        )
    return names
