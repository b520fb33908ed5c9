"""Converts the Arrow columns that other programs hand over to the form in which a scan reads them."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from streamreg.arrays import plain
from streamreg.formula.declared import order_of, with_order
from streamreg.sources.pandas_types import LABELS, as_labels, has_labels
from streamreg.sources.source import RequiredColumns


def is_ordered(column: pa.Field) -> bool:
    return bool(pa.types.is_dictionary(column.type) and column.type.ordered)


def plain_column(column: pa.Field, array: pa.Array, wanted: RequiredColumns) -> pa.Array:
    return as_labels(column, array) if has_labels(column, wanted) else plain(array)


def plain_field(column: pa.Field, chunks: Iterable[pa.Array], wanted: RequiredColumns) -> pa.Field:
    """Describe what `plain_column` gives. The chunks are looked at only for the order of a dictionary."""
    kind = LABELS if has_labels(column, wanted) else plain(pa.nulls(0, column.type)).type
    if order := order_of(column):  # the column comes from earlier predictions
        return with_order(pa.field(column.name, kind), order)
    if not is_ordered(column):
        return pa.field(column.name, kind)
    dictionaries = (plain_column(column, chunk, wanted).dictionary for chunk in chunks)
    return with_order(pa.field(column.name, kind), (level for each in dictionaries for level in each.to_pylist()))


def pandas_types(metadata: dict[str, Any] | None) -> dict[str, str]:
    """Return each column's type in the pandas frame that a file was written from."""
    return {each.get("field_name"): each.get("pandas_type") for each in (metadata or {}).get("columns", ())}


def with_pandas_categories(schema: pa.Schema, metadata: dict[str, Any] | None, wanted: RequiredColumns) -> pa.Schema:
    """Parquet keeps a pandas category of numbers as numbers, and says so only in its metadata."""
    marked = {
        name for name, kind in pandas_types(metadata).items() if kind == "categorical" and not wanted.was_number(name)
    }
    return pa.schema([with_order(each, order_of(each)) if each.name in marked else each for each in schema])
