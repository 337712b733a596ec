"""Choosing each CSV column's type from all of its cells."""

import re
from datetime import datetime
from pathlib import Path

import msgspec
from bson import Int64

from shardlab.data.readers.csv.cells import (
    POINT_SHAPES,
    WHOLE_SHAPES,
    Convert,
    converters,
    shape_of,
)
from shardlab.data.readers.csv.losses import (
    THOUSANDS,
    Loss,
    is_named_as_amount,
    loss_as_dates,
    loss_as_numbers,
    loss_by_guessed_mark,
)
from shardlab.data.readers.csv.survey import FAMILIES, SURELY_TEXT, CsvSurvey
from shardlab.data.readers.records import DateOrder, DecimalMark, ReadOptions, UnreadableError, excerpt

_NUMBER_TYPES = ("int", "long", "double", "decimal")
_PLAIN_SHAPES = {"int", "long", "point", "point_or_thousands"}
_BUILT_IN: dict[str, Convert] = {"int": int, "long": Int64, "double": float}  # Quick, for plain shapes.
_NAMED_AS_DATE = re.compile(r"(?:\b|_)(?:date|day|time|timestamp)(?:\b|_)|_(?:at|on)$|^date", re.IGNORECASE)
_NAMED_AS_ID = re.compile(r"ids?(?:\[\d+\])?$", re.IGNORECASE)
_SERIAL_DATE = re.compile(r"[34]\d{4}(?:[.,]\d+)?")  # 1982 to 2036.


class CsvColumn(msgspec.Struct, frozen=True):
    name: str
    type: str
    example: str
    note: str = ""


class Chooser:
    """Types for one file's columns. What a column leaves open, the others may settle."""

    def __init__(self, path: Path, surveys: list[CsvSurvey], options: ReadOptions, separator: str) -> None:
        self._path = path
        self._options = options
        self._separator = separator
        self.warnings: list[str] = []
        typed = [
            survey for survey in surveys if "text" not in (survey.family, options.types.get(survey.name))
        ]
        self._file_shapes = {shape for survey in typed for shape in survey.shapes}
        # Compass writes ObjectIds bare. mongoexport does not, so its bare ones are strings.
        self._has_bare_ids = "objectid" not in self._file_shapes and any(
            _is_hex(survey) and _NAMED_AS_ID.search(survey.name) for survey in typed
        )

    def choose(self, survey: CsvSurvey) -> tuple[CsvColumn, Convert]:
        """The column, and what makes a value of its cell, or None if it holds none."""
        given = self._options.types.get(survey.name)
        family = "number" if given in _NUMBER_TYPES else given or survey.family
        is_bare = family == "objectid" and not given and "objectid" not in survey.shapes
        if is_bare and not (self._has_bare_ids and _is_hex(survey)):
            family = "text"
        mark, warning = self._decimal_mark(survey) if family == "number" else ("point", None)
        kind = given or (_number_type(survey, mark) if family == "number" else family)
        if kind == "text" and not given:
            warning = _why_text(survey)
        elif not given and (loss := self._loss(survey, kind, mark)):
            kind, warning = "text", loss.warning(survey)
        elif not given:
            warning = _serial_dates(survey, kind) or warning
        if warning:
            self.warnings.append(warning)
        order = self._date_order(survey) if kind == "date" else None
        line, empty = survey.earliest({"missing"})
        notes = {
            "as given": given,
            "decimal comma": kind != "text" and mark == "comma" and survey.shapes - WHOLE_SHAPES,
            "day first" if order == "dmy" else "month first": order,
            "identifiers": kind == "text" and not given and survey.shapes & {"code", "hex_digits"},
            "spaces trimmed": kind == "text" and not given and survey.padded,
            f"{survey.counts['missing']:,} left empty, such as {excerpt(empty)} on line {line}": (
                kind != "text" and empty
            ),
        }
        note = "; ".join(note for note, applies in notes.items() if applies)
        column = CsvColumn(survey.name, kind, survey.earliest(survey.shapes)[1][:40], note)
        is_plain = not given and mark == "point" and survey.ascii and survey.shapes <= _PLAIN_SHAPES
        known = converters(mark, order) | (_BUILT_IN if is_plain else {})
        convert = known.get(kind, lambda cell: datetime.strptime(cell, kind))
        may_be_missing = kind != "text" and bool(given or empty)

        def tidied(raw_cell: str) -> object:
            cell = raw_cell.strip()
            return None if not cell or (may_be_missing and shape_of(cell) == "missing") else convert(cell)

        return column, tidied if may_be_missing or (survey.padded and not given) else convert

    def _decimal_mark(self, survey: CsvSurvey) -> tuple[DecimalMark, str | None]:
        if self._options.decimal:
            return self._options.decimal, None
        for shapes in (survey.shapes, self._file_shapes):
            if "comma" in shapes and not shapes & POINT_SHAPES:
                return "comma", None
            if "comma" not in shapes and shapes & POINT_SHAPES:
                return "point", None
        unclear = survey.shapes & {"point_or_thousands", "comma_or_thousands"}
        if not unclear or survey.shapes & POINT_SHAPES:
            return "point", None
        line, cell = survey.earliest(unclear)
        doubt = f"{excerpt(cell)} in column {survey.name!r} may be a fraction or a number of thousands"
        # Where 1.234 means thousands, cells are seldom separated by commas. Even then, 950 beside it or a
        # name such as salary speaks against a fraction of three digits.
        may_be_thousands = (
            self._separator != "," or survey.shapes & WHOLE_SHAPES or is_named_as_amount(survey)
        )
        if "comma_or_thousands" in unclear or may_be_thousands:
            raise UnreadableError(self._path, line, f"{doubt}. Give --decimal point or --decimal comma")
        return "point", f"Line {line}: {doubt}. It is read as a fraction; --decimal comma says otherwise."

    def _loss(self, survey: CsvSurvey, kind: str, mark: DecimalMark) -> Loss | None:
        if kind == "date":
            return loss_as_dates(survey)
        if kind not in _NUMBER_TYPES:
            return None
        by_mark = None if self._options.decimal else loss_by_guessed_mark(survey, mark, self._separator)
        return by_mark or loss_as_numbers(survey, kind, mark)

    def _date_order(self, survey: CsvSurvey) -> DateOrder | None:
        if survey.shapes.isdisjoint({"dmy", "mdy", "dmy_or_mdy"}):
            return None
        if self._options.dates:
            return self._options.dates
        for shapes in (survey.shapes, self._file_shapes):
            if ("dmy" in shapes) != ("mdy" in shapes):
                return "dmy" if "dmy" in shapes else "mdy"
        if "dmy" in survey.shapes:
            (line, cell), (other_line, other) = survey.first["dmy"], survey.first["mdy"]
            doubt = f"has the day first, but {excerpt(other)} on line {other_line} has the month first"
        else:
            line, cell = survey.first["dmy_or_mdy"]
            doubt = "may have the day or the month first, and no date in the file settles it"
        reason = f"{excerpt(cell)} in column {survey.name!r} {doubt}. Give --dates dmy or --dates mdy"
        raise UnreadableError(self._path, line, reason)


