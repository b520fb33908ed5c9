"""Sandwich covariances: bread x meat x bread, with the meat from one more pass."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from streamreg.arrays import Array
from streamreg.estimators.classical import with_wald_f
from streamreg.estimators.estimate import Estimate
from streamreg.estimators.solution import FirstStage
from streamreg.execution.executor import Executor
from streamreg.models.fitted_values import FittedValues
from streamreg.models.model import VANISHING, CovarianceMatrix, Model
from streamreg.models.model_matrix import ModelMatrix
from streamreg.moments.rows import Rows
from streamreg.numerics.vcov_factors import clip_eigenvalues, signed_factor, wald
from streamreg.sql.linear_form import LinearForm
from streamreg.vcov.covariance import Covariance


@dataclass(frozen=True)
class Equation:
    """The regression whose scores make a meat: the model's own, or a first stage. Arrays have a row for each group."""

    fitted_values: FittedValues
    basis: Array  # (groups, columns but the response, k): rows times this have the identity as their bread
    sigma: Array
    df_resid: Array
    needs_exact_sums: bool
    first_stage_residual: Array | None = None  # as weights on those columns

    @property
    def model(self) -> Model:
        return self.fitted_values.model

    def model_matrix(self, rows: Rows) -> ModelMatrix:
        return self.fitted_values.builder.build(rows)

    def score(self, rows: Rows, x: ModelMatrix) -> tuple[Array, Array | float]:
        """Return each row's score and information at weight 1."""
        if self.first_stage_residual is None:
            return self.fitted_values.score(rows, x)
        return x.dot(self.first_stage_residual), 1.0

    def residual_form(self, unit: Array | float = 1.0) -> LinearForm:
        """Return the least-squares residual over `unit`, for a database to compute."""
        model = self.model
        weights = np.zeros((len(model), len(model.columns)))
        if self.first_stage_residual is None:
            weights[:, : model.coef.shape[1]], weights[:, -1] = -model.coef, 1
        else:
            weights[:, :-1] = self.first_stage_residual
        return LinearForm(model.columns, model.center, (weights.T / unit).T)


@dataclass(frozen=True)
class Meat:
    matrix: Array  # (groups, k, k), in the equation's basis
    unknown: Array | None = None  # orthonormal directions in which the rows say nothing of it
    n_clusters: Array | None = None


class Sandwich(Covariance):
    """V = B M B, with the bread B = (X'WX)^-1 (Zeileis 2006). A subclass gives the meat M.

    For a GLM, W is the expected information, as in R's sandwich.
    """

    @abstractmethod
    def meat(self, executor: Executor, equation: Equation) -> Meat:
        """Make a pass, and return the meat in the equation's basis. It is called again for each first stage.

        For a batch of rows, `x = equation.model_matrix(rows)`. A row's score vector is its part of
        `x.times(equation.basis)`, times `equation.score(rows, x)[0]` and its precision weight. A frequency repeats it.
        """

    @np.errstate(all="ignore")
    def compute(self, executor: Executor, estimate: Estimate) -> Model:
        model, stage, executor = estimate.model, estimate.first_stage, estimate.on_its_rows(executor)
        if not model.coef.shape[1]:
            return replace(model, vcov=replace(model.vcov, estimator=self.name))
        basis = model.xtx_inv_factor if stage is None else stage.score_basis
        fitted = FittedValues(model, with_instruments=True)
        equation = Equation(fitted, basis, model.sigma, model.statistics.df_resid, estimate.needs_exact_sums)
        meat = self.meat(executor, equation)
        model = replace(model, vcov=self._assemble(model, meat))
        if meat.n_clusters is not None:
            df_test = np.where(np.isinf(model.statistics.df_test), np.inf, meat.n_clusters - 1)
            model = model.with_statistics(n_clusters=meat.n_clusters, df_test=df_test)
        if stage is not None:
            model = model.with_statistics(first_stage_f=self._first_stage_f(executor, equation, stage))
        return with_wald_f(model)

    def _assemble(self, model: Model, meat: Meat) -> CovarianceMatrix:
        is_defined = np.isfinite(meat.matrix).all(axis=(1, 2)) & (model.statistics.df_resid > 0)
        # With no more clusters than parameters that set them apart, every cluster's scores sum to zero.
        is_defined &= ~(np.abs(meat.matrix).max(axis=(1, 2)) < (VANISHING * model.sigma) ** 2)
        half, signs = signed_factor(np.where(is_defined[:, None, None], meat.matrix, 0))
        factor = model.xtx_inv_factor @ half
        if (is_indefinite := np.asarray((signs < 0).any(axis=1))).any():
            factor[is_indefinite] = model.uncentre(clip_eigenvalues(model.uncentre(factor), signs), -1)[is_indefinite]
        factor[~is_defined] = np.nan
        unknown = None if meat.unknown is None else model.xtx_inv_factor @ meat.unknown
        return CovarianceMatrix(self.name, factor, np.abs(signs), is_indefinite, unknown, model.design.has_instruments)

    def _first_stage_f(self, executor: Executor, own: Equation, stage: FirstStage) -> Array:
        """Return the least, over the endogenous columns, of the Wald F that the excluded instruments add nothing."""
        model, basis = own.model, stage.instrument_basis
        tested = np.asarray(basis.any(axis=1))
        df_resid = own.df_resid + model.kept.sum(axis=1) - stage.rank
        least = np.full(len(model), np.inf)
        for column in np.flatnonzero(~np.isnan(stage.ss_error).all(axis=0)):
            sigma, residual = np.sqrt(stage.ss_error[:, column] / df_resid), stage.residuals[:, :, column]
            equation = replace(own, basis=basis, sigma=sigma, df_resid=df_resid, first_stage_residual=residual)
            meat = np.nan_to_num(self.meat(executor, equation).matrix / sigma[:, None, None] ** 2, posinf=0, neginf=0)
            statistic = wald(stage.coef[:, column] / sigma[:, None], *signed_factor(meat), tested) / tested.sum(axis=1)
            # An instrument that the clusters determine leaves no variance to test it with.
            smallest = np.linalg.eigvalsh(meat + np.eye(tested.shape[1]) * ~tested[:, None, :])[:, 0]
            statistic = np.select([sigma == 0, smallest < VANISHING**2], [np.inf, np.nan], statistic)
            least = np.where(np.isnan(sigma), least, np.minimum(least, statistic))
        return np.where(model.fitted, least, np.nan)
