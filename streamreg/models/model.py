"""A fitted model as plain arrays, with a row for each group. A fit without groups is one group."""

import os
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from streamreg.arrays import Array
from streamreg.families.family import Family
from streamreg.formula.columns import Columns
from streamreg.formula.design import Design
from streamreg.formula.translate import translate
from streamreg.models.effects import Effect, WithinGram
from streamreg.models.normal_equations import NormalEquations
from streamreg.moments.sums import COUNT, Moments
from streamreg.numerics.vcov_factors import variances

VANISHING = 1e-7  # of a classical standard error: what is left of zero after rounding
CLASSICAL = "iid"


class Status(IntEnum):
    OK = 0
    ALIASED = 1
    TOO_FEW_ROWS = 2


@dataclass(frozen=True)
class FitStatistics:
    """Each has a value for each group, NaN where the group has no fit; or is None where it does not apply."""

    df_resid: Array
    df_model: Array
    df_test: Array  # of t and F tests; infinite for z tests
    f_statistic: Array
    sigma: Array | None = None
    ss_error: Array | None = None
    ss_total: Array | None = None
    ss_within: Array | None = None
    deviance: Array | None = None
    null_deviance: Array | None = None
    log_likelihood: Array | None = None
    condition_number: Array | None = None
    first_stage_f: Array | None = None
    n_singletons: Array | None = None
    n_clusters: Array | None = None
    smearing: Array | None = None  # Duan's factor

    def known(self) -> dict[str, Array]:
        return {name: values for name, values in vars(self).items() if values is not None}


@dataclass(frozen=True)
class CovarianceMatrix:
    """The covariance of the coefficients is factor diag(signs) factor'."""

    estimator: str  # its name among `vcov.COVARIANCES`
    factor: Array  # (groups, regressors, regressors)
    signs: Array  # all 1, but in two-way clustered models of format version 1
    repaired: Array  # whether a group's negative eigenvalues were set to zero
    unknown: Array | None = None  # (groups, regressors, any): the variance of a row x is unknown unless x unknown = 0
    tests_first_stage: bool = False  # the first-stage F is by this estimator

    @classmethod
    def classical(cls, factor: Array) -> "CovarianceMatrix":
        return cls(CLASSICAL, factor, np.ones(factor.shape[:2]), np.zeros(len(factor), bool))

    @property
    def is_robust(self) -> bool:
        return self.estimator != CLASSICAL

    def select(self, index: Array) -> "CovarianceMatrix":
        unknown = None if self.unknown is None else self.unknown[index]
        return replace(
            self, factor=self.factor[index], signs=self.signs[index], repaired=self.repaired[index], unknown=unknown
        )


@dataclass(frozen=True)
class Penalty:
    kind: str
    alpha: float
    l1_ratio: float


