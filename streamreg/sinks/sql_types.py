"""Arrow's types as SQLAlchemy's, for new columns, and SQLAlchemy's as Arrow's, for those that exist."""

from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mssql, mysql, postgresql

from streamreg.arrays import is_text, value_type
from streamreg.errors import OutputError

SqlType = sa.types.TypeEngine[Any]
_MYSQL = ("mysql", "mariadb")


class _Digits(sa.TypeDecorator[Any]):
    """SQLite would round an integer that is too large for 64 bits, so it is kept as text."""

    impl, cache_ok = sa.Text, True

    def process_bind_param(self, value: Any, dialect: Any) -> str | None:
        return None if value is None else str(value)


class Spelt(sa.types.UserDefinedType[Any]):
    """A type that SQLAlchemy has no name for."""

    cache_ok = True

    def __init__(self, sql: str) -> None:
        self.sql = sql

    def get_col_spec(self, **_: Any) -> str:
        return self.sql


def _exact_type(precision: int, scale: int) -> SqlType:
    exact: SqlType = sa.Numeric(precision, scale)
    if precision - scale > 29:  # all that BigQuery's NUMERIC has before the point
        exact = exact.with_variant(Spelt("BIGNUMERIC"), "bigquery")
    return exact.with_variant(_Digits(), "sqlite") if precision > 18 and not scale else exact


def sql_type(field: pa.Field) -> SqlType:
    kind, types = value_type(field.type), pa.types
    if types.is_decimal(kind) or kind == pa.uint64():
        return _exact_type(getattr(kind, "precision", 20), getattr(kind, "scale", 0))
    if types.is_timestamp(kind):
        moment = sa.DateTime(timezone=kind.tz is not None).with_variant(mysql.DATETIME(fsp=6), *_MYSQL)
        return moment if kind.tz else moment.with_variant(mssql.DATETIME2(), "mssql")  # DATETIME rounds to 1/300 s
    text = sa.Text().with_variant(mysql.LONGTEXT(charset="utf8mb4", collation="utf8mb4_bin"), *_MYSQL)
    choices: list[tuple[bool, SqlType]] = [
        (types.is_floating(kind), sa.Double()),
        (types.is_integer(kind), sa.BigInteger()),
        (types.is_boolean(kind), sa.Boolean()),
        (types.is_date(kind), sa.Date()),
        (types.is_time(kind), sa.Time().with_variant(mysql.TIME(fsp=6), *_MYSQL)),
        (types.is_duration(kind), sa.Interval()),
        (is_text(kind) or types.is_null(kind), text.with_variant(mssql.NVARCHAR(), "mssql")),
        (
            kind in (pa.binary(), pa.large_binary()) or types.is_fixed_size_binary(kind),
            sa.LargeBinary().with_variant(mysql.LONGBLOB(), *_MYSQL),
        ),
    ]
    for matches, found in choices:
        if matches:
            return found
    raise OutputError(
        f"Column {field.name!r} holds {kind} values, which this database cannot take. Leave it out with `keep`."
    )


def _fraction_digits(stored: SqlType, vendor: str) -> int:
    if vendor in _MYSQL:
        return getattr(stored, "fsp", None) or 0
    if vendor == "mssql" and not hasattr(stored, "precision"):
        return 0
    digits = getattr(stored, "precision", None)
    return 6 if digits is None else digits


def arrow_type(stored: SqlType, vendor: str) -> pa.DataType | None:
    """Return a type that holds no more than a column of this type does, or None if that is not known."""
    if isinstance(stored, postgresql.MONEY):
        return pa.decimal128(19, 2)
    if isinstance(stored, mysql.TINYINT) and stored.display_width == 1:
        return None  # how MySQL keeps a boolean
    if isinstance(stored, sa.Integer):
        if vendor == "sqlite" or isinstance(stored, sa.BigInteger) or getattr(stored, "unsigned", False):
            return pa.int64()
        return pa.int16() if isinstance(stored, sa.SmallInteger) else pa.int32()
    if isinstance(stored, sa.Float):
        is_single = isinstance(stored, mysql.FLOAT) or (isinstance(stored, sa.REAL) and vendor != "sqlite")
        if getattr(stored, "scale", None) is not None:  # MySQL's DOUBLE(10, 2)
            return pa.decimal128(38, getattr(stored, "scale", 0))
        return pa.float32() if is_single else pa.float64()
    if isinstance(stored, sa.Numeric):
        is_bounded = stored.precision and vendor != "sqlite"
        return pa.decimal256(76, min(stored.scale or 0, 38)) if is_bounded else None
    if isinstance(stored, sa.DateTime):
        unit = ("s", "ms", "us", "us")[_fraction_digits(stored, vendor) // 3]
        return pa.timestamp(unit, "UTC" if stored.timezone else None)
    simple = [(sa.Date, pa.date32()), (sa.Boolean, pa.bool_()), (sa.Enum, None), (sa.String, pa.string())]
    return next((kind for family, kind in simple if isinstance(stored, family)), None)
