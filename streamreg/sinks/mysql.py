"""Writes to MariaDB and MySQL, where creating or altering a table commits."""

import math
import os
import warnings
from contextlib import ExitStack
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from streamreg.errors import OutputError
from streamreg.sinks.sink import StoredTypes, WritePlan
from streamreg.sinks.sql_types import Spelt
from streamreg.sinks.sqlalchemy_sink import AlchemySink
from streamreg.sources.backends.mysql import MySql
from streamreg.sources.source import RequiredColumns
from streamreg.sql.expressions import SOURCE
from streamreg.sql.table_names import TableName

_ROW_KEY = "streamreg_row"  # an invisible primary key, for servers that demand one


class MySqlSink(AlchemySink):
    _backend: MySql

    def _reflect(self, what: str, name: TableName) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Unknown (column definition|schema content)")  # see `columns`
            return super()._reflect(what, name)

    def columns(self, name: TableName) -> StoredTypes:
        sql = f"SELECT column_name FROM information_schema.columns WHERE {self._backend.named(name)}"
        names = self._backend.run(f"{sql} ORDER BY ordinal_position").scalars().all()
        if self._backend.engine_of(name) is None:  # a view, which may no longer bind
            return dict.fromkeys(names)
        types = super().columns(name)
        if set(names).difference(types):  # SQLAlchemy overlooks a column that has a line break in its name
            described = self._backend.describe(f"{self._sql(name)} {SOURCE}", name, RequiredColumns(everything=False))
            types = {field.name: field.type for field in described} | types
        return {column: types.get(column) for column in names if column not in (_ROW_KEY, "my_row_id")}

    def _values(self, column: pa.Array) -> list[Any]:
        values = super()._values(column)  # there is no infinity here
        return [None if isinstance(value, float) and not math.isfinite(value) else value for value in values]

    def _retype(self, name: TableName, field: pa.Field) -> None:
        """MODIFY forgets whatever it is not told again."""
        (before,) = (each for each in self._reflect("get_columns", name) if each["name"] == field.name)
        rules = [" NOT NULL" * (not before["nullable"]), f" DEFAULT {before['default']}" * bool(before["default"])]
        comment = f" COMMENT {self.dialect.text(before['comment'])}" if before.get("comment") else ""
        self._alter(name, f"MODIFY {self._definition(field)}{''.join(rules)}{comment}")

    def _is_written_in_place(self, write: WritePlan) -> bool:
        """Widening a column loses nothing, should the rest fail. It fails itself if the old rows do not convert."""
        if self._backend.engine_of(write.name) != "InnoDB":
            return False
        try:
            for field in write.retyped:
                self._retype(write.name, field)
        except (sa.exc.DataError, sa.exc.OperationalError):
            if self._reflect("get_foreign_keys", write.name):  # which a copy would lack
                raise
            return False
        for field in write.added:
            self._add_column(write.name, field)
        return True

    def _write_view(self, name: TableName, select: str, columns: list[str], exists: bool) -> None:
        with self._transaction():
            sql = f"SELECT security_type FROM information_schema.views WHERE {self._backend.named(name)}"
            kept = f"OR REPLACE SQL SECURITY {self._backend.run(sql).scalar()} " if exists else ""
            self._backend.run(f"CREATE {kept}VIEW {self._sql(name)} AS {select}")

    def _create(self, name: TableName, schema: pa.Schema) -> None:
        settings = "SHOW VARIABLES WHERE variable_name IN ('sql_require_primary_key', 'innodb_force_primary_key')"
        key = sa.Column(_ROW_KEY, Spelt("BIGINT AUTO_INCREMENT INVISIBLE PRIMARY KEY"))
        needs_key = "ON" in self._backend.run(settings).scalars(1).all()
        self._table(name, schema, *[key] * needs_key).create(self._connection)

    def _fill_copy(self, copy: TableName, write: WritePlan) -> None:
        """Fill a new table, with the indexes of the one that it is to replace. Grants go by name, and so stay."""
        run = self._backend.run
        if write.action == "create":
            self._create(copy, write.schema)
        elif run(f"SELECT 1 FROM information_schema.triggers WHERE {self._has_trigger(write.name)}").all():
            raise OutputError(
                f"{write.name[-1]} would have to be written anew, which would lose its trigger. "
                "Give it ENGINE = InnoDB, and columns of the new values' types."
            )
        else:
            run(f"CREATE TABLE {self._sql(copy)} LIKE {self._sql(write.name)}")
        if write.action == "append":
            run(f"INSERT INTO {self._sql(copy)} SELECT * FROM {self._sql(write.name)}")
        self._widen(copy, write)
        self._narrow(copy, write)
        self._insert(copy, write)

    def _has_trigger(self, name: TableName) -> str:
        return self._backend.named(name, "event_object_schema", "event_object_table")

    def _write(self, writes: list[WritePlan]) -> None:
        """An InnoDB table is written in a transaction. Any other is filled beside its place and renamed into it."""
        run, driver, renames = self._backend.run, self._backend.driver, []
        with self._transaction(), ExitStack() as leftovers:
            in_place = list(filter(self._is_written_in_place, writes))
            for write in (write for write in writes if write not in in_place):
                new, old = ((*write.name[:-1], f"streamreg_{os.urandom(6).hex()}") for _ in range(2))
                leftovers.callback(run, f"DROP TABLE IF EXISTS {self._sql(new)}, {self._sql(old)}")
                self._fill_copy(new, write)
                renames += [f"{self._sql(write.name)} TO {self._sql(old)}"] * (write.action != "create")
                renames.append(f"{self._sql(new)} TO {self._sql(write.name)}")
            leftovers.callback(driver.rollback)  # dropping a table would commit
            for write in in_place:
                self._fill(write)
            if renames:
                run(f"RENAME TABLE {', '.join(renames)}")
            driver.commit()
            for write in in_place:
                self._narrow(write.name, write)
