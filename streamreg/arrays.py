"""Moves between Arrow and NumPy through buffers, since pyarrow's own calls load pandas."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]
_FLOAT64 = pa.float64().id


def _pad(length: int) -> int:
    """Each row starts on a cache line, and long rows are staggered so that they do not share cache sets."""
    return length if length < 512 else (length + 7) // 16 * 16 + 8


def scratch(shape: tuple[int, ...]) -> Array:
    """Return an uninitialised float64 array for use within a batch.

    It comes from Arrow's pool, since malloc hands large blocks back to the system and then faults them in again.
    """
    *outer, length = shape
    padded = _pad(length)
    size = math.prod(outer) * padded
    return (
        np.frombuffer(pa.allocate_buffer(8 * size), np.float64).reshape(*outer, padded)[..., :length]
        if size
        else np.empty(shape)
    )


@lru_cache(4)
def _ones(length: int) -> pa.Array:
    return to_arrow(np.ones(length))


def stack_on_ones(arrays: list[pa.Array]) -> Array:
    """Return a row of ones, then float64 arrays with no nulls. It is one copy, so threads trade the GIL once."""
    length = len(arrays[0])
    ones = _ones(1 << length.bit_length())
    gap = ones[: _pad(length) - length]
    joined = pa.concat_arrays([piece for array in (ones[:length], *arrays) for piece in (array, gap)])
    return raw_values(joined).reshape(len(arrays) + 1, -1)[:, :length]


def _bits(buffer: pa.Buffer, offset: int, length: int) -> Array:
    pack = np.frombuffer(buffer, np.uint8)[offset // 8 : (offset + length + 7) // 8]
    return np.unpackbits(pack, bitorder="little")[offset % 8 :][:length].view(bool)


def raw_values(array: pa.Array) -> Array:
    """Return the values of a fixed-width array, without a copy. Null slots hold anything."""
    kind = array.type
    if kind.id == _FLOAT64 and len(array):
        return np.frombuffer(array.buffers()[1], np.float64, len(array), array.offset * 8)
    if not len(array) or pa.types.is_null(kind):
        return np.zeros(len(array), np.int64)
    if pa.types.is_boolean(kind):
        return _bits(array.buffers()[1], array.offset, len(array))
    letter = "f" if pa.types.is_floating(kind) else "u" if pa.types.is_unsigned_integer(kind) else "i"
    width = kind.byte_width
    return np.frombuffer(array.buffers()[1], f"{letter}{width}", len(array), array.offset * width)


def null_mask(array: pa.Array) -> Array | None:
    """Return True where a value is null, or None when none is."""
    if isinstance(array, pa.DictionaryArray) and array.dictionary.null_count:
        array = array.dictionary_decode()
    if not array.null_count:
        return None
    if pa.types.is_null(array.type):
        return np.ones(len(array), bool)
    return ~_bits(array.buffers()[0], array.offset, len(array))


def to_arrow(values: Array, nulls: Array | None = None) -> pa.Array:
    """Return an Arrow array of the values, null where `nulls` is true."""

    def pack(flags: Array) -> pa.Buffer:
        return pa.py_buffer(np.packbits(flags, bitorder="little"))

    validity = pack(~nulls) if nulls is not None and nulls.any() else None
    data = pack(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def nullable(values: Array) -> pa.Array:
    """Return an Arrow array in which NaN has become null."""
    return to_arrow(values, np.isnan(values))


def take(array: pa.Array, index: Array) -> pa.Array:
    return array.take(to_arrow(index))


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def plain(array: pa.Array) -> pa.Array:
    """Return the same values in a layout that every Arrow kernel accepts."""
    if isinstance(array, pa.NumericArray):
        return array
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if pa.types.is_string_view(array.type):
        return array.cast(pa.large_string())
    if pa.types.is_run_end_encoded(array.type):
        import pyarrow.compute as pc

        return pc.run_end_decode(array)
    return array


def decode(array: pa.Array) -> pa.Array:
    """Return the plain values behind a dictionary array, or the array itself."""
    if pa.types.is_dictionary(array.type):
        return plain(array.dictionary).take(array.indices)
    return plain(array)


def texts(values: Sequence[str | None]) -> pa.Array:
    encoded = [(value or "").encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    validity = (
        to_arrow(np.array([value is not None for value in values], bool)).buffers()[1] if None in values else None
    )
    return pa.Array.from_buffers(
        pa.string(), len(values), [validity, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )


def from_values(values: list[Any], kind: pa.DataType) -> pa.Array:
    return texts(values) if kind == pa.string() else pa.array(values, kind) if values else pa.nulls(0, kind)


def table_of(**columns: Array | pa.Array | Sequence[str | None]) -> pa.Table:
    """NaN becomes null, and a list is text."""

    def convert(values: Any) -> pa.Array:
        if isinstance(values, np.ndarray):
            return nullable(values) if values.dtype.kind == "f" else to_arrow(values)
        return values if isinstance(values, pa.Array) else texts(values)

    return pa.Table.from_arrays([convert(values) for values in columns.values()], list(columns))


def value_type(kind: pa.DataType) -> pa.DataType:
    """Return the type of a dictionary's values, or any other type as it is."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def floats_or_nan(array: pa.Array) -> Array:
    """Return numbers as float64, with NaN for null."""
    values, nulls = raw_values(array).astype(np.float64, copy=False), null_mask(array)
    return values if nulls is None else np.where(nulls, np.nan, values)
