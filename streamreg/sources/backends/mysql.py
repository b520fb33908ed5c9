"""MariaDB and MySQL."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from streamreg.formula.declared import with_order
from streamreg.formula.kinds import Kind
from streamreg.sources import driver_types
from streamreg.sources.backends.common import Backend
from streamreg.sources.driver_types import WHOLE_DECIMAL
from streamreg.sources.source import RequiredColumns
from streamreg.sql.table_names import TableName, quoted_name

_BIT = 16
_TYPES = {
    **dict.fromkeys((1, 2, 3, 8, 9, 13, _BIT), pa.int64()), 0: WHOLE_DECIMAL, 246: WHOLE_DECIMAL, 4: pa.float32(),
    5: pa.float64(), 7: pa.timestamp("us", "UTC"), 12: pa.timestamp("us"), 10: pa.date32(), 14: pa.date32(),
    11: pa.duration("us"),
}  # fmt: skip
_ENUM_LEVEL = re.compile(r"'((?:[^']|'')*)'")


class MySql(Backend):
    declares_types = True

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
