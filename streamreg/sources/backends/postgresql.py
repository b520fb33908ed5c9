"""PostgreSQL."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from streamreg.formula.declared import with_order
from streamreg.formula.kinds import Kind
from streamreg.sources import driver_types
from streamreg.sources.backends import adbc
from streamreg.sources.backends.common import Backend
from streamreg.sources.source import RequiredColumns
from streamreg.sql.table_names import TableName, quoted_name

_TYPES = {
    16: pa.bool_(), 17: pa.binary(), 20: pa.int64(), 21: pa.int16(), 23: pa.int32(), 25: pa.string(), 700: pa.float32(),
    701: pa.float64(), 1043: pa.string(), 1082: pa.date32(), 1083: pa.time64("us"), 1114: pa.timestamp("us"),
    1184: pa.timestamp("us", "UTC"), 1186: pa.duration("us"), 1700: driver_types.WHOLE_DECIMAL,
}  # fmt: skip


class PostgreSql(Backend):
    declares_types = True

    def _savepoint(self) -> Callable[[], Any]:
        """Return the call that undoes all since. SQLAlchemy's own rollback would leave the savepoint open."""
        self.run("SAVEPOINT streamreg")
        return lambda: [self.run(f"{verb} SAVEPOINT streamreg") for verb in ("ROLLBACK TO", "RELEASE")]

    def begin_reading(self, is_idle: bool, undo: ExitStack) -> bool:
        # Server-side cursors need a transaction.
        if self.suspend_autocommit(undo) or is_idle:
            self.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        else:
            undo.callback(self._savepoint())
        # Compiling hundreds of sums takes the JIT far longer than running them.
        for setting in ("transaction_read_only = on", "jit = off", "extra_float_digits = 3"):
            self.run(f"SET LOCAL {setting}")
        return self.run("SHOW transaction_isolation").scalar() in ("repeatable read", "serializable")

    @contextmanager
    def recoverable(self) -> Iterator[None]:
        release = self._savepoint()
        try:
            yield
        finally:
            with suppress(sa.exc.SQLAlchemyError):  # a dead connection has raised already, or will next
                release()

    def schema_name(self, schema: TableName) -> str | None:
        return schema[-1] if schema else None  # the server itself checks a database's name in front of it

    def tables(self, schema: TableName) -> list[str]:
        inspector: Any = sa.inspect(self.connection)
        return [*super().tables(schema), *self._list(schema, inspector.get_foreign_table_names)]

    def oid(self, table: TableName) -> str:
        return f"to_regclass({self.dialect.text(quoted_name(self.dialect, table))})"

    def is_stored(self, table: TableName) -> bool:
        # A policy is users' SQL, and a partition may be a foreign table.
        is_own = "NOT relrowsecurity AND NOT (relhassubclass AND EXISTS (SELECT FROM pg_foreign_table))"
        sql = f"SELECT relkind IN ('r', 'm', 'p') AND {is_own} FROM pg_class WHERE oid = {self.oid(table)}"
        return bool(self.run(sql).scalar())

    def estimate_rows(self, table: TableName) -> int | None:
        rows = self.run(f"SELECT reltuples FROM pg_class WHERE oid = {self.oid(table)}").scalar()
        return int(rows) if rows and rows > 0 else None

    def readable_columns(self, table: TableName) -> list[str] | None:
        sql = (
            f"SELECT attname FROM pg_attribute WHERE attrelid = {self.oid(table)} AND attnum > 0 AND NOT attisdropped "
            "AND NOT has_table_privilege(attrelid, 'SELECT') AND has_column_privilege(attrelid, attnum, 'SELECT') "
            "ORDER BY attnum"
        )
        return list(self.run(sql).scalars()) or None

    def identity(self) -> Sequence[Any] | None:
        sql = "SELECT current_database(), current_setting('search_path'), current_setting('port')"
        return [*(super().identity() or ()), *self.run(sql).one()]

    def describe(self, relation: str, table: TableName | None, wanted: RequiredColumns) -> pa.Schema:
        fields = []
        for entry in map(tuple, self.run(f"SELECT * FROM {relation} LIMIT 0").cursor.description):
            if entry[1] in _TYPES:
                fields.append(driver_types.declared_field(entry, _TYPES[entry[1]]))
                continue
            field = pa.field(entry[0], pa.string(), metadata=driver_types.AS_TEXT)
            sql = f"SELECT enumlabel FROM pg_enum WHERE enumtypid = {int(entry[1])} ORDER BY enumsortorder"
            levels = list(self.run(sql).scalars()) if wanted.includes(field.name) else []
            fields.append(with_order(field, levels) if levels else field)
        return pa.schema(fields)

    def fetch_whole(self, sql: str, kind: Kind) -> str:
        if kind == Kind.DURATION:
            return f"CAST(date_part('epoch', {sql}) * 1000000 AS BIGINT)"
        if kind.is_date:  # some drivers turn infinity into an ordinary date, and none does so with these
            return (
                f"CASE {sql} WHEN 'infinity' THEN '{adbc.LAST_YEAR}-01-01' WHEN '-infinity' THEN '4713-01-01 BC' "
                f"ELSE {sql} END"
            )
        return f"NULLIF({sql}, 'NaN')" if kind == Kind.DECIMAL else sql

    def fetch_arrow(self, sql: str, types: Sequence[pa.DataType]) -> Iterator[list[pa.Array]] | None:
        """ADBC needs a second connection, in this one's snapshot. Where there is none to be had, this one is used."""
        info = getattr(self.driver, "info", None)
        # A pooler gives its clients made-up process IDs, and might keep a second one waiting for the first.
        if info is None or not adbc.is_installed() or info.backend_pid != self.run("SELECT pg_backend_pid()").scalar():
            return None
        given = info.get_parameters() if hasattr(info, "get_parameters") else info.dsn_parameters
        # Of several hosts, the one that answered.
        reached = {"host": info.host, "port": info.port, "password": info.password, "client_encoding": "UTF8"}
        return adbc.fetch({**given, **reached}, self.run("SELECT pg_export_snapshot()").scalar_one(), sql, types)

    def cascades(self, table: TableName) -> list[str]:
        keys = (
            f"SELECT conrelid FROM pg_constraint WHERE confrelid = {self.oid(table)} AND confdeltype IN ('c', 'n', 'd')"
        )
        heirs = f"SELECT inhrelid FROM pg_inherits WHERE inhparent = {self.oid(table)}"
        sql = f"SELECT relname FROM pg_class WHERE oid IN ({keys}) OR oid IN ({heirs}) AND NOT relispartition"
        return list(self.run(sql).scalars())
