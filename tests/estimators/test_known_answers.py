"""Small inputs with known answers, through every source and strategy."""

import numpy as np
import pytest
import scipy.stats
from pytest import approx

import streamreg as sr
from tests.support import BASE, assert_base

X, Y = BASE["x"], BASE["y"]


def test_base(store):
    fit = store.put(BASE).fit("y ~ x")
    assert_base(fit)
    assert fit.strategy == store.strategy
    assert fit.sigma_interval() == approx((0.164647, 1.987408), abs=1e-6)
    stats = fit.stats
    assert (stats.xtx.tolist(), stats.xty.tolist()) == ([[4, 10], [10, 30]], [16, 47])
    assert (stats.yty, stats.sum_y, stats.n) == (74, 16, 4)


def test_a_huge_offset_costs_nothing(store):
    fit = store.put({"x": [x + 1e9 for x in X], "y": Y}).fit("y ~ x")
    assert [fit.coef["x"], fit.r2] == approx([1.4, 0.98], rel=1e-13)
    row = sr.predict(fit, {"x": [5 + 1e9]}, interval="confidence").read_all().to_pylist()[0]
    assert [row["prediction"], row["lower"]] == approx([7.5, 7.5 - scipy.stats.t.ppf(0.975, 2) * 0.15**0.5], rel=1e-12)


@pytest.mark.parametrize("scale", [1e-7, 1e-100, 1e100])
def test_scale_only_rescales(store, scale):
    fit = store.put({"x": [x * scale for x in X], "y": Y}).fit("y ~ x")
    assert [fit.coef["x"] * scale, fit.r2] == approx([1.4, 0.98])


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


def test_too_few_rows(store):
    with pytest.raises(sr.DataError, match="no rows"):
        store.put(BASE).fit("y ~ x", where="x > 100")
    with pytest.raises(sr.DataError, match="fewer rows"):
        store.fit("y ~ x", where="x = 1")
    fit = store.fit("y ~ x", where="x < 3", strategy="auto")
    assert list(fit.coef.values()) == approx([1, 1])
    assert fit.tidy()["std_error"].null_count == 2
