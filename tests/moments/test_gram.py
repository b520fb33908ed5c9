"""The cross-products of a run of rows, against fractions."""

import numpy as np
import pytest

from streamreg.moments.gram import WELL_CONDITIONED, exact_gram, is_well_conditioned, plain_gram, typical
from tests.rational import assert_within, exact, products, value_of


def atoms_of(random, size):
    """The constant, noise, a timestamp, a constant column, and a column far from zero but for one row."""
    x, z, v = random.normal(size=(3, size))
    return np.array([np.ones(size), x, 1.7e9 + 600 * z, np.full(size, 0.1), np.append(1e-3, 50 + v[1:])])


def shifted_gram(atoms, shift, weight):
    """Of the atoms less the shift, with no rounding. Each weight is a power of two."""
    basis = np.eye(len(atoms))
    basis[:, 0] -= shift
    return exact(basis) @ products(atoms if weight is None else atoms * weight, atoms) @ exact(basis).T


def scale_of(gram):
    norms = np.sqrt(np.diagonal(gram).astype(float))
    return np.outer(norms, norms)


@pytest.mark.parametrize("size", [1, 50, 8200])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_gram_matrix_is_that_of_the_shifted_atoms(size, is_weighted):
    random = np.random.default_rng(size)
    atoms, weight = atoms_of(random, size), 2.0 ** random.integers(-3, 4, size) if is_weighted else None
    for make, read, bits in ((plain_gram, exact, 46), (exact_gram, value_of, 85)):
        gram, shift = make(atoms, weight)
        expected = shifted_gram(atoms, shift, weight)
        assert_within(read(gram), expected, scale_of(expected), bits)
        np.testing.assert_array_equal(make(list(atoms), weight)[0], gram)


def test_exact_sums_take_any_weights_exactly(random):
    atoms, weight = atoms_of(random, 30), random.lognormal(size=30)
    gram, shift = exact_gram(atoms, weight)
    shifted = exact(atoms) - exact(shift)[:, None]
    expected = shifted * exact(weight) @ shifted.T
    assert_within(value_of(gram), expected, scale_of(expected), 85)


def test_only_columns_far_from_zero_are_shifted_and_by_a_value_of_their_own(random):
    shift = typical(atoms := atoms_of(random, 500))
    assert shift[[0, 1, 3]].tolist() == [0, 0, 0.1]
    for at in (2, 4):
        assert shift[at] in atoms[at]
        assert 0.2 < (atoms[at] < shift[at]).mean() < 0.8


@pytest.mark.parametrize(("gap", "expected"), [(1, True), (2 * WELL_CONDITIONED, True), (WELL_CONDITIONED / 2, False)])
def test_conditioning_is_the_least_eigenvalue_of_the_correlations(gap, expected):
    units = np.array([1, 1e-30, 1e30, 0])  # a column of zeros does not count
    gram = np.eye(4)
    gram[1, 2] = gram[2, 1] = 1 - gap
    assert is_well_conditioned(gram * np.outer(units, units)) == expected


def test_an_offset_is_ill_conditioned_unless_a_shift_is_assumed(random):
    atoms = np.array([np.ones(50), 1e3 + random.normal(size=50)])
    assert not is_well_conditioned(atoms @ atoms.T)
    assert is_well_conditioned(atoms @ atoms.T, recentred=True)
