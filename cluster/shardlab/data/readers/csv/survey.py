"""What a CSV column holds, summed up in constant memory."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import TypeAlias

from shardlab.data.bson_encoding import DIGITS_OF_A_DOUBLE, MAX_DECIMAL_DIGITS, is_changed_by_double
from shardlab.data.readers.csv.cells import (
    AMOUNT_SHAPES,
    DATA_SHAPES,
    DATE_SHAPES,
    NUMBER_SHAPES,
    amount,
    are_all,
    plain_number,
    shape_of,
)
from shardlab.data.readers.records import DecimalMark

FAMILIES = {
    "number": NUMBER_SHAPES | {"not_finite", "dotted"},
    "date": DATE_SHAPES,
    "bool": frozenset({"bool"}),
    "objectid": frozenset({"objectid", "hex", "hex_digits"}),
    "json": frozenset({"json"}),
}
SURELY_TEXT = 1000  # With this many cells of text, nothing later can change a column's type.
FRACTION_SHAPES = {"point", "grouped_point", "comma", "point_or_thousands"}
_MARKED = {"comma", "comma_or_thousands", "point_or_thousands", "dotted", "grouped_whole"}
_GROUPED_WHOLES = {"spaced", "dotted", "grouped_whole"}
_LONG_NUMBERS = NUMBER_SHAPES - {"int"}
_NUMBERS_KEPT = 1000
_UNIT = re.compile(r"\D{1,12}[23]?[\])]?")  # As kg, m/s2 or [EUR].
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.IGNORECASE)


def _needs_more_than_double(fits_decimal: bool, number: str) -> bool:
    if len(number) <= DIGITS_OF_A_DOUBLE or not is_changed_by_double(number):
        return False
    return (len(Decimal(number).as_tuple().digits) <= MAX_DECIMAL_DIGITS) == fits_decimal


# For each trait: the shapes of the cells that can have it, and its test.
_Traits: TypeAlias = dict[str, tuple[Collection[str], Callable[[str], object]]]
# These are tested on a number as Python spells it.
_VALUE_TRAITS: _Traits = {
    "last zero": (FRACTION_SHAPES, re.compile(r"\.\d\d?0$").search),
    "point zero": (FRACTION_SHAPES, re.compile(r"\.0$").search),
    "beyond int": (_GROUPED_WHOLES, lambda number: abs(int(number)) >= 2**31),
    "beyond long": (_GROUPED_WHOLES, lambda number: abs(int(number)) >= 2**63),
    "needs decimal": (_LONG_NUMBERS, partial(_needs_more_than_double, True)),
    "beyond decimal": (_LONG_NUMBERS, partial(_needs_more_than_double, False)),
}
# These are tested on a cell as it was typed.
_SPELLING_TRAITS: _Traits = {
    "microseconds": (DATE_SHAPES, re.compile(r"[ T:].*[:.]\d\d[.,]\d{3}0*[1-9]").search),
    "dots only": (DATE_SHAPES, re.compile(r"[\d.]+").fullmatch),
    "odd exponent": ({"bare_exponent"}, re.compile(r"0|\d\d").match),
    # A sign, an exponent or a mark of thousands: -1.5, 1.5e3 or 1,234.5.
    "no version": (FRACTION_SHAPES, re.compile(r"[^\d.]").search),
    # A sign, both marks, or a part that starts with a zero: -1,5, 1.234,5 or 12,050.
    "no list": (_MARKED, re.compile(r"^\D|[.,]0\d|[^\d,].*,").search),
    "short lead": (_MARKED, re.compile(r"\d\d?[.,]").match),
}


@dataclass
class CsvSurvey:
    """The shapes and traits seen in one column, with the first line and cell of each."""

    name: str
    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, tuple[int, str]] = field(default_factory=dict)
    ascii: bool = True
    padded: bool = False
    sums: dict[DecimalMark, float] = field(default_factory=lambda: {"point": 0.0, "comma": 0.0})
    addends: int = 0  # How many cells other than zero are in the sums.
    some_numbers: set[str] = field(default_factory=set)  # The first that differ, as they were typed.
    decimals: set[int] = field(default_factory=set)  # The lengths of the fractions.

    def take(self, lines: Sequence[int], raw_cells: Sequence[str]) -> None:
        cells = list(map(str.strip, raw_cells))
        self.padded = self.padded or cells != list(raw_cells)
        if self.counts["text"] >= SURELY_TEXT:
            return
        self.ascii = self.ascii and "".join(cells).isascii()
        usual = max(self.counts, key=self.counts.__getitem__, default="")
        if are_all(usual, cells):
            self._count(usual, cells, lines)
            return
        shapes = {cell: shape_of(cell) for cell in set(cells)}
        places = defaultdict(list)
        for at, cell in enumerate(cells):
            places[shapes[cell]].append(at)
        for shape, alike in places.items():
            self._count(shape, [cells[at] for at in alike], [lines[at] for at in alike])

    def _count(self, shape: str, cells: list[str], lines: Sequence[int]) -> None:
        self.counts[shape] += len(cells)
        self.first[shape] = min(self.first.get(shape, (lines[0], cells[0])), (lines[0], cells[0]))
        is_plain = self.ascii and shape in ("int", "long", "point")
        plain = cells
        if shape in AMOUNT_SHAPES:
            values = list(map(float, cells)) if is_plain else [amount(cell, "point") for cell in cells]
            self.addends += len(values) - values.count(0)
            self.sums["point"] += sum(values)  # The file's decimal mark is not known yet.
            self.sums["comma"] += sum(values if is_plain else (amount(cell, "comma") for cell in cells))
        if shape in AMOUNT_SHAPES - {"decorated"} and not is_plain:
            mark: DecimalMark = "comma" if shape in ("comma", "dotted") else "point"
            plain = [plain_number(cell, mark) for cell in cells]
        if is_plain and len(self.some_numbers) < _NUMBERS_KEPT:
            self.some_numbers.update(cells[:_NUMBERS_KEPT])
        if shape in FRACTION_SHAPES:
            self.decimals |= {len(end) for number in plain if (end := number.rpartition(".")[2]).isdecimal()}
        for traits, texts in ((_VALUE_TRAITS, plain), (_SPELLING_TRAITS, cells)):
            for trait, (shapes, test) in traits.items():
                if shape in shapes and trait not in self.first and (found := next(filter(test, texts), None)):
                    at = texts.index(found)
                    self.first[trait] = lines[at], cells[at]

    @property
    def shapes(self) -> set[str]:
        return self.counts.keys() - {"blank", "missing"}

    @property
    def family(self) -> str:
        fitting = (name for name, members in FAMILIES.items() if self.shapes <= members)
        return "text" if self.shapes <= {"not_finite"} else next(fitting, "text")

    def earliest(self, shapes: Collection[str]) -> tuple[int, str]:
        return min((self.first[shape] for shape in shapes if shape in self.first), default=(0, ""))


def may_be_units(cells: list[str]) -> bool:
    return len(cells) > 1 and all(not cell.strip() or _UNIT.fullmatch(cell.strip()) for cell in cells)


def is_units(cells: list[str], surveys: list[CsvSurvey]) -> bool:
    """Whether a row that may be units has its words only where the surveyed rows have numbers or dates."""
    are_measures = [survey.family in ("number", "date") for survey in surveys]
    return any(are_measures) and all(
        is_measure or cell.strip() in ("", "-") for cell, is_measure in zip(cells, are_measures, strict=True)
    )


def is_totals(raw_cells: list[str], surveys: list[CsvSurvey]) -> bool:
    """Whether a row holds the sums of those surveyed, and more than chance would explain."""
    cells = [
        (cell.strip(), shape_of(cell.strip()), survey)
        for cell, survey in zip(raw_cells, surveys, strict=True)
    ]
    numbers = [(cell, survey) for cell, shape, survey in cells if survey.addends and shape in AMOUNT_SHAPES]
    signs = [_signs_of_sum(cell, survey) for cell, survey in numbers]
    signs = [count for count, number in zip(signs, numbers, strict=True) if count or not _is_mean(*number)]
    is_named = any(_TOTAL.fullmatch(cell) for cell, _, _ in cells)
    is_unlike = any(
        (shape == "blank" and shape not in survey.first) or (shape == "text" and survey.shapes <= DATA_SHAPES)
        for _, shape, survey in cells
        if survey.shapes
    )
    if not signs or signs.count(0) * 2 > len(signs) or (cells[0][1] in DATA_SHAPES and not is_named):
        return False
    return min(max(signs), 3 if all(signs) else 2) + is_unlike + is_named >= 3


def _signs_of_sum(cell: str, survey: CsvSurvey) -> int:
    """One for each addend, since 10, 20, 30 is a common run. A sum of rounded cells gives two at most."""
    rounding = survey.addends / 2 * 0.1 ** max(survey.decimals, default=math.inf)
    gaps = [(abs(amount(cell, mark) - total), abs(total)) for mark, total in survey.sums.items()]
    if any(gap <= total * 1e-4 for gap, total in gaps):
        return survey.addends
    is_rounded = any(gap <= min(rounding, total * 0.02) for gap, total in gaps)
    return min(survey.addends, 2) if is_rounded else 0


def _is_mean(cell: str, survey: CsvSurvey) -> bool:
    means = ((amount(cell, mark), total / survey.addends) for mark, total in survey.sums.items())
    return cell != survey.earliest(survey.shapes)[1] and any(
        math.isclose(*two, rel_tol=5e-3) for two in means
    )
