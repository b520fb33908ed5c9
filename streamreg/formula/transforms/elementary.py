"""Logarithms, roots, arithmetic and comparisons."""

import math
from functools import partial

import numpy as np

from streamreg.formula.transforms.transform import Transform

_LN = "{ln}({positive})"
_LOG1P_SERIES = "{0} * (1 - {0} * (0.5e0 - {0} * ({one} / 3 - {0} / 4)))"
_keeping_infinity = partial(Transform, hides_infinity=False)


def _comparison(compare: np.ufunc, operator: str) -> Transform:
    sql = f"CASE WHEN {{0}} {operator} {{1}} THEN {{one}} WHEN NOT ({{0}} {operator} {{1}}) THEN {{zero}} END"
    return Transform(lambda a, b: compare(a, b).astype(np.float64), sql, arity=2)


FUNCTIONS = {
    "I": _keeping_infinity(lambda x: x, "{0}"),
    "log": _keeping_infinity(np.log, _LN),
    "log2": _keeping_infinity(np.log2, f"({_LN} / {math.log(2):.17e})"),
    "log10": _keeping_infinity(np.log10, f"({_LN} / {math.log(10):.17e})"),
    "log1p": _keeping_infinity(
        np.log1p, f"CASE WHEN ABS({{0}}) < 5e-4 THEN {_LOG1P_SERIES} WHEN {{0}} > -1 THEN {{ln}}(1 + {{0}}) END"
    ),
    "exp": Transform(np.exp, "CASE WHEN {0} < -7.4e2 THEN {zero} WHEN {0} < 7.0978e2 THEN EXP({0}) END"),
    "sqrt": _keeping_infinity(np.sqrt, "CASE WHEN {0} >= 0 THEN SQRT({0}) END"),
    "abs": _keeping_infinity(np.abs, "ABS({0})"),
}
OPERATORS = {
    "neg": _keeping_infinity(np.negative, "(- {0})"),
    "+": _keeping_infinity(np.add, "({0} + {1})", arity=2),
    "-": _keeping_infinity(np.subtract, "({0} - {1})", arity=2),
    "*": _keeping_infinity(np.multiply, "({0} * {1})", arity=2),
    "/": Transform(np.divide, "({0} / NULLIF({1}, 0))", arity=2),
    "**": Transform(
        lambda base, power: base**power,
        "CASE WHEN {0} > 0 OR ({0} = 0 AND {1} >= 0) OR ({0} < 0 AND {1} = FLOOR({1})) THEN POWER({0}, {1}) END",
        arity=2,
    ),
    "<": _comparison(np.less, "<"),
    "<=": _comparison(np.less_equal, "<="),
    ">": _comparison(np.greater, ">"),
    ">=": _comparison(np.greater_equal, ">="),
    "==": _comparison(np.equal, "="),
    "!=": _comparison(np.not_equal, "<>"),
}
