"""Reads from and writes to MariaDB and MySQL, where creating or altering a table commits."""

import math
import os
import re
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from streamreg.errors import OutputError
from streamreg.formula.declared import with_order
from streamreg.formula.kinds import Kind
from streamreg.sinks.sink import StoredTypes, WritePlan
from streamreg.sinks.sql_types import Spelt, SqlType, arrow_type, standard_type
from streamreg.sinks.sqlalchemy_sink import AlchemySink
from streamreg.sources import driver_types
from streamreg.sources.backend import Backend
from streamreg.sources.driver_types import WHOLE_DECIMAL
from streamreg.sources.source import RequiredColumns
from streamreg.sql.dialects import Costs, Dialect, Vendor, doubling_quoter, extract_parts, standard_text
from streamreg.sql.expressions import SOURCE
from streamreg.sql.table_names import TableName, quoted_name

_BIT = 16
_TYPES = {
    **dict.fromkeys((1, 2, 3, 8, 9, 13, _BIT), pa.int64()), 0: WHOLE_DECIMAL, 246: WHOLE_DECIMAL, 4: pa.float32(),
    5: pa.float64(), 7: pa.timestamp("us", "UTC"), 12: pa.timestamp("us"), 10: pa.date32(), 14: pa.date32(),
    11: pa.duration("us"),
}  # fmt: skip
_NEW_COLUMNS: dict[type, SqlType] = {
    sa.DateTime: mysql.DATETIME(fsp=6),
    sa.Time: mysql.TIME(fsp=6),
    sa.Text: mysql.LONGTEXT(charset="utf8mb4", collation="utf8mb4_bin"),
    sa.LargeBinary: mysql.LONGBLOB(),
}
_ENUM_LEVEL = re.compile(r"'((?:[^']|'')*)'")
_ROW_KEY = "streamreg_row"  # an invisible primary key, for servers that demand one
_MYSQL_EPOCH = "CAST('1970-01-01' AS DATETIME(6))"
_MYSQL_ZERO_DATE = "(CAST({0} AS CHAR) IS NOT NULL AND TO_DAYS({0}) IS NULL)"


def _mysql_text(text: str) -> str:
    # Whether a backslash escapes depends on sql_mode, so it is never written.
    return f"_utf8mb4 X'{text.encode().hex()}'" if "\\" in text or "\0" in text else standard_text(text)


def _mysql_hash(digest: str, values: list[tuple[str, bool]]) -> str:
    fields = ", ".join(
        f"IFNULL(HEX({sql}), 'n')" if is_text else f"IFNULL(CAST({sql} AS CHAR), 'n')" for sql, is_text in values
    )
    row = f"CONCAT_WS(',', {fields})"
    return f"CAST(CONV(LEFT({digest.format(row)}, 15), 16, 10) AS UNSIGNED)"


