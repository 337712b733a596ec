"""What a CSV column holds, summed up in constant memory."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial

from shardlab.data.bson_encoding import MAX_DECIMAL_DIGITS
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
_FRACTIONS = {"point", "grouped_point", "comma", "point_or_thousands"}
_GROUPED_WHOLES = {"spaced", "dotted", "grouped_whole"}
_LONG_NUMBERS = NUMBER_SHAPES - {"int"}
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.IGNORECASE)


def _is_changed_by_double(fits_decimal: bool, number: str) -> bool:
    """Every double keeps 15 digits."""
    if len(number) <= 15 or repr(nearest := float(number)) == number:
        return False
    exact = Decimal(number)
    digits = len(exact.as_tuple().digits)
    kept = (Decimal(repr(nearest)), Decimal(f"{nearest:.{digits - 1}e}"))
    return (digits <= MAX_DECIMAL_DIGITS) == fits_decimal and exact not in kept


# What a type may be too small for: the shapes that can have it, and its test, on Python's spelling.
_TRAITS: dict[str, tuple[Collection[str], Callable[[str], object]]] = {
    "microseconds": (DATE_SHAPES, re.compile(r":\d\d[.,]\d{3}0*[1-9]").search),
    "last zero": (_FRACTIONS, re.compile(r"\.\d+0$").search),
    "point zero": (_FRACTIONS, re.compile(r"\.0$").search),
    "beyond int": (_GROUPED_WHOLES, lambda number: abs(int(number)) >= 2**31),
    "beyond long": (_GROUPED_WHOLES, lambda number: abs(int(number)) >= 2**63),
    "needs decimal": (_LONG_NUMBERS, partial(_is_changed_by_double, True)),
    "beyond decimal": (_LONG_NUMBERS, partial(_is_changed_by_double, False)),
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
        self.first.setdefault(shape, (lines[0], cells[0]))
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
        if shape in _FRACTIONS:
            self.decimals |= {len(end) for each in plain if (end := each.rpartition(".")[2]).isdecimal()}
        for trait, (shapes, test) in _TRAITS.items():
            if shape in shapes and trait not in self.first and (found := next(filter(test, plain), None)):
                self.first[trait] = lines[at := plain.index(found)], cells[at]

    @property
    def shapes(self) -> set[str]:
        return self.counts.keys() - {"blank", "missing"}

    @property
    def family(self) -> str:
        fitting = (name for name, members in FAMILIES.items() if self.shapes <= members)
        return "text" if self.shapes <= {"not_finite"} else next(fitting, "text")

    def earliest(self, shapes: Collection[str]) -> tuple[int, str]:
        return min((self.first[shape] for shape in shapes if shape in self.first), default=(0, ""))


def is_totals(raw_cells: list[str], surveys: list[CsvSurvey]) -> bool:
    """Whether a row holds the sums of those surveyed, and more than chance would explain."""
    cells = [
        (cell.strip(), shape_of(cell.strip()), each) for cell, each in zip(raw_cells, surveys, strict=True)
    ]
    numbers = [(cell, each) for cell, shape, each in cells if each.addends and shape in AMOUNT_SHAPES]
    signs = [_signs_of_sum(cell, each) for cell, each in numbers]
    signs = [count for count, number in zip(signs, numbers, strict=True) if count or not _is_mean(*number)]
    is_named = any(_TOTAL.fullmatch(cell) for cell, _, _ in cells)
    is_unlike = any(
        (shape == "blank" and shape not in each.first) or (shape == "text" and each.shapes <= DATA_SHAPES)
        for _, shape, each in cells
        if each.shapes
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
    return min(survey.addends, 2) * any(gap <= min(rounding, total * 0.02) for gap, total in gaps)


def _is_mean(cell: str, survey: CsvSurvey) -> bool:
    means = ((amount(cell, mark), total / survey.addends) for mark, total in survey.sums.items())
    return cell != survey.earliest(survey.shapes)[1] and any(
        math.isclose(*two, rel_tol=5e-3) for two in means
    )
