"""Least squares from exact Gram matrices, against least squares in fractions."""

import numpy as np
import pytest
from pytest import approx

from streamreg.numerics.solve import ColumnTolerance, solve
from tests.rational import double_double, products, spread
from tests.support import digits, exact_least_squares

ROWS = 40


def solved(*problems, active=None, coarse=0.0):
    """Each problem is (columns, rows), with the response last."""
    gram = np.stack([double_double(products(each, each)) for each in problems], axis=1)
    norms = np.linalg.norm(problems, axis=2)
    everything = np.ones(norms.shape, bool)
    rounding = ColumnTolerance(norms * 2.0**-44, norms * coarse, everything)
    return solve(gram, everything if active is None else np.array(active), rounding)


def assert_solves(found, at, problem, kept, least_digits):
    coef, se = exact_least_squares(problem[kept], problem[-1])
    errors = np.linalg.norm(found.xtx_inv_factor[at], axis=1) * np.sqrt(found.ss_error[at] / (ROWS - len(kept)))
    assert np.flatnonzero(found.kept[at]).tolist() == kept
    assert digits(found.coef[at, kept], coef) > least_digits
    assert digits(errors[kept], se) > least_digits
    assert not np.delete(found.coef[at], kept).any()
    assert not np.delete(errors, kept).any()


def problem_of(kind, random):
    one, (x, z, noise) = np.ones(ROWS), random.normal(size=(3, ROWS))
    columns = {
        "plain": [one, x, z],
        "offset": [one, 1.7e9 + 600 * x, z],
        "close": [one, x, x + 1e-4 * z],
        "near copy": [one, x, x + 1e-9 * z],
        "polynomial": [(3 + np.linspace(0, 1, ROWS)) ** power for power in range(7)],
        "units": [one * 1e-60, x * 1e60, z],
        "nearly perfect": [one, x, z],
    }[kind]
    signal = sum(column / np.abs(column).max() for column in columns)
    return np.array([*columns, signal + noise * (1e-9 if kind == "nearly perfect" else 1)])


@pytest.mark.parametrize("kind", ["plain", "offset", "near copy", "polynomial", "units", "nearly perfect"])
def test_an_ill_conditioned_problem_keeps_its_digits(random, kind):
    problem = problem_of(kind, random)
    assert_solves(solved(problem), 0, problem, list(range(len(problem) - 1)), 11)


def test_the_pivots_are_what_each_column_adds(random):
    found = solved(problem := random.normal(size=(6, ROWS)))
    assert found.pivots[0] == approx(np.diagonal(np.linalg.qr(problem.T)[1]) ** 2, rel=1e-12)
    assert found.xtx_inv_factor[0] @ found.xtx_inv_factor[0].T == approx(np.linalg.inv(problem[:-1] @ problem[:-1].T))


def test_a_combination_of_earlier_columns_is_aliased_whatever_the_units(random):
    x, z, v, y = random.normal(size=(4, ROWS))
    problem = np.array([np.ones(ROWS), x, 0 * x, z, x / 3 - z / 7, np.full(ROWS, 0.1), v, y])
    problem *= spread(random, (8, 1), 30)
    assert_solves(solved(problem), 0, problem, [0, 1, 3, 6], 12)


def test_float32_rounding_is_aliased_only_if_it_is_declared(random):
    x, z, y = random.normal(size=(3, ROWS)).astype(np.float32)
    problem = np.array([x, z, x + z, y], float)
    assert solved(problem).kept.tolist() == [[True, True, True, False]]
    assert_solves(solved(problem, coarse=2.0**-22), 0, problem, [0, 1], 12)


def test_inactive_columns_are_left_out(random):
    problem = random.normal(size=(5, ROWS))
    found = solved(problem, problem, active=[[True, False, True, True, True], [False, True, False, False, True]])
    assert_solves(found, 0, problem, [0, 2, 3], 13)
    assert_solves(found, 1, problem, [1], 13)


def test_a_perfect_fit_has_no_error():
    x = np.arange(ROWS) / 4
    found = solved(np.array([np.ones(ROWS), x, 3 - 2 * x]))
    assert found.coef[0] == approx([3, -2], rel=1e-15)
    assert found.ss_error[0] == approx(0, abs=1e-26)


@pytest.mark.parametrize("copies", [1, 60], ids=["few", "many"])
def test_each_problem_of_a_stack_is_solved_as_if_alone(copies):
    """In a large stack, only the problems that need it are refined."""
    random = np.random.default_rng(0)
    problems = [problem_of(kind, random) for kind in ("plain", "close", "near copy", "units", "offset")]
    problems.append(problems[0][[0, 1, 1, 3]])
    found = solved(*problems * copies)
    for at, problem in enumerate(problems, start=len(problems) * (copies - 1)):
        assert_solves(found, at, problem, [0, 1] if problem is problems[-1] else [0, 1, 2], 11)