MARIADB = Dialect(
    "mariadb",
    sqlglot_name="mysql",
    costs=Costs(750.0, 0.0, 20.0, 20.0, 500.0, 1000.0, 900.0),
    selects_partitions=True,
    quote=doubling_quoter("`", "`"),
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
    date_parts=extract_parts("(WEEKDAY({0}) + 1)"),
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


class MySql(Backend):
    declares_types = casts_to_text = True
    drivers: ClassVar = {"mysqldb": "MySQLdb", "pymysql": "pymysql"}
    extra = "mysql"

    @classmethod
    def for_connection(cls, connection: sa.Connection, dialect: Dialect) -> Backend:
        return cls(connection, MARIADB if getattr(connection.dialect, "is_mariadb", False) else dialect)

    def suspend_autocommit(self, undo: ExitStack) -> bool:
        if not self.driver.get_autocommit():
            return False
        self.driver.autocommit(False)
        undo.callback(self.driver.autocommit, True)
        undo.callback(self.driver.rollback)
        return True

    def _set(self, name: str, sql: str, undo: ExitStack) -> None:
        before = self.run(f"SELECT @@session.{name}").scalar()
        undo.callback(self.run, f"SET SESSION {name} = {self.dialect.literal(before)}")
        self.run(f"SET SESSION {name} = {sql}")

    def begin_reading(self, is_idle: bool, undo: ExitStack) -> bool:
        # The server drops a reader that pauses for longer than the timeout.
        self._set("net_write_timeout", "86400", undo)
        if is_idle:
            self.run("ROLLBACK")
            self.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            self.run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        return is_idle

    def begin_writing(self, undo: ExitStack) -> bool:
        self._set("time_zone", "'+00:00'", undo)  # the rows' times are in UTC
        self._set("sql_mode", "CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES')", undo)  # never cut a value
        return self.suspend_autocommit(undo)

    def ignores_case(self) -> bool:
        return bool(self.run("SELECT @@lower_case_table_names").scalar())

    def named(self, table: TableName, schema: str = "table_schema", name: str = "table_name") -> str:
        """Write the test for a table's row in information_schema."""
        database = self.dialect.text(table[0]) if len(table) > 1 else "DATABASE()"
        return f"{schema} = {database} AND CAST({name} AS BINARY) = {self.dialect.text(table[-1])}"

    def engine_of(self, table: TableName) -> str | None:
        """Return the storage engine, which a view does not have."""
        return self.run(f"SELECT engine FROM information_schema.tables WHERE {self.named(table)}").scalar()

    def is_stored(self, table: TableName) -> bool:
        computed = f"SELECT 1 FROM information_schema.columns WHERE {self.named(table)} AND extra LIKE 'VIRTUAL%'"
        return self.engine_of(table) == "InnoDB" and not self.run(computed).all()

    def has_snapshot(self, table: TableName | None) -> bool:
        """MyISAM and Aria tables accept a snapshot, and ignore it."""
        if table and (engine := self.engine_of(table)):
            return engine == "InnoDB"
        schema = self.dialect.text(table[0]) if table and len(table) > 1 else "DATABASE()"
        engines = self.run(f"SELECT engine FROM information_schema.tables WHERE table_schema = {schema}").scalars()
        return set(engines) <= {"InnoDB", None}

    def readable_columns(self, table: TableName) -> list[str] | None:
        try:
            self.run(f"SELECT * FROM {quoted_name(self.dialect, table)} LIMIT 0").all()
        except sa.exc.OperationalError:
            return list(self.declared_types(table))
        return None

    def identity(self) -> Sequence[Any] | None:
        return [*(super().identity() or ()), *self.run("SELECT DATABASE(), @@port").one()]

    def declared_types(self, table: TableName | None) -> dict[str, str]:
        shown = self.run(f"SHOW COLUMNS FROM {quoted_name(self.dialect, table)}").all() if table else []
        return {name: kind.decode() if isinstance(kind, bytes) else kind for name, kind, *_ in shown}

    def describe(self, relation: str, table: TableName | None, wanted: RequiredColumns) -> pa.Schema:
        description, declared = self._first_rows("*", relation, 0)[0], self.declared_types(table)
        binary = self._binary_columns(relation, [each[0] for each in description if each[1] not in _TYPES])
        fields = []
        for entry in map(tuple, description):
            name, kind = entry[0], declared.get(entry[0], "")
            if name in binary and not wanted.was_text(name):
                fields.append(pa.field(name, pa.binary()))
            elif kind.startswith("enum("):
                levels = [each.replace("''", "'").replace("\\\\", "\\") for each in _ENUM_LEVEL.findall(kind)]
                fields.append(with_order(pa.field(name, pa.string()), levels))
            elif re.match(r"bigint.*unsigned|bit\(64", kind):
                fields.append(pa.field(name, pa.uint64()))
            else:
                fields.append(driver_types.declared_field(entry, _TYPES.get(entry[1], pa.string())))
        return pa.schema(fields)

    def _binary_columns(self, relation: str, names: list[str]) -> set[str]:
        """The driver describes bytes as it does text. Taken for text, different bytes would be grouped as one."""
        if not names:
            return set()
        charsets = ", ".join(f"CHARSET(MIN({self._column(name)}))" for name in names)
        found = self.run(f"SELECT {charsets} FROM {relation} WHERE 1 = 0").one()
        return {name for name, charset in zip(names, found, strict=True) if charset == "binary"}

    def fetch_whole(self, sql: str, kind: Kind) -> str:
        if kind == Kind.ZONED:  # a zero date stays as it is, to be refused
            return f"IF(UNIX_TIMESTAMP({sql}) > 0, {self.dialect.utc.format(sql)}, {sql})"
        return self.dialect.exact_integer.format(sql) if kind == Kind.INTEGER else sql

    def cascades(self, table: TableName) -> list[str]:
        sql = (
            "SELECT table_name FROM information_schema.referential_constraints WHERE delete_rule NOT IN "
            f"('NO ACTION', 'RESTRICT') AND {self.named(table, 'unique_constraint_schema', 'referenced_table_name')}"
        )
        return list(self.run(sql).scalars())


class MySqlSink(AlchemySink):
    _backend: MySql
    needs_own_connection = True

    @staticmethod
    def sql_type(field: pa.Field) -> SqlType:
        kind = standard_type(field)
        return _NEW_COLUMNS.get(type(kind), kind)

    @staticmethod
    def arrow_type(stored: SqlType) -> pa.DataType | None:
        return arrow_type(stored, getattr(stored, "fsp", None) or 0)

    def _reflect(self, what: str, name: TableName) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Unknown (column definition|schema content)")  # see `columns`
            return super()._reflect(what, name)

    def columns(self, name: TableName) -> StoredTypes:
        sql = f"SELECT column_name FROM information_schema.columns WHERE {self._backend.named(name)}"
        names = self._backend.run(f"{sql} ORDER BY ordinal_position").scalars().all()
        if self._backend.engine_of(name) is None:  # a view, which may no longer bind
            return dict.fromkeys(names)
        types = super().columns(name)
        if set(names).difference(types):  # SQLAlchemy overlooks a column that has a line break in its name
            described = self._backend.describe(f"{self._sql(name)} {SOURCE}", name, RequiredColumns(everything=False))
            types = {field.name: field.type for field in described} | types
        return {column: types.get(column) for column in names if column not in (_ROW_KEY, "my_row_id")}

    def _values(self, column: pa.Array) -> list[Any]:
        values = super()._values(column)  # there is no infinity here
        return [None if isinstance(value, float) and not math.isfinite(value) else value for value in values]

    def _retype(self, name: TableName, field: pa.Field) -> None:
        """MODIFY forgets whatever it is not told again."""
        (before,) = (each for each in self._reflect("get_columns", name) if each["name"] == field.name)
        rules = [" NOT NULL" * (not before["nullable"]), f" DEFAULT {before['default']}" * bool(before["default"])]
        comment = f" COMMENT {self.dialect.text(before['comment'])}" if before.get("comment") else ""
        self._alter(name, f"MODIFY {self._definition(field)}{''.join(rules)}{comment}")

    def _is_written_in_place(self, write: WritePlan) -> bool:
        """Widening a column loses nothing, should the rest fail. It fails itself if the old rows do not convert."""
        if self._backend.engine_of(write.name) != "InnoDB":
            return False
        try:
            for field in write.retyped:
                self._retype(write.name, field)
        except (sa.exc.DataError, sa.exc.OperationalError):
            if self._reflect("get_foreign_keys", write.name):  # which a copy would lack
                raise
            return False
        for field in write.added:
            self._add_column(write.name, field)
        return True

    def _write_view(self, name: TableName, select: str, columns: list[str], exists: bool) -> None:
        with self._transaction():
            sql = f"SELECT security_type FROM information_schema.views WHERE {self._backend.named(name)}"
            kept = f"OR REPLACE SQL SECURITY {self._backend.run(sql).scalar()} " if exists else ""
            self._backend.run(f"CREATE {kept}VIEW {self._sql(name)} AS {select}")

    def _create(self, name: TableName, schema: pa.Schema) -> None:
        settings = "SHOW VARIABLES WHERE variable_name IN ('sql_require_primary_key', 'innodb_force_primary_key')"
        key = sa.Column(_ROW_KEY, Spelt("BIGINT AUTO_INCREMENT INVISIBLE PRIMARY KEY"))
        needs_key = "ON" in self._backend.run(settings).scalars(1).all()
        self._table(name, schema, *[key] * needs_key).create(self._connection)

    def _fill_copy(self, copy: TableName, write: WritePlan) -> None:
        """Fill a new table, with the indexes of the one that it is to replace. Grants go by name, and so stay."""
        run = self._backend.run
        if write.action == "create":
            self._create(copy, write.schema)
        elif run(f"SELECT 1 FROM information_schema.triggers WHERE {self._has_trigger(write.name)}").all():
            raise OutputError(
                f"{write.name[-1]} would have to be written anew, which would lose its trigger. "
                "Give it ENGINE = InnoDB, and columns of the new values' types."
            )
        else:
            run(f"CREATE TABLE {self._sql(copy)} LIKE {self._sql(write.name)}")
        if write.action == "append":
            run(f"INSERT INTO {self._sql(copy)} SELECT * FROM {self._sql(write.name)}")
        self._widen(copy, write)
        self._narrow(copy, write)
        self._insert(copy, write)

    def _has_trigger(self, name: TableName) -> str:
        return self._backend.named(name, "event_object_schema", "event_object_table")

    def _write(self, writes: list[WritePlan]) -> None:
        """An InnoDB table is written in a transaction. Any other is filled beside its place and renamed into it."""
        run, driver, renames = self._backend.run, self._backend.driver, []
        with self._transaction(), ExitStack() as leftovers:
            in_place = list(filter(self._is_written_in_place, writes))
            for write in (write for write in writes if write not in in_place):
                new, old = ((*write.name[:-1], f"streamreg_{os.urandom(6).hex()}") for _ in range(2))
                leftovers.callback(run, f"DROP TABLE IF EXISTS {self._sql(new)}, {self._sql(old)}")
                self._fill_copy(new, write)
                renames += [f"{self._sql(write.name)} TO {self._sql(old)}"] * (write.action != "create")
                renames.append(f"{self._sql(new)} TO {self._sql(write.name)}")
            leftovers.callback(driver.rollback)  # dropping a table would commit
            for write in in_place:
                self._fill(write)
            if renames:
                run(f"RENAME TABLE {', '.join(renames)}")
            driver.commit()
            for write in in_place:
                self._narrow(write.name, write)


VENDOR = Vendor(MYSQL, MySql, MySqlSink)
MARIADB_VENDOR = Vendor(MARIADB, MySql, MySqlSink)
