"""Answers from the statistics alone, against statsmodels and scikit-learn."""

import formulaic
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from sklearn import linear_model
from sklearn.preprocessing import StandardScaler
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.outliers_influence import variance_inflation_factor

import streamreg as sr
from tests.support import assert_fits_agree, sample

FRAME = sample()
FORMULA = "y ~ a + b + x + z + d + year + a:x"
MATRIX = formulaic.model_matrix(FORMULA, FRAME).rhs.to_numpy(float)


@pytest.fixture
def fit(tmp_path):
    path = tmp_path / "m.sreg"
    sr.fit(FORMULA, FRAME).save(path)
    return sr.load(path)


@pytest.mark.parametrize("kind", [1, 2])
@pytest.mark.usefixtures("summation")
def test_anova(fit, kind):
    formula = "y ~ a * b + x" if kind == 2 else "y ~ a + b + x + z"  # patsy puts categories first
    for ours in (sr.fit(formula, FRAME), *([fit] if kind == 2 else [])):
        found = ours.anova(kind).to_pandas().set_index("term").rename(index={"Residuals": "Residual"})
        expected = anova_lm(smf.ols(ours.formula, FRAME).fit(), typ=kind).loc[
            found.index, ["df", "sum_sq", "F", "PR(>F)"]
        ]
        assert found[["df", "sum_sq", "statistic", "p_value"]].to_numpy() == approx(
            expected.to_numpy(), rel=1e-7, abs=0, nan_ok=True
        )


@pytest.mark.parametrize("vcov", ["iid", "HC1"])
@pytest.mark.parametrize(
    "hypothesis", ["x = 0", "x = -z, 2*d - year = 1.5", "a[T.south] = a[T.west] = 0", "Intercept + 2003*year"]
)
@pytest.mark.usefixtures("summation")
def test_wald(hypothesis, vcov):
    expected = smf.ols(FORMULA, FRAME).fit(cov_type=vcov.replace("iid", "nonrobust"), use_t=True).f_test(hypothesis)
    found = sr.fit(FORMULA, FRAME, vcov=vcov).wald(hypothesis)
    assert [found.statistic, found.df, found.p_value] == approx(
        [expected.fvalue, expected.df_num, expected.pvalue], rel=1e-6, abs=0
    )


def test_wald_of_a_term_and_its_refusals(fit):
    assert fit.wald("a") == fit.wald(["a[T.south]", "a[T.west]"])
    for hypothesis, message in (
        ("xx = 0", "no coefficient 'xx'"),
        ("x = 0, 2*x = 0", "follows from"),
        ("x =", "Cannot read"),
    ):
        with pytest.raises(sr.StreamregError, match=message):
            fit.wald(hypothesis)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 0 + b + z", "y ~ a:x", "d ~ a + x", "y ~ 1", 'y ~ C(a, ref="west")'])
def test_a_submodel_equals_a_fresh_fit(fit, formula):
    assert_fits_agree(fit.submodel(formula), sr.fit(formula, FRAME))


def test_a_submodel_keeps_the_rows():
    frame = FRAME.assign(z=FRAME.z.mask(FRAME.f == 1))
    whole = sr.fit("y ~ x + z", frame)
    assert dict(whole.submodel("y ~ x").coef) == approx(dict(sr.fit("y ~ x", frame.dropna()).coef))
    with pytest.raises(sr.DataError, match="same rows"):
        whole.compare(sr.fit("y ~ x", frame))
    with pytest.raises(sr.UsageError, match="lacks"):
        whole.submodel("y ~ x:z")


@pytest.mark.usefixtures("summation")
def test_nested_models(fit):
    expected = smf.ols(FORMULA, FRAME).fit().compare_f_test(smf.ols("y ~ x + z + d", FRAME).fit())
    found = fit.compare("y ~ x + z + d")
    assert [found.statistic, found.p_value, found.df] == approx(expected)
    with pytest.raises(sr.UsageError, match="not nested"):
        fit.submodel("y ~ x + z").compare(fit.submodel("y ~ d"))


@pytest.mark.usefixtures("summation")
def test_inflation_and_standardized(fit):
    assert fit.vif()["vif"].to_pylist() == approx(
        [variance_inflation_factor(MATRIX, at) for at in range(1, MATRIX.shape[1])]
    )
    expected = linear_model.LinearRegression().fit(
        StandardScaler().fit_transform(MATRIX[:, 1:]), FRAME.y / FRAME.y.std(ddof=0)
    )
    assert fit.standardized()["estimate"].to_pylist() == approx(expected.coef_)


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("2*(x - z) = 1", "2*x - 2*z = 1"),
        ("2x = 3 z + 1e0", "2*x - 3*z = 1"),
        ("x/2 == -z*3", "0.5*x + 3*z = 0"),
        ("(a[T.west]:x + `x`) * 2 = 1e-1, d", "2*a[T.west]:x + 2*x = 0.1, d = 0"),
    ],
)
def test_a_hypothesis_is_any_linear_expression(fit, written, plain):
    assert fit.wald(written).statistic == approx(smf.ols(FORMULA, FRAME).fit().f_test(plain).fvalue)


def test_a_hypothesis_may_name_coefficients_that_look_like_expressions():
    fit = sr.fit('y ~ I(b == "no") + log(p) + C(f, ref=2) + `x.1` + x', FRAME.assign(**{"x.1": FRAME.z}))
    for term in fit.coef:
        assert fit.wald(f"{term} = 1").statistic == approx(((fit.coef[term] - 1) / fit.se[term]) ** 2)


@pytest.mark.parametrize("hypothesis", ["x * z = 0", "1 / x = 2", "x / 0", "log(x) = 0", "x > 0", "x = 'a'", ""])
def test_a_hypothesis_that_is_not_linear_is_refused(fit, hypothesis):
    with pytest.raises(sr.UsageError, match="Cannot read"):
        fit.wald(hypothesis)


def test_a_number_in_a_hypothesis_is_not_the_coefficient_of_that_name():
    fit = sr.fit("y ~ x + `2`", FRAME.assign(**{"2": FRAME.z}))
    for hypothesis, term in (("x = 2", "x"), ("`2` = 2", "2")):
        assert fit.wald(hypothesis).statistic == approx(((fit.coef[term] - 2) / fit.se[term]) ** 2)
