"""Reads a table or a query in a database as a source."""

import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from streamreg.errors import DataError, SourceError
from streamreg.names import Names, listing
from streamreg.sources.dependencies import Dependencies, dependencies
from streamreg.sources.source import Batches, Request, RequiredColumns, Source
from streamreg.sql.dialects import STANDARD, Dialect
from streamreg.sql.expressions import SOURCE
from streamreg.sql.table_names import TableName, quoted_name, split_name

_FINAL_SEMICOLON = re.compile(r";[;\s]*(--[^\n']*)?$")


class UnsummableError(DataError):
    """The database's sums would not be those of the rows as they are streamed."""


class Database:
    """A database is read through one connection, inside one read-only transaction."""

    dialect: Dialect
    has_snapshot: bool = True
    is_in_process: bool = False  # its rows come as Arrow at little cost, and its SQL can read local files
    files: tuple[str, ...] = ()

    def table_names(self, schema: TableName) -> list[str]:
        """List the tables and views, in the default schema if none is given."""
        raise NotImplementedError

    def describe(self, relation: str, table: TableName | None, wanted: RequiredColumns) -> pa.Schema:
        raise NotImplementedError

    def read(self, table: "SqlTable", request: Request) -> list[Batches]:
        raise NotImplementedError

    def query(self, sql: str, types: Sequence[pa.DataType], is_large: bool = False) -> Batches:
        """Run streamreg's own query. Unless the result `is_large`, it may be fetched whole."""
        raise NotImplementedError

    def view_definition(self, name: TableName) -> str | None:
        raise NotImplementedError

    def identity(self) -> Sequence[Any] | None:
        """Return what tells this database from others, if anything does."""
        raise NotImplementedError

    def readable_columns(self, table: TableName) -> list[str] | None:
        """Return the columns that the user is granted, if a grant may leave some out."""
        return None

    def is_stored(self, table: TableName) -> bool:
        """Return whether the table's rows are simply kept, and so fixed by a snapshot. A view's are computed."""
        return False

    def estimate_rows(self, table: TableName) -> int | None:
        return None

    def use_threads(self, threads: int) -> None:
        """Set the engine's threads, if the engine is streamreg's own."""

    @contextmanager
    def recoverable(self) -> Iterator[None]:
        """A query that fails in here leaves the transaction usable."""
        yield

    def close(self) -> None:
        raise NotImplementedError


def resolve_table(database: Database, name: str | None) -> TableName:
    tables = database.table_names(())
    if name is None:
        if len(tables) != 1:
            raise SourceError(f"Say which rows to use with `table` or `query`. The tables are: {listing(tables)}.")
        return (tables[0],)
    if (found := Names(tables, "table").find(name)) is not None:
        return (found,)
    *schema, last = split_name(name)
    return (*schema, Names(database.table_names(tuple(schema)) if schema else tables, "table").resolve(last))


def parenthesise(sql: str) -> str:
    """Enclose users' SQL so that a final semicolon or comment does no harm."""
    return "(" + _FINAL_SEMICOLON.sub("", sql.strip()) + "\n)"


def relation_sql(
    dialect: Dialect, table: TableName | None, query: str | None, where: str | None, columns: list[str] | None = None
) -> str:
    """Write the user's rows under the alias that streamreg's queries use. AS is left out, since Oracle refuses it."""
    rows = quoted_name(dialect, table) if table else parenthesise(query or "")
    if not (where or columns):
        return f"{rows} {SOURCE}"
    listed, condition = ", ".join(map(dialect.quote, columns or ())), f" WHERE {parenthesise(where)}" if where else ""
    return f"(SELECT {listed or '*'} FROM {rows}{'' if table else ' q'}{condition}) {SOURCE}"


def _add_conditions(relation: str, *conditions: str | None) -> str:
    tests = [f"({each})" for each in conditions if each]
    return relation + (f" WHERE {' AND '.join(tests)}" if tests else "")


