"""Every difference between vendors."""

import datetime as dt
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from typing import Any

from streamreg.errors import UsageError
from streamreg.formula.kinds import Kind


def _enclosed(opening: str, closing: str) -> Callable[[str], str]:
    return lambda text: opening + text.replace(closing, closing * 2) + closing


def _backslashed(opening: str, quote: str) -> Callable[[str], str]:
    def write(text: str) -> str:
        for raw, escaped in (("\\", "\\\\"), (quote, "\\" + quote), ("\n", "\\n"), ("\r", "\\r")):
            text = text.replace(raw, escaped)
        return opening + text + quote

    return write


_standard_name = _enclosed('"', '"')
_standard_text = _enclosed("'", "'")


def _postgresql_text(text: str) -> str:
    # An E'' string means the same whatever standard_conforming_strings says.
    return "E" + _standard_text(text.replace("\\", "\\\\")) if "\\" in text else _standard_text(text)


def _mysql_text(text: str) -> str:
    # Whether a backslash escapes depends on sql_mode, so it is never written.
    return f"_utf8mb4 X'{text.encode().hex()}'" if "\\" in text or "\0" in text else _standard_text(text)


def _extract(weekday: str, hour: str = "EXTRACT(HOUR FROM {0})") -> dict[str, str]:
    parts = {part: f"EXTRACT({part.upper()} FROM {{0}})" for part in ("year", "month")}
    return {**parts, "weekday": weekday, "hour": hour, "date": "CAST({0} AS DATE)"}


