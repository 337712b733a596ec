"""Choosing each CSV column's type from all of its cells."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from shardlab.data.csv_cells import (
    DATE_SHAPES,
    NUMBER_SHAPES,
    POINT_SHAPES,
    WHOLE_SHAPES,
    Convert,
    converter,
    needs_decimal,
    plain_number,
    shape_of,
)
from shardlab.data.records import DateOrder, DecimalMark, ReadOptions, UnreadableError, excerpt

_FAMILIES = {
    "number": NUMBER_SHAPES | {"not_finite", "dotted"},
    "date": DATE_SHAPES,
    "bool": frozenset({"bool"}),
    "objectid": frozenset({"objectid"}),
}
_NUMBER_TYPES = ("int", "long", "double", "decimal")
_DIGITS_EVERY_DOUBLE_KEEPS = 15
_NAMED_AS_DATE = re.compile(r"(?:\b|_)(?:date|day|time|timestamp)(?:\b|_)|_(?:at|on)$|^date", re.IGNORECASE)
_SERIAL_DATE = re.compile(r"[34]\d{4}(?:[.,]\d+)?")  # 1982 to 2036.
_SURELY_TEXT = 1000  # With this many cells of text, nothing later can change a column's type.


class Column(msgspec.Struct, frozen=True):
    name: str
    type: str
    example: str
    note: str = ""


@dataclass
class Survey:
    """The shapes seen in one column, with the first line and cell of each."""

    name: str
    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, tuple[int, str]] = field(default_factory=dict)
    padded: bool = False
    precise: bool = False
    largest_grouped: int = 0

    def take(self, lines: Sequence[int], raw_cells: Sequence[str]) -> None:
        cells = list(map(str.strip, raw_cells))
        self.padded = self.padded or cells != list(raw_cells)
        if self.counts["text"] >= _SURELY_TEXT:
            return
        for cell, times in Counter(cells).items():
            shape = shape_of(cell)
            self.counts[shape] += times
            if shape not in self.first:
                self.first[shape] = lines[cells.index(cell)], cell
            if len(cell) > _DIGITS_EVERY_DOUBLE_KEEPS and shape in NUMBER_SHAPES and not self.precise:
                self.precise = needs_decimal(cell, "comma" if shape == "comma" else "point")
            if shape in ("spaced", "dotted", "grouped_whole"):
                number = plain_number(cell, "comma" if shape == "dotted" else "point")
                self.largest_grouped = max(self.largest_grouped, abs(int(number)))

    @property
    def shapes(self) -> set[str]:
        return self.first.keys() - {"blank", "missing"}

    @property
    def family(self) -> str:
        shapes = self.shapes
        if shapes <= {"not_finite"}:
            return "text"
        return next((name for name, members in _FAMILIES.items() if shapes <= members), "text")

    def earliest(self, shapes: Collection[str]) -> tuple[int, str]:
        return min((self.first[shape] for shape in shapes if shape in self.first), default=(0, ""))


@dataclass(frozen=True)
class Choice:
    column: Column
    convert: Convert
    warning: str | None


class Chooser:
    """Types for one file's columns. What a column leaves open, the others may settle."""

    def __init__(self, path: Path, surveys: list[Survey], options: ReadOptions, separator: str) -> None:
        self._path = path
        self._options = options
        self._separator = separator
        typed = [survey for survey in surveys if survey.family != "text" and self._given(survey) != "text"]
        self._file_shapes = {shape for survey in typed for shape in survey.shapes}

    def choose(self, survey: Survey) -> Choice:
        given = self._given(survey)
        family = "number" if given in _NUMBER_TYPES else given or survey.family
        mark: DecimalMark = "point"
        order = warning = None
        kind, notes = given or family, ["as given"] if given else []
        if family == "number":
            mark, warning = self._decimal_mark(survey)
            if not given:
                kind = _number_type(survey, mark)
            if mark == "comma" and survey.shapes - WHOLE_SHAPES and kind != "text":
                notes.append("decimal comma")
        elif family == "date" and (order := self._date_order(survey)):
            notes.append("day first" if order == "dmy" else "month first")
        if kind == "text" and not given:
            warning = _why_text(survey)
            notes += ["identifiers"] * ("code" in survey.shapes) + ["spaces trimmed"] * survey.padded
        elif kind != "text" and "missing" in survey.first:
            line, cell = survey.first["missing"]
            notes.append(f"{survey.counts['missing']:,} left empty, such as {excerpt(cell)} on line {line}")
        if kind in ("int", "double") and not given:
            warning = _serial_dates(survey) or warning
        example = survey.earliest(survey.shapes)[1][:40]
        column = Column(survey.name, kind, example, "; ".join(notes))
        return Choice(column, converter(kind, mark, order), warning)

    def _given(self, survey: Survey) -> str | None:
        return self._options.types.get(survey.name)

    def _decimal_mark(self, survey: Survey) -> tuple[DecimalMark, str | None]:
        if self._options.decimal:
            return self._options.decimal, None
        for shapes in (survey.shapes, self._file_shapes):
            if "comma" in shapes and not shapes & POINT_SHAPES:
                return "comma", self._list_warning(survey)
            if "comma" not in shapes and shapes & POINT_SHAPES:
                return "point", None
        unclear = survey.shapes & {"point_or_thousands", "comma_or_thousands"}
        if not unclear or survey.shapes & POINT_SHAPES:
            return "point", None
        line, cell = survey.earliest(unclear)
        doubt = f"{excerpt(cell)} in column {survey.name!r} may be a fraction or a number of thousands"
        if "comma_or_thousands" in unclear or self._separator == ";":
            raise UnreadableError(self._path, line, f"{doubt}. Give load --decimal point or --decimal comma")
        return (
            "point",
            f"Line {line}: {doubt}. It is read as a fraction; load --decimal comma says otherwise.",
        )

    def _list_warning(self, survey: Survey) -> str | None:
        """Those who write decimal commas seldom separate cells with commas, so "1,2" may be a list."""
        if self._separator != "," or "comma" not in survey.shapes or self._given(survey):
            return None
        line, cell = survey.first["comma"]
        return (
            f"Line {line}: {excerpt(cell)} in column {survey.name!r} is read with a decimal comma. "
            f"If it is a list, give load --type '{survey.name}=text'."
        )

    def _date_order(self, survey: Survey) -> DateOrder | None:
        if survey.shapes.isdisjoint({"dmy", "mdy", "dmy_or_mdy"}):
            return None
        if self._options.dates:
            return self._options.dates
        for shapes in (survey.shapes, self._file_shapes):
            if ("dmy" in shapes) != ("mdy" in shapes):
                return "dmy" if "dmy" in shapes else "mdy"
        advice = "Give load --dates dmy or --dates mdy"
        if "dmy" in survey.shapes:
            (line, cell), (other_line, other) = survey.first["dmy"], survey.first["mdy"]
            doubt = f"has the day first, but {excerpt(other)} on line {other_line} has the month first"
        else:
            line, cell = survey.first["dmy_or_mdy"]
            doubt = "may have the day or the month first, and no date in the file settles it"
        raise UnreadableError(
            self._path, line, f"{excerpt(cell)} in column {survey.name!r} {doubt}. {advice}"
        )


