"""Refuses values of a key that could not be told apart, or shown."""

import unicodedata
from collections.abc import Iterable

import pyarrow as pa

from streamreg.arrays import is_text
from streamreg.errors import DataError
from streamreg.formula.values import as_float

_FIRST_DAY, _LAST_DAY = -719_162, 2_932_897  # the years 1 to 9999, in days since 1970


def find_accented(values: pa.Array) -> list[str]:
    """Return the values that Unicode may have a second spelling for."""
    if not is_text(values.type):
        return []
    import pyarrow.compute as pc

    return values.filter(pc.invert(pc.string_is_ascii(values))).unique().to_pylist()


def check_spellings(name: str, values: Iterable[str]) -> None:
    """An accented letter can be stored as one code point or as two, which look the same."""
    spellings: dict[str, str] = {}
    for value in values:
        if (other := spellings.setdefault(unicodedata.normalize("NFC", value), value)) != value:
            raise DataError(
                f"{name} has the value {value!r} in two Unicode spellings, {other!a} and {value!a}. Make them one in "
                f"a `query`: with nfc_normalize({name}) for files, frames and DuckDB, normalize({name}) in PostgreSQL."
            )


def check_key(name: str, values: pa.Array) -> None:
    check_spellings(name, find_accented(values))
    if pa.types.is_date(values.type) or pa.types.is_timestamp(values.type):
        days = as_float(name, values.drop_null())
        if not ((days >= _FIRST_DAY) & (days <= _LAST_DAY)).all():
            raise DataError(
                f"{name} has a date that is infinite, or outside the years 1 to 9999. "
                "Correct those rows, or leave them out with `where`."
            )
