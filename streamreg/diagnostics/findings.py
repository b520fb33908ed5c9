"""Runs the two passes, and derives the tests from them."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, table_of
from streamreg.diagnostics.bins import Binner, Bins, axis_limits
from streamreg.diagnostics.profile import Profile, Profiler, variance_design
from streamreg.diagnostics.residuals import ResidualMaker
from streamreg.errors import DataError
from streamreg.estimators.solver import solve_sums
from streamreg.execution.executor import Executor
from streamreg.models.model import Model
from streamreg.models.normal_equations import total_squares
from streamreg.numerics.distributions import chi2_p_value
from streamreg.postestimation.history import History


@dataclass(frozen=True)
class Findings:
    model: Model
    history: History | None
    profile: Profile
    limits: Array
    bins: Bins

    def edges(self, axis: int, count: int) -> Array:
        return np.linspace(self.limits[axis, 0], self.limits[axis, 1], count + 1)

    @property
    def shape(self) -> tuple[float, float]:
        """The skewness and kurtosis of the residuals."""
        _, mean, second, third, fourth = self.profile.powers / self.profile.powers[0]
        variance = second - mean**2
        skewness = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
        return skewness, (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2

    @np.errstate(all="ignore")
    def tests(self) -> pa.Table:
        """Breusch-Pagan is Koenker's form, n R², which does not assume normal errors. A GLM has neither test."""
        rows, (skewness, kurtosis) = self.profile.powers[0], self.shape
        design = variance_design(self.model.design)
        solution = solve_sums(design, self.profile.moments)
        explained = 1 - solution.ss_error[0] / total_squares(design, self.profile.moments)[0]
        df = np.array([solution.kept.sum() - 1, 2])
        statistic = np.array(
            [rows * max(explained, 0) if df[0] else np.nan, rows * (skewness**2 + (kurtosis - 3) ** 2 / 4) / 6]
        )
        table = table_of(
            test=["Breusch-Pagan", "Jarque-Bera"], statistic=statistic, df=df, p_value=chi2_p_value(statistic, df)
        )
        return table if self.model.family.is_least_squares else table.slice(0, 0)


def examine(executor: Executor, model: Model, history: History | None) -> Findings:
    """The executor's design is the model's `with_raw_inputs`."""
    maker = ResidualMaker(model)
    profile = executor.reduce(partial(Profiler, maker, executor.design), Profile.merge)
    if not profile.powers[0]:
        raise DataError(
            "There are no residuals to examine: the model fits exactly, or can predict none of these rows. "
            "Check the source."
        )
    limits = axis_limits(profile)
    return Findings(model, history, profile, limits, executor.reduce(partial(Binner, maker, limits), Bins.merge))
