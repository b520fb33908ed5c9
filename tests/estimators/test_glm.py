import numpy as np
import pyfixest
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx

import streamreg as sr
from tests.support import assert_fits_agree, assert_matches, sample

FRAME = sample().assign(share=lambda rows: np.minimum(rows["count"], rows.f) / rows.f)
FAMILIES = {"binomial": ("hit", sm.families.Binomial()), "poisson": ("count", sm.families.Poisson())}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("extra", ["plain", "offset", "frequency", "HC0", "cluster"])
@pytest.mark.usefixtures("summation")
def test_against_statsmodels(family, extra):
    response, oracle_family = FAMILIES[family]
    formula = f"{response} ~ x * b + a + year"
    ours, model, errors = {
        "plain": ({}, {}, {}),
        "offset": ({"offset": "log(p)"}, {"offset": np.log(FRAME.p)}, {}),
        "frequency": ({"frequency": "f"}, {"freq_weights": FRAME.f}, {}),
        "HC0": ({"vcov": "HC0"}, {}, {"cov_type": "HC0"}),
        "cluster": ({"cluster": "firm"}, {}, {"cov_type": "cluster", "cov_kwds": {"groups": FRAME.firm}}),
    }[extra]
    fit = sr.fit(formula, FRAME, family=family, batch_rows=250, **ours)
    oracle = smf.glm(formula, FRAME, family=oracle_family, **model).fit(tol=1e-13, **errors)
    assert_matches(fit, oracle.params, oracle.bse, 1e-7)
    assert fit.tidy()["p_value"].to_pylist() == approx(oracle.pvalues[list(fit.coef)].tolist(), rel=1e-5, abs=0)
    assert [fit.deviance, fit.null_deviance, fit.log_likelihood, fit.aic] == approx(
        [oracle.deviance, oracle.null_deviance, oracle.llf, oracle.aic], rel=1e-7
    )
    expected = oracle.get_prediction(FRAME, offset=model.get("offset")).summary_frame()
    found = sr.predict(fit, FRAME, interval="confidence").read_pandas()
    assert found[["prediction", "lower", "upper"]].to_numpy() == approx(
        expected[["mean", "mean_ci_lower", "mean_ci_upper"]].to_numpy()
    )
    assert sr.predict(fit, FRAME, scale="link").read_pandas().prediction.to_numpy() == approx(
        oracle_family.link(expected["mean"])
    )
    assert "Deviance" in str(fit)


@pytest.mark.usefixtures("summation")
def test_proportions_with_trials():
    fit = sr.fit("share ~ x + a", FRAME, family="binomial", weights="f")
    successes = FRAME.assign(won=FRAME.share * FRAME.f, lost=(1 - FRAME.share) * FRAME.f)
    oracle = smf.glm("won + lost ~ x + a", successes, family=sm.families.Binomial()).fit(tol=1e-13)
    assert_matches(fit, oracle.params, oracle.bse, 1e-7)
    assert [fit.deviance, fit.log_likelihood] == approx([oracle.deviance, oracle.llf])


@pytest.mark.usefixtures("summation")
def test_hc1_and_hc3():
    oracle = pyfixest.fepois("count ~ x + a", FRAME, vcov="HC1", iwls_tol=1e-13)
    assert_matches(sr.fit("count ~ x + a", FRAME, family="poisson", vcov="HC1"), oracle.coef(), oracle.se(), 1e-6)
    plain = smf.glm("count ~ x", FRAME, family=sm.families.Poisson()).fit(tol=1e-13)
    influence = (
        plain.model.exog
        * (plain.resid_response / (1 - plain.get_hat_matrix_diag())).to_numpy()[:, None]
        @ plain.cov_params()
    )
    assert list(sr.fit("count ~ x", FRAME, family="poisson", vcov="HC3").se.values()) == approx(
        np.linalg.norm(influence, axis=0)
    )


def test_every_source(store):
    options = {"family": "poisson", "cluster": "firm", "strategy": "auto"}
    assert_fits_agree(store.put(FRAME).fit("count ~ x + a", **options), sr.fit("count ~ x + a", FRAME, **options))


@pytest.mark.parametrize(
    ("formula", "family", "frame"),
    [
        ("hit ~ x", "binomial", FRAME.assign(hit=FRAME.x > 0)),
        ("hit ~ x + a", "binomial", FRAME.assign(hit=FRAME.hit | (FRAME.a == "west"))),
        ("count ~ x + a", "poisson", FRAME.assign(count=FRAME["count"] * (FRAME.a != "north"))),
        ("hit ~ x", "binomial", FRAME.assign(hit=1)),
    ],
)
def test_separation_is_an_error(formula, family, frame):
    with pytest.raises(sr.ConvergenceError, match="separated"):
        sr.fit(formula, frame, family=family)


def test_a_far_point_is_not_separation():
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.index == FRAME.hit.idxmax(), 1e4))
    expected = sr.fit("hit ~ x", frame[frame.x < 100], family="binomial")
    assert dict(sr.fit("hit ~ x", frame, family="binomial").coef) == approx(dict(expected.coef))


def test_a_response_out_of_range():
    with pytest.raises(sr.DataError, match="count has the value"):
        sr.fit("count ~ x", FRAME, family="binomial")
