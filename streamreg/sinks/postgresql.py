"""Writes to PostgreSQL."""

from contextlib import suppress

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import DOMAIN

from streamreg.errors import OutputError
from streamreg.sinks.sink import StoredTypes, WritePlan
from streamreg.sinks.sql_types import sql_type
from streamreg.sinks.sqlalchemy_sink import AlchemySink
from streamreg.sources.backends.postgresql import PostgreSql
from streamreg.sources.source import RequiredColumns
from streamreg.sql.expressions import SOURCE
from streamreg.sql.table_names import TableName, stored_name

# All that dropping a view would lose, beyond what the server refuses to drop.
_ATTACHMENTS = """
SELECT relacl IS NOT NULL OR pg_get_userbyid(relowner) <> current_user OR relhastriggers
       OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attacl IS NOT NULL)
       OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND rulename <> '_RETURN')
       OR EXISTS (SELECT FROM pg_description WHERE objoid = c.oid),
       array_to_string(reloptions, ', ')
FROM pg_class c WHERE oid = {}"""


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
        kind = sql_type(field).compile(self._connection.dialect)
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