def _is_hex(survey: CsvSurvey) -> bool:
    """Digits alone are more likely a long code."""
    return survey.family == "objectid" and ("hex" in survey.shapes or survey.name == "_id")


def _number_type(survey: CsvSurvey, mark: DecimalMark) -> str:
    shapes, seen = survey.shapes, survey.first
    is_mixed = shapes & (POINT_SHAPES if mark == "comma" else {"comma", "dotted"})
    if is_mixed or shapes >= {"comma", "bare_exponent"}:
        return "text"
    if shapes - WHOLE_SHAPES - THOUSANDS[mark]:
        return "decimal" if "needs decimal" in seen else "double"
    return "text" if "beyond long" in seen else "long" if "long" in seen or "beyond int" in seen else "int"


def _serial_dates(survey: CsvSurvey, kind: str) -> str | None:
    line, cell = survey.earliest(survey.shapes)
    if not (
        kind in ("int", "double") and _NAMED_AS_DATE.search(survey.name) and _SERIAL_DATE.fullmatch(cell)
    ):
        return None
    return (
        f"Column {survey.name!r} stays a number, though {cell} on line {line} may be a spreadsheet's "
        "serial date. If it is, format the column as dates and save the file again."
    )


def _why_text(survey: CsvSurvey) -> str | None:
    """A warning for a column that was probably meant to hold something else."""
    total = sum(survey.counts[shape] for shape in survey.shapes)
    stays = f"Column {survey.name!r} stays text"
    if "json" in survey.shapes:
        line, cell = survey.first["json"]
        return (
            f"{stays}, though {excerpt(cell)} on line {line} is an array or an object. "
            f"To read such cells as that, give --type '{survey.name}=json'."
        )
    is_meant = "code" in survey.shapes or survey.shapes <= {"not_finite", "hex", "hex_digits"}
    if is_meant or survey.counts["text"] >= SURELY_TEXT:
        return None
    for shape, fault, example in (
        ("short_year", "has no century", "%d/%m/%y"),
        ("worded_date", "may be a date in a spelling that is not known", "%a, %d %b %Y"),
    ):
        if survey.counts[shape] * 2 >= total and "clock" not in survey.shapes:
            line, cell = survey.first[shape]
            return (
                f"{stays}: {excerpt(cell)} on line {line} {fault}. "
                f"To read dates, give their format, as in --type '{survey.name}={example}'."
            )
    if survey.family == "number":
        line, cell = survey.earliest(survey.shapes - WHOLE_SHAPES)
        return f"{stays}: its separators, as in {excerpt(cell)} on line {line}, are unclear. See --decimal."
    for family, members in FAMILIES.items():
        alike = members | {"decorated"} if family == "number" else members
        if sum(survey.counts[shape] for shape in alike) * 2 >= total:
            line, cell = survey.earliest(survey.shapes - members)
            kind = "double" if family == "number" else family
            return (
                f"{stays}: {excerpt(cell)} on line {line} is not a plain {family}. "
                f"Mend it, or give --type '{survey.name}={kind}' to have such rows left out."
            )
    return None
