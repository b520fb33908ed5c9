"""ANOVA, variance inflation and standardized coefficients."""

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, table_of
from streamreg.combinations import ANOVA, STANDARDIZE, VIF
from streamreg.errors import UsageError
from streamreg.formula.design import INTERCEPT
from streamreg.models.model import Model
from streamreg.numerics.distributions import f_p_value
from streamreg.numerics.vcov_factors import wald
from streamreg.postestimation.fitted_gram import FittedGram, require_fit


def _partial_squares(model: Model, terms: list[str], of_column: Array) -> list[tuple[float, int]]:
    """Return each term's squares and degrees of freedom, after every term that does not contain it."""
    parts = {
        term: {part.label for block in model.design.regressors if block.term == term for part in block.parts}
        for term in terms
    }
    gram, has_aliases = FittedGram(model), (model.active != model.kept).any()
    found = []
    for term in terms:
        own = of_column == term
        containing = np.isin(of_column, [other for other in terms if parts[term] < parts[other]])
        if containing.any() or has_aliases:
            larger, smaller = gram.solve(~containing), gram.solve(~containing & ~own)
            found.append((smaller.ss_error[0] - larger.ss_error[0], larger.kept.sum() - smaller.kept.sum()))
        else:
            squares = wald(model.coef[:, own], model.xtx_inv_factor[:, own], model.vcov.signs, model.kept[:, own])
            found.append((squares[0], model.kept[0, own].sum()))
    return found


@np.errstate(all="ignore")
def anova(model: Model, type: int) -> pa.Table:
    require_fit(model, ANOVA)
    if type not in (1, 2):
        raise UsageError("type must be 1 (sequential) or 2.")
    of_column = model.columns.per_column([block.term for block in model.design.blocks])[:-1]
    terms = [term for term in dict.fromkeys(of_column.tolist()) if term != INTERCEPT or not model.design.has_intercept]
    if type == 1:
        kept = model.kept[0]
        # R b, with R from the QR of X, has what each column adds to those before it: the "effects" of R's lm.
        added = np.linalg.solve(model.xtx_inv_factor[0][np.ix_(kept, kept)], model.coef[0, kept]) ** 2
        found = [(added[of_column[kept] == term].sum(), (of_column[kept] == term).sum()) for term in terms]
    else:
        found = _partial_squares(model, terms, of_column)
    df_resid = model.statistics.df_resid
    squares, df = np.array([*found, (model.ss_error[0], df_resid[0])], float).T
    squares = np.where(df > 0, np.maximum(squares, 0), 0)
    statistic = np.append((squares / df)[:-1] / model.sigma**2, np.nan)
    return table_of(
        term=[*terms, "Residuals"], df=df.astype(np.int64), sum_sq=squares, mean_sq=squares / df, statistic=statistic,
        p_value=f_p_value(statistic, df, df_resid),
    )  # fmt: skip


def _slopes(model: Model, **columns: Array) -> pa.Table:
    index = np.flatnonzero(model.active[0])[int(model.design.has_intercept) :]
    names = model.columns.names
    return table_of(
        term=[names[at] for at in index],
        **{name: np.where(model.kept[0], each, np.nan)[index] for name, each in columns.items()},
    )


def variance_inflation(model: Model) -> pa.Table:
    """Return 1 / (1 - R²) of each column on the others, after any effects."""
    require_fit(model, VIF)
    return _slopes(model, vif=FittedGram(model).squares[:-1] * (model.xtx_inv_factor[0] ** 2).sum(axis=1))


@np.errstate(all="ignore")
def standardize(model: Model) -> pa.Table:
    require_fit(model, STANDARDIZE)
    squares = FittedGram(model).squares
    return _slopes(model, estimate=model.coef[0] * np.sqrt(squares[:-1] / squares[-1]))
