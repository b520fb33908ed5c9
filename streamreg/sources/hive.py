"""Reads folders named key=value, which hold a column that the files under them may lack."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa

from streamreg.arrays import texts

_WHOLE = r"0|-?[1-9]\d*"
# A type is taken only for its usual spellings, so that 007 and very long IDs stay text.
_TYPES = [
    (pa.int64(), "BIGINT", _WHOLE),
    (pa.float64(), "DOUBLE", rf"(?!-?\d{{16}})(-0|{_WHOLE})(\.\d+)?([eE][-+]?\d+)?|nan|NaN"),
    (pa.bool_(), "BOOLEAN", "true|false"),
    (pa.date32(), "DATE", r"\d{4}-\d\d-\d\d"),
    (pa.timestamp("us"), "TIMESTAMP", r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d{1,6})?"),
    (pa.timestamp("us", "UTC"), "TIMESTAMPTZ", r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[-+][\d:]{2,5})"),
]
SQL_TYPES = {kind: name for kind, name, _ in _TYPES}


def folder_values(path: str) -> dict[str, str | None]:
    # pyarrow's HivePartitioning must be told the keys, and importing it loads pandas.
    pairs = [folder.split("=", 1) for folder in path.split(os.sep)[:-1] if "=" in folder[1:]]
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


def writes_null_as_word(writer: str | None) -> bool:
    """Return whether a Parquet writer names the folder of NULLs key=NULL, as DuckDB did before 1.5."""
    version = re.match(r"DuckDB(?: version v(\d+)\.(\d+))?", writer or "")
    return version is not None and (int(version[1] or 0), int(version[2] or 0)) < (1, 5)


def type_of(values: Collection[str]) -> pa.DataType:
    """Return the narrowest type that keeps the values apart. Among numbers or dates, the word NULL is no value."""
    others = [value for value in values if value != "NULL"]
    for kind, _, spelling in _TYPES if others else ():
        with suppress(pa.ArrowInvalid):
            is_spelt_so = all(re.fullmatch(spelling, each) for each in others)
            if is_spelt_so and len(texts(others).cast(kind).unique()) == len(others):
                return kind
    return pa.string()
