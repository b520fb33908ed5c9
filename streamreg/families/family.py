"""Exponential families with their canonical links."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streamreg.arrays import Array


@dataclass(frozen=True)
class Family:
    link: Callable[[Array], Array]
    mean: Callable[[Array], Array]  # the inverse of the link
    at: Callable[[Array, Array], tuple[Array, Array, Array]]  # of eta and y: y - mean, the variance, the cumulant
    start: Callable[[Array], Array]  # a first mean, from y
    largest: float  # of y; the least is 0
    saturated: Callable[[Array], Array]  # y eta - cumulant, at the mean y
    constant: Callable[[Array, Array], Array]  # the rest of a row's log-likelihood, from y and its weight


def _x_log_x(x: Array) -> Array:
    return x * np.log(np.maximum(x, np.finfo(float).tiny))


def _logistic_at(eta: Array, y: Array) -> tuple[Array, Array, Array]:
    # From the smaller of the two probabilities, so that neither tail rounds to zero.
    odds = np.exp(-np.abs(eta))
    smaller = odds / (1 + odds)
    residual = (y - ~np.signbit(eta)) + np.copysign(smaller, eta)
    return residual, smaller * (1 - smaller), np.maximum(eta, 0) + np.log1p(odds)


def _poisson_at(eta: Array, y: Array) -> tuple[Array, Array, Array]:
    mean = np.exp(np.minimum(eta, 200))
    return y - mean, mean, mean


def _log_choose(y: Array, trials: Array) -> Array:
    if (y == np.floor(y)).all():
        return np.zeros_like(y)
    from scipy.special import gammaln

    return gammaln(trials + 1) - gammaln(trials * y + 1) - gammaln(trials * (1 - y) + 1)


def _less_log_factorial(y: Array, weight: Array) -> Array:
    from scipy.special import gammaln

    return -weight * gammaln(y + 1)


FAMILIES = {
    "binomial": Family(
        link=lambda mean: np.log(mean / (1 - mean)),
        mean=lambda eta: 1 / (1 + np.exp(-eta)),
        at=_logistic_at,
        start=lambda y: (y + 0.5) / 2,
        largest=1,
        saturated=lambda y: _x_log_x(y) + _x_log_x(1 - y),
        constant=_log_choose,
    ),
    "poisson": Family(
        link=np.log,
        mean=np.exp,
        at=_poisson_at,
        start=lambda y: y + 0.5,
        largest=np.inf,
        saturated=lambda y: _x_log_x(y) - y,
        constant=_less_log_factorial,
    ),
}
