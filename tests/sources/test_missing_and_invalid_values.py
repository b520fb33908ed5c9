"""Every source drops the same rows and refuses the same values."""

import numpy as np
import pytest

import streamreg as sr
from tests.support import BASE, MYSQL, assert_base

X, Y = BASE["x"], BASE["y"]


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


@pytest.mark.slow
@pytest.mark.parametrize("term", ["log(y)", "sqrt(y)", "I(1 / (y + 1))", "I(y ** 0.5)", "log1p(y)", "I(log(y) > 1)"])
def test_an_undefined_term_is_an_error(store, term):
    with pytest.raises(sr.DataError, match=r"undefined.*where") as caught:
        store.put({"x": [*X, 5], "y": [*Y, -1]}).fit(f"{term} ~ x")
    assert term in str(caught.value)


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_an_extreme_scale_is_an_error(store, scale):
    with pytest.raises(sr.StreamregError, match=r"too large or too small|out of range"):
        store.put({"x": [x * scale for x in X], "y": Y}).fit("y ~ x")


@pytest.mark.parametrize(("option", "last"), [("weights", -1), ("frequency", -1), ("frequency", 1.5)])
def test_bad_weights(store, option, last):
    with pytest.raises(sr.DataError, match="w has an invalid value"):
        store.put({**BASE, "w": [1.0, 1, 1, last]}).fit("y ~ x", **{option: "w"})


def test_text_that_holds_numbers_is_an_error(store):
    store.put({"x": ["1", "2", "3,5x", "4"], "y": Y})
    for formula in ("y ~ x", "x ~ y", "y ~ log(x)"):
        with pytest.raises(sr.DataError, match="'3,5x'"):
            store.fit(formula)
    assert len(store.fit("y ~ C(x)", strategy="auto").coef) == 4
