"""Reads from and writes to SQLite, whose columns may hold any type."""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from streamreg.sinks.sink import Sink
from streamreg.sinks.sql_types import SqlType, standard_type
from streamreg.sinks.sqlalchemy_sink import AlchemySink, alchemy_sink
from streamreg.sources.backend import Backend
from streamreg.sources.file_sets import find_files
from streamreg.sources.sqlalchemy_database import AlchemyDatabase
from streamreg.sql.dialects import Dialect, Vendor
from streamreg.sql.table_names import TableName

# SQLite's functions round to milliseconds, so a timestamp's fraction is taken off its text and treated apart.
_SQLITE_SECOND = "substr({0}, 1, 19) || ltrim(substr({0}, 20), '.0123456789')"
_SQLITE_FRACTION = "CASE substr({0}, 20, 1) WHEN '.' THEN CAST(substr({0}, 20) AS REAL) ELSE 0 END"
_SQLITE_MICROS = f"replace(substr(printf('%.9f', {_SQLITE_FRACTION}), 2, 7), '.000000', '')"

SQLITE = Dialect(
    "sqlite",
    selects_partitions=True,
    compares_timestamps_as_text=True,
    truth=None,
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


class Sqlite(Backend):
    is_server = False
    casts_to_text = True

    @staticmethod
    def check_exists(url: sa.URL) -> None:
        if url.database and not url.database.startswith((":memory:", "file:")):
            find_files(url.database)

    def begin_reading(self, is_idle: bool, undo: ExitStack) -> bool:
        undo.callback(self.run, f"PRAGMA query_only = {self.run('PRAGMA query_only').scalar()}")
        self.run("PRAGMA query_only = 1")
        if not self.driver.in_transaction:
            self.run("BEGIN")
            undo.callback(self.driver.rollback)
        return True

    def begin_writing(self, undo: ExitStack) -> bool:
        if self.driver.in_transaction:
            return False
        self.run("BEGIN IMMEDIATE")  # the driver would begin only at the first insert
        return True

    def is_stored(self, table: TableName) -> bool:
        catalogs = "(SELECT type, name FROM sqlite_master UNION ALL SELECT type, name FROM sqlite_temp_master)"
        kinds = self.run(f"SELECT type FROM {catalogs} WHERE name = {self.dialect.text(table[-1])}").scalars().all()
        return len(table) == 1 and list(kinds) == ["table"]

    def identity(self) -> Sequence[Any] | None:
        path = self.run("SELECT file FROM pragma_database_list WHERE name = 'main'").scalar()
        return [os.path.realpath(path)] if path else None

    def declared_types(self, table: TableName | None) -> dict[str, str]:
        sql = f"SELECT name, upper(type) FROM pragma_table_info({self.dialect.text(table[-1])})" if table else None
        return dict(self.run(sql).all()) if sql else {}

    def cascades(self, table: TableName) -> list[str]:
        sql = (
            "SELECT DISTINCT m.name FROM sqlite_master m, pragma_foreign_key_list(m.name) k, pragma_foreign_keys p "
            f'WHERE p.foreign_keys AND lower(k."table") = lower({self.dialect.text(table[-1])}) '
            "AND k.on_delete NOT IN ('NO ACTION', 'RESTRICT')"
        )
        return list(self.run(sql).scalars())


class _Digits(sa.TypeDecorator[Any]):
    """SQLite would round an integer that is too large for 64 bits, so it is kept as text."""

    impl, cache_ok = sa.Text, True

    def process_bind_param(self, value: Any, dialect: Any) -> str | None:
        return None if value is None else str(value)


class SqliteSink(AlchemySink):
    @staticmethod
    def sql_type(field: pa.Field) -> SqlType:
        kind = standard_type(field)
        is_long = type(kind) is sa.Numeric and (kind.precision or 0) > 18 and not kind.scale
        return _Digits() if is_long else kind

    @staticmethod
    def arrow_type(stored: SqlType) -> pa.DataType | None:
        """A number has 64 bits, whatever size its column declares."""
        sizes = [(sa.Integer, pa.int64()), (sa.Float, pa.float64()), (sa.Numeric, None)]
        return next((kind for family, kind in sizes if isinstance(stored, family)), AlchemySink.arrow_type(stored))

    def _write_view(self, name: TableName, select: str, columns: list[str], exists: bool) -> None:
        """A view can only be dropped, and takes its triggers with it."""
        run, named = self._backend.run, f"lower(tbl_name) = lower({self.dialect.text(name[-1])})"
        with self._transaction():
            catalog = self._sql((*name[:-1], "sqlite_master"))
            triggers = run(f"SELECT sql FROM {catalog} WHERE type = 'trigger' AND {named}").scalars().all()
            dropping = [f"DROP VIEW {self._sql(name)}"] * exists
            for statement in (*dropping, f"CREATE VIEW {self._sql(name)} AS {select}", *triggers):
                run(statement)


def _file_engine(path: str, read_only: bool) -> sa.Engine:
    def connect() -> sqlite3.Connection:
        # A writer that died has left a journal, which only a connection that may write can roll back.
        mode = "rwc" if not read_only else "rw" if Path(f"{Path(path).resolve()}-journal").exists() else "ro"
        uri = f"{Path(path).absolute().as_uri()}?mode={mode}"
        connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
        connection.set_progress_handler(lambda: 0, 1_000_000)  # lets Ctrl-C into a long query
        return connection

    return sa.create_engine(sa.URL.create("sqlite", database=path), creator=connect, poolclass=sa.NullPool)


def read_file(path: str) -> AlchemyDatabase:
    return AlchemyDatabase(_file_engine(path, read_only=True))


def write_file(path: str) -> Sink:
    return alchemy_sink(_file_engine(path, read_only=False))


VENDOR = Vendor(SQLITE, Sqlite, SqliteSink)
