"""Sums by cell, against np.bincount. The values are whole numbers, so every order of adding is exact."""

import numpy as np
import pytest

from streamreg.numerics.scatter import add_by_cell


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("cells", [1, 7, 20_000, 90_000])
@pytest.mark.parametrize(("rows", "width"), [(1, 1), (300, 4), (30_001, 5), (300, 300)])
@pytest.mark.usefixtures("summation")
def test_rows_are_added_to_what_their_cells_hold(rows, width, cells, is_weighted):
    random, cells = np.random.default_rng(0), min(cells, 100_000 // width)
    values = random.integers(-99, 99, (width, rows)).astype(float)
    weight = random.integers(0, 9, rows).astype(float) if is_weighted else np.ones(rows)
    targets = [(random.integers(0, 9, (width, size)) * 1.0, random.integers(0, size, rows)) for size in (cells, 3)]
    expected = [
        sums + [np.bincount(codes, column * weight, sums.shape[1]) for column in values] for sums, codes in targets
    ]
    add_by_cell(targets, values, weight if is_weighted else None)
    for (sums, _), each in zip(targets, expected, strict=True):
        np.testing.assert_array_equal(sums, each)
