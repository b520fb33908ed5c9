"""The family of least squares."""

from collections.abc import Callable

import numpy as np

from streamreg.arrays import Array
from streamreg.families.family import Family, Likelihood


class Gaussian(Family):
    """The mean is eta itself, and the variance is constant."""

    name, title = "gaussian", "Least squares"
    is_least_squares = True

    def link(self, mean: Array) -> Array:
        return mean

    def inverse_link(self, eta: Array) -> Array:
        return eta

    def inverse_link_sql(self, eta: str, call: Callable[..., str]) -> str:
        return eta

    def likelihood(self, eta: Array, y: Array) -> Likelihood:
        return Likelihood(y - eta, np.ones_like(eta), y * eta - eta**2 / 2)

    def saturated_log_likelihood(self, y: Array) -> Array:
        return y**2 / 2
