"""Least squares from double-double Gram matrices, for a stack of them at once.

Gram-Schmidt on the Gram matrix G gives a unit upper triangular basis W with W'GW diagonal. In float64 that is only
a preconditioner: W'GW is formed again in double-double and orthogonalised again, until nothing is left to cancel.
With the response as the last column, its column of W is -beta and its pivot is the error sum of squares.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamreg.arrays import Array
from streamreg.errors import DataError
from streamreg.numerics import double_double as dd

_SETTLED = 2.0**12  # cancellation that one float64 round may keep: about 12 digits remain
_VISIBLE = 1e-11  # a smaller relative pivot is rounding noise until the next round
_ROUNDS = 12
_ALWAYS_REFINED = 1 << 21  # stack x columns^3 up to which extra rounds cost next to nothing
_FEW_PROBLEMS = 256
_COARSE_CAP = 1e-4


@dataclass(frozen=True)
class ColumnTolerance:
    """The size, as a norm over all rows, of the rounding that each column carries from its source."""

    fine: Array
    coarse: Array  # of float32 columns; zero for the others
    independent: Array  # false for a function of earlier columns, such as a power, which shares their rounding

    def take(self, index: Array) -> "ColumnTolerance":
        return ColumnTolerance(self.fine[index], self.coarse[index], self.independent[index])

    def columns(self, index: Array) -> "ColumnTolerance":
        return ColumnTolerance(self.fine[:, index], self.coarse[:, index], self.independent[:, index])


@dataclass(frozen=True)
class Factorization:
    basis: Array  # (stack, columns, columns)
    pivots: Array  # the sum of squares of what each column adds to those before it
    kept: Array  # active, and no combination of earlier columns. The response is never kept
    tolerance: Array  # the pivot at which a column counts as such a combination

    @property
    def coef(self) -> Array:
        return 0.0 - self.basis[:, :-1, -1]

    @property
    def ss_error(self) -> Array:
        return np.maximum(self.pivots[:, -1], 0)

    @property
    def xtx_inv_factor(self) -> Array:
        """R with R R' the inverse of X'X, and zeros for the columns that are not kept."""
        scale = np.where(self.kept, self.pivots, np.inf)[:, None, :-1] ** -0.5
        return self.basis[:, :-1, :-1] * scale

    @np.errstate(over="ignore")
    def error_growth(self, squares: Array) -> Array:
        """For each column, return by how much its pivot magnifies rounding errors relative to `squares`."""
        spread = np.einsum("gij,gij,gi->gj", self.basis, self.basis, squares)
        return spread / np.maximum(np.maximum(self.pivots, self.tolerance), np.finfo(float).tiny)


def diagonal(matrices: Array) -> Array:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def _orthogonalise(gram: Array, floor: Array) -> tuple[Array, Array]:
    """Make one float64 round. A column whose pivot is not above `floor` is reduced, but not used to reduce others."""
    size = gram.shape[-1]
    if size == 1:
        return np.ones_like(gram), gram[:, 0]
    head, tail = slice(size // 2), slice(size // 2, None)
    first, first_pivots = _orthogonalise(gram[:, head, head], floor[:, head])
    cross = first.mT @ gram[:, head, tail]
    weights = cross / np.where(first_pivots > floor[:, head], first_pivots, np.inf)[:, :, None]
    second, second_pivots = _orthogonalise(gram[:, tail, tail] - cross.mT @ weights, floor[:, tail])
    basis = np.zeros_like(gram)
    basis[:, head, head], basis[:, tail, tail], basis[:, head, tail] = first, second, -first @ (weights @ second)
    return basis, np.hstack([first_pivots, second_pivots])


def _spread(squared_basis: Array, squares: Array) -> Array:
    return (squares[:, None, :] @ squared_basis)[:, 0]


def _tolerance(basis: Array, rounding: ColumnTolerance) -> Array:
    """A column is aliased when what it adds is no more than the rounding of the columns that it combines."""
    squared = basis * basis
    tolerance = _spread(squared, rounding.fine**2)
    if rounding.coarse.any():
        coarse = np.minimum(_spread(squared, rounding.coarse**2), _COARSE_CAP**2 + rounding.coarse**2)
        tolerance = np.maximum(tolerance, coarse * rounding.independent)
    return tolerance


def solve(gram: Array, active: Array, rounding: ColumnTolerance) -> Factorization:
    """`gram` is (2, stack, columns, columns), with the response last. Inactive columns are left out."""
    stack, size = active.shape
    unit = dd.power_above(np.sqrt(np.abs(diagonal(gram[0]))))
    scale = active / unit
    outer = scale[:, :, None] * scale[:, None, :]
    rounding = replace(rounding, fine=rounding.fine * scale, coarse=rounding.coarse * scale)
    current = gram[0] * outer
    usable = diagonal(current) > 0
    least_rounds = 3 if stack <= _FEW_PROBLEMS and stack * size**3 <= _ALWAYS_REFINED else 1

    basis, pivots = np.empty((stack, size, size)), np.empty((stack, size))
    aliased, tolerance = np.empty((stack, size), bool), np.maximum(rounding.fine, rounding.coarse) ** 2
    todo = np.arange(stack)
    for round_number in range(1, _ROUNDS + 1):
        squares = np.abs(diagonal(current))
        floor = np.where(usable[todo], np.maximum(squares * _VISIBLE, tolerance[todo]), np.inf)
        step, found = _orthogonalise(current, floor)
        spread = _spread(step * step, squares)
        reached = step if round_number == 1 else basis[todo] @ step
        limit = _tolerance(reached, rounding.take(todo))
        dependent = (found + spread * 2.0**-48 <= limit) | ~usable[todo]
        settled = dependent | ((spread <= _SETTLED * found) & (found > floor))
        for problem, column in zip(*np.nonzero(dependent & usable[todo]), strict=True):
            # An earlier round may have used this column before it was known to add nothing.
            if reached[problem, column, column + 1 :].any():
                reached[problem, column, column + 1 :], settled[problem, column] = 0, False
        basis[todo], pivots[todo], aliased[todo], tolerance[todo] = reached, found, dependent, limit
        if round_number >= least_rounds:
            todo = todo[~settled.all(axis=1)]
        if not len(todo):
            break
        current = dd.congruence(gram[:, todo] * outer[todo], basis[todo])[0]
    else:
        raise DataError("The columns are too close to collinear to tell which are aliased. Remove or centre some.")
    kept = ~aliased
    kept[:, -1] = False
    basis *= unit[:, None, :] / unit[:, :, None]
    return Factorization(basis, pivots * unit**2, kept, tolerance * unit**2)


def solve_subset(gram: Array, active: Array, rounding: ColumnTolerance, index: Array) -> Factorization:
    """Solve on some of the columns, of which the last is the response."""
    return solve(gram[:, :, index[:, None], index], active[:, index], rounding.columns(index))
