"""Hashes of rows, against the same recipe in Python's integers. Folds and saved fingerprints rest on them."""

import hashlib
import struct
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import scipy.stats

from streamreg.moments.hashing import buckets, checksum, hash_rows
from tests.moments.cells import batch


def plain_hash(row, seed):
    state = (2 * seed + 1) * 0x9E3779B97F4A7C15 % 2**64
    words = [
        hashlib.blake2b(value.encode(), digest_size=8).digest() if isinstance(value, str) else struct.pack("<d", value)
        for value in row
    ]
    for word in (*words, b"", b""):
        state ^= int.from_bytes(word, "little")
        state = (state ^ state >> 32) * 0xBF58476D1CE4E5B9 % 2**64
    return state


@pytest.mark.parametrize("seed", [0, 7])
def test_the_hash_never_changes(seed):
    columns = [[0.1, -2.0, 1e300], ["", "é", "north"], [3, 0, -(2**40)]]
    found = hash_rows([np.array(columns[0]), *map(pa.array, columns[1:])], 3, seed)
    assert found.tolist() == [plain_hash(row, seed) for row in zip(*columns, strict=True)]


@pytest.mark.parametrize(
    "columns",
    [
        [np.array([1.0, 0.0]), np.array([1.0, -0.0]), pa.array([1, 0], pa.int8()), pa.array([1, 0], pa.float32())],
        [pa.array([1, None]), pa.array([1.0, float("nan")]), pa.array([1, None]).dictionary_encode()],
        [
            pa.array(["a", None]),
            pa.array(["z", "a", None], pa.large_string())[1:],
            pa.DictionaryArray.from_arrays([1, None], ["unused", "a"]),
        ],
    ],
    ids=["numbers", "missing", "text"],
)
def test_equal_values_hash_alike_whatever_their_type(columns):
    (hashes,) = {tuple(hash_rows([column], 2).tolist()) for column in columns}
    assert hashes[0] != hashes[1]


def test_distinct_rows_hash_apart():
    assert len(set(hash_rows([pa.array(2**60 + np.arange(1000))], 1000).tolist())) == 1000
    assert len(set(hash_rows(list(np.indices((50, 50), float).reshape(2, -1)), 2500).tolist())) == 2500


@pytest.mark.parametrize("count", [2, 7])
def test_buckets_of_consecutive_ids_are_even_and_independent_between_seeds(count):
    hashes = [hash_rows([np.arange(20_000.0)], 20_000, seed) for seed in (0, 1)]
    first, second = (buckets(each, count) for each in hashes)
    assert first.tolist() == [(each >> 32) * count >> 32 for each in hashes[0].tolist()]
    assert scipy.stats.chisquare(np.bincount(first * count + second, minlength=count**2)).pvalue > 1e-3


def test_a_checksum_ignores_order_batches_and_encoding(random):
    rows = batch(random, groups=(3,))
    parts = [rows.take(index) for index in np.split(random.permutation(60), [1, 20])]
    assert sum(map(checksum, parts)) % 2**64 == checksum(rows)
    assert checksum(replace(rows, keys=[each.dictionary_encode() for each in rows.keys])) == checksum(rows)


def test_a_checksum_notices_any_change(random):
    rows = batch(random, groups=(3,))
    nudged, swapped = rows.atoms.copy(), rows.atoms.copy()
    nudged[2, 5], swapped[1, :2] = np.nextafter(nudged[2, 5], 0), swapped[1, 1::-1].copy()
    texts = rows.keys[0].to_pylist()[1:]
    variants = [
        rows,
        rows.take(np.r_[1:60]),
        rows.take(np.r_[0:60, 0, 0]),
        *(replace(rows, atoms=atoms) for atoms in (nudged, swapped)),
        *(replace(rows, keys=[pa.array([first, *texts]), rows.keys[1]]) for first in ("ab", "ba", "", None)),
        replace(rows, groups=[rows.groups[0][::-1]]),
        replace(rows, precision=rows.precision[::-1]),
        replace(rows, frequency=rows.frequency + 1),
    ]
    assert len(set(map(checksum, variants))) == len(variants)
