"""Submodels, ANOVA and penalties with fixed effects and instruments, against fresh fits."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from sklearn.linear_model import Ridge
from statsmodels.stats.anova import anova_lm

import streamreg as sr
from tests.support import assert_fits_agree, sample

pytestmark = pytest.mark.filterwarnings("ignore::streamreg.StreamregWarning")
FRAME = sample().assign(size=lambda rows: np.cos(rows.firm) * 100, nearly=lambda rows: rows.firm * 1e3 + rows.v / 100)
RELEASED = Path(__file__).parents[1] / "released" / "v1"


def predictions(fit):
    return sr.predict(fit, FRAME).read_pandas().prediction.to_numpy()


@pytest.mark.parametrize("by", [None, "b"])
@pytest.mark.parametrize(
    ("whole", "part"),
    [
        ("y ~ x * a + z + d | firm", "y ~ x | firm"),
        ("y ~ a:x + z | firm + year", "y ~ x | year + firm"),
        ("y ~ x * a + z | year:f", 'z ~ C(a, ref="west") + y | f:year'),
        ("y ~ x + size + nearly | firm", "y ~ nearly + size | firm"),
        ("y ~ x + z + I(x + z) | firm", "y ~ I(x + z) | firm"),
        ("y ~ x + a | year | d ~ z + v", "y ~ a | year | d ~ v"),
        ("y ~ x + d + z | year", "y ~ x | year | d ~ z"),
        ("y ~ x + a | d ~ z + v", "y ~ x + d"),
        ("y ~ x + a | year", "y ~ x + a"),
    ],
)
def test_a_submodel_equals_a_fresh_fit(tmp_path, whole, part, by):
    def fit(formula):
        return sr.fit_by(formula, FRAME, by, weights="w") if by else sr.fit(formula, FRAME, weights="w")

    fit(whole).save(path := tmp_path / "m.sreg")
    found, expected = sr.load(path).submodel(part), fit(part)
    assert_fits_agree(found, expected, 1e-8)
    assert predictions(found) == approx(predictions(expected), nan_ok=True, abs=1e-7)


def test_a_submodel_of_one_group_that_lacks_a_level():
    rows = FRAME[(FRAME.b == "no") | (FRAME.a != "north")]
    found = sr.fit_by("y ~ x * a | year", rows, "b")["yes"].submodel("y ~ a + x | year")
    assert dict(found.se) == approx(dict(sr.fit("y ~ a + x | year", rows[rows.b == "yes"]).se))


@pytest.mark.parametrize(
    ("part", "message"), [("y ~ x | year", "all the model's"), ("y ~ v | firm + year", "no column")]
)
def test_a_submodel_needs_sums_that_were_made(part, message):
    with pytest.raises(sr.StreamregError, match=message):
        sr.fit("y ~ x + z | firm + year", FRAME).submodel(part)


def test_a_submodel_cannot_add_effects():
    with pytest.raises(sr.UsageError, match="Fit this one on the source"):
        sr.fit("y ~ x + a", FRAME).submodel("y ~ x | a")


@pytest.mark.parametrize("seed", range(4))
def test_float64_sums_do_not_decide_what_is_aliased_once_the_effects_go(seed):
    random = np.random.default_rng(seed)
    firm, x, y = random.integers(0, 12, 60_000), *random.normal(size=(2, 60_000))
    rows = {"firm": firm, "region": np.array(list("abc"))[firm // 4], "tax": firm // 4 * 0.37 + 0.1, "x": x, "y": y}
    fit = sr.fit("y ~ x + region + tax | firm", rows)
    with pytest.raises(sr.DataError, match="Fit it on the source"):
        fit.submodel("y ~ x + region + tax")
    assert_fits_agree(fit.submodel("y ~ x + region"), sr.fit("y ~ x + region", rows))


def test_an_effect_is_nested_in_its_interaction():
    expected = anova_lm(smf.ols("y ~ x + C(f)", FRAME).fit(), smf.ols("y ~ x + C(f) * b", FRAME).fit()).iloc[1]
    assert sr.fit("y ~ x | f:b", FRAME).compare(sr.fit("y ~ x | f", FRAME)).statistic == approx(expected.F)


def test_the_effects_themselves_can_be_tested():
    expected = anova_lm(smf.ols("y ~ x", FRAME).fit(), smf.ols("y ~ x + C(year)", FRAME).fit()).iloc[1]
    found = sr.fit("y ~ x | year", FRAME).compare("y ~ x")
    assert (found.statistic, found.df) == approx((expected.F, expected.df_diff))


def test_a_penalty_gives_nothing_to_a_column_that_the_effects_absorb():
    fit = sr.fit("y ~ x + size + z | year + firm", FRAME).penalize("ridge", 30.0, standardize=True)[0]
    within = np.column_stack([smf.ols(f"{name} ~ C(year) + C(firm)", FRAME).fit().resid for name in "xzy"])
    within = within[FRAME.groupby("firm").y.transform("size") > 1]
    scale = within[:, :2].std(axis=0)
    slopes = Ridge(30.0).fit(within[:, :2] / scale, within[:, 2]).coef_ / scale
    assert list(fit.coef.values()) == approx([slopes[0], 0, slopes[1]])


def test_a_model_of_format_version_1_has_them_too():
    rows, saved = pd.read_parquet(RELEASED / "rows.parquet")[:300], sr.load(RELEASED / "one-effect.sreg")
    fresh = sr.fit(saved.formula, rows, weights="w")
    assert saved.anova(2)["sum_sq"].to_pylist() == approx(fresh.anova(2)["sum_sq"].to_pylist())
    assert_fits_agree(saved.submodel("y ~ a | firm"), fresh.submodel("y ~ a | firm"))
