"""Double-double arithmetic on arrays.

A value is an array whose first axis has length two: the float64 nearest to the number, and what that leaves over.
"""

import numpy as np

from streamreg.arrays import Array, scratch
from streamreg.numerics.products import inner_products

_SPLITTER = 2.0**27 + 1
PRODUCT_ROWS = 8192  # the longest sum that two 20-bit slices keep exact
_FEW_TERMS = 32  # so few remainders add up in float64 to 94 bits of their cell
SLAB = 1 << 15  # elements at a time, so that temporaries stay in cache


def lift(values: Array) -> Array:
    return np.stack([values, np.zeros_like(values)])


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Return the rounded sum and its exact error (Knuth)."""
    total = a + b
    virtual = total - a
    return total, (a - (total - virtual)) + (b - virtual)


def halves(a: Array) -> tuple[Array, Array]:
    scaled = a * _SPLITTER
    high = scaled - (scaled - a)
    return high, a - high


def two_product(a: Array, b: Array) -> tuple[Array, Array]:
    """Return the rounded product and its exact error (Dekker)."""
    (a1, a2), (b1, b2) = halves(a), halves(b)
    product = a * b
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


def add(a: Array, b: Array) -> Array:
    total, error = two_sum(a[0], b[0])
    return np.stack(two_sum(total, error + (a[1] + b[1])))


def scale(a: Array, factor: Array) -> Array:
    """Return a times a float64. The pair is not renormalised; `add` does that."""
    product, error = two_product(a[0], factor)
    return np.stack([product, error + a[1] * factor])


def total(parts: list[Array]) -> Array:
    """Return the sum of float64 arrays."""
    high, low = parts[0], np.zeros_like(parts[0])
    for part in parts[1:]:
        high, error = two_sum(high, part)
        low += error
    return np.stack(two_sum(high, low))


def power_above(magnitude: Array) -> Array:
    """Return the least power of two above each magnitude; 1 for zero."""
    return np.ldexp(1.0, np.frexp(magnitude)[1])


def _slices(a: Array) -> tuple[Array, Array]:
    """Cut each row into two coarse slices, stacked, and a remainder.

    The slices lie on grids so coarse that BLAS multiplies and sums them without rounding.
    """
    rows, length = a.shape[-2:]
    bits = (53 - max(length - 1, 1).bit_length()) // 2
    largest = np.maximum(a.max(-1, keepdims=True), -a.min(-1, keepdims=True))
    rounder = power_above(largest) * 1.5 * 2.0 ** (52 - bits)
    coarse = scratch((*a.shape[:-2], 2 * rows, length))
    first, second = coarse[..., :rows, :], coarse[..., rows:, :]
    np.add(a, rounder, out=first)
    first -= rounder
    rest = np.subtract(a, first, out=scratch(a.shape))
    rounder *= 2.0**-bits
    np.add(rest, rounder, out=second)
    second -= rounder
    rest -= second
    return coarse, rest


def inner(a: Array, b: Array, a_low: Array | None = None) -> Array:
    """Return (a + a_low) times the transpose of b, to about 95 bits, for stacks of float64 matrices."""
    if a.shape[-1] > PRODUCT_ROWS:
        result = np.zeros((2, *a.shape[:-1], b.shape[-2]))
        for start in range(0, a.shape[-1], PRODUCT_ROWS):
            span = np.s_[..., start : start + PRODUCT_ROWS]
            left = a[span]
            result = add(result, inner(left, left if b is a else b[span], None if a_low is None else a_low[span]))
        return result
    a_coarse, a_rest = _slices(a)
    if b is a:
        exact = inner_products(a_coarse, a_coarse)
        half = inner_products(a, a_rest)
        small = half + half.mT - inner_products(a_rest, a_rest)
    else:
        b_coarse, b_rest = _slices(b)
        exact = inner_products(a_coarse, b_coarse)
        small = inner_products(a, b_rest) + inner_products(a_rest, b - b_rest)
    if a_low is not None:
        small += inner_products(a_low, b)
    m, n = a.shape[-2], b.shape[-2]
    return total([exact[..., :m, :n], exact[..., :m, n:], exact[..., m:, :n], exact[..., m:, n:], small])


def congruence(gram: Array, basis: Array) -> Array:
    """basis' gram basis, for a symmetric double-double gram."""
    # Slices are cut relative to each row's largest entry, so the units are evened out first.
    unit = power_above(np.sqrt(np.abs(np.diagonal(gram[0], axis1=-2, axis2=-1))))
    gram = gram / unit[..., None] / unit[..., None, :]
    columns = np.ascontiguousarray((basis * unit[..., None]).mT)
    half = inner(gram[0], columns, gram[1]).mT
    return inner(half[0], columns, half[1])


def sum_by(high: Array, low: Array, codes: Array, size: int, most_terms: int | None = None) -> Array:
    """Sum double-double values by code. It is faster if no cell is known to have more than a few, `most_terms`.

    Each cell gets a grid on which its own high parts add exactly, so large cells cost small ones nothing. What that
    leaves gets a finer grid: where the values are equal, the errors of adding it in float64 would all have one sign.
    """
    rounder = (power_above(np.bincount(codes, np.abs(high), size)) * 4).take(codes)
    coarse = (high + rounder) - rounder
    rest = high - coarse
    if most_terms is not None and most_terms <= _FEW_TERMS:
        return np.stack(two_sum(np.bincount(codes, coarse, size), np.bincount(codes, rest + low, size)))
    rounder *= 2.0 ** (len(codes).bit_length() - 51)
    fine = (rest + rounder) - rounder
    return total([np.bincount(codes, part, size) for part in (coarse, fine, (rest - fine) + low)])


def sum_columns_by(values: Array, codes: Array, size: int) -> Array:
    """Apply `sum_by` along the last axis of a double-double matrix."""
    result = np.zeros((2, values.shape[1], size))
    if not len(codes):
        return result
    if (most_terms := int(np.bincount(codes).max())) == 1:
        result[:, :, codes] = values
        return result
    step = max(1, SLAB // len(codes))
    for start in range(0, values.shape[1], step):
        high, low = values[:, start : start + step]
        flat = (np.arange(len(high))[:, None] * size + codes).ravel()
        sums = sum_by(high.ravel(), low.ravel(), flat, len(high) * size, most_terms)
        result[:, start : start + step] = sums.reshape(2, -1, size)
    return result
