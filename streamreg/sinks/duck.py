"""Writes to DuckDB."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import duckdb
import pyarrow as pa

from streamreg.errors import OutputError
from streamreg.formula.kinds import kinds_of
from streamreg.sinks.base import Delivery, Sink, check_appendable
from streamreg.sources.base import first_line
from streamreg.sources.duck import catalog_names, in_transaction
from streamreg.sources.table import TableName, quoted_name
from streamreg.sqlgen.dialects import DUCKDB

_ROWS = "streamreg_new_rows"


class DuckSink(Sink):
    def __init__(self, connection: duckdb.DuckDBPyConnection, opened: bool) -> None:
        self._connection, self._opened = connection, opened

    def tables(self, schema: TableName) -> list[str]:
        return catalog_names(self._connection, "table", schema)

    def views(self, schema: TableName) -> list[str]:
        return catalog_names(self._connection, "view", schema)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """A transaction that the user has open is joined, and is theirs to commit."""
        connection = self._connection
        try:
            if in_transaction(connection):
                yield
                return
            connection.begin()
            try:
                yield
                connection.commit()
            except BaseException:
                with suppress(duckdb.Error):
                    connection.rollback()
                raise
        except duckdb.Error as error:
            raise OutputError(
                f"Cannot write to the DuckDB database: {first_line(error)}. Nothing was changed."
            ) from None

    def _statement(self, delivery: Delivery, if_exists: str) -> str:
        found = self.existing(delivery.name, if_exists)
        name = quoted_name(DUCKDB, found or delivery.name)
        if not (found and if_exists == "append"):
            return f"CREATE OR REPLACE TABLE {name} AS"
        check_appendable(delivery, dict(kinds_of(self._connection.sql(f"FROM {name} LIMIT 0").to_arrow_table().schema)))
        return f"INSERT INTO {name} BY NAME"

    def write(self, deliveries: list[Delivery], if_exists: str) -> None:
        with self._transaction():
            # All is checked first, since a transaction of the user's cannot be undone in part.
            statements = [self._statement(delivery, if_exists) for delivery in deliveries]
            for delivery, statement in zip(deliveries, statements, strict=True):
                self._connection.register(_ROWS, pa.RecordBatchReader.from_batches(delivery.schema, delivery.batches))
                try:
                    self._connection.execute(f"{statement} SELECT * FROM {_ROWS}").fetchall()
                finally:
                    with suppress(duckdb.Error):
                        self._connection.unregister(_ROWS)

    def create_view(self, name: TableName, select: str, if_exists: str) -> None:
        with self._transaction():
            self._connection.execute(
                f"CREATE OR REPLACE VIEW {quoted_name(DUCKDB, self.existing(name, if_exists, True) or name)} AS "
                f"{select}"
            )

    def close(self) -> None:
        if self._opened:
            self._connection.close()
