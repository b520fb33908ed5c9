"""Heteroskedasticity-robust and clustered covariances: bread x meat x bread, with the meat from one more pass."""

from dataclasses import replace

import numpy as np

from streamreg.arrays import Array
from streamreg.estimators.least_squares import Solved, wald_f
from streamreg.execution.in_database import InDatabase
from streamreg.execution.scan import Scan
from streamreg.models.model import VANISHING, Model
from streamreg.numerics.vcov_factors import clip_eigenvalues, signed_factor, wald
from streamreg.vcov.clustered import clustered_meat
from streamreg.vcov.equation import Equation
from streamreg.vcov.heteroskedastic import heteroskedastic_meat


def _first_stage_f(scan: Scan, model: Model, result: Solved, plan: InDatabase | None) -> Array:
    """Return the least, over the endogenous columns, of the Wald F that the excluded instruments add nothing."""
    stages = result.estimates
    assert stages.first_stage is not None and stages.stage_residuals is not None
    assert stages.stage_coef is not None and stages.instrument_basis is not None and stages.stage_ss_error is not None
    tested = np.asarray(stages.instrument_basis.any(axis=1))
    df_resid = model.figures["df_resid"] + model.kept.sum(axis=1) - stages.first_stage[:, 3]
    least = np.full(len(model), np.inf)
    for column in np.flatnonzero(~np.isnan(stages.stage_ss_error).all(axis=0)):
        sigma = np.sqrt(stages.stage_ss_error[:, column] / df_resid)
        equation = Equation(stages.instrument_basis, sigma, df_resid, stages.stage_residuals[:, :, column])
        if model.design.clusters:
            meat = clustered_meat(scan, model, equation, plan)[0]
        else:
            meat = heteroskedastic_meat(scan, model, equation, plan, result.needed_exact_sums)[0]
        meat = np.nan_to_num(meat / sigma[:, None, None] ** 2, posinf=0, neginf=0)
        statistic = wald(stages.stage_coef[:, column] / sigma[:, None], *signed_factor(meat), tested) / tested.sum(
            axis=1
        )
        # An instrument that the clusters determine leaves no variance to test it with.
        smallest = np.linalg.eigvalsh(meat + np.eye(tested.shape[1]) * ~tested[:, None, :])[:, 0]
        statistic = np.where(sigma == 0, np.inf, np.where(smallest < VANISHING**2, np.nan, statistic))
        least = np.where(np.isnan(sigma), least, np.minimum(least, statistic))
    return np.where(model.fitted, least, np.nan)


@np.errstate(all="ignore")
def with_robust_errors(scan: Scan, model: Model, result: Solved, plan: InDatabase | None = None) -> Model:
    """Replace the model's classical covariance, and the tests that follow from it."""
    if not model.coef.shape[1]:
        return model
    basis = model.bread if result.estimates.score_basis is None else result.estimates.score_basis
    equation, unknown = Equation(basis, model.sigma, model.figures["df_resid"]), None
    if model.design.clusters:
        meat, clusters = clustered_meat(scan, model, equation, plan)
        df_test = np.where(np.isinf(model.figures["df_test"]), np.inf, clusters - 1)
        model = model.with_figures(n_clusters=clusters, df_test=df_test)
    else:
        meat, unknown = heteroskedastic_meat(scan, model, equation, plan, result.needed_exact_sums)
    if model.design.has_instruments:
        statistic = _first_stage_f(scan, model, result, plan)
        model = model.with_figures(first_stage_f=statistic, first_stage_is_robust=np.ones(len(model)))
    defined = np.isfinite(meat).all(axis=(1, 2)) & (model.figures["df_resid"] > 0)
    # With no more clusters than parameters that set them apart, every cluster's scores sum to zero.
    defined &= ~(np.abs(meat).max(axis=(1, 2)) < (VANISHING * model.sigma) ** 2)
    half, signs = signed_factor(np.where(defined[:, None, None], meat, 0))
    root = model.bread @ half
    if (indefinite := (signs < 0).any(axis=1)).any():
        root[indefinite] = model.uncentred(clip_eigenvalues(model.uncentred(root), signs), -1)[indefinite]
    root[~defined] = np.nan
    model = replace(model, root=root, signs=np.abs(signs), unknown=None if unknown is None else model.bread @ unknown)
    return model.with_figures(f_statistic=wald_f(model), repaired=indefinite.astype(float))
