"""Products of matrices that have few rows and very many columns.

BLAS spends most of such a product on repacking its operands. Cut into short runs and narrow strips, the pieces go to
its small-matrix kernels instead, which are up to five times faster. Short sums also round less.
"""

from functools import cache

import numpy as np

from streamreg.arrays import Array

RUN = 512
_STRIP = 8
_MOST_ROWS = 112  # with more, one call is faster


def _runs(matrix: Array) -> Array:
    count = matrix.shape[1] // RUN
    return matrix[:, : count * RUN].reshape(len(matrix), count, RUN).transpose(1, 0, 2)


@cache
def _upper(size: int) -> Array:
    return ~np.tri(size, k=-1, dtype=bool)


def inner_products(a: Array, b: Array) -> Array:
    """Return a times the transpose of b."""
    if a.ndim > 2 or a.shape[1] < 2 * RUN or not 1 < max(len(a), len(b)) <= _MOST_ROWS:
        return a @ b.mT
    left, right = _runs(a), _runs(b).mT
    result = np.zeros((len(a), len(b)))
    for first in range(0, len(a), _STRIP):
        # Of a symmetric product, only the upper triangle. NumPy would send a square piece to the slow routine.
        start = max(0, min(first, len(a) - _STRIP - 1)) if b is a else 0
        stop = min(first + _STRIP, len(a) - (b is a and len(a) <= _STRIP))
        np.matmul(left[:, first:stop], right[:, :, start:]).sum(axis=0, out=result[first:stop, start:])
    if b is a:
        if len(a) <= _STRIP:
            result[-1, -1] = np.dot(last := a[-1, : len(left) * RUN], last)
        result = np.where(_upper(len(a)), result, result.T)
    done = len(left) * RUN
    return result if done == a.shape[1] else result + a[:, done:] @ b[:, done:].T


def row_products(a: Array, b: Array) -> Array:
    """Return the sum of each row of a x b. In runs, because NumPy keeps the GIL for a call that has few results."""
    done = a.shape[1] // RUN * RUN
    return np.vecdot(_runs(a), _runs(b)).sum(axis=0) + np.vecdot(a[:, done:], b[:, done:])
