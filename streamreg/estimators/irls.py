"""Logistic and Poisson regression: each Newton step is a weighted least-squares pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamreg.arrays import Array, scratch
from streamreg.errors import ConvergenceError, DataError
from streamreg.estimators.least_squares import Solved, classical, solved, wald_f
from streamreg.execution.scan import Scan
from streamreg.families.family import FAMILIES
from streamreg.formula.design import Design
from streamreg.formula.expr import label
from streamreg.models.model import Model
from streamreg.models.model_matrix import ModelMatrixBuilder
from streamreg.moments.accumulate import MomentAccumulator
from streamreg.moments.rows import Rows
from streamreg.moments.sums import COUNT, Moments, merge

MOST_PASSES = 100
_CONVERGED = 1e-8  # the root mean square change of the linear predictor
_LARGEST_STEP = 1e13  # of a row's working response. Its weight is raised to match, so the gradient stays exact
_SUMS = ("kernel", "weight", "response", "saturated", "constant", "null_kernel", "null_gradient", "null_curvature")


@dataclass(frozen=True)
class _Pass:
    moments: Moments
    sums: dict[str, float]

    @staticmethod
    def merge(parts: Sequence["_Pass"]) -> "_Pass":
        return _Pass(
            merge([part.moments for part in parts]), {name: sum(part.sums[name] for part in parts) for name in _SUMS}
        )


class _Reducer:
    """With no locator yet, it starts from the response itself."""

    def __init__(
        self, start: Callable[[], MomentAccumulator], design: Design, builder: ModelMatrixBuilder | None, null: float
    ) -> None:
        self._accumulator, self._design, self._builder, self._null = start(), design, builder, null
        self._family = FAMILIES[design.spec.family]
        self._sums = dict.fromkeys(_SUMS, 0.0)

    @np.errstate(all="ignore")
    def add(self, rows: Rows) -> None:
        design, family, weight = self._design, self._family, rows.weight
        y = rows.atoms[design.response_atom]
        offset = None if design.offset_atom is None else rows.atoms[design.offset_atom]

        def row_counts(**values: Array) -> None:
            for name, each in values.items():
                self._sums[name] += each.sum() if weight is None else each @ weight

        if self._builder is None:
            self._check(y)
            eta = family.link(family.start(y))
            constant = family.constant(y, rows.atoms[0] if rows.precision is None else rows.precision)
            self._sums["constant"] += constant.sum() if rows.frequency is None else constant @ rows.frequency
            row_counts(weight=rows.atoms[0], response=y, saturated=family.saturated(y))
        else:
            eta = self._builder.linear(self._builder.locate(rows))
        residual, variance, cumulant = family.at(eta, y)
        row_counts(kernel=np.subtract(y * eta, cumulant, out=scratch(y.shape)))
        if offset is not None:
            gradient, curvature, cumulant = family.at(offset + self._null, y)
            row_counts(
                null_kernel=y * (offset + self._null) - cumulant, null_gradient=gradient, null_curvature=curvature
            )
            eta = eta - offset
        variance = np.maximum(variance, np.abs(residual) / _LARGEST_STEP + 1e-100)
        atoms = rows.atoms  # overwritten in place: nothing else holds them
        atoms[design.response_atom] = eta + residual / variance
        self._accumulator.add(
            replace(rows, atoms=atoms, precision=variance if rows.precision is None else variance * rows.precision)
        )

    def _check(self, y: Array) -> None:
        if len(y) and not 0 <= y.min() <= y.max() <= self._family.largest:
            wanted = (
                "0 or 1, or a proportion with the trials as weights" if self._family.largest == 1 else "zero or more"
            )
            found = y.min() if y.min() < 0 else y.max()
            raise DataError(
                f"{label(self._design.response)} has the value {found:g}; a {self._design.spec.family} response must "
                f"be {wanted}."
            )

    def finish(self) -> _Pass:
        return _Pass(self._accumulator.finish(), self._sums)


def _length(root: Array, kept: Array, step: Array) -> float:
    """The length of X step, in the weights that gave the root."""
    return float(np.linalg.norm(np.linalg.solve(root[np.ix_(kept, kept)], step[kept])))


def _separation(model: Model, first: Model, step: Array) -> ConvergenceError:
    size = np.abs(step) / np.maximum(np.linalg.norm(first.bread[0], axis=1), np.finfo(float).tiny)
    terms = [model.columns.names[at] for at in np.argsort(-size)[:3] if size[at] > size.max() / 10]
    return ConvergenceError(
        f"The data are separated: some rows are predicted perfectly, so the coefficients of {', '.join(terms)} have no "
        "finite estimate. Remove or merge those terms, or leave those rows out with `where`."
    )


@np.errstate(all="ignore")
def fit_glm(scan: Scan) -> tuple[Model, Solved]:
    design, family = scan.design, FAMILIES[scan.design.spec.family]
    exact = False

    def run(model: Model | None, null: float) -> tuple[Solved, dict[str, float]]:
        nonlocal exact
        start = partial(
            _Reducer, scan.accumulators(exact), design, None if model is None else ModelMatrixBuilder(model), null
        )
        found = scan.reduce(start, _Pass.merge)
        result = solved(design, found.moments, center=None if model is None else model.center.T)
        if result.untrusted.any() and not exact:
            exact = True
            return run(model, null)
        return replace(result, needed_exact_sums=exact), found.sums

    result, fixed = run(None, 0.0)
    first = model = classical(result)
    kept, rows = first.kept[0], first.moments.row_counts[COUNT, 0]
    row_weight = first.row_weight[0]
    mean = np.array(fixed["response"] / fixed["weight"])
    null = float(family.link(mean)) if design.has_intercept else 0.0
    if not np.isfinite(null):
        raise ConvergenceError(
            f"{label(design.response)} is {mean:g} in every row, so the data are separated and there is nothing to fit."
        )
    if design.has_intercept and design.offset_atom is not None:
        null -= first.moments.sum(0, design.offset_atom)[0, 0] / first.moments.sum(0, 0)[0, 0]
    best, best_kernel = first, -np.inf
    for _ in range(MOST_PASSES):
        result, sums = run(model, null)
        if not sums["kernel"] >= best_kernel - 1e-9 * abs(best_kernel):
            model = replace(model, coef=(model.coef + best.coef) / 2)  # the step overshot
            continue
        best, best_kernel, model = model, sums["kernel"], classical(result)
        step = (model.coef - best.coef)[0]
        change = _length(first.bread[0], kept, step) / np.sqrt(row_weight)
        if (model.kept[0] != kept).any() or (
            change > 1e-2 and _length(model.bread[0], kept, step) ** 2 < 1e-10 * row_weight
        ):
            raise _separation(model, first, step)
        null_step = (
            np.clip(sums["null_gradient"] / sums["null_curvature"], -3, 3)
            if design.has_intercept and sums["null_curvature"]
            else 0
        )
        if change < min(_CONVERGED * np.sqrt(rows), 1e-3) and abs(null_step) < _CONVERGED:
            break
        null += null_step
    else:
        raise ConvergenceError(
            f"The fit did not converge in {MOST_PASSES} passes. "
            "Look for separation, extreme values or nearly collinear terms."
        )
    if design.offset_atom is None:
        sums["null_kernel"] = null * fixed["response"] - fixed["weight"] * float(family.at(np.array(null), mean)[2])
    figures = {name: model.figures[name] for name in ("df_resid", "df_model", "condition_number")}
    figures |= {
        "df_test": np.array([np.inf]),
        "deviance": np.array([2 * (fixed["saturated"] - sums["kernel"])]),
        "null_deviance": np.array([2 * (fixed["saturated"] - sums["null_kernel"])]),
        "log_likelihood": np.array([sums["kernel"] + fixed["constant"]]),
    }
    model = replace(model, root=model.bread, figures=figures)
    return model.with_figures(f_statistic=wald_f(model)), result
