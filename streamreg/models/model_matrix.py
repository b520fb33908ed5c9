"""Rows placed among a model's columns, without building the dummies."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from streamreg.arrays import Array, scratch
from streamreg.families.family import FAMILIES
from streamreg.formula.design import Block
from streamreg.models.model import Model
from streamreg.moments.levels import Lookup
from streamreg.moments.rows import Rows

_BLOCK_VALUES = 1 << 16
PROBE_SLACK = 1e-6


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
        """Each row's own group's entry."""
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
        """The rows times their groups' matrices, a block (rows, width) at a time."""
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

    def keeps(self, relations: Array) -> Array:
        """Whether |x relations| <= 1, for each row x."""
        keeps = np.ones(self.size, bool)
        for span, block in self.times(relations) if relations.shape[2] else ():
            keeps[span] = (np.abs(block) <= 1).all(axis=1)
        return keeps

    def quadratic(self, root: Array, signs: Array | None = None) -> Array:
        """x V x' for each row."""
        total = np.empty(self.size)
        signs = signs if signs is not None and (signs < 0).any() else None
        for span, block in self.times(root):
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
    """Safe to use from several threads."""

    def __init__(
        self, model: Model, with_instruments: bool = False, is_new_data: bool = False, first_stage: Array | None = None
    ) -> None:
        """With `first_stage`, the residuals are those weights times the columns, and not the model's own."""
        self.model, self._is_new_data, self._first_stage = model, is_new_data, first_stage
        design = model.design
        self._blocks: list[Block] = design.blocks[:-1] if with_instruments else design.regressors
        self.width = model.columns.starts[len(self._blocks)]
        as_they_are = [
            block.atom == at and not block.keys and not model.center[:, at].any()
            for at, block in enumerate(self._blocks[: len(design.atoms)])
        ]
        self._leading = [*as_they_are, False].index(False)
        self._groups = Lookup(model.moments.groups)
        self.family = FAMILIES.get(design.spec.family)

    def locate(self, rows: Rows, centred: bool = False) -> ModelMatrix:
        model, columns = self.model, self.model.columns
        x = ModelMatrix(len(rows), [])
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
            if not centred and model.center[:, block.atom].any():
                values = values - x.per_row(model.center[:, block.atom])
            x.entries.append((start + columns.offset(block, codes), values))
        if isinstance(rows.atoms, np.ndarray):
            x.matrix = rows.atoms[: self._leading]
        if model.design.offset_atom is not None:
            x.base = rows.atoms[model.design.offset_atom]
        if model.effects:
            self._absorb(x, rows)
        return x

    def _absorb(self, x: ModelMatrix, rows: Rows) -> None:
        model = self.model
        x.levels = [
            effect.find(x.group, [rows.keys[key] for key in keys])
            for effect, keys in zip(model.effects, model.design.effects, strict=True)
        ]
        columns, matrix = x.dense(self.width), scratch((self.width + 1, len(rows)))
        for start in range(0, len(rows), step := max(1024, 2 * _BLOCK_VALUES // len(model.columns))):
            span = slice(start, start + step)
            means = reduce(
                np.add,
                (effect.means.take(level[span], axis=0) for effect, level in zip(model.effects, x.levels, strict=True)),
            )
            for values, mean, out in zip(columns, means.T, matrix, strict=False):
                np.subtract(values[span], mean, out=out[span])
            matrix[-1, span] = means[:, -1]
        x.entries, x.matrix, x.base = list(enumerate(matrix[:-1])), matrix[:-1], matrix[-1]
        if self._is_new_data:
            probe = np.zeros(len(rows))
            for effect, level in zip(model.effects, x.levels, strict=True):
                x.known &= level >= 0
                probe += effect.probe.take(level)
            x.known &= np.abs(probe) <= PROBE_SLACK

    def estimable(self, x: ModelMatrix) -> Array:
        """Of new rows: their levels were in the fit, and they keep the relations among its aliased columns."""
        estimable = x.known & x.per_row(self.model.fitted)
        return estimable & x.keeps(self.model.relations)

    def _centred_linear(self, x: ModelMatrix) -> Array:
        linear = x.dot(self.model.coef)
        if isinstance(x.base, np.ndarray):
            linear += x.base
        return linear

    def _response_center(self, x: ModelMatrix) -> Array:
        return x.per_row(self.model.center[:, self.model.design.response_atom])

    def linear(self, x: ModelMatrix) -> Array:
        linear = self._centred_linear(x)
        return linear + center if np.any(center := self._response_center(x)) else linear

    def centred_response(self, rows: Rows, x: ModelMatrix) -> Array:
        response = rows.atoms[self.model.design.response_atom]
        return response - center if np.any(center := self._response_center(x)) else response

    def residual(self, rows: Rows, x: ModelMatrix) -> tuple[Array, Array | float]:
        """The response less its fitted mean, and the variance function there."""
        if self._first_stage is not None:
            return x.dot(self._first_stage), 1.0
        if self.family is None:
            linear = self._centred_linear(x)
            return np.subtract(self.centred_response(rows, x), linear, out=linear), 1.0
        return self.family.at(self.linear(x), rows.atoms[self.model.design.response_atom])[:2]

    def unit_variance(self, x: ModelMatrix) -> Array:
        """x (X'WX)^-1 x', with the share of a single absorbed effect."""
        variance = x.quadratic(self.model.bread)
        if x.levels:
            variance += 1 / self.model.effects[0].weight.take(x.levels[0])
        return variance
