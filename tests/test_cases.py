"""Small inputs with known answers, through every source and strategy."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pytest
import scipy.stats
from pytest import approx

import streamreg as sr
from tests.support import BASE, MYSQL, assert_fits_agree, digits, exact_least_squares, sample

X, Y = BASE["x"], BASE["y"]


def assert_base(fit):
    assert list(fit.coef.values()) == approx([0.5, 1.4])
    assert list(fit.se.values()) == approx([0.387298, 0.141421], abs=1e-6)
    assert (fit.n, fit.df_resid) == (4, 2)
    assert [fit.sigma, fit.ss_regression, fit.ss_error, fit.ss_total, fit.r2] == approx([0.1**0.5, 9.8, 0.2, 10, 0.98])


def test_base(store):
    fit = store.put(BASE).fit("y ~ x")
    assert_base(fit)
    assert fit.strategy == store.strategy
    assert fit.sigma_interval() == approx((0.164647, 1.987408), abs=1e-6)
    stats = fit.stats
    assert (stats.xtx.tolist(), stats.xty.tolist()) == ([[4, 10], [10, 30]], [16, 47])
    assert (stats.yty, stats.sum_y, stats.n) == (74, 16, 4)


def test_missing_rows_are_dropped_and_counted(store):
    fit = store.put({"x": [*X, None, 9], "y": [*Y, 50, None]}).fit("y ~ x")
    assert_base(fit)
    assert (fit.n_dropped, fit.dropped) == (2, {"x": 1, "y": 1})
    assert "2 dropped for missing values (x 1, y 1)" in str(fit)


def test_nan_is_missing(store):
    last = None if store.kind in MYSQL else np.nan  # which cannot hold NaN
    assert_base(store.put({"x": [*X, last], "y": [*Y, 1]}).fit("y ~ x"))


def test_infinity_is_an_error(store):
    is_storable = store.kind not in MYSQL
    store.put({"x": [*X, 5], "y": [*Y, np.inf if is_storable else 1e300]})
    with pytest.raises(sr.StreamregError, match="y is infinite" if is_storable else "too large|out of range"):
        store.fit("y ~ x")


@pytest.mark.parametrize("term", ["log(y)", "sqrt(y)", "I(1 / (y + 1))", "I(y ** 0.5)", "log1p(y)", "I(log(y) > 1)"])
def test_an_undefined_term_is_an_error(store, term):
    with pytest.raises(sr.DataError, match=r"undefined.*where") as caught:
        store.put({"x": [*X, 5], "y": [*Y, -1]}).fit(f"{term} ~ x")
    assert term in str(caught.value)


def test_a_huge_offset_costs_nothing(store):
    fit = store.put({"x": [x + 1e9 for x in X], "y": Y}).fit("y ~ x")
    assert [fit.coef["x"], fit.r2] == approx([1.4, 0.98], rel=1e-13)
    row = sr.predict(fit, {"x": [5 + 1e9]}, interval="confidence").read_all().to_pylist()[0]
    assert [row["prediction"], row["lower"]] == approx([7.5, 7.5 - scipy.stats.t.ppf(0.975, 2) * 0.15**0.5], rel=1e-12)


@pytest.mark.parametrize("scale", [1e-7, 1e-100, 1e100])
def test_scale_only_rescales(store, scale):
    fit = store.put({"x": [x * scale for x in X], "y": Y}).fit("y ~ x")
    assert [fit.coef["x"] * scale, fit.r2] == approx([1.4, 0.98])


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_an_extreme_scale_is_an_error(store, scale):
    with pytest.raises(sr.StreamregError, match=r"too large or too small|out of range"):
        store.put({"x": [x * scale for x in X], "y": Y}).fit("y ~ x")


def test_a_nearly_perfect_fit(store):
    random = np.random.default_rng(1)
    x = random.normal(size=500)
    y = 1 + 2 * x + 1e-9 * random.normal(size=500)
    store.put({"x": x, "y": y})
    if store.strategy == "sql":
        with pytest.raises(sr.DataError, match=r"nearly perfect.*stream"):
            store.fit("y ~ x")
    fit = store.fit("y ~ x", strategy="auto")
    assert digits(fit.se.values(), exact_least_squares([x * 0 + 1, x], y)[1]) > 10


def test_integers_are_cast_before_arithmetic(store):
    x = [50000, 60000, 70000, 80000]
    fit = store.put({"x": pa.array(x, pa.int32()), "y": Y}).fit("y ~ I(x**2)")
    assert list(fit.coef.values()) == approx(exact_least_squares([[1] * 4, [each**2 for each in x]], Y)[0], rel=1e-12)


@pytest.mark.parametrize("order", [1, -1])
def test_levels_may_come_late(store, order):
    data = {"g": list("abab" + "bcbc")[::order], "y": [1.0, 2, 3, 5, 4, 7, 5, 10][::order]}
    fit = store.put(data).fit("y ~ g", batch_rows=4)
    assert dict(fit.coef) == approx({"Intercept": 2, "g[T.b]": 2, "g[T.c]": 6.5})
    assert fit.references == {"g": "a"}


@pytest.mark.parametrize(("y", "x"), [("net @ sales", "unit price"), ("select", 'a"b'), ("50%", ":x"), ("a.b", "é'\\")])
def test_odd_names(store, y, x):
    fit = store.put({x: X, y: Y}).fit(f"`{y}` ~ `{x}`")
    assert_base(fit)
    assert list(fit.coef) == ["Intercept", x]


def test_no_intercept(store):
    fit = store.put({"x": [1, 2, 3], "y": [10, 11, 10]}).fit("y ~ 0 + x")
    assert [fit.coef["x"], fit.r2] == approx([31 / 7, 0.855363], abs=1e-6)
    assert "uncentred" in str(fit)


def test_weights(store):
    fit = store.put({"x": X, "y": [y + 100 for y in Y], "w": [1, 1, 1, 9]}).fit("y ~ x", weights="w")
    assert [fit.coef["x"], fit.r2] == approx([1.363636, 0.989736], abs=1e-6)


@pytest.mark.parametrize("option", ["weights", "frequency"])
def test_a_row_of_weight_zero_counts_nowhere(store, option):
    fit = store.put({"x": [*X, 9, None], "y": [*Y, 99, 1], "w": [1, 1, 1, 1, 0, 0]}).fit("y ~ x", **{option: "w"})
    assert_base(fit)
    assert fit.n_dropped == 0


@pytest.mark.parametrize(("option", "last"), [("weights", -1), ("frequency", -1), ("frequency", 1.5)])
def test_bad_weights(store, option, last):
    with pytest.raises(sr.DataError, match="w has an invalid value"):
        store.put({**BASE, "w": [1.0, 1, 1, last]}).fit("y ~ x", **{option: "w"})


def test_integer_fixed_effects(store):
    store.put({"x": [0, 1, 0, 1], "y": [0, 3, 10, 13], "g": list("aabb")})
    assert store.fit("y ~ x | g", strategy="auto").coef["x"] == approx(3)


def test_one_group_never_affects_another(store):
    data = {"x": [*X, 7, 7, 7, 1, *X], "y": [*Y, 1, 2, 6, 5, *Y], "g": [*"aaaabbbc", *[None] * 4]}
    fits = store.put(data).fit("y ~ x", by="g")
    assert fits.glance().select(["g", "status"]).to_pydict() == {
        "g": [*"abc", None],
        "status": ["ok", "aliased", "too_few_rows", "ok"],
    }
    assert_base(fits["a"])
    assert_base(fits[None])
    assert dict(fits["b"].coef) == approx({"Intercept": 3, "x": np.nan}, nan_ok=True)
    assert np.isnan(list(fits["c"].coef.values())).all()


def test_prediction_keeps_every_row(store):
    store.put({"id": [1, 2, 3], "x": [5.0, None, 5]})
    for interval, bounds in (("confidence", [5.833590, 9.166410]), ("prediction", [5.348674, 9.651326])):
        with pytest.warns(sr.StreamregWarning, match="1 of 3 rows"):
            rows = (
                sr.predict(sr.fit("y ~ x", BASE), store.source, interval=interval, **store.rows).read_all().to_pylist()
            )
        assert list(rows[0].values()) == approx([1, 5, 7.5, *bounds], abs=1e-6)
        assert rows[1] == {"id": 2, "x": None, "prediction": None, "lower": None, "upper": None}
        assert len(rows) == 3


def test_ids_above_2_to_the_53_stay_distinct(store):
    ids = [2**60, 2**60 + 1] * 2
    fit = store.put({"id": ids, "y": Y}).fit("y ~ C(id)")
    assert dict(fit.coef) == approx({"Intercept": 3.5, f"C(id)[T.{ids[1]}]": 1})


def test_too_few_rows(store):
    with pytest.raises(sr.DataError, match="no rows"):
        store.put(BASE).fit("y ~ x", where="x > 100")
    with pytest.raises(sr.DataError, match="fewer rows"):
        store.fit("y ~ x", where="x = 1")
    fit = store.fit("y ~ x", where="x < 3", strategy="auto")
    assert list(fit.coef.values()) == approx([1, 1])
    assert fit.tidy()["std_error"].null_count == 2


def test_text_that_holds_numbers_is_an_error(store):
    store.put({"x": ["1", "2", "3,5x", "4"], "y": Y})
    for formula in ("y ~ x", "x ~ y", "y ~ log(x)"):
        with pytest.raises(sr.DataError, match="'3,5x'"):
            store.fit(formula)
    assert len(store.fit("y ~ C(x)", strategy="auto").coef) == 4


def test_every_function_agrees_with_numpy(store):
    frame = sample(300)
    frame["t"] = [dt.datetime(2020, 1, 1) + dt.timedelta(hours=37 * at, seconds=at) for at in range(300)]
    frame["day"], frame["flag"] = frame.t.dt.date, frame.x > 0
    p, x, t = frame.p, frame.x, frame.t.dt
    terms = {
        "log(p)": np.log(p), "log2(p)": np.log2(p), "log10(p)": np.log10(p), "log1p(p / 1e4)": np.log1p(p / 1e4),
        "exp(x)": np.exp(x), "sqrt(p)": np.sqrt(p), "abs(x)": abs(x), "I(-x ** 2 + 1 / f)": -(x**2) + 1 / frame.f,
        "I(p ^ x)": p**x, "I((x > 0) + (f <= 2) * (f != 1) - (x >= 1) + (f == 3) - (x < -1))": (
            1 * (x > 0) + (frame.f == 2) - 1 * (x >= 1) + (frame.f == 3) - 1 * (x < -1)),
        "year(t)": t.year, "month(day)": t.month, "weekday(t)": t.day_of_week + 1, "hour(t)": t.hour, "flag": x > 0,
        "t": (frame.t - dt.datetime(1970, 1, 1)) / dt.timedelta(1), "day": (frame.t - dt.datetime(1970, 1, 1)).dt.days,
        'I(a == "west")': frame.a == "west", 'I(day >= "2020-06-01")': frame.t >= "2020-06-01",
    }  # fmt: skip
    store.put(frame)
    for term, values in terms.items():
        expected = np.polynomial.Polynomial.fit(values.astype(float), frame.y, 1).convert().coef
        assert list(store.fit(f"y ~ {term}").coef.values()) == approx(expected, rel=1e-9), term
    formula = "y ~ C(weekday(t)) + C(hit) + C(x > 1) + C(f / 2)"
    assert_fits_agree(store.fit(formula), sr.fit(formula, frame))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w", "frequency": "f"},
        {"vcov": "HC1", "weights": "w"},
        {"cluster": ["firm", "year"], "frequency": "f"},
        {"by": ["b", "f"]},
    ],
    ids=str,
)
def test_every_source_agrees_with_the_frame(store, options):
    frame = sample()
    frame.loc[::17, "x"], frame.loc[::29, "a"] = None, None
    formula = "y ~ x * a + log(p) + year + C(hit) | d ~ z + v"
    expected = (sr.fit_by if "by" in options else sr.fit)(formula, frame[frame.w > 0.7], **options)
    assert_fits_agree(store.put(frame).fit(formula, where="w > 0.7 -- a comment", **options), expected)
