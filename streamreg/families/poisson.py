"""The family of Poisson regression."""

from collections.abc import Callable

import numpy as np

from streamreg.arrays import Array
from streamreg.families.family import Family, Likelihood, x_log_x


class Poisson(Family):
    """The mean is mu = exp(eta), and V(mu) = mu (McCullagh and Nelder 1989, chapter 6)."""

    name, title = "poisson", "Poisson regression"
    response_range, response_rule = (0, np.inf), "zero or more"
    ratio_of = "expected {}"

    def link(self, mean: Array) -> Array:
        return np.log(mean)

    def inverse_link(self, eta: Array) -> Array:
        return np.exp(eta)

    def inverse_link_sql(self, eta: str, call: Callable[..., str]) -> str:
        return call("exp", eta)

    def likelihood(self, eta: Array, y: Array) -> Likelihood:
        mean = np.exp(np.minimum(eta, 200))  # a step that overshoots must still give finite sums
        return Likelihood(y - mean, mean, y * eta - mean)

    def saturated_log_likelihood(self, y: Array) -> Array:
        return x_log_x(y) - y

    def log_likelihood_constant(self, y: Array, weight: Array) -> Array:
        from scipy.special import gammaln

        return -weight * gammaln(y + 1)

    def starting_mean(self, y: Array) -> Array:
        return y + 0.5
