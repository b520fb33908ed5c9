"""A table or query in a database, as a source."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from streamreg.errors import SourceError
from streamreg.names import Names, listing
from streamreg.sources.base import Batches, Request, Source
from streamreg.sqlgen.dialects import Dialect
from streamreg.sqlgen.expressions import SOURCE

_NAME_PART = re.compile(r'"((?:[^"]|"")+)"|([^.]+)')
_FINAL_SEMICOLON = re.compile(r";[;\s]*(--[^\n']*)?$")
TableName = tuple[str, ...]


class Database:
    """One connection, inside one read-only transaction."""

    dialect: Dialect
    is_server: bool = False
    has_snapshot: bool = True
    files: tuple[str, ...] = ()

    def table_names(self, schema: TableName) -> list[str]:
        """Tables and views, in the default schema if none is given."""
        raise NotImplementedError

    def describe(self, relation: str, table: TableName | None) -> pa.Schema:
        raise NotImplementedError

    def read(self, table: "SqlTable", request: Request) -> list[Batches]:
        raise NotImplementedError

    def query(self, sql: str, types: Sequence[pa.DataType], is_large: bool = False) -> Batches:
        """The result of streamreg's own query. Unless it `is_large`, it may be fetched whole."""
        raise NotImplementedError

    def view_definitions(self) -> dict[str, str]:
        raise NotImplementedError

    def is_stored(self, table: TableName) -> bool:
        """Whether the table's rows are simply kept, and so are fixed by a snapshot. A view's are computed."""
        return False

    def estimate_rows(self, table: TableName) -> int | None:
        return None

    def use_threads(self, threads: int) -> None:
        """Only where the engine is streamreg's own."""

    @contextmanager
    def recoverable(self) -> Iterator[None]:
        """A query that fails in here leaves the transaction usable."""
        yield

    def close(self) -> None:
        raise NotImplementedError


def split_name(name: str) -> TableName:
    """`schema.table` to its parts. A part with a dot in it is written in double quotes."""
    return tuple(quoted.replace('""', '"') or bare for quoted, bare in _NAME_PART.findall(name)) or (name,)


def quoted_name(dialect: Dialect, table: TableName) -> str:
    return ".".join(map(dialect.quote, table))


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


def mentions(sql: str, name: str) -> bool:
    return bool(name and re.search(rf"(?<!\w){re.escape(name.casefold())}(?!\w)", sql.casefold().replace('""', '"')))


def parenthesised(sql: str) -> str:
    """Users' SQL, safe against a final semicolon or comment."""
    return "(" + _FINAL_SEMICOLON.sub("", sql.strip()) + "\n)"


def relation_sql(dialect: Dialect, table: TableName | None, query: str | None, where: str | None) -> str:
    """The user's rows, under the alias that streamreg's queries use. Without AS, which Oracle refuses."""
    rows = quoted_name(dialect, table) if table else parenthesised(query or "")
    if not where:
        return f"{rows} {SOURCE}"
    return f"(SELECT * FROM {rows}{'' if table else ' q'} WHERE {parenthesised(where)}) {SOURCE}"


class SqlTable(Source):
    def __init__(
        self, database: Database, table: str | None = None, query: str | None = None, where: str | None = None
    ) -> None:
        self.database, self.files = database, database.files
        self.name = None if query else resolve_table(database, table)
        self.user_query, self.where = query, where
        self.schema = database.describe(self.relation, self.name)
        self.rows = database.estimate_rows(self.name) if self.name and not where else None
        self.repeatable = database.has_snapshot and not where and bool(self.name and database.is_stored(self.name))
        self.cheap_to_read = database.dialect.name == "duckdb"
        self.restriction: str | None = None  # a condition of streamreg's own, in terms of the alias

    @property
    def relation(self) -> str:
        return relation_sql(self.database.dialect, self.name, self.user_query, self.where)

    def from_clause(self, *conditions: str | None) -> str:
        tests = [f"({each})" for each in (self.restriction, *conditions) if each]
        return self.relation + (f" WHERE {' AND '.join(tests)}" if tests else "")

    def select(self, columns: Sequence[str], limit: int | None = None) -> str:
        dialect = self.database.dialect
        if limit and dialect.days:
            return dialect.first_rows(", ".join(columns), self.from_clause(), limit)
        return f"SELECT {', '.join(columns)} FROM {self.from_clause()}"

    def parts(self, request: Request) -> list[Batches]:
        return self.database.read(self, request)

    def definition(self) -> str:
        views, sql = self.database.view_definitions(), self.relation
        while used := [name for name in views if mentions(sql, name)]:
            sql += "".join(f" {views.pop(name)}" for name in used)
        return sql

    def guessed(self) -> list[str]:
        return [field.name for field in self.schema if b"guessed" in (field.metadata or {})]

    def state(self) -> list[tuple[int, ...]]:
        return []  # others may write to the file, outside the snapshot

    def as_sql(self) -> "SqlTable":
        return self

    def close(self) -> None:
        self.database.close()
