"""A term means the same in every source and strategy."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx

import streamreg as sr
from tests.support import BASE, assert_base, assert_fits_agree, exact_least_squares, sample

X, Y = BASE["x"], BASE["y"]


@pytest.mark.usefixtures("summation")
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


@pytest.mark.slow
@pytest.mark.parametrize(("y", "x"), [("net @ sales", "unit price"), ("select", 'a"b'), ("50%", ":x"), ("a.b", "é'\\")])
def test_odd_names(store, y, x):
    fit = store.put({x: X, y: Y}).fit(f"`{y}` ~ `{x}`")
    assert_base(fit)
    assert list(fit.coef) == ["Intercept", x]


def test_ids_above_2_to_the_53_stay_distinct(store):
    ids = [2**60, 2**60 + 1] * 2
    fit = store.put({"id": ids, "y": Y}).fit("y ~ C(id)")
    assert dict(fit.coef) == approx({"Intercept": 3.5, f"C(id)[T.{ids[1]}]": 1})


@pytest.mark.slow
@pytest.mark.usefixtures("summation")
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
