"""Takes a prediction of log(y) back to y."""

import math

from streamreg.errors import UsageError
from streamreg.formula.design import Design
from streamreg.formula.expr import Call, Expr

_NATURAL_LOG_OF_BASE = {"log": 1.0, "log1p": 1.0, "log2": math.log(2), "log10": math.log(10)}


def _logarithm(design: Design) -> Call:
    response = design.response
    if not (isinstance(response, Call) and response.name in _NATURAL_LOG_OF_BASE and design.spec.family == "gaussian"):
        raise UsageError("scale='original' is for a least-squares model whose response is a logarithm, such as log(y).")
    return response


def log_base(design: Design) -> float:
    return _NATURAL_LOG_OF_BASE[_logarithm(design).name]


def added_before_log(design: Design) -> float:
    return float(_logarithm(design).name == "log1p")


def original_response(design: Design) -> Expr:
    return _logarithm(design).args[0]
