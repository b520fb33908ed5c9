"""What a model says about rows: their linear predictor, score and leverage."""

import numpy as np

from streamreg.arrays import Array
from streamreg.models.model import Model
from streamreg.models.model_matrix import ModelMatrix, ModelMatrixBuilder
from streamreg.moments.rows import Rows


class FittedValues:
    """It is safe to use from several threads. In its methods, x is the model matrix of the rows."""

    def __init__(self, model: Model, with_instruments: bool = False, is_new_data: bool = False) -> None:
        self.model = model
        self.builder = ModelMatrixBuilder(
            model.columns, model.center, model.moments.groups, model.effects, with_instruments, is_new_data
        )

    def is_estimable(self, x: ModelMatrix) -> Array:
        """Return whether new rows have levels that were in the fit, and keep the relations among aliased columns."""
        return x.known & x.per_row(self.model.fitted) & x.is_orthogonal_to(self.model.null_space)

    def _centred_linear_predictor(self, x: ModelMatrix) -> Array:
        eta = x.dot(self.model.coef)
        if isinstance(x.base, np.ndarray):
            eta += x.base
        return eta

    def linear_predictor(self, x: ModelMatrix) -> Array:
        eta = self._centred_linear_predictor(x)
        return eta + center if np.any(center := self.builder.response_center(x)) else eta

    def score(self, rows: Rows, x: ModelMatrix) -> tuple[Array, Array | float]:
        """Return each row's score and information at weight 1. For least squares they are the residual and 1."""
        model = self.model
        if model.family.is_least_squares:
            # Centred, since a response far from zero would lose the residual's digits.
            eta = self._centred_linear_predictor(x)
            return np.subtract(self.builder.centred_response(rows, x), eta, out=eta), 1.0
        return model.family.likelihood(self.linear_predictor(x), rows.atoms[model.design.response_atom])[:2]

    def unit_variance(self, x: ModelMatrix) -> Array:
        """Return x (X'WX)^-1 x', with the share of a single absorbed effect. Times the weight, it is the leverage."""
        variance = x.quadratic(self.model.xtx_inv_factor)
        if x.levels:
            variance += 1 / self.model.effects[0].weight.take(x.levels[0])
        return variance
