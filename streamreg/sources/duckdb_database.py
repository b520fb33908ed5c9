"""Reads DuckDB files, connections and relations."""

import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, cast

import duckdb
import pyarrow as pa

from streamreg.attempts import RestartError
from streamreg.errors import SourceError
from streamreg.formula.declared import with_order
from streamreg.names import fold
from streamreg.sources.dependencies import Dependencies, dependencies
from streamreg.sources.source import Batches, Request, RequiredColumns, Source, first_line
from streamreg.sources.sql_table import Database, SqlTable, parenthesise
from streamreg.sql.dialects import DUCKDB
from streamreg.sql.expressions import SOURCE
from streamreg.sql.table_names import TableName

# DuckDB keeps what it scans up to its memory limit, so the limit starts low and rises only when a query needs it.
_STREAMING_MEGABYTES = 40
_QUERY_MEGABYTES = 128
_MOST_MEGABYTES = 1 << 15
_ROW_GROUP = 122_880
_PARTS_PER_THREAD = 8
# Reading a table must not download code. The time zone is left as the user's own DuckDB client has it.
_OWN_SETTINGS: dict[str, Any] = {"custom_user_agent": "streamreg", "autoinstall_known_extensions": False}
_READ_AS_TEXT = ("bignum", "uhugeint", "bit", "time with time zone")  # Arrow would get bytes, or lose a part


@contextmanager
def duckdb_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "interrupted" in str(error).lower():
            raise KeyboardInterrupt from None
        raise
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        detail = str(error).split("\n\nLINE")[0].strip()[:600]
        raise SourceError(f"DuckDB could not read the rows: {detail}\nCheck the source, `query` and `where`.") from None


def _stream(relation: Any, batch_rows: int) -> Batches:
    # Through a relation, because the reader of `execute` holds the whole result.
    with duckdb_errors(), relation.to_arrow_reader(batch_rows) as reader:
        yield from reader


def _schema_of(empty: duckdb.DuckDBPyRelation) -> pa.Schema:
    fields = []
    for kind, field in zip(empty.types, empty.to_arrow_table().schema, strict=True):
        if kind.id == "enum":
            field = with_order(field, cast(list[str], kind.children[0][1]))
        elif kind.id in _READ_AS_TEXT:
            field = pa.field(field.name, pa.string(), metadata={"as_text": ""})
        elif kind.id == "timestamp with time zone":
            field = field.with_type(pa.timestamp("us", "UTC"))  # the type names no zone; Arrow is given the session's
        fields.append(field)
    return pa.schema(fields)


def _select_list(schema: pa.Schema, columns: list[str], prefix: str = "") -> list[str]:
    as_text = {field.name for field in schema if b"as_text" in (field.metadata or {})}
    names = {name: DUCKDB.quote(name) for name in columns}
    return [
        f"CAST({prefix}{sql} AS VARCHAR) AS {sql}" if name in as_text else prefix + sql for name, sql in names.items()
    ]


def connect_memory(**settings: Any) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={**_OWN_SETTINGS, **settings})


def connect_file(path: str, read_only: bool) -> tuple[duckdb.DuckDBPyConnection, bool]:
    """Return a connection, and whether it has the database to itself in this process."""
    attempts: list[dict[str, Any]] = [{"read_only": read_only, "config": _OWN_SETTINGS}]
    # A file that this process has open already can only be joined with the same settings.
    attempts += [{"read_only": True}] * read_only + [{}]
    for options in attempts:
        try:
            return duckdb.connect(path, **options), "config" in options
        except duckdb.ConnectionException:
            continue
        except duckdb.Error as error:
            locked = "lock" in str(error).lower().replace("block", "")
            remedy = "Another program has it open; close it there, or use a copy." if locked else "Check the file."
            raise SourceError(f"Cannot open {path}: {first_line(error)}. {remedy}") from None
    raise SourceError(f"{path} is open in this program with other settings. Pass that connection instead of the path.")


def in_transaction(connection: duckdb.DuckDBPyConnection) -> bool:
    # Trying BEGIN to find out would abort a transaction that is open.
    first, second = (connection.execute("SELECT txid_current()").fetchall() for _ in range(2))
    return first == second


