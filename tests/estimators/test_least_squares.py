"""Least squares and weights, against statsmodels and published results."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx

import streamreg as sr
from tests.support import assert_fits_agree, sample

FRAME = sample()
FORMULA = "y ~ x * b + z + a"
PUBLISHED = [
    "petersen_iid",
    "petersen_white",
    "petersen_firm",
    "petersen_year",
    "petersen_twoway",
    "grunfeld_pooled",
    "grunfeld_fe",
    "grunfeld_twoway_fe",
    "mroz_ols",
    "mroz_iv",
    "lifecyclesavings",
    "infert_logit",
]


@pytest.mark.parametrize("name", PUBLISHED)
@pytest.mark.usefixtures("summation")
def test_published_results(reference, name):
    case = json.loads((reference / "published/published.json").read_text())[name]
    options, formula = case["options"], case["formula"]
    if "absorb" in options:
        formula += " | " + " + ".join(options["absorb"])
    if "endog" in options:
        formula = formula.removesuffix(" + educ") + " | educ ~ " + " + ".join(options["instruments"])
    errors = {"cluster": options["cluster"]} if "cluster" in options else {"vcov": options["vcov"]}
    fit = sr.fit(
        formula,
        reference / "published" / case["file"],
        family="binomial" if options["model"] == "logit" else None,
        **errors,
    )
    ours = {"f": "f_statistic", "f_pvalue": "f_p_value", "ss_residual": "ss_error"}
    pairs = [(fit.coef[term], printed) for term, printed in case["coef"].items()]
    pairs += [(fit.se[term], printed) for term, printed in case["se"].items()]
    pairs += [(getattr(fit, ours.get(figure, figure)), printed) for figure, printed in case["other"].items()]
    assert fit.n == case["n"]
    for value, printed in pairs:
        mantissa, _, exponent = printed.partition("e")
        assert value == approx(
            float(printed), abs=0.5000001 * 10.0 ** (int(exponent or 0) - len(mantissa.partition(".")[2]))
        )


@pytest.mark.parametrize("formula", [FORMULA, "y ~ 0 + x + z"])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.usefixtures("summation")
def test_every_figure(formula, weights):
    fit, oracle = (
        sr.fit(formula, FRAME, weights=weights),
        smf.wls(formula, FRAME, weights=FRAME.w if weights else 1.0).fit(),
    )
    terms, tidy = list(fit.coef), fit.tidy(0.9).to_pandas()
    assert list(tidy.columns) == ["term", "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
    expected = pd.concat([oracle.params, oracle.bse, oracle.tvalues, oracle.pvalues, oracle.conf_int(0.1)], axis=1)
    assert tidy.iloc[:, 1:].to_numpy() == approx(expected.loc[terms].to_numpy(), rel=1e-9, abs=0)
    assert fit.cov == approx(oracle.cov_params().loc[terms, terms].to_numpy())
    figures = {
        "r2": oracle.rsquared,
        "adj_r2": oracle.rsquared_adj,
        "ss_regression": oracle.ess,
        "ss_error": oracle.ssr,
        "f_statistic": oracle.fvalue,
        "f_p_value": oracle.f_pvalue,
        "log_likelihood": oracle.llf,
        "aic": oracle.aic + 2,
        "bic": oracle.bic + np.log(600),  # R counts sigma as a parameter
        "df_model": oracle.df_model,
        "sigma": oracle.scale**0.5,
    }
    assert {name: fit.glance()[name][0].as_py() for name in figures} == approx(figures, rel=1e-9, abs=0)


@pytest.mark.parametrize("formula", [FORMULA, "y ~ x | firm", "y ~ x | d ~ z + v", "y ~ x + a | firm + year"])
@pytest.mark.parametrize(
    "options", [{}, {"vcov": "HC1"}, {"cluster": "year"}, {"weights": "w", "vcov": "HC0"}], ids=str
)
def test_frequencies_equal_the_expanded_rows(formula, options):
    frame = FRAME.assign(
        x=FRAME.x.mask(FRAME.index % 50 == 0), firm=FRAME.firm.mask(FRAME.index < 9, 100 + FRAME.index)
    )
    expanded = frame.loc[frame.index.repeat(frame.f)]
    assert_fits_agree(sr.fit(formula, frame, frequency="f", **options), sr.fit(formula, expanded, **options))


def test_frequencies_with_leverage():
    expanded = FRAME.loc[FRAME.index.repeat(FRAME.f)]
    assert_fits_agree(sr.fit(FORMULA, FRAME, frequency="f", vcov="HC3"), sr.fit(FORMULA, expanded, vcov="HC3"))
