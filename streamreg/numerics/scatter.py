"""Adds rows of values into the cells that their codes name."""

from collections.abc import Callable, Sequence

import numpy as np

from streamreg.arrays import Array

_BLOCK_VALUES = 1 << 16
_FEW_VALUES = 1 << 16  # not worth loading scipy.sparse for


def add_rows(
    targets: Sequence[tuple[Array, Array]], block_of: Callable[[slice], Array], weight: Array | None = None
) -> None:
    """For each (sums, codes): sums[codes] += weight x values. `block_of` gives a run of the values as (width, rows).

    Each `sums` is (cells, width) and C-contiguous, and every code is one of its cells.
    """
    size, width = len(targets[0][1]), targets[0][0].shape[1]
    if size * width <= _FEW_VALUES:
        values = block_of(slice(None)).T
        for sums, codes in targets:
            np.add.at(sums, codes, values if weight is None else values * weight[:, None])
        return
    # The kernel behind `csc_array @ dense`. Unlike np.add.at it releases the GIL and touches each cell once a row;
    # unlike the public product, it adds in place instead of allocating all the cells for each block.
    from scipy.sparse._sparsetools import csc_matvecs

    step = min(size, max(256, _BLOCK_VALUES // width))
    starts, ones, rows = np.arange(step + 1), np.ones(step), np.empty((step, width))
    for first in range(0, size, step):
        span, count = slice(first, first + step), min(step, size - first)
        rows[:count] = block_of(span).T
        for sums, codes in targets:
            csc_matvecs(
                len(sums), count, width, starts, codes[span], ones if weight is None else weight[span], rows, sums
            )
