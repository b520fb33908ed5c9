"""A fitted model as plain arrays, with a row for each group. A fit without groups is one group."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, take, to_arrow
from streamreg.formula.columns import Columns
from streamreg.formula.design import Design
from streamreg.moments.levels import Lookup
from streamreg.moments.sums import COUNT, Moments
from streamreg.numerics.vcov_factors import variances

VANISHING = 1e-7  # of a classical standard error: what is left of zero after rounding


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

    @property
    def sigma(self) -> Array:
        """The residuals' standard deviation, which for a GLM is 1."""
        return self.figures.get("sigma", np.ones(len(self)))

    @cached_property
    @np.errstate(all="ignore")
    def errors(self) -> Array:
        """(groups, regressors): the standard errors, NaN where there are none.

        A robust one is unknown if a row of leverage 1 bears on it, or if it vanishes by construction, as does that of
        a level which is also a cluster.
        """
        errors = np.sqrt(variances(self.uncentred(self.root), self.signs))
        is_known = self.kept
        if self.design.spec.is_robust:
            unit = np.linalg.norm(self.uncentred(self.bread), axis=2)
            is_known = is_known & ~(errors < VANISHING * unit * self.sigma[:, None])
            if self.unknown is not None:
                is_known &= np.linalg.norm(self.uncentred(self.unknown), axis=2) <= VANISHING * unit
        return np.where(is_known, errors, np.nan)

    @cached_property
    def interval_relations(self) -> Array:
        """(groups, regressors, any): a row x has an interval if |x interval_relations| <= 1."""
        if self.unknown is None:
            return self.root[:, :, :0]
        return self.unknown * np.sqrt(self.row_weight)[:, None, None] / VANISHING

    @property
    def row_weight(self) -> Array:
        """The mean weight of a row."""
        return np.maximum(self.moments.sum(0, 0)[0], np.finfo(float).tiny) / np.maximum(
            self.moments.row_counts[COUNT], 1
        )

    @property
    def is_one_group(self) -> bool:
        """Whether it was taken from a grouped fit."""
        return len(self) == 1 and all("/" in origin for origin in self.origins)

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
        name = "|".join(repr(column[group].as_py()) for column in self.moments.groups)
        return replace(
            self,
            columns=self.columns.select(index),
            moments=self.moments.select(index),
            figures={figure: values[index] for figure, values in self.figures.items()},
            effects=[effect.of_group(group) for effect in self.effects],
            origins=tuple(origin if "/" in origin else f"{origin}/{name}" for origin in self.origins),
            unknown=None if self.unknown is None else self.unknown[index],
            **{array: getattr(self, array)[index] for array in ARRAYS},
        )


ARRAYS = ("center", "coef", "kept", "root", "signs", "bread", "relations")
