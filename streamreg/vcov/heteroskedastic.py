"""Covariances for errors that are independent and of unequal variance."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streamreg.arrays import Array
from streamreg.execution.executor import Executor, ScoreMoments
from streamreg.models.model import Model
from streamreg.models.model_matrix import ModelMatrix
from streamreg.models.normal_equations import NormalEquations
from streamreg.moments.accumulate import MomentAccumulator
from streamreg.moments.layout import Layout
from streamreg.moments.rows import Rows
from streamreg.moments.sums import Moments, merge
from streamreg.numerics import double_double as dd
from streamreg.vcov.sandwich import Equation, Meat, Sandwich

_FULL_LEVERAGE = 1 - 1e-10


class Leverage(NamedTuple):
    h: Array  # of each row: its entry on the diagonal of the hat matrix
    mean: Array  # k / n, of the row's group


class HC0(Sandwich):
    """The meat is the sum of e² x x' over the rows (White 1980).

    A row of leverage 1, such as the only row of a level, is fitted exactly and says nothing of its own variance. Where
    leverage is used, such a row adds nothing, and the directions that rest on it are unknown.
    """

    name = "HC0"

    def inflation(self, leverage: Leverage) -> Array:
        """Return what each row's e² is multiplied by. It is shown any few rows at a time, so it must go row by row."""
        return np.ones(len(leverage.h))

    def correction(self, n_obs: Array, df_resid: Array) -> Array:
        """Return what each group's meat is multiplied by."""
        return np.ones(len(n_obs))

    @property
    def needs_leverage(self) -> bool:
        return type(self).inflation is not HC0.inflation

    @property
    def runs_in_sql(self) -> bool:
        return not self.needs_leverage

    def meat(self, executor: Executor, equation: Equation) -> Meat:
        model = equation.model
        # Scores are taken in units of their own size, so that their squares stay in range whatever the data's units.
        unit = dd.power_above(np.nan_to_num(equation.sigma * np.sqrt(model.row_weight), posinf=0))
        layout = Layout.of(equation.fitted_values.builder.width + 1) if model.effects else None
        start = executor.scan.accumulators(equation.needs_exact_sums, layout)
        found = executor.score_moments(partial(_MeatSums, start, self, equation, unit), equation.residual_form(unit))
        matrix = _gram_in_basis(model, found.moments, equation.basis * unit[:, None, None])
        matrix *= self.correction(model.n_obs, equation.df_resid)[:, None, None]
        if not found.n_full_leverage:
            return Meat(matrix)
        alone = executor.with_view(partial(_rows_of_full_leverage, equation))
        moments = alone.reduce(executor.scan.accumulators(True, layout), merge)
        shares, directions = np.linalg.eigh(np.nan_to_num(_gram_in_basis(model, moments, equation.basis)))
        is_unknown = shares > 1e-9
        return Meat(matrix, (directions * is_unknown[:, None, :])[:, :, is_unknown.any(axis=0)])


class HC1(HC0):
    """HC0's meat is multiplied by n / (n - k) (Hinkley 1977)."""

    name = "HC1"

    def correction(self, n_obs: Array, df_resid: Array) -> Array:
        return n_obs / df_resid


class HC2(HC0):
    """Each e² is divided by 1 - h (MacKinnon and White 1985)."""

    name = "HC2"

    def inflation(self, leverage: Leverage) -> Array:
        return 1 / (1 - leverage.h)


class HC3(HC0):
    """Each e² is divided by (1 - h)², which is close to the jackknife (MacKinnon and White 1985)."""

    name = "HC3"

    def inflation(self, leverage: Leverage) -> Array:
        return 1 / (1 - leverage.h) ** 2


class _MeatSums:
    def __init__(self, start: Callable[[], MomentAccumulator], estimator: HC0, equation: Equation, unit: Array) -> None:
        self._accumulator, self._n_full_leverage = start(), 0
        self._estimator, self._equation, self._unit = estimator, equation, unit

    @np.errstate(all="ignore")
    def add(self, rows: Rows) -> None:
        equation, x = self._equation, self._equation.model_matrix(rows)
        score, information = equation.score(rows, x)
        precision = 1.0 if rows.precision is None else rows.precision
        omega = np.square(score * (precision / x.per_row(self._unit)))
        if self._estimator.needs_leverage:
            h = equation.fitted_values.unit_variance(x) * precision * information
            is_full, df_resid = h > _FULL_LEVERAGE, x.per_row(equation.df_resid)
            self._n_full_leverage += int(np.count_nonzero(is_full & (df_resid > 0)))
            omega *= self._estimator.inflation(Leverage(h, 1 - df_resid / x.per_row(equation.model.n_obs)))
            omega[is_full] = 0
        self._accumulator.add(_reweight(equation, rows, x, omega))

    def finish(self) -> ScoreMoments:
        return ScoreMoments(self._accumulator.finish(), self._n_full_leverage)


def _reweight(equation: Equation, rows: Rows, x: ModelMatrix, weight: Array) -> Rows:
    """With effects, the atoms become the demeaned columns."""
    atoms = [rows.atoms[0], *x.dense(equation.fitted_values.builder.width)] if equation.model.effects else rows.atoms
    frequency = weight if rows.frequency is None else weight * rows.frequency
    return replace(rows, atoms=atoms, precision=None, frequency=frequency)


def _rows_of_full_leverage(equation: Equation, rows: Rows) -> Rows:
    x = equation.model_matrix(rows)
    weight = equation.score(rows, x)[1] * (np.ones(len(rows)) if rows.precision is None else rows.precision)
    return _reweight(equation, rows, x, weight * (equation.fitted_values.unit_variance(x) * weight > _FULL_LEVERAGE))


def _gram_in_basis(model: Model, moments: Moments, basis: Array) -> Array:
    moments = moments.align(model.moments)
    if model.effects:
        return dd.congruence(moments.dense_gram(), basis)[0]
    equations = NormalEquations.of(model.columns, moments, model.center.T)
    slabs = [dd.congruence(equations.gram(each)[..., :-1, :-1], basis[each])[0] for each in equations.slabs()]
    return np.concatenate(slabs)
