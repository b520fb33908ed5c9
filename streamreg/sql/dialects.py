"""Describes how SQL differs between databases, and lists the vendors."""

import datetime as dt
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from streamreg.errors import UsageError
from streamreg.formula.kinds import Kind

if TYPE_CHECKING:
    from streamreg.sinks.sqlalchemy_sink import AlchemySink
    from streamreg.sources.backend import Backend


def doubling_quoter(opening: str, closing: str) -> Callable[[str], str]:
    return lambda text: opening + text.replace(closing, closing * 2) + closing


def backslash_quoter(opening: str, quote: str) -> Callable[[str], str]:
    def write(text: str) -> str:
        for raw, escaped in (("\\", "\\\\"), (quote, "\\" + quote), ("\n", "\\n"), ("\r", "\\r")):
            text = text.replace(raw, escaped)
        return opening + text + quote

    return write


_standard_name = doubling_quoter('"', '"')
standard_text = doubling_quoter("'", "'")


def extract_parts(weekday: str, hour: str = "EXTRACT(HOUR FROM {0})") -> dict[str, str]:
    parts = {part: f"EXTRACT({part.upper()} FROM {{0}})" for part in ("year", "month")}
    return {**parts, "weekday": weekday, "hour": hour, "date": "CAST({0} AS DATE)"}


class Costs(NamedTuple):
    """The planner weighs these nanoseconds, as measured with benchmarks/. All but the last are for each row."""

    streamed_column: float
    streamed_keyed_sum: float
    column: float
    sum: float
    key: float
    text_key: float
    fetched_sum: float


@dataclass(frozen=True)
class Dialect:
    """In the templates, {0} is a column or an expression."""

    name: str
    is_known: bool = True  # otherwise only its quoting is, and the rows can only be streamed
    sqlglot_name: str | None = None  # where it differs
    costs: Costs | None = None  # without them, the rows are streamed unless the user asks for SQL
    selects_partitions: bool = False  # a refresh may pick partitions by conditions of its own
    compares_timestamps_as_text: bool = False
    quote: Callable[[str], str] = _standard_name
    text: Callable[[str], str] = standard_text
    double: str = "DOUBLE PRECISION"
    ln: str = "LN"
    positive: str = "NULLIF(GREATEST({0}, 0), 0)"  # NULL where it is not
    count: str = "COUNT"
    truth: str | None = "{0}"  # a boolean column as a condition; None where it is a number already
    utc: str = "{0}"  # a zoned timestamp as a plain one in UTC
    in_zone: str = ""  # the same in the zone whose name is {1}
    add_minutes: str = ""
    timestamp: str = "CAST({0} AS TIMESTAMP)"  # a date as a timestamp
    days: str = ""  # a plain timestamp or a duration as days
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
    hashes_stored_values: bool = False  # `row_hash` takes any column as it is, and ignores its scale or unit
    hashes_keys_as_text: bool = False  # `row_hash` cannot take every type that a key may have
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


def _duckdb_hash(values: list[tuple[str, bool]]) -> str:
    return f"hash(hash({', '.join(sql for sql, _ in values)}))"


STANDARD = Dialect("standard")
DUCKDB = Dialect(
    "duckdb",
    costs=Costs(2.3, 1.0, 0.7, 0.42, 0.5, 8.0, 60.0),
    selects_partitions=True,
    double="DOUBLE",
    utc="make_timestamp(epoch_us({0}))",
    in_zone="timezone({1}, {0})",
    add_minutes="({0} + to_minutes({1}))",
    days="(epoch_us({0}) / 86400e6)",
    date_parts=extract_parts("EXTRACT(ISODOW FROM {0})"),
    is_nan="isnan({0})",
    exact_text='(CAST({0} AS VARCHAR) COLLATE "binary")',
    bytes_literal="from_hex('{0}')",
    select_limit=20_000,
    has_values=True,
    row_hash=_duckdb_hash,
    hashes_stored_values=True,
    evaluates_once=True,
    bare_names="any",
)
PARQUET_COSTS = Costs(1.7, 1.0, 0.7, 0.42, 0.5, 8.0, 60.0)  # summed by DuckDB, and streamed by pyarrow


@dataclass(frozen=True)
class Vendor:
    """A vendor's module declares one of these. It leaves out the classes for which the general ones serve."""

    dialect: Dialect
    backend: "type[Backend] | None" = None
    sink: "type[AlchemySink] | None" = None


# The keys are SQLAlchemy's names. A module is loaded when it is first asked for, since it imports SQLAlchemy.
VENDORS = {
    "postgresql": "streamreg.vendors.postgresql:VENDOR",
    "mariadb": "streamreg.vendors.mysql:MARIADB_VENDOR",
    "mysql": "streamreg.vendors.mysql:VENDOR",
    "sqlite": "streamreg.vendors.sqlite:VENDOR",
    "mssql": "streamreg.vendors.mssql:VENDOR",
    "snowflake": "streamreg.vendors.snowflake:VENDOR",
    "bigquery": "streamreg.vendors.bigquery:VENDOR",
}


def find_vendor(name: str) -> Vendor:
    return resolve_name(VENDORS[name]) if name in VENDORS else Vendor(Dialect(name, is_known=False))


def named_dialect(name: str) -> Dialect:
    if name not in (known := [DUCKDB.name, *VENDORS]):
        raise UsageError(f"streamreg writes SQL for {', '.join(known)}, not for {name!r}. Stream the rows instead.")
    return DUCKDB if name == DUCKDB.name else find_vendor(name).dialect
