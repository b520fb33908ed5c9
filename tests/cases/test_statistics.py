"""A figure is right, or null, or refused."""

import copy
import gc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import threadpoolctl
from pytest import approx

import streamreg as sr
from tests.support import assert_fits_agree, clipped, sample

FRAME = sample()


def test_a_group_is_not_merged_with_its_own_whole(tmp_path):
    fits, other = (sr.fit_by("y ~ x", rows, "a") for rows in (FRAME[:300], FRAME[300:][FRAME.a[300:] != "north"]))
    fits["west"].save(saved := tmp_path / "m.sreg")
    both = sr.merge(fits, other)
    for parts in ((fits, fits["west"]), (saved, fits), (both, other["west"]), (both["west"], other["west"])):
        with pytest.raises(sr.UsageError, match="count twice"):
            sr.merge(*parts)
    assert_fits_agree(sr.merge(fits["west"], other["west"]), both["west"])


def test_an_accumulators_rows_count_once():
    empty = sr.Accumulator("y ~ x")
    first, second = copy.deepcopy(empty).update(FRAME[:200]), copy.deepcopy(empty).update(FRAME[200:400])
    early, both = first.finalize(), first.merge(second)
    for attempt in (
        lambda: sr.merge(early, first.update(FRAME[400:]).finalize()),
        lambda: sr.merge(both.finalize(), second.finalize()),
        lambda: both.merge(second),
    ):
        with pytest.raises(sr.UsageError, match="count twice"):
            attempt()
    assert sr.merge(first.finalize(), second.finalize()).n == 600


@pytest.mark.parametrize("options", [{}, {"weights": "I(1000 * w)"}], ids=str)
def test_a_large_correction_of_the_scale_is_refused(options):
    rows = FRAME.assign(p=np.exp(8 * FRAME.hit + FRAME.x / 9))
    fit = sr.fit("log(p) ~ z", rows, **options)
    for attempt in (sr.predict, lambda *given, scale: sr.scoring_sql(fit, dialect="duckdb", table="t", scale=scale)):
        with pytest.raises(sr.DataError, match="smearing=True"):
            attempt(fit, rows, scale="original")
    smeared = sr.predict(sr.fit("log(p) ~ z", rows, smearing=True, **options), rows, scale="original")
    assert smeared.read_pandas().prediction.mean() == approx(rows.p.mean(), rel=0.1)


def test_a_large_correction_for_a_row_of_little_weight_is_refused():
    fit = sr.fit("log(p) ~ x", FRAME.assign(p=FRAME.p**0.2), weights="w")
    with pytest.raises(sr.DataError, match="smearing=True"):
        sr.predict(fit, {"x": [0.0], "w": [0.001]}, scale="original").read_all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "oracle"),
    [
        ({"cluster": "year"}, {"cov_type": "cluster", "cov_kwds": {"groups": FRAME.year}}),
        ({"vcov": "HC1"}, {"cov_type": "HC1"}),
    ],
    ids=["cluster", "HC1"],
)
@pytest.mark.usefixtures("summation")
def test_the_first_stage_f_uses_the_fits_covariance(store, options, oracle):
    stages = [smf.wls(f"{column} ~ x + a + z + v + b", FRAME, weights=FRAME.w).fit(**oracle) for column in ("d", "p")]
    expected = [float(stage.f_test("z = 0, v = 0, b[T.yes] = 0").fvalue) for stage in stages]
    store.put(FRAME)
    assert store.fit("y ~ x + a | d ~ z + v + b", weights="w", **options).first_stage_f == approx(expected[0])
    assert store.fit("y ~ x + a | d + p ~ z + v + b", weights="w", **options).first_stage_f == approx(min(expected))


def test_the_first_stage_f_with_effects_and_groups():
    fits = sr.fit_by("y ~ x | firm | d ~ z + v", FRAME, "b", cluster="firm")
    for group, fit in fits.items():
        stage = sr.fit("d ~ x + z + v | firm", FRAME[FRAME.b == group], cluster="firm")
        assert fit.first_stage_f == approx(stage.wald("z = 0, v = 0").statistic)
    assert "classical" not in str(fit)


@pytest.mark.usefixtures("summation")
def test_an_indefinite_covariance_with_positive_variances_is_repaired():
    random = np.random.default_rng(1)
    rows = pd.DataFrame(random.normal(size=(100, 4)), columns=list("yxzv")).assign(
        g=np.arange(100) % 5, h=np.arange(100) // 20
    )
    raw = (
        smf.ols("y ~ x + z + v", rows)
        .fit(cov_type="cluster", cov_kwds={"groups": rows[["g", "h"]].to_numpy()})
        .cov_params()
    )
    assert np.linalg.eigvalsh(raw).min() < 0 < np.diagonal(raw).min()
    fit = sr.fit("y ~ x + z + v", rows, cluster=["g", "h"])
    assert fit.cov == approx(clipped(raw))
    assert "negative eigenvalues" in str(fit)
    assert sr.predict(fit, rows, interval="confidence").read_all()["lower"].null_count == 0


def test_errors_that_vanish_by_construction_are_null(store):
    fit = store.put(FRAME).fit("y ~ C(year)", cluster="year")
    assert fit.tidy()["std_error"].null_count == fit.tidy()["p_value"].null_count == 8
    assert np.isnan(fit.f_statistic) and "No standard error" in str(fit)
    assert sr.predict(fit, FRAME, interval="confidence").read_all()["lower"].null_count == 600


