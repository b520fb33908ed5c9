"""The closed list of functions and operators, each with its NumPy and its SQL form.

Where a function is undefined, the NumPy form gives NaN or infinity and the SQL form gives NULL, never an error.
In the SQL forms, {0} and {1} are the arguments, and {positive} is the first of them where it is above zero. The
other fields come from the dialect.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np


@dataclass(frozen=True)
class Function:
    numpy: Callable[..., Any]
    sql: str
    hides_infinity: bool = False  # a finite result can come from an argument that is not


def _comparison(compare: np.ufunc, operator: str) -> Function:
    sql = f"CASE WHEN {{0}} {operator} {{1}} THEN {{one}} WHEN NOT ({{0}} {operator} {{1}}) THEN {{zero}} END"
    return Function(lambda a, b: compare(a, b).astype(np.float64), sql, hides_infinity=True)


_LN = "{ln}({positive})"
_LOG1P_SERIES = "{0} * (1 - {0} * (0.5e0 - {0} * ({one} / 3 - {0} / 4)))"

FUNCTIONS = {
    "I": Function(lambda x: x, "{0}"),
    "log": Function(np.log, _LN),
    "log2": Function(np.log2, f"({_LN} / {math.log(2):.17e})"),
    "log10": Function(np.log10, f"({_LN} / {math.log(10):.17e})"),
    "log1p": Function(
        np.log1p, f"CASE WHEN ABS({{0}}) < 5e-4 THEN {_LOG1P_SERIES} WHEN {{0}} > -1 THEN {{ln}}(1 + {{0}}) END"
    ),
    "exp": Function(np.exp, "CASE WHEN {0} < -7.4e2 THEN {zero} WHEN {0} < 7.0978e2 THEN EXP({0}) END", True),
    "sqrt": Function(np.sqrt, "CASE WHEN {0} >= 0 THEN SQRT({0}) END"),
    "abs": Function(np.abs, "ABS({0})"),
    "neg": Function(np.negative, "(- {0})"),
    "+": Function(np.add, "({0} + {1})"),
    "-": Function(np.subtract, "({0} - {1})"),
    "*": Function(np.multiply, "({0} * {1})"),
    "/": Function(np.divide, "({0} / NULLIF({1}, 0))", True),
    "**": Function(
        lambda base, power: base**power,
        "CASE WHEN {0} > 0 OR ({0} = 0 AND {1} >= 0) OR ({0} < 0 AND {1} = FLOOR({1})) THEN POWER({0}, {1}) END",
        hides_infinity=True,
    ),
    "<": _comparison(np.less, "<"),
    "<=": _comparison(np.less_equal, "<="),
    ">": _comparison(np.greater, ">"),
    ">=": _comparison(np.greater_equal, ">="),
    "==": _comparison(np.equal, "="),
    "!=": _comparison(np.not_equal, "<>"),
}

# Parts of a date: the Arrow kernel and its options. A second argument is the time zone, which is otherwise UTC.
# Their SQL differs by vendor, so the dialects hold it.
DATE_PARTS: dict[str, tuple[str, dict[str, Any]]] = {
    "year": ("year", {}),
    "month": ("month", {}),
    "weekday": ("day_of_week", {"count_from_zero": False}),
    "hour": ("hour", {}),
}
DAY = "date"  # the day of a timestamp; only partitions use it
YES = "is_yes"  # a binomial response that is text
YES_WORDS, NO_WORDS = ("yes", "y", "true", "t"), ("no", "n", "false", "f")

NAMED = [name for name in (*FUNCTIONS, *DATE_PARTS) if name.isidentifier() and name != "neg"]


def time_zone(name: str) -> tzinfo | None:
    """Read a zone as Arrow names it: America/New_York, or +05:30."""
    return datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)
