"""What a family must say about itself. In all its methods, eta is the linear predictor."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamreg.arrays import Array
from streamreg.errors import UsageError


class Likelihood(NamedTuple):
    """These are for each row, at weight 1, with mean mu and variance function V."""

    score: Array  # (y - mu) mu'(eta) / V(mu)
    information: Array  # mu'(eta)^2 / V(mu), which is the working weight
    log_likelihood: Array  # without the terms that are free of eta, and so linear in y


class Family(ABC):
    """An exponential family with an increasing link. Outside least squares, its dispersion is 1."""

    name: str  # as users give it. Only this is saved, so what it means must never change
    title: str  # heads the summary
    response_range = (-np.inf, np.inf)
    response_rule = ""  # completes "the response must be"
    ratio_of: str | None = None  # what exp(coefficient) multiplies, if anything; {} is the response
    reads_yes_no = False  # a response of text may be yes and no
    is_least_squares = False  # one solve fits it, with sigma estimated from the residuals

    def __init_subclass__(cls) -> None:
        # A family that changes its parent's link must not inherit what follows from the old one.
        for name in ("inverse_link_sql", "ratio_of"):
            if "inverse_link" in vars(cls) and name not in vars(cls):
                setattr(cls, name, vars(Family)[name])

    @abstractmethod
    def link(self, mean: Array) -> Array: ...

    @abstractmethod
    def inverse_link(self, eta: Array) -> Array: ...

    def inverse_link_sql(self, eta: str, call: Callable[..., str]) -> str:
        """Write the mean as SQL. `call("exp", sql)` writes a function of the formula so that it cannot overflow."""
        raise UsageError(f"The mean of family={self.name!r} has no SQL form. Use scale='link', or `predict`.")

    @abstractmethod
    def likelihood(self, eta: Array, y: Array) -> Likelihood: ...

    @abstractmethod
    def saturated_log_likelihood(self, y: Array) -> Array:
        """Return the `log_likelihood` of each row where its mean is y, from which the deviance is measured."""

    def log_likelihood_constant(self, y: Array, weight: Array) -> Array:
        """Return the terms that `log_likelihood` leaves out, for rows of these weights."""
        return np.zeros_like(y)

    def starting_mean(self, y: Array) -> Array:
        """Return means near y at which the link is finite."""
        return y


def x_log_x(x: Array) -> Array:
    """Return x log x, which is 0 at 0."""
    return x * np.log(np.maximum(x, np.finfo(float).tiny))
