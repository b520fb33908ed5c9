"""A fit for each group."""

import numpy as np
import pytest
from pytest import approx

import streamreg as sr
from tests.support import assert_matches, sample

FRAME = sample()
FORMULA = "y ~ x * b + z + a"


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
