"""The Gram matrix of a single fit, from which ANOVA, variance inflation and penalties follow with no scan."""

from functools import cached_property

import numpy as np

from streamreg.arrays import Array
from streamreg.combinations import Task, require
from streamreg.errors import DataError
from streamreg.estimators.within import recover_within_gram
from streamreg.models.model import Model
from streamreg.numerics import double_double as dd
from streamreg.numerics.solve import Factorization, diagonal, solve_subset


def require_fit(model: Model, task: Task) -> None:
    require(model, task)
    if not model.fitted.any():
        raise DataError(f"{task.name} needs a fit, and this group has fewer rows than columns. Use fewer terms.")


def centre_gram(gram: Array) -> tuple[Array, Array]:
    """Take Gram matrices whose first column is the constant. Return the others' about their means, and the means."""
    # The sum of (a - mean a)(b - mean b), in two steps so that each product stays in double-double.
    means = gram[0, :, 0] / gram[0, :, :1, 0]
    sums = dd.add(gram[:, :, 0], dd.scale(gram[:, :, :1, 0], -means))
    moved = dd.add(gram, dd.scale(gram[:, :, :1, :], -means[:, :, None]))
    return dd.add(moved, dd.scale(sums[:, :, :, None], -means[:, None, :]))[0, :, 1:, 1:], means[:, 1:]


class FittedGram:
    """With fixed effects it is that of the demeaned columns, on which all slopes are the same (Frisch and Waugh)."""

    def __init__(self, model: Model) -> None:
        self.model = model
        equations = model.normal_equations()
        self.gram = equations.gram()
        self.tolerance = equations.tolerance(self.gram, slice(0, 1))
        if model.effects:
            within = recover_within_gram(model)
            self.tolerance = within.widen(self.tolerance)
            # What is left of a column that the effects absorb is rounding, which a penalty must not be shown.
            varies = diagonal(within.gram[0]) > np.maximum(self.tolerance.fine, self.tolerance.coarse) ** 2
            self.gram = within.gram * (varies[:, :, None] & varies[:, None, :])

    def solve(self, wanted: Array) -> Factorization:
        """Solve on the regressors where `wanted` is true."""
        index = np.append(np.flatnonzero(wanted), self.gram.shape[-1] - 1)
        return solve_subset(self.gram, self.model.columns.active, self.tolerance, index)

    @cached_property
    def squares(self) -> Array:
        """The sums of squares of each column and the response, about the mean if the model has an intercept."""
        if not self.model.design.has_intercept:
            return np.diagonal(self.gram[0, 0])
        return np.append(np.nan, np.diagonal(centre_gram(self.gram)[0][0]))
