"""Writes SQL for SQL Server. It has not been run against a server."""

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mssql

from streamreg.sinks.sql_types import SqlType, arrow_type, standard_type
from streamreg.sinks.sqlalchemy_sink import AlchemySink
from streamreg.sql.dialects import Dialect, Vendor, doubling_quoter

MSSQL = Dialect(
    "mssql",
    sqlglot_name="tsql",
    quote=doubling_quoter("[", "]"),
    text=doubling_quoter("N'", "'"),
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


class SqlServerSink(AlchemySink):
    add_column = "ADD"
    replace_view = "CREATE OR ALTER VIEW {0}"

    @staticmethod
    def sql_type(field: pa.Field) -> SqlType:
        kind = standard_type(field)
        if isinstance(kind, sa.DateTime) and not kind.timezone:
            return mssql.DATETIME2()  # DATETIME rounds to 1/300 s
        return mssql.NVARCHAR() if isinstance(kind, sa.Text) else kind

    @staticmethod
    def arrow_type(stored: SqlType) -> pa.DataType | None:
        return arrow_type(stored, getattr(stored, "precision", 0))


VENDOR = Vendor(MSSQL, sink=SqlServerSink)
