"""Lists the ways in which numbers, truth values and dates are spelt in CSV cells.

A column starts with every spelling as a candidate. Those that fail on a value are struck off, and the first that is
left gives the column its type.
"""

import datetime as dt
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

MISSING_WORDS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "Null", "NaN", "nan", "NAN", "<NA>", "\\N")
MISSING_NUMBERS = ("na", "None", "none", "NaT", "-", ".", "?")  # as text, these could be real values
_DATES = (
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y-%m-%d",
    "%d.%m.%y",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d-%b-%y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%b %d %Y",
)
_EITHER_ORDER = [f"%{a}{mark}%{b}{mark}%{year}" for mark in "/-" for year in "yY" for a, b in ("dm", "md")]
_TIMES = (" %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p")
_CURRENCY = "[$€£¥₹]"
_DATE_START = re.compile(r"\d{1,4}[-/. ]\w{1,9}[-/. ]\d|[A-Za-z]{3,9} \d")


@dataclass(frozen=True)
class Spelling:
    name: str
    type: pa.DataType
    read: Callable[[pa.Array], pa.Array]  # from trimmed text; raises ArrowInvalid
    decimal: str | None = None

    def accepts(self, cells: pa.Array) -> bool:
        try:
            self.read(cells)
        except pa.ArrowInvalid:
            return False
        return True


def _require(cells: pa.Array, pattern: str) -> None:
    if pc.all(pc.match_substring_regex(cells, f"^(?:{pattern})$")).as_py() is False:
        raise pa.ArrowInvalid("another spelling")


def _nothing(cells: pa.Array) -> pa.Array:
    if cells.null_count < len(cells):
        raise pa.ArrowInvalid("a value")
    return pa.nulls(len(cells))


def _integer(kind: pa.DataType, cells: pa.Array) -> pa.Array:
    _require(cells, r"-?\d{1,38}")  # Arrow's cast would wrap a longer one
    return cells.cast(kind)


def _number(decimal: str, cells: pa.Array) -> pa.Array:
    if decimal == ".":
        try:
            return cells.cast(pa.float64())
        except pa.ArrowInvalid:
            pass
    mark, group = (r"\.", "[,' \xa0\u202f]") if decimal == "." else (",", "[.' \xa0\u202f]")
    cells = pc.replace_substring(cells, "\u2212", "-")
    _require(
        cells, rf"[-+]?(?:[1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d*)(?:{mark}\d*)?(?:[eE][-+]?\d+)?|(?i)[-+]?inf(?:inity)?"
    )
    return pc.replace_substring(pc.replace_substring_regex(cells, group, ""), ",", ".").cast(pa.float64())


def _parse_dates(pattern: str, cells: pa.Array, or_null: bool = False) -> pa.Array:
    """A pattern may give the century of a two-digit year, as in %m/%d/19%y."""
    if century := re.search(r"(\d\d)%y", pattern):
        pattern = pattern.replace(century[0], "%y") + "|%C"
        cells = pc.binary_join_element_wise(cells, century[1], "|")
    return pc.strptime(cells, pattern, "s", error_is_null=or_null)


def _date(pattern: str, kind: pa.DataType, shape: str | None, cells: pa.Array) -> pa.Array:
    if shape:
        _require(cells, shape)
    distinct = cells.dictionary_encode()
    moments = _parse_dates(pattern, distinct.dictionary)
    # strptime takes 50 for 2050. A year that has not come yet may as well be one of the last century.
    if re.search(r"(?<!\d)%y", pattern) and (pc.max(pc.year(moments)).as_py() or 0) > dt.date.today().year + 1:
        raise pa.ArrowInvalid("another century")
    # strptime turns 31 February into 3 March.
    rolled = pc.and_(
        pc.less_equal(pc.day(moments), 3),
        pc.invert(pc.match_substring_regex(distinct.dictionary, r"(^|\D)0?[123](\D|$)")),
    )
    if "%d" in pattern and not pattern.startswith("%Y%") and pc.any(rolled).as_py():
        raise pa.ArrowInvalid("no such day")
    return moments.cast(kind).take(distinct.indices)


