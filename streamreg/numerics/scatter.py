"""Adds values into the cells that their rows' codes name."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streamreg.arrays import Array

_FEW_VALUES = 1 << 16  # not worth loading scipy.sparse for
_FEW_CELLS = 4  # each add would wait for the one before, so that dense dummies are faster


def _dummies(codes: Array, cells: int, weight: Array | None) -> Any:
    weight = np.ones(len(codes)) if weight is None else weight
    if cells <= _FEW_CELLS:
        return (codes == np.arange(cells)[:, None]) * weight
    from scipy.sparse import csc_array

    return csc_array((weight, codes, np.arange(len(codes) + 1)), (cells, len(codes)))


def add_by_cell(targets: Sequence[tuple[Array, Array]], columns: Iterable[Array], weight: Array | None = None) -> None:
    """For each (sums, codes), and each column j: sums[j, codes] += weight x column. `sums` is (columns, cells).

    A product with dummies releases the GIL, which np.add.at does not. But it allocates all the cells anew, so it
    pays only where they are not far more than the rows.
    """
    dummies = [
        _dummies(codes, sums.shape[1], weight)
        if len(codes) * len(sums) > _FEW_VALUES and sums.shape[1] <= 2 * len(codes)
        else None
        for sums, codes in targets
    ]
    for at, column in enumerate(columns):
        for (sums, codes), matrix in zip(targets, dummies, strict=True):
            if matrix is None:
                np.add.at(sums[at], codes, column if weight is None else column * weight)
            else:
                sums[at] += matrix @ column
