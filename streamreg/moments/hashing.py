"""A hash of each row's values that is the same in every process, and for 1 and 1.0."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, decode, is_text, null_mask, plain, raw_values
from streamreg.moments.levels import as_integers, canonical_type
from streamreg.moments.rows import Rows

_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_NULL_DIGEST = np.uint64(1)


def _digests(values: pa.Array) -> Array:
    """Folds follow from these, so they must never change."""
    digests = [hashlib.blake2b(str(value).encode(), digest_size=8).digest() for value in (*values.to_pylist(), None)]
    return np.frombuffer(b"".join(digests), "<u8")


def _quick_digests(values: pa.Array) -> Array:
    """Sum a random number for each byte of a text and its position, with no loop over the values."""
    if not is_text(values.type):
        return _digests(values)
    values = plain(values).cast(pa.large_string())
    offsets = np.frombuffer(values.buffers()[1], np.int64, len(values) + 1, values.offset * 8)
    letters = np.frombuffer(values.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0]
    position = np.arange(1, len(letters) + 1) - np.repeat(offsets[:-1], np.diff(offsets))
    totals = np.append(np.uint64(0), np.cumsum(_mix((position << 8 | letters).view(np.uint64), 2)))
    digests, nulls = np.diff(totals[offsets]), null_mask(values)
    return np.append(digests if nulls is None else np.where(nulls, _NULL_DIGEST, digests), _NULL_DIGEST)


def _mix(state: Array, rounds: int) -> Array:
    """Scramble 64-bit values in place."""
    for _ in range(rounds):
        state *= _MULTIPLIER
        state ^= state >> np.uint64(32)
    return state


def _bits(column: pa.Array | Array, digests: Callable[[pa.Array], Array]) -> Array:
    if isinstance(column, np.ndarray):
        return (column + 0.0).view(np.uint64)
    kind = canonical_type(plain(column).type)
    if pa.types.is_primitive(kind):
        values = decode(column).cast(kind)
        bits = as_integers(values if pa.types.is_temporal(kind) else values.cast(pa.float64(), safe=False))
        if pa.types.is_integer(kind):  # those that float64 would merge keep their own bits
            integers = as_integers(values)
            bits = np.where((integers > 2**53) | (integers < -(2**53)), integers, bits)
        return bits.view(np.uint64)
    coded = plain(column).dictionary_encode()
    index, nulls = raw_values(coded.indices), null_mask(coded.indices)
    return digests(coded.dictionary).take(index if nulls is None else np.where(nulls, -1, index.astype(np.int64)))


def hash_rows(
    columns: Sequence[pa.Array | Array], size: int, seed: int = 0, digests: Callable[[pa.Array], Array] = _digests
) -> Array:
    state = np.full(size, (seed * 2 + 1) * 0x9E3779B97F4A7C15 % 2**64, np.uint64)
    scratch = np.empty_like(state)
    for column in (*columns, None, None):
        if column is not None:
            state ^= _bits(column, digests)
        state ^= np.right_shift(state, 32, out=scratch)
        state *= _MULTIPLIER
    return state


def checksum(rows: Rows) -> int:
    """Return a sum of the rows' hashes, which depends neither on their order nor on how they are cut into batches."""
    weights = [each for each in (rows.precision, rows.frequency) if each is not None]
    return int(
        hash_rows([*rows.atoms[1:], *weights, *rows.keys, *rows.groups], len(rows), digests=_quick_digests).sum()
    )


def buckets(hashes: Array, count: int) -> Array:
    return (((hashes >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32)).view(np.int64)
