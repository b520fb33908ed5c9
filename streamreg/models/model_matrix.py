"""Rows placed among a model's columns, without building the dummies."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, scratch
from streamreg.formula.columns import Columns
from streamreg.formula.design import Block
from streamreg.models.effects import Effect
from streamreg.moments.levels import Lookup
from streamreg.moments.rows import Rows

_BLOCK_VALUES = 1 << 16
NULL_VECTOR_SLACK = 1e-6


@dataclass
class ModelMatrix:
    """Each entry is a column, or a column for each row, and the values there. All else is zero."""

    size: int
    entries: list[tuple[Array | int, Array]]
    group: Array | None = None
    base: Array | float = 0.0  # what the effects and the offset add to the linear predictor
    levels: list[Array] | None = None  # of each effect
    known: Array | bool = True
    matrix: Array | None = None  # the first entries as one matrix, where they are that already

    def _within(self, width: int) -> list[tuple[Array | int, Array]]:
        """Instruments come after the regressors, and most matrices have no rows for them."""
        return [(at, values) for at, values in self.entries if (np.ravel(at)[:1] < width).all()]

    def per_row(self, values: Array) -> Array:
        """Return, for each row, the entry of its group."""
        return values[0] if self.group is None else values.take(self.group, axis=0)

    def dot(self, coef: Array) -> Array:
        total, product = scratch((2, self.size))
        entries = self._within(coef.shape[1])
        if self.matrix is not None and self.group is None and (count := min(len(self.matrix), len(entries))):
            np.matmul(coef[0, :count], self.matrix[:count], out=total)
            entries = entries[count:]
        else:
            total[:] = 0
        for at, values in entries:
            if self.group is None:
                factor = coef[0].take(at)
            else:
                factor = coef[:, at].take(self.group) if isinstance(at, int) else coef[self.group, at]
            total += np.multiply(values, factor, out=product)
        return total

    def times(self, matrix: Array) -> Iterator[tuple[slice, Array]]:
        """Yield the rows times their groups' matrices, a block (rows, width) at a time."""
        entries = self._within(matrix.shape[1])
        dense = [(at, values) for at, values in entries if isinstance(at, int) and self.group is None]
        sparse = [(at, values) for at, values in entries if not (isinstance(at, int) and self.group is None)]
        dense_rows = matrix[0, [at for at, _ in dense]]
        flat = matrix.reshape(matrix.shape[0] * matrix.shape[1], matrix.shape[2])
        step = max(1024, _BLOCK_VALUES // max(matrix.shape[2], 1))
        for start in range(0, self.size, step):
            span = slice(start, min(start + step, self.size))
            block = (
                np.array([values[span] for _, values in dense]).reshape(len(dense), span.stop - start).T @ dense_rows
            )
            for at, values in sparse:
                row = at if isinstance(at, int) else at[span]
                block += (
                    flat.take(row if self.group is None else self.group[span] * matrix.shape[1] + row, axis=0)
                    * values[span, None]
                )
            yield span, block

    def is_orthogonal_to(self, directions: Array) -> Array:
        """Return whether |x directions| <= 1 for each row x. They are scaled so that this is zero up to rounding."""
        is_orthogonal = np.ones(self.size, bool)
        for span, block in self.times(directions) if directions.shape[2] else ():
            is_orthogonal[span] = (np.abs(block) <= 1).all(axis=1)
        return is_orthogonal

    def quadratic(self, factor: Array, signs: Array | None = None) -> Array:
        """Return x V x' for each row x, where V = factor diag(signs) factor'."""
        total = np.empty(self.size)
        signs = signs if signs is not None and (signs < 0).any() else None
        for span, block in self.times(factor):
            signed = block if signs is None else block * signs[0 if self.group is None else self.group[span]]
            total[span] = np.einsum("ij,ij->i", signed, block)
        return total

    def dense(self, width: int) -> list[Array]:
        columns = {at: values for at, values in self.entries if isinstance(at, int)}
        if len(columns) == width:
            return [columns[at] for at in range(width)]
        matrix = np.zeros((width, self.size))
        for at, values in self.entries:
            matrix[at, slice(None) if isinstance(at, int) else np.arange(self.size)] = values
        return list(matrix)


class ModelMatrixBuilder:
    """It centres the columns, and takes any effects out of them. It is safe to use from several threads."""

    def __init__(
        self,
        columns: Columns,
        center: Array,
        groups: list[pa.Array],
        effects: list[Effect],
        with_instruments: bool = False,
        is_new_data: bool = False,
    ) -> None:
        self._columns, self._center, self._effects, self._is_new_data = columns, center, effects, is_new_data
        self._design = design = columns.design
        self._blocks: list[Block] = design.blocks[:-1] if with_instruments else design.regressors
        self.width = columns.starts[len(self._blocks)]
        as_they_are = [
            block.atom == at and not block.keys and not center[:, at].any()
            for at, block in enumerate(self._blocks[: len(design.atoms)])
        ]
        self._leading = [*as_they_are, False].index(False)
        self._groups = Lookup(groups)

    def build(self, rows: Rows, is_centred: bool = False) -> ModelMatrix:
        columns, x = self._columns, ModelMatrix(len(rows), [])
        if rows.groups:
            found = self._groups.find(rows.groups, len(rows))
            x.group, x.known = np.maximum(found, 0), found >= 0
        codes = {}
        for key in {key for block in self._blocks for key in block.keys}:
            codes[key] = columns.codes(key, rows.keys[key])
            if self._is_new_data:
                x.known &= (codes[key] >= 0) & columns.seen[key][0 if x.group is None else x.group, codes[key]]
                codes[key] = np.maximum(codes[key], 0)
        for start, block in zip(columns.starts, self._blocks, strict=False):
            values = rows.atoms[block.atom]
            if not is_centred and self._center[:, block.atom].any():
                values = values - x.per_row(self._center[:, block.atom])
            x.entries.append((start + columns.offset(block, codes), values))
        if isinstance(rows.atoms, np.ndarray):
            x.matrix = rows.atoms[: self._leading]
        if self._design.offset_atom is not None:
            x.base = rows.atoms[self._design.offset_atom]
        if self._effects:
            self._demean(x, rows)
        return x

    def _demean(self, x: ModelMatrix, rows: Rows) -> None:
        x.levels = [
            effect.find(x.group, [rows.keys[key] for key in keys])
            for effect, keys in zip(self._effects, self._design.effects, strict=True)
        ]
        found = list(zip(self._effects, x.levels, strict=True))
        columns, matrix = x.dense(self.width), scratch((self.width + 1, len(rows)))
        for start in range(0, len(rows), step := max(1024, 2 * _BLOCK_VALUES // len(self._columns))):
            span = slice(start, start + step)
            means = reduce(np.add, (effect.means.take(level[span], axis=0) for effect, level in found))
            for values, mean, out in zip(columns, means.T, matrix, strict=False):
                np.subtract(values[span], mean, out=out[span])
            matrix[-1, span] = means[:, -1]
        x.entries, x.matrix, x.base = list(enumerate(matrix[:-1])), matrix[:-1], matrix[-1]
        if self._is_new_data:
            imbalance = np.zeros(len(rows))
            for effect, level in found:
                x.known &= level >= 0
                imbalance += effect.null_vector.take(level)
            x.known &= np.abs(imbalance) <= NULL_VECTOR_SLACK

    def response_center(self, x: ModelMatrix) -> Array:
        return x.per_row(self._center[:, self._design.response_atom])

    def centred_response(self, rows: Rows, x: ModelMatrix) -> Array:
        response = rows.atoms[self._design.response_atom]
        return response - center if np.any(center := self.response_center(x)) else response