def _number_type(survey: Survey, mark: DecimalMark) -> str:
    shapes = survey.shapes
    if shapes & (POINT_SHAPES if mark == "comma" else {"comma", "dotted"}):
        return "text"
    thousands = (
        {"point_or_thousands", "dotted"} if mark == "comma" else {"comma_or_thousands", "grouped_whole"}
    )
    if not shapes <= WHOLE_SHAPES | thousands:
        return "decimal" if survey.precise else "double"
    if survey.largest_grouped >= 2**63:
        return "text"
    return "long" if "long" in shapes or survey.largest_grouped >= 2**31 else "int"


def _serial_dates(survey: Survey) -> str | None:
    line, cell = survey.earliest(survey.shapes)
    if not (_NAMED_AS_DATE.search(survey.name) and _SERIAL_DATE.fullmatch(cell)):
        return None
    return (
        f"Column {survey.name!r} stays a number, though {cell} on line {line} may be a spreadsheet's "
        "serial date. If it is, format the column as dates and save the file again."
    )


def _why_text(survey: Survey) -> str | None:
    """A warning for a column that was probably meant to hold something else."""
    total = sum(survey.counts[shape] for shape in survey.shapes)
    if "code" in survey.shapes or survey.counts["text"] >= _SURELY_TEXT or survey.shapes <= {"not_finite"}:
        return None
    stays = f"Column {survey.name!r} stays text"
    if survey.counts["short_year"] * 2 >= total:
        line, cell = survey.first["short_year"]
        return (
            f"{stays}: {excerpt(cell)} on line {line} has no century. "
            f"To read dates, give load their format, as in --type '{survey.name}=%d/%m/%y'."
        )
    if survey.family == "number":
        line, cell = survey.earliest(survey.shapes - WHOLE_SHAPES)
        return (
            f"{stays}: its separators, as in {excerpt(cell)} on line {line}, are unclear. See load --decimal."
        )
    for family, members in _FAMILIES.items():
        alike = members | {"decorated"} if family == "number" else members
        if sum(survey.counts[shape] for shape in alike) * 2 >= total:
            line, cell = survey.earliest(survey.shapes - members)
            kind = "double" if family == "number" else family
            return (
                f"{stays}: {excerpt(cell)} on line {line} is not a plain {family}. "
                f"Mend it, or give load --type '{survey.name}={kind}' to have such rows left out."
            )
    return None
