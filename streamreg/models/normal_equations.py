"""Statistics laid out as the Gram matrices of a design's columns."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from streamreg import limits
from streamreg.arrays import Array
from streamreg.formula.columns import Columns
from streamreg.formula.design import Design
from streamreg.formula.evaluate import out_of_range
from streamreg.formula.expr import column_names
from streamreg.formula.kinds import Kind
from streamreg.moments.layout import KeySet, union
from streamreg.moments.sums import Moments
from streamreg.numerics import double_double as dd
from streamreg.numerics.solve import ColumnTolerance, diagonal

# Relative rounding allowed in a column before what it adds counts as real. For float64 this leaves room for values
# that were written with 15 digits.
FINE_PRECISION, COARSE_PRECISION = 2.0**-44, 2.0**-22
_FAR_FROM_ZERO = 30.0  # standard deviations
_SLAB_VALUES = 1 << 17


def choose_centers(design: Design, moments: Moments) -> Array:
    """(atoms, groups): what is taken off each atom, so that using the fit does not cancel huge numbers.

    It is the mean where that is far from zero, and only where an intercept or an effect makes up for it.
    """
    center = np.zeros((len(design.atoms), len(moments)))
    if design.has_intercept or design.effects:
        weight = np.maximum(moments.sum(0, 0)[0], np.finfo(float).tiny)
        crossed = {block.atom for block in design.blocks if block.keys}
        for atom in {block.atom for block in design.blocks} - crossed - {0}:
            mean, square = moments.sum(0, atom)[0] / weight, moments.sum(atom, atom)[0] / weight
            center[atom] = mean if design.effects else mean * (mean**2 > _FAR_FROM_ZERO**2 * (square - mean**2))
    return center


def total_squares(design: Design, moments: Moments) -> Array:
    """Return TSS: about the mean if the model has a constant, else about zero."""
    weight, total, squares = (
        moments.sum(a, b) for a, b in ((0, 0), (0, design.response_atom), (design.response_atom,) * 2)
    )
    if not (design.has_intercept or design.effects):
        return squares[0]
    mean = total[0] / np.maximum(weight[0], np.finfo(float).tiny)
    left = dd.add(total, dd.scale(weight, -mean))
    centred = dd.add(squares, dd.scale(dd.add(total, left), -mean))[0] - left[0] ** 2 / np.maximum(
        weight[0], np.finfo(float).tiny
    )
    return np.where(centred > squares[0] * 2.0**-100, centred, 0)


def _rounding_of_atoms(design: Design) -> tuple[Array, Array]:
    """For each atom: whether it brings float32 rounding, and whether it is no function of an earlier atom's inputs."""
    seen: set[str] = set()
    is_single, independent = np.zeros((2, len(design.atoms)), bool)
    for atom in dict.fromkeys(block.atom for block in design.blocks[:-1]):
        names = set(column_names(*design.atoms[atom]))
        independent[atom] = not names & seen
        is_single[atom] = independent[atom] and any(design.inputs[name] == Kind.SINGLE for name in names)
        seen |= names
    return is_single, independent


