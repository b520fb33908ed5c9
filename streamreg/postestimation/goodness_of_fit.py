"""The statistics of a fit as users see them: those that its estimator gave, and those that follow from these."""

import numpy as np

from streamreg.arrays import Array
from streamreg.combinations import Property, Traits
from streamreg.models.model import Model
from streamreg.moments.sums import DROPPED, LOG_WEIGHT
from streamreg.numerics.distributions import f_p_value, sigma_interval

STATISTICS = (
    "n", "n_dropped", "sigma", "r2", "adj_r2", "df_model", "df_resid", "ss_regression", "ss_error", "ss_total",
    "sigma_low", "sigma_high", "f_statistic", "f_p_value", "log_likelihood", "aic", "bic", "condition_number",
    "r2_within", "n_singletons", "n_clusters", "first_stage_f", "deviance", "null_deviance", "alpha",
)  # fmt: skip
COUNTS = ("n", "n_dropped", "n_singletons", "n_clusters", "df_model", "df_resid")


@np.errstate(all="ignore")
def fit_statistics(model: Model, level: float = 0.95) -> dict[str, Array]:
    """Return each statistic for each group, NaN where it does not apply. `level` is that of sigma's interval."""
    unknown, design, n = np.full(len(model), np.nan), model.design, model.n_obs
    known = dict.fromkeys((*STATISTICS, "ss_within"), unknown) | model.statistics.known()
    df_resid, ss_error, ss_total = known["df_resid"], known["ss_error"], known["ss_total"]
    n_parameters = n - df_resid
    if Traits.of(model).has(Property.HAS_GRAM):  # then least squares is maximum likelihood under normal errors
        log_weight = model.moments.row_counts[LOG_WEIGHT]
        known["log_likelihood"] = (log_weight - n * (np.log(2 * np.pi * ss_error / n) + 1)) / 2
        n_parameters = n_parameters + 1  # as in R, sigma counts
    known["sigma_low"], known["sigma_high"] = sigma_interval(known["sigma"], df_resid, level)
    known |= {
        "n": n,
        "n_dropped": model.moments.row_counts[DROPPED],
        "ss_regression": ss_total - ss_error,
        "r2": (ss_total - ss_error) / ss_total,
        "adj_r2": 1 - known["sigma"] ** 2 * (n - bool(design.has_intercept or design.effects)) / ss_total,
        "r2_within": 1 - ss_error / known["ss_within"],
        "f_statistic": np.where(known["df_model"] > 0, known["f_statistic"], np.nan),
        "f_p_value": f_p_value(known["f_statistic"], known["df_model"], known["df_test"]),
        "aic": 2 * n_parameters - 2 * known["log_likelihood"],
        "bic": np.log(n) * n_parameters - 2 * known["log_likelihood"],
    }
    if model.penalty is not None:
        known |= {"alpha": np.full(len(model), model.penalty.alpha), "df_resid": unknown}
    return {name: known[name] for name in STATISTICS}
