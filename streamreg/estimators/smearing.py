"""The factor that takes a prediction of log(y) back to the mean of y, whatever the errors' distribution."""

from dataclasses import replace
from functools import partial

import numpy as np

from streamreg.arrays import Array
from streamreg.estimators.estimate import Estimate
from streamreg.execution.executor import Executor
from streamreg.models.fitted_values import FittedValues
from streamreg.models.retransform import log_base
from streamreg.moments.rows import Rows


class _RatioSums:
    def __init__(self, fitted: FittedValues) -> None:
        self._fitted, self._sums = fitted, np.zeros(len(fitted.model))

    def add(self, rows: Rows) -> None:
        x = self._fitted.builder.build(rows)
        ratio = np.exp(self._fitted.score(rows, x)[0] * log_base(self._fitted.model.design))
        group = np.zeros(len(rows), np.int64) if x.group is None else x.group
        np.add.at(self._sums, group, ratio if rows.frequency is None else ratio * rows.frequency)

    def finish(self) -> Array:
        return self._sums


@np.errstate(all="ignore")
def add_smearing(executor: Executor, estimate: Estimate) -> Estimate:
    """Add each group's mean of exp(residual) (Duan 1983), from one more pass."""
    model = estimate.model
    sums = estimate.on_its_rows(executor).reduce(partial(_RatioSums, FittedValues(model)), partial(np.sum, axis=0))
    return replace(estimate, model=model.with_statistics(smearing=sums / model.n_obs))
