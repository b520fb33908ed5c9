"""Arrays of fractions, in which sums and products are exact."""

from fractions import Fraction

import numpy as np

exact = np.vectorize(Fraction, otypes=[object])


def value_of(pair):
    """Of a double-double array."""
    return exact(pair[0]) + exact(pair[1])


def double_double(values):
    high = values.astype(float)
    return np.stack([high, (values - exact(high)).astype(float)])


def products(a, b):
    """a times the transpose of b, for float64 matrices. In integers, which are much quicker than fractions."""
    (left, left_unit), (right, right_unit) = _integers(a), _integers(b)
    return left @ right.T * (left_unit * right_unit)


def _integers(values):
    mantissa, exponent = np.frexp(np.asarray(values, float))
    least = int(exponent.min(initial=0))
    whole = (mantissa * 2.0**53).astype(np.int64).astype(object) << (exponent - least).astype(object)
    return whole, Fraction(2) ** (least - 53)


def assert_within(found, expected, scale, bits):
    """Each error is at most 2^-bits of its `scale`."""
    assert np.shape(found) == np.shape(expected)
    error = np.abs(found - expected).astype(float)
    np.testing.assert_array_less(error, np.broadcast_to(np.asarray(scale, float) * 2.0**-bits + 5e-324, error.shape))


def spread(random, shape, decades=8):
    """Values of both signs and of very different sizes."""
    return random.normal(size=shape) * 10.0 ** random.uniform(-decades, decades, shape)
