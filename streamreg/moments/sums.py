"""The sufficient statistics: double-double sums of products, keyed by value so that they merge by addition."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, take
from streamreg.moments.layout import KeySet, Layout
from streamreg.moments.levels import Keys, Levels, Lookup, sort_order
from streamreg.numerics import double_double as dd
from streamreg.numerics.codes import TupleIndex

# Rows of Moments.row_counts. After DROPPED comes one row for each input column: the rows in which it was missing.
COUNT, LOG_WEIGHT, DROPPED, MISSING = range(4)


@dataclass(frozen=True)
class CellSums:
    cells: Array  # (1 + keys, cells): the group, then the code of each key's level
    products: Array  # (2, pairs, cells)
    float64_squares: Array  # (squares, cells): the part of each sum of squares that was summed in plain float64

    def take(self, index: Array) -> "CellSums":
        return CellSums(self.cells[:, index], self.products[:, :, index], self.float64_squares[:, index])


@dataclass(frozen=True)
class Moments:
    """Sums for each of one or more groups. The table with no keys has one cell for each group, in order."""

    layout: Layout
    groups: list[pa.Array]
    levels: dict[int, pa.Array]
    tables: dict[KeySet, CellSums]
    row_counts: Array

    def __len__(self) -> int:
        return int(self.row_counts.shape[1])

    def sum(self, left: int, right: int) -> Array:
        """Return the double-double sum of two atoms' product, for each group."""
        return self.tables[()].products[:, self.layout.tables[()].position(left, right)]

    def mean_and_std(self) -> tuple[Array, Array]:
        """Return them for each atom but the constant, over all groups together."""
        pairs, totals = self.layout.tables[()], self.tables[()].products[0].sum(axis=1)
        mean = totals[pairs.position(0, np.arange(1, pairs.atom_count))] / totals[0]
        mean_square = totals[pairs.squares[1:]] / totals[0]
        return mean, np.sqrt(np.abs(mean_square - mean**2))

    def dense_gram(self) -> Array:
        """Return the Gram matrices (2, groups, atoms, atoms) of all the atoms but the constant."""
        atoms = np.arange(1, self.layout.atom_count)
        return np.moveaxis(self.tables[()].products[:, self.layout.tables[()].position(atoms[:, None], atoms)], 3, 1)

    def align(self, other: "Moments") -> "Moments":
        """Return the sums with their groups in the order of another pass's."""
        return self.select(Lookup(self.groups).find(other.groups, len(other)))

    def select(self, index: Array) -> "Moments":
        """Return these groups, in this order."""
        position = np.full(len(self), -1)
        position[index] = np.arange(len(index))
        tables = {}
        for keys, sums in self.tables.items():
            kept = sums.take(np.flatnonzero(position[sums.cells[0]] >= 0) if keys else index)
            tables[keys] = replace(kept, cells=np.vstack([position[kept.cells[0]], kept.cells[1:]]))
        groups = [take(column, index) for column in self.groups]
        return Moments(self.layout, groups, self.levels, tables, self.row_counts[:, index])

    def sort(self, declared: Sequence[Sequence[str]] = ()) -> "Moments":
        order = sort_order(self.groups, declared) if len(self) > 1 else np.arange(len(self))
        return self if (order[1:] > order[:-1]).all() else self.select(order)

    def pool(self, keep: slice) -> "Moments":
        """Merge the groups that agree on the group columns in `keep`, and forget the other columns."""
        return merge([replace(self, groups=self.groups[keep])])

    def add_label(self, label: pa.Array) -> "Moments":
        """Put one more group column in front, which holds this one value."""
        return replace(self, groups=[take(label, np.zeros(len(self), np.int64)), *self.groups])

    def project(self, layout: Layout, atoms: Array, keys: list[int]) -> "Moments | None":
        """Return the sums of another layout, given where its atoms and keys are here. If any lack, return None."""
        tables = {}
        for wanted, pairs in layout.tables.items():
            own_keys, left, right = [keys[key] for key in wanted], atoms[pairs.left], atoms[pairs.right]
            index, products, is_lacking = TupleIndex(1 + len(wanted)), np.zeros(0), np.ones(len(pairs), bool)
            # Any table that has these keys can give a pair, once it is summed over its other keys.
            for own in sorted((each for each in self.tables if set(own_keys) <= set(each)), key=len):
                sums, own_pairs = self.tables[own], self.layout.tables[own]
                if not (found := is_lacking & own_pairs.has(left, right)).any():
                    continue
                cell = index.encode([sums.cells[0], *(sums.cells[1 + own.index(key)] for key in own_keys)])
                products = np.zeros((2, len(pairs), len(index))) if is_lacking.all() else products
                chosen = sums.products[:, own_pairs.position(left[found], right[found])]
                products[:, found], is_lacking = dd.sum_columns_by(chosen, cell, len(index)), is_lacking & ~found
            if is_lacking.any():
                return None
            tables[wanted] = CellSums(index.tuples(), products, np.zeros((len(pairs.squares), len(index))))
        levels = {key: self.levels[keys[key]] for key in layout.keys}
        return Moments(layout, self.groups, levels, tables, self.row_counts)

    def shift(self, shift: Array) -> "Moments":
        """Return the sums of the atoms plus `shift` (atoms, groups)."""
        if not shift.any():
            return self
        tables = {
            keys: replace(sums, products=self.layout.tables[keys].shift(sums.products, shift[:, sums.cells[0]]))
            for keys, sums in self.tables.items()
        }
        return replace(self, tables=tables)


def add_by(values: Array, codes: Array, size: int) -> Array:
    """Sum the columns of a float64 matrix by code."""
    flat = (np.arange(len(values))[:, None] * size + codes).ravel()
    return (
        np.bincount(flat, values.ravel(), len(values) * size).astype(np.float64, copy=False).reshape(len(values), size)
    )


def merge(parts: Sequence[Moments]) -> Moments:
    """Add statistics, matching groups and levels by value."""
    layout = parts[0].layout
    groups = Keys(len(parts[0].groups))
    levels = {key: Levels() for key in parts[0].levels}
    group_codes = [groups.encode(part.groups, len(part)) for part in parts]
    level_codes = [{key: levels[key].encode(values) for key, values in part.levels.items()} for part in parts]
    tables = {}
    for keys in layout.tables:
        each = [part.tables[keys] for part in parts]
        cells = np.hstack(
            [
                [group[sums.cells[0]], *(codes[key][row] for key, row in zip(keys, sums.cells[1:], strict=True))]
                for sums, group, codes in zip(each, group_codes, level_codes, strict=True)
            ]
        )
        index = TupleIndex(len(cells))
        target = index.encode(list(cells))
        merged = index.tuples() if keys else np.arange(len(groups))[None]
        size = merged.shape[1]
        tables[keys] = CellSums(
            merged,
            dd.sum_columns_by(np.concatenate([sums.products for sums in each], axis=2), target, size),
            add_by(np.hstack([sums.float64_squares for sums in each]), target, size),
        )
    row_counts = add_by(np.hstack([part.row_counts for part in parts]), np.concatenate(group_codes), len(groups))
    return Moments(layout, groups.values(), {key: each.values() for key, each in levels.items()}, tables, row_counts)
