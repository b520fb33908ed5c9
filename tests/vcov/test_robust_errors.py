"""Robust and clustered errors, against statsmodels."""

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


@pytest.mark.parametrize(("scale", "shift"), [(1e-90, 0), (1e90, 0), (1, 2**30)])
@pytest.mark.parametrize("formula", ["y ~ x + a", "y ~ x + a | firm"])
def test_robust_errors_ignore_units_and_offsets(formula, scale, shift):
    frame = sample().round({"x": 0, "y": 0})
    moved = frame.assign(x=frame.x * scale + shift, y=frame.y * scale + shift)
    assert sr.fit(formula, moved, vcov="HC1").se["x"] == approx(sr.fit(formula, frame, vcov="HC1").se["x"], rel=1e-11)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("errors", ["HC0", "HC1", "HC2", "HC3", ["firm"], ["firm", "year"]], ids=str)
@pytest.mark.usefixtures("summation")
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


def test_clusters_past_the_budget_spill(monkeypatch):
    frame = sample(5000).assign(pair=lambda rows: (rows.index // 2).astype(str) + "p")
    expected = sr.fit(FORMULA, frame, cluster=["pair", "firm"])
    monkeypatch.setattr(clusters, "BUDGET_BYTES", 20_000)
    assert_fits_agree(sr.fit(FORMULA, frame, cluster=["pair", "firm"], batch_rows=301), expected)


@pytest.mark.usefixtures("summation")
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
