"""Takes a prediction of log(y) back to y."""

import math
from typing import TypeGuard

import numpy as np

from streamreg.arrays import Array
from streamreg.errors import DataError, UsageError
from streamreg.formula.design import Design
from streamreg.formula.expr import Call, Expr

MOST_CORRECTION = 1.5
_NATURAL_LOG_OF_BASE = {"log": 1.0, "log1p": 1.0, "log2": math.log(2), "log10": math.log(10)}


def is_logarithm(response: Expr) -> TypeGuard[Call]:
    return isinstance(response, Call) and response.name in _NATURAL_LOG_OF_BASE


def _logarithm(design: Design) -> Call:
    if not is_logarithm(response := design.response):
        raise UsageError("scale='original' is for a least-squares model whose response is a logarithm, such as log(y).")
    return response


def log_base(design: Design) -> float:
    return _NATURAL_LOG_OF_BASE[_logarithm(design).name]


def added_before_log(design: Design) -> float:
    return float(_logarithm(design).name == "log1p")


def original_response(design: Design) -> Expr:
    return _logarithm(design).args[0]


def normal_correction(design: Design, variance: Array) -> Array:
    """Return exp(variance / 2), the mean of a log-normal error, unless it is too large to be trusted."""
    with np.errstate(over="ignore"):
        factor = np.exp(log_base(design) ** 2 * variance / 2)
    if (factor > MOST_CORRECTION).any():
        raise DataError(
            f"scale='original' would multiply predictions by exp(σ²/2) = {np.nanmax(factor):.4g}. Past "
            f"{MOST_CORRECTION}, that is far off unless the errors are exactly normal. Fit with smearing=True "
            "(--smearing), or fit the response itself with family='poisson'."
        )
    return factor
