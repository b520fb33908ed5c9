"""Each row's residual, and the axes against which it is plotted."""

from dataclasses import dataclass

import numpy as np

from streamreg.arrays import Array
from streamreg.formula.design import Design
from streamreg.models.model import Model
from streamreg.models.model_matrix import Located, Locator
from streamreg.moments.rows import Rows

MOST_PREDICTORS = 100  # that get a plot each


def plotted_atoms(design: Design) -> list[int]:
    return list(dict.fromkeys(block.atom for block in design.regressors if block.atom))[:MOST_PREDICTORS]


@dataclass(frozen=True)
class Residuals:
    """Of the rows that the model can predict."""

    rows: Rows
    located: Located
    fitted: Array
    residual: Array
    standardized: Array  # over the row's own standard deviation; for a GLM, the Pearson residual
    working_weight: Array | float
    skipped: float


class ResidualMaker:
    def __init__(self, model: Model) -> None:
        self.model, self.locator = model, Locator(model, is_new_data=True)
        figures = model.figures
        with np.errstate(all="ignore"):
            self._sigma = (
                np.sqrt(figures["ss_error"] / figures["df_resid"]) if self.locator.family is None else np.ones(1)
            )

    @np.errstate(all="ignore")
    def of(self, rows: Rows) -> Residuals:
        located, skipped = self.locator.locate(rows), 0.0
        usable = self.locator.estimable(located) & (located.per_row(self._sigma) > 0)
        if not usable.all():
            skipped = float((~usable).sum() if rows.frequency is None else rows.frequency[~usable].sum())
            rows = rows.take(np.flatnonzero(usable))
            located = self.locator.locate(rows)
        residual, variance = self.locator.residual(rows, located)
        precision = 1.0 if rows.precision is None else rows.precision
        standardized = residual * np.sqrt(precision / np.maximum(variance, 1e-100)) / located.per_row(self._sigma)
        fitted = rows.atoms[self.model.design.response_atom] - residual
        return Residuals(rows, located, fitted, residual, standardized, precision * variance, skipped)

    def axes(self, found: Residuals) -> list[Array]:
        """The fitted value, each numeric predictor, and the response."""
        design = self.model.design
        return [found.fitted, *(found.rows.atoms[atom] for atom in (*plotted_atoms(design), design.response_atom))]
