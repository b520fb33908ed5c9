"""What the analyses share."""

from functools import cached_property

import numpy as np

from streamreg.arrays import Array
from streamreg.errors import DataError, UsageError
from streamreg.estimators.solution import subsystem
from streamreg.models.model import Model
from streamreg.models.normal_equations import NormalEquations
from streamreg.numerics import double_double as dd
from streamreg.numerics.solve import Factorization


def require_least_squares(model: Model, task: str, also: frozenset[str] = frozenset(), needs_fit: bool = True) -> None:
    model.design.spec.require_only(
        task, {"by", "smearing", *also}, "It is for least squares with classical errors; a Wald test works on any fit."
    )
    if needs_fit and not model.fitted.any():
        raise DataError(f"{task} needs a fit, and this group has fewer rows than columns. Use fewer terms.")
    if "alpha" in model.figures:
        raise UsageError(f"{task} is not defined for a penalised fit. Use the plain one.")


def centred_gram(gram: Array) -> tuple[Array, Array]:
    """From double-double Gram matrices whose first column is the constant: the others' about their means, and those."""
    means = gram[0, :, 0] / gram[0, :, :1, 0]
    sums = dd.add(gram[:, :, 0], dd.scale(gram[:, :, :1, 0], -means))
    moved = dd.add(gram, dd.scale(gram[:, :, :1, :], -means[:, :, None]))
    return dd.add(moved, dd.scale(sums[:, :, :, None], -means[:, None, :]))[0, :, 1:, 1:], means[:, 1:]


class Basis:
    """The Gram matrix of a single fit, from which submodels are solved."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.system = NormalEquations.of(model.columns, model.moments, model.center.T)
        self.gram = self.system.gram()

    def solve(self, wanted: Array) -> Factorization:
        """On the regressors where `wanted` is true."""
        index = np.append(np.flatnonzero(wanted), self.gram.shape[-1] - 1)
        return subsystem(self.gram, self.model.columns.active, self.system.rounding(self.gram, slice(0, 1)), index)

    @cached_property
    def squares(self) -> Array:
        """Of each column and the response: about the mean if the model has an intercept, else about zero."""
        if not self.model.design.has_intercept:
            return np.diagonal(self.gram[0, 0])
        return np.append(np.nan, np.diagonal(centred_gram(self.gram)[0][0]))
