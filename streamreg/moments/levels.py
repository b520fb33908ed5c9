"""Dense codes for the values of key columns: levels, groups, clusters and effects."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, from_values, is_text, null_mask, plain, raw_values, take, to_arrow
from streamreg.errors import DataError
from streamreg.names import level_text
from streamreg.numerics.codes import IntIndex, TupleIndex

_NULL = np.iinfo(np.int64).min
_CAST_ERRORS = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError)


def canonical_type(kind: pa.DataType) -> pa.DataType:
    """Return the type in which keys of this type are kept, so that equal values are equal whatever their source."""
    if pa.types.is_dictionary(kind):
        return canonical_type(kind.value_type)
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return pa.int64()
    if pa.types.is_floating(kind):
        return pa.float64()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("ns" if kind.unit == "ns" else "us")
    if pa.types.is_date(kind):
        return pa.date32()
    return pa.string() if is_text(kind) else kind


def _is_integral(kind: pa.DataType) -> bool:
    """Return whether 64 bits identify a value of this canonical type."""
    return kind in (pa.int64(), pa.uint64(), pa.float64(), pa.date32(), pa.bool_()) or pa.types.is_timestamp(kind)


def as_integers(array: pa.Array) -> Array:
    """64 bits that identify each fixed-width value. NaN is NULL, and -0.0 is 0.0."""
    values, nulls = raw_values(array), null_mask(array)
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), _NULL, (values.astype(np.float64) + 0.0).view(np.int64))
    values = values.view(np.int64) if values.itemsize == 8 else values.astype(np.int64)
    return values if nulls is None else np.where(nulls, _NULL, values)


class Levels:
    """The distinct values of one column. NULL is a value like any other."""

    def __init__(self, values: pa.Array | None = None) -> None:
        self._reset(pa.null())
        if values is not None:
            self._reset(canonical_type(values.type), values)

    def _reset(self, kind: pa.DataType, values: pa.Array | None = None) -> None:
        self.type, self._integral = kind, _is_integral(kind)
        self._integers = IntIndex()
        self._objects: dict[Any, int] = {}
        if values is not None and self._integral:
            self._integers.extend(as_integers(values.cast(kind)))
        elif values is not None:
            self._objects = {value: code for code, value in enumerate(values.cast(kind).to_pylist())}

    def __len__(self) -> int:
        return len(self._integers) + len(self._objects)

    def values(self) -> pa.Array:
        if not self._integral:
            return from_values(list(self._objects), self.type)
        integers = self._integers.values
        narrow = {pa.bool_(): bool, pa.date32(): np.int32}.get(self.type, np.int64)
        return to_arrow(integers.astype(narrow), integers == _NULL).view(self.type)

    def encode(self, array: pa.Array) -> Array:
        """Return the code of each value, adding those that are new."""
        if array.null_count < len(array) or self.type == pa.null():  # pandas makes floats of text that is all missing
            self._widen(canonical_type(plain(array).type))
        return self._codes(array, add=True)

    def find(self, array: pa.Array) -> Array:
        """Return the code of each value, or -1. Safe to call from several threads."""
        return self._codes(array, add=False)

    def _widen(self, kind: pa.DataType) -> None:
        if kind == self.type or pa.types.is_null(kind):
            return
        try:
            schemas = [pa.schema([("key", each)]) for each in (self.type, kind)]
            wider = pa.unify_schemas(schemas, promote_options="permissive").types[0]
            if wider != self.type:
                self._reset(wider, self.values())
        except _CAST_ERRORS:
            raise self._mismatch(kind) from None

    def _mismatch(self, kind: pa.DataType) -> DataError:
        return DataError(
            f"A category, group or effect column holds {self.type} values in one place and {kind} values in "
            "another. Cast it to one type."
        )

    def _codes(self, array: pa.Array, add: bool) -> Array:
        array = plain(array)
        if not pa.types.is_dictionary(array.type):
            kind = canonical_type(array.type)
            if self._integral and kind == self.type:
                integers = as_integers(array.cast(kind) if pa.types.is_temporal(kind) else array)
                return self._integers.encode(integers) if add else self._integers.find(integers)
            array = array.dictionary_encode()
        entries, index, nulls = plain(array.dictionary), raw_values(array.indices), null_mask(array.indices)
        if nulls is not None:
            index = np.where(nulls, len(entries), index.astype(np.int64))
            entries = pa.concat_arrays([entries, pa.nulls(1, entries.type)])
        if len(entries) * 16 < len(index):
            codes = self._entry_codes(entries, add=False)
            if not add or codes.min() >= 0:
                return codes.take(index)
        # A dictionary may list values that no row has; those are not levels.
        used = np.flatnonzero(np.bincount(index.astype(np.int64), minlength=len(entries)))
        codes = np.full(len(entries), -1)
        codes[used] = self._entry_codes(take(entries, used), add)
        return codes.take(index)

    def _entry_codes(self, entries: pa.Array, add: bool) -> Array:
        try:
            entries = entries.cast(self.type)
        except _CAST_ERRORS:
            if add:
                raise self._mismatch(entries.type) from None
            # Some entries have no equal in this type (1.5 among integers); halve until they are alone.
            if len(entries) <= 1:
                return np.full(len(entries), -1)
            middle = len(entries) // 2
            return np.concatenate([self._entry_codes(part, add) for part in (entries[:middle], entries[middle:])])
        if self._integral:
            return self._codes(entries, add)
        known, values = self._objects, entries.to_pylist()
        codes = np.fromiter(map(known.get, values, repeat(-1)), np.int64, len(values))
        if add:
            for position in np.flatnonzero(codes < 0).tolist():
                codes[position] = known.setdefault(values[position], len(known))
        return codes


class Keys:
    """The distinct rows of any number of key columns. With no columns, every row has code 0."""

    def __init__(self, width: int) -> None:
        self._levels = [Levels() for _ in range(width)]
        self._index = TupleIndex(width)

    def __len__(self) -> int:
        return len(self._index) if self._levels else 1

    def encode(self, columns: Sequence[pa.Array], size: int) -> Array:
        if not self._levels:
            return np.zeros(size, np.int64)
        return self._index.encode([each.encode(column) for each, column in zip(self._levels, columns, strict=True)])

    def find(self, columns: Sequence[pa.Array], size: int) -> Array:
        if not self._levels:
            return np.zeros(size, np.int64)
        return self._index.find([each.find(column) for each, column in zip(self._levels, columns, strict=True)])

    def values(self) -> list[pa.Array]:
        if not self._levels:
            return []
        return [take(each.values(), codes) for each, codes in zip(self._levels, self._index.tuples(), strict=True)]


class Lookup:
    """Finds rows, by value, in a fixed table of distinct keys."""

    def __init__(self, columns: Sequence[pa.Array]) -> None:
        self._levels = Levels(columns[0]) if len(columns) == 1 else None  # its codes are the positions
        if self._levels is None:
            size = len(columns[0]) if columns else 1
            self._keys, self._position = Keys(len(columns)), np.full(size + 1, -1)
            self._position[self._keys.encode(columns, size)] = np.arange(size)

    def find(self, columns: Sequence[pa.Array], size: int) -> Array:
        """Return the position of each row in the table, or -1."""
        return (
            self._position.take(self._keys.find(columns, size))
            if self._levels is None
            else self._levels.find(columns[0])
        )


def _ranks(column: pa.Array, order: Sequence[str]) -> pa.Array:
    levels, rank = Levels(), {name: at for at, name in enumerate(order)}
    codes = levels.encode(column)
    ranks = [rank.get(level_text(value), len(rank)) for value in levels.values().to_pylist()]
    return to_arrow(np.array(ranks, np.int64)[codes], null_mask(column))


def sort_order(columns: Sequence[pa.Array], declared: Sequence[Sequence[str]] = ()) -> Array:
    """Return positions that put the rows in order: by value, text by code point, NULL last.

    `declared` has, for the last so many columns, the names of levels that come first and in that order.
    """
    import pyarrow.compute as pc

    if not columns:
        return np.zeros(1, np.int64)
    orders = [*[()] * (len(columns) - len(declared)), *declared]
    columns = [
        key
        for column, order in zip(columns, orders, strict=True)
        for key in ([_ranks(column, order), column] if order else [column])
    ]
    table = pa.Table.from_arrays(list(columns), [str(position) for position in range(len(columns))])
    order = pc.sort_indices(table, sort_keys=[(name, "ascending") for name in table.column_names])
    return raw_values(order).astype(np.int64)
