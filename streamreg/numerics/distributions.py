"""Tail areas and quantiles, from scipy.special, which loads in a quarter of the time of scipy.stats."""

import numpy as np
from scipy import special

from streamreg.arrays import Array
from streamreg.errors import UsageError


def check_level(level: float) -> float:
    if isinstance(level, bool) or not isinstance(level, int | float) or not 0 < level < 1:
        raise UsageError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
    return float(level)


def t_critical(df: Array, level: float) -> Array:
    """Half the width of an interval, in standard errors. Infinite degrees of freedom give the normal's."""
    distinct, position = np.unique(df, return_inverse=True)
    tail = (1 - check_level(level)) / 2
    return -np.where(np.isinf(distinct), special.ndtri(tail), special.stdtrit(distinct, tail))[position]


def t_p_value(statistic: Array, df: Array) -> Array:
    if np.isinf(df).any():
        return 2 * special.ndtr(-np.abs(statistic))
    return 2 * special.stdtr(df, -np.abs(statistic))


def chi2_p_value(statistic: Array | float, df: Array | float) -> Array:
    return special.chdtrc(df, statistic)


def f_p_value(statistic: Array, df_model: Array, df_resid: Array) -> Array:
    return np.where(
        np.isinf(df_resid), chi2_p_value(statistic * df_model, df_model), special.fdtrc(df_model, df_resid, statistic)
    )


def sigma_interval(sigma: Array, df: Array, level: float) -> tuple[Array, Array]:
    distinct, position = np.unique(df, return_inverse=True)
    tail = (1 - check_level(level)) / 2
    low, high = (sigma * np.sqrt(distinct / special.chdtri(distinct, each))[position] for each in (tail, 1 - tail))
    return low, high


def normal_quantile(probability: Array) -> Array:
    return special.ndtri(probability)
