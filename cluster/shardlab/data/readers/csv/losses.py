"""When a column that looks like numbers or dates stays text, since converting it could change a value."""

import re
from typing import NamedTuple

from shardlab.data.readers.csv.survey import FRACTION_SHAPES, CsvSurvey
from shardlab.data.readers.records import DecimalMark, excerpt

THOUSANDS = {"comma": {"point_or_thousands", "dotted"}, "point": {"comma_or_thousands", "grouped_whole"}}
_LABEL_WORDS = frozenset(
    {"version", "ver", "revision", "rev", "firmware", "section", "chapter", "code", "sku"}
)
_AMOUNT_WORDS = frozenset(
    {"price", "amount", "cost", "total", "subtotal", "fee", "tax", "balance", "salary", "revenue", "discount"}
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


class Loss(NamedTuple):
    sign: str
    """The shape or trait of the cell that shows the loss."""
    fate: str
    flag: str
    """What converts the column all the same."""

    def warning(self, survey: CsvSurvey) -> str:
        line, cell = survey.first[self.sign]
        return (
            f"Column {survey.name!r} stays text: {excerpt(cell)} on line {line} {self.fate}. "
            f"To convert the column anyway, give {self.flag}."
        )


def loss_as_dates(survey: CsvSurvey) -> Loss | None:
    flag = f"--type '{survey.name}=date'"
    if "microseconds" in survey.first:
        return Loss("microseconds", "would lose its last digits, as a date keeps only milliseconds", flag)
    if "dots only" in survey.first and _is_named_as_label(survey):
        return Loss("dots only", "may be a version, and not a date", flag)
    return None


def loss_as_numbers(survey: CsvSurvey, kind: str, mark: DecimalMark) -> Loss | None:
    """What is written as no number would be, such as 12E4, or would equal another value, as 1.10 and 1.1."""
    seen, flag = survey.first, f"--type '{survey.name}={kind}'"
    if "beyond decimal" in seen:
        return Loss(
            "beyond decimal", "has more digits than any number keeps", f"--type '{survey.name}=double'"
        )
    # Programs write 1.2E5 or 1E5, and then other cells of the column have fractions.
    if "odd exponent" in seen:
        return Loss("odd exponent", "may be a code, and not a number with an exponent", flag)
    if "bare_exponent" in seen and not survey.shapes & FRACTION_SHAPES:
        return Loss("bare_exponent", "may be a code, and not a number with an exponent", flag)
    if mark == "comma" or is_named_as_amount(survey):
        return None
    # Prices such as 1.50 and 2.25 have fractions of one length. The versions 1.9 and 1.10 do not.
    is_uneven = len(survey.decimals) > 1 and "no version" not in seen
    if "last zero" in seen and (is_uneven or _is_named_as_label(survey)):
        return Loss("last zero", "would lose its last zero, which matters in a version or a code", flag)
    has_twins = any(f"{number}.0" in survey.some_numbers for number in survey.some_numbers - {"0"})
    if "point zero" in seen and (has_twins or _is_named_as_label(survey)):
        return Loss("point zero", "would lose its last zero, which matters in a version or a code", flag)
    return None


def loss_by_guessed_mark(survey: CsvSurvey, mark: DecimalMark, separator: str) -> Loss | None:
    """A cell such as 101,102 may be a list of two numbers, unless another cell of the column cannot be."""
    if "no list" in survey.first or is_named_as_amount(survey):
        return None
    flag = f"--decimal {mark}"
    grouped = survey.shapes & THOUSANDS[mark]
    has_fractions = survey.shapes & FRACTION_SHAPES - grouped
    if grouped and not has_fractions and "short lead" not in survey.first:
        return Loss(min(grouped), "may be a list or a code, and not a number of thousands", flag)
    with_commas = survey.shapes & {"comma", "comma_or_thousands"}
    # Those who write decimal commas seldom separate their cells with commas.
    if mark == "comma" and with_commas and (separator == "," or "comma" not in with_commas):
        return Loss(min(with_commas), "may be a list, and not a number with a decimal comma", flag)
    return None


def _words(survey: CsvSurvey) -> list[str]:
    return [word.lower() for word in _WORD.findall(survey.name)]


def _is_named_as_label(survey: CsvSurvey) -> bool:
    """As app_version is, and code_coverage is not."""
    return not _LABEL_WORDS.isdisjoint(_words(survey)[-1:])


def is_named_as_amount(survey: CsvSurvey) -> bool:
    """As unitPrice and price_eur are, and tax_code is not."""
    return not _AMOUNT_WORDS.isdisjoint(_words(survey)) and not _is_named_as_label(survey)
