"""The cross-products of a run of rows, by BLAS: in plain float64 where that is provably enough, else exactly."""

from collections.abc import Iterator

import numpy as np

from streamreg.arrays import Array, scratch
from streamreg.moments.rows import Atoms
from streamreg.numerics import double_double as dd
from streamreg.numerics.products import RUN, inner_products

# The least eigenvalue of the scaled Gram matrix at which float64 sums still give 12 digits in every direction.
WELL_CONDITIONED = 2.0**-12
_BLOCK_BYTES = 8 << 20
_SHIFT_SAMPLE = 31


def typical(atoms: Atoms) -> Array:
    """What to take off each atom: a value near its median, or nothing if zero lies among its common values.

    It is one of the data, so that a constant column shifts to exactly zero.
    """
    step = max(1, len(atoms[0]) // _SHIFT_SAMPLE)
    sample = np.sort(atoms[:, ::step] if isinstance(atoms, np.ndarray) else [atom[::step] for atom in atoms], axis=1)
    low, median, high = (sample[:, sample.shape[1] * tenths // 10] for tenths in (1, 5, 9))
    shift = np.where(2 * np.abs(median) > high - low, median, 0)
    shift[0] = 0
    return shift


def columns_of(atoms: Atoms, span: slice) -> Atoms:
    return atoms[:, span] if isinstance(atoms, np.ndarray) else [atom[span] for atom in atoms]


def is_well_conditioned(gram: Array, recentred: bool = False) -> bool:
    """Return whether, about their means, the atoms leave enough of their squares in every direction.

    The squares are those that were summed; or, if `recentred`, those that a good shift would have left.
    """
    squares = np.diagonal(gram)[1:]
    gram = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:] / (gram[0, 0] or 1))
    if not squares.all():
        gram, squares = gram[np.ix_(squares > 0, squares > 0)], squares[squares > 0]
    try:
        np.linalg.cholesky(gram - np.diag((np.diagonal(gram) if recentred else squares) * WELL_CONDITIONED))
    except np.linalg.LinAlgError:
        return False
    return True


def _blocks(atoms: Atoms, shift: Array, rows: int, weight: Array | None = None) -> Iterator[tuple[slice, Array]]:
    """Yield runs of the shifted rows times the root of their weights, an atom to a contiguous row."""
    size = len(atoms[0])
    buffer = scratch((len(atoms), min(rows, size)))
    for start in range(0, size, rows):
        span = slice(start, start + rows)
        block, out = columns_of(atoms, span), buffer[:, : min(rows, size - start)]
        if not isinstance(block, np.ndarray) and weight is not None and not shift.any():
            root = np.sqrt(weight[span])
            for atom, row in zip(block, out, strict=True):  # weighted as they are gathered, which saves a copy
                np.multiply(atom, root, out=row)
            yield span, out
            continue
        if not isinstance(block, np.ndarray):
            block = np.stack(block, out=out)
        if shift.any():
            block = np.subtract(block, shift[:, None], out=out)
        yield span, block if weight is None else np.multiply(block, np.sqrt(weight[span]), out=out)


def _block_rows(atoms: Atoms) -> int:
    return max(4096, _BLOCK_BYTES // (8 * len(atoms)) // RUN * RUN)


def plain_gram(atoms: Atoms, weight: Array | None) -> tuple[Array, Array]:
    """Return the float64 Gram matrix of the shifted atoms, and the shift."""
    shift = typical(atoms)
    gram = np.zeros((len(atoms), len(atoms)))
    for _, block in _blocks(atoms, shift, _block_rows(atoms), weight):
        gram += inner_products(block, block)
    return gram, shift


def exact_gram(atoms: Atoms, weight: Array | None) -> tuple[Array, Array]:
    """Return the double-double Gram matrix of the shifted atoms, and the shift."""
    shift = typical(atoms)
    for position, by in enumerate(shift.tolist()):
        # Only a value within a factor of two of the shift loses nothing in the subtraction (Sterbenz).
        low, high = sorted((by / 2, by * 2))
        if by and not (low <= atoms[position].min() and atoms[position].max() <= high):
            shift[position] = 0
    gram = np.zeros((2, len(atoms), len(atoms)))
    for span, block in _blocks(atoms, shift, min(_block_rows(atoms), dd.PRODUCT_ROWS)):
        if weight is None:
            gram = dd.add(gram, dd.inner(block, block))
        else:
            high_part, low_part = dd.two_product(block, weight[span])
            gram = dd.add(gram, dd.inner(high_part, block, low_part))
    return gram, shift
