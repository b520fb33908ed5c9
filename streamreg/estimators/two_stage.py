"""Two-stage least squares, from the same Gram matrix that ordinary least squares uses."""

from dataclasses import replace

import numpy as np

from streamreg.arrays import Array
from streamreg.estimators.solution import FirstStage, Solution
from streamreg.numerics import double_double as dd
from streamreg.numerics.solve import ColumnTolerance, diagonal, solve, solve_subset


def solve_two_stage(ordinary: Solution, gram: Array, active: Array, tolerance: ColumnTolerance) -> Solution:
    """Solve b = (X' Pz X)^-1 X' Pz y, where Pz projects on the exogenous columns and the instruments.

    See Wooldridge (2010), section 5.2. The `ordinary` solution on all columns says which are aliased.
    """
    columns = ordinary.equations.columns
    roles = columns.per_column([block.role for block in columns.design.blocks])
    z_and_y, x_and_y = np.flatnonzero(roles != "endogenous"), np.flatnonzero(roles != "instrument")
    z, endogenous = z_and_y[:-1], np.flatnonzero(roles == "endogenous")
    is_excluded = roles[z] == "instrument"

    # The regressors and the response, in an orthonormal basis of the instruments' span.
    first = solve_subset(gram, active, tolerance, z_and_y)
    cross = gram[:, :, x_and_y[:, None], z]
    unit = dd.power_above(np.sqrt(np.abs(diagonal(gram[0]))))[:, None, z]
    projected = dd.inner(cross[0] / unit, first.xtx_inv_factor.mT * unit, cross[1] / unit)[0]
    second = solve(dd.inner(projected, projected), active[:, x_and_y], tolerance.columns(x_and_y))

    # Residuals are those of the regressors themselves, not of their fitted values.
    residual = np.zeros((len(active), len(roles), 1))
    residual[:, x_and_y, 0] = second.basis[:, :, -1]
    ss_error = np.maximum(dd.congruence(gram, residual)[0, :, 0, 0], 0)

    whitening = np.zeros((len(active), len(roles) - 1, len(z)))
    whitening[:, z] = first.xtx_inv_factor
    fitted = projected[:, endogenous]
    unexplained = np.maximum(diagonal(gram[0])[:, endogenous] - (fitted**2).sum(axis=2), 0)
    kept = second.kept[:, :-1]
    first_stage = FirstStage(
        is_identified=(ordinary.kept[:, : columns.regressor_count] == kept).all(axis=1),
        rank=first.kept.sum(axis=1),
        excluded_rank=first.kept[:, :-1][:, is_excluded].sum(axis=1),
        score_basis=whitening @ (projected[:, :-1].mT @ second.xtx_inv_factor),
        instrument_basis=whitening[:, :, is_excluded],
        coef=fitted[:, :, is_excluded],
        residuals=np.eye(len(roles) - 1)[:, endogenous] - whitening @ fitted.mT,
        ss_error=np.where(ordinary.kept[:, endogenous], unexplained, np.nan),
    )
    return replace(
        ordinary,
        coef=second.coef,
        xtx_inv_factor=second.xtx_inv_factor,
        kept=kept,
        ss_error=ss_error,
        first_stage=first_stage,
    )


def classical_first_stage_f(stage: FirstStage, df_before: Array) -> Array:
    """Return the least, over the endogenous columns, of the F that the excluded instruments add nothing.

    `df_before` is the number of rows less the parameters of any effects.
    """
    least = np.fmin.reduce((stage.coef**2).sum(axis=2) / stage.ss_error, axis=1)
    return np.where(stage.is_identified, least / stage.excluded_rank * (df_before - stage.rank), np.nan)
