"""The table "What combines" in docs/models.md is true: a "no" is refused, and the rest give the right numbers."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.linear_model import ElasticNet, Lasso, Ridge
from statsmodels.stats.anova import anova_lm

import streamreg as sr
from streamreg.moments.hashing import buckets, hash_rows
from tests.api.dense import Dense
from tests.support import assert_matches, sample

approx = partial(pytest.approx, rel=1e-7, abs=1e-10, nan_ok=True)

# The regressors depend on each other and on the effects, so that leaving any one out changes every answer.
FRAME = sample(300).assign(
    id=range(300),
    x=lambda rows: rows.x + rows.f / 2,
    z=lambda rows: rows.z + rows.x / 2 + (rows.a == "south"),
    p=lambda rows: 1 + np.exp((rows.y + rows.f) / 6),
)
FEATURES = {
    "groups": {"by": "b"},
    "HC1": {"vcov": "HC1"},
    "HC3": {"vcov": "HC3"},
    "cluster": {"cluster": "firm"},
    "one effect": {"effects": ("f",)},
    "two effects": {"effects": ("f", "a")},
    "instruments": {"instruments": True},
    "glm": {"family": "poisson"},
    "smearing": {"smearing": True},
    "strategy sql": {"strategy": "sql"},
}
PENALTIES = {
    "ridge": partial(Ridge, fit_intercept=False),
    "lasso": partial(Lasso, fit_intercept=False, tol=1e-14),
    "elastic_net": partial(ElasticNet, l1_ratio=0.5, fit_intercept=False, tol=1e-14),
}
ALPHAS = {"ridge": [200.0, 5.0], "lasso": [0.2, 0.01], "elastic_net": [0.3, 0.01]}


def cells():
    table = (Path(__file__).parents[2] / "docs/models.md").read_text().split("## What combines")[1]
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines() if line.startswith("|")
    )
    return [
        (task, feature, verdict)
        for first, *verdicts in rows
        for task in first.split(", ")
        for feature, verdict in zip(header[1:], verdicts, strict=True)
        if verdict
    ]


class Case:
    """One cell's model, as streamreg is asked for it and as the reference has it."""

    def __init__(self, task, feature, folder):
        given = {**FEATURES[feature], **FEATURES.get(task, {})}
        self.options = {name: value for name, value in given.items() if name not in ("effects", "instruments")}
        self.dense = Dense(FRAME, **{name: given[name] for name in given.keys() - {"by", "smearing", "strategy"}})
        self.smaller = self.dense.on("x").formula
        self.source, self.saved, self.scanned = folder / "t.parquet", folder / "m.sreg", []
        FRAME.to_parquet(self.source)

    def fit(self, **more):
        return (sr.fit_by if "by" in self.options else sr.fit)(self.dense.formula, self.source, **self.options, **more)

    def refresh(self, **more):
        """First the early years alone, so that the result rests on stored sums too."""
        for rows in (FRAME[FRAME.year < 2005], FRAME):
            rows.to_parquet(self.source)
            result = sr.refresh(self.saved, self.dense.formula, self.source, partition="year", **self.options, **more)
        return result.fit

    def references(self, rows=FRAME):
        """For each group; the one key is None if there are no groups."""
        groups = rows.groupby(self.options["by"]) if "by" in self.options else [(None, rows)]
        return {key: replace(self.dense, rows=each) for key, each in groups}

    def pairs(self, fitted):
        """Each single fit, and its reference."""
        references = self.references()
        if None in references:
            return [(fitted, references[None])]
        assert list(fitted) == list(references)
        return [(fitted[key], dense) for key, dense in references.items()]

    def by_row(self, make):
        return pd.concat([make(dense) for dense in self.references().values()]).sort_index()


def assert_fit(fit, dense):
    assert_matches(fit, dense.coef, dense.se, 1e-7)
    assert (fit.n, fit.df_resid) == (len(dense.y), dense.df_resid)
    if not dense.family:
        assert fit.ss_error == approx(dense.ss_error)


def assert_rows(found, expected):
    np.testing.assert_allclose(found[expected.columns].astype(float), expected, rtol=1e-7, atol=1e-9)


