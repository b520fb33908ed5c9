"""Converts pandas' periods and intervals, which Arrow stores as numbers, to the labels that pandas prints."""

import json
from typing import Any

import pyarrow as pa

from streamreg.arrays import texts, value_type
from streamreg.errors import SourceError
from streamreg.sources.source import RequiredColumns

LABELS = pa.dictionary(pa.int32(), pa.string())


def _extension(column: pa.Field) -> tuple[str, bytes]:
    """Return the name and the parameters of an extension type. Until pandas is loaded, they are field metadata."""
    kind = value_type(column.type)
    if isinstance(kind, pa.ExtensionType):
        return kind.extension_name, kind.__arrow_ext_serialize__()
    metadata = column.metadata or {}
    return metadata.get(b"ARROW:extension:name", b"").decode(), metadata.get(b"ARROW:extension:metadata", b"")


def has_labels(column: pa.Field, wanted: RequiredColumns) -> bool:
    return _extension(column)[0] in ("pandas.period", "pandas.interval") and not wanted.was_number(column.name)


def _names(column: pa.Field, values: pa.Array) -> list[str | None]:
    try:
        import pandas as pd
    except ImportError:
        raise SourceError(f"Column {column.name!r} holds pandas periods or intervals. Install pandas.") from None
    name, parameters = _extension(column)
    options = json.loads(parameters)

    def restore(value: Any) -> Any:
        if name == "pandas.period":
            return pd.Period(ordinal=value, freq=options["freq"])
        return pd.Interval(*pd.Index(value), options["closed"])  # as pandas' own timestamps or durations

    items = [tuple(item.values()) if isinstance(item, dict) else item for item in values.to_pylist()]
    names = {item: str(restore(item)) for item in set(items) - {None}}
    return [names.get(item) for item in items]


def as_labels(column: pa.Field, array: pa.Array) -> pa.Array:
    """Convert a column of periods or intervals, or a dictionary of them, to the type LABELS."""
    if not pa.types.is_dictionary(array.type):
        stored = getattr(array, "storage", array)
        if pa.types.is_struct(stored.type):
            return texts(_names(column, stored)).dictionary_encode()
        array = stored.dictionary_encode()
    names = texts(_names(column, getattr(array.dictionary, "storage", array.dictionary)))
    return pa.DictionaryArray.from_arrays(array.indices.cast(pa.int32()), names)
