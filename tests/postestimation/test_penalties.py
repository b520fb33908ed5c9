"""Penalties and cross-validation, against scikit-learn."""

import formulaic
import numpy as np
import pytest
from pytest import approx
from sklearn import linear_model
from sklearn.preprocessing import StandardScaler

import streamreg as sr
from streamreg.moments.hashing import buckets, hash_rows
from tests.support import sample

FRAME = sample()
FORMULA = "y ~ a + b + x + z + d + year + a:x"
MATRIX = formulaic.model_matrix(FORMULA, FRAME).rhs.to_numpy(float)


def oracle(penalty, alpha):
    if penalty == "ridge":
        return linear_model.Ridge(alpha)
    return linear_model.ElasticNet(alpha, l1_ratio=1 if penalty == "lasso" else 0.5, tol=1e-14, max_iter=100_000)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("penalty", ["ridge", "lasso", "elastic_net"])
@pytest.mark.usefixtures("summation")
def test_penalties(penalty, weights):
    path = sr.fit(FORMULA, FRAME, weights=weights).penalize(penalty, 8)
    for alpha, fit in zip(path.alphas, path, strict=True):
        expected = oracle(penalty, alpha).fit(MATRIX[:, 1:], FRAME.y, FRAME.w if weights else None)
        assert list(fit.coef.values()) == approx([expected.intercept_, *expected.coef_], rel=1e-7, abs=1e-8)
        assert sr.predict(fit, FRAME).read_all()["prediction"].to_numpy() == approx(expected.predict(MATRIX[:, 1:]))
        assert fit.tidy()["p_value"].null_count == len(fit.coef)
    assert path.tidy()["estimate"].to_pylist()[-len(fit.coef) :] == approx(list(fit.coef.values()))
    assert "no classical errors" in str(fit)


@pytest.mark.usefixtures("summation")
def test_a_standardized_lasso_with_collinear_columns():
    frame = FRAME.assign(total=FRAME.x + FRAME.z, none=0.3)
    columns = StandardScaler().fit_transform(frame[["x", "z", "total", "none", "d"]])
    fit = sr.fit("y ~ x + z + total + none + d", frame).penalize("lasso", 0.01, standardize=True)[0]
    assert sr.predict(fit, frame).read_all()["prediction"].to_numpy() == approx(
        oracle("lasso", 0.01).fit(columns, frame.y).predict(columns)
    )


@pytest.mark.parametrize("penalty", [None, "lasso", "ridge"])
@pytest.mark.usefixtures("summation")
def test_cross_validation(penalty):
    result = sr.cross_validate(FORMULA, FRAME, folds=4, cluster="firm", seed=3, penalty=penalty, alphas=5)
    fold = buckets(hash_rows([FRAME.firm.to_numpy(float)], len(FRAME), 3), 4)
    expected = []
    for alpha in result.path.alphas if penalty else [None]:
        model, errors = oracle(penalty, alpha) if penalty else linear_model.LinearRegression(), np.zeros(len(FRAME))
        for held in (fold == each for each in range(4)):
            errors[held] = FRAME.y[held] - model.fit(MATRIX[~held, 1:], FRAME.y[~held]).predict(MATRIX[held, 1:])
        expected.append(np.mean(errors**2))
    assert result.glance()["mse"].to_pylist() == approx(expected)
    assert result.mse == approx(min(expected))
    assert "4-fold" in str(result)


@pytest.mark.slow
def test_folds_depend_on_the_seed_and_nothing_else(store):
    options = {"batch_rows": 77, **store.rows}
    found = sr.cross_validate(FORMULA, store.put(FRAME[::-1]).source, **options).folds()
    assert found["mse"].to_pylist() == approx(sr.cross_validate(FORMULA, FRAME).folds()["mse"].to_pylist())
    assert found["weight"] != sr.cross_validate(FORMULA, FRAME, seed=1).folds()["weight"]


def test_folds_by_value_are_refused_when_rows_repeat():
    frame = sample(20_000).assign(id=range(20_000))
    with pytest.raises(sr.DataError, match="fold_key"):
        sr.cross_validate("hit ~ C(year) + b", frame, folds=5)
    assert sr.cross_validate("hit ~ C(year) + b", frame, folds=5, fold_key="id").mse == approx(
        frame.hit.var(), rel=0.01
    )
