"""Which sums a model needs.

An *atom* is a numeric column or a product of them; atom 0 is the constant 1. Every column of a design is an atom
times the indicator of one cell of some keys. So every cross-product is a sum of two atoms' product over a cell of
the union of their keys, and no dummy column is ever needed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from streamreg.arrays import Array, scratch
from streamreg.numerics import double_double as dd

KeySet = tuple[int, ...]


@dataclass(frozen=True)
class Pairs:
    """The pairs of atoms (left <= right) that one table sums. With (a, b) it always has (0, a) and (0, b)."""

    atom_count: int
    flat: Array

    @classmethod
    def of(cls, atom_count: int, crossings: Iterable[tuple[Iterable[int], Iterable[int]]]) -> "Pairs":
        wanted = np.zeros((atom_count, atom_count), bool)
        for left, right in crossings:
            wanted[np.ix_([0, *left], [0, *right])] = True
        return cls(atom_count, np.flatnonzero(np.triu(wanted | wanted.T)))

    def __len__(self) -> int:
        return len(self.flat)

    @cached_property
    def left(self) -> Array:
        return self.flat // self.atom_count

    @cached_property
    def right(self) -> Array:
        return self.flat % self.atom_count

    @cached_property
    def squares(self) -> Array:
        """Positions of the pairs (a, a)."""
        return np.flatnonzero(self.left == self.right)

    def products(self, atoms: Array) -> Iterator[Array]:
        """Yield each pair's product for every row. Each overwrites the one before, so that they stay in cache."""
        out = scratch((atoms.shape[1],))
        for left, right in zip(self.left.tolist(), self.right.tolist(), strict=True):
            yield np.multiply(atoms[left], atoms[right], out=out) if left else atoms[right]

    def position(self, a: Array | int, b: Array | int) -> Array:
        return np.searchsorted(self.flat, np.minimum(a, b) * self.atom_count + np.maximum(a, b))

    def has(self, a: Array, b: Array) -> Array:
        return np.isin(np.minimum(a, b) * self.atom_count + np.maximum(a, b), self.flat)

    def shift(self, sums: Array, shift: Array) -> Array:
        """From sums (2, pairs, cells) of the atoms, return those of the atoms plus `shift` (atoms, cells or 1)."""
        if not shift.any() or len(self) == 1:
            return sums
        linear = np.flatnonzero(self.left == 0)
        left_sum, right_sum = self.position(0, self.left), self.position(0, self.right)
        shift = np.broadcast_to(shift, (len(shift), sums.shape[2]))
        result = np.empty_like(sums)
        step = max(1, dd.SLAB // len(self))
        for start in range(0, sums.shape[2], step):
            old, by, new = (each[..., start : start + step] for each in (sums, shift, result))
            new[:, linear] = dd.add(old[:, linear], dd.scale(old[:, :1], by[self.right[linear]]))
            for first in range(len(linear), len(self), dd.SLAB):
                span = slice(first, first + dd.SLAB)
                partial = dd.add(old[:, span], dd.scale(old[:, right_sum[span]], by[self.left[span]]))
                new[:, span] = dd.add(partial, dd.scale(new[:, left_sum[span]], by[self.right[span]]))
        return result


@dataclass(frozen=True)
class Layout:
    atom_count: int
    tables: dict[KeySet, Pairs]

    @classmethod
    def of(cls, atom_count: int, blocks: Iterable[tuple[KeySet, int]] = (), effects: Iterable[KeySet] = ()) -> "Layout":
        """Lay out the sums for blocks of columns, each given as its keys and its atom, and for absorbed effects."""
        atoms: dict[KeySet, set[int]] = defaultdict(set, {(): {0}})
        for keys, atom in blocks:
            atoms[keys].add(atom)
        crossings: dict[KeySet, list[tuple[Iterable[int], Iterable[int]]]] = defaultdict(list)
        crossings[()].append((range(atom_count), range(atom_count)))
        for first, second in combinations_with_replacement(atoms, 2):
            crossings[union(first, second)].append((atoms[first], atoms[second]))
        for effect in effects:
            for keys in atoms:
                crossings[union(effect, keys)].append(((), atoms[keys]))
        return cls(atom_count, {keys: Pairs.of(atom_count, each) for keys, each in crossings.items()})

    def has_pairs_of(self, other: "Layout") -> bool:
        """Return whether both ask for the same sums."""
        return self.tables.keys() == other.tables.keys() and all(
            np.array_equal(pairs.flat, other.tables[keys].flat) for keys, pairs in self.tables.items()
        )

    @property
    def keys(self) -> list[int]:
        return sorted({key for keys in self.tables for key in keys})


def union(*key_sets: KeySet) -> KeySet:
    return tuple(sorted(set().union(*key_sets)))
