"""The cross-products of a run of rows, by BLAS: in plain float64 where that is provably enough, else exactly."""

from collections.abc import Iterator

import numpy as np

from streamreg.arrays import Array
from streamreg.stats import dd

# The least eigenvalue of the scaled Gram matrix at which float64 sums still give 12 digits in every direction.
WELL_CONDITIONED = 2.0**-12
_BLOCK_BYTES = 3 << 20
_SHIFT_SAMPLE = 31


def typical(atoms: list[Array]) -> Array:
    """A value near each atom's median. It is one of the data, so that a constant column shifts to exactly zero."""
    step = max(1, len(atoms[0]) // _SHIFT_SAMPLE)
    sample = np.sort([atom[::step] for atom in atoms], axis=1)
    shift = sample[:, sample.shape[1] // 2].copy()
    shift[0] = 0
    return shift


def is_well_conditioned(gram: Array) -> bool:
    varying = np.flatnonzero(np.diagonal(gram))
    if len(varying) < len(gram):
        gram = gram[np.ix_(varying, varying)]
    try:
        np.linalg.cholesky(gram - np.diag(np.diagonal(gram) * WELL_CONDITIONED))
    except np.linalg.LinAlgError:
        return False
    return True


class GramKernel:
    """Owns the buffer in which blocks of rows are laid out, an atom to a contiguous row."""

    def __init__(self, atom_count: int) -> None:
        # The odd padding keeps the rows from falling on the same cache sets.
        self._rows = max(2048, _BLOCK_BYTES // (8 * atom_count) // 2048 * 2048)
        self._buffer = np.empty((atom_count, self._rows + 40))

    def _blocks(self, atoms: list[Array], shift: Array, rows: int) -> Iterator[tuple[slice, Array]]:
        size = len(atoms[0])
        for start in range(0, size, rows):
            span = slice(start, start + rows)
            block = self._buffer[:, : min(rows, size - start)]
            block[0] = 1
            for atom, by, out in zip(atoms[1:], shift[1:].tolist(), block[1:], strict=True):
                np.subtract(atom[span], by, out=out)
            yield span, block

    def plain(self, atoms: list[Array], weight: Array | None) -> tuple[Array, Array]:
        """The float64 Gram matrix of the shifted atoms, and the shift."""
        shift = typical(atoms)
        gram = np.zeros((len(atoms), len(atoms)))
        for span, block in self._blocks(atoms, shift, self._rows):
            if weight is not None:
                block *= np.sqrt(weight[span])
            gram += block @ block.T
        return gram, shift

    def exact(self, atoms: list[Array], weight: Array | None) -> tuple[Array, Array]:
        """The double-double Gram matrix of the shifted atoms, and the shift."""
        shift = typical(atoms)
        for position, by in enumerate(shift.tolist()):
            # Only a value within a factor of two of the shift loses nothing in the subtraction (Sterbenz).
            low, high = sorted((by / 2, by * 2))
            if by and not (low <= atoms[position].min() and atoms[position].max() <= high):
                shift[position] = 0
        gram = np.zeros((2, len(atoms), len(atoms)))
        for span, block in self._blocks(atoms, shift, min(self._rows, dd.PRODUCT_ROWS)):
            if weight is None:
                gram = dd.add(gram, dd.inner(block, block))
            else:
                high_part, low_part = dd.two_product(block, weight[span])
                gram = dd.add(gram, dd.inner(high_part, block, low_part))
        return gram, shift
