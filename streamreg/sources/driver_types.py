"""Chooses Arrow types for the columns that a database driver returns, and converts its rows."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

from streamreg.arrays import is_text
from streamreg.errors import DataError

GUESSED = {"guessed": ""}
AS_TEXT = {"as_text": ""}  # the query casts it
WHOLE_DECIMAL = pa.decimal128(38, 0)
_MICROS = pa.timestamp("us")
_STRUCT_SAFE = (pa.float64(), pa.string())
_OF_VALUE = {
    bool: pa.bool_(), int: pa.int64(), float: pa.float64(), Decimal: WHOLE_DECIMAL, bytes: pa.binary(),
    dt.datetime: _MICROS, dt.date: pa.date32(), dt.time: pa.time64("us"), dt.timedelta: pa.duration("us"),
}  # fmt: skip
_TIME = r"[ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?"
_ISO_TIMESTAMP, _ISO_DATE = (re.compile(rf"\d{{4}}-\d\d-\d\d({_TIME}){optional}") for optional in ("", "?"))
CONVERSION_ERRORS = (pa.ArrowException, OverflowError)


class MisfitError(DataError):
    """A column of a result has a value that its type cannot hold."""

    def __init__(self, position: int, value: Any) -> None:
        super().__init__(f"The value {value!r} is unlike its column's others.")
        self.position, self.value = position, value


def declared_field(description: Sequence[Any], kind: pa.DataType) -> pa.Field:
    """Refine a type by its entry in a cursor's description."""
    name, *_, precision, scale, _ = description
    if kind == pa.float64() and (scale is None or scale >= 31):  # MySQL rounds sums of a DOUBLE(10, 2)
        return pa.field(name, kind, metadata={"double": ""})
    if kind != WHOLE_DECIMAL:
        return pa.field(name, kind)
    if precision and precision <= 40 and 0 <= (scale or 0) <= 38:
        return pa.field(name, pa.decimal128(max(min(precision, 38), scale or 0), scale or 0))
    return pa.field(name, kind, metadata=GUESSED)


def sampled_field(name: str, values: Sequence[Any], declared: str = "") -> pa.Field:
    """Guess a column's type from the values of the first rows, and from SQLite's declared type."""
    counts = Counter(type(value) for value in values if value is not None)
    # SQLite keeps times as text, and a query's columns have no declared type.
    spelling = _ISO_TIMESTAMP if declared else _ISO_DATE
    is_iso = all(isinstance(value, str) and spelling.fullmatch(value) for value in values if value is not None)
    if counts[str] and ("DATE" in declared or "TIME" in declared or is_iso):
        kind = pa.date32() if all(len(str(value)) == 10 for value in values if value is not None) else _MICROS
    elif counts[str] > counts.total() / 2 and not any(word in declared for word in ("INT", "REAL", "FLOA", "DOUB")):
        kind = pa.string()
    elif counts[float] or counts[str] or not counts:
        kind = pa.float64()
    else:
        kind = _OF_VALUE.get(counts.most_common(1)[0][0], pa.string())
    if kind == _MICROS and any(getattr(value, "tzinfo", None) for value in values):
        kind = pa.timestamp("us", "UTC")
    return pa.field(name, kind, metadata=GUESSED)


def widen_field(field: pa.Field, value: Any) -> pa.Field | None:
    """Return the next type to try for a column that holds a value that its type cannot."""
    if is_text(field.type):
        return None if b"as_text" in (field.metadata or {}) else field.with_type(pa.binary())
    steps = {pa.int64(): WHOLE_DECIMAL, WHOLE_DECIMAL: pa.float64(), pa.date32(): _MICROS}
    if pa.types.is_decimal(field.type) and re.fullmatch(r"-?\d+", str(value)):
        steps = {}  # an ID that float64 would merge with its neighbours
    return (
        field.with_type(steps[field.type])
        if field.type in steps
        else pa.field(field.name, pa.string(), metadata=AS_TEXT)
    )


def convert(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Convert values without rounding or reading text as a number, as pyarrow would if it were given the type."""
    if is_text(kind):
        try:
            return pa.array(values, kind)
        except pa.ArrowTypeError:
            return pa.array([None if value is None else str(value) for value in values], kind)
    if kind == pa.float64():
        with suppress(*CONVERSION_ERRORS):
            return pa.array(values, kind)
    if kind == pa.float64() or pa.types.is_decimal(kind):
        exact = float if kind == pa.float64() else Decimal
        if any(isinstance(value, str | bytes) or (exact is Decimal and isinstance(value, float)) for value in values):
            raise pa.ArrowInvalid("not a number")
        return pa.array([None if value is None or value != value else exact(value) for value in values], kind)
    array = pa.array(values, kind if kind == pa.uint64() else None)
    if is_text(array.type) and pa.types.is_temporal(kind):
        return (
            pa.array([None if value is None else _utc(value) for value in values], _MICROS)
            if kind == _MICROS
            else array.cast(kind)
        )
    if is_text(array.type) and not pa.types.is_binary(kind):
        raise pa.ArrowInvalid("not a number")
    return array.cast(kind)


def _utc(text: str) -> dt.datetime:
    try:
        moment = dt.datetime.fromisoformat(text)
    except ValueError:
        raise pa.ArrowInvalid("not a timestamp") from None
    return moment.astimezone(dt.UTC).replace(tzinfo=None) if moment.tzinfo else moment


def columns_of(rows: Sequence[Any], types: Sequence[pa.DataType]) -> list[pa.Array]:
    """Convert a driver's rows to columns of these types."""
    rows = rows if isinstance(rows[0], tuple) else list(map(tuple, rows))
    # One call converts whole rows. It would truncate a float in an integer field, so other types are done apart.
    if all(kind in _STRUCT_SAFE for kind in types):
        with suppress(*CONVERSION_ERRORS):
            return list(pa.array(rows, pa.struct([(str(at), kind) for at, kind in enumerate(types)])).flatten())
    arrays = []
    for position, (values, kind) in enumerate(zip(zip(*rows, strict=True), types, strict=True)):
        try:
            arrays.append(convert(values, kind))
        except CONVERSION_ERRORS:
            raise MisfitError(position, _offender(values, kind)) from None
    return arrays


def _offender(values: Sequence[Any], kind: pa.DataType) -> Any:
    """Return the first value that does not convert."""
    for value in values:
        try:
            convert([value], kind)
        except CONVERSION_ERRORS:
            return value
    return values[0]
