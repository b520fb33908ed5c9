"""Writes through SQLAlchemy, in one transaction."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from streamreg.arrays import decode
from streamreg.errors import OutputError
from streamreg.sinks.sink import Sink, StoredTypes, WritePlan
from streamreg.sinks.sql_types import SqlType, arrow_type, standard_type
from streamreg.sources.backend import Backend, backend_for
from streamreg.sources.engines import driver_errors
from streamreg.sql.dialects import find_vendor
from streamreg.sql.table_names import TableName, quoted_name

_INSERTED_ROWS = 10_000


class AlchemySink(Sink):
    needs_own_connection = False  # on the user's, creating a table would commit whatever they have open
    add_column = "ADD COLUMN"
    replace_view = "CREATE OR REPLACE VIEW {0}"

    def __init__(self, backend: Backend, cleanup: ExitStack) -> None:
        self._backend, self._connection, self.dialect = backend, backend.connection, backend.dialect
        self._cleanup, self._is_idle = cleanup, not backend.connection.in_transaction()

    @staticmethod
    def sql_type(field: pa.Field) -> SqlType:
        """Choose the type of a new column."""
        return standard_type(field)

    @staticmethod
    def arrow_type(stored: SqlType) -> pa.DataType | None:
        return arrow_type(stored, getattr(stored, "precision", None))

    def _errors(self) -> Any:
        return driver_errors(self._connection.engine.url, "write to", OutputError)

    def _sql(self, name: TableName) -> str:
        return quoted_name(self.dialect, name)

    def _reflect(self, what: str, name: TableName) -> Any:
        with self._errors():
            return getattr(sa.inspect(self._connection), what)(name[-1], self._backend.schema_name(name[:-1]))

    def tables(self, schema: TableName) -> list[str]:
        with self._errors():
            return self._backend.tables(schema)

    def views(self, schema: TableName) -> list[str]:
        with self._errors():
            return self._backend.views(schema)

    def columns(self, name: TableName) -> StoredTypes:
        found = self._reflect("get_columns", name)
        return {self._backend.stored_name(each["name"]): self.arrow_type(each["type"]) for each in found}

    def ignores_case(self) -> bool:
        with self._errors():
            return self._backend.ignores_case()

    def indexed_columns(self, name: TableName) -> set[str]:
        indexes = self._reflect("get_indexes", name)
        if any(None in index["column_names"] for index in indexes):  # an expression may use any column
            return set(self.columns(name))
        keys = [self._reflect("get_pk_constraint", name), *self._reflect("get_foreign_keys", name)]
        listed = [*(index["column_names"] for index in indexes), *(key["constrained_columns"] for key in keys)]
        return {self._backend.stored_name(column) for columns in listed for column in columns}

    def cascades(self, name: TableName) -> list[str]:
        with self._errors():
            return self._backend.cascades(name)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """A transaction that the user has open is joined, and is theirs to commit."""
        connection, backend = self._connection, self._backend
        with self._errors(), ExitStack() as undo:
            if self._is_idle:
                connection.rollback()
            if backend.begin_writing(undo) or self._is_idle:
                undo.callback(connection.rollback if self._is_idle else backend.driver.rollback)
                yield
                backend.driver.commit()
            else:
                with connection.begin_nested():
                    yield

    def _table(self, name: TableName, schema: pa.Schema, *more: sa.Column[Any]) -> sa.Table:
        # Keys of our own, because parameters are named after them.
        columns = [
            sa.Column(field.name, self.sql_type(field), key=f"c{at}", quote=True) for at, field in enumerate(schema)
        ]
        within = self._backend.schema_name(name[:-1])
        return sa.Table(name[-1], sa.MetaData(), *columns, *more, schema=within, quote=True, quote_schema=True)

    def _values(self, column: pa.Array) -> list[Any]:
        return decode(column).to_pylist()

    def _rows(self, write: WritePlan) -> Iterator[Sequence[tuple[Any, ...]]]:
        for batch in write.batches:
            for start in range(0, batch.num_rows, _INSERTED_ROWS):
                yield list(zip(*map(self._values, batch.slice(start, _INSERTED_ROWS).columns), strict=True))

    def _insert(self, name: TableName, write: WritePlan) -> None:
        table = self._table(name, write.schema)
        keys = table.columns.keys()
        for rows in self._rows(write):
            self._connection.execute(table.insert(), [dict(zip(keys, row, strict=True)) for row in rows])

    def _definition(self, field: pa.Field) -> str:
        return f"{self.dialect.quote(field.name)} {self.sql_type(field).compile(self._connection.dialect)}"

    def _alter(self, name: TableName, change: str) -> None:
        self._backend.run(f"ALTER TABLE {self._sql(name)} {change}")

    def _retype(self, name: TableName, field: pa.Field) -> None:
        """Change the type of a column of an empty table, in the one way that every database has."""
        if field.name in self.indexed_columns(name):
            raise OutputError(
                f"Column {field.name!r} of {name[-1]} cannot hold {field.type} values, and has an index. "
                "Change its type, or drop the table."
            )
        self._alter(name, f"DROP COLUMN {self.dialect.quote(field.name)}")
        self._add_column(name, field)

    def _add_column(self, name: TableName, field: pa.Field) -> None:
        self._alter(name, f"{self.add_column} {self._definition(field)}")

    def _widen(self, name: TableName, write: WritePlan) -> None:
        for field in write.added:
            self._add_column(name, field)
        for field in write.retyped:
            self._retype(name, field)

    def _narrow(self, name: TableName, write: WritePlan) -> None:
        for column in write.dropped:
            self._alter(name, f"DROP COLUMN {self.dialect.quote(column)}")

    def _write(self, writes: list[WritePlan]) -> None:
        if not self.dialect.transactional_ddl and any(write.retyped for write in writes):
            raise OutputError("A column's type would change, which this database cannot undo. Drop the table first.")
        with self._transaction():
            # Where altering a table commits, rows are deleted only between the alterations.
            for write in writes:
                if write.action == "create":
                    self._table(write.name, write.schema).create(self._connection)
                if write.retyped:
                    self._backend.run(f"DELETE FROM {self._sql(write.name)}")
                self._widen(write.name, write)
            for write in writes:
                self._fill(write)
            for write in writes:
                self._narrow(write.name, write)

    def _fill(self, write: WritePlan) -> None:
        if write.action == "replace":
            self._backend.run(f"DELETE FROM {self._sql(write.name)} WHERE 1 = 1")
        self._insert(write.name, write)

    def _write_view(self, name: TableName, select: str, columns: list[str], exists: bool) -> None:
        create = self.replace_view if exists else "CREATE VIEW {0}"
        with self._transaction():
            self._backend.run(f"{create.format(self._sql(name))} AS {select}")

    def close(self) -> None:
        with suppress(sa.exc.SQLAlchemyError), self._cleanup:
            if self._is_idle:
                self._connection.rollback()


def alchemy_sink(target: sa.Engine | sa.Connection) -> Sink:
    with driver_errors(target.engine.url, "connect to", OutputError), ExitStack() as cleanup:
        sink_class = find_vendor(target.dialect.name).sink or AlchemySink
        if isinstance(target, sa.Engine) or sink_class.needs_own_connection:
            target = cleanup.enter_context(target.engine.connect())
        backend = backend_for(target)
        # A server may turn out to be another than the one whose protocol it speaks.
        return (sink_class if backend.dialect.is_known else AlchemySink)(backend, cleanup.pop_all())
