"""Codes for the values of key columns, against Python's own equality and order."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from streamreg import DataError
from streamreg.moments.levels import Keys, Levels, Lookup, sort_order

VALUES = {
    "int8": pa.array([-128, 0, 5, None, 127], pa.int8()),
    "int64": pa.array([2**60, 2**60 + 1, -3, None, 0]),
    "uint64": pa.array([2**64 - 1, 2**63 + 1, 1, None, 0], pa.uint64()),
    "float": pa.array([0.1, -2.5, float("inf"), None, 5e-324]),
    "bool": pa.array([True, None, False]),
    "text": pa.array(["a", "A", "a ", "", None, "é"]),
    "large text": pa.array(["b", None, "a"], pa.large_string()),
    "date": pa.array([dt.date(2024, 2, 29), None, dt.date(1900, 1, 1)]),
    "timestamp": pa.array([dt.datetime(2024, 1, 1), dt.datetime(1969, 1, 1, 0, 0, 1), None], pa.timestamp("s")),
    "decimal": pa.array([Decimal("1.10"), None, Decimal("-7.25")]),
}


@pytest.mark.parametrize("is_dictionary", [False, True])
@pytest.mark.parametrize("kind", VALUES)
def test_codes_stand_for_the_values_that_rows_have(kind, is_dictionary):
    random, values, levels, seen = np.random.default_rng(0), VALUES[kind], Levels(), set()
    source = values.dictionary_encode() if is_dictionary else values
    for most, size in ((1, 3), (2, 200), (len(values), 200), (len(values), 200)):
        column = source.take(random.integers(0, most, size + 1))[1:]
        codes = levels.encode(column)
        seen |= set(column.to_pylist())
        known = levels.values().to_pylist()
        assert [known[code] for code in codes] == column.to_pylist()
        assert len(levels) == len(known) == len(seen)
        assert levels.find(source).tolist() == [
            known.index(each) if each in seen else -1 for each in values.to_pylist()
        ]


def test_nan_is_null_and_zero_has_no_sign():
    nan, null, zero, negative = Levels().encode(pa.array([float("nan"), None, 0.0, -0.0]))
    assert nan == null != zero == negative


def test_codes_survive_a_wider_type():
    levels = Levels()
    null = levels.encode(pa.nulls(1))[0]
    two, one = levels.encode(pa.array([2, 1], pa.int8()))
    assert levels.encode(pa.array([1.0, None, 2.5, 2.0])).tolist() == [one, null, 3, two]


def test_values_are_found_across_types():
    levels = Levels(pa.array([3, 1]))
    assert levels.find(pa.array([1.0, 1.5, 3.0, 1e30, None])).tolist() == [1, -1, 0, -1, -1]
    assert len(levels) == 2


def test_text_and_numbers_are_not_mixed():
    with pytest.raises(DataError, match="Cast it to one type"):
        Levels(pa.array([1])).encode(pa.array(["1"]))


def columns_of(random, size):
    return [VALUES[kind].take(random.integers(0, len(VALUES[kind]), size)) for kind in ("text", "int64", "bool")]


def rows_of(columns):
    return list(zip(*(each.to_pylist() for each in columns), strict=True))


@pytest.mark.parametrize("width", [1, 2, 3])
def test_keys_stand_for_distinct_rows(random, width):
    keys, seen = Keys(width), set()
    for size in (2, 10, 40):
        columns, probes = columns_of(random, size)[:width], columns_of(random, 50)[:width]
        codes, known = keys.encode(columns, size), rows_of(keys.values())
        seen |= set(rows_of(columns))
        assert [known[code] for code in codes] == rows_of(columns)
        assert len(keys) == len(known) == len(seen)
        assert keys.find(probes, 50).tolist() == [known.index(row) if row in seen else -1 for row in rows_of(probes)]


def test_without_columns_every_row_has_one_key():
    keys = Keys(0)
    assert (len(keys), keys.values()) == (1, [])
    assert keys.encode([], 2).tolist() == keys.find([], 2).tolist() == Lookup([]).find([], 2).tolist() == [0, 0]


@pytest.mark.parametrize("width", [1, 2, 3])
def test_a_lookup_gives_positions_in_its_table(random, width):
    columns, probes = columns_of(random, 4 * width**2)[:width], columns_of(random, 80)[:width]
    distinct = list({row: at for at, row in enumerate(rows_of(columns))}.values())
    table = rows_of(columns := [each.take(distinct) for each in columns])
    assert Lookup(columns).find(probes, 80).tolist() == [
        table.index(row) if row in table else -1 for row in rows_of(probes)
    ]


def test_rows_sort_by_value_with_null_last(random):
    rows = rows_of(columns := columns_of(random, 80))
    assert [rows[at] for at in sort_order(columns)] == sorted(
        rows, key=lambda row: [(each is None, each) for each in row]
    )


def test_declared_levels_sort_first():
    column = pa.array(["b", None, "low", "a", "high"])
    assert column.take(sort_order([column], [["low", "unused", "high"]])).to_pylist() == ["low", "high", "a", "b", None]
