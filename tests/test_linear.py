"""Least squares, weights, robust errors and groups, against statsmodels and published results."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx

import streamreg as sr
from streamreg.vcov import cluster_scores as clusters
from tests.support import assert_fits_agree, assert_matches, clipped, sample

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


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("errors", ["HC0", "HC1", "HC2", "HC3", ["firm"], ["firm", "year"]], ids=str)
def test_robust_errors(errors, weights):
    is_clustered = isinstance(errors, list)
    fit = sr.fit(FORMULA, FRAME, weights=weights, batch_rows=250, **{"cluster" if is_clustered else "vcov": errors})
    options = (
        {"cov_type": "cluster", "cov_kwds": {"groups": FRAME[errors].squeeze().to_numpy()}}
        if is_clustered
        else {"cov_type": errors}
    )
    oracle = smf.wls(FORMULA, FRAME, weights=FRAME.w if weights else 1.0).fit(use_t=True, **options)
    oracle._results.cov_params_default = clipped(oracle.cov_params())
    assert_matches(fit, oracle.params, oracle.bse)
    assert fit.tidy()["p_value"].to_pylist() == approx(oracle.pvalues[list(fit.coef)].tolist(), rel=1e-7, abs=0)
    if len(errors) != 2:
        assert [fit.f_statistic, fit.f_p_value] == approx([oracle.fvalue, oracle.f_pvalue], rel=1e-7, abs=0)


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


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (FORMULA, {}),
        (FORMULA, {"vcov": "HC3", "weights": "w"}),
        (FORMULA, {"cluster": ["firm", "year"]}),
        ("y ~ x + a | firm", {"cluster": "firm"}),
        ("y ~ x + a | firm", {"vcov": "HC2"}),
        ("y ~ x | d ~ z + v", {"vcov": "HC1"}),
        ("y ~ x + b | firm + year", {"cluster": "year", "weights": "w"}),
        ("y ~ x | firm + year + a", {}),
    ],
    ids=str,
)
def test_each_group_equals_its_own_fit(formula, options):
    frame = sample(1500)
    frame = frame[(frame.f != 2) | (frame.a != "north")].assign(
        x=lambda rows: rows.x * 1000.0**rows.f + 1e7 * (rows.f == 2)
    )
    fits = sr.fit_by(formula, frame, "f", batch_rows=400, **options)
    assert list(fits) == [1, 2, 3]
    for key, rows in frame.groupby("f"):
        alone = sr.fit(formula, rows, **options)
        assert_matches(fits[key], alone.coef, alone.se)
        assert [fits[key].df_resid, fits[key].r2, fits[key].references] == [
            alone.df_resid,
            approx(alone.r2),
            alone.references,
        ]


def test_a_group_without_rows_or_clusters_stops_no_other():
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.a == "north"), firm=FRAME.firm.mask(FRAME.a == "south", 0))
    for formula in ("y ~ x + b", "y ~ x | year"):
        fits = sr.fit_by(formula, frame, "a", cluster="firm")
        assert fits.glance()["status"].to_pylist() == ["too_few_rows", "ok", "ok"]
        assert fits["north"].n_dropped == (FRAME.a == "north").sum()
        assert np.isnan(fits["south"].se["x"])
        assert fits["west"].se["x"] == approx(sr.fit(formula, frame[frame.a == "west"], cluster="firm").se["x"])
        assert "3 groups by a" in str(fits)
        assert "only one cluster" in str(fits)


def test_clusters_past_the_budget_spill(monkeypatch):
    frame = sample(5000).assign(pair=lambda rows: (rows.index // 2).astype(str) + "p")
    expected = sr.fit(FORMULA, frame, cluster=["pair", "firm"])
    monkeypatch.setattr(clusters, "BUDGET_BYTES", 20_000)
    assert_fits_agree(sr.fit(FORMULA, frame, cluster=["pair", "firm"], batch_rows=301), expected)


def test_a_negative_two_way_variance_is_repaired_and_reported():
    i, j = (each.ravel() for each in np.indices((4, 4)))
    frame = pd.DataFrame({"i": i, "j": j, "x": np.cos(np.arange(16) ** 2), "y": (-1.0) ** (i + j)})
    raw = (
        smf.ols("y ~ x", frame).fit(cov_type="cluster", cov_kwds={"groups": frame[["i", "j"]].to_numpy()}).cov_params()
    )
    values, vectors = np.linalg.eigh(raw)
    fit = sr.fit("y ~ x", frame, cluster=["i", "j"])
    assert np.diag(raw).min() < 0
    assert fit.cov == approx(vectors * np.maximum(values, 0) @ vectors.T)
    assert "negative eigenvalues" in str(fit)


def test_undefined_errors_are_refused():
    with pytest.raises(sr.DataError, match="only one cluster"):
        sr.fit("y ~ x", FRAME.assign(one=1), cluster="one")


def test_a_source_that_changes_between_passes_is_an_error(tmp_path):
    path = tmp_path / "t.parquet"
    FRAME.to_parquet(path)

    def change(rows):
        if not (tmp_path / "done").exists():
            (tmp_path / "done").touch()
            FRAME.assign(y=FRAME.y + 1).to_parquet(tmp_path / "new")
            (tmp_path / "new").replace(path)

    with pytest.raises(sr.SourceError, match="changed"):
        sr.fit("y ~ x", path, vcov="HC1", progress=change)
