"""Generalized linear models, by iteratively reweighted least squares."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamreg.arrays import Array
from streamreg.errors import ConvergenceError, DataError
from streamreg.estimators.classical import build_model, with_wald_f
from streamreg.estimators.estimate import Estimate
from streamreg.estimators.precision import solve_until_precise
from streamreg.estimators.solution import Solution
from streamreg.estimators.solver import solve_sums
from streamreg.execution.executor import Executor
from streamreg.families.family import Family
from streamreg.formula.design import Design
from streamreg.formula.expr import label
from streamreg.models.fitted_values import FittedValues
from streamreg.models.model import CovarianceMatrix, FitStatistics, Model
from streamreg.moments.accumulate import MomentAccumulator
from streamreg.moments.rows import Rows
from streamreg.moments.sums import Moments, merge

MOST_PASSES = 100
_CONVERGED = 1e-8  # the root mean square change of the linear predictor
_LARGEST_STEP = 1e13  # of a row's working response. Its weight is raised to match, so the gradient stays exact


@dataclass
class _Totals:
    """Weighted sums over the rows."""

    log_likelihood: float = 0.0
    # These do not depend on the coefficients, and are made in the first pass only.
    weight: float = 0.0
    response: float = 0.0
    saturated: float = 0.0
    constant: float = 0.0
    # With an offset the null model has no closed form, so it takes Newton steps in the same passes.
    null_log_likelihood: float = 0.0
    null_score: float = 0.0
    null_information: float = 0.0


def _combine(parts: Sequence[tuple[Moments, _Totals]]) -> tuple[Moments, _Totals]:
    totals: Counter[str] = Counter()
    for _, each in parts:
        totals.update(vars(each))
    return merge([moments for moments, _ in parts]), _Totals(**totals)


class _WorkingSums:
    """It sums the working response with the working weights. With no fit yet, it starts from the response itself."""

    def __init__(
        self,
        start: Callable[[], MomentAccumulator],
        design: Design,
        family: Family,
        fitted: FittedValues | None,
        null_intercept: float,
    ) -> None:
        self._accumulator, self._totals = start(), _Totals()
        self._design, self._family, self._fitted, self._null_intercept = design, family, fitted, null_intercept

    @np.errstate(all="ignore")
    def add(self, rows: Rows) -> None:
        design, family, totals, weight = self._design, self._family, self._totals, rows.weight
        y = rows.atoms[design.response_atom]

        def total(values: Array, weight: Array | None = weight) -> float:
            return float(values.sum() if weight is None else values @ weight)

        if self._fitted is None:
            self._check_response(y)
            eta = family.link(family.starting_mean(y))
            precision = rows.atoms[0] if rows.precision is None else rows.precision
            totals.constant += total(family.log_likelihood_constant(y, precision), rows.frequency)
            totals.saturated += total(family.saturated_log_likelihood(y))
            totals.weight += total(rows.atoms[0])
            totals.response += total(y)
        else:
            eta = self._fitted.linear_predictor(self._fitted.builder.build(rows))
        score, information, log_likelihood = family.likelihood(eta, y)
        totals.log_likelihood += total(log_likelihood)
        if design.offset_atom is not None:
            null = family.likelihood(rows.atoms[design.offset_atom] + self._null_intercept, y)
            totals.null_log_likelihood += total(null.log_likelihood)
            totals.null_score += total(null.score)
            totals.null_information += total(null.information)
            eta = eta - rows.atoms[design.offset_atom]
        information = np.maximum(information, np.abs(score) / _LARGEST_STEP + 1e-100)
        atoms = list(rows.atoms)
        atoms[design.response_atom] = eta + score / information
        working_weight = information if rows.precision is None else information * rows.precision
        self._accumulator.add(replace(rows, atoms=atoms, precision=working_weight))

    def _check_response(self, y: Array) -> None:
        least, greatest = self._family.response_range
        if len(y) and not least <= y.min() <= y.max() <= greatest:
            raise DataError(
                f"{label(self._design.response)} has the value {y.min() if y.min() < least else y.max():g}; "
                f"a {self._family.name} response must be {self._family.response_rule}."
            )

    def finish(self) -> tuple[Moments, _Totals]:
        return self._accumulator.finish(), self._totals


def _newton_step(
    executor: Executor, family: Family, model: Model | None, null_intercept: float, exact: bool
) -> tuple[Solution, _Totals]:
    """Return the next coefficients, and the totals at this model's."""
    fitted, center = (None, None) if model is None else (FittedValues(model), model.center.T)
    start = partial(_WorkingSums, executor.scan.accumulators(exact), executor.design, family, fitted, null_intercept)
    moments, totals = executor.reduce(start, _combine)
    return solve_sums(executor.design, moments, center=center, is_reweighted=True), totals


