"""Converts Arrow's types to SQLAlchemy's for new columns, and back for those that exist."""

from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql

from streamreg.arrays import is_text, value_type
from streamreg.errors import OutputError

SqlType = sa.types.TypeEngine[Any]


class Spelt(sa.types.UserDefinedType[Any]):
    """This spells out a type that SQLAlchemy has no name for."""

    cache_ok = True

    def __init__(self, sql: str) -> None:
        self.sql = sql

    def get_col_spec(self, **_: Any) -> str:
        return self.sql


def standard_type(field: pa.Field) -> SqlType:
    kind, types = value_type(field.type), pa.types
    if types.is_decimal(kind) or kind == pa.uint64():
        return sa.Numeric(getattr(kind, "precision", 20), getattr(kind, "scale", 0))
    choices: list[tuple[bool, SqlType]] = [
        (types.is_timestamp(kind), sa.DateTime(timezone=getattr(kind, "tz", None) is not None)),
        (types.is_floating(kind), sa.Double()),
        (types.is_integer(kind), sa.BigInteger()),
        (types.is_boolean(kind), sa.Boolean()),
        (types.is_date(kind), sa.Date()),
        (types.is_time(kind), sa.Time()),
        (types.is_duration(kind), sa.Interval()),
        (is_text(kind) or types.is_null(kind), sa.Text()),
        (kind in (pa.binary(), pa.large_binary()) or types.is_fixed_size_binary(kind), sa.LargeBinary()),
    ]
    for matches, found in choices:
        if matches:
            return found
    raise OutputError(
        f"Column {field.name!r} holds {kind} values, which this database cannot take. Leave it out with `keep`."
    )


def arrow_type(stored: SqlType, fraction_digits: int | None) -> pa.DataType | None:
    """Return a type that holds no more than a column of this type does, or None if that is not known."""
    # Other vendors' dialects borrow these types from PostgreSQL's and MySQL's.
    if isinstance(stored, postgresql.MONEY):
        return pa.decimal128(19, 2)
    if isinstance(stored, mysql.TINYINT) and stored.display_width == 1:
        return None  # how MySQL keeps a boolean
    if isinstance(stored, sa.Integer):
        if isinstance(stored, sa.BigInteger) or getattr(stored, "unsigned", False):
            return pa.int64()
        return pa.int16() if isinstance(stored, sa.SmallInteger) else pa.int32()
    if isinstance(stored, sa.Float):
        is_single = isinstance(stored, mysql.FLOAT | sa.REAL)
        if getattr(stored, "scale", None) is not None:  # MySQL's DOUBLE(10, 2)
            return pa.decimal128(38, getattr(stored, "scale", 0))
        return pa.float32() if is_single else pa.float64()
    if isinstance(stored, sa.Numeric):
        return pa.decimal256(76, min(stored.scale or 0, 38)) if stored.precision else None
    if isinstance(stored, sa.DateTime):
        unit = ("s", "ms", "us", "us")[(6 if fraction_digits is None else fraction_digits) // 3]
        return pa.timestamp(unit, "UTC" if stored.timezone else None)
    simple = [(sa.Date, pa.date32()), (sa.Boolean, pa.bool_()), (sa.Enum, None), (sa.String, pa.string())]
    return next((kind for family, kind in simple if isinstance(stored, family)), None)
