"""What writing to a database needs, whatever the driver."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from streamreg.errors import OutputError
from streamreg.formula.kinds import Kind
from streamreg.names import Names, fold, listing
from streamreg.sources.table import TableName

IF_EXISTS = ("error", "replace", "append")


@dataclass(frozen=True)
class Delivery:
    name: TableName
    schema: pa.Schema
    batches: Iterable[pa.RecordBatch]


class Sink:
    """Each call takes effect whole or not at all."""

    def tables(self, schema: TableName) -> list[str]:
        raise NotImplementedError

    def views(self, schema: TableName) -> list[str]:
        raise NotImplementedError

    def write(self, deliveries: list[Delivery], if_exists: str) -> None:
        raise NotImplementedError

    def create_view(self, name: TableName, select: str, if_exists: str) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def existing(self, name: TableName, if_exists: str, as_view: bool = False) -> TableName | None:
        """The table or view that the name means, if there is one. A table never replaces a view, nor a view a table."""
        kinds = {"table": self.tables(name[:-1]), "view": self.views(name[:-1])}
        for kind, names in kinds.items():
            if (found := Names(names, kind).find(name[-1])) is None:
                continue
            if (kind == "view") != as_view:
                raise OutputError(f"{found} already exists, and is a {kind}. Choose another name.")
            if if_exists == "error":
                remedies = "'replace'" if as_view else "'replace' or 'append'"
                raise OutputError(
                    f"The {kind} {found} already exists. Choose another name, or set if_exists (--if-exists) to "
                    f"{remedies}."
                )
            return (*name[:-1], found)
        return None


def check_appendable(delivery: Delivery, columns: dict[str, Kind]) -> None:
    kinds, table = {fold(name): kind for name, kind in columns.items()}, delivery.name[-1]
    if absent := [name for name in delivery.schema.names if fold(name) not in kinds]:
        raise OutputError(
            f"Cannot append to {table}: it lacks the columns {listing(absent)}. Choose another table, or replace it."
        )
    for field in delivery.schema:
        has_fractions = pa.types.is_floating(field.type) or getattr(field.type, "scale", 0) > 0
        if {Kind.INTEGER: has_fractions, Kind.DATE: pa.types.is_timestamp(field.type)}.get(kinds[fold(field.name)]):
            raise OutputError(
                f"Cannot append to {table}: its column {field.name!r} would round {field.type} values. "
                "Widen that column, or replace the table."
            )
