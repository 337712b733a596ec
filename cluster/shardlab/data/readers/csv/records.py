"""CSV and TSV in two passes: the first chooses every column's type, the second makes the documents."""

import re
from collections.abc import Iterator

from bson.errors import InvalidId

from shardlab.common.connections import Document
from shardlab.common.wording import counted
from shardlab.data.bson_encoding import encode
from shardlab.data.readers.csv.cells import AMOUNT_SHAPES, TYPES, shape_of
from shardlab.data.readers.csv.columns import Chooser
from shardlab.data.readers.csv.header import nest, nested_places
from shardlab.data.readers.csv.layout import OR_HEADER_LINE, CsvLayout, Row
from shardlab.data.readers.csv.survey import CsvSurvey, is_totals, is_units, may_be_units
from shardlab.data.readers.records import Record, Rejection, UnreadableError, excerpt
from shardlab.errors import ShardlabError
from shardlab.progress import Advance

_BLOCK_CHARACTERS = 2**18
_MOST_FOOTNOTES = 5
_TOTALS = "it is a row of totals, the sums of the rows above. Remove it, or move it up if it is a record"
_UNITS = "it is a row of units, not of values. Remove it, or move it down if it is a record"


class Table:
    """A CSV or TSV file whose columns have been surveyed."""

    def __init__(self, layout: CsvLayout, advance: Advance) -> None:
        self._layout = layout
        self._nested = nested_places(layout.header)
        self._headers = (0, 0)  # How often the header is repeated, and on which line first.
        self._no_records: dict[int, Rejection | None] = {}  # By line. None is for a row with nothing to lose.
        _check_types(layout)
        surveys = self._survey(advance)
        self._name_columns(surveys)
        chooser = Chooser(layout.path, surveys, layout.options, layout.separator)
        self._readers = [(at, *chooser.choose(survey)) for at, survey in enumerate(surveys) if survey.name]
        self.columns = [column for _, column, _ in self._readers]
        self.warnings = chooser.warnings
        if layout.title:
            self.warnings.append(
                f"The header is taken from line {layout.header_line}, and what is above it "
                f"({excerpt(layout.title)}) is passed over. --header-line says otherwise."
            )
        if self._headers[0]:
            self.warnings.append(
                f"The header is repeated {counted(self._headers[0], 'time')}, first on line "
                f"{self._headers[1]}, and is passed over there."
            )

    def records(self, advance: Advance) -> Iterator[Record]:
        for line, cells in self._layout.rows(advance):
            if isinstance(cells, Rejection):
                yield line, cells
            elif self._headers[0] and self._layout.is_header(cells):
                continue
            elif record := self._no_records[line] if line in self._no_records else self._document(cells):
                yield line, record

    def _document(self, cells: list[str]) -> bytes | Rejection | None:
        """None for a row whose cells all stand for no value, as n/a does. It counts as an empty row."""
        document: Document = {}
        for index, column, read in self._readers:
            try:
                if (cell := cells[index]) and (value := read(cell)) is not None:
                    document[column.name] = value
            except (ValueError, ArithmeticError, InvalidId, re.error):
                wanted = column.type if column.type in TYPES else f"date like {column.type}"
                return Rejection(f"{excerpt(cell)} in column {column.name!r} is not a valid {wanted}")
        if not document:
            return None
        return encode(nest(document, self._nested) if self._nested else document)

    def _survey(self, advance: Advance) -> list[CsvSurvey]:
        surveys = [CsvSurvey(name) for name in self._layout.header]
        block: list[Row] = []
        units: Row | None = None
        size = 0
        fillings: set[tuple[bool, ...]] = set()
        for line, cells in self._layout.rows(advance):
            if isinstance(cells, Rejection):
                continue
            if self._layout.is_header(cells):
                self._headers = self._headers[0] + 1, self._headers[1] or line
                continue
            if self._nested and (filling := tuple(map(bool, cells))) not in fillings:
                fillings.add(filling)
                self._check_nesting(line, cells)
            if not block and not units and may_be_units(cells):
                units = line, cells  # Only the rows below it can tell.
                continue
            if size > _BLOCK_CHARACTERS:
                _take(surveys, block)
                block, size, fillings = [], 0, set()
            block.append((line, cells))
            size += sum(map(len, cells)) + len(cells)
        # Notes may follow the totals.
        tail = range(len(block))[-_MOST_FOOTNOTES - 1 :]
        last = max((at for at in tail if _has_amount(block[at][1])), default=len(block))
        _take(surveys, block[:last])
        if block[last:] and is_totals(block[last][1], surveys):
            self._no_records[block.pop(last)[0]] = Rejection(_TOTALS)
        _take(surveys, block[last:])
        if units and is_units(units[1], surveys):
            has_words = any(shape_of(cell.strip()) not in ("blank", "missing") for cell in units[1])
            self._no_records[units[0]] = Rejection(_UNITS) if has_words else None
        elif units:
            _take(surveys, [units])
        return surveys

    def _name_columns(self, surveys: list[CsvSurvey]) -> None:
        """Only the first column may hold values under no name, as a data frame's index does."""
        for number, survey in enumerate(surveys, 1):
            if survey.name or survey.first.keys() <= {"blank"}:
                continue
            if number > 1 or "column1" in self._layout.header:
                reason = f"column {number} has values but no name. Name it, {OR_HEADER_LINE}"
                raise UnreadableError(self._layout.path, self._layout.header_line, reason)
            survey.name = "column1"

    def _check_nesting(self, line: int, cells: list[str]) -> None:
        """Compass has both `a` and `a.b` for a field of mixed types, but no row fills both."""
        filled = {name: (name,) for name, cell in zip(self._layout.header, cells, strict=True) if cell}
        try:
            nest(filled, self._nested)
        except ValueError as error:
            raise UnreadableError(self._layout.path, line, str(error)) from error


def _take(surveys: list[CsvSurvey], block: list[Row]) -> None:
    if block:
        lines, rows = zip(*block, strict=True)
        for survey, cells in zip(surveys, zip(*rows, strict=True), strict=True):
            survey.take(lines, cells)


def _has_amount(cells: list[str]) -> bool:
    return any(shape_of(cell.strip()) in AMOUNT_SHAPES for cell in cells)


def _check_types(layout: CsvLayout) -> None:
    for name, kind in layout.options.types.items():
        if name not in layout.header:
            columns = ", ".join(layout.header[:30])
            raise ShardlabError(f"{layout.path} has no column {name!r}. Its columns are: {columns}.")
        if kind not in TYPES and "%" not in kind:
            raise ShardlabError(
                f"{kind!r} is not a column type. Use {', '.join(TYPES)}, or a date format such as %d/%m/%y."
            )
