"""The fitted model that users hold."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, table_of, take, texts
from streamreg.combinations import SUMS, require
from streamreg.errors import UsageError
from streamreg.models.model import Model
from streamreg.models.normal_equations import NormalEquations
from streamreg.moments.sums import COUNT, MISSING
from streamreg.names import listing
from streamreg.numerics.distributions import sigma_interval
from streamreg.numerics.vcov_factors import covariance
from streamreg.postestimation.goodness_of_fit import COUNTS, fit_statistics
from streamreg.postestimation.history import History
from streamreg.results import tables, text
from streamreg.results.over_time import rolling
from streamreg.results.summary import Summary, summarise
from streamreg.secrets import redact

# The analyses and the saved format load when they are first used, so that a small fit does not wait for them.
if TYPE_CHECKING:
    from streamreg.postestimation.hypotheses import FTest
    from streamreg.postestimation.penalties import CoefficientPath


class Terms(Mapping[str, float]):
    """A read-only mapping from term to value, in term order."""

    def __init__(self, values: dict[str, float]) -> None:
        self._values = values

    def __getitem__(self, term: str) -> float:
        return self._values[term]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


@dataclass(frozen=True)
class SufficientStatistics:
    """The sufficient statistics, weighted if the fit is, and rounded to float64. Rows and columns are `terms`."""

    terms: list[str]
    xtx: Array
    xty: Array
    yty: float
    sum_y: float
    n: int


class Fitted:
    """What single and grouped fits share."""

    def __init__(self, model: Model, history: History | None = None) -> None:
        self._model, self._history = model, history

    @property
    def formula(self) -> str:
        return self._model.design.spec.formula

    @property
    def strategy(self) -> str:
        """How the statistics were made: stream, sql, spark, merge or refresh."""
        return self._model.strategy

    @property
    def dropped(self) -> dict[str, int]:
        """For each column with missing values, the rows in which it had one."""
        counts = self._model.moments.row_counts[MISSING:].sum(axis=1)
        return {name: int(count) for name, count in zip(self._model.design.inputs, counts, strict=True) if count}

    def tidy(self, level: float = 0.95) -> pa.Table:
        """Return a row for each coefficient."""
        return tables.tidy(self._model, level)

    def glance(self, level: float = 0.95) -> pa.Table:
        """Return a row for each model. `level` is that of sigma's interval."""
        return tables.glance(self._model, level)

    def effects(self) -> pa.Table:
        """Return a row for each level of each absorbed effect."""
        if not self._model.effects:
            raise UsageError("This model has no fixed effects. Write them after a bar: y ~ x | firm.")
        return tables.effects(self._model)

    def rolling(self, window: int | None = None, level: float = 0.95) -> pa.Table:
        """Return a refreshed model's coefficients over each run of `window` partitions, or over all up to each one."""
        return rolling(self._model, self._history, window, level)

    def summary(self, level: float = 0.95) -> Summary:
        return summarise(self._model, self._history, level, grouped=not isinstance(self, Fit))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, without any refresh history. Only an earlier plain model is overwritten."""
        from streamreg.persist.saving import check_replaceable, save_model
        from streamreg.persist.stores import open_store

        store = open_store(path)
        check_replaceable(store)
        save_model(store, self._model)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().html()


class _Statistic:
    """One of the numbers of `glance`, as an attribute. NaN where it does not apply."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, fit: "Fit | None", owner: type) -> Any:
        if fit is None:
            return self
        value = float(fit._statistics[self._name][0])
        return int(value) if self._name in COUNTS and np.isfinite(value) else value

    def __set__(self, fit: "Fit", value: Any) -> None:
        raise AttributeError("A fit cannot be changed.")