def assert_f_test(found, expected):
    assert [found.statistic, found.df, found.df_denominator, found.p_value] == approx(expected, rel=1e-6, abs=0)


def by_term(table, column):
    return dict(zip(table["term"].to_pylist(), table[column].to_pylist(), strict=True))


def check_fit(case):
    fitted = case.fit(progress=case.scanned.append)
    for fit, dense in case.pairs(fitted):
        assert_fit(fit, dense)
    assert fitted.strategy == case.options.get("strategy", "stream")


def check_smearing(case):
    fitted = case.fit(progress=case.scanned.append)
    expected = case.by_row(lambda dense: np.exp(dense.predictions()[["prediction"]]) * np.exp(dense.residual).mean())
    assert_rows(sr.predict(fitted, case.source, scale="original").read_pandas(), expected)


def check_refresh(case):
    for fitted in (case.refresh(progress=case.scanned.append), sr.load(case.saved)):
        for fit, dense in case.pairs(fitted):
            assert_fit(fit, dense)


def check_rolling(case):
    table = case.refresh().rolling(4).to_pandas()
    assert table.partition.unique().tolist() == list(range(2003, 2008))
    for last, window in table.groupby("partition"):
        for key, dense in case.references(FRAME[FRAME.year.between(last - 3, last)]).items():
            found = (window if key is None else window[window.b == key]).set_index("term")
            assert found.estimate.to_dict() == approx(dense.coef)
            is_robust = dense.vcov or dense.cluster  # which would need a scan for each window
            assert found.std_error.to_dict() == approx(dict.fromkeys(dense.se, np.nan) if is_robust else dense.se)


def check_merge(case):
    for fit, dense in case.pairs(sr.merge(case.fit(where="year < 2004"), case.fit(where="year >= 2004"))):
        assert_fit(fit, dense)


def check_predict(case, interval=None):
    found = sr.predict(case.fit(), case.source, interval=interval, progress=case.scanned.append).read_pandas()
    assert_rows(found, case.by_row(lambda dense: dense.predictions(interval)))


def check_export(case):
    with duckdb.connect() as connection:
        found = connection.sql(sr.scoring_sql(case.fit(), case.source)).df()
    assert_rows(found.sort_values("id"), case.by_row(Dense.predictions))


def check_report(case):
    found = sr.diagnose(case.fit(), case.source).influence.to_pandas()
    assert_rows(found, case.by_row(Dense.influence).nlargest(10, "score").drop(columns="score"))


def check_wald(case):
    for fit, dense in case.pairs(case.fit()):
        assert_f_test(fit.wald("x = 0"), dense.wald([[1, 0]], [0]))
        assert_f_test(fit.wald("x + z = 0.1, 2*z = -0.1"), dense.wald([[1, 1], [0, 2]], [0.1, -0.1]))


def check_vif(case):
    for fit, dense in case.pairs(case.fit()):
        assert by_term(fit.vif(), "vif") == approx(dense.vif())


def check_standardized(case):
    for fit, dense in case.pairs(case.fit()):
        assert by_term(fit.standardized(), "estimate") == approx(dense.standardized())


def check_anova(case):
    for fit, dense in case.pairs(case.fit()):
        for type in (1, 2):
            found, expected = fit.anova(type).to_pandas(), dense.anova(type)
            assert found.term.tolist() == list(expected)
            assert found[["df", "sum_sq", "mean_sq", "statistic", "p_value"]].to_numpy() == approx(
                np.array(list(expected.values())), rel=1e-6, abs=0
            )


def check_compare(case):
    for fit, dense in case.pairs(case.fit()):
        assert_f_test(fit.compare(case.smaller), dense.compare(dense.on("x")))


def check_penalize(case):
    for fit, dense in case.pairs(case.fit()):
        for penalty, alphas in ALPHAS.items():
            path = fit.penalize(penalty, alphas)
            for alpha, found, squares in zip(alphas, path, path.glance()["ss_error"].to_pylist(), strict=True):
                coef, residual = dense.penalized(PENALTIES[penalty](alpha))
                assert dict(found.coef) == approx(coef)
                assert squares == approx(residual @ residual)
                assert found.tidy()["std_error"].null_count == len(coef)
            assert_rows(sr.predict(found, dense.rows).read_pandas(), pd.DataFrame({"residual": residual}))


