"""What a model keeps of its absorbed fixed effects."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, take, to_arrow
from streamreg.moments.levels import Lookup
from streamreg.numerics.solve import ColumnTolerance


@dataclass(frozen=True)
class Effect:
    """One absorbed effect has a row here for each level. A level belongs to one group."""

    group: Array
    keys: list[pa.Array]
    weight: Array
    means: Array  # (levels, columns): this effect's share of each centred column
    null_vector: Array  # a random solution of "the effects sum to zero on every row", which estimable rows share

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup([*([to_arrow(self.group)] if self.group.any() else []), *self.keys])

    def find(self, group: Array | None, keys: list[pa.Array]) -> Array:
        """Return each row's level, or -1."""
        if group is None or not self.group.any():
            found = self._lookup.find(keys, len(keys[0]))
            return found if group is None else np.where(group == 0, found, -1)
        return self._lookup.find([to_arrow(group), *keys], len(group))

    def of_group(self, group: int) -> "Effect":
        index = np.flatnonzero(self.group == group)
        keys = [take(key, index) for key in self.keys]
        return Effect(np.zeros_like(index), keys, self.weight[index], self.means[index], self.null_vector[index])


@dataclass(frozen=True)
class WithinGram:
    """The cross-products of the columns once the effects are taken out of them."""

    gram: Array  # (2, groups, columns, columns)
    noise: Array  # (groups, columns): the length that rounding may leave of a column which the effects absorb
    n_parameters: Array  # (groups): the rank of the effects' dummies

    def widen(self, source: ColumnTolerance) -> ColumnTolerance:
        """A demeaned column carries the rounding of its source, or that of taking the effects out."""
        return replace(source, fine=np.maximum(source.fine, self.noise))

    def select(self, index: Array) -> "WithinGram":
        return WithinGram(self.gram[:, index], self.noise[index], self.n_parameters[index])
