"""Tells numbers and dates that were stored as text from real categories."""

import re
from collections.abc import Sequence

from streamreg.errors import DataError
from streamreg.formula.expr import Column, text

_NUMBER = re.compile(r"\s*[-+(]?[$€£]?\s?[-+]?[.,]?\d[\d.,' \xa0]*(?:[eE][-+]?\d+)?\s?[%€$£)]?\s*")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"\s*(?:\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}"
    rf"|\d{{1,2}}[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}})(?:[ T,].*)?",
    re.IGNORECASE,
)
CENTURY = (
    "Two digits of a year do not give its century. If all the dates of a CSV file are of one century, put it into "
    "date_format, as in '%m/%d/19%y' or '%m/%d/20%y'; if they span two, convert them with strptime in a `query`."
)


def _looks_measured(value: str) -> bool:
    return len(value) < 64 and bool(_NUMBER.fullmatch(value) or _DATE.fullmatch(value))


def odd_one_out(values: Sequence[str]) -> str:
    """The value to show: one that is no number or date, if there is one."""
    return next((value for value in values if not _looks_measured(value)), values[0])


def _two_digit_year(value: str) -> str:
    if re.fullmatch(r"(\d[-.]\d\d?|\d\d[-.]\d)[-.]\d\d( .*)?", value):
        return "That could be a code or a date. For dates in a CSV file, give date_format, as in '%d.%m.%y'. "
    return f"{CENTURY} " if re.fullmatch(r"\d\d?[-/. ]\w+[-/. ]\d\d( .*)?", value) else ""


def misordered_dates(values: Sequence[str]) -> str | None:
    """Say what is wrong if these are mostly dates that do not start with their year, and so sort wrongly as text."""
    dates = [value for value in values if len(value) < 64 and _DATE.fullmatch(value) and not value[:3].isdigit()]
    if 2 * len(dates) <= len(values):
        return None
    example = odd_one_out(values)
    return f"is text, which does not sort as dates do; one of its values is {example!r}. {_two_digit_year(example)}"


def check_time_order(column: str, partitions: Sequence[str]) -> None:
    """Refuse partitions of text, given in their sorted order, if that is plainly not their order in time."""
    numbers = [int(each) for each in partitions] if all(map(str.isdecimal, partitions)) else []
    fault = misordered_dates(partitions)
    if numbers != sorted(numbers):
        fault = "is text, in which '10' comes before '9'. "
    if fault:
        raise DataError(f"The partition {column!r} {fault}Correct the values or cast the column in a `query`.")


def check_categories(column: str, levels: Sequence[str]) -> None:
    if sum(map(_looks_measured, levels)) * 2 > len(levels):
        raise DataError(
            f"Column {column!r} is text, and mostly holds numbers or dates; one of its values is "
            f"{odd_one_out(levels)!r}. "
            f"{_two_digit_year(odd_one_out(levels))}Correct the values or cast the column in a `query`. "
            f"If they are categories, write C({text(Column(column))})."
        )


class TextAsNumberError(DataError):
    """Whoever can read the column adds a value to show."""

    def __init__(self, column: str, example: str | None = None) -> None:
        self.column, self._example = column, example
        shown = "" if example is None else f", such as {example!r},"
        super().__init__(
            f"Column {column!r} holds text{shown} where the model needs numbers. Correct the values, or cast the "
            "column in a `query`. In a CSV file, list the words that stand for no value in `missing`. "
            f'For a 0/1 indicator, write I({text(Column(column))} == "value").'
        )

    def __reduce__(self) -> tuple[type, tuple[str, str | None]]:
        return TextAsNumberError, (self.column, self._example)
