"""The meat of the covariances HC0 to HC3: the sum of x x' e² over the rows, divided by a power of 1 - leverage."""

from dataclasses import replace
from functools import partial

import numpy as np

from streamreg.arrays import Array
from streamreg.execution.in_database import InDatabase
from streamreg.execution.scan import Scan
from streamreg.models.model import Model
from streamreg.models.model_matrix import ModelMatrix, ModelMatrixBuilder
from streamreg.models.normal_equations import NormalEquations
from streamreg.moments.layout import Layout
from streamreg.moments.levels import Lookup
from streamreg.moments.rows import Rows
from streamreg.moments.sums import COUNT, DROPPED, Moments
from streamreg.numerics import double_double as dd
from streamreg.postestimation.scoring_sql import residual_sql
from streamreg.vcov.equation import Equation

_FULL_LEVERAGE = 1 - 1e-10
_LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}


def aligned(moments: Moments, model: Model) -> Moments:
    """A later pass's statistics, with the groups in the model's order."""
    return moments.select(Lookup(moments.groups).find(model.moments.groups, len(model)))


def dense_gram(moments: Moments) -> Array:
    """The Gram matrices of all the atoms but the constant."""
    atoms = np.arange(1, moments.layout.atom_count)
    return np.moveaxis(moments.tables[()].products[:, moments.layout.tables[()].position(atoms[:, None], atoms)], 3, 1)


def _reweighted(builder: ModelMatrixBuilder, rows: Rows, x: ModelMatrix, weight: Array) -> Rows:
    atoms = [rows.atoms[0], *x.dense(builder.width)] if builder.model.effects else rows.atoms
    frequency = weight if rows.frequency is None else weight * rows.frequency
    return replace(rows, atoms=atoms, precision=None, frequency=frequency)


def _weighted_by_score(builder: ModelMatrixBuilder, unit: Array, rows: Rows) -> Rows:
    """Rows whose Gram matrix is the meat. Those of leverage 1, where HC2 and HC3 divide by zero, count as dropped."""
    x = builder.locate(rows)
    residual, variance = builder.residual(rows, x)
    precision = 1.0 if rows.precision is None else rows.precision
    weight = np.square(residual * (precision / x.per_row(unit)))
    if rows.dropped is not None:
        rows = replace(rows, dropped=replace(rows.dropped, counts=rows.dropped.counts * 0))
    if power := _LEVERAGE_POWERS.get(builder.model.design.spec.vcov):
        leverage = builder.unit_variance(x) * precision * variance
        rows = rows.with_flagged(np.flatnonzero(leverage > _FULL_LEVERAGE), 1)
        weight /= np.where(leverage > _FULL_LEVERAGE, np.inf, 1 - leverage) ** power
    return _reweighted(builder, rows, x, weight)


def _of_full_leverage(builder: ModelMatrixBuilder, rows: Rows) -> Rows:
    x = builder.locate(rows)
    weight = builder.residual(rows, x)[1] * (np.ones(len(rows)) if rows.precision is None else rows.precision)
    return _reweighted(builder, rows, x, weight * (builder.unit_variance(x) * weight > _FULL_LEVERAGE))


def _in_basis(model: Model, moments: Moments, basis: Array) -> Array:
    if model.effects:
        return dd.congruence(dense_gram(moments), basis)[0]
    system = NormalEquations.of(model.columns, moments, model.center.T)
    return np.concatenate([dd.congruence(system.gram(each)[..., :-1, :-1], basis[each])[0] for each in system.slabs()])


def heteroskedastic_meat(
    scan: Scan, model: Model, equation: Equation, plan: InDatabase | None, exact: bool
) -> tuple[Array, Array | None]:
    """Return the meat, and orthonormal directions in which it is unknown.

    A row of leverage 1, such as the only row of a level, is fitted exactly and says nothing of its own variance.
    """
    builder = ModelMatrixBuilder(model, with_instruments=True, first_stage=equation.residual)
    layout = Layout.of(builder.width + 1) if model.effects else None
    # Scores are taken in units of their own size, so that their squares stay in range whatever the data's units.
    unit = dd.power_above(np.nan_to_num(equation.sigma * np.sqrt(model.row_weight), posinf=0))
    if plan is not None:
        compiler = plan.queries.compiler
        residual = residual_sql(model, compiler, equation.residual)
        moments = aligned(plan.moments(f"({residual}) / {compiler.dialect.number(unit[0])}"), model)
    else:
        moments = aligned(scan.moments(exact, partial(_weighted_by_score, builder, unit), layout), model)
    meat = _in_basis(model, moments, equation.basis * unit[:, None, None])
    if model.design.spec.vcov == "HC1":
        meat *= (model.moments.row_counts[COUNT] / equation.df_resid)[:, None, None]
    if plan is not None or not (moments.row_counts[DROPPED] * (equation.df_resid > 0) > 0).any():
        return meat, None
    alone = aligned(scan.moments(True, partial(_of_full_leverage, builder), layout), model)
    shares, directions = np.linalg.eigh(np.nan_to_num(_in_basis(model, alone, equation.basis)))
    is_unknown = shares > 1e-9
    return meat, (directions * is_unknown[:, None, :])[:, :, is_unknown.any(axis=0)]