class Fit(Fitted):
    """One fitted model."""

    n, n_dropped, df_model, df_resid, sigma, r2, adj_r2 = (_Statistic() for _ in range(7))
    ss_regression, ss_error, ss_total, f_statistic, f_p_value = (_Statistic() for _ in range(5))
    log_likelihood, aic, bic, condition_number, r2_within, n_singletons = (_Statistic() for _ in range(6))
    n_clusters, first_stage_f, deviance, null_deviance, alpha = (_Statistic() for _ in range(5))

    @cached_property
    def _statistics(self) -> dict[str, Array]:
        return fit_statistics(self._model)

    @cached_property
    def _index(self) -> Array:
        return np.flatnonzero(self._model.active[0])

    def _by_term(self, values: Array) -> Terms:
        names = self._model.columns.names
        return Terms({names[at]: float(values[0, at]) for at in self._index})

    @cached_property
    def coef(self) -> Terms:
        """NaN for an aliased term."""
        return self._by_term(tables.estimates(self._model)[0])

    @cached_property
    def se(self) -> Terms:
        return self._by_term(tables.estimates(self._model)[1])

    @property
    def cov(self) -> Array:
        """The covariance of the coefficients, in term order."""
        model = self._model
        factor = np.where(~np.isnan(model.std_errors)[:, :, None], model.uncentre(model.vcov.factor), np.nan)
        return covariance(factor[:, self._index], model.vcov.signs)[0]

    @property
    def references(self) -> dict[str, str | None]:
        return {name: levels[0] for name, levels in self._model.columns.references.items()}

    @property
    def stats(self) -> SufficientStatistics:
        """The sufficient statistics of a linear model with no fixed effects."""
        model, index = self._model, self._index
        require(model, SUMS)
        gram = NormalEquations.of(model.columns, model.moments, np.zeros_like(model.center.T)).gram()[0, 0]
        sum_y = float(model.moments.sum(0, model.design.response_atom)[0, 0])
        return SufficientStatistics(
            list(self.coef),
            gram[np.ix_(index, index)],
            gram[index, -1],
            float(gram[-1, -1]),
            sum_y,
            int(model.moments.row_counts[COUNT, 0]),
        )

    def sigma_interval(self, level: float = 0.95) -> tuple[float, float]:
        low, high = sigma_interval(self._statistics["sigma"], self._statistics["df_resid"], level)
        return float(low[0]), float(high[0])

    def anova(self, type: int = 1) -> pa.Table:
        """Analyse the variance by term: sequential (1), or each after all that do not contain it (2)."""
        from streamreg.postestimation.anova import anova

        return anova(self._model, type)

    def vif(self) -> pa.Table:
        from streamreg.postestimation.anova import variance_inflation

        return variance_inflation(self._model)

    def standardized(self) -> pa.Table:
        """Return coefficients in standard deviations of the response for one of the column."""
        from streamreg.postestimation.anova import standardize

        return standardize(self._model)

    def wald(self, hypothesis: str | Sequence[str]) -> "FTest":
        """Test linear restrictions, such as "a = 0, 2*b - c = 1", or that all of a term's coefficients are zero."""
        from streamreg.postestimation.hypotheses import wald_test

        return wald_test(self._model, hypothesis)

    def compare(self, other: "Fit | str") -> "FTest":
        """Return the F test against a nested fit, or against the submodel with this formula."""
        from streamreg.postestimation.hypotheses import nested_test

        if not isinstance(other, Fit | str):
            raise UsageError("compare takes a single fit, or a formula.")
        return nested_test(self._model, (self.submodel(other) if isinstance(other, str) else other)._model)

    def submodel(self, formula: str) -> "Fit":
        """Return a fit of some of the terms on the same rows, with no scan."""
        from streamreg.postestimation.submodel import submodel

        return Fit(submodel(self._model, formula))

    def penalize(
        self,
        penalty: str = "lasso",
        alphas: int | float | Sequence[float] = 100,
        l1_ratio: float = 0.5,
        standardize: bool = False,
    ) -> "PenaltyPath":
        """Fit ridge, lasso or elastic_net at these penalties, or at so many of them, with no scan."""
        from streamreg.postestimation.penalties import PenaltyOptions, penalize

        return PenaltyPath(penalize(self._model, PenaltyOptions(penalty, alphas, l1_ratio, standardize)))


class PenaltyPath(Sequence[Fit]):
    """A fit for each penalty, from the largest down."""

    def __init__(self, path: "CoefficientPath") -> None:
        self._path = path

    @property
    def alphas(self) -> Array:
        return self._path.alphas.copy()

    def __len__(self) -> int:
        return len(self._path.alphas)

    def __getitem__(self, position: Any) -> Any:
        chosen = range(len(self))[position]
        return Fit(self._path.at(chosen)) if isinstance(chosen, int) else [self[each] for each in chosen]

    def tidy(self) -> pa.Table:
        path, index = self._path, np.flatnonzero(self._path.model.active[0])
        coef = path.model.reported_coef(path.coef.T[None])[0].T[:, index]
        terms = take(texts(path.model.columns.names), np.tile(index, len(self)))
        return table_of(alpha=np.repeat(path.alphas, len(index)), term=terms, estimate=coef.ravel())

    def glance(self) -> pa.Table:
        path = self._path
        nonzero = np.count_nonzero(path.coef[:, int(path.model.design.has_intercept) :], axis=1)
        return table_of(
            alpha=path.alphas,
            n_nonzero=nonzero,
            ss_error=path.ss_error,
            r2=1 - path.ss_error / fit_statistics(path.model)["ss_total"],
        )

    def __repr__(self) -> str:
        return text.as_text(*text.grid(self.glance()))


class GroupedFit(Fitted, Mapping[Any, Fit]):
    """A fit for each group. A key is the group's value, or a tuple of them for several columns; NULL is None."""

    @cached_property
    def _positions(self) -> dict[Any, int]:
        columns = [column.to_pylist() for column in self._model.moments.groups]
        return {key: at for at, key in enumerate(columns[0] if len(columns) == 1 else zip(*columns, strict=True))}

    def __getitem__(self, key: Any) -> Fit:
        if key not in self._positions:
            groups = listing(list(map(repr, self._positions)))
            raise KeyError(redact(f"There is no group {key!r}. The groups are: {groups}."))
        return Fit(self._model.of_group(self._positions[key]))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._model)

    def submodel(self, formula: str) -> "GroupedFit":
        from streamreg.postestimation.submodel import submodel

        return GroupedFit(submodel(self._model, formula))

    __eq__, __hash__ = object.__eq__, object.__hash__


def wrap(model: Model, history: History | None = None) -> Fit | GroupedFit:
    return (GroupedFit if model.design.by and not model.is_one_group else Fit)(model, history)


def model_of(fit: Any) -> Model:
    if not isinstance(fit, Fitted):
        raise UsageError(
            f"A fit is needed here, not a {type(fit).__name__}. Use sr.fit, sr.load, or a result's `.fit`."
        )
    return fit._model


def history_of(fit: Fitted) -> History | None:
    return fit._history
