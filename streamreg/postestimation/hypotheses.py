"""Wald tests of linear restrictions, and F tests between nested models."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from streamreg.combinations import COMPARE, WALD, require
from streamreg.errors import DataError, UsageError
from streamreg.formula.design import Design
from streamreg.models.model import Model
from streamreg.numerics.distributions import f_p_value
from streamreg.numerics.vcov_factors import wald
from streamreg.postestimation.fitted_gram import require_fit
from streamreg.postestimation.restrictions import parse_restrictions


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


def wald_test(model: Model, hypothesis: str | Sequence[str]) -> FTest:
    """Test the q restrictions R b = r by F = (R b - r)' (R V R')^-1 (R b - r) / q."""
    require(model, WALD)
    texts = [hypothesis] if isinstance(hypothesis, str) else list(hypothesis)
    if not texts or not all(isinstance(text, str) for text in texts):
        raise UsageError("Give the hypothesis as text, such as 'a = 0, 2*b - c = 1', or as the name of a term.")
    rows = np.array([row for text in texts for row in parse_restrictions(model, text)])
    weights, constant = rows[:, :-1], rows[:, -1]
    if (aliased := np.flatnonzero(weights.any(axis=0) & ~model.kept[0])).size:
        raise DataError(f"{model.columns.names[aliased[0]]} is aliased, so it has no estimate to test. Leave it out.")
    if (unknown := np.flatnonzero(weights.any(axis=0) & np.isnan(model.std_errors[0]))).size:
        raise DataError(
            f"{model.columns.names[unknown[0]]} has no standard error, so it cannot be tested. Leave it out."
        )
    values, factor = weights @ model.reported_coef()[0] + constant, weights @ model.uncentre(model.vcov.factor)[0]
    statistic = wald(values[None], factor[None], model.vcov.signs, np.ones((1, len(rows)), bool))[0]
    if not np.isfinite(statistic):
        raise DataError(
            "These restrictions cannot be tested together: one follows from the others, or the covariance has too "
            "low a rank (too few clusters or rows). Test fewer."
        )
    return FTest.of(statistic / len(rows), len(rows), model.statistics.df_test[0])


def _terms(design: Design) -> set[frozenset[object]]:
    """Return each term as its numbers and categories. An effect includes every term of its categories."""
    terms = [(block.atom, block.keys) for block in design.regressors]
    for effect in design.effects:
        terms += [(0, keys) for size in range(len(effect) + 1) for keys in combinations(effect, size)]
    return {frozenset([*design.atoms[atom], *((design.keys[key],) for key in keys)]) for atom, keys in terms}


def _response_sums(model: Model) -> list[float]:
    y = model.design.response_atom
    return [model.n_obs[0], model.moments.sum(0, 0)[0, 0], model.moments.sum(y, y)[0, 0]]


@np.errstate(all="ignore")
def nested_test(first: Model, second: Model) -> FTest:
    """Test by F = (ESS of the smaller - ESS of the larger) / q / s², with s² of the larger, which has q more."""
    for model in (first, second):
        require_fit(model, COMPARE)
    larger, smaller = sorted((first, second), key=lambda model: model.statistics.df_resid[0])
    has_same_rows = np.allclose(_response_sums(larger), _response_sums(smaller), rtol=1e-11, atol=0)
    if larger.design.response != smaller.design.response or not has_same_rows:
        raise DataError(
            "The models were not fitted to the same response on the same rows. Take the smaller one with `submodel`."
        )
    df = smaller.statistics.df_resid[0] - larger.statistics.df_resid[0]
    if not _terms(smaller.design) <= _terms(larger.design) or not df > 0:
        raise UsageError("The models are not nested: one must have all the terms of the other, and more.")
    gain = max(smaller.ss_error[0] - larger.ss_error[0], 0)
    return FTest.of(gain / df / larger.sigma[0] ** 2, df, larger.statistics.df_resid[0])
