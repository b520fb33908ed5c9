"""Reads any database that SQLAlchemy can connect to."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from streamreg.attempts import RestartError
from streamreg.errors import DataError
from streamreg.formula.kinds import kind_of
from streamreg.formula.text_check import TextAsNumberError
from streamreg.sources import driver_types
from streamreg.sources.backend import Backend, backend_for, run
from streamreg.sources.driver_types import MisfitError
from streamreg.sources.engines import driver_errors
from streamreg.sources.source import Batches, Request, RequiredColumns, batch_of
from streamreg.sources.sql_table import Database, SqlTable, UnsummableError
from streamreg.sql.table_names import TableName, find_table

_FETCHED_VALUES = 1 << 15  # Python objects alive at a time


class AlchemyDatabase(Database):
    def __init__(self, target: sa.Engine | sa.Connection, *, from_url: bool = False) -> None:
        self._url, self._from_url = target.engine.url, from_url
        self._cleanup = ExitStack()
        self._owned = isinstance(target, sa.Engine)
        self._result: Any = None
        with driver_errors(self._url, "connect to"), ExitStack() as cleanup:
            self.connection = cleanup.enter_context(target.connect()) if isinstance(target, sa.Engine) else target
            if is_idle := not self.connection.in_transaction():
                cleanup.callback(self.connection.rollback)
            self._backend = backend_for(self.connection)
            self.has_snapshot = self._backend.begin_reading(is_idle, cleanup)
            self._cleanup = cleanup.pop_all()
        self.dialect = self._backend.dialect
        self.files = () if self._backend.is_server or not self._url.database else (self._url.database,)

    @contextmanager
    def _reading(self) -> Iterator[Backend]:
        with driver_errors(self._url, "read from"):
            if self._result is not None:
                # A second query would end PyMySQL's open stream without a word.
                self._result.close()
            yield self._backend

    def table_names(self, schema: TableName) -> list[str]:
        with self._reading() as backend:
            return sorted({*backend.tables(schema), *backend.views(schema)})

    def view_definition(self, name: TableName) -> str | None:
        with self._reading() as backend, suppress(NotImplementedError):
            if view := find_table(self.dialect, name[-1], backend.views(name[:-1]), backend.ignores_case()):
                return sa.inspect(self.connection).get_view_definition(view, backend.schema_name(name[:-1]))
        return None

    def is_stored(self, table: TableName) -> bool:
        with self._reading() as backend:
            return backend.is_stored(table)

    def estimate_rows(self, table: TableName) -> int | None:
        with self._reading() as backend:
            return backend.estimate_rows(table)

    def readable_columns(self, table: TableName) -> list[str] | None:
        with self._reading() as backend:
            return backend.readable_columns(table)

    def identity(self) -> Sequence[Any] | None:
        with self._reading() as backend:
            return backend.identity()

    def describe(self, relation: str, table: TableName | None, wanted: RequiredColumns) -> pa.Schema:
        with self._reading() as backend:
            self.has_snapshot = self.has_snapshot and backend.has_snapshot(table)
            return backend.describe(relation, table, wanted)

    def read(self, table: SqlTable, request: Request) -> list[Batches]:
        fields = [table.schema.field(table.schema.names.index(name)) for name in request.columns]
        sql = table.select(
            [self._backend.fetch_sql(each, each.name in request.keep_type) for each in fields], request.limit
        )
        types = [
            pa.float64() if kind_of(field.type).is_number and field.name not in request.keep_type else field.type
            for field in fields
        ]

        def batches() -> Batches:
            try:
                with self._reading() as backend:
                    # Only for a URL: an engine may carry settings that a second connection would lack.
                    arrow = backend.fetch_arrow(sql, types) if self._from_url and not request.limit else None
                is_streamed = self.connection.dialect.supports_server_side_cursors
                with driver_errors(self._url, "read from"):
                    for arrays in arrow or self._fetch(sql, types, request.batch_rows, is_streamed):
                        batch = batch_of(arrays, request.columns)
                        for start in range(0, batch.num_rows, request.batch_rows):
                            yield batch.slice(start, request.batch_rows)
            except MisfitError as misfit:
                raise self._misfit_error(table, fields[misfit.position], misfit.value, request) from None

        return [batches()]

    @staticmethod
    def _misfit_error(table: SqlTable, field: pa.Field, value: Any, request: Request) -> Exception:
        if field.name not in request.keep_type and kind_of(field.type).is_number:
            return TextAsNumberError(field.name, value)
        wider = driver_types.widen_field(field, value)
        if wider is None or (field.name not in request.keep_type and wider.type == pa.string()):
            return DataError(
                f"Column {field.name!r} has the value {value!r}, which is no {field.type}. "
                "Correct it, or leave it out with `where`."
            )
        table.widen(wider)
        return RestartError(
            f"Column {field.name!r} has the value {value!r}, which is no {field.type}. Cast it in a `query`."
        )

    def query(self, sql: str, types: Sequence[pa.DataType], is_large: bool = False) -> Batches:
        wants_cursor = is_large or not self._backend.has_serial_cursors
        is_streamed = wants_cursor and self.connection.dialect.supports_server_side_cursors
        try:
            for arrays in self._fetch(sql, types, max(256, (1 << 19) // len(types)), is_streamed):
                yield batch_of(arrays, [str(position) for position in range(len(types))])
        except MisfitError as misfit:
            raise UnsummableError(
                f"A key column has the value {misfit.value!r}, unlike its others. Use strategy='stream'."
            ) from None

    def _fetch(
        self, sql: str, types: Sequence[pa.DataType], batch_rows: int, stream_results: bool
    ) -> Iterator[list[pa.Array]]:
        step = min(batch_rows, max(16, _FETCHED_VALUES // len(types)))
        pieces: list[list[pa.Array]] = []
        with self._reading():
            self._result = result = run(self.connection, sql, stream_results=stream_results, max_row_buffer=step)
            # Without a server-side cursor SQLAlchemy has fetched nothing ahead, and the driver's tuples are faster.
            fetch = result.fetchmany if stream_results else result.cursor.fetchmany
            while rows := fetch(step):
                pieces.append(driver_types.columns_of(rows, types))
                if (len(pieces) + 1) * step > batch_rows:
                    yield [pa.concat_arrays(each) for each in zip(*pieces, strict=True)]
                    pieces = []
            result.close()
            self._result = None
        if pieces:
            yield [pa.concat_arrays(each) for each in zip(*pieces, strict=True)]

    @contextmanager
    def recoverable(self) -> Iterator[None]:
        with ExitStack() as recovery:
            with self._reading() as backend:
                recovery.enter_context(backend.recoverable())
            yield

    def close(self) -> None:
        # The connection may be dead, and that must not hide the error that is on its way.
        with suppress(Exception), self._cleanup:
            if self._result is not None and not self._result.closed:
                is_streaming = self._backend.is_server and self._result.context.execution_options.get("stream_results")
                if self._owned and is_streaming:
                    self.connection.invalidate()  # closing the cursor would first fetch all that is left
                else:
                    self._result.close()