def test_only_the_errors_that_vanish_are_null():
    rows = FRAME.assign(g=FRAME.a.where(FRAME.year > 2000, "alone"))
    fit = sr.fit("y ~ 0 + g", rows, cluster="year")
    assert [term for term, error in fit.se.items() if np.isnan(error)] == ["g[alone]"]
    with pytest.raises(sr.DataError, match="no standard error"):
        fit.wald("g[alone] = 0")


@pytest.mark.parametrize("vcov", ["HC2", "HC3"])
@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ x + a", {"weights": "w"}), ("y ~ x + a | firm", {}), ("count ~ x + a", {"family": "poisson"})],
    ids=str,
)
def test_a_level_with_one_row_costs_only_its_own_error(formula, options, vcov):
    rows = FRAME.assign(a=FRAME.a.mask(FRAME.index == 0, "zero"), count=FRAME["count"] + 1)
    fit, without = (sr.fit(formula, each, vcov=vcov, **options) for each in (rows, rows[1:]))
    assert dict(fit.se) == approx({**without.se, "a[T.zero]": np.nan}, nan_ok=True, rel=1e-6)


def test_a_row_that_rests_on_one_row_has_no_interval(open_store, tmp_path):
    rows = FRAME.assign(a=FRAME.a.mask(FRAME.index == 0, "alone"))  # the reference
    sr.fit("y ~ x + a", rows, vcov="HC3").save(tmp_path / "m.sreg")
    fit, without = sr.load(tmp_path / "m.sreg"), sr.fit("y ~ x + a", rows[1:], vcov="HC3")
    assert [term for term, error in fit.se.items() if not np.isnan(error)] == ["x"]
    expected = approx([np.nan, *sr.predict(without, rows[1:], interval="confidence").read_pandas().lower], nan_ok=True)
    assert sr.predict(fit, rows, interval="confidence").read_pandas().lower.tolist() == expected
    database = open_store("sqlite").put(rows)
    assert database.sql(sr.scoring_sql(fit, database.location, interval="confidence")).lower.tolist() == expected


@pytest.mark.parametrize(("formula", "family"), [("hit ~ x", "binomial"), ("y ~ x | firm", None)])
def test_sums_that_are_not_the_documented_ones_are_refused(formula, family):
    with pytest.raises(sr.UsageError, match="least squares with no effects"):
        _ = sr.fit(formula, FRAME, family=family).stats


@pytest.mark.parametrize("analysis", ["anova", "vif", "standardized", "penalize"])
def test_a_group_with_too_few_rows_has_no_analysis(analysis):
    fits = sr.fit_by("y ~ x + z", FRAME.assign(g=FRAME.index < 2), "g")
    with pytest.raises(sr.DataError, match="fewer rows than columns"):
        getattr(fits[True], analysis)()


def test_one_groups_fit_is_loaded_as_that(tmp_path):
    (fit := sr.fit_by("y ~ x", FRAME, "a")["west"]).save(tmp_path / "m.sreg")
    assert sr.load(tmp_path / "m.sreg").coef == fit.coef


@pytest.mark.slow
@pytest.mark.parametrize("effects", ["worker + firm", "worker + firm + year"])
@pytest.mark.usefixtures("summation")
def test_a_chain_of_workers_and_firms_with_uneven_weights(effects):
    random, worker = np.random.default_rng(0), np.arange(2000) // 4
    rows = pd.DataFrame({"worker": worker, "firm": worker + np.arange(2000) % 2, "year": random.integers(0, 3, 2000)})
    rows["x"], rows["w"] = random.normal(size=2000), np.exp(3 * random.normal(size=2000))
    rows["y"] = rows.x + np.sin(rows.worker) + rows.firm / 50 + random.normal(size=2000)
    oracle = smf.wls("y ~ x + " + " + ".join(f"C({each})" for each in effects.split(" + ")), rows, weights=rows.w).fit()
    fit = sr.fit(f"y ~ x | {effects}", rows, weights="w")
    assert (fit.coef["x"], fit.se["x"], fit.df_resid) == approx((oracle.params["x"], oracle.bse["x"], oracle.df_resid))
    assert sr.predict(fit, rows).read_pandas().prediction.tolist() == approx(oracle.fittedvalues.tolist(), abs=1e-5)


@pytest.mark.slow
def test_a_long_chain_with_years():
    random, worker = np.random.default_rng(0), np.arange(80_000) // 4
    rows = {"worker": worker, "firm": worker + np.arange(80_000) % 2, "year": random.integers(0, 5, 80_000)}
    rows |= {"x": random.normal(size=80_000), "w": np.exp(3 * random.normal(size=80_000))}
    y = 2 * rows["x"] + np.sin(worker) + rows["firm"] / 50 + rows["year"]
    fit = sr.fit("y ~ x | worker + firm + year", {**rows, "y": y}, weights="w")
    assert (fit.coef["x"], fit.df_resid) == (approx(2), 80_000 - 1 - 20_000 - 20_000 - 4)


def test_a_reader_that_is_left_half_read_leaves_blas_alone():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}

    fit = sr.fit("y ~ x", FRAME)
    gc.collect()
    with threadpoolctl.threadpool_limits(2, "blas"):
        reader = sr.predict(fit, FRAME, batch_rows=10, threads=2)
        reader.read_next_batch()
        reader.close()
        assert blas_threads() == {2}


def test_an_instrument_that_the_clusters_determine_has_no_first_stage_f():
    assert np.isnan(sr.fit("y ~ 1 | z ~ C(year)", FRAME, cluster="year").first_stage_f)
