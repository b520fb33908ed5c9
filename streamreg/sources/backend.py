"""Does what can be done with any database that SQLAlchemy connects to."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any, ClassVar

import pyarrow as pa
import sqlalchemy as sa

from streamreg.formula.kinds import Kind, kind_of
from streamreg.sources import driver_types
from streamreg.sources.source import RequiredColumns
from streamreg.sql.dialects import DUCKDB, Dialect, doubling_quoter, find_vendor
from streamreg.sql.expressions import SOURCE
from streamreg.sql.table_names import TableName

_SAMPLE_ROWS = 1000


def run(connection: sa.Connection, sql: str, **options: Any) -> sa.CursorResult[Any]:
    """The text goes to the driver as it is: neither % nor : is a placeholder."""
    return connection.exec_driver_sql(sql, execution_options={"no_parameters": True, **options})


class Backend:
    """A backend runs the sessions and catalog queries of one connection. It raises the driver's own errors."""

    is_server = True
    declares_types = False  # the driver's description of a result gives its types
    casts_to_text = False  # the dialect's `exact_text` can fetch a column of mixed or unknown types
    has_serial_cursors = False  # a server-side cursor costs a query its parallel plan
    drivers: ClassVar[dict[str, str]] = {}  # for a URL that names none, in order of preference, with their modules
    extra: str | None = None  # streamreg's extra that installs a driver

    def __init__(self, connection: sa.Connection, dialect: Dialect) -> None:
        self.connection, self.dialect = connection, dialect

    @classmethod
    def for_connection(cls, connection: sa.Connection, dialect: Dialect) -> "Backend":
        """A vendor overrides this if several kinds of server answer to its URLs."""
        return cls(connection, dialect)

    @staticmethod
    def check_exists(url: sa.URL) -> None:
        """Refuse a missing database, if connecting would create it."""

    @property
    def driver(self) -> Any:
        return self.connection.connection.dbapi_connection

    def run(self, sql: str) -> Any:
        return run(self.connection, sql)

    def suspend_autocommit(self, undo: ExitStack) -> bool:
        """Return whether it was on."""
        return False

    def begin_reading(self, is_idle: bool, undo: ExitStack) -> bool:
        """Return whether every later query sees the same rows. A transaction that the user has open is kept."""
        self.suspend_autocommit(undo)  # server-side cursors need a transaction
        return False

    def begin_writing(self, undo: ExitStack) -> bool:
        """Return whether this began a transaction that SQLAlchemy does not know of."""
        return self.suspend_autocommit(undo)

    @contextmanager
    def recoverable(self) -> Iterator[None]:
        """A query that fails in here leaves the transaction usable."""
        yield

    def schema_name(self, schema: TableName) -> str | None:
        return ".".join(schema) or None

    def _list(self, schema: TableName, *listers: Callable[[str | None], list[str]]) -> list[str]:
        names: set[str] = set()
        for lister in listers:
            with suppress(NotImplementedError):
                names.update(lister(self.schema_name(schema)))
        return sorted(map(self.stored_name, names))

    def stored_name(self, reflected: str) -> str:
        """SQLAlchemy reports the upper-case names of Snowflake and Oracle in lower case."""
        driver: Any = self.connection.dialect
        return str(driver.denormalize_name(reflected)) if self.dialect.bare_names == "upper" else reflected

    def tables(self, schema: TableName) -> list[str]:
        inspector = sa.inspect(self.connection)
        return self._list(
            schema, inspector.get_table_names, lambda each: [] if each else inspector.get_temp_table_names()
        )

    def views(self, schema: TableName) -> list[str]:
        inspector = sa.inspect(self.connection)
        return self._list(schema, inspector.get_view_names, inspector.get_materialized_view_names)

    def ignores_case(self) -> bool:
        """Return whether two names of tables that differ only in case are one table."""
        return self.dialect.bare_names == "any"

    def is_stored(self, table: TableName) -> bool:
        return False

    def has_snapshot(self, table: TableName | None) -> bool:
        """Return whether the snapshot that `begin_reading` took covers this table, or for None, any query."""
        return True

    def estimate_rows(self, table: TableName) -> int | None:
        return None

    def readable_columns(self, table: TableName) -> list[str] | None:
        """Return the columns that the user is granted, if a grant may leave some out."""
        return None

    def identity(self) -> Sequence[Any] | None:
        """Return what tells this database from others, if anything does."""
        url = self.connection.engine.url
        return (url.host, url.port, url.database, url.username) if url.host or url.database else None

    def describe(self, relation: str, table: TableName | None, wanted: RequiredColumns) -> pa.Schema:
        """Take the types from the first rows of the columns that are wanted, since a warehouse bills each column."""
        names = [each[0] for each in self._first_rows("*", relation, 0)[0]]
        sampled = [name for name in names if wanted.includes(name)] or names[:1]
        listed = "*" if sampled == names else ", ".join(map(self._column, sampled))
        rows, declared = self._first_rows(listed, relation, _SAMPLE_ROWS)[1], self.declared_types(table)
        fields = {}
        for position, name in enumerate(sampled):
            values = [row[position] for row in rows]
            if values.count(None) == _SAMPLE_ROWS:
                present = f"{relation} WHERE {self._column(name)} IS NOT NULL"
                values = [value for (value,) in self._first_rows(self._column(name), present, _SAMPLE_ROWS)[1]]
            fields[name] = driver_types.sampled_field(name, values, declared.get(name, ""))
        return pa.schema([fields.get(name, pa.field(name, pa.null())) for name in names])

    def declared_types(self, table: TableName | None) -> dict[str, str]:
        """Return the types of a table's columns, where they say more than the driver does."""
        return {}

    def _column(self, name: str) -> str:
        return f"{SOURCE}.{self.dialect.quote(name)}"

    def _first_rows(self, columns: str, relation: str, count: int) -> tuple[Sequence[Any], list[Any]]:
        # Through SQLAlchemy, which knows how each dialect limits rows. To it, a colon would start a parameter.
        listed, rows = (sa.text(sql.replace(":", "\\:")) for sql in (columns, relation))
        result = self.connection.execute(sa.select(listed).select_from(rows).limit(count))
        return result.cursor.description, list(result)

    def fetch_sql(self, field: pa.Field, keep_type: bool) -> str:
        """Write the SQL that fetches a column with nothing lost on the wire."""
        sql, kind = self._column(field.name), kind_of(field.type)
        if self.declares_types and (kind == Kind.SINGLE or (kind.is_number and not keep_type)):
            return self.dialect.to_double(sql)
        if b"as_text" in (field.metadata or {}) and self.casts_to_text:
            return self.dialect.exact_text.format(sql)
        return self.fetch_whole(sql, kind)

    def fetch_whole(self, sql: str, kind: Kind) -> str:
        return sql

    def fetch_arrow(self, sql: str, types: Sequence[pa.DataType]) -> Iterator[list[pa.Array]] | None:
        """Return a query's result by a faster route than the driver's rows, if there is one."""
        return None

    def cascades(self, table: TableName) -> list[str]:
        """Return the tables whose rows would change if this one's were deleted."""
        return []


def quoting_dialect(connection: sa.Connection, name: str) -> Dialect:
    """Describe a database of which nothing is known but how SQLAlchemy quotes its names."""
    preparer = connection.dialect.identifier_preparer
    return Dialect(name, is_known=False, quote=doubling_quoter(preparer.initial_quote, preparer.final_quote))


def backend_class(name: str) -> type[Backend]:
    return find_vendor(name).backend or Backend


def backend_for(connection: sa.Connection) -> Backend:
    name = connection.dialect.name
    if not (dialect := find_vendor(name).dialect).is_known:
        # Through SQLAlchemy, DuckDB must not be taken for the one that streamreg drives itself.
        dialect = quoting_dialect(connection, "duckdb-engine" if name == DUCKDB.name else name)
    if getattr(connection.dialect, "requires_name_normalize", False):
        dialect = replace(dialect, bare_names="upper")
    return backend_class(name).for_connection(connection, dialect)
