"""Writes to DuckDB."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import duckdb
import pyarrow as pa

from streamreg.errors import OutputError
from streamreg.sinks.sink import Sink, StoredTypes, WritePlan
from streamreg.sources.duckdb_database import catalog_names, connect_file, in_schema, in_transaction
from streamreg.sources.source import first_line
from streamreg.sql.dialects import DUCKDB
from streamreg.sql.table_names import TableName, quoted_name

_ROWS = "streamreg_new_rows"


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        remedy = " Its columns would change, which an index on it prevents." if "depend" in str(error) else ""
        raise OutputError(
            f"Cannot write to the DuckDB database: {first_line(error)}.{remedy} Nothing was changed."
        ) from None


class DuckSink(Sink):
    dialect = DUCKDB

    def __init__(self, connection: duckdb.DuckDBPyConnection, opened: bool) -> None:
        self._connection, self._opened = connection, opened

    @classmethod
    def of_file(cls, path: str) -> "DuckSink":
        return cls(connect_file(path, read_only=False)[0], opened=True)

    def tables(self, schema: TableName) -> list[str]:
        with _writing():
            return catalog_names(self._connection, "table", schema)

    def views(self, schema: TableName) -> list[str]:
        with _writing():
            return catalog_names(self._connection, "view", schema)

    def _catalog(self, selected: str, catalog: str, name: TableName) -> list[str]:
        sql = (
            f"SELECT {selected} FROM {catalog}() WHERE table_name = {DUCKDB.text(name[-1])} AND {in_schema(name[:-1])}"
        )
        with _writing():
            return [value for (value,) in self._connection.execute(sql).fetchall()]

    def columns(self, name: TableName) -> StoredTypes:
        if name[-1] in self.views(name[:-1]):  # it may no longer bind, now that its table has other columns
            return dict.fromkeys(self._catalog("column_name", "duckdb_columns", name))
        with _writing():
            empty = self._connection.sql(f"FROM {quoted_name(DUCKDB, name)} LIMIT 0").to_arrow_table()
        return {field.name: None if pa.types.is_dictionary(field.type) else field.type for field in empty.schema}

    def ignores_case(self) -> bool:
        return True

    def indexed_columns(self, name: TableName) -> set[str]:
        # DuckDB drops no column at all from a table that has an index.
        is_fixed = self._catalog("index_count > 0", "duckdb_tables", name)[0]
        return set(self.columns(name)) if is_fixed else set()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """A transaction that the user has open is joined, and is theirs to commit."""
        connection = self._connection
        with _writing():
            if in_transaction(connection):
                yield
                return
            connection.begin()
            try:
                yield
                connection.commit()
            except BaseException:
                with suppress(duckdb.Error):
                    connection.rollback()
                raise

    def _run(self, sql: str) -> None:
        self._connection.execute(sql).fetchall()

    def _type(self, field: pa.Field) -> str:
        return str(self._connection.from_arrow(pa.schema([field]).empty_table()).types[0])

    def _empty(self, write: WritePlan) -> None:
        table, quote = quoted_name(DUCKDB, write.name), DUCKDB.quote
        changes = [f"ADD COLUMN {quote(field.name)} {self._type(field)}" for field in write.added]
        for column, kind in ((quote(field.name), self._type(field)) for field in write.retyped):
            changes.append(f"ALTER {column} TYPE {kind} USING TRY_CAST({column} AS {kind})")
        changes += [f"DROP COLUMN {quote(name)}" for name in write.dropped]
        for change in changes:
            self._run(f"ALTER TABLE {table} {change}")
        self._run(f"DELETE FROM {table}")

    def _write(self, writes: list[WritePlan]) -> None:
        with self._transaction():
            for write in writes:
                if write.action == "replace":
                    self._empty(write)
                table = quoted_name(DUCKDB, write.name)
                verb = f"CREATE TABLE {table} AS" if write.action == "create" else f"INSERT INTO {table} BY NAME"
                self._connection.register(_ROWS, pa.RecordBatchReader.from_batches(write.schema, write.batches))
                try:
                    self._run(f"{verb} SELECT * FROM {_ROWS}")
                finally:
                    with suppress(duckdb.Error):
                        self._connection.unregister(_ROWS)

    def _write_view(self, name: TableName, select: str, columns: list[str], exists: bool) -> None:
        with self._transaction():
            self._run(f"CREATE {'OR REPLACE ' * exists}VIEW {quoted_name(DUCKDB, name)} AS {select}")

    def close(self) -> None:
        if self._opened:
            self._connection.close()
