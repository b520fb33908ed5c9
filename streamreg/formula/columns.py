"""The columns of a design once its levels are known: their names, and which of them each group's fit uses.

Every block has a column for every cell of its categories. A reference level's columns are then left out group by
group, so each group gets the coding that a fit of its own would have.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg import limits
from streamreg.arrays import Array, is_text, take
from streamreg.errors import DataError, LimitError
from streamreg.formula.design import INTERCEPT, Block, Design, Part
from streamreg.formula.expr import label, text
from streamreg.formula.text_check import check_categories
from streamreg.moments.levels import Levels, sort_order
from streamreg.moments.sums import Moments
from streamreg.names import level_text, listing


def level_guard(design: Design) -> Callable[[dict[int, Levels], int], None]:
    """A check to run as levels arrive, before memory is spent on them."""
    keyed = [block.keys for block in design.blocks if block.keys]

    def check(levels: dict[int, Levels], groups: int) -> None:
        sizes = [math.prod(len(levels[key]) for key in keys) for keys in keyed]
        width = sum(sizes) + len(design.blocks) - len(keyed)
        if sizes and width > limits.COLUMNS:
            keys = keyed[sizes.index(max(sizes))]
            for key in design.unforced_text.intersection(keys):
                _check_text(design, key, levels[key].values())
            raise LimitError(
                f"{design.key_label(keys)} has at least {max(sizes):,} levels, which takes the model past "
                f"{limits.COLUMNS:,} columns. If it is an ID, absorb it as a fixed effect: "
                f"y ~ x | {':'.join(text(design.keys[key]) for key in keys)}"
            )
        if groups * width**2 > limits.GROUP_CELLS:
            raise LimitError(
                f"{groups:,} groups or partitions of {width:,} columns each are past the limit of "
                f"{limits.GROUP_CELLS:,} for groups x columns². Use coarser groups, or fit some at a time with `where`."
            )

    return check


def _check_text(design: Design, key: int, levels: pa.Array) -> None:
    if is_text(levels.type):
        check_categories(label(design.keys[key]), levels.to_pylist())


def _cells_of(moments: Moments, key: int) -> tuple[Array, Array]:
    """Return the pairs of a group and a level that have rows."""
    keys = min((keys for keys in moments.tables if key in keys), key=len)
    return moments.tables[keys].cells[0], moments.tables[keys].cells[1 + keys.index(key)]


@dataclass(frozen=True)
class Columns:
    design: Design
    levels: dict[int, pa.Array]  # of each category, in order
    seen: dict[int, Array]  # (groups, levels): whether the group has the level
    group_count: int

    @classmethod
    def of(cls, design: Design, moments: Moments) -> "Columns":
        """Return the columns of the levels that some row has."""
        levels = {}
        for key in sorted({key for block in design.blocks for key in block.keys}):
            values = take(moments.levels[key], np.unique(_cells_of(moments, key)[1]))
            levels[key] = (
                take(values, sort_order([values], [design.order_of(design.keys[key])])) if len(values) else values
            )
            if key in design.unforced_text:
                _check_text(design, key, levels[key])
        columns = cls.with_levels(design, moments, levels)
        for part in (part for block in design.blocks for part in block.parts if part.reference is not None):
            columns.reference(part)  # an unknown one is refused, whatever the coding
        return columns

    @classmethod
    def with_levels(cls, design: Design, moments: Moments, levels: dict[int, pa.Array]) -> "Columns":
        columns = cls(design, levels, {}, len(moments))
        level_guard(design)(columns._finders, len(moments))
        for key, values in levels.items():
            group, level = _cells_of(moments, key)
            columns.seen[key] = np.zeros((len(moments), len(values)), bool)
            columns.seen[key][group, columns.codes(key, moments.levels[key])[level]] = True
        return columns

    def select(self, index: Array | slice) -> "Columns":
        seen = {key: each[index] for key, each in self.seen.items()}
        return Columns(self.design, self.levels, seen, len(np.arange(self.group_count)[index]))

    @cached_property
    def _finders(self) -> dict[int, Levels]:
        return {key: Levels(values) for key, values in self.levels.items()}

    def codes(self, key: int, values: pa.Array) -> Array:
        """Return the position of each value among the levels, or -1."""
        return self._finders[key].find(values)

    @cached_property
    def level_names(self) -> dict[int, list[str]]:
        return {key: [level_text(value) for value in values.to_pylist()] for key, values in self.levels.items()}

    @cached_property
    def starts(self) -> list[int]:
        """Each block's first column, then the number of columns."""
        sizes = [math.prod(len(self.levels[key]) for key in block.keys) for block in self.design.blocks]
        return [0, *np.cumsum(sizes).tolist()]

    def __len__(self) -> int:
        return self.starts[-1]

    @property
    def regressor_count(self) -> int:
        return self.starts[len(self.design.regressors)]

    def per_column(self, values: list[Any]) -> Array:
        """Return a value for each block, repeated over its columns."""
        return np.repeat(values, np.diff(self.starts))

    @cached_property
    def atoms(self) -> Array:
        return self.per_column([block.atom for block in self.design.blocks])

    def offset(self, block: Block, codes: dict[int, Array]) -> Array | int:
        """Return the column within a block, from level codes. The first category varies fastest."""
        offset: Any = 0
        for part in reversed(block.parts):
            if part.key is not None:
                offset = offset * len(self.levels[part.key]) + codes[part.key]
        return offset

    def level_codes(self, block: Block) -> dict[int, Array]:
        """Return, for each of a block's keys, the level that each of its columns has."""
        keys = [part.key for part in block.parts if part.key is not None]
        sizes = [len(self.levels[key]) for key in keys]
        return (
            dict(zip(keys, np.unravel_index(np.arange(math.prod(sizes)), sizes, order="F"), strict=True))
            if keys
            else {}
        )

    @cached_property
    def names(self) -> list[str]:
        def labels(part: Part) -> list[str]:
            if part.key is None:
                return [part.label]
            return [f"{part.label}[{'T.' * part.contrasts}{level}]" for level in self.level_names[part.key]]

        cells = (cell for block in self.design.blocks for cell in product(*map(labels, reversed(block.parts))))
        return [":".join(reversed(cell)) or INTERCEPT for cell in cells]

    def _named_reference(self, part: Part) -> int:
        assert part.key is not None and part.reference is not None
        names = self.level_names[part.key]
        for spelling in (part.reference, f"{part.reference}.0", part.reference.removesuffix(".0")):
            if spelling in names:
                return names.index(spelling)
        raise DataError(
            f"{part.label} has no level {part.reference!r} to use as its reference. Its levels are: {listing(names)}."
        )

    def reference(self, part: Part) -> Array:
        """Return each group's reference level: the one asked for if the group has it, else its first."""
        assert part.key is not None
        seen = self.seen[part.key]
        first = seen.argmax(axis=1) if seen.shape[1] else np.zeros(len(seen), np.int64)
        if part.reference is None:
            return first
        named = self._named_reference(part)
        return np.where(seen[:, named], named, first)

    @cached_property
    def solving_order(self) -> Array:
        """The order in which columns enter the fit. Of columns that repeat each other, the last is left out.

        So where a category has a column for every level, as in C(year, ref=2010):treated, the reference that the
        user named comes last in its block.
        """
        order = np.arange(len(self))
        for (start, stop), block in zip(pairwise(self.starts), self.design.blocks, strict=True):
            is_reference, stride = np.zeros(stop - start, bool), 1
            for part in block.parts:
                size = 1 if part.key is None else len(self.levels[part.key])
                if part.reference is not None and not part.contrasts:
                    is_reference |= np.arange(stop - start) // stride % size == self._named_reference(part)
                stride *= size
            order[start:stop] = start + np.argsort(is_reference, kind="stable")
        return order

    @cached_property
    def references(self) -> dict[str, list[str | None]]:
        """For each category that is coded by contrasts, each group's reference level."""
        parts = {part.label: part for block in self.design.regressors for part in block.parts if part.contrasts}
        found: dict[str, list[str | None]] = {}
        for name, part in parts.items():
            assert part.key is not None
            codes = np.where(self.seen[part.key].any(axis=1), self.reference(part), -1)
            found[name] = np.array([*self.level_names[part.key], None], object)[codes].tolist()
        return found

    def _mask(self, contrasts: bool) -> Array:
        masks = []
        for block in self.design.blocks:
            mask = np.ones((self.group_count, 1), bool)
            for part in block.parts:
                if part.key is not None:
                    used = self.seen[part.key]
                    if contrasts and part.contrasts:
                        used = used & (np.arange(used.shape[1]) != self.reference(part)[:, None])
                    mask = (used[:, :, None] & mask[:, None, :]).reshape(self.group_count, -1)
            masks.append(mask)
        return np.hstack(masks)

    @cached_property
    def active(self) -> Array:
        """(groups, columns): whether the column is part of the group's model."""
        return self._mask(contrasts=True)

    @cached_property
    def known(self) -> Array:
        """(groups, columns): whether the group has each of the column's levels."""
        return self._mask(contrasts=False)
