"""Wald tests of linear restrictions, and F tests between nested models."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from streamreg.arrays import Array
from streamreg.errors import DataError, UsageError
from streamreg.models.model import Model
from streamreg.moments.sums import COUNT
from streamreg.names import Names, UnknownNameError
from streamreg.numerics.distributions import f_p_value
from streamreg.numerics.vcov_factors import wald
from streamreg.postestimation.fitted_gram import require_least_squares

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


@dataclass(frozen=True)
class FTest:
    """With infinite `df_denominator`, as for a GLM, `statistic` x `df` is chi-squared."""

    statistic: float
    df: int
    df_denominator: float
    p_value: float

    @classmethod
    def of(cls, statistic: float, df: int, df_denominator: float) -> "FTest":
        p_value = f_p_value(*(np.array([each], float) for each in (statistic, df, df_denominator)))[0]
        return cls(float(statistic), int(df), float(df_denominator), float(p_value))


def _restrictions(model: Model, hypothesis: str) -> list[Array]:
    """Rows of weights on the coefficients, each followed by the constant that the weighted sum should cancel."""
    size = model.coef.shape[1]
    names = {model.columns.names[at]: at for at in np.flatnonzero(model.active[0]).tolist()}
    terms = model.columns.per_column([block.term for block in model.design.blocks])[:size]
    if hypothesis.strip() not in names and (own := (terms == hypothesis.strip()) & model.kept[0]).any():
        return list(np.eye(size + 1)[:size][own])
    spellings = {spelling: at for name, at in names.items() for spelling in (name, f"`{name}`", name.replace(" ", ""))}
    name = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)"
    item = re.compile(
        rf"\s*(?P<sign>[-+]?)\s*(?:(?:(?P<times>{_NUMBER})\s*\*?\s*)?(?P<name>{name})|(?P<number>{_NUMBER}))\s*(?P<end>==?|,|(?=[-+])|$)"
    )
    rows: list[Array] = []
    sides, position = [np.zeros(size + 1)], 0
    while sides:
        if not (match := item.match(hypothesis, position)):
            word = re.split(r"[=,+*]| - ", hypothesis[position:].strip(" -+"))[0].strip()
            try:
                Names(list(names), "coefficient").resolve(word)
                hint = ""
            except UnknownNameError as error:
                hint = f" {error}"
            raise UsageError(
                f"Cannot read the hypothesis from {hypothesis[position:]!r} on. Write it as 'a = 0, 2*b - c = 1'.{hint}"
            )
        value = float(match["sign"] + (match["times"] or match["number"] or "1"))
        sides[-1][spellings[match["name"]] if match["name"] else -1] += value
        position = match.end()
        if match["end"].startswith("="):
            sides.append(np.zeros(size + 1))
        elif match["end"] == "," or position == len(hypothesis):
            rows += [left - right for left, right in pairwise(sides)] or sides
            sides = [np.zeros(size + 1)] if match["end"] else []
    return rows


def wald_test(model: Model, hypothesis: str | Sequence[str]) -> FTest:
    if "alpha" in model.figures:
        raise UsageError("A penalised fit has no covariance to test with. Use the plain one.")
    texts = [hypothesis] if isinstance(hypothesis, str) else list(hypothesis)
    if not texts or not all(isinstance(text, str) for text in texts):
        raise UsageError("Give the hypothesis as text, such as 'a = 0, 2*b - c = 1', or as the name of a term.")
    rows = np.array([row for text in texts for row in _restrictions(model, text)])
    weights, constant = rows[:, :-1], rows[:, -1]
    if (aliased := np.flatnonzero(weights.any(axis=0) & ~model.kept[0])).size:
        raise DataError(f"{model.columns.names[aliased[0]]} is aliased, so it has no estimate to test. Leave it out.")
    if (unknown := np.flatnonzero(weights.any(axis=0) & np.isnan(model.errors[0]))).size:
        raise DataError(
            f"{model.columns.names[unknown[0]]} has no standard error, so it cannot be tested. Leave it out."
        )
    values, root = weights @ model.reported()[0] + constant, weights @ model.uncentred(model.root)[0]
    statistic = wald(values[None], root[None], model.signs, np.ones((1, len(rows)), bool))[0]
    if not np.isfinite(statistic):
        raise DataError(
            "These restrictions cannot be tested together: one follows from the others, or the covariance has too "
            "low a rank (too few clusters or rows). Test fewer."
        )
    return FTest.of(statistic / len(rows), len(rows), model.figures["df_test"][0])


def nested_test(first: Model, second: Model) -> FTest:
    for model in (first, second):
        require_least_squares(model, "The F test between models")
    larger, smaller = sorted((first, second), key=lambda model: model.figures["df_resid"][0])

    def summary(model: Model) -> list[float]:
        y = model.design.response_atom
        return [model.moments.row_counts[COUNT, 0], model.moments.sum(0, 0)[0, 0], model.moments.sum(y, y)[0, 0]]

    def terms(model: Model) -> set[frozenset[object]]:
        design = model.design
        return {
            frozenset([*design.atoms[block.atom], *((design.keys[key],) for key in block.keys)])
            for block in design.regressors
        }

    if larger.design.response != smaller.design.response or not np.allclose(
        summary(larger), summary(smaller), rtol=1e-11, atol=0
    ):
        raise DataError(
            "The models were not fitted to the same response on the same rows. Take the smaller one with `submodel`."
        )
    df = smaller.figures["df_resid"][0] - larger.figures["df_resid"][0]
    if not terms(smaller) <= terms(larger) or not df > 0:
        raise UsageError("The models are not nested: one must have all the terms of the other, and more.")
    gain = max(smaller.figures["ss_error"][0] - larger.figures["ss_error"][0], 0)
    with np.errstate(all="ignore"):
        return FTest.of(gain / df / larger.figures["sigma"][0] ** 2, df, larger.figures["df_resid"][0])
