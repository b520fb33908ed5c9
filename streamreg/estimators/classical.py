"""From a solution to a model with classical errors."""

import numpy as np

from streamreg.arrays import Array
from streamreg.errors import DataError
from streamreg.estimators.solution import Solution
from streamreg.estimators.two_stage import classical_first_stage_f
from streamreg.families import GAUSSIAN
from streamreg.models.model import CovarianceMatrix, FitStatistics, Model, Status
from streamreg.models.normal_equations import NormalEquations, total_squares
from streamreg.moments.sums import COUNT
from streamreg.numerics.solve import diagonal
from streamreg.numerics.vcov_factors import wald


def has_enough_rows(equations: NormalEquations) -> Array:
    columns, n_obs = equations.columns, equations.moments.row_counts[COUNT]
    return n_obs >= np.maximum(columns.active[:, : columns.regressor_count].sum(axis=1), 1)


def _find_fitted(solution: Solution) -> Array:
    """Return which groups have a fit. Without groups, no fit is an error."""
    columns, moments = solution.equations.columns, solution.equations.moments
    has_rows = has_enough_rows(solution.equations)
    fitted = has_rows if solution.first_stage is None else has_rows & solution.first_stage.is_identified
    if moments.groups or fitted[0]:
        return fitted
    if not has_rows[0]:
        raise DataError(
            f"There are fewer rows ({moments.row_counts[COUNT, 0]:,.0f}) than columns to estimate "
            f"({columns.active[0, : columns.regressor_count].sum():,}). Use more rows or fewer terms."
        )
    raise DataError(
        "The instruments do not identify the endogenous terms. "
        "Give at least as many, each related to them and not collinear."
    )


@np.errstate(all="ignore")
def build_model(solution: Solution, n_absorbed: Array | int = 0) -> Model:
    """Return the model with the covariance s² (X'WX)^-1, where s² = e'We / (n - k). Effects count in k."""
    equations, stage = solution.equations, solution.first_stage
    columns, design, moments = equations.columns, equations.columns.design, equations.moments
    fitted, n_obs = _find_fitted(solution), moments.row_counts[COUNT]
    kept = solution.kept & fitted[:, None]
    is_aliased = ~fitted | (kept != columns.active[:, : columns.regressor_count]).any(axis=1)
    status = np.select([~has_enough_rows(equations), is_aliased], [Status.TOO_FEW_ROWS, Status.ALIASED], Status.OK)

    rank = np.where(fitted, kept.sum(axis=1), np.nan)
    df_resid, df_model = n_obs - rank - n_absorbed, rank - design.has_intercept
    ss_total = np.where(fitted, total_squares(design, moments), np.nan)
    ss_error = np.select([~fitted, df_resid == 0], [np.nan, 0], solution.ss_error)
    if stage is None:  # two stages can fit worse than the mean does; one stage only by rounding
        ss_error = np.minimum(ss_error, ss_total)
    sigma = np.sqrt(ss_error / df_resid)
    xtx_inv_factor = solution.xtx_inv_factor * kept[:, :, None]
    model = Model(
        family=GAUSSIAN,
        columns=columns,
        moments=moments,
        center=equations.center.T,
        coef=solution.coef * kept,
        kept=kept,
        fitted=fitted,
        status=status,
        xtx_inv_factor=xtx_inv_factor,
        null_space=solution.null_space,
        vcov=CovarianceMatrix.classical(xtx_inv_factor * sigma[:, None, None]),
        statistics=FitStatistics(
            df_resid=df_resid,
            df_model=df_model,
            df_test=df_resid,
            f_statistic=(ss_total - ss_error) / df_model / sigma**2,
            sigma=sigma,
            ss_error=ss_error,
            ss_total=ss_total,
            condition_number=None if moments.groups or design.effects or stage else condition_number(solution),
            first_stage_f=None if stage is None else classical_first_stage_f(stage, n_obs - n_absorbed),
        ),
    )
    # Only in ordinary least squares do the sums of squares give the F test.
    return with_wald_f(model) if stage or design.effects else model


def condition_number(solution: Solution) -> Array:
    """Return that of X with its kept columns scaled to length one (Belsley, Kuh and Welsch 1980)."""
    equations, kept = solution.equations, np.flatnonzero(solution.kept[0])
    if not len(kept):
        return np.array([np.nan])
    gram, factor = equations.gram()[0, 0][np.ix_(kept, kept)], solution.xtx_inv_factor[0][np.ix_(kept, kept)]
    if equations.center.any():
        uncentre = np.eye(len(kept))
        uncentre[0] += equations.center[equations.columns.atoms[kept], 0]
        gram, factor = uncentre.T @ gram @ uncentre, (2 * np.eye(len(kept)) - uncentre) @ factor
    norms = np.sqrt(diagonal(gram))
    factor = factor * norms[:, None]
    largest = np.linalg.eigvalsh(gram / norms / norms[:, None])[-1]
    inverse_of_smallest = np.linalg.eigvalsh(factor @ factor.T)[-1]
    return np.sqrt([largest * inverse_of_smallest])


@np.errstate(all="ignore")
def with_wald_f(model: Model) -> Model:
    """Test that every coefficient but the intercept is zero, with the model's own covariance."""
    slopes = slice(int(model.design.has_intercept), None)
    tested = model.kept[:, slopes]
    chi2 = wald(model.coef[:, slopes], model.vcov.factor[:, slopes], model.vcov.signs, tested)
    lacks_error = (tested & np.isnan(model.std_errors[:, slopes])).any(axis=1)
    return model.with_statistics(f_statistic=np.where(lacks_error, np.nan, chi2 / np.maximum(tested.sum(axis=1), 1)))