def _starting_null_intercept(family: Family, first: Model, fixed: _Totals) -> float:
    design, mean = first.design, np.array(fixed.response / fixed.weight)
    if not design.has_intercept:
        return 0.0
    if not np.isfinite(intercept := float(family.link(mean))):
        raise ConvergenceError(
            f"{label(design.response)} is {mean:g} in every row, so the data are separated and there is nothing to fit."
        )
    if design.offset_atom is None:
        return intercept
    return intercept - first.moments.sum(0, design.offset_atom)[0, 0] / first.moments.sum(0, 0)[0, 0]


def _step_length(model: Model, kept: Array, step: Array) -> float:
    """Return the length of X step, in the model's working weights."""
    return float(np.linalg.norm(np.linalg.solve(model.xtx_inv_factor[0][np.ix_(kept, kept)], step[kept])))


def _measure_step(first: Model, model: Model, step: Array) -> float:
    """Return how far a step moves the linear predictor. Separation shows as a move of rows that have no weight left."""
    kept, row_weight = first.kept[0], first.row_weight[0]
    change = _step_length(first, kept, step) / np.sqrt(row_weight)
    lost_a_column = (model.kept[0] != kept).any()
    if lost_a_column or (change > 1e-2 and _step_length(model, kept, step) ** 2 < 1e-10 * row_weight):
        size = np.abs(step) / np.maximum(np.linalg.norm(first.xtx_inv_factor[0], axis=1), np.finfo(float).tiny)
        terms = [model.columns.names[at] for at in np.argsort(-size)[:3] if size[at] > size.max() / 10]
        raise ConvergenceError(
            f"The data are separated: some rows are predicted perfectly, so the coefficients of {', '.join(terms)} "
            "have no finite estimate. Remove or merge those terms, or leave those rows out with `where`."
        )
    return float(change)


@np.errstate(all="ignore")
def fit_irls(executor: Executor, family: Family) -> Estimate:
    """Maximise the likelihood by Fisher scoring (McCullagh and Nelder 1989, section 2.5).

    Each pass regresses z = eta + score / information on X, with the information as weights. The classical covariance
    is (X'WX)^-1 at the last weights.
    """
    design = executor.design
    solution, fixed = solve_until_precise(partial(_newton_step, executor, family, None, 0.0))
    first = best = model = build_model(solution)
    null_intercept, best_log_likelihood = _starting_null_intercept(family, first, fixed), -np.inf
    for _ in range(MOST_PASSES):
        step = partial(_newton_step, executor, family, model, null_intercept)
        solution, totals = solve_until_precise(step, solution.is_exact)
        if not totals.log_likelihood >= best_log_likelihood - 1e-9 * abs(best_log_likelihood):
            model = replace(model, coef=(model.coef + best.coef) / 2)  # the step overshot
            continue
        best, best_log_likelihood, model = model, totals.log_likelihood, build_model(solution)
        change, null_step = _measure_step(first, model, (model.coef - best.coef)[0]), 0.0
        if design.has_intercept and totals.null_information:
            null_step = np.clip(totals.null_score / totals.null_information, -3, 3)
        if change < min(_CONVERGED * np.sqrt(first.n_obs[0]), 1e-3) and abs(null_step) < _CONVERGED:
            return Estimate(_as_glm(model, family, fixed, totals, null_intercept), solution.is_exact)
        null_intercept += null_step
    raise ConvergenceError(
        f"The fit did not converge in {MOST_PASSES} passes. "
        "Look for separation, extreme values or nearly collinear terms."
    )


def _as_glm(working: Model, family: Family, fixed: _Totals, last: _Totals, null_intercept: float) -> Model:
    """Turn the last weighted least-squares fit into the model itself."""
    null_log_likelihood = last.null_log_likelihood
    if working.design.offset_atom is None:
        at_mean = family.likelihood(np.array([null_intercept]), np.array([fixed.response / fixed.weight]))
        null_log_likelihood = fixed.weight * at_mean.log_likelihood[0]
    statistics = FitStatistics(
        df_resid=working.statistics.df_resid,
        df_model=working.statistics.df_model,
        df_test=np.array([np.inf]),
        f_statistic=np.array([np.nan]),
        condition_number=working.statistics.condition_number,
        deviance=np.array([2 * (fixed.saturated - last.log_likelihood)]),
        null_deviance=np.array([2 * (fixed.saturated - null_log_likelihood)]),
        log_likelihood=np.array([last.log_likelihood + fixed.constant]),
    )
    vcov = CovarianceMatrix.classical(working.xtx_inv_factor)
    return with_wald_f(replace(working, family=family, vcov=vcov, statistics=statistics))
