"""Reads linear restrictions on the coefficients, such as "a = 0, 2*(b - c) = 1", with the formula's own parser."""

import re
from itertools import pairwise

import numpy as np

from streamreg.arrays import Array
from streamreg.errors import FormulaError, UsageError
from streamreg.formula.expr import Call, Column, Expr, Literal, text
from streamreg.formula.parse import parse_expression
from streamreg.models.model import Model
from streamreg.names import Names, UnknownNameError, split_list

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def parse_restrictions(model: Model, hypothesis: str) -> list[Array]:
    """Return rows of weights on the coefficients, each followed by the constant that the weighted sum should cancel."""
    size = model.coef.shape[1]
    names = {model.columns.names[at]: at for at in np.flatnonzero(model.active[0]).tolist()}
    terms = model.columns.per_column([block.term for block in model.design.blocks])[:size]
    if hypothesis.strip() not in names and (own := (terms == hypothesis.strip()) & model.kept[0]).any():
        return list(np.eye(size + 1)[:size][own])
    rows: list[Array] = []
    try:
        for equation in split_list(_quote_names(hypothesis, list(names))) or [""]:
            written = re.split(r"==?(?=[^`]*(?:`[^`]*`[^`]*)*$)", equation)  # at each = outside backticks
            sides = [_evaluate(parse_expression(side), names, size) for side in written]
            rows += [left - right for left, right in pairwise(sides)] or sides
    except (FormulaError, UnknownNameError) as error:
        raise UsageError(
            f"Cannot read the hypothesis {hypothesis!r}. Write it as 'a = 0, 2*b - c = 1'. {error}"
        ) from None
    return rows


def _quote_names(hypothesis: str, names: list[str]) -> str:
    """Put each coefficient's name in backticks, since one such as log(x) or g[T.a] would be read as an expression."""
    spellings = {spelling: name for name in names for spelling in (name.replace(" ", ""), f"`{name}`")}
    spellings |= {name: name for name in names}
    # A bare number is a number, even if a coefficient has that name.
    bare = [each for each in sorted(spellings, key=len, reverse=True) if not re.fullmatch(_NUMBER, each)]
    named = rf"(?<![\w.])(?:(?>(?P<times>{_NUMBER}))\s*)?(?P<name>{'|'.join(map(re.escape, bare)) or '(?!)'})(?![\w.])"

    def quote(match: re.Match[str]) -> str:
        quoted = f"`{spellings[match['name']].replace('`', '``')}`"
        return f"{match['times']} * {quoted}" if match["times"] else quoted

    return re.sub(named, quote, hypothesis)


def _evaluate(expr: Expr, names: dict[str, int], size: int) -> Array:
    """Return the weights of a linear expression, with its constant last."""
    form = np.zeros(size + 1)
    if isinstance(expr, Column):
        form[names[Names(list(names), "coefficient").resolve(expr.name)]] = 1
        return form
    if isinstance(expr, Literal) and not isinstance(expr.value, str):
        form[-1] = expr.value
        return form
    if isinstance(expr, Call) and expr.name in ("neg", "+", "-", "*", "/"):
        *others, right = (_evaluate(arg, names, size) for arg in expr.args)
        left = others[0] if others else form
        if expr.name in ("neg", "+", "-"):
            return left + right if expr.name == "+" else left - right
        if not right[:-1].any() and (expr.name == "*" or right[-1]):
            return left * right[-1] if expr.name == "*" else left / right[-1]
        if expr.name == "*" and not left[:-1].any():
            return left[-1] * right
    raise FormulaError(f"{text(expr)} is no coefficient, and is not linear in them.")
