"""The one place that decides when to sum again in higher precision.

Sums by cell are first made in float64. The solver reports how much it magnifies their rounding, and where fewer than
about 12 digits would be left, they are made again. How that is done is the executor's business.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from streamreg.arrays import Array
from streamreg.estimators.classical import has_enough_rows
from streamreg.estimators.solution import Solution
from streamreg.estimators.solver import solve_sums
from streamreg.execution.executor import Executor
from streamreg.execution.scan import Scan
from streamreg.formula.design import Design
from streamreg.moments.sums import COUNT, Moments

Extra = TypeVar("Extra")

_MOST_ERROR_GROWTH = 2.0**14


def needs_refinement(solution: Solution) -> Array:
    """Return, for each group, whether its float64 sums cannot give the promised digits."""
    return ~(solution.error_growth <= _MOST_ERROR_GROWTH)


def starts_exact(scan: Scan, can_sum_again: bool) -> bool:
    """Rows that cannot be read again are summed exactly at once, if they are summed by cell.

    Without cells there is no need: each run of rows passes a stricter test as it is summed.
    """
    has_cells = scan.group_count > 0 or len(scan.design.layout.tables) > 1
    return has_cells and not can_sum_again


def solve_precisely(executor: Executor) -> Solution:
    """Sum the rows, and solve. Groups whose sums prove too coarse are summed again."""
    exact = starts_exact(executor.scan, executor.can_sum_again)
    return _refine(executor, executor.design, executor.moments(exact), exact)


def sum_precisely(executor: Executor) -> Moments:
    """Return sums of a part of the data, which may lack rows or a reference level, that are fit to be solved later."""
    moments = executor.moments(exact := starts_exact(executor.scan, executor.can_sum_again))
    if not moments.row_counts[COUNT].any():
        return moments
    return _refine(executor, executor.design.with_references({}), moments, exact).equations.moments


def _refine(executor: Executor, design: Design, moments: Moments, exact: bool) -> Solution:
    solution = replace(solve_sums(design, moments, executor.workers), is_exact=exact)
    doubted = needs_refinement(solution)
    if doubted.any() and executor.can_sum_again and (again := executor.sum_again(solution.equations.moments, doubted)):
        solution = replace(solve_sums(design, again, executor.workers), is_exact=True)
    # A group that is too small to fit needs no digits, unless it is a partition, which others will join.
    matters = has_enough_rows(solution.equations) | (design.partition is not None)
    if (needs_refinement(solution) & matters).any():
        executor.vouch_for_sums()
    return solution


def solve_until_precise(solve: Callable[[bool], tuple[Solution, Extra]], exact: bool = False) -> tuple[Solution, Extra]:
    """Call `solve(exact)` for an estimator that makes sums of its own, and `solve(True)` if those were too coarse."""
    solution, extra = solve(exact)
    if not exact and needs_refinement(solution).any():
        return solve_until_precise(solve, exact=True)
    return replace(solution, is_exact=exact), extra
