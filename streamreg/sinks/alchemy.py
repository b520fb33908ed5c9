"""Writes through SQLAlchemy: in one transaction, or by a swap where creating a table would commit."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from streamreg.arrays import decoded, is_text
from streamreg.errors import OutputError
from streamreg.formula.kinds import Kind
from streamreg.names import Names
from streamreg.sinks.base import Delivery, Sink, check_appendable
from streamreg.sources.engines import dialect_of, driver_errors
from streamreg.sources.sessions import driver_of, run, suspend_autocommit
from streamreg.sources.table import TableName, quoted_name

_INSERTED_ROWS = 10_000
_MYSQL = ("mysql", "mariadb")


class _Digits(sa.TypeDecorator[Any]):
    """SQLite would round an integer that is too large for 64 bits, so it is kept as text."""

    impl, cache_ok = sa.Text, True

    def process_bind_param(self, value: Any, dialect: Any) -> str | None:
        return None if value is None else str(value)


def _sql_type(field: pa.Field) -> sa.types.TypeEngine[Any]:
    kind, types = field.type.value_type if pa.types.is_dictionary(field.type) else field.type, pa.types
    if types.is_decimal(kind) or kind == pa.uint64():
        precision, scale = getattr(kind, "precision", 20), getattr(kind, "scale", 0)
        exact = sa.Numeric(precision, scale)
        return exact.with_variant(_Digits(), "sqlite") if precision > 18 and not scale else exact
    if types.is_timestamp(kind):
        return sa.DateTime(timezone=kind.tz is not None).with_variant(mysql.DATETIME(fsp=6), *_MYSQL)
    choices: list[tuple[bool, sa.types.TypeEngine[Any]]] = [
        (types.is_floating(kind), sa.Double()),
        (types.is_integer(kind), sa.BigInteger()),
        (types.is_boolean(kind), sa.Boolean()),
        (types.is_date(kind), sa.Date()),
        (types.is_time(kind), sa.Time().with_variant(mysql.TIME(fsp=6), *_MYSQL)),
        (types.is_duration(kind), sa.Interval()),
        (
            is_text(kind) or types.is_null(kind),
            sa.Text().with_variant(mysql.LONGTEXT(charset="utf8mb4", collation="utf8mb4_bin"), *_MYSQL),
        ),
        (
            kind in (pa.binary(), pa.large_binary()) or types.is_fixed_size_binary(kind),
            sa.LargeBinary().with_variant(mysql.LONGBLOB(), *_MYSQL),
        ),
    ]
    for matches, sql_type in choices:
        if matches:
            return sql_type
    raise OutputError(
        f"Column {field.name!r} holds {kind} values, which this database cannot take. Leave it out with `keep`."
    )


class AlchemySink(Sink):
    def __init__(self, target: sa.Engine | sa.Connection) -> None:
        self._url, self._cleanup = target.engine.url, ExitStack()
        with driver_errors(self._url, "connect to", OutputError):
            # On MySQL, creating a table would commit whatever the user's own connection has open.
            is_theirs = isinstance(target, sa.Connection) and target.dialect.name not in _MYSQL
            connection: Any = target if is_theirs else self._cleanup.enter_context(target.engine.connect())
            self._connection: sa.Connection = connection
            self._is_idle = not self._connection.in_transaction()
        self._dialect = dialect_of(self._connection)

    def _names(self, schema: TableName, lister: str) -> list[str]:
        with driver_errors(self._url, "write to", OutputError):
            return getattr(sa.inspect(self._connection), lister)(".".join(schema) or None)

    def tables(self, schema: TableName) -> list[str]:
        return self._names(schema, "get_table_names")

    def views(self, schema: TableName) -> list[str]:
        return self._names(schema, "get_view_names")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """A transaction that the user has open is joined, and is theirs to commit."""
        connection = self._connection
        with driver_errors(self._url, "write to", OutputError), ExitStack() as undo:
            if self._is_idle:
                connection.rollback()
            was_autocommit = suspend_autocommit(connection, undo)
            if self._dialect.name == "sqlite" and not driver_of(connection).in_transaction:
                run(connection, "BEGIN IMMEDIATE")  # the driver would begin only at the first insert
                was_autocommit = True
            if self._is_idle or was_autocommit:
                undo.callback(connection.rollback if self._is_idle else driver_of(connection).rollback)
                yield
                driver_of(connection).commit()
            else:
                with connection.begin_nested():
                    yield

    def _table(self, name: TableName, schema: pa.Schema, names: list[str] | None = None) -> sa.Table:
        # Keys of our own, because parameters are named after them.
        columns = [
            sa.Column(column, _sql_type(field), key=f"c{at}", quote=True)
            for at, (column, field) in enumerate(zip(names or schema.names, schema, strict=True))
        ]
        return sa.Table(
            name[-1], sa.MetaData(), *columns, schema=".".join(name[:-1]) or None, quote=True, quote_schema=True
        )

    def _insert(self, table: sa.Table, name: TableName, delivery: Delivery) -> None:
        def rows(batch: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
            columns = [decoded(column).to_pylist() for column in batch.columns]
            if self._dialect.name in _MYSQL:  # which has no infinity
                columns = [
                    [None if isinstance(value, float) and not math.isfinite(value) else value for value in each]
                    for each in columns
                ]
            return zip(*columns, strict=True)

        batches = (
            batch.slice(start, _INSERTED_ROWS)
            for batch in delivery.batches
            for start in range(0, batch.num_rows, _INSERTED_ROWS)
        )
        if self._connection.dialect.driver == "psycopg":
            columns = ", ".join(self._dialect.quote(column.name) for column in table.columns)
            with (
                driver_of(self._connection).cursor() as cursor,
                cursor.copy(f"COPY {quoted_name(self._dialect, name)} ({columns}) FROM STDIN") as copy,
            ):
                for row in (row for batch in batches for row in rows(batch)):
                    copy.write_row(row)
            return
        keys = table.columns.keys()
        for batch in batches:
            self._connection.execute(table.insert(), [dict(zip(keys, row, strict=True)) for row in rows(batch)])

    def _columns(self, name: TableName) -> dict[str, Any]:
        return {
            each["name"]: each["type"]
            for each in sa.inspect(self._connection).get_columns(name[-1], ".".join(name[:-1]) or None)
        }

    def _append(self, name: TableName, delivery: Delivery) -> None:
        types = self._columns(name)
        columns = list(types)
        kinds = {sa.Integer: Kind.INTEGER, sa.Date: Kind.DATE}
        check_appendable(
            delivery,
            {
                column: next((kind for family, kind in kinds.items() if isinstance(types[column], family)), Kind.OTHER)
                for column in columns
            },
        )
        self._insert(
            self._table(name, delivery.schema, list(map(Names(columns).resolve, delivery.schema.names))), name, delivery
        )

    def _create(self, name: TableName, delivery: Delivery) -> None:
        table = self._table(name, delivery.schema)
        table.create(self._connection)
        self._insert(table, name, delivery)

    def _replace(self, name: TableName, delivery: Delivery) -> None:
        def described(columns: Any) -> list[tuple[str, str]]:
            return [(column, kind.compile(self._connection.dialect)) for column, kind in columns]

        table = self._table(name, delivery.schema)
        with suppress(sa.exc.CompileError):
            if described(self._columns(name).items()) == described(
                (column.name, column.type) for column in table.columns
            ):
                # Emptied rather than dropped, which keeps its grants, its indexes and the views that use it.
                run(self._connection, f"DELETE FROM {quoted_name(self._dialect, name)}")
                return self._insert(table, name, delivery)
        table.drop(self._connection)
        return self._create(name, delivery)

    def write(self, deliveries: list[Delivery], if_exists: str) -> None:
        found = [self.existing(delivery.name, if_exists) for delivery in deliveries]
        if self._dialect.name in _MYSQL:
            return self._swap(deliveries, found, if_exists)
        with self._transaction():
            for delivery, name in zip(deliveries, found, strict=True):
                (self._create if name is None else self._append if if_exists == "append" else self._replace)(
                    name or delivery.name, delivery
                )
        return None

    def _swap(self, deliveries: list[Delivery], found: list[TableName | None], if_exists: str) -> None:
        """Fills new tables beside the old ones, then renames them all in one statement."""
        connection, renames, appends = self._connection, [], []

        def sql(name: TableName) -> str:
            return quoted_name(self._dialect, name)

        with self._transaction(), ExitStack() as leftovers:
            for delivery, name in zip(deliveries, found, strict=True):
                is_append = name is not None and if_exists == "append"
                if (
                    name is not None
                    and is_append
                    and "ENGINE=InnoDB" in run(connection, f"SHOW CREATE TABLE {sql(name)}").scalars(1).one()
                ):
                    appends.append((name, delivery))
                    continue
                new, old = ((*delivery.name[:-1], f"streamreg_{os.urandom(6).hex()}") for _ in range(2))
                leftovers.callback(run, connection, f"DROP TABLE IF EXISTS {sql(new)}, {sql(old)}")
                if name is not None and is_append:
                    run(connection, f"CREATE TABLE {sql(new)} LIKE {sql(name)}")
                    run(connection, f"INSERT INTO {sql(new)} SELECT * FROM {sql(name)}")
                (self._append if is_append else self._create)(new, delivery)
                renames += [
                    *([f"{sql(name)} TO {sql(old)}"] if name else []),
                    f"{sql(new)} TO {sql(name or delivery.name)}",
                ]
            leftovers.callback(driver_of(connection).rollback)  # dropping a table would commit
            for name, delivery in appends:
                self._append(name, delivery)
            if renames:
                run(connection, f"RENAME TABLE {', '.join(renames)}")
            driver_of(connection).commit()

    def create_view(self, name: TableName, select: str, if_exists: str) -> None:
        found = self.existing(name, if_exists, as_view=True)
        view = quoted_name(self._dialect, found or name)
        with self._transaction():
            if found and self._dialect.name == "postgresql":
                # Replacing keeps grants and dependent views, and is refused if the columns change.
                with suppress(sa.exc.ProgrammingError), self._connection.begin_nested():
                    run(self._connection, f"CREATE OR REPLACE VIEW {view} AS {select}")
                    return
            must_drop = found and self._dialect.transactional_ddl
            if must_drop:
                run(self._connection, f"DROP VIEW {view}")
            run(self._connection, f"CREATE {'OR REPLACE ' if found and not must_drop else ''}VIEW {view} AS {select}")

    def close(self) -> None:
        with suppress(sa.exc.SQLAlchemyError), self._cleanup:
            if self._is_idle:
                self._connection.rollback()
