"""Covariances as factors, against the same operations on the matrices."""

import numpy as np
import pytest
from pytest import approx

from streamreg.numerics.vcov_factors import clip_eigenvalues, covariance, outer_sums, signed_factor, variances, wald
from tests.rational import spread
from tests.support import clipped


def matrices(random):
    """Positive definite, singular, indefinite, and with an empty row."""
    factor = random.normal(size=(4, 5, 5))
    factor[3, 2] = 0
    signs = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [1, 1, 1, -1, -1], [1, 1, 1, 1, -1]])
    return factor * signs[:, None, :] @ factor.mT


def test_a_factor_gives_back_its_matrix_whatever_the_units(random):
    plain, units = matrices(random), abs(spread(random, 5, 40))
    factor, signs = signed_factor(plain * np.outer(units, units))
    assert covariance(factor, signs) / np.outer(units, units) == approx(plain, abs=1e-11)
    assert variances(factor, signs) / units**2 == approx(np.diagonal(plain, axis1=1, axis2=2), abs=1e-11)
    assert (signs < 0).sum(axis=1).tolist()[:3] == [0, 0, 2]


def test_clipping_zeroes_the_negative_eigenvalues(random):
    found = clip_eigenvalues(*signed_factor(stack := matrices(random)))
    assert found @ found.mT == approx(np.array([clipped(each) for each in stack]), abs=1e-11)
    assert not found[3, 2].any()


def test_wald_is_the_quadratic_form_of_the_tested_entries(random):
    values, factor = random.normal(size=(3, 4)), random.normal(size=(3, 4, 7))
    signs, tested = np.ones((3, 7)), np.array([[1, 1, 1, 1], [0, 1, 0, 1], [1, 1, 1, 0]], bool)
    signs[2, 0], factor[2, :, 0] = -1, factor[2, :, 0] / 20
    expected = [
        each[rows] @ np.linalg.solve(matrix[np.ix_(rows, rows)], each[rows])
        for each, matrix, rows in zip(values, factor * signs[:, None] @ factor.mT, tested, strict=True)
    ]
    units = spread(random, (3, 4), 40)
    assert wald(values * units, factor * units[:, :, None], signs, tested) == approx(expected, rel=1e-10)


def test_wald_keeps_its_digits_where_the_matrix_would_be_singular_in_float64():
    factor = np.array([[[1, 0], [1, 2.0**-30]]])
    found = wald(factor @ [3, 4], factor, np.ones((1, 2)), np.ones((1, 2), bool))
    assert found == approx([25], rel=1e-6)


def test_wald_is_nan_if_singular_or_indefinite_or_nothing_is_tested():
    factor = np.array([[[1.0, 2], [2, 4]], np.eye(2), np.eye(2), np.eye(2)])
    signs, tested = np.array([[1.0, 1], [1, -1], [1, 1], [1, 1]]), np.array([[1, 1], [1, 1], [0, 0], [1, 1]], bool)
    assert wald(np.ones((4, 2)), factor, signs, tested) == approx([np.nan, np.nan, np.nan, 2], nan_ok=True)


@pytest.mark.parametrize(("rows", "groups"), [(50, 1), (50, 9), (3000, 3)])
def test_outer_products_are_summed_by_group(rows, groups):
    random = np.random.default_rng(0)
    left, right = (random.integers(-9, 9, (rows, width)).astype(float) for width in (3, 2))
    group = random.integers(0, max(groups - 1, 1), rows)  # of several, the last is empty
    expected = np.einsum("ri,rj,rg->gij", left, right, group[:, None] == np.arange(groups))
    np.testing.assert_array_equal(outer_sums(left, right, group, groups), expected)