@dataclass(frozen=True, kw_only=True)
class Model:
    """Coefficients and covariances are for the centred columns; `uncentre` gives those of the user's own."""

    family: Family
    columns: Columns
    moments: Moments
    center: Array  # (groups, atoms)
    coef: Array  # (groups, regressors); 0 where not kept
    kept: Array
    fitted: Array  # whether each group has a fit
    status: Array
    xtx_inv_factor: Array  # R, where R R' is the inverse of X'WX
    null_space: Array  # a row x can be predicted if |x null_space| <= 1
    vcov: CovarianceMatrix
    statistics: FitStatistics
    effects: list[Effect] = field(default_factory=list)
    within: WithinGram | None = None
    penalty: Penalty | None = None
    strategy: str = "stream"
    origins: tuple[str, ...] = field(default_factory=lambda: (os.urandom(8).hex(),))  # of the fits merged into it

    @property
    def design(self) -> Design:
        return self.columns.design

    def __len__(self) -> int:
        return len(self.coef)

    @property
    def n_obs(self) -> Array:
        return self.moments.row_counts[COUNT]

    @property
    def active(self) -> Array:
        return self.columns.active[:, : self.columns.regressor_count]

    @property
    def sigma(self) -> Array:
        """The residuals' standard deviation, which for a GLM is 1."""
        return np.ones(len(self)) if self.statistics.sigma is None else self.statistics.sigma

    @property
    def ss_error(self) -> Array:
        """Only least squares has one."""
        assert self.statistics.ss_error is not None
        return self.statistics.ss_error

    @cached_property
    @np.errstate(all="ignore")
    def std_errors(self) -> Array:
        """(groups, regressors): the standard errors, NaN where there are none.

        A robust one is unknown if a row of leverage 1 bears on it, or if it vanishes by construction, as does that of
        a level which is also a cluster.
        """
        errors = np.sqrt(variances(self.uncentre(self.vcov.factor), self.vcov.signs))
        is_known = self.kept
        if self.vcov.is_robust:
            unit = np.linalg.norm(self.uncentre(self.xtx_inv_factor), axis=2)
            is_known = is_known & ~(errors < VANISHING * unit * self.sigma[:, None])
            if self.vcov.unknown is not None:
                is_known &= np.linalg.norm(self.uncentre(self.vcov.unknown), axis=2) <= VANISHING * unit
        return np.where(is_known, errors, np.nan)

    @cached_property
    def interval_null_space(self) -> Array:
        """(groups, regressors, any): a row x has an interval if |x interval_null_space| <= 1."""
        if self.vcov.unknown is None:
            return self.vcov.factor[:, :, :0]
        return self.vcov.unknown * np.sqrt(self.row_weight)[:, None, None] / VANISHING

    @property
    def row_weight(self) -> Array:
        """The mean weight of a row."""
        return np.maximum(self.moments.sum(0, 0)[0], np.finfo(float).tiny) / np.maximum(self.n_obs, 1)

    @property
    def is_one_group(self) -> bool:
        """Whether it was taken from a grouped fit."""
        return len(self) == 1 and all("/" in origin for origin in self.origins)

    @cached_property
    def column_center(self) -> Array:
        return self.center[:, self.columns.atoms[: self.columns.regressor_count]]

    def normal_equations(self) -> NormalEquations:
        return NormalEquations.of(self.columns, self.moments, self.center.T)

    def uncentre(self, values: Array, direction: int = 1) -> Array:
        """Return coefficients, or the rows of a factor, for the columns as the user wrote them."""
        if not (self.design.has_intercept and self.center.any()):
            return values
        moved = values.copy()
        moved[:, 0] -= direction * np.einsum("gj,gj...->g...", self.column_center, values)
        return moved

    def reported_coef(self, coef: Array | None = None) -> Array:
        """Return the coefficients, or others (groups, columns, ...) like them, for the user's columns and response."""
        reported = self.uncentre(self.coef if coef is None else coef)
        if self.design.has_intercept and self.center.any():
            response_center = self.center[:, self.design.response_atom]
            reported[:, 0] += response_center if reported.ndim == 2 else response_center[:, None]
        return reported

    def with_statistics(self, **statistics: Any) -> "Model":
        return replace(self, statistics=replace(self.statistics, **statistics))

    def without_errors(self) -> "Model":
        return replace(self, vcov=CovarianceMatrix.classical(self.vcov.factor * np.nan))

    def without_splits(self) -> "Model":
        """Forget the partition and the fold key, which divided the rows and are no part of the model."""
        design = self.design.without_splits()
        moments = translate(self.moments, self.design, design)
        return replace(self, columns=replace(self.columns, design=design), moments=moments)

    def of_group(self, group: int) -> "Model":
        """Return one group's fit. It keeps every group's columns, of which only its own are active."""
        index = np.array([group])
        name = "|".join(repr(column[group].as_py()) for column in self.moments.groups)
        arrays = ("center", "coef", "kept", "fitted", "status", "xtx_inv_factor", "null_space")
        return replace(
            self,
            columns=self.columns.select(index),
            moments=self.moments.select(index),
            vcov=self.vcov.select(index),
            statistics=FitStatistics(**{each: values[index] for each, values in self.statistics.known().items()}),
            effects=[effect.of_group(group) for effect in self.effects],
            within=self.within and self.within.select(index),
            origins=tuple(origin if "/" in origin else f"{origin}/{name}" for origin in self.origins),
            **{array: getattr(self, array)[index] for array in arrays},
        )
