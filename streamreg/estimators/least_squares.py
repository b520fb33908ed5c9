"""Least squares with no fixed effects, which takes one pass."""

from streamreg.estimators.classical import build_model
from streamreg.estimators.estimate import Estimate
from streamreg.estimators.precision import solve_precisely
from streamreg.estimators.solver import solve_sums
from streamreg.execution.executor import Executor
from streamreg.formula.design import Design
from streamreg.models.model import Model
from streamreg.moments.sums import Moments


def fit_least_squares(executor: Executor) -> Estimate:
    """Estimate b = (X'WX)^-1 X'Wy (Seber and Lee 2003, chapter 3), in two stages if the design has instruments."""
    solution = solve_precisely(executor)
    return Estimate(build_model(solution), solution.is_exact, solution.first_stage)


def fit_sums(design: Design, moments: Moments) -> Model:
    """Fit sums that have been made already, and whose precision was judged then."""
    return build_model(solve_sums(design, moments))
