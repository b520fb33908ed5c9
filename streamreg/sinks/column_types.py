"""Tells whether a column of a table can take new values as they are."""

from collections.abc import Iterable

import pyarrow as pa

from streamreg.arrays import decode, is_text, value_type
from streamreg.formula.kinds import Kind, kind_of


def _round_trips(values: pa.Array, stored: pa.DataType) -> bool:
    try:
        return bool(values.cast(stored).cast(values.type).equals(values))
    except pa.ArrowException:
        return values.null_count == len(values)


def _family(kind: pa.DataType) -> Kind:
    found = kind_of(kind)
    return Kind.FLOAT if found.is_number else Kind.DATE if found.is_date else found


def holds(stored: pa.DataType | None, kind: pa.DataType, chunks: Iterable[pa.Array]) -> bool:
    """`stored` is None for a type that Arrow has no like of, which is left to the database to judge."""
    kind = value_type(kind)
    if stored is None or stored == kind or is_text(stored) or pa.types.is_null(kind):
        return True
    if pa.types.is_duration(kind):  # where there is no interval, SQLAlchemy keeps it as a time since 1970
        return kind_of(stored) in (Kind.DURATION, Kind.OTHER, Kind.TIMESTAMP)
    if not is_text(kind) and _family(stored) != _family(kind):
        return False
    if pa.types.is_floating(kind):  # by type, so that a job does not start to fail on the first night with a fraction
        return bool(pa.types.is_floating(stored) and stored.bit_width >= kind.bit_width)
    if pa.types.is_timestamp(kind) and pa.types.is_timestamp(stored) and stored.unit in ("us", "ns"):
        return True
    if pa.types.is_decimal(kind) and stored == pa.float64():
        return bool(kind.precision <= 15)
    return all(_round_trips(decode(chunk), stored) for chunk in chunks)


def in_stored_zone(kind: pa.DataType, stored: pa.DataType | None) -> pa.DataType:
    """A database would convert between zoned and plain times in its session's zone. Plain ones here are in UTC."""
    if not pa.types.is_timestamp(kind):
        return kind
    is_zoned = stored.tz if stored is not None and pa.types.is_timestamp(stored) else kind.tz
    return pa.timestamp(kind.unit, "UTC" if is_zoned else None)
