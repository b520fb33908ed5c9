"""Dense codes, in order of arrival, for integers and for tuples of codes."""

import numpy as np

from streamreg.arrays import Array

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_DIRECT_SPAN = 1 << 21


class IntIndex:
    """A vectorised set of int64: a lookup table while the values are close together, else open addressing."""

    def __init__(self) -> None:
        self.values: Array = np.empty(0, np.int64)
        self._table: Array = np.full(1, -1)
        self._origin: int | None = 0  # None once the table is hashed

    def __len__(self) -> int:
        return len(self.values)

    def find(self, keys: Array) -> Array:
        """Return the code of each key, or -1."""
        if self._origin is not None:
            # The table ends in -1, and as unsigned numbers keys below the origin are past the end too.
            offsets = (keys - self._origin if self._origin else keys).view(np.uint64)
            if len(keys) and offsets.max() >= len(self._table):
                offsets = np.minimum(offsets, len(self._table) - 1)
            return self._table.take(offsets.view(np.int64), mode="wrap")
        slots = self._slots(keys)
        codes = self._table.take(slots)
        pending = np.flatnonzero((codes >= 0) & (self.values.take(codes) != keys))
        while len(pending):
            slots[pending] += 1
            codes[pending] = found = self._table.take(slots[pending], mode="wrap")
            pending = pending[(found >= 0) & (self.values.take(found) != keys[pending])]
        return codes

    def encode(self, keys: Array) -> Array:
        """Return the code of each key, adding those that are new."""
        codes = self.find(keys)
        if len(codes) and codes.min() < 0:
            unknown = np.flatnonzero(codes < 0)
            ordered = np.sort(keys[unknown])
            self.extend(ordered[np.append(True, ordered[1:] != ordered[:-1])])
            codes[unknown] = self.find(keys[unknown])
        return codes

    def extend(self, fresh: Array) -> None:
        """Add keys that are distinct and new."""
        if not len(fresh):
            return
        first = len(self.values)
        self.values = np.concatenate([self.values, fresh])
        if self._origin is None:
            fits = 2 * len(self.values) <= len(self._table)
        else:
            fits = self._origin <= int(fresh.min()) and int(fresh.max()) - self._origin < len(self._table) - 1
        if not fits:
            self._resize()
            first = 0
        codes = np.arange(first, len(self.values))
        if self._origin is not None:
            self._table[self.values[first:] - self._origin] = codes
            return
        slots = self._slots(self.values[first:])
        while len(codes):
            free = self._table[slots] < 0
            self._table[slots[free]] = codes[free]
            lost = self._table[slots] != codes
            codes, slots = codes[lost], (slots[lost] + 1) % len(self._table)

    def _resize(self) -> None:
        low, high = int(self.values.min()), int(self.values.max())
        if 0 <= low <= high - low + 1024:
            low = 0
        if high - low < max(_DIRECT_SPAN, 8 * len(self.values)) and low > -(2**62) and high < 2**62:
            self._origin, size = low, 2 * (high - low) + 2
        else:
            self._origin, size = None, 4 << len(self.values).bit_length()
        self._table = np.full(size, -1)

    def _slots(self, keys: Array) -> Array:
        mixed = keys.view(np.uint64) * _GOLDEN
        return (mixed >> np.uint64(65 - len(self._table).bit_length())).view(np.int64)


class _PairIndex:
    """Codes for pairs of codes, packed as tightly as the right-hand codes allow."""

    def __init__(self) -> None:
        self.packed = IntIndex()
        self._bits = 0

    def pairs(self) -> tuple[Array, Array]:
        return self.packed.values >> self._bits, self.packed.values & ((1 << self._bits) - 1)

    def find(self, left: Array, right: Array) -> Array:
        known = (left >= 0) & (right >= 0) & (right < 1 << self._bits)
        return self.packed.find(np.where(known, (left << self._bits) | right, -1))

    def encode(self, left: Array, right: Array) -> Array:
        bits = int(right.max(initial=0)).bit_length()
        if bits > self._bits:
            old_left, old_right = self.pairs()
            self.packed, self._bits = IntIndex(), bits
            self.packed.extend((old_left << bits) | old_right)
        return self.packed.encode((left << self._bits) | right)


class TupleIndex:
    """Codes for tuples of one or more dense codes. A 1-tuple is its own code."""

    def __init__(self, width: int) -> None:
        self._links = [_PairIndex() for _ in range(width - 1)]
        self._size = 0

    def __len__(self) -> int:
        return len(self._links[-1].packed) if self._links else self._size

    def encode(self, columns: list[Array]) -> Array:
        codes = columns[0]
        for link, column in zip(self._links, columns[1:], strict=True):
            codes = link.encode(codes, column)
        if not self._links:
            self._size = max(self._size, int(codes.max(initial=-1)) + 1)
        return codes

    def find(self, columns: list[Array]) -> Array:
        codes = columns[0]
        for link, column in zip(self._links, columns[1:], strict=True):
            codes = link.find(codes, column)
        return codes if self._links else np.where(codes < self._size, codes, -1)

    def tuples(self) -> Array:
        """Return the tuples in code order, a row for each position."""
        codes, columns = np.arange(len(self)), []
        for link in reversed(self._links):
            left, right = link.pairs()
            columns.append(right[codes])
            codes = left[codes]
        return np.stack([codes, *reversed(columns)])


def order_by(codes: Array, size: int) -> Array:
    """Return a stable order. In the narrowest type, because NumPy sorts up to 16 bits by radix."""
    return np.argsort(codes.astype(np.min_scalar_type(size)), kind="stable")


def positions_by(codes: Array, size: int) -> list[Array]:
    """For each code, return the positions that have it."""
    return np.split(order_by(codes, size), np.cumsum(np.bincount(codes, minlength=size))[:-1])
