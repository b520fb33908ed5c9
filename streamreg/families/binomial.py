"""The family of logistic regression."""

from collections.abc import Callable

import numpy as np

from streamreg.arrays import Array
from streamreg.families.family import Family, Likelihood, x_log_x


class Binomial(Family):
    """The mean is mu = 1 / (1 + exp(-eta)), and V(mu) = mu (1 - mu) (McCullagh and Nelder 1989, chapter 4)."""

    name, title = "binomial", "Logistic regression"
    response_range, response_rule = (0, 1), "0 or 1, or a proportion with the trials as weights"
    ratio_of = "odds of {}"
    reads_yes_no = True

    def link(self, mean: Array) -> Array:
        return np.log(mean / (1 - mean))

    def inverse_link(self, eta: Array) -> Array:
        return 1 / (1 + np.exp(-eta))

    def inverse_link_sql(self, eta: str, call: Callable[..., str]) -> str:
        return f"CASE WHEN {eta} < -700 THEN 0 WHEN {eta} > 700 THEN 1 ELSE 1 / (1 + EXP(- {eta})) END"

    def likelihood(self, eta: Array, y: Array) -> Likelihood:
        # From the smaller of the two probabilities, so that neither tail rounds to zero.
        odds = np.exp(-np.abs(eta))
        smaller = odds / (1 + odds)
        score = (y - ~np.signbit(eta)) + np.copysign(smaller, eta)
        return Likelihood(score, smaller * (1 - smaller), y * eta - (np.maximum(eta, 0) + np.log1p(odds)))

    def saturated_log_likelihood(self, y: Array) -> Array:
        return x_log_x(y) + x_log_x(1 - y)

    def log_likelihood_constant(self, y: Array, weight: Array) -> Array:
        if (y == np.floor(y)).all():
            return np.zeros_like(y)
        from scipy.special import gammaln

        return gammaln(weight + 1) - gammaln(weight * y + 1) - gammaln(weight * (1 - y) + 1)

    def starting_mean(self, y: Array) -> Array:
        return (y + 0.5) / 2