def in_schema(schema: TableName) -> str:
    if not schema:
        return "(schema_name = current_schema() AND database_name = current_database() OR database_name = 'temp')"
    names = [f"lower({DUCKDB.text(part)})" for part in schema]
    if len(schema) == 1:
        return f"{names[0]} IN (lower(schema_name), lower(database_name))"
    return f"lower(database_name) = {names[0]} AND lower(schema_name) = {names[-1]}"


def catalog_names(connection: duckdb.DuckDBPyConnection, kind: str, schema: TableName) -> list[str]:
    """List the names of one kind, "table" or "view"."""
    sql = f"SELECT DISTINCT {kind}_name FROM duckdb_{kind}s() WHERE NOT internal AND {in_schema(schema)}"
    return [name for (name,) in connection.execute(sql).fetchall()]


def _view_query(name: TableName) -> str:
    named = f"lower(view_name) = lower({DUCKDB.text(name[-1])}) AND {in_schema(name[:-1])}"
    return f"SELECT sql FROM duckdb_views() WHERE {named}"


class DuckDatabase(Database):
    dialect = DUCKDB
    is_in_process = True

    def __init__(self, connection: duckdb.DuckDBPyConnection, *, opened: bool = False, private: bool = False) -> None:
        self.connection, self._private, self._megabytes = connection, private, 0
        self._cleanup, self._recovery = ExitStack(), threading.Lock()
        if private:
            # Not beside the user's file, which is only read.
            spill = self._cleanup.enter_context(
                tempfile.TemporaryDirectory(prefix="streamreg-", ignore_cleanup_errors=True)
            )
        if opened:
            self._cleanup.callback(connection.close)
        with duckdb_errors():
            if private:
                with suppress(duckdb.NotImplementedException):  # another fit of this file has begun to spill
                    connection.execute(f"SET temp_directory = {DUCKDB.text(spill)}")
                connection.execute("SET enable_progress_bar = false")
            self._began = not in_transaction(connection)
            self._begin()
            self.files = tuple(
                path for (path,) in self._rows("SELECT path FROM duckdb_databases() WHERE path IS NOT NULL")
            )

    @classmethod
    def of_file(cls, path: str) -> "DuckDatabase":
        connection, private = connect_file(path, read_only=True)
        return cls(connection, opened=True, private=private)

    @classmethod
    def in_memory(cls) -> "DuckDatabase":
        return cls(connect_memory(), opened=True, private=True)

    def _begin(self) -> None:
        if self._began:
            self.connection.execute("BEGIN TRANSACTION READ ONLY")

    def _rows(self, sql: str) -> list[Any]:
        with duckdb_errors():
            return self.connection.execute(sql).fetchall()

    def table_names(self, schema: TableName) -> list[str]:
        with duckdb_errors():
            return sorted({name for kind in ("table", "view") for name in catalog_names(self.connection, kind, schema)})

    def view_definition(self, name: TableName) -> str | None:
        return next((sql for (sql,) in self._rows(_view_query(name))), None)

    def identity(self) -> Sequence[Any] | None:
        ((path, schema),) = self._rows(
            "SELECT path, current_schema() FROM duckdb_databases() WHERE database_name = current_database()"
        )
        files = sorted(map(os.path.realpath, self.files))
        return [path and os.path.realpath(path), schema, *files] if files else None

    def is_stored(self, table: TableName) -> bool:
        named = f"= lower({DUCKDB.text(table[-1])}) AND {in_schema(table[:-1])}"
        own = "database_name IN (SELECT database_name FROM duckdb_databases() WHERE type = 'duckdb')"
        found = self._rows(
            f"SELECT {own} AND NOT contains(sql, 'GENERATED') FROM duckdb_tables() WHERE lower(table_name) {named} "
            f"UNION ALL SELECT false FROM duckdb_views() WHERE lower(view_name) {named}"
        )
        return set(found) == {(True,)}

    def estimate_rows(self, table: TableName) -> int | None:
        where = f"table_name = {DUCKDB.text(table[-1])} AND {in_schema(table[:-1])}"
        return next((size for (size,) in self._rows(f"SELECT estimated_size FROM duckdb_tables() WHERE {where}")), None)

    def describe(self, relation: str, table: TableName | None, wanted: RequiredColumns) -> pa.Schema:
        with duckdb_errors():
            return _schema_of(self.connection.sql(f"SELECT * FROM {relation} LIMIT 0"))

    def _limit_memory(self, megabytes: int) -> None:
        if self._private and megabytes > self._megabytes:
            self._megabytes = megabytes
            self._rows(f"SET memory_limit = '{megabytes}MB'")

    def _batches(self, sql: str, batch_rows: int) -> Batches:
        try:
            with duckdb_errors():
                relation = self.connection.sql(sql)
            yield from _stream(relation, batch_rows)
        except SourceError as error:
            raise self._with_more_memory(error) from None

    def _with_more_memory(self, error: SourceError) -> SourceError:
        """Return the error to raise: one that starts the read again, if more memory may help."""
        if not (self._private and "out of memory" in str(error).lower() and self._megabytes < _MOST_MEGABYTES):
            return error
        with self._recovery:
            self._rows("ROLLBACK")
            self._begin()
            self._limit_memory(self._megabytes * 4)
        return RestartError(str(error))

    def read(self, table: SqlTable, request: Request) -> list[Batches]:
        columns = _select_list(table.schema, request.columns, f"{SOURCE}.")
        sql = table.select(columns, request.limit)
        if not self._private:
            return [self._batches(sql, request.batch_rows)]
        is_plain = table.rows is not None  # a stored table with no `where`
        # An ordered read has handed out rows by the time that it could start again, so it gets room at once.
        megabytes = _STREAMING_MEGABYTES if is_plain else _QUERY_MEGABYTES * (8 if request.ordered else 1)
        self._limit_memory(megabytes + request.threads * len(columns) // 2)  # a scan pins two 256 kB blocks a column
        self._rows(f"SET preserve_insertion_order = {request.ordered}")
        step = _ROW_GROUP * max(4, (table.rows or 0) // (_ROW_GROUP * _PARTS_PER_THREAD * request.threads))
        starts = range(0, table.rows or 0, step)
        if (
            len(starts) < 2
            or request.ordered
            or request.limit
            or table.restriction
            or "rowid" in map(fold, table.schema.names)
        ):
            self.use_threads(request.threads)
            return [self._batches(sql, request.batch_rows)]
        # Each worker runs a scan of its own, and so uses each batch while it is in its own cache. Nobody can write
        # to a file that is open read-only, so the cursors need no common snapshot.
        self.use_threads(1)
        ends = [*(f" AND rowid < {start}" for start in starts[1:]), ""]
        return [
            self._own_scan(f"{sql} WHERE rowid >= {start}{end}", request.batch_rows)
            for start, end in zip(starts, ends, strict=True)
        ]

    def _own_scan(self, sql: str, batch_rows: int) -> Batches:
        try:
            with duckdb_errors(), self.connection.cursor() as cursor:
                yield from _stream(cursor.sql(sql), min(batch_rows, _ROW_GROUP // 2))
        except SourceError as error:
            raise self._with_more_memory(error) from None

    def use_threads(self, threads: int) -> None:
        if self._private:
            self._rows(f"SET threads = {threads}")

    def query(self, sql: str, types: Sequence[pa.DataType], is_large: bool = False) -> Batches:
        self._limit_memory(_QUERY_MEGABYTES)
        return self._batches(sql, max(256, (1 << 19) // len(types)))

    def close(self) -> None:
        with self._cleanup, suppress(duckdb.Error):
            if self._began:
                self.connection.execute("ROLLBACK")


class DuckRelation(Source):
    """Read through the relation's own methods, which leave no view behind in its connection."""

    def __init__(self, relation: duckdb.DuckDBPyRelation, where: str | None) -> None:
        with duckdb_errors():
            self._relation = relation.filter(parenthesise(where)) if where else relation
            self.schema = _schema_of(self._relation.limit(0))
        # It may stand on a stream, and streamreg cannot open a transaction on its connection.
        self.repeatable = self.cheap_to_read = False
        self.hides_files = self.is_opaque = True

    def dependencies(self) -> Dependencies:
        return dependencies(self._relation.sql_query(), DUCKDB, self._view_definition)

    def _view_definition(self, name: TableName) -> str | None:
        """The relation's connection is out of reach, but a subquery of the relation's runs on it."""
        with duckdb_errors():
            found = self._relation.limit(0).aggregate("count(*)").project(f"({_view_query(name)} LIMIT 1)").fetchall()
        return found[0][0]

    def parts(self, request: Request) -> list[Batches]:
        return [
            _stream(self._relation.project(", ".join(_select_list(self.schema, request.columns))), request.batch_rows)
        ]
