"""One solve for every kind of least squares, and for a stack of groups at once."""

import numpy as np

from streamreg.arrays import Array
from streamreg.errors import DataError
from streamreg.estimators.solution import Solution, join_solutions
from streamreg.estimators.two_stage import solve_two_stage
from streamreg.execution.threads import in_order
from streamreg.formula.columns import Columns
from streamreg.formula.design import Design
from streamreg.formula.expr import label
from streamreg.formula.key_check import check_key
from streamreg.models.normal_equations import NormalEquations
from streamreg.moments.sums import COUNT, DROPPED, MISSING, Moments
from streamreg.numerics.solve import ColumnTolerance, Factorization, solve

_NULL_SPACE_SLACK = 64.0


def check_rows(design: Design, moments: Moments) -> None:
    """Refuse sums of no rows, or with levels that could not be told apart."""
    counts = moments.row_counts.sum(axis=1)
    if not counts[COUNT] and counts[DROPPED]:
        worst = list(design.inputs)[int(counts[MISSING:].argmax())]
        raise DataError(
            f"No rows are left: all {counts[DROPPED]:,.0f} have a missing value, most often in {worst!r}. "
            "Leave that column out."
        )
    if not counts[COUNT]:
        raise DataError("There are no rows to fit. Check the source, `where` and the weights.")
    for key, values in moments.levels.items():
        check_key(label(design.keys[key]), values)
    for expr, values in zip(design.by[::-1], moments.groups[::-1], strict=False):
        check_key(label(expr), values)


def solve_sums(
    design: Design, moments: Moments, workers: int = 1, center: Array | None = None, is_reweighted: bool = False
) -> Solution:
    """Lay the sums out as X'X and X'y, and solve them."""
    check_rows(design, moments)
    moments = moments.sort(design.group_orders)
    equations = NormalEquations.of(Columns.of(design, moments), moments, center, is_reweighted)

    def solve_slab(groups: slice) -> Solution:
        gram = equations.gram(groups)
        tolerance = equations.tolerance(gram, groups)
        return solve_gram(equations, groups, gram, tolerance, equations.float64_squares(groups))

    slabs = list(equations.slabs())
    return join_solutions(list(in_order(solve_slab, slabs, workers if len(slabs) > 1 else 1)))


def solve_gram(
    equations: NormalEquations, groups: slice, gram: Array, tolerance: ColumnTolerance, float64_squares: Array
) -> Solution:
    """Solve some groups' Gram matrices, with the columns entering in their `solving_order`."""
    columns = equations.columns
    order, active = columns.solving_order, columns.active[groups]
    is_reordered = not (order[1:] > order[:-1]).all()
    if is_reordered:
        gram, tolerance = gram[:, :, order[:, None], order], tolerance.columns(order)
        active, float64_squares = active[:, order], float64_squares[:, order]
    factors = solve(gram, active, tolerance)
    solution = Solution(
        equations=equations,
        coef=factors.coef,
        xtx_inv_factor=factors.xtx_inv_factor,
        kept=factors.kept[:, :-1],
        null_space=_null_space(factors, active, equations.moments.sum(0, 0)[0, groups], columns.regressor_count),
        ss_error=factors.ss_error,
        error_growth=factors.error_growth(float64_squares * active).max(axis=1),
    )
    if columns.design.has_instruments:
        solution = solve_two_stage(solution, gram, active, tolerance)
    return solution.reorder(np.argsort(order)) if is_reordered else solution


def _null_space(factors: Factorization, active: Array, weight: Array, count: int) -> Array:
    """Return a null vector for each aliased regressor, scaled so that rounding moves a row's product by under 1."""
    aliased = (active & ~factors.kept)[:, :count]
    width = int(aliased.sum(axis=1).max(initial=0))
    if not width:
        return np.zeros((len(aliased), count, 0))
    per_row = np.sqrt(factors.tolerance[:, :count] / np.maximum(weight, 1e-300)[:, None])
    slack = np.maximum(_NULL_SPACE_SLACK * per_row, 1e-100)
    order = np.argsort(~aliased, axis=1, kind="stable")[:, None, :width]
    return np.take_along_axis(factors.basis[:, :count, :count] * (aliased / slack)[:, None, :], order, axis=2)
