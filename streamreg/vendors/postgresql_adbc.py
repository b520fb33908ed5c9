"""Fetches rows from PostgreSQL as Arrow, through its ADBC driver."""

import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.arrays import is_text, null_mask, plain, raw_values, to_arrow
from streamreg.formula.values import as_float
from streamreg.sources.driver_types import MisfitError

LAST_YEAR = 200_000  # stands in for infinity, which the driver would wrap around
_FINITE_DAYS = (-2_440_000, (LAST_YEAR - 1971) * 365)  # since 1970: what lies between the two stand-ins
_BATCH_BYTES = 4 << 20


def is_installed() -> bool:
    return importlib.util.find_spec("adbc_driver_postgresql") is not None


def fetch(
    parameters: Mapping[str, Any], snapshot: str, sql: str, types: Sequence[pa.DataType]
) -> Iterator[list[pa.Array]] | None:
    """Return the result of a query in this snapshot, or None if the server gives no connection to it."""
    from adbc_driver_postgresql import dbapi

    escaped = {key: str(value).replace("\\", "\\\\").replace("'", "\\'") for key, value in parameters.items() if value}
    address = " ".join(f"{key}='{value}'" for key, value in escaped.items())
    with ExitStack() as opened:
        try:
            cursor = opened.enter_context(opened.enter_context(dbapi.connect(address, autocommit=True)).cursor())
            for statement in (
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
                f"SET TRANSACTION SNAPSHOT '{snapshot}'",
            ):
                cursor.adbc_statement.set_sql_query(statement)
                cursor.adbc_statement.execute_update()
        except dbapi.Error:
            return None
        return _batches(opened.pop_all(), cursor, sql, types)


def _batches(opened: ExitStack, cursor: Any, sql: str, types: Sequence[pa.DataType]) -> Iterator[list[pa.Array]]:
    with opened:
        cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)})
        cursor.execute(sql)
        for batch in cursor.fetch_record_batch():
            pairs = enumerate(zip(batch.columns, types, strict=True))
            yield [_cast(position, plain(array), kind) for position, (array, kind) in pairs]


def _cast(position: int, array: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return _with_infinities(array.cast(kind))
    if not (pa.types.is_decimal(kind) and is_text(array.type)):
        return array.cast(kind)
    import pyarrow.compute as pc

    # NUMERIC arrives as text. Arrow's cast would wrap a number that has too many digits.
    fits = pc.match_substring_regex(array, rf"^-?0?\d{{0,{kind.precision - kind.scale}}}(\.\d{{0,{kind.scale}}}0*)?$")
    if len(odd := array.filter(pc.invert(fits))):
        raise MisfitError(position, odd[0].as_py())
    return array.cast(kind)


def _with_infinities(dates: pa.Array) -> pa.Array:
    """Give the stand-ins the greatest value of their type, as DuckDB sends an infinite date."""
    days, values = as_float("", dates), raw_values(dates)
    is_infinite = (days < _FINITE_DAYS[0]) | (days > _FINITE_DAYS[1])
    if not is_infinite.any():
        return dates
    values = np.where(is_infinite, np.sign(values) * np.iinfo(values.dtype).max, values)
    return to_arrow(values, null_mask(dates)).view(dates.type)
