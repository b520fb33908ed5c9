"""Products cut into runs and strips, against products of integers."""

import numpy as np
import pytest

from streamreg.numerics.products import RUN, inner_products, row_products

LENGTHS = [0, 5, 2 * RUN - 1, 2 * RUN, 3 * RUN + 7]


def integers(*shape):
    return np.random.default_rng(shape).integers(-999, 999, shape)


@pytest.mark.parametrize("rows", [1, 2, 7, 8, 9, 10, 16, 17, 112, 113])
def test_inner_products_are_right_at_the_edge_of_every_strip_and_run(rows):
    for length in LENGTHS:
        a, b = integers(rows, length), integers(3, length)
        left, right = a.astype(float), b.astype(float)
        np.testing.assert_array_equal(inner_products(left, left), a @ a.T)
        np.testing.assert_array_equal(inner_products(left, right), a @ b.T)
        np.testing.assert_array_equal(inner_products(right, left), b @ a.T)


def test_stacks_and_slices_of_wider_matrices():
    a = integers(2, 4, 5 * RUN)
    np.testing.assert_array_equal(inner_products(stack := a.astype(float), stack), a @ a.mT)
    part, whole = stack[0, :, 3 : 3 * RUN], a[0, :, 3 : 3 * RUN]
    np.testing.assert_array_equal(inner_products(part, part), whole @ whole.T)


@pytest.mark.parametrize("length", LENGTHS)
def test_row_products_sum_each_row(length):
    a, b = integers(2, 4, length)
    np.testing.assert_array_equal(row_products(a.astype(float), b.astype(float)), (a * b).sum(axis=1))
