"""Each row's residual, and the axes against which it is plotted."""

from dataclasses import dataclass

import numpy as np

from streamreg.arrays import Array
from streamreg.formula.design import Design
from streamreg.models.fitted_values import FittedValues
from streamreg.models.model import Model
from streamreg.models.model_matrix import ModelMatrix
from streamreg.moments.rows import Rows

MOST_PREDICTORS = 100  # that get a plot each


def plotted_atoms(design: Design) -> list[int]:
    return list(dict.fromkeys(block.atom for block in design.regressors if block.atom))[:MOST_PREDICTORS]


@dataclass(frozen=True)
class Residuals:
    """These are of the rows that the model can predict."""

    rows: Rows
    x: ModelMatrix
    fitted: Array
    residual: Array
    standardized: Array  # over the row's own standard deviation; for a GLM, the Pearson residual
    working_weight: Array | float
    skipped: float


class ResidualMaker:
    def __init__(self, model: Model) -> None:
        self.model, self.fitted = model, FittedValues(model, is_new_data=True)
        self._sigma = model.sigma
        if model.penalty is not None:  # it states no sigma, and its residuals still need a scale
            with np.errstate(all="ignore"):
                self._sigma = np.sqrt(model.ss_error / model.statistics.df_resid)

    @np.errstate(all="ignore")
    def of(self, rows: Rows) -> Residuals:
        x, skipped, family = self.fitted.builder.build(rows), 0.0, self.model.family
        usable = self.fitted.is_estimable(x) & (x.per_row(self._sigma) > 0)
        if not usable.all():
            skipped = float((~usable).sum() if rows.frequency is None else rows.frequency[~usable].sum())
            rows = rows.take(np.flatnonzero(usable))
            x = self.fitted.builder.build(rows)
        score, information = self.fitted.score(rows, x)
        y, precision = rows.atoms[self.model.design.response_atom], 1.0 if rows.precision is None else rows.precision
        residual = score if family.is_least_squares else y - family.inverse_link(self.fitted.linear_predictor(x))
        standardized = score * np.sqrt(precision / np.maximum(information, 1e-100)) / x.per_row(self._sigma)
        return Residuals(rows, x, y - residual, residual, standardized, precision * information, skipped)

    def axes(self, found: Residuals) -> list[Array]:
        """Return the fitted value, each numeric predictor, and the response."""
        design = self.model.design
        return [found.fitted, *(found.rows.atoms[atom] for atom in (*plotted_atoms(design), design.response_atom))]
