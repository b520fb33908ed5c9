"""The first stage of two-stage least squares."""

import pytest
import statsmodels.formula.api as smf
from pytest import approx

import streamreg as sr
from tests.support import sample

FRAME = sample().assign(region=lambda rows: rows.firm // 4)


@pytest.mark.usefixtures("summation")
def test_the_first_stage():
    fit = sr.fit("y ~ x | d ~ z + v", FRAME)
    assert fit.first_stage_f == approx(smf.ols("d ~ x + z + v", FRAME).fit().f_test("z = 0, v = 0").fvalue)
    with pytest.raises(sr.DataError, match="do not identify"):
        sr.fit("y ~ x | d + p ~ z", FRAME)


def test_a_group_that_is_not_identified_predicts_nothing():
    fits = sr.fit_by("y ~ x | d ~ z", FRAME.assign(z=FRAME.z.mask(FRAME.b == "no", 1)), "b")
    assert fits.glance().select(["status", "r2"]).to_pylist()[0] == {"status": "aliased", "r2": None}
    with pytest.warns(sr.StreamregWarning):
        assert sr.predict(fits, FRAME).read_pandas().prediction.isna().tolist() == (FRAME.b == "no").tolist()
