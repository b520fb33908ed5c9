"""SQLite, whose columns may hold any type."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from streamreg.sources.backends.common import Backend
from streamreg.sql.table_names import TableName


class Sqlite(Backend):
    is_server = False

    def begin_reading(self, is_idle: bool, undo: ExitStack) -> bool:
        undo.callback(self.run, f"PRAGMA query_only = {self.run('PRAGMA query_only').scalar()}")
        self.run("PRAGMA query_only = 1")
        if not self.driver.in_transaction:
            self.run("BEGIN")
            undo.callback(self.driver.rollback)
        return True

    def begin_writing(self, undo: ExitStack) -> bool:
        if self.driver.in_transaction:
            return False
        self.run("BEGIN IMMEDIATE")  # the driver would begin only at the first insert
        return True

    def is_stored(self, table: TableName) -> bool:
        catalogs = "(SELECT type, name FROM sqlite_master UNION ALL SELECT type, name FROM sqlite_temp_master)"
        kinds = self.run(f"SELECT type FROM {catalogs} WHERE name = {self.dialect.text(table[-1])}").scalars().all()
        return len(table) == 1 and list(kinds) == ["table"]

    def identity(self) -> Sequence[Any] | None:
        path = self.run("SELECT file FROM pragma_database_list WHERE name = 'main'").scalar()
        return [os.path.realpath(path)] if path else None

    def declared_types(self, table: TableName | None) -> dict[str, str]:
        sql = f"SELECT name, upper(type) FROM pragma_table_info({self.dialect.text(table[-1])})" if table else None
        return dict(self.run(sql).all()) if sql else {}

    def cascades(self, table: TableName) -> list[str]:
        sql = (
            "SELECT DISTINCT m.name FROM sqlite_master m, pragma_foreign_key_list(m.name) k, pragma_foreign_keys p "
            f'WHERE p.foreign_keys AND lower(k."table") = lower({self.dialect.text(table[-1])}) '
            "AND k.on_delete NOT IN ('NO ACTION', 'RESTRICT')"
        )
        return list(self.run(sql).scalars())