def check_submodel(case):
    fitted = case.fit().submodel(case.smaller)
    for fit, dense in case.pairs(fitted):
        assert_fit(fit, dense.on("x"))
    assert_rows(sr.predict(fitted, case.source).read_pandas(), case.by_row(lambda dense: dense.on("x").predictions()))


def check_cross_validation(case):
    options = {"fold_key": None if "cluster" in case.options else "firm", "progress": case.scanned.append}
    found = sr.cross_validate(case.dense.formula, case.source, folds=3, **case.options, **options)
    fold = buckets(hash_rows([FRAME.firm.to_numpy(float)], len(FRAME)), 3)
    assert found.mse == approx(case.dense.held_out_error(fold))
    assert dict(found.fit.coef) == approx(case.dense.coef)


CHECKS = {
    **dict.fromkeys(FEATURES, check_fit),
    "smearing": check_smearing,
    "refresh": check_refresh,
    "rolling": check_rolling,
    "merge": check_merge,
    "predict": check_predict,
    "export": check_export,
    "report": check_report,
    "confidence interval": partial(check_predict, interval="confidence"),
    "prediction interval": partial(check_predict, interval="prediction"),
    "wald": check_wald,
    "vif": check_vif,
    "standardized": check_standardized,
    "anova": check_anova,
    "compare": check_compare,
    "penalize": check_penalize,
    "submodel": check_submodel,
    "cross-validation": check_cross_validation,
}


def test_the_table_has_a_row_for_each_task_and_only_known_verdicts():
    tasks, _, verdicts = map(set, zip(*cells(), strict=True))
    assert CHECKS.keys() - FEATURES.keys() <= tasks <= CHECKS.keys()
    assert verdicts == {"yes", "no", "each"}


@pytest.mark.parametrize(("task", "feature"), [cell[:2] for cell in cells() if cell[2] != "no"])
@pytest.mark.usefixtures("summation")
def test_what_combines_equals_the_dense_reference(tmp_path, task, feature):
    CHECKS[task](Case(task, feature, tmp_path))


@pytest.mark.parametrize(("task", "feature"), [cell[:2] for cell in cells() if cell[2] == "no"])
def test_what_does_not_combine_is_refused_before_any_scan(tmp_path, task, feature):
    case = Case(task, feature, tmp_path)
    with pytest.raises(sr.UsageError):
        CHECKS[task](case)
    assert not case.scanned


@pytest.mark.parametrize("effects", [("f",), ("f", "a")], ids="+".join)
def test_the_reference_with_effects_equals_statsmodels_with_dummies(effects):
    dense, dummies = Dense(FRAME, effects=effects), " + ".join(f"C({each})" for each in effects)
    larger, smaller = (smf.ols(f"np.log(p) ~ {dummies} + {terms}", FRAME).fit() for terms in ("x + z", "x"))
    for type in (1, 2):
        expected = anova_lm(larger, typ=type).loc[["x", "z", "Residual"], ["df", "sum_sq", "F", "PR(>F)"]]
        assert np.array(list(dense.anova(type).values()))[:, [0, 1, 3, 4]] == approx(expected.to_numpy())
    statistic, df, _, p_value = dense.compare(dense.on("x"))
    assert [statistic, p_value, df] == approx(larger.compare_f_test(smaller))
    x, z, y = (smf.ols(f"{column} ~ {dummies}", FRAME).fit().resid for column in ("x", "z", "np.log(p)"))
    assert dense.vif() == approx(dict.fromkeys("xz", 1 / (1 - x.corr(z) ** 2)))
    assert dense.standardized()["x"] == approx(larger.params["x"] * x.std() / y.std())
    unpenalised = np.r_[np.zeros(len(larger.params) - 2), 5, 5]
    ridge = larger.model.fit_regularized(alpha=unpenalised / len(FRAME), L1_wt=0)
    coef, residual = dense.penalized(PENALTIES["ridge"](5))
    assert [*coef.values(), *residual] == approx([*np.array(ridge.params)[-2:], *(dense.y - ridge.fittedvalues)])
