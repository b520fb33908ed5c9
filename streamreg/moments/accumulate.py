"""Turns rows into statistics. One accumulator serves one thread."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, scratch
from streamreg.moments.gram import columns_of, exact_gram, is_well_conditioned, plain_gram, typical
from streamreg.moments.layout import KeySet, Layout, Pairs
from streamreg.moments.levels import Keys, Levels
from streamreg.moments.rows import Atoms, Dropped, Rows
from streamreg.moments.sums import COUNT, DROPPED, LOG_WEIGHT, MISSING, CellSums, Moments, add_by
from streamreg.numerics import double_double as dd
from streamreg.numerics.codes import TupleIndex, order_by
from streamreg.numerics.products import row_products
from streamreg.numerics.scatter import add_by_cell

_SMALL_INPUT = 20_000  # rows that are summed exactly whatever their conditioning, since it costs next to nothing
_SMALL_INPUT_ATOMS = 64
_PLAIN_RUN = 1 << 18  # rows between moves of float64 sums into double-double


def grow(array: Array, size: int, axis: int = -1) -> Array:
    """Return the array with room for `size` entries on one axis."""
    shape = list(array.shape)
    if size <= shape[axis]:
        return array
    shape[axis] = max(size, shape[axis] * 5 // 4)
    larger = np.zeros(shape, array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger


def rounding_growth(terms: Array) -> Array:
    """How much worse than a short sum a float64 running sum of so many terms is."""
    return np.maximum(1, np.sqrt(terms) / 300)


class _Table:
    """The running sums over the cells of one set of keys."""

    def __init__(self, pairs: Pairs, width: int) -> None:
        self.pairs = pairs
        self.index = TupleIndex(width)
        self.size = 0
        self.products: Array = np.zeros((2, len(pairs), 0))
        self.float64_squares: Array = np.zeros((len(pairs.squares), 0))
        self.plain: Array = np.zeros((len(pairs), 0))
        self.plain_rows = 0

    def reserve(self, size: int) -> None:
        self.size = size
        self.products, self.float64_squares = grow(self.products, size), grow(self.float64_squares, size)

    def add_cells(self, cells: Array, products: Array, float64_squares: Array) -> None:
        """Add to distinct cells."""
        self.products[:, :, cells] = dd.add(self.products[:, :, cells], products)
        self.float64_squares[:, cells] += float64_squares

    def reserve_plain(self, rows: int) -> Array:
        self.plain = grow(self.plain, self.size)
        self.plain_rows += rows
        return self.plain

    def add_exact(self, cell: Array, atoms: Atoms, weighted: list[Array]) -> None:
        """`weighted` holds double-double values."""
        present = np.flatnonzero(np.bincount(cell))
        local = np.empty(self.size, np.int64)
        local[present] = np.arange(len(present))
        codes = local.take(cell)
        for pair, (a, b) in enumerate(zip(self.pairs.left.tolist(), self.pairs.right.tolist(), strict=True)):
            high, low = dd.scale(weighted[b], atoms[a]) if a else weighted[b]
            sums = self.products[:, pair]
            sums[:, present] = dd.add(sums[:, present], dd.sum_by(high, low, codes, len(present)))

    def flush(self, shift: Array) -> None:
        """Move the float64 sums, whose atoms had `shift` (atoms, cells) taken off, into the double-double ones."""
        used = min(self.size, self.plain.shape[1])
        share = self.plain_rows / max(self.plain[0].sum(), np.finfo(float).tiny)
        shift = np.broadcast_to(shift, (len(shift), self.size))
        for start in range(0, used, step := max(1, dd.SLAB // len(self.pairs))):
            span = slice(start, min(start + step, used))
            plain = self.plain[:, span]
            self.float64_squares[:, span] += plain[self.pairs.squares] * rounding_growth(plain[0] * share)
            fresh, kept = self.pairs.shift(dd.lift(plain), shift[:, span]), self.products[..., span]
            kept[:] = dd.add(kept, fresh) if kept.any() else fresh
        self.plain, self.plain_rows = self.plain[:, :0].copy(), 0


class MomentAccumulator:
    """Unless `exact` is set, sums by cell are plain float64 and say so in `rough`; the solver judges them."""

    def __init__(
        self,
        layout: Layout,
        group_width: int = 0,
        input_count: int = 0,
        exact: bool = False,
        check_levels: Callable[[dict[int, Levels], int], None] | None = None,
    ) -> None:
        self.layout, self._exact, self._check_levels = layout, exact, check_levels
        self._grouped = group_width > 0
        self.groups = Keys(group_width)
        self.levels = {key: Levels() for key in layout.keys}
        self._tables = {keys: _Table(pairs, len(keys) + self._grouped) for keys, pairs in layout.tables.items()}
        self._base = self._tables[()]
        self._row_counts: Array = np.zeros((MISSING + input_count, 0))
        self._shift: Array = np.zeros((0, layout.atom_count))
        self._has_shift: Array = np.zeros(0, bool)
        self._rows_seen = 0
        self._ill_conditioned = False
        self._reserve_groups()

    def add(self, rows: Rows) -> dict[KeySet, Array]:
        """Add the rows, and return each row's cell in each table that has keys."""
        if rows.dropped is not None:
            self.add_dropped(rows.dropped)
        if not len(rows):
            return {}
        group, cells = self._locate(rows.groups, rows.keys, len(rows))
        self._rows_seen += len(rows)
        self._count(COUNT, group, rows.frequency, len(rows))
        if rows.precision is not None:
            with np.errstate(divide="ignore"):
                logs = np.log(rows.precision)
            self._count(LOG_WEIGHT, group, logs if rows.frequency is None else logs * rows.frequency, len(rows))
        exact = self._exact or (self._rows_seen <= _SMALL_INPUT and self.layout.atom_count <= _SMALL_INPUT_ATOMS)
        weight, by_cell = rows.weight, dict(cells)
        runs = self._runs(rows, group)
        if runs is not None:
            exact = self._add_runs(*runs, exact)
        elif group is not None:
            by_cell[()] = group
        if by_cell and exact:
            self._scatter_exact(rows.atoms, weight, by_cell)
        elif by_cell:
            self._scatter_plain(rows.atoms, weight, group, by_cell)
        return cells

    def add_dropped(self, dropped: Dropped) -> None:
        group = self.groups.encode(dropped.groups, dropped.counts.shape[1])
        self._reserve_groups()
        for row, counts in enumerate(dropped.counts, DROPPED):
            np.add.at(self._row_counts[row], group, counts)

    def add_sums(
        self, groups: list[pa.Array], keys: list[pa.Array], products: Array, float64_squares: Array, row_counts: Array
    ) -> None:
        """Add sums of all pairs of atoms that were made elsewhere, over cells of all the keys together."""
        size = products.shape[2]
        group, cells = self._locate(groups, keys, size)
        cells[()] = np.zeros(size, np.int64) if group is None else group
        for row, counts in enumerate(row_counts):
            np.add.at(self._row_counts[row], cells[()], counts)
        for each, cell in cells.items():
            table = self._tables[each]
            present, codes = np.unique(cell, return_inverse=True)
            wanted = products[:, self._base.pairs.position(table.pairs.left, table.pairs.right)]
            squares = add_by(float64_squares[table.pairs.left[table.pairs.squares]], codes, len(present))
            table.add_cells(present, dd.sum_columns_by(wanted, codes, len(present)), squares)

    def cells(self, keys: KeySet) -> Array:
        """Return the group and the level codes of each cell of a table."""
        if not keys:
            return np.arange(len(self.groups))[None]
        tuples = self._tables[keys].index.tuples()
        return tuples if self._grouped else np.vstack([np.zeros_like(tuples[:1]), tuples])

    def finish(self) -> Moments:
        tables = {}
        for keys, table in self._tables.items():
            self._flush(keys)
            tables[keys] = CellSums(
                self.cells(keys), table.products[..., : table.size], table.float64_squares[:, : table.size]
            )
        levels = {key: each.values() for key, each in self.levels.items()}
        return Moments(self.layout, self.groups.values(), levels, tables, self._row_counts[:, : len(self.groups)])

    def _reserve_groups(self) -> None:
        size = len(self.groups)
        self._base.reserve(size)
        self._row_counts, self._shift = grow(self._row_counts, size), grow(self._shift, size, axis=0)
        self._has_shift = grow(self._has_shift, size)

    def _locate(
        self, groups: list[pa.Array], keys: list[pa.Array], size: int
    ) -> tuple[Array | None, dict[KeySet, Array]]:
        group = self.groups.encode(groups, size) if self._grouped else None
        codes = {key: levels.encode(keys[key]) for key, levels in self.levels.items()}
        if self._check_levels:
            self._check_levels(self.levels, len(self.groups))
        self._reserve_groups()
        cells = {}
        for each, table in self._tables.items():
            if each:
                cells[each] = table.index.encode([*([] if group is None else [group]), *(codes[key] for key in each)])
                table.reserve(len(table.index))
        return group, cells

    def _count(self, row: int, group: Array | None, values: Array | None, size: int) -> None:
        if group is None:
            self._row_counts[row, 0] += size if values is None else values.sum()
        else:
            np.add.at(self._row_counts[row], group, 1.0 if values is None else values)

    def _runs(self, rows: Rows, group: Array | None) -> tuple[Rows, Array, Array] | None:
        """Return the rows sorted by group, the groups and their bounds; or None if the runs are too short for BLAS."""
        if group is None:
            return rows, np.zeros(1, np.int64), np.array([0, len(rows)])
        most = len(rows) / (20 + 40_000 / len(self._base.pairs))
        starts = np.append(0, np.flatnonzero(group[1:] != group[:-1]) + 1)
        if len(starts) <= max(most, 1) and len(np.unique(group[starts])) == len(starts):
            return rows, group[starts], np.append(starts, len(rows))
        counts = np.bincount(group)
        present = np.flatnonzero(counts)
        if len(present) > most:
            return None
        order = order_by(group, len(counts))
        numeric = Rows(rows.atoms, precision=rows.precision, frequency=rows.frequency)
        return numeric.take(order), present, np.append(0, np.cumsum(counts[present]))

    def _add_runs(self, rows: Rows, groups: Array, bounds: Array, exact: bool) -> bool:
        """Returns whether any run needed exact sums."""
        pairs, weight = self._base.pairs, rows.weight
        products = np.zeros((2, len(pairs), len(groups)))
        shifts, float64_squares = np.zeros((2, pairs.atom_count, len(groups)))
        any_exact = False
        for run in range(len(groups)):
            span = slice(bounds[run], bounds[run + 1])
            atoms, weights = columns_of(rows.atoms, span), None if weight is None else weight[span]
            if not exact and not self._ill_conditioned:
                gram, shifts[:, run] = plain_gram(atoms, weights)
                if is_well_conditioned(gram):
                    products[0, :, run], float64_squares[:, run] = gram.ravel()[pairs.flat], np.diagonal(gram)
                    continue
            gram, shifts[:, run] = exact_gram(atoms, weights)
            products[:, :, run] = gram.reshape(2, -1)[:, pairs.flat]
            any_exact = True
            # After a bad run the next is likely bad too, so the attempt in float64 is skipped.
            self._ill_conditioned = not exact and not is_well_conditioned(gram[0], recentred=True)
        self._base.add_cells(groups, pairs.shift(products, shifts), float64_squares)
        return any_exact

    def _scatter_exact(self, atoms: Atoms, weight: Array | None, cells: dict[KeySet, Array]) -> None:
        weighted = [dd.lift(atom) if weight is None else np.stack(dd.two_product(atom, weight)) for atom in atoms]
        for keys, cell in cells.items():
            self._tables[keys].add_exact(cell, atoms, weighted)

    def _scatter_plain(
        self, atoms: Atoms, weight: Array | None, group: Array | None, cells: dict[KeySet, Array]
    ) -> None:
        shifted = self._shift_atoms(atoms, group)
        if () not in cells:
            # These sums round relative to their own shift, which the BLAS runs did not use.
            weighted = shifted if weight is None else np.multiply(shifted, weight, out=scratch(shifted.shape))
            if group is None:
                self._base.float64_squares[:, 0] += row_products(shifted, weighted)
            else:
                add_by_cell([(self._base.float64_squares, group)], map(np.multiply, shifted, weighted))
        alike = defaultdict(list)  # tables with the same pairs share the work of forming the products
        for keys in cells:
            alike[self.layout.tables[keys].flat.tobytes()].append(keys)
        for each in alike.values():
            targets = [(self._tables[keys].reserve_plain(shifted.shape[1]), cells[keys]) for keys in each]
            add_by_cell(targets, self.layout.tables[each[0]].products(shifted), weight)
        for keys in cells:
            if self._tables[keys].plain_rows > max(_PLAIN_RUN, 256 * self._tables[keys].size):
                self._flush(keys)

    def _shift_atoms(self, atoms: Atoms, group: Array | None) -> Array:
        """Shift each group's atoms by values of its own, so that groups on different scales keep their digits."""
        atoms = np.asarray(atoms)
        if group is None:
            if not self._has_shift[0]:
                self._shift[0], self._has_shift[0] = typical(atoms), True
            return (
                np.subtract(atoms, self._shift[0, :, None], out=scratch(atoms.shape)) if self._shift[0].any() else atoms
            )
        fresh = np.flatnonzero(~self._has_shift.take(group))
        if len(fresh):
            self._has_shift[group[fresh]] = True
            self._shift[group[fresh], 1:] = atoms[1:, fresh].T
        shifted = scratch(atoms.shape)
        for start in range(0, len(group), step := max(256, dd.SLAB * 4 // len(atoms))):
            span = slice(start, start + step)
            np.subtract(atoms[:, span], self._shift.take(group[span], axis=0).T, out=shifted[:, span])
        return shifted

    def _flush(self, keys: KeySet) -> None:
        table = self._tables[keys]
        if table.plain_rows:
            table.flush(self._shift[self.cells(keys)[0] if self._grouped else slice(1)].T)
