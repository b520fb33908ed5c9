"""Any database that SQLAlchemy can connect to."""

import importlib.util
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from streamreg.arrays import plain
from streamreg.errors import DataError
from streamreg.formula.kinds import Kind, kind_of
from streamreg.formula.text_check import TextAsNumberError
from streamreg.sources import driver_types
from streamreg.sources.base import Batches, Request, RestartError, batch_of
from streamreg.sources.engines import dialect_of, driver_errors
from streamreg.sources.sessions import begin_reading, run, savepoint
from streamreg.sources.table import Database, SqlTable, TableName, quoted_name
from streamreg.sqlgen.expressions import SOURCE

_SAMPLE_ROWS = 1000
_FETCHED_VALUES = 1 << 15  # Python objects alive at a time
_ADBC_BATCH_BYTES = 4 << 20
_STRUCT_SAFE = (pa.float64(), pa.string())


class AlchemyDatabase(Database):
    def __init__(self, target: sa.Engine | sa.Connection, *, from_url: bool = False) -> None:
        self._url, self._from_url = target.engine.url, from_url
        self._cleanup = ExitStack()
        self._owned = isinstance(target, sa.Engine)
        self._result: Any = None
        with driver_errors(self._url, "connect to"), ExitStack() as cleanup:
            self.connection = cleanup.enter_context(target.connect()) if isinstance(target, sa.Engine) else target
            self.dialect = dialect_of(self.connection)
            self.has_snapshot = begin_reading(self.connection, self.dialect, cleanup)
            self._cleanup = cleanup.pop_all()
        self.is_server = self.dialect.name != "sqlite"
        self.files = () if self.is_server or not self._url.database else (self._url.database,)

    def _reading(self) -> Any:
        return driver_errors(self._url, "read from")

    def _run(self, sql: str, **options: Any) -> Any:
        if self._result is not None:
            # A second query would end PyMySQL's open stream without a word.
            self._result.close()
        self._result = run(self.connection, sql, **options)
        return self._result

    def table_names(self, schema: TableName) -> list[str]:
        with self._reading():
            inspector, names = sa.inspect(self.connection), set()
            where = ".".join(schema) or None
            listers = [inspector.get_table_names, inspector.get_view_names, inspector.get_materialized_view_names]
            for lister in listers:
                with suppress(NotImplementedError):
                    names.update(lister(where))
            with suppress(NotImplementedError):
                names.update([] if schema else inspector.get_temp_table_names())
        normalises = getattr(self.connection.dialect, "requires_name_normalize", False)
        return sorted(map(self.connection.dialect.denormalize_name, names) if normalises else names)

    def view_definitions(self) -> dict[str, str]:
        with self._reading(), suppress(NotImplementedError):
            inspector = sa.inspect(self.connection)
            return {name: inspector.get_view_definition(name) for name in inspector.get_view_names()}
        return {}

    def estimate_rows(self, table: TableName) -> int | None:
        if self.dialect.name != "postgresql":
            return None
        name = self.dialect.text(quoted_name(self.dialect, table))
        with self._reading():
            rows = self._run(f"SELECT reltuples FROM pg_class WHERE oid = to_regclass({name})").scalar()
        return int(rows) if rows and rows > 0 else None

    def describe(self, relation: str, table: TableName | None) -> pa.Schema:
        with self._reading():
            if self.dialect.name in ("mariadb", "mysql") and self.has_snapshot:
                self.has_snapshot = self._is_transactional(table)
            if self.dialect.name in driver_types.DECLARED:
                description = self._run(f"SELECT * FROM {relation} LIMIT 0").cursor.description
                declared = self._declared_types(table)
                return pa.schema(
                    [
                        driver_types.declared_field(self.dialect.name, tuple(each), declared.get(each[0], ""))
                        for each in description
                    ]
                )
            names, rows = self._first_rows(relation, None, _SAMPLE_ROWS)
            declared = self._declared_types(table)
            fields = []
            for position, name in enumerate(names):
                values = [row[position] for row in rows]
                if len(rows) == _SAMPLE_ROWS and values.count(None) == len(rows):
                    values = [row[position] for row in self._first_rows(relation, name, _SAMPLE_ROWS)[1]]
                fields.append(driver_types.sampled_field(name, values, declared.get(name, "")))
            return pa.schema(fields)

    def _first_rows(self, relation: str, present: str | None, count: int) -> tuple[list[str], list[Any]]:
        # Through SQLAlchemy, which knows how each dialect limits rows. To it, a colon would start a parameter.
        where = f" WHERE {SOURCE}.{self.dialect.quote(present)} IS NOT NULL" if present else ""
        select = sa.select(sa.text("*")).select_from(sa.text((relation + where).replace(":", "\\:"))).limit(count)
        result = self.connection.execute(select)
        return [each[0] for each in result.cursor.description], list(result)

    def _declared_types(self, table: TableName | None) -> dict[str, str]:
        """Where they say more than the driver does."""
        if table is None or self.dialect.name not in ("sqlite", "mariadb", "mysql"):
            return {}
        sql = f"SELECT name, type FROM pragma_table_info({self.dialect.text(table[-1])})"
        rows = self._run(
            sql if self.dialect.name == "sqlite" else f"SHOW COLUMNS FROM {quoted_name(self.dialect, table)}"
        )
        return {name: kind.upper() for name, kind, *_ in rows.all()}

    def _is_transactional(self, table: TableName | None) -> bool:
        """MyISAM and Aria tables accept a snapshot, and ignore it."""
        schema = self.dialect.text(table[0]) if table and len(table) > 1 else "DATABASE()"
        engines = dict(
            self._run(f"SELECT table_name, engine FROM information_schema.tables WHERE table_schema = {schema}").all()
        )
        own = engines.get(table[-1]) if table else None
        return own == "InnoDB" if own else set(engines.values()) <= {"InnoDB", None}

    def _selected(self, field: pa.Field, exact: bool) -> tuple[str, pa.DataType]:
        """The SQL that fetches a column with nothing lost on the wire, and the type in which it is delivered."""
        dialect, kind = self.dialect, kind_of(field.type)
        sql = f"{SOURCE}.{dialect.quote(field.name)}"
        if dialect.name in driver_types.DECLARED:
            if kind == Kind.SINGLE or (kind.is_number and not exact):
                sql = dialect.to_double(sql)
            elif kind == Kind.INTEGER and dialect.name != "postgresql":
                sql = f"{sql} + 0"  # BIT would come as bytes
            elif kind == Kind.DURATION and dialect.name == "postgresql":
                sql = f"CAST(date_part('epoch', {sql}) * 1000000 AS BIGINT)"
        if b"as_text" in (field.metadata or {}) and dialect.tested:
            sql = dialect.exact_text.format(sql)
        return sql, pa.float64() if kind.is_number and not exact else field.type

    def read(self, table: SqlTable, request: Request) -> list[Batches]:
        fields = [table.schema.field(table.schema.names.index(name)) for name in request.columns]
        selected, types = zip(*(self._selected(field, field.name in request.exact) for field in fields), strict=True)
        sql = table.select(selected, request.limit)

        def batches() -> Batches:
            try:
                is_streamed = self.connection.dialect.supports_server_side_cursors
                adbc = self._adbc(sql, types, request) if self._can_use_adbc() and not request.limit else None
                for arrays in adbc or self._fetched(sql, types, request.batch_rows, stream_results=is_streamed):
                    yield batch_of(arrays, request.columns)
            except _MisfitError as misfit:
                raise self._refitted(table, fields[misfit.position], misfit.value, request) from None

        return [batches()]

    @staticmethod
    def _refitted(table: SqlTable, field: pa.Field, value: Any, request: Request) -> Exception:
        if field.name not in request.exact and kind_of(field.type).is_number:
            return TextAsNumberError(field.name, value)
        wider = driver_types.widened(field)
        if wider is None or (field.name not in request.exact and wider.type == pa.string()):
            return DataError(
                f"Column {field.name!r} has the value {value!r}, which is no {field.type}. "
                "Correct it, or leave it out with `where`."
            )
        table.schema = table.schema.set(table.schema.names.index(field.name), wider)
        return RestartError(
            f"Column {field.name!r} has the value {value!r}, which is no {field.type}. Cast it in a `query`."
        )

    def query(self, sql: str, types: Sequence[pa.DataType], is_large: bool = False) -> Batches:
        # A cursor would cost PostgreSQL its parallel plan.
        wants_cursor = is_large or self.dialect.name != "postgresql"
        is_streamed = wants_cursor and self.connection.dialect.supports_server_side_cursors
        try:
            for arrays in self._fetched(sql, types, max(256, (1 << 19) // len(types)), stream_results=is_streamed):
                yield batch_of(arrays, [str(position) for position in range(len(types))])
        except _MisfitError as misfit:
            raise DataError(
                f"A key column has the value {misfit.value!r}, unlike its others. Use strategy='stream'."
            ) from None

    def _fetched(
        self, sql: str, types: Sequence[pa.DataType], batch_rows: int, stream_results: bool
    ) -> Iterator[list[pa.Array]]:
        step = min(batch_rows, max(16, _FETCHED_VALUES // len(types)))
        pieces: list[list[pa.Array]] = []
        with self._reading():
            result = self._run(sql, stream_results=stream_results, max_row_buffer=step)
            # Without a server-side cursor SQLAlchemy has fetched nothing ahead, and the driver's tuples are faster.
            fetch = result.fetchmany if stream_results else result.cursor.fetchmany
            while rows := fetch(step):
                pieces.append(_columns(rows if isinstance(rows[0], tuple) else list(map(tuple, rows)), types))
                if len(pieces) * step >= batch_rows:
                    yield [pa.concat_arrays(each) for each in zip(*pieces, strict=True)]
                    pieces = []
            result.close()
            self._result = None
        if pieces:
            yield [pa.concat_arrays(each) for each in zip(*pieces, strict=True)]

    def _can_use_adbc(self) -> bool:
        """Only for a URL: an engine may carry settings that a second connection would lack."""
        is_plain = self._from_url and self.dialect.name == "postgresql"
        return is_plain and importlib.util.find_spec("adbc_driver_postgresql") is not None

    def _adbc(self, sql: str, types: Sequence[pa.DataType], request: Request) -> Iterator[list[pa.Array]]:
        import adbc_driver_postgresql.dbapi

        uri = self._url.set(drivername="postgresql").render_as_string(hide_password=False).replace("+", "%20")
        with self._reading():
            snapshot = self._run("SELECT pg_export_snapshot()").scalar()
            with (
                adbc_driver_postgresql.dbapi.connect(uri, autocommit=True) as connection,
                connection.cursor() as cursor,
            ):
                for statement in (
                    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
                    f"SET TRANSACTION SNAPSHOT '{snapshot}'",
                ):
                    cursor.adbc_statement.set_sql_query(statement)
                    cursor.adbc_statement.execute_update()
                cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(_ADBC_BATCH_BYTES)})
                cursor.execute(sql)
                for batch in cursor.fetch_record_batch():
                    arrays = [
                        _cast(position, plain(array), kind)
                        for position, (array, kind) in enumerate(zip(batch.columns, types, strict=True))
                    ]
                    for start in range(0, batch.num_rows, request.batch_rows):
                        yield [array.slice(start, request.batch_rows) for array in arrays]

    @contextmanager
    def recoverable(self) -> Iterator[None]:
        if self.dialect.name != "postgresql":
            yield
            return
        with self._reading():
            release = savepoint(self.connection)
        try:
            yield
        finally:
            with suppress(sa.exc.SQLAlchemyError):  # a dead connection has raised already, or will next
                release()

    def close(self) -> None:
        # The connection may be dead, and that must not hide the error that is on its way.
        with suppress(Exception), self._cleanup:
            if self._result is not None and not self._result.closed:
                if self._owned and self.is_server and self._result.context.execution_options.get("stream_results"):
                    self.connection.invalidate()  # closing the cursor would first fetch all that is left
                else:
                    self._result.close()


class _MisfitError(DataError):
    def __init__(self, position: int, value: Any) -> None:
        super().__init__(f"The value {value!r} is unlike its column's others.")
        self.position, self.value = position, value


def _cast(position: int, array: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return array.cast(kind)
    except pa.ArrowInvalid:
        raise _MisfitError(position, array.drop_null()[0].as_py()) from None


def _columns(rows: list[tuple[Any, ...]], types: Sequence[pa.DataType]) -> list[pa.Array]:
    # One call converts whole rows. It would truncate a float in an integer field, so other types are done apart.
    if all(kind in _STRUCT_SAFE for kind in types):
        with suppress(*driver_types.CONVERSION_ERRORS):
            return list(pa.array(rows, pa.struct([(str(at), kind) for at, kind in enumerate(types)])).flatten())
    arrays = []
    for position, (values, kind) in enumerate(zip(zip(*rows, strict=True), types, strict=True)):
        try:
            arrays.append(driver_types.converted(values, kind))
        except driver_types.CONVERSION_ERRORS:
            raise _MisfitError(position, driver_types.offender(values, kind)) from None
    return arrays