@dataclass(frozen=True)
class NormalEquations:
    """`moments` must have the same groups, in the same order, as `columns`."""

    columns: Columns
    moments: Moments
    centred: Moments  # the same sums, of the atoms less their centres
    center: Array  # (atoms, groups)
    is_reweighted: bool  # the rows had working weights, beside any of the design

    @classmethod
    def of(
        cls, columns: Columns, moments: Moments, center: Array | None = None, is_reweighted: bool = False
    ) -> "NormalEquations":
        center = choose_centers(columns.design, moments) if center is None else center
        return cls(columns, moments, moments.shift(-center), center, is_reweighted)

    def slabs(self) -> Iterator[slice]:
        """Yield runs of groups that are small enough to solve in cache."""
        step = max(1, _SLAB_VALUES // len(self.columns) ** 2)
        return (slice(start, min(start + step, len(self.centred))) for start in range(0, len(self.centred), step))

    @cached_property
    def _blocks(self) -> dict[KeySet, list[int]]:
        blocks = defaultdict(list)
        for position, block in enumerate(self.columns.design.blocks):
            blocks[block.keys].append(position)
        return blocks

    @cached_property
    def _level_positions(self) -> dict[int, Array]:
        return {key: self.columns.codes(key, self.centred.levels[key]) for key in self.columns.levels}

    def place_blocks(self, keys: KeySet, table: KeySet, cells: Array) -> tuple[Array, Array]:
        """Return the atoms of the blocks with these keys, and their column (blocks, cells) in each cell of a table."""
        columns, blocks = self.columns, self.columns.design.blocks
        codes = {key: self._level_positions[key][cells[1 + table.index(key)]] for key in keys}
        positions = self._blocks[keys]
        placed = np.array([columns.starts[at] + columns.offset(blocks[at], codes) for at in positions])
        return np.array([blocks[at].atom for at in positions]), placed.reshape(len(positions), -1)

    @property
    def key_sets(self) -> list[KeySet]:
        return list(self._blocks)

    def _cells_in(self, table: KeySet, groups: slice) -> Array | slice:
        group = self.centred.tables[table].cells[0]
        return np.flatnonzero((group >= groups.start) & (group < groups.stop)) if table else groups

    def gram(self, groups: slice | None = None) -> Array:
        """Return the Gram matrices (2, groups, columns, columns), with the response last."""
        groups = groups or slice(0, len(self.centred))
        size = len(self.columns)
        gram = np.zeros((2, groups.stop - groups.start, size, size))
        for first, second in combinations_with_replacement(self._blocks, 2):
            table = union(first, second)
            sums, chosen = self.centred.tables[table], self._cells_in(table, groups)
            cells = sums.cells[:, chosen]
            (left_atoms, left), (right_atoms, right) = (
                self.place_blocks(keys, table, cells) for keys in (first, second)
            )
            pairs = self.centred.layout.tables[table].position(left_atoms[:, None], right_atoms)
            values = sums.products[:, :, chosen][:, pairs]
            if len(self._blocks) == 1:
                return np.ascontiguousarray(np.moveaxis(values, 3, 1))
            group = cells[0] - groups.start
            gram[:, group, left[:, None], right] = gram[:, group, right, left[:, None]] = values
        return gram

    def float64_squares(self, groups: slice) -> Array:
        """Return, as (groups, columns), the sums of squares relative to which the columns' sums were rounded."""
        design = self.columns.design
        float64_squares = np.zeros((groups.stop - groups.start, len(self.columns)))
        for keys in self._blocks:
            sums, pairs, chosen = (
                self.centred.tables[keys],
                self.centred.layout.tables[keys],
                self._cells_in(keys, groups),
            )
            atoms, placed = self.place_blocks(keys, keys, sums.cells[:, chosen])
            values = sums.float64_squares[:, chosen][np.searchsorted(pairs.left[pairs.squares], atoms)]
            # Counts are exact. An error in the total weight is only a relative one, whatever the offsets.
            values[atoms == 0] *= bool(keys) and (design.weights is not None or self.is_reweighted)
            float64_squares[sums.cells[0, chosen] - groups.start, placed] = values
        return float64_squares

    @cached_property
    def _rounding(self) -> Array:
        return np.array(_rounding_of_atoms(self.columns.design))[:, self.columns.atoms]

    def tolerance(self, gram: Array, groups: slice) -> ColumnTolerance:
        """Return the rounding that each column carries from its source."""
        squares = (
            diagonal(gram[0])
            + self.centred.sum(0, 0)[0, groups, None] * self.center[:, groups][self.columns.atoms].T ** 2
        )
        # A zero column whose shifted sums were in float64 is not tiny: it only looks so, and will be summed again.
        tiny = np.abs(squares) < limits.SMALLEST_SQUARE
        if (
            tiny.any()
            and (tiny := tiny & gram[0].any(axis=2) & (self.float64_squares(groups) < limits.SMALLEST_SQUARE)).any()
        ):
            raise out_of_range(self.columns.names[np.nonzero(tiny)[1][0]])
        norms = np.sqrt(np.abs(squares))
        return ColumnTolerance(
            norms * FINE_PRECISION,
            norms * COARSE_PRECISION * self._rounding[0],
            np.broadcast_to(self._rounding[1], norms.shape),
        )
