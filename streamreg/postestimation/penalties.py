"""Ridge, lasso and elastic net, with scikit-learn's objectives. The intercept is not penalised."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamreg.arrays import Array
from streamreg.checks import choice
from streamreg.errors import UsageError
from streamreg.models.model import Model
from streamreg.numerics import double_double as dd
from streamreg.numerics.elastic_net import minimise
from streamreg.postestimation.fitted_gram import Basis, centred_gram, require_least_squares

PENALTIES = ("ridge", "lasso", "elastic_net")


@dataclass(frozen=True)
class Penalty:
    kind: str = "lasso"
    alphas: int | float | Sequence[float] = 100  # a whole number is a count
    l1_ratio: float = 0.5
    standardize: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", choice("penalty", self.kind, PENALTIES))
        if not (isinstance(self.l1_ratio, int | float | np.number) and 0 < self.l1_ratio <= 1):
            raise UsageError("l1_ratio must be above 0 and at most 1. For 0, use the ridge penalty.")
        try:
            values = np.array(self.alphas, float).ravel()
        except (TypeError, ValueError):
            values = np.zeros(0)
        if isinstance(self.alphas, np.integer):
            object.__setattr__(self, "alphas", int(self.alphas))
        if not (len(values) and np.isfinite(values).all() and (values > 0).all()):
            raise UsageError("alphas must be a count of penalties, or positive numbers.")
        object.__setattr__(self, "l1_ratio", {"ridge": 0.0, "lasso": 1.0}.get(self.kind, self.l1_ratio))


class Problem:
    """One Gram matrix (2, 1, columns, columns) of a model's columns, ready to be penalised."""

    def __init__(self, model: Model, gram: Array, weight: float, penalty: Penalty) -> None:
        self._penalty, self._first = penalty, int(model.design.has_intercept)
        self._weight = weight
        self._width = gram.shape[-1] - 1
        self._means: Array
        moments, self._means = (each[0] for each in centred_gram(gram)) if self._first else (gram[0, 0], np.zeros(0))
        active = model.active[0, self._first :]
        varying = active & (np.diagonal(moments)[:-1] > 1e-28 * np.diagonal(gram[0, 0])[self._first : -1])
        spread = np.sqrt(np.where(varying, np.diagonal(moments)[:-1], 1) / self._weight)
        self._scale = varying / spread if penalty.standardize else varying * 1.0
        self._gram = moments[:-1, :-1] * np.outer(self._scale, self._scale)
        self._target = moments[:-1, -1] * self._scale

    def alphas(self) -> Array:
        """From the largest down. A count spans three decades below the least alpha that leaves no coefficient."""
        penalty = self._penalty
        if not isinstance(penalty.alphas, int):
            return np.sort(np.array(penalty.alphas, float).ravel())[::-1]
        if penalty.kind == "ridge":
            return (np.diagonal(self._gram).max(initial=0) or 1) * np.geomspace(1e2, 1e-6, penalty.alphas)
        return (np.abs(self._target).max(initial=0) / self._weight / penalty.l1_ratio or 1) * np.geomspace(
            1, 1e-3, penalty.alphas
        )

    def path(self, alphas: Array) -> Array:
        """(alphas, columns), for the centred columns and response."""
        ratio, coef = self._penalty.l1_ratio, np.zeros(len(self._target))
        path = np.zeros((len(alphas), self._width))
        for row, alpha in zip(path, alphas if self._penalty.kind == "ridge" else alphas * self._weight, strict=True):
            coef = minimise(self._gram, self._target, alpha * ratio, alpha * (1 - ratio), coef)
            row[self._first :] = coef * self._scale
            if self._first:
                row[0] = self._means[-1] - row[1:] @ self._means[:-1]
        return path


def error_squares(gram: Array, path: Array) -> Array:
    """Of each row of coefficients, on the rows behind a Gram matrix."""
    vectors = np.vstack([-path.T, np.ones(len(path))])[None]
    parts = [
        np.diagonal(dd.congruence(gram, vectors[:, :, first : first + 128])[0, 0]) for first in range(0, len(path), 128)
    ]
    return np.maximum(np.concatenate(parts), 0)


@dataclass(frozen=True)
class Path:
    model: Model
    penalty: Penalty
    alphas: Array
    coef: Array  # (alphas, columns), as Model.coef
    ss_error: Array

    def at(self, position: int) -> Model:
        """With no covariance: classical errors would be wrong for coefficients that were shrunk and selected."""
        model, unknown = self.model, np.array([np.nan])
        figures = {name: model.figures[name] for name in ("df_resid", "ss_total")}
        figures |= {
            "ss_error": self.ss_error[[position]],
            "alpha": self.alphas[[position]],
            "l1_ratio": np.array([self.penalty.l1_ratio]),
        }
        figures |= dict.fromkeys(("df_test", "df_model", "sigma", "f_statistic"), unknown)
        return replace(model, coef=self.coef[[position]], kept=model.active, root=model.root * np.nan, figures=figures)


def penalised_path(model: Model, penalty: Penalty) -> Path:
    require_least_squares(model, "A penalty")
    gram = Basis(model).gram
    problem = Problem(model, gram, model.moments.sum(0, 0)[0, 0], penalty)
    alphas = problem.alphas()
    coef = problem.path(alphas)
    ss_error = error_squares(gram, coef)
    return Path(model, penalty, alphas, coef, ss_error)
