"""The penalised minimum, against scikit-learn and the conditions that define it."""

import numpy as np
import pytest
from pytest import approx
from sklearn.linear_model import ElasticNet

from streamreg.numerics.elastic_net import minimise


def problem(random, rows=60, columns=8):
    x = random.normal(size=(rows, columns)) + 2 * random.normal(size=(rows, 1))
    return x, x[:, :3] @ [2, -1, 0.5] + random.normal(size=rows)


def assert_is_minimum(coef, gram, target, l1, l2):
    """The subgradient holds zero, which for a convex objective is enough."""
    gradient, active = target - gram @ coef - l2 * coef, coef != 0
    assert gradient[active] == approx(l1 * np.sign(coef[active]), abs=1e-9 * np.abs(target).max())
    assert (np.abs(gradient[~active]) <= l1 * (1 + 1e-8)).all()


@pytest.mark.parametrize(("l1", "l2"), [(20, 0), (0.5, 0), (10, 10)])
def test_any_start_reaches_scikit_learns_minimum(random, l1, l2):
    x, y = problem(random)
    oracle = ElasticNet((l1 + l2) / len(y), l1_ratio=l1 / (l1 + l2), fit_intercept=False, tol=1e-14, max_iter=100_000)
    expected = oracle.fit(x, y).coef_
    for start in (np.zeros(8), random.normal(size=8), -expected):
        found = minimise(x.T @ x, x.T @ y, l1, l2, given := start.copy())
        assert found == approx(expected, abs=1e-9)
        assert (found == 0).tolist() == (expected == 0).tolist()
        assert (given == start).all()


def test_ridge_solves_its_linear_system(random):
    x, y = problem(random)
    expected = np.linalg.solve(x.T @ x + 3 * np.eye(8), x.T @ y)
    assert minimise(x.T @ x, x.T @ y, 0, 3, np.zeros(8)) == approx(expected, rel=1e-9)


@pytest.mark.parametrize("kind", ["collinear", "wide"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_path_through_a_singular_problem_is_optimal_at_each_step(random, kind, share):
    x, y = problem(random, *((60, 8) if kind == "collinear" else (10, 25)))
    x[:, 4], x[:, 5], x[:, 6] = x[:, 0], x[:, 1] + x[:, 2], 0
    gram, target, coef = x.T @ x, x.T @ y, np.zeros(x.shape[1])
    for l1 in np.abs(target).max() * np.geomspace(1, 1e-3, 12):
        coef = minimise(gram, target, l1, share * l1, coef)
        assert_is_minimum(coef, gram, target, l1, share * l1)
        assert coef[6] == 0


def test_the_first_coefficient_enters_just_below_the_largest_correlation(random):
    x, y = problem(random)
    gram, target = x.T @ x, x.T @ y
    above, below = (minimise(gram, target, np.abs(target).max() * each, 0, np.zeros(8)) for each in (1, 0.9999))
    assert not above.any()
    assert np.flatnonzero(below).tolist() == [np.abs(target).argmax()]
