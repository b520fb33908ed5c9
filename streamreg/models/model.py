"""A fitted model as plain arrays, with a row for each group. A fit without groups is one group."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, take, to_arrow
from streamreg.formula.columns import Columns
from streamreg.formula.design import Design
from streamreg.stats.levels import Lookup
from streamreg.stats.moments import Moments


@dataclass(frozen=True)
class Effect:
    """One absorbed effect. A level belongs to one group."""

    group: Array
    keys: list[pa.Array]
    weight: Array
    means: Array  # (levels, columns): this effect's share of each centred column
    probe: Array  # a random solution of "the effects sum to zero on every row", which estimable rows share

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup([*([to_arrow(self.group)] if self.group.any() else []), *self.keys])

    def find(self, group: Array | None, keys: list[pa.Array]) -> Array:
        if group is None or not self.group.any():
            found = self._lookup.find(keys, len(keys[0]))
            return found if group is None else np.where(group == 0, found, -1)
        return self._lookup.find([to_arrow(group), *keys], len(group))

    def of_group(self, group: int) -> "Effect":
        index = np.flatnonzero(self.group == group)
        keys = [take(key, index) for key in self.keys]
        return Effect(np.zeros_like(index), keys, self.weight[index], self.means[index], self.probe[index])


@dataclass(frozen=True)
class Model:
    """Coefficients and covariances are in terms of the centred columns; `reported` gives those that are reported."""

    columns: Columns
    moments: Moments
    center: Array  # (groups, atoms)
    coef: Array  # (groups, regressors); 0 where not kept
    kept: Array
    root: Array  # the covariance is root diag(signs) root'
    signs: Array
    bread: Array  # the root of the inverse of X'WX
    relations: Array  # a row x can be predicted if |x relations| <= 1
    figures: dict[str, Array]  # NaN where a figure does not apply
    effects: list[Effect] = field(default_factory=list)
    strategy: str = "stream"
    origins: tuple[str, ...] = field(default_factory=lambda: (os.urandom(8).hex(),))  # of the fits merged into it
    unknown: Array | None = None  # (groups, regressors, any): the variance of a row x is unknown unless x unknown = 0

    @property
    def design(self) -> Design:
        return self.columns.design

    def __len__(self) -> int:
        return len(self.coef)

    @property
    def fitted(self) -> Array:
        """Whether each group had enough rows."""
        return ~np.isnan(self.figures["df_resid"])

    @property
    def active(self) -> Array:
        return self.columns.active[:, : self.columns.regressor_count]

    @cached_property
    def column_center(self) -> Array:
        return self.center[:, self.columns.atoms[: self.columns.regressor_count]]

    def uncentred(self, values: Array, direction: int = 1) -> Array:
        """Coefficients, or the rows of a root, for the columns as the user wrote them."""
        if not (self.design.has_intercept and self.center.any()):
            return values
        moved = values.copy()
        moved[:, 0] -= direction * np.einsum("gj,gj...->g...", self.column_center, values)
        return moved

    def reported(self, coef: Array | None = None) -> Array:
        """The coefficients, or others (groups, columns, ...) like them, for the user's own columns and response."""
        reported = self.uncentred(self.coef if coef is None else coef)
        if self.design.has_intercept and self.center.any():
            reported[:, 0].T[:] += self.center[:, self.design.response_atom]
        return reported

    def with_figures(self, **figures: Array) -> "Model":
        return replace(self, figures={**self.figures, **figures})

    def of_group(self, group: int) -> "Model":
        """One group's fit. It keeps every group's columns, of which only its own are active."""
        index = np.array([group])
        return replace(
            self,
            columns=self.columns.select(index),
            moments=self.moments.select(index),
            figures={name: values[index] for name, values in self.figures.items()},
            effects=[effect.of_group(group) for effect in self.effects],
            origins=tuple(f"{origin}/{group}" for origin in self.origins),
            unknown=None if self.unknown is None else self.unknown[index],
            **{name: getattr(self, name)[index] for name in ARRAYS},
        )


ARRAYS = ("center", "coef", "kept", "root", "signs", "bread", "relations")
