"""The sequence of passes that a request needs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from streamreg.arrays import Array
from streamreg.estimators import least_squares as linear
from streamreg.execution.in_database import InDatabase
from streamreg.execution.planner import plan
from streamreg.execution.scan import Scan
from streamreg.models.model import Model
from streamreg.models.model_matrix import ModelMatrixBuilder
from streamreg.models.retransform import log_base
from streamreg.moments.rows import Rows
from streamreg.moments.sums import COUNT
from streamreg.vcov.sandwich import with_robust_errors


def fit_model(scan: Scan) -> Model:
    """Fit the scan's design, in the database if that is faster and proves right, else from a stream of the rows."""
    spec = scan.design.spec
    if (in_database := plan(scan)) is not None and (model := _fit_in_database(scan, in_database)) is not None:
        return model
    has_passes = spec.is_robust or spec.smearing or scan.design.effects or spec.family != "gaussian"
    return scan.with_same_rows(_fit_from_stream) if has_passes else _fit_from_stream(scan)


def _fit_in_database(scan: Scan, in_database: InDatabase) -> Model | None:
    if (result := linear.in_database(scan, in_database)) is None:
        return None
    model = replace(linear.classical(result), strategy="sql")
    if not scan.design.spec.is_robust:
        return model
    return in_database.attempt(lambda: with_robust_errors(scan, model, result, in_database))


def _fit_from_stream(scan: Scan) -> Model:
    spec = scan.design.spec
    if scan.design.effects:
        from streamreg.estimators.within import fit_with_effects

        scan, model, result = fit_with_effects(scan)
    elif spec.family != "gaussian":
        from streamreg.estimators.irls import fit_glm

        model, result = fit_glm(scan)
    else:
        model = linear.classical(result := linear.streamed(scan))
    if spec.is_robust:
        model = with_robust_errors(scan, model, result)
    if spec.smearing:
        with np.errstate(all="ignore"):
            model = model.with_figures(
                smearing=scan.reduce(partial(_Smearing, ModelMatrixBuilder(model)), _added)
                / model.moments.row_counts[COUNT]
            )
    return replace(model, strategy=scan.executor.strategy)


_added: Callable[[Sequence[Array]], Array] = partial(np.sum, axis=0)


class _Smearing:
    """Each group's sum of residuals taken back to the original scale (Duan)."""

    def __init__(self, builder: ModelMatrixBuilder) -> None:
        self._builder, self._sums = builder, np.zeros(len(builder.model))

    def add(self, rows: Rows) -> None:
        x = self._builder.locate(rows)
        ratio = np.exp(self._builder.residual(rows, x)[0] * log_base(self._builder.model.design))
        group = np.zeros(len(rows), np.int64) if x.group is None else x.group
        np.add.at(self._sums, group, ratio if rows.frequency is None else ratio * rows.frequency)

    def finish(self) -> Array:
        return self._sums
