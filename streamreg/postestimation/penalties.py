"""Ridge, lasso and elastic net, with scikit-learn's objectives. The intercept and effects are not penalised."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamreg.arrays import Array
from streamreg.checks import choice
from streamreg.combinations import PENALIZE
from streamreg.errors import UsageError
from streamreg.models.model import FitStatistics, Model, Penalty, Status
from streamreg.numerics import double_double as dd
from streamreg.numerics.elastic_net import minimise
from streamreg.postestimation.fitted_gram import FittedGram, centre_gram, require_fit

PENALTIES = ("ridge", "lasso", "elastic_net")


@dataclass(frozen=True)
class PenaltyOptions:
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


class PenalizedProblem:
    """One Gram matrix (2, 1, columns, columns) of a model's columns, ready to be penalised."""

    def __init__(self, model: Model, gram: Array, weight: float, penalty: PenaltyOptions) -> None:
        self._penalty, self._first = penalty, int(model.design.has_intercept)
        self._weight = weight
        self._width = gram.shape[-1] - 1
        self._means: Array
        moments, self._means = (each[0] for each in centre_gram(gram)) if self._first else (gram[0, 0], np.zeros(0))
        active = model.active[0, self._first :]
        varying = active & (np.diagonal(moments)[:-1] > 1e-28 * np.diagonal(gram[0, 0])[self._first : -1])
        spread = np.sqrt(np.where(varying, np.diagonal(moments)[:-1], 1) / self._weight)
        self._scale = varying / spread if penalty.standardize else varying * 1.0
        self._gram = moments[:-1, :-1] * np.outer(self._scale, self._scale)
        self._target = moments[:-1, -1] * self._scale

    def alphas(self) -> Array:
        """Return them from the largest down. A count spans three decades below the least that leaves no slope."""
        penalty = self._penalty
        if not isinstance(penalty.alphas, int):
            return np.sort(np.array(penalty.alphas, float).ravel())[::-1]
        if penalty.kind == "ridge":
            return (np.diagonal(self._gram).max(initial=0) or 1) * np.geomspace(1e2, 1e-6, penalty.alphas)
        return (np.abs(self._target).max(initial=0) / self._weight / penalty.l1_ratio or 1) * np.geomspace(
            1, 1e-3, penalty.alphas
        )

    def path(self, alphas: Array) -> Array:
        """Return the coefficients (alphas, columns), for the centred columns and response."""
        ratio, coef = self._penalty.l1_ratio, np.zeros(len(self._target))
        path = np.zeros((len(alphas), self._width))
        for row, alpha in zip(path, alphas if self._penalty.kind == "ridge" else alphas * self._weight, strict=True):
            coef = minimise(self._gram, self._target, alpha * ratio, alpha * (1 - ratio), coef)
            row[self._first :] = coef * self._scale
            if self._first:
                row[0] = self._means[-1] - row[1:] @ self._means[:-1]
        return path


def error_squares(gram: Array, path: Array) -> Array:
    """Return the sum of squared errors of each row of coefficients, on the rows behind a Gram matrix."""
    vectors = np.vstack([-path.T, np.ones(len(path))])[None]
    parts = [
        np.diagonal(dd.congruence(gram, vectors[:, :, first : first + 128])[0, 0]) for first in range(0, len(path), 128)
    ]
    return np.maximum(np.concatenate(parts), 0)


@dataclass(frozen=True)
class CoefficientPath:
    model: Model
    penalty: PenaltyOptions
    alphas: Array
    coef: Array  # (alphas, columns), as Model.coef
    ss_error: Array

    def at(self, position: int) -> Model:
        """Return one fit. It has no covariance: classical errors are wrong for shrunk and selected coefficients."""
        model, plain, unknown = self.model.without_errors(), self.model.statistics, np.array([np.nan])
        statistics = FitStatistics(
            df_resid=plain.df_resid,
            df_model=unknown,
            df_test=unknown,
            f_statistic=unknown,
            sigma=unknown,
            ss_error=self.ss_error[[position]],
            ss_total=plain.ss_total,
            ss_within=plain.ss_within,
            n_singletons=plain.n_singletons,
        )
        penalty = Penalty(self.penalty.kind, float(self.alphas[position]), float(self.penalty.l1_ratio))
        coef, status = self.coef[[position]], np.array([Status.OK])
        return replace(model, coef=coef, kept=model.active, status=status, statistics=statistics, penalty=penalty)


def penalize(model: Model, penalty: PenaltyOptions) -> CoefficientPath:
    require_fit(model, PENALIZE)
    gram = FittedGram(model).gram
    problem = PenalizedProblem(model, gram, model.moments.sum(0, 0)[0, 0], penalty)
    alphas = problem.alphas()
    coef = problem.path(alphas)
    ss_error = error_squares(gram, coef)
    return CoefficientPath(model, penalty, alphas, coef, ss_error)
