"""Adds rows of values into the cells that their codes name."""

from collections.abc import Callable, Sequence

import numpy as np

from streamreg.arrays import Array, scratch

Targets = Sequence[tuple[Array, Array]]
_BLOCK_VALUES = 1 << 18
_FEW_VALUES = 1 << 16  # not worth loading scipy.sparse for
_NARROW = 8  # up to this width, adding column by column is faster than transposing the values


def add_rows(targets: Targets, block_of: Callable[[slice], Array], weight: Array | None = None) -> None:
    """For each (sums, codes): sums[codes] += weight x values. `block_of` gives a run of the values as (width, rows).

    Each `sums` is (cells, width), and every code is one of its cells.
    """
    size, width = len(targets[0][1]), targets[0][0].shape[1]
    cells, step = max(len(sums) for sums, _ in targets), max(256, _BLOCK_VALUES // width)
    # A product allocates all the cells anew, which pays only if there are fewer of them than rows.
    if width > _NARROW and cells <= size and size * width > _FEW_VALUES:
        _add_products(targets, block_of, np.ones(size) if weight is None else weight, max(step, 4 * cells))
        return
    for first in range(0, size, step):
        values = block_of(span := slice(first, first + step))
        if weight is not None:
            values = np.multiply(values, weight[span], out=scratch(values.shape))
        for sums, codes in targets:
            positions = codes[span].astype(np.intp, copy=False)
            for column, added in zip(sums.T, values, strict=True):
                np.add.at(column, positions, added)


def _add_products(targets: Targets, block_of: Callable[[slice], Array], weight: Array, step: int) -> None:
    """Multiply the values by sparse dummies, which touches each cell once a row and releases the GIL."""
    from scipy.sparse import csc_array

    width = targets[0][0].shape[1]
    run = max(256, _BLOCK_VALUES // 4 // width)  # transposed while it is in cache
    for first in range(0, len(weight), step):
        count = min(step, len(weight) - first)
        span, rows = slice(first, first + count), scratch((count * width,)).reshape(count, width)
        for start in range(0, count, run):
            rows[start : start + run] = block_of(slice(first + start, min(first + start + run, span.stop))).T
        for sums, codes in targets:
            sums += csc_array((weight[span], codes[span], np.arange(count + 1)), (len(sums), count)) @ rows