class SqlTable(Source):
    def __init__(
        self,
        database: Database,
        table: str | None = None,
        query: str | None = None,
        where: str | None = None,
        wanted: RequiredColumns | None = None,
    ) -> None:
        self.database, self.files = database, database.files
        self.name = None if query else resolve_table(database, table)
        self.user_query, self.where = query, where
        self._granted = database.readable_columns(self.name) if self.name else None
        self.schema = database.describe(self.relation, self.name, wanted or RequiredColumns())
        self.rows = database.estimate_rows(self.name) if self.name and not where else None
        self.is_stored = bool(self.name and database.is_stored(self.name))
        self.repeatable = self.is_stored and database.has_snapshot and not where
        self.cheap_to_read = database.is_in_process
        self.hides_files = self.cheap_to_read and not self.repeatable
        self.restriction: str | None = None  # a condition of streamreg's own, in terms of the alias
        self._whole: SqlTable | None = None  # of which this is a restriction

    def with_where(self, where: str) -> "SqlTable":
        """Return the rows that pass a user's condition, from a table that has none yet."""
        table = copy.copy(self)
        table.where, table.repeatable = where, False
        return table

    def restrict(self, condition: str) -> "SqlTable":
        """Return the rows that pass a condition of streamreg's own, in place of any earlier one."""
        table = copy.copy(self)
        table.restriction, table._whole = condition, self._whole or self
        return table

    def widen(self, field: pa.Field) -> None:
        """Learn a column's type from a value that did not fit the guessed one."""
        self.schema = self.schema.set(self.schema.names.index(field.name), field)
        if self._whole is not None:
            self._whole.widen(field)

    @property
    def relation(self) -> str:
        return relation_sql(self.database.dialect, self.name, self.user_query, self.where, self._granted)

    def from_clause(self, *conditions: str | None) -> str:
        return _add_conditions(self.relation, self.restriction, *conditions)

    def fenced_from_clause(self, *conditions: str | None) -> str:
        """Unfenced, SQLite computes a view's key once to group the rows, and again to label each group."""
        if self.is_stored or not (fence := self.database.dialect.fence):
            return self.from_clause(*conditions)
        return _add_conditions(f"(SELECT * FROM {self.from_clause()} {fence}) {SOURCE}", *conditions)

    def select(self, columns: Sequence[str], limit: int | None = None) -> str:
        dialect = self.database.dialect
        if limit and dialect.is_known:
            return dialect.first_rows(", ".join(columns), self.from_clause(), limit)
        return f"SELECT {', '.join(columns)} FROM {self.from_clause()}"

    def parts(self, request: Request) -> list[Batches]:
        return self.database.read(self, request)

    def dependencies(self) -> Dependencies:
        if self.repeatable and self.name:
            return Dependencies({self.name})
        return dependencies(f"SELECT * FROM {self.relation}", self.database.dialect, self.database.view_definition)

    def columns_of(self, table: TableName) -> list[str] | None:
        schema, database = table[:-1], self.database
        if (found := Names(database.table_names(schema), "table").find(table[-1])) is None:
            return None
        return SqlTable(
            database, quoted_name(STANDARD, (*schema, found)), wanted=RequiredColumns(everything=False)
        ).schema.names

    def guessed_columns(self) -> list[str]:
        return [field.name for field in self.schema if b"guessed" in (field.metadata or {})]

    def reading(self, request: Request) -> str:
        """DuckDB hashes the digits that it stores, whatever their scale or unit."""
        fields = [field for field in self.schema if field.name in request.columns]
        scaled = [each for each in fields if hasattr(each.type, "scale") or getattr(each.type, "unit", "us") != "us"]
        return ", ".join(f"{each.name}: {each.type}" for each in scaled if self.database.dialect.hashes_stored_values)

    def identity(self) -> Sequence[Any] | None:
        if (database := self.database.identity()) is None:
            return None
        return [*database, self.name, *sorted(self.dependencies().definitions)]  # a redefined view is another source

    def state(self) -> list[tuple[int, ...]]:
        return []  # others may write to the file, outside the snapshot

    def as_sql(self) -> "SqlTable":
        return self

    def close(self) -> None:
        self.database.close()