@dataclass(frozen=True)
class Dialect:
    """In the templates, {0} is a column or an expression."""

    name: str
    tested: bool = False  # run against a real server
    quote: Callable[[str], str] = _standard_name
    text: Callable[[str], str] = _standard_text
    double: str = "DOUBLE PRECISION"
    ln: str = "LN"
    positive: str = "NULLIF(GREATEST({0}, 0), 0)"  # NULL where it is not
    count: str = "COUNT"
    truth: str = "{0}"  # a boolean column as a condition
    utc: str = "{0}"  # a zoned timestamp as a plain one in UTC
    in_zone: str = ""  # the same in the zone whose name is {1}
    add_minutes: str = ""
    timestamp: str = "CAST({0} AS TIMESTAMP)"  # a date as a timestamp
    days: str = ""  # a plain timestamp or a duration as days; empty where the dialect has no SQL forms
    duration_days: str = ""  # where `days` does not serve for durations
    date_parts: Mapping[str, str] = field(default_factory=dict)
    is_nan: str | None = None
    not_a_number: str | None = None  # true where a numeric column holds something else
    not_a_date: str | None = None  # the same for a date column
    not_a_timestamp: str | None = None
    exact_text: str = "{0}"  # text that equals and groups byte for byte
    text_end: str = ""  # what `exact_text` appends
    exact_integer: str = "{0}"
    exact_date: str = "{0}"
    exact_timestamp: str = "{0}"
    typed_literal: str = "{kind} {text}"
    timestamp_type: str = "TIMESTAMP"  # with no zone
    duration_type: str = "INTERVAL"
    bytes_literal: str = "X'{0}'"
    booleans: tuple[str, str] = ("FALSE", "TRUE")
    limit: str = "SELECT {columns} FROM {relation} LIMIT {count}"
    select_limit: int = 1000
    has_values: bool = False  # VALUES as the body of a WITH
    row_hash: Callable[[list[tuple[str, bool]]], str] | None = None  # of (expression, is text) pairs, for refresh
    transactional_ddl: bool = True
    evaluates_once: bool = False  # a subquery's random column has one value, however often a query uses it
    fence: str = ""  # ends a subquery so that it is run as written, and not merged into the query around it
    bare_names: str = "exact"  # a table's name without quotes is taken as "exact", "lower", "upper" or "any" case
    name_bytes: int | None = None  # past which a name is cut

    def to_double(self, sql: str) -> str:
        return f"CAST({sql} AS {self.double})"

    def number(self, value: float) -> str:
        if not math.isfinite(value):
            return self.to_double("NULL" if math.isnan(value) else f"'{'-' * (value < 0)}Infinity'")
        # With an exponent, no engine takes it for a decimal.
        written = repr(float(value))
        written += "" if "e" in written else "e0"
        return f"({written})" if written.startswith("-") else written

    def literal(self, value: Any) -> str:
        if value is None:
            return "NULL"
        if isinstance(value, bool):
            return self.booleans[value]
        if isinstance(value, float):
            return self.number(value)
        if isinstance(value, int | Decimal):
            return format(value, "f") if isinstance(value, Decimal) else str(value)
        if isinstance(value, bytes):
            return self.bytes_literal.format(value.hex())
        if isinstance(value, dt.timedelta):
            hours, rest = divmod(abs(value), dt.timedelta(hours=1))
            clock = f"{'-' * (value.days < 0)}{hours}:{str(rest).partition(':')[2]}"
            return self.typed_literal.format(kind=self.duration_type, text=self.text(clock))
        if isinstance(value, dt.date | dt.time):
            kind = {dt.date: "DATE", dt.time: "TIME"}.get(type(value), self.timestamp_type)
            return self.typed_literal.format(kind=kind, text=self.text(str(value)))
        return self.text(str(value) + self.text_end)

    def plain_timestamp(self, sql: str, kind: Kind, zone: str | None = None) -> str:
        """Write a date or timestamp as the clock of this zone, or of UTC."""
        if zone and zone[0] in "+-" and self.add_minutes:
            minutes = dt.datetime.strptime(zone, "%z").utcoffset() or dt.timedelta()
            return self.add_minutes.format(self.utc.format(sql), minutes // dt.timedelta(minutes=1))
        if zone and not self.in_zone:
            raise UsageError(
                f"The model takes parts of a date in the zone {zone}, which {self.name} cannot be relied on to know. "
                "Use `predict`, or fit the model on a column of local times."
            )
        if zone:
            return self.in_zone.format(sql, self.text(zone))
        return {Kind.ZONED: self.utc, Kind.DATE: self.timestamp}.get(kind, "{0}").format(sql)

    def first_rows(self, columns: str, relation: str, count: int) -> str:
        return self.limit.format(columns=columns, relation=relation, count=count)


def _listed(values: list[tuple[str, bool]]) -> str:
    return ", ".join(sql for sql, _ in values)


def _duckdb_hash(values: list[tuple[str, bool]]) -> str:
    return f"hash(hash({_listed(values)}))"


def _postgresql_hash(values: list[tuple[str, bool]]) -> str:
    # A record's hash is linear in its fields', so without the outer hash a swap between two rows would cancel.
    # The seed keeps NULL and 0 apart.
    return f"hashint8extended(hash_record_extended(ROW({_listed(values)}), 7919), 7919)"


def _mysql_hash(digest: str, values: list[tuple[str, bool]]) -> str:
    fields = ", ".join(
        f"IFNULL(HEX({sql}), 'n')" if is_text else f"IFNULL(CAST({sql} AS CHAR), 'n')" for sql, is_text in values
    )
    row = f"CONCAT_WS(',', {fields})"
    return f"CAST(CONV(LEFT({digest.format(row)}, 15), 16, 10) AS UNSIGNED)"


# SQLite's functions round to milliseconds, so a timestamp's fraction is taken off its text and treated apart.
_SQLITE_SECOND = "substr({0}, 1, 19) || ltrim(substr({0}, 20), '.0123456789')"
_SQLITE_FRACTION = "CASE substr({0}, 20, 1) WHEN '.' THEN CAST(substr({0}, 20) AS REAL) ELSE 0 END"
_SQLITE_MICROS = f"replace(substr(printf('%.9f', {_SQLITE_FRACTION}), 2, 7), '.000000', '')"
_MYSQL_EPOCH = "CAST('1970-01-01' AS DATETIME(6))"
_MYSQL_ZERO_DATE = "(CAST({0} AS CHAR) IS NOT NULL AND TO_DAYS({0}) IS NULL)"


STANDARD = Dialect("standard")
DUCKDB = Dialect(
    "duckdb",
    tested=True,
    double="DOUBLE",
    utc="make_timestamp(epoch_us({0}))",
    in_zone="timezone({1}, {0})",
    add_minutes="({0} + to_minutes({1}))",
    days="(epoch_us({0}) / 86400e6)",
    date_parts=_extract("EXTRACT(ISODOW FROM {0})"),
    is_nan="isnan({0})",
    exact_text='(CAST({0} AS VARCHAR) COLLATE "binary")',
    bytes_literal="from_hex('{0}')",
    select_limit=20_000,
    has_values=True,
    row_hash=_duckdb_hash,
    evaluates_once=True,
    bare_names="any",
)
POSTGRESQL = Dialect(
    "postgresql",
    tested=True,
    text=_postgresql_text,
    utc="({0} AT TIME ZONE 'UTC')",
    in_zone="({0} AT TIME ZONE {1})",
    add_minutes="({0} + INTERVAL '{1} minutes')",
    days="(date_part('epoch', {0}) / 86400)",
    date_parts=_extract("EXTRACT(ISODOW FROM {0})"),
    is_nan="{0} = 'NaN'",
    exact_text='(CAST({0} AS TEXT) COLLATE "C")',
    bytes_literal="decode('{0}', 'hex')",
    select_limit=1600,
    has_values=True,
    row_hash=_postgresql_hash,
    evaluates_once=True,
    bare_names="lower",
    name_bytes=63,
)
MARIADB = Dialect(
    "mariadb",
    tested=True,
    quote=_enclosed("`", "`"),
    text=_mysql_text,
    double="DOUBLE",
    # UNIX_TIMESTAMP gives what a TIMESTAMP column stores, whatever the session's zone.
    utc=f"TIMESTAMPADD(MICROSECOND, UNIX_TIMESTAMP({{0}}) * 1000000, {_MYSQL_EPOCH})",
    add_minutes="TIMESTAMPADD(MINUTE, {1}, {0})",
    timestamp="CAST({0} AS DATETIME)",
    duration_days=f"(TIMESTAMPDIFF(MICROSECOND, {_MYSQL_EPOCH}, ADDTIME({_MYSQL_EPOCH}, {{0}})) / 86400e6)",
    duration_type="TIME",
    not_a_date=_MYSQL_ZERO_DATE,
    not_a_timestamp=_MYSQL_ZERO_DATE,
    exact_integer="({0} + 0)",  # BIT would come as bytes
    days="(TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', {0}) / 86400e6)",
    date_parts=_extract("(WEEKDAY({0}) + 1)"),
    exact_text="(CONVERT({0} USING utf8mb4) COLLATE utf8mb4_nopad_bin)",
    select_limit=1000,
    has_values=True,
    row_hash=partial(_mysql_hash, "MD5({0})"),
    transactional_ddl=False,
)
MYSQL = replace(
    MARIADB,
    name="mysql",
    has_values=False,
    row_hash=partial(_mysql_hash, "SHA2({0}, 256)"),  # MySQL 9.6 has no MD5
    exact_text="(CONVERT({0} USING utf8mb4) COLLATE utf8mb4_0900_bin)",
)
SQLITE = Dialect(
    "sqlite",
    tested=True,
    double="REAL",
    positive="NULLIF(MAX({0}, 0), 0)",
    timestamp="{0}",
    days=f"((strftime('%s', {_SQLITE_SECOND}) + {_SQLITE_FRACTION}) / 86400e0)",
    date_parts={
        "year": f"CAST(strftime('%Y', {_SQLITE_SECOND}) AS INTEGER)",
        "month": f"CAST(strftime('%m', {_SQLITE_SECOND}) AS INTEGER)",
        "weekday": f"((strftime('%w', {_SQLITE_SECOND}) + 6) % 7 + 1)",
        "hour": f"CAST(strftime('%H', {_SQLITE_SECOND}) AS INTEGER)",
        "date": f"date({_SQLITE_SECOND})",
    },
    not_a_date="{0} IS NOT date({0}, '+0 days')",
    not_a_timestamp=(
        "(substr({0}, 1, 10) IS NOT date(substr({0}, 1, 10), '+0 days') OR ({0} IS NULL) <> (date({0}) IS NULL))"
    ),
    bare_names="any",
    not_a_number="typeof({0}) IN ('text', 'blob')",
    exact_text="(CAST({0} AS TEXT) COLLATE BINARY)",
    exact_date="date({0})",
    exact_timestamp=f"(datetime({_SQLITE_SECOND}) || {_SQLITE_MICROS})",
    typed_literal="{text}",
    booleans=("0", "1"),
    select_limit=1900,
    has_values=True,
    fence="LIMIT -1 OFFSET 0",
)
MSSQL = Dialect(
    "mssql",
    quote=_enclosed("[", "]"),
    text=_enclosed("N'", "'"),
    double="FLOAT",
    ln="LOG",
    positive="CASE WHEN {0} > 0 THEN {0} END",
    bare_names="any",
    add_minutes="DATEADD(MINUTE, {1}, {0})",
    count="COUNT_BIG",
    truth="{0} = 1",
    utc="CAST({0} AT TIME ZONE 'UTC' AS DATETIME2)",
    timestamp="CAST({0} AS DATETIME2)",
    days="(DATEDIFF_BIG(MICROSECOND, '1970-01-01', {0}) / 86400e6)",
    date_parts={
        **{part: f"DATEPART({part.upper()}, {{0}})" for part in ("year", "month", "hour")},
        "weekday": "((DATEPART(WEEKDAY, {0}) + @@DATEFIRST + 5) % 7 + 1)",
        "date": "CAST({0} AS DATE)",
    },
    # Every collation ignores spaces at the end of a text, so it is given another end.
    exact_text="((CAST({0} AS NVARCHAR(MAX)) + N'.') COLLATE Latin1_General_100_BIN2)",
    text_end=".",
    typed_literal="{text}",
    bytes_literal="0x{0}",
    booleans=("0", "1"),
    limit="SELECT TOP {count} {columns} FROM {relation}",
    select_limit=4000,
)
SNOWFLAKE = Dialect(
    "snowflake",
    text=_backslashed("'", "'"),
    double="DOUBLE",
    utc="CAST(CONVERT_TIMEZONE('UTC', {0}) AS TIMESTAMP_NTZ)",
    in_zone="CAST(CONVERT_TIMEZONE({1}, {0}) AS TIMESTAMP_NTZ)",
    add_minutes="DATEADD(MINUTE, {1}, {0})",
    timestamp="CAST({0} AS TIMESTAMP_NTZ)",
    days="(DATE_PART(EPOCH_MICROSECOND, {0}) / CAST(86400e6 AS DOUBLE))",
    date_parts=_extract("DAYOFWEEKISO({0})"),
    is_nan="{0} = 'NaN'",
    exact_text="COLLATE(CAST({0} AS VARCHAR), '')",
    bare_names="upper",
    transactional_ddl=False,
)
BIGQUERY = Dialect(
    "bigquery",
    quote=_backslashed("`", "`"),
    text=_backslashed("'", "'"),
    double="FLOAT64",
    utc="DATETIME({0})",
    in_zone="DATETIME({0}, {1})",
    timestamp="CAST({0} AS DATETIME)",
    days="(UNIX_MICROS(TIMESTAMP({0})) / 86400e6)",
    date_parts=_extract("(MOD(EXTRACT(DAYOFWEEK FROM {0}) + 5, 7) + 1)"),
    is_nan="IS_NAN({0})",
    exact_text="COLLATE(CAST({0} AS STRING), '')",
    bytes_literal="FROM_HEX('{0}')",
    select_limit=5000,
    timestamp_type="DATETIME",
    transactional_ddl=False,
)

DIALECTS = {each.name: each for each in (DUCKDB, POSTGRESQL, MARIADB, MYSQL, SQLITE, MSSQL, SNOWFLAKE, BIGQUERY)}


def named_dialect(name: str) -> Dialect:
    if name not in DIALECTS:
        raise UsageError(f"streamreg writes SQL for {', '.join(DIALECTS)}, not for {name!r}. Stream the rows instead.")
    return DIALECTS[name]
