"""A reference for every kind of model: textbook formulas on a dense matrix, with a dummy column for each level."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.stats


def _project(columns, on):
    return on @ np.linalg.lstsq(on, columns)[0]


@dataclass(frozen=True)
class Dense:
    """log(p) on the regressors. With `instruments`, also on d, for which v is the instrument."""

    rows: pd.DataFrame
    regressors: tuple = ("x", "z")
    effects: tuple = ()
    instruments: bool = False
    family: str | None = None
    vcov: str | None = None
    cluster: str | None = None

    @property
    def formula(self):
        parts = [" + ".join(self.regressors), " + ".join(self.effects), "d ~ v" * self.instruments]
        return "log(p) ~ " + " | ".join(filter(None, parts))

    def on(self, *regressors):
        return replace(self, regressors=regressors)

    @property
    def terms(self):
        """The first columns of `x`. The dummies, which a fit does not report, follow."""
        return [*self.regressors, *["d"] * self.instruments, *["Intercept"] * (not self.effects)]

    @cached_property
    def y(self):
        return np.log(self.rows.p.to_numpy())

    @cached_property
    def dummies(self):
        """The constant, and each level but the first of each effect."""
        columns = [self.rows[effect].to_numpy() for effect in self.effects]
        return np.column_stack(
            [np.ones(len(self.y)), *(each == level for each in columns for level in sorted(set(each))[1:])]
        )

    def _matrix(self, names):
        return np.column_stack([*(self.rows[name] for name in names), self.dummies])

    @cached_property
    def x(self):
        return self._matrix([*self.regressors, *["d"] * self.instruments])

    @cached_property
    def second_stage(self):
        return _project(self.x, self._matrix([*self.regressors, "v"])) if self.instruments else self.x

    def within(self, columns):
        return columns - _project(columns, self.dummies)

    def mean(self, linear):
        return np.exp(linear) if self.family else linear

    @cached_property
    def beta(self):
        if not self.family:
            return np.linalg.lstsq(self.second_stage, self.y)[0]
        assert self.family == "poisson" and not self.instruments
        beta = np.zeros(self.x.shape[1])
        for _ in range(30):  # Newton's method
            mean = np.exp(self.x @ beta)
            beta += np.linalg.solve(self.x.T * mean @ self.x, self.x.T @ (self.y - mean))
        return beta

    @cached_property
    def fitted(self):
        return self.mean(self.x @ self.beta)

    @property
    def residual(self):
        return self.y - self.fitted

    @property
    def variance(self):
        """Of each row, by the model."""
        return self.fitted if self.family else np.full(len(self.y), self.ss_error / self.df_resid)

    @property
    def ss_error(self):
        return self.residual @ self.residual

    @property
    def df_resid(self):
        return self.x.shape[0] - self.x.shape[1]

    @property
    def df_test(self):
        if self.family:
            return np.inf
        return self.rows[self.cluster].nunique() - 1 if self.cluster else self.df_resid

    @cached_property
    def bread(self):
        weight = self.fitted if self.family else 1
        return np.linalg.inv(self.second_stage.T * weight @ self.second_stage)

    @property
    def leverage(self):
        return (self.x @ self.bread * self.x).sum(axis=1) * (self.fitted if self.family else 1)

    @cached_property
    def cov(self):
        """No effect here lies within a cluster, so every dummy counts in the correction."""
        n, scores = len(self.y), self.second_stage * self.residual[:, None]
        if self.cluster:
            scores = pd.DataFrame(scores).groupby(self.rows[self.cluster].to_numpy()).sum().to_numpy()
            scale = len(scores) / (len(scores) - 1) * (n - 1) / self.df_resid
        elif self.vcov == "HC1":
            scale = n / self.df_resid
        elif self.vcov == "HC3":
            scores, scale = scores / (1 - self.leverage)[:, None], 1
        else:
            return self.bread * (1 if self.family else self.ss_error / self.df_resid)
        return scale * self.bread @ scores.T @ scores @ self.bread

    @property
    def coef(self):
        return dict(zip(self.terms, self.beta, strict=False))

    @property
    def se(self):
        return dict(zip(self.terms, np.sqrt(np.diagonal(self.cov)), strict=False))

    def predictions(self, interval=None):
        columns = {"prediction": self.fitted, "residual": self.residual}
        if interval:
            variance = (self.x @ self.cov * self.x).sum(axis=1) + (interval == "prediction") * self.variance
            half = scipy.stats.t.ppf(0.975, self.df_test) * np.sqrt(variance)
            columns["lower"], columns["upper"] = (self.mean(self.x @ self.beta + each) for each in (-half, half))
        return pd.DataFrame(columns, self.rows.index)

    def influence(self):
        """Each row's measures, and the `score` by which a report ranks it."""
        squares, leverage = self.residual**2 / self.variance, self.leverage
        distance = squares * leverage / (self.x.shape[1] * (1 - leverage) ** 2)
        columns = {"score": distance, "cooks_distance": distance, "leverage": leverage}
        if self.instruments or len(self.effects) > 1:
            columns = {"score": squares, "cooks_distance": np.nan, "leverage": np.nan}
        return pd.DataFrame({**columns, "residual": self.residual, "fitted": self.fitted, "p": self.rows.p})

    def f_test(self, statistic, df):
        """The statistic, its two degrees of freedom and its p-value."""
        if self.family:
            return [statistic, df, np.inf, scipy.stats.chi2.sf(statistic * df, df)]
        return [statistic, df, self.df_test, scipy.stats.f.sf(statistic, df, self.df_test)]

    def wald(self, weights, values):
        """Of weights @ (the regressors' coefficients) = values."""
        weights, size = np.array(weights), len(self.regressors)
        gap = weights @ self.beta[:size] - values
        statistic = gap @ np.linalg.solve(weights @ self.cov[:size, :size] @ weights.T, gap)
        return self.f_test(statistic / len(gap), len(gap))

    def compare(self, smaller):
        df = smaller.df_resid - self.df_resid
        return self.f_test((smaller.ss_error - self.ss_error) / df / (self.ss_error / self.df_resid), df)

    def anova(self, type):
        """For each term: df, sum of squares, mean square, F and p-value."""
        table, error = {}, self.ss_error / self.df_resid
        for at, term in enumerate(self.regressors):
            given = self.regressors[:at] + (self.regressors[at + 1 :] if type == 2 else ())
            squares = self.on(*given).ss_error - self.on(*given, term).ss_error
            table[term] = [1, squares, squares, squares / error, self.f_test(squares / error, 1)[-1]]
        return {**table, "Residuals": [self.df_resid, self.ss_error, error, np.nan, np.nan]}

    @cached_property
    def demeaned(self):
        return self.within(self.x[:, : len(self.regressors)])

    def vif(self):
        gram = self.demeaned.T @ self.demeaned
        return dict(zip(self.regressors, np.diagonal(gram) * np.diagonal(np.linalg.inv(gram)), strict=True))

    def standardized(self):
        ratios = np.linalg.norm(self.demeaned, axis=0) / np.linalg.norm(self.within(self.y))
        return {term: self.coef[term] * ratio for term, ratio in zip(self.regressors, ratios, strict=True)}

    def penalized(self, estimator):
        """The coefficients and residuals of a scikit-learn estimator that fits no intercept."""
        slopes = estimator.fit(self.demeaned, self.within(self.y)).coef_
        rest = self.y - self.x[:, : len(slopes)] @ slopes
        return dict(zip(self.terms, [*slopes, rest.mean()], strict=False)), self.within(rest)

    def held_out_error(self, fold):
        """The mean squared error of each row by least squares on the other folds."""
        errors = np.zeros(len(self.y))
        for held in (fold == each for each in set(fold)):
            errors[held] = self.y[held] - self.x[held] @ np.linalg.lstsq(self.x[~held], self.y[~held])[0]
        return np.mean(errors**2)
