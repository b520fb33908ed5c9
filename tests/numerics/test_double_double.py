"""Double-double arithmetic, against fractions."""

from fractions import Fraction

import numpy as np
import pytest

from streamreg.numerics import double_double as dd
from tests.rational import assert_within, double_double, exact, products, spread, value_of


def pairs(random, shape, decades=8):
    return double_double(exact(spread(random, shape, decades)) / 3)


def test_a_sum_or_product_and_its_error_are_exact(random):
    a, b = spread(random, (2, 200), 40)
    b[:50] = -a[:50] * (1 + 1e-9 * random.normal(size=50))
    assert (value_of(dd.two_sum(a, b)) == exact(a) + exact(b)).all()
    assert (value_of(dd.two_product(a, b)) == exact(a) * exact(b)).all()
    assert (dd.two_sum(a, b)[0] == a + b).all()
    assert (dd.two_product(a, b)[0] == a * b).all()


def test_halves_are_short_enough_to_multiply_exactly(random):
    high, low = dd.halves(a := spread(random, 200))
    assert (value_of((high, low)) == exact(a)).all()
    for left, right in ((high, high), (high, low), (low, low)):
        assert (exact(left * right) == exact(left) * exact(right)).all()


def test_addition_keeps_104_bits_and_renormalises(random):
    a, b = pairs(random, 200), pairs(random, 200)
    b[0, :50], b[1, :50] = -a[0, :50], a[1, :50] / 7
    found = dd.add(a, b)
    assert_within(value_of(found), value_of(a) + value_of(b), abs(a[0]) + abs(b[0]), 104)
    assert (found[0] + found[1] == found[0]).all()


def test_scaling_keeps_104_bits(random):
    a, factor = pairs(random, 200), spread(random, 200)
    assert_within(value_of(dd.scale(a, factor)), value_of(a) * exact(factor), abs(a[0] * factor), 104)


def test_a_total_survives_cancellation(random):
    parts = spread(random, (6, 50))
    parts = np.vstack([parts, -parts.sum(axis=0)])
    assert_within(value_of(dd.total(list(parts))), exact(parts).sum(axis=0), abs(parts).sum(axis=0), 100)


def test_the_power_above_is_the_least_strictly_above():
    found = dd.power_above(np.array([0, 0.75, 1, np.nextafter(2, 0), 2, 2.0**-600]))
    assert found.tolist() == [1, 1, 2, 2, 4, 2.0**-599]


@pytest.mark.parametrize("length", [1, 37, 1100, dd.PRODUCT_ROWS + 5])
def test_inner_products_keep_90_bits(length):
    random = np.random.default_rng(length)
    a, b = (spread(random, (rows, 1)) * random.uniform(0.5, 1, (rows, length)) for rows in (3, 2))
    low = a * random.normal(size=a.shape) * 2.0**-54
    for found, expected in (
        (dd.inner(a, a), products(a, a)),
        (dd.inner(a, b), products(a, b)),
        (dd.inner(a, b, low), products(a, b) + products(low, b)),
    ):
        assert_within(value_of(found), expected, abs(expected), 90)


def test_each_matrix_of_a_stack_has_its_own_inner_products(random):
    a, b = random.normal(size=(2, 4, 3, 30)) * spread(random, (2, 4, 3, 1), 30)
    expected = np.array([products(*each) for each in zip(a, b, strict=True)])
    assert_within(value_of(dd.inner(a, b)), expected, abs(a) @ abs(b).mT, 90)


def test_a_congruence_keeps_its_digits_whatever_the_units(random):
    units = abs(spread(random, (5, 1), 30))
    columns, basis = (1e4 + random.normal(size=(5, 40))) * units, random.normal(size=(5, 3)) / units
    gram = double_double(products(columns, columns))
    expected = exact(basis).T @ value_of(gram) @ exact(basis)
    found = dd.congruence(gram[:, None], basis[None])[:, 0]
    assert_within(value_of(found), expected, abs(basis).T @ gram[0] @ abs(basis), 90)


def test_a_large_cell_costs_a_small_one_nothing(random):
    codes = random.integers(0, 6, 400)
    values = pairs(random, 400, 2) * 2.0 ** (100 * codes)
    members = codes[:, None] == np.arange(7)  # the last cell is empty
    found = dd.sum_by(*values, codes, 7)
    assert_within(value_of(found), value_of(values) @ members, abs(values[0]) @ members, 92)


@pytest.mark.parametrize("codes", [[], [3, 0, 2], [1, 3, 1, 1, 0, 3]], ids=["none", "distinct", "repeated"])
@pytest.mark.parametrize("slab", [13, dd.SLAB])
def test_columns_are_summed_by_code(codes, slab, monkeypatch):
    monkeypatch.setattr(dd, "SLAB", slab)
    codes = np.array(codes, int)
    values, members = pairs(np.random.default_rng(0), (5, len(codes))), codes[:, None] == np.arange(5)
    found = dd.sum_columns_by(values, codes, 5)
    assert_within(value_of(found), value_of(values) @ members, abs(values[0]) @ members, 98)


@pytest.mark.parametrize("value", [0.1, 0.47, 2.9])
def test_many_equal_values_sum_without_a_drift(value):
    count = 1 << 17
    found = dd.sum_by(*dd.two_product(np.full(count, value), np.full(count, value)), np.zeros(count, np.int64), 1)
    assert abs((Fraction(found[0, 0]) + Fraction(found[1, 0])) / (Fraction(value) ** 2 * count) - 1) < 2.0**-90
