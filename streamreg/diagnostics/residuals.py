"""Each row's residual, and the axes against which it is plotted."""

from dataclasses import dataclass

import numpy as np

from streamreg.arrays import Array
from streamreg.formula.design import Design
from streamreg.models.model import Model
from streamreg.models.model_matrix import ModelMatrix, ModelMatrixBuilder
from streamreg.moments.rows import Rows

MOST_PREDICTORS = 100  # that get a plot each


def plotted_atoms(design: Design) -> list[int]:
    return list(dict.fromkeys(block.atom for block in design.regressors if block.atom))[:MOST_PREDICTORS]


@dataclass(frozen=True)
class Residuals:
    """Of the rows that the model can predict."""

    rows: Rows
    x: ModelMatrix
    fitted: Array
    residual: Array
    standardized: Array  # over the row's own standard deviation; for a GLM, the Pearson residual
    working_weight: Array | float
    skipped: float


class ResidualMaker:
    def __init__(self, model: Model) -> None:
        self.model, self.builder = model, ModelMatrixBuilder(model, is_new_data=True)
        figures = model.figures
        with np.errstate(all="ignore"):
            self._sigma = (
                np.sqrt(figures["ss_error"] / figures["df_resid"]) if self.builder.family is None else np.ones(1)
            )

    @np.errstate(all="ignore")
    def of(self, rows: Rows) -> Residuals:
        x, skipped = self.builder.locate(rows), 0.0
        usable = self.builder.estimable(x) & (x.per_row(self._sigma) > 0)
        if not usable.all():
            skipped = float((~usable).sum() if rows.frequency is None else rows.frequency[~usable].sum())
            rows = rows.take(np.flatnonzero(usable))
            x = self.builder.locate(rows)
        residual, variance = self.builder.residual(rows, x)
        precision = 1.0 if rows.precision is None else rows.precision
        standardized = residual * np.sqrt(precision / np.maximum(variance, 1e-100)) / x.per_row(self._sigma)
        fitted = rows.atoms[self.model.design.response_atom] - residual
        return Residuals(rows, x, fitted, residual, standardized, precision * variance, skipped)

    def axes(self, found: Residuals) -> list[Array]:
        """The fitted value, each numeric predictor, and the response."""
        design = self.model.design
        return [found.fitted, *(found.rows.atoms[atom] for atom in (*plotted_atoms(design), design.response_atom))]
