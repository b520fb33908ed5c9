"""Columns that repeat earlier ones are found, whatever the units and the rows."""

import numpy as np
import pytest
from pytest import approx

import streamreg as sr
from tests.support import assert_fits_agree, sample


@pytest.mark.parametrize("n", [10, 50_000])
@pytest.mark.parametrize("unit", [1e-40, 1, 1e40])
def test_aliasing_ignores_units_and_rows(n, unit):
    random = np.random.default_rng(n)
    a, b, c, y = random.normal(size=(4, n))
    start = 1.7e9 + np.round(a * 1e4)
    data = {
        "a": a * unit,
        "b": b,
        "total": a + b / 3,
        "constant": np.full(n, 0.1),
        "zero": 0 * a,
        "c": c * unit,
        "y": y,
    }
    data |= {"start": start, "end": start + np.round(abs(y * c) * 9 + 1) ** 2}
    fit = sr.fit("y ~ . + I(end - start)", data)
    assert [term for term, value in fit.coef.items() if np.isnan(value)] == [
        "total",
        "constant",
        "zero",
        "I(end - start)",
    ]
    assert fit.coef["c"] == approx(sr.fit("y ~ a + b + c + start + end", data).coef["c"], rel=1e-10, abs=0)
    assert "total, constant, zero" in str(fit)
    assert fit.tidy()["estimate"].null_count == 4


def test_aliasing_follows_the_precision_of_the_source():
    a, b, y = np.random.default_rng(0).normal(size=(3, 500)).astype(np.float32)
    assert np.isnan(sr.fit("y ~ a + b + total", {"a": a, "b": b, "total": a + b, "y": y}).coef["total"])
    assert np.isnan(sr.fit("y ~ a + b + gap", {"a": a + 100, "b": b + 100, "gap": a - b, "y": y}).coef["gap"])
    year = np.arange(500, dtype=np.float32) % 20 + 2000
    assert np.isfinite(list(sr.fit("y ~ t + I(t**2) + I(t**3)", {"t": year, "y": y}).coef.values())).all()


@pytest.mark.parametrize("weights", [None, "w"])
def test_nested_categories_are_aliased(weights):
    frame = sample(40_000).assign(big=lambda rows: rows.firm > 15, size=lambda rows: np.sqrt(rows.firm))
    fit = sr.fit("y ~ x + C(firm) + C(big) + size", frame, weights=weights)
    assert [term for term, value in fit.coef.items() if np.isnan(value)] == ["C(big)[T.True]", "size"]


def test_float32_aliasing_does_not_depend_on_the_order():
    x, z, y = np.random.default_rng(0).normal(size=(3, 500))
    assert np.isnan(sr.fit("y ~ s + x + z", {"x": x, "z": z, "s": (x + z).astype(np.float32), "y": y}).coef["z"])


@pytest.mark.parametrize("effects", ["", " | year"])
def test_a_slope_on_a_level_where_the_column_is_zero_is_aliased(effects):
    frame = sample(40_000)
    for offset in (5.1, 7.3, 11.7):
        fit = sr.fit(f"y ~ a * x{effects}", frame.assign(x=(frame.x + offset).mask(frame.a == "west", 0)))
        assert [term for term, value in fit.coef.items() if np.isnan(value)] == ["a[T.west]:x"]


def test_a_group_whose_column_is_zero(open_store, strategy):
    frame = sample(3000).assign(x=lambda rows: (rows.x + 5.1).mask((rows.a == "west") & (rows.b == "no"), 0))
    assert_fits_agree(
        open_store("duckdb", strategy).put(frame).fit("y ~ x", by=["a", "b"]), sr.fit_by("y ~ x", frame, ["a", "b"])
    )


@pytest.mark.parametrize("n", [15_000, 150_000])
def test_a_column_that_is_constant_within_levels_is_aliased_in_many_rows(n):
    level = np.arange(n) % 3
    rows = {"region": np.array(list("abc"))[level], "tax": np.array([0.1, 0.47, 0.84])[level], "y": np.sin(range(n))}
    assert sr.fit("y ~ region * tax", rows).df_model == 2
