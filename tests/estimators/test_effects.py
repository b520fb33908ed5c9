"""Fixed effects and instruments, against pyfixest and the dummy-variable fit."""

import numpy as np
import pandas as pd
import pyfixest
import pytest
import statsmodels.formula.api as smf
from pytest import approx

import streamreg as sr
from streamreg.estimators import effect_levels as effect_scan
from streamreg.numerics import demean as absorb
from tests.support import assert_fits_agree, assert_matches, clipped, sample

FRAME = sample().assign(region=lambda rows: rows.firm // 4)


def feols(formula, frame, errors="iid", **options):
    ssc = pyfixest.ssc(G_df="conventional")
    return pyfixest.feols(
        formula, frame, vcov=errors, ssc=ssc, demeaner=pyfixest.MapDemeaner(fixef_tol=1e-13), **options
    )


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cluster", [None, "hetero", "firm", "region", "f", "firm+year"])
@pytest.mark.parametrize(
    "formula", ["y ~ x + a | firm", "y ~ x * z | firm + year", "y ~ x | d ~ z + v", "y ~ x | firm + year | d ~ z + v"]
)
@pytest.mark.usefixtures("summation")
def test_against_pyfixest(formula, cluster, weights):
    ours = {} if cluster is None else {"vcov": "HC1"} if cluster == "hetero" else {"cluster": cluster.split("+")}
    fit = sr.fit(formula, FRAME, weights=weights, batch_rows=200, **ours)
    oracle = feols(formula, FRAME, {"CRV1": cluster} if "cluster" in ours else cluster or "iid", weights=weights)
    errors = pd.Series(np.sqrt(np.diagonal(clipped(oracle._vcov))), oracle.coef().index)
    assert_matches(fit, oracle.coef(), errors)
    if "~ z" not in formula:
        assert [fit.r2, fit.r2_within, fit.adj_r2] == approx([oracle._r2, oracle._r2_within, oracle._adj_r2])


def assert_equals_dummies(frame, effects, vcov="iid"):
    fit = sr.fit(f"y ~ x | {' + '.join(effects)}", frame, vcov=vcov)
    dummies = pd.get_dummies(frame[effects].astype(str)).to_numpy(float)
    design = np.column_stack([frame.x, dummies])
    inverse = np.linalg.pinv(design, rcond=1e-10)
    residual, df = frame.y - design @ (inverse @ frame.y), len(frame) - np.linalg.matrix_rank(design)
    assert (fit.n_singletons, fit.df_resid) == (0, df)
    assert [fit.coef["x"], fit.se["x"]] == approx(
        [inverse[0] @ frame.y, np.sqrt(residual @ residual / df) * np.linalg.norm(inverse[0])], rel=1e-9
    )
    assert sr.predict(fit, frame).read_all()["residual"].to_numpy() == approx(residual, abs=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    "effects",
    [
        ["firm", "year", "a"],
        ["region", "year", "firm"],
        ["year", "era"],
        ["firm", "region_year", "a_year"],
        ["year", "f", "born"],
        ["firm", "island"],
    ],
    ids="+".join,
)
@pytest.mark.usefixtures("summation")
def test_degrees_of_freedom_are_those_of_the_dummies(effects):
    frame = sample(2500).assign(
        region=lambda rows: rows.firm // 8, era=lambda rows: rows.year // 3, born=lambda rows: rows.year - rows.f,
        region_year=lambda rows: rows.region * 10_000 + rows.year, a_year=lambda rows: rows.a + rows.year.astype(str),
        island=lambda rows: rows.region * 10 + rows.f,
    )  # fmt: skip
    assert_equals_dummies(frame[frame.groupby("firm").y.transform("size") > 1], effects)


def _chain():
    link = np.arange(1200) // 2
    return sample(1200).assign(worker=link // 2, firm=(link + 1) // 2)


@pytest.mark.slow
@pytest.mark.usefixtures("summation")
def test_a_weakly_connected_panel(monkeypatch):
    monkeypatch.setattr(effect_scan, "EDGE_BYTES", 0)
    assert_equals_dummies(_chain(), ["worker", "firm"])


def test_non_convergence_is_an_error(monkeypatch):
    monkeypatch.setattr(absorb, "_TOLERANCE", 0)
    with pytest.raises(sr.ConvergenceError, match="did not converge"):
        sr.fit("y ~ x | firm + year", FRAME)


def test_singletons_are_dropped_repeatedly():
    tail = FRAME[:4].assign(firm=[0, 90, 90, 91], year=[1, 1, 2, 2])
    fit = sr.fit("y ~ x | firm + year", pd.concat([FRAME, tail]), cluster="firm")
    plain = sr.fit("y ~ x | firm + year", FRAME, cluster="firm")
    assert (fit.n, fit.n_singletons) == (plain.n, plain.n_singletons + 4)
    assert_matches(fit, plain.coef, plain.se)
    assert fit.r2 == approx(plain.r2)


@pytest.mark.parametrize("effects", ["firm", "firm + year"])
def test_absorbed_and_nearly_absorbed_columns(effects):
    frame = sample(30_000).assign(size=lambda rows: np.sqrt(rows.firm + 0.1), x=lambda rows: np.round(rows.x * 64) / 64)
    expected = sr.fit(f"y ~ x | {effects}", frame, vcov="HC1")
    fit = sr.fit(f"y ~ size + x | {effects}", frame.assign(x=frame.x + 1e5 * frame.firm + 1e9), vcov="HC1")
    assert np.isnan(fit.coef["size"])
    assert [fit.coef["x"], fit.se["x"]] == approx([expected.coef["x"], expected.se["x"]], rel=1e-9)


@pytest.mark.parametrize("vcov", ["HC2", "HC3"])
@pytest.mark.usefixtures("summation")
def test_leverage_includes_one_effect(vcov):
    frame = FRAME[FRAME.groupby("firm").y.transform("size") > 1]
    oracle = smf.wls("y ~ x + C(firm)", frame, weights=frame.w).fit(cov_type=vcov)
    assert sr.fit("y ~ x | firm", frame, weights="w", vcov=vcov).se["x"] == approx(oracle.bse["x"], rel=1e-9)


@pytest.mark.usefixtures("summation")
def test_the_effects_table_and_intervals():
    fit, oracle = sr.fit("y ~ x + b | a", FRAME), smf.ols("y ~ 0 + a + x + b", FRAME).fit()
    assert fit.effects()["estimate"].to_pylist() == approx(oracle.params[:3].tolist())
    expected = oracle.get_prediction(FRAME).summary_frame()
    for interval, column in (("confidence", "mean_ci_upper"), ("prediction", "obs_ci_upper")):
        assert sr.predict(fit, FRAME, interval=interval).read_all()["upper"].to_numpy() == approx(expected[column])
    both, oracle = sr.fit("y ~ x | a + b", FRAME).effects(), oracle.params
    assert both.select(["effect", "level"]).to_pylist()[3] == {"effect": "b", "level": "no"}
    assert both["estimate"].to_pylist() == approx([*oracle[:3], 0, oracle["b[T.yes]"]])


def test_an_effect_of_two_columns():
    joined = FRAME.assign(both=FRAME.a + FRAME.b)
    assert_fits_agree(sr.fit("y ~ x | a:b", FRAME), sr.fit("y ~ x | both", joined))


def test_disconnected_effects_predict_nothing():
    frame = FRAME.assign(shop=FRAME.f + 10 * (FRAME.a == "west"))
    new = {"x": [0.0] * 3, "a": ["west", "west", "east"], "shop": [11, 1, 1]}
    with pytest.warns(sr.StreamregWarning):
        found = sr.predict(sr.fit("y ~ x | a + shop", frame), new).read_all()["prediction"]
    assert found.is_null().to_pylist() == [False, True, True]


def test_large_cluster_ids_stay_distinct():
    assert_fits_agree(
        sr.fit("y ~ x | firm", FRAME.assign(f=FRAME.f + 2**60), cluster="f"), sr.fit("y ~ x | firm", FRAME, cluster="f")
    )


def test_effects_alone():
    assert sr.fit("y ~ 1 | a", FRAME, vcov="HC1").effects()["estimate"].to_pylist() == approx(
        FRAME.groupby("a").y.mean().tolist()
    )
