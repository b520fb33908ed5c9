"""Dense codes, against a dict."""

import numpy as np
import pytest

from streamreg.numerics.codes import IntIndex, TupleIndex, order_by, positions_by

LEAST, MOST = -(2**63), 2**63 - 1
KEYS = {
    "small": lambda random, step: random.integers(0, 50 * (step + 1), 200),
    "falling": lambda random, step: random.integers(-300 * step, 40, 200),
    "far from zero": lambda random, step: 10**15 + random.integers(-99 * step, 99 * step + 1, 200),
    "close, then scattered": lambda random, step: random.integers(0, 100 if step < 3 else 2**60, 200),
    "anywhere": lambda random, step: random.integers(LEAST, MOST, 200),
    "same low bits": lambda random, step: random.integers(-500, 500, 200) << 48,
    "extremes": lambda random, step: random.choice([5, 0, -1, MOST, LEAST, LEAST + 1][: step + 1], 200),
    "only the least": lambda random, step: LEAST + random.integers(0, step + 1, 200),
}


def assert_codes_are_dense_and_stable(known, keys, codes):
    for key, code in zip(keys, codes.tolist(), strict=True):
        assert known.setdefault(key, code) == code
    assert sorted(known.values()) == list(range(len(known)))


@pytest.mark.parametrize("kind", KEYS)
def test_integers_keep_their_codes_as_the_index_grows(random, kind):
    index, known = IntIndex(), {}
    for step in range(6):
        keys = KEYS[kind](random, step)
        probes = np.concatenate([keys, keys ^ 1, [LEAST, -1, 0, MOST]])
        assert index.find(probes).tolist() == [known.get(key, -1) for key in probes.tolist()]
        assert_codes_are_dense_and_stable(known, keys.tolist(), index.encode(keys))
        assert index.values.tolist() == sorted(known, key=known.get)
        assert index.find(index.values).tolist() == list(range(len(index)))


def test_extending_numbers_keys_in_the_order_given():
    index = IntIndex()
    for fresh in ([9, 2], [], [2**50, -4]):
        index.extend(np.array(fresh, np.int64))
    assert index.find(np.array([9, 2, 2**50, -4, 3])).tolist() == [0, 1, 2, 3, -1]
    assert index.encode(np.empty(0, np.int64)).tolist() == []


@pytest.mark.parametrize("width", [2, 3, 4])
def test_tuples_keep_their_codes_as_their_parts_widen(random, width):
    index, known = TupleIndex(width), {}
    for most in (1, 2, 5, 3, 70, 2**20):
        columns, probes = random.integers(0, most, (width, 150)), random.integers(-1, most + 2, (width, 150))
        assert_codes_are_dense_and_stable(known, map(tuple, columns.T.tolist()), index.encode(list(columns)))
        assert list(map(tuple, index.tuples().T.tolist())) == sorted(known, key=known.get)
        probes = np.hstack([probes, columns])
        assert index.find(list(probes)).tolist() == [known.get(tuple(each), -1) for each in probes.T.tolist()]


def test_a_tuple_of_one_is_its_own_code():
    index = TupleIndex(1)
    assert index.encode([np.array([2, 0, 1, 2])]).tolist() == [2, 0, 1, 2]
    assert index.find([np.array([-1, 1, 3])]).tolist() == [-1, 1, -1]
    assert index.tuples().tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("size", [1, 255, 256, 257, 70_000])
def test_the_order_by_code_is_stable(size):
    codes = np.append(np.random.default_rng(size).integers(0, size, 500), size - 1)
    assert order_by(codes, size).tolist() == sorted(range(501), key=codes.__getitem__)


def test_each_code_gets_its_positions():
    assert [each.tolist() for each in positions_by(np.array([2, 0, 2, 0, 2]), 4)] == [[1, 3], [], [0, 2, 4], []]
