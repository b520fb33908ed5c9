"""A batch after the formula has been evaluated on it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, decode, scratch, take

Atoms = list[Array] | Array  # a row of values for each atom, the constant first; as one matrix they need no copy


@dataclass(frozen=True)
class Dropped:
    """Rows that had a missing input."""

    groups: list[pa.Array]
    counts: Array  # (1 + input columns, rows): the rows each stands for, then the same where that column is missing


@dataclass(frozen=True)
class Rows:
    atoms: Atoms
    keys: list[pa.Array] = field(default_factory=list)
    groups: list[pa.Array] = field(default_factory=list)
    precision: Array | None = None
    frequency: Array | None = None
    dropped: Dropped | None = None

    def __len__(self) -> int:
        return len(self.atoms[0])

    @property
    def weight(self) -> Array | None:
        if self.precision is None or self.frequency is None:
            return self.frequency if self.precision is None else self.precision
        return self.precision * self.frequency

    def take(self, index: Array) -> "Rows":
        atoms = scratch((len(self.atoms), len(index)))
        atoms[0] = 1
        for atom, out in zip(self.atoms[1:], atoms[1:], strict=True):
            atom.take(index, out=out, mode="wrap")
        return replace(
            self,
            atoms=atoms,
            keys=[take(key, index) for key in self.keys],
            groups=[take(group, index) for group in self.groups],
            precision=None if self.precision is None else self.precision.take(index),
            frequency=None if self.frequency is None else self.frequency.take(index),
        )

    def in_groups(self, wanted: Callable[[list[pa.Array], int], Array]) -> "Rows":
        """Return the rows, dropped ones included, for whose group columns `wanted` is true."""
        index = np.flatnonzero(wanted(self.groups, len(self)))
        rows = self if len(index) == len(self) else self.take(index)
        if self.dropped is None:
            return rows
        index = np.flatnonzero(wanted(self.dropped.groups, self.dropped.counts.shape[1]))
        groups = [take(group, index) for group in self.dropped.groups]
        return replace(rows, dropped=Dropped(groups, self.dropped.counts[:, index]))

    def regroup(self, change: Callable[[list[pa.Array], int], list[pa.Array]]) -> "Rows":
        dropped = self.dropped and Dropped(
            change(self.dropped.groups, self.dropped.counts.shape[1]), self.dropped.counts
        )
        return replace(self, groups=change(self.groups, len(self)), dropped=dropped)

    def drop(self, is_gone: Array) -> "Rows":
        """Return the other rows. Those that go count nowhere, but their groups stay in view."""
        index = np.flatnonzero(is_gone)
        groups = [take(group, index) for group in self.groups]
        counts = np.zeros((1 if self.dropped is None else len(self.dropped.counts), len(index)))
        if self.dropped is not None:
            groups = [
                pa.concat_arrays([decode(a), decode(b)]) for a, b in zip(self.dropped.groups, groups, strict=True)
            ]
            counts = np.hstack([self.dropped.counts, counts])
        return replace(self.take(np.flatnonzero(~is_gone)), dropped=Dropped(groups, counts))