def _date_spelling(pattern: str, is_date: bool) -> Spelling:
    # strptime would take 24 for the year 24, and the code 1.2.10 for a date.
    is_like_code = not is_date and re.match(r"%[dm][-.]%[dm][-.]%y", pattern)
    shape = r".*\b\d{4}.*" if "%Y" in pattern else r"\d\d.\d\d.*" if is_like_code else None
    has_time = re.search("%[HIMTR]", pattern)
    kind = pa.timestamp("us", "UTC" if "%z" in pattern else None) if has_time else pa.date32()
    return Spelling(pattern, kind, partial(_date, pattern, kind, shape))


def _cast_to(name: str, kind: pa.DataType) -> Spelling:
    return Spelling(name, kind, lambda cells: cells.cast(kind))


def _boolean(cells: pa.Array) -> pa.Array:
    _require(cells, "(?i)true|false")
    return cells.cast(pa.bool_())


NOTHING = Spelling("empty", pa.null(), _nothing)
TEXT = Spelling("text", pa.string(), lambda cells: cells)
INTEGERS = [Spelling("integer", kind, partial(_integer, kind)) for kind in (pa.int64(), pa.decimal128(38, 0))]
# For long IDs that a program wrote as floats. It is tried only once NUMBERS have been found to lose digits.
POINTED_INTEGER = Spelling(
    "integer", INTEGERS[1].type, lambda cells: INTEGERS[1].read(pc.replace_substring_regex(cells, r"\.0*$", ""))
)
NUMBERS = [Spelling(f"decimal={mark!r}", pa.float64(), partial(_number, mark), mark) for mark in ".,"]
_ISO_DATES = [
    _cast_to("ISO 8601", kind)
    for kind in (
        pa.date32(),
        pa.timestamp("us"),
        pa.timestamp("ns"),
        pa.timestamp("us", "UTC"),
        pa.timestamp("ns", "UTC"),
    )
]


def candidates(cells: pa.Array, decimals: str, date_format: str | None, is_date: bool) -> list[Spelling]:
    """Return the spellings worth trying for a column that starts with these cells, the narrowest first."""
    values = cells.drop_null().unique()
    example = values[0].as_py() if len(values) else None
    spellings = [NOTHING, *([_date_spelling(date_format, is_date=True)] if date_format else [])]
    if date_format and 2 * _parse_dates(date_format, values, or_null=True).null_count < len(values):
        return [*spellings, TEXT]  # the format is meant for this column, and no other reading may take its place
    spellings += INTEGERS
    spellings += [each for each in NUMBERS if each.decimal and each.decimal in decimals]
    spellings += [Spelling("true or false", pa.bool_(), _boolean)]
    if example is None or _DATE_START.match(example):
        times = ("", *_TIMES) if example is None else _TIMES if ":" in example else ("",)
        spellings += _ISO_DATES
        patterns = () if date_format else (*_DATES, *_EITHER_ORDER)
        spellings += [_date_spelling(date + time, is_date) for date in patterns for time in times]
    return [*spellings, TEXT]


def currency_of(cells: pa.Array) -> str | None:
    """Return the sign of the first amount of money. An amount in another currency is then no number."""
    amounts = cells.filter(pc.match_substring_regex(cells, rf"^[-+(]?(?:{_CURRENCY}[-\s]?\d.*|\d.*{_CURRENCY}\)?)$"))
    found = re.search(_CURRENCY, amounts[0].as_py()) if len(amounts) else None
    return found[0] if found else None


def without_currency(cells: pa.Array, sign: str) -> pa.Array:
    """As accountants write it, an amount in parentheses is negative."""
    sign, space = re.escape(sign), r"[\s\x{a0}\x{202f}]?"
    cells = pc.replace_substring_regex(cells, rf"^\((.*{sign}.*)\)$", r"-\1")
    return pc.replace_substring_regex(cells, rf"^([-+]?){sign}{space}([-\d.,].*)$|^(.*\d){space}{sign}$", r"\1\2\3")


def without_missing(cells: pa.Array, words: Sequence[str]) -> pa.Array:
    """Trim the cells, and make null those that are empty or one of the words."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(["", *words])), pa.scalar(None, cells.type), cells)


def has_code(cells: pa.Array) -> bool:
    """Look for a value such as 007, +4930 or 12E3, which reading it as a number would spoil."""
    return bool(pc.any(pc.match_substring_regex(cells, r"^([0+]\d+|\d+E\d+)$")).as_py())
