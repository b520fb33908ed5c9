"""SQL conditions that choose partitions, written so that a database can answer them from an index or block ranges."""

import datetime as dt
from collections.abc import Sequence
from typing import Any

from streamreg.execution.bound_table import BoundTable
from streamreg.formula.expr import Call, Column
from streamreg.formula.kinds import Kind
from streamreg.formula.transforms.dates import DAY

MOST_LISTED = 2000  # partitions that one condition names


def _timestamp_column(bound: BoundTable) -> str | None:
    """Return the column whose days are the partitions, if that is what they are."""
    partition = bound.design.groups[0]
    if isinstance(partition, Call) and partition.name == DAY and isinstance(column := partition.args[0], Column):
        return bound.compiler.column(column.name)
    return None


def _compare(bound: BoundTable, operator: str, value: Any) -> str:
    compiler, partition = bound.compiler, bound.design.groups[0]
    key = compiler.key(partition)
    if isinstance(partition, Column) and compiler.kind(partition.name) in (Kind.INTEGER, Kind.DECIMAL):
        key = compiler.column(partition.name)
    exact = f"{key} {operator} {compiler.key_literal(partition, value)}"
    if (
        (column := _timestamp_column(bound)) is None
        or compiler.dialect.compares_timestamps_as_text
        or not 1 < value.year < 9999
    ):
        return exact
    # A day wide of the mark, since the literal is read in the session's zone.
    near = value + dt.timedelta(days=1 if operator == "<" else -1)
    return f"({column} {operator} {compiler.dialect.text(f'{near} 00:00:00')} AND {exact})"


def _is_null(bound: BoundTable) -> str:
    return f"{_timestamp_column(bound) or bound.compiler.key(bound.design.groups[0])} IS NULL"


def _test_list(bound: BoundTable, operator: str, values: Sequence[Any]) -> str:
    compiler, partition = bound.compiler, bound.design.groups[0]
    literals = ", ".join(compiler.key_literal(partition, value) for value in values)
    return f"{compiler.key(partition)} {operator} ({literals})"


def from_on(bound: BoundTable, first: Any) -> str:
    return _compare(bound, ">=", first)


def among(bound: BoundTable, partitions: Sequence[Any]) -> str:
    values = [value for value in partitions if value is not None]
    tests = [_is_null(bound)] if len(values) < len(partitions) else []
    if values:
        tests.append(f"({from_on(bound, min(values))} AND {_test_list(bound, 'IN', values)})")
    return " OR ".join(tests) or "1 = 0"


def all_but(bound: BoundTable, partitions: Sequence[Any]) -> str:
    """Choose every other partition: earlier, later, in a gap between these, or NULL."""
    first, last = min(partitions), max(partitions)
    step: Any = {int: 1, dt.date: dt.timedelta(days=1)}.get(type(first))
    if step is None or (span := (last - first) // step) > len(partitions) + MOST_LISTED or last == dt.date.max:
        return f"{_test_list(bound, 'NOT IN', partitions)} OR {_is_null(bound)}"
    gaps = sorted({first + step * at for at in range(span)}.difference(partitions))
    return " OR ".join([_compare(bound, "<", first), from_on(bound, last + step), among(bound, [*gaps, None])])
