"""Reads from and writes to PostgreSQL."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, ClassVar

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import DOMAIN

from streamreg.errors import OutputError
from streamreg.formula.declared import with_order
from streamreg.formula.kinds import Kind
from streamreg.sinks.sink import StoredTypes, WritePlan
from streamreg.sinks.sqlalchemy_sink import AlchemySink
from streamreg.sources import driver_types
from streamreg.sources.backend import Backend, quoting_dialect, run
from streamreg.sources.source import RequiredColumns
from streamreg.sql.dialects import Costs, Dialect, Vendor, extract_parts, standard_text
from streamreg.sql.expressions import SOURCE
from streamreg.sql.table_names import TableName, quoted_name, stored_name
from streamreg.vendors import postgresql_adbc as adbc

_TYPES = {
    16: pa.bool_(), 17: pa.binary(), 20: pa.int64(), 21: pa.int16(), 23: pa.int32(), 25: pa.string(), 700: pa.float32(),
    701: pa.float64(), 1043: pa.string(), 1082: pa.date32(), 1083: pa.time64("us"), 1114: pa.timestamp("us"),
    1184: pa.timestamp("us", "UTC"), 1186: pa.duration("us"), 1700: driver_types.WHOLE_DECIMAL,
}  # fmt: skip
# All that dropping a view would lose, beyond what the server refuses to drop.
_ATTACHMENTS = """
SELECT relacl IS NOT NULL OR pg_get_userbyid(relowner) <> current_user OR relhastriggers
       OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attacl IS NOT NULL)
       OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND rulename <> '_RETURN')
       OR EXISTS (SELECT FROM pg_description WHERE objoid = c.oid),
       array_to_string(reloptions, ', ')
FROM pg_class c WHERE oid = {}"""


def _postgresql_text(text: str) -> str:
    # An E'' string means the same whatever standard_conforming_strings says.
    return "E" + standard_text(text.replace("\\", "\\\\")) if "\\" in text else standard_text(text)


def _postgresql_hash(values: list[tuple[str, bool]]) -> str:
    # A record's hash is linear in its fields', so without the outer hash a swap between two rows would cancel.
    # The seed keeps NULL and 0 apart.
    return f"hashint8extended(hash_record_extended(ROW({', '.join(sql for sql, _ in values)}), 7919), 7919)"


POSTGRESQL = Dialect(
    "postgresql",
    sqlglot_name="postgres",
    costs=Costs(45.0, 0.0, 3.0, 4.3, 25.0, 60.0, 700.0),
    selects_partitions=True,
    text=_postgresql_text,
    utc="({0} AT TIME ZONE 'UTC')",
    in_zone="({0} AT TIME ZONE {1})",
    add_minutes="({0} + INTERVAL '{1} minutes')",
    days="(date_part('epoch', {0}) / 86400)",
    date_parts=extract_parts("EXTRACT(ISODOW FROM {0})"),
    is_nan="{0} = 'NaN'",
    exact_text='(CAST({0} AS TEXT) COLLATE "C")',
    bytes_literal="decode('{0}', 'hex')",
    select_limit=1600,
    has_values=True,
    row_hash=_postgresql_hash,
    hashes_keys_as_text=True,
    evaluates_once=True,
    bare_names="lower",
    name_bytes=63,
)


class PostgreSqlProtocol(Backend):
    """Redshift and CockroachDB use PostgreSQL's drivers, and lack its settings, snapshots and hashes."""

    def suspend_autocommit(self, undo: ExitStack) -> bool:
        if not self.driver.autocommit:
            return False
        self.driver.autocommit = False
        undo.callback(setattr, self.driver, "autocommit", True)
        undo.callback(self.driver.rollback)
        return True


class PostgreSql(PostgreSqlProtocol):
    declares_types = casts_to_text = has_serial_cursors = True
    drivers: ClassVar = {"psycopg": "psycopg", "psycopg2": "psycopg2"}
    extra = "postgresql"

    @classmethod
    def for_connection(cls, connection: sa.Connection, dialect: Dialect) -> Backend:
        is_idle = not connection.in_transaction()
        other = re.search("Redshift|CockroachDB", run(connection, "SELECT version()").scalar_one())
        if is_idle:
            connection.rollback()
        if other:
            return PostgreSqlProtocol(connection, quoting_dialect(connection, other[0].lower()))
        return cls(connection, dialect)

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


class PostgreSqlSink(AlchemySink):
    _backend: PostgreSql

    def columns(self, name: TableName) -> StoredTypes:
        """A domain rounds as its base type does, which only the description of a result gives with its scale."""
        columns, relation = super().columns(name), f"{self._sql(name)} {SOURCE}"
        if not any(isinstance(each["type"], DOMAIN) for each in self._reflect("get_columns", name)):
            return columns
        with self._errors():
            described = self._backend.describe(relation, name, RequiredColumns(everything=False))
        known = {each.name: each.type for each in described if each.type == pa.float64() or not each.metadata}
        return {column: kind or known.get(column) for column, kind in columns.items()}

    def _insert(self, name: TableName, write: WritePlan) -> None:
        if self._connection.dialect.driver != "psycopg":
            return super()._insert(name, write)
        statement = f"COPY {self._sql(name)} ({', '.join(map(self.dialect.quote, write.schema.names))}) FROM STDIN"
        with self._backend.driver.cursor() as cursor, cursor.copy(statement) as copy:
            for row in (row for rows in self._rows(write) for row in rows):
                copy.write_row(row)
        return None

    def _retype(self, name: TableName, field: pa.Field) -> None:
        kind = self.sql_type(field).compile(self._connection.dialect)
        self._alter(name, f"ALTER COLUMN {self.dialect.quote(field.name)} TYPE {kind} USING NULL")

    def _write_view(self, name: TableName, select: str, columns: list[str], exists: bool) -> None:
        """Replacing a view keeps its grants and the views that use it, and allows new columns only at its end."""
        if not exists:
            return super()._write_view(name, select, columns, exists)
        run, before = self._backend.run, list(self.columns(name))
        columns = [stored_name(self.dialect, column) for column in columns]
        reordered = ", ".join(map(self.dialect.quote, dict.fromkeys([*before, *columns])))
        in_place = select if columns[: len(before)] == before else f"SELECT {reordered} FROM ({select}\n) AS scored"
        with self._transaction():
            has_attachments, options = run(_ATTACHMENTS.format(self._backend.oid(name))).one()
            view = self._sql(name) + (f" WITH ({options})" if options else "")
            with suppress(sa.exc.ProgrammingError), self._connection.begin_nested():
                run(f"CREATE OR REPLACE VIEW {view} AS {in_place}")
                return None
            if has_attachments:
                raise OutputError(
                    f"The view {name[-1]} cannot be replaced in place: it would lose a column or change a type, or is "
                    "another user's. Dropping it would lose its grants, triggers or comments. Keep its columns the "
                    "same (with `keep` and `interval`), or drop it yourself."
                )
            run(f"DROP VIEW {self._sql(name)}")
            run(f"CREATE VIEW {view} AS {select}")
        return None


VENDOR = Vendor(POSTGRESQL, PostgreSql, PostgreSqlSink)
