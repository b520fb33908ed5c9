"""What a column's type means to a model."""

from enum import StrEnum

import pyarrow as pa

from streamreg.arrays import is_text
from streamreg.formula.declared import is_category


class Kind(StrEnum):
    INTEGER = "integer"
    DECIMAL = "decimal"
    FLOAT = "float"
    SINGLE = "single"  # float32 or narrower
    BOOLEAN = "boolean"
    DURATION = "duration"
    DATE = "date"
    TIMESTAMP = "timestamp"
    ZONED = "zoned"
    TEXT = "text"
    CODED = "coded"  # categorical, and not text: bytes, times of day, a dictionary of numbers
    NULL = "null"  # it has no values, so its type is unknown
    OTHER = "other"

    @property
    def is_categorical(self) -> bool:
        return self in (Kind.TEXT, Kind.CODED)

    @property
    def is_number(self) -> bool:
        return self in (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT, Kind.SINGLE)

    @property
    def is_date(self) -> bool:
        return self in (Kind.DATE, Kind.TIMESTAMP, Kind.ZONED)

    @property
    def is_float(self) -> bool:
        return self in (Kind.FLOAT, Kind.SINGLE)


def kind_of(arrow: pa.DataType) -> Kind:
    types = pa.types
    if isinstance(arrow, pa.BaseExtensionType):
        return kind_of(arrow.storage_type)
    if types.is_run_end_encoded(arrow):
        return kind_of(arrow.value_type)
    if types.is_dictionary(arrow):
        return Kind.TEXT if is_text(arrow.value_type) else Kind.CODED
    if types.is_timestamp(arrow):
        return Kind.ZONED if arrow.tz else Kind.TIMESTAMP
    tests = [
        (arrow == pa.float64(), Kind.FLOAT),
        (types.is_null(arrow), Kind.NULL),
        (types.is_floating(arrow), Kind.SINGLE),
        (types.is_integer(arrow), Kind.INTEGER),
        (types.is_decimal(arrow), Kind.DECIMAL),
        (types.is_boolean(arrow), Kind.BOOLEAN),
        (types.is_duration(arrow), Kind.DURATION),
        (types.is_date(arrow), Kind.DATE),
        (is_text(arrow), Kind.TEXT),
        (types.is_nested(arrow) or types.is_interval(arrow), Kind.OTHER),
    ]
    return next((kind for matches, kind in tests if matches), Kind.CODED)


def kinds_of(schema: pa.Schema) -> list[tuple[str, Kind]]:
    kinds = [(field, kind_of(field.type)) for field in schema]
    return [(field.name, Kind.CODED if is_category(field) and kind != Kind.TEXT else kind) for field, kind in kinds]
