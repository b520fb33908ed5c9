"""Plans a write to a database, whatever the driver.

A table that exists is never dropped. To replace it is to delete its rows and bring its columns into line, so that its
grants, indexes and triggers stay.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from streamreg.arrays import is_text
from streamreg.errors import OutputError
from streamreg.formula.kinds import Kind, kind_of
from streamreg.names import Names, listing
from streamreg.sinks.column_types import holds, in_stored_zone
from streamreg.sinks.outputs import OutputKind, unnamed_column
from streamreg.sql.dialects import Dialect
from streamreg.sql.table_names import TableName, find_table, stored_name

IF_EXISTS = ("error", "replace", "append")
StoredTypes = dict[str, pa.DataType | None]


@dataclass(frozen=True)
class TableWrite:
    name: TableName
    kind: OutputKind
    schema: pa.Schema
    read: Callable[[], Iterable[pa.RecordBatch]]


@dataclass(frozen=True, eq=False)
class WritePlan:
    """A plan is a write that has been checked against the database, with every name as the database has it."""

    name: TableName
    action: str  # "create", "replace" or "append"
    schema: pa.Schema
    batches: Iterable[pa.RecordBatch]
    added: list[pa.Field]
    retyped: list[pa.Field]
    dropped: list[str]


class Sink:
    """Each call takes effect whole or not at all."""

    dialect: Dialect

    def tables(self, schema: TableName) -> list[str]:
        raise NotImplementedError

    def views(self, schema: TableName) -> list[str]:
        raise NotImplementedError

    def columns(self, name: TableName) -> StoredTypes:
        raise NotImplementedError

    def ignores_case(self) -> bool:
        raise NotImplementedError

    def indexed_columns(self, name: TableName) -> set[str]:
        raise NotImplementedError

    def cascades(self, name: TableName) -> list[str]:
        """Return the tables whose rows would change if this one's were deleted."""
        return []

    def _write(self, writes: list[WritePlan]) -> None:
        raise NotImplementedError

    def _write_view(self, name: TableName, select: str, columns: list[str], exists: bool) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def write(self, table_writes: list[TableWrite], if_exists: str) -> None:
        writes = [self._plan(table_write, if_exists) for table_write in table_writes]
        if len({write.name for write in writes}) < len(writes):
            raise OutputError(
                f"The database would cut both tables' names to {writes[0].name[-1]}. Choose a shorter name."
            )
        self._write(writes)

    def create_view(self, name: TableName, kind: OutputKind, select: str, columns: list[str], if_exists: str) -> None:
        found = self.existing(name, kind, if_exists, as_view=True)
        self._write_view(found or self._new_name(name), select, columns, exists=found is not None)

    def _new_name(self, name: TableName) -> TableName:
        return tuple(stored_name(self.dialect, part) for part in name)

    def existing(self, name: TableName, kind: OutputKind, if_exists: str, as_view: bool = False) -> TableName | None:
        """Find the table or view that the name means. A table never replaces a view, nor a view a table."""
        schema = self._new_name(name)[:-1]
        for what, names in (("table", self.tables(schema)), ("view", self.views(schema))):
            if (found := find_table(self.dialect, name[-1], names, self.ignores_case())) is None:
                continue
            if (what == "view") != as_view:
                raise OutputError(f"{found} already exists, and is a {what}. Choose another name.")
            if if_exists == "error":
                remedies = "'replace'" if as_view else "'replace' or 'append'"
                raise OutputError(
                    f"The {what} {found} already exists. Choose another name, or set if_exists (--if-exists) to "
                    f"{remedies}."
                )
            if if_exists == "replace" and not kind.describes(list(self.columns((*schema, found)))):
                raise OutputError(
                    f"The {what} {found} does not hold earlier {kind.name}, so it is not replaced. "
                    "Choose another name, or drop it yourself."
                )
            return (*schema, found)
        return None

    def _plan(self, table_write: TableWrite, if_exists: str) -> WritePlan:
        found = self.existing(table_write.name, table_write.kind, if_exists)
        stored = {} if found is None else self.columns(found)
        names = Names(list(stored))

        def name_for(position: int, name: str) -> str:
            kept = stored_name(self.dialect, name or unnamed_column(position))
            return next((match for match in map(names.find, (name, kept)) if match is not None), kept)

        fields = [each.with_name(name_for(position, each.name)) for position, each in enumerate(table_write.schema)]
        schema = pa.schema([each.with_type(in_stored_zone(each.type, stored.get(each.name))) for each in fields])

        def batches() -> Iterator[pa.RecordBatch]:
            return (batch.rename_columns(schema.names).cast(schema) for batch in table_write.read())

        def is_held(position: int) -> bool:
            chunks = (batch.column(position) for batch in table_write.read())
            return holds(stored.get(fields[position].name), fields[position].type, chunks)

        if found is None:
            return WritePlan(self._new_name(table_write.name), "create", schema, batches(), [], [], [])
        added = [field for field in fields if field.name not in stored]
        misfits = [field for position, field in enumerate(fields) if not is_held(position)]
        if if_exists == "append":
            _check_appendable(found[-1], added, misfits)
            return WritePlan(found, "append", schema, batches(), [], [], [])
        if others := self.cascades(found):
            raise OutputError(
                f"Replacing {found[-1]} would change rows of {listing(others)}, which depend on it. "
                "Choose another name, or append."
            )
        retyped = [field for field in fields if field in misfits or _was_text(stored.get(field.name), field)]
        # A column that is no longer written goes, unless it is a user's or has their index. Then it is left NULL.
        unused = [name for name in table_write.kind.owned(list(stored)) if name not in schema.names]
        dropped = sorted(set(unused) - self.indexed_columns(found)) if unused else []
        return WritePlan(found, "replace", schema, batches(), added, retyped, dropped)


def _was_text(stored: pa.DataType | None, field: pa.Field) -> bool:
    kind = kind_of(field.type)
    return stored is not None and is_text(stored) and (kind.is_date or kind in (Kind.FLOAT, Kind.INTEGER))


def _check_appendable(table: str, added: list[pa.Field], misfits: list[pa.Field]) -> None:
    if added:
        raise OutputError(
            f"Cannot append to {table}: it lacks the columns {listing([field.name for field in added])}. "
            "Choose another table, or replace it."
        )
    if misfits:
        raise OutputError(
            f"Cannot append to {table}: its column {misfits[0].name!r} would round or alter {misfits[0].type} values. "
            "Widen that column, or replace the table."
        )
